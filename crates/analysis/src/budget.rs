//! The budget: each second of a trainer's run, in one place.

use std::collections::BTreeMap;

use feedscope_attribute::{GpuCall, Role, RowId, Traits};
use feedscope_profile::{FunctionId, ThreadId};
use serde::Serialize;

use crate::timeline::{self, Activity, Slice, Timeline};
use crate::{Site, Subject, common, heaviest, length, ratio, whole};

/// Where a trainer's time can go.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Place {
    /// It runs the model, or gets a batch while the threads that it has handed a step to still work.
    Model,
    /// It waits for a GPU, or for those threads.
    Device,
    /// It gets batches.
    Input,
    /// It waits for other ranks.
    Peers,
    /// Anything else.
    Other,
}

/// One line of a budget.
#[derive(Debug, Clone, PartialEq)]
pub struct Spent {
    /// On what.
    pub place: Place,
    /// The line of the user's code, for input and for other time whose stack was seen.
    pub site: Option<Site>,
    /// How long.
    pub seconds: f64,
}

/// A loop of which we cannot say whether it waits for data.
#[derive(Debug, Clone, PartialEq)]
pub struct Undecided {
    /// The name of the function that it is in.
    pub function: String,
    /// Its lines in order, each with its seconds in the selected time.
    pub lines: Vec<(Site, f64)>,
}

pub(crate) fn place_of(subject: Subject, timeline: &Timeline, slice: &Slice) -> Place {
    let in_model = slice.label.row == RowId::MODEL && !subject.attribution.handles_data(slice.stack);
    let blocked =
        matches!(slice.activity, Activity::Lock | Activity::Io | Activity::Idle | Activity::Helpers);
    match subject.attribution.gpu_call(slice.stack) {
        Some(GpuCall::Collective) => Place::Peers,
        Some(GpuCall::Wait | GpuCall::Copy | GpuCall::BlockingCopy | GpuCall::Free) => Place::Device,
        Some(GpuCall::Launch | GpuCall::Other) => Place::Model,
        None if in_model && blocked && !timeline.device.is_empty() => Place::Device,
        // It may wait for a result through another thread, as Keras does for its callbacks.
        None if blocked
            && timeline.device_work(&slice.span) > 0.0
            && (slice.activity != Activity::Io || is_suspended(subject, slice)) =>
        {
            Place::Device
        }
        // The gradients of all ranks are summed inside the backward pass. With a GPU, autograd's thread runs that.
        None if in_model && blocked && timeline.rank.is_some() && subject.profile.gpus.is_empty() => {
            Place::Peers
        }
        None if in_model => Place::Model,
        None => Place::Other,
    }
}

/// Whether the trainer waits in an event loop, with none of the user's coroutines on its stack.
pub(crate) fn is_suspended(Subject { profile, attribution, .. }: Subject, slice: &Slice) -> bool {
    let stack = slice.python_stack();
    let mut inner = profile.walk(stack).take_while(|&frame| Some(frame) != attribution.users_frame(stack));
    !slice.activity.is_runnable()
        && !slice.asks()
        && attribution.is_under(stack, Traits::EVENT_LOOP)
        && inner.any(|frame| attribution.frame_is(frame, Traits::EVENT_LOOP))
}

/// The trainer's slices, each with the seconds of the run in it that did not go on getting batches.
pub(crate) fn own_time(timeline: &Timeline) -> impl Iterator<Item = (&Slice, f64)> + Clone {
    let in_run = timeline.in_run();
    let time = move |slice: &Slice| (1.0 - slice.input.unwrap_or(0.0)) * in_run(&slice.span);
    timeline.own.iter().map(move |slice| (slice, time(slice))).filter(|(_, seconds)| *seconds > 0.0)
}

/// The lines add up to the run, and the longest comes first. Steps say how long input took, and samples how the
/// rest is divided.
pub(crate) fn of(subject: Subject, timeline: &Timeline) -> Vec<Spent> {
    let Subject { profile, attribution, .. } = subject;
    let mut lines = BTreeMap::<(Place, Option<Site>), f64>::new();
    let (mut by_loader, mut hidden) = (vec![0.0; timeline.loaders.len()], 0.0);
    for step in &timeline.steps {
        by_loader[step.loader] += step.lost * step.part_in(&timeline.run);
        hidden += (step.waited - step.lost) * step.part_in(&timeline.run);
    }
    let rest = (timeline.in_run()(&timeline.run) - by_loader.iter().sum::<f64>() - hidden).max(0.0);
    for (loader, seconds) in timeline.loaders.iter().zip(by_loader) {
        *lines.entry((Place::Input, loader.site.clone())).or_default() += seconds;
    }
    let mut sampled = BTreeMap::new();
    for (slice, seconds) in own_time(timeline) {
        let place = place_of(subject, timeline, slice);
        let frame = attribution.users_frame(slice.python_stack());
        *sampled.entry((place, frame.filter(|_| place == Place::Other))).or_insert(0.0) += seconds;
    }
    let all: f64 = sampled.values().sum();
    for ((place, frame), seconds) in sampled {
        *lines.entry((place, frame.map(|frame| Site::of(profile, frame)))).or_default() +=
            rest * ratio(seconds, all);
    }
    *lines.entry((Place::Model, None)).or_default() += hidden;
    *lines.entry((Place::Other, None)).or_default() += if all > 0.0 { 0.0 } else { rest };
    let lines = lines.into_iter().filter(|(_, seconds)| *seconds > 0.0);
    let mut budget: Vec<_> = lines.map(|((place, site), seconds)| Spent { place, site, seconds }).collect();
    budget.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    budget
}

/// For a job in which no trainer was seen with a loader: the budget of the thread that is most like one, and its loop.
pub(crate) fn without_a_loader(subject: Subject) -> Option<(Vec<Spent>, Option<Undecided>)> {
    let Subject { profile, attribution, window, threads } = subject;
    let claim = |id: ThreadId| {
        (
            attribution.roles[id] == Role::Trainer,
            attribution.loops[id].function.is_some(),
            profile.is_main(id),
        )
    };
    let is_free = |id: ThreadId| matches!(attribution.roles[id], Role::Trainer | Role::Other);
    let slices: Vec<_> = timeline::of_threads(subject)
        .filter(|slice| slice.on_device || (threads[slice.thread] && is_free(slice.thread)))
        .collect();
    let at_work = || slices.iter().filter(|slice| slice.is_own_work() && !slice.on_device);
    let best = at_work().map(|slice| claim(slice.thread)).max()?;
    let running = at_work().filter(|slice| claim(slice.thread) == best && slice.activity != Activity::Idle);
    let (thread, _) = heaviest(running.map(|slice| (slice.thread, length(&slice.span))))?;
    let own = || at_work().filter(|slice| slice.thread == thread);
    // Steps that are handed to other threads may be seen only there.
    let is_handed = |slice: &&Slice| {
        slice.on_device
            && slice.activity == Activity::Running
            && attribution.serves[slice.thread] == Some(thread)
    };
    let model = own().filter(|slice| slice.label.row == RowId::MODEL).chain(slices.iter().filter(is_handed));
    let span = |slice: &Slice| slice.span.clone();
    let run = common(&whole(model.map(span)).or_else(|| whole(own().map(span)))?, window);
    let others = slices.iter().filter(is_handed).cloned().collect();
    let own =
        slices.into_iter().filter(|slice| slice.thread == thread).map(|slice| Slice { input: None, ..slice });
    let mut timeline = Timeline { run, others, ..Timeline::of(subject, thread, own.collect()) };
    timeline.add_device(subject);
    let undecided =
        attribution.loops[thread].function.and_then(|function| lines_of(subject, &timeline, function));
    Some((of(subject, &timeline), undecided))
}

fn lines_of(subject: Subject, timeline: &Timeline, function: FunctionId) -> Option<Undecided> {
    let profile = subject.profile;
    let (mut stacks, mut lines) = (BTreeMap::new(), BTreeMap::new());
    for (slice, seconds) in own_time(timeline).filter(|(slice, _)| slice.label.row != RowId::START_UP) {
        *stacks.entry(slice.python_stack()).or_insert(0.0) += seconds;
    }
    for (stack, seconds) in stacks {
        if let Some(frame) = profile.walk(stack).find(|&frame| profile.frames[frame].function == function) {
            *lines.entry(Site::of(profile, frame)).or_insert(0.0) += seconds;
        }
    }
    let function = profile.functions[function].name.clone();
    (!lines.is_empty()).then(|| Undecided { function, lines: lines.into_iter().collect() })
}
