//! Estimates the input in a trainer's slices whose stacks were missed.
//!
//! Left out, they would make it look better fed, since most stacks are missed just after a wait for a batch.

use std::collections::BTreeMap;
use std::ops::Range;

use feedscope_attribute::TimeKind;

use super::{Activity, Slice, Timeline};
use crate::thresholds::{FEW, SOON};
use crate::{length, ratio};

/// Ways in which slices are alike.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Like {
    /// Long waits, by the logarithm of their length.
    Length(u32),
    LongWait,
    Runnable,
    ShortWait,
    /// Anything but a long wait.
    Brief,
}

/// A slice's likenesses, the closest first.
fn likenesses(slice: &Slice) -> [Like; 2] {
    match slice.activity {
        _ if slice.is_long_wait() => {
            [Like::Length((slice.span.end - slice.span.start).ilog2()), Like::LongWait]
        }
        Activity::Running | Activity::Core | Activity::Gil => [Like::Runnable, Like::Brief],
        _ => [Like::ShortWait, Like::Brief],
    }
}

/// Gives each slice `during` the run the input of the call that it is part of, or else that of the slices like it.
pub(super) fn estimate(slices: &mut [Slice], during: &Range<u64>) {
    // Only a running thread is preempted, so a wait for a core was not where the thread is next seen to block.
    for at in 1..slices.len() {
        if slices[at - 1].activity == Activity::Core && !slices[at].activity.is_runnable() {
            slices[at - 1].input = slices[at - 1].input.filter(|_| slices[at - 1].stack != slices[at].stack);
        }
    }
    let mut slices: Vec<_> = slices.iter_mut().filter(|slice| during.contains(&slice.time())).collect();
    for _ in ["forwards", "backwards"] {
        extend_calls(&mut slices);
        slices.reverse();
    }
    let mut seen = BTreeMap::<Like, (f64, f64)>::new();
    // A wait for a core only borrows the stack of the next sample.
    for slice in slices.iter().filter(|slice| slice.activity != Activity::Core) {
        for (like, input) in likenesses(slice).into_iter().filter_map(|like| Some((like, slice.input?))) {
            let sums = seen.entry(like).or_default();
            *sums = (sums.0 + input * length(&slice.span), sums.1 + length(&slice.span));
        }
    }
    for slice in slices {
        let like = likenesses(slice).iter().find_map(|like| seen.get(like));
        slice.input = slice.input.or(like.map(|(input, all)| ratio(*input, *all)));
    }
}

/// Takes the system calls and short waits that closely follow a wait, in the order of `slices`, for more of the same
/// call: receiving a batch is a row of both. No seen samples are like them, because without privileges a thread's first
/// tick after a wait has no stack if it falls in the kernel.
fn extend_calls(slices: &mut [&mut Slice]) {
    let mut call: Option<(Range<u64>, f64)> = None;
    for slice in slices {
        let runs = slice.activity == Activity::Running;
        let own =
            if slice.activity.is_runnable() { slice.span.end..slice.span.end } else { slice.span.clone() };
        let is_near =
            |span: &Range<u64>| span.start.max(own.start).saturating_sub(span.end.min(own.end)) < SOON;
        let fits = if runs { slice.label.kind == TimeKind::Kernel } else { !slice.is_long_wait() };
        let input = call.as_ref().filter(|(span, _)| fits && is_near(span)).map(|(_, input)| *input);
        slice.input = slice.input.or(input);
        if !slice.activity.is_runnable() {
            // A sleep is a single system call.
            let sleeps = slice.activity == Activity::Asleep && slice.is_seen;
            call = slice.input.filter(|_| !sleeps).map(|input| (own, input));
        } else if runs && slice.is_seen {
            call = call.filter(|(_, input)| Some(*input) == slice.input);
        }
    }
}

/// A trainer's seen samples between marks, each with its place and whether it asks for a batch, in order.
///
/// The line that asks also frees the old batch, just after the mark. That is kernel time, whose stacks are missed more
/// often than the step's. But a missed sample has its time, and those that were seen at that point of a step tell what ran.
pub(super) struct Freeing(Vec<((bool, u64), bool)>);

impl Freeing {
    pub fn new(timeline: &Timeline, during: &Range<u64>) -> Self {
        let seen = timeline.own.iter().filter(|slice| slice.is_seen && slice.activity == Activity::Running);
        let between = seen
            .filter(|slice| during.contains(&slice.time()) && timeline.step_around(slice.time()).is_none());
        let mut places: Vec<_> = between.map(|slice| (Self::place(timeline, slice), slice.asks())).collect();
        places.sort_unstable();
        Self(places)
    }

    /// Whether `slice` has native frames, which kernel time lacks, and how long after a mark it was taken.
    fn place(timeline: &Timeline, slice: &Slice) -> (bool, u64) {
        let mark = timeline.step_before(slice.time()).map_or(0, |step| step.span.end);
        (slice.is_walked, slice.time().saturating_sub(mark))
    }

    /// The share of the time between marks that goes on it.
    pub fn share(&self) -> f64 {
        ratio(self.0.iter().filter(|(_, asks)| *asks).count() as f64, self.0.len() as f64)
    }

    /// The chance that a `missed` sample was of it.
    pub fn chance(&self, timeline: &Timeline, missed: &Slice) -> f64 {
        let (is_walked, delay) = Self::place(timeline, missed);
        let at = self.0.partition_point(|(place, _)| *place < (is_walked, delay));
        let around = self.0[at.saturating_sub(FEW)..].iter().take(2 * FEW);
        let mut near: Vec<_> = around.filter(|(place, _)| place.0 == is_walked).collect();
        near.sort_by_key(|(place, _)| place.1.abs_diff(delay));
        near.truncate(FEW);
        ratio(near.iter().filter(|(_, asks)| *asks).count() as f64, near.len() as f64)
    }
}
