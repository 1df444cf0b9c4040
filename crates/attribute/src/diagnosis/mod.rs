//! Says whether the trainer waits, why, and what to change.

mod epochs;
mod evidence;
mod findings;
mod ranks;
mod tally;
mod verdict;
mod wall;

use feedscope_profile::Profile;
use serde::Serialize;

use self::evidence::Evidence;
pub use self::findings::Finding;
pub use self::ranks::{Rank, Straggler};
pub use self::wall::{PoolUse, RowTime, ThreadTime, WallTime};
use crate::{Attribution, memory, seconds};

/// A trainer that spends less of its time getting batches is well fed, and gets no advice.
const STARVED: f64 = 0.10;

/// The trainer's time with its loader. With several trainers, times are means.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Loader {
    /// The share of wall time, from each epoch's first batch to its last, spent getting batches.
    /// `None` where no trainer was seen with a loader.
    pub wait_share: Option<f64>,
    /// From the start of each epoch to its first batch.
    pub startup_seconds: f64,
    /// Stopping workers.
    pub shutdown_seconds: f64,
    /// The numerator of `wait_share`.
    pub wait_seconds: f64,
    /// Its denominator.
    pub steady_seconds: f64,
    /// The passes over a loader that could be told apart.
    pub epochs: usize,
    /// The most workers that one trainer used at a time.
    pub workers: usize,
}

/// What a recording says about the health of its input pipeline.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Diagnosis {
    /// A sentence or three to open a report with, if there is a loader to speak of.
    pub verdict: Option<String>,
    /// How long the trainer waited.
    pub loader: Loader,
    /// What to change, greatest possible gain first.
    pub findings: Vec<Finding>,
    /// The wall time of each trainer and worker.
    pub threads: Vec<ThreadTime>,
    /// The wall time of each preprocessing row, longest first.
    pub transforms: Vec<RowTime>,
    /// The CPU time of each thread pool, greatest first.
    pub pools: Vec<PoolUse>,
    /// The ranks of a distributed job.
    pub ranks: Vec<Rank>,
    /// The rank that the others wait for, if one stands out.
    pub straggler: Option<Straggler>,
}

/// Diagnoses the samples whose index is `selected`.
///
/// Select by time, process or rank. Waiting means nothing once some of a thread's stacks are left out.
pub fn diagnose(profile: &Profile, attribution: &Attribution, selected: &dyn Fn(usize) -> bool) -> Diagnosis {
    let chosen: Vec<bool> = (0..profile.samples.len()).map(selected).collect();
    let trainers = epochs::of_trainers(profile, attribution, &chosen);
    let evidence = evidence::gather(profile, attribution, &chosen, trainers);
    let (threads, transforms, pools) = wall::split(profile, attribution, &chosen);
    let ranks = ranks::list(profile, &evidence);
    let straggler = ranks::straggler(&ranks);
    let mut findings = findings::of_trainers(attribution, &evidence);
    findings.extend(memory::findings(&memory::memory(profile, attribution, &|index| chosen[index])));
    Diagnosis {
        verdict: verdict::write(attribution, &evidence, straggler.as_ref()),
        loader: loader(&evidence),
        findings,
        threads,
        transforms,
        pools,
        ranks,
        straggler,
    }
}

fn loader(trainers: &[Evidence]) -> Loader {
    let mean = |part: fn(&Evidence) -> u64| {
        trainers.iter().fold(0.0, |sum, trainer| sum + seconds(part(trainer))) / trainers.len().max(1) as f64
    };
    let (wait_seconds, steady_seconds) = (mean(|it| it.epochs.waiting), mean(|it| it.epochs.steady));
    Loader {
        wait_share: (steady_seconds > 0.0).then(|| wait_seconds / steady_seconds),
        startup_seconds: mean(|it| it.epochs.startup),
        shutdown_seconds: mean(|it| it.epochs.shutdown),
        wait_seconds,
        steady_seconds,
        epochs: trainers.iter().map(|it| it.epochs.windows.len()).max().unwrap_or(0),
        workers: trainers.iter().map(|it| it.workers).max().unwrap_or(0),
    }
}

/// A share as a whole percentage.
fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}
