//! Findings about how a loader is set up: its workers, its epochs, its order and its cores.

use std::collections::BTreeMap;

use feedscope_attribute::{GpuCall, Role, RowId, Setting, TimeKind};

use super::{Examination, Finding, Topic};
use crate::model::Change;
use crate::thresholds::{
    CLEARLY_MORE, DEEPER, LARGE, LEAST_GAIN, MOST, MOST_BATCHES, NOTABLE, ONE_BATCH, QUEUED_TENSORS,
    RECURRING, STRAY, WORTH_PROCESSES, WORTH_TRYING,
};
use crate::timeline::Activity;
use crate::usage::{Entry, Slot};
use crate::{Limit, ratio};

impl Examination<'_> {
    pub(super) fn in_the_structure(&self) -> Vec<Finding> {
        let deeper = self.queue().or_else(|| self.ordering()).filter(Finding::is_worthwhile);
        // More workers make the queue deeper too, which may be all that they gain.
        let workers =
            self.workers().filter(|more| deeper.as_ref().is_none_or(|deeper| more.clearly_beats(deeper)));
        let all = [workers, deeper, self.shards(), self.gil(), self.cpus(), self.pools()];
        all.into_iter().flatten().chain(self.epochs()).collect()
    }

    /// The share of the workers' working time that went on `activity`.
    fn making(&self, activity: Activity) -> f64 {
        let usage = &self.loader.usage;
        ratio(
            usage.total(|entry| entry.slot == Slot::Make && entry.activity == activity),
            usage.total(|entry| entry.slot == Slot::Make),
        )
    }

    fn workers(&self) -> Option<Finding> {
        let (loader, model) = (self.loader, &self.loader.fit.model);
        let handmade = model.workers == 0 && loader.kind.as_ref().is_none_or(|kind| kind.setting.is_none());
        if handmade || model.prefetch == 0 {
            let workers = loader.times.workers.max(1);
            let change = Change { workers: Some(workers), prefetch: Some(2), ..self.change() };
            let threaded = Change { in_thread: handmade, ..change };
            let overlapped = self.finding(Topic::NoPrefetch { workers }, self.lost_share(), &threaded);
            // One thread gains little where making a batch takes far longer than the step. But unlike
            // processes, it can compute with JAX.
            let (workers, most) = self.diagnosis.best_workers(&change);
            if handmade
                && loader.worker_use.in_runtime <= MOST
                && Some(most / WORTH_PROCESSES) > overlapped.speedup
            {
                return Some(self.worth(Topic::NoPrefetch { workers }, self.lost_share(), most));
            }
            if overlapped.is_worthwhile() {
                return Some(overlapped);
            }
        }
        // Workers run what is mapped. A native stage's own work stays on its one thread.
        let runs = |entry: &Entry| entry.slot == Slot::Make && entry.activity == Activity::Running;
        let in_stage =
            |entry: &Entry| entry.stack.is_some_and(|stack| self.attribution.is_native_stage(stack));
        if loader.owner.has_operators() && loader.usage.is_mostly(runs, in_stage) {
            return None;
        }
        // More workers that queue for a core would only take it from others.
        if loader.times.limit == Some(Limit::Cores)
            || self.making(Activity::Core) >= LARGE
            || model.foreign > 0.0
        {
            return None;
        }
        // Where epochs are short, the first workers may pay only if they are started once.
        let can_persist =
            loader.owner.framework.is_some_and(|it| it.typed(Setting::Persistent, "", None).is_some());
        let may_keep = model.workers == 0 && loader.times.epochs > 1 && can_persist;
        match self.best_count(false) {
            Some(sure) if sure.speedup.is_some() => Some(sure),
            unsure => may_keep.then(|| self.best_count(true)).flatten().or(unsure),
        }
    }

    /// The advice to have the best count of workers, if that is more than now.
    fn best_count(&self, persistent: bool) -> Option<Finding> {
        let (loader, change) = (self.loader, Change { persistent, ..self.change() });
        let (workers, _) = self.diagnosis.best_workers(&change);
        if workers <= loader.times.workers {
            return None;
        }
        let change = Change { workers: Some(workers), ..change };
        let finding = self.finding(Topic::TooFewWorkers { workers, persistent }, self.lost_share(), &change);
        // What workers will cost is a guess until there are some, so a gain is promised only if it holds at its worst.
        // Nor is it known what the dataset's GPU kernels will cost on a CPU, or its calls of JAX with NumPy.
        let holds = self.diagnosis.forecast(loader, &change).low > LEAST_GAIN;
        let is_rewritten = loader.worker_use.gpu_call == Some(GpuCall::Launch)
            || (loader.would_fork_a_runtime() && loader.worker_use.in_runtime > MOST);
        if holds && !is_rewritten {
            return Some(finding);
        }
        let is_worth_trying = loader.fit.model.workers == 0 && finding.speedup >= Some(WORTH_TRYING);
        is_worth_trying.then_some(Finding { speedup: None, max_gain: None, ..finding })
    }

    /// The most batches that each worker may be ahead, where it is known what they need. Each tensor that waits takes
    /// shared memory and an open file.
    fn deepest_queue(&self) -> Option<usize> {
        let (model, batch) = (&self.loader.fit.model, self.loader.contents.as_ref()?);
        let fit = |room: u64, each: u64| {
            Some(room.checked_div(each.saturating_mul(model.workers as u64))? as usize)
        };
        let in_memory = model.prefetch.saturating_add(fit(self.loader.room?.spare, batch.storage_bytes)?);
        Some(in_memory.min(fit(QUEUED_TENSORS, batch.arrays.max(1))?).max(model.prefetch))
    }

    /// As much of the `wanted` prefetching as is safe. Where that is not known, a few times today's.
    fn safe_prefetch(&self, wanted: usize) -> usize {
        wanted.min(self.deepest_queue().unwrap_or(DEEPER * self.loader.fit.model.prefetch))
    }

    fn queue(&self) -> Option<Finding> {
        let model = Some(&self.loader.fit.model).filter(|model| model.outruns_the_queue())?;
        self.loader.owner.framework?.typed(Setting::Prefetch, "", None)?;
        let (burst, prefetch) = (model.burst, model.burst.div_ceil(model.workers));
        let prefetch = prefetch.min(self.deepest_queue().unwrap_or(prefetch));
        let change = Change { prefetch: Some(prefetch), ..self.change() };
        (burst < MOST_BATCHES)
            .then(|| self.finding(Topic::ShortQueue { burst, prefetch }, self.lost_share(), &change))
    }

    fn shards(&self) -> Option<Finding> {
        let share = ratio(self.loader.worker_use.exhausted as f64, self.loader.times.workers as f64);
        (share > 0.0)
            .then(|| self.finding(Topic::TooFewShards, share, &Change { resharded: true, ..self.change() }))
    }

    fn gil(&self) -> Option<Finding> {
        let (loader, queued) = (self.loader, self.making(Activity::Gil));
        let holds_the_step = |entry: &Entry| entry.slot == Slot::Step && entry.activity == Activity::Gil;
        let from_step = ratio(loader.usage.total(holds_the_step), loader.times.run_seconds);
        let from_step = from_step.min(loader.times.contention_share.unwrap_or(0.0));
        let finding = if loader.fit.model.gil?.measured && queued >= LARGE {
            let topic = Topic::Gil { workers: loader.times.workers, in_step: false };
            self.finding(topic, queued, &Change { processes: true, ..self.change() })
        } else {
            (loader.worker_use.threads && from_step >= LARGE).then_some(())?;
            let cut = |entry: &Entry| f64::from(u8::from(holds_the_step(entry)));
            let change = Change { processes: true, cut: Some(&cut), ..self.change() };
            let (workers, speedup) = self.diagnosis.best_workers(&change);
            self.worth(Topic::Gil { workers: workers.max(1), in_step: true }, from_step, speedup)
        };
        let site = self.site(&|entry| entry.slot == Slot::Make && entry.activity == Activity::Running);
        Some(Finding { site, row: self.loader.worker_use.costliest, ..finding })
    }

    fn epochs(&self) -> Vec<Finding> {
        let (times, model) = (&self.loader.times, &self.loader.fit.model);
        let share = ratio(times.between_seconds(), times.run_seconds);
        if times.epochs < 2 || share < NOTABLE / 2.0 {
            return Vec::new();
        }
        let endless = Change { endless: true, ..self.change() };
        if model.batches < ONE_BATCH && times.epochs > RECURRING && times.batches_per_second.is_some() {
            let finding = self.finding(Topic::NewIterator, share, &endless);
            return vec![Finding {
                site: self.site(&|entry| matches!(entry.slot, Slot::Turn | Slot::Fill)),
                ..finding
            }];
        }
        // Where the sampler or a hook takes most of that time, its own finding says more.
        let turns = (model.costs.turn_cpu + model.costs.turn_blocked) * (model.epochs - 1.0);
        if model.workers == 0 || model.fixed_part_of_turns() * turns >= MOST * times.between_seconds() {
            return Vec::new();
        }
        let kept = (self.loader.worker_use.waves > 1).then(|| {
            self.finding(Topic::WorkerRestarts, share, &Change { persistent: true, ..self.change() })
        });
        let needed = (model.steps_of_refill() / model.workers as f64).ceil() as usize;
        let prefetch = Some(self.safe_prefetch(needed)).filter(|prefetch| *prefetch > model.prefetch);
        let topic = Topic::ShortEpochs { batches: model.batches, prefetch };
        let one = self.finding(topic, share, &Change { prefetch, ..endless });
        let kept_gain = kept.as_ref().and_then(|kept| kept.speedup).unwrap_or(1.0);
        kept.into_iter()
            .chain(Some(one).filter(|one| one.speedup >= Some(CLEARLY_MORE * kept_gain)))
            .collect()
    }

    fn ordering(&self) -> Option<Finding> {
        let (model, idle) = (&self.loader.fit.model, 1.0 - self.loader.worker_use.busy);
        (model.in_turn && model.in_order && model.workers > 0 && idle >= NOTABLE && model.is_uneven())
            .then_some(())?;
        // A PyTorch that has no such setting refuses the argument.
        let unordered = model.workers > 1
            && self.loader.settings.as_ref().is_some_and(|settings| settings.in_order.is_some());
        let cure = |unordered: bool, times: usize| {
            let prefetch = self.safe_prefetch(times * model.prefetch);
            let change = Change { unordered, prefetch: (!unordered).then_some(prefetch), ..self.change() };
            self.finding(Topic::OrderedDelivery { unordered, prefetch }, idle, &change)
        };
        let cures = [cure(unordered, DEEPER), cure(false, DEEPER), cure(false, DEEPER * DEEPER)];
        cures.into_iter().reduce(|best, next| if next.clearly_beats(&best) { next } else { best })
    }

    fn cpus(&self) -> Option<Finding> {
        let (cpus, queued) = (&self.loader.cpus, self.making(Activity::Core));
        let (usable, cores) = (cpus.usable()?, cpus.of_machine()?);
        // Wider limits help only once the job fills those that it has.
        if usable < cores
            && self.loader.fit.model.foreign == 0.0
            && (queued >= LARGE || cpus.throttled >= NOTABLE)
        {
            return Some(self.finding(
                Topic::LimitedCpus { cores },
                queued,
                &Change { cores: Some(cores), ..self.change() },
            ));
        }
        let used = ratio(
            self.loader.usage.total(|entry| entry.activity == Activity::Running),
            self.loader.times.run_seconds,
        );
        // Workers that start in a burst queue for a moment on an idle machine too.
        let crowded = cpus.idle.is_none_or(|idle| idle < usable - used - LARGE * usable);
        (self.loader.fit.model.foreign > 0.0 && queued >= LARGE && crowded).then(|| {
            self.finding(Topic::BusyMachine { used }, queued, &Change { undisturbed: true, ..self.change() })
        })
    }

    fn pools(&self) -> Option<Finding> {
        let (usage, seconds) = (&self.loader.usage, self.loader.times.run_seconds);
        let running = |entry: &Entry| entry.activity == Activity::Running;
        let spins = |entry: &Entry| {
            running(entry)
                && entry.kind == TimeKind::Spin
                && (entry.slot != Slot::Step || entry.row == RowId::MODEL)
        };
        let (cpu, queued) = (usage.total(running), usage.total(|entry| entry.activity == Activity::Core));
        let pooled = usage.total(|entry| running(entry) && entry.slot == Slot::Help)
            + usage.total(|entry| spins(entry) && entry.slot != Slot::Help);
        if self.loader.fit.model.workers == 0
            || pooled < NOTABLE * cpu
            || (cpu + queued) / seconds <= CLEARLY_MORE * self.loader.cpus.usable()?
        {
            return None;
        }
        let mut pools = BTreeMap::new();
        for pool in self.diagnosis.pools.iter().filter(|pool| pool.cpu_seconds >= STRAY * cpu) {
            let beside_workers =
                |(id, role): (_, &Role)| role.name() == pool.name && self.attribution.serves[id].is_some();
            if self.attribution.roles.iter().any(beside_workers) {
                pools.insert(pool.name.clone(), self.attribution.pool_setting(&pool.name).map(str::to_owned));
            }
        }
        let topic = Topic::CompetingPools {
            pools: pools.into_iter().collect(),
            spinning: ratio(usage.total(spins), cpu),
        };
        let cut = |entry: &Entry| f64::from(u8::from(spins(entry)));
        let finding = self.finding(
            topic,
            ratio(pooled, cpu),
            &Change { cut: Some(&cut), no_pools: true, ..self.change() },
        );
        Some(Finding { site: self.site(&|entry| entry.slot == Slot::Help), ..finding })
    }
}
