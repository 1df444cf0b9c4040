//! How far to trust a recording.

use feedscope_attribute::Basis;
use feedscope_profile::keys::{counter, fact};
use feedscope_profile::{EventKind, Function, Profile, PythonRead, Run, Source, WalkEnd};
use serde::Serialize;

use crate::Scope;
use crate::metric::is_imported;
use crate::units::{count, duration, fraction, percent, seconds};

/// Below this share of whole stacks or verified reads, a graph may look right and be wrong.
const TRUSTED: f64 = 0.9;
/// With fewer samples than this, a share of a half is known to no better than ten points.
pub(crate) const FEW_SAMPLES: u64 = 100;

/// The trust figures of the selected time, whatever else is selected.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Quality {
    /// `perf`, `signal`, `ptrace`, `timer` or `import`.
    pub source: &'static str,
    /// Samples of the main event.
    pub samples: u64,
    /// Records that the kernel or a full channel dropped.
    pub lost: u64,
    /// Whether a recording broke off or lost a thread of its recorder, or has gaps, so that more may be missing
    /// than `lost`.
    pub broken: bool,
    /// For how long the recording's disk was full.
    pub disk_full_seconds: f64,
    /// The times of which nothing is known, because the disk stayed full for too long.
    pub gaps: Vec<Gap>,
    /// Times that the kernel throttled sampling.
    pub throttled: u64,
    /// Traced spans that were dropped.
    pub lost_spans: u64,
    /// The share of the native walks that reached a root; nothing if none was made.
    pub complete_stacks: Option<f64>,
    /// The share of the reads of Python frames that were verified; nothing if none was made, or could be checked.
    pub verified_python: Option<f64>,
    /// The share of the CPU time whose row was taken from other samples.
    pub inferred: f64,
    /// The share of the CPU time in pool threads that several callers could have started.
    pub ambiguous_pool: f64,
    /// The CPU time that the samples stand for.
    pub cpu_seconds: f64,
    /// The job's CPU time by the operating system's accounting, where known.
    pub os_cpu_seconds: Option<f64>,
    /// `frames` where kernel stacks were sampled, `filled` where `[kernel]` stands for them.
    pub kernel: Option<String>,
    /// What the user should know, as whole sentences.
    pub warnings: Vec<String>,
    /// Whether no sample has native frames, because the timer took them all.
    #[serde(skip)]
    pub(crate) is_timed: bool,
}

/// A time without samples, in seconds on the clock of `--from`.
#[derive(Debug, Clone, Serialize)]
pub struct Gap {
    pub start: f64,
    pub seconds: f64,
}

/// Whether the timer took the samples, and not just a part of them.
pub(crate) fn is_timed(profile: &Profile) -> bool {
    match profile.counter(counter::UNCHECKED) {
        0 => profile.runs.values().all(|run| run.source == Source::Timer),
        _ => profile.samples.iter().all(|sample| sample.end == WalkEnd::NotWalked),
    }
}

/// The poorest of the sources with which the recordings ended.
fn source(profile: &Profile, is_timed: bool) -> &'static str {
    let has = |source| profile.runs.values().any(|run| run.source == source);
    match has(Source::Ptrace) {
        _ if is_timed || has(Source::Timer) => "timer",
        true => "ptrace",
        false if has(Source::Signal) => "signal",
        false => "perf",
    }
}

#[derive(Default)]
struct Tally {
    samples: u64,
    walked: u64,
    complete: u64,
    read: u64,
    verified: u64,
    weight: u64,
    inferred: u64,
    ambiguous: u64,
    at_call: u64,
}

impl Tally {
    fn of(scope: &Scope) -> Self {
        let (profile, attribution) = (scope.profile, scope.attribution);
        let (mut tally, main) = (Self::default(), profile.main_event());
        let is_at_call =
            profile.frames.map(|frame| profile.functions[frame.function].name == Function::AT_CALL);
        let all = profile.samples.iter().zip(&attribution.labels);
        for (sample, label) in all.filter(|(it, _)| Some(it.event) == main && scope.covers(it.time)) {
            let add = |total: &mut u64| *total = total.saturating_add(sample.weight);
            let count = 1 + u64::from(sample.extra);
            tally.samples += count;
            tally.walked += count * u64::from(sample.end != WalkEnd::NotWalked);
            tally.complete += count * u64::from(sample.end == WalkEnd::Root);
            tally.read += count * u64::from(sample.python != PythonRead::None);
            tally.verified += count * u64::from(sample.python == PythonRead::Verified);
            add(&mut tally.weight);
            if is_at_call[profile.stacks[sample.stack].frame] {
                add(&mut tally.at_call);
            }
            match label.basis {
                Basis::Inferred => add(&mut tally.inferred),
                Basis::AmbiguousPool => add(&mut tally.ambiguous),
                _ => {}
            }
        }
        tally
    }
}

impl Quality {
    /// The warning about a recording that did not fit into memory.
    pub const SUMMED: &str = "The recording is long, so its samples are summed: each stack's total is exact, but \
        figures by time or thread, and those of traced calls, are estimates. A window (--from, --to) has every sample.";

    /// Counts the figures.
    pub fn new(scope: &Scope) -> Self {
        let (profile, attribution, tally) = (scope.profile, scope.attribution, Tally::of(scope));
        let mut warnings: Vec<String> = Vec::new();
        for warning in profile.runs.values().flat_map(|run| &run.warnings) {
            if !warnings.contains(warning) {
                warnings.push(warning.clone());
            }
        }
        warnings.extend(attribution.unused_rules.iter().map(|(file, line)| {
            format!(
                "The rule in {file}, line {line}, matches nothing that was sampled. `feedscope report --by function` \
                 lists the names that were."
            )
        }));
        if is_imported(profile) {
            return Self { source: "import", samples: tally.samples, warnings, ..Self::default() };
        }
        let share = |part, whole| (whole > 0).then(|| fraction(part, whole));
        let is_cpu = profile.main_event().is_some_and(|event| profile.events[event].kind == EventKind::Cpu);
        let accounted = profile.runs.values().all(|run| run.counters.contains_key(counter::OS_CPU_NS));
        let is_timed = is_timed(profile);
        let verified = tally.verified.saturating_sub(profile.counter(counter::UNCHECKED));
        let gaps: Vec<_> = (profile.runs.values().flat_map(Run::gaps))
            .filter(|gap| gap.start < scope.window.end && scope.window.start < gap.end)
            .map(|gap| Gap { start: seconds(gap.start), seconds: seconds(gap.end.saturating_sub(gap.start)) })
            .collect();
        let mut quality = Self {
            source: source(profile, is_timed),
            is_timed,
            samples: tally.samples,
            lost: profile.counter(counter::LOST),
            broken: profile.runs.values().any(Run::is_broken) || !gaps.is_empty(),
            disk_full_seconds: seconds(profile.counter(counter::DISK_FULL_NS)),
            gaps,
            throttled: profile.counter(counter::THROTTLED),
            lost_spans: profile.counter(counter::LOST_SPANS),
            complete_stacks: share(tally.complete, tally.walked),
            verified_python: share(verified, tally.read).filter(|_| !is_timed),
            inferred: fraction(tally.inferred, tally.weight),
            ambiguous_pool: fraction(tally.ambiguous, tally.weight),
            cpu_seconds: if is_cpu { seconds(tally.weight) } else { 0.0 },
            os_cpu_seconds: accounted.then(|| seconds(profile.counter(counter::OS_CPU_NS))),
            kernel: profile.runs.values().filter_map(|run| run.facts.get(fact::KERNEL)).min().cloned(),
            warnings,
        };
        let doubts = quality.doubts(profile, fraction(tally.at_call, tally.weight));
        quality.warnings.extend(doubts);
        quality
    }

    /// Warnings about figures that are too poor to pass over.
    fn doubts(&self, profile: &Profile, at_call: f64) -> Vec<String> {
        let mut doubts = Vec::from_iter(self.full_disk());
        if let lost @ 1.. = profile.counter(counter::LOST_MARKS) {
            doubts.push(format!("{lost} of the probe's marks were lost. Those batches are counted, but their waits are estimated."));
        }
        if let Some(complete) = self.complete_stacks.filter(|&share| share < TRUSTED) {
            doubts.push(format!(
                "{} of the native stacks are broken{}. Their innermost frames are right, but callers \
                 and inclusive times are missing for them.",
                percent(1.0 - complete),
                commonest(profile, counter::TRUNCATED)
            ));
        }
        let unchecked = fraction(profile.counter(counter::UNCHECKED), self.samples);
        if !self.is_timed && unchecked > 0.01 {
            doubts.push(format!(
                "{} of the samples have Python frames only, unverified: the timer took them, or their threads \
                 could not be stopped, as under a debugger.",
                percent(unchecked)
            ));
        }
        if at_call > 1.0 - TRUSTED {
            doubts.push(format!(
                "{} of the CPU time is {}. ptrace's stops gather at system calls, so the kernel and the functions \
                 that make those calls may have taken far less. perf events measure that.",
                percent(at_call),
                Function::AT_CALL
            ));
        }
        if let Some(verified) =
            self.verified_python.map(|share| share + unchecked).filter(|&share| share < TRUSTED)
        {
            doubts.push(format!(
                "{} of the Python stacks could not be verified{}. Those samples are inferred or \
                 [unattributed], so shares may be off by more than their sampling error.",
                percent(1.0 - verified),
                commonest(profile, counter::UNVERIFIED)
            ));
        }
        if self.lost > self.samples / 50 {
            doubts.push(format!(
                "{} records were lost, so times are too low. Record at a lower -F.",
                count(self.lost)
            ));
        }
        if self.lost_spans > 0 {
            doubts.push(format!(
                "{} traced spans were lost, so call counts are too low.",
                count(self.lost_spans)
            ));
        }
        let unseen = |os: &f64| self.cpu_seconds < os * 0.85 && os - self.cpu_seconds > 0.2;
        if let Some(os) = self.os_cpu_seconds.filter(unseen).filter(|_| self.gaps.is_empty()) {
            doubts.push(format!(
                "{} of the job's CPU time ({}) is in no sample, and so in no row. Threads that live \
                 for less than one sampling period may get none.",
                percent(1.0 - self.cpu_seconds / os),
                duration(os - self.cpu_seconds)
            ));
        }
        if profile.is_summed() {
            doubts.push(Self::SUMMED.into());
        }
        if (1..FEW_SAMPLES).contains(&self.samples) {
            doubts.push(
                "There are few samples, so the shares are rough. Record for longer, or raise -F.".into(),
            );
        }
        doubts
    }

    fn full_disk(&self) -> Option<String> {
        let full = duration(self.disk_full_seconds);
        let Some((first, last)) = self.gaps.first().zip(self.gaps.last()) else {
            let warning = format!(
                "The recording's disk was full for {full}. The samples waited in memory, so none was lost."
            );
            return (self.disk_full_seconds > 0.0).then_some(warning);
        };
        let missing = duration(self.gaps.iter().map(|gap| gap.seconds).sum());
        let (start, end) =
            ((first.start * 10.0).floor() / 10.0, ((last.start + last.seconds) * 10.0).ceil() / 10.0);
        Some(format!(
            "The recording's disk was full for too long, so {missing} between {start} s and {end} s are missing. \
             Totals and rates across that gap are too low: read one side of it, with --to {start} or --from {end}."
        ))
    }

    /// The figures as short phrases. An imported file has none.
    pub fn phrases(&self) -> Vec<String> {
        if self.source == "import" {
            return Vec::new();
        }
        let some = |share: f64| (share > 0.0).then(|| percent(share));
        let seen = match self.os_cpu_seconds {
            Some(os) => format!("{} of CPU seen, {} by the OS", duration(self.cpu_seconds), duration(os)),
            None => format!("{} of CPU seen", duration(self.cpu_seconds)),
        };
        let is_named = self.is_timed || ["signal", "ptrace"].contains(&self.source);
        let source = if is_named { format!("{} ", self.source) } else { String::new() };
        let phrases = [
            Some(format!("{} {source}samples", count(self.samples))),
            (self.lost > 0 || !self.broken).then(|| format!("{} lost", count(self.lost))),
            self.broken.then(|| "not whole".to_owned()),
            (self.throttled > 0).then(|| format!("throttled {} times", count(self.throttled))),
            self.complete_stacks.map(|share| format!("{} complete stacks", percent(share))),
            self.verified_python.map(|share| format!("{} verified Python reads", percent(share))),
            some(self.inferred).map(|share| format!("{share} inferred")),
            some(self.ambiguous_pool).map(|share| format!("{share} pool work with several possible callers")),
            Some(seen),
        ];
        phrases.into_iter().flatten().collect()
    }
}

/// The commonest of the reasons that are counted under `prefix`, as a remark in parentheses.
fn commonest(profile: &Profile, prefix: &str) -> String {
    let keys =
        profile.runs.values().flat_map(|run| run.counters.keys()).filter(|key| key.starts_with(prefix));
    let keys: std::collections::BTreeSet<_> = keys.collect();
    let key = keys.into_iter().max_by_key(|key| profile.counter(key));
    key.map_or(String::new(), |key| format!(" (mostly: {})", &key[prefix.len()..]))
}
