//! A run's counters over time, so that a window can have its own part of them.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use crate::Run;
use crate::keys::counter;

/// In a shorter window, the system's count of CPU time is too far out of step with the samples to check them by.
const LEAST_CHECKED: u64 = 20_000_000_000;
/// Counters that were noted further apart than this say little about the time between.
const FRESH: u64 = 3_000_000_000;

/// The counters of one run as they stood at some times.
#[derive(Debug, Clone)]
pub struct CounterHistory(VecDeque<(u64, BTreeMap<String, u64>)>);

impl Default for CounterHistory {
    fn default() -> Self {
        Self([(0, BTreeMap::new())].into())
    }
}

impl CounterHistory {
    /// Notes the counters as of the end of `run`, and forgets what no window from `start` on needs.
    pub fn note(&mut self, run: &Run, start: u64) {
        self.0.push_back((run.end, run.counters.clone()));
        while self.0.len() > 2 && self.0[1].0 <= start {
            self.0.pop_front();
        }
    }

    /// The same for just one `window`, which needs only the notes around its ends.
    pub(crate) fn note_for(&mut self, run: &Run, window: &Range<u64>) {
        if self.0.back().is_some_and(|(time, _)| *time <= window.end) {
            self.note(run, window.start);
        }
        if self.0.len() > 4 {
            self.0.remove(2);
        }
    }

    /// The counter `key` at `time`, and whether it was noted near then.
    fn at(&self, key: &str, time: u64) -> (u64, bool) {
        let next = self.0.partition_point(|(noted, _)| *noted <= time).max(1);
        let ((before, old), (after, new)) =
            (&self.0[next - 1], self.0.get(next).unwrap_or(&self.0[next - 1]));
        let [old, new] = [old, new].map(|counters| counters.get(key).copied().unwrap_or(0));
        let span = after.saturating_sub(*before);
        let part = (time.saturating_sub(*before) as f64 / span.max(1) as f64).min(1.0);
        (old.saturating_add((new.saturating_sub(old) as f64 * part) as u64), span <= FRESH)
    }

    /// Makes the counters of `run` count only within `window`.
    pub fn narrow(&self, run: &mut Run, window: &Range<u64>) {
        let (start, end) = (window.start.max(run.start), window.end.min(run.end));
        let is_checked = [start, end].iter().all(|&time| self.at(counter::OS_CPU_NS, time).1);
        if !is_checked || end.saturating_sub(start) < LEAST_CHECKED {
            run.counters.remove(counter::OS_CPU_NS);
        }
        let lasts = |key: &str| [counter::OWN_MEMORY_BYTES, counter::CRASHED].contains(&key);
        for (key, total) in run.counters.iter_mut().filter(|(key, _)| !lasts(key)) {
            *total = self.at(key, end).0.saturating_sub(self.at(key, start).0);
        }
        run.counted = Some(end.saturating_sub(start));
    }
}
