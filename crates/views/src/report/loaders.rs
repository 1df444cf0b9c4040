//! The tables of a trainer's loaders, and of the loop in which none could be made out.

use feedscope_analysis::{Evidence, Settings, Site};

use super::Report;
use super::detail::Detail;
use crate::grid::{Grid, Tone, bar};
use crate::units::{duration, percent};
use crate::words::{columns, figure, predictions, verdict};

impl Report {
    /// The loaders of the worst fed trainer.
    pub(crate) fn loaders(&self, limit: usize) -> Option<Detail> {
        let heads = [
            "<Data loader",
            "<for",
            "<at",
            "workers",
            "epochs",
            "batches/s",
            "items/s",
            "lost",
            "<limited by",
        ];
        let (mut grid, mut notes) = (Grid::new(heads), Vec::new());
        let loaders: Vec<_> = self.judgement.loaders.iter().filter(|it| it.leads).take(limit).collect();
        for it in &loaders {
            let times = &it.times;
            let cells = [
                Some(it.name.clone()),
                times.purpose.map(|purpose| verdict::purpose(purpose).into()),
                it.site.as_ref().map(Site::short).filter(|site| *site != it.name),
                Some(times.workers.to_string()),
                // Stacks show the start of an epoch only for some loaders.
                (times.epochs > 1 || times.evidence > Some(Evidence::Sampled))
                    .then(|| times.epochs.to_string()),
                times.batches_per_second.map(figure),
                times.items_per_second.map(figure),
                times.lost_share.map(percent),
                times.limit.map(|limit| predictions::limit(limit).into()),
            ];
            grid.push(Tone::Normal, cells.map(Option::unwrap_or_default));
            let whose = if loaders.len() > 1 { format!("{} has", it.name) } else { "The loader has".into() };
            notes.extend(it.settings.as_ref().and_then(arguments).map(|text| format!("{whose} {text}.")));
        }
        Detail::explained(grid, columns::LOADERS, &notes.join(" "))
    }

    /// The lines of a loop that got no verdict.
    pub(crate) fn undecided(&self, limit: usize) -> Option<Detail> {
        let lines = &self.judgement.no_verdict.as_ref()?.lines;
        let whole: f64 = lines.iter().map(|it| it.seconds).sum();
        let mut longest: Vec<_> = lines.iter().collect();
        longest.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
        longest.truncate(limit);
        longest.sort_by_key(|it| &it.site);
        let mut grid = Grid::new(["<Line of the loop", "wall time", "share", "<"]);
        for it in longest {
            let (site, share) = (it.site.as_ref().map(Site::short).unwrap_or_default(), it.seconds / whole);
            grid.push(Tone::Normal, [site, duration(it.seconds), percent(share), bar(share)]);
        }
        Detail::of(grid)
    }
}

/// The settings as they are typed, less those that are switched off.
pub(super) fn arguments(settings: &Settings) -> Option<String> {
    let number = |name: &str, value: Option<i64>| value.map(|value| format!("{name}={value}"));
    let all = [
        number("batch_size", settings.batch_size),
        number("prefetch_factor", settings.prefetch_factor),
        (settings.pin_memory == Some(true)).then(|| "pin_memory=True".into()),
        (settings.persistent_workers == Some(true)).then(|| "persistent_workers=True".into()),
        (settings.in_order == Some(false)).then(|| "in_order=False".into()),
    ];
    Some(all.into_iter().flatten().collect::<Vec<_>>().join(", ")).filter(|text| !text.is_empty())
}
