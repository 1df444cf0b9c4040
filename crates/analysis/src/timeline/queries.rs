//! What a timeline says of a moment, or of a stretch of time.

use std::cmp::Reverse;
use std::ops::Range;

use feedscope_attribute::RowId;

use super::{Call, NO_TURN, Slice, Step, Timeline};
use crate::thresholds::{MOST, SAME_WAIT};
use crate::{common, length, overlap, ratio};

/// The part of a run that lies between two times. Parts add up.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Stretch {
    /// Its length.
    pub run_seconds: f64,
    /// The time that went on getting batches.
    pub lost_seconds: f64,
    /// The batches that came, as far as they were counted.
    pub batches: i64,
}

/// The sum of the seconds, of those in `samples`, that were seen during `span`.
pub(super) fn during(samples: &[(u64, f64)], span: &Range<u64>) -> f64 {
    let later = &samples[samples.partition_point(|(time, _)| *time <= span.start)..];
    later.iter().take_while(|(time, _)| *time <= span.end).map(|(_, seconds)| seconds).sum()
}

impl Step {
    /// The epoch of a step that is a single sample.
    pub(super) const SAMPLED: usize = usize::MAX;

    /// Whether it is a single sample, whose loader and epoch are less sure than a mark's or a count's.
    pub(crate) fn is_sampled(&self) -> bool {
        self.epoch == Self::SAMPLED
    }

    /// The part of it that lies within `span`.
    pub(crate) fn part_in(&self, span: &Range<u64>) -> f64 {
        ratio(length(&common(&self.span, span)), length(&self.span))
    }
}

impl Timeline {
    /// From the first batch to the last.
    pub fn run(&self) -> Range<u64> {
        self.run.clone()
    }

    /// The last step that had ended by `time`, or else the first.
    pub(crate) fn step_before(&self, time: u64) -> Option<&Step> {
        self.steps.get(self.steps.partition_point(|step| step.span.end <= time).saturating_sub(1))
    }

    /// The step that was going on at `time`.
    pub(super) fn step_around(&self, time: u64) -> Option<&Step> {
        let next = self.steps.get(self.steps.partition_point(|step| step.span.end < time));
        next.filter(|step| step.span.start < time)
    }

    /// The step that was going on at `time`, or else the last before it.
    pub(crate) fn step_at(&self, time: u64) -> Option<&Step> {
        self.step_around(time).or_else(|| self.step_before(time))
    }

    /// Whether `step` brought the trainer batches.
    pub(crate) fn delivers(&self, step: &Step) -> bool {
        step.batches > 0 && !self.loaders[step.loader].joins
    }

    /// The seconds of `span` that the trainer spent in the model.
    pub(crate) fn in_model(&self, span: &Range<u64>) -> f64 {
        self.in_slices(span, |slice| slice.label.row == RowId::MODEL)
    }

    /// Likewise in those of its slices that pass `test`.
    pub(super) fn in_slices(&self, span: &Range<u64>, test: impl Fn(&Slice) -> bool) -> f64 {
        self.own.iter().filter(|slice| test(slice)).map(|slice| length(&common(&slice.span, span))).sum()
    }

    /// Whose turn it was just before `time`.
    pub(crate) fn turn_at(&self, time: u64) -> Option<usize> {
        self.turns
            .get(self.turns.partition_point(|(start, _)| *start < time).saturating_sub(1))
            .map(|(_, turn)| *turn)
    }

    /// Tells how many seconds of a span lie in the run.
    pub(crate) fn in_run(&self) -> impl Fn(&Range<u64>) -> f64 + Clone {
        let pauses = self.times_of(NO_TURN);
        move |span| length(&common(span, &self.run)) - overlap(&pauses, span)
    }

    /// The parts of the run that are `turn`'s, in order.
    pub(crate) fn times_of(&self, turn: usize) -> Vec<Range<u64>> {
        let ends = self.turns.iter().skip(1).map(|(start, _)| *start).chain([u64::MAX]);
        let own = self.turns.iter().zip(ends).filter(|((_, whose), _)| *whose == turn);
        own.map(|((start, _), end)| common(&(*start..end), &self.run))
            .filter(|span| !span.is_empty())
            .collect()
    }

    /// The seconds for which the device was busy during `span`.
    pub(crate) fn device_work(&self, span: &Range<u64>) -> f64 {
        during(&self.device, span)
    }

    /// The run between each of the rising `edges` and the next.
    pub fn between(&self, edges: &[u64]) -> Vec<Stretch> {
        let span = |at: usize| common(&(edges[at]..edges[at + 1]), &self.run);
        let stretch = |at| Stretch { run_seconds: length(&span(at)), ..Stretch::default() };
        let mut stretches: Vec<_> = (0..edges.len().saturating_sub(1)).map(stretch).collect();
        let index = |time: u64| edges.partition_point(|&edge| edge <= time).saturating_sub(1);
        for step in &self.steps {
            for at in index(step.span.start)..stretches.len().min(index(step.span.end) + 1) {
                stretches[at].lost_seconds += step.lost * step.part_in(&span(at));
            }
            let counts = self.delivers(step) && self.run.start < step.span.end;
            let stretch = stretches.get_mut(index(step.span.end.saturating_sub(1)));
            if let Some(stretch) = stretch.filter(|_| counts && step.span.end <= self.run.end) {
                stretch.batches = stretch.batches.saturating_add_unsigned(step.batches);
            }
        }
        stretches
    }

    /// Every stretch of the run in which the trainer did nothing but get one batch, the longest first.
    pub fn waits(&self) -> Vec<Range<u64>> {
        let (mut waits, mut is_open) = (Vec::<Range<u64>>::new(), false);
        for step in &self.steps {
            let span = common(&step.span, &self.run);
            if !span.is_empty() && step.batches <= 1 && !step.is_sum && step.lost >= MOST * length(&step.span)
            {
                match waits
                    .last_mut()
                    .filter(|last| is_open && span.start <= last.end.saturating_add(SAME_WAIT))
                {
                    Some(last) => last.end = span.end,
                    None => waits.push(span),
                }
                is_open = true;
            }
            // A training step may be too short for any sample, but the batch before it ends the wait.
            is_open &= step.batches == 0 || step.call != Call::Batch;
        }
        waits.sort_by_key(|wait| Reverse(wait.end - wait.start));
        waits
    }
}

impl std::iter::Sum for Stretch {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |sum, part| Self {
            run_seconds: sum.run_seconds + part.run_seconds,
            lost_seconds: sum.lost_seconds + part.lost_seconds,
            batches: sum.batches.saturating_add(part.batches),
        })
    }
}
