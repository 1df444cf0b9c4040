//! One trainer's time: what it did when, from which loader it took batches, and in which epochs.

mod counters;
mod cycles;
mod epochs;
mod missed;
mod pieces;
mod turns;
mod unread;

use std::collections::BTreeSet;
use std::ops::Range;

use feedscope_attribute::{Attribution, Phase};
use feedscope_profile::keys::fact;
use feedscope_profile::{Profile, ThreadId};

pub use self::counters::Settings;
pub(crate) use self::counters::{Watched, watched};
pub(crate) use self::epochs::Epoch;
pub(crate) use self::pieces::{Piece, State, of_trainers};
use crate::{common, length};

/// What one trainer had of one loader, over the whole recording.
#[derive(Debug, Default)]
pub(crate) struct Supply {
    /// In order. Never empty.
    pub epochs: Vec<Epoch>,
    /// Loaders that are asked in the same iterations, as with `zip`, have the same turn.
    pub turn: usize,
    pub settings: Option<Settings>,
    pub worker_pids: Vec<u32>,
    /// When the number of workers that still have data changed, and to what.
    pub active_workers: Vec<(u64, i64)>,
}

/// One trainer's whole recording.
#[derive(Debug)]
pub(crate) struct History {
    pub thread: ThreadId,
    /// In the order of their ends.
    pub pieces: Vec<Piece>,
    /// Indexed by [`Piece::loader`]. `None` for one that never gave a batch.
    pub supplies: Vec<Option<Supply>>,
}

/// What the trainer's workers show of when its loaders were in use.
#[derive(Debug, Default)]
pub(crate) struct WorkerSigns {
    /// When they were seen making batches, in order.
    pub fetches: Vec<u64>,
    /// When they were born, in order.
    pub births: Vec<u64>,
    /// How many there were.
    pub makers: usize,
    /// From their first sample to their last.
    pub served: Option<Range<u64>>,
}

impl History {
    pub fn new(
        profile: &Profile,
        attribution: &Attribution,
        thread: ThreadId,
        mut pieces: Vec<Piece>,
        watched: &[Watched],
        signs: &WorkerSigns,
    ) -> Self {
        let exact = profile.runs[profile.process_of(thread).run].facts.contains_key(fact::EXACT_WAITS);
        missed::estimate(&mut pieces, exact);
        let (watched, uncounted) = watched.split_at(watched.partition_point(|it| !it.counts.is_empty()));
        let loaders = turns::assign(profile, attribution, thread, &mut pieces, watched);
        let (sole, ongoing) = (loaders.len() == 1, profile.threads[thread].end.is_none());
        let supply = |(index, (turn, own)): (usize, (usize, Vec<&Watched>))| {
            let pieces: Vec<_> = pieces.iter().filter(|piece| piece.turn == turn).collect();
            let asks = |piece: &Piece| piece.loader == index && piece.phase != Phase::None;
            // A loader that a prefetching thread asks has run ahead of the trainer, so its count is a last resort.
            let behind: Vec<_> = watched.iter().filter(|it| sole && it.thread != thread).collect();
            let mut epochs = epochs::from_counts(&own, &pieces, &asks, ongoing);
            if epochs.is_empty() {
                let steps = cycles::steps(profile, attribution, thread, &pieces, signs.makers);
                epochs = epochs::from_pieces(&pieces, &asks, &steps, signs, ongoing);
                // Of several such threads, each counts only its part.
                if behind.iter().all(|it| it.thread == behind[0].thread) {
                    epochs::borrow_counts(&mut epochs, &behind, steps.is_exact);
                }
            }
            let known = if own.is_empty() { &behind } else { &own };
            let read = known.iter().max_by_key(|it| it.counts.len()).and_then(|it| it.settings.clone());
            let settings = read.or_else(|| {
                let asking = pieces.iter().filter(|piece| asks(piece));
                let asked: BTreeSet<_> =
                    asking.filter_map(|it| attribution.loader_instance(it.stack?)).collect();
                // A well-fed trainer is never seen inside its iterator, nor is one whose helper thread asks it.
                let is_meant = |it: &&Watched| match asked.is_empty() {
                    true => sole,
                    false => it.thread == thread && asked.contains(&it.instance),
                };
                counters::agreed(uncounted.iter().filter(is_meant))
            });
            (!epochs.is_empty()).then(|| Supply {
                epochs,
                turn,
                settings,
                worker_pids: known.iter().flat_map(|it| it.worker_pids.iter().copied()).collect(),
                active_workers: known.iter().flat_map(|it| it.active_workers.iter().copied()).collect(),
            })
        };
        Self { thread, supplies: loaders.into_iter().enumerate().map(supply).collect(), pieces }
    }

    /// The part of `window` from the run's first batch to its last, unless that is no time.
    pub fn run(&self, window: &Range<u64>) -> Option<Range<u64>> {
        let epochs = || self.supplies.iter().flatten().flat_map(|supply| &supply.epochs);
        let whole = epochs().map(|it| it.steady.start).min()?..epochs().map(|it| it.steady.end).max()?;
        Some(common(&whole, window)).filter(|run| length(run) > 0.0)
    }

    /// The piece that was going on at `time`, or else the last.
    pub fn at(&self, time: u64) -> Option<&Piece> {
        self.pieces.get(self.pieces.partition_point(|piece| piece.span.end < time)).or(self.pieces.last())
    }
}
