//! Reads one traced thread's ring: a file of 64-bit words that the job maps and we read.
//!
//! The header's words are those named below. `HEAD` and `TAIL` count all words ever written and taken.
//! A record is a tag (kind, name number << 8, count of extra words << 32), a start, an end, and its extra
//! words. A name has its length as its start, and its text as extra words. A span about a batch has the
//! loader, the epoch, the batch's number, whether it came early, and its indices.
//!
//! The job can write anything here, so a record that makes no sense ends the ring, and nothing else.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Arc;

use feedscope_profile::{Batch, SpanKind};
use nix::fcntl::OFlag;

const PID: usize = 0;
const TID: usize = 1;
const NAMESPACE: usize = 2;
const CREATED: usize = 3;
const HEAD: usize = 4;
const LOST: usize = 5;
/// How many spans have begun and not ended.
const OPEN: usize = 6;
const TAIL: usize = 8;
const HEADER: usize = 16;
const CAPACITY: u64 = 1 << 16;

/// The thread that writes a ring, by the ids of its own pid namespace.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Writer {
    pub pid: u32,
    pub tid: u32,
    /// The namespace's inode, or zero.
    pub namespace: u64,
    /// When it made the ring.
    pub since: u64,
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
    /// Spans for which there was no room, or that their writer did not live to end.
    pub lost: u64,
    /// Whether the writer is gone, so that there will be no more.
    pub is_last: bool,
}

pub(super) struct Ring {
    pub writer: Writer,
    file: File,
    names: Vec<Arc<str>>,
    tail: u64,
    lost: u64,
}

impl Ring {
    pub fn open(path: &Path) -> io::Result<Self> {
        let flags = OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK;
        let file = File::options().read(true).write(true).custom_flags(flags.bits()).open(path)?;
        let header = words(&file, 0, HEADER as u64)?;
        let (pid, tid) = (header[PID] as u32, header[TID] as u32);
        let writer = Writer { pid, tid, namespace: header[NAMESPACE], since: header[CREATED] };
        Ok(Self { writer, file, names: Vec::new(), tail: 0, lost: 0 })
    }

    /// Takes the spans that are new, and frees their room.
    pub fn drain(&mut self) -> io::Result<Drained> {
        let is_last = self.file.try_lock().is_ok();
        let mut header = words(&self.file, 0, HEADER as u64)?;
        // The kernel may copy a word in parts while it changes. Both counts only grow, so the lower of
        // two readings was reached.
        let again = words(&self.file, 0, HEADER as u64)?;
        [HEAD, LOST].into_iter().for_each(|word| header[word] = header[word].min(again[word]));

        let count = header[HEAD].saturating_sub(self.tail);
        if count > CAPACITY {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let at = self.tail % CAPACITY;
        let first = count.min(CAPACITY - at);
        let mut records = words(&self.file, HEADER as u64 + at, first)?;
        records.extend(words(&self.file, HEADER as u64, count - first)?);
        let (spans, taken) = self.parse(&records).ok_or(io::ErrorKind::InvalidData)?;
        if taken > 0 {
            self.tail += taken as u64;
            self.file.write_all_at(&self.tail.to_ne_bytes(), 8 * TAIL as u64)?;
        }
        let dropped = header[LOST].saturating_sub(self.lost);
        self.lost += dropped;
        Ok(Drained { spans, lost: dropped.saturating_add(if is_last { header[OPEN] } else { 0 }), is_last })
    }

    /// The spans of the whole records at the start of `words`, and how many words those take.
    fn parse(&mut self, words: &[u64]) -> Option<(Vec<Logged>, usize)> {
        let (mut spans, mut rest) = (Vec::new(), words);
        while let [tag, start, end, after @ ..] = rest {
            let Some((extra, next)) = after.split_at_checked((tag >> 32) as usize) else { break };
            rest = next;
            let kind = match tag & 0xff {
                0 => {
                    let text: Vec<u8> = extra.iter().flat_map(|word| word.to_ne_bytes()).collect();
                    self.names.push(String::from_utf8_lossy(text.get(..*start as usize)?).into());
                    continue;
                }
                1 => SpanKind::Step,
                2 => SpanKind::Item,
                3 => SpanKind::Preprocess,
                4 => SpanKind::Wait,
                _ => return None,
            };
            let (name, batch) = match (kind, extra) {
                (SpanKind::Step | SpanKind::Item, []) => {
                    let number = (*tag as u32 >> 8).checked_sub(1)?;
                    (Some(self.names.get(number as usize)?.clone()), None)
                }
                (
                    SpanKind::Preprocess | SpanKind::Wait,
                    &[loader, epoch, number, early, ref indices @ ..],
                ) => {
                    let (loader, epoch, indices) = (loader as u32, epoch as u32, indices.to_vec());
                    (None, Some(Box::new(Batch { loader, epoch, number, out_of_order: early != 0, indices })))
                }
                _ => return None,
            };
            spans.push((start <= end).then_some(Logged { kind, name, start: *start, end: *end, batch })?);
        }
        Some((spans, words.len() - rest.len()))
    }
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
        let drained = drain(&[&NAME[..], &STEP].concat(), &[(LOST, 5), (OPEN, 2)]).unwrap();
        let step =
            Logged { kind: SpanKind::Step, name: Some("Flip".into()), start: 10, end: 30, batch: None };
        assert_eq!(drained, Drained { spans: vec![step], lost: 7, is_last: true });
    }

    #[test]
    fn nonsense_is_an_error() {
        let backwards = [&NAME[..], &[STEP[0], 30, 10]].concat();
        for records in [&STEP[..], &[9, 0, 0], &[3, 0, 0], &[0, 99, 0], &backwards] {
            assert!(drain(records, &[]).is_err(), "{records:?}");
        }
        assert!(drain(&[], &[(HEAD, u64::MAX)]).is_err());
    }
}
