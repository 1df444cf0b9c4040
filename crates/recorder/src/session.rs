//! Starts the recorder's threads on a job, and stops them.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Result, ensure};
use crossbeam_channel::{Sender, bounded};
use feedscope_profile::Source as Kind;
use feedscope_profile::keys::{counter, fact};
use log::info;

use crate::choice::Standby;
use crate::fact::Fact;
use crate::feed::Feeds;
use crate::handover::{Change, Totals};
use crate::item::{Item, What};
use crate::monitor::Monitor;
use crate::plan::Plan;
use crate::rate::Schedule;
use crate::shared::Shared;
use crate::sink::Sink;
use crate::source::{Source, polled};
use crate::target::Target;
use crate::threads;
use crate::tracker::Tracker;
use crate::writer::ProfileWriter;

/// Room on the way to the tracker. A batch has about one sample, of some 20 KB.
const ITEM_BATCHES: usize = 4096;
/// Room on the way to the writer. A batch is one round of the tracker.
const FACT_BATCHES: usize = 512;

/// After so many polls, only one in so many reads the job's limits too.
const THOROUGH_EVERY: u64 = 4;

/// A recording in progress.
pub struct Session {
    shared: Arc<Shared>,
    feeds: Arc<Feeds>,
    source: Box<dyn Source>,
    standby: Option<Standby>,
    began: u64,
    schedule: Option<Schedule>,
    polls: u64,
    target: Target,
    /// The first source's counters, which are the recording's.
    counters: Vec<String>,
    first_pid: Option<u32>,
    monitor: Monitor,
    facts: Sender<Vec<Fact>>,
    tracker: JoinHandle<()>,
    writer: JoinHandle<io::Result<()>>,
}

impl Session {
    /// Starts sampling `target` into `sink`.
    pub fn start(plan: Plan, target: Target, mut sink: Box<dyn Sink>) -> Result<Self> {
        let Plan { host, source, standby, memory, watches, schedule, longest_piece, mut run } = plan;
        let pids = if let Target::Held(pid) = target { vec![pid] } else { target.processes(&*host) };
        let monitor = Monitor::new(host.clone(), &pids, !matches!(target, Target::Process(_)), memory);
        if let Some(quota) = &monitor.quota {
            info!("the cgroup {:?} limits the job to {} cores", quota.dir, quota.cores);
            run.facts.insert(fact::CPU_QUOTA.to_owned(), quota.cores.to_string());
        }

        let counters = source.counters();
        let (facts, fact_receiver) = bounded(FACT_BATCHES);
        let writer = ProfileWriter::new(host.clone(), run, counters.clone());
        let writer = threads::spawn("writer", move || writer.run(&fact_receiver, &mut *sink))?;

        let mut shared = Shared::new(host);
        shared.interpreters.watches = watches.into();
        shared.longest_piece = longest_piece.as_nanos().try_into().unwrap_or(u64::MAX);
        shared.storm_gap = standby.as_ref().map_or(0, |standby| standby.handover.storm_gap);
        let shared = Arc::new(shared);
        let (feeds, items) = Feeds::new(shared.clone(), ITEM_BATCHES);
        let (tracker, sender) = (Tracker::new(feeds.clone()), facts.clone());
        let tracker = threads::spawn("tracker", move || tracker.run(&items, &sender))?;

        let (first_pid, began) = (pids.first().copied(), shared.host.now());
        let mut session = Self {
            shared,
            feeds,
            source,
            standby,
            began,
            schedule,
            polls: 0,
            target,
            counters,
            first_pid,
            monitor,
            facts,
            tracker,
            writer,
        };
        if !matches!(target, Target::Held(_)) {
            session.introduce(&pids);
            session.monitor.restart(&pids);
        }
        session.start_source()?;
        Ok(session)
    }

    /// Gives the tracker up to two seconds to read processes that run already and find their
    /// interpreters, so that the first samples have Python frames.
    fn introduce(&self, pids: &[u32]) {
        const PAUSE: Duration = Duration::from_millis(10);
        let time = self.shared.host.now();
        self.feeds.offer(pids.iter().map(|&pid| Item { time, pid, tid: pid, what: What::Stale }).collect());
        let all_known = || pids.iter().all(|&pid| self.shared.processes.get(pid).is_some());
        (0..200).take_while(|_| !all_known()).for_each(|_| thread::sleep(PAUSE));
        // A process is known a moment before its interpreter is.
        thread::sleep(PAUSE);
    }

    fn start_source(&mut self) -> Result<()> {
        let warnings = self.source.start(self.target, &self.feeds)?;
        self.warn(warnings);
        if let Target::Held(_) = self.target {
            self.target = Target::Children;
        }
        Ok(())
    }

    /// Goes on with the source and rate of `next`, in the same recording. The job must have been
    /// released.
    pub fn switch(&mut self, next: Plan) -> Result<()> {
        ensure!(
            self.counters.starts_with(&next.source.counters()),
            "a recording cannot gain counters once it has begun"
        );
        self.standby = next.standby;
        self.hand_over(next.source, next.run.source, next.run.warnings)
    }

    fn hand_over(&mut self, source: Box<dyn Source>, kind: Kind, warnings: Vec<String>) -> Result<()> {
        self.detach_source();
        if kind != Kind::Perf {
            polled::note_clocks(&self.shared);
        }
        self.finish_source();
        self.feeds.send(vec![Item { time: self.shared.host.now(), pid: 0, tid: 0, what: What::SourceEnded }]);
        let inexact = (kind != Kind::Perf).then_some(Fact::OfRun(fact::EXACT_WAITS, None));
        let _ = self.facts.send(inexact.into_iter().chain([Fact::Source(kind)]).collect());
        self.warn(warnings);
        self.source = source;
        self.start_source()
    }

    fn detach_source(&mut self) {
        let warnings = self.source.detach();
        let _ = self.facts.send(self.monitor.read(&self.shared.processes.ids(), true));
        self.warn(warnings);
    }

    fn finish_source(&mut self) {
        if let Err(error) = self.source.finish() {
            note_crash(&self.facts, &error);
        }
    }

    fn warn(&self, warnings: Vec<String>) {
        let _ = self.facts.send(warnings.into_iter().map(Fact::Warning).collect());
    }

    /// Reads the system's figures, and changes the rate or the source if it must. Call it a few times a second.
    /// Returns false once nothing more can be recorded.
    pub fn poll(&mut self) -> bool {
        self.polls += 1;
        if self.polls.is_multiple_of(self.shared.ease()) {
            let is_thorough = self.polls <= THOROUGH_EVERY || self.polls.is_multiple_of(THOROUGH_EVERY);
            let _ = self.facts.try_send(self.monitor.read(&self.shared.processes.ids(), is_thorough));
        }
        self.lower_the_rate();
        self.change_source();
        !self.writer.is_finished() && !self.tracker.is_finished()
    }

    fn lower_the_rate(&mut self) {
        let (wall, cpu) = (self.shared.host.now() - self.began, self.monitor.cpu());
        let Some(level) = self.schedule.as_mut().and_then(|schedule| schedule.next(wall, cpu)) else {
            return;
        };
        info!(
            "rate: {} Hz from now on, after {:.0} s of the job's CPU time",
            level.frequency,
            cpu as f64 / 1e9
        );
        self.standby.iter_mut().for_each(|standby| standby.period = level.period());
        if let Err(error) = self.source.set_period(level.period(), self.target, &self.feeds) {
            self.schedule = None;
            self.warn(vec![format!("Part of the job stays at a higher rate, and so costs more: {error:#}.")]);
        }
        self.shared.ease_off(level.ease, cpu / wall.max(1));
        let _ = self.facts.send(vec![Fact::OfRun(fact::LOWEST_FREQUENCY, Some(level.frequency.to_string()))]);
    }

    fn change_source(&mut self) {
        let Some(mut standby) = self.standby.take() else { return };
        let shared = &self.shared;
        let [reads, late_reads, storm_time, blocks] =
            [&shared.reads, &shared.late_reads, &shared.storm_time, &shared.polled_blocks]
                .map(|total| total.load(Ordering::Relaxed));
        let (time, job_cpu) = (shared.host.now() - self.began, self.monitor.cpu());
        let now = Totals { time, job_cpu, reads, late_reads, storm_time, blocks };
        let changed = match standby.handover.next(now) {
            Some(Change::FromPerf(trouble)) => {
                let (why, (other, kind)) = (trouble.reason(), standby.other());
                let (name, lacks) = match kind {
                    Kind::Signal => ("Signals", "kernel stacks"),
                    _ => ("A timer", "native stacks"),
                };
                info!(
                    "source: {} from now on, because {why} ({late_reads} of {reads} Python reads came too late)",
                    name.to_lowercase()
                );
                let warning = format!(
                    "{name} sampled part of the run, without {lacks} or exact waits, because {why}. \
                     --source perf prevents that."
                );
                self.hand_over(other, kind, vec![warning])
            }
            Some(Change::ToPerf) => {
                info!("source: perf events again");
                standby.perf().and_then(|perf| self.hand_over(perf, Kind::Perf, Vec::new())).or_else(
                    |error| {
                        info!("source: perf events cannot come back, because {error:#}");
                        standby.handover.fall_back(now, 0);
                        let (other, kind) = standby.other();
                        self.hand_over(other, kind, Vec::new())
                    },
                )
            }
            None => Ok(()),
        };
        match changed {
            Ok(()) => self.standby = Some(standby),
            Err(error) => {
                self.warn(vec![format!("Sampling ended after {:.0} s: {error:#}.", time as f64 / 1e9)])
            }
        }
    }

    /// The job's CPU time as of the last [`Session::poll`], in nanoseconds.
    pub fn job_cpu(&self) -> u64 {
        self.monitor.cpu()
    }

    /// The job's live processes.
    pub fn processes(&self) -> Vec<u32> {
        self.shared.processes.ids()
    }

    /// Whether any process of the job is known to run.
    pub fn job_is_alive(&self) -> bool {
        // The tracker may not have heard of the first process yet.
        let mut pids = self.shared.processes.ids().into_iter().chain(self.first_pid);
        pids.any(|pid| self.shared.host.is_alive(pid))
    }

    /// Stops sampling, and waits until the sink has had everything. Fails if the sink or the writer did. Another
    /// thread's crash is a warning of the recording.
    pub fn stop(mut self) -> Result<()> {
        self.detach_source();
        self.finish_source();
        self.shared.ending.store(true, Ordering::Release);
        if let Err(error) = threads::join(self.tracker) {
            note_crash(&self.facts, &error);
        }
        drop(self.facts);
        Ok(threads::join(self.writer)??)
    }
}

fn note_crash(facts: &Sender<Vec<Fact>>, error: &anyhow::Error) {
    let warning = format!("Samples are missing, and no count has them: {error}.");
    let _ = facts.send(vec![Fact::Count(counter::CRASHED.to_owned(), 1), Fact::Warning(warning)]);
}
