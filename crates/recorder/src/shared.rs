//! What the recorder's threads share beside their channels.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread::Thread;

use crate::MS;
use crate::host::Host;
use crate::python::Interpreters;
use crate::table::Table;

/// One fork, exec or mapping is usually followed by more, so the tracker hurries for this long.
const HURRY_FOR: u64 = 500 * MS;

pub struct Shared {
    pub host: Arc<dyn Host>,
    pub interpreters: Interpreters,
    /// The address at which each thread's stack ends, as the tracker's walks found it.
    pub stack_ends: Table<u64>,
    /// The job's live processes.
    pub processes: Table<()>,
    /// The job's live threads.
    pub threads: Table<()>,
    /// Each thread's CPU clock when the last source let go of it, until a poller has taken that thread over.
    pub sampled_until: Table<u64>,
    pub tracker: OnceLock<Thread>,
    hurry_until: AtomicU64,
    /// Records that a full channel dropped.
    pub dropped: AtomicU64,
    /// Whether the source has no record of each new mapping.
    pub misses_mappings: AtomicBool,
    /// The samples whose Python frames were read, and those of them that were read too late.
    pub reads: AtomicU64,
    pub late_reads: AtomicU64,
    /// Threads that block on one CPU at shorter intervals than this are a storm of switches.
    pub storm_gap: u64,
    /// For how long there was a storm of switches on any CPU, and when one was last seen.
    pub storm_time: AtomicU64,
    storm_until: AtomicU64,
    /// The blocks of the job's threads that pollers have counted.
    pub polled_blocks: AtomicU64,
    /// How much rarer than at first looks and rounds are.
    ease: AtomicU64,
    /// How many cores the job kept busy until the rate last fell.
    pub busy_cores: AtomicU64,
    /// A wait that goes on is recorded at least this often.
    pub longest_piece: u64,
    /// Set once the last source has finished.
    pub ending: AtomicBool,
}

impl Shared {
    pub fn new(host: Arc<dyn Host>) -> Self {
        Self {
            interpreters: Interpreters::new(host.clone()),
            host,
            stack_ends: Table::default(),
            processes: Table::default(),
            threads: Table::default(),
            sampled_until: Table::default(),
            tracker: OnceLock::new(),
            hurry_until: AtomicU64::new(0),
            dropped: AtomicU64::new(0),
            misses_mappings: AtomicBool::new(false),
            reads: AtomicU64::new(0),
            late_reads: AtomicU64::new(0),
            storm_gap: 0,
            storm_time: AtomicU64::new(0),
            storm_until: AtomicU64::new(0),
            polled_blocks: AtomicU64::new(0),
            ease: AtomicU64::new(1),
            busy_cores: AtomicU64::new(0),
            longest_piece: u64::MAX,
            ending: AtomicBool::new(false),
        }
    }

    /// Wakes the tracker and keeps its rounds short, because the job changed at `time`. A mapped file
    /// must be opened before it is deleted, and an interpreter found before it is sampled.
    pub fn hurry_tracker(&self, time: u64) {
        if self.hurry_until.fetch_max(time + HURRY_FOR, Ordering::Relaxed) < time {
            self.tracker.get().inspect(|tracker| tracker.unpark());
        }
    }

    /// Notes a storm on one CPU. Time that another CPU's storm covers counts once.
    pub fn note_storm(&self, start: u64, end: u64) {
        let counted_until = self.storm_until.fetch_max(end, Ordering::Relaxed);
        self.storm_time.fetch_add(end.saturating_sub(start.max(counted_until)), Ordering::Relaxed);
    }

    pub fn ease(&self) -> u64 {
        self.ease.load(Ordering::Relaxed)
    }

    /// Makes looks and rounds rarer, for a job that keeps so many `cores` busy.
    pub fn ease_off(&self, ease: u64, cores: u64) {
        self.ease.store(ease, Ordering::Relaxed);
        self.busy_cores.store(cores, Ordering::Relaxed);
    }

    pub fn is_hurried(&self, time: u64) -> bool {
        time < self.hurry_until.load(Ordering::Relaxed)
    }
}
