//! Samples as stretches of a thread's wall time, each with what the thread did in it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use feedscope_attribute::{
    Attribution, Basis, EXACT_WAIT, Errand, Label, Phase, Role, RowId, TimeKind, Waiting,
};
use feedscope_profile::{EventKind, Sample, StackId, ThreadId, Wait, WalkEnd};

use crate::thresholds::WAKING;
use crate::{Subject, covered, extent};

/// What a thread does with its time.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Activity {
    Running,
    /// It waits for a core.
    Core,
    Gil,
    /// It is blocked on a file, a pipe or a socket.
    Io,
    Lock,
    /// It waits for the threads or the program to which it has left its work.
    Helpers,
    /// It sleeps, or is blocked for a reason that was not seen.
    Asleep,
    /// It waits for work, for a batch or for room in a queue.
    Idle,
}

impl Activity {
    /// `helped` tells whether other threads do the work of the sample's row.
    fn of(attribution: &Attribution, event: EventKind, sample: &Sample, label: &Label, helped: bool) -> Self {
        let EventKind::Wait(wait) = event else { return Self::Running };
        let (waiting, errand) = (attribution.waiting(sample.stack), attribution.errand(sample.stack));
        // A trainer's dataset that takes from a queue is fed by others. One that waits for something to end is not.
        let makes_its_own = attribution.is_loaders_worker(sample.thread)
            || (waiting == Some(Waiting::Pause) && attribution.fetches(sample.stack));
        let has_row = attribution.rows[label.row].preprocessing;
        let in_transform = has_row && Some(label.row) != attribution.transfer;
        match wait {
            Wait::Core => Self::Core,
            Wait::Gil => Self::Gil,
            _ if errand == Some(Errand::Reading) => Self::Io,
            _ if errand.is_some() && in_transform => Self::Helpers,
            _ if waiting.is_some() && in_transform && makes_its_own => Self::Helpers,
            _ if waiting.is_some() || label.phase == Phase::Idle => Self::Idle,
            Wait::Lock if in_transform && helped => Self::Helpers,
            // Queues that are written in C leave no frame, and native workers have none to show.
            Wait::Lock | Wait::Unknown if !attribution.runs_python(sample.thread) => Self::Idle,
            Wait::Lock | Wait::Peer if label.phase == Phase::Batch && !has_row => Self::Idle,
            Wait::Lock if label.phase == Phase::Fetch && !has_row => Self::Idle,
            Wait::Io | Wait::Peer => Self::Io,
            Wait::Lock => Self::Lock,
            Wait::Sleep | Wait::Unknown => Self::Asleep,
        }
    }

    /// Whether the thread is off the CPU for a reason that more cores would not remove.
    pub fn is_blocked(self) -> bool {
        matches!(self, Self::Io | Self::Lock | Self::Asleep)
    }

    /// Whether the thread runs, or would if it had a core.
    pub fn is_runnable(self) -> bool {
        matches!(self, Self::Running | Self::Core)
    }
}

/// A stretch of one thread's time.
#[derive(Debug, Clone)]
pub(crate) struct Slice {
    pub thread: ThreadId,
    pub span: Range<u64>,
    pub activity: Activity,
    pub stack: StackId,
    pub label: Label,
    /// Whether its Python frames are its own, and were read in time.
    pub is_seen: bool,
    /// Whether it has native frames.
    pub is_walked: bool,
    /// Whether it stands for several samples, so that its length is their sum and its place a guess.
    pub is_sum: bool,
    /// Whether it is work on the model that the trainer has handed to this thread.
    pub on_device: bool,
    /// For a trainer, the part of it that went on getting batches. `None` where nothing tells.
    pub input: Option<f64>,
    /// The loader that this part asks.
    pub loader: usize,
}

impl Slice {
    /// A time at which the thread really was where its stack says. A wait for a core has the stack of the sample
    /// that ends it, and a poller sees a blocked thread only at the end of the time that its look stands for.
    pub fn time(&self) -> u64 {
        let margin = if self.activity.is_runnable() { 0 } else { WAKING };
        self.span.end - margin.min((self.span.end - self.span.start) / 2)
    }

    /// The stack that has its Python frames: another sample's, if they were borrowed.
    pub fn python_stack(&self) -> StackId {
        self.label.under.unwrap_or(self.stack)
    }

    /// Whether a trainer was seen to deal with a loader.
    pub fn asks(&self) -> bool {
        self.is_seen && is_asking(&self.label)
    }

    /// The same, or it is a sum of short waits of which the last that was seen was for a loader.
    pub fn mostly_asks(&self) -> bool {
        (self.is_seen || !self.activity.is_runnable()) && is_asking(&self.label)
    }

    /// Whether a trainer was seen at its own work, start-up and shutdown aside.
    pub fn is_own_work(&self) -> bool {
        self.is_seen && !self.asks() && ![RowId::START_UP, RowId::SHUTDOWN].contains(&self.label.row)
    }

    /// Whether the thread left its CPU of its own accord, for so long that the recorder timed that wait by itself.
    pub fn is_long_wait(&self) -> bool {
        !self.activity.is_runnable() && !self.is_sum && self.span.end - self.span.start >= EXACT_WAIT
    }
}

/// Whether `label` is of a call that asks a loader for batches, starts it or stops it.
fn is_asking(label: &Label) -> bool {
    !matches!(label.phase, Phase::None | Phase::Fetch)
}

/// The seconds in which any thread has one of `slices`, and the sum of those in which each has.
pub(crate) fn at_work<'a>(slices: impl Iterator<Item = &'a Slice>) -> (f64, f64) {
    let mut slices: Vec<_> = slices.collect();
    slices.sort_by_key(|slice| slice.thread);
    let seconds = |slices: &[&Slice]| covered(slices.iter().map(|slice| (slice.span.clone(), 1.0)));
    (seconds(&slices), slices.chunk_by(|one, other| one.thread == other.thread).map(seconds).sum())
}

/// The slices of all threads, in the recording's order.
pub(crate) fn of_threads(subject: Subject<'_>) -> impl Iterator<Item = Slice> {
    let Subject { profile, attribution, .. } = subject;
    let labelled = || profile.samples.iter().zip(&attribution.labels);
    let place = |sample: &Sample, label: &Label| (profile.threads[sample.thread].process, label.row);
    let is_pooled = |label: &Label| matches!(label.basis, Basis::Pool | Basis::AmbiguousPool);
    let pooled = labelled().filter(|(_, label)| is_pooled(label) && label.kind != TimeKind::Spin);
    let mut helped = BTreeSet::new();
    helped.extend(pooled.map(|(sample, label)| place(sample, label)));
    let exact = profile.runs.map(|run| run.has_exact_waits());
    labelled().filter_map(move |(sample, label)| {
        let event = profile.events[sample.event].kind;
        let is_helped = event == EventKind::Wait(Wait::Lock) && helped.contains(&place(sample, label));
        let (span, activity) =
            (extent(profile, sample)?, Activity::of(attribution, event, sample, label, is_helped));
        let has_frames = label.basis == Basis::Seen && attribution.python_frame(sample.stack).is_some();
        // Short waits are summed, under the stack of the last that was seen. Only one on a call is likely to be there.
        let is_summed = exact[profile.process_of(sample.thread).run]
            && activity != Activity::Running
            && sample.weight < EXACT_WAIT;
        // Native frames may tell where Python's were missed.
        let is_walked = sample.end != WalkEnd::NotWalked;
        let is_matched = label.basis == Basis::Inferred && is_walked;
        let is_placed =
            has_frames || is_matched || (label.basis == Basis::Seen && label.row == RowId::START_UP);
        Some(Slice {
            thread: sample.thread,
            span,
            activity,
            stack: sample.stack,
            label: *label,
            is_seen: has_frames && !is_summed,
            is_walked,
            is_sum: sample.extra > 0,
            on_device: attribution.is_device_work(sample, label),
            input: is_placed.then_some(f64::from(u8::from(is_asking(label)))),
            loader: 0,
        })
    })
}

/// Each trainer's own slices, and those of the threads that serve it.
pub(super) fn of_trainers(subject: Subject) -> BTreeMap<ThreadId, (Vec<Slice>, Vec<Slice>)> {
    let Subject { profile, attribution, .. } = subject;
    // Only Python frames or timed waits tell what a blocked thread waits for. CPU samples alone would call it well fed.
    let has_waits = profile.events.values().any(|event| matches!(event.kind, EventKind::Wait(_)));
    let is_timed = !profile.marks.is_empty() || (!has_waits && !profile.spans.is_empty());
    let trainers = attribution.roles.iter().filter(|(_, role)| **role == Role::Trainer).map(|(id, _)| id);
    let mut trainers: BTreeMap<_, (Vec<_>, Vec<_>)> = trainers
        .filter(|&id| is_timed || attribution.runs_python(id))
        .map(|id| (id, Default::default()))
        .collect();
    for slice in of_threads(subject) {
        let Some(trainer) = attribution.serves[slice.thread] else { continue };
        if let Some((own, others)) = trainers.get_mut(&trainer) {
            (if slice.thread == trainer { own } else { others }).push(slice);
        }
    }
    trainers
}
