//! Finds trainers that take several batches in a row and only then step on them, as Hugging Face's Trainer does when it
//! accumulates gradients.
//!
//! Their workers rest during those steps once the queue is full. And a run is fair only if it has whole rounds of both.

use feedscope_profile::{Mark, MarkKind};

use super::{Call, Evidence, Step, Timeline};
use crate::thresholds::{FEW, LARGE, NOTABLE, RECURRING};
use crate::{length, median, sum};

impl Timeline {
    pub(super) fn find_bursts(&mut self, marks: &[Mark]) {
        let passes =
            marks.iter().filter(|mark| matches!(mark.kind, MarkKind::Backward | MarkKind::Optimizer));
        let signs =
            if marks.is_empty() { self.signs_of_the_model() } else { passes.map(|mark| mark.end).collect() };
        // A count may be read a sample or two after the step on its batch has begun.
        let least = if marks.is_empty() { FEW } else { 1 };
        let signs_before = |step: &Step| signs.partition_point(|time| *time < step.span.end);
        let is_arrival = |(_, step): &(usize, &Step)| step.call == Call::Batch && self.delivers(step);
        let arrivals: Vec<_> = self.steps.iter().enumerate().filter(is_arrival).collect();
        let rows: Vec<_> = arrivals
            .chunk_by(|(_, one), (_, other)| {
                one.loader == other.loader && signs_before(other) - signs_before(one) < least
            })
            .collect();
        let gap = |one: &Step, next: &Step| length(&(one.span.end..next.span.start));
        let mut sizes = vec![Vec::new(); self.loaders.len()];
        for pair in rows.windows(2) {
            let (row, last, next) = (pair[0], pair[0][pair[0].len() - 1].1, pair[1][0].1);
            let (batches, after) =
                (sum(row.iter().map(|(_, step)| step.batches)), signs_before(next) - signs_before(last));
            // Not every step is marked or sampled. So the row must have had no time for steps, or far fewer signs.
            let is_burst = match self.loaders[last.loader].evidence {
                Evidence::Marked => {
                    let within: f64 = row.windows(2).map(|two| gap(two[0].1, two[1].1)).sum();
                    after > 0 && batches == row.len() as u64 && within < NOTABLE * gap(last, next)
                }
                _ => {
                    row.len() > 1
                        && ((signs_before(last) - signs_before(row[0].1)) as f64) < LARGE * after as f64
                }
            };
            sizes[last.loader].push(if is_burst { batches as f64 } else { 1.0 });
        }
        let usual = |sizes: Vec<f64>| Some(sizes).filter(|sizes| sizes.len() >= RECURRING).and_then(median);
        let bursts: Vec<_> =
            sizes.into_iter().map(|sizes| usual(sizes).map_or(1, |size| size as usize)).collect();
        let early =
            rows.iter().filter(|row| bursts[row[0].1.loader] > 1).flat_map(|row| &row[..row.len() - 1]);
        for at in early.map(|(at, _)| *at).collect::<Vec<_>>() {
            self.steps[at].is_early = true;
        }
        self.loaders.iter_mut().zip(bursts).for_each(|(loader, burst)| loader.burst = burst);
        let mut arrivals =
            self.steps.iter().filter(|step| step.batches > 0 && step.span.end >= self.run.start);
        if arrivals.clone().next().is_some_and(|first| first.is_early) {
            self.run.start =
                arrivals.find(|step| !step.is_early).map_or(self.run.start, |step| step.span.end);
        }
    }
}
