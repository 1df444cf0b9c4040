//! The operating system's own view of the job, read a few times a second: the figures that samples are
//! held against, and the limits that the job runs under.

use std::collections::{BTreeMap, BTreeSet};

use feedscope_profile::keys::{counter, gauge, process};
use feedscope_sampler::machine::{self, Quota};
use feedscope_sampler::proc::{Fields, Stat};
use feedscope_sampler::{clock, sched};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;

use super::fact::Fact;

pub struct Monitor {
    /// The start times of the processes that nobody has waited for yet, by pid.
    processes: BTreeMap<u32, u64>,
    /// Whether our own children are the job's.
    wrapping: bool,
    cpu_before: u64,
    cpu: u64,
    idle_before: Vec<(u32, u64)>,
    /// Every CPU that some process of the job may use.
    allowed: BTreeSet<u32>,
    pub quota: Option<Quota>,
    throttled_before: u64,
    memory: bool,
    /// When memory is next read. Large processes take long to read, and are read less often.
    memory_due: u64,
    own_memory: u64,
}

impl Monitor {
    /// Starts counting from now. `pids` are the job's processes.
    pub fn new(pids: &[u32], wrapping: bool, memory: bool) -> Self {
        let quota = pids.first().copied().and_then(Quota::of);
        let mut monitor = Self {
            processes: BTreeMap::new(),
            wrapping,
            cpu_before: 0,
            cpu: 0,
            idle_before: Vec::new(),
            allowed: BTreeSet::new(),
            throttled_before: 0,
            quota,
            memory,
            memory_due: 0,
            own_memory: 0,
        };
        monitor.restart(pids);
        monitor
    }

    /// Counts from now instead.
    pub fn restart(&mut self, pids: &[u32]) {
        self.cpu_before = self.tree_cpu(pids);
        self.idle_before = machine::idle_by_cpu();
        self.throttled_before = self.quota.as_ref().and_then(Quota::throttled).unwrap_or(0);
    }

    /// The job's CPU time so far.
    pub fn cpu(&self) -> u64 {
        self.cpu
    }

    /// The CPU time of all known processes. That of a dead one shows in whoever waited for it.
    fn tree_cpu(&mut self, live: &[u32]) -> u64 {
        for &pid in live {
            if let (false, Some(stat)) = (self.processes.contains_key(&pid), Stat::of(pid)) {
                self.processes.insert(pid, stat.started);
            }
        }
        let reaped = getrusage(UsageWho::RUSAGE_CHILDREN).ok().filter(|_| self.wrapping);
        let mut total =
            reaped.map_or(0, |usage| (usage.user_time() + usage.system_time()).num_nanoseconds() as u64);
        self.processes.retain(|&pid, started| {
            let stat = Stat::of(pid).filter(|stat| stat.started == *started);
            stat.map(|stat| total += clock::process_cpu(pid).unwrap_or(stat.cpu) + stat.children_cpu)
                .is_some()
        });
        total
    }

    /// Reads everything again. `live` are the job's processes now.
    pub fn read(&mut self, live: &[u32]) -> Vec<Fact> {
        // The sum falls when an attached process is reaped by an outsider; what it used was used.
        self.cpu = self.cpu.max(self.tree_cpu(live).saturating_sub(self.cpu_before));
        let mut facts = vec![Fact::Total(counter::OS_CPU_NS, self.cpu)];
        for &pid in live {
            let Ok(cpus) = sched::affinity(pid) else { continue };
            facts.push(Fact::About { pid, key: process::AFFINITY, value: cpus.len().to_string() });
            self.allowed.extend(cpus);
        }
        let idle = machine::idle_by_cpu().into_iter().zip(&self.idle_before);
        let idle = idle
            .filter(|((cpu, _), _)| self.allowed.contains(cpu))
            .map(|(now, before)| now.1.saturating_sub(before.1));
        facts.push(Fact::Total(counter::IDLE_NS, idle.sum()));
        if let Some(throttled) = self.quota.as_ref().and_then(Quota::throttled) {
            facts.push(Fact::Total(
                counter::CGROUP_THROTTLED_NS,
                throttled.saturating_sub(self.throttled_before),
            ));
        }
        if self.memory && clock::now() >= self.memory_due {
            self.read_memory(live, &mut facts);
        }
        self.read_own(&mut facts);
        facts
    }

    fn read_memory(&mut self, live: &[u32], facts: &mut Vec<Fact>) {
        let time = clock::now();
        for &pid in live {
            let Ok(memory) = Fields::memory(pid) else { continue };
            for (name, field) in [(gauge::PRIVATE, "Private_Dirty"), (gauge::ANONYMOUS, "Anonymous")] {
                facts.extend(memory.bytes(field).map(|value| Fact::Gauge { time, pid, name, value }));
            }
        }
        // At most a twentieth of one core.
        self.memory_due = time + 20 * (clock::now() - time);
    }

    fn read_own(&mut self, facts: &mut Vec<Fact>) {
        let me = std::process::id();
        let memory = Fields::status(me).ok().and_then(|status| status.bytes("RssAnon"));
        self.own_memory = self.own_memory.max(memory.unwrap_or(0));
        facts.push(Fact::Total(counter::OWN_MEMORY_BYTES, self.own_memory));
        facts.extend(clock::process_cpu(me).map(|cpu| Fact::Total(counter::OWN_CPU_NS, cpu)));
    }
}
