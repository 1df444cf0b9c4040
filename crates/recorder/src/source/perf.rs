//! Samples from perf events: one ring for each CPU, and a [`Reader`] for each ring.

use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use feedscope_sampler::barrier::Barrier;
use feedscope_sampler::perf::{self, Access, Config, Counter, Events, Ring};
use log::{debug, info};
use nix::errno::Errno;
use rustc_hash::FxHashSet;

use super::Source;
use crate::feed::Feeds;
use crate::host::Host;
use crate::item::{Item, What};
use crate::reader::waits::WaitReader;
use crate::reader::{Reader, pause};
use crate::target::Target;
use crate::threads::Group;

/// The most stack that the kernel copies. The reader fetches the rest.
const STACK_BYTES: usize = 24 << 10;
/// How often an attach lists the threads again. New ones inherit their events, so the list soon settles.
const LISTINGS: usize = 8;

pub struct Perf {
    config: Config,
    /// Empty once the readers have them.
    rings: Vec<Ring>,
    events: Option<Events>,
    /// Events of an earlier rate, kept for the threads that could not be given new ones.
    earlier: Vec<Events>,
    readers: Group,
}

impl Perf {
    /// Makes the rings of `cpus`, for a sample every `period`. The calling thread must outlive them.
    /// Together they take at most `share` bytes.
    pub fn open(cpus: &[u32], share: usize, period: u64) -> Result<Self, Barrier> {
        let access = perf::probe()?;
        let make = |cpu, bytes| {
            Ring::new(cpu, bytes)
                .inspect_err(|errno| info!("a ring of {} KiB was refused on CPU {cpu}: {errno}", bytes >> 10))
        };
        let rings = perf::plan_rings(cpus, share, make)?;
        let room = rings.first().map_or(0, Ring::capacity);
        let stack_bytes = STACK_BYTES.min(room / 8) as u32;
        info!("rings: {} of {} KiB; a sample copies {stack_bytes} bytes of stack", rings.len(), room >> 10);
        let config = Config { period, counters: Vec::new(), access, stack_bytes };
        Ok(Self { config, rings, events: None, earlier: Vec::new(), readers: Group::default() })
    }

    /// A warning, if the rings had to shrink.
    pub fn shrinkage(&self) -> Option<String> {
        let room = self.rings.first().map(Ring::capacity).filter(|&room| room < perf::FULL_RING)?;
        Some(format!(
            "The sample rings shrank to {} KiB, since all of a user's profilers share one allowance of locked \
             memory, so samples may be lost. To get full ones: ulimit -l {}",
            room >> 10,
            (self.rings.len() * (perf::FULL_RING + (8 << 10))).next_multiple_of(8 << 20) >> 10
        ))
    }

    pub fn sees_kernel(&self) -> bool {
        self.config.access == Access::Kernel
    }

    /// Also samples those of `counters` that this machine can. Returns a warning about the others.
    pub fn add_counters(&mut self, counters: Vec<Counter>) -> Option<String> {
        let access = self.config.access;
        let mut missing = Vec::new();
        for counter in counters {
            match perf::probe_counter(&counter, access) {
                Ok(()) => self.config.counters.push(counter),
                Err(errno) => {
                    info!("the counter {} was refused: {errno}", counter.name);
                    missing.push(counter.name);
                }
            }
        }
        (!missing.is_empty()).then(|| {
            let why = match perf::has_hardware_counters(access) {
                true => "this CPU does not offer them",
                false => "this machine has no hardware counters (PMU), as is usual in virtual machines",
            };
            format!("Not sampled: {}, because {why}.", missing.join(", "))
        })
    }
}

impl Source for Perf {
    fn counters(&self) -> Vec<String> {
        self.config.counters.iter().map(|counter| counter.name.clone()).collect()
    }

    fn start(&mut self, target: Target, feeds: &Arc<Feeds>) -> Result<Vec<String>> {
        let events = self.events.insert(Events::new(self.config.clone(), &self.rings));
        for ring in self.rings.drain(..) {
            let reader = Reader::new(feeds.shared.clone(), &self.config, events.ids());
            let feed = feeds.open();
            self.readers.spawn(&format!("reader-{}", ring.cpu), move |stop| reader.run(ring, &feed, stop))?;
        }
        let (waits, own_feeds) = (WaitReader::new(feeds.shared.clone()), feeds.clone());
        self.readers.spawn("waits", move |stop| waits.run(&own_feeds, stop))?;
        let Target::Held(pid) = target else { return attach(events, target, feeds) };
        events.cover(pid, true).map_err(|errno| refusal(&*feeds.shared.host, pid, errno))?;
        Ok(Vec::new())
    }

    /// Attaches anew while the old events still run. Readers listen to the newest event of each thread.
    fn set_period(&mut self, period: u64, target: Target, feeds: &Feeds) -> Result<()> {
        let Some(mut new) = self.events.as_ref().map(|old| old.with_period(period)) else { return Ok(()) };
        let coverage = cover_all(&mut new, target, feeds);
        let old = self.events.replace(new);
        // A process that we may not attach to has no readable stacks either.
        match coverage.refused.iter().find(|(_, errno)| ![Errno::EACCES, Errno::EPERM].contains(errno)) {
            Some(&(pid, errno)) => {
                self.earlier.extend(old);
                Err(refusal(&*feeds.shared.host, pid, errno))
            }
            None => {
                old.map(Events::close);
                Ok(())
            }
        }
    }

    fn detach(&mut self) -> Vec<String> {
        self.earlier.drain(..).for_each(|events| _ = events.close());
        let coverage = self.events.take().map(Events::close).unwrap_or_default();
        let too_low = self.counters().into_iter().zip(coverage).filter(|(_, share)| *share < 0.95);
        too_low
            .map(|(name, share)| {
                let percent = share * 100.0;
                format!("{name} had a counter for only {percent:.0}% of the time, so it is too low; ask for fewer events.")
            })
            .collect()
    }

    fn finish(&mut self) -> Result<()> {
        self.readers.join()
    }
}

/// The threads that got events, as pid and id, and the processes that were refused them.
#[derive(Default)]
struct Coverage {
    covered: Vec<(u32, u32)>,
    refused: Vec<(u32, Errno)>,
}

/// Opens events on every thread of a running job.
fn cover_all(events: &mut Events, target: Target, feeds: &Feeds) -> Coverage {
    let host = &*feeds.shared.host;
    let (mut listed, mut coverage) = (FxHashSet::default(), Coverage::default());
    for _ in 0..LISTINGS {
        // A process whose parent has died is no descendant any more, but the tracker knows it.
        let pids = target.processes(host).into_iter().chain(feeds.shared.processes.ids());
        let threads = pids.flat_map(|pid| host.threads(pid).into_iter().map(move |tid| (pid, tid)));
        let new: Vec<_> = threads.filter(|&(_, tid)| listed.insert(tid)).collect();
        if new.is_empty() {
            break;
        }
        for (pid, tid) in new {
            match events.cover(tid, false) {
                Ok(()) => coverage.covered.push((pid, tid)),
                Err(Errno::ESRCH) => debug!("thread {tid} ended before it could be sampled"),
                Err(errno) => coverage.refused.push((pid, errno)),
            }
        }
    }
    info!("attached to {} of {} threads", coverage.covered.len(), listed.len());
    coverage
}

/// Starts sampling a running job. Returns warnings about the threads that it could not cover.
fn attach(events: &mut Events, target: Target, feeds: &Feeds) -> Result<Vec<String>> {
    let host = &*feeds.shared.host;
    let Coverage { covered, mut refused } = cover_all(events, target, feeds);
    refused.dedup();
    let mut refusals = refused.into_iter().map(|(pid, errno)| refusal(host, pid, errno));
    if covered.is_empty() {
        refusals.next().map_or(Ok(()), Err)?;
        ensure!(!matches!(target, Target::Process(_)), "the process exited before sampling could begin");
    }
    let warnings = refusals.map(|refusal| format!("Part of the job is missing: {refusal}.")).collect();
    // No record will tell what these threads mapped until now, or where the blocked ones wait.
    for (pid, tid) in covered.into_iter().filter(|&(_, tid)| host.thread(tid).is_some()) {
        let item = |what| Item { time: host.now(), pid, tid, what };
        let items = [
            (pid == tid).then(|| item(What::Stale)),
            Some(item(What::Found)),
            pause::look_at_blocked(&feeds.shared, pid, tid),
        ];
        feeds.send(items.into_iter().flatten().collect());
    }
    Ok(warnings)
}

fn refusal(host: &dyn Host, pid: u32, errno: Errno) -> anyhow::Error {
    if errno == Errno::EMFILE {
        return anyhow!("too few file descriptors to sample process {pid}. Fix: raise `ulimit -n`");
    }
    let barrier = host.memory_barrier(pid).unwrap_or_else(|| Barrier::of_perf(errno));
    anyhow!("cannot sample process {pid}: {barrier}. Fix: {}", barrier.fix())
}
