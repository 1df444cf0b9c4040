//! Starts the recorder's threads on a job, and stops them.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use crossbeam_channel::{Sender, bounded};
use feedscope_profile::keys::fact;
use feedscope_sampler::barrier::Barrier;
use feedscope_sampler::perf::Events;
use feedscope_sampler::{clock, proc};
use nix::errno::Errno;
use rustc_hash::FxHashSet;

use super::attributor::{Attributor, Sink};
use super::fact::Fact;
use super::item::{Item, What};
use super::monitor::Monitor;
use super::plan::Plan;
use super::reader::{Reader, pause};
use super::shared::Shared;
use super::timer::Timer;
use super::tracker::{Tracker, Weights};

/// Batches that the first channel holds: each has one sample or so, of some 20 KB.
const ITEM_BATCHES: usize = 4096;
/// Batches that the second holds: each is one round of the tracker.
const FACT_BATCHES: usize = 512;
/// How often an attach lists the threads again. New ones inherit their events, so the list soon settles.
const LISTINGS: usize = 8;

/// What to sample.
#[derive(Debug, Clone, Copy)]
pub enum Target {
    /// Our child, from its next exec on.
    Held(u32),
    /// All our descendants, which are running already.
    Children,
    /// A running process and its descendants.
    Process(u32),
}

impl Target {
    /// The live processes, parents first.
    pub(super) fn processes(self) -> Vec<u32> {
        let (root, included) = match self {
            Self::Held(_) | Self::Children => (std::process::id(), None),
            Self::Process(pid) => (pid, Some(pid)),
        };
        included.into_iter().chain(proc::descendants(root).into_iter().map(|(pid, _)| pid)).collect()
    }
}

/// A recording in progress.
pub struct Session {
    shared: Arc<Shared>,
    events: Option<Events>,
    counters: Vec<String>,
    first: Option<u32>,
    monitor: Monitor,
    facts: Sender<Vec<Fact>>,
    readers: Vec<JoinHandle<()>>,
    tracker: JoinHandle<()>,
    attributor: JoinHandle<io::Result<()>>,
}

fn spawn<T: Send + 'static>(name: &str, work: impl FnOnce() -> T + Send + 'static) -> Result<JoinHandle<T>> {
    thread::Builder::new()
        .name(name.to_owned())
        .spawn(work)
        .context("cannot start a thread; raise `ulimit -u`")
}

impl Session {
    /// Starts sampling `target` into `sink`.
    pub fn start(plan: Plan, target: Target, mut sink: Box<dyn Sink>) -> Result<Self> {
        let Plan { perf, period, memory, mut run } = plan;
        let shared = Arc::new(Shared::default());
        let ((items, item_receiver), (facts, fact_receiver)) = (bounded(ITEM_BATCHES), bounded(FACT_BATCHES));
        let progress: Arc<[AtomicU64]> =
            (0..perf.as_ref().map_or(1, |(_, rings)| rings.len())).map(|_| 0.into()).collect();
        let counters = perf.iter().flat_map(|(config, _)| &config.counters);
        let (counters, counter_periods): (Vec<_>, _) = counters.map(|c| (c.name.clone(), c.period)).unzip();

        let pids = if let Target::Held(pid) = target { vec![pid] } else { target.processes() };
        let monitor = Monitor::new(&pids, !matches!(target, Target::Process(_)), memory);
        run.facts.extend(
            monitor.quota.as_ref().map(|quota| (fact::CPU_QUOTA.to_owned(), quota.cores.to_string())),
        );
        let attributor = Attributor::new(run, counters.clone());
        let attributor = spawn("attributor", move || attributor.run(&fact_receiver, &mut *sink))?;
        let tracker =
            Tracker::new(shared.clone(), Weights { period, counter_periods, uses_perf: perf.is_some() });
        let (reached, sender) = (progress.clone(), facts.clone());
        let tracker = spawn("tracker", move || tracker.run(&item_receiver, &reached, &sender))?;
        let mut session = Self {
            shared,
            events: None,
            counters,
            first: pids.first().copied(),
            monitor,
            facts,
            readers: Vec::new(),
            tracker,
            attributor,
        };

        let Some((config, rings)) = perf else {
            let timer = Timer::new(session.shared.clone(), target, period);
            session.readers.push(spawn("timer", move || timer.run(&items, &progress[0]))?);
            return Ok(session);
        };
        let mut events = Events::new(config.clone(), &rings);
        for (index, ring) in rings.into_iter().enumerate() {
            let reader = Reader::new(session.shared.clone(), &config, events.counter_ids());
            let (items, progress) = (items.clone(), progress.clone());
            let name = format!("reader-{}", ring.cpu);
            session.readers.push(spawn(&name, move || reader.run(ring, &items, &progress[index]))?);
        }
        match target {
            Target::Held(pid) => events.cover(pid, true).map_err(|errno| refusal(pid, errno))?,
            _ => session.attach(&mut events, target, &pids, &items)?,
        }
        session.events = Some(events);
        Ok(session)
    }

    /// Covers every thread of a running job.
    fn attach(
        &mut self,
        events: &mut Events,
        target: Target,
        pids: &[u32],
        items: &Sender<Vec<Item>>,
    ) -> Result<()> {
        let item = |pid, tid, what| Item { time: clock::now(), pid, tid, what };
        // The tracker finds the interpreters first, so that the first samples have their Python frames.
        self.shared.offer(items, pids.iter().map(|&pid| item(pid, pid, What::Stale)).collect());
        let is_known = || pids.iter().all(|&pid| self.shared.processes.get(pid).is_some());
        (0..200)
            .take_while(|_| !is_known())
            .chain([0])
            .for_each(|_| thread::sleep(Duration::from_millis(10)));
        self.monitor.restart(pids);

        let mut listed = FxHashSet::default();
        let mut covered = Vec::new();
        for _ in 0..LISTINGS {
            let threads = target
                .processes()
                .into_iter()
                .flat_map(|pid| proc::threads(pid).into_iter().map(move |tid| (pid, tid)));
            let new: Vec<_> = threads.filter(|&(_, tid)| listed.insert(tid)).collect();
            if new.is_empty() {
                break;
            }
            for (pid, tid) in new {
                match events.cover(tid, false) {
                    Ok(()) => covered.push((pid, tid)),
                    Err(Errno::ESRCH) => {}
                    Err(errno) if covered.is_empty() => return Err(refusal(pid, errno)),
                    Err(errno) => self.warn(format!("Part of the job is missing: {}.", refusal(pid, errno))),
                }
            }
        }
        if covered.is_empty() && matches!(target, Target::Process(_)) {
            bail!("the process exited before sampling could begin");
        }
        for (pid, tid) in covered.into_iter().filter(|&(_, tid)| proc::Stat::of_thread(tid).is_some()) {
            let found =
                [(pid == tid).then(|| item(pid, tid, What::Stale)), Some(item(pid, tid, What::Found))];
            let _ = items.send(
                found.into_iter().chain([pause::look_at_blocked(&self.shared, pid, tid)]).flatten().collect(),
            );
        }
        Ok(())
    }

    /// Adds a warning to the recording.
    pub fn warn(&self, warning: String) {
        let _ = self.facts.send(vec![Fact::Warning(warning)]);
    }

    /// Reads the system's figures; call it a few times a second. Returns false once the sink has failed.
    pub fn poll(&mut self) -> bool {
        let _ = self.facts.try_send(self.monitor.read(&self.shared.processes.ids()));
        !self.attributor.is_finished()
    }

    /// The job's CPU time as of the last [`Session::poll`], in nanoseconds.
    pub fn job_cpu(&self) -> u64 {
        self.monitor.cpu()
    }

    /// Whether any process of the job is known to run.
    pub fn job_is_alive(&self) -> bool {
        // The tracker may not have heard of the first process yet.
        self.shared.processes.ids().into_iter().chain(self.first).any(proc::is_alive)
    }

    /// Stops sampling, and waits until the sink has had everything. The error is the sink's.
    pub fn stop(mut self) -> Result<()> {
        let coverage = self.events.take().map(Events::close).unwrap_or_default();
        let _ = self.facts.send(self.monitor.read(&self.shared.processes.ids()));
        for (name, share) in self.counters.iter().zip(coverage).filter(|(_, share)| *share < 0.95) {
            let percent = share * 100.0;
            self.warn(format!("{name} had a counter for only {percent:.0}% of the time, so it is too low; ask for fewer events."));
        }
        self.shared.stopping.store(true, Ordering::Release);
        let mut healthy = true;
        for worker in self.readers.into_iter().chain([self.tracker]) {
            worker.thread().unpark();
            healthy &= worker.join().is_ok();
            if !healthy {
                break;
            }
        }
        drop(self.facts);
        self.attributor.thread().unpark();
        match healthy.then(|| self.attributor.join()) {
            Some(Ok(written)) => Ok(written?),
            _ => bail!("a thread of the recorder crashed; please report this"),
        }
    }
}

fn refusal(pid: u32, errno: Errno) -> anyhow::Error {
    if errno == Errno::EMFILE {
        return anyhow!("too few file descriptors to sample process {pid}. Fix: raise `ulimit -n`");
    }
    let barrier = Barrier::of_memory(pid).unwrap_or_else(|| Barrier::of_perf(errno));
    anyhow!("cannot sample process {pid}: {barrier}. Fix: {}", barrier.fix())
}
