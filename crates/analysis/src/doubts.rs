//! What keeps a loader from being cleared, although little time was lost to it.
//!
//! Clearing it takes positive evidence: a run that covers the training, an ending without an error, and a budget
//! that leaves no room.

use feedscope_attribute::{Attribution, Basis, Traits};

use crate::thresholds::{FEW, MENTIONED, MOST, SHORTEST_RUN, STARVED, UNCOVERED};
use crate::timeline::{Activity, Slice, Timeline};
use crate::usage::Slot;
use crate::workers::is_making;
use crate::{
    Loader, Place, Site, Subject, Times, budget, common, covered, length, programs, ratio, suspects,
};

/// A reason not to say that the loader keeps up. Each figure is a share of the trainer's time.
#[derive(Debug, Clone, PartialEq)]
pub enum Doubt {
    /// It transforms data in its own step.
    InLoop(f64),
    /// Samples do not say what it did.
    Unexplained(f64),
    /// Its step waited for a core or the GIL while workers ran.
    Contention(f64),
    /// It was at lines that could be making data, and most of all at this one.
    Suspect(f64, Site),
    /// Its loop is a coroutine and was suspended, so that no stack shows what it awaited.
    Awaiting(f64),
    /// Its compiled step has this augmentation, whose part of the step no stack shows.
    Compiled(String),
    /// This line hands its device other work before the step, whose part of the device's time no stack shows.
    OtherProgram(Site),
    /// A pool worked that serves the pipeline's ops as well as the step's.
    SharedPool(f64),
    /// The run is too short to judge.
    TooShort,
    /// This share of the model's time lies outside the run.
    Uncovered(f64),
    /// The job ended in an error.
    Failed,
}

pub(crate) fn of(subject: Subject, timeline: &Timeline, times: &Times, loaders: &[Loader]) -> Vec<Doubt> {
    let mut shares = [times.in_loop_share, times.unexplained_share, times.contention_share]
        .map(|share| share.unwrap_or(0.0));
    shares[1] += in_graph(subject, timeline, loaders) + unseen_waits(subject, timeline);
    shares[1] = shares[1].min(1.0 - times.starved_share());
    let kinds = [Doubt::InLoop, Doubt::Unexplained, Doubt::Contention];
    let mut room: Vec<_> = shares.into_iter().zip(kinds).map(|(share, kind)| (share, kind(share))).collect();
    let lost = times.starved_share();
    // Whatever else makes data, it costs nothing while a GPU is busy. Without native frames, waiting for one is among
    // the suspects.
    let busy = loaders.iter().filter_map(|loader| Some(loader.gpu?.busy * loader.times.run_seconds));
    let without_gpu = 1.0 - ratio(busy.sum(), times.run_seconds);
    let idle = (without_gpu - times.held_share()).max(0.0);
    let awaits = budget::own_time(timeline).filter(|(slice, _)| {
        budget::is_suspended(subject, slice) && budget::place_of(subject, timeline, slice) == Place::Other
    });
    let awaiting = ratio(awaits.map(|(_, seconds)| seconds).sum(), length(&timeline.run));
    room.extend((awaiting > 0.0).then_some((awaiting.min(idle), Doubt::Awaiting(awaiting))));
    let pooled = in_a_shared_pool(subject.attribution, timeline, lost);
    room.extend(pooled.map(|share| (share.min(without_gpu), Doubt::SharedPool(share))));
    let mut handed = programs::awaited_by_the_loader(subject, timeline);
    if lost < STARVED {
        let suspects = suspects::find(subject, timeline, loaders);
        room.extend(suspects.map(|(share, site)| (share.min(idle), Doubt::Suspect(share, site))));
        let compiled =
            timeline.own.iter().find_map(|slice| subject.attribution.compiled_transform(slice.stack));
        let class = compiled.and_then(|frame| subject.profile.frames[frame].receiver);
        room.extend(class.map(|id| (idle, Doubt::Compiled(subject.profile.classes[id].name.clone()))));
        handed = programs::before_the_step(subject, timeline).map(|site| (idle, site)).or(handed);
    }
    room.extend(handed.map(|(share, site)| (share, Doubt::OtherProgram(site))));
    let all: f64 = room.iter().map(|(share, _)| share).sum();
    let largest = room.iter().map(|(share, _)| *share).fold(0.0, f64::max);
    let least = if lost < STARVED && lost + all >= STARVED { largest.min(MENTIONED) } else { STARVED };
    let mut doubts: Vec<_> =
        room.into_iter().filter(|(share, _)| *share >= least).map(|(_, doubt)| doubt).collect();

    let (selected, judged) =
        (timeline.in_model(subject.window), timeline.in_model(&common(&timeline.extent, subject.window)));
    // A trainer that only dispatches has few samples in its model, and those outside the run prove nothing.
    let uncovered = ratio(selected - judged, selected.max(times.run_seconds));
    let is_short =
        times.run_seconds < SHORTEST_RUN || times.batches.is_some_and(|batches| batches < FEW as u64);
    doubts.extend((is_short && lost < STARVED).then_some(Doubt::TooShort));
    doubts.extend((uncovered >= UNCOVERED).then_some(Doubt::Uncovered(uncovered)));
    doubts.extend((timeline.failed && timeline.extent.end <= subject.window.end).then_some(Doubt::Failed));
    doubts
}

/// The share of the run in which a graph may have kept its device waiting for batches: no more than the trainer waited
/// for the graph, the device idled, and workers worked.
fn in_graph(subject: Subject, timeline: &Timeline, loaders: &[Loader]) -> f64 {
    let waits = timeline
        .waits_in_a_graph(subject.attribution)
        .map(|slice| length(&common(&slice.span, &timeline.run)));
    // Without native frames, the graph's own workers look like any other thread.
    let mut slices = timeline.others.iter().chain(&timeline.own);
    let is_blind = !slices.any(|slice| slice.is_walked && slice.activity == Activity::Running);
    let room = |loader: &Loader| {
        let (run, pool) = (loader.times.run_seconds, &loader.fit.model.gpu);
        let is_unseen = is_blind && loader.times.workers == 0;
        let making = if is_unseen { run } else { loader.usage.total(|entry| entry.slot == Slot::Make) };
        match loader.gpu {
            Some(gpu) => Some(making.min((1.0 - gpu.busy) * run)),
            None if is_unseen => Some(run),
            // Threads on the CPU are sampled too seldom to show every short wait. Some were seen, and are lost time.
            None if pool.is_pool => {
                let idle = run - timeline.device_work(&timeline.run).min(run);
                Some((making.min(idle) - loader.times.lost_seconds).max(0.0))
            }
            None => None,
        }
    };
    ratio(waits.sum::<f64>().min(loaders.iter().filter_map(room).sum()), length(&timeline.run))
}

/// The share of the run in which a pool ran parts of ops, if the loader's workers run ops too. An op is handed over so
/// quickly that it may never be sampled, so any part may be the step's or theirs. None if that could neither double
/// nor halve a loss of `lost` that already counts as starved.
fn in_a_shared_pool(attribution: &Attribution, timeline: &Timeline, lost: f64) -> Option<f64> {
    // An op that marks have placed in the trainer's own making of a batch is no worker's.
    let runs_op = |slice: &Slice| {
        slice.label.basis != Basis::Pool && attribution.is_under(slice.stack, Traits::EXECUTOR)
    };
    timeline.others.iter().find(|slice| runs_op(slice) && is_making(attribution, slice))?;
    let is_part =
        |slice: &&Slice| slice.activity == Activity::Running && attribution.is_part_of_an_op(slice.stack);
    let parts: Vec<_> = timeline.others.iter().filter(is_part).collect();
    let (for_step, for_input): (Vec<_>, Vec<_>) = parts.iter().copied().partition(|slice| slice.on_device);
    let share = |parts: &[&Slice]| {
        ratio(
            covered(parts.iter().map(|slice| (common(&slice.span, &timeline.run), 1.0))),
            length(&timeline.run),
        )
    };
    let could_double = share(&for_step) > if lost < STARVED { 0.0 } else { lost };
    let steps_on_the_cpu = !timeline.device.is_empty() && timeline.has_a_graph(attribution);
    let could_halve = lost >= STARVED && steps_on_the_cpu && share(&for_input) > MOST * lost;
    (could_double || could_halve).then(|| share(&parts))
}

/// The share of the run in which the trainer was blocked between marks, each time too briefly for a look at its stack.
/// Page faults on a mapped file are like that. So are a step's waits for its own threads, but those add up to little.
fn unseen_waits(subject: Subject, timeline: &Timeline) -> f64 {
    let is_unseen = |slice: &Slice| {
        slice.input.is_some()
            && slice.activity.is_blocked()
            && subject.attribution.python_frame(slice.stack).is_none()
            && budget::place_of(subject, timeline, slice) == Place::Other
    };
    let waits = budget::own_time(timeline).filter(|(slice, _)| is_unseen(slice));
    let share = ratio(waits.map(|(_, seconds)| seconds).sum(), length(&timeline.run));
    if share >= MENTIONED { share } else { 0.0 }
}
