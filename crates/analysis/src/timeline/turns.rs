//! Says when each of a trainer's loaders had its turn, and what for.

use std::collections::BTreeMap;
use std::ops::Range;

use feedscope_attribute::{Attribution, Purpose, RowId};

use super::{Call, Evidence, NO_TURN, Step, Timeline};
use crate::thresholds::{FEW, LARGE, PACE_BATCHES, UNREAD};
use crate::{covered, heaviest, length, ratio, sum};

impl Timeline {
    /// Says which loaders alternate from one batch to the next, and when the trainer went from one turn to another.
    pub(super) fn find_turns(&mut self) {
        let is_ask = |step: &&Step| match self.loaders[step.loader].evidence {
            Evidence::Sampled => step.call == Call::Part && step.waited > 0.0,
            _ => step.call == Call::Batch && step.batches > 0,
        };
        let counted = || self.steps.iter().filter(is_ask);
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
                if is_new && is_started && turn.is_some() && !self.goes_on_training(step.loader, since) {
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
        (0..self.loaders.len()).for_each(|turn| self.share_turn(turn));
    }

    /// Whether weights are updated both in the turn that began at `since` and in the first epoch of `loader`, which
    /// follows it. A job that makes a loader for each shard of its data is like that.
    fn goes_on_training(&self, loader: usize, since: u64) -> bool {
        let first_after = |time| self.updates.get(self.updates.partition_point(|update| update.0 < time));
        let is_updated =
            |span: Range<u64>| first_after(span.start).is_some_and(|update| span.contains(&update.0));
        let first = self.loaders[loader].epochs.first().map_or(0..0, |epoch| epoch.steady.clone());
        is_updated(since..first.start) && is_updated(first)
    }

    /// Says whether the loaders of one `turn` feed the same steps, as with `zip`, or each its own, as tasks do.
    fn share_turn(&mut self, turn: usize) {
        let sharing: Vec<_> =
            (0..self.loaders.len()).filter(|&index| self.loaders[index].turn == turn).collect();
        if sharing.len() < 2 {
            return;
        }
        let epochs = |index: usize| self.loaders[index].epochs.iter();
        let batches = |index: usize| sum(epochs(index).map(|epoch| epoch.batches)) as f64;
        let Some((leader, most)) = heaviest(sharing.iter().map(|&index| (index, batches(index)))) else {
            return;
        };
        let all: f64 = sharing.iter().map(|&index| batches(index)).sum();
        let updates = self.updates.iter().filter(|(time, _)| self.turn_at(*time) == Some(turn));
        let updates = sum(updates.map(|(_, count)| *count)) as f64;
        let is_near = |count: f64, other: f64| (count - other).abs() <= (UNREAD * other).max(FEW as f64);
        let are_paired = is_near(all / sharing.len() as f64, most)
            && !is_near(updates, all)
            && sharing.iter().all(|&index| self.keep_pace(leader, index));
        let together = are_paired || is_near(updates, most);
        // Counts tell loaders apart by their addresses, which Python reuses. So one that is built anew for each epoch
        // may appear as several, of which none has all the batches of its turn.
        let in_use =
            covered(sharing.iter().flat_map(|&index| epochs(index)).map(|epoch| (epoch.steady.clone(), 1.0)));
        let is_whole =
            epochs(leader).map(|epoch| length(&epoch.steady)).sum::<f64>() >= (1.0 - UNREAD) * in_use;
        for index in sharing {
            let loader = &mut self.loaders[index];
            loader.joins = together && index != leader;
            loader.is_counted &= is_whole || loader.evidence != Evidence::Counted;
        }
    }

    /// Whether two loaders mostly give as many batches as each other. Loaders that are drawn at random do so only in sum.
    fn keep_pace(&self, leader: usize, other: usize) -> bool {
        let (mut counts, mut alike) = ([0_u64; 2], Vec::new());
        for step in &self.steps {
            for (count, _) in
                counts.iter_mut().zip([leader, other]).filter(|(_, loader)| *loader == step.loader)
            {
                *count = count.saturating_add(step.batches);
            }
            // Counts that were read together stand side by side, so a stretch is judged when the second has come.
            if counts[0].min(counts[1]) >= PACE_BATCHES {
                alike.push(counts[0].abs_diff(counts[1]) <= 1);
                counts = [0; 2];
            }
        }
        ratio(alike.iter().filter(|is_alike| !**is_alike).count() as f64, alike.len() as f64) <= LARGE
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
