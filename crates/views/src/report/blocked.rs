//! The time for which a transform is blocked. CPU time alone would leave out one that sleeps or waits for storage.

use feedscope_attribute::{Label, RowId};
use feedscope_profile::{EventKind, Sample, Wait};

use crate::Scope;
use crate::metric::Metric;

/// The selected waits that are a cost of their preprocessing row, with their weights.
pub(crate) fn samples<'a>(scope: &Scope<'a>) -> Vec<(&'a Sample, &'a Label, u64)> {
    let Scope { profile, attribution, .. } = *scope;
    let Ok(waits) = Metric::choose(profile, Some(Metric::WAIT)) else { return Vec::new() };
    let is_cost = |(sample, label, _): &(&Sample, &Label, u64)| {
        let is_runnable =
            matches!(profile.events[sample.event].kind, EventKind::Wait(Wait::Core | Wait::Gil));
        let is_for_others = attribution.idles(sample.stack) || Some(label.row) == attribution.transfer;
        attribution.rows[label.row].preprocessing && !is_runnable && !is_for_others
    };
    scope.samples(&waits).filter(is_cost).collect()
}

/// Whether a row's `blocked` time is shown, and counts towards its place in the table. It does if it is far more
/// than the row's `cpu` time, and much of the `whole` time of preprocessing, running or blocked.
pub(crate) fn counts(cpu: u64, blocked: u64, whole: u64) -> bool {
    blocked / 2 > cpu && blocked > whole / 10
}

/// The CPU time of each preprocessing row, and its blocked time where that [`counts`].
pub(super) fn row_times(scope: &Scope) -> Vec<(RowId, u64, Option<u64>)> {
    let mut times = scope.attribution.rows.map(|_| [0_u64; 2]);
    let mut add = |place: usize, (_, label, weight): (&Sample, &Label, u64)| {
        times[label.row][place] = times[label.row][place].saturating_add(weight);
    };
    if let Some(cpu) = Metric::choose(scope.profile, None).ok().filter(Metric::is_cpu) {
        scope.samples(&cpu).for_each(|sample| add(0, sample));
    }
    samples(scope).into_iter().for_each(|sample| add(1, sample));
    let rows = || times.iter().filter(|(row, _)| scope.attribution.rows[*row].preprocessing);
    let whole = rows().flat_map(|(_, times)| *times).fold(0, u64::saturating_add);
    rows().map(|(row, &[cpu, blocked])| (row, cpu, counts(cpu, blocked, whole).then_some(blocked))).collect()
}
