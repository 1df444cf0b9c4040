//! The tracker: orders the readers' items, follows the process tree, unwinds, and verifies Python reads.

pub mod launch_facts;
mod sorter;
mod tasks;
mod waits;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};
use feedscope_profile::keys::counter;
use feedscope_profile::{PythonRead, Wait, WalkEnd};
use feedscope_sampler::{clock, perf};
use feedscope_unwind::End;

use self::sorter::Sorter;
use self::tasks::{Tasks, ThreadState};
use self::waits::Waited;
use super::MS;
use super::fact::{Fact, Measure, Observation};
use super::item::{Capture, Item, What};
use super::python::{self, PythonStack, Reading};
use super::reader::pause::DEEPEST;
use super::shared::Shared;

/// The tracker polls, so that sending to it costs a reader no system call. Each round starts with cold
/// caches, so rounds are rare while the job is steady and the channel is far from full.
const CALM_ROUND: Duration = Duration::from_millis(100);
const LIVELY_ROUND: Duration = Duration::from_millis(15);
const CALM_BATCHES: usize = 512;
/// A record is stamped a moment before it shows in its ring.
const STAMP_LAG: u64 = MS;
/// Room above a root frame for the words that ending a walk there reads.
const ROOT_ROOM: u64 = 1024;

/// What the tracker needs to know of the plan.
pub struct Weights {
    pub period: u64,
    pub counter_periods: Vec<u64>,
    /// Whether samples come from perf events.
    pub uses_perf: bool,
}

pub struct Tracker {
    shared: Arc<Shared>,
    weights: Weights,
    tasks: Tasks,
    /// Whether records were lost, so that mappings may be missing.
    stale: bool,
}

impl Tracker {
    pub fn new(shared: Arc<Shared>, weights: Weights) -> Self {
        Self { tasks: Tasks::new(shared.clone()), shared, weights, stale: false }
    }

    /// Works until every reader's `progress` has reached the end of time.
    pub fn run(mut self, items: &Receiver<Vec<Item>>, progress: &[AtomicU64], facts: &Sender<Vec<Fact>>) {
        self.shared.tracker.get_or_init(std::thread::current);
        let (mut sorter, mut chores_due, mut last_round) = (Sorter::default(), 0, CALM_ROUND);
        loop {
            let reached = progress.iter().map(|time| time.load(Ordering::Acquire)).min().unwrap_or(u64::MAX);
            let batches = items.len();
            items.try_iter().take(batches).for_each(|batch| sorter.add(batch));
            let settled = reached.saturating_sub(STAMP_LAG);
            for item in sorter.release(settled) {
                self.take(item);
            }
            self.tasks.find_interpreters();
            let finished = reached == u64::MAX;
            if finished || settled >= chores_due {
                self.chores(settled.min(clock::now()), finished);
                chores_due = settled.saturating_add(200 * MS);
            }
            let images = self.tasks.walker.take_new_images().into_iter().map(Fact::Image);
            let batch: Vec<_> = images.chain(self.tasks.facts.drain(..)).collect();
            // If the attributor is behind, this blocks, the readers' channel fills, and they count the loss.
            if (!batch.is_empty() && facts.send(batch).is_err()) || finished {
                return;
            }
            let busy = batches as f64 * CALM_ROUND.div_duration_f64(last_round) > CALM_BATCHES as f64;
            last_round = if busy || self.shared.is_stirred(clock::now()) { LIVELY_ROUND } else { CALM_ROUND };
            std::thread::park_timeout(last_round);
        }
    }

    fn chores(&mut self, now: u64, finished: bool) {
        for thread in self.tasks.threads.values_mut() {
            let waited =
                if finished { thread.waits.finish(now) } else { Vec::from_iter(thread.waits.progress(now)) };
            self.tasks.facts.extend(waited.into_iter().filter_map(|waited| wait_fact(thread, waited)));
        }
        self.lose(self.shared.dropped.swap(0, Ordering::Relaxed));
        if std::mem::take(&mut self.stale) {
            for pid in self.tasks.processes.keys().copied().collect::<Vec<_>>() {
                self.tasks.reread_maps(pid);
            }
        }
    }

    fn lose(&mut self, count: u64) {
        if count > 0 {
            self.stale = true;
            self.count(counter::LOST.to_owned(), count);
        }
    }

    fn count(&mut self, key: String, amount: u64) {
        self.tasks.facts.push(Fact::Count(key, amount));
    }

    fn take(&mut self, Item { time, pid, tid, what }: Item) {
        match what {
            What::Lost(count) => return self.lose(count),
            What::Throttle => return self.count(counter::THROTTLED.to_owned(), 1),
            // A look can end after its thread has; and a task that is being torn down has no ids.
            What::Off { .. } | What::Exit if !self.tasks.threads.contains_key(&tid) => return,
            _ if pid == 0 || pid == u32::MAX || tid == u32::MAX => return,
            _ => self.tasks.adopt(pid, tid),
        }
        let Some(thread) = self.tasks.threads.get_mut(&tid) else { return };
        match what {
            What::Sample(capture) => self.sample(pid, tid, *capture),
            What::SwitchIn => {
                let waited = thread.waits.switch_in(time);
                self.tasks.facts.extend(waited.and_then(|waited| wait_fact(thread, waited)));
            }
            What::SwitchOut { preempted } => thread.waits.switch_out(time, preempted),
            What::Off { since, wait, python } => thread.runs_python |= thread.waits.look(since, wait, python),
            What::Timed { weight, wait, python } => {
                let measure = wait.map_or(Measure::Cpu, Measure::Wait);
                let time = if wait.is_some() { time.saturating_sub(weight) } else { time };
                let mut observation = Observation::unwalked(time, thread.id, measure, weight, None);
                self.add_python(&mut observation, pid, python);
                self.tasks.facts.push(Fact::Sample(observation));
            }
            What::Found => thread.waits.found(time),
            What::Exit => {
                let waited = thread.waits.finish(time);
                self.tasks.facts.extend(waited.into_iter().filter_map(|waited| wait_fact(thread, waited)));
                self.tasks.exit(time, tid);
            }
            What::Fork { pid: child, tid: new } => {
                if self.weights.uses_perf {
                    perf::separate_clock(new);
                }
                self.tasks.fork(time, (pid, tid), (child, new));
            }
            What::Map(mapping) => self.tasks.map(pid, &mapping),
            What::Stale => self.tasks.reread_maps(pid),
            What::Exec { name } => self.tasks.exec(time, pid, name),
            What::Name { tid, name } => self.tasks.rename(tid, name),
            What::Lost(_) | What::Throttle => {}
        }
    }

    fn sample(&mut self, pid: u32, tid: u32, mut capture: Capture) {
        let Some(thread) = self.tasks.threads.get_mut(&tid) else { return };
        thread.waits.running();
        if matches!(capture.python, Reading::Frames(_)) {
            thread.runs_python = true;
            if thread.waits.last_in > Some(capture.time) {
                capture.python = Reading::Failed("resumed");
            }
        }
        let (measure, weight) = match capture.counter {
            Some(index) => (Measure::Counter(index), self.weights.counter_periods[index]),
            None => (Measure::Cpu, self.weights.period),
        };
        let mut observation = Observation::unwalked(capture.time, thread.id, measure, weight, None);
        if measure == Measure::Cpu && !matches!(capture.python, Reading::Failed(_)) {
            observation.core_wait = thread.waits.take_core(self.weights.period.max(10 * MS));
        }
        self.walk(&mut observation, pid, tid, &capture);
        self.add_python(&mut observation, pid, capture.python);
        let walked = self.tasks.processes.get(&pid).filter(|_| !observation.native.is_empty());
        if let (Some(stack), Some(process)) = (&observation.python, walked) {
            observation.depths = python::depths(stack, self.tasks.walker.frames(), &process.python);
        }
        observation.kernel = capture.kernel;
        self.tasks.facts.push(Fact::Sample(observation));
    }

    fn walk(&mut self, observation: &mut Observation, pid: u32, tid: u32, capture: &Capture) {
        let (Some(registers), Some(process)) = (&capture.registers, self.tasks.processes.get_mut(&pid))
        else {
            return;
        };
        let end = self.tasks.walker.walk(
            &mut process.space,
            pid,
            registers,
            &capture.stack,
            &mut observation.native,
        );
        observation.end = if end == End::Root { WalkEnd::Root } else { WalkEnd::Truncated };
        let stack_end = match end {
            End::Root => self.tasks.walker.frames().last().map(|root| root.sp.saturating_add(ROOT_ROOM)),
            End::OutOfStack => {
                Some(registers.sp().saturating_add((4 * capture.stack.len() as u64).clamp(1 << 20, DEEPEST)))
            }
            _ => None,
        };
        if let Some(stack_end) = stack_end.filter(|&found| Some(found) != self.shared.stack_ends.get(tid)) {
            self.shared.stack_ends.set(tid, stack_end);
        }
        if end != End::Root && observation.measure == Measure::Cpu {
            self.count(format!("{}{}", counter::TRUNCATED, end.name()), 1);
        }
    }

    fn add_python(&mut self, observation: &mut Observation, pid: u32, reading: Reading) {
        let reason = match reading {
            Reading::Frames(stack) => {
                return (observation.python, observation.read) = (Some(stack), PythonRead::Verified);
            }
            Reading::Unknown if self.tasks.processes.get(&pid).is_some_and(|p| p.python.is_python()) => {
                "starting"
            }
            Reading::Unknown | Reading::NoFrames => return,
            Reading::Failed(reason) => reason,
        };
        observation.read = PythonRead::Unverified;
        if observation.measure == Measure::Cpu {
            self.count(format!("{}{reason}", counter::UNVERIFIED), 1);
        }
    }
}

fn wait_fact(
    thread: &ThreadState,
    Waited { start, length, wait, stack }: Waited<PythonStack>,
) -> Option<Fact> {
    let observation = || Observation::unwalked(start, thread.id, Measure::Wait(wait), length, stack);
    (thread.runs_python || wait == Wait::Core).then(observation).map(Fact::Sample)
}
