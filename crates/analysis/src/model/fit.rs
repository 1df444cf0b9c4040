//! Fits the model to what a recording shows.
//!
//! Costs are measured. What cannot be, such as how uneven batches are, is chosen so that the model takes
//! as long as the job did.

use feedscope_attribute::{Attribution, Row, RowId, TimeKind, Traits};

use super::solver::Outcome;
use super::{Costs, Gil, Model, spread_sizes};
use crate::thresholds::{
    CROWDED, EVEN, GIL_BEYOND_BYTECODE, GIL_QUEUE, HANDING_OUT, LARGE, MANY_CORES, MOST, MOST_BATCHES,
    NOTABLE, SIBLING_YIELD, UNCOUNTED_BATCHES, UNEVENNESS, WAITS_AT_ALL, WORK_FACTOR,
};
use crate::timeline::Activity;
use crate::usage::{Entry, Slot, Usage};
use crate::workers::Workers;
use crate::{Cpus, Settings, ratio};

/// One loader's measurements.
pub(crate) struct Observed<'a> {
    pub attribution: &'a Attribution,
    pub usage: &'a Usage,
    pub threads: &'a Workers,
    pub cpus: &'a Cpus,
    pub settings: Option<&'a Settings>,
    /// The workers that had data.
    pub workers: usize,
    /// How many batches the trainer takes in a row.
    pub burst: usize,
    /// The trainer's time in the loader's turn.
    pub seconds: f64,
    /// The parts of it in which threads that it hands its steps to worked, and that it lost to input.
    pub device: f64,
    pub lost: f64,
    /// The part of the workers' work that they did while the trainer was not waiting for it.
    pub ahead: f64,
    /// The share of them that worked while it was.
    pub busy: f64,
    /// Whether they were seen to work beside the threads that it hands its steps to.
    pub overlaps_device: bool,
    /// The seconds for which the workers of a stream made items between its epochs.
    pub filling: f64,
    /// The seconds that the user's own hooks took between epochs.
    pub hooks: f64,
    pub wait_share: f64,
    pub epochs: usize,
    /// In all epochs, if they could be counted.
    pub batches: Option<f64>,
    /// The seconds since the batch before, and those that the trainer waited, for each batch that was timed.
    pub intervals: &'a [(f64, f64)],
    pub cold: bool,
    pub drained: bool,
}

/// A fitted model, and what turns the usage's seconds into its costs.
#[derive(Debug, Clone)]
pub(crate) struct Fit {
    pub model: Model,
    pub per_second: Costs,
    /// The spread of batches' costs, where that was fitted.
    pub unevenness: Option<f64>,
    /// How many batches' work the usage holds.
    pub made: f64,
    /// The part of the job's time by which the model is still off.
    pub misfit: f64,
    /// The share of the workers that really worked while the trainer waited.
    pub busy: f64,
}

/// The value in `range` at which the rising function `of` comes nearest to `target`.
fn solve_for(range: (f64, f64), target: f64, of: impl Fn(f64) -> f64) -> f64 {
    let (low, high) = (0..9).fold(range, |(low, high), _| {
        let middle = low.midpoint(high);
        if of(middle) < target { (middle, high) } else { (low, middle) }
    });
    low.midpoint(high)
}

/// The part of the CPU time for making batches that surely needs the GIL.
pub(super) fn in_python(usage: &Usage) -> f64 {
    let makes = |entry: &Entry| entry.slot == Slot::Make && entry.activity == Activity::Running;
    let needs_it = |entry: &Entry| makes(entry) && matches!(entry.kind, TimeKind::Interpreter | TimeKind::Gc);
    ratio(usage.total(needs_it), usage.total(makes))
}

pub(crate) fn fit(seen: &Observed) -> Fit {
    let (mut model, mut per_second) = seen.measured();
    let totals = Costs::of(seen.usage.select(|_| true));
    let with_work =
        |model: &Model, factor: f64| Model { costs: model.costs.scale_work(factor), ..model.clone() };
    let stalled = seen.usage.total(|entry| matches!(entry.slot, Slot::Wait | Slot::Fill));
    let starved = model.workers > 0 && stalled >= WAITS_AT_ALL * seen.seconds;

    // Workers run ahead, so the work between the first batch and the last is not that of as many batches.
    let (mut made, mut unevenness) = (model.steps(), None);
    let mut count_work = |model: &mut Model, per_second: &mut Costs| {
        let now = model.solve().made.max(0.5);
        *per_second = per_second.scale_work(made / now);
        (model.costs, made) = (totals.zip(*per_second, |total, each| total * each), now);
    };
    count_work(&mut model, &mut per_second);
    if model.epochs > 1.0 && model.workers > 0 {
        let (turns, Outcome { fill: first, made, .. }) = (model.epochs - 1.0, model.solve());
        let fill = seen.usage.total(|entry| entry.slot == Slot::Fill) / turns;
        // A stream may make many items before it gives the first. That work is then no part of the usual batch.
        let (starts, each) = (turns * model.workers as f64, model.pace(model.workers, false).batch);
        let refilling = (fill.min(seen.filling / starts) - first).max(0.0);
        if model.cold && refilling > first {
            let left = (1.0 - ratio(starts * refilling, made * each)).max(EVEN);
            model.refill = (refilling + first) / (left * each) - 1.0;
            count_work(&mut model, &mut per_second);
        }
        if seen.threads.main.as_ref().is_some_and(|stage| stage.waves > 1) {
            model.launch = (fill - model.solve().fill).max(0.0);
        }
    }
    if starved && !model.in_turn && !seen.overlaps_device {
        let on_demand = Model { prefetch: 0, ..model.clone() };
        let off = |model: &Model| (model.solve().total - seen.seconds).abs();
        // Workers that fetch ahead, and cannot keep up, do as large a part of their work in the step as it has of an epoch.
        if off(&on_demand) < off(&model) && seen.ahead < LARGE * (1.0 - seen.wait_share) {
            model = on_demand;
        }
    }
    if let Some(sizes) = seen.sizes_of_joint_stalls(&model) {
        model.sizes = sizes;
    } else if starved && model.workers > 1 && model.in_turn {
        let uneven = |deviation: f64| Model { sizes: spread_sizes(deviation), ..model.clone() };
        // Uneven batches show as workers that idle while the trainer waits. A job that is merely slower than
        // its model has none.
        let idle = |model: Model| {
            let outcome = model.solve();
            1.0 - ratio(outcome.busy, (outcome.total - outcome.between) * model.workers as f64)
        };
        let deviation =
            solve_for(UNEVENNESS, seen.idle_share() - HANDING_OUT, |deviation| idle(uneven(deviation)));
        (model, unevenness) = (uneven(deviation), Some(deviation));
    }
    count_work(&mut model, &mut per_second);
    if starved {
        let factor = solve_for(WORK_FACTOR, seen.seconds, |factor| with_work(&model, factor).solve().total);
        (model, per_second) = (with_work(&model, factor), per_second.scale_work(factor));
    }
    model.first_fill = model.solve().fill;
    let misfit = ratio(model.solve().total - seen.seconds, seen.seconds);
    log::debug!(
        "fitted {:?} with unevenness {unevenness:?}, off by {misfit:.3}",
        Model { sizes: Vec::new(), ..model.clone() }
    );
    Fit { model, per_second, unevenness, made, misfit, busy: seen.busy }
}

impl Observed<'_> {
    fn time(&self, slot: Slot, activity: Activity) -> f64 {
        self.usage.total(|entry| entry.slot == slot && entry.activity == activity)
    }

    /// The share of their time within epochs for which the workers with data had nothing to do.
    pub(super) fn idle_share(&self) -> f64 {
        let [rest, work] = [Slot::Rest, Slot::Make].map(|slot| self.usage.total(|entry| entry.slot == slot));
        let alive = self.threads.main.as_ref().map_or(0, |stage| stage.alive).max(self.workers);
        let whole = (rest + work)
            .min(self.seconds * self.workers as f64)
            .max((rest + work) * ratio(self.workers as f64, alive as f64));
        (1.0 - ratio(work, whole)).max(0.0)
    }

    /// The model as measured, and what turns the usage's seconds into its costs.
    fn measured(&self) -> (Model, Costs) {
        let epochs = self.epochs.max(1) as f64;
        // The steady state does not depend on how the work is cut into batches.
        let batches = (self.batches.unwrap_or(epochs * UNCOUNTED_BATCHES) / epochs).max(if self.epochs > 1 {
            1.0
        } else {
            2.0
        });
        let (steps, turns) = (epochs * batches - 1.0, (epochs - 1.0).max(1.0));
        let totals = Costs::of(self.usage.select(|_| true));
        let each = totals.zip(totals, |_, _| 1.0 / steps);
        // The solver works out the waits for a lock again.
        let (queued, locked) = self.shared_lock(&totals).unwrap_or_default();
        let make_blocked = each.make_blocked * (1.0 - ratio(queued, totals.make_blocked));
        let per_second =
            Costs { turn_cpu: 1.0 / turns, turn_blocked: 1.0 / turns, stalls: 1.0, make_blocked, ..each };
        let costs = totals.zip(per_second, |total, each| total * each);

        let in_turn = self.threads.main.as_ref().is_none_or(|stage| stage.ruled);
        let setting = |of: fn(&Settings) -> Option<i64>| {
            self.settings.and_then(of).and_then(|settings| usize::try_from(settings).ok())
        };
        // Marks may place a sample here whose row was inferred from the step's.
        let part_of = |slot: Slot, test: &dyn Fn(&Entry) -> bool| {
            let is_known = |entry: &Entry| {
                entry.slot == slot && ![RowId::UNATTRIBUTED, RowId::MODEL].contains(&entry.row)
            };
            ratio(self.usage.total(|entry| is_known(entry) && test(entry)), self.usage.total(is_known))
        };
        let samples = |entry: &Entry| self.attribution.rows[entry.row].name == Row::SAMPLER;
        // Freeing the old batch, on the line that asks, unmaps the memory through which a process passed it.
        let frees = |entry: &Entry| {
            let is_shared = self.threads.main.as_ref().is_some_and(|stage| stage.ruled && !stage.in_trainer);
            let in_loader = entry.python_stack().and_then(|stack| self.attribution.loader_kind(stack));
            is_shared && in_loader.is_none() && matches!(entry.kind, TimeKind::Kernel | TimeKind::Allocation)
        };
        let waited = self.time(Slot::Make, Activity::Helpers);
        let cores = self.cpus.usable().unwrap_or(MANY_CORES);
        let stretch = 1.0 + ratio(self.time(Slot::Help, Activity::Core), totals.help_cpu);
        let mut model = Model {
            costs,
            workers: self.workers,
            in_turn,
            prefetch: setting(|settings| settings.prefetch_factor)
                .filter(|_| in_turn)
                .unwrap_or(2)
                .clamp(1, MOST_BATCHES),
            burst: self.burst.clamp(1, MOST_BATCHES),
            in_order: self.settings.and_then(|settings| settings.in_order).unwrap_or(true),
            sizes: self.timed_sizes(&costs).unwrap_or_else(|| spread_sizes(EVEN)),
            helper_width: if waited > NOTABLE * totals.make_cpu {
                (stretch * totals.help_cpu / waited).max(1.0)
            } else {
                0.0
            },
            gil: self.gil(&totals),
            locked,
            relays: self.threads.relay.as_ref().map_or(1, |stage| stage.working) as f64,
            cores,
            siblings: self.cpus.siblings,
            sibling_yield: SIBLING_YIELD,
            contention: 0.0,
            foreign: self.foreign(cores),
            epochs,
            batches,
            cold: self.cold && self.batches.is_some() && (in_turn || self.epochs > 1),
            drained: self.drained,
            launch: 0.0,
            refill: 0.0,
            first_fill: f64::INFINITY,
            sampler: (part_of(Slot::Serial, &samples), part_of(Slot::Turn, &samples)),
            hooks: ratio(self.hooks, self.usage.total(|entry| entry.slot == Slot::Turn)),
            receiving: part_of(Slot::Serial, &|entry| {
                Some(entry.row) == self.attribution.transfer || frees(entry)
            }),
            serial_delay: ratio(self.time(Slot::Serial, Activity::Core), totals.serial_cpu),
            storage: ratio(self.time(Slot::Make, Activity::Io), totals.make_blocked),
            pins: self.threads.relay.as_ref().is_some_and(|stage| stage.pins),
            gpu: match self.device > 0.0 {
                true => {
                    let busy = self.device.min(self.seconds - self.lost);
                    super::GpuLoad {
                        busy: busy / steps,
                        idle: (self.seconds - self.lost - busy) / steps,
                        is_pool: true,
                    }
                }
                false => super::GpuLoad::default(),
            },
        };
        // CPU time that was measured on hyperthreads is slowed already, and the solver would slow it again.
        let running =
            ratio(self.usage.total(|entry| entry.activity == Activity::Running), self.seconds).min(cores);
        let per_second =
            per_second.scale_cpu(if running > 1.0 { model.capacity(running) / running } else { 1.0 });
        model.costs = totals.zip(per_second, |total, each| total * each);
        (model, per_second)
    }

    /// The seconds for which workers queued for a lock that they share, and the part of their other time in which they
    /// held it. While they queue, it is always held.
    fn shared_lock(&self, totals: &Costs) -> Option<(f64, f64)> {
        let takes = |entry: &Entry| {
            entry.stack.is_some_and(|stack| self.attribution.is_under(stack, Traits::SHARED_LOCK))
        };
        let queued =
            self.usage.total(|entry| entry.slot == Slot::Make && entry.activity.is_blocked() && takes(entry));
        let make = totals.make_cpu + totals.make_blocked;
        let held = ratio(ratio(make, self.workers as f64), make - queued).min(1.0);
        (self.workers > 1 && queued > NOTABLE * make).then_some((queued, held))
    }

    fn gil(&self, totals: &Costs) -> Option<Gil> {
        let stage =
            self.threads.main.as_ref().filter(|stage| stage.in_trainer || stage.alive > stage.processes)?;
        stage.threads.iter().any(|&id| self.attribution.runs_python(id)).then_some(())?;
        let locks = stage.processes.max(1) as f64;
        let waiting = self.time(Slot::Make, Activity::Gil);
        let busy = self.usage.total(|entry| entry.slot == Slot::Make) / stage.working as f64;
        // While threads queue for the lock it is always held, so their CPU time says for what part of it.
        let measured = stage.working as f64 > locks && waiting >= GIL_QUEUE * totals.make_cpu;
        let held = if measured {
            ratio(busy * locks, totals.make_cpu).min(1.0)
        } else {
            (GIL_BEYOND_BYTECODE * in_python(self.usage)).min(1.0)
        };
        Some(Gil { held, locks, measured })
    }

    /// Workers that wait for a core while the job leaves some unused share them with other programs.
    fn foreign(&self, cores: f64) -> f64 {
        let total = |activity: Activity| self.usage.total(|entry| entry.activity == activity);
        let (used, queued) =
            (ratio(total(Activity::Running), self.seconds), ratio(total(Activity::Core), self.seconds));
        let taken = cores - self.cpus.idle.map_or(used, |idle| idle + self.cpus.busy.unwrap_or(used));
        let crowded = used < (1.0 - CROWDED) * cores
            && queued > CROWDED * used.max(1.0)
            && taken > CROWDED
            && self.cpus.throttled < NOTABLE;
        match self.cpus.idle {
            _ if cores >= MANY_CORES => 0.0,
            _ if crowded => (cores * ratio(used + queued, used) - used - queued).max(0.0),
            // They may also hold most of the machine and leave our few threads alone.
            Some(idle)
                if idle < NOTABLE * cores && taken > (MOST * cores).max(2.0) && self.cpus.quota.is_none() =>
            {
                taken
            }
            _ => 0.0,
        }
    }
}
