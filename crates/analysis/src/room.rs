//! How many workers and batches fit in memory and in `/dev/shm`.

use feedscope_profile::keys::{fact, process};
use feedscope_profile::trouble::{Level, Resource};
use feedscope_profile::{Profile, ThreadId};

use crate::thresholds::SAFELY_FULL;

/// The most workers that a loader has room for.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Room {
    /// That number, which is no less than it has.
    pub workers: usize,
    /// What runs out first.
    pub resource: Resource,
    /// The most of that which the job used, and its limit.
    pub level: Level,
    /// The bytes that each worker takes.
    pub each: u64,
    /// The bytes that each trainer's loader may add to both.
    pub spare: u64,
}

impl Room {
    /// `threads` are those of a loader's `workers`, and `sharing` trainers would each add as many. `None` where no
    /// worker is a process whose memory was read.
    pub(crate) fn new(profile: &Profile, threads: &[ThreadId], workers: usize, sharing: f64) -> Option<Self> {
        let processes = || threads.iter().map(|&thread| profile.process_of(thread));
        let private =
            processes().filter_map(|row| row.facts.get(process::PRIVATE_BYTES)?.parse::<u64>().ok()).max()?;
        let facts = &profile.runs[processes().next()?.run].facts;
        let of = |key: &str, resource, each: &dyn Fn(Level) -> u64| {
            let (used, limit) = facts.get(key)?.split_once('/')?;
            let level = Level { used: used.parse().ok()?, limit: limit.parse().ok()? };
            let (free, each) = (SAFELY_FULL * level.limit as f64 - level.used as f64, each(level));
            let more = (free.max(0.0) / (each.max(1) as f64 * sharing.max(1.0))) as usize;
            Some(Self {
                workers: workers.saturating_add(more),
                resource,
                level,
                each,
                spare: (free / sharing.max(1.0)) as u64,
            })
        };
        let in_flight =
            |level: Level| (level.used as f64 / (workers.max(1) as f64 * sharing.max(1.0))) as u64;
        let limits = [
            of(fact::MEMORY_LEVEL, Resource::Memory, &|_| private),
            of(fact::SHM_LEVEL, Resource::Shm, &in_flight),
        ];
        let spare = limits.iter().flatten().map(|room| room.spare).min()?;
        Some(Self { spare, ..limits.into_iter().flatten().min_by_key(|room| room.workers)? })
    }
}
