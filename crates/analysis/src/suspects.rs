//! Finds the lines that could be making the model's data, although no rule, mark or sign says that they do.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use feedscope_attribute::{Loop, ModelLine, Purpose, RowId, TimeKind, Traits};
use feedscope_profile::{FrameId, FunctionId, StackId};

use crate::thresholds::{FULL, MENTIONED, MOST, NOTABLE, SLEEPS_OF_POLLING};
use crate::timeline::{Activity, Call, Evidence, Slice, Timeline};
use crate::usage::Slot;
use crate::{Loader, Place, Site, Subject, budget, heaviest, length, ratio};

type Line = (FunctionId, u32);

/// The share of the run at such lines, and the costliest of them.
pub(crate) fn find(subject: Subject, timeline: &Timeline, loaders: &[Loader]) -> Option<(f64, Site)> {
    let Subject { profile, attribution, .. } = subject;
    let line = |frame| line_of(subject, frame);
    let Loop { suspects: leading, model, .. } = &attribution.loops[timeline.thread];
    let (early, work) = (early_lines(subject, timeline), work_of_lines(subject, timeline));
    // A pause in the loop itself makes no data, unless it polls workers that cannot keep up. A function that the loop
    // calls before the model may be polling for anything.
    let may_poll = loaders.iter().any(|Loader { usage, times, .. }| {
        let running = usage.total(|entry| entry.slot == Slot::Make && entry.activity.is_runnable());
        times.workers > 0 && running >= FULL * times.workers as f64 * times.run_seconds
    });
    let polling = polling_stacks(timeline);
    let has_model = timeline.own.iter().any(|slice| slice.label.row == RowId::MODEL);
    let has_framework = timeline.own.iter().any(|slice| attribution.is_in_framework(slice.stack));
    // A job that runs backward passes and no optimizer updates its weights at a line of its own.
    let training =
        timeline.own.iter().filter(|slice| attribution.purpose(slice.stack) == Some(Purpose::Training));
    let by_hand = timeline.updates.is_empty()
        && training.map(|slice| attribution.is_backward(slice.stack)).min() == Some(true);
    let is_step = |work: &Work| work.only_waits() || (by_hand && work.in_place > NOTABLE * work.walked);
    let (mut outer_lines, mut times, mut seen) = (BTreeMap::new(), Vec::new(), BTreeSet::new());
    for (slice, seconds) in budget::own_time(timeline).filter(|(slice, _)| !slice.asks()) {
        let (stack, runs) = (slice.python_stack(), slice.activity.is_runnable());
        let (leads, [outside_the_step, in_a_library]) = *outer_lines.entry(stack).or_insert_with(|| {
            let lines = || profile.walk(stack).map(line);
            let outside = || lines().filter(|line| model.get(line) == Some(&ModelLine::Outside));
            let of = |users: bool| outside().find(|line| attribution.is_users(line.0) == users);
            (lines().find(|line| leading.contains(line)), [true, false].map(of))
        });
        let beside_its_step = in_a_library.filter(|_| is_more_than_bookkeeping(subject, timeline, slice));
        // The library's line may only call a hook of the user's.
        let beside_its_step = beside_its_step.map(|of_library| {
            let mut inner = profile.walk(stack).map(line).take_while(|line| *line != of_library);
            inner.find(|line| attribution.is_users(line.0)).unwrap_or(of_library)
        });
        let polls = slice.activity == Activity::Asleep && polling.contains(&stack);
        let sleeps = slice.activity == Activity::Asleep && !may_poll && !polls;
        let in_the_loop_itself =
            attribution.python_frame(stack).is_none_or(|frame| leading.contains(&line(frame)));
        let innermost =
            attribution.users_frame(stack).map(line).filter(|_| attribution.chore(stack).is_none());
        let is_at_the_line = attribution.python_frame(stack) == attribution.users_frame(stack);
        let unlike_the_model = innermost.filter(|line| {
            let work = work.get(line).copied().unwrap_or_default();
            let is_plain = work.is_plain(timeline) && (is_at_the_line || attribution.is_plain(stack));
            // A data library may only map a file, from which the line then copies.
            let computes = runs && (is_plain || (work.handles_data && is_at_the_line));
            has_framework
                && (computes || (polls && is_at_the_line) || looks_like_loading(subject, timeline, slice))
        });
        // Work after the model may be for the next batch. Under a line that runs the model, libraries keep its books.
        let beside_the_model = innermost.filter(|line| {
            let is_own = model.get(line).is_none_or(|kind| *kind != ModelLine::Step && is_at_the_line);
            // A wait that no rule knows may be for a device, even between its samples.
            let is_known = timeline.device.is_empty() || attribution.waiting(stack).is_some();
            let is_other = runs || (is_known && budget::place_of(subject, timeline, slice) == Place::Other);
            has_model && is_own && is_other && !sleeps && !work.get(line).is_some_and(is_step)
        });
        let suspect = match slice.label.row {
            _ if attribution.gpu_call(stack).is_some() || attribution.handles_data(stack) => None,
            _ if budget::is_suspended(subject, slice) => None,
            RowId::START_UP | RowId::SHUTDOWN => None,
            RowId::MODEL => unlike_the_model.or(outside_the_step.filter(|_| runs)).or(beside_its_step),
            _ if sleeps && (!has_model || in_the_loop_itself) => None,
            _ => {
                let by_its_time = innermost.filter(|line| early.contains(line) && !sleeps);
                leads.or(beside_its_step).or(by_its_time).or(unlike_the_model).or(beside_the_model)
            }
        };
        // The user's line may be the one call that starts all training.
        let is_all = |line: &Line| model.get(line) == Some(&ModelLine::Layers);
        let suspect = suspect.map(|line| in_a_library.filter(|_| is_all(&line)).unwrap_or(line));
        times.extend(suspect.map(|line| (line, seconds)));
        seen.extend(suspect.filter(|_| slice.is_seen));
    }
    // Reading a file is mostly kernel time, whose stacks are often inferred. Those count too, unless they are of a line
    // that was never seen in the run.
    times.retain(|(line, _)| seen.contains(line));
    let share = ratio(times.iter().map(|(_, seconds)| seconds).sum(), length(&timeline.run));
    heaviest(times).map(|((function, line), _)| (share, Site::new(profile, function, line)))
}

fn line_of(subject: Subject, frame: FrameId) -> Line {
    (subject.profile.frames[frame].function, subject.profile.frames[frame].line)
}

/// The stacks at which the trainer mostly sleeps again and again with no batch in between, as when it waits for a flag
/// or a file. A pause for its own sake comes once for each batch.
fn polling_stacks(timeline: &Timeline) -> BTreeSet<StackId> {
    let arrivals: Vec<_> = timeline.steps.iter().filter(|step| timeline.delivers(step)).collect();
    let mut between = BTreeMap::<(StackId, usize), (u64, f64)>::new();
    for (slice, seconds) in budget::own_time(timeline).filter(|(slice, _)| slice.activity == Activity::Asleep)
    {
        let next = arrivals.partition_point(|step| step.span.end < slice.time());
        let (sleeps, time) = between.entry((slice.python_stack(), next)).or_default();
        (*sleeps, *time) = (*sleeps + 1, *time + seconds);
    }
    let mut balance = BTreeMap::<StackId, f64>::new();
    for ((stack, next), (sleeps, seconds)) in between {
        let Some(step) = arrivals.get(next) else { continue };
        *balance.entry(stack).or_default() +=
            if sleeps >= SLEEPS_OF_POLLING * step.batches { seconds } else { -seconds };
    }
    balance.into_iter().filter(|(_, balance)| *balance > 0.0).map(|(stack, _)| stack).collect()
}

/// Whether the trainer computes with NumPy, or waits for something else than its framework: a file, or what the user's
/// code asks for.
fn looks_like_loading(subject: Subject, timeline: &Timeline, slice: &Slice) -> bool {
    let is_users_wait = slice.label.row == RowId::MODEL && !subject.attribution.is_in_framework(slice.stack);
    match slice.activity {
        Activity::Running | Activity::Core => subject.attribution.is_on_arrays(slice.stack),
        Activity::Io => {
            is_users_wait || matches!(budget::place_of(subject, timeline, slice), Place::Model | Place::Other)
        }
        // Outside the model a framework may wait so for its step's results, as Keras does.
        Activity::Idle => is_users_wait,
        _ => false,
    }
}

/// A library's loop has much to do around the step. Only its waits and its work on tensors could be for data, as far as
/// native frames tell that work apart.
fn is_more_than_bookkeeping(subject: Subject, timeline: &Timeline, slice: &Slice) -> bool {
    let (attribution, stack) = (subject.attribution, slice.python_stack());
    attribution.chore(stack).is_none()
        && match (slice.activity, slice.label.kind) {
            (Activity::Gil, _) => false,
            (Activity::Running | Activity::Core, TimeKind::Native | TimeKind::Copy) => {
                !attribution.is_plain(stack)
            }
            (Activity::Running | Activity::Core, kind) => kind == TimeKind::Unknown,
            _ => budget::place_of(subject, timeline, slice) == Place::Other,
        }
}

/// The seconds for which one of the user's lines was the innermost, and ran. Whole lines are judged, since kernel time
/// seldom has the native frames that show its purpose.
#[derive(Clone, Copy, Default)]
struct Work {
    all: f64,
    /// With native frames. The next three are parts of this.
    walked: f64,
    plain: f64,
    on_clock: f64,
    in_place: f64,
    handles_data: bool,
}

impl Work {
    /// Whether it watches a clock, as a stand-in for a GPU does.
    fn only_waits(self) -> bool {
        self.on_clock > NOTABLE * self.walked
    }

    /// Whether it takes long, and mostly runs outside every tensor library.
    fn is_plain(self, timeline: &Timeline) -> bool {
        self.all >= MENTIONED * length(&timeline.run) && self.plain > MOST * self.walked && !self.only_waits()
    }
}

fn work_of_lines(subject: Subject, timeline: &Timeline) -> BTreeMap<Line, Work> {
    let (attribution, mut lines) = (subject.attribution, BTreeMap::<Line, Work>::new());
    let is_wanted = |slice: &Slice| slice.is_seen && slice.activity == Activity::Running;
    for (slice, seconds) in budget::own_time(timeline).filter(|(slice, _)| is_wanted(slice)) {
        let Some(frame) = attribution.users_frame(slice.stack) else { continue };
        let work = lines.entry(line_of(subject, frame)).or_default();
        let part = |holds: bool| if holds && slice.is_walked { seconds } else { 0.0 };
        work.all += seconds;
        work.walked += part(true);
        work.plain += part(attribution.is_plain(slice.stack));
        work.on_clock += part(attribution.is_under(slice.stack, Traits::CLOCK));
        work.in_place += part(attribution.is_under(slice.stack, Traits::IN_PLACE));
        work.handles_data |= attribution.handles_data(slice.stack);
    }
    lines
}

/// The user's lines that mostly run while the model has yet to begin, wherever they stand in the source.
fn early_lines(subject: Subject, timeline: &Timeline) -> BTreeSet<Line> {
    let (before, mut balance) = (before_the_model(timeline), BTreeMap::<Line, f64>::new());
    for (slice, seconds) in budget::own_time(timeline).filter(|(slice, _)| slice.is_seen) {
        let next = before.get(before.partition_point(|span| span.end < slice.time()));
        let is_early = slice.label.row != RowId::MODEL && next.is_some_and(|span| span.start < slice.time());
        if let Some(frame) = subject.attribution.users_frame(slice.stack) {
            *balance.entry(line_of(subject, frame)).or_default() +=
                seconds * (f64::from(u8::from(is_early)) - MOST);
        }
    }
    balance.into_iter().filter(|(_, balance)| *balance > 0.0).map(|(line, _)| line).collect()
}

/// The times between epochs, and from a marked batch's arrival to the model's work on it, in order.
fn before_the_model(timeline: &Timeline) -> Vec<Range<u64>> {
    let signs = timeline.signs_of_the_model();
    let steps = || timeline.steps.iter().filter(|step| step.call != Call::Part);
    let gaps = steps().zip(steps().skip(1)).filter_map(|(step, next)| {
        let gap = step.span.end..next.span.start;
        if step.call != Call::Batch || next.call == Call::Start {
            return Some(gap);
        }
        let is_exact = timeline.loaders[step.loader].evidence == Evidence::Marked && step.batches <= 1;
        let begun = signs.get(signs.partition_point(|time| *time <= gap.start))?;
        (is_exact && *begun <= gap.end).then_some(gap.start..*begun)
    });
    gaps.filter(|gap| !gap.is_empty()).collect()
}
