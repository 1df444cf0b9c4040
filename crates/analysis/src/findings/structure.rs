//! Findings about how a loader is set up: its workers, its epochs, its order and its cores.

use std::collections::BTreeMap;

use feedscope_attribute::{Role, TimeKind};

use super::{Examination, Finding, Topic};
use crate::ledger::{Activity, Entry, Slot};
use crate::model::Change;
use crate::ratio;

/// Waiting or overhead of this share is a sign of its cause.
const LARGE: f64 = 0.25;
const NOTABLE: f64 = 0.10;

impl Examination<'_> {
    pub(super) fn in_the_structure(&self) -> Vec<Finding> {
        let all = [self.workers(), self.shards(), self.gil(), self.ordering(), self.cpus(), self.pools()];
        all.into_iter().flatten().chain(self.epochs()).collect()
    }

    /// The share of the workers' working time that went on `activity`.
    fn making(&self, activity: Activity) -> f64 {
        let ledger = &self.loader.ledger;
        ratio(
            ledger.total(|it| it.slot == Slot::Make && it.activity == activity),
            ledger.total(|it| it.slot == Slot::Make),
        )
    }

    fn workers(&self) -> Option<Finding> {
        let (loader, model) = (self.loader, &self.loader.fit.model);
        // One long stall says nothing of how batches usually come.
        let mut stalls = self.diagnosis.trainers.iter().flat_map(|it| &it.stalls);
        if stalls.any(|it| it.stands_out && crate::length(&it.span) > 0.75 * loader.times.run_seconds) {
            return None;
        }
        let handmade = model.workers == 0 && loader.kind.as_ref().is_none_or(|kind| kind.setting.is_none());
        if handmade || model.prefetch == 0 {
            let workers = loader.times.workers.max(1);
            let change = Change { workers: Some(workers), prefetch: Some(2), ..self.change() };
            let overlapped = self.finding(Topic::NoPrefetch { workers }, self.lost_share(), &change);
            // One thread gains little where making a batch takes far longer than the step.
            let (workers, most) = self.diagnosis.best_workers(&change);
            if handmade && Some(most / 1.2) > overlapped.speedup {
                return Some(self.worth(Topic::NoPrefetch { workers }, self.lost_share(), most));
            }
            if overlapped.is_worthwhile() {
                return Some(overlapped);
            }
        }
        // More workers that queue for a core would only take it from others.
        if self.making(Activity::Core) >= LARGE || model.foreign > 0.0 {
            return None;
        }
        let (workers, _) = self.diagnosis.best_workers(&self.change());
        let change = Change { workers: Some(workers), ..self.change() };
        // What workers will cost is a guess until there are some, so the gain must hold at its worst.
        let holds = self.diagnosis.forecast(loader, &change).low > 1.02;
        (workers > loader.times.workers && holds)
            .then(|| self.finding(Topic::TooFewWorkers { workers }, self.lost_share(), &change))
    }

    fn shards(&self) -> Option<Finding> {
        let share = ratio(self.loader.workforce.exhausted as f64, self.loader.times.workers as f64);
        (share > 0.0)
            .then(|| self.finding(Topic::TooFewShards, share, &Change { resharded: true, ..self.change() }))
    }

    fn gil(&self) -> Option<Finding> {
        let share = self.making(Activity::Gil);
        self.loader.fit.model.gil.filter(|gil| gil.measured && share >= LARGE)?;
        let finding = self.finding(Topic::Gil, share, &Change { processes: true, ..self.change() });
        let site = self.site(&|it| it.slot == Slot::Make && it.activity == Activity::Running);
        Some(Finding { site, row: self.loader.workforce.costliest, ..finding })
    }

    fn epochs(&self) -> Vec<Finding> {
        let (times, model) = (&self.loader.times, &self.loader.fit.model);
        let share = ratio(times.between_seconds(), times.run_seconds);
        if times.epochs < 2 || share < NOTABLE / 2.0 {
            return Vec::new();
        }
        let endless = Change { endless: true, ..self.change() };
        if model.batches < 1.5 && times.epochs > 3 && times.batches_per_second.is_some() {
            let finding = self.finding(Topic::NewIterator, share, &endless);
            return vec![Finding {
                site: self.site(&|it| matches!(it.slot, Slot::Turn | Slot::Fill)),
                ..finding
            }];
        }
        // What the sampler costs at each start, no setting of the workers removes.
        let sampling =
            model.sampler.1 * (model.costs.turn_cpu + model.costs.turn_blocked) * (model.epochs - 1.0);
        if model.workers == 0 || sampling >= 0.5 * times.between_seconds() {
            return Vec::new();
        }
        let kept = (self.loader.workforce.waves > 1).then(|| {
            self.finding(Topic::WorkerRestarts, share, &Change { persistent: true, ..self.change() })
        });
        let one = self.finding(Topic::ShortEpochs { batches: model.batches }, share, &endless);
        let kept_gain = kept.as_ref().and_then(|it| it.speedup).unwrap_or(1.0);
        kept.into_iter().chain(Some(one).filter(|it| it.speedup >= Some(1.1 * kept_gain))).collect()
    }

    fn ordering(&self) -> Option<Finding> {
        let (model, idle) = (&self.loader.fit.model, 1.0 - self.loader.workforce.busy);
        if !(model.in_turn
            && model.in_order
            && model.workers > 1
            && idle >= NOTABLE
            && self.loader.fit.unevenness >= Some(0.3))
        {
            return None;
        }
        // A PyTorch that has no such setting refuses the argument.
        let unordered = self.loader.settings.as_ref().is_some_and(|it| it.in_order.is_some());
        let prefetch = 4 * model.prefetch;
        let change = Change { unordered, prefetch: (!unordered).then_some(prefetch), ..self.change() };
        Some(self.finding(Topic::OrderedDelivery { unordered, prefetch }, idle, &change))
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
            self.loader.ledger.total(|it| it.activity == Activity::Running),
            self.loader.times.run_seconds,
        );
        // Workers that start in a burst queue for a moment on an idle machine too.
        let crowded = cpus.idle.is_none_or(|idle| idle < usable - used - LARGE * usable);
        (self.loader.fit.model.foreign > 0.0 && queued >= LARGE && crowded).then(|| {
            self.finding(Topic::BusyMachine { used }, queued, &Change { undisturbed: true, ..self.change() })
        })
    }

    fn pools(&self) -> Option<Finding> {
        let (ledger, seconds) = (&self.loader.ledger, self.loader.times.run_seconds);
        let running = |it: &Entry| it.activity == Activity::Running;
        let spins = |it: &Entry| running(it) && it.kind == TimeKind::Spin && it.slot != Slot::Step;
        let (cpu, queued) = (ledger.total(running), ledger.total(|it| it.activity == Activity::Core));
        let pooled = ledger.total(|it| running(it) && it.slot == Slot::Help)
            + ledger.total(|it| spins(it) && it.slot == Slot::Side);
        if self.loader.fit.model.workers == 0
            || pooled < NOTABLE * cpu
            || (cpu + queued) / seconds <= 1.1 * self.loader.cpus.usable()?
        {
            return None;
        }
        let mut pools = BTreeMap::new();
        for pool in self.diagnosis.pools.iter().filter(|pool| pool.cpu_seconds >= 0.02 * cpu) {
            let beside_workers =
                |(id, role): (_, &Role)| role.name() == pool.name && self.attribution.serves[id].is_some();
            if self.attribution.roles.iter().any(beside_workers) {
                pools.insert(pool.name.clone(), self.attribution.pool_setting(&pool.name).map(str::to_owned));
            }
        }
        let topic = Topic::CompetingPools {
            pools: pools.into_iter().collect(),
            spinning: ratio(ledger.total(spins), cpu),
        };
        let cut = |it: &Entry| f64::from(u8::from(spins(it)));
        let finding = self.finding(
            topic,
            ratio(pooled, cpu),
            &Change { cut: Some(&cut), no_pools: true, ..self.change() },
        );
        Some(Finding { site: self.site(&|it| it.slot == Slot::Help), ..finding })
    }
}
