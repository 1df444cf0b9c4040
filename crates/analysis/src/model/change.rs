//! Changes to a job, and what each makes of a loader's model.

use super::fit::in_python;
use super::{Costs, Model};
use crate::thresholds::{FORKING, GIL_BESIDE_A_STEP, LAUNCH, ONE_BATCH, RECEIVING, SENDING};
use crate::usage::{Entry, Slot};
use crate::{Loader, ratio};

/// The part of an entry's time that a change removes. It is negative for one that adds.
pub(crate) type Cut<'a> = &'a dyn Fn(&Entry) -> f64;

/// One or several changes, made together.
#[derive(Clone, Copy, Default)]
pub(crate) struct Change<'a> {
    /// The loader whose settings change, by its index. Cuts and cores apply to all.
    pub loader: usize,
    pub workers: Option<usize>,
    pub cores: Option<f64>,
    pub cut: Option<Cut<'a>>,
    /// The cut is that loader's alone.
    pub cuts_one: bool,
    /// What is cut from the step goes to the workers instead.
    pub moves_to_workers: bool,
    pub persistent: bool,
    /// All epochs become one.
    pub endless: bool,
    pub unordered: bool,
    pub prefetch: Option<usize>,
    /// Every worker has data.
    pub resharded: bool,
    /// Worker threads become processes.
    pub processes: bool,
    /// The first worker is a thread of the trainer's process.
    pub in_thread: bool,
    /// Other programs leave the cores alone.
    pub undisturbed: bool,
    /// Each worker does its pools' work itself.
    pub no_pools: bool,
}

impl Change<'_> {
    /// `base` after the change. `doubt` multiplies what had to be assumed rather than measured.
    pub fn apply(&self, loader: &Loader, base: &Model, doubt: f64) -> Model {
        let mut model = base.clone();
        if let Some(cut) = self.cut.filter(|_| !self.cuts_one || loader.index == self.loader) {
            let entries = loader.usage.select(|_| true).map(|(entry, time)| (entry, time * cut(entry)));
            let removed = Costs::of(entries).zip(loader.fit.per_second, |total, each| total * each);
            model.costs = model.costs.zip(removed, |cost, removed| (cost - removed).max(0.0));
            model.gpu = model.gpu.relieved(removed.step_cpu + removed.step_blocked);
            let left = |slot: Slot, part: f64| {
                let all = loader
                    .usage
                    .select(|entry| entry.slot == slot)
                    .map(|(entry, time)| (time, time * cut(entry)));
                let (all, gone) = all.fold((0.0, 0.0), |sums, part| (sums.0 + part.0, sums.1 + part.1));
                ratio(part * all - gone, all - gone).clamp(0.0, 1.0)
            };
            model.sampler = (left(Slot::Serial, model.sampler.0), left(Slot::Turn, model.sampler.1));
            if self.moves_to_workers {
                model.costs.make_cpu += removed.step_cpu;
                model.costs.make_blocked += removed.step_blocked;
            }
        }
        model.cores = self.cores.unwrap_or(model.cores);
        model.serial_delay *= if self.undisturbed { 0.0 } else { (base.cores / model.cores).min(1.0) };
        if self.undisturbed || self.cores.is_some() {
            model.foreign = 0.0;
        }
        if self.no_pools {
            model.costs.make_cpu += std::mem::take(&mut model.costs.help_cpu);
            model.helper_width = 0.0;
        }
        if loader.index == self.loader {
            self.set(loader, &mut model, doubt);
        }
        model
    }

    fn set(&self, loader: &Loader, model: &mut Model, doubt: f64) {
        let with_data = loader.times.workers - loader.worker_use.exhausted;
        let wanted = self.workers.or(self.resharded.then_some(loader.times.workers));
        if let Some(wanted) = wanted {
            let workers = if loader.worker_use.exhausted > 0 && !self.resharded {
                wanted.min(with_data)
            } else {
                wanted
            };
            model.set_workers(loader, workers, if self.in_thread { 0.0 } else { doubt });
        }
        if self.in_thread {
            // A step that computes needs the GIL after each operation, so it stands still while the thread holds it.
            let (costs, held) = (&mut model.costs, (GIL_BESIDE_A_STEP * in_python(&loader.usage)).min(1.0));
            let in_the_way = (held * costs.make_cpu - costs.step_blocked.max(model.gpu.busy)).max(0.0);
            (costs.make_cpu, costs.serial_cpu) = (costs.make_cpu - in_the_way, costs.serial_cpu + in_the_way);
        }
        if self.persistent {
            model.drop_restarts();
        }
        model.prefetch = self.prefetch.unwrap_or(model.prefetch);
        if self.endless {
            // Chained epochs are still shuffled, and have their hooks. An iterator for each batch needed neither.
            if model.batches >= ONE_BATCH {
                model.drop_restarts();
                model.costs.stalls += (model.epochs - 1.0) * model.costs.turn_cpu;
            }
            if model.refill > 0.0 {
                model.refill_within_one_pass();
            }
            (model.batches, model.epochs) = (model.batches * model.epochs, 1.0);
            // What an iterator had fetched ahead when it was dropped is no longer thrown away.
            model.cold &= model.drained;
        }
        model.in_order &= !self.unordered;
        if self.processes {
            model.gil = None;
            model.costs.serial_cpu += doubt * RECEIVING / 2.0;
        }
    }
}

impl Model {
    fn set_workers(&mut self, loader: &Loader, workers: usize, doubt: f64) {
        let fixed = self.fixed_part_of_turns();
        let (before, costs) = (self.workers / loader.threads_each, &mut self.costs);
        let restarts = loader.worker_use.waves > 1 || before == 0;
        match (before, workers) {
            (0, 0) => {}
            (_, 0) => {
                costs.serial_cpu *= 1.0 - self.receiving;
                (costs.serial_blocked, costs.side_cpu, self.receiving, self.gil) = (0.0, 0.0, 0.0, None);
                self.in_turn = true;
                self.drop_restarts();
            }
            (0, _) => {
                self.receiving = ratio(doubt * RECEIVING, costs.serial_cpu + doubt * RECEIVING);
                costs.serial_cpu += doubt * RECEIVING;
                costs.side_cpu += doubt * SENDING;
                costs.turn_cpu += doubt * FORKING * workers as f64;
                self.launch = doubt * LAUNCH;
            }
            // The trainer forks and joins its workers one after another.
            _ if restarts => {
                let growth = workers as f64 / before as f64;
                costs.turn_cpu *= fixed + (1.0 - fixed) * growth;
                costs.turn_blocked *= growth.sqrt();
            }
            _ => {}
        }
        self.workers = workers * loader.threads_each;
        if let Some(gil) = self.gil.as_mut().filter(|_| !loader.worker_use.threads) {
            gil.locks = workers as f64;
        }
    }

    /// When epochs are joined, workers still refill for each of them, and only the queue hides that.
    fn refill_within_one_pass(&mut self) {
        let waits = self.steps_of_refill() - (self.prefetch * self.workers) as f64;
        self.costs.stalls += (self.epochs - 1.0) * waits.max(0.0) * self.solve().step;
        let more = std::mem::take(&mut self.refill) * self.workers as f64 / self.batches;
        self.costs = self.costs.scale_work(1.0 + more);
    }

    /// The sampler and the user's hooks cost the same, whatever the workers do.
    pub(crate) fn fixed_part_of_turns(&self) -> f64 {
        (self.sampler.1 + self.hooks).min(1.0)
    }

    /// Only that part of an epoch's turn is left when workers live on.
    fn drop_restarts(&mut self) {
        let turn = self.costs.turn_cpu + self.costs.turn_blocked;
        let left = self.fixed_part_of_turns();
        (self.costs.turn_cpu, self.costs.turn_blocked, self.launch) = (turn * left, 0.0, 0.0);
        (self.sampler.1, self.hooks) = (ratio(self.sampler.1, left), ratio(self.hooks, left));
    }
}
