//! Plays a [`Model`] through: workers, a bounded queue and a trainer that share some cores.
//!
//! A formula for the busiest resource misses what happens at the edges: an epoch starts with an empty
//! queue, and batches that must come in order wait behind a slow one. So one epoch is simulated, and
//! the rest follows from it.

use std::cell::RefCell;
use std::collections::VecDeque;

use super::Model;
use crate::ratio;
use crate::thresholds::{BURST, EDGE, MOST_BATCHES, MOST_EPOCHS, ROUNDS_OF_WORKERS};

/// Where the time of a run goes, in seconds from its first batch to its last.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Outcome {
    pub total: f64,
    /// The part between epochs, less the last step of each.
    pub between: f64,
    /// From the start of an epoch's work to its first batch.
    pub fill: f64,
    /// How many batches' work was done.
    pub made: f64,
    /// The time of all workers that had work.
    pub busy: f64,
    /// The trainer's time for one step, as the workers slow it, and no less than its device needs.
    pub step: f64,
}

/// How fast things go while so many workers have work.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Pace {
    /// Seconds that one worker needs for a usual batch.
    pub batch: f64,
    /// The speed of a thread that wants a core.
    pub speed: f64,
}

impl Model {
    /// The CPUs' worth of work that `threads` busy threads get done.
    pub(crate) fn capacity(&self, threads: f64) -> f64 {
        let (cores, running) = (self.cores / self.siblings, threads.min(self.cores));
        let ideal = running.min(cores) + self.sibling_yield * (running - cores).max(0.0);
        ideal / (1.0 + self.contention * (running - 1.0).clamp(0.0, 1.0))
    }

    pub(crate) fn pace(&self, workers: usize, trainer_runs: bool) -> Pace {
        let (costs, workers) = (&self.costs, workers as f64);
        let width = self.helper_width.clamp(1.0, self.cores.max(1.0));
        let in_line = costs.make_cpu + if self.helper_width > 0.0 { costs.help_cpu / width } else { 0.0 };
        let under_gil =
            self.gil.map_or(0.0, |gil| gil.held * costs.make_cpu * workers / gil.locks.min(workers).max(1.0));
        let queuing = (self.locked * workers).max(1.0);
        let batch =
            |speed: f64| (queuing * (in_line / speed + costs.make_blocked)).max(under_gil / speed).max(1e-9);
        let in_step = ratio(costs.beside_cpu, (costs.step_cpu + costs.step_blocked).max(self.gpu.floor()));
        let runnable = |speed: f64| {
            let threads_for = |cpu: f64| workers * cpu / speed / batch(speed);
            // Threads that work on the model do so during the step, or as batches come if it is handed to them.
            let beside = match self.gpu.is_pool {
                true => in_step.min(threads_for(costs.beside_cpu)),
                false => in_step * f64::from(u8::from(trainer_runs)),
            };
            threads_for(costs.make_cpu + costs.help_cpu + costs.side_cpu)
                + f64::from(u8::from(trainer_runs))
                + beside
                + self.foreign
        };
        // The slower threads run, the more of them are runnable at a time. This settles from above.
        let mut speed = 1.0;
        for _ in 0..24 {
            let threads = runnable(speed);
            speed = if threads > 0.0 { (self.capacity(threads) / threads).clamp(1e-6, 1.0) } else { 1.0 };
        }
        Pace { batch: batch(speed), speed }
    }

    /// Remembers the models that were solved last, since each prediction solves the unchanged ones again.
    pub(crate) fn solve(&self) -> Outcome {
        const REMEMBERED: usize = 128;
        thread_local!(static SOLVED: RefCell<VecDeque<(Model, Outcome)>> = RefCell::default());
        SOLVED.with_borrow_mut(|solved| {
            let known = solved.iter().position(|(model, _)| model == self).and_then(|at| solved.remove(at));
            solved.truncate(REMEMBERED);
            solved.push_front(known.unwrap_or_else(|| (self.clone(), self.simulate())));
            solved[0].1
        })
    }

    fn simulate(&self) -> Outcome {
        let batches = (self.batches.round() as usize).max(1);
        let round = if self.burst > 1 { self.burst } else { self.workers.max(1) };
        let most = MOST_BATCHES.max(ROUNDS_OF_WORKERS * self.workers.max(round));
        let played = if self.cold { batches.min(most) } else { most };
        let rounds = (MOST_BATCHES / played).clamp(1, MOST_EPOCHS);
        let paces: Vec<_> =
            (0..=self.workers.max(1)).map(|busy| [false, true].map(|runs| self.pace(busy, runs))).collect();
        let mut mean = Outcome::default();
        for epoch in 0..rounds {
            let (marks, stepping) = Play::new(self, &paces, played, epoch * played).run();
            let (first, last) = (marks[0], marks[played - 1]);
            let (from, to) = steady_part(played, round);
            let each = |of: fn(&Mark) -> f64| ratio(of(&marks[to]) - of(&marks[from]), (to - from) as f64);
            let body = |of: fn(&Mark) -> f64| match self.cold {
                true => of(&last) - of(&first) + (self.batches - played as f64) * each(of),
                false => (self.batches - 1.0) * each(of),
            };
            let (epochs, turns) = (self.epochs, self.epochs - 1.0);
            let step = (self.costs.step_cpu + self.costs.step_blocked).max(self.gpu.floor());
            let fill = first.time + self.refill * paces[self.workers.max(1)][0].batch;
            let between = turns * (self.costs.turn_cpu + self.costs.turn_blocked + self.launch + fill);
            // The threads to which a step is handed are not played, but need their part of the cores.
            let shared = if self.gpu.is_pool { self.costs.cpu() / self.capacity(self.cores) } else { 0.0 };
            let slowest =
                (self.costs.relay / self.relays).max(self.gpu.floor()).max(shared) * (self.batches - 1.0);
            mean.total += epochs * body(|mark| mark.time).max(slowest) + between + turns * step;
            mean.between += between;
            mean.fill += fill;
            mean.step += stepping / played as f64;
            mean.made += epochs * body(|mark| mark.made)
                + turns * (first.made + self.refill * self.workers.max(1) as f64);
            mean.busy += epochs * body(|mark| mark.busy);
        }
        let rounds = rounds as f64;
        let Outcome { total, between, fill, made, busy, step } = mean;
        let moved_ahead = if self.cold { (fill / rounds - self.first_fill).max(0.0) } else { 0.0 };
        Outcome {
            total: total / rounds + moved_ahead + self.costs.stalls,
            between: between / rounds,
            fill: fill / rounds,
            made: made / rounds,
            busy: busy / rounds,
            step: (step / rounds).max(self.gpu.floor()),
        }
    }
}

/// Two batches, whole rounds of the workers or whole bursts apart, between which neither the start nor the end shows.
fn steady_part(batches: usize, round: usize) -> (usize, usize) {
    let (from, to) = (batches / EDGE, batches - 1 - batches / EDGE);
    match (to - from) / round {
        0 => (0, batches - 1),
        rounds => (from, from + rounds * round),
    }
}

/// The state of the play when a batch reaches the trainer's step.
#[derive(Debug, Clone, Copy, Default)]
struct Mark {
    time: f64,
    made: f64,
    busy: f64,
}

struct Play<'a> {
    model: &'a Model,
    paces: &'a [[Pace; 2]],
    /// How many batches get a step, and how many are taken.
    steps: usize,
    batches: usize,
    /// Where in the model's sequence of sizes this epoch begins.
    offset: usize,
    /// Each server's batches, with how much of each is left to do.
    queues: Vec<VecDeque<(usize, f64)>>,
    /// The batches that are finished, in that order, and whose they were.
    ready: Vec<(usize, usize)>,
    asked: usize,
    now: Mark,
}

impl<'a> Play<'a> {
    fn new(model: &'a Model, paces: &'a [[Pace; 2]], steps: usize, offset: usize) -> Self {
        let servers = if model.in_turn { model.workers.max(1) } else { 1 };
        Self {
            model,
            paces,
            steps,
            // A run ends with the last of a burst, whose steps are no part of it.
            batches: if model.epochs > 1.0 { steps } else { steps.next_multiple_of(model.burst) },
            offset,
            queues: vec![VecDeque::new(); servers],
            ready: Vec::new(),
            asked: 0,
            now: Mark::default(),
        }
    }

    /// The state as each step begins, and the seconds in all steps.
    fn run(mut self) -> (Vec<Mark>, f64) {
        let (model, servers) = (self.model, self.queues.len());
        let ahead = if model.workers == 0 { 0 } else { model.prefetch };
        (0..(ahead * servers).min(self.batches + 4 * servers)).for_each(|at| self.ask(at % servers));
        let (mut marks, mut stepping) = (Vec::with_capacity(self.steps), 0.0);
        for batch in 0..self.batches {
            if ahead == 0 {
                self.ask(0);
            }
            let server = loop {
                match self.ready.iter().position(|(ready, _)| *ready == batch || !model.in_order) {
                    Some(at) => break self.ready.remove(at).1,
                    None if self.queues.iter().all(VecDeque::is_empty) => break 0,
                    None => _ = self.advance(f64::INFINITY, false),
                }
            };
            self.spend(model.costs.serial_cpu, model.costs.serial_blocked, model.serial_delay);
            if ahead > 0 {
                self.ask(server);
            }
            if (batch + 1) % model.burst == 0 || batch + 1 == self.batches {
                for _ in marks.len()..self.steps.min(batch + 1) {
                    let begun = self.now;
                    self.spend(model.costs.step_cpu, model.costs.step_blocked, 0.0);
                    stepping += self.now.time - begun.time;
                    marks.push(begun);
                }
            }
        }
        (marks, stepping)
    }

    fn ask(&mut self, server: usize) {
        if self.asked < self.batches || !(self.model.drained && self.model.cold) {
            let sizes = &self.model.sizes;
            self.queues[server].push_back((self.asked, sizes[(self.offset + self.asked) % sizes.len()]));
            self.asked += 1;
        }
    }

    /// The trainer computes and then blocks, while the workers go on. It waits for a core for at least `delay` times its CPU time.
    fn spend(&mut self, cpu: f64, blocked: f64, delay: f64) {
        for (mut left, runs) in [(cpu, true), (blocked, false)] {
            let slowed = runs && cpu > BURST;
            while left > 1e-12 {
                let speed = if slowed { self.paces[self.at_work()][1].speed } else { 1.0 };
                let speed = if runs { f64::min(speed, 1.0 / (1.0 + delay)) } else { speed };
                let limit = left / speed;
                let passed = self.advance(limit, runs);
                left = if passed >= limit { 0.0 } else { left - passed * speed };
            }
        }
    }

    fn at_work(&self) -> usize {
        let servers = self.queues.iter().filter(|queue| !queue.is_empty()).count();
        if self.model.in_turn { servers } else { servers * self.model.workers.max(1) }
    }

    /// Lets time pass until a batch is finished, or for `limit`. Returns how much did.
    fn advance(&mut self, limit: f64, trainer_runs: bool) -> f64 {
        let workers = self.at_work();
        let together = if self.model.in_turn { 1.0 } else { workers.max(1) as f64 };
        let seconds = self.paces[workers][usize::from(trainer_runs)].batch / together;
        let nearest = self
            .queues
            .iter()
            .filter_map(VecDeque::front)
            .map(|(_, left)| *left)
            .fold(f64::INFINITY, f64::min);
        let (passed, done) =
            if nearest * seconds <= limit { (nearest * seconds, nearest) } else { (limit, limit / seconds) };
        for (server, queue) in self.queues.iter_mut().enumerate() {
            let Some((batch, left)) = queue.front_mut() else { continue };
            *left -= done;
            self.now.made += done;
            if *left <= 1e-9 {
                self.ready.push((*batch, server));
                queue.pop_front();
            }
        }
        self.now.time += passed;
        self.now.busy += passed * workers as f64;
        passed
    }
}
