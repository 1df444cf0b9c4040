//! Reads one thread's ring: a file of 64-bit words that the job maps and we read.
//!
//! The header's words are those named below. `HEAD` and `TAIL` count all words ever written and taken.
//! A record is a tag (kind, name number << 8, count of extra words << 32), a start, an end, and its extra words.
//!
//! | Record | Its name | Extra words |
//! |---|---|---|
//! | a name, with its length as its start | | the text |
//! | a span of a step or an item | the step's | |
//! | a batch that was made or taken | | loader, epoch, number, whether it came early, indices |
//! | facts about the process | a JSON object | |
//! | for how long the GPU idled in the next mark: that mark's start, and the time as its end | | |
//! | a mark | its loader or optimizer, in JSON | epoch, number, items |
//!
//! The job can write anything here, so a record that makes no sense ends the ring, and nothing else.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Arc;

use feedscope_profile::{Batch, Mark, MarkKind, SpanKind};
use feedscope_sampler::clock;
use nix::fcntl::OFlag;

const PID: usize = 0;
const TID: usize = 1;
const NAMESPACE: usize = 2;
const CREATED: usize = 3;
const HEAD: usize = 4;
const LOST_SPANS: usize = 5;
/// How many spans have begun and not ended.
const OPEN: usize = 6;
const LOST_MARKS: usize = 7;
const TAIL: usize = 8;
/// The loader's call that is under way: its name or zero, its start, its epoch, and the failures before it.
const CALL: usize = 16;
const HEADER: usize = 24;
const CAPACITY: u64 = 1 << 16;

/// The kinds of record from 8 on.
const MARKS: [MarkKind; 6] = [
    MarkKind::EpochStart,
    MarkKind::Batch,
    MarkKind::EpochEnd,
    MarkKind::Failure,
    MarkKind::Optimizer,
    MarkKind::Backward,
];

/// The thread that writes a ring, by the ids of its own pid namespace.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Writer {
    /// When it made the ring.
    pub since: u64,
    pub pid: u32,
    pub tid: u32,
    /// The namespace's inode, or zero.
    pub namespace: u64,
}

/// A span as the job logged it, on the monotonic clock.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Logged {
    pub kind: SpanKind,
    pub name: Option<Arc<str>>,
    pub start: u64,
    pub end: u64,
    pub batch: Option<Box<Batch>>,
}

/// What one look at a ring found.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Drained {
    pub spans: Vec<Logged>,
    /// Each with the description of its source. They have no ids yet, and are on the monotonic clock.
    pub marks: Vec<(Arc<str>, Mark)>,
    pub facts: Vec<Arc<str>>,
    /// Marks for which there was no room.
    pub lost_marks: u64,
    /// Spans for which there was no room, or that their writer did not live to end.
    pub lost_spans: u64,
    /// Whether the writer is gone, so that there will be no more.
    pub is_last: bool,
}

pub(super) struct Ring {
    pub writer: Writer,
    file: File,
    names: Vec<Arc<str>>,
    /// The batches that were taken in the call that the next mark is of, and when.
    taken: Vec<(u64, Box<Batch>)>,
    /// The start of the next mark, and for how long the GPU idled in it.
    gap: Option<(u64, u64)>,
    tail: u64,
    lost_spans: u64,
    lost_marks: u64,
}

impl Ring {
    pub fn open(path: &Path) -> io::Result<Self> {
        let flags = OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK;
        let file = File::options().read(true).write(true).custom_flags(flags.bits()).open(path)?;
        let header = words(&file, 0, HEADER as u64)?;
        let (pid, tid) = (header[PID] as u32, header[TID] as u32);
        let writer = Writer { pid, tid, namespace: header[NAMESPACE], since: header[CREATED] };
        let (names, taken) = Default::default();
        Ok(Self { writer, file, names, taken, gap: None, tail: 0, lost_spans: 0, lost_marks: 0 })
    }

    /// Takes the records that are new, and frees their room.
    pub fn drain(&mut self) -> io::Result<Drained> {
        let is_last = self.file.try_lock().is_ok();
        let mut header = words(&self.file, 0, HEADER as u64)?;
        // The kernel may copy a word in parts while it changes. These counts only grow, so the lower of
        // two readings was reached.
        let again = words(&self.file, 0, HEADER as u64)?;
        [HEAD, LOST_SPANS, LOST_MARKS]
            .into_iter()
            .for_each(|word| header[word] = header[word].min(again[word]));

        let count = header[HEAD].saturating_sub(self.tail);
        if count > CAPACITY {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let at = self.tail % CAPACITY;
        let first = count.min(CAPACITY - at);
        let mut records = words(&self.file, HEADER as u64 + at, first)?;
        records.extend(words(&self.file, HEADER as u64, count - first)?);
        let mut drained = Drained { is_last, ..Drained::default() };
        let taken = self.parse(&records, &mut drained).ok_or(io::ErrorKind::InvalidData)?;
        if taken > 0 {
            self.tail += taken as u64;
            self.file.write_all_at(&self.tail.to_ne_bytes(), 8 * TAIL as u64)?;
        }
        let newly =
            |seen: &mut u64, total: u64| total.saturating_sub(std::mem::replace(seen, total.max(*seen)));
        drained.lost_marks = newly(&mut self.lost_marks, header[LOST_MARKS]);
        let unended = if is_last { header[OPEN] } else { 0 };
        let lost = newly(&mut self.lost_spans, header[LOST_SPANS]).saturating_add(unended);
        drained.lost_spans = drained.lost_spans.saturating_add(lost);
        if let Some(source) = self.name(header[CALL]).filter(|_| is_last) {
            let [start, epoch, number] = [1, 2, 3].map(|word| header[CALL + word]);
            let failure = mark(MarkKind::Failure, start, clock::now().max(start), &[epoch, number, 0]);
            drained.marks.extend(failure.map(|failure| (source, failure)));
        }
        Ok(drained)
    }

    fn name(&self, number: u64) -> Option<Arc<str>> {
        self.names.get(number.checked_sub(1)? as usize).cloned()
    }

    /// Adds the whole records at the start of `words` to `drained`, and returns how many words those take.
    fn parse(&mut self, words: &[u64], drained: &mut Drained) -> Option<usize> {
        let mut rest = words;
        while let &[tag, start, end, ref after @ ..] = rest {
            let Some((extra, next)) = after.split_at_checked((tag >> 32) as usize) else { break };
            rest = next;
            let name = self.name(u64::from(tag as u32 >> 8));
            let span = |kind, name, batch| (start <= end).then_some(Logged { kind, name, start, end, batch });
            match tag as u8 {
                0 => {
                    let text: Vec<u8> = extra.iter().flat_map(|word| word.to_ne_bytes()).collect();
                    self.names.push(String::from_utf8_lossy(text.get(..start as usize)?).into());
                }
                1 => drained.spans.push(span(SpanKind::Step, Some(name?), None)?),
                2 => drained.spans.push(span(SpanKind::Item, Some(name?), None)?),
                3 => drained.spans.push(span(SpanKind::Preprocess, None, Some(batch(extra)?))?),
                4 if self.taken.len() < CAPACITY as usize => self.taken.push((end, batch(extra)?)),
                4 => drained.lost_spans += 1,
                5 => drained.facts.push(name?),
                6 => self.gap = Some((start, end)),
                kind => {
                    let mut mark = mark(*MARKS.get(usize::from(kind).checked_sub(8)?)?, start, end, extra)?;
                    if let Some((_, idle)) = self.gap.take().filter(|(of, _)| *of == start) {
                        mark.gpu_idle = idle.min(mark.inside);
                        mark.gpu_busy = mark.inside - mark.gpu_idle;
                    }
                    self.add_waits(&mark, drained);
                    drained.marks.push((name?, mark));
                }
            }
        }
        Some(words.len() - rest.len())
    }

    /// Shares the time of `mark` among the traced batches that were taken in it. Mostly that is one. Those that
    /// were taken outside any marked call have no wait.
    fn add_waits(&mut self, mark: &Mark, drained: &mut Drained) {
        let count = self.taken.len();
        self.taken.retain(|(time, _)| (mark.start..=mark.end).contains(time));
        drained.lost_spans += (count - self.taken.len()) as u64;
        let (mut start, count) = (mark.start, self.taken.len());
        for (index, (time, batch)) in self.taken.drain(..).enumerate() {
            let end = if index + 1 == count { mark.end } else { time.max(start) };
            drained.spans.push(Logged { kind: SpanKind::Wait, name: None, start, end, batch: Some(batch) });
            start = end;
        }
    }
}

fn batch(extra: &[u64]) -> Option<Box<Batch>> {
    let &[loader, epoch, number, early, ref indices @ ..] = extra else { return None };
    let (loader, epoch, indices) = (loader as u32, epoch as u32, indices.to_vec());
    Some(Box::new(Batch { loader, epoch, number, out_of_order: early != 0, indices }))
}

fn mark(kind: MarkKind, start: u64, end: u64, extra: &[u64]) -> Option<Mark> {
    let &[epoch, number, items] = extra else { return None };
    // A recording refuses a mark that has no next number.
    number.checked_add(1)?;
    let (inside, epoch) = (end.checked_sub(start)?, epoch as u32);
    Some(Mark { start, end, inside, kind, epoch, number, calls: 1, items, ..Mark::default() })
}

fn words(file: &File, from: u64, count: u64) -> io::Result<Vec<u64>> {
    let mut bytes = vec![0; 8 * count as usize];
    file.read_exact_at(&mut bytes, 8 * from)?;
    Ok(bytes.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    const NAME: [u64; 4] = [1 << 8 | 1 << 32, 4, 0, u64::from_ne_bytes(*b"Flip\0\0\0\0")];
    const STEP: [u64; 3] = [1 | 1 << 8, 10, 30];

    /// Drains a ring whose writer is gone, and has left `records` and the `header` words.
    fn drain(records: &[u64], header: &[(usize, u64)]) -> io::Result<Drained> {
        let mut all = vec![0; HEADER + CAPACITY as usize];
        all[HEAD] = records.len() as u64;
        header.iter().for_each(|&(word, value)| all[word] = value);
        all[HEADER..][..records.len()].copy_from_slice(records);
        let file = tempfile::NamedTempFile::new()?;
        std::fs::write(&file, all.iter().flat_map(|word| word.to_ne_bytes()).collect::<Vec<_>>())?;
        Ring::open(file.path())?.drain()
    }

    #[test]
    fn a_dead_writer_loses_what_it_had_begun() {
        let drained = drain(&[&NAME[..], &STEP].concat(), &[(LOST_SPANS, 5), (OPEN, 2)]).unwrap();
        let step =
            Logged { kind: SpanKind::Step, name: Some("Flip".into()), start: 10, end: 30, batch: None };
        assert_eq!(
            drained,
            Drained { spans: vec![step], lost_spans: 7, is_last: true, ..Drained::default() }
        );
    }

    #[test]
    fn a_call_that_its_process_ended_in_is_a_failure() {
        let drained = drain(&NAME, &[(CALL, 1), (CALL + 1, 40), (CALL + 2, 3)]).unwrap();
        let [(_, failure)] = &drained.marks[..] else { panic!("{drained:?}") };
        assert_eq!((failure.kind, failure.start, failure.epoch), (MarkKind::Failure, 40, 3));
    }

    #[test]
    fn traced_waits_share_the_time_of_their_mark() {
        let taken = |time, number| [4 | 4 << 32, time, time, 0, 0, number, 0];
        let mark = [9 | 1 << 8 | 3 << 32, 10, 50, 0, 0, 8];
        let drained =
            drain(&[&NAME[..], &taken(5, 0), &taken(20, 1), &taken(45, 2), &mark].concat(), &[]).unwrap();
        let waits: Vec<_> = drained.spans.iter().map(|span| (span.start, span.end)).collect();
        assert_eq!((waits, drained.lost_spans, drained.marks[0].1.items), (vec![(10, 20), (20, 50)], 1, 8));
    }

    #[test]
    fn a_gap_divides_the_time_of_its_own_mark_and_of_no_other() {
        let mark = |start, end| [9 | 1 << 8 | 3 << 32, start, end, 0, 0, 8];
        let (own, lost, long) = ([6, 10, 15], [6, 60, 5], [6, 100, 99]);
        let records = [&NAME[..], &own, &mark(10, 50), &lost, &mark(70, 90), &long, &mark(100, 110)].concat();
        let marks = drain(&records, &[]).unwrap().marks;
        let parts: Vec<_> = marks.iter().map(|(_, mark)| (mark.gpu_busy, mark.gpu_idle)).collect();
        assert_eq!(parts, [(25, 15), (0, 0), (0, 10)]);
    }

    #[test]
    fn nonsense_is_an_error() {
        let backwards = [&NAME[..], &[STEP[0], 30, 10]].concat();
        for records in [&STEP[..], &[9, 0, 0], &[99, 0, 0], &[3, 0, 0], &[0, 99, 0], &backwards] {
            assert!(drain(records, &[]).is_err(), "{records:?}");
        }
        assert!(drain(&[], &[(HEAD, u64::MAX)]).is_err());
    }
}
