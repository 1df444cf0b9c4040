//! The job's GPUs, as the JSON report and the tables have them.

use feedscope_analysis::{Diagnosis, Split};
use feedscope_profile::Profile;
use serde::Serialize;

use super::Report;
use super::detail::Detail;
use crate::grid::{Grid, Tone};
use crate::units::percent;
use crate::words::share;

#[derive(Debug, Serialize)]
pub(crate) struct Gpu {
    uuid: String,
    name: String,
    rank: Option<u32>,
    busy_share: Option<f64>,
    idle_for_data_share: Option<f64>,
    shared: bool,
    trainer: Option<Split>,
}

pub(super) fn list(profile: &Profile, diagnosis: &Diagnosis) -> Vec<Gpu> {
    let gpu = |it: &feedscope_analysis::Device| Gpu {
        uuid: profile.gpus[it.gpu].uuid.clone(),
        name: profile.gpus[it.gpu].name.clone(),
        rank: it.rank,
        busy_share: it.busy_share,
        idle_for_data_share: it.idle_for_data_share,
        shared: profile.gpus[it.gpu].shared,
        trainer: it.trainer,
    };
    diagnosis.gpus.iter().map(gpu).collect()
}

impl Report {
    /// Each GPU, and beside it the time of its trainer.
    pub(crate) fn gpus(&self, limit: usize) -> Option<Detail> {
        let own = ["<GPU", "rank", "busy", "idle for data"];
        let trainers = ["Trainer: input", "waiting", "launching", "copying", "collectives", "other"];
        let mut grid = Grid::new(own.into_iter().chain(trainers));
        for it in self.judgement.gpus.iter().take(limit) {
            let split = it.trainer.iter().flat_map(|it| {
                let (copying, other) = (it.pageable_copies + it.blocking_copies, it.python + it.other_calls);
                [it.input, it.waiting, it.launching, copying, it.collectives, other]
            });
            let shares = [it.busy_share, it.idle_for_data_share].into_iter().chain(split.map(Some));
            let cells = [Some(it.name.clone()), it.rank.map(|rank| rank.to_string())].into_iter();
            let cells = cells.chain(shares.map(|share| share.map(percent)));
            grid.push(Tone::Normal, cells.map(Option::unwrap_or_default));
        }
        Detail::of(grid)
    }

    /// The least busy GPU in a line, if any has a figure.
    pub fn gpu_line(&self) -> Option<String> {
        let known = || self.judgement.gpus.iter().filter_map(|it| Some((it, it.busy_share?)));
        let (gpu, busy) = known().min_by(|a, b| a.1.total_cmp(&b.1))?;
        let which = match known().count() {
            1 => "GPU".to_owned(),
            count => format!("Least busy of {count} GPUs"),
        };
        let for_data = gpu.idle_for_data_share.map(|idle| format!(", {} idle for data", share(idle)));
        Some(format!("{which}: {} busy{} ({})", share(busy), for_data.unwrap_or_default(), gpu.name))
    }
}
