//! The fallback where perf events are refused: a timer reads each thread's Python frames, and the
//! thread's own CPU clock weighs them.
//!
//! A thread's CPU time is shared among the moments at which it is found running, and never goes to where
//! it sleeps. The process tree is polled, and told to the tracker as perf would tell it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use crossbeam_channel::Sender;
use feedscope_profile::Wait;
use feedscope_sampler::proc::{self, Activity, Stat};
use feedscope_sampler::{clock, sched};
use rustc_hash::FxHashMap;

use super::MS;
use super::item::{Item, What};
use super::python::Reading;
use super::reader::pause;
use super::session::Target;
use super::shared::Shared;

/// How often the tree is listed, at most. On a crowded machine listing takes long, and comes less often.
const LIST_EVERY: u64 = 50 * MS;
/// A thread that has not run for this long is looked at only when the tree is listed.
const PARKED_AFTER: u64 = 1000 * MS;
/// A wait that goes on is recorded in pieces of this length.
const PIECE: u64 = 1000 * MS;
/// A running thread's clock, as we see it, may stand still for this long: one scheduler tick.
const CLOCK_LAG: u64 = 10 * MS;
/// The CPU time of a stretch this long is shared evenly among its looks. The clock also moves when the
/// thread makes certain system calls, so its gain since the last look would favour the steps after those.
const STRETCH: u64 = 100 * MS;

struct Watched {
    pid: u32,
    /// Its running time and its time waiting for a core, at the last look and as far as they are recorded.
    times: (u64, u64),
    charged: (u64, u64),
    /// When its running time last changed.
    active: u64,
    /// When and where it was found running in this stretch.
    found: Vec<(u64, Reading)>,
    /// When it was last looked at.
    looked: u64,
    /// The wait that it is in: since when, on what, and where.
    waiting: Option<(u64, Wait, Reading)>,
}

pub struct Timer {
    shared: Arc<Shared>,
    target: Target,
    period: u64,
    /// Each process's command line, which tells of an exec, and when it was first seen with it.
    processes: FxHashMap<u32, (Vec<String>, u64)>,
    threads: FxHashMap<u32, Watched>,
    items: Vec<Item>,
}

impl Timer {
    pub fn new(shared: Arc<Shared>, target: Target, period: u64) -> Self {
        Self {
            shared,
            target,
            period,
            processes: FxHashMap::default(),
            threads: FxHashMap::default(),
            items: Vec::new(),
        }
    }

    /// Samples until the session stops. All that happened before `progress` has been sent.
    pub fn run(mut self, channel: &Sender<Vec<Item>>, progress: &AtomicU64) {
        sched::wake_promptly();
        let (mut due, mut list_due) = (clock::now(), 0);
        while !self.shared.is_stopping() {
            let now = clock::now();
            let listing = now >= list_due;
            if listing {
                self.list(now, list_due == 0);
                list_due = now + LIST_EVERY.max(100 * (clock::now() - now));
            }
            for (&tid, thread) in
                self.threads.iter_mut().filter(|(_, t)| listing || now < t.active + PARKED_AFTER)
            {
                thread.look(tid, now, &self.shared, &mut self.items);
            }
            self.shared.offer(channel, std::mem::take(&mut self.items));
            progress.store(now, Ordering::Release);
            due = (due + self.period).max(clock::now());
            while let (Some(sleep @ 1..), false) = (due.checked_sub(clock::now()), self.shared.is_stopping())
            {
                std::thread::park_timeout(Duration::from_nanos(sleep));
            }
        }
        for (&tid, thread) in &mut self.threads {
            thread.settle(tid, clock::now(), &mut self.items);
        }
        let _ = channel.send(self.items);
        progress.store(u64::MAX, Ordering::Release);
    }

    fn list(&mut self, now: u64, first: bool) {
        let mut pids = self.target.processes();
        // Orphans leave the tree, but not the job.
        let orphans = self.processes.keys().filter(|&&pid| !pids.contains(&pid) && proc::is_alive(pid));
        pids.extend(orphans.collect::<Vec<_>>());
        let mut live = FxHashMap::default();
        for &pid in &pids {
            for tid in proc::threads(pid) {
                let thread = self.threads.remove(&tid).unwrap_or_else(|| self.watch(pid, tid, now, first));
                live.insert(tid, thread);
            }
            self.follow_exec(pid, now);
        }
        for (tid, mut gone) in std::mem::replace(&mut self.threads, live) {
            gone.settle(tid, now, &mut self.items);
            self.items.push(Item { time: now, pid: gone.pid, tid, what: What::Exit });
        }
        self.processes.retain(|pid, _| pids.contains(pid));
    }

    fn watch(&mut self, pid: u32, tid: u32, time: u64, first: bool) -> Watched {
        let parent = if pid == tid { Stat::of(pid).map(|stat| stat.parent) } else { Some(pid) };
        let creator = parent.filter(|parent| !first && self.processes.contains_key(parent));
        if let Some(creator) = creator {
            self.items.push(Item { time, pid: creator, tid: creator, what: What::Fork { pid, tid } });
            let inherited = (self.processes[&creator].0.clone(), time);
            self.processes.entry(pid).or_insert(inherited);
        }
        let name = Stat::of_thread(tid).map(|stat| stat.name).unwrap_or_default();
        self.items.push(Item { time, pid, tid, what: What::Name { tid, name } });
        let charged = if first { proc::thread_times(tid).unwrap_or_default() } else { (0, 0) };
        Watched { pid, times: charged, charged, active: time, found: Vec::new(), looked: time, waiting: None }
    }

    fn follow_exec(&mut self, pid: u32, time: u64) {
        let command = proc::command_line(pid);
        let (known, since) = self.processes.entry(pid).or_insert_with(|| (command.clone(), time));
        if *known != command && !command.is_empty() {
            let name = Stat::of(pid).map(|stat| stat.name).unwrap_or_default();
            self.items.push(Item { time, pid, tid: pid, what: What::Exec { name } });
            (*known, *since) = (command, time);
        }
        // The interpreter's library can be mapped a moment after the exec.
        if time < *since + 1000 * MS && !self.shared.interpreters.has(pid) {
            self.items.push(Item { time, pid, tid: pid, what: What::Stale });
        }
    }
}

impl Watched {
    fn look(&mut self, tid: u32, now: u64, shared: &Shared, items: &mut Vec<Item>) {
        let Some(times) = proc::thread_times(tid) else { return };
        let has_run = std::mem::replace(&mut self.times, times).0 != times.0;
        if self.found.first().is_some_and(|(since, _)| now >= since + STRETCH) {
            self.charge(tid, items);
        }
        let last_look = std::mem::replace(&mut self.looked, now);
        if has_run {
            self.active = now;
        } else if let Some((since, wait, python)) = &self.waiting {
            if now >= since + PIECE {
                let same = Some((now, *wait, python.clone()));
                self.end_wait(tid, now, items);
                self.waiting = same;
            }
            return;
        }
        self.end_wait(tid, last_look, items);
        let Some(activity) = proc::activity(tid) else { return };
        let read = || shared.interpreters.read(self.pid, tid);
        match activity {
            Activity::Runnable if now >= self.active + CLOCK_LAG => {}
            Activity::Runnable => match read() {
                Reading::Failed(_) => {}
                python => self.found.push((now, python)),
            },
            _ => self.waiting = Some((last_look, pause::wait_of(shared, self.pid, activity), read())),
        }
    }

    /// Ends the stretch.
    fn charge(&mut self, tid: u32, items: &mut Vec<Item>) {
        let (pid, (ran, queued)) = (self.pid, self.times);
        for (left, (time, python)) in (1..=self.found.len() as u64).rev().zip(self.found.drain(..)) {
            for (total, charged, wait) in
                [(queued, &mut self.charged.1, Some(Wait::Core)), (ran, &mut self.charged.0, None)]
            {
                // Whole milliseconds, which are small on disk; the rest is carried.
                let weight = total.saturating_sub(*charged) / left / MS * MS;
                *charged += weight;
                if weight > 0 {
                    let what = What::Timed { weight, wait, python: python.clone() };
                    items.push(Item { time, pid, tid, what });
                }
            }
        }
    }

    fn end_wait(&mut self, tid: u32, time: u64, items: &mut Vec<Item>) {
        if let Some((since, wait, python @ Reading::Frames(_))) = self.waiting.take() {
            let what = What::Timed { weight: time.saturating_sub(since), wait: Some(wait), python };
            items.push(Item { time, pid: self.pid, tid, what });
        }
    }

    /// Records what is left: the open wait, and CPU time for which the thread was never found running.
    fn settle(&mut self, tid: u32, time: u64, items: &mut Vec<Item>) {
        self.end_wait(tid, time, items);
        if self.found.is_empty() {
            self.found.push((time, Reading::Failed("never_seen_running")));
        }
        self.charge(tid, items);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stretch_is_shared_evenly_and_the_rest_carried() {
        let found = (0..4).map(|look| (look * MS, Reading::NoFrames)).collect();
        let (times, charged) = (21 * MS + 7, 12 * MS);
        let mut thread = Watched {
            pid: 1,
            times: (times, 0),
            charged: (charged, 0),
            active: 0,
            found,
            looked: 0,
            waiting: None,
        };
        let mut items = Vec::new();
        thread.charge(1, &mut items);
        let weight = |item: &Item| if let What::Timed { weight, .. } = item.what { weight / MS } else { 0 };
        assert_eq!(items.iter().map(weight).collect::<Vec<_>>(), [2, 2, 2, 3]);
        assert_eq!(thread.charged.0, 21 * MS);
    }
}
