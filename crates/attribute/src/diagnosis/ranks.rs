//! Finds the rank that the others wait for.

use feedscope_profile::Profile;
use serde::Serialize;

use super::evidence::Evidence;
use super::percent;
use crate::ratio;

/// The share of wall time by which a rank must differ from the median of the others.
const GAP: f64 = 0.15;

/// One trainer of a distributed job.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Rank {
    /// Its global rank.
    pub rank: u32,
    /// Its machine.
    pub host: String,
    /// The share of its epochs spent getting batches.
    pub wait_share: f64,
    /// The share spent blocked in the model or a collective, where ranks wait for each other.
    pub sync_share: f64,
}

/// The rank that holds the others up.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Straggler {
    /// Its global rank.
    pub rank: u32,
    /// Its machine.
    pub host: String,
    /// What was measured, as a sentence.
    pub evidence: String,
}

pub(super) fn list(profile: &Profile, trainers: &[Evidence]) -> Vec<Rank> {
    let rank = |it: &Evidence| {
        Some(Rank {
            rank: it.rank?,
            host: profile.runs[profile.process_of(it.epochs.thread).run].host.clone(),
            wait_share: it.wait_share(),
            sync_share: ratio(it.synchronising, it.steady()),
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

pub(super) fn straggler(ranks: &[Rank]) -> Option<Straggler> {
    let starved = outlier(ranks, |rank| rank.wait_share).map(|(rank, others)| {
        (
            rank,
            format!(
                "it waited for data {} of the time, the others {}",
                percent(rank.wait_share),
                percent(others)
            ),
        )
    });
    let (rank, reason) = starved.or_else(|| {
        let (rank, others) = outlier(ranks, |rank| -rank.sync_share)?;
        let (others, own) = (percent(-others), percent(rank.sync_share));
        Some((
            rank,
            format!("the others were blocked in the model or a collective {others} of the time, it {own}"),
        ))
    })?;
    let place = if ranks.iter().any(|other| other.host != rank.host) {
        format!(" on {}", rank.host)
    } else {
        String::new()
    };
    let evidence = format!("Rank {}{place} straggles: {reason}.", rank.rank);
    Some(Straggler { rank: rank.rank, host: rank.host.clone(), evidence })
}
