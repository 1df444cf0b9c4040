//! The sampled thread stands still during a read, so the calls and pieces of a warm one are bounded.

use feedscope_cpython::Interpreter;

use crate::job::{Job, pythons};
use crate::process::Remote;

/// The calls and pieces of a typical warm read, and its frames.
fn cost(interpreter: &mut Interpreter, pid: u32, tid: u32) -> (usize, usize, usize) {
    let memory = Remote::new(pid);
    let read = |_| {
        let frames = interpreter.read(&memory, tid).unwrap().len();
        let (calls, pieces) = memory.cost.take();
        (calls, pieces, frames)
    };
    let mut costs: Vec<_> = (0..201).map(read).collect();
    costs.sort_unstable();
    costs[100]
}

#[test]
fn cost_does_not_grow_with_parked_threads() {
    for python in pythons() {
        let mut job = Job::start(&python, "crowd", &[]);
        let alone = job.advance().unwrap();
        let (_, mut interpreter) = alone.discover();
        let plain = alone.truth["plain"].as_u64().unwrap() as u32;
        let mut measure = || [alone.tid, plain].map(|tid| cost(&mut interpreter, alone.pid, tid));
        let before = measure();
        job.advance().unwrap();

        let after = measure();
        println!("{python:?}: (calls, pieces, frames) alone {before:?}, beside 200 {after:?}");
        for [(calls, pieces, frames), pool] in [before, after] {
            assert!(frames > 30 && calls <= 4 && pieces <= frames + 16, "{python:?}: {before:?}, {after:?}");
            assert!(matches!(pool, (1, ..=4, 0)), "{python:?}: {pool:?}");
        }
    }
}
