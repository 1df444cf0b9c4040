//! Predictions for every combination of a few choices, for a view that cannot solve the model itself.

use std::collections::BTreeMap;

use feedscope_attribute::RowId;

use crate::model::Change;
use crate::usage::{Entry, Slot, Usage};
use crate::{Diagnosis, Limit, Refusal};

const WORKERS: [usize; 9] = [0, 1, 2, 3, 4, 6, 8, 16, 32];
/// Multiples of the present number of cores.
const CORES: [f64; 4] = [1.0, 2.0, 4.0, 8.0];
const MOST_STEPS: usize = 6;

/// What each combination of workers, cores and one cheaper step would do.
#[derive(Debug, Clone, PartialEq)]
pub struct Choices {
    /// Worker counts in rising order, the present one among them.
    pub workers: Vec<usize>,
    /// Numbers of cores. The first is the present one, and is alone and `None` if that is unknown.
    pub cores: Vec<Option<f64>>,
    /// No change at first; then the costliest rows, each with several factors for its cost.
    pub scales: Vec<Option<(RowId, f64)>>,
    /// The speedup and the limit, by scale, then cores, then workers.
    pub outcomes: Vec<(f64, Limit)>,
}

impl Diagnosis {
    /// The choices for the loader that loses the most time. Each outcome is what [`Diagnosis::predict`] gives.
    pub fn choices(&self) -> Result<Choices, Refusal> {
        self.modelled(None)?;
        // Every change goes through the usages, which are far shorter without their stacks.
        let mut brief = self.clone();
        for loader in brief.trainers.iter_mut().flat_map(|trainer| &mut trainer.loaders) {
            let mut sums = BTreeMap::new();
            for (entry, time) in &loader.usage.0 {
                *sums.entry(Entry { stack: None, under: None, ..*entry }).or_insert(0.0) += time;
            }
            loader.usage = Usage(sums.into_iter().collect());
        }
        let loader = brief.loader(None)?;
        let (now, usable) = (loader.times.workers, loader.cpus.usable());
        let mut workers: Vec<_> = WORKERS.into_iter().chain([now]).collect();
        workers.sort_unstable();
        workers.dedup();
        let cores = usable.map_or(vec![None], |usable| CORES.map(|times| Some(times * usable)).to_vec());

        let mut rows = BTreeMap::new();
        let counts =
            |entry: &Entry| entry.is_loading() && entry.slot != Slot::Side && entry.row > RowId::SHUTDOWN;
        loader.usage.select(counts).for_each(|(entry, time)| *rows.entry(entry.row).or_insert(0.0) += time);
        let mut rows: Vec<(RowId, f64)> = rows.into_iter().collect();
        rows.sort_by(|a, b| b.1.total_cmp(&a.1));
        let cheaper = rows
            .iter()
            .take(MOST_STEPS)
            .flat_map(|(row, _)| [0.75, 0.5, 0.25, 0.0].map(|factor| Some((*row, factor))));
        let scales: Vec<_> = [None].into_iter().chain(cheaper).collect();

        let mut outcomes = Vec::new();
        for scale in &scales {
            let cut = |entry: &Entry| {
                scale.filter(|(row, _)| *row == entry.row).map_or(0.0, |(_, factor)| 1.0 - factor)
            };
            for (cores, count) in
                cores.iter().flat_map(|cores| workers.iter().map(move |count| (*cores, *count)))
            {
                let change = Change {
                    loader: loader.index,
                    workers: Some(count).filter(|count| *count != now),
                    cores: cores.filter(|_| cores != usable),
                    cut: scale.map(|_| &cut as &dyn Fn(&Entry) -> f64),
                    ..Change::default()
                };
                let changed = change.apply(loader, &loader.fit.model, 1.0);
                let present = loader.times.limit.filter(|_| changed == loader.fit.model);
                outcomes.push((brief.speedup(&change), present.unwrap_or_else(|| changed.limit(None))));
            }
        }
        Ok(Choices { workers, cores, scales, outcomes })
    }
}
