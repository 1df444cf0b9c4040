//! The timeline: when each trainer asked for batches and when they came, and what its threads did meanwhile.
//!
//! Marks, counts and samples all end here as [`Step`]s, and the rest of the analysis reads nothing else of them.

mod bursts;
mod counted;
mod device;
mod epochs;
mod marked;
mod missed;
mod progress;
mod queries;
mod sampled;
mod slices;
mod turns;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use feedscope_attribute::{LoaderKind, Purpose, Sign};
use feedscope_profile::keys::{number, process, text};
use feedscope_profile::{Mark, MarkKind, ThreadId};
use serde::Serialize;

pub use self::progress::Arrival;
pub use self::queries::Stretch;
pub(crate) use self::sampled::asking_lines;
pub(crate) use self::slices::{Activity, Slice, at_work, of_threads};
use crate::{Site, Subject, common};

/// How a loader's batches are known, weakest first.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Evidence {
    /// The trainer's stacks give shares of time. A rate needs something else to count.
    #[default]
    Sampled,
    /// The loader's own count was read from outside, which gives the rate and the epochs to within a read.
    Counted,
    /// The probe timed every batch.
    Marked,
}

/// A loader's real settings, under the names that its constructor gives them. What was not read is `None`.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[allow(missing_docs, reason = "the names are DataLoader's")]
pub struct Settings {
    pub num_workers: Option<i64>,
    pub batch_size: Option<i64>,
    pub prefetch_factor: Option<i64>,
    pub pin_memory: Option<bool>,
    pub persistent_workers: Option<bool>,
    /// `None` also where the job's PyTorch is too old to have it.
    pub in_order: Option<bool>,
    pub dataset: Option<String>,
    pub sampler: Option<String>,
    /// Whether its process may start no others.
    #[serde(skip)]
    pub daemonic: Option<bool>,
}

impl Settings {
    /// What PyTorch gives an `IterableDataset` for a sampler.
    pub const SAMPLER_OF_STREAMS: &str = "_InfiniteConstantSampler";

    fn new(numbers: &BTreeMap<String, i64>, texts: &BTreeMap<String, String>) -> Self {
        let flag = |key| numbers.get(key).map(|&value| value != 0);
        let parts =
            numbers.get(number::SPLIT_AMONG).filter(|&&parts| parts > 0 && flag(number::SPLIT) == Some(true));
        Self {
            num_workers: numbers.get(number::WORKERS).copied(),
            batch_size: numbers.get(number::BATCH_SIZE).map(|size| size / parts.unwrap_or(&1)),
            prefetch_factor: numbers.get(number::PREFETCH).copied(),
            pin_memory: flag(number::PIN_MEMORY),
            persistent_workers: flag(number::PERSISTENT),
            in_order: flag(number::IN_ORDER),
            daemonic: flag(number::DAEMONIC),
            dataset: texts.get(text::DATASET).cloned(),
            sampler: texts.get(text::SAMPLER).cloned(),
        }
    }
}

/// What a trainer did with a loader in a [`Step`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Call {
    /// It began an epoch.
    Start,
    /// It got a batch. An epoch lasts from its first such step to its last.
    #[default]
    Batch,
    /// It was seen getting some batch, or something else counted one.
    Part,
    /// It ended an epoch.
    End,
}

/// One dealing of a trainer with a loader.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Step {
    /// An index into [`Timeline::loaders`].
    pub loader: usize,
    /// Tells that loader's epochs apart.
    pub epoch: usize,
    pub call: Call,
    /// From asking to arrival. A read of a count has no length.
    pub span: Range<u64>,
    /// The seconds that the trainer spent on it: less than `span` where it stands for several.
    pub waited: f64,
    /// The part of those in which no device had work to go on with.
    pub lost: f64,
    /// The parts of `waited` in which the probe found that a GPU had queued work, and that it had none.
    pub gpu_busy: f64,
    pub gpu_idle: f64,
    /// The batches that had come by its end, and not by the step before.
    pub batches: u64,
    /// The items in them, or zero where that is not known.
    pub items: u64,
    /// Whether it stands for several samples, so that its place is a guess.
    pub is_sum: bool,
    /// Whether the trainer takes the next batch too before it steps on this one.
    pub is_early: bool,
}

/// One pass over a loader.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Epoch {
    /// From its first batch to its last, as far as the recording has it.
    pub steady: Range<u64>,
    pub batches: u64,
    /// Whether its start was recorded, so that its queue began empty.
    pub started: bool,
    /// Whether it ran until the loader had no more.
    pub drained: bool,
}

/// One of a trainer's loaders.
#[derive(Debug, Clone, Default)]
pub(crate) struct Source {
    pub evidence: Evidence,
    /// Whether its steps count all its batches.
    pub is_counted: bool,
    pub kind: Option<LoaderKind>,
    pub settings: Option<Settings>,
    pub contents: Option<crate::Contents>,
    /// The line of the user's code that asks it.
    pub site: Option<Site>,
    /// Why that line was taken, where neither a rule nor the probe knows the loader.
    pub sign: Option<Sign>,
    /// The line that has that sign, if it is a library's.
    pub library_site: Option<Site>,
    pub purpose: Option<Purpose>,
    /// In order. Empty if it was used only outside the run.
    pub epochs: Vec<Epoch>,
    /// Loaders that are asked in the same iterations, as with `zip`, have the same turn.
    pub turn: usize,
    /// Whether its batches go into the same steps as another loader's of its turn, and so add none to the trainer's.
    pub joins: bool,
    /// How many batches the trainer usually takes in a row before it steps on any.
    pub burst: usize,
    /// When each epoch's first batch came to another thread that asks the loader for the trainer.
    pub passes_behind: Vec<u64>,
    pub worker_pids: Vec<u32>,
    /// When the number of workers that still have data changed, and to what.
    pub active_workers: Vec<(u64, i64)>,
}

/// The turn of the time that is no loader's, and so no part of the run.
const NO_TURN: usize = usize::MAX;

/// One trainer's time.
#[derive(Debug, Clone, Default)]
pub struct Timeline {
    pub(crate) thread: ThreadId,
    pub(crate) rank: Option<u32>,
    pub(crate) loaders: Vec<Source>,
    /// In the order of their ends.
    pub(crate) steps: Vec<Step>,
    /// The selected time from the first batch to the last.
    pub(crate) run: Range<u64>,
    /// The whole run, with the making of its first batch and the step on its last.
    pub(crate) extent: Range<u64>,
    /// When each turn began, in order.
    pub(crate) turns: Vec<(u64, usize)>,
    /// When the optimizer stepped, and how often since the time before.
    pub(crate) updates: Vec<(u64, u64)>,
    /// The seconds for which threads that it hands its steps to worked, each at the time when that was seen.
    pub(crate) device: Vec<(u64, f64)>,
    /// Whether it ended in an error, or while it waited for a batch.
    pub(crate) failed: bool,
    /// Its own samples, in the order of their ends.
    pub(crate) own: Vec<Slice>,
    /// Those of the threads that serve it.
    pub(crate) others: Vec<Slice>,
}

/// What the probe and the reads of counts say of one trainer, and of the threads that serve it.
#[derive(Default)]
struct Counts {
    marks: Vec<Mark>,
    iterators: Vec<counted::Iterator>,
}

/// The timeline of every trainer that used a loader in the selected time.
pub(crate) fn of_trainers(subject: Subject) -> Vec<Timeline> {
    let Subject { profile, attribution, .. } = subject;
    let mut counts = BTreeMap::<Option<ThreadId>, Counts>::new();
    let iterators = counted::iterators(profile);
    // A trace from before the probe tells no more than counts do, and has no settings.
    let traced = marked::traced(profile).filter(|_| profile.marks.is_empty() && iterators.is_empty());
    for mark in profile.marks.iter().copied().chain(traced) {
        counts.entry(attribution.serves[mark.thread]).or_default().marks.push(mark);
    }
    for iterator in iterators {
        counts.entry(attribution.serves[iterator.thread]).or_default().iterators.push(iterator);
    }
    let timeline = |(thread, (own, others))| {
        let counts = counts.remove(&Some(thread)).unwrap_or_default();
        Timeline { others, ..Timeline::of(subject, thread, own) }.with_steps(subject, counts)
    };
    slices::of_trainers(subject).into_iter().filter_map(timeline).collect()
}

impl Timeline {
    /// A timeline that has samples, and as yet no loader.
    pub(crate) fn of(subject: Subject, thread: ThreadId, mut own: Vec<Slice>) -> Self {
        // A sampled wait stands for unseen ones too, so only its end is in its true place.
        own.sort_by_key(|slice| slice.span.end);
        let facts = &subject.profile.process_of(thread).facts;
        let rank = facts.get(process::RANK).and_then(|rank| rank.parse().ok());
        Self { thread, rank, own, ..Self::default() }
    }

    fn with_steps(mut self, subject: Subject, mut counts: Counts) -> Option<Self> {
        let Subject { profile, attribution, window, .. } = subject;
        counts.marks.sort_by_key(|mark| mark.end);
        let of_loader = |mark: &&Mark| !matches!(mark.kind, MarkKind::Optimizer | MarkKind::Backward);
        // The trainer may open a loader, and leave the asking to another thread.
        let batches = || counts.marks.iter().filter(|mark| mark.kind == MarkKind::Batch);
        let mut left: BTreeSet<_> = batches().map(|mark| mark.source).collect();
        batches().filter(|mark| mark.thread == self.thread).for_each(|mark| _ = left.remove(&mark.source));
        let is_own = |mark: &&Mark| mark.thread == self.thread && !left.contains(&mark.source);
        // Or it may leave the asking to a graph, where nothing is marked.
        let in_graph = batches().next().is_none() && self.has_a_graph(attribution);
        let (own, behind): (Vec<_>, Vec<_>) =
            counts.marks.iter().filter(|mark| of_loader(mark) && !in_graph).partition(is_own);
        let instances = match own.is_empty() && behind.is_empty() {
            true => self.add_counts(subject, &counts.iterators),
            false => self.add_marks(subject, &own),
        };
        self.add_updates(&counts.marks);
        self.add_samples(subject, &instances);
        self.count_passes(subject, &counts.marks);
        self.borrow_counts(subject, &behind, &counts.iterators);
        self.add_workers(&counts.iterators, &instances);
        self.add_device(subject);
        self.cut_into_epochs(subject)?;
        // The wait after the last batch is part of the run.
        if let Some(end) = crate::incidents::hung_until(subject) {
            let end = end.min(profile.threads[self.thread].end.unwrap_or(end));
            (self.run.end, self.extent.end) = (self.run.end.max(end), self.extent.end.max(end));
        }
        self.follow_the_device(attribution);
        self.find_bursts(&counts.marks);
        self.leave_out_compiling(attribution);
        self.find_purposes(attribution);
        let exception = profile.process_of(self.thread).facts.get(process::EXCEPTION);
        self.failed = exception.map_or(self.failed, |class| !class.ends_with("KeyboardInterrupt"));
        // A count that was last read before a live view's first second still dates from then.
        let recording = profile.run_of(self.thread);
        let selected = common(&self.run, &(recording.start.max(window.start)..window.end));
        // Of a recording with gaps, as a full disk leaves them, the longest unbroken part is judged.
        let gaps = recording.gaps();
        let (starts, ends) = (gaps.iter().map(|gap| gap.end), gaps.iter().map(|gap| gap.start));
        let parts = [0].into_iter().chain(starts).zip(ends.chain([u64::MAX]));
        self.run = parts
            .map(|(start, end)| common(&selected, &(start..end)))
            .max_by_key(|part| part.end - part.start)?;
        (!self.run.is_empty()).then_some(self)
    }

    /// Puts `steps` among those that it has. Of steps that end together, the older come first.
    fn add(&mut self, steps: impl IntoIterator<Item = Step>) {
        self.steps.extend(steps);
        self.steps.sort_by_key(|step| step.span.end);
    }

    /// Adds a loader that was in use during `life`, and returns its index. A job that builds its loader anew for
    /// each epoch or file has one loader. `ends` holds when each was last in use.
    fn add_loader(&mut self, new: Source, life: Range<u64>, ends: &mut Vec<u64>) -> usize {
        let is_same = |(old, end): (&Source, &u64)| {
            let sites = old.site.as_ref().zip(new.site.as_ref());
            let elsewhere = sites.is_some_and(|sites| sites.0 != sites.1 || old.purpose != new.purpose);
            *end <= life.start && (&old.kind, &old.settings) == (&new.kind, &new.settings) && !elsewhere
        };
        let Some(index) = self.loaders.iter().zip(&*ends).position(is_same) else {
            self.loaders.push(new);
            ends.push(life.end);
            return self.loaders.len() - 1;
        };
        ends[index] = life.end;
        self.loaders[index].site = self.loaders[index].site.take().or(new.site);
        index
    }
}
