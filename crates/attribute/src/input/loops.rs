//! Finds the loops among one thread's lines, and when they ran.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use feedscope_profile::FunctionId;

use super::lines::{Call, Lines, ModelLines};
use super::tree::{LineId, hull};
use crate::Traits;
use crate::thresholds::{LOOP_SHARE, OFTEN};

impl Lines<'_> {
    /// Only lines that do nothing else tell, since an outer one may prepare the data first.
    pub(super) fn start_of_training(&self) -> u64 {
        let inner = self
            .times
            .values()
            .filter(|time| time.total > 0.0 && time.layers.max(time.training) == time.total);
        inner.map(|time| time.span.start).min().unwrap_or(0)
    }

    /// The lines that call a library's loop over a known loader. Where its step runs no known framework, most of their
    /// time may be in that loader, and yet they ask for no batch themselves.
    pub(super) fn around_loops(&self) -> BTreeSet<LineId> {
        let callers = |id: LineId| self.tree.outwards(id).skip(1);
        let is_in_a_loader = |id: LineId| {
            self.tree.outwards(id).any(|line| self.tags.frames[self.tree.line(line).frame].phase.is_some())
                || callers(id).any(|caller| self.times[&caller].resuming > 0.0)
        };
        let asks = self
            .times
            .iter()
            .filter(|(id, time)| time.ruled > 0.0 && time.visits >= OFTEN && !is_in_a_loader(**id));
        asks.flat_map(|(&id, _)| callers(id)).filter(|caller| self.times[caller].visits < OFTEN).collect()
    }

    /// The time in which `id` and the lines that follow it ran, if any does. A line that follows it only once,
    /// and not the first time, comes after the loop.
    pub(super) fn loop_span(&self, id: LineId) -> Option<Range<u64>> {
        let mut followers = BTreeMap::<LineId, (u64, u64)>::new();
        let leaves = |from, to| {
            from >= Some(id) && self.is_under(from, Some(id)) && !self.is_under(Some(to), Some(id))
        };
        for (&(from, to), &(count, first)) in self.moves.iter().filter(|((from, to), _)| leaves(*from, *to)) {
            let Some(line) = self.tree.entered(from, to).last() else { continue };
            let follower = followers.entry(line).or_insert((0, first));
            *follower = (follower.0 + count, follower.1.min(first));
        }
        let earliest = followers.values().map(|(_, first)| *first).min()?;
        let body = followers.iter().filter(|(_, (count, first))| *count > 1 || *first == earliest);
        Some(body.fold(self.times[&id].span.clone(), |span, (line, _)| hull(&span, &self.times[line].span)))
    }

    /// Of nested loops this is the outer one, since it has more time. A library's counts if it runs the model, and the
    /// user has none.
    pub(super) fn longest_loop(&self, models: &BTreeMap<Call, ModelLines>) -> Option<FunctionId> {
        let is_frameworks = |id| {
            self.tags.frames[self.tree.line(id).frame].traits.contains(Traits::TENSORS) && !self.is_users(id)
        };
        let mut calls = BTreeMap::<Call, f64>::new();
        for (&id, time) in self.times.iter().filter(|(id, time)| time.visits >= OFTEN && !is_frameworks(**id))
        {
            *calls.entry(self.call(id)).or_default() += time.total;
        }
        let is_users = |call: &Call| self.tags.users[call.1];
        calls.retain(|call, time| {
            *time >= LOOP_SHARE * self.seen.total && (is_users(call) || models.contains_key(call))
        });
        let longest = calls
            .into_iter()
            .rev()
            .max_by(|a, b| is_users(&a.0).cmp(&is_users(&b.0)).then(a.1.total_cmp(&b.1)));
        longest.map(|((_, function), _)| function)
    }
}
