//! The memory pools of an imported allocation trace: each one's peak, and what was never freed.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use feedscope_profile::{FrameKind, Gauge, Profile, Sample, keys};
use serde::Serialize;

use super::detail::Detail;
use crate::Scope;
use crate::grid::{Grid, Tone};
use crate::metric::Metric;
use crate::units::{count, duration, seconds};

/// One pool of one process.
#[derive(Debug, Serialize)]
pub(crate) struct MemoryPool {
    name: String,
    pid: u32,
    peak_bytes: u64,
    peak_seconds: f64,
    /// The operator whose allocation made the peak.
    peak_operator: Option<String>,
    allocated: Blocks,
    unfreed: Blocks,
    /// Unknown where the trace marks no training steps.
    leaked: Option<Blocks>,
}

#[derive(Debug, Default, Serialize)]
struct Blocks {
    blocks: u64,
    bytes: u64,
}

/// The pools that have readings in `scope`. A peak is the whole pool's, whatever code is selected.
pub(crate) fn memory_pools(scope: &Scope) -> Vec<MemoryPool> {
    let mut peaks = BTreeMap::<_, &Gauge>::new();
    for gauge in scope.gauges() {
        let peak = peaks.entry((gauge.process, &scope.profile.names[gauge.name])).or_insert(gauge);
        *peak = std::cmp::max_by_key(gauge, *peak, |gauge| (gauge.value, Reverse(gauge.time)));
    }
    peaks.into_values().filter_map(|peak| pool(scope, peak)).collect()
}

fn pool(scope: &Scope, peak: &Gauge) -> Option<MemoryPool> {
    let (profile, name) = (scope.profile, &scope.profile.names[peak.name]);
    let samples = |scope: &Scope<'_>, prefix: &str| -> Option<Vec<Sample>> {
        let metric = Metric::choose(profile, Some(&format!("{prefix}{name}"))).ok()?;
        let samples = scope.samples(&metric).map(|(sample, ..)| *sample);
        Some(samples.filter(|sample| profile.threads[sample.thread].process == peak.process).collect())
    };
    let blocks = |prefix| {
        let samples = samples(scope, prefix)?;
        let bytes = samples.iter().map(|sample| sample.weight).fold(0, u64::saturating_add);
        Some(Blocks { blocks: samples.len() as u64, bytes })
    };
    let allocations = samples(&scope.all_code(), keys::event::ALLOCATED)?;
    Some(MemoryPool {
        name: name.clone(),
        pid: profile.processes[peak.process].pid,
        peak_bytes: peak.value,
        peak_seconds: seconds(peak.time),
        peak_operator: allocations
            .iter()
            .rfind(|sample| sample.time == peak.time)
            .and_then(|at| operator(profile, at)),
        allocated: blocks(keys::event::ALLOCATED)?,
        unfreed: blocks(keys::event::UNFREED)?,
        leaked: blocks(keys::event::LEAKED),
    })
}

fn operator(profile: &Profile, sample: &Sample) -> Option<String> {
    let mut functions = profile.walk(sample.stack).map(|frame| profile.function_of(frame));
    functions.find(|function| function.kind == FrameKind::Native).map(|function| function.name.clone())
}

/// A table of `pools`, or nothing.
pub(crate) fn table(pools: &[MemoryPool]) -> Option<Detail> {
    let first = pools.first()?;
    let many_processes = pools.iter().any(|pool| pool.pid != first.pid);
    let mut grid = Grid::new(["<Pool", "Process", "Peak", "At", "<Inside", "Never freed", "Leaked"]);
    let blocks = |blocks: &Blocks| format!("{} B in {}", count(blocks.bytes), count(blocks.blocks));
    for pool in pools {
        let cells = [
            pool.name.clone(),
            if many_processes { pool.pid.to_string() } else { String::new() },
            format!("{} B", count(pool.peak_bytes)),
            duration(pool.peak_seconds),
            pool.peak_operator.clone().unwrap_or_default(),
            blocks(&pool.unfreed),
            pool.leaked.as_ref().map(blocks).unwrap_or_default(),
        ];
        grid.push(Tone::Normal, cells);
    }
    let note = format!(
        "One pool can lie inside another, so do not add them. To see who allocated, use -e {0}{name}, \
         {1}{name} or {2}{name}.",
        keys::event::ALLOCATED,
        keys::event::PEAK,
        keys::event::UNFREED,
        name = first.name
    );
    Some(Detail { grid, note })
}
