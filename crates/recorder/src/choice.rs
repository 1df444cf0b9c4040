//! Which source samples the job.

use anyhow::{Result, bail};
use feedscope_profile::keys::fact;
use feedscope_profile::{Run, Source as Kind};
use feedscope_sampler::barrier::Barrier;
use feedscope_sampler::perf::{self, Counter};
use feedscope_sampler::{ptrace, sched};
use log::info;

use crate::host::Host;
use crate::source::Source;
use crate::source::perf::Perf;
use crate::source::polled::Polled;
use crate::tracker::launch_facts;

/// Readers are judged by this many Python reads at a time.
const READS: u64 = 150;
/// They are too late for more than one read in this many.
const LATE_ONE_IN: u64 = 5;
/// So many such judgements in a row end the use of perf events. A passing load gives fewer.
const STRIKES: u32 = 3;

/// So many switches in one storm end it too.
const STORM: u64 = 60_000;

/// The source that the user asks for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Choice {
    /// The best that works, also if that changes during the run.
    #[default]
    Auto,
    /// perf events.
    Perf,
    /// Brief stops.
    Ptrace,
    /// Reads of running threads.
    Timer,
}

/// What a source is chosen for.
pub(crate) struct Needs<'a> {
    pub host: &'a dyn Host,
    pub attach: Option<u32>,
    pub period: u64,
    pub counters: Vec<Counter>,
}

/// The source that takes over from perf events if their readers turn out to come late, or the job to
/// switch constantly.
pub(crate) struct Standby {
    pub source: Box<dyn Source>,
    /// The reads and the late ones, as of the last judgement.
    judged: (u64, u64),
    strikes: u32,
    /// The switches in storms when there last were none, and at the last call.
    storm: (u64, u64),
}

impl Standby {
    pub fn new(source: Box<dyn Source>) -> Self {
        Self { source, judged: (0, 0), strikes: 0, storm: (0, 0) }
    }

    /// Whether a storm has gone on for too long, after so many `switches` in storms in all.
    pub fn is_stormy(&mut self, switches: u64) -> bool {
        self.storm = (if switches == self.storm.1 { switches } else { self.storm.0 }, switches);
        switches - self.storm.0 >= STORM
    }

    /// Whether its time has come, after so many `reads` in all, of which some were `late`.
    pub fn is_needed(&mut self, reads: u64, late: u64) -> bool {
        if reads >= self.judged.0 + READS {
            let before = std::mem::replace(&mut self.judged, (reads, late));
            let is_bad = (late - before.1) * LATE_ONE_IN > reads - before.0;
            self.strikes = if is_bad { self.strikes + 1 } else { 0 };
        }
        self.strikes >= STRIKES
    }
}

impl Needs<'_> {
    /// The source for `choice`, and its standby. What they cannot give is noted in `run`.
    pub fn meet(self, choice: Choice, run: &mut Run) -> Result<(Box<dyn Source>, Option<Standby>)> {
        let cpus = if self.attach.is_some() { self.host.online_cpus() } else { self.host.reachable_cpus() }?;
        let polled = |stops| Box::new(Polled::new(self.period, cpus.len(), stops));
        let stops = if choice == Choice::Perf { Err(Barrier::NoPtrace) } else { self.may_stop() };
        // Only perf events have counters.
        let may_leave_perf = stops.is_ok() && self.counters.is_empty();
        let because = match choice {
            Choice::Ptrace | Choice::Timer => None,
            _ if may_leave_perf && perf::probe().is_ok() && sched::can_preempt() == Some(false) => {
                Some("the readers of perf events cannot preempt the job here".to_owned())
            }
            _ => match self.perf(&cpus, run) {
                Ok(perf) => return Ok((Box::new(perf), may_leave_perf.then(|| Standby::new(polled(true))))),
                Err(barrier) if choice == Choice::Perf => return refuse("perf", &barrier),
                Err(barrier) => Some(format!("{barrier}. For perf events: {}", barrier.fix())),
            },
        };
        let reason = because.as_deref().unwrap_or("it was asked for");
        match stops {
            Err(barrier) if choice == Choice::Ptrace => return refuse("ptrace", &barrier),
            Ok(()) if choice != Choice::Timer => {
                info!("source: ptrace at {} Hz, because {reason}", run.frequency);
                run.source = Kind::Ptrace;
                run.facts.insert(fact::KERNEL.to_owned(), "filled".to_owned());
                run.warnings.extend(because.map(|why| format!("Sampled with ptrace, because {why}.")));
            }
            _ => {
                info!("source: a timer at {} Hz, because {reason}", run.frequency);
                run.source = Kind::Timer;
                run.warnings.extend(because.zip(stops.err()).map(|(why, barrier)| {
                    format!(
                        "Python frames only, sampled by a timer, because {why}. Also, {barrier}. For ptrace: {}.",
                        barrier.fix()
                    )
                }));
            }
        }
        if !self.counters.is_empty() {
            let names: Vec<_> = self.counters.iter().map(|counter| counter.name.as_str()).collect();
            run.warn(format!("Not sampled: {}, because counters need perf events.", names.join(", ")));
        }
        Ok((polled(run.source == Kind::Ptrace), None))
    }

    fn may_stop(&self) -> Result<(), Barrier> {
        const PAUSE: std::time::Duration = std::time::Duration::from_millis(3);
        ptrace::probe()?;
        let tracer = |_| self.host.status(self.attach?).ok()?.number("TracerPid").filter(|pid| *pid != 0);
        // Another profiler lets go again within a moment.
        let mut tracers = (0..3).map(|attempt| tracer(attempt).inspect(|_| std::thread::sleep(PAUSE)));
        tracers.try_fold(0, |_, pid| pid).map_or(Ok(()), |pid| Err(Barrier::Traced(pid)))
    }

    fn perf(&self, cpus: &[u32], run: &mut Run) -> Result<Perf, Barrier> {
        let recorders = launch_facts::tasks_on_node(&self.host.environment(std::process::id()));
        let online = self.host.online_cpus().map_or(cpus.len(), |online| online.len());
        let mut perf = Perf::open(cpus, perf::fair_share(recorders, online), self.period)?;
        let (kernel, detail) = match perf.sees_kernel() {
            true => ("frames", "with kernel stacks"),
            false => ("filled", "without kernel stacks, which need privileges"),
        };
        info!("source: perf events at {} Hz, {detail}", run.frequency);
        run.facts.insert(fact::KERNEL.to_owned(), kernel.to_owned());
        run.facts.insert(fact::EXACT_WAITS.to_owned(), String::new());
        run.warnings.extend(perf.shrinkage());
        run.warnings.extend(perf.add_counters(self.counters.clone()));
        Ok(perf)
    }
}

fn refuse<T>(name: &str, barrier: &Barrier) -> Result<T> {
    bail!("cannot use --source {name}: {barrier}. Fix: leave the option out, or {}", barrier.fix())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_readers_that_stay_late_are_replaced() {
        let first_needed = |late_of_200: &[u64]| {
            let (mut standby, mut late) = (Standby::new(Box::new(Polled::new(1, 1, true))), 0);
            (1..).zip(late_of_200).position(|(round, more)| {
                late += more;
                standby.is_needed(200 * round, late)
            })
        };
        assert_eq!(first_needed(&[200, 200, 2, 200, 30, 30, 30]), None);
        assert_eq!(first_needed(&[0, 60, 60, 60, 60]), Some(3));
    }
}
