//! How far to trust a recording.

use feedscope_attribute::{Attribution, Basis};
use feedscope_profile::keys::{counter, fact};
use feedscope_profile::{EventKind, Profile, PythonRead, Source, WalkEnd};
use serde::Serialize;

use crate::metric::is_imported;
use crate::units::{count, duration, fraction, percent, seconds};

/// Below this share of whole stacks or verified reads, a graph may look right and be wrong.
const TRUSTED: f64 = 0.9;
/// With fewer samples than this, a share of a half is known to no better than ten points.
const FEW_SAMPLES: u64 = 100;

/// The trust figures of a whole recording, whatever is selected.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Quality {
    /// `perf`, `timer` or `import`.
    pub source: &'static str,
    /// Samples of the main event.
    pub samples: u64,
    /// Records that the kernel or a full channel dropped.
    pub lost: u64,
    /// Times that the kernel throttled sampling.
    pub throttled: u64,
    /// Traced spans that were dropped.
    pub lost_spans: u64,
    /// The share of the native walks that reached a root; nothing if none was made.
    pub complete_stacks: Option<f64>,
    /// The share of the reads of Python frames that were verified; nothing if none was made.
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
}

/// Whether a timer stood in for perf events in some recording.
pub(crate) fn is_timed(profile: &Profile) -> bool {
    profile.runs.values().any(|run| run.source == Source::Timer)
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
}

impl Tally {
    fn of(profile: &Profile, attribution: &Attribution) -> Self {
        let (mut tally, main) = (Self::default(), profile.main_event());
        let all = profile.samples.iter().zip(&attribution.labels);
        for (sample, label) in all.filter(|(sample, _)| Some(sample.event) == main) {
            let add = |total: &mut u64| *total = total.saturating_add(sample.weight);
            tally.samples += 1;
            tally.walked += u64::from(sample.end != WalkEnd::NotWalked);
            tally.complete += u64::from(sample.end == WalkEnd::Root);
            tally.read += u64::from(sample.python != PythonRead::None);
            tally.verified += u64::from(sample.python == PythonRead::Verified);
            add(&mut tally.weight);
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
    /// Counts the figures.
    pub fn new(profile: &Profile, attribution: &Attribution) -> Self {
        let tally = Tally::of(profile, attribution);
        let mut warnings: Vec<String> = Vec::new();
        for warning in profile.runs.values().flat_map(|run| &run.warnings) {
            if !warnings.contains(warning) {
                warnings.push(warning.clone());
            }
        }
        if is_imported(profile) {
            return Self { source: "import", samples: tally.samples, warnings, ..Self::default() };
        }
        let share = |part, whole| (whole > 0).then(|| fraction(part, whole));
        let is_cpu = profile.main_event().is_some_and(|event| profile.events[event].kind == EventKind::Cpu);
        let accounted = profile.runs.values().all(|run| run.counters.contains_key(counter::OS_CPU_NS));
        let mut quality = Self {
            source: if is_timed(profile) { "timer" } else { "perf" },
            samples: tally.samples,
            lost: profile.counter(counter::LOST),
            throttled: profile.counter(counter::THROTTLED),
            lost_spans: profile.counter(counter::LOST_SPANS),
            complete_stacks: share(tally.complete, tally.walked),
            verified_python: share(tally.verified, tally.read),
            inferred: fraction(tally.inferred, tally.weight),
            ambiguous_pool: fraction(tally.ambiguous, tally.weight),
            cpu_seconds: if is_cpu { seconds(tally.weight) } else { 0.0 },
            os_cpu_seconds: accounted.then(|| seconds(profile.counter(counter::OS_CPU_NS))),
            kernel: profile.runs.values().filter_map(|run| run.facts.get(fact::KERNEL)).min().cloned(),
            warnings,
        };
        let doubts = quality.doubts(profile);
        quality.warnings.extend(doubts);
        quality
    }

    /// Warnings about figures that are too poor to pass over.
    fn doubts(&self, profile: &Profile) -> Vec<String> {
        let mut doubts = Vec::new();
        if let Some(complete) = self.complete_stacks.filter(|&share| share < TRUSTED) {
            doubts.push(format!(
                "{} of the native stacks are broken{}. Their innermost frames are right, but callers \
                 and inclusive times are missing for them.",
                percent(1.0 - complete),
                commonest(profile, counter::TRUNCATED)
            ));
        }
        if let Some(verified) = self.verified_python.filter(|&share| share < TRUSTED) {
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
        if let Some(os) = self.os_cpu_seconds.filter(unseen) {
            doubts.push(format!(
                "{} of the job's CPU time ({}) is in no sample, and so in no row. Threads that live \
                 for less than one sampling period get none.",
                percent(1.0 - self.cpu_seconds / os),
                duration(os - self.cpu_seconds)
            ));
        }
        if (1..FEW_SAMPLES).contains(&self.samples) {
            doubts.push(
                "There are few samples, so the shares are rough. Record for longer, or raise -F.".into(),
            );
        }
        doubts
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
        let timer = if self.source == "timer" { "timer " } else { "" };
        let phrases = [
            Some(format!("{} {timer}samples", count(self.samples))),
            Some(format!("{} lost", count(self.lost))),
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
