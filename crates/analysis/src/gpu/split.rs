//! A trainer's time, by what it had the GPU's runtime do.

use std::collections::BTreeMap;

use feedscope_attribute::{Attribution, GpuCall};
use feedscope_profile::EventKind;
use serde::Serialize;

use crate::ledger::{Activity, Books, Entry, Slot};
use crate::{Loader, common, extent, length, ratio};

/// Shares of a trainer's time. They add up to one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
pub struct Split {
    /// Getting batches.
    pub input: f64,
    /// Waiting for the GPU or for a result.
    pub waiting: f64,
    /// Launching kernels, or waiting for room in their queue.
    pub launching: f64,
    /// Copying pageable memory.
    pub pageable_copies: f64,
    /// Waiting for a copy to end.
    pub blocking_copies: f64,
    /// In operations that all ranks do together.
    pub collectives: f64,
    /// In other calls to the runtime.
    pub other_calls: f64,
    /// In Python, the framework's own code, and all else.
    pub python: f64,
}

/// The call that `entry` is in, if it is of the trainer's own step.
pub(crate) fn call_of(attribution: &Attribution, entry: &Entry) -> Option<GpuCall> {
    attribution.gpu_call(entry.stack.filter(|_| entry.slot == Slot::Step)?)
}

impl Split {
    pub(super) fn of(books: &Books, loaders: &[Loader]) -> Self {
        let Books { profile, attribution, history, run, .. } = *books;
        let (mut calls, mut input, mut in_backward) = (BTreeMap::<_, f64>::new(), 0.0, 0.0);
        let mut turns = BTreeMap::new();
        for loader in loaders {
            input += loader.times.lost_seconds;
            turns.entry(loader.turn).or_insert(loader);
        }
        for (entry, time) in turns.values().flat_map(|it| it.ledger.select(|it| it.slot == Slot::Step)) {
            match call_of(attribution, entry) {
                Some(call) => *calls.entry(call).or_default() += time,
                None if entry.activity != Activity::Running
                    && entry.stack.is_some_and(|it| attribution.is_backward(it)) =>
                {
                    in_backward += time;
                }
                None => {}
            }
        }
        // A backward pass on a GPU runs in a thread of autograd's, while the trainer sleeps.
        let home = profile.threads[history.thread].process;
        let mut stood_in = BTreeMap::<_, f64>::new();
        for sample in profile.samples.iter().filter(|_| in_backward > 0.0) {
            let beside = sample.thread != history.thread && profile.threads[sample.thread].process == home;
            if beside
                && profile.events[sample.event].kind == EventKind::Cpu
                && attribution.is_backward(sample.stack)
            {
                let time = extent(profile, sample).map_or(0.0, |span| length(&common(&span, run)));
                *stood_in.entry(attribution.gpu_call(sample.stack)).or_default() += time;
            }
        }
        let scale = ratio(in_backward, stood_in.values().sum()).min(1.0);
        for (call, time) in stood_in.into_iter().filter_map(|(call, time)| Some((call?, time))) {
            *calls.entry(call).or_default() += scale * time;
        }
        let whole: f64 = turns.values().map(|it| it.times.run_seconds).sum();
        let share = |call| ratio(calls.get(&call).copied().unwrap_or(0.0), whole);
        Self {
            input: ratio(input, whole).min(1.0),
            waiting: share(GpuCall::Wait),
            launching: share(GpuCall::Launch),
            pageable_copies: share(GpuCall::Copy),
            blocking_copies: share(GpuCall::BlockingCopy),
            collectives: share(GpuCall::Collective),
            other_calls: share(GpuCall::Other),
            python: (1.0 - ratio(input + calls.values().sum::<f64>(), whole)).max(0.0),
        }
    }

    /// The share in calls that only a trainer with a GPU makes.
    pub(super) fn in_runtime(&self) -> f64 {
        self.waiting + self.launching + self.pageable_copies + self.blocking_copies + self.other_calls
    }
}
