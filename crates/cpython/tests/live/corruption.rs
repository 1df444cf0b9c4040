//! Garbage in the job's memory ends a read with a reason, and poisons no later read.

use std::cell::Cell;
use std::collections::HashSet;

use feedscope_cpython::{Failure, Memory};

use crate::job::{Job, pythons};
use crate::process::Remote;

/// Real memory in which about one word in `rarity` is wrong, the same ones for the same seed.
struct Corrupt<'a> {
    real: &'a Remote,
    seed: u64,
    rarity: u64,
    bytes: Cell<usize>,
}

fn mix(value: u64) -> u64 {
    let value = (value ^ value >> 31).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (value ^ value >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 7
}

impl Memory for Corrupt<'_> {
    fn read(&self, address: u64, buffer: &mut [u8]) -> bool {
        self.bytes.update(|bytes| bytes + buffer.len());
        let read = self.real.read(address, buffer);
        for (at, word) in (address..).step_by(8).zip(buffer.as_chunks_mut().0) {
            let (dice, real) = (mix(at ^ mix(self.seed)), u64::from_le_bytes(*word));
            if dice.is_multiple_of(self.rarity) {
                // Pointers to just before itself make the chains loop.
                let wrong = [
                    0,
                    u64::MAX,
                    i64::MAX as u64,
                    dice,
                    real ^ 8,
                    real ^ 1 << (dice % 61),
                    at - 8,
                    at - 24,
                    at - 48,
                ];
                *word = wrong[mix(dice) as usize % wrong.len()].to_le_bytes();
            }
        }
        read
    }
}

#[test]
fn corrupt_memory_never_panics_or_loops() {
    for python in pythons() {
        let mut job = Job::start(&python, "crowd", &[]);
        let stop = job.advance().unwrap();
        let (real, (_, mut cold)) = (Remote::new(stop.pid), stop.discover());
        let mut warm = cold.fork();
        stop.check(&mut warm);
        let mut failures = HashSet::new();
        for seed in 0..1000 {
            let memory = Corrupt { real: &real, seed, rarity: 10 << (seed % 6), bytes: Cell::new(0) };
            let mut interpreter = if seed % 4 == 0 { cold.fork() } else { warm.fork() };
            failures.extend(interpreter.read(&memory, stop.tid).err());
            assert!(memory.bytes.get() < 64 << 20);
        }
        let common = [Failure::Unreadable, Failure::Threads, Failure::Frame, Failure::TooDeep];
        assert!(
            common.iter().filter(|failure| failures.contains(failure)).count() >= 3,
            "{python:?}: {failures:?}"
        );
        stop.check(&mut warm);
    }
}

#[test]
fn a_process_that_is_gone_is_unreadable() {
    let mut job = Job::start(&pythons()[0], "native_calls", &[]);
    let stop = job.advance().unwrap();
    let (_, mut interpreter) = stop.discover();
    stop.check(&mut interpreter);
    drop(job);
    assert_eq!(interpreter.read(&Remote::new(stop.pid), stop.tid), Err(Failure::Unreadable));
}
