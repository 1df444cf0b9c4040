//! Finds the rank that the others wait for.

use feedscope_attribute::RowId;
use feedscope_profile::Profile;
use serde::Serialize;

use crate::ledger::{Activity, Entry, Slot};
use crate::{Trainer, ratio};

/// The share of wall time by which a rank must differ from the median of the others.
const GAP: f64 = 0.15;

/// One trainer of a distributed job.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Rank {
    /// Its global rank.
    pub rank: u32,
    /// Its machine.
    pub host: String,
    /// The share of its epochs spent getting batches, less what queued kernels hid.
    pub wait_share: f64,
    /// The share spent blocked in the model or a collective, where ranks wait for each other.
    pub sync_share: f64,
}

/// The rank that holds the others up.
#[derive(Debug, Clone, PartialEq)]
pub struct Straggler {
    /// Its global rank.
    pub rank: u32,
    /// Its machine.
    pub host: String,
    /// How it differs from the others.
    pub lag: Lag,
    /// Its share of time in that.
    pub own: f64,
    /// The median of the others.
    pub others: f64,
}

/// How a straggler shows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lag {
    /// It waits for data more than the others.
    Starved,
    /// The others wait in the model more than it does.
    Awaited,
}

/// Whether `entry` is a trainer blocked inside the model, which is where it waits for other ranks.
pub(crate) fn is_synchronising(entry: &Entry) -> bool {
    entry.slot == Slot::Step
        && entry.row == RowId::MODEL
        && matches!(entry.activity, Activity::Lock | Activity::Io | Activity::Idle)
}

/// The seconds for which `trainer` waited for other ranks.
pub(crate) fn synchronising(trainer: &Trainer) -> f64 {
    match &trainer.gpu {
        Some(gpu) => gpu.peers * trainer.times.run_seconds,
        None => trainer.loaders.iter().map(|it| it.ledger.total(is_synchronising)).sum(),
    }
}

pub(crate) fn list(profile: &Profile, trainers: &[Trainer]) -> Vec<Rank> {
    let rank = |it: &Trainer| {
        Some(Rank {
            rank: it.rank?,
            host: profile.runs[profile.process_of(it.thread).run].host.clone(),
            wait_share: (it.times.wait_share? - it.times.hidden_share.unwrap_or(0.0)).max(0.0),
            sync_share: ratio(synchronising(it), it.times.run_seconds),
        })
    };
    let mut ranks: Vec<_> = trainers.iter().filter_map(rank).collect();
    ranks.sort_by_key(|rank| rank.rank);
    ranks
}

/// The rank with the most of `measure`, and the median of the others, if it is clear of them.
fn outlier(ranks: &[Rank], measure: fn(&Rank) -> f64) -> Option<(&Rank, f64)> {
    let mut sorted: Vec<_> = ranks.iter().collect();
    sorted.sort_by(|a, b| measure(a).total_cmp(&measure(b)));
    let (&worst, others) = sorted.split_last()?;
    let median = measure(others.get(others.len() / 2)?);
    (measure(worst) - median >= GAP).then_some((worst, median))
}

pub(crate) fn straggler(ranks: &[Rank]) -> Option<Straggler> {
    let starved =
        outlier(ranks, |rank| rank.wait_share).map(|(it, others)| (it, Lag::Starved, it.wait_share, others));
    let awaited = || {
        outlier(ranks, |rank| -rank.sync_share).map(|(it, others)| (it, Lag::Awaited, it.sync_share, -others))
    };
    let (rank, lag, own, others) = starved.or_else(awaited)?;
    Some(Straggler { rank: rank.rank, host: rank.host.clone(), lag, own, others })
}
