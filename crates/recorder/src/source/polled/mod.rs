//! Samples without perf events: a thread of ours looks at the job's threads in rounds.
//!
//! It is two sources. `timer` reads running threads, and gets Python frames that it cannot verify. `ptrace`,
//! which only the user can choose, stops each for a moment, and gets its native and Python stacks. Both read
//! blocked threads where they stand, and weigh all that they see by the scheduler's clocks.

mod account;
mod backoff;
mod round;
mod stops;
mod thread;
mod tree;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::Result;

use self::round::Poller;
use self::tree::{Shard, Tree};
use super::Source;
use crate::feed::Feeds;
use crate::target::Target;
use crate::threads::Group;

/// One poller keeps up with this many busy CPUs at the usual rate.
const CPUS_PER_POLLER: usize = 16;

pub struct Polled {
    period: Arc<AtomicU64>,
    stops: bool,
    pollers: u32,
    threads: Group,
}

impl Polled {
    /// For a job that may use `cpus`. With `stops` it is the source `ptrace`, and otherwise `timer`.
    pub fn new(period: u64, cpus: usize, stops: bool) -> Self {
        Self {
            period: Arc::new(period.into()),
            stops,
            pollers: cpus.div_ceil(CPUS_PER_POLLER).max(1) as u32,
            threads: Group::default(),
        }
    }
}

impl Source for Polled {
    fn start(&mut self, target: Target, feeds: &Arc<Feeds>) -> Result<Vec<String>> {
        feeds.shared.misses_mappings.store(true, Ordering::Relaxed);
        let (stops, count) = (self.stops, self.pollers);
        for (index, feed) in (0..count).map(|index| (index, feeds.open())).collect::<Vec<_>>() {
            let (shared, period) = (feeds.shared.clone(), self.period.clone());
            self.threads.spawn(&format!("poller-{index}"), move |stop| {
                let tree = Tree::new(shared.clone(), target, Shard { index, count });
                Poller::new(shared, tree, period, stops).run(feed, stop)
            })?;
        }
        Ok(Vec::new())
    }

    fn set_period(&mut self, period: u64, _target: Target, _feeds: &Feeds) -> Result<()> {
        self.period.store(period, Ordering::Relaxed);
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        self.threads.join()
    }
}
