//! Opens a recording, up to any damage.

use std::fs::{File, TryLockError};
use std::hash::BuildHasher;
use std::io::{self, BufReader, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};

use rustc_hash::{FxBuildHasher, FxHashSet};

use super::chunk::{Chunk, Fault};
use super::stream::{Inflater, unframe};
use super::summing::Summing;
use super::{DATA_FILE, Error, HEADER_BYTES, MAGIC, VERSION, format1, format2, header};
use crate::keys::fact;
use crate::{CounterHistory, Frame, FrameKind, Function, Profile, RunId, Source, StackNode};

/// So much time on either side of a window is read too, since it tells who does what.
const MARGIN: u64 = 30_000_000_000;
/// A file of this many bytes is read whole for any window, which gives the same rows as without one.
const SMALL: u64 = 4 << 20;
/// After so many entries, those outside the window are dropped.
const CUT_EVERY: usize = 1 << 16;

/// How much of a recording to hold.
#[derive(Debug, Clone)]
pub struct Part {
    /// The time that will be looked at, in Unix nanoseconds. The run's counters then cover only that.
    pub window: Option<Range<u64>>,
    /// About the most samples, and the most spans. Beyond that they [stand for several](crate::Sample::extra).
    pub room: usize,
    /// Whether the window must fit the room even if the whole does not.
    pub cuts: bool,
}

impl Part {
    /// Every sample and span as it was recorded.
    pub const WHOLE: Self = Self { window: None, room: usize::MAX, cuts: false };
}

/// Reads all of the recording at `path`: its directory, or the data file itself.
pub fn open(path: &Path) -> Result<Profile, Error> {
    open_part(path, &Part::WHOLE)
}

/// Reads `part` of the recording at `path`.
pub fn open_part(path: &Path, part: &Part) -> Result<Profile, Error> {
    let (file, size) = data_file(path)?;
    let is_written = matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock));
    let _ = file.unlock();
    Pass::new(path, BufReader::with_capacity(1 << 18, file.take(size)))?.run(size, part, is_written)
}

/// When the recording at `path` began, in Unix nanoseconds.
pub fn start_of(path: &Path) -> Result<u64, Error> {
    let mut pass = Pass::new(path, data_file(path)?.0)?;
    pass.next(&(0..0))?;
    let run = pass.profile.runs.values().next().ok_or_else(|| Error::Damaged(path.to_owned()))?;
    Ok(pass.profile.origin_unix_ns.saturating_add(run.start))
}

/// Decodes the bytes of a data file. `path` names it in messages.
pub fn decode(path: &Path, bytes: &[u8]) -> Result<Profile, Error> {
    decode_part(path, bytes, &Part::WHOLE)
}

/// The same for `part` of them.
pub fn decode_part(path: &Path, bytes: &[u8], part: &Part) -> Result<Profile, Error> {
    Pass::new(path, bytes)?.run(bytes.len() as u64, part, false)
}

fn data_file(path: &Path) -> Result<(File, u64), Error> {
    let file = if path.is_dir() { path.join(DATA_FILE) } else { path.to_owned() };
    // Reading a pipe or a device to its end could take for ever.
    let opened = file.metadata().and_then(|found| match found.is_file() {
        true => Ok((File::open(&file)?, found.len())),
        false => Err(io::ErrorKind::NotFound.into()),
    });
    opened.map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => Error::NotARecording(path.to_owned()),
        _ => Error::Io { path: file, error },
    })
}

/// One pass over a data file.
struct Pass<R> {
    path: PathBuf,
    input: R,
    reader: Reader,
    body: Vec<u8>,
    profile: Profile,
    /// How many bytes have been used.
    position: u64,
    repeated: usize,
    lacks_a_part: bool,
}

impl<R: Read> Pass<R> {
    fn new(path: &Path, mut input: R) -> Result<Self, Error> {
        let (mut body, failed) = (Vec::new(), |error| Error::Io { path: path.to_owned(), error });
        input.by_ref().take(HEADER_BYTES as u64).read_to_end(&mut body).map_err(failed)?;
        let stream = || Inflater::new().map_err(failed);
        let reader = match version(path, &body)? {
            1 => Reader::Format1(stream()?, FxHashSet::default()),
            _ => Reader::Format2(format2::Reader::new(stream()?, stream()?)),
        };
        let (path, profile, position) = (path.to_owned(), Profile::default(), HEADER_BYTES as u64);
        Ok(Self { path, input, reader, body, profile, position, repeated: 0, lacks_a_part: false })
    }

    /// Adds the next chunk, whose timeline may be left out if it is outside `wanted`. Says whether there was one.
    fn next(&mut self, wanted: &Range<u64>) -> Result<bool, Error> {
        if !unframe(&mut self.input, &mut self.body)
            .map_err(|error| Error::Io { path: self.path.clone(), error })?
        {
            return Ok(false);
        }
        let mut chunk = self.reader.read(&self.body, wanted);
        chunk.iter_mut().for_each(|chunk| chunk.tables.hide_secrets());
        match chunk.and_then(|chunk| chunk.apply(&mut self.profile).ok_or(Fault::Damaged)) {
            Ok(()) => {}
            Err(Fault::Repeated) => self.repeated += 1,
            Err(fault) => {
                self.lacks_a_part = matches!(fault, Fault::AfterGap);
                return Ok(false);
            }
        }
        self.position += 8 + self.body.len() as u64;
        Ok(true)
    }

    fn run(mut self, size: u64, part: &Part, is_written: bool) -> Result<Profile, Error> {
        const ALWAYS: Range<u64> = 0..u64::MAX;
        let mut has_more = self.next(&ALWAYS)?;
        let first = self.profile.runs.values().next().ok_or_else(|| Error::Damaged(self.path.clone()))?;
        // An import has limits of its own, and its counts are exact.
        let mut summing =
            Summing::new(if matches!(first.source, Source::Import(_)) { usize::MAX } else { part.room });
        let origin = self.profile.origin_unix_ns;
        let window =
            part.window.as_ref().map(|it| it.start.saturating_sub(origin)..it.end.saturating_sub(origin));
        let cut = window.clone().filter(|_| part.cuts || size > SMALL);
        let wanted =
            cut.as_ref().map_or(ALWAYS, |it| it.start.saturating_sub(MARGIN)..it.end.saturating_add(MARGIN));
        let (mut history, mut cut_at, mut spans) = (CounterHistory::default(), 0, 0);
        loop {
            let profile = &mut self.profile;
            window.iter().for_each(|window| history.note_for(&profile.runs[RunId(0)], window));
            if let Some(cut) = &cut {
                let new = profile.spans.split_off(spans);
                profile.spans.extend(new.into_iter().filter(|span| cut.contains(&span.start)));
                let held = |it: &Profile| {
                    it.samples.len()
                        + it.readings.len()
                        + it.gauges.len()
                        + it.gpu_activity.len()
                        + it.marks.len()
                };
                if held(profile) >= cut_at || summing.is_full(profile) || !has_more {
                    profile.keep_time(&wanted);
                    cut_at = 2 * held(profile) + CUT_EVERY;
                }
            }
            summing.fit(profile);
            spans = profile.spans.len();
            if !has_more {
                break;
            }
            has_more = self.next(&wanted)?;
        }
        summing.finish(&mut self.profile);
        if cut.is_some() {
            self.profile.drop_unused_stacks();
        }
        window.iter().for_each(|window| history.narrow(&mut self.profile.runs[RunId(0)], window));
        mark_stops_at_calls(&mut self.profile);
        self.warn(size, is_written);
        Ok(self.profile)
    }

    fn warn(&mut self, size: u64, is_written: bool) {
        let (run, path, at) = (&mut self.profile.runs[RunId(0)], self.path.display(), self.position);
        let seconds = run.end.saturating_sub(run.start) as f64 / 1e9;
        if self.repeated > 0 {
            run.warn(format!("{path} repeats {} of its parts; each is counted once.", self.repeated));
        }
        if is_written && !run.finished {
            run.warn(format!("{path} is still being recorded; it holds {seconds:.1} s so far."));
        } else if at < size {
            let problem = if self.lacks_a_part { "lacks a part" } else { "is damaged or cut off" };
            run.warn(format!("{path} {problem} at byte {at}; only its first {seconds:.1} s are shown."));
        } else if !run.finished {
            run.warn(format!(
                "{path} was not closed (the recorder still runs, was killed or could not write); it holds {seconds:.1} s."
            ));
        }
    }
}

/// Version 0.2.0 stored ptrace's stops at system calls as kernel time, which they are not.
fn mark_stops_at_calls(profile: &mut Profile) {
    if profile.runs[RunId(0)].source != Source::Ptrace {
        return;
    }
    profile.runs[RunId(0)].facts.remove(fact::KERNEL);
    // The `[kernel]` leaves of a part that perf events sampled have no native caller.
    let is_stop = |node: &StackNode| {
        let caller = node.parent.map(|parent| profile.function_of(profile.stacks[parent].frame).kind);
        caller == Some(FrameKind::Native) && profile.function_of(node.frame).name == Function::KERNEL
    };
    let stops: Vec<_> = profile.stacks.iter().filter(|(_, node)| is_stop(node)).map(|(id, _)| id).collect();
    if !stops.is_empty() {
        let function = profile.functions.push(Function::named(FrameKind::Marker, Function::AT_CALL));
        let frame = profile.frames.push(Frame::of(function));
        stops.into_iter().for_each(|id| profile.stacks[id].frame = frame);
    }
}

fn version(path: &Path, bytes: &[u8]) -> Result<u32, Error> {
    let path = path.to_owned();
    if !bytes.starts_with(MAGIC) && !MAGIC.starts_with(bytes) {
        return Err(Error::NotARecording(path));
    }
    let version =
        bytes.get(MAGIC.len()..).and_then(<[u8]>::first_chunk).map_or(0, |v| u32::from_le_bytes(*v));
    match version {
        _ if version == 0 || bytes != header(version) => Err(Error::Damaged(path)),
        1..=VERSION => Ok(version),
        _ => Err(Error::Newer { path, version }),
    }
}

enum Reader {
    /// Its chunks have no numbers, so a repeated one is known by its hash.
    Format1(Inflater, FxHashSet<(u64, u32)>),
    Format2(format2::Reader),
}

impl Reader {
    fn read(&mut self, body: &[u8], wanted: &Range<u64>) -> Result<Chunk, Fault> {
        match self {
            Self::Format1(stream, seen) => {
                match seen.insert((FxBuildHasher.hash_one(body), crc32fast::hash(body))) {
                    true => format1::read(body, stream).ok_or(Fault::Damaged),
                    false => Err(Fault::Repeated),
                }
            }
            Self::Format2(reader) => reader.read(body, wanted),
        }
    }
}
