//! One thread: what a look finds it doing, and the books of its time.
//!
//! The scheduler counts the time that a thread runs and waits for a core. The rest of the wall clock is its
//! blocked time. Looks only say where each of the three went.

use std::sync::atomic::Ordering;

use feedscope_profile::Wait;
use feedscope_sampler::proc::{Activity, Clocks, Probe, Status};
use feedscope_sampler::signal::Sample;

use super::account::Account;
use super::backoff::Backoff;
use crate::MS;
use crate::item::{Item, What};
use crate::python::{PythonStack, Reading};
use crate::reader::pause;
use crate::shared::Shared;

/// The first piece of a wait that goes on is recorded after this long; later pieces double.
const FIRST_PIECE: u64 = 1000 * MS;
/// If no look has met a thread's blocks for this many rounds' worth of them, their kind is unknown.
const UNSEEN_ROUNDS: u64 = 6;

/// What the looks of one round share.
pub struct Round<'a> {
    pub shared: &'a Shared,
    pub now: u64,
    /// The mean time between rounds.
    pub pace: u64,
    pub items: &'a mut Vec<Item>,
}

/// What a look found.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Found {
    Gone,
    Blocked,
    OnCpu,
    /// It could run, and has done so since the last look or has not.
    Queued {
        has_run: bool,
    },
}

struct Waiting {
    /// When it was first and last seen.
    seen: (u64, u64),
    /// Its length that has not been sent.
    length: u64,
    /// `None` in a thread that runs no Python, whose waits are not recorded.
    what: Option<(Wait, PythonStack)>,
}

pub struct Watched {
    pub pid: u32,
    pub tid: u32,
    pub probe: Probe,
    pub clocks: Clocks,
    pub status: Status,
    /// When it was last found to have run.
    pub active: u64,
    /// How often in a row it could not be stopped.
    pub refusals: u32,
    pub backoff: Backoff,
    /// Whether the timer stands in for its own samples, under the source `signal`.
    pub is_timed: bool,
    /// Its CPU clock at the first look after its last own sample; `None` until that look.
    signalled_at: Option<u64>,
    /// When it may next have a look, where threads take turns at those.
    pub look_due: u64,
    /// Its switches less its turns while it is off a CPU. On one, that is one less.
    drift: i64,
    /// Time for which we or a hypervisor kept it from running.
    held: u64,
    /// Its blocked time and its count of blocks, when they were last known exactly.
    exact: Option<(u64, u64)>,
    explained: u64,
    cpu: Account,
    core: Account,
    blocked: Account,
    waiting: Option<Waiting>,
}

impl Watched {
    /// Starts watching. All the CPU time of a thread that `is_new` belongs to the recording.
    pub fn new(pid: u32, tid: u32, round: &Round, is_new: bool) -> Option<Self> {
        let (now, mut probe) = (round.now, Probe::new(pid, tid));
        let (status, clocks) = (probe.status().filter(|status| !status.has_ended())?, probe.clocks()?);
        let before = if is_new { Clocks::default() } else { clocks };
        let sampled_until = round.shared.sampled_until.remove(tid).unwrap_or(u64::MAX).min(before.ran);
        Some(Self {
            pid,
            tid,
            probe,
            clocks,
            status,
            active: if is_new { now } else { 0 },
            refusals: 0,
            backoff: Backoff::default(),
            is_timed: false,
            signalled_at: Some(before.ran),
            look_due: 0,
            drift: 0,
            held: 0,
            exact: None,
            explained: before.ran,
            cpu: Account::new(sampled_until),
            core: Account::new(before.queued),
            blocked: Account::new(now.saturating_sub(clocks.ran + clocks.queued)),
            waiting: None,
        })
    }

    /// What its CPU clock has been seen to gain since the last call.
    pub fn unexplained(&mut self) -> u64 {
        self.clocks.ran.saturating_sub(std::mem::replace(&mut self.explained, self.clocks.ran))
    }

    pub fn is_blocked(&self) -> bool {
        self.status.state != 'R'
    }

    pub fn item(&self, time: u64, what: What) -> Item {
        Item { time, pid: self.pid, tid: self.tid, what }
    }

    /// Finds out what it is doing, and keeps the books of its waits.
    pub fn look(&mut self, round: &mut Round) -> Found {
        let before = self.clocks;
        if self.waiting.is_some() && self.probe.clocks() == Some(before) && self.goes_on_waiting() {
            self.prolong_wait(round);
            return Found::Blocked;
        }
        // In this order, a switch between the two reads cannot make the drift seem larger than it is.
        let Some((status, clocks)) =
            self.probe.status().filter(|it| !it.has_ended()).zip(self.probe.clocks())
        else {
            return Found::Gone;
        };
        let blocks = status.blocks.saturating_sub(self.status.blocks);
        round.shared.polled_blocks.fetch_add(blocks, Ordering::Relaxed);
        (self.status, self.clocks) = (status, clocks);
        let drift = self.status.switches as i64 - clocks.turns as i64;
        self.drift = self.drift.max(drift);
        if clocks != before {
            self.active = round.now;
        }
        self.end_wait(round);
        match self.status.state {
            'R' if clocks.turns == 0 || drift < self.drift => Found::OnCpu,
            'R' => Found::Queued { has_run: clocks.ran != before.ran },
            _ => {
                self.begin_wait(round);
                Found::Blocked
            }
        }
    }

    /// A thread whose clocks stand still may have been woken, and wait for a core. That matters in a main
    /// thread, which may be a trainer, and where the clocks are too coarse to show a short turn.
    fn goes_on_waiting(&mut self) -> bool {
        (self.tid != self.pid && self.clocks.turns > 0)
            || self.probe.status().is_some_and(|status| status.state != 'R' && !status.has_ended())
    }

    fn blocked_time(&self, now: u64) -> u64 {
        now.saturating_sub(self.clocks.ran + self.clocks.queued + self.held)
    }

    /// Its clocks are exact now. If its only block since they last were was our own stop, what they do
    /// not explain was taken from it.
    fn reconcile(&mut self, now: u64) {
        if let Some((time, _)) = self.exact.filter(|(_, blocks)| self.status.blocks <= blocks + 1) {
            self.held += self.blocked_time(now).saturating_sub(time);
        }
    }

    /// Its Python frames, if it has not had a CPU since the look began.
    fn frames_at_rest(&mut self, shared: &Shared) -> Reading {
        match shared.interpreters.read(self.pid, self.tid) {
            Reading::Frames(_) if self.probe.clocks() != Some(self.clocks) => Reading::Failed("resumed"),
            reading => reading,
        }
    }

    fn begin_wait(&mut self, round: &mut Round) {
        self.exact = None;
        let activity = round.shared.host.activity(self.tid).filter(|it| *it != Activity::Runnable);
        let what = match (self.frames_at_rest(round.shared), activity) {
            (reading @ (Reading::Frames(_) | Reading::NoFrames), Some(it)) => {
                pause::blocked_in(pause::wait_of(round.shared, self.pid, it), reading)
            }
            (Reading::NoFrames, None) => None,
            // The next round tries again.
            _ => return,
        };
        let total = self.blocked_time(round.now);
        let unseen = self.blocked.book(self.blocked.owed(total).saturating_sub(UNSEEN_ROUNDS * round.pace));
        if unseen > 0 && what.is_some() {
            let timed = What::Timed { weight: unseen, wait: Some(Wait::Unknown), python: Reading::NoFrames };
            round.items.push(self.item(round.now.saturating_sub(round.pace), timed));
        }
        let length = self.blocked.pay(total, round.pace, round.pace);
        self.waiting = Some(Waiting { seen: (round.now, round.now), length, what });
    }

    fn prolong_wait(&mut self, round: &mut Round) {
        let Some(waiting) = &mut self.waiting else { return };
        let since = std::mem::replace(&mut waiting.seen.1, round.now);
        waiting.length += self.blocked.book(round.now.saturating_sub(since));
        if waiting.length >= FIRST_PIECE.max((round.now - waiting.seen.0) / 2).min(round.shared.longest_piece)
        {
            self.send_wait(round);
        }
    }

    fn send_wait(&mut self, round: &mut Round) {
        let Some(Waiting { seen: (_, end), length, what: Some((wait, stack)) }) = &mut self.waiting else {
            return;
        };
        let (end, weight, python) = (*end, std::mem::take(length), Reading::Frames(stack.clone()));
        let timed = What::Timed { weight, wait: Some(*wait), python };
        round.items.extend((weight > 0).then(|| self.item(end, timed)));
    }

    fn end_wait(&mut self, round: &mut Round) {
        let owed = self.blocked.owed(self.blocked_time(round.now));
        // A parked thread has had no looks, but would have been noticed had it run much.
        if let Some(waiting) = self.waiting.as_mut().filter(|it| round.now > it.seen.1 + 3 * round.pace) {
            let more = self.blocked.book(owed.min(round.now - waiting.seen.1).saturating_sub(round.pace));
            (waiting.seen.1, waiting.length) = (waiting.seen.1 + more, waiting.length + more);
        }
        self.send_wait(round);
        self.waiting = None;
    }

    /// Records where it waits for a core. That is worth a read for a trainer, which may be waking from a wait
    /// for a batch. Other threads' such time goes with their CPU samples.
    pub fn note_queued(&mut self, round: &mut Round) {
        if let python @ Reading::Frames(_) = self.frames_at_rest(round.shared) {
            let weight = self.core.pay(self.clocks.queued, round.pace, round.pace);
            let timed = What::Timed { weight, wait: Some(Wait::Core), python };
            round.items.extend((weight > 0).then(|| self.item(round.now, timed)));
        }
    }

    /// Its time in waiting for a core that has not been recorded.
    pub fn unrecorded_core_wait(&self) -> u64 {
        self.core.owed(self.clocks.queued)
    }

    /// Takes note that it has stopped, some time after we asked for that at `asked`. Returns for how long it
    /// had been waiting for a core by then.
    pub fn stopped(&mut self, asked: u64, now: u64) -> u64 {
        let Some(clocks) = self.probe.clocks() else { return 0 };
        let before = std::mem::replace(&mut self.clocks, clocks);
        let [ran, queued] =
            [(clocks.ran, before.ran), (clocks.queued, before.queued)].map(|(a, b)| a.saturating_sub(b));
        if self.waiting.is_none() {
            self.held += now.saturating_sub(asked + ran + queued);
            self.reconcile(now);
            self.exact = Some((self.blocked_time(now), self.status.blocks));
        }
        queued
    }

    /// It was kept stopped for this long.
    pub fn released(&mut self, held: u64) {
        self.held += held;
    }

    /// The CPU time that no sample stands for yet.
    pub fn unsampled(&self) -> u64 {
        self.cpu.owed(self.clocks.ran)
    }

    /// The weight of a CPU sample that stands for `looks`. Also records the wait for a core that goes with it.
    pub fn weigh(&mut self, round: &mut Round, looks: u64, python: &Reading) -> u64 {
        let weight = self.cpu.pay(self.clocks.ran, looks * round.pace, round.pace);
        self.note_core_wait(round, round.now.saturating_sub(weight), python);
        weight
    }

    /// Books a sample that it took of itself, and returns its weight.
    pub fn signalled(&mut self, sample: &Sample, round: &Round) -> u64 {
        (self.active, self.signalled_at) = (round.now, None);
        // The timer's samples stand for the time in which it took none.
        let was_timed = std::mem::take(&mut self.is_timed);
        let weight = if was_timed { sample.weight.min(round.pace) } else { sample.weight };
        // Ticks only estimate its CPU time, and it may have run for a while since another source last sampled it.
        self.cpu.pay_at_a_tick(sample.ran, weight, round.pace)
    }

    /// For how long it has run without taking a sample of itself, at least. Call it after a look.
    pub fn silence(&mut self) -> u64 {
        self.clocks.ran.saturating_sub(*self.signalled_at.get_or_insert(self.clocks.ran))
    }

    /// Records its wait for a core up to `end`, with the frames of a CPU sample.
    pub fn note_core_wait(&mut self, round: &mut Round, end: u64, python: &Reading) {
        let trainers = &round.shared.interpreters.trainers;
        let kept = if trainers.is_candidate(self.tid) { 3 * round.pace } else { 0 };
        let queued = self.unrecorded_core_wait().saturating_sub(kept) / MS * MS;
        if queued >= round.pace && !matches!(python, Reading::Failed(_)) {
            let timed = What::Timed {
                weight: self.core.book(queued),
                wait: Some(Wait::Core),
                python: python.clone(),
            };
            round.items.push(self.item(end, timed));
        }
    }

    /// Samples it without a stop.
    pub fn peek(&mut self, round: &mut Round) {
        let python = round.shared.interpreters.read(self.pid, self.tid);
        if !matches!(python, Reading::Failed(_)) {
            let weight = self.weigh(round, 1, &python);
            round.items.extend(
                (weight > 0).then(|| self.item(round.now, What::Timed { weight, wait: None, python })),
            );
        }
    }

    /// Records what is left when it or the recording ends.
    pub fn settle(&mut self, round: &mut Round) {
        self.end_wait(round);
        // As with perf events, the little that follows its last sample is in none.
        if self.unsampled() > UNSEEN_ROUNDS * round.pace {
            let (weight, python) = (self.cpu.book(self.unsampled()), Reading::Failed("never_seen_running"));
            round.items.push(self.item(round.now, What::Timed { weight, wait: None, python }));
        }
    }
}
