//! Changes the model and solves it again.

use feedscope_attribute::RowId;

use crate::model::{Change, Model, spread_sizes};
use crate::thresholds::{
    ANY_GAIN, CONTENTION, CROWDING, EXTREMES, FEW, HIDDEN_UNEVENNESS, LARGE, LEEWAY, LEEWAY_PER_DOUBLING,
    LESS_GIL, MAY_LOSE, MISFIT, MOST, MOST_RANKS, PER_DOUBLING, SHORTEST_RUN, WORKER_COUNTS,
};
use crate::timeline::Activity;
use crate::usage::{Entry, Slot};
use crate::{Diagnosis, Limit, Loader, Trainer, length, ratio};

/// A change that a user asks about.
#[derive(Debug, Clone, Default)]
pub struct WhatIf {
    /// The loader that `workers` and `persistent` are about, by name. Else the one that loses the most time.
    pub loader: Option<String>,
    /// Its new number of workers.
    pub workers: Option<usize>,
    /// Whether its workers outlive an epoch.
    pub persistent: bool,
    /// The CPUs of each trainer with its workers.
    pub cores: Option<f64>,
    /// Rows, each with what its cost is multiplied by.
    pub scales: Vec<(RowId, f64)>,
}

/// What a change would do.
#[derive(Debug, Clone, PartialEq)]
pub struct Prediction {
    /// New throughput over old.
    pub speedup: f64,
    /// The least that is to be expected.
    pub low: f64,
    /// The most.
    pub high: f64,
    /// What would limit the job then.
    pub limit: Limit,
    /// The share of its time that the trainer would still lose to input.
    pub lost_share: f64,
    /// What had to be taken for granted.
    pub assumes: Vec<Assumption>,
}

/// Something that a prediction takes for granted.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Assumption {
    /// The step and each batch cost what they did.
    SameCosts,
    /// The trainer and its workers have so many CPUs.
    Cores(f64),
    /// A second hyperthread adds this much to a core.
    Hyperthreads(f64),
    /// Storage answers as quickly to more readers.
    StorageScales,
    /// Passing a batch between processes costs little. The recording has no workers to tell.
    CheapTransfer,
    /// Only so many workers have data.
    Shards(usize),
    /// Worker threads hold the GIL for this part of their CPU time.
    Gil(f64),
    /// Other programs go on taking CPUs.
    Disturbed,
    /// The GPU's kernels take as long as they did, which was this share of the time.
    Gpu(f64),
    /// Ranks keep in step, and all are changed alike.
    InStep,
    /// Batches could not be counted, so the start of an epoch is left out.
    Uncounted,
}

/// Why a recording cannot answer.
#[derive(Debug, Clone, PartialEq)]
pub enum Refusal {
    /// No trainer was seen with a loader.
    NoLoader,
    /// It has no loader of the name that was given.
    UnknownLoader,
    /// It holds too few seconds of training.
    TooShort(f64),
    /// It has traced times, but no CPU time to share among cores.
    NoCosts,
    /// The model misses the job's time by this share.
    Misfit(f64),
    /// The row took no time between the first batch and the last.
    IdleRow(RowId),
    /// The workers were not started more than once.
    NoRestarts,
    /// There are no workers to keep.
    NoWorkers,
}

/// Throughput over worker counts.
#[derive(Debug, Clone, PartialEq)]
pub struct Curve {
    /// Counts in rising order, the present one among them.
    pub points: Vec<(usize, Prediction)>,
    /// The smallest count that feeds the trainer, if one does.
    pub feeds: Option<usize>,
    /// The smallest count that gains nearly all that workers can.
    pub best: usize,
    /// The speedup if input were free.
    pub ceiling: f64,
}

impl Diagnosis {
    /// The loader called `name`, or else the one to which the worst fed trainer loses the most.
    pub fn loader(&self, name: Option<&str>) -> Result<&Loader, Refusal> {
        let trainer = self.trainers.first().ok_or(Refusal::NoLoader)?;
        match name {
            Some(name) => {
                trainer.loaders.iter().find(|loader| loader.name == name).ok_or(Refusal::UnknownLoader)
            }
            None => Ok(trainer.worst_loader()),
        }
    }

    /// The same, if its model can be trusted with a change.
    pub(crate) fn modelled(&self, name: Option<&str>) -> Result<&Loader, Refusal> {
        let loader = self.loader(name)?;
        let (times, unexplained) = (&loader.times, loader.times.unexplained_share.unwrap_or(0.0));
        // Without a count, one wait that takes most of the run would pass for the cost of many batches.
        let longest = self.trainers[0].stalls.first().map_or(0.0, |stall| length(&stall.span));
        let is_stuck = times.batches.is_none() && longest > MOST * self.trainers[0].times.run_seconds;
        let is_stuck = is_stuck || times.batches_per_second == Some(0.0);
        match () {
            _ if loader.usage.0.iter().all(|(entry, _)| entry.stack.is_none()) => Err(Refusal::NoCosts),
            _ if is_stuck
                || times.run_seconds < SHORTEST_RUN
                || loader.fit.model.steps() + 1.0 < FEW as f64 =>
            {
                Err(Refusal::TooShort(times.run_seconds))
            }
            _ if loader.fit.misfit.abs().max(unexplained) > MISFIT => {
                Err(Refusal::Misfit(loader.fit.misfit.abs().max(unexplained)))
            }
            _ => Ok(loader),
        }
    }

    /// What `what_if` would do.
    pub fn predict(&self, what_if: &WhatIf) -> Result<Prediction, Refusal> {
        let loader = self.modelled(what_if.loader.as_deref())?;
        let has_time = |row: RowId| {
            self.in_step()
                .flat_map(|trainer| &trainer.loaders)
                .any(|loader| loader.usage.total(|entry| entry.row == row) > 0.0)
        };
        if let Some((row, _)) = what_if.scales.iter().find(|(row, _)| !has_time(*row)) {
            return Err(Refusal::IdleRow(*row));
        }
        if what_if.persistent && what_if.workers.unwrap_or(loader.times.workers) == 0 {
            return Err(Refusal::NoWorkers);
        }
        if what_if.persistent
            && (loader.times.epochs < 2 || (loader.worker_use.waves < 2 && loader.times.workers > 0))
        {
            return Err(Refusal::NoRestarts);
        }
        Ok(self.forecast_of(loader, what_if))
    }

    /// The same for a `loader` and a change that are known to be fit for it.
    pub(crate) fn forecast_of(&self, loader: &Loader, what_if: &WhatIf) -> Prediction {
        let cut = |entry: &Entry| {
            1.0 - what_if
                .scales
                .iter()
                .filter(|(row, _)| *row == entry.row)
                .map(|(_, factor)| factor)
                .product::<f64>()
        };
        let WhatIf { workers, cores, persistent, .. } = *what_if;
        let cut = Some(&cut as &dyn Fn(&Entry) -> f64).filter(|_| !what_if.scales.is_empty());
        self.forecast(
            loader,
            &Change { loader: loader.index, workers, cores, persistent, cut, ..Change::default() },
        )
    }

    /// What each number of workers would do for the loader called `name`.
    pub fn curve(&self, name: Option<&str>) -> Result<Curve, Refusal> {
        let loader = self.modelled(name)?;
        let (now, change) = (loader.times.workers, Change { loader: loader.index, ..Change::default() });
        let with = |workers: usize| self.forecast(loader, &Change { workers: Some(workers), ..change });
        let best = self.best_workers(&change).0;
        let is_fed = |workers: usize| {
            let changed = Change { workers: Some(workers), ..change }.apply(loader, &loader.fit.model, 1.0);
            matches!(changed.limit(None), Limit::Trainer | Limit::Gpu)
        };
        let feeds = least_that(is_fed, [best, 2 * best, now].into_iter().find(|&count| is_fed(count)));
        let last = best.max(now).max(feeds.unwrap_or(0));
        let beyond = WORKER_COUNTS.into_iter().filter(|&count| count > last).take(2);
        let mut counts: Vec<_> = WORKER_COUNTS
            .into_iter()
            .filter(|&count| count < last)
            .chain(beyond)
            .chain([now, best])
            .chain(feeds)
            .collect();
        counts.sort_unstable();
        counts.dedup();
        let own = |trainer: &Trainer| {
            trainer.times.run_seconds * (1.0 - trainer.times.held_share()) - self.waiting_for_peers(trainer)
        };
        let ceiling = self
            .in_step()
            .map(|trainer| trainer.times.run_seconds / own(trainer).max(1e-3 * trainer.times.run_seconds))
            .fold(f64::INFINITY, f64::min);
        Ok(Curve {
            points: counts.into_iter().map(|count| (count, with(count))).collect(),
            feeds,
            best,
            ceiling,
        })
    }

    /// The least number of workers that gains nearly the most and fits in memory, together with `change`, and that gain.
    pub(crate) fn best_workers(&self, change: &Change) -> (usize, f64) {
        let gain = |workers: usize| self.speedup(&Change { workers: Some(workers), ..*change });
        let loaders = || {
            let all = self.trainers.iter().flat_map(|trainer| &trainer.loaders);
            all.filter(|loader| loader.index == change.loader)
        };
        let changed: Vec<_> = loaders().map(|loader| change.apply(loader, &loader.fit.model, 1.0)).collect();
        let has_cores = |count: &usize| {
            changed.iter().any(|Model { costs, cores, .. }| {
                *count as f64 * ratio(costs.make_cpu, costs.make_cpu + costs.make_blocked)
                    <= CROWDING * cores.max(1.0)
            })
        };
        let (mut top, mut most) = (0, gain(0));
        for count in WORKER_COUNTS.into_iter().skip(1).take_while(has_cores) {
            let gain = gain(count);
            if gain > ANY_GAIN * most {
                (top, most) = (count, gain);
            } else if count > 2 * top.max(2) {
                break;
            }
        }
        let may_lose =
            |count: usize| (PER_DOUBLING * (top as f64 / count as f64).log2()).clamp(MAY_LOSE.0, MAY_LOSE.1);
        let least =
            least_that(|count| gain(count) >= (1.0 - may_lose(count)) * most, Some(top)).unwrap_or(top);
        let least = loaders().filter_map(|loader| Some(loader.room?.workers)).fold(least, usize::min);
        (least, gain(least))
    }

    /// The trainers that set the job's pace.
    pub(crate) fn in_step(&self) -> impl Iterator<Item = &Trainer> {
        let distributed = self.trainers.iter().all(|trainer| trainer.rank.is_some());
        self.trainers.iter().take(if distributed { MOST_RANKS } else { 1 })
    }

    fn waiting_for_peers(&self, trainer: &Trainer) -> f64 {
        if self.in_step().count() > 1 { crate::ranks::synchronising(trainer) } else { 0.0 }
    }

    /// New throughput over old, by the model as it was fitted.
    pub(crate) fn speedup(&self, change: &Change) -> f64 {
        self.speedup_with(change, 1.0, &|_, model| model.clone())
    }

    /// The same with each model varied by `vary`, and with `doubt` times the costs that are assumed.
    fn speedup_with(&self, change: &Change, doubt: f64, vary: &dyn Fn(&Loader, &Model) -> Model) -> f64 {
        let several = self.in_step().count() > 1;
        // Before and after the change: the longest time of any rank, and the most and the sum that they lose.
        let mut job = [(0.0f64, 0.0f64, 0.0); 2];
        for trainer in self.in_step() {
            // Each turn's time, and by how much the change lengthens it.
            let mut lost = [0.0; 2];
            let mut turns = std::collections::BTreeMap::<usize, (f64, f64)>::new();
            for loader in &trainer.loaders {
                let mut base = vary(loader, &loader.fit.model);
                let scale = ratio(loader.times.run_seconds, base.solve().total);
                if let Some(gpu) = trainer.gpu.as_ref().filter(|_| several) {
                    base.leave_peers(gpu.peers * loader.times.run_seconds / base.steps());
                } else if several {
                    // Waiting for the slowest rank is no cost of this one.
                    let waited = loader.usage.total(crate::ranks::is_synchronising)
                        * loader.fit.per_second.step_blocked;
                    base.costs.step_blocked = (base.costs.step_blocked - waited).max(0.0);
                }
                let changed = change.apply(loader, &base, doubt);
                let times = [&base, &changed].map(|model| model.solve().total * scale);
                if several {
                    lost =
                        [lost[0] + times[0] * base.lost_share(), lost[1] + times[1] * changed.lost_share()];
                }
                // Loaders that are asked together each have the whole turn in their model, with the other's
                // part as step. Adding their changes would count a cheaper step twice.
                let (turn, change) =
                    (turns.entry(loader.turn).or_insert((times[0], 0.0)), times[1] - times[0]);
                turn.1 = if change.abs() > turn.1.abs() { change } else { turn.1 };
            }
            let (old, new) =
                turns.values().fold((0.0, 0.0), |sums, turn| (sums.0 + turn.0, sums.1 + turn.0 + turn.1));
            for ((longest, most, sum), (time, lost)) in job.iter_mut().zip([old, new].into_iter().zip(lost)) {
                (*longest, *most, *sum) = (longest.max(time), most.max(lost), *sum + lost);
            }
        }
        // Ranks that wait at different times lose a part of each other's waits too, which is taken to stay the same.
        let (_, most, sum) = job[0];
        let apart = ratio((self.amplification() - 1.0) * most, sum - most);
        let [before, after] = job.map(|(longest, most, sum)| longest + apart * (sum - most));
        if after > 0.0 { (before / after).min(1e4) } else { 1.0 }
    }

    /// The speedup with its range, which comes from solving again with what is uncertain at its extremes.
    pub(crate) fn forecast(&self, loader: &Loader, change: &Change) -> Prediction {
        let speedup = self.speedup(change);
        let mut all = vec![speedup];
        for (factor, doubt) in EXTREMES {
            all.push(self.speedup_with(change, doubt, &|loader, model| Model {
                sizes: loader.fit.unevenness.map_or_else(
                    || model.sizes.clone(),
                    |spread| spread_sizes(factor * spread + (factor - 1.0).max(0.0) * HIDDEN_UNEVENNESS),
                ),
                ..model.clone()
            }));
            all.push(self.speedup_with(change, 1.0, &|_, model| {
                let held = |held: f64| if factor < 1.0 { LESS_GIL * held } else { held.midpoint(1.0) };
                let gil = model.gil.map(|gil| crate::model::Gil {
                    held: if gil.measured { gil.held } else { held(gil.held) },
                    ..gil
                });
                Model { sibling_yield: model.sibling_yield * factor * factor, gil, ..model.clone() }
            }));
            if let Some(cut) = change.cut {
                let error = (factor - 1.0).signum() * sampling_error(loader, cut);
                all.push(self.speedup(&Change { cut: Some(&|entry| cut(entry) * (1.0 + error)), ..*change }));
            }
        }
        // Cores share caches and memory, and a virtual machine may hide that they are hyperthreads.
        all.push(
            self.speedup_with(change, 1.0, &|_, model| Model { contention: CONTENTION, ..model.clone() }),
        );
        let changed = change.apply(loader, &loader.fit.model, 1.0);
        let same = changed == loader.fit.model && speedup == 1.0;
        let leeway = if same {
            1.0
        } else {
            1.0 + LEEWAY + LEEWAY_PER_DOUBLING * speedup.log2().abs() + loader.fit.misfit.abs()
        };
        let (low, high) =
            all.iter().fold((speedup, speedup), |(low, high), &one| (low.min(one), high.max(one)));
        let lost_share =
            anchored(changed.lost_share(), loader.fit.model.lost_share(), loader.times.starved_share());
        let assumes = self.assumptions(loader, change, &changed);
        Prediction {
            speedup,
            low: low / leeway,
            high: high * leeway,
            limit: changed.limit(Some(lost_share)),
            lost_share,
            assumes,
        }
    }

    fn assumptions(&self, loader: &Loader, change: &Change, changed: &Model) -> Vec<Assumption> {
        let base = &loader.fit.model;
        let more = change.workers.is_some_and(|workers| workers > loader.times.workers);
        let with_data = loader.times.workers - loader.worker_use.exhausted;
        [
            (true, Assumption::SameCosts),
            (loader.cpus.usable().or(change.cores).is_some(), Assumption::Cores(changed.cores)),
            (changed.siblings > 1.0, Assumption::Hyperthreads(changed.sibling_yield)),
            (more && base.costs.make_blocked > LARGE * base.costs.make_cpu, Assumption::StorageScales),
            (more && base.workers == 0, Assumption::CheapTransfer),
            (loader.worker_use.exhausted > 0, Assumption::Shards(with_data)),
            (changed.gil.is_some(), Assumption::Gil(changed.gil.map_or(0.0, |gil| gil.held))),
            (changed.foreign > 0.0, Assumption::Disturbed),
            (loader.gpu.is_some(), Assumption::Gpu(loader.gpu.map_or(0.0, |gpu| gpu.busy))),
            (self.in_step().count() > 1, Assumption::InStep),
            (loader.times.batches_per_second.is_none(), Assumption::Uncounted),
        ]
        .into_iter()
        .filter_map(|(holds, assumption)| holds.then_some(assumption))
        .collect()
    }
}

/// Corrects a share that the model gives, where it gives `modelled` for a job that was `measured`. None and all
/// stay as they are. Without this, the model's own error would look like an effect of the change.
fn anchored(share: f64, modelled: f64, measured: f64) -> f64 {
    if share < modelled {
        measured * share / modelled
    } else {
        measured + (1.0 - measured) * ratio(share - modelled, 1.0 - modelled)
    }
}

/// The least count that passes `test`, given one that does. More workers are taken never to fail it.
fn least_that(test: impl Fn(usize) -> bool, passing: Option<usize>) -> Option<usize> {
    let counts: Vec<_> = (0..passing?).collect();
    Some(counts.partition_point(|&count| !test(count)))
}

/// Twice the relative standard error of the time that `cut` touches, at a hundred samples a second.
fn sampling_error(loader: &Loader, cut: &dyn Fn(&Entry) -> f64) -> f64 {
    let counts = |entry: &Entry| {
        entry.is_loading() || (entry.slot == Slot::Step && entry.activity == Activity::Running)
    };
    let (part, whole) =
        (loader.usage.total(|entry| counts(entry) && cut(entry) != 0.0), loader.usage.total(counts));
    (2.0 * ratio(1.0 - ratio(part, whole), 100.0 * part).sqrt()).min(MOST)
}
