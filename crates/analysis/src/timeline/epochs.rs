//! Cuts a trainer's steps into epochs and turns, and finds the run: the time in which it trains or evaluates.

use std::collections::BTreeMap;
use std::ops::Range;

use feedscope_attribute::{Attribution, Purpose, RowId};

use super::{Call, Epoch, Evidence, NO_TURN, Source, Stretch, Timeline};
use crate::thresholds::{FEW, PEEK, SHORTEST_RUN, SHORTEST_STALL, STALL_STEPS, UNREAD, WARM_UP};
use crate::{common, covered, hull, length, overlap, ratio, sum};

impl Timeline {
    /// Gives nothing if no loader ever gave a batch. `window` is the selected time.
    pub(crate) fn cut_into_epochs(&mut self, window: &Range<u64>) -> Option<()> {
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
        let mut kept = self.feeding_the_model(&epochs);
        // A pass that would be left out is judged if nothing else was selected.
        let is_selected = |(_, epoch): &(usize, Epoch)| !common(&epoch.steady, window).is_empty();
        if !epochs[kept.clone()].iter().any(is_selected) && epochs.iter().any(is_selected) {
            kept = 0..epochs.len();
        }
        self.run = epochs[kept.clone()]
            .iter()
            .map(|(_, epoch)| epoch.steady.clone())
            .reduce(|all, one| hull(&all, &one))?;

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
    fn signs_of_the_model(&self) -> Vec<u64> {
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
    fn feeding_the_model(&self, epochs: &[(usize, Epoch)]) -> Range<usize> {
        let signs = self.signs_of_the_model();
        let signs_in = |epoch: &Epoch| {
            signs.partition_point(|&time| time <= epoch.steady.end)
                - signs.partition_point(|&time| time < epoch.steady.start)
        };
        let fed = || epochs.iter().map(|(_, epoch)| epoch).filter(|epoch| signs_in(epoch) > 0);
        let per_batch =
            ratio(fed().map(signs_in).sum::<usize>() as f64, sum(fed().map(|epoch| epoch.batches)) as f64);
        let longest = epochs.iter().map(|(_, epoch)| epoch.batches).max().unwrap_or(0);
        let is_kept = |(loader, epoch): &(usize, Epoch)| {
            let is_counted = self.loaders[*loader].is_counted;
            let is_peek =
                (1..=PEEK).contains(&epoch.batches) && !epoch.drained && longest > PEEK && is_counted;
            let is_last = epochs.last().is_some_and(|(_, last)| last == epoch);
            // Too few signs may have been due for their absence to mean anything.
            let is_idle = signs_in(epoch) == 0 && per_batch * (epoch.batches as f64 - 1.0) >= FEW as f64;
            // A job that stops after so many steps cuts its last epoch short.
            let cut_short = is_last && epochs.iter().filter(|(other, _)| other == loader).nth(1).is_some();
            (cut_short || !is_peek) && !is_idle
        };
        let first = epochs.iter().position(is_kept).unwrap_or(0);
        first..epochs.iter().rposition(is_kept).map_or(epochs.len(), |last| last + 1)
    }

    /// Says which loaders alternate from one batch to the next, and when the trainer went from one turn to another.
    fn find_turns(&mut self) {
        let counted = || self.steps.iter().filter(|step| step.call == Call::Batch && step.batches > 0);
        let (mut asks, mut switches) = (vec![0_usize; self.loaders.len()], BTreeMap::<_, usize>::new());
        counted().for_each(|step| asks[step.loader] += 1);
        for (one, other) in counted().zip(counted().skip(1)).filter(|(one, other)| one.loader != other.loader)
        {
            *switches.entry((one.loader.min(other.loader), one.loader.max(other.loader))).or_default() += 1;
        }
        (0..).zip(&mut self.loaders).for_each(|(index, loader)| loader.turn = index);
        for ((one, other), count) in switches {
            // Going from one loader's epoch to the other's and back is no alternation.
            let epochs = [one, other].map(|loader| self.loaders[loader].epochs.len());
            if count.saturating_sub(2 * epochs[0].min(epochs[1])) >= (asks[one].min(asks[other]) / 2).max(FEW)
            {
                self.loaders[other].turn = self.loaders[one].turn;
            }
        }
        // Counts tell loaders apart by their addresses, which Python reuses. So one that is built anew for each epoch
        // may appear as several, of which none has all the batches of its turn.
        let in_use = |loader: &Source| loader.epochs.iter().map(|epoch| length(&epoch.steady)).sum::<f64>();
        for turn in 0..self.loaders.len() {
            let sharing = || self.loaders.iter().filter(|loader| loader.turn == turn);
            let epochs = sharing().flat_map(|loader| &loader.epochs).map(|epoch| (epoch.steady.clone(), 1.0));
            let is_whole = sharing().map(in_use).fold(0.0, f64::max) >= (1.0 - UNREAD) * covered(epochs);
            let counted = self.loaders.iter_mut().filter(|loader| loader.evidence == Evidence::Counted);
            counted.filter(|loader| loader.turn == turn).for_each(|loader| loader.is_counted &= is_whole);
        }
        let mut turns = Vec::<(u64, usize)>::new();
        // Something else than the loader counts at moments of its own.
        for (at, step) in
            self.steps.iter().enumerate().filter(|(_, step)| step.call != Call::Part || step.waited > 0.0)
        {
            let (since, turn) = turns.last().map_or((0, None), |&(since, turn)| (since, Some(turn)));
            // A loader's old iterator may be dropped in another's turn.
            let is_stray = step.call == Call::End && step.is_sampled();
            if turn != Some(self.loaders[step.loader].turn) && !is_stray {
                // From the model's last work until another loader is first started, the job only sets that one up.
                let is_new = turns.iter().all(|(_, turn)| *turn != self.loaders[step.loader].turn);
                let is_started = self.loaders[step.loader].epochs.first().is_some_and(|epoch| epoch.started);
                if is_new && is_started && turn.is_some() {
                    let asked = self.steps[..at].iter().rfind(|step| step.call != Call::Part);
                    let asked = asked.map_or(0, |step| step.span.end).max(since);
                    turns.extend(
                        self.last_work(asked..step.span.start.max(since)).map(|time| (time, NO_TURN)),
                    );
                }
                turns.push((turn.map_or(0, |_| step.span.start.max(since)), self.loaders[step.loader].turn));
            }
        }
        self.turns = turns;
    }

    /// When the model's longest rest within `span` began, if the model has run by its end. Later work may be the
    /// step on a batch whose coming was not seen.
    fn last_work(&self, span: Range<u64>) -> Option<u64> {
        let earlier = self.own[..self.own.partition_point(|slice| slice.span.end <= span.end)].iter().rev();
        let mut worked = earlier.filter(|slice| slice.is_seen && slice.label.row == RowId::MODEL).peekable();
        worked.peek()?;
        let within = worked.map(|slice| slice.span.end).take_while(|end| *end > span.start);
        let times: Vec<_> = [span.end].into_iter().chain(within).chain([span.start.min(span.end)]).collect();
        times.windows(2).max_by_key(|pair| pair[0] - pair[1]).map(|pair| pair[1])
    }

    /// A moment in the first step, if that stands out among the steps as a stall does among waits. Libraries then load
    /// their code and try out kernels, which no stack shows.
    fn slow_first_step(&self, arrivals: &[u64]) -> Option<u64> {
        let &[first, second, ..] = arrivals else { return None };
        let own = |part: &Stretch| ratio(part.run_seconds - part.lost_seconds, part.batches as f64);
        let parts = self.between(&[first, second, self.run.end]);
        let is_slow = own(&parts[0]) > SHORTEST_STALL + STALL_STEPS * own(&parts[1]);
        (is_slow && parts[1].batches >= FEW as i64).then(|| first.midpoint(second))
    }

    /// Starts the run after those of its first steps in which the model was built, compiled or warmed up.
    pub(super) fn leave_out_compiling(&mut self, attribution: &Attribution) {
        let is_counted = self.steps.iter().any(|step| step.call == Call::Batch && step.batches > 0);
        let mut arrivals: Vec<_> = if is_counted {
            self.steps.iter().filter(|step| step.batches > 0).map(|step| step.span.end).collect()
        } else {
            // A batch has come when the trainer is next seen to do something else than ask for it.
            let seen = self.own.iter().filter(|slice| slice.is_seen);
            let ends = seen.clone().zip(seen.skip(1)).filter(|(slice, next)| slice.asks() && !next.asks());
            ends.map(|(slice, _)| slice.span.end).collect()
        };
        arrivals.retain(|arrival| *arrival >= self.run.start);
        arrivals.truncate(WARM_UP + 1);
        let early =
            self.own.iter().take_while(|slice| arrivals.last().is_some_and(|last| slice.time() < *last));
        let compiled = early
            .filter(|slice| slice.is_seen && attribution.is_compiling(slice.stack))
            .map(|slice| slice.time())
            .max();
        // A job may take its first batch before it builds its model, as a prefetcher does.
        let built = self.signs_of_the_model().first().copied().filter(|first| {
            length(&(self.run.start..*first)) > SHORTEST_RUN
                && arrivals.last().is_some_and(|last| first < last)
        });
        let compiled = compiled.max(built).max(self.slow_first_step(&arrivals));
        if let Some(&start) =
            arrivals.iter().find(|&&arrival| Some(arrival) > compiled && compiled > Some(self.run.start))
        {
            self.run.start = if start < self.run.end { start } else { self.run.start };
        }
    }

    /// A loader is for training if weights are updated in its turn, and for evaluation if they are only in another's.
    /// Where they never are, the names of the functions that use it may tell.
    pub(super) fn find_purposes(&mut self, attribution: &Attribution) {
        let mut signs = BTreeMap::<(usize, Option<Purpose>), f64>::new();
        let sampled = self
            .own
            .iter()
            .filter(|slice| slice.is_seen && (slice.activity.is_runnable() || slice.is_long_wait()));
        let sampled = sampled.map(|slice| (slice.time(), attribution.purpose(slice.stack)));
        for (time, purpose) in
            sampled.chain(self.updates.iter().map(|(time, _)| (*time, Some(Purpose::Training))))
        {
            if let Some(turn) = self.turn_at(time).filter(|_| self.extent.contains(&time)) {
                *signs.entry((turn, purpose)).or_default() += 1.0;
            }
        }
        let of = |turn, purpose| signs.get(&(turn, purpose)).copied().unwrap_or(0.0);
        let is_named = |turn| of(turn, Some(Purpose::Evaluation)) > of(turn, None);
        let trains = signs.keys().any(|(_, purpose)| *purpose == Some(Purpose::Training));
        // A name that several loaders share tells none from another.
        let names_tell =
            self.turns.len() == 1 || !self.turns.iter().all(|(_, turn)| *turn == NO_TURN || is_named(*turn));
        for loader in &mut self.loaders {
            let [training, evaluation] =
                [Purpose::Training, Purpose::Evaluation].map(|purpose| of(loader.turn, Some(purpose)));
            // Where only samples tell turns apart, a few fall into the wrong one.
            loader.purpose =
                match training > 0.0 && (loader.evidence == Evidence::Marked || training >= evaluation) {
                    true => Some(Purpose::Training),
                    false => (trains || (names_tell && is_named(loader.turn))).then_some(Purpose::Evaluation),
                };
        }
    }
}
