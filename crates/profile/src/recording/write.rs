//! Appends to a recording's data file.

use std::borrow::Borrow;
use std::io::{self, Write};

use super::chunk::Chunk;
use super::columns::{SampleColumns, SpanColumns, StackColumns};
use super::{VERSION, header};
use crate::{Id, Process, Profile, Run, Table, Thread};

/// Bounds a chunk's size, and with it what one damaged byte can take with it.
const ROWS_PER_CHUNK: usize = 1 << 16;

/// Writes a growing [`Profile`] in chunks.
///
/// All chunks continue one zstd stream, so a small flush still compresses against those before it.
pub struct Writer<W> {
    out: W,
    compressor: zstd::stream::write::Encoder<'static, Vec<u8>>,
    origin: Option<u64>,
    runs: Vec<Run>,
    processes: Vec<Process>,
    threads: Vec<Thread>,
    /// Rows written of each append-only table, in the order of the chunk's fields.
    written: [usize; 7],
}

/// The `rows` that differ from `written`, which is brought up to date.
fn changed<T: Clone + PartialEq>(
    written: &mut Vec<T>,
    rows: impl Iterator<Item = impl Borrow<T>>,
) -> Vec<(u32, T)> {
    let mut changes = Vec::new();
    for (index, row) in rows.enumerate() {
        let row = row.borrow();
        if written.get(index) != Some(row) {
            match written.get_mut(index) {
                Some(old) => *old = row.clone(),
                None => written.push(row.clone()),
            }
            changes.push((index as u32, row.clone()));
        }
    }
    changes
}

fn tail<I: Id, T: Clone>(table: &Table<I, T>, written: &mut usize) -> Vec<T> {
    table.values().skip(std::mem::replace(written, table.len())).cloned().collect()
}

impl<W: Write> Writer<W> {
    /// Starts a data file in `out`.
    pub fn new(mut out: W) -> io::Result<Self> {
        out.write_all(&header(VERSION))?;
        Ok(Self {
            out,
            compressor: zstd::stream::write::Encoder::new(Vec::new(), 6)?,
            origin: None,
            runs: Vec::new(),
            processes: Vec::new(),
            threads: Vec::new(),
            written: [0; 7],
        })
    }

    /// Writes what is new in `profile`, and takes the samples, spans and gauges out of it, so that a
    /// long run's memory stays flat. After an error the writer must not be used again.
    pub fn flush(&mut self, profile: &mut Profile) -> io::Result<()> {
        let mut chunk = self.tables(profile);
        let end = chunk.end;
        let mut samples = profile.samples.chunks(ROWS_PER_CHUNK);
        let mut spans = profile.spans.chunks(ROWS_PER_CHUNK);
        let mut gauges = profile.gauges.chunks(ROWS_PER_CHUNK);
        loop {
            chunk.samples = SampleColumns::encode(samples.next().unwrap_or_default());
            chunk.spans = SpanColumns::encode(spans.next().unwrap_or_default());
            chunk.gauges = gauges.next().unwrap_or_default().to_vec();
            self.write(&chunk)?;
            if samples.len() + spans.len() + gauges.len() == 0 {
                break;
            }
            chunk = Chunk { end, ..Chunk::default() };
        }
        profile.samples.clear();
        profile.spans.clear();
        profile.gauges.clear();
        self.out.flush()
    }

    /// The destination.
    pub fn into_inner(self) -> W {
        self.out
    }

    fn tables(&mut self, profile: &Profile) -> Chunk {
        let [events, names, libraries, functions, classes, frames, stacks] = &mut self.written;
        let origin = Some(profile.origin_unix_ns);
        let runs = profile
            .runs
            .iter()
            .map(|(id, run)| Run { end: if id.0 == 0 { 0 } else { run.end }, ..run.clone() });
        Chunk {
            origin_unix_ns: origin.filter(|_| std::mem::replace(&mut self.origin, origin) != origin),
            end: profile.runs.values().next().map_or(0, |run| run.end),
            runs: changed(&mut self.runs, runs),
            processes: changed(&mut self.processes, profile.processes.values()),
            threads: changed(&mut self.threads, profile.threads.values()),
            events: tail(&profile.events, events),
            names: tail(&profile.names, names),
            libraries: tail(&profile.libraries, libraries),
            functions: tail(&profile.functions, functions),
            classes: tail(&profile.classes, classes),
            frames: tail(&profile.frames, frames),
            stacks: StackColumns::encode(*stacks, &tail(&profile.stacks, stacks)),
            ..Chunk::default()
        }
    }

    fn write(&mut self, chunk: &Chunk) -> io::Result<()> {
        let plain = postcard::to_stdvec(chunk).map_err(io::Error::other)?;
        self.compressor.write_all(&plain)?;
        self.compressor.flush()?;
        let packed = std::mem::take(self.compressor.get_mut());
        let length = u32::try_from(packed.len()).map_err(io::Error::other)?;
        let framed = [&length.to_le_bytes()[..], &crc32fast::hash(&packed).to_le_bytes(), &packed].concat();
        self.out.write_all(&framed)
    }
}
