//! Books every second of a trainer and its workers to one place in the model, with the code that spent it.

use std::ops::Range;

use feedscope_attribute::{Attribution, Errand, Phase, Role, Row, RowId, TimeKind};
use feedscope_profile::{StackId, ThreadId};
use rustc_hash::FxHashMap;

use crate::thresholds::{LONGEST_HAND_OVER, MOST, NOTABLE, WAIT_PER_PASSING};
use crate::timeline::{Activity, Evidence, Slice, Timeline};
use crate::workers::{Part, Workers};
use crate::{Subject, common, length, overlap, ratio};

/// A place in the model.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Slot {
    /// The trainer's own work.
    Step,
    /// Other threads of the trainer's process work on the model.
    Beside,
    /// The trainer waits for a batch within an epoch.
    Wait,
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
    /// A worker holds the trainer up, in a stall that is too rare to be part of what batches usually cost.
    Stall,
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
    pub fn new(slice: &Slice, slot: Slot) -> Self {
        let Slice { activity, stack, label, .. } = *slice;
        Self { slot, activity, row: label.row, kind: label.kind, stack: Some(stack), under: label.under }
    }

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
                Slot::Serial | Slot::Turn | Slot::Make | Slot::Help | Slot::Stall | Slot::Relay | Slot::Side
            )
    }
}

/// One loader's entries, each with its seconds, in a fixed order.
#[derive(Debug, Clone, Default)]
pub(crate) struct Usage(pub Vec<(Entry, f64)>);

impl Usage {
    pub fn select<'a>(
        &'a self,
        test: impl Fn(&Entry) -> bool + 'a,
    ) -> impl Iterator<Item = (&'a Entry, f64)> {
        self.0.iter().filter(move |(entry, _)| test(entry)).map(|(entry, time)| (entry, *time))
    }

    pub fn total(&self, test: impl Fn(&Entry) -> bool) -> f64 {
        self.select(test).fold(0.0, |sum, (_, time)| sum + time)
    }

    /// Whether most of the time that passes `test` passes `part` too.
    pub fn is_mostly(&self, test: impl Fn(&Entry) -> bool, part: impl Fn(&Entry) -> bool) -> bool {
        self.total(|entry| test(entry) && part(entry)) > MOST * self.total(&test)
    }

    /// Moves the part of the trainer's wait in receiving that is really a wait for the workers.
    ///
    /// A worker that is busy with its next batch keeps the GIL from the thread that hands the last one over, for
    /// `senders_queued` seconds in all. And a `get()` without a timeout waits for a batch in the call that
    /// reads it: where the trainer waits nowhere else, only the work of passing batches explains a hand-over.
    fn blame_workers(&mut self, transfer: Option<RowId>, senders_queued: f64) {
        let waits = |entry: &Entry| {
            let blocked = entry.activity == Activity::Idle || entry.activity.is_blocked();
            entry.slot == Slot::Serial && Some(entry.row) == transfer && blocked
        };
        let waited = self.total(waits);
        let elsewhere = self.total(|entry| entry.slot == Slot::Wait && Some(entry.row) != transfer);
        let passing = self.total(|entry| {
            Some(entry.row) == transfer && matches!(entry.activity, Activity::Running | Activity::Core)
        });
        let unexplained =
            if elsewhere < NOTABLE * waited { waited - WAIT_PER_PASSING * passing } else { 0.0 };
        let part = ratio(senders_queued.max(unexplained), waited).min(1.0);
        self.rebook(waits, part, |entry| Entry { slot: Slot::Wait, ..entry });
    }

    /// Divides the waits for helpers. For as long as none runs, they are blocked themselves, as threads that download are.
    fn blame_helpers(&mut self, attribution: &Attribution, is_polled: bool) {
        let awaits = |entry: &Entry| entry.activity == Activity::Helpers;
        let helped = ratio(self.total(|entry| entry.slot == Slot::Help), self.total(awaits));
        let blocked = |entry: Entry| match entry.stack.and_then(|stack| attribution.errand(stack)) {
            Some(Errand::Pipe) => Entry { activity: Activity::Io, ..entry },
            // A poller misses much of a short program. To take that for waiting would promise too much of more workers.
            Some(Errand::Program) if is_polled => Entry { activity: Activity::Running, ..entry },
            _ => Entry { activity: Activity::Lock, ..entry },
        };
        self.rebook(awaits, 1.0 - helped, blocked);
    }

    /// Moves a `part` of each entry that passes `test` `to` another.
    fn rebook(&mut self, test: impl Fn(&Entry) -> bool, part: f64, to: impl Fn(Entry) -> Entry) {
        let mut moved = Vec::new();
        for (entry, time) in self.0.iter_mut().filter(|(entry, _)| test(entry) && part > 0.0) {
            moved.push((to(*entry), *time * part));
            *time *= 1.0 - part;
        }
        self.0.extend(moved);
    }
}

/// What it takes to book one loader's time.
pub(crate) struct Booking<'a> {
    pub subject: Subject<'a>,
    pub timeline: &'a Timeline,
    /// The loader's index.
    pub loader: usize,
    pub workers: &'a Workers,
    /// The stalls that are not part of what batches usually cost, each with the thread that was awaited.
    pub stalls: &'a [(Range<u64>, ThreadId)],
}

type Book<'a> = &'a mut dyn FnMut(Entry, f64);

impl Booking<'_> {
    pub fn usage(&self) -> Usage {
        let source = &self.timeline.loaders[self.loader];
        let turn = self.timeline.times_of(source.turn);
        let epochs: Vec<_> =
            source.epochs.iter().map(|epoch| common(&epoch.steady, &self.timeline.run)).collect();
        let mut entries = FxHashMap::<Entry, f64>::default();
        let book = &mut |entry, seconds| {
            if seconds > 0.0 {
                *entries.entry(entry).or_default() += seconds;
            }
        };
        self.book_trainer(&turn, &epochs, book);
        let senders_queued = self.book_workers(&turn, &epochs, book);
        let mut usage = Usage(entries.into_iter().collect());
        usage.blame_workers(self.subject.attribution.transfer, senders_queued);
        let Subject { profile, attribution, .. } = self.subject;
        usage.blame_helpers(attribution, !profile.run_of(self.timeline.thread).has_exact_waits());
        usage.0.sort_by_key(|(entry, _)| *entry);
        usage
    }

    fn stalled(&self, span: &Range<u64>, awaited: Option<ThreadId>) -> f64 {
        let own = self.stalls.iter().filter(|(_, thread)| awaited.is_none_or(|awaited| awaited == *thread));
        own.map(|(stall, _)| length(&common(stall, span))).sum()
    }

    fn book_trainer(&self, turn: &[Range<u64>], epochs: &[Range<u64>], book: Book) {
        let (timeline, attribution) = (self.timeline, self.subject.attribution);
        let input = |slice: &Slice| slice.input.filter(|_| slice.loader == self.loader).unwrap_or(0.0);
        // Marks say how long getting batches took, and samples on what that time went.
        let [input_scale, step_scale] = match timeline.loaders[self.loader].evidence {
            Evidence::Marked => {
                let steps = timeline.steps.iter().filter(|step| step.loader == self.loader);
                let waited: f64 = steps.map(|step| step.waited * step.part_in(&timeline.run)).sum();
                let sampled = |part: &dyn Fn(f64) -> f64| {
                    timeline.own.iter().map(|slice| part(input(slice)) * overlap(turn, &slice.span)).sum()
                };
                let rest = turn.iter().map(length).sum::<f64>() - waited;
                [ratio(waited, sampled(&|input| input)), ratio(rest, sampled(&|input| 1.0 - input))]
            }
            _ => [1.0; 2],
        };
        for slice in &timeline.own {
            let time = overlap(turn, &slice.span);
            book(Entry::new(slice, Slot::Step), step_scale * time * (1.0 - input(slice)));
            if time == 0.0 || input(slice) == 0.0 {
                continue;
            }
            let (within, between) = self.slots(attribution, slice);
            let (inside, part) = (overlap(epochs, &slice.span).min(time), input_scale * input(slice));
            book(Entry::new(slice, within), part * (inside - self.stalled(&slice.span, None)));
            book(Entry::new(slice, between), part * (time - inside));
        }
    }

    /// The slots of a trainer that gets a batch in `slice`: within an epoch, and between two.
    fn slots(&self, attribution: &Attribution, slice: &Slice) -> (Slot, Slot) {
        let (row, has_workers) = (&attribution.rows[slice.label.row], self.workers.main.is_some());
        let passing = [Row::TRANSFER, Row::SAMPLER, Row::PIN_MEMORY].contains(&row.name.as_str());
        let waits = match Some(slice.label.row) == attribution.transfer {
            // Waiting for a worker to hand a finished batch over is part of receiving it, if it is short.
            true => {
                has_workers
                    && slice.is_long_wait()
                    && slice.activity != Activity::Gil
                    && length(&slice.span) > LONGEST_HAND_OVER
            }
            // With a GIL to share, and on a queue that is written in C, the trainer waits for its workers too.
            false => {
                slice.activity == Activity::Idle
                    || (has_workers
                        && !passing
                        && !slice.activity.is_runnable()
                        && (attribution.python_frame(slice.stack).is_some() || slice.is_long_wait()))
            }
        };
        match slice.label.phase {
            Phase::Starting | Phase::Stopping => (Slot::Turn, Slot::Turn),
            _ if waits => (Slot::Wait, Slot::Fill),
            _ if !has_workers && row.preprocessing && !passing => (Slot::Make, Slot::Make),
            _ => (Slot::Serial, Slot::Turn),
        }
    }

    /// Returns the seconds for which threads that hand batches over waited for their GIL.
    fn book_workers(&self, turn: &[Range<u64>], epochs: &[Range<u64>], book: Book) -> f64 {
        let (Subject { profile, attribution, .. }, timeline) = (self.subject, self.timeline);
        // While another loader has its turn, this one's workers rest with good reason.
        let in_turn = |span: &Range<u64>| {
            let later = epochs[epochs.partition_point(|epoch| epoch.end <= span.start)..].iter();
            later
                .take_while(|epoch| epoch.start < span.end)
                .map(|epoch| overlap(turn, &common(epoch, span)))
                .sum()
        };
        let mut senders_queued = 0.0;
        for (slice, part) in
            timeline.others.iter().filter_map(|slice| Some((slice, self.workers.part_of(slice)?)))
        {
            let (activity, row, role) = (slice.activity, slice.label.row, &attribution.roles[slice.thread]);
            let feeds = slice.label.phase == Phase::Fetch || attribution.rows[row].preprocessing;
            let at_home = profile.threads[slice.thread].process == profile.threads[timeline.thread].process;
            let (selected, runs) = (common(&slice.span, &timeline.run), activity.is_runnable());
            if activity == Activity::Gil && *role == Role::Feeder && !at_home {
                senders_queued += length(&selected);
            }
            let slot = match part {
                _ if row == RowId::MODEL && at_home => {
                    if runs {
                        Slot::Beside
                    } else {
                        continue;
                    }
                }
                Part::Worker if activity == Activity::Idle => Slot::Rest,
                Part::Worker if [RowId::START_UP, RowId::SHUTDOWN].contains(&row) => Slot::Launch,
                // If no sample caught a wait, it may be for work or in it. We take it to be idle.
                Part::Worker if !feeds && !runs && activity != Activity::Gil => Slot::Rest,
                Part::Worker => Slot::Make,
                Part::Relay if activity != Activity::Idle && (feeds || runs) => Slot::Relay,
                Part::Helper if runs && (feeds || !at_home) => Slot::Help,
                // A pool whose tasks make no batches does what the loop has for it, such as metrics.
                _ if runs
                    && profile.is_main(slice.thread)
                    && *role == Role::Other
                    && attribution.runs_tasks(slice.thread) =>
                {
                    Slot::Beside
                }
                _ if runs && (*role != Role::Other || !at_home) => Slot::Side,
                _ => continue,
            };
            let stalled = if slot == Slot::Rest { 0.0 } else { self.stalled(&selected, Some(slice.thread)) };
            book(Entry::new(slice, Slot::Stall), stalled);
            book(
                Entry::new(slice, slot),
                if slot == Slot::Rest { in_turn(&slice.span) } else { length(&selected) - stalled },
            );
        }
        senders_queued
    }
}
