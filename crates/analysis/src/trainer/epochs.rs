//! Cuts a trainer's time with one loader into epochs, each from its first batch to its last.

use std::ops::Range;

use feedscope_attribute::Phase;

use super::cycles::Steps;
use super::{Piece, State, Watched, WorkerSigns};
use crate::{length, ratio};

/// With fewer steps seen than this, the first that is seen may be long after the first batch.
const FEW: usize = 5;

/// One pass over a loader.
#[derive(Debug, Clone, Default)]
pub(crate) struct Epoch {
    /// From its first batch to its last, as far as the recording has it.
    pub steady: Range<u64>,
    /// Times at which batches had just arrived, with how many had by then. Empty where they cannot be counted.
    pub arrivals: Vec<(u64, i64)>,
    /// Whether its start was recorded, so that its queue began empty.
    pub started: bool,
    /// Whether it ran until the loader had no more.
    pub drained: bool,
}

type Asks<'a> = &'a dyn Fn(&Piece) -> bool;

/// The epochs that a loader's own count shows. `ongoing` says that the trainer outlived the recording.
pub(super) fn from_counts(
    iterators: &[&Watched],
    pieces: &[&Piece],
    asks: Asks,
    ongoing: bool,
) -> Vec<Epoch> {
    let mut epochs: Vec<Epoch> = Vec::new();
    for it in iterators {
        for counts in it.passes() {
            let mut arrivals: Vec<_> = counts.iter().copied().filter(|(_, count)| *count > 0).collect();
            let Some(&(first, count)) = arrivals.first() else { continue };
            let last = arrivals[arrivals.len() - 1];
            let mut before = pieces.iter().take_while(|piece| piece.span.end <= first);
            let started =
                counts[0].1 == 0 || !epochs.is_empty() || before.any(|piece| piece.phase == Phase::Starting);
            let mut start = first;
            if !started {
                // It was found in mid-epoch, at a moment that is no arrival.
                arrivals.remove(0);
                start = pieces
                    .iter()
                    .find(|piece| asks(piece))
                    .map_or(first, |piece| piece.span.start.min(first));
            } else if count > 1 && last.1 > count {
                // Batches that come faster than they are read began earlier, at about the same pace.
                let pace = (last.0 - first) as f64 / (last.1 - count) as f64;
                let waited = pieces
                    .iter()
                    .rev()
                    .find(|it| asks(it) && it.span.end <= first && it.state == State::Blocked);
                let earliest =
                    waited.map_or(0, |it| it.span.end).max(if counts[0].1 == 0 { counts[0].0 } else { 0 });
                start = first.saturating_sub((pace * (count - 1) as f64) as u64).max(earliest).min(first);
            }
            let left = it
                .outstanding
                .iter()
                .take_while(|(time, _)| *time <= last.0.saturating_add(1_000_000))
                .last();
            let start = start.max(epochs.last().map_or(0, |before| before.steady.end));
            let drained = left.is_some_and(|(_, left)| *left == 0);
            epochs.push(Epoch { steady: start..last.0.max(start), arrivals, started, drained });
        }
    }
    super::unread::add_unread_ends(&mut epochs);
    extend_to_open_wait(&mut epochs, pieces, asks, ongoing);
    epochs
}

/// A recording that ends while the trainer waits has that wait, though its batch never comes.
fn extend_to_open_wait(epochs: &mut [Epoch], pieces: &[&Piece], asks: Asks, ongoing: bool) {
    let last = pieces.iter().rev().find(|piece| piece.stack.is_some());
    if let Some((epoch, last)) =
        epochs.last_mut().zip(last.filter(|it| ongoing && asks(it) && it.phase == Phase::Batch))
    {
        epoch.steady.end = epoch.steady.end.max(last.span.end);
    }
}

/// Gives epochs whose own count is not `exact` that of a loader which feeds the trainer through another thread.
/// If the two differ by much, that thread makes batches of its own.
pub(super) fn borrow_counts(epochs: &mut [Epoch], behind: &[&Watched], exact: bool) {
    let Some(counter) = behind.iter().max_by_key(|it| it.counts.len()) else { return };
    let rate = |counts: &[(u64, i64)]| {
        let (first, last) = counts.first().zip(counts.last())?;
        Some(ratio(last.1.saturating_sub(first.1) as f64, length(&(first.0..last.0))))
    };
    for epoch in epochs.iter_mut().filter(|epoch| !exact || epoch.arrivals.is_empty()) {
        // The queue between them fills at first.
        let settled = epoch.steady.start + (epoch.steady.end - epoch.steady.start) / 5..epoch.steady.end;
        let counts: Vec<_> =
            counter.counts.iter().copied().filter(|(time, _)| settled.contains(time)).collect();
        let agrees =
            |own: f64| rate(&counts).is_some_and(|borrowed| (ratio(borrowed, own) - 1.0).abs() < 0.15);
        if counts.is_sorted_by_key(|(_, count)| *count) && rate(&epoch.arrivals).is_none_or(agrees) {
            epoch.arrivals = counts;
        }
    }
}

/// The epochs that the trainer's own stacks and its workers show.
pub(super) fn from_pieces(
    pieces: &[&Piece],
    asks: Asks,
    steps: &Steps,
    signs: &WorkerSigns,
    ongoing: bool,
) -> Vec<Epoch> {
    if !pieces.iter().any(|piece| asks(piece)) && signs.served.is_none() {
        return Vec::new();
    }
    let starts = beginnings(pieces, asks, steps, &signs.births);
    let ends = starts.iter().copied().chain([pieces.len()]);
    let mut epochs: Vec<Epoch> = Vec::new();
    for (from, to) in [None].into_iter().chain(starts.iter().copied().map(Some)).zip(ends) {
        let part = &pieces[from.unwrap_or(0)..to];
        let alone = starts.is_empty();
        let Some(steady) = steady(part, asks, from.is_some(), steps, signs, alone) else { continue };
        let start = steady.start.max(epochs.last().map_or(0, |before| before.steady.end));
        let period = part[0].span.end.min(start)..=part[part.len() - 1].span.end;
        let within = steps.starts.iter().copied().filter(|time| period.contains(time));
        let drained = part.iter().any(|piece| piece.phase == Phase::Stopping);
        epochs.push(Epoch {
            steady: start..steady.end.max(start),
            arrivals: within.zip(1..).collect(),
            started: from.is_some(),
            drained,
        });
    }
    extend_to_open_wait(&mut epochs, pieces, asks, ongoing);
    epochs
}

/// The indices of the pieces at which the trainer begins to start an epoch.
fn beginnings(pieces: &[&Piece], asks: Asks, steps: &Steps, births: &[u64]) -> Vec<usize> {
    let mut starts = Vec::new();
    // Whether the last start has led to a step yet, and when the trainer was last seen at anything.
    let (mut stepped, mut since) = (true, pieces.first().map_or(0, |first| first.span.start));
    let mut waits = 0;
    for (at, piece) in pieces.iter().enumerate().filter(|(_, piece)| piece.stack.is_some()) {
        // Forking a worker may be too quick to be sampled, but its birth is always known.
        let born = births
            .get(births.partition_point(|&birth| birth <= since))
            .is_some_and(|&birth| birth <= piece.span.end);
        let first_ever = starts.is_empty()
            && steps.unasked.is_none()
            && waits == 0
            && pieces[..at].iter().any(|it| it.stack.is_some() && !it.own_work);
        let begins = piece.phase == Phase::Starting || (piece.phase == Phase::Batch && (born || first_ever));
        if asks(piece) && begins && stepped {
            starts.push(at);
            (stepped, waits) = (false, 0);
        }
        waits += usize::from(piece.phase == Phase::Batch);
        stepped |= piece.phase == Phase::Stopping || (piece.own_work && waits > 0) || waits > 4 * FEW;
        since = piece.span.end;
    }
    starts
}

/// From the first batch to the last within `part`. `alone` says that no start of an epoch was ever seen.
fn steady(
    part: &[&Piece],
    asks: Asks,
    started: bool,
    steps: &Steps,
    signs: &WorkerSigns,
    alone: bool,
) -> Option<Range<u64>> {
    let gets = |piece: &Piece| asks(piece) && piece.phase == Phase::Batch;
    let period = part.first()?.span.start..part.last()?.span.end;
    let served =
        signs.served.as_ref().map(|served| crate::common(served, &period)).filter(|it| !it.is_empty());
    let first_get = part.iter().position(|piece| gets(piece) || (started && asks(piece)));
    let Some(first_get) = first_get else {
        // A loader too cheap to be sampled still has workers for as long as it is in use.
        let first_step = part.iter().find(|piece| piece.own_work)?.span.start;
        return served.filter(|_| alone).map(|it| it.start.max(first_step)..it.end);
    };
    let in_loop = |piece: &Piece| piece.own_work && steps.is_in_body(piece);
    let runs = part[first_get..].windows(2).filter(|pair| !in_loop(pair[0]) && in_loop(pair[1])).count();
    let fetching =
        signs.fetches.get(signs.fetches.partition_point(|&time| time < part[first_get].span.start));
    let first_step = part[first_get..].iter().position(|piece| in_loop(piece)).map(|at| first_get + at);
    let blocks =
        |before: usize| part[first_get..before].iter().filter(|it| it.state == State::Blocked).count();
    let start = match first_step {
        _ if !started && runs < FEW => part.iter().find(|piece| in_loop(piece) || gets(piece))?.span.start,
        _ if !started => steps.unasked.unwrap_or(part[first_get].span.start),
        Some(step) if runs >= FEW || blocks(step) <= FEW => {
            part[..step].iter().rfind(|piece| asks(piece))?.span.end
        }
        // Steps are too short to be seen, so the batch has come once a wait has ended after workers began.
        _ => {
            let ended = |pair: &&[&Piece]| {
                let goes_on = pair[1].state == State::Blocked && pair[1].span.start == pair[0].span.end;
                gets(pair[0])
                    && !goes_on
                    && fetching
                        .is_none_or(|&time| pair[0].state == State::Blocked && pair[0].span.end >= time)
            };
            part[first_get..].windows(2).find(ended)?[0].span.end
        }
    };
    let stop = part
        .iter()
        .position(|piece| piece.phase == Phase::Stopping && piece.span.end > start)
        .unwrap_or(part.len());
    let (body, last_step) = (&part[..stop], part[..stop].iter().rposition(|piece| in_loop(piece)));
    let last_get =
        body[..last_step.filter(|_| runs >= FEW).unwrap_or(stop)].iter().rfind(|piece| gets(piece));
    let stepping = match steps.starts.iter().rfind(|time| (start..=period.end).contains(time)) {
        Some(&counted) => counted,
        // Steps that follow each other with no wait between show a loader that is still in use.
        None if runs < FEW && steps.knows_body() => last_step.map_or(start, |at| body[at].span.end),
        None if runs < FEW => {
            served.map_or(start, |it| it.end.min(body.last().map_or(start, |last| last.span.end)))
        }
        None => start,
    };
    let end = last_get.map_or(start, |piece| piece.span.end).max(stepping);
    // One stray sample, as the iterator is dropped, is no epoch.
    (started || end > part[first_get].span.end || alone).then_some(start..end)
}
