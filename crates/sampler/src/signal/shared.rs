//! The memory that the library shares with us. `library/shared.h` describes the same bytes.
//!
//! The job can write anything there, so every length that is read from it is checked.

use std::fs::File;
use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use memmap2::{MmapOptions, MmapRaw};

/// Where it starts in the library's file.
pub(super) const OFFSET: u64 = 1 << 20;
const PLANS: usize = 256;
const NOTES: usize = 4096;
const KNOWN_CODES: usize = 8192;
const MOST_GROUPS: usize = 64;
const UNIT: usize = 16 << 10;
const UNITS_AT: usize = 256 << 10;
/// The words of a `struct sample`.
const SAMPLE_WORDS: usize = 29;

const CLOSED: u64 = 0;
const STANDING_BY: u64 = 1;
/// A thread that stands by runs for at most this long before it notices a period.
pub const STANDBY_PERIOD: u64 = 50_000_000;
const COPY_ALL: u64 = 1 << 63;

#[repr(C)]
struct Header {
    period: AtomicU64,
    groups: AtomicU64,
    pid_namespace: AtomicU64,
    _programs: AtomicU64,
    lost: AtomicU64,
    _unused: [AtomicU64; 3],
    taken: [AtomicU64; MOST_GROUPS],
    ready: [AtomicU64; MOST_GROUPS],
    notes: [AtomicU64; NOTES],
    plans: [[AtomicU64; 32]; PLANS],
    known: [[AtomicU64; 2]; KNOWN_CODES],
}
const _: () = assert!(size_of::<Header>() == 230_464 && size_of::<Header>() <= UNITS_AT);
const _: () = assert!(super::CODE.len() as u64 <= OFFSET);

/// What the library says of a thread, or by the id of its main thread of a whole process.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Note {
    /// The thread has a timer, which runs unless it blocks the signal.
    Sampled,
    /// The process handles or ignores the signal itself.
    OwnHandler,
    /// The process is restricting its system calls, or has a pid namespace of its own.
    Sandboxed,
    /// The thread was refused a timer or a stack.
    NoTimer,
}

/// What a sample has of its thread's Python frames.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Python {
    /// Its program has not been [given a plan](Shared::offer_plan).
    NoPlan,
    /// The thread runs no Python.
    NoFrames,
    /// The frames of the thread state at this address.
    Copied(u64),
    /// They did not fit. The thread takes more room next time.
    NoRoom,
}

/// What a thread has copied of itself.
#[derive(Debug)]
pub struct Sample {
    /// When, on the monotonic clock.
    pub time: u64,
    /// Its thread's CPU clock at the end of the time that it stands for.
    pub ran: u64,
    /// The CPU time that it stands for, by the count of ticks.
    pub weight: u64,
    /// A number that each exec changes, and a fork does not.
    pub program: u64,
    /// Its process.
    pub pid: u32,
    /// Its thread.
    pub tid: u32,
    /// The thread of the same process that created it, or zero.
    pub creator: u32,
    /// Whether the tick fell in the kernel.
    pub in_kernel: bool,
    /// What it has of Python frames.
    pub python: Python,
    /// In perf's order.
    pub registers: [u64; 17],
    pieces: Vec<u8>,
}

impl Sample {
    /// The pieces of memory, each with its address. The first is the stack.
    pub fn pieces(&self) -> impl Iterator<Item = (u64, &[u8])> {
        let mut rest = &self.pieces[..];
        std::iter::from_fn(move || {
            let (header, after) = rest.split_first_chunk::<16>()?;
            let header = u128::from_le_bytes(*header);
            let (room, after) = after.split_at_checked((header >> 96) as usize)?;
            rest = after;
            Some((header as u64, room.get(..(header >> 64) as u32 as usize)?))
        })
    }
}

/// Our side of the shared memory.
pub struct Shared {
    map: MmapRaw,
    groups: usize,
}

impl Shared {
    /// A group holds some 25 samples, which a CPU takes in 0.1 s at the highest rate of most kernels.
    fn groups(cpus: usize) -> usize {
        (6 + cpus).min(MOST_GROUPS)
    }

    pub(super) fn length(cpus: usize) -> u64 {
        (UNITS_AT + Self::groups(cpus) * 64 * UNIT) as u64
    }

    pub(super) fn new(file: &File, cpus: usize, pid_namespace: u64) -> io::Result<Self> {
        let map = MmapOptions::new().offset(OFFSET).len(Self::length(cpus) as usize).map_raw(file)?;
        let shared = Self { map, groups: Self::groups(cpus) };
        shared.header().groups.store(shared.groups as u64, SeqCst);
        shared.header().pid_namespace.store(pid_namespace, SeqCst);
        shared.stand_by();
        Ok(shared)
    }

    fn header(&self) -> &Header {
        // SAFETY: the mapping starts on a page and is longer than a header, all of whose members are atomic.
        unsafe { &*self.map.as_ptr().cast() }
    }

    /// A copy of at most `length` bytes, from `offset` bytes after the start of `unit`.
    fn bytes(&self, unit: usize, offset: usize, length: usize) -> Vec<u8> {
        let start = (UNITS_AT + unit * UNIT + offset).min(self.map.len());
        let length = length.min(self.map.len() - start);
        let mut bytes = Vec::with_capacity(length);
        // SAFETY: the range is inside the mapping, whose file cannot shrink, and the vector has room for it. Any
        // bytes are valid, and no reference to the shared ones is made.
        unsafe {
            self.map.as_ptr().add(start).copy_to_nonoverlapping(bytes.as_mut_ptr(), length);
            bytes.set_len(length);
        }
        bytes
    }

    /// Has each thread take a sample every `period` nanoseconds of its CPU time.
    pub fn sample_every(&self, period: u64) {
        self.header().period.store(period.max(STANDING_BY + 1), SeqCst);
    }

    /// Has the threads take no samples, but stay ready to.
    pub fn stand_by(&self) {
        self.header().period.store(STANDING_BY, SeqCst);
    }

    /// Stops the timers for good, and keeps the library out of programs that start from now on.
    pub fn close(&self) {
        self.header().period.store(CLOSED, SeqCst);
    }

    /// How many samples found no room since the last call.
    pub fn take_lost(&self) -> u64 {
        self.header().lost.swap(0, SeqCst)
    }

    /// Removes the finished samples.
    pub fn take_samples(&self) -> Vec<Sample> {
        let mut samples = Vec::new();
        for group in 0..self.groups {
            let mut ready = self.header().ready[group].swap(0, SeqCst);
            while ready != 0 {
                let unit = group * 64 + ready.trailing_zeros() as usize;
                ready &= ready - 1;
                let (units, sample) = self.sample_at(unit, true);
                self.free(unit, units);
                samples.push(sample);
            }
        }
        samples
    }

    /// The sample that starts in `unit`, and how many units it has.
    fn sample_at(&self, unit: usize, is_finished: bool) -> (usize, Sample) {
        let header = self.bytes(unit, 0, 8 * SAMPLE_WORDS);
        let words: [u64; SAMPLE_WORDS] =
            std::array::from_fn(|at| u64::from_le_bytes(header.as_chunks().0[at]));
        let [
            units,
            length,
            time,
            ran,
            weight,
            program,
            pid,
            tid,
            creator,
            in_kernel,
            python,
            state,
            registers @ ..,
        ] = words;
        let units = (units as usize).clamp(1, 64 - unit % 64);
        let length = if is_finished { (length as usize).min(units * UNIT) } else { 0 };
        let python = match python {
            0 => Python::NoPlan,
            1 => Python::NoFrames,
            2 => Python::Copied(state),
            _ => Python::NoRoom,
        };
        let [pid, tid, creator] = [pid, tid, creator].map(|id| id as u32);
        let pieces = self.bytes(unit, header.len(), length.saturating_sub(header.len()));
        let in_kernel = in_kernel != 0;
        (
            units,
            Sample { time, ran, weight, program, pid, tid, creator, in_kernel, python, registers, pieces },
        )
    }

    fn free(&self, unit: usize, count: usize) {
        self.header().taken[unit / 64].fetch_and(!(u64::MAX >> (64 - count) << (unit % 64)), SeqCst);
    }

    /// Frees the units of threads that were killed while they wrote a sample. `unfinished` holds, for each group, the
    /// units that were in use at the last call, and is brought up to date. Call it seldom, after taking the samples.
    pub fn free_abandoned(&self, unfinished: &mut Vec<u64>, is_alive: impl Fn(u32) -> bool) {
        unfinished.resize(self.groups, 0);
        for (group, before) in unfinished.iter_mut().enumerate() {
            let taken = self.header().taken[group].load(SeqCst);
            let mut left = taken;
            while left != 0 {
                let first = left.trailing_zeros() as usize;
                let (units, sample) = self.sample_at(group * 64 + first, false);
                let is_old = *before >> first & 1 == 1;
                if is_old
                    && !is_alive(sample.tid)
                    && self.header().ready[group].load(SeqCst) >> first & 1 == 0
                {
                    self.free(group * 64 + first, units);
                }
                left &= !(u64::MAX >> (64 - units) << first);
            }
            *before = taken;
        }
    }

    /// What the library last said of the thread or process `id`. A busy job can overwrite it with another's.
    pub fn note(&self, id: u32) -> Option<Note> {
        use Note::*;
        let note = self.header().notes[id as usize % NOTES].load(SeqCst);
        let kinds = [Sampled, OwnHandler, Sandboxed, NoTimer];
        kinds.get((note as u32 as usize).checked_sub(1)?).copied().filter(|_| note >> 32 == u64::from(id))
    }

    /// Tells the processes of `program` where their interpreter keeps its frames.
    pub fn offer_plan(&self, program: u64, plan: &[u64]) {
        let [owner, words @ ..] = &self.header().plans[program as usize % PLANS];
        if owner.load(SeqCst) != program {
            owner.store(0, SeqCst);
            words.iter().zip(plan).for_each(|(word, &value)| word.store(value, SeqCst));
            owner.store(program, SeqCst);
        }
    }

    /// Says that frames with this `code` and `globals` need the objects in `slots`, beside any that were asked for
    /// before. Unless they need `all`, their code is no longer copied.
    pub fn know_code(&self, code: u64, globals: u64, slots: u64, all: bool) {
        let key = code ^ globals.rotate_left(32);
        let [owner, wanted] =
            &self.header().known[(key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize % KNOWN_CODES];
        let before = (owner.load(SeqCst) == key).then(|| wanted.load(SeqCst));
        let slots = (slots | before.unwrap_or(0)) & !COPY_ALL | if all { COPY_ALL } else { 0 };
        // Each write would cost the job's threads a cache miss.
        if before.unwrap_or(COPY_ALL) != slots {
            wanted.store(slots, SeqCst);
            owner.store(key, SeqCst);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use proptest::prelude::*;

    use super::*;

    /// Shared memory whose first unit holds `bytes`, and whose first `taken` units are in use.
    fn holding(bytes: &[u8], taken: u64) -> Shared {
        let file = tempfile::tempfile().unwrap();
        file.set_len(OFFSET + Shared::length(1)).unwrap();
        file.write_all_at(bytes, OFFSET + UNITS_AT as u64).unwrap();
        let shared = Shared::new(&file, 1, 0).unwrap();
        shared.header().taken[0].store((1 << taken) - 1, SeqCst);
        shared
    }

    #[test]
    fn the_units_of_a_killed_thread_are_freed_but_not_those_of_a_stopped_one() {
        let header = [3u64, 0, 0, 0, 0, 0, 7, 7].map(u64::to_le_bytes);
        let (shared, unfinished) = (holding(header.as_flattened(), 3), &mut Vec::new());
        let mut taken_after = |is_alive: bool| {
            shared.free_abandoned(unfinished, |tid| tid == 7 && is_alive);
            shared.header().taken[0].load(SeqCst)
        };
        assert_eq!([false, true, false].map(&mut taken_after), [7, 7, 0]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn whatever_the_job_writes_is_read_within_bounds(
            words in prop::collection::vec(prop_oneof![0..600u64, any::<u64>()], 64),
            ready: u64,
        ) {
            let shared = holding(&words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>(), 1);
            shared.header().ready[0].store(ready | 1, SeqCst);
            for sample in shared.take_samples() {
                prop_assert!(sample.pieces().map(|(_, bytes)| bytes.len()).sum::<usize>() <= 64 * UNIT);
            }
            prop_assert_eq!(shared.header().taken[0].load(SeqCst), 0);
        }
    }
}
