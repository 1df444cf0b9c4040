//! Asks threads to stop, reads those that have, and lets them go.

use std::time::Duration;

use feedscope_sampler::ptrace::{Outcome, Stopped, Tracer};
use feedscope_unwind::Registers;
use log::{debug, info};
use rustc_hash::FxHashMap;

use super::thread::{Round, Watched};
use crate::item::{Capture, Kernel, What};
use crate::python::Reading;
use crate::reader::pause;

/// After this many refusals in a row a thread is read without a stop. A single one may be another profiler's stop.
const REFUSALS: u32 = 3;
/// How long before our waking a thread that we displaced may have left the CPU.
const SWITCH: u64 = 100_000;

/// A thread that has been asked to stop.
pub struct Asked {
    pub tid: u32,
    time: u64,
    /// The rounds that have found it on a CPU. A long system call runs to its end before the stop.
    pub looks: u64,
    /// When we woke, if it counts only in case that is what took the CPU from it.
    displaced_at: Option<u64>,
}

pub struct Stops {
    /// `None` for the timer.
    tracer: Option<Tracer>,
    /// By pid: only one thread of a process is held at a time.
    pub asked: FxHashMap<u32, Asked>,
    /// Whether the kernel may have anything to report.
    holds_any: bool,
}

impl Stops {
    pub fn new(stops: bool) -> Self {
        let tracer = || Tracer::new().inspect_err(|errno| info!("no thread can be stopped: {errno}")).ok();
        Self { tracer: stops.then(tracer).flatten(), asked: FxHashMap::default(), holds_any: false }
    }

    /// Samples `thread`, at once if it cannot be stopped. Returns whether it has been asked to stop instead.
    pub fn sample(&mut self, thread: &mut Watched, displaced_at: Option<u64>, round: &mut Round) -> bool {
        if let Some(tracer) = self.tracer.as_ref().filter(|_| thread.backoff.allows_stop(thread.clocks.ran)) {
            if self.asked.contains_key(&thread.pid) {
                return false;
            }
            let time = round.shared.host.now();
            if !thread.status.is_traced && tracer.interrupt(thread.pid, thread.tid).is_ok() {
                self.asked.insert(thread.pid, Asked { tid: thread.tid, time, looks: 1, displaced_at });
                (thread.refusals, self.holds_any) = (0, true);
                return true;
            }
            thread.refusals = thread.refusals.saturating_add(1);
            match thread.refusals {
                ..REFUSALS => return false,
                REFUSALS => debug!("thread {} cannot be stopped, so it is read while it runs", thread.tid),
                _ => {}
            }
        }
        thread.peek(round);
        false
    }

    pub fn holds_any(&self) -> bool {
        self.holds_any
    }

    /// Waits for at most `patience` for a stop. Gives its pid too if it is one that was asked for.
    pub fn next(&mut self, patience: u64) -> Option<(Stopped, Option<(u32, Asked)>)> {
        let tracer = self.tracer.as_mut().filter(|_| self.holds_any)?;
        match tracer.next(Duration::from_nanos(patience)) {
            Outcome::Stopped(stopped) => {
                let asked = self.asked.extract_if(|pid, it| [*pid, it.tid].contains(&stopped.tid)).next();
                let tid = stopped.tid;
                return Some((stopped, asked.filter(|(_, it)| it.tid == tid)));
            }
            Outcome::Gone(tid) => self.asked.retain(|_, asked| asked.tid != tid),
            Outcome::Pending => {}
            Outcome::NoneLeft => {
                self.holds_any = false;
                self.asked.clear();
            }
        }
        None
    }
}

/// Reads a thread that stands still.
pub fn read(stopped: &Stopped, asked: &Asked, thread: &mut Watched, round: &mut Round) {
    let (shared, now) = (round.shared, round.shared.host.now());
    let queued = thread.stopped(asked.time, now);
    thread.backoff.note_stop(stopped.interrupted_a_call(), thread.clocks.ran, round.pace);
    // One that was waiting for the CPU already stands where the scheduler likes to switch, which is no fair sample.
    let is_fair = asked.displaced_at.is_none_or(|woke| queued <= now - woke + SWITCH);
    let Some(registers) = stopped.registers().as_ref().map(Registers::from_perf).filter(|_| is_fair) else {
        return;
    };
    let mut capture = Box::new(Capture {
        time: now,
        counter: None,
        weight: 0,
        registers: Some(registers),
        stack: Vec::new(),
        stack_cut: true,
        kernel: if stopped.is_in_call() { Kernel::AtCall } else { Kernel::Frames(Vec::new()) },
        python: Reading::Unknown,
    });
    pause::complete_stack(shared, thread.tid, &mut capture);
    capture.python =
        shared.interpreters.read_sampled(thread.pid, thread.tid, (registers.sp(), &capture.stack));
    thread.released(shared.host.now() - now);
    capture.weight = thread.weigh(round, asked.looks, &capture.python);
    round.items.extend((capture.weight > 0).then(|| thread.item(now, What::Sample(capture))));
}
