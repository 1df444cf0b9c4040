//! A trainer's samples as stretches of time, each with how much of it went on getting batches.

use std::collections::BTreeMap;
use std::ops::Range;

use feedscope_attribute::{Attribution, Basis, Label, Phase, Role, RowId};
use feedscope_profile::{EventKind, Profile, Sample, SpanKind, StackId, ThreadId, Wait, WalkEnd};

use crate::extent;

/// What a thread did for the time of one sample.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum State {
    Running,
    /// Running with no native stack, as in the kernel without privileges.
    Hidden,
    /// Ready to run, but without a core or the GIL.
    Queued,
    Blocked,
}

/// A stretch of a trainer's time.
#[derive(Debug, Clone)]
pub(crate) struct Piece {
    pub span: Range<u64>,
    /// [`Phase::None`] in the trainer's own step, and where `stack` is `None`.
    pub phase: Phase,
    pub state: State,
    /// Whether the thread left its CPU of its own accord, if only for the GIL.
    pub is_wait: bool,
    /// Whether it stands for several samples, so that its length is their sum and its place a guess.
    pub is_sum: bool,
    /// Its stack, if that was seen.
    pub stack: Option<StackId>,
    /// Its index among the profile's samples. A piece that a traced span gave has none.
    pub sample: Option<usize>,
    /// Whether it is known to be the trainer's own work, start-up and shutdown aside.
    pub own_work: bool,
    /// The part of it that went on getting batches: an estimate where its stack was missed, and NaN until
    /// that is made. `None` where nothing explains it.
    pub lost: Option<f64>,
    /// The loader that it asks, or that was last asked.
    pub loader: usize,
    /// That loader's turn.
    pub turn: usize,
}

impl Piece {
    fn new(
        profile: &Profile,
        attribution: &Attribution,
        index: usize,
        sample: &Sample,
        label: &Label,
    ) -> Option<Self> {
        let event = profile.events[sample.event].kind;
        let state = match event {
            EventKind::Wait(Wait::Core | Wait::Gil) => State::Queued,
            EventKind::Wait(_) => State::Blocked,
            _ if sample.end == WalkEnd::NotWalked => State::Hidden,
            _ => State::Running,
        };
        let seen = label.basis == Basis::Seen && attribution.python_frame(sample.stack).is_some();
        // Native frames may tell where Python's were missed.
        let matched = label.basis == Basis::Inferred && sample.end != WalkEnd::NotWalked;
        let aside = label.basis == Basis::Seen && [RowId::START_UP, RowId::SHUTDOWN].contains(&label.row);
        let phase = if seen && label.phase != Phase::Fetch { label.phase } else { Phase::None };
        let lost = match event {
            _ if seen || matched || aside => {
                Some(f64::from(u8::from(!matches!(label.phase, Phase::None | Phase::Fetch))))
            }
            EventKind::Wait(Wait::Unknown | Wait::Core) => Some(f64::NAN),
            EventKind::Cpu if state == State::Hidden || label.basis == Basis::None => Some(f64::NAN),
            _ => None,
        };
        Some(Self {
            span: extent(profile, sample)?,
            phase,
            state,
            is_wait: matches!(event, EventKind::Wait(wait) if wait != Wait::Core),
            is_sum: sample.extra > 0,
            stack: seen.then_some(sample.stack),
            sample: Some(index),
            own_work: seen && phase == Phase::None && !aside,
            lost,
            loader: 0,
            turn: 0,
        })
    }

    fn traced(span: Range<u64>, phase: Phase) -> Self {
        let (own_work, state) = (phase == Phase::None, State::Blocked);
        let lost = Some(f64::from(u8::from(!own_work)));
        Self {
            span,
            phase,
            state,
            is_wait: false,
            is_sum: false,
            stack: None,
            sample: None,
            own_work,
            lost,
            loader: 0,
            turn: 0,
        }
    }
}

/// The pieces of every trainer whose waits can be placed, in the order of their ends.
pub(crate) fn of_trainers(profile: &Profile, attribution: &Attribution) -> BTreeMap<ThreadId, Vec<Piece>> {
    if !profile.events.values().any(|event| matches!(event.kind, EventKind::Wait(_)))
        && !profile.spans.is_empty()
    {
        return from_spans(profile);
    }
    // Only Python frames tell what a blocked thread waits for. CPU samples alone would call it well fed.
    let wanted = profile
        .threads
        .iter()
        .map(|(id, _)| attribution.roles[id] == Role::Trainer && attribution.runs_python(id));
    let wanted: feedscope_profile::Table<ThreadId, bool> = wanted.collect();
    let mut trainers = BTreeMap::<ThreadId, Vec<Piece>>::new();
    for (index, (sample, label)) in profile.samples.iter().zip(&attribution.labels).enumerate() {
        if wanted[sample.thread] {
            trainers.entry(sample.thread).or_default().extend(Piece::new(
                profile,
                attribution,
                index,
                sample,
                label,
            ));
        }
    }
    for pieces in trainers.values_mut() {
        // A sampled wait stands for unseen ones too, so only its end is in its true place.
        pieces.sort_by_key(|piece| piece.span.end);
    }
    trainers
}

/// For a recording whose only waits are traced ones.
fn from_spans(profile: &Profile) -> BTreeMap<ThreadId, Vec<Piece>> {
    let mut waits: Vec<_> = profile.spans.iter().filter(|span| span.kind == SpanKind::Wait).collect();
    waits.sort_by_key(|span| span.start);
    let mut trainers = BTreeMap::<ThreadId, Vec<Piece>>::new();
    for wait in waits {
        let pieces = trainers.entry(wait.thread).or_default();
        let since = pieces.last().map_or(wait.start, |last| last.span.end);
        let start = wait.start.max(since);
        pieces.extend((since < start).then(|| Piece::traced(since..start, Phase::None)));
        pieces.push(Piece::traced(start..wait.start.saturating_add(wait.duration).max(start), Phase::Batch));
    }
    trainers
}
