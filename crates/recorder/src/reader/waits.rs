//! Looks at nearly every block of the few threads that may be trainers.
//!
//! The readers look at blocked threads some thirty times a second, which tells where a thread waits but
//! not each time that it does. A trainer's waits are its loop's clock, so each such thread gets a ring
//! that wakes the wait reader when it leaves a CPU. If it is still blocked a little later, it gets a look.

use std::hash::BuildHasher;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use feedscope_sampler::perf::{Switched, Switches};
use feedscope_sampler::sched;
use log::{debug, info};
use nix::poll::{PollFd, PollFlags, ppoll};
use rustc_hash::FxBuildHasher;

use super::pause;
use crate::MS;
use crate::feed::Feeds;
use crate::item::{Item, What};
use crate::python::{Candidate, Claim};
use crate::shared::Shared;
use crate::threads::Stop;

/// A block gets its look once it has lasted this long; within a burst of switches, up to twice as long.
const DELAY: u64 = 700_000;
/// After this many blocks in a row that outlasted the delay, looks come at once, which saves a waking.
const STEADY: u32 = 4;
/// How often the list of threads is renewed, and twice as often while it is empty.
const LIST_EVERY: u64 = 100 * MS;
/// How much of the budget can be saved up, so that a short run is exact even with very short steps.
const SAVINGS: u64 = 5000 * MS;
/// The budget of looks a second, until the rate falls.
const MOST_LOOKS: u64 = 300;
/// A look costs as much as this many wakings, the one for the ring's signal included.
const WAKINGS: u64 = 4;
/// A thread that switches this often between two reads is slowed down by the ring's signals.
const MAX_SWITCHES: usize = 64;
/// How long a thread is left to the readers when it costs too much.
const REST: u64 = 1000 * MS;
/// A ring that is out of step is paused after a random time of up to this, for three such times or less.
/// That mends it if the thread is off its CPU at both ends of the pause or at neither, which is likelier
/// than not for moments that have nothing to do with the thread's own beat.
const RESTEP: u64 = 8 * MS;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum State {
    /// Until the ring's signal.
    Listening,
    /// The thread has blocked. It gets a look at this time, unless it has switched again.
    Blocked(u64),
    /// The ring is out of step, and will be paused at this time.
    OutOfStep(u64),
    /// The ring is paused until this time.
    Paused(u64),
}

struct Followed {
    thread: Candidate,
    /// `None` if the kernel refused a ring.
    switches: Option<Switches>,
    state: State,
    /// What the tracker was last told: whether each block gets a look.
    is_close: bool,
    /// How many blocks in a row have been long enough for a look, and when the last look was.
    streak: u32,
    looked: u64,
}

pub struct WaitReader {
    shared: Arc<Shared>,
    followed: Vec<Followed>,
    /// The time that the looks so far have used up. The budget is how far that lies in the past.
    spent_until: u64,
    items: Vec<Item>,
}

impl WaitReader {
    pub fn new(shared: Arc<Shared>) -> Self {
        Self { shared, followed: Vec::new(), spent_until: 0, items: Vec::new() }
    }

    /// Works until `stop`. It has no feed of its own to hold the tracker back: a look that comes too
    /// late is merely refused.
    pub fn run(mut self, feeds: &Feeds, stop: &Stop) {
        sched::wake_promptly();
        let mut list_due = 0;
        while !stop.is_asked() {
            let now = self.shared.host.now();
            if now >= list_due {
                self.list(now);
                list_due = now
                    + if self.followed.is_empty() { LIST_EVERY / 2 } else { LIST_EVERY } * self.shared.ease();
            }
            self.spent_until = self.spent_until.max(now.saturating_sub(SAVINGS));
            (0..self.followed.len()).for_each(|index| self.attend(index, now));
            feeds.offer(std::mem::take(&mut self.items));
            self.sleep(list_due);
        }
    }

    fn list(&mut self, now: u64) {
        let wanted = self.shared.interpreters.trainers.chosen();
        for mut dropped in
            self.followed.extract_if(.., |it| wanted.iter().all(|other| other.tid != it.thread.tid))
        {
            self.items.extend(dropped.tell(false, now));
        }
        for thread in wanted {
            if let Some(known) = self.followed.iter_mut().find(|it| it.thread.tid == thread.tid) {
                known.thread = thread;
                continue;
            }
            let switches = Switches::follow(thread.tid)
                .inspect(|_| {
                    debug!("thread {} may be a trainer, so each of its waits gets a look", thread.tid)
                })
                .inspect_err(|errno| info!("the waits of thread {} are only sampled: {errno}", thread.tid));
            self.followed.push(Followed {
                thread,
                switches: switches.ok(),
                state: State::Listening,
                is_close: false,
                streak: 0,
                looked: 0,
            });
        }
    }

    /// The time in which the budget gains a waking for the followed thread at `index`.
    fn cost_of_a_waking(&self, index: usize) -> u64 {
        let cores = self.shared.busy_cores.load(Ordering::Relaxed);
        1000 * MS / WAKINGS / looks_a_second(self.followed[index].thread.claim, self.shared.ease(), cores)
    }

    fn attend(&mut self, index: usize, now: u64) {
        let waking = self.cost_of_a_waking(index);
        let followed = &mut self.followed[index];
        let Some(switches) = &mut followed.switches else { return };
        let chance = FxBuildHasher.hash_one(now) % RESTEP;
        let was_blocked = match followed.state {
            State::Blocked(due) | State::OutOfStep(due) | State::Paused(due) if now < due => return,
            State::OutOfStep(_) => {
                let _ = switches.pause(true);
                return followed.state = State::Paused(now + RESTEP + 2 * chance);
            }
            State::Paused(_) => {
                switches.read();
                let _ = switches.pause(false);
                return followed.state = State::Listening;
            }
            state => state != State::Listening,
        };
        followed.state = State::Listening;
        let Some(switched) = switches.read() else {
            if was_blocked {
                self.look(index, now);
            }
            return;
        };
        self.spent_until += waking;
        if was_blocked || (switched.blocked && now < followed.looked + DELAY) {
            followed.streak = 0;
        }
        // The children of `multiprocessing` get only what the likelier trainers leave.
        let reserved = if followed.thread.claim == Claim::Child { SAVINGS / 2 } else { 0 };
        let costs_too_much = switched.count > MAX_SWITCHES || self.spent_until + reserved > now;
        if costs_too_much {
            let _ = switches.pause(true);
            followed.state = State::Paused(now + REST * self.shared.ease());
            self.items.extend((reserved == 0).then_some(Item {
                time: now,
                pid: 0,
                tid: 0,
                what: What::Rested(self.shared.ease()),
            }));
        }
        self.items.extend(followed.tell(switched.in_step && !costs_too_much, now));
        match switched {
            _ if costs_too_much => {}
            Switched { in_step: false, .. } => followed.state = State::OutOfStep(now + chance),
            Switched { blocked: false, .. } => {}
            _ if followed.streak >= STEADY => self.look(index, now),
            _ => followed.state = State::Blocked(now + DELAY),
        }
    }

    fn look(&mut self, index: usize, now: u64) {
        self.spent_until += (WAKINGS - 1) * self.cost_of_a_waking(index);
        let followed = &mut self.followed[index];
        (followed.streak, followed.looked) = (followed.streak.saturating_add(1), now);
        self.items.extend(pause::look_at_blocked(&self.shared, followed.thread.pid, followed.thread.tid));
    }

    /// Sleeps until a ring that is listened to signals, or something is due.
    fn sleep(&mut self, latest: u64) {
        let (mut due, mut tids, mut rings) = (latest, Vec::new(), Vec::new());
        for followed in &self.followed {
            match (followed.state, &followed.switches) {
                (State::Blocked(time) | State::OutOfStep(time) | State::Paused(time), _) => {
                    due = due.min(time)
                }
                (State::Listening, Some(switches)) => {
                    tids.push(followed.thread.tid);
                    rings.push(PollFd::new(switches.as_fd(), PollFlags::POLLIN));
                }
                (State::Listening, None) => {}
            }
        }
        let sleep = Duration::from_nanos(due.saturating_sub(self.shared.host.now()));
        let _ = ppoll(&mut rings, Some(sleep.into()), None);
        let has_ended =
            |ring: &PollFd| ring.revents().is_some_and(|events| events.contains(PollFlags::POLLHUP));
        let ended: Vec<_> =
            tids.into_iter().zip(&rings).filter(|(_, ring)| has_ended(ring)).map(|(tid, _)| tid).collect();
        for tid in ended {
            self.shared.interpreters.trainers.withdraw(tid);
            self.followed.retain(|followed| followed.thread.tid != tid);
        }
    }
}

/// The budget of all threads together, were each of `claim`. Once the rate has fallen it grows with the job's busy
/// `cores`. A trainer whose loader has a count needs less, since its blocks are not what counts its batches.
fn looks_a_second(claim: Claim, ease: u64, cores: u64) -> u64 {
    let (per_core, rarer) = if claim == Claim::Owner { (4, ease * ease) } else { (15, ease) };
    (per_core * cores).clamp((MOST_LOOKS / rarer).max(1), MOST_LOOKS)
}

impl Followed {
    /// The item that tells the tracker of a change in whether each block gets a look.
    fn tell(&mut self, is_close: bool, time: u64) -> Option<Item> {
        let Candidate { pid, tid, .. } = self.thread;
        (std::mem::replace(&mut self.is_close, is_close) != is_close).then_some(Item {
            time,
            pid,
            tid,
            what: What::Followed(is_close),
        })
    }
}
