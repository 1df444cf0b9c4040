//! Splits wall time into running and the reasons for not running.

use std::collections::BTreeMap;
use std::ops::Range;

use feedscope_attribute::{Basis, Label, Phase, Role, TimeKind};
use feedscope_profile::ThreadId;
use serde::Serialize;

use crate::timeline::{Activity, Slice, of_threads};
use crate::{Subject, common, length};

/// Seconds of wall time.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
pub struct WallTime {
    /// On a CPU.
    pub running: f64,
    /// Ready to run, without a core.
    pub core: f64,
    /// A trainer blocked on its workers.
    pub batches: f64,
    /// A worker blocked until it is given work.
    pub work: f64,
    /// Blocked on a file, a pipe or a socket, or in a major page fault.
    pub io: f64,
    /// Blocked on Python's global interpreter lock.
    pub gil: f64,
    /// Blocked on any other lock.
    pub lock: f64,
    /// Asleep, or blocked for a reason that we could not see.
    pub other: f64,
    /// Blocked while a pool's threads do its work.
    pub helpers: f64,
}

impl WallTime {
    /// Each part with a heading.
    pub fn parts(&self) -> [(&'static str, f64); 9] {
        [
            ("running", self.running),
            ("no core", self.core),
            ("on batches", self.batches),
            ("for work", self.work),
            ("on IO", self.io),
            ("on the GIL", self.gil),
            ("on a lock", self.lock),
            ("on helpers", self.helpers),
            ("other", self.other),
        ]
    }

    /// The sum of the parts.
    pub fn total(&self) -> f64 {
        self.parts().iter().map(|(_, seconds)| seconds).sum()
    }

    fn add(&mut self, activity: Activity, label: &Label, preprocessing: bool, seconds: f64) {
        *match activity {
            Activity::Running => &mut self.running,
            Activity::Core => &mut self.core,
            Activity::Gil => &mut self.gil,
            Activity::Helpers => &mut self.helpers,
            Activity::Idle if label.phase == Phase::Batch => &mut self.batches,
            Activity::Idle if matches!(label.phase, Phase::Idle | Phase::Fetch) => &mut self.work,
            _ if label.phase == Phase::Batch && !preprocessing => &mut self.batches,
            Activity::Io => &mut self.io,
            Activity::Lock => &mut self.lock,
            Activity::Idle | Activity::Asleep => &mut self.other,
        } += seconds;
    }
}

/// The wall time of one trainer or worker.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct ThreadTime {
    /// The thread.
    #[serde(skip)]
    pub thread: ThreadId,
    /// Its process's id.
    pub pid: u32,
    /// Its own id.
    pub tid: u32,
    /// `trainer` or `worker`.
    pub role: String,
    /// Its time.
    pub time: WallTime,
}

/// The wall time that threads spent in one row, pool threads aside.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct RowTime {
    /// The row's name.
    pub name: String,
    /// Its time.
    pub time: WallTime,
}

/// The CPU time of one library's pool threads.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct PoolUse {
    /// The library.
    pub name: String,
    /// How many of its threads ran, in all processes.
    pub threads: usize,
    /// Their CPU time.
    pub cpu_seconds: f64,
    /// The part of it spent waiting busily.
    pub spin_seconds: f64,
    /// The part of it that several threads could have started.
    pub ambiguous_seconds: f64,
}

/// Wall time is that of `judged`, so that it agrees with the verdict. The pools' CPU time is all that is selected.
pub(crate) fn split(subject: Subject, judged: &Range<u64>) -> (Vec<ThreadTime>, Vec<RowTime>, Vec<PoolUse>) {
    let Subject { profile, attribution, .. } = subject;
    let mut threads = profile.threads.map(|_| WallTime::default());
    let mut pools = profile.threads.map(|_| PoolUse::default());
    let mut rows = attribution.rows.map(|_| WallTime::default());
    for Slice { thread, span, activity, label, .. } in
        of_threads(subject).filter(|slice| subject.threads[slice.thread])
    {
        if !matches!(attribution.roles[thread], Role::Pool(_)) {
            let time = length(&common(&span, judged));
            let preprocessing =
                attribution.rows[label.row].preprocessing && Some(label.row) != attribution.transfer;
            threads[thread].add(activity, &label, preprocessing, time);
            rows[label.row].add(activity, &label, preprocessing, time);
        } else if activity == Activity::Running && subject.window.contains(&span.end) {
            let (pool, time) = (&mut pools[thread], length(&span));
            pool.cpu_seconds += time;
            pool.spin_seconds += if label.kind == TimeKind::Spin { time } else { 0.0 };
            pool.ambiguous_seconds += if label.basis == Basis::AmbiguousPool { time } else { 0.0 };
        }
    }

    let threads = (threads.iter())
        .filter(|(id, time)| {
            matches!(attribution.roles[*id], Role::Trainer | Role::Worker) && time.total() > 0.0
        })
        .map(|(thread, &time)| ThreadTime {
            thread,
            pid: profile.process_of(thread).pid,
            tid: profile.threads[thread].tid,
            role: attribution.roles[thread].name().to_owned(),
            time,
        });
    let mut rows: Vec<_> = (attribution.rows.values().zip(rows.values()))
        .filter(|(row, time)| row.preprocessing && time.total() > 0.0)
        .map(|(row, &time)| RowTime { name: row.name.clone(), time })
        .collect();
    rows.sort_by(|a, b| b.time.total().total_cmp(&a.time.total()));
    (threads.collect(), rows, by_library(attribution.roles.values().zip(pools.values())))
}

fn by_library<'a>(threads: impl Iterator<Item = (&'a Role, &'a PoolUse)>) -> Vec<PoolUse> {
    let mut pools = BTreeMap::<&str, PoolUse>::new();
    for (role, thread) in threads.filter(|(_, thread)| thread.cpu_seconds > 0.0) {
        let pool = pools.entry(role.name()).or_default();
        pool.threads += 1;
        pool.cpu_seconds += thread.cpu_seconds;
        pool.spin_seconds += thread.spin_seconds;
        pool.ambiguous_seconds += thread.ambiguous_seconds;
    }
    let mut pools: Vec<_> =
        pools.into_iter().map(|(name, pool)| PoolUse { name: name.into(), ..pool }).collect();
    pools.sort_by(|a, b| b.cpu_seconds.total_cmp(&a.cpu_seconds));
    pools
}
