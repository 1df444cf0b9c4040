//! Books every second of a trainer and its crew to one place in the model, with the code that spent it.

use std::collections::BTreeSet;
use std::ops::Range;

use feedscope_attribute::{Attribution, Basis, Label, Phase, Role, Row, RowId, TimeKind};
use feedscope_profile::{EventKind, ProcessId, Profile, Sample, StackId, Wait};
use rustc_hash::FxHashMap;

use crate::crew::{Crew, Post};
use crate::trainer::{History, State, Supply};
use crate::{common, extent, length, overlap};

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
    /// It waits for the threads to which it has left its work.
    Helpers,
    /// It sleeps, or is blocked for a reason that was not seen.
    Asleep,
    /// It waits for work, for a batch or for room in a queue.
    Idle,
}

impl Activity {
    /// `helped` tells whether other threads do the work of the sample's row.
    pub fn of(
        profile: &Profile,
        attribution: &Attribution,
        sample: &Sample,
        label: &Label,
        helped: &dyn Fn() -> bool,
    ) -> Self {
        let EventKind::Wait(wait) = profile.events[sample.event].kind else { return Self::Running };
        let on_others = attribution.waiting(sample.stack).is_some();
        let in_step = attribution.rows[label.row].preprocessing && Some(label.row) != attribution.transfer;
        match wait {
            Wait::Core => Self::Core,
            Wait::Gil => Self::Gil,
            _ if on_others && in_step && attribution.is_loaders_worker(sample.thread) => Self::Helpers,
            _ if on_others || label.phase == Phase::Idle => Self::Idle,
            Wait::Lock if in_step && helped() => Self::Helpers,
            // Queues that are written in C leave no frame, and native workers have none to show.
            Wait::Lock | Wait::Unknown
                if attribution.python_frame(sample.stack).is_none()
                    && !attribution.runs_python(sample.thread) =>
            {
                Self::Idle
            }
            Wait::Lock | Wait::Peer
                if label.phase == Phase::Batch && !attribution.rows[label.row].preprocessing =>
            {
                Self::Idle
            }
            Wait::Io | Wait::Peer => Self::Io,
            Wait::Lock => Self::Lock,
            Wait::Sleep | Wait::Unknown => Self::Asleep,
        }
    }

    /// Whether the thread is off the CPU for a reason that more cores would not remove.
    pub fn is_blocked(self) -> bool {
        matches!(self, Self::Io | Self::Lock | Self::Asleep)
    }
}

/// A place in the model.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Slot {
    /// The trainer's own work.
    Step,
    /// The trainer waits for a batch within an epoch.
    Stall,
    /// The trainer's own work in getting a batch that others made: sampling, receiving, and the rest.
    Serial,
    /// The trainer starts or stops an epoch.
    Turn,
    /// The trainer waits for an epoch's first batch.
    Fill,
    /// Workers, or a trainer that has none, make batches.
    Make,
    /// Pool threads help with that.
    Help,
    Relay,
    Side,
    /// Workers start or stop.
    Launch,
    /// Workers have nothing to do.
    Rest,
}

/// Time that is alike in every way that the analysis asks about.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Entry {
    pub slot: Slot,
    pub activity: Activity,
    pub row: RowId,
    pub kind: TimeKind,
    /// The sample's own stack, if it has one.
    pub stack: Option<StackId>,
    /// The stack that it is drawn under.
    pub under: Option<StackId>,
}

impl Entry {
    /// The stack that has its Python frames.
    pub fn python_stack(&self) -> Option<StackId> {
        self.under.or(self.stack)
    }

    /// Whether it is work that getting batches needs, rather than the step or waiting for that work.
    pub fn is_loading(&self) -> bool {
        let costs = self.activity == Activity::Running || self.activity.is_blocked();
        costs
            && matches!(
                self.slot,
                Slot::Serial | Slot::Turn | Slot::Make | Slot::Help | Slot::Relay | Slot::Side
            )
    }
}

/// One loader's entries, each with its seconds, in a fixed order.
#[derive(Debug, Clone, Default)]
pub(crate) struct Ledger(pub Vec<(Entry, f64)>);

impl Ledger {
    pub fn select<'a>(
        &'a self,
        test: impl Fn(&Entry) -> bool + 'a,
    ) -> impl Iterator<Item = (&'a Entry, f64)> {
        self.0.iter().filter(move |(entry, _)| test(entry)).map(|(entry, time)| (entry, *time))
    }

    pub fn total(&self, test: impl Fn(&Entry) -> bool) -> f64 {
        self.select(test).fold(0.0, |sum, (_, time)| sum + time)
    }

    /// Moves the part of the trainer's wait in receiving that is really a wait for the workers.
    ///
    /// A worker that is busy with its next batch keeps the GIL from the thread that hands the last one over, for
    /// `senders_queued` seconds in all. And a `get()` without a timeout waits for a batch in the call that
    /// reads it: where the trainer waits nowhere else, only the work of passing batches explains a hand-over.
    fn blame_workers(&mut self, transfer: Option<RowId>, senders_queued: f64) {
        let waits = |it: &Entry| {
            let blocked = it.activity == Activity::Idle || it.activity.is_blocked();
            it.slot == Slot::Serial && Some(it.row) == transfer && blocked
        };
        let waited = self.total(waits);
        let elsewhere = self.total(|it| it.slot == Slot::Stall && Some(it.row) != transfer);
        let passing = self.total(|it| {
            Some(it.row) == transfer && matches!(it.activity, Activity::Running | Activity::Core)
        });
        let unexplained = if elsewhere < 0.1 * waited { waited - WAIT_PER_PASSING * passing } else { 0.0 };
        let part = crate::ratio(senders_queued.max(unexplained), waited).min(1.0);
        let mut moved = Vec::new();
        for (entry, time) in self.0.iter_mut().filter(|(it, _)| waits(it) && part > 0.0) {
            moved.push((Entry { slot: Slot::Stall, ..*entry }, *time * part));
            *time *= 1.0 - part;
        }
        self.0.extend(moved);
    }
}

/// The rows of each process for which pool threads work.
pub(crate) fn helped_rows(profile: &Profile, attribution: &Attribution) -> BTreeSet<(ProcessId, RowId)> {
    let pooled = profile
        .samples
        .iter()
        .zip(&attribution.labels)
        .filter(|(_, label)| matches!(label.basis, Basis::Pool | Basis::AmbiguousPool));
    pooled
        .filter(|(_, label)| label.kind != TimeKind::Spin)
        .map(|(sample, label)| (profile.threads[sample.thread].process, label.row))
        .collect()
}

/// A worker that is ready answers within this many seconds, even if it must first get its GIL and a core.
const LONGEST_HAND_OVER: f64 = 0.015;

/// A hand-over blocks the trainer for at most this many times the work that both sides do in it.
const WAIT_PER_PASSING: f64 = 2.0;

/// What it takes to book one loader's time.
pub(crate) struct Books<'a> {
    pub profile: &'a Profile,
    pub attribution: &'a Attribution,
    pub helped: &'a BTreeSet<(ProcessId, RowId)>,
    pub history: &'a History,
    /// The samples of the threads that serve the trainer.
    pub samples: &'a [u32],
    /// The selected time from the run's first batch to its last.
    pub run: &'a Range<u64>,
}

impl Books<'_> {
    fn entry(&self, index: Option<usize>) -> (Entry, Phase) {
        let (row, kind) = (RowId::OTHER, TimeKind::Unknown);
        let blank = Entry { slot: Slot::Step, activity: Activity::Idle, row, kind, stack: None, under: None };
        let Some(index) = index else { return (blank, Phase::Batch) };
        let (sample, label) = (&self.profile.samples[index], &self.attribution.labels[index]);
        let helped = || self.helped.contains(&(self.profile.threads[sample.thread].process, label.row));
        let activity = Activity::of(self.profile, self.attribution, sample, label, &helped);
        (
            Entry {
                activity,
                row: label.row,
                kind: label.kind,
                stack: Some(sample.stack),
                under: label.under,
                ..blank
            },
            label.phase,
        )
    }

    /// The samples in which the trainer or its workers work on getting batches, each with its entry and its time.
    pub fn work(&self) -> impl Iterator<Item = (&Sample, Entry, Range<u64>)> {
        let own = self.history.pieces.iter().filter(|it| it.phase != Phase::None).filter_map(|it| it.sample);
        own.chain(self.samples.iter().map(|&index| index as usize)).filter_map(|index| {
            let (sample, (entry, phase)) = (&self.profile.samples[index], self.entry(Some(index)));
            let is_own = sample.thread == self.history.thread;
            let has_row = self.attribution.rows[entry.row].preprocessing;
            let feeds = has_row || phase == Phase::Fetch || (is_own && entry.activity == Activity::Running);
            (feeds && entry.activity != Activity::Idle).then_some((
                sample,
                entry,
                extent(self.profile, sample)?,
            ))
        })
    }

    pub fn ledger(&self, loader: usize, supply: &Supply, crew: &Crew) -> Ledger {
        let mut entries = FxHashMap::<Entry, f64>::default();
        let mut book = |entry: Entry, slot: Slot, seconds: f64| {
            if seconds > 0.0 {
                *entries.entry(Entry { slot, ..entry }).or_default() += seconds;
            }
        };
        let rows = &self.attribution.rows;
        let epochs: Vec<_> = supply.epochs.iter().map(|epoch| common(&epoch.steady, self.run)).collect();
        for piece in self.history.pieces.iter().filter(|piece| piece.turn == supply.turn) {
            let time = length(&common(&piece.span, self.run));
            if time == 0.0 {
                continue;
            }
            let lost = if piece.loader == loader { piece.lost.unwrap_or(0.0) } else { 0.0 };
            let (entry, _) = self.entry(piece.sample);
            book(entry, Slot::Step, time * (1.0 - lost));
            let passing =
                [Row::TRANSFER, Row::SAMPLER, Row::PIN_MEMORY].contains(&rows[entry.row].name.as_str());
            let makes = crew.workers.is_none() && rows[entry.row].preprocessing && !passing;
            // With a GIL to share, and on a queue that is written in C, the trainer waits for its workers too.
            // Waiting for a worker to hand a finished batch over is part of receiving it, if it is short.
            let held_up = crew.workers.is_some()
                && piece.state == State::Blocked
                && !piece.is_sum
                && length(&piece.span) > LONGEST_HAND_OVER;
            let in_transfer = Some(entry.row) == self.attribution.transfer;
            let waits = (in_transfer && held_up)
                || (entry.activity == Activity::Idle && !in_transfer)
                || (crew.workers.is_some()
                    && !passing
                    && piece.stack.is_some()
                    && !matches!(entry.activity, Activity::Running | Activity::Core));
            let inside = overlap(&epochs, &piece.span);
            let (within, between) = match piece.phase {
                Phase::Starting | Phase::Stopping => (Slot::Turn, Slot::Turn),
                _ if waits => (Slot::Stall, Slot::Fill),
                _ if makes => (Slot::Make, Slot::Make),
                _ => (Slot::Serial, Slot::Turn),
            };
            book(entry, within, lost * inside);
            book(entry, between, lost * (time - inside));
        }
        // While another loader has its turn, this one's workers rest with good reason.
        let others =
            self.history.pieces.chunk_by(|a, b| a.turn == b.turn).filter(|turn| turn[0].turn != supply.turn);
        let others: Vec<_> = others.map(|turn| turn[0].span.start..turn[turn.len() - 1].span.end).collect();
        let in_turn = |span: &Range<u64>| {
            let later = &epochs[epochs.partition_point(|epoch| epoch.end <= span.start)..];
            let parts =
                later.iter().take_while(|epoch| epoch.start < span.end).map(|epoch| common(epoch, span));
            parts.map(|part| length(&part) - overlap(&others, &part)).sum::<f64>()
        };
        let mut senders_queued = 0.0;
        for &index in self.samples {
            let sample = &self.profile.samples[index as usize];
            let Some((post, span)) = crew.posts.get(&sample.thread).zip(extent(self.profile, sample)) else {
                continue;
            };
            let (entry, phase) = self.entry(Some(index as usize));
            let feeds = phase == Phase::Fetch || rows[entry.row].preprocessing;
            let at_home = self.profile.threads[sample.thread].process
                == self.profile.threads[self.history.thread].process;
            let on_cpu = matches!(entry.activity, Activity::Running | Activity::Core);
            if entry.activity == Activity::Gil
                && self.attribution.roles[sample.thread] == Role::Feeder
                && !at_home
            {
                senders_queued += length(&common(&span, self.run));
            }
            let slot = match post {
                Post::Worker if entry.activity == Activity::Idle => Slot::Rest,
                Post::Worker if [RowId::START_UP, RowId::SHUTDOWN].contains(&entry.row) => Slot::Launch,
                // A wait that no look saw is as likely for work as in it.
                Post::Worker if !feeds && !on_cpu && entry.activity != Activity::Gil => Slot::Rest,
                Post::Worker => Slot::Make,
                Post::Relay if entry.activity != Activity::Idle && (feeds || on_cpu) => Slot::Relay,
                Post::Helper if on_cpu && (feeds || !at_home) => Slot::Help,
                _ if on_cpu && (self.attribution.roles[sample.thread] != Role::Other || !at_home) => {
                    Slot::Side
                }
                _ => continue,
            };
            book(
                entry,
                slot,
                if slot == Slot::Rest { in_turn(&span) } else { length(&common(&span, self.run)) },
            );
        }
        let mut ledger = Ledger(entries.into_iter().collect());
        ledger.blame_workers(self.attribution.transfer, senders_queued);
        ledger.0.sort_unstable_by_key(|(entry, _)| *entry);
        // Helpers that hardly run are blocked themselves, as threads that download are.
        if ledger.total(|it| it.slot == Slot::Help)
            < 0.5 * ledger.total(|it| it.activity == Activity::Helpers)
        {
            let waits = ledger.0.iter_mut().filter(|(it, _)| it.activity == Activity::Helpers);
            waits.for_each(|(it, _)| it.activity = Activity::Lock);
        }
        ledger
    }
}
