//! Sources of samples.

pub mod perf;
pub mod polled;

use std::sync::Arc;

use anyhow::Result;

use crate::feed::Feeds;
use crate::target::Target;

/// Watches a job, and tells the tracker what its threads do, as [items](crate::item::Item).
///
/// The tracker knows neither the source nor its rate: each sample brings its own weight. So a source
/// may change its rate at any time, and another may [take over](crate::Session::switch).
pub trait Source {
    /// The names of the counters that it samples beside CPU time. Items give an index into these.
    fn counters(&self) -> Vec<String> {
        Vec::new()
    }

    /// Starts sampling, on threads of its own. Returns warnings about parts of the job that it misses.
    fn start(&mut self, target: Target, feeds: &Arc<Feeds>) -> Result<Vec<String>>;

    /// Goes on with a sample every `period`, without a gap.
    fn set_period(&mut self, period: u64, target: Target, feeds: &Feeds) -> Result<()>;

    /// Lets go of the job, and returns warnings about what it sampled. The operating system's figures
    /// are read straight after this, so that they cover the same time as the samples.
    fn detach(&mut self) -> Vec<String> {
        Vec::new()
    }

    /// Sends what it still holds, closes its feeds and ends its threads.
    fn finish(&mut self) -> Result<()>;
}
