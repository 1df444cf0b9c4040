//! What ranks lose together, and the one that the others wait for.

use feedscope_attribute::RowId;
use feedscope_profile::Profile;
use serde::Serialize;

use crate::thresholds::{STARVED, STRAGGLING};
use crate::timeline::Activity;
use crate::usage::{Entry, Slot};
use crate::{Limit, Place, Times, Trainer, common, covered, length, ratio};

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
        None => {
            trainer.budget.iter().filter(|spent| spent.place == Place::Peers).map(|spent| spent.seconds).sum()
        }
    }
}

/// The job's times. Ranks that step together lose the union of their waits, since all wait for whichever has no batch.
pub(crate) fn together(trainers: &mut [Trainer]) -> Times {
    let times = Times::of_job(&trainers.iter().map(|trainer| &trainer.times).collect::<Vec<_>>());
    if trainers.len() < 2 || trainers.iter().any(|trainer| trainer.rank.is_none()) {
        return times;
    }
    let waits = trainers.iter().flat_map(|Trainer { timeline, times, .. }| {
        let unhidden = ratio(times.starved_share(), times.lost_share.unwrap_or(0.0));
        let steps = timeline.steps.iter();
        steps.map(move |step| {
            (common(&step.span, &timeline.run), unhidden * ratio(step.lost, length(&step.span)))
        })
    });
    // No rank can have lost more than its own waits and those for its peers, which bounds ranks that are not in step.
    let bound = |trainer: &Trainer| {
        trainer.times.starved_share() + ratio(synchronising(trainer), trainer.times.run_seconds)
    };
    let worst = trainers.iter().map(|trainer| trainer.times.starved_share()).fold(0.0, f64::max);
    // One rank may go on to evaluate after the others' last batch.
    let run = trainers.iter().map(|trainer| trainer.times.run_seconds).fold(0.0, f64::max);
    let union = trainers.iter().map(bound).fold(ratio(covered(waits), run), f64::min).max(worst);
    for loader in trainers.iter_mut().flat_map(|trainer| &mut trainer.loaders) {
        let lost = loader.times.starved_share();
        if loader.times.limit == Some(Limit::Trainer) && lost * ratio(union, worst) >= STARVED {
            loader.times.limit = Some(loader.fit.model.cause(lost));
        }
    }
    let lost_seconds = (union + times.hidden_share.unwrap_or(0.0)) * times.run_seconds;
    let wait_seconds = times.wait_seconds * ratio(lost_seconds, times.lost_seconds);
    let limit = if union >= STARVED { trainers[0].worst_loader().times.limit } else { times.limit };
    Times { lost_seconds, wait_seconds, limit, ..times }.with_shares()
}

pub(crate) fn list(profile: &Profile, trainers: &[Trainer]) -> Vec<Rank> {
    let rank = |trainer: &Trainer| {
        Some(Rank {
            rank: trainer.rank?,
            host: profile.run_of(trainer.thread).host.clone(),
            wait_share: (trainer.times.wait_share? - trainer.times.hidden_share.unwrap_or(0.0)).max(0.0),
            sync_share: ratio(synchronising(trainer), trainer.times.run_seconds),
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
    (measure(worst) - median >= STRAGGLING).then_some((worst, median))
}

pub(crate) fn straggler(ranks: &[Rank]) -> Option<Straggler> {
    let starved = outlier(ranks, |rank| rank.wait_share)
        .map(|(rank, others)| (rank, Lag::Starved, rank.wait_share, others));
    let awaited = || {
        outlier(ranks, |rank| -rank.sync_share)
            .map(|(rank, others)| (rank, Lag::Awaited, rank.sync_share, -others))
    };
    let (rank, lag, own, others) = starved.or_else(awaited)?;
    Some(Straggler { rank: rank.rank, host: rank.host.clone(), lag, own, others })
}
