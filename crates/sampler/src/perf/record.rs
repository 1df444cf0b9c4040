//! Parses the records of a ring.

use perf_event_open_sys::bindings::*;

use crate::proc::Mapping;

/// One record.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Record<'a> {
    /// The process that was running.
    pub pid: u32,
    /// The thread that was running.
    pub tid: u32,
    /// When, on the monotonic clock.
    pub time: u64,
    /// The event that wrote it. An inherited event has the id of its ancestor.
    pub id: u64,
    /// What happened.
    pub body: Body<'a>,
}

/// What a record says.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Body<'a> {
    /// The event's period ran out.
    Sample(Sample<'a>),
    /// The thread got the CPU.
    SwitchIn,
    /// The thread left the CPU.
    SwitchOut {
        /// Whether it could have run on.
        preempted: bool,
    },
    /// The process mapped code.
    Map(Mapping),
    /// A thread got a new name.
    Name {
        /// Which thread.
        tid: u32,
        /// The name.
        name: String,
        /// Whether an exec caused it.
        exec: bool,
    },
    /// The thread created another, in a new process if `pid` differs from its own.
    Fork {
        /// The new thread's process.
        pid: u32,
        /// The new thread.
        tid: u32,
    },
    /// The thread exited.
    Exit,
    /// The ring was full, and this many records were dropped.
    Lost(u64),
    /// The kernel paused sampling because it took too long.
    Throttle,
}

/// The state of a sampled thread.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Sample<'a> {
    /// Kernel addresses, innermost first.
    pub kernel: Vec<u64>,
    /// ax, bx, cx, dx, si, di, bp, sp, ip, then r8 to r15; `None` for a 32-bit or an exiting task.
    pub registers: Option<[u64; 17]>,
    /// The stack from sp upward, as far as the kernel could copy it.
    pub stack: &'a [u8],
    /// Whether the copy filled its room, so that the stack may go on.
    pub stack_cut: bool,
}

struct Cursor<'a>(&'a [u8]);

impl<'a> Cursor<'a> {
    fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    fn u32(&mut self) -> Option<u32> {
        Some(u32::from_le_bytes(*self.take(4)?.first_chunk()?))
    }

    fn u64(&mut self) -> Option<u64> {
        Some(u64::from_le_bytes(*self.take(8)?.first_chunk()?))
    }

    fn string(&self) -> &'a [u8] {
        self.0.split(|&byte| byte == 0).next().unwrap_or_default()
    }
}

/// Parses one whole record; `None` if it is malformed or of no use to us.
pub fn parse(bytes: &[u8]) -> Option<Record<'_>> {
    let mut cursor = Cursor(bytes);
    let (kind, misc) = (cursor.u32()?, cursor.u32()? & 0xffff);
    if kind == PERF_RECORD_SAMPLE {
        let (id, pid, tid, time) = (cursor.u64()?, cursor.u32()?, cursor.u32()?, cursor.u64()?);
        return Some(Record { pid, tid, time, id, body: Body::Sample(sample(cursor)?) });
    }
    let mut body = Cursor(cursor.take(cursor.0.len().checked_sub(24)?)?);
    let (mut pid, mut tid, time, id) = (cursor.u32()?, cursor.u32()?, cursor.u64()?, cursor.u64()?);
    let body = match kind {
        PERF_RECORD_SWITCH if misc & PERF_RECORD_MISC_SWITCH_OUT == 0 => Body::SwitchIn,
        PERF_RECORD_SWITCH => Body::SwitchOut { preempted: misc & PERF_RECORD_MISC_SWITCH_OUT_PREEMPT != 0 },
        PERF_RECORD_MMAP2 => Body::Map(mapping(body)?),
        PERF_RECORD_COMM => {
            let (_, tid) = (body.u32()?, body.u32()?);
            let name = String::from_utf8_lossy(body.string()).into_owned();
            Body::Name { tid, name, exec: misc & PERF_RECORD_MISC_COMM_EXEC != 0 }
        }
        PERF_RECORD_FORK => {
            let (pid, _, tid) = (body.u32()?, body.u32()?, body.u32()?);
            Body::Fork { pid, tid }
        }
        PERF_RECORD_EXIT => {
            (pid, _, tid) = (body.u32()?, body.u32()?, body.u32()?);
            Body::Exit
        }
        PERF_RECORD_LOST => Body::Lost(body.u64().and(body.u64())?),
        PERF_RECORD_THROTTLE => Body::Throttle,
        _ => return None,
    };
    Some(Record { pid, tid, time, id, body })
}

fn mapping(mut body: Cursor) -> Option<Mapping> {
    body.take(8)?;
    let (start, length, offset) = (body.u64()?, body.u64()?, body.u64()?);
    let (device, inode) = ((body.u32()?, body.u32()?), body.u64()?);
    // The inode's generation, the protection and the flags.
    body.take(16)?;
    let path = Mapping::path_from(body.string());
    Some(Mapping { start, end: start.checked_add(length)?, offset, device, inode, path })
}

fn sample(mut cursor: Cursor) -> Option<Sample> {
    let mut kernel = Vec::new();
    for _ in 0..cursor.u64()? {
        // The largest values mark whose addresses follow.
        kernel.extend(Some(cursor.u64()?).filter(|address| *address < PERF_CONTEXT_MAX));
    }
    let abi = cursor.u64()?;
    let mut registers = [0; 17];
    if abi != u64::from(PERF_SAMPLE_REGS_ABI_NONE) {
        for register in &mut registers {
            *register = cursor.u64()?;
        }
    }
    let room = cursor.u64()?;
    let copy = cursor.take(usize::try_from(room).ok()?)?;
    let filled = if room == 0 { 0 } else { cursor.u64()? };
    Some(Sample {
        kernel,
        registers: (abi == u64::from(PERF_SAMPLE_REGS_ABI_64)).then_some(registers),
        stack: copy.get(..usize::try_from(filled).ok()?)?,
        stack_cut: filled == room,
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn record(kind: u32, words: &[u64]) -> Vec<u8> {
        std::iter::once(u64::from(kind)).chain(words.iter().copied()).flat_map(u64::to_le_bytes).collect()
    }

    fn sample_words() -> Vec<u64> {
        let head = [9, 6 << 32 | 5, 1000, 2, PERF_CONTEXT_KERNEL, 0xffff_8000_0000_1234, 2];
        head.into_iter().chain(100..117).chain([24, 1, 2, 0xbad, 16]).collect()
    }

    #[test]
    fn a_sample_has_its_registers_and_only_the_filled_part_of_its_stack() {
        let bytes = record(PERF_RECORD_SAMPLE, &sample_words());
        let Some(Record { pid: 5, tid: 6, time: 1000, id: 9, body: Body::Sample(sample) }) = parse(&bytes)
        else {
            panic!("not parsed");
        };
        assert_eq!(sample.kernel, [0xffff_8000_0000_1234]);
        let registers = sample.registers.unwrap();
        assert_eq!([registers[0], registers[16]], [100, 116]);
        assert_eq!((sample.stack.len(), sample.stack_cut), (16, false));
    }

    #[test]
    fn a_loss_tells_its_count() {
        let bytes = record(PERF_RECORD_LOST, &[9, 42, 6 << 32 | 5, 1000, 9]);
        assert_eq!(parse(&bytes).unwrap().body, Body::Lost(42));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]
        #[test]
        fn a_damaged_record_never_yields_more_stack_than_it_holds(kind in 0u32..16, at in 0usize..29, word: u64, cut in 0usize..241) {
            let mut words = sample_words();
            words[at] = word >> (word % 64);
            let bytes = record(kind, &words);
            if let Some(Record { body: Body::Sample(sample), .. }) = parse(&bytes[..cut]) {
                prop_assert!(sample.stack.len() < cut);
            }
        }
    }
}
