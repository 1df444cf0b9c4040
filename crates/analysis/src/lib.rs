//! One model of a job, read three ways: the verdict, predictions and findings. Also ranks, memory and
//! traced spans.
//!
//! Everything is a pure function of a profile and its attribution, and holds numbers and ids. The
//! sentences are the views'.
//!
//! ```text
//! marks, counts, samples ─▶ timeline ─▶ times, budget, usage ─▶ model ─▶ predict ─▶ findings
//! ```

mod budget;
mod choices;
mod contents;
mod cpus;
mod diagnosis;
mod doubts;
mod findings;
mod gpu;
pub mod incidents;
mod loader;
mod memory;
mod model;
mod owner;
mod predict;
mod programs;
mod ranks;
mod room;
mod shifts;
mod spans;
mod stalls;
mod suspects;
mod thresholds;
mod timeline;
mod times;
mod usage;
mod wall;
mod workers;

use std::ops::Range;

use feedscope_attribute::{Attribution, hull};
use feedscope_profile::{EventKind, Profile, Sample, Table, ThreadId};

pub use budget::{Place, Spent, Undecided};
pub use choices::Choices;
pub use contents::Contents;
pub use cpus::Cpus;
pub use diagnosis::{Diagnosis, Trainer, diagnose, run_extent};
pub use doubts::Doubt;
pub use findings::{Finding, GpuTopic, Line, Needless, Passing, Site, Topic};
pub use gpu::{Device, GpuUse, Idle, IdlePlace, Idling, Split};
pub use loader::{Loader, WorkerUse};
pub use memory::{Culprit, Memory, Pattern, ProcessMemory};
pub use model::Limit;
pub use owner::Owner;
pub use predict::{Assumption, Curve, Prediction, Refusal, WhatIf};
pub use ranks::{Lag, Rank, Straggler};
pub use room::Room;
pub use shifts::{Cost, Shift};
pub use spans::{BatchRecord, SpanStatistics, Spread, Step, span_statistics};
pub use stalls::{Recurrence, Stall, StallCause};
pub use thresholds::{IDLE_WORKERS, STARVED};
pub use timeline::{Arrival, Evidence, Settings, Stretch, Timeline};
pub use times::Times;
pub use wall::{PoolUse, RowTime, ThreadTime, WallTime};

/// The part of a labelled profile that is analysed.
#[derive(Debug, Clone, Copy)]
pub struct Subject<'a> {
    /// The whole profile.
    pub profile: &'a Profile,
    /// Its attribution.
    pub attribution: &'a Attribution,
    /// The selected time.
    pub window: &'a Range<u64>,
    /// The selected threads. A selected trainer is always judged with all its workers.
    pub threads: &'a Table<ThreadId, bool>,
}

impl Subject<'_> {
    /// Whether `sample` is of the selected threads, and begins in the selected time.
    fn sees(&self, sample: &Sample) -> bool {
        self.threads[sample.thread] && self.window.contains(&sample.time)
    }
}

/// The wall time that `sample` stands for, unless it counts something else.
fn extent(profile: &Profile, sample: &Sample) -> Option<Range<u64>> {
    match profile.events[sample.event].kind {
        EventKind::Cpu => Some(sample.time.saturating_sub(sample.weight)..sample.time),
        EventKind::Wait(_) => Some(sample.time..sample.time.saturating_add(sample.weight)),
        EventKind::Counter => None,
    }
}

/// The time that lies in both. It is empty, and never backwards, if there is none.
fn common(one: &Range<u64>, other: &Range<u64>) -> Range<u64> {
    let start = one.start.max(other.start);
    start..one.end.min(other.end).max(start)
}

/// The shortest range that holds all of `spans`.
fn whole(spans: impl Iterator<Item = Range<u64>>) -> Option<Range<u64>> {
    spans.reduce(|all, span| hull(&all, &span))
}

/// The seconds in the union of `spans`, each of which is filled to the given part. Where they overlap, the fullest counts.
fn covered(spans: impl Iterator<Item = (Range<u64>, f64)>) -> f64 {
    // Floats that are not negative are in the order of their bits.
    let spans = spans.filter(|(span, part)| !span.is_empty() && *part > 0.0).enumerate();
    let mut edges: Vec<_> = spans
        .flat_map(|(at, (span, part))| [span.start, span.end].map(|time| (time, (part.to_bits(), at))))
        .collect();
    edges.sort_unstable();
    let (mut open, mut since, mut total) = (std::collections::BTreeSet::<(u64, usize)>::new(), 0, 0.0);
    for (time, span) in edges {
        total += open.last().map_or(0.0, |(part, _)| f64::from_bits(*part) * length(&(since..time)));
        since = time;
        if !open.remove(&span) {
            open.insert(span);
        }
    }
    total
}

fn median(mut values: Vec<f64>) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied()
}

fn length(span: &Range<u64>) -> f64 {
    seconds(span.end.saturating_sub(span.start))
}

/// How many seconds of `span` lie within `ranges`, which are in order.
fn overlap(ranges: &[Range<u64>], span: &Range<u64>) -> f64 {
    let later = &ranges[ranges.partition_point(|range| range.end <= span.start)..];
    later
        .iter()
        .take_while(|range| range.start < span.end)
        .fold(0.0, |sum, range| sum + length(&common(range, span)))
}

fn seconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1e9
}

/// `part / whole`, or zero of nothing.
fn ratio(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { part / whole } else { 0.0 }
}

/// A sum that weights from a damaged or imported file cannot overflow.
fn sum(values: impl Iterator<Item = u64>) -> u64 {
    values.fold(0, u64::saturating_add)
}

/// The key with the greatest sum of `parts`, and that sum. Of equal ones, the least key.
fn heaviest<K: Ord>(parts: impl IntoIterator<Item = (K, f64)>) -> Option<(K, f64)> {
    let mut sums = std::collections::BTreeMap::new();
    for (key, part) in parts {
        *sums.entry(key).or_insert(0.0) += part;
    }
    sums.into_iter().rev().max_by(|a, b| a.1.total_cmp(&b.1)).filter(|(_, sum)| *sum > 0.0)
}
