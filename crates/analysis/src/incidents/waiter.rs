//! The threads of a snapshot, each with what the rules say of its frames.

use feedscope_attribute::{Exemption, Phase, Position, Role, Waiting};
use feedscope_profile::trouble::{Call, Channel, ProcessState, Standstill, ThreadState};
use feedscope_profile::{FrameId, RunId};

use super::{Actor, Awaited, Facts, Link};
use crate::thresholds::{AT_WORK, POLLS};
use crate::{Site, seconds, sum};

/// One thread, which may be waiting for another.
pub(super) struct Waiter<'a> {
    pub run: RunId,
    /// When its standstill began.
    pub since: u64,
    pub standstill: &'a Standstill,
    pub process: &'a ProcessState,
    pub thread: &'a ThreadState,
    /// Where it mostly was.
    pub at: Position,
    /// The calls that did not return.
    pub unchanged: Position,
    /// The outermost frame that did change.
    pub changing: Option<FrameId>,
    pub is_trainer: bool,
}

/// All threads, of one recording's snapshot or of several from the same time.
pub(super) struct Job<'a> {
    pub facts: Facts<'a>,
    pub waiters: Vec<Waiter<'a>>,
}

impl Waiter<'_> {
    pub fn pid(&self) -> u32 {
        self.process.member.pid
    }

    pub fn is_main(&self) -> bool {
        self.thread.tid == self.pid()
    }

    pub fn is(&self, other: &Waiter) -> bool {
        (self.run, self.thread.tid) == (other.run, other.thread.tid)
    }

    pub fn is_beside(&self, other: &Waiter) -> bool {
        (self.run, self.pid()) == (other.run, other.pid())
    }

    /// Whether it never woke.
    pub fn is_still(&self) -> bool {
        self.thread.call != Call::Running && self.thread.wakings == 0
    }

    /// Whether it woke no oftener than a wait with a timeout does.
    pub fn is_quiet(&self) -> bool {
        !self.is_busy()
            && self.thread.wakings as f64 <= 1.0 + POLLS * seconds(self.standstill.snapshot.length)
    }

    pub fn is_busy(&self) -> bool {
        self.thread.call == Call::Running || self.is_much(self.thread.cpu)
    }

    pub fn process_is_busy(&self) -> bool {
        self.is_much(sum(self.process.threads.iter().map(|thread| thread.cpu)))
    }

    fn is_much(&self, cpu: u64) -> bool {
        cpu as f64 > AT_WORK * self.standstill.snapshot.length as f64
    }

    /// Whether the user's innermost call never went on.
    pub fn stays(&self) -> bool {
        self.thread.stack.is_some()
            && (self.changing.is_none() || (self.at.users.is_some() && self.unchanged.users == self.at.users))
    }

    /// Whether it waits for what another thread or process does, rather than for a file, a socket or a clock.
    pub fn waits_for_others(&self) -> bool {
        match self.thread.call {
            Call::Lock | Call::SharedLock | Call::Child | Call::Other => true,
            Call::Sleep if self.is_in_loaders_code() => true,
            Call::Io(_) | Call::Sleep => self.at.waiting.is_some(),
            Call::Running | Call::Stopped | Call::Traced => false,
        }
    }

    /// Whether it is in a library's loader, and in none of the user's code under that. A sleep there is a poll.
    pub fn is_in_loaders_code(&self) -> bool {
        self.at.asks() && self.at.users == self.at.asker
    }

    /// Whether it is at either end of a queue, a future or the like.
    pub fn is_queued(&self) -> bool {
        matches!(self.at.waiting, Some(Waiting::Receive | Waiting::HandOver))
    }

    /// Whether it has nothing to do.
    pub fn is_idle(&self) -> bool {
        let is_at_work = self.at.phase == Phase::Fetch || self.at.asks();
        let has_a_part = self.at.users.is_some() || self.at.role == Role::Worker || is_at_work;
        match self.thread.call {
            // A signal stops all threads of a process, and the main one stands for them.
            Call::Stopped => !self.is_main(),
            _ => {
                !self.is_busy()
                    && (self.at.phase == Phase::Idle || (self.is_queued() && !is_at_work) || !has_a_part)
            }
        }
    }

    pub fn is_worker(&self) -> bool {
        !self.is_trainer
            && (self.at.role == Role::Worker || self.at.in_pool || (self.at.is_child && self.is_main()))
    }

    /// Whether it waits for the user.
    pub fn is_at_prompt(&self) -> bool {
        let reads_input = |io: &feedscope_profile::trouble::Io| {
            io.channel == Channel::Terminal || (io.is_input && !self.at.asks())
        };
        self.thread.call == Call::Traced
            || self.at.exemption == Some(Exemption::Debugger)
            || (self.is_trainer && matches!(&self.thread.call, Call::Io(io) if reads_input(io)))
    }

    /// The seconds for which it is known not to have run.
    pub fn asleep(&self) -> Option<f64> {
        self.is_still().then(|| seconds(self.thread.asleep.unwrap_or(0).max(self.standstill.snapshot.length)))
    }

    fn awaited(&self, facts: Facts) -> Awaited {
        let is_blocked = self.thread.call != Call::Running;
        match self.at.waiting.filter(|_| is_blocked) {
            _ if self.at.collective.is_some() => {
                Awaited::Ranks(self.at.collective.map(|frame| facts.name(frame)))
            }
            Some(_) if self.is_in_loaders_code() => Awaited::Batch,
            Some(Waiting::HandOver) => Awaited::Room,
            _ if is_blocked && self.at.phase == Phase::Idle => Awaited::Work,
            Some(Waiting::Receive) if self.at.in_pool && self.at.users.is_none() => Awaited::Work,
            Some(Waiting::Receive) => Awaited::Result,
            _ => Awaited::Unknown,
        }
    }
}

impl<'a> Job<'a> {
    pub fn new(facts: Facts<'a>, standstills: &[(RunId, u64, &'a Standstill)]) -> Self {
        let Facts { profile, attribution } = facts;
        let mut waiters = Vec::new();
        for &(run, since, standstill) in standstills {
            for process in &standstill.snapshot.processes {
                for thread in &process.threads {
                    let [at, unchanged] = [thread.stack, thread.unchanged].map(|stack| {
                        stack.map(|stack| attribution.position(profile, stack)).unwrap_or_default()
                    });
                    let depth = thread.unchanged.map_or(0, |stack| profile.walk(stack).count());
                    let changing =
                        thread.stack.and_then(|stack| profile.frames_of(stack).get(depth).copied());
                    waiters.push(Waiter {
                        run,
                        since,
                        standstill,
                        process,
                        thread,
                        at,
                        unchanged,
                        changing,
                        is_trainer: false,
                    });
                }
            }
        }
        let mut job = Self { facts, waiters };
        for at in job.find_trainers() {
            job.waiters[at].is_trainer = true;
        }
        job
    }

    pub fn trainers(&self) -> impl Iterator<Item = &Waiter<'a>> {
        self.waiters.iter().filter(|waiter| waiter.is_trainer)
    }

    pub fn main_of(&self, waiter: &Waiter) -> Option<&Waiter<'a>> {
        self.waiters.iter().find(|other| other.is_beside(waiter) && other.is_main())
    }

    /// Whether the process `pid` is below that of `waiter`.
    pub fn is_below(&self, pid: u32, waiter: &Waiter) -> bool {
        let processes = &waiter.standstill.snapshot.processes;
        let parent = |pid: &u32| {
            processes.iter().find(|process| process.member.pid == *pid).map(|process| process.member.parent)
        };
        std::iter::successors(parent(&pid), parent).take(processes.len()).any(|above| above == waiter.pid())
    }

    /// The other threads of `waiter`'s process, and those of its descendants.
    pub fn around<'j>(&'j self, waiter: &'j Waiter<'a>) -> impl Iterator<Item = &'j Waiter<'a>> {
        self.waiters.iter().filter(move |other| {
            other.run == waiter.run
                && !other.is(waiter)
                && (other.is_beside(waiter) || self.is_below(other.pid(), waiter))
        })
    }

    /// One thread of each process that trains. Where nothing shows that any does, the programs' own main threads.
    fn find_trainers(&self) -> Vec<usize> {
        let (mut sure, mut possible) = (Vec::new(), Vec::new());
        let indexed: Vec<_> = self.waiters.iter().enumerate().collect();
        for threads in indexed.chunk_by(|(_, a), (_, b)| a.is_beside(b)) {
            let (first, main) = threads[0];
            if main.at.role != Role::Other || (main.at.in_pool && main.process.member.rank.is_none()) {
                continue;
            }
            let own = || threads.iter().filter(|(_, waiter)| waiter.at.role == Role::Other);
            let asking = own().find(|(_, waiter)| waiter.at.asks() && !waiter.at.in_pool);
            match asking
                .or_else(|| own().find(|(_, waiter)| waiter.at.in_model || waiter.at.collective.is_some()))
            {
                Some((at, _)) => sure.push(*at),
                None if main.process.member.progress.is_some() => sure.push(first),
                None if main.at.users.is_some() && main.at.exemption != Some(Exemption::Launcher) => {
                    possible.push(first)
                }
                None => {}
            }
        }
        let rank = |at: usize| self.waiters[at].process.member.rank;
        let is_above = |upper: usize, lower: usize| {
            self.waiters[upper].run == self.waiters[lower].run
                && self.is_below(self.waiters[lower].pid(), &self.waiters[upper])
        };
        // A worker has its trainer's rank, and a launcher has none or that of a rank below it.
        let serves = |at: usize, others: &[usize]| {
            others.iter().any(|&other| is_above(other, at) && rank(other) == rank(at))
        };
        let launches = |at: usize, others: &[usize]| {
            others.iter().any(|&other| is_above(at, other) && (rank(at).is_none() || rank(at) == rank(other)))
        };
        let sure: Vec<_> =
            sure.iter().copied().filter(|&at| !(serves(at, &sure) && self.waiters[at].at.is_child)).collect();
        possible.retain(|&at| !serves(at, &sure) && !launches(at, &sure));
        let ranked: Vec<_> = possible.iter().copied().filter(|&at| rank(at).is_some()).collect();
        let is_left = |&at: &usize| !serves(at, &possible) && (rank(at).is_some() || !launches(at, &ranked));
        possible.iter().copied().filter(is_left).chain(sure).collect()
    }

    /// `waiter` at its innermost line of the user's code.
    pub fn actor(&self, waiter: &Waiter) -> Actor {
        let role = match waiter.at.role {
            _ if waiter.is_trainer => "trainer",
            Role::Feeder => "feeder",
            Role::PinMemory => "pin-memory",
            _ if waiter.is_worker() => "worker",
            _ => "other",
        };
        let thread = (!waiter.is_main()).then(|| (waiter.thread.tid, waiter.thread.name.clone()));
        let actor = Actor {
            run: waiter.run,
            member: waiter.process.member.clone(),
            thread,
            role,
            ..Actor::default()
        };
        self.facts.placed(actor, waiter.at.users, waiter.at.frames.last().copied())
    }

    pub fn link(&self, waiter: &Waiter) -> Link {
        let frame = |&frame: &FrameId| (self.facts.name(frame), Site::of(self.facts.profile, frame));
        Link {
            actors: vec![self.actor(waiter)],
            awaited: waiter.awaited(self.facts),
            call: waiter.thread.call.clone(),
            library: waiter.thread.library.clone(),
            asleep: waiter.asleep(),
            frames: waiter.at.frames.iter().map(frame).collect(),
        }
    }
}

/// Joins the links that differ only in who they are.
pub(super) fn together(links: impl IntoIterator<Item = Link>) -> Vec<Link> {
    let mut groups = Vec::<Link>::new();
    for link in links {
        match groups.iter_mut().find(|group| is_like(group, &link)) {
            Some(group) => group.actors.extend(link.actors),
            None => groups.push(link),
        }
    }
    groups
}

pub(super) fn is_like(one: &Link, other: &Link) -> bool {
    // Threads that wait for work do so in several calls, as they take turns on a queue.
    let key = |link: &Link| {
        let Actor { role, site, thread, .. } = &link.actors[0];
        let call = (link.awaited == Awaited::Unknown).then(|| std::mem::discriminant(&link.call));
        let is_placed = site.is_some() || link.awaited == Awaited::Work;
        let function = link.frames.last().filter(|_| !is_placed).map(|(function, _)| function.clone());
        let name = thread
            .as_ref()
            .map(|(_, name)| name.trim_end_matches(|letter: char| !letter.is_alphabetic()).to_owned());
        (*role, site.clone(), link.awaited.clone(), call, function, name)
    };
    key(one) == key(other)
}
