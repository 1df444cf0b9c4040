//! A trainer's GPU: how long it idled and for what, and the trainer's own dealings with it.

mod idle;
mod split;

use std::ops::Range;

use feedscope_attribute::GpuCall;
use feedscope_profile::keys::process;
use feedscope_profile::{GpuId, ProcessId, Profile};

pub use self::idle::Idle;
pub use self::split::Split;
pub(crate) use self::split::call_of;
use crate::model::GpuLoad;
use crate::thresholds::{FULL_QUEUE, NO_IDLING};
use crate::timeline::{Activity, Timeline};
use crate::usage::Slot;
use crate::{Loader, Subject, Trainer, common, length, ratio};

/// How one trainer used its GPUs, from its first batch to its last.
#[derive(Debug, Clone, Default)]
pub struct GpuUse {
    /// Its own time.
    pub split: Split,
    /// The busiest of its GPUs, which sets its pace, if that one's activity is known and the job's alone.
    pub idle: Option<Idle>,
    /// The share of its time in which it waited for other ranks.
    pub peers: f64,
    devices: Vec<Device>,
}

/// A GPU, as one trainer used it.
#[derive(Debug, Clone, PartialEq)]
pub struct Device {
    /// Which.
    pub gpu: GpuId,
    /// The rank that used it.
    pub rank: Option<u32>,
    /// The share of the time in which it ran kernels, where the driver gave a figure.
    pub busy_share: Option<f64>,
    /// The share in which it idled while the trainer got batches.
    pub idle_for_data_share: Option<f64>,
    /// The trainer's own time.
    pub trainer: Option<Split>,
}

/// Measures the trainer of `timeline`, and makes its GPU a resource of the models of its `loaders`.
pub(crate) fn measure(subject: Subject, timeline: &Timeline, loaders: &mut [Loader]) -> Option<GpuUse> {
    let profile = subject.profile;
    let home = profile.threads[timeline.thread].process;
    let own: Vec<_> = profile.gpus.iter().filter(|(_, gpu)| gpu.processes.contains(&home)).collect();
    let split = Split::of(subject, timeline, loaders);
    if own.is_empty() && split.in_runtime() == 0.0 {
        return None;
    }
    let (mut devices, mut known) = (Vec::new(), Vec::new());
    for (id, gpu) in own {
        let idle = idle::of(subject, timeline, id, loaders);
        devices.push(Device {
            gpu: id,
            rank: rank(profile, home),
            busy_share: idle.as_ref().map(|shares| shares.0.busy),
            idle_for_data_share: idle.as_ref().filter(|_| !gpu.shared).map(|shares| shares.0.for_data),
            trainer: Some(split),
        });
        known.extend(idle.map(|shares| (shares, gpu.shared)));
    }
    let busiest = known.into_iter().max_by(|a, b| a.0.0.busy.total_cmp(&b.0.0.busy));
    let (idle, by_loader) = busiest.filter(|(_, shared)| !shared).map(|(shares, _)| shares).unzip();
    for (loader, idle) in loaders.iter_mut().zip(by_loader.unwrap_or_default()) {
        idle.into_iter().for_each(|idle| attach(subject, loader, idle));
    }
    Some(GpuUse { split, idle, peers: 0.0, devices })
}

fn attach(subject: Subject, loader: &mut Loader, idle: Idle) {
    let times = &mut loader.times;
    times.hidden_share = Some(idle.hidden.min(times.lost_share.unwrap_or(0.0)));
    let (usage, model) = (&loader.usage, &mut loader.fit.model);
    let (step, run) = (times.run_seconds / model.steps(), times.run_seconds);
    let in_call = |call| {
        let running = usage.total(|entry| {
            entry.activity == Activity::Running && call_of(subject.attribution, entry) == Some(call)
        });
        ratio(running, run)
    };
    // The solver works out the wait for a core itself.
    let queued =
        ratio(usage.total(|entry| entry.slot == Slot::Step && entry.activity == Activity::Core), run);
    let busy = idle.busy.min(1.0 - times.starved_share());
    let otherwise = (1.0 - busy - times.starved_share() - queued).max(0.0);
    model.gpu = GpuLoad { busy: busy * step, idle: otherwise * step, is_pool: false };
    // A trainer that runs ahead of the GPU waits only because it has time to spare.
    let copying = in_call(GpuCall::Copy) + in_call(GpuCall::BlockingCopy);
    if idle.for_data < NO_IDLING {
        let full_queue = if idle.busy >= FULL_QUEUE { in_call(GpuCall::Launch) } else { 0.0 };
        model.shorten_step(((copying - idle.for_copies).max(0.0) + full_queue) * step);
    }
    times.limit = Some(model.limit_of(times));
    loader.gpu = Some(idle);
}

/// Finds how long each rank waits for the others.
///
/// No stack tells waiting for a peer from waiting for one's own kernels, and NCCL's kernels count as busy
/// while they wait. But ranks do equal work, so what one has more of than the least is waiting.
pub(crate) fn compare_ranks(trainers: &mut [Trainer]) {
    let mut ranks: Vec<_> =
        trainers.iter_mut().filter_map(|trainer| trainer.rank.and(trainer.gpu.as_mut())).collect();
    let all_known = ranks.iter().all(|rank| rank.idle.is_some());
    let held = |gpu: &GpuUse| match gpu.idle.filter(|_| all_known) {
        Some(idle) => idle.busy,
        None => gpu.split.in_runtime() + gpu.split.collectives,
    };
    for measure in [&held as &dyn Fn(&GpuUse) -> f64, &|gpu| gpu.split.collectives] {
        let least = ranks.iter().map(|rank| measure(rank)).fold(f64::INFINITY, f64::min);
        ranks.iter_mut().for_each(|rank| rank.peers = rank.peers.max(measure(rank) - least));
    }
}

/// The GPUs of the selected processes, by rank. Those of no trainer are judged over all the selected time.
pub(crate) fn devices(subject: Subject, trainers: &[Trainer]) -> Vec<Device> {
    let Subject { profile, window, threads, .. } = subject;
    let mut all: Vec<_> = trainers
        .iter()
        .filter_map(|trainer| trainer.gpu.as_ref())
        .flat_map(|gpu| gpu.devices.clone())
        .collect();
    let is_selected = |process: &ProcessId| {
        profile.threads.iter().any(|(id, thread)| threads[id] && thread.process == *process)
    };
    for (id, gpu) in profile.gpus.iter() {
        let Some(process) = gpu.processes.iter().copied().find(is_selected) else { continue };
        if all.iter().all(|device| device.gpu != id) {
            let sums =
                activity(profile, id, window).map(|(span, busy)| (length(&span), length(&span) * busy));
            let busy_share = sums.reduce(|a, b| (a.0 + b.0, a.1 + b.1)).map(|(all, busy)| ratio(busy, all));
            all.push(Device {
                gpu: id,
                rank: rank(profile, process),
                busy_share,
                idle_for_data_share: None,
                trainer: None,
            });
        }
    }
    all.sort_by_key(|device| (device.rank, device.gpu));
    all
}

/// The intervals of `gpu` within `period`, in order, each with the share of it that was busy.
fn activity(profile: &Profile, gpu: GpuId, period: &Range<u64>) -> impl Iterator<Item = (Range<u64>, f64)> {
    let own = profile.gpu_activity.iter().filter(move |interval| interval.gpu == gpu);
    own.map(|interval| (common(&(interval.start..interval.end), period), f64::from(interval.busy)))
        .filter(|(span, _)| !span.is_empty())
}

fn rank(profile: &Profile, id: ProcessId) -> Option<u32> {
    profile.processes[id].facts.get(process::RANK)?.parse().ok()
}
