//! Charges to a transform the work that it hands to JAX's or TensorFlow's threads, which run the step as well.
//!
//! Their stacks do not say whose work it is. But marks say when the trainer was getting a batch, and for how much of
//! that time its last step can still have been running.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use feedscope_profile::{EventKind, MarkKind, Profile, Sample, StackId, ThreadId, Wait};

use crate::pools::{distance, span};
use crate::thresholds::{EXACT_WAIT, NEAR};
use crate::{Attribution, Basis, Phase, Role, Traits};

/// Stretches of a trainer's time, by their ends: the start of each, and the stack of its transform.
type Stretches = BTreeMap<u64, (u64, StackId)>;

pub(crate) fn charge(profile: &Profile, attribution: &mut Attribution) {
    let makes = |sample: &&Sample| {
        let context = &attribution.contexts[sample.stack];
        attribution.roles[sample.thread] == Role::Trainer
            && context.phase == Phase::Batch
            && attribution.rows[context.row].preprocessing
    };
    // A wait has no native frames, so its row must show that it may be for those threads.
    let row = |sample: &Sample| attribution.contexts[sample.stack].row;
    let hands = |sample: &&Sample| attribution.is_under(sample.stack, Traits::RUNTIME);
    let rows: BTreeSet<_> = profile.samples.iter().filter(makes).filter(hands).map(row).collect();
    if rows.is_empty() {
        return;
    }
    let mut making = BTreeMap::<ThreadId, Vec<&Sample>>::new();
    for sample in profile.samples.iter().filter(makes).filter(|sample| rows.contains(&row(sample))) {
        making.entry(sample.thread).or_default().push(sample);
    }
    let mut stretches = BTreeMap::new();
    for (trainer, mut samples) in making {
        samples.sort_by_key(|sample| sample.time);
        stretches.insert(
            profile.threads[trainer].process,
            without_a_step(profile, attribution, trainer, &samples),
        );
    }
    for (index, sample) in profile.samples.iter().enumerate() {
        let Some(own) = stretches.get(&profile.threads[sample.thread].process) else { continue };
        let during = own.range(sample.time..).next().filter(|(_, (start, _))| *start <= sample.time);
        let runs = matches!(profile.events[sample.event].kind, EventKind::Cpu | EventKind::Wait(Wait::Core));
        if let Some((_, &(_, stack))) = during
            && runs
            && attribution.is_device_work(sample, &attribution.labels[index])
        {
            attribution.borrow(index, stack, 0, Basis::Pool);
        }
    }
}

/// The times at which `trainer` surely had no step running, of those in which it took the `samples` of such transforms.
fn without_a_step(
    profile: &Profile,
    attribution: &Attribution,
    trainer: ThreadId,
    samples: &[&Sample],
) -> Stretches {
    let home = profile.threads[trainer].process;
    let runs_ahead = attribution
        .roles
        .iter()
        .any(|(id, role)| *role == Role::Device && profile.threads[id].process == home);
    let from = |time: u64| samples.partition_point(|sample| sample.time < time);
    let calls = profile
        .marks
        .iter()
        .filter(|mark| (mark.thread, mark.kind, mark.calls) == (trainer, MarkKind::Batch, 1));
    let mut stretches = Stretches::new();
    for call in calls {
        if runs_ahead {
            let waits = waits_but_the_longest(
                profile,
                samples.get(from(call.start)..from(call.end)).unwrap_or_default(),
            );
            stretches.extend(waits.into_iter().map(|(wait, stack)| (wait.end, (wait.start, stack))));
        } else {
            // A step that the trainer runs itself has ended before the call.
            let middle = call.start.midpoint(call.end);
            let around = samples[from(middle).saturating_sub(1)..].iter().take(2);
            let nearest = around.map(|sample| (distance(&span(profile, sample), middle), sample.stack)).min();
            let near = nearest.filter(|(distance, _)| *distance <= NEAR);
            stretches.extend(near.map(|(_, stack)| (call.end, (call.start, stack))));
        }
    }
    stretches
}

/// The waits on a lock among one call's `samples`. Programs run in order, so only one can be for the step, and the
/// longest is left to it.
fn waits_but_the_longest(profile: &Profile, samples: &[&Sample]) -> Vec<(Range<u64>, StackId)> {
    let (mut waits, mut sums) = (Vec::<(Range<u64>, StackId)>::new(), Vec::new());
    for sample in
        samples.iter().filter(|sample| profile.events[sample.event].kind == EventKind::Wait(Wait::Lock))
    {
        let piece = span(profile, sample);
        match waits.last_mut() {
            _ if sample.extra > 0 || sample.weight < EXACT_WAIT => sums.push((piece, sample.stack)),
            // A wait that goes on is recorded in pieces, each from the very end of the last.
            Some((wait, _)) if wait.end >= piece.start => wait.end = wait.end.max(piece.end),
            _ => waits.push((piece, sample.stack)),
        }
    }
    waits.sort_by_key(|(wait, _)| wait.end - wait.start);
    waits.pop();
    [waits, sums].concat()
}
