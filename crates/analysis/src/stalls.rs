//! A trainer's longest waits, what was being done meanwhile, and the ones that recur.

use std::collections::BTreeMap;
use std::ops::Range;

use feedscope_attribute::{Attribution, RowId};
use feedscope_profile::{FrameId, FunctionId, ThreadId};

use crate::thresholds::{
    AWAITED, FEW, LISTED_STALLS, MOST, MOST_STALLS, RECURRING, REGULAR, SHORTEST_LISTED, SHORTEST_STALL,
    STALL_STEPS,
};
use crate::timeline::{Activity, Slice, Timeline};
use crate::workers::{Workers, is_making};
use crate::{Site, Subject, Times, common, heaviest, length, median, ratio};

/// One wait for a batch.
#[derive(Debug, Clone, PartialEq)]
pub struct Stall {
    /// When, cut to the selected time.
    pub span: Range<u64>,
    /// Whether it is far longer than the loader's usual waits.
    pub stands_out: bool,
    /// What the thread that it waited for was in, if that was seen.
    pub cause: Option<StallCause>,
}

/// Where the awaited thread was.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct StallCause {
    /// Its row.
    pub row: RowId,
    /// The innermost line of the user's code, and its function.
    pub line: Option<(Site, FunctionId)>,
}

/// Stalls with one cause.
#[derive(Debug, Clone, PartialEq)]
pub struct Recurrence {
    /// What they have in common.
    pub cause: StallCause,
    /// How many there were.
    pub count: usize,
    /// Their mean length in seconds.
    pub seconds: f64,
    /// The seconds from one to the next, if that is regular.
    pub every: Option<f64>,
}

/// One trainer's stalls.
pub(crate) struct Stalls {
    /// The longest first.
    pub longest: Vec<Stall>,
    /// The costliest first.
    pub recurrences: Vec<Recurrence>,
    /// Those that stand out and do not recur, each with the thread that the trainer waited for.
    pub rare: Vec<(Range<u64>, ThreadId)>,
}

/// The slices in which a trainer or its workers work on getting batches.
pub(crate) fn work<'a>(
    attribution: &'a Attribution,
    timeline: &'a Timeline,
) -> impl Iterator<Item = &'a Slice> {
    let own = timeline.own.iter().filter(|slice| {
        slice.asks() && (slice.activity == Activity::Running || is_making(attribution, slice))
    });
    own.chain(timeline.others.iter().filter(|slice| is_making(attribution, slice)))
}

pub(crate) fn find<'a>(
    subject: Subject,
    timeline: &Timeline,
    loaders: impl Iterator<Item = (&'a Times, &'a Workers)>,
) -> Stalls {
    let is_counted = timeline.loaders.iter().any(|loader| loader.is_counted);
    let in_graph = if is_counted { None } else { timeline.waits_between_steps(subject.attribution) };
    let is_rough = !is_counted && in_graph.is_none();
    let mut waits = in_graph.unwrap_or_else(|| timeline.waits());
    // Workers that keep in step deliver in bursts, between which the trainer waits as long as one batch takes.
    let usual = |(times, workers): (&Times, &Workers)| {
        let busy = workers.main.as_ref().map_or(0.0, |stage| stage.busy * stage.working as f64);
        Some(ratio(STALL_STEPS.max(2.0 * busy), times.batches_per_second?))
    };
    let by_waits = || median(waits.iter().map(length).collect()).filter(|_| waits.len() >= LISTED_STALLS);
    let least = loaders.filter_map(usual).reduce(f64::max).or_else(|| Some(STALL_STEPS * by_waits()?));
    let least = least.unwrap_or(0.0).min(MOST * length(&timeline.run)).max(SHORTEST_STALL);
    if is_rough {
        keep_single_waits(subject.attribution, timeline, &mut waits);
    }
    let is_kept = |(at, wait): &(usize, &Range<u64>)| {
        length(wait) >= if *at < LISTED_STALLS { SHORTEST_LISTED } else { least }
    };
    waits.truncate(waits.iter().enumerate().take(MOST_STALLS).take_while(is_kept).count());
    waits.sort_by_key(|wait| wait.start);
    let (awaited, causes): (Vec<_>, Vec<_>) =
        causes(subject, timeline, &waits).into_iter().map(Option::unzip).unzip();
    let stall = |(span, cause): (Range<u64>, _)| Stall { stands_out: length(&span) >= least, span, cause };
    let mut longest: Vec<_> = waits.into_iter().zip(causes).map(stall).collect();
    let recurrences = recurrences(&longest);
    let recurs = |stall: &Stall| {
        stall
            .cause
            .as_ref()
            .is_some_and(|own| recurrences.iter().any(|other| other.cause.kind() == own.kind()))
    };
    // Only a count shows that no batch came. The wait for an epoch's first batch has its own place in the model.
    let within = |stall: &Stall| {
        let counted = timeline.loaders.iter().filter(|loader| loader.is_counted);
        counted
            .filter_map(|loader| {
                loader.epochs[..loader.epochs.partition_point(|epoch| epoch.steady.start <= stall.span.start)]
                    .last()
            })
            .any(|epoch| stall.span.end <= epoch.steady.end)
    };
    let rare =
        longest.iter().zip(awaited).filter(|(stall, _)| stall.stands_out && !recurs(stall) && within(stall));
    let rare = rare.filter_map(|(stall, thread)| Some((stall.span.clone(), thread?))).collect();
    longest.sort_by(|a, b| length(&b.span).total_cmp(&length(&a.span)));
    longest.truncate(LISTED_STALLS);
    Stalls { longest, recurrences, rare }
}

/// Where batches are not counted, steps that are too short to be sampled may lie in what looks like one wait. So a
/// wait is kept if the trainer or all its workers were blocked throughout, or if steps would have been sampled then.
fn keep_single_waits(attribution: &Attribution, timeline: &Timeline, waits: &mut Vec<Range<u64>>) {
    let steps =
        timeline.own.iter().filter(|slice| slice.is_own_work() && timeline.run.contains(&slice.time()));
    let seen_per_second = ratio(steps.count() as f64, length(&timeline.run));
    let workers_are_blocked = |wait: &Range<u64>| {
        let mut threads = BTreeMap::<_, Vec<_>>::new();
        for slice in timeline.others.iter().filter(|slice| is_making(attribution, slice)) {
            if !common(&slice.span, wait).is_empty() {
                threads.entry(slice.thread).or_default().push(slice);
            }
        }
        !threads.is_empty() && threads.values().all(|slices| has_a_long_block(wait, slices))
    };
    waits.retain(|wait| {
        let later = &timeline.own[timeline.own.partition_point(|slice| slice.span.end <= wait.start)..];
        let own: Vec<_> = later.iter().take_while(|slice| slice.span.start < wait.end).collect();
        has_a_long_block(wait, &own)
            || seen_per_second * length(wait) >= FEW as f64
            // In so long a wait, a loader wakes the trainer to check on its workers.
            || (length(wait) > MOST * length(&timeline.run) && workers_are_blocked(wait))
    });
}

/// Whether one thread's `slices`, which all reach into `wait`, have one block that is over half as long.
fn has_a_long_block(wait: &Range<u64>, slices: &[&Slice]) -> bool {
    // A block that goes on is recorded in pieces, each from the very end of the last.
    let goes_on = |one: &&Slice, next: &&Slice| {
        one.is_long_wait()
            && next.is_long_wait()
            && (one.span.end, one.stack) == (next.span.start, next.stack)
    };
    slices.chunk_by(goes_on).any(|pieces| {
        let blocked: f64 = pieces.iter().map(|piece| length(&piece.span)).sum();
        pieces[0].is_long_wait() && blocked >= MOST * length(wait)
    })
}

impl StallCause {
    /// Stalls in one function count as alike, whatever their lines.
    fn kind(&self) -> (RowId, Option<FunctionId>) {
        (self.row, self.line.as_ref().map(|(_, function)| *function))
    }
}

/// The awaited thread is the one that worked for longest during a wait: the others fill their queues and rest.
fn causes(
    subject: Subject,
    timeline: &Timeline,
    waits: &[Range<u64>],
) -> Vec<Option<(ThreadId, StallCause)>> {
    let Subject { profile, attribution, .. } = subject;
    let mut times = vec![BTreeMap::<(ThreadId, RowId, Option<FrameId>), f64>::new(); waits.len()];
    for Slice { thread, span, stack, label, .. } in work(attribution, timeline).filter(|slice| !slice.is_sum)
    {
        let first = waits.partition_point(|wait| wait.end <= span.start);
        for (wait, times) in
            waits[first..].iter().zip(&mut times[first..]).take_while(|(wait, _)| wait.start < span.end)
        {
            let line = attribution.users_frame(label.under.unwrap_or(*stack));
            *times.entry((*thread, label.row, line)).or_default() += length(&common(wait, span));
        }
    }
    let cause = |(wait, times): (&Range<u64>, BTreeMap<(ThreadId, RowId, _), f64>)| {
        let busiest = heaviest(times.iter().map(|(key, time)| (key.0, *time)));
        let (thread, _) = busiest.filter(|(_, time)| *time >= AWAITED * length(wait))?;
        let own = || times.iter().filter(|(key, _)| key.0 == thread);
        let (row, _) = heaviest(own().map(|(key, time)| (key.1, *time)))?;
        let lines = own().filter(|(key, _)| key.1 == row).filter_map(|(key, time)| Some((key.2?, *time)));
        let line = heaviest(
            lines.map(|(frame, time)| ((Site::of(profile, frame), profile.frames[frame].function), time)),
        );
        Some((thread, StallCause { row, line: line.map(|(line, _)| line) }))
    };
    waits.iter().zip(times).map(cause).collect()
}

/// `stalls` are in the order of time.
fn recurrences(stalls: &[Stall]) -> Vec<Recurrence> {
    let mut groups = BTreeMap::<_, Vec<(&StallCause, &Range<u64>)>>::new();
    for stall in stalls.iter().filter(|stall| stall.stands_out) {
        if let Some(cause) = &stall.cause {
            groups.entry(cause.kind()).or_default().push((cause, &stall.span));
        }
    }
    let pattern = |group: Vec<(&StallCause, &Range<u64>)>| {
        let gaps: Vec<_> = group.windows(2).map(|pair| length(&(pair[0].1.start..pair[1].1.start))).collect();
        let is_regular = |usual: &f64| {
            3 * gaps.iter().filter(|&gap| (gap / usual - 1.0).abs() <= REGULAR).count() >= 2 * gaps.len()
        };
        Some(Recurrence {
            cause: heaviest(group.iter().map(|(cause, span)| (*cause, length(span))))?.0.clone(),
            count: group.len(),
            seconds: group.iter().map(|(_, span)| length(span)).sum::<f64>() / group.len() as f64,
            every: median(gaps.clone()).filter(is_regular),
        })
    };
    let mut patterns: Vec<_> =
        groups.into_values().filter(|group| group.len() >= RECURRING).filter_map(pattern).collect();
    patterns.sort_by(|a, b| (b.seconds * b.count as f64).total_cmp(&(a.seconds * a.count as f64)));
    patterns
}
