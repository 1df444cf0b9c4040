//! Changes that the evidence suggests, each with the gain that the model predicts for it.
//!
//! Advice that the model says gains nothing is never given.

mod costs;
mod gpu;
mod known;
mod lines;
mod measure;
mod needless;
mod repeats;
mod shrink;
mod structure;
mod topic;

use feedscope_attribute::{Attribution, RowId, TimeKind};
use feedscope_profile::{FrameId, FunctionId, Profile};

pub use self::gpu::GpuTopic;
pub use self::lines::Line;
pub use self::needless::Needless;
pub use self::topic::{Passing, Topic};
use crate::thresholds::{CLEARLY_MORE, STARVED, WORTHWHILE};
use crate::usage::Entry;
use crate::{Diagnosis, Loader, Pattern, Subject};

/// A line of Python code.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Site {
    /// The file's path, as the job saw it.
    pub file: String,
    /// The line, counted from one.
    pub line: u32,
}

impl Site {
    pub(crate) fn new(profile: &Profile, function: FunctionId, line: u32) -> Self {
        Self { file: profile.functions[function].file.clone(), line }
    }

    pub(crate) fn of(profile: &Profile, frame: FrameId) -> Self {
        Self::new(profile, profile.frames[frame].function, profile.frames[frame].line)
    }

    /// `file:line`, without the file's directory.
    pub fn short(&self) -> String {
        format!("{}:{}", self.file.rsplit('/').next().unwrap_or_default(), self.line)
    }
}

impl std::fmt::Display for Site {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{}:{}", self.file, self.line)
    }
}

/// One thing to change.
#[derive(Debug, Clone, PartialEq)]
pub struct Finding {
    /// What it is about.
    pub topic: Topic,
    /// The name of the loader that it concerns.
    pub loader: Option<String>,
    /// New throughput over old if the advice is followed, or where no cure is known, if the cost were halved.
    /// `None` if it is not about time, or cannot be predicted.
    pub speedup: Option<f64>,
    /// The share by which a run would shorten if the cause vanished altogether.
    pub max_gain: Option<f64>,
    /// The line of the user's code to look at.
    pub site: Option<Site>,
    /// The library's line that calls a known cause, where no line of the user's does more than ask the loader.
    pub caller: Option<Site>,
    /// The costliest lines of its cost, or else of its loader.
    pub lines: Vec<Line>,
    /// The cause's share of the loader's work, or of the trainer's time where it lies there.
    pub share: f64,
    /// Whether it lies in the trainer's own step.
    pub in_step: bool,
    /// The row that most of it is in.
    pub row: Option<RowId>,
    /// The Python function that has the largest part of it.
    pub python: Option<FunctionId>,
    /// Likewise the named native function, if such functions have most of it.
    pub native: Option<FunctionId>,
    /// The kind of time that most of its CPU time is.
    pub kind: Option<TimeKind>,
}

impl Finding {
    /// A finding of which nothing is known yet but its topic.
    fn about(topic: Topic) -> Self {
        Self {
            topic,
            loader: None,
            speedup: None,
            max_gain: None,
            site: None,
            caller: None,
            lines: Vec::new(),
            share: 0.0,
            in_step: false,
            row: None,
            python: None,
            native: None,
            kind: None,
        }
    }

    fn is_worthwhile(&self) -> bool {
        self.speedup >= Some(WORTHWHILE)
    }

    /// Whether it advises first workers whose gain is too unsure to promise.
    pub fn is_to_be_tried(&self) -> bool {
        matches!(self.topic, Topic::TooFewWorkers { .. }) && self.speedup.is_none()
    }

    fn clearly_beats(&self, other: &Self) -> bool {
        self.speedup > other.speedup.map(|speedup| CLEARLY_MORE * speedup)
    }

    /// Its stable name.
    pub fn id(&self) -> &str {
        self.topic.id()
    }
}

/// One loader under examination.
struct Examination<'a> {
    profile: &'a Profile,
    attribution: &'a Attribution,
    diagnosis: &'a Diagnosis,
    loader: &'a Loader,
}

impl Examination<'_> {
    fn loading_lines(&self) -> Vec<Line> {
        self.lines(&Entry::is_loading, self.loader.usage.total(Entry::is_loading))
    }

    /// The findings of a loader that the trainer waits for.
    fn in_the_loading(&self) -> Vec<Finding> {
        let (skipping, keeps_up) = self.skipping().unzip();
        let mut findings = Vec::from_iter(skipping);
        // What the skipped batches cost is then no fault of its own.
        if !(keeps_up == Some(true) && findings[0].is_worthwhile()) {
            findings
                .extend(self.in_the_costs().into_iter().chain(self.repeats()).chain(self.in_the_structure()));
        }
        for finding in findings.iter_mut().filter(|finding| finding.lines.is_empty()) {
            finding.lines = self.loading_lines();
        }
        findings
    }
}

/// The costliest lines of the loader to which the worst fed trainer loses the most.
pub(crate) fn lines(Subject { profile, attribution, .. }: Subject, diagnosis: &Diagnosis) -> Vec<Line> {
    let case = diagnosis.loader(None).map(|loader| Examination { profile, attribution, diagnosis, loader });
    case.map(|case| case.loading_lines()).unwrap_or_default()
}

/// Each cause once, for the loader that has most to gain from it.
pub(crate) fn find(subject: Subject, diagnosis: &Diagnosis) -> Vec<Finding> {
    let Subject { profile, attribution, .. } = subject;
    let mut findings = Vec::new();
    if let Some(trainer) = diagnosis.trainers.first() {
        let examine = |loader| Examination { profile, attribution, diagnosis, loader };
        for case in trainer.loaders.iter().map(examine) {
            findings.extend(case.in_the_step().into_iter().chain(case.on_the_gpu()));
            if case.loader.times.held_share() * diagnosis.amplification() >= STARVED {
                findings.extend(case.in_the_loading());
            }
        }
        findings.retain(|finding| finding.is_worthwhile() || finding.is_to_be_tried());
        if diagnosis.times.starved_share().max(trainer.times.starved_share()) >= STARVED
            && findings.iter().all(|finding| finding.in_step || finding.is_to_be_tried())
        {
            findings
                .extend(Some(examine(trainer.worst_loader()).first_step()).filter(Finding::is_worthwhile));
        }
    }
    let rank = |finding: &Finding| (finding.topic.has_cure(), finding.speedup.unwrap_or(0.0));
    findings.sort_by(|a, b| rank(b).0.cmp(&rank(a).0).then(rank(b).1.total_cmp(&rank(a).1)));
    let mut known = std::collections::BTreeSet::new();
    findings.retain(|finding| known.insert(finding.id().to_owned()));
    // A model that cannot answer `predict` cannot say what a cure gains, or how a loader should be set up.
    let is_modelled = |finding: &Finding| {
        let is_measured = matches!(finding.topic, Topic::Needless(Needless::Skipping { .. }));
        is_measured || diagnosis.modelled(finding.loader.as_deref()).is_ok()
    };
    findings.retain(|finding| is_modelled(finding) || !finding.topic.rests_on_the_model());
    for finding in findings.iter_mut().filter(|finding| !is_modelled(finding)) {
        (finding.speedup, finding.max_gain) = (None, None);
    }
    findings.extend(
        [Pattern::Leak, Pattern::CopyOnWrite]
            .into_iter()
            .filter_map(|pattern| growth(subject, diagnosis, pattern)),
    );
    findings
}

/// The process whose memory grew fastest in the way of `pattern`.
fn growth(subject: Subject, diagnosis: &Diagnosis, pattern: Pattern) -> Option<Finding> {
    let alike =
        diagnosis.memory.processes.iter().enumerate().filter(|(_, process)| process.pattern == pattern);
    let (process, worst) =
        alike.clone().max_by(|a, b| a.1.growth_bytes_per_minute.total_cmp(&b.1.growth_bytes_per_minute))?;
    let frame = worst.culprit.as_ref().and_then(|culprit| subject.attribution.users_frame(culprit.stack));
    let topic = Topic::Memory { pattern, process, others: alike.count() - 1 };
    Some(Finding { site: frame.map(|frame| Site::of(subject.profile, frame)), ..Finding::about(topic) })
}
