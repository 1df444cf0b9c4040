//! Counts the iterations of a loop whose loader has no count of its own.
//!
//! A trainer's blocks are all recorded, so a step that blocks is counted by those. One that computes is
//! counted by its turns with getting a batch, or by the turns of its own lines. Where neither is resolved
//! by the samples, there is no count.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use feedscope_attribute::{Attribution, Phase};
use feedscope_profile::keys::{counter, fact};
use feedscope_profile::{FrameId, FunctionId, Profile, StackId, ThreadId};
use rustc_hash::FxHashMap;

use super::missed::BLOCK;
use super::{Piece, State};
use crate::{heaviest, length, ratio};

/// Fewer iterations than this cannot be told from chance.
const FEW: usize = 5;
/// Blocks of this many seconds are timed exactly in any recording, until its rate falls.
const LONG: f64 = 0.05;

/// The iterations of a trainer's loop.
#[derive(Debug, Default)]
pub(super) struct Steps {
    /// When each began, in order. Empty where they cannot be counted.
    pub starts: Vec<u64>,
    /// Whether each was seen, so that the count is no estimate.
    pub is_exact: bool,
    /// When the first step began, if that was before the trainer was first seen to ask for a batch.
    pub unasked: Option<u64>,
    /// The stacks of the loop's body, if the loop is known.
    body: Option<BTreeSet<StackId>>,
}

impl Steps {
    pub fn knows_body(&self) -> bool {
        self.body.is_some()
    }

    /// Whether `piece` is, or for all we know may be, in the loop's body rather than before or after it.
    pub fn is_in_body(&self, piece: &Piece) -> bool {
        self.body.as_ref().zip(piece.stack).is_none_or(|(body, stack)| body.contains(&stack))
    }
}

pub(super) fn steps(
    profile: &Profile,
    attribution: &Attribution,
    thread: ThreadId,
    pieces: &[&Piece],
    workers: usize,
) -> Steps {
    let mut steps = Steps { body: body(profile, attribution, thread, pieces), ..Steps::default() };
    let unasked = first_unasked_step(pieces, &steps);
    steps.unasked = unasked.map(|at| pieces[at].span.start);
    let first = unasked.or_else(|| pieces.iter().position(|piece| piece.phase == Phase::Batch)).unwrap_or(0);
    let in_loop = |piece: &&Piece| piece.phase == Phase::Batch || (piece.own_work && steps.is_in_body(piece));
    let pieces: Vec<_> = pieces[first..].iter().copied().filter(in_loop).collect();
    let run = &profile.runs[profile.process_of(thread).run];
    let slowed = ratio(run.frequency.into(), run.lowest_frequency().into()).max(1.0);
    // At a lower rate, looks are rarer too. Blocks are then counted only if hardly any were left to chance.
    let rested = run.counters.get(counter::SAMPLED_WAITS).map_or(0.0, |&seconds| seconds as f64);
    let exact = run.facts.contains_key(fact::EXACT_WAITS)
        && (slowed == 1.0
            || rested < 0.02 * run.counted.map_or(length(&(run.start..run.end)), crate::seconds));
    let period = ratio(1.0, run.lowest_frequency().into());
    if pieces.iter().any(|piece| piece.is_sum) {
        return steps;
    }
    let blocks = by_blocks(&pieces, if exact { BLOCK } else { LONG * slowed });
    steps.is_exact = blocks.is_some();
    steps.starts = blocks
        .or_else(|| by_waits(&pieces).filter(|_| exact && workers == 1))
        .or_else(|| by_visits(&pieces, |piece| piece.own_work, period).filter(|_| workers <= 1))
        .or_else(|| by_lines(profile, attribution, &pieces, period))
        .unwrap_or_default();
    steps
}

/// A well-fed trainer may be seen to ask for the first time at a stall, long after its first batch. That shows
/// in its having done before the wait what it does right after it.
fn first_unasked_step(pieces: &[&Piece], steps: &Steps) -> Option<usize> {
    let (before, after) = pieces.split_at(pieces.iter().position(|piece| piece.phase != Phase::None)?);
    let is_step = |piece: &Piece| piece.own_work && steps.is_in_body(piece);
    let next: Vec<_> = after.iter().filter(|it| is_step(it)).filter_map(|it| it.stack).take(FEW).collect();
    let repeats = before.iter().filter(|it| it.stack.is_some_and(|stack| next.contains(&stack))).count();
    let holds = steps.knows_body() && after[0].phase == Phase::Batch && repeats >= FEW;
    before.iter().position(|piece| is_step(piece)).filter(|_| holds)
}

/// The stacks under the lines of the trainer's loop that take turns with each other or with getting batches.
fn body(
    profile: &Profile,
    attribution: &Attribution,
    thread: ThreadId,
    pieces: &[&Piece],
) -> Option<BTreeSet<StackId>> {
    let functions: Vec<FunctionId> =
        attribution.loops.iter().filter(|it| it.thread == thread).map(|it| it.function).collect();
    let mut lines = FxHashMap::<StackId, Option<(FunctionId, u32)>>::default();
    let mut line_of = |stack: StackId| {
        *lines.entry(stack).or_insert_with(|| {
            let frame = profile
                .walk(stack)
                .map(|id| &profile.frames[id])
                .find(|it| functions.contains(&it.function))?;
            Some((frame.function, frame.line))
        })
    };
    let first = pieces.iter().position(|piece| piece.phase != Phase::None)?;
    let mut visits = BTreeMap::<(FunctionId, u32), (usize, usize)>::new();
    let mut last: Option<(&Piece, _)> = None;
    for (at, piece) in pieces.iter().enumerate().skip(first) {
        let Some(line) = piece.stack.map(&mut line_of) else { continue };
        let anew = |(before, was): (&Piece, _)| {
            was != line || (piece.state == State::Blocked && piece.span.start != before.span.end)
        };
        if let Some(line) = line.filter(|_| piece.own_work && last.is_none_or(anew)) {
            visits.entry(line).or_insert((0, at)).0 += 1;
        }
        last = Some((piece, line));
    }
    let often: Vec<_> = visits.iter().filter(|(_, (count, _))| *count >= 3).map(|(line, _)| *line).collect();
    // A step of one line that never waits is a single visit.
    let chosen =
        if often.is_empty() { vec![*visits.iter().min_by_key(|(_, (_, at))| *at)?.0] } else { often };
    let stacks = pieces.iter().filter(|piece| piece.own_work).filter_map(|piece| piece.stack);
    Some(stacks.filter(|&stack| line_of(stack).is_some_and(|line| chosen.contains(&line))).collect())
}

fn own_time(pieces: &[&Piece]) -> f64 {
    pieces.iter().filter(|it| it.own_work).map(|it| length(&it.span)).sum()
}

/// Counts the blocks at the place where the step blocks most, of those at which it blocks each time.
/// Blocks of `timed` seconds or more have a piece each.
fn by_blocks(pieces: &[&Piece], timed: f64) -> Option<Vec<u64>> {
    let mut places = BTreeMap::<Option<StackId>, Vec<Range<u64>>>::new();
    for block in pieces.iter().filter(|it| it.own_work && it.state == State::Blocked) {
        let spans = places.entry(block.stack).or_default();
        match spans.last_mut().filter(|last| last.end == block.span.start) {
            Some(last) => last.end = block.span.end,
            None => spans.push(block.span.clone()),
        }
    }
    // Where CPU samples and waits for a core lie among the blocks is known only roughly.
    let placed: Vec<_> = pieces.iter().filter(|it| it.state != State::Queued).collect();
    let turns = placed.windows(2).filter(|pair| !pair[0].own_work && pair[1].own_work).count();
    let whole = own_time(pieces);
    let time = |spans: &[Range<u64>]| spans.iter().map(length).sum::<f64>();
    let counts = |spans: &Vec<Range<u64>>| {
        let each_time = 10 * spans.len() >= 9 * turns && time(spans) >= 0.1 * whole;
        spans.len() >= FEW && each_time && time(spans) >= timed * spans.len() as f64
    };
    let best = places.into_values().filter(counts).max_by(|a, b| time(a).total_cmp(&time(b)))?;
    Some(best.into_iter().map(|span| span.start).collect())
}

fn median(mut values: Vec<f64>) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied().filter(|_| values.len() >= FEW)
}

/// Counts the waits for a batch. Only with one worker does each batch have its own: those of several
/// workers come in bursts.
fn by_waits(pieces: &[&Piece]) -> Option<Vec<u64>> {
    let waits = |at: &usize| {
        !pieces[*at].own_work && pieces[*at].state == State::Blocked && length(&pieces[*at].span) >= BLOCK
    };
    let blocks: Vec<_> = (0..pieces.len()).filter(waits).collect();
    let gap = |pair: &[usize]| pieces[pair[0]].span.end..pieces[pair[1]].span.start;
    let has_step = |pair: &&[usize]| pieces[pair[0]..pair[1]].iter().any(|it| it.own_work);
    let least = 0.25 * median(blocks.windows(2).filter(has_step).map(|pair| length(&gap(pair))).collect())?;
    let gaps: Vec<_> = blocks.windows(2).map(gap).filter(|gap| length(gap) >= least).collect();
    let cycle = |pair: &[Range<u64>]| length(&(pair[0].start..pair[1].start));
    let (usual_gap, usual_cycle) =
        (median(gaps.iter().map(length).collect())?, median(gaps.windows(2).map(cycle).collect())?);
    // A batch needs no wait if the step before it took as long as making it.
    let steps = |pair: &[Range<u64>]| ratio(length(&pair[0]), usual_gap).min(ratio(cycle(pair), usual_cycle));
    let starts = spread(gaps.windows(2).map(|pair| (pair[0].clone(), steps(pair))), 0.1)?;
    (usual_gap < 0.75 * usual_cycle).then_some(starts)
}

/// The starts of the steps in some stretches of time, each with about how many it holds. There is no count
/// if more than the share `doubtful` of the steps have no stretch of their own.
fn spread(stretches: impl Iterator<Item = (Range<u64>, f64)>, doubtful: f64) -> Option<Vec<u64>> {
    let (mut starts, mut seen) = (Vec::new(), 0);
    for (span, steps) in stretches {
        let count = (steps + 0.35).floor().clamp(1.0, 1e3) as u64;
        starts.extend((0..count).map(|step| span.start + (span.end - span.start) / count * step));
        seen += 1;
    }
    (seen >= FEW && (starts.len() - seen) as f64 <= doubtful * seen as f64).then_some(starts)
}

/// Counts how often the trainer comes to the part of its loop that passes `test`. That part and the rest
/// must both be too long to fall between two samples.
fn by_visits(pieces: &[&Piece], test: impl Fn(&Piece) -> bool, period: f64) -> Option<Vec<u64>> {
    let placed: Vec<_> =
        pieces.iter().filter(|it| it.state != State::Queued).map(|it| (*it, test(it))).collect();
    let runs: Vec<_> = placed.chunk_by(|a, b| a.1 == b.1).collect();
    let usual = |inside: bool| {
        let all = runs.iter().filter(|run| run[0].1 == inside);
        let times: Vec<_> = all.map(|run| run.iter().map(|(it, _)| length(&it.span)).sum::<f64>()).collect();
        // What is shorter than the time between samples shows as one sample, or none.
        let resolved = 4 * times.iter().filter(|&&time| time > 1.5 * period).count() >= times.len();
        median(times).filter(|_| resolved)
    };
    if usual(true)?.max(usual(false)?) < 2.5 * period {
        return None;
    }
    let starts: Vec<_> = runs
        .windows(2)
        .filter(|pair| pair[1][0].1)
        .map(|pair| pair[0][pair[0].len() - 1].0.span.end)
        .collect();
    let cycles = || starts.windows(2).map(|pair| pair[0]..pair[1]);
    let usual = median(cycles().map(|cycle| length(&cycle)).collect())?;
    // Much shorter turns are those of a loop within the step.
    let short = cycles().filter(|cycle| length(cycle) < 0.5 * usual).count();
    spread(cycles().map(|cycle| (cycle.clone(), ratio(length(&cycle), usual))), 0.05)
        .filter(|_| 50 * short <= starts.len())
}

/// Counts the visits to the step's costliest line, at the outermost frame whose line changes.
fn by_lines(
    profile: &Profile,
    attribution: &Attribution,
    pieces: &[&Piece],
    period: f64,
) -> Option<Vec<u64>> {
    let mut paths = FxHashMap::<StackId, Vec<FrameId>>::default();
    let own: Vec<_> = pieces.iter().copied().filter(|it| it.own_work && it.stack.is_some()).collect();
    for stack in own.iter().filter_map(|it| it.stack) {
        let users = |frame: &FrameId| attribution.is_users(profile.frames[*frame].function);
        paths.entry(stack).or_insert_with(|| profile.frames_of(stack).into_iter().filter(users).collect());
    }
    let whole = own_time(pieces);
    let place = |piece: &Piece, depth: usize| {
        paths[&piece.stack?].get(depth).map(|&id| (profile.frames[id].function, profile.frames[id].line))
    };
    let deepest = paths.values().map(Vec::len).max()?;
    let (depth, (line, _)) = (0..deepest)
        .filter_map(|depth| {
            Some((depth, heaviest(own.iter().map(|it| (place(it, depth), length(&it.span))))?))
        })
        .find(|(_, (_, time))| *time < 0.85 * whole)?;
    by_visits(&own, |piece| place(piece, depth) == line, period)
}
