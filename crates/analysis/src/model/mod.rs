//! The model of one loader and its trainer: what a batch costs, who does the work, and on what.

mod change;
mod fit;
mod gpu;
mod sizes;
mod solver;

use feedscope_attribute::TimeKind;
use serde::Serialize;

pub(crate) use self::change::Change;
pub(crate) use self::fit::{Fit, Observed, fit};
pub(crate) use self::gpu::GpuLoad;
pub(crate) use self::sizes::spread_sizes;
use crate::thresholds::{FULL, IDLE_WORKERS, MISFIT, MOST, STARVED, UNEVEN};
use crate::timeline::Activity;
use crate::usage::{Entry, Slot};
use crate::{Times, ratio};

/// Seconds of each kind of work: for a batch, or with `turn_` for an epoch.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct Costs {
    pub step_cpu: f64,
    pub step_blocked: f64,
    pub serial_cpu: f64,
    pub serial_blocked: f64,
    pub make_cpu: f64,
    pub make_blocked: f64,
    pub help_cpu: f64,
    pub side_cpu: f64,
    /// That of other threads which work on the model.
    pub beside_cpu: f64,
    /// The wall time of the busiest stage beside the workers.
    pub relay: f64,
    pub turn_cpu: f64,
    pub turn_blocked: f64,
    /// Rare stalls, in the whole run.
    pub stalls: f64,
}

impl Costs {
    /// The sums of `entries`. Waits for a core, the GIL or helpers are left out, as the solver works them out.
    pub fn of<'a>(entries: impl Iterator<Item = (&'a Entry, f64)>) -> Self {
        let mut sums = Self::default();
        for (entry, time) in entries {
            let running = entry.activity == Activity::Running;
            let blocked = entry.activity.is_blocked();
            let parts: &mut [&mut f64] = match entry.slot {
                Slot::Stall => &mut [&mut sums.stalls],
                _ if entry.activity == Activity::Core => &mut [],
                Slot::Beside => &mut [&mut sums.beside_cpu],
                Slot::Step if running => &mut [&mut sums.step_cpu],
                Slot::Step => &mut [&mut sums.step_blocked],
                Slot::Serial if running => &mut [&mut sums.serial_cpu],
                Slot::Serial => &mut [&mut sums.serial_blocked],
                Slot::Turn if running => &mut [&mut sums.turn_cpu],
                Slot::Turn => &mut [&mut sums.turn_blocked],
                Slot::Make if running => &mut [&mut sums.make_cpu],
                Slot::Make if blocked => &mut [&mut sums.make_blocked],
                Slot::Help if running && entry.kind != TimeKind::Spin => &mut [&mut sums.help_cpu],
                Slot::Relay if running => &mut [&mut sums.relay, &mut sums.side_cpu],
                Slot::Relay if blocked => &mut [&mut sums.relay],
                Slot::Help | Slot::Side if running => &mut [&mut sums.side_cpu],
                _ => &mut [],
            };
            parts.iter_mut().for_each(|part| **part += time);
        }
        sums
    }

    fn parts(&mut self) -> [&mut f64; 13] {
        [
            &mut self.step_cpu,
            &mut self.serial_cpu,
            &mut self.make_cpu,
            &mut self.help_cpu,
            &mut self.side_cpu,
            &mut self.beside_cpu,
            &mut self.turn_cpu,
            &mut self.step_blocked,
            &mut self.serial_blocked,
            &mut self.make_blocked,
            &mut self.turn_blocked,
            &mut self.relay,
            &mut self.stalls,
        ]
    }

    /// With the parts that are CPU time multiplied by `factor`.
    pub fn scale_cpu(mut self, factor: f64) -> Self {
        self.parts().into_iter().take(7).for_each(|part| *part *= factor);
        self
    }

    /// Each part combined with the same part of `other`.
    pub fn zip(mut self, mut other: Self, combine: impl Fn(f64, f64) -> f64) -> Self {
        self.parts().into_iter().zip(other.parts()).for_each(|(own, other)| *own = combine(*own, *other));
        self
    }

    /// With the workers' parts multiplied by `factor`.
    pub fn scale_work(mut self, factor: f64) -> Self {
        for part in [
            &mut self.make_cpu,
            &mut self.make_blocked,
            &mut self.help_cpu,
            &mut self.side_cpu,
            &mut self.relay,
        ] {
            *part *= factor;
        }
        self
    }

    fn cpu(&self) -> f64 {
        self.step_cpu + self.serial_cpu + self.make_cpu + self.help_cpu + self.side_cpu + self.beside_cpu
    }
}

/// The interpreter lock that workers share.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Gil {
    /// The part of their CPU time for which they hold it.
    pub held: f64,
    /// How many there are: one in each process.
    pub locks: f64,
    /// Whether they were seen to wait for it, so that `held` was measured rather than guessed.
    pub measured: bool,
}

/// A loader and its trainer, in numbers.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Model {
    pub costs: Costs,
    /// How many threads make batches. With none, the trainer does.
    pub workers: usize,
    /// Each worker makes whole batches, in turn. Otherwise all work on the next batch together.
    pub in_turn: bool,
    /// How many batches each worker, or all together, may be ahead.
    pub prefetch: usize,
    /// How many batches the trainer takes in a row before it steps on them.
    pub burst: usize,
    pub in_order: bool,
    /// What batches cost, one after another, as multiples of the mean. Never empty.
    pub sizes: Vec<f64>,
    /// How many pool threads work at once for a worker that waits for them; zero if none waits.
    pub helper_width: f64,
    pub gil: Option<Gil>,
    /// The part of a worker's time for a batch in which it holds a lock that they all need.
    pub locked: f64,
    /// The threads of the busiest stage beside the workers.
    pub relays: f64,
    pub cores: f64,
    /// The hyperthreads of one core, and what each further one adds to it.
    pub siblings: f64,
    pub sibling_yield: f64,
    /// By how much work slows down once it keeps a second core busy.
    pub contention: f64,
    /// Runnable threads of other programs.
    pub foreign: f64,
    pub epochs: f64,
    /// In each epoch.
    pub batches: f64,
    /// Whether an epoch starts with an empty queue, and whether it ends with one.
    pub cold: bool,
    pub drained: bool,
    /// The time that new workers need before they start on their first batch.
    pub launch: f64,
    /// How many batches' work each worker does in every epoch before that, as when it fills a buffer to shuffle.
    pub refill: f64,
    /// How long the run's very first batch took as recorded. Rates leave that time out, so a change that
    /// only moves work ahead of the first batch is charged for what it adds.
    pub first_fill: f64,
    /// The parts of the serial work and of an epoch's turn that are the sampler's.
    pub sampler: (f64, f64),
    /// The part of an epoch's turn that is the user's own hooks.
    pub hooks: f64,
    /// The part of the serial work that is receiving batches.
    pub receiving: f64,
    /// How long the trainer waits for a core, for each second of CPU in its serial work. Threads that hand a batch
    /// back and forth queue behind each other more than their load alone would make them.
    pub serial_delay: f64,
    /// The part of the workers' blocked time that is for storage.
    pub storage: f64,
    /// Whether the busiest other stage is the one that pins memory.
    pub pins: bool,
    pub gpu: GpuLoad,
}

/// What holds a job back.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Limit {
    /// The trainer's own step: the loader keeps up.
    Trainer,
    /// The GPU is busy: the loader and the trainer keep up.
    Gpu,
    /// The trainer makes its own batches.
    NoWorkers,
    /// The workers are all busy, and cores are free.
    Workers,
    /// The cores are all busy.
    Cores,
    /// Worker threads share one interpreter lock.
    Gil,
    /// Workers queue for a lock that they share.
    Lock,
    /// The workers wait for storage.
    Storage,
    /// Choosing indices, which the trainer does alone.
    Sampler,
    /// Taking batches over, which the trainer does alone.
    Transfer,
    /// The thread that pins memory.
    PinMemory,
    /// Another stage than the workers, such as a prefetching thread.
    Stage,
    /// Starting and ending epochs.
    Epochs,
    /// Batches come in order, and wait behind a slow one.
    Ordering,
    /// Nothing is made while the trainer runs its step.
    NoPrefetch,
    /// Workers rest with a full queue during the steps, and the trainer then takes more batches than that holds.
    Queue,
    /// A few long stalls.
    Stalls,
    /// Batches that are made and thrown away, as when a run resumes.
    Skipping,
    /// Workers take cores or the GIL from the step.
    Contention,
    /// Nothing that was seen.
    Unexplained,
}

impl Fit {
    /// What limits the job whose measured figures are `times`.
    pub fn limit(&self, times: &Times) -> Limit {
        let lost = times.starved_share();
        let limit = match times.held_share() >= STARVED && lost < STARVED {
            true if times.contention_share >= Some(lost) => Limit::Contention,
            true => self.model.cause(lost),
            false => self.model.limit(Some(lost)),
        };
        let is_off = self.misfit.abs() > MISFIT;
        match limit {
            // Where batches were not counted, the model's epochs are long, whatever the job's are.
            Limit::Workers | Limit::Cores | Limit::Ordering
                if times.between_seconds() > times.wait_seconds =>
            {
                Limit::Epochs
            }
            // A model that misses the job's time, as where its speed changes, is no judge of whether workers were busy.
            Limit::Workers | Limit::Cores if is_off && self.busy < IDLE_WORKERS => Limit::Unexplained,
            // So short a wait needs no explanation, whatever contention adds to it.
            Limit::Unexplained if lost < STARVED => Limit::Trainer,
            Limit::Unexplained if is_off && self.busy >= IDLE_WORKERS => Limit::Workers,
            limit => limit,
        }
    }
}

impl Model {
    /// How many steps lie between the first batch and the last.
    pub fn steps(&self) -> f64 {
        (self.epochs * self.batches - 1.0).max(1.0)
    }

    /// The share of its time that the trainer spends on getting batches.
    pub fn lost_share(&self) -> f64 {
        let outcome = self.solve();
        (1.0 - ratio(self.steps() * outcome.step, outcome.total)).clamp(0.0, 1.0)
    }

    /// How many steps fit in the time that workers take to refill.
    pub fn steps_of_refill(&self) -> f64 {
        ratio(self.refill * self.pace(self.workers, true).batch, self.solve().step)
    }

    /// Whether some batches cost so much more than others that they hold those up.
    pub fn is_uneven(&self) -> bool {
        self.sizes.iter().map(|size| (size - 1.0).powi(2)).sum::<f64>()
            >= UNEVEN.powi(2) * self.sizes.len() as f64
    }

    /// Whether the trainer takes more batches in a row than the workers may have ready.
    pub fn outruns_the_queue(&self) -> bool {
        self.in_turn && (1..self.burst).contains(&(self.workers * self.prefetch))
    }

    /// The resource that limits the job. `lost_share` is the measured one, where there is one.
    pub fn limit(&self, lost_share: Option<f64>) -> Limit {
        match lost_share.unwrap_or_else(|| self.lost_share()) {
            lost if lost >= STARVED => self.cause(lost),
            _ if !self.gpu.is_pool && self.gpu.busy * self.steps() >= FULL * self.solve().total => Limit::Gpu,
            _ => Limit::Trainer,
        }
    }

    /// Why the trainer loses `lost_share` of its time.
    pub fn cause(&self, lost_share: f64) -> Limit {
        let (outcome, costs) = (self.solve(), &self.costs);
        let per_batch = |seconds: f64| seconds * self.steps();
        let (steady, serial) = (
            outcome.total - outcome.between - costs.stalls,
            per_batch(costs.serial_cpu + costs.serial_blocked),
        );
        let most = MOST * outcome.total * lost_share;
        let used = |seconds: f64, units: f64| ratio(per_batch(seconds), steady * units);
        let busy = ratio(outcome.busy, steady * self.workers as f64);
        let cores = self.capacity(self.cores) * ratio(self.cores, self.cores + self.foreign).max(MOST);
        let turn = (self.epochs - 1.0) * (costs.turn_cpu + costs.turn_blocked);
        match () {
            _ if self.lost_share() < MOST * lost_share => Limit::Unexplained,
            _ if costs.stalls >= most => Limit::Stalls,
            _ if self.sampler.0 * serial + self.sampler.1 * turn >= most => Limit::Sampler,
            _ if outcome.between >= most && (self.workers > 0 || turn >= most) => Limit::Epochs,
            _ if serial >= most && self.receiving >= MOST => Limit::Transfer,
            _ if serial >= most && self.workers > 0 => Limit::Unexplained,
            _ if self.workers == 0 => Limit::NoWorkers,
            _ if used(costs.relay, self.relays) >= FULL.max(busy) => {
                if self.pins {
                    Limit::PinMemory
                } else {
                    Limit::Stage
                }
            }
            _ if self.gil.is_some_and(|gil| {
                self.workers as f64 > gil.locks
                    && used(gil.held * costs.make_cpu, gil.locks) >= FULL * busy.max(MOST)
            }) =>
            {
                Limit::Gil
            }
            _ if self.workers > 1 && self.locked * self.workers as f64 >= FULL => Limit::Lock,
            _ if used(costs.cpu(), cores) >= FULL => Limit::Cores,
            _ if busy < IDLE_WORKERS && self.prefetch == 0 => Limit::NoPrefetch,
            _ if busy < IDLE_WORKERS && self.outruns_the_queue() => Limit::Queue,
            _ if busy < IDLE_WORKERS
                && self.in_turn
                && self.in_order
                && (self.workers > 1 || self.is_uneven()) =>
            {
                Limit::Ordering
            }
            _ if self.storage * costs.make_blocked > costs.make_cpu => Limit::Storage,
            _ => Limit::Workers,
        }
    }
}
