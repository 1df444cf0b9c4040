//! Everything that can be found out and set up before the job starts.

use anyhow::{Result, bail};
use feedscope_profile::keys::fact;
use feedscope_profile::{Run, Source};
use feedscope_sampler::barrier::Barrier;
use feedscope_sampler::perf::{self, Access, Config, Counter, Ring};
use feedscope_sampler::{machine, proc, process};

/// The most stack that the kernel copies. The reader fetches the rest.
const STACK_BYTES: usize = 24 << 10;

/// What the user asked for.
#[derive(Debug, Clone)]
pub struct Options {
    /// Samples per second of CPU time.
    pub frequency: u32,
    /// Further events, by perf's names.
    pub events: Vec<String>,
    /// Whether to follow each process's memory.
    pub memory: bool,
}

/// A session that is ready to start.
pub struct Plan {
    /// `None` where perf events are refused and the timer stands in.
    pub(super) perf: Option<(Config, Vec<Ring>)>,
    pub(super) period: u64,
    pub(super) memory: bool,
    /// What is known of the run so far. Its warnings are worth telling before the job starts.
    pub run: Run,
}

impl Options {
    /// The counters that were asked for, each once.
    pub fn counters(&self) -> Result<Vec<Counter>> {
        let mut counters: Vec<Counter> = Vec::new();
        let names = self.events.iter().map(String::as_str).chain(self.memory.then_some("page-faults"));
        // The clock is always sampled.
        for name in names.filter(|name| !["cpu-clock", "task-clock"].contains(name)) {
            let Some(counter) = Counter::parse(name, self.frequency) else {
                let mut nearest: Vec<_> = Counter::names().collect();
                nearest
                    .sort_by(|a, b| strsim::jaro_winkler(b, name).total_cmp(&strsim::jaro_winkler(a, name)));
                bail!(
                    "unknown event {name:?}: did you mean {}? A raw code looks like r01c2, and a period like \
                     cycles/period=1000003/",
                    nearest[..3].join(", ")
                );
            };
            if counters.iter().all(|other| other.name != counter.name) {
                counters.push(counter);
            }
        }
        Ok(counters)
    }
}

impl Plan {
    /// Prepares to sample our own children, or else the running process `attach`.
    ///
    /// The calling thread must outlive the session.
    pub fn new(options: &Options, attach: Option<u32>) -> Result<Self> {
        let counters = options.counters()?;
        if let Some(pid) = attach {
            check_attach(pid)?;
        }
        process::raise_limits();
        let mut run = describe_machine(options, attach.is_some())?;
        // Rounded, so that the weights of CPU samples and waits share a scale in the recording.
        let period = (1_000_000_000 / u64::from(options.frequency.max(1)) + 500) / 1000 * 1000;
        let cpus = if attach.is_some() { machine::online_cpus() } else { machine::reachable_cpus() }?;
        let perf = match perf::probe().and_then(|access| Ok((access, perf::plan_rings(&cpus, Ring::new)?))) {
            Ok((access, rings)) => {
                let kernel = if access == Access::Kernel { "frames" } else { "filled" };
                run.facts.insert(fact::KERNEL.to_owned(), kernel.to_owned());
                let room = rings.first().map_or(0, Ring::capacity);
                let counters = available(counters, access, &mut run);
                Some((
                    Config { period, counters, access, stack_bytes: STACK_BYTES.min(room / 8) as u32 },
                    rings,
                ))
            }
            Err(barrier) => {
                run.source = Source::Timer;
                run.warn(format!(
                    "Python frames only, sampled by a timer, with no native stacks or counters: {barrier}. \
                     To get them: {}",
                    barrier.fix()
                ));
                None
            }
        };
        Ok(Self { perf, period, memory: options.memory, run })
    }
}

fn check_attach(pid: u32) -> Result<()> {
    let Some(stat) = proc::Stat::of(pid).filter(|stat| !stat.has_exited()) else {
        bail!("there is no running process with PID {pid}; `pgrep -af python` lists candidates");
    };
    let group = proc::Fields::status(pid).ok().and_then(|status| status.number("Tgid"));
    if let Some(group) = group.filter(|&group| group != u64::from(pid)) {
        bail!("{pid} is a thread of process {group}: use -p {group}");
    }
    match Barrier::of_memory(pid) {
        Some(barrier) => bail!("cannot attach to {pid} ({:?}): {barrier}. Fix: {}", stat.name, barrier.fix()),
        None => Ok(()),
    }
}

/// Those of `counters` that this machine can sample. The others get a warning.
fn available(counters: Vec<Counter>, access: Access, run: &mut Run) -> Vec<Counter> {
    let (usable, missing): (Vec<_>, Vec<_>) =
        counters.into_iter().partition(|counter| perf::probe_counter(counter, access).is_ok());
    if !missing.is_empty() {
        let names: Vec<_> = missing.iter().map(|counter| counter.name.as_str()).collect();
        let why = match perf::has_hardware_counters(access) {
            true => "this CPU does not offer them",
            false => "this machine has no hardware counters (PMU), as is usual in virtual machines",
        };
        run.warn(format!("Not sampled: {}, because {why}.", names.join(", ")));
    }
    usable
}

fn describe_machine(options: &Options, attached: bool) -> Result<Run> {
    let (model, vectors) = machine::cpu_model().unwrap_or_default();
    let facts = [
        (fact::VERSION, env!("CARGO_PKG_VERSION").to_owned()),
        (fact::MODE, if attached { "attach" } else { "wrap" }.to_owned()),
        (fact::CPUS, machine::online_cpus()?.len().to_string()),
        (fact::CPU_MODEL, model),
        (fact::CPU_VECTORS, vectors.join(" ")),
    ];
    let facts = facts.into_iter().chain(options.memory.then(|| (fact::MEMORY, String::new())));
    Ok(Run {
        host: machine::host_name(),
        frequency: options.frequency,
        facts: facts.map(|(key, value)| (key.to_owned(), value)).collect(),
        ..Run::default()
    })
}
