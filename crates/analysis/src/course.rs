//! How a trainer's run went over time: when it lost time to input, and when its batches came.

use std::cmp::Reverse;
use std::ops::Range;

use crate::trainer::History;
use crate::{common, length};

/// Losses that are no further apart than this many nanoseconds are one wait.
const SAME_WAIT: u64 = 1_000_000;

/// One trainer's run, from its first batch to its last.
#[derive(Debug, Clone, Default)]
pub struct Course {
    run: Range<u64>,
    /// Stretches of the run, each with the part of it that went on getting batches.
    losses: Vec<(Range<u64>, f64)>,
    /// Those that were all loss and have their true place and length.
    waits: Vec<Range<u64>>,
    /// When batches came, and how many.
    arrivals: Vec<(u64, i64)>,
}

/// The part of a run that lies between two times. Parts add up.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Stretch {
    /// Its length.
    pub run_seconds: f64,
    /// The time that went on getting batches.
    pub lost_seconds: f64,
    /// The batches that came, as far as they were counted.
    pub batches: i64,
}

impl Course {
    pub(crate) fn new(history: &History, run: &Range<u64>) -> Self {
        let loss =
            |it: &crate::trainer::Piece| Some((common(&it.span, run), it.lost.filter(|lost| *lost > 0.0)?));
        let mut arrivals = Vec::new();
        let mut turns = std::collections::BTreeSet::new();
        // Loaders that are asked together give one batch between them.
        for epoch in
            history.supplies.iter().flatten().filter(|it| turns.insert(it.turn)).flat_map(|it| &it.epochs)
        {
            let before = epoch
                .arrivals
                .first()
                .map(|(_, count)| if epoch.started { 0 } else { count.saturating_sub(1) });
            let counts = before.into_iter().chain(epoch.arrivals.iter().map(|(_, count)| *count));
            arrivals.extend(
                epoch
                    .arrivals
                    .iter()
                    .zip(counts)
                    .map(|(&(time, count), before)| (time, count.saturating_sub(before))),
            );
        }
        arrivals.retain(|(time, _)| run.start < *time && *time <= run.end);
        let losses = history.pieces.iter().filter_map(loss).filter(|(span, _)| !span.is_empty()).collect();
        let waits = history.pieces.iter().filter(|it| !it.is_sum).filter_map(loss);
        let waits =
            waits.filter(|(span, part)| !span.is_empty() && *part >= 0.5).map(|(span, _)| span).collect();
        Self { run: run.clone(), losses, waits, arrivals }
    }

    /// From the first batch to the last.
    pub fn run(&self) -> Range<u64> {
        self.run.clone()
    }

    /// The run between each of the rising `edges` and the next.
    pub fn between(&self, edges: &[u64]) -> Vec<Stretch> {
        let span = |at: usize| edges[at]..edges[at + 1];
        let stretch =
            |at| Stretch { run_seconds: length(&common(&span(at), &self.run)), ..Stretch::default() };
        let mut stretches: Vec<_> = (0..edges.len().saturating_sub(1)).map(stretch).collect();
        let index = |time: u64| edges.partition_point(|&edge| edge <= time).saturating_sub(1);
        for (loss, part) in &self.losses {
            for at in index(loss.start)..stretches.len().min(index(loss.end) + 1) {
                stretches[at].lost_seconds += part * length(&common(&span(at), loss));
            }
        }
        for &(time, count) in &self.arrivals {
            if let Some(stretch) = stretches.get_mut(index(time.saturating_sub(1))) {
                stretch.batches = stretch.batches.saturating_add(count);
            }
        }
        stretches
    }

    /// Every stretch in which the trainer did nothing but get one batch, the longest first.
    pub fn waits(&self) -> Vec<Range<u64>> {
        let mut arrivals: Vec<_> = self.arrivals.iter().map(|(time, _)| *time).collect();
        arrivals.sort_unstable();
        let mut waits: Vec<Range<u64>> = Vec::new();
        for loss in &self.waits {
            // A step may be too short for any sample, but the batch that came before it ends the wait.
            let served = |last: &Range<u64>| {
                let next = arrivals
                    .get(arrivals.partition_point(|&time| time <= last.start.saturating_add(SAME_WAIT)));
                next.is_some_and(|&time| time <= loss.start.saturating_add(SAME_WAIT))
            };
            match waits
                .last_mut()
                .filter(|last| loss.start <= last.end.saturating_add(SAME_WAIT) && !served(last))
            {
                Some(last) => last.end = last.end.max(loss.end),
                None => waits.push(loss.clone()),
            }
        }
        waits.sort_by_key(|wait| Reverse(wait.end - wait.start));
        waits
    }
}

impl std::iter::Sum for Stretch {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |sum, it| Self {
            run_seconds: sum.run_seconds + it.run_seconds,
            lost_seconds: sum.lost_seconds + it.lost_seconds,
            batches: sum.batches.saturating_add(it.batches),
        })
    }
}
