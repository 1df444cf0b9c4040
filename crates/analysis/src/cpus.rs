//! The cores that one trainer and its workers may use.

use std::collections::BTreeSet;
use std::ops::Range;

use feedscope_profile::keys::{counter, fact, process};
use feedscope_profile::{Profile, ThreadId};

use crate::thresholds::MOST;
use crate::{common, length, ratio, seconds};

/// The CPUs on which a process may run.
struct Mask(BTreeSet<u16>);

impl Mask {
    /// Reads a list such as `0-3,8`.
    fn parse(list: &str) -> Option<Self> {
        let mut cpus = BTreeSet::new();
        for range in list.split(',') {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            cpus.extend(first.parse::<u16>().ok()?..=last.parse().ok()?);
        }
        (!cpus.is_empty()).then_some(Self(cpus))
    }

    fn overlaps(&self, other: &Self) -> bool {
        !self.0.is_disjoint(&other.0)
    }

    /// Its size over its part, if each CPU is divided evenly among those of `all` that have it.
    fn sharing(&self, all: &[Self]) -> f64 {
        let users = |cpu| all.iter().filter(|mask| mask.0.contains(cpu)).count().max(1) as f64;
        self.0.len() as f64 / self.0.iter().map(|cpu| 1.0 / users(cpu)).sum::<f64>()
    }
}

/// The CPUs of one trainer's processes.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Cpus {
    /// Those of the machine.
    pub online: Option<f64>,
    /// The widest affinity mask of its workers, or its own if it has none.
    pub affinity: Option<f64>,
    /// Its cgroup's limit.
    pub quota: Option<f64>,
    /// How many of them share a core.
    pub siblings: f64,
    /// The share of the run for which its cgroup was throttled.
    pub throttled: f64,
    /// Its part of those that stood idle, on average over the whole recording.
    pub idle: Option<f64>,
    /// Its part of those that the job kept busy, over the same time.
    pub busy: Option<f64>,
    /// Among how many trainers the CPUs of its mask are divided, itself included.
    pub sharing_mask: f64,
    /// The trainers on its machine.
    pub sharing_machine: f64,
}

impl Cpus {
    /// `trainers` has every trainer with the time of its run, `own` among them.
    pub(crate) fn new(
        profile: &Profile,
        own: &(ThreadId, Range<u64>),
        workers: &[ThreadId],
        trainers: &[(ThreadId, Range<u64>)],
    ) -> Self {
        let number =
            |text: &String| text.parse::<f64>().ok().filter(|number| number.is_finite() && *number > 0.0);
        let affinity = |&id: &ThreadId| profile.process_of(id).facts.get(process::AFFINITY).and_then(number);
        let mask = |id: ThreadId| Mask::parse(profile.process_of(id).facts.get(process::CPU_LIST)?);
        let run = profile.run_of(own.0);
        let counted = run.counted.map_or(length(&(run.start..run.end)), seconds);
        let per_second =
            |key| Some(ratio(seconds(*run.counters.get(key)?), counted)).filter(|_| counted > 0.0);
        let beside = || {
            let overlaps = |span: &Range<u64>| length(&common(span, &own.1)) >= MOST * length(&own.1);
            trainers.iter().filter(move |(id, span)| profile.run_of(*id).host == run.host && overlaps(span))
        };
        let masks: Vec<_> = beside().filter_map(|(id, _)| mask(*id)).collect();
        let sharing_machine = beside().count().max(1) as f64;
        // A recording counts the idle time of the CPUs that its own processes may use.
        let same_run = |id: ThreadId| profile.process_of(id).run == profile.process_of(own.0).run;
        let counted: Vec<_> =
            beside().filter(|(id, _)| same_run(*id)).filter_map(|(id, _)| mask(*id)).collect();
        let sharing_idle = masks.iter().filter(|own| counted.iter().any(|other| other.overlaps(own))).count();
        let sharing_idle = if sharing_idle == 0 { sharing_machine } else { sharing_idle as f64 };
        Self {
            online: run.facts.get(fact::CPUS).and_then(number),
            affinity: workers.iter().filter_map(affinity).reduce(f64::max).or(affinity(&own.0)),
            quota: run.facts.get(fact::CPU_QUOTA).and_then(number),
            siblings: run.facts.get(fact::SIBLINGS).and_then(number).unwrap_or(1.0).max(1.0),
            throttled: per_second(counter::CGROUP_THROTTLED_NS).unwrap_or(0.0).min(1.0),
            idle: per_second(counter::IDLE_NS).map(|idle| idle / sharing_idle),
            busy: per_second(counter::OS_CPU_NS)
                .map(|busy| busy / beside().filter(|trainer| same_run(trainer.0)).count().max(1) as f64),
            sharing_mask: mask(own.0).map_or(1.0, |own| own.sharing(&masks)),
            sharing_machine,
        }
    }

    /// This trainer's part of the machine, whatever limits it now.
    pub fn of_machine(&self) -> Option<f64> {
        Some(self.online? / self.sharing_machine)
    }

    /// This trainer's part of the CPUs that it may use.
    pub fn usable(&self) -> Option<f64> {
        let limits = [
            self.of_machine(),
            self.quota.map(|quota| quota / self.sharing_machine),
            self.affinity.map(|cpus| cpus / self.sharing_mask),
        ];
        limits.into_iter().flatten().reduce(f64::min)
    }
}
