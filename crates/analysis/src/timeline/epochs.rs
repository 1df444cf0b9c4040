//! Cuts a trainer's steps into epochs, and finds the run: the time in which it trains or evaluates.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use feedscope_attribute::{Attribution, Purpose, RowId, Traits};

use super::{Call, Epoch, Evidence, NO_TURN, Timeline};
use crate::thresholds::{FEW, OFTEN_SEEN, PEEK, SHORTEST_RUN, SHORTEST_STALL, SKIPPED, STALL_STEPS, WARM_UP};
use crate::{Subject, common, length, overlap, ratio, sum, whole};

impl Timeline {
    /// Gives nothing if no loader ever gave a batch.
    pub(super) fn cut_into_epochs(&mut self, Subject { attribution, window, .. }: Subject) -> Option<()> {
        let mut found = BTreeMap::<(usize, usize), (Epoch, bool)>::new();
        for step in self.steps.iter().filter(|step| step.call != Call::Part) {
            let (epoch, has_batch) = found.entry((step.loader, step.epoch)).or_default();
            epoch.started |= step.call == Call::Start;
            epoch.drained |= step.call == Call::End;
            if step.call == Call::Batch {
                epoch.steady = if *has_batch { epoch.steady.start } else { step.span.end }..step.span.end;
                (epoch.batches, *has_batch) = (epoch.batches.saturating_add(step.batches), true);
            }
        }
        let found = found.into_iter().filter(|(_, (_, has_batch))| *has_batch);
        let mut epochs: Vec<_> = found.map(|((loader, _), (epoch, _))| (loader, epoch)).collect();
        epochs.sort_by_key(|(_, epoch)| epoch.steady.start);
        let mut kept = self.feeding_the_model(attribution, &epochs);
        // A pass that would be left out is judged if nothing else was selected.
        let is_selected = |(_, epoch): &(usize, Epoch)| !common(&epoch.steady, window).is_empty();
        if !epochs[kept.clone()].iter().any(is_selected) && epochs.iter().any(is_selected) {
            kept = 0..epochs.len();
        }
        self.run = whole(epochs[kept.clone()].iter().map(|(_, epoch)| epoch.steady.clone()))?;

        let since = epochs[..kept.start]
            .iter()
            .map(|(_, epoch)| epoch.steady.end)
            .max()
            .filter(|end| *end < self.run.start);
        let until = epochs.get(kept.end).map_or(u64::MAX, |(_, epoch)| epoch.steady.start);
        for (loader, epoch) in epochs.drain(kept) {
            // A second iterator may be used in the middle of an epoch, as when a job logs a batch.
            let epochs = &mut self.loaders[loader].epochs;
            let start = epochs.last().map_or(0, |last| last.steady.end).max(epoch.steady.start);
            epochs.push(Epoch { steady: start..epoch.steady.end.max(start), ..epoch });
        }
        let (loaders, run) = (&self.loaders, &self.run);
        self.steps.retain(|step| {
            let before = since.is_some_and(|since| {
                step.span.end <= since || (step.call == Call::End && step.span.end < run.start)
            });
            let after = step.span.end > run.end && (step.span.end >= until || step.call == Call::Start);
            !loaders[step.loader].epochs.is_empty() && !before && !after
        });
        // The step on the last batch is taken to last no longer than the longest before it. Between two loaders, the
        // job may do anything.
        let arrivals = self
            .steps
            .iter()
            .filter(|step| step.call == Call::Batch || step.batches > 0 || step.waited > 0.0);
        let gaps = arrivals
            .clone()
            .zip(arrivals.skip(1))
            .filter(|(step, next)| next.span.end <= run.end && step.loader == next.loader);
        let last_step =
            gaps.map(|(step, next)| next.span.start.saturating_sub(step.span.end)).max().unwrap_or(0);
        let ending = self
            .steps
            .iter()
            .find(|step| step.call == Call::End && step.span.start >= run.end && step.waited > 0.0);
        let end = run.end.saturating_add(last_step).min(ending.map_or(u64::MAX, |step| step.span.start));
        // The line that asks a loader may first build its dataset, which can take minutes.
        let own = self.steps.iter().filter(|step| step.call != Call::Part);
        self.extent = own.map(|step| step.span.start).min()?..end.saturating_add(1);
        self.find_turns();
        let pauses = self.times_of(NO_TURN);
        self.steps.retain(|step| step.call != Call::Part || overlap(&pauses, &step.span) == 0.0);
        Some(())
    }

    /// The times at which the model was seen to run, in order.
    pub(crate) fn signs_of_the_model(&self) -> Vec<u64> {
        let sampled = self
            .own
            .iter()
            .filter(|slice| slice.is_seen && slice.label.row == RowId::MODEL)
            .map(|slice| slice.time());
        let others =
            self.updates.iter().map(|(time, _)| *time).chain(self.device.iter().map(|(time, _)| *time));
        let mut signs: Vec<_> = sampled.chain(others).collect();
        signs.sort_unstable();
        signs
    }

    /// Which of `epochs` are left without those at either end that fed no model: a framework's look at a batch, or a
    /// pass that fills a cache.
    fn feeding_the_model(&self, attribution: &Attribution, epochs: &[(usize, Epoch)]) -> Range<usize> {
        let signs = self.signs_of_the_model();
        // A forward pass alone may be too quick to be sampled. But it has its name, or its loader is used amid
        // the training.
        let named =
            self.own.iter().filter(|slice| attribution.purpose(slice.stack) == Some(Purpose::Evaluation));
        let last_named = named.filter(|slice| slice.is_seen).map(|slice| slice.time()).next_back();
        let signs_in = |epoch: &Epoch| {
            signs.partition_point(|&time| time <= epoch.steady.end)
                - signs.partition_point(|&time| time < epoch.steady.start)
        };
        let fed = || epochs.iter().map(|(_, epoch)| epoch).filter(|epoch| signs_in(epoch) > 0);
        let per_batch =
            ratio(fed().map(signs_in).sum::<usize>() as f64, sum(fed().map(|epoch| epoch.batches)) as f64);
        let first_fed = fed().next().map(|epoch| epoch.steady.start);
        let last_fed = fed().map(|epoch| epoch.steady.end).max().max(last_named);
        let trains = epochs.iter().find(|(_, epoch)| signs_in(epoch) > 0).map(|(loader, _)| *loader);
        let is_amid = |epoch: &Epoch| (first_fed..=last_fed).contains(&Some(epoch.steady.start));
        let amid = epochs.iter().filter(|(loader, epoch)| is_amid(epoch) && Some(*loader) != trains);
        let evaluators: BTreeSet<_> = amid.map(|(loader, _)| *loader).collect();
        let longest = epochs.iter().map(|(_, epoch)| epoch.batches).max().unwrap_or(0);
        let is_kept = |(loader, epoch): &(usize, Epoch)| {
            let is_counted = self.loaders[*loader].is_counted;
            let is_peek =
                (1..=PEEK).contains(&epoch.batches) && !epoch.drained && longest > PEEK && is_counted;
            let is_last = epochs.last().is_some_and(|(_, last)| last == epoch);
            // Too few signs may have been due for their absence to mean anything.
            let evaluates = evaluators.contains(loader) && Some(epoch.steady.start) > first_fed;
            let is_idle =
                !evaluates && signs_in(epoch) == 0 && per_batch * (epoch.batches as f64 - 1.0) >= FEW as f64;
            // A job that stops after so many steps cuts its last epoch short.
            let cut_short = is_last && epochs.iter().filter(|(other, _)| other == loader).nth(1).is_some();
            (cut_short || !is_peek) && !is_idle
        };
        let first = epochs.iter().position(is_kept).unwrap_or(0);
        first..epochs.iter().rposition(is_kept).map_or(epochs.len(), |last| last + 1)
    }

    /// A moment in the first step, if that stands out among the steps as a stall does among waits. Libraries then load
    /// their code and try out kernels, which no stack shows.
    fn slow_first_step(&self, arrivals: &[u64], signs: &[u64]) -> Option<u64> {
        // A prefetcher takes several batches before it gives the first.
        let begins = signs.iter().find(|sign| **sign >= self.run.start);
        let taken = begins.map_or(0, |sign| arrivals.partition_point(|arrival| arrival < sign));
        let is_slow = |at: usize| {
            let &[first, second, ..] = arrivals.get(at..)? else { return None };
            // The first stretch takes all earlier batches.
            let [_, step, rest] = self.between(&[self.run.start, first, second, self.run.end])[..] else {
                return None;
            };
            let stands_out = |in_step: f64, in_rest: f64| {
                ratio(in_step, step.batches as f64)
                    > SHORTEST_STALL + STALL_STEPS * ratio(in_rest, rest.batches as f64)
            };
            // Long work beside the model can hide that the model was slow.
            let is_slow =
                stands_out(step.run_seconds - step.lost_seconds, rest.run_seconds - rest.lost_seconds)
                    || stands_out(self.in_model(&(first..second)), self.in_model(&(second..self.run.end)));
            (is_slow && rest.batches >= FEW as i64).then(|| first.midpoint(second))
        };
        // A count may be read only after the step on its batch has begun.
        let is_exact = self.loaders.iter().all(|loader| loader.evidence == Evidence::Marked);
        (0..=taken.saturating_sub(is_exact.into())).rev().find_map(is_slow)
    }

    /// Starts the run after those of its first steps in which the model was built, compiled or warmed up.
    pub(super) fn leave_out_compiling(&mut self, attribution: &Attribution) {
        let is_counted = self.steps.iter().any(|step| step.call == Call::Batch && step.batches > 0);
        // A batch has come when the trainer is next seen to do something else than ask for it, or a graph returns.
        let seen = self.own.iter().filter(|slice| slice.is_seen);
        let ends = seen.clone().zip(seen.skip(1)).filter(|(slice, next)| {
            (slice.asks() && !next.asks())
                || (slice.is_long_wait() && attribution.is_under(slice.stack, Traits::GRAPH))
        });
        let sampled: Vec<_> = ends.map(|(slice, _)| slice.span.end).collect();
        let mut arrivals: Vec<_> = if is_counted {
            self.steps
                .iter()
                .filter(|step| step.batches > 0 && !step.is_early)
                .map(|step| step.span.end)
                .collect()
        } else {
            sampled.clone()
        };
        arrivals.retain(|arrival| *arrival >= self.run.start);
        arrivals.truncate(SKIPPED as usize);
        let (warm, signs) = (arrivals.iter().take(WARM_UP + 1).next_back(), self.signs_of_the_model());
        let early = self.own.iter().take_while(|slice| warm.is_some_and(|warm| slice.time() < *warm));
        let compiled = early
            .filter(|slice| slice.is_seen && attribution.is_compiling(slice.stack))
            .map(|slice| slice.time())
            .max();
        // A job may take its first batch before it builds its model, as a prefetcher does.
        let built = signs.first().copied().filter(|first| {
            length(&(self.run.start..*first)) > SHORTEST_RUN && warm.is_some_and(|warm| first < warm)
        });
        let compiled = compiled.max(built).max(self.slow_first_step(&arrivals, &signs));
        if let Some(&start) =
            arrivals.iter().find(|&&arrival| Some(arrival) > compiled && compiled > Some(self.run.start))
        {
            self.run.start = if start < self.run.end { start } else { self.run.start };
        }
        // Without marks, the first update shows the end of the first step, unless the trainer got many batches before it.
        if let Some(&(first, _)) = self.updates.first()
            && self.updates.len() >= OFTEN_SEEN
            && self.loaders.iter().all(|loader| loader.evidence != Evidence::Marked)
            && sampled.iter().filter(|end| (self.run.start..first).contains(end)).count() <= WARM_UP
        {
            self.run.start = self.run.start.max(first);
        }
    }
}
