//! The slices of time from which the page makes a chosen range.
//!
//! There are about a hundred however long the recording is. All that the page shows of a range is a sum over
//! its slices, so it is what `report --from --to` gives for the same times.

use std::ops::Range;

use feedscope_analysis::Timeline;
use feedscope_profile::{EventKind, Profile, Sample};
use serde::Serialize;

use crate::report::{Report, Row};
use crate::units::seconds;
use crate::{By, Scope};

const MOST_EVEN: u64 = 120;
const MS: u64 = 1_000_000;
/// The most waits that get slices of their own, and the least length of one.
const MOST_WAITS: usize = 8;
const LONG: u64 = 100 * MS;

/// Pairs of a number and a weight, one after the other.
pub(super) type Sparse = Vec<u64>;

pub(super) struct Slices {
    /// The times between them, with both ends. Empty where no range can be chosen.
    edges: Vec<u64>,
    origin: u64,
    waits: Vec<Range<u64>>,
}

#[derive(Serialize)]
pub(super) struct Summary {
    /// In seconds, on the clock of `--from`.
    edges: Vec<f64>,
    /// The edges at which each long wait begins and ends.
    waits: Vec<[usize; 2]>,
    /// For each slice the seconds of the trainer's run, those lost, and the batches if they were counted.
    trainer: Vec<(f32, f32, Option<i64>)>,
    /// For each listed row, its slices with their weights.
    rows: Vec<Sparse>,
    preprocessing: Vec<u64>,
    total: Vec<u64>,
}

fn timeline(report: &Report) -> Option<&Timeline> {
    report.diagnosis.trainers.first().map(|trainer| &trainer.timeline)
}

impl Slices {
    pub fn new(scope: &Scope, report: &Report) -> Self {
        let (period, origin) =
            (scope.sampled_period(), Scope::whole(scope.profile, scope.attribution).period().start);
        if period.is_empty() || report.by != By::Transform {
            return Self { edges: Vec::new(), origin, waits: Vec::new() };
        }
        let mut round =
            (0..9).flat_map(|power| [100, 200, 500].map(|ms| ms * MS * 10_u64.pow(power).min(10_000_000)));
        let step = round.find(|step| (period.end - period.start) / step < MOST_EVEN).unwrap_or(u64::MAX);
        let even =
            ((period.start - origin) / step..=(period.end - origin) / step).map(|at| origin + at * step);

        let all = timeline(report).map(Timeline::waits).unwrap_or_default();
        let length = |wait: &Range<u64>| wait.end - wait.start;
        // A trainer that always waits long has no wait that stands out.
        let least = all
            .get(all.len() / 2)
            .filter(|_| all.len() > MOST_WAITS)
            .map_or(0, |usual| length(usual).saturating_mul(3));
        let to_the_ms =
            |time: u64| (origin + time.saturating_sub(origin) / MS * MS).clamp(period.start, period.end);
        let long = all.iter().take(MOST_WAITS).filter(|wait| length(wait) >= least.max(LONG));
        let mut waits: Vec<_> =
            long.map(|wait| to_the_ms(wait.start)..to_the_ms(wait.end)).filter(|it| !it.is_empty()).collect();
        waits.sort_by_key(|wait| wait.start);

        let ends = waits.iter().chain([&period]).flat_map(|it| [it.start, it.end]);
        let mut edges: Vec<_> = even.filter(|time| period.contains(time)).chain(ends).collect();
        edges.sort_unstable();
        edges.dedup();
        Self { edges, origin, waits }
    }

    pub fn len(&self) -> usize {
        self.edges.len().saturating_sub(1)
    }

    fn index(&self, time: u64) -> usize {
        self.edges.partition_point(|&edge| edge <= time).clamp(1, self.len()) - 1
    }

    /// Gives `weight` of `sample` to its slice, or shares it among those that a wait covers.
    pub fn spread(&self, profile: &Profile, sample: &Sample, weight: u64, mut add: impl FnMut(usize, u64)) {
        if self.edges.is_empty() {
            return;
        }
        let (mut at, mut left, mut time) = (self.index(sample.time), weight, sample.time.max(self.edges[0]));
        while matches!(profile.events[sample.event].kind, EventKind::Wait(_))
            && at + 1 < self.len()
            && left > self.edges[at + 1] - time
        {
            add(at, self.edges[at + 1] - time);
            (at, left, time) = (at + 1, left - (self.edges[at + 1] - time), self.edges[at + 1]);
        }
        add(at, left);
    }

    pub fn summary(&self, scope: &Scope, report: &Report, listed: &[Row]) -> Summary {
        let zeros = || vec![0_u64; self.len()];
        let places = scope.attribution.rows.map(|row| listed.iter().position(|it| it.name == row.name));
        let (mut rows, mut preprocessing, mut total) = (vec![zeros(); listed.len()], zeros(), zeros());
        for (sample, label, weight) in scope.samples(&report.metric) {
            self.spread(scope.profile, sample, weight, |at, weight| {
                let own = places[label.row].map(|place| &mut rows[place]);
                let part = scope.attribution.rows[label.row].preprocessing.then_some(&mut preprocessing);
                for sums in [own, part, Some(&mut total)].into_iter().flatten() {
                    sums[at] = sums[at].saturating_add(weight);
                }
            });
        }
        let counted = report.judgement.loader.batches_per_second.is_some();
        let stretches = timeline(report).map(|it| it.between(&self.edges)).unwrap_or_default();
        let sparse = |sums: Vec<u64>| {
            (0..).zip(sums).filter(|(_, weight)| *weight > 0).flat_map(<[u64; 2]>::from).collect()
        };
        Summary {
            edges: self.edges.iter().map(|edge| seconds(edge - self.origin)).collect(),
            waits: self
                .waits
                .iter()
                .map(|it| [it.start, it.end].map(|time| self.edges.partition_point(|&edge| edge < time)))
                .collect(),
            trainer: stretches
                .iter()
                .map(|it| (it.run_seconds as f32, it.lost_seconds as f32, counted.then_some(it.batches)))
                .collect(),
            rows: rows.into_iter().map(sparse).collect(),
            preprocessing,
            total,
        }
    }
}
