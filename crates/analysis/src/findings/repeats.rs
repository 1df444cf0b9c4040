//! Signs that work is done again, or for nothing: items that each epoch makes alike, and batches without a step.

use std::collections::BTreeMap;
use std::ops::Range;

use feedscope_attribute::{Row, Traits};
use feedscope_profile::{FrameId, StackId};

use super::costs::Search;
use super::measure::most;
use super::{Examination, Finding, Needless, Site, Topic};
use crate::thresholds::{
    A_TENTH, CACHE_BYTES_PER_SECOND, CACHE_SECONDS, CACHED, DOMINANT, FAR_MORE, FEW, MOST, NO_STEP, NOTABLE,
    RECURRING, SKIPPED, STARVED,
};
use crate::timeline::{Call, Step};
use crate::usage::{Entry, Slot};
use crate::{Trainer, length, median, ratio};

impl Examination<'_> {
    /// The loader's batches in the run.
    fn arrivals(&self) -> Vec<&Step> {
        let timeline = &self.diagnosis.trainers[0].timeline;
        let own =
            |step: &&Step| step.loader == self.loader.index && step.call == Call::Batch && step.batches > 0;
        let run = timeline.run.start..=timeline.run.end;
        timeline.steps.iter().filter(own).filter(|step| run.contains(&step.span.end)).collect()
    }

    pub(super) fn repeats(&self) -> Option<Finding> {
        let (loader, contents) = (self.loader, self.loader.contents.as_ref()?);
        contents.repeated_items.filter(|items| *items >= FEW as u64)?;
        // A random transform with few outcomes may repeat them all.
        let stacks = loader.usage.select(Entry::is_loading).filter_map(|(entry, _)| entry.python_stack());
        let mut frames = stacks.flat_map(|stack| self.profile.walk(stack));
        (!frames.any(|frame| self.attribution.frame_is(frame, Traits::RANDOM))).then_some(())?;
        let arrivals = self.arrivals();
        let epochs: Vec<_> = arrivals.chunk_by(|one, next| one.epoch == next.epoch).collect();
        let batches = |steps: &[&Step]| steps.iter().map(|step| step.batches as f64).sum::<f64>();
        // The wait for an epoch's first batch is for the workers' start too.
        let wait =
            |steps: &[&Step]| ratio(steps[1..].iter().map(|step| step.waited).sum(), batches(&steps[1..]));
        let (all, longest) =
            (batches(&arrivals), epochs.iter().map(|steps| batches(steps)).fold(0.0, f64::max));
        let mut whole = epochs.iter().filter(|steps| batches(steps) > MOST * longest);
        let (first, last) = (whole.next()?, whole.next_back()?);
        (wait(last) >= CACHED * wait(first)).then_some(())?;

        let test =
            |entry: &Entry| entry.is_loading() && self.makes(entry) && self.row_name(entry) != Row::COLLATION;
        let items =
            ratio(loader.times.items_per_second.unwrap_or(0.0), loader.times.batches_per_second?).max(1.0);
        let reading = items * CACHE_SECONDS + contents.bytes as f64 / CACHE_BYTES_PER_SECOND;
        let cached = ratio(reading * all, loader.usage.total(test));
        (cached > 0.0 && cached <= 1.0 / FAR_MORE).then_some(())?;
        // Workers that are restarted are told of a cache in each of them too. An item misses that until its worker
        // has had it, so the gain is for that cure, unless it leaves most of the cost.
        let (once, caches) =
            (longest / all, if loader.worker_use.waves > 1 { loader.times.workers.max(1) } else { 1 });
        let misses = caches as f64 * once * (1.0 - (1.0 - 1.0 / caches as f64).powf(1.0 / once));
        let sign = Needless::Repeats { bytes: longest * contents.bytes as f64 };
        Some(self.cost(Topic::Needless(sign), &test, (misses.min(MOST).max(once) + cached).min(1.0)))
    }

    /// The finding, and whether the loader keeps up once the skipping is over.
    pub(super) fn skipping(&self) -> Option<(Finding, bool)> {
        let arrivals = self.arrivals();
        // The trainer's own time after each batch.
        let own =
            |pair: &[&Step]| (length(&(pair[0].span.start..pair[1].span.start)) - pair[0].waited).max(0.0);
        let gaps: Vec<_> = arrivals.windows(2).map(|pair| own(pair) / pair[0].batches as f64).collect();
        let mean = |gaps: &[f64]| ratio(gaps.iter().sum(), gaps.len() as f64);
        // Training begins where the sum of those times is furthest behind its mean course.
        let usual = mean(&gaps);
        let behind = gaps.iter().scan(0.0, |sum, gap| {
            *sum += MOST * usual - gap;
            Some(*sum)
        });
        let start = 1 + behind.enumerate().max_by(|a, b| a.1.total_cmp(&b.1))?.0;
        let ((before, after), span) =
            (gaps.split_at(start), arrivals[0].span.end..arrivals[start].span.start);
        let (step, batches) = (mean(after), arrivals[..start].iter().map(|step| step.batches).sum::<u64>());
        // A loop that accumulates gradients may take several batches before each step.
        let together = after.split(|gap| *gap >= MOST * step).map(<[f64]>::len).max()? + 1;
        let is_skipping = batches >= SKIPPED.max(FAR_MORE as u64 * together as u64)
            && after.iter().filter(|gap| **gap >= MOST * step).count() >= RECURRING
            && median(before.to_vec())? <= NO_STEP * step
            && mean(before) <= step / FAR_MORE
            // A whole pass without steps is made for its data, as for their mean.
            && arrivals[start - 1].epoch == arrivals[start].epoch
            && !self.may_have_stepped(&span);
        is_skipping.then_some(())?;
        let (seconds, run) = (length(&span), self.diagnosis.trainers[0].times.run_seconds);
        let sign = Topic::Needless(Needless::Skipping { batches, seconds });
        let finding = self.worth(sign, ratio(seconds, run), ratio(run, run - seconds).max(1.0));
        let waited: f64 = arrivals[start + 1..].iter().map(|step| step.lost).sum();
        let site = self.asking_line().or(finding.site.clone());
        Some((Finding { site, ..finding }, waited < STARVED * (run - seconds)))
    }

    /// Whether the model may have run during `span`. Steps that are only queued take the trainer no time either, until
    /// the queue is full.
    fn may_have_stepped(&self, span: &Range<u64>) -> bool {
        let Trainer { timeline, gpu, .. } = &self.diagnosis.trainers[0];
        // The updates in a CUDA graph are not marked, but those that warm it up are.
        if timeline.updates.iter().any(|(time, _)| timeline.run.contains(time)) {
            return timeline.updates.iter().any(|(time, _)| span.contains(time));
        }
        let worked = match gpu {
            Some(gpu) => gpu.most_busy(self.profile, span),
            None => ratio(timeline.device_work(span), length(span)),
        };
        worked >= NOTABLE
    }

    /// The line at which the trainer spends the most time on getting batches.
    fn asking_line(&self) -> Option<Site> {
        let line = |entry: &Entry| self.attribution.users_frame(self.attribution.asking_part(entry.stack?)?);
        let asks = self.loader.usage.select(|entry| entry.slot != Slot::Step);
        most(asks.filter_map(|(entry, time)| Some((line(entry)?, time))))
            .map(|frame| Site::of(self.profile, frame))
    }

    /// The class of the innermost frame of `stack` that passes `test`.
    fn class_of(&self, stack: StackId, test: impl Fn(FrameId) -> bool) -> Option<&str> {
        let class = self.profile.frames[self.profile.walk(stack).find(|frame| test(*frame))?].receiver?;
        Some(&self.profile.classes[class].name)
    }
}

impl Search<'_> {
    /// A costly transform that draws nothing, but whose results cannot be kept since a random one comes first.
    pub(super) fn fixed_after_random(&mut self) -> Option<()> {
        let (case, usage, attribution) = (self.case, &self.case.loader.usage, self.case.attribution);
        let of_row = |entry: &Entry, test: &dyn Fn(FrameId) -> bool| {
            let is_rows = |frame: FrameId| {
                let class =
                    case.profile.frames[frame].receiver.map(|class| &case.profile.classes[class].name);
                test(frame)
                    && class.is_some_and(|class| case.row_name(entry).split('[').next() == Some(class))
            };
            case.class_of(entry.python_stack()?, is_rows)
        };
        let open = || usage.select(|entry| self.is_open(entry) && case.makes(entry));
        let is_fixed = |entry: &Entry| {
            of_row(entry, &|frame| attribution.frame_is(frame, Traits::FIXED)).is_some()
                && of_row(entry, &|frame| attribution.frame_is(frame, Traits::RANDOM)).is_none()
        };
        let row = most(open().filter(|(entry, _)| is_fixed(entry)).map(|(entry, time)| (entry.row, time)))?;
        let costly =
            most(open().filter_map(|(entry, time)| {
                Some((entry.python_stack().filter(|_| entry.row == row)?, time))
            }))?;
        let mut earlier = BTreeMap::new();
        for (entry, time) in usage.select(|entry| entry.slot == Slot::Make && entry.row != row) {
            let Some(stack) = entry.python_stack().filter(|&stack| case.precedes(stack, costly)) else {
                continue;
            };
            // On whole items, a transform that now follows a crop would give other results, and at a higher cost.
            case.profile
                .walk(stack)
                .all(|frame| !attribution.frame_is(frame, Traits::SHRINKS))
                .then_some(())?;
            *earlier
                .entry(of_row(entry, &|frame| attribution.frame_is(frame, Traits::RANDOM)))
                .or_insert(0.0) += time;
        }
        let random = most(earlier.into_iter().filter_map(|(class, time)| Some((class?.to_owned(), time))));
        let cached =
            case.profile.walk(costly).filter(|frame| attribution.frame_is(*frame, Traits::CACHE)).count()
                == 1;
        (cached || (random.is_some() && case.loader.times.epochs > 1)).then_some(())?;
        let sign = Needless::FixedAfterRandom { fixed: attribution.rows[row].name.clone(), random, cached };
        let test = |entry: &Entry| case.makes(entry) && entry.row == row;
        self.check(&test, DOMINANT * self.work, A_TENTH, &|_| Topic::Needless(sign.clone()));
        Some(())
    }
}
