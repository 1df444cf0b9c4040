//! The figures of a timeline: time lost, throughput and epochs, for a loader, a trainer and a job.

use std::collections::BTreeSet;
use std::ops::Range;

use feedscope_attribute::Purpose;
use serde::Serialize;

use crate::thresholds::{BETWEEN_ARRIVALS, STARVED, UNSAMPLED};
use crate::timeline::{Call, Evidence, Step, Timeline};
use crate::{Limit, Loader, common, length, overlap, ratio, sum};

/// Where a trainer's time went, from the run's first batch to its last.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Times {
    /// The share of wall time, from each epoch's first batch to its last, spent getting batches.
    /// `None` where no trainer was seen with a loader.
    pub wait_share: Option<f64>,
    /// From the start of each epoch to its first batch.
    pub startup_seconds: f64,
    /// From the end of each epoch's last step until its workers have stopped.
    pub shutdown_seconds: f64,
    /// The numerator of `wait_share`.
    pub wait_seconds: f64,
    /// Its denominator.
    pub steady_seconds: f64,
    /// The passes over a loader that could be told apart.
    pub epochs: usize,
    /// The most workers that one loader used at a time.
    pub workers: usize,
    /// The share of the run spent getting batches, the starts and ends of epochs included.
    pub lost_share: Option<f64>,
    /// The numerator of `lost_share`.
    pub lost_seconds: f64,
    /// Its denominator.
    pub run_seconds: f64,
    /// The share of the run of which we cannot say what the trainer did.
    pub unexplained_share: Option<f64>,
    /// The share of the run in which the trainer transforms data in its own step.
    pub in_loop_share: Option<f64>,
    /// `None` where batches could not be counted.
    pub batches_per_second: Option<f64>,
    /// `None` also where the batch size is unknown.
    pub items_per_second: Option<f64>,
    /// The part of `lost_share` in which queued kernels kept the GPU busy. `None` without the GPU's figures.
    pub hidden_share: Option<f64>,
    /// The share of the run in which the step waited for a core or the GIL while workers ran. It is no part of
    /// `lost_share`.
    pub contention_share: Option<f64>,
    /// How often an optimizer stepped, where the probe saw one.
    pub updates_per_second: Option<f64>,
    /// The batches that the trainer took. `None` where they could not be counted.
    pub batches: Option<u64>,
    /// The items in them.
    pub items: Option<u64>,
    /// How those are known. Of several loaders, the weakest.
    pub evidence: Option<Evidence>,
    /// What the batches are for. `None` where that is not known, or differs between loaders.
    pub purpose: Option<Purpose>,
    /// What holds the job back.
    pub limit: Option<Limit>,
    /// The part of a batch that the rates count beyond whole ones, since the run begins or ends between getting a
    /// batch and the step on it. That evens out over a trainer's loaders.
    #[serde(skip)]
    pub odd_part: f64,
    /// Whether these batches go into the same steps as another loader's, so that a sum leaves them out.
    #[serde(skip)]
    pub joins: bool,
}

impl Times {
    /// The part of `lost_share` that held the job up.
    pub fn starved_share(&self) -> f64 {
        (self.lost_share.unwrap_or(0.0) - self.hidden_share.unwrap_or(0.0)).max(0.0)
    }

    /// That, and the time that workers took from the step.
    pub fn held_share(&self) -> f64 {
        self.starved_share() + self.contention_share.unwrap_or(0.0)
    }

    /// The part of `lost_seconds` that lies between epochs.
    pub fn between_seconds(&self) -> f64 {
        (self.lost_seconds - self.wait_seconds).max(0.0)
    }
}

impl Times {
    /// What `timeline` says of one of its loaders. `window` is the selected time, which may hold the first epoch's start.
    pub(crate) fn of(timeline: &Timeline, loader: usize, window: &Range<u64>) -> Self {
        let (source, run) = (&timeline.loaders[loader], &timeline.run);
        let turn = timeline.times_of(source.turn);
        let epochs: Vec<_> = source.epochs.iter().map(|epoch| epoch.steady.clone()).collect();
        let selected = || epochs.iter().filter(|epoch| epoch.start <= run.end && run.start <= epoch.end);
        let mut times = Self {
            run_seconds: turn.iter().map(length).sum(),
            steady_seconds: selected().map(|epoch| overlap(&turn, epoch)).sum(),
            epochs: selected().count(),
            evidence: Some(source.evidence),
            purpose: source.purpose,
            joins: source.joins,
            ..Self::default()
        };
        let steps: Vec<_> = timeline.steps.iter().filter(|step| step.loader == loader).collect();
        for step in steps.iter().filter(|step| step.lost > 0.0) {
            let lost = |span: &Range<u64>| step.lost * step.part_in(span);
            let in_epochs = |span: &Range<u64>| match step.call {
                Call::Start | Call::End => 0.0,
                _ => step.lost * ratio(overlap(&epochs, &common(&step.span, span)), length(&step.span)),
            };
            times.lost_seconds += lost(run);
            times.wait_seconds += in_epochs(run);
            let starts =
                step.call != Call::End && epochs.last().is_some_and(|last| step.span.start < last.start);
            let edge = if starts || step.call == Call::Start {
                &mut times.startup_seconds
            } else {
                &mut times.shutdown_seconds
            };
            *edge += (lost(window) - in_epochs(window)).max(0.0);
        }
        // Marks leave no doubt about the time between them. Samples may lack their stacks, or be missing altogether.
        let placed = timeline
            .own
            .iter()
            .filter(|slice| slice.input.is_some())
            .map(|slice| overlap(&turn, &slice.span));
        let unexplained = Some(times.run_seconds - placed.sum::<f64>())
            .filter(|seconds| source.evidence != Evidence::Marked && *seconds > UNSAMPLED);
        times.unexplained_share = Some(ratio(unexplained.unwrap_or(0.0), times.run_seconds));
        if source.is_counted {
            times.count(timeline, loader, &steps, window);
        }
        let updates =
            timeline.updates.iter().filter(|(time, _)| timeline.turn_at(*time) == Some(source.turn));
        let updates = sum(updates.filter(|(time, _)| run.contains(time)).map(|(_, count)| *count));
        times.updates_per_second =
            (!timeline.updates.is_empty()).then(|| ratio(updates as f64, times.run_seconds));
        times.with_shares()
    }

    /// Sets the figures that come from the batches in one loader's `steps`.
    fn count(&mut self, timeline: &Timeline, loader: usize, steps: &[&Step], window: &Range<u64>) {
        let (source, run) = (&timeline.loaders[loader], &timeline.run);
        let came = |within: &Range<u64>| {
            let arrivals = steps
                .iter()
                .filter(|step| step.batches > 0 && (within.start..=within.end).contains(&step.span.end));
            arrivals.copied().collect::<Vec<_>>()
        };
        let delivering = timeline
            .loaders
            .iter()
            .filter(|loader| loader.is_counted && !loader.joins && !loader.epochs.is_empty());
        let is_alone = timeline.turns.len() == 1 && delivering.count() <= 1 && timeline.device.is_empty();
        let arrivals = came(run);
        let span =
            arrivals.first().zip(arrivals.last()).map_or(0..0, |(first, last)| first.span.end..last.span.end);
        // From one arrival to another no batch is cut in two.
        let between = is_alone && length(&span) >= BETWEEN_ARRIVALS * self.run_seconds;
        let (since, seconds) =
            if between { (span.start, length(&span)) } else { (run.start, self.run_seconds) };
        let later = || arrivals.iter().filter(|step| step.span.end > since);
        let size = source.settings.as_ref().and_then(|settings| u64::try_from(settings.batch_size?).ok());
        let items = |step: &&Step| {
            Some(step.items).filter(|items| *items > 0).or(size.map(|size| size.saturating_mul(step.batches)))
        };
        let all_items = |steps: &mut dyn Iterator<Item = &&Step>| {
            steps.map(items).try_fold(0, |sum: u64, items| Some(sum.saturating_add(items?)))
        };
        // Of several loaders, the first has a step whose batch is outside the run, and the last a batch with no step.
        let has = |time| f64::from(u8::from(timeline.turn_at(time) == Some(source.turn)));
        let batches = sum(later().map(|step| step.batches)) as f64;
        if source.evidence == Evidence::Marked
            && window.start <= timeline.extent.start
            && run.end < window.end
        {
            self.odd_part =
                (has(run.start) - has(run.end)) * (1.0 - ratio(self.lost_seconds, self.run_seconds));
        }
        let rate = |count: f64| ratio(count * (1.0 + ratio(self.odd_part, batches)), seconds);
        self.batches_per_second = Some(rate(batches));
        self.items_per_second = all_items(&mut later()).map(|items| rate(items as f64));
        // Where only samples show the loader, backward passes have counted.
        if source.evidence == Evidence::Sampled || arrivals.iter().all(|step| step.call == Call::Batch) {
            let all = came(window);
            (self.batches, self.items) =
                (Some(sum(all.iter().map(|step| step.batches))), all_items(&mut all.iter()));
        } else {
            // Something else than the loader counted, and not from the first batch on.
            let whole = |rate: f64| (rate * self.run_seconds).round() as u64;
            self.batches = self.batches_per_second.map(|rate| whole(rate) + 1);
            self.items = self.batches.zip(size).map(|(batches, size)| batches.saturating_mul(size));
        }
    }

    /// One of its rates without [`Self::odd_part`].
    fn in_whole_batches(&self, rate: Option<f64>) -> Option<f64> {
        Some(rate? * (1.0 - ratio(self.odd_part, self.batches_per_second? * self.run_seconds)))
    }

    /// With the shares that follow from its seconds.
    pub(crate) fn with_shares(self) -> Self {
        Self {
            wait_share: Some(ratio(self.wait_seconds, self.steady_seconds).min(1.0)),
            lost_share: Some(ratio(self.lost_seconds, self.run_seconds).min(1.0)),
            ..self
        }
    }

    /// The figures of `all` that do not depend on whether they ran one after another or side by side. `turns` are
    /// those that share no time.
    fn sum(all: &[&Self], turns: &[&Self]) -> Self {
        let total = |part: fn(&Self) -> f64| all.iter().map(|times| part(times)).sum::<f64>();
        let delivering: Vec<_> = all.iter().copied().filter(|times| !times.joins).collect();
        let count = |part: fn(&Self) -> Option<u64>| {
            delivering.iter().try_fold(0, |sum: u64, times| Some(sum.saturating_add(part(times)?)))
        };
        let run_seconds = turns.iter().map(|times| times.run_seconds).sum();
        let mean = |of: &[&Self], part: fn(&Self) -> Option<f64>| {
            of.iter()
                .map(|times| Some(ratio(part(times)? * times.run_seconds, run_seconds)))
                .sum::<Option<f64>>()
        };
        let hidden =
            all.iter().filter_map(|times| Some(times.hidden_share? * times.run_seconds)).reduce(|a, b| a + b);
        let purpose = all.first().and_then(|first| first.purpose);
        Self {
            startup_seconds: total(|times| times.startup_seconds),
            shutdown_seconds: total(|times| times.shutdown_seconds),
            wait_seconds: total(|times| times.wait_seconds),
            steady_seconds: turns.iter().map(|times| times.steady_seconds).sum(),
            epochs: all.iter().map(|times| times.epochs).max().unwrap_or(0),
            workers: all.iter().map(|times| times.workers).max().unwrap_or(0),
            lost_seconds: total(|times| times.lost_seconds),
            run_seconds,
            unexplained_share: mean(turns, |times| times.unexplained_share),
            in_loop_share: mean(turns, |times| times.in_loop_share),
            batches_per_second: mean(&delivering, |times| times.in_whole_batches(times.batches_per_second)),
            items_per_second: mean(&delivering, |times| times.in_whole_batches(times.items_per_second)),
            hidden_share: hidden.map(|seconds| ratio(seconds, run_seconds)),
            contention_share: mean(turns, |times| times.contention_share),
            updates_per_second: mean(turns, |times| times.updates_per_second),
            batches: count(|times| times.batches),
            items: count(|times| times.items),
            evidence: all.iter().filter_map(|times| times.evidence).min(),
            purpose: purpose.filter(|_| all.iter().all(|times| times.purpose == purpose)),
            ..Self::default()
        }
        .with_shares()
    }

    /// One trainer's times with all its `loaders`.
    pub(crate) fn of_trainer(loaders: &[Loader]) -> Self {
        let (all, mut known): (Vec<_>, _) =
            (loaders.iter().map(|loader| &loader.times).collect(), BTreeSet::new());
        let turns: Vec<_> =
            loaders.iter().filter(|loader| known.insert(loader.turn)).map(|loader| &loader.times).collect();
        let times = Self::sum(&all, &turns);
        let worst =
            all.iter().max_by(|a, b| a.lost_seconds.total_cmp(&b.lost_seconds)).and_then(|worst| worst.limit);
        let is_fed = times.held_share() < STARVED && worst != Some(Limit::Gpu);
        Self { limit: if is_fed && loaders.len() > 1 { Some(Limit::Trainer) } else { worst }, ..times }
    }

    /// The times of `trainers` that ran side by side, the worst fed first: means, and for throughput the sum.
    pub(crate) fn of_job(trainers: &[&Self]) -> Self {
        let Some(worst) = trainers.first() else { return Self::default() };
        let (sum, count) = (Self::sum(trainers, trainers), trainers.len() as f64);
        let total = |part: fn(&Self) -> Option<f64>| trainers.iter().map(|times| part(times)).sum();
        Self {
            startup_seconds: sum.startup_seconds / count,
            shutdown_seconds: sum.shutdown_seconds / count,
            wait_seconds: sum.wait_seconds / count,
            steady_seconds: sum.steady_seconds / count,
            lost_seconds: sum.lost_seconds / count,
            run_seconds: sum.run_seconds / count,
            batches_per_second: total(|times| times.batches_per_second),
            items_per_second: total(|times| times.items_per_second),
            limit: worst.limit,
            ..sum
        }
    }
}
