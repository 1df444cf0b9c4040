//! A trainer's progress over time, for charts.

use feedscope_attribute::Purpose;

use super::{Call, Evidence, Stretch, Timeline};

/// The moment at which a batch came.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Arrival {
    /// When.
    pub time: u64,
    /// The seconds lost to input since the batch before.
    pub lost: f64,
    /// What its loader is for.
    pub purpose: Option<Purpose>,
}

impl Timeline {
    /// The time between each of the rising `edges` and the next. Added up, these give the length, the time lost and
    /// the batches that [`Times`](crate::Times) has for the same time.
    pub fn progress(&self, edges: &[u64]) -> Vec<Stretch> {
        let (mut stretches, in_run) = (self.between(edges), self.in_run());
        for (stretch, ends) in stretches.iter_mut().zip(edges.windows(2)) {
            (stretch.run_seconds, stretch.batches) = (in_run(&(ends[0]..ends[1])), 0);
        }
        for step in self.steps.iter().filter(|step| self.delivers(step)) {
            let at = edges.partition_point(|&edge| edge < step.span.end).checked_sub(1);
            if let Some(stretch) = at.and_then(|at| stretches.get_mut(at)) {
                stretch.batches = stretch.batches.saturating_add_unsigned(step.batches);
            }
        }
        stretches
    }

    /// Whether its loaders counted their own batches, so that those of any stretch of time are known.
    pub fn counts_batches(&self) -> bool {
        self.steps.iter().all(|step| {
            self.loaders[step.loader].is_counted && (step.batches == 0 || step.call == Call::Batch)
        })
    }

    /// Every batch of the run, if the probe timed each by itself. A run that ends in a wait, as in a hang, has its end
    /// as one more.
    pub fn arrivals(&self) -> Option<Vec<Arrival>> {
        let (mut arrivals, mut lost) = (Vec::new(), 0.0);
        for step in &self.steps {
            let loader = &self.loaders[step.loader];
            if loader.evidence != Evidence::Marked || step.batches > 1 {
                return None;
            }
            lost += step.lost * step.part_in(&self.run);
            if self.delivers(step) && (self.run.start..=self.run.end).contains(&step.span.end) {
                let lost = std::mem::take(&mut lost);
                arrivals.push(Arrival { time: step.span.end, lost, purpose: loader.purpose });
            }
        }
        if arrivals.last().is_some_and(|last| last.time < self.run.end) {
            arrivals.push(Arrival { time: self.run.end, lost, purpose: None });
        }
        Some(arrivals)
    }

    /// When the first batch of each epoch came, but for the run's first.
    pub fn epoch_starts(&self) -> Vec<u64> {
        let starts = self.loaders.iter().flat_map(|loader| &loader.epochs).map(|epoch| epoch.steady.start);
        starts.filter(|&start| self.run.start < start && start < self.run.end).collect()
    }
}
