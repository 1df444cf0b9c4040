//! The tracker: orders a source's items, follows the process tree, unwinds, and verifies Python reads.

pub mod launch_facts;
mod runtime;
mod sorter;
mod tasks;
mod waits;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};
use feedscope_cpython::News;
use feedscope_profile::Wait;
use feedscope_profile::keys::counter;
use feedscope_unwind::End;
use log::info;

use self::sorter::Sorter;
use self::tasks::{Tasks, ThreadState};
use self::waits::Waited;
use super::MS;
use super::fact::{Fact, Measure, Observation};
use super::feed::Feeds;
use super::item::{Capture, Item, What};
use super::python::{self, PythonStack, Reading};
use super::reader::pause::DEEPEST;
use super::shared::Shared;
use super::stack::{MergedStack, NativeStack, Stack};

/// The tracker works in rounds and sleeps in between, so that sending to it needs no system call. Each
/// round starts with cold caches, so a steady job gets few of them.
const CALM_ROUND: Duration = Duration::from_millis(100);
/// The sleep while the job forks or maps code, or while batches come fast.
const LIVELY_ROUND: Duration = Duration::from_millis(15);
/// Batches come fast if more than this many would pile up during a calm round.
const CALM_BATCHES: usize = 512;
/// The kernel stamps a record a moment before it shows in its ring, so the tracker stays this far behind.
const STAMP_LAG: u64 = MS;
/// How much stack is kept above a thread's outermost frame. A walk reads there to see that it has ended.
const ROOT_ROOM: u64 = 1024;
/// How often waits that go on are recorded, and losses dealt with.
const UPKEEP_EVERY: u64 = 200 * MS;
/// How often, at most, the interpreters are asked for numbers between samples.
const NUMBERS_EVERY: u64 = 50 * MS;

pub struct Tracker {
    shared: Arc<Shared>,
    feeds: Arc<Feeds>,
    tasks: Tasks,
    /// Whether records were lost, so that mappings may be missing.
    stale: bool,
}

impl Tracker {
    pub fn new(feeds: Arc<Feeds>) -> Self {
        let shared = feeds.shared.clone();
        Self { tasks: Tasks::new(shared.clone()), shared, feeds, stale: false }
    }

    /// Works until the session is ending and every feed has closed.
    pub fn run(mut self, items: &Receiver<Vec<Item>>, facts: &Sender<Vec<Fact>>) {
        self.shared.tracker.get_or_init(std::thread::current);
        let (mut sorter, mut upkeep_due, mut last_round) = (Sorter::default(), 0, CALM_ROUND);
        let mut numbers_due = 0;
        loop {
            // Read before the feeds, so that a feed which opens meanwhile has only later items.
            let (ending, now) = (self.shared.ending.load(Ordering::Acquire), self.shared.host.now());
            let reached = self.feeds.reached().unwrap_or(if ending { u64::MAX } else { now });
            let batches = items.len();
            items.try_iter().take(batches).for_each(|batch| sorter.add(batch));
            self.lose(sorter.take_lost());
            if now >= numbers_due && !ending {
                self.shared.interpreters.poll();
                numbers_due = now + NUMBERS_EVERY;
            }
            let item = |(pid, news): (u32, News)| Item {
                time: news.time,
                pid,
                tid: news.tid,
                what: What::News(news.into()),
            };
            sorter.add(self.shared.interpreters.take_news().into_iter().map(item).collect());
            let settled = reached.saturating_sub(STAMP_LAG);
            for item in sorter.release(settled) {
                self.take(item);
            }
            self.tasks.find_interpreters();
            let finished = reached == u64::MAX;
            if finished || settled >= upkeep_due {
                self.upkeep(settled.min(now), finished);
                upkeep_due = settled.saturating_add(UPKEEP_EVERY);
            }
            let images = self.tasks.walker.take_new_images().into_iter().map(Fact::Image);
            let batch: Vec<_> = images.chain(self.tasks.facts.drain(..)).collect();
            // If the writer is behind, this blocks. The feeds then fill up, and count what they drop.
            if (!batch.is_empty() && facts.send(batch).is_err()) || finished {
                return;
            }
            let busy = batches as f64 * CALM_ROUND.div_duration_f64(last_round) > CALM_BATCHES as f64;
            last_round = if busy || self.shared.is_hurried(self.shared.host.now()) {
                LIVELY_ROUND
            } else {
                CALM_ROUND * self.shared.ease().min(4) as u32
            };
            std::thread::park_timeout(last_round);
        }
    }

    fn upkeep(&mut self, now: u64, finished: bool) {
        self.record_open_waits(now, finished);
        self.lose(self.shared.dropped.swap(0, Ordering::Relaxed));
        if std::mem::take(&mut self.stale) {
            info!("records were lost, so the mappings of all processes are read again");
            for pid in self.tasks.processes.keys().copied().collect::<Vec<_>>() {
                self.tasks.reread_maps(pid);
            }
        }
    }

    /// Records the pieces that are due of waits that go on, or with `end` all that is left of them.
    fn record_open_waits(&mut self, now: u64, end: bool) {
        for thread in self.tasks.threads.values_mut() {
            let unsampled = thread.runtime.unsampled(now, end);
            self.tasks.facts.extend(unsampled.map(|weight| unsampled_fact(thread, now, weight)));
            let waited = match end {
                true => std::mem::take(&mut thread.waits).finish(now),
                false => Vec::from_iter(thread.waits.progress(now, self.shared.longest_piece)),
            };
            self.tasks.facts.extend(waited.into_iter().filter_map(|waited| wait_fact(thread, waited)));
        }
    }

    fn lose(&mut self, count: u64) {
        if count > 0 {
            self.stale = true;
            // Switches may be among them.
            self.tasks.threads.values_mut().for_each(|thread| thread.runtime = Default::default());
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
            What::Warning(warning) => return self.tasks.facts.push(Fact::Warning(warning)),
            What::SourceEnded => return self.record_open_waits(time, true),
            What::Rested(seconds) => return self.count(counter::SAMPLED_WAITS.to_owned(), seconds),
            What::News(news) => {
                let thread =
                    [tid, pid].iter().find_map(|id| self.tasks.threads.get(id)).map(|thread| thread.id);
                return self.tasks.facts.push(Fact::News { pid, thread, news });
            }
            // A look at a thread can end after the thread has exited.
            What::Off { .. } | What::Followed(_) | What::Exit if !self.tasks.threads.contains_key(&tid) => {
                return;
            }
            // The kernel gives these ids to a task that it is tearing down.
            _ if pid == 0 || pid == u32::MAX || tid == u32::MAX => return,
            _ => self.tasks.adopt(pid, tid),
        }
        let Some(thread) = self.tasks.threads.get_mut(&tid) else { return };
        match what {
            What::Sample(capture) => self.sample(pid, tid, *capture),
            What::SwitchIn => {
                thread.runtime.switch_in(time);
                thread.waits.ease = self.shared.ease();
                let waited = thread.waits.switch_in(time);
                self.tasks.facts.extend(waited.and_then(|waited| wait_fact(thread, waited)));
            }
            What::SwitchOut { preempted } => {
                thread.runtime.switch_out(time);
                thread.waits.switch_out(time, preempted);
            }
            What::Off { since, wait, python } => thread.runs_python |= thread.waits.look(since, wait, python),
            What::Followed(is_followed) => thread.waits.is_followed = is_followed,
            What::Timed { weight, wait, python } => {
                let measure = wait.map_or(Measure::Cpu, Measure::Wait);
                let time = if wait.is_some() { time.saturating_sub(weight) } else { time };
                let mut observation = Observation::new(time, thread.id, measure, weight, Stack::Unseen);
                if wait.is_none() && matches!(python, Reading::Frames(_)) {
                    self.count(counter::UNCHECKED.to_owned(), 1);
                }
                observation.stack = Stack::unwalked(self.python_frames(&mut observation, pid, python));
                self.tasks.facts.push(Fact::Sample(observation));
            }
            What::Found => thread.waits.found(time),
            What::Exit => {
                let unsampled = thread.runtime.exit(time, thread.entry.creator.is_some());
                self.tasks.facts.extend(unsampled.map(|weight| unsampled_fact(thread, time, weight)));
                let waited = thread.waits.finish(time);
                self.tasks.facts.extend(waited.into_iter().filter_map(|waited| wait_fact(thread, waited)));
                self.tasks.exit(time, tid);
            }
            What::Fork { pid: child, tid: new, shares_clock } => {
                if shares_clock {
                    self.shared.host.separate_clock(new);
                }
                // Another poller may have told of the new thread first.
                if shares_clock || !self.tasks.threads.contains_key(&new) {
                    self.tasks.fork(time, (pid, tid), (child, new), shares_clock || child != pid);
                }
            }
            What::CreatedBy(creator) => self.tasks.set_creator(tid, creator),
            What::Map(mapping) => self.tasks.map(pid, &mapping),
            What::Stale => self.tasks.reread_maps(pid),
            What::Exec { name } => self.tasks.exec(time, pid, name),
            What::Name { tid, name } => self.tasks.rename(tid, name),
            What::Lost(_) | What::Throttle | What::SourceEnded | What::Rested(_) => {}
            What::News(_) | What::Warning(_) => {}
        }
    }

    fn sample(&mut self, pid: u32, tid: u32, mut capture: Capture) {
        let Some(thread) = self.tasks.threads.get_mut(&tid) else { return };
        thread.waits.running();
        if matches!(capture.python, Reading::Frames(_)) {
            thread.runs_python = true;
            // It got a CPU again between the tick and the end of the read.
            if thread.waits.last_in > Some(capture.time) {
                capture.python = Reading::Failed("resumed");
            }
        }
        if let Reading::Frames(_) | Reading::Failed(_) = capture.python {
            let is_late = matches!(capture.python, Reading::Failed("late" | "resumed" | "stack_changed"));
            self.shared.reads.fetch_add(1, Ordering::Relaxed);
            self.shared.late_reads.fetch_add(is_late.into(), Ordering::Relaxed);
        }
        let measure = capture.counter.map_or(Measure::Cpu, Measure::Counter);
        let weight = if measure == Measure::Cpu {
            thread.runtime.weigh(capture.time, capture.weight)
        } else {
            capture.weight
        };
        let mut observation = Observation::new(capture.time, thread.id, measure, weight, Stack::Unseen);
        if measure == Measure::Cpu && !matches!(capture.python, Reading::Failed(_)) {
            observation.core_wait = thread.waits.take_core(capture.weight.max(10 * MS));
        }
        let native = self.walk(pid, tid, &capture);
        let python = self.python_frames(&mut observation, pid, capture.python);
        observation.stack = match (native, python) {
            (None, python) => Stack::unwalked(python),
            (Some(native), None) => Stack::Native(native),
            (Some(native), Some(python)) => {
                let process = &self.tasks.processes[&pid].python;
                let depths = python::depths(&python, self.tasks.walker.frames(), process);
                Stack::Merged(MergedStack { native, python, depths })
            }
        };
        observation.kernel = capture.kernel;
        self.tasks.facts.push(Fact::Sample(observation));
    }

    /// Walks the native stack, if the capture has registers and its process is known.
    fn walk(&mut self, pid: u32, tid: u32, capture: &Capture) -> Option<NativeStack> {
        let (registers, process) = (capture.registers.as_ref()?, self.tasks.processes.get_mut(&pid)?);
        let mut frames = Vec::new();
        let end = self.tasks.walker.walk(&mut process.space, pid, registers, &capture.stack, &mut frames);
        // Code that is writable too, as a JIT compiler's may be, comes without any sign to a poller.
        if end == End::NoMapping
            && self.shared.misses_mappings.load(Ordering::Relaxed)
            && capture.time >= process.maps_due
        {
            process.maps_due = capture.time + UPKEEP_EVERY;
            self.tasks.reread_maps(pid);
            return self.walk(pid, tid, capture);
        }
        // Tell the source how much of this stack to fetch next time: up to its root, or else far more.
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
        if end != End::Root && capture.counter.is_none() {
            self.count(format!("{}{}", counter::TRUNCATED, end.name()), 1);
        }
        Some(NativeStack { frames, is_complete: end == End::Root })
    }

    /// The frames in `reading`. If there should be some and are none, marks `observation` and counts why.
    fn python_frames(
        &mut self,
        observation: &mut Observation,
        pid: u32,
        reading: Reading,
    ) -> Option<PythonStack> {
        let reason = match reading {
            Reading::Frames(stack) => return Some(stack),
            // The sample was taken just before we found the interpreter.
            Reading::Unknown if self.tasks.processes.get(&pid).is_some_and(|p| p.python.is_python()) => {
                "starting"
            }
            Reading::Unknown | Reading::NoFrames => return None,
            Reading::Failed(reason) => reason,
        };
        observation.python_is_missing = true;
        if observation.measure == Measure::Cpu {
            self.count(format!("{}{reason}", counter::UNVERIFIED), 1);
        }
        None
    }
}

/// Blocked time is recorded only for threads that run Python. Native pools sleep most of the time.
fn wait_fact(
    thread: &ThreadState,
    Waited { start, length, wait, stack }: Waited<PythonStack>,
) -> Option<Fact> {
    let observation =
        || Observation::new(start, thread.id, Measure::Wait(wait), length, Stack::unwalked(stack));
    (thread.runs_python || wait == Wait::Core).then(observation).map(Fact::Sample)
}

/// A sample without a stack for the CPU time that no other stands for.
fn unsampled_fact(thread: &ThreadState, now: u64, weight: u64) -> Fact {
    let mut observation = Observation::new(now, thread.id, Measure::Cpu, weight, Stack::Unseen);
    observation.python_is_missing = thread.runs_python;
    Fact::Sample(observation)
}
