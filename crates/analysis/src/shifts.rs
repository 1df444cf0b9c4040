//! Lasting changes of a trainer's speed, and what differs before and after.

use std::collections::BTreeMap;
use std::ops::Range;

use feedscope_attribute::{Attribution, RowId};

use crate::thresholds::{
    CONSISTENT, LASTING, LEVELS_EXPLAIN, NOTABLE, SHIFT, SLICE_BATCHES, SLICE_SECONDS, SLICES, STALL_STEPS,
    UNCOUNTED_SLICE,
};
use crate::timeline::{Activity, Timeline};
use crate::{Loader, Stretch, common, length, overlap, ratio, stalls};

/// One change of speed.
#[derive(Debug, Clone, PartialEq)]
pub struct Shift {
    /// When.
    pub time: u64,
    /// The new speed over the old.
    pub speedup: f64,
    /// The stretches before and after.
    pub sides: [Stretch; 2],
    /// What moved most in the direction of the change, with its seconds for a batch before and after. Where batches
    /// were not counted, they are for a second of the trainer's step.
    pub differs: Option<(Cost, [f64; 2])>,
}

/// Something that time goes on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cost {
    /// The trainer's own step.
    Step,
    /// Waiting for a core.
    Core,
    /// Work in a row of the pipeline, on a CPU or blocked.
    Row(RowId),
}

fn median(values: &[f64]) -> f64 {
    crate::median(values.to_vec()).unwrap_or(0.0)
}

/// Up to two changes in the turns of `loader`, so that a slow spell shows with its start and its end.
pub(crate) fn find(attribution: &Attribution, timeline: &Timeline, loader: &Loader) -> Vec<Shift> {
    let (run, rate) = (timeline.run(), loader.times.batches_per_second.filter(|rate| *rate > 0.0));
    let batches = SLICE_BATCHES.max(STALL_STEPS * loader.times.workers as f64);
    let count = (length(&run) / rate.map_or(UNCOUNTED_SLICE, |rate| SLICE_SECONDS.max(batches / rate)))
        .min(SLICES) as u64;
    let edges: Vec<_> = (0..=count).map(|at| run.start + (run.end - run.start) / count.max(1) * at).collect();
    // Validation has a speed of its own.
    let turn = timeline.times_of(loader.turn);
    let slices = edges.windows(2).map(|ends| ends[0]..ends[1]).zip(timeline.between(&edges));
    let slices: Vec<_> =
        slices.filter(|(span, _)| overlap(&turn, span) > (1.0 - NOTABLE) * length(span)).collect();
    let progress = |stretch: &Stretch| {
        if rate.is_some() { stretch.batches as f64 } else { stretch.run_seconds - stretch.lost_seconds }
    };
    let speeds: Vec<_> = slices.iter().map(|(_, slice)| ratio(progress(slice), slice.run_seconds)).collect();
    let Some(cuts) = levels(&speeds) else { return Vec::new() };
    let shift = |cut: &[usize]| {
        let sides = [cut[0]..cut[1], cut[1]..cut[2]];
        let totals = sides.clone().map(|side| slices[side].iter().map(|(_, slice)| *slice).sum::<Stretch>());
        let [before, after] = totals.map(|total| ratio(progress(&total), total.run_seconds));
        let times = sides.map(|side| slices[side].iter().map(|(span, _)| span.clone()).collect::<Vec<_>>());
        let costs =
            [0, 1].map(|at| costs(attribution, timeline, &times[at], &totals[at], progress(&totals[at])));
        let of = |cost: &Cost| (*cost, [0, 1].map(|at| costs[at].get(cost).copied().unwrap_or(0.0)));
        let moved = |(_, [old, new]): &(Cost, [f64; 2])| if after < before { new - old } else { old - new };
        let differs =
            costs.iter().flat_map(BTreeMap::keys).map(of).max_by(|a, b| moved(a).total_cmp(&moved(b)));
        Shift {
            time: slices[cut[1]].0.start,
            speedup: ratio(after, before),
            sides: totals,
            differs: differs.filter(|cost| moved(cost) > 0.0),
        }
    };
    cuts.windows(3).map(shift).collect()
}

/// The indices between which `speeds` are level, from zero to their count, if there are several levels.
fn levels(speeds: &[f64]) -> Option<Vec<usize>> {
    let count = speeds.len();
    let misfit = |part: &[f64]| {
        let level = median(part);
        part.iter().map(|speed| (speed - level).abs()).sum::<f64>()
    };
    let differ = |cut: &[usize]| {
        let sides = [&speeds[cut[0]..cut[1]], &speeds[cut[1]..cut[2]]];
        let [old, new] = sides.map(median);
        let holds = |side: &[f64], own: f64, other: f64| {
            let near = side.iter().filter(|&speed| (speed - own).abs() < (speed - other).abs()).count();
            near as f64 >= CONSISTENT * side.len() as f64
        };
        // No progress at all is a stall.
        old.min(new) > 0.0
            && old.max(new) >= SHIFT * old.min(new)
            && holds(sides[0], old, new)
            && holds(sides[1], new, old)
    };
    let places = |from: usize| from + LASTING..=count.saturating_sub(LASTING);
    let two = places(0).flat_map(|first| places(first).map(move |second| vec![0, first, second, count]));
    let all =
        places(0).map(|only| vec![0, only, count]).chain(two).filter(|cuts| cuts.windows(3).all(differ));
    let all = all.map(|cuts| (cuts.windows(2).map(|cut| misfit(&speeds[cut[0]..cut[1]])).sum::<f64>(), cuts));
    all.min_by(|a, b| a.0.total_cmp(&b.0))
        .filter(|(left, _)| *left < LEVELS_EXPLAIN * misfit(speeds))
        .map(|(_, cuts)| cuts)
}

/// The seconds of each cost within `times`, for a unit of the `progress` that was made in them.
fn costs(
    attribution: &Attribution,
    timeline: &Timeline,
    times: &[Range<u64>],
    total: &Stretch,
    progress: f64,
) -> BTreeMap<Cost, f64> {
    let mut costs = BTreeMap::from([(Cost::Step, ratio(total.run_seconds - total.lost_seconds, progress))]);
    let whole = times[0].start..times[times.len() - 1].end;
    for slice in stalls::work(attribution, timeline).filter(|slice| !common(&slice.span, &whole).is_empty()) {
        let cost = if slice.activity == Activity::Core { Cost::Core } else { Cost::Row(slice.label.row) };
        *costs.entry(cost).or_default() += ratio(overlap(times, &slice.span), progress);
    }
    costs
}
