//! Follows a wait from thread to thread, to the one that is really stuck.

use feedscope_attribute::{Exemption, Phase, Role, Waiting};
use feedscope_profile::trouble::{Call, Certainty, Ending, Fate, How, ProcessState};

use super::waiter::{Job, Waiter};
use super::{Death, Stuck, deaths};
use crate::thresholds::AFTERMATH;

/// A worker may wait for a pool of its own, and that for a program.
const DEEPEST: usize = 3;

/// Threads that each wait for the next, and what is wrong with the last.
pub(super) struct Chain<'j, 'a> {
    pub waiters: Vec<&'j Waiter<'a>>,
    /// Which of them is stuck. A program that it reads from may follow.
    pub stuck: &'j Waiter<'a>,
    pub cause: Stuck,
    pub certainty: Certainty,
}

impl<'j, 'a> Chain<'j, 'a> {
    fn new(waiter: &'j Waiter<'a>, cause: Stuck) -> Self {
        Self { waiters: vec![waiter], stuck: waiter, cause, certainty: Certainty::Likely }
    }

    fn behind(mut self, waiter: &'j Waiter<'a>) -> Self {
        self.waiters.insert(0, waiter);
        self
    }

    /// The greater explains more. Of like ones, that with the earliest batch is the one that is waited for.
    pub fn weight(&self) -> (u8, std::cmp::Reverse<Option<u64>>) {
        let cause = match self.cause {
            Stuck::InheritedLock | Stuck::InheritedPool => 6,
            Stuck::Stopped | Stuck::Gone(Some(_)) => 5,
            Stuck::Io => 4,
            Stuck::Loop => 3,
            Stuck::Sleep => 2,
            _ => 1,
        };
        (cause, std::cmp::Reverse(self.stuck.process.member.task.as_ref().and_then(|task| task.batch)))
    }
}

impl<'a> Job<'a> {
    /// Why `waiter` does not go on; `None` if it, or what it waits for, may just be at work.
    pub(super) fn explain<'j>(&'j self, waiter: &'j Waiter<'a>, depth: usize) -> Option<Chain<'j, 'a>> {
        match self.inherited(waiter) {
            Some(chain) => Some(chain),
            None if waiter.waits_for_others() => self.through_others(waiter, depth),
            None => self.by_itself(waiter),
        }
    }

    /// A fork copies only the thread that calls it. So what that waits for within its process cannot come, unless
    /// the process has started threads of its own.
    fn inherited<'j>(&'j self, waiter: &'j Waiter<'a>) -> Option<Chain<'j, 'a>> {
        let (thread, is_pool) = (waiter.thread, waiter.at.waiting.is_some());
        let waits = thread.call == Call::Lock
            && if thread.is_timed { is_pool && waiter.is_quiet() } else { waiter.is_still() };
        let others: Vec<_> = self
            .waiters
            .iter()
            .filter(|other| other.is_beside(waiter) && !other.is(waiter) && other.at.role != Role::Feeder)
            .collect();
        let is_parked = |other: &&Waiter| {
            other.thread.call == Call::Lock && other.is_still() && other.thread.stack.is_none()
        };
        // `Event().wait(5)` is a common way to sleep.
        let may_sleep = thread.is_timed && waiter.at.waiting == Some(Waiting::Pause) && waiter.is_still();
        if !(waiter.process.is_fork
            && waiter.is_main()
            && waits
            && waiter.stays()
            && others.iter().all(is_parked))
            || may_sleep
        {
            return None;
        }
        let cause =
            if is_pool || thread.library.is_some() { Stuck::InheritedPool } else { Stuck::InheritedLock };
        let certainty =
            if others.is_empty() && !thread.is_timed { Certainty::Certain } else { Certainty::Likely };
        Some(Chain { certainty, ..Chain::new(waiter, cause) })
    }

    /// Whether all looks found `waiter` in one call that makes data, rather than going from item to item.
    fn is_in_one_call(&self, waiter: &Waiter) -> bool {
        let (unchanged, profile) = (&waiter.unchanged, self.facts.profile);
        let changing = waiter.changing.map(|frame| profile.frames[frame].function);
        let is_fetching = unchanged.phase == Phase::Fetch || unchanged.asks();
        (unchanged.users.is_some() && unchanged.users != unchanged.asker)
            || changing.is_some_and(|function| self.facts.attribution.is_users(function))
            || (is_fetching && changing.is_none_or(|function| profile.functions[function].generator))
    }

    fn by_itself<'j>(&'j self, waiter: &'j Waiter<'a>) -> Option<Chain<'j, 'a>> {
        let is_users =
            |&&frame: &&_| self.facts.attribution.is_users(self.facts.profile.frames[frame].function);
        // A thread that sleeps in its own top function may be a heartbeat.
        let may_idle =
            !waiter.is_worker() && !waiter.is_trainer && waiter.at.frames.iter().filter(is_users).count() < 2;
        let cause = match &waiter.thread.call {
            Call::Stopped => Stuck::Stopped,
            Call::Io(io) if waiter.is_quiet() && waiter.stays() => {
                let is_peer = |other: &&Waiter| {
                    other.run == waiter.run
                        && other.is_main()
                        && io.peers.contains(&other.pid())
                        && self.is_below(other.pid(), waiter)
                };
                let peer = self.waiters.iter().find(is_peer);
                return Some(Chain {
                    waiters: [waiter].into_iter().chain(peer).collect(),
                    ..Chain::new(waiter, Stuck::Io)
                });
            }
            // Data flows.
            Call::Io(_) if waiter.stays() => return None,
            Call::Sleep if may_idle => return None,
            // Ray Data's loader polls while other processes make the batch.
            _ if waiter.is_in_loaders_code()
                && self.helpers(waiter).iter().any(|helper| helper.is_busy()) =>
            {
                return None;
            }
            _ if !self.is_in_one_call(waiter) => return None,
            Call::Sleep if waiter.is_still() => Stuck::Sleep,
            _ => Stuck::Loop,
        };
        Some(Chain::new(waiter, cause))
    }

    /// The threads that `waiter` may be waiting for: a known loader's workers, or else its process's other threads
    /// and its descendants.
    fn helpers<'j>(&'j self, waiter: &'j Waiter<'a>) -> Vec<&'j Waiter<'a>> {
        let trains = |other: &Waiter| {
            self.trainers().any(|trainer| {
                trainer.run == other.run
                    && !trainer.is_beside(waiter)
                    && self.is_below(trainer.pid(), waiter)
                    && (trainer.is_beside(other) || self.is_below(other.pid(), trainer))
            })
        };
        let mut helpers: Vec<_> =
            self.around(waiter).filter(|other| !other.is_trainer && !trains(other)).collect();
        let workers: Vec<_> = helpers.iter().copied().filter(|other| other.at.role == Role::Worker).collect();
        if waiter.is_in_loaders_code() && !workers.is_empty() {
            // A worker that is still starting has no loop yet.
            helpers.retain(|other| other.at.role == Role::Worker || (other.is_main() && other.is_busy()));
        }
        helpers
    }

    fn through_others<'j>(&'j self, waiter: &'j Waiter<'a>, depth: usize) -> Option<Chain<'j, 'a>> {
        let helpers = self.helpers(waiter);
        let explain = |helper: &'j Waiter<'a>| match helper.waits_for_others() {
            _ if matches!(helper.at.exemption, Some(Exemption::Checkpoint | Exemption::Compile)) => None,
            _ if helper.at.exemption == Some(Exemption::Evaluation) && !waiter.at.asks() => None,
            true if depth < DEEPEST && !helper.is_beside(waiter) && helper.is_main() => {
                self.explain(helper, depth + 1)
            }
            true => (helper.is_still() && !helper.thread.is_timed).then(|| Chain::new(helper, Stuck::Lock)),
            false => self.by_itself(helper),
        };
        let (mut chains, mut at_work) = (Vec::new(), Vec::new());
        for &helper in &helpers {
            match self.inherited(helper).filter(|_| helper.at.users.is_some()) {
                Some(chain) => chains.push(chain),
                None if helper.is_idle()
                    && (helper.thread.stack.is_some() || waiter.thread.call != Call::Child) => {}
                None => explain(helper).map_or_else(|| at_work.push(helper), |chain| chains.push(chain)),
            }
        }
        // While some thread is at work, only a worker is known to matter.
        chains.retain(|chain| chain.waiters[0].is_worker() || !at_work.iter().any(|helper| helper.is_busy()));
        let receives = waiter.at.waiting == Some(Waiting::Receive);
        let gone = self.gone(waiter).filter(|_| receives);
        let of_gone = |death: Option<Death>, certainty| Chain {
            certainty,
            ..Chain::new(waiter, Stuck::Gone(death.map(Box::new)))
        };
        let is_recent = |(time, _): &&(u64, Death)| time.saturating_add(AFTERMATH) >= waiter.since;
        let certainty = if at_work.is_empty() { Certainty::Certain } else { Certainty::Likely };
        let recent =
            gone.as_ref().filter(is_recent).map(|(_, death)| of_gone(Some(death.clone()), certainty));
        let best =
            chains.into_iter().map(|chain| chain.behind(waiter)).chain(recent).max_by_key(Chain::weight);
        let queue = waiter.process.member.progress.and_then(|progress| progress.queue);
        let workers = helpers.iter().filter(|helper| helper.at.role == Role::Worker).count() as u64;
        let has_all_workers = workers >= queue.map_or(1, |[asked, ..]| asked.max(1));
        match &waiter.thread.call {
            _ if best.is_some() => best,
            _ if !at_work.is_empty() || waiter.process_is_busy() || !waiter.stays() => None,
            Call::Io(_) if !waiter.is_trainer => self.by_itself(waiter),
            _ if receives && gone.is_none() && waiter.at.asks() && has_all_workers => {
                let shm = waiter.standstill.snapshot.shm;
                Some(Chain::new(
                    waiter,
                    Stuck::LostBatch { shm, is_full: deaths::is_nearly_full(shm), queue },
                ))
            }
            _ if receives && (gone.is_some() || waiter.is_trainer) => {
                // A library's loader may get its batches from outside the job.
                let is_sure =
                    gone.is_some() || !waiter.at.asks() || helpers.iter().any(|helper| helper.is_worker());
                Some(of_gone(
                    gone.map(|(_, death)| death),
                    if is_sure { Certainty::Likely } else { Certainty::Doubtful },
                ))
            }
            Call::Lock | Call::SharedLock if waiter.is_quiet() => Some(Chain::new(waiter, Stuck::Lock)),
            _ => None,
        }
    }

    /// The last thread or worker of `waiter`'s that ended without a word to it, and when.
    fn gone(&self, waiter: &Waiter) -> Option<(u64, Death)> {
        let seen = waiter.since.saturating_add(waiter.standstill.seen_after);
        let is_own = |pid: u32| pid == waiter.pid() || self.is_below(pid, waiter);
        let is_loss = |ending: &Ending| match ending.how {
            How::Exception { fate: Fate::Dropped, .. } => is_own(ending.member.pid),
            How::Exception { fate: Fate::Passed, .. } | How::Exit(0) => false,
            _ => is_own(ending.member.parent) && deaths::is_child(self.facts, ending),
        };
        let endings = self
            .facts
            .endings()
            .filter(|&(run, time, ending)| run == waiter.run && time <= seen && is_loss(ending));
        let recorded = endings
            .max_by_key(|(_, time, _)| *time)
            .map(|ended| (ended.1, deaths::describe(self.facts, ended)));
        let of_zombie = || {
            let is_worker = |process: &&ProcessState| {
                process.member.parent == waiter.pid()
                    && (process.is_fork || process.member.name == waiter.process.member.name)
            };
            let children = waiter.standstill.snapshot.processes.iter().filter(is_worker);
            let zombie = children.rev().find(|child| child.status > Some(0))?;
            let ending = Ending {
                member: zombie.member.clone(),
                how: How::of_status(zombie.status?),
                is_unasked: true,
                ..Ending::default()
            };
            Some((0, deaths::describe(self.facts, (waiter.run, 0, &ending))))
        };
        let (time, death) = recorded.or_else(of_zombie)?;
        Some((
            time,
            Death {
                queue: death.queue.or(waiter.process.member.progress.and_then(|progress| progress.queue)),
                ..death
            },
        ))
    }
}
