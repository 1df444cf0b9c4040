//! The reader of one CPU's ring.
//!
//! It is pinned to that CPU and woken by every sample, so it preempts the sampled thread and reads its
//! Python frames before they change.

pub mod pause;
mod ticks;

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use crossbeam_channel::Sender;
use feedscope_sampler::perf::{self, Access, Body, Config, CounterIds, Record, Ring};
use feedscope_sampler::{clock, sched};
use feedscope_unwind::Registers;
use nix::poll::{PollFd, PollFlags, ppoll};
use rustc_hash::{FxBuildHasher, FxHashMap};

use self::ticks::Ticks;
use super::MS;
use super::item::{Capture, Item, Kernel, What};
use super::python::Reading;
use super::shared::Shared;

/// The mean time between looks at blocked threads. Looks keep their own beat: taken
/// along with samples, they would never find a busy thread in its short waits.
pub const LOOK_EVERY: u64 = 37 * MS;
/// How far that time varies either way. A steady beat can fall in step with a training loop.
pub const LOOK_SWAY: u64 = 9 * MS;
/// How often a reader forgets the threads that have ended.
const SWEEP_EVERY: u64 = 2000 * MS;
/// A thread that ran on for longer than this after its tick may be in another step.
const PROMPT: u64 = 150_000;
/// The same for a tick in the kernel, which may finish its work before it lets the reader in.
const PROMPT_IN_KERNEL: u64 = 500_000;
/// How many blocked threads one waking looks at, since the sampled thread waits meanwhile.
const LOOKS: usize = 16;

/// A tick whose thread has not been read yet.
struct Pending {
    pid: u32,
    tid: u32,
    capture: Box<Capture>,
    /// For how long the thread may run on.
    limit: u64,
    /// When it left the CPU.
    left: Option<u64>,
}

pub struct Reader {
    shared: Arc<Shared>,
    own_pid: u32,
    counters: Option<CounterIds>,
    /// `None` where the kernel drops no ticks.
    ticks: Option<Ticks>,
    /// When the reader meant to wake.
    alarm: u64,
    /// The event that speaks for each thread and counter. An attach can cover a new thread twice.
    sources: FxHashMap<(u32, Option<usize>), u64>,
    /// Threads that blocked here and have not been looked at, as pid and thread id.
    blocked: VecDeque<(u32, u32)>,
    pending: Vec<Pending>,
    items: Vec<Item>,
}

impl Reader {
    pub fn new(shared: Arc<Shared>, config: &Config, counters: CounterIds) -> Self {
        Self {
            shared,
            own_pid: std::process::id(),
            counters: (!config.counters.is_empty()).then_some(counters),
            ticks: (config.access == Access::User).then(|| Ticks::new(config.period)),
            alarm: 0,
            sources: FxHashMap::default(),
            blocked: VecDeque::new(),
            pending: Vec::new(),
            items: Vec::new(),
        }
    }

    /// Reads `ring` until the session stops. All that happened before `progress` has been sent.
    pub fn run(mut self, mut ring: Ring, channel: &Sender<Vec<Item>>, progress: &AtomicU64) {
        // Unpinned or slow to wake, the reader still works: its reads fail verification and are counted.
        let _ = sched::pin(&[ring.cpu]);
        sched::wake_promptly();
        let (mut look_due, mut sweep_due) = (0u64, 0);
        loop {
            let (last, woke) = (self.shared.is_stopping(), clock::now());
            ring.drain(|bytes| perf::parse(bytes).into_iter().for_each(|record| self.take(record)));
            self.read_pending();
            if woke >= look_due {
                self.look_at_blocked();
                look_due = woke + LOOK_EVERY - LOOK_SWAY + FxBuildHasher.hash_one(woke) % (2 * LOOK_SWAY);
            }
            if woke >= sweep_due {
                self.sweep();
                sweep_due = woke + SWEEP_EVERY;
            }
            self.shared.offer(channel, std::mem::take(&mut self.items));
            progress.store(if last { u64::MAX } else { woke }, Ordering::Release);
            if last {
                return;
            }
            let now = clock::now();
            let tick = self.ticks.as_mut().and_then(|ticks| ticks.sleep(now));
            let sleep = look_due.saturating_sub(now).min(tick.unwrap_or(u64::MAX));
            self.alarm = now + sleep;
            let readable = &mut [PollFd::new(ring.as_fd(), PollFlags::POLLIN)];
            let _ = ppoll(readable, Some(Duration::from_nanos(sleep).into()), None);
        }
    }

    fn take(&mut self, Record { pid, tid, time, id, body }: Record) {
        let counter = self.counters.as_ref().and_then(|counters| counters.get(id));
        let about_the_ring = matches!(body, Body::Lost(_) | Body::Throttle);
        if !about_the_ring && (pid == self.own_pid || *self.sources.entry((tid, counter)).or_insert(id) != id)
        {
            return;
        }
        let repeated = self.follow_clock(pid, tid, time, counter, &body);
        let what = match body {
            Body::Sample(_) if repeated => return,
            Body::Sample(sample) => return self.copy(pid, tid, time, counter, sample),
            Body::SwitchIn => {
                self.blocked.retain(|&(_, other)| other != tid);
                What::SwitchIn
            }
            Body::SwitchOut { preempted } => {
                for pending in self.pending.iter_mut().filter(|pending| pending.tid == tid) {
                    pending.left.get_or_insert(time);
                }
                if !preempted {
                    self.blocked.push_back((pid, tid));
                }
                What::SwitchOut { preempted }
            }
            Body::Fork { pid: child, tid: new } => {
                if child != pid {
                    self.shared.interpreters.inherit(pid, child);
                }
                What::Fork { pid: child, tid: new }
            }
            Body::Exit => What::Exit,
            Body::Map(mapping) => What::Map(Box::new(mapping)),
            Body::Name { name, exec: true, .. } => What::Exec { name },
            Body::Name { tid, name, exec: false } => What::Name { tid, name },
            Body::Lost(count) => What::Lost(count),
            Body::Throttle => What::Throttle,
        };
        self.items.push(Item { time, pid, tid, what });
    }

    /// Queues the ticks that `body` shows were dropped. Returns whether it repeats one of those.
    fn follow_clock(&mut self, pid: u32, tid: u32, time: u64, counter: Option<usize>, body: &Body) -> bool {
        let Some(ticks) = &mut self.ticks else { return false };
        let mut repeated = false;
        match *body {
            Body::Sample(_) if counter.is_none() => repeated = ticks.sample(pid, tid, time),
            Body::SwitchIn => ticks.switch_in(pid, tid, time),
            Body::SwitchOut { preempted } => ticks.switch_out(tid, time, preempted),
            Body::Exit => ticks.exit(tid, time),
            Body::Fork { tid, .. } => ticks.forget(tid),
            Body::Lost(_) | Body::Throttle => ticks.lose_track(),
            _ => {}
        }
        for tick in ticks.dropped.drain(..) {
            // A tick that we slept through can be read only if its thread happened to stop just after it.
            // Threads stop in some places more than others, and these few reads would stand for all the rest.
            let limit = if tick.time.abs_diff(self.alarm) <= PROMPT { PROMPT_IN_KERNEL } else { 0 };
            let capture = Box::new(Capture {
                time: tick.time,
                counter: None,
                registers: None,
                stack: Vec::new(),
                stack_cut: false,
                kernel: Kernel::Hidden,
                python: Reading::Unknown,
            });
            self.pending.push(Pending { pid: tick.pid, tid: tick.tid, capture, limit, left: None });
        }
        repeated
    }

    fn copy(&mut self, pid: u32, tid: u32, time: u64, counter: Option<usize>, sample: perf::Sample) {
        let registers = sample.registers.as_ref().map(Registers::from_perf);
        let depth = registers.and_then(|registers| pause::known_depth(&self.shared, tid, registers.sp()));
        let whole = depth.and_then(|depth| sample.stack.get(..depth as usize));
        let limit = if sample.kernel.is_empty() { PROMPT } else { PROMPT_IN_KERNEL };
        let capture = Box::new(Capture {
            time,
            counter,
            registers,
            stack: whole.unwrap_or(sample.stack).to_vec(),
            // Even a short copy may be cut: the kernel stops at a page that the job has never touched.
            stack_cut: whole.is_none(),
            kernel: Kernel::Frames(sample.kernel),
            python: Reading::Unknown,
        });
        self.pending.push(Pending { pid, tid, capture, limit, left: None });
    }

    /// Reads the threads of the pending ticks, the latest first: only that one can still be in time.
    fn read_pending(&mut self) {
        while let Some(Pending { pid, tid, mut capture, limit, left }) = self.pending.pop() {
            let ran_on = left.map_or(u64::MAX, |left| left.saturating_sub(capture.time));
            let prompt = ran_on <= limit;
            // A system call may write its result into the stack without any user code having run.
            let may_change = ran_on <= PROMPT && !capture.kernel.is_absent();
            let stack = capture.registers.as_ref().map(|registers| (registers.sp(), &capture.stack[..]));
            capture.python = self.shared.interpreters.read_sampled(pid, tid, stack.unwrap_or_default());
            let has_frames = matches!(capture.python, Reading::Frames(_));
            let to_verify = has_frames && prompt;
            let unchanged =
                (to_verify || capture.stack_cut) && pause::complete_stack(&self.shared, tid, &mut capture);
            let mut time = capture.time;
            if to_verify && (unchanged || may_change) {
                time = clock::now();
            } else if has_frames {
                capture.python = Reading::Failed(if prompt { "stack_changed" } else { "late" });
            }
            self.items.push(Item { time, pid, tid, what: What::Sample(capture) });
        }
    }

    /// Without this the tables would grow with every thread, and a reused id would inherit their entries.
    fn sweep(&mut self) {
        let is_live = |tid| self.shared.threads.get(tid).is_some();
        self.sources.retain(|&(tid, _), _| is_live(tid));
        self.ticks.iter_mut().for_each(|ticks| ticks.keep_only(is_live));
    }

    fn look_at_blocked(&mut self) {
        let due = self.blocked.drain(..self.blocked.len().min(LOOKS));
        self.items.extend(due.filter_map(|(pid, tid)| pause::look_at_blocked(&self.shared, pid, tid)));
        // Threads that block here and wake elsewhere can come faster than they are looked at.
        let excess = self.blocked.len().saturating_sub(16 * LOOKS);
        self.blocked.drain(..excess);
    }
}
