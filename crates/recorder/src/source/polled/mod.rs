//! Samples without perf events: a thread of ours looks at the job's threads in rounds.
//!
//! It is three sources, which differ in [how](Method) a running thread is sampled. All read blocked threads where
//! they stand, and weigh what they see by the scheduler's clocks.

mod account;
mod backoff;
mod round;
mod signals;
mod stops;
mod thread;
mod tree;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::Result;
use feedscope_sampler::proc::Probe;
use feedscope_sampler::signal::Library;

use self::round::Poller;
use self::tree::{Shard, Tree};
use super::Source;
use crate::feed::Feeds;
use crate::shared::Shared;
use crate::target::Target;
use crate::threads::Group;

/// One poller keeps up with this many busy CPUs at the usual rate.
const CPUS_PER_POLLER: usize = 16;

/// How a running thread is sampled.
#[derive(Clone)]
pub enum Method {
    /// It is read as it runs, which gives Python frames that cannot be verified.
    Timer,
    /// It is stopped for a moment. Only the user can choose this.
    Ptrace,
    /// It copies its own stacks, in this library's signal handler. The timer stands in for a thread that does not.
    Signal(Arc<Library>),
}

impl Method {
    fn library(&self) -> Option<&Arc<Library>> {
        if let Self::Signal(library) = self { Some(library) } else { None }
    }
}

pub struct Polled {
    period: Arc<AtomicU64>,
    method: Method,
    pollers: u32,
    threads: Group,
}

impl Polled {
    /// For a job that may use `cpus`.
    pub fn new(period: u64, cpus: usize, method: Method) -> Self {
        // The library's samples come through one queue, and leave a poller far less to do.
        let pollers = method.library().map_or(cpus.div_ceil(CPUS_PER_POLLER).max(1) as u32, |_| 1);
        Self { period: Arc::new(period.into()), method, pollers, threads: Group::default() }
    }
}

/// Notes where each thread's CPU clock stands as another source lets go, so that the pollers' samples make up for
/// all that follows. That source may be slow to end, and a thread takes a while to start sampling itself.
pub fn note_clocks(shared: &Shared) {
    for pid in shared.processes.ids() {
        for tid in shared.host.threads(pid) {
            Probe::new(pid, tid).clocks().inspect(|clocks| shared.sampled_until.set(tid, clocks.ran));
        }
    }
}

impl Source for Polled {
    fn start(&mut self, target: Target, feeds: &Arc<Feeds>) -> Result<Vec<String>> {
        feeds.shared.misses_mappings.store(true, Ordering::Relaxed);
        if let Some(library) = self.method.library() {
            // These are left from an earlier turn of this source.
            library.shared.take_samples();
            library.shared.sample_every(self.period.load(Ordering::Relaxed));
        }
        let count = self.pollers;
        for (index, feed) in (0..count).map(|index| (index, feeds.open())).collect::<Vec<_>>() {
            let (shared, period, method) = (feeds.shared.clone(), self.period.clone(), self.method.clone());
            self.threads.spawn(&format!("poller-{index}"), move |stop| {
                let tree = Tree::new(shared.clone(), target, Shard { index, count });
                Poller::new(shared, tree, period, &method).run(feed, stop)
            })?;
        }
        Ok(Vec::new())
    }

    fn set_period(&mut self, period: u64, _target: Target, _feeds: &Feeds) -> Result<()> {
        self.period.store(period, Ordering::Relaxed);
        self.method.library().inspect(|library| library.shared.sample_every(period));
        Ok(())
    }

    fn detach(&mut self) -> Vec<String> {
        self.method.library().inspect(|library| library.shared.stand_by());
        Vec::new()
    }

    fn finish(&mut self) -> Result<()> {
        self.threads.join()
    }
}
