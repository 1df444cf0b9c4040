//! A trainer's longest waits, what was being done meanwhile, and the ones that recur.

use std::collections::BTreeMap;
use std::ops::Range;

use feedscope_attribute::RowId;
use feedscope_profile::{FrameId, FunctionId, ThreadId};

use crate::ledger::Books;
use crate::{Course, Loader, Site, common, heaviest, length, ratio};

/// So many of the longest waits are listed, however usual they are, down to this many seconds.
const LISTED: usize = 10;
const SHORTEST: f64 = 0.02;
/// A wait stands out if it lasts this many seconds, and this many usual steps.
const NOTICED: f64 = 0.1;
const STEPS: f64 = 3.0;
/// The most waits that are looked into.
const MOST: usize = 5000;
/// So many alike are a pattern.
const RECURRING: usize = 3;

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

fn median(mut values: Vec<f64>) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied()
}

/// The longest waits, longest first, and the patterns, costliest first.
pub(crate) fn find(books: &Books, course: &Course, loaders: &[Loader]) -> (Vec<Stall>, Vec<Recurrence>) {
    let mut waits = course.waits();
    // Workers that keep in step deliver in bursts, between which the trainer waits as long as one batch takes.
    let usual = |it: &Loader| {
        Some(ratio(
            STEPS.max(2.0 * it.workforce.busy * it.times.workers as f64),
            it.times.batches_per_second?,
        ))
    };
    let by_waits =
        || Some(STEPS * median(waits.iter().map(length).collect()).filter(|_| waits.len() >= LISTED)?);
    let least = loaders.iter().filter_map(usual).reduce(f64::max).or_else(by_waits).unwrap_or(0.0);
    let least = least.min(0.5 * length(books.run)).max(NOTICED);
    let is_kept =
        |(at, wait): &(usize, &Range<u64>)| length(wait) >= if *at < LISTED { SHORTEST } else { least };
    waits.truncate(waits.iter().enumerate().take(MOST).take_while(is_kept).count());
    waits.sort_by_key(|wait| wait.start);
    let stall = |(span, cause): (&Range<u64>, _)| Stall {
        span: span.clone(),
        stands_out: length(span) >= least,
        cause,
    };
    let mut stalls: Vec<_> = waits.iter().zip(causes(books, &waits)).map(stall).collect();
    let patterns = recurrences(&stalls);
    stalls.sort_by(|a, b| length(&b.span).total_cmp(&length(&a.span)));
    stalls.truncate(LISTED);
    (stalls, patterns)
}

/// The awaited thread is the one that worked for longest during a wait: the others fill their queues and rest.
fn causes(books: &Books, waits: &[Range<u64>]) -> Vec<Option<StallCause>> {
    let mut work = vec![BTreeMap::<(ThreadId, RowId, Option<FrameId>), f64>::new(); waits.len()];
    for (sample, entry, span) in books.work().filter(|(sample, ..)| sample.extra == 0) {
        let first = waits.partition_point(|wait| wait.end <= span.start);
        for (wait, work) in
            waits[first..].iter().zip(&mut work[first..]).take_while(|(it, _)| it.start < span.end)
        {
            let line = entry.python_stack().and_then(|stack| books.attribution.users_frame(stack));
            *work.entry((sample.thread, entry.row, line)).or_default() += length(&common(wait, &span));
        }
    }
    let cause = |(wait, work): (&Range<u64>, BTreeMap<(ThreadId, RowId, _), f64>)| {
        let (thread, _) = heaviest(work.iter().map(|(key, time)| (key.0, *time)))
            .filter(|it| it.1 >= 0.3 * length(wait))?;
        let own = || work.iter().filter(|(key, _)| key.0 == thread);
        let (row, _) = heaviest(own().map(|(key, time)| (key.1, *time)))?;
        let lines = own().filter(|(key, _)| key.1 == row).filter_map(|(key, time)| Some((key.2?, *time)));
        let line = |frame| (Site::of(books.profile, frame), books.profile.frames[frame].function);
        Some(StallCause {
            row,
            line: heaviest(lines.map(|(frame, time)| (line(frame), time))).map(|it| it.0),
        })
    };
    waits.iter().zip(work).map(cause).collect()
}

/// `stalls` are in the order of time. Those in one function count as alike, whatever their lines.
fn recurrences(stalls: &[Stall]) -> Vec<Recurrence> {
    let mut groups = BTreeMap::<_, Vec<(&StallCause, &Range<u64>)>>::new();
    for (cause, it) in
        stalls.iter().filter(|it| it.stands_out).filter_map(|it| Some((it.cause.as_ref()?, it)))
    {
        groups
            .entry((cause.row, cause.line.as_ref().map(|line| line.1)))
            .or_default()
            .push((cause, &it.span));
    }
    let pattern = |group: Vec<(&StallCause, &Range<u64>)>| {
        let gaps: Vec<_> = group.windows(2).map(|pair| length(&(pair[0].1.start..pair[1].1.start))).collect();
        let is_regular = |usual: &f64| {
            3 * gaps.iter().filter(|&gap| (gap / usual - 1.0).abs() <= 0.25).count() >= 2 * gaps.len()
        };
        Some(Recurrence {
            cause: heaviest(group.iter().map(|(cause, span)| (*cause, length(span))))?.0.clone(),
            count: group.len(),
            seconds: group.iter().map(|(_, span)| length(span)).sum::<f64>() / group.len() as f64,
            every: median(gaps.clone()).filter(is_regular),
        })
    };
    let mut patterns: Vec<_> =
        groups.into_values().filter(|it| it.len() >= RECURRING).filter_map(pattern).collect();
    patterns.sort_by(|a, b| (b.seconds * b.count as f64).total_cmp(&(a.seconds * a.count as f64)));
    patterns
}
