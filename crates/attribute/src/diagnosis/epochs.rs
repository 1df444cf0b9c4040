//! Cuts each trainer's time into start-up, steady running and shutdown.

use std::collections::BTreeMap;
use std::ops::Range;

use feedscope_profile::{EventKind, ProcessId, Profile, Sample, SpanKind, Table, ThreadId, WalkEnd};

use super::tally::{State, Tally};
use crate::rules::Loop;
use crate::{Attribution, Basis, Phase, Role, RowId, roles, sum};

/// With fewer signs of a loader than this, its first and last say little of when it was in use.
const FEW_SIGNS: usize = 10;
/// Pieces of one long wait lie no farther apart than this.
const SEAM: u64 = 20_000;
/// For how long a trainer may have run before its first sample.
const UNSAMPLED: u64 = 100_000_000;

/// One trainer's epochs.
#[derive(Debug, Clone, Default)]
pub(super) struct Epochs {
    pub thread: ThreadId,
    /// From each epoch's first batch to its last, in order.
    pub windows: Vec<Range<u64>>,
    /// The trainer's time within the windows.
    pub steady: u64,
    /// The part of that spent getting batches.
    pub waiting: u64,
    pub startup: u64,
    pub shutdown: u64,
}

impl Epochs {
    /// From the first window's start to the last one's end.
    pub fn extent(&self) -> Range<u64> {
        self.windows.first().map_or(0, |first| first.start)..self.windows.last().map_or(0, |last| last.end)
    }

    /// How much of `span` lies within the windows.
    pub fn overlap(&self, span: &Range<u64>) -> u64 {
        overlap(&self.windows, span)
    }
}

/// How much of `span` lies within `ranges`, which are in order.
pub(super) fn overlap(ranges: &[Range<u64>], span: &Range<u64>) -> u64 {
    let later = &ranges[ranges.partition_point(|range| range.end <= span.start)..];
    let touching = later.iter().take_while(|range| range.start < span.end);
    sum(touching.map(|range| range.end.min(span.end).saturating_sub(range.start.max(span.start))))
}

/// The wall time that `sample` stands for, unless it counts something else.
pub(super) fn extent(profile: &Profile, sample: &Sample) -> Option<Range<u64>> {
    match profile.events[sample.event].kind {
        EventKind::Cpu => Some(sample.time.saturating_sub(sample.weight)..sample.time),
        EventKind::Wait(_) => Some(sample.time..sample.time.saturating_add(sample.weight)),
        EventKind::Counter => None,
    }
}

/// A stretch of a trainer's time.
#[derive(Debug, Clone)]
struct Piece {
    span: Range<u64>,
    phase: Phase,
    state: State,
    importing: bool,
    /// Its stack was missed, so it may belong to any phase.
    unknown: bool,
    /// Whether it was spent getting a batch. Native frames may tell where Python's were missed.
    getting: Option<bool>,
}

impl Piece {
    fn length(&self) -> u64 {
        self.span.end - self.span.start
    }
}

/// Everything that bears on one trainer's epochs, each part in time order.
#[derive(Default)]
struct History {
    pieces: Vec<Piece>,
    /// When its workers were seen making batches.
    fetches: Vec<u64>,
    /// When its workers were born.
    births: Vec<u64>,
    /// From the first sample of a worker to the last.
    served: Option<Range<u64>>,
}

/// For each process, the trainer thread that it works for.
pub(super) fn families(profile: &Profile, attribution: &Attribution) -> Table<ProcessId, Option<ThreadId>> {
    let mut own = profile.processes.map(|_| None);
    for (id, thread) in profile.threads.iter().filter(|(id, _)| attribution.roles[*id] == Role::Trainer) {
        let takes_batches = |id: ThreadId| attribution.seen[id].takes_batches;
        if own[thread.process].is_none_or(|other| takes_batches(id) && !takes_batches(other)) {
            own[thread.process] = Some(id);
        }
    }
    let trainer = |(id, _)| own[roles::trainer_of(profile, &attribution.process_roles, id)?];
    profile.processes.iter().map(trainer).collect()
}

/// The epochs of every trainer that used a loader.
pub(super) fn of_trainers(profile: &Profile, attribution: &Attribution, chosen: &[bool]) -> Vec<Epochs> {
    if !profile.events.values().any(|event| matches!(event.kind, EventKind::Wait(_)))
        && !profile.spans.is_empty()
    {
        return from_spans(profile);
    }
    let families = families(profile, attribution);
    let mut histories = profile.threads.map(|_| History::default());
    for ((sample, label), _) in
        profile.samples.iter().zip(&attribution.labels).zip(chosen).filter(|(_, is)| **is)
    {
        let Some(trainer) = families[profile.threads[sample.thread].process] else { continue };
        let Some(span) = extent(profile, sample) else { continue };
        if sample.thread == trainer {
            // Waits that no look saw are nearly all very short ones, between two stretches of running.
            let unknown = label.basis != Basis::Seen || attribution.places[sample.stack].python.is_none();
            let matched = label.basis == Basis::Inferred && sample.end != WalkEnd::NotWalked;
            histories[trainer].pieces.push(Piece {
                span,
                phase: if unknown { Phase::None } else { label.phase },
                state: State::of(profile, sample),
                importing: label.row == RowId::START_UP,
                unknown,
                getting: (!unknown || matched).then_some(label.phase == Phase::Batch),
            });
        } else {
            let history = &mut histories[trainer];
            if label.phase == Phase::Fetch && label.basis == Basis::Seen {
                history.fetches.push(sample.time);
            }
            if attribution.seen[sample.thread].role == Some(Loop::Worker) {
                let known = history.served.take().unwrap_or(span.clone());
                history.served = Some(known.start.min(span.start)..known.end.max(span.end));
            }
        }
    }
    for (id, thread) in
        profile.threads.iter().filter(|(id, _)| attribution.seen[*id].role == Some(Loop::Worker))
    {
        if let Some(trainer) = families[thread.process] {
            histories[trainer].births.extend(profile.threads[id].start);
        }
    }
    let mut all = Vec::new();
    // Only Python frames tell what a blocked thread waits for. CPU samples alone would call it well fed.
    for (thread, _) in attribution.seen.iter().filter(|(_, seen)| seen.runs_python) {
        let mut history = std::mem::take(&mut histories[thread]);
        // A sampled wait stands for unseen ones too, so only its end is in its true place.
        history.pieces.sort_by_key(|piece| piece.span.end);
        history.fetches.sort_unstable();
        history.births.sort_unstable();
        all.extend(history.epochs(thread));
    }
    all
}

impl History {
    fn epochs(&self, thread: ThreadId) -> Option<Epochs> {
        let signs =
            self.pieces.iter().filter(|piece| piece.phase == Phase::Batch).count() + self.fetches.len();
        if (signs == 0 && self.served.is_none()) || self.pieces.is_empty() {
            return None;
        }
        let mut epochs = Epochs { thread, ..Epochs::default() };
        let (mut at, mut tally) = (0, Tally::default());
        while at < self.pieces.len() {
            let first = at;
            at = self.end_of_startup(first);
            epochs.startup =
                epochs.startup.saturating_add(sum(self.pieces[first..at].iter().map(Piece::length)));
            let body = at;
            at += (body..self.pieces.len())
                .take_while(|&at| {
                    self.pieces[at].phase != Phase::Stopping && (at == body || !self.begins_epoch(at))
                })
                .count();
            let stopping = self.pieces[at..].iter().take_while(|piece| piece.phase == Phase::Stopping);
            epochs.shutdown = epochs.shutdown.saturating_add(sum(stopping.clone().map(Piece::length)));
            let stops = stopping.count();
            epochs.add(
                self.trim(&self.pieces[body..at], body > first, stops > 0, signs < FEW_SIGNS),
                &mut tally,
            );
            at += stops;
        }
        epochs.waiting = tally.getting();
        Some(epochs).filter(|epochs| epochs.steady > 0)
    }

    /// Forking a worker may be too quick to be sampled, but its birth is always known.
    fn begins_epoch(&self, at: usize) -> bool {
        let piece = &self.pieces[at];
        let follows_birth = || {
            let before = self.pieces[..at].iter().rev().find(|before| !before.unknown);
            let since = before.map_or(piece.span.start.saturating_sub(UNSAMPLED), |before| before.span.end);
            let birth = self.births.get(self.births.partition_point(|&birth| birth <= since));
            birth.is_some_and(|&birth| birth <= piece.span.end)
        };
        piece.phase == Phase::Starting || (piece.phase == Phase::Batch && follows_birth())
    }

    /// The index of the first piece after the start-up that begins at `first`, if one does.
    ///
    /// The first batch has come once the trainer does something else, or once a wait has ended after
    /// the workers began to fetch. Only the latter shows when its steps are too short to be sampled.
    fn end_of_startup(&self, first: usize) -> usize {
        if !self.begins_epoch(first) {
            return first;
        }
        let begun = self.pieces[first].span.start;
        let fetching = self.fetches.get(self.fetches.partition_point(|&time| time < begun));
        let (has_workers, fetching) =
            (fetching.is_some() || !self.births.is_empty(), *fetching.unwrap_or(&0));
        for at in first..self.pieces.len() {
            let piece = &self.pieces[at];
            let next = self.pieces.get(at + 1);
            let goes_on = next.is_some_and(|next| {
                next.state == State::Blocked && next.span.start.abs_diff(piece.span.end) <= SEAM
            });
            match piece.phase {
                Phase::Starting => {}
                // Without workers the first batch costs what every other does.
                Phase::Batch if !has_workers && at > first => return at,
                Phase::Batch if piece.state == State::Blocked && piece.span.end >= fetching && !goes_on => {
                    return at + 1;
                }
                Phase::Batch => {}
                _ if piece.unknown => {}
                _ => return at,
            }
        }
        self.pieces.len()
    }

    /// The part of `body` in which the loader was in use. An end that was seen needs no trimming.
    fn trim<'a>(&self, body: &'a [Piece], started: bool, stopped: bool, sparse: bool) -> &'a [Piece] {
        let in_use = |piece: &Piece| {
            let fetch = self.fetches.get(self.fetches.partition_point(|&time| time < piece.span.start));
            piece.phase == Phase::Batch
                || (!piece.importing && fetch.is_some_and(|&time| time < piece.span.end))
        };
        // A loader too cheap to be sampled still has workers for as long as it is in use.
        let served = self.served.as_ref().filter(|_| sparse);
        let in_use = |piece: &Piece| {
            in_use(piece)
                || served.is_some_and(|served| !piece.importing && served.contains(&piece.span.start))
        };
        let (first, last) = match (body.iter().position(in_use), body.iter().rposition(in_use)) {
            (Some(first), Some(last)) if sparse && served.is_none() => {
                let after_imports =
                    body[..first].iter().rposition(|piece| piece.importing).map_or(0, |at| at + 1);
                (after_imports, last.max(body.len() - 1))
            }
            // One stray sample, as the iterator is dropped, is no epoch.
            (Some(first), Some(last)) if first < last || started || stopped => (first, last),
            _ if started && (stopped || sparse) => return body,
            _ => return &[],
        };
        &body[if started { 0 } else { first }..if stopped { body.len() } else { last + 1 }]
    }
}

impl Epochs {
    fn add(&mut self, pieces: &[Piece], tally: &mut Tally) {
        let (Some(first), Some(last)) = (pieces.first(), pieces.last()) else { return };
        let start = first.span.start.max(self.windows.last().map_or(0, |window| window.end));
        self.windows.push(start..last.span.end.max(start));
        for piece in pieces {
            self.steady = self.steady.saturating_add(piece.length());
            tally.add(piece.state, piece.getting, piece.length());
        }
    }
}

/// Epochs from traced waits, for a recording that has no others.
fn from_spans(profile: &Profile) -> Vec<Epochs> {
    let mut passes = BTreeMap::<_, Vec<Range<u64>>>::new();
    for span in profile.spans.iter().filter(|span| span.kind == SpanKind::Wait) {
        let pass = span.batch.as_ref().map(|batch| (batch.loader, batch.epoch));
        passes
            .entry((span.thread, pass))
            .or_default()
            .push(span.start..span.start.saturating_add(span.duration));
    }
    let mut trainers = BTreeMap::<ThreadId, Epochs>::new();
    for ((thread, _), mut waits) in passes {
        waits.sort_by_key(|wait| wait.start);
        let epochs = trainers.entry(thread).or_insert(Epochs { thread, ..Epochs::default() });
        let window = waits[0].end..waits[waits.len() - 1].end.max(waits[0].end);
        let (steady, waiting) = (window.end - window.start, overlap(&waits, &window));
        epochs.startup = epochs.startup.saturating_add(waits[0].end - waits[0].start);
        epochs.waiting = epochs.waiting.saturating_add(waiting.min(steady));
        epochs.steady = epochs.steady.saturating_add(steady);
        epochs.windows.push(window);
        epochs.windows.sort_by_key(|window| window.start);
    }
    trainers.into_values().filter(|epochs| epochs.steady > 0).collect()
}
