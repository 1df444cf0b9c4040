//! Each GPU's activity in the selected time, as the timelines draw it.

use feedscope_profile::{GpuActivity, ProcessId};

use crate::text::plain;
use crate::{Scope, names};

pub(crate) struct Lane {
    pub name: String,
    /// The first selected process that used it.
    pub process: ProcessId,
    /// In order, and cut to the selected time. Never empty.
    pub activity: Vec<GpuActivity>,
}

/// The GPUs of the selected processes that have a figure.
pub(crate) fn of(scope: &Scope) -> Vec<Lane> {
    let (profile, period) = (scope.profile, scope.period());
    let mut activity = profile.gpus.map(|_| Vec::new());
    for it in &profile.gpu_activity {
        let (start, end) = (it.start.max(period.start), it.end.min(period.end));
        activity[it.gpu].extend((start < end).then_some(GpuActivity { start, end, ..*it }));
    }
    let is_selected = |process: &ProcessId| {
        profile.threads.iter().any(|(id, thread)| thread.process == *process && scope.sees(id, period.start))
    };
    let lanes = profile.gpus.iter().filter_map(|(id, gpu)| {
        let process = gpu.processes.iter().copied().find(is_selected)?;
        let short: String = gpu.uuid.chars().take("GPU-1234".len()).collect();
        let rank = names::rank(profile, process).map_or(String::new(), |rank| format!(" of rank {rank}"));
        let name = plain(&format!("{short}{rank}: {}", gpu.name)).into_owned();
        Some(Lane { name, process, activity: std::mem::take(&mut activity[id]) })
    });
    lanes.filter(|lane| !lane.activity.is_empty()).collect()
}
