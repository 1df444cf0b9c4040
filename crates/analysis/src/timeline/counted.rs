//! Steps from the counts that were read from a loader's iterators, from outside the job.

use std::collections::BTreeMap;

use feedscope_attribute::{Attribution, Purpose, RowId};
use feedscope_profile::keys::number;
use feedscope_profile::{Mark, MarkKind, Profile, ThreadId};

use super::sampled::{Instances, site_of};
use super::{Call, Evidence, Settings, Slice, Source, Step, Timeline, marked};
use crate::thresholds::{FIRST_STEPS, MOST, PEEK, QUEUE_FILLING, READS_IN_AN_EPOCH, SELDOM_READ, UNREAD};
use crate::{Subject, heaviest, length, ratio, sum};

/// One iterator of a loader.
#[derive(Debug, Clone, Default)]
pub(super) struct Iterator {
    /// The thread that used it.
    pub thread: ThreadId,
    /// Its loader's number in its process.
    instance: u16,
    settings: Settings,
    /// When its count of batches was seen to change, and to what. It falls back at a new epoch.
    counts: Vec<(u64, i64)>,
    /// Likewise, the batches that workers have been asked for and that are still to come.
    outstanding: Vec<(u64, i64)>,
    active_workers: Vec<(u64, i64)>,
    worker_pids: Vec<u32>,
}

/// Every iterator of which a number was read, in the order of their first counts.
pub(super) fn iterators(profile: &Profile) -> Vec<Iterator> {
    let mut all = profile.objects.map(|object| {
        (
            Iterator { thread: object.thread, instance: object.instance, ..Iterator::default() },
            BTreeMap::new(),
        )
    });
    for reading in &profile.readings {
        let ((iterator, numbers), value) = (&mut all[reading.object], reading.value);
        match profile.names[reading.name].as_str() {
            number::BATCHES => iterator.counts.push((reading.time, value.max(0))),
            number::OUTSTANDING => iterator.outstanding.push((reading.time, value)),
            number::ACTIVE_WORKERS => iterator.active_workers.push((reading.time, value)),
            number::WORKER_PID => iterator.worker_pids.extend(u32::try_from(value)),
            name => _ = numbers.insert(name.to_owned(), value),
        }
    }
    let all = all.values().zip(profile.objects.values()).map(|((iterator, numbers), object)| {
        let mut iterator = Iterator { settings: Settings::new(numbers, &object.texts), ..iterator.clone() };
        iterator.counts.sort_by_key(|(time, _)| *time);
        iterator
    });
    let mut all: Vec<_> =
        all.filter(|one| !one.counts.is_empty() || one.settings.batch_size.is_some()).collect();
    all.sort_by_key(|iterator| iterator.counts.first().map(|(time, _)| *time));
    all
}

impl Iterator {
    /// Its steps, as those of `loader`, with its epochs numbered from `epoch` on.
    fn steps(&self, loader: usize, epoch: &mut usize) -> Vec<Step> {
        let mut steps = Vec::new();
        for pass in self.counts.chunk_by(|before, after| after.1 >= before.1) {
            let step = |call, time, batches| Step {
                loader,
                epoch: *epoch,
                call,
                span: time..time,
                batches,
                ..Step::default()
            };
            // The very first count may have been found in mid-epoch.
            steps.extend((*epoch > 0 || pass[0].1 <= 1).then(|| step(Call::Start, pass[0].0, 0)));
            let mut before = 0;
            for &(time, count) in pass.iter().filter(|(_, count)| *count > 0) {
                steps.push(step(Call::Batch, time, count.abs_diff(std::mem::replace(&mut before, count))));
            }
            // All of an iterator's numbers are read together.
            let last = pass[pass.len() - 1].0;
            let left = self.outstanding[..self.outstanding.partition_point(|(time, _)| *time <= last)].last();
            steps.extend(left.filter(|(_, left)| *left == 0).map(|_| step(Call::End, last, 0)));
            *epoch += 1;
        }
        steps
    }
}

/// Whether one loader's `steps` have nearly all its batches. A count that rises makes up for a missed value at its
/// next read, but one that falls back at a new epoch does not, and a short epoch may pass between two reads.
fn are_complete(steps: &[&Step]) -> bool {
    let epochs: Vec<_> = steps.chunk_by(|one, other| one.epoch == other.epoch).collect();
    let reads = steps.iter().filter(|step| step.batches > 0).count() as f64;
    let batches = sum(steps.iter().map(|step| step.batches)) as f64;
    let open =
        epochs.iter().rev().skip(1).filter(|steps| steps.iter().all(|step| step.call != Call::End)).count();
    let unread = open as f64 * (ratio(batches, reads) - 1.0);
    reads > 0.0
        && (epochs.len() == 1
            || (reads >= READS_IN_AN_EPOCH * epochs.len() as f64 && unread <= UNREAD * batches))
}

/// Whether most of one loader's batches had come before its count was first read.
fn is_found_late(steps: &[&Step]) -> bool {
    let batches = || steps.iter().map(|step| step.batches).filter(|batches| *batches > 0);
    batches().next().is_some_and(|first| first > 1 && first as f64 > MOST * sum(batches()) as f64)
}

/// The index of the first count of an epoch that is more than a look at a batch, and that epoch's batches.
fn first_read(steps: &[Step]) -> Option<(usize, f64)> {
    let mut totals = BTreeMap::<_, f64>::new();
    for step in steps {
        *totals.entry((step.loader, step.epoch)).or_default() += step.batches as f64;
    }
    let reads = steps.iter().enumerate().filter(|(_, step)| step.batches > 0);
    reads.map(|(at, step)| (at, totals[&(step.loader, step.epoch)])).find(|(_, total)| *total > PEEK as f64)
}

impl Timeline {
    /// Adds the loaders whose counts the trainer itself raised.
    pub(super) fn add_counts(&mut self, subject: Subject, iterators: &[Iterator]) -> Instances {
        let own = || {
            iterators
                .iter()
                .filter(|one| one.thread == self.thread && one.counts.iter().any(|(_, count)| *count > 0))
        };
        let mut lives = BTreeMap::new();
        for iterator in own() {
            let (first, last) = (iterator.counts[0].0, iterator.counts[iterator.counts.len() - 1].0);
            let (life, _) = lives.entry(iterator.instance).or_insert((first..last, &iterator.settings));
            life.end = life.end.max(last);
        }
        let own: Vec<_> = own().collect();
        let (mut instances, mut ends, mut epochs, mut steps) =
            (Instances::new(), Vec::new(), BTreeMap::new(), Vec::new());
        for iterator in own {
            let loader = *instances.entry(iterator.instance).or_insert_with(|| {
                let (life, settings) = lives[&iterator.instance].clone();
                let is_asked = |slice: &&Slice| {
                    slice.asks()
                        && subject.attribution.loader_instance(slice.stack) == Some(iterator.instance)
                };
                let asks = || self.own.iter().filter(is_asked);
                let evaluates =
                    |slice: &Slice| subject.attribution.purpose(slice.stack) == Some(Purpose::Evaluation);
                let source = Source {
                    evidence: Evidence::Counted,
                    settings: Some(settings.clone()),
                    site: site_of(subject, asks()),
                    purpose: asks().any(evaluates).then_some(Purpose::Evaluation),
                    ..Source::default()
                };
                self.add_loader(source, life, &mut ends)
            });
            steps.extend(iterator.steps(loader, epochs.entry(loader).or_default()));
        }
        steps.sort_by_key(|step| step.span.end);
        self.reach_back(subject.attribution, &mut steps);
        let last = self.loaders.len().saturating_sub(1);
        for (index, loader) in self.loaders.iter_mut().enumerate() {
            let own: Vec<_> = steps.iter().filter(|step| step.loader == index).collect();
            // A count that stands still while its loader is asked shows that no batch came.
            let stands_still = loader.site.is_some() && own.iter().all(|step| step.batches == 0);
            // If one of a row of loaders was nearly missed, others like it may have been missed altogether.
            loader.is_counted =
                (stands_still || are_complete(&own)) && !((1..last).contains(&index) && is_found_late(&own));
        }
        self.add(steps);
        instances
    }

    /// A trainer that never waits may be far into its first epoch before its iterator is found. This adds the batches
    /// before that, as far as they lie in the recording.
    fn reach_back(&self, attribution: &Attribution, steps: &mut Vec<Step>) -> Option<()> {
        let (at, total) = first_read(steps)?;
        let found = Some(steps[at].clone()).filter(|found| found.batches > 1)?;
        let is_same = |step: &Step| (step.loader, step.epoch) == (found.loader, found.epoch);
        let (read, end) = (found.span.end, steps.iter().rfind(|step| is_same(step))?.span.end);
        let (earlier, later) = (found.batches as f64 - 1.0, total - found.batches as f64);
        let peeked = steps[..at].iter().rfind(|step| !is_same(step)).map(|step| step.span.end);
        let since = self.training_began(attribution, peeked, read);

        // All of them came since then if start-up was recorded, and the model had the time for them. A job that
        // resumes from a checkpoint starts at a high count.
        let starts_up =
            |slice: &Slice| slice.is_seen && slice.label.row == RowId::START_UP && slice.time() <= since;
        let has_all = self.own.iter().any(starts_up)
            && self.in_model(&(since..read)) * later > MOST * earlier * self.in_model(&(read..end));
        let (pace, elapsed) = (ratio((end - read) as f64, later), read.saturating_sub(since) as f64);
        let batches = if has_all { earlier } else { ratio(elapsed, pace).floor().min(earlier) };
        // Where far more time has passed than they need, the model ran on other batches first.
        let took = if has_all && elapsed <= FIRST_STEPS * batches * pace { elapsed } else { batches * pace };
        let start = read - took.min(elapsed) as u64;
        steps[at].batches = batches as u64;
        let starts = steps.iter_mut().filter(|step| is_same(step) && step.call == Call::Start);
        starts.for_each(|step| step.span = start.min(step.span.end)..start.min(step.span.end));
        steps.insert(at, Step { span: start..start, batches: has_all.into(), ..found });
        steps.sort_by_key(|step| step.span.end);
        Some(())
    }

    /// When the first step began that follows any compiling and a look at a batch at `peeked`, if that was before `read`.
    fn training_began(&self, attribution: &Attribution, peeked: Option<u64>, read: u64) -> u64 {
        let before = || self.own.iter().filter(|slice| slice.is_seen && slice.time() < read);
        let compiled = before().rfind(|slice| attribution.is_compiling(slice.stack)).map(Slice::time);
        let first_step = before()
            .find(|slice| slice.label.row == RowId::MODEL && Some(slice.time()) > compiled.max(peeked));
        let loop_start = attribution.loops[self.thread].inputs.iter().map(|input| input.span.start).min();
        first_step.map(|slice| slice.span.start).or(loop_start).unwrap_or(read).max(peeked.unwrap_or(0))
    }

    /// Gives a trainer's only loader the count and the settings of one that feeds it through another thread.
    pub(super) fn borrow_counts(&mut self, subject: Subject, marks: &[&Mark], iterators: &[Iterator]) {
        let [loader] = &mut self.loaders[..] else { return };
        let behind: Vec<_> =
            iterators.iter().filter(|one| one.thread != self.thread && !one.counts.is_empty()).collect();
        let marked = marks.first().map(|mark| marked::source(subject, mark.source));
        // Some libraries keep a batch size and no count.
        let size = iterators.first().map(|first| &first.settings);
        let size =
            size.filter(|first| iterators.iter().all(|other| other.settings.batch_size == first.batch_size));
        let settings = marked.as_ref().and_then(|source| source.settings.as_ref()).or(size);
        if let Some(settings) = settings.filter(|_| loader.evidence == Evidence::Sampled) {
            loader.settings = Some(settings.clone());
            loader.contents = marked.as_ref().and_then(|source| source.contents.clone());
        }
        let arrivals = marks.iter().filter(|mark| mark.kind == MarkKind::Batch);
        if arrivals.clone().all(|mark| mark.source == marks[0].source) {
            loader.passes_behind =
                arrivals.clone().filter(|mark| mark.number == 0).map(|mark| mark.end).collect();
        }
        let mut counts: Vec<_> =
            arrivals.map(|mark| (mark.thread, mark.end, u64::from(mark.calls))).collect();
        if counts.is_empty() {
            let mut epoch = 0;
            let steps: Vec<_> = behind
                .iter()
                .flat_map(|one| one.steps(0, &mut epoch).into_iter().map(|step| (one.thread, step)))
                .collect();
            let read = steps
                .first()
                .zip(steps.last())
                .map_or(0.0, |(first, last)| length(&(first.1.span.end..last.1.span.end)));
            let complete =
                read >= SELDOM_READ && are_complete(&steps.iter().map(|(_, step)| step).collect::<Vec<_>>());
            counts.extend(
                steps
                    .iter()
                    .filter(|_| complete)
                    .map(|(thread, step)| (*thread, step.span.end, step.batches)),
            );
        }
        // Of several such threads, each counts only its part.
        let (Some(first), Some(last)) = (counts.first(), counts.last()) else { return };
        if !loader.is_counted
            && loader.evidence == Evidence::Sampled
            && counts.iter().all(|count| count.0 == first.0)
        {
            (loader.evidence, loader.is_counted) = (Evidence::Counted, true);
            let settled = first.1 + (QUEUE_FILLING * last.1.saturating_sub(first.1) as f64) as u64;
            let later = counts.iter().filter(|(_, time, batches)| *time >= settled && *batches > 0);
            self.add(later.map(|&(_, time, batches)| Step::count(0, time, batches)));
        }
    }

    /// Gives each loader the workers of the iterators that are known to be its own, or that fit no other's settings.
    pub(super) fn add_workers(&mut self, iterators: &[Iterator], instances: &Instances) {
        let is_alike = |one: &Settings, other: &Settings| {
            (one.num_workers, &one.dataset) == (other.num_workers, &other.dataset)
        };
        for iterator in iterators {
            let own = instances.get(&iterator.instance).copied().filter(|_| iterator.thread == self.thread);
            let fits = |at: &usize| {
                self.loaders[*at].settings.as_ref().is_none_or(|own| is_alike(own, &iterator.settings))
            };
            let mut fitting = (0..self.loaders.len()).filter(fits);
            let own = own.or(fitting.next().filter(|_| fitting.next().is_none()));
            own.inspect(|&loader| self.loaders[loader].worker_pids.extend(&iterator.worker_pids));
            // Otherwise its counts rose while its loader was asked.
            let rises = iterator.counts.iter().filter(|(_, count)| *count > 0);
            let asked = rises.filter_map(|(time, _)| Some((self.step_at(*time)?.loader, 1.0)));
            if let Some(loader) = own.or_else(|| Some(heaviest(asked)?.0)) {
                self.loaders[loader].active_workers.extend(&iterator.active_workers);
            }
        }
    }
}
