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
use crate::ledger::{Activity, Books, Slot};
use crate::model::GpuLoad;
use crate::{Loader, Subject, Trainer, common, length, ratio};

/// A GPU that is busy for this share of the time has a full queue, so that launches wait.
const FULL: f64 = 0.9;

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

/// Measures the trainer of `books`, and makes its GPU a resource of the models of its `loaders`.
pub(crate) fn measure(books: &Books, loaders: &mut [Loader]) -> Option<GpuUse> {
    let profile = books.profile;
    let home = profile.threads[books.history.thread].process;
    let own: Vec<_> = profile.gpus.iter().filter(|(_, gpu)| gpu.processes.contains(&home)).collect();
    let split = Split::of(books, loaders);
    if own.is_empty() && split.in_runtime() == 0.0 {
        return None;
    }
    let (mut devices, mut known) = (Vec::new(), Vec::new());
    for (id, gpu) in own {
        let idle = idle::of(books, id, loaders);
        devices.push(Device {
            gpu: id,
            rank: rank(profile, home),
            busy_share: idle.as_ref().map(|it| it.0.busy),
            idle_for_data_share: idle.as_ref().filter(|_| !gpu.shared).map(|it| it.0.for_data),
            trainer: Some(split),
        });
        known.extend(idle.map(|it| (it, gpu.shared)));
    }
    let busiest = known.into_iter().max_by(|a, b| a.0.0.busy.total_cmp(&b.0.0.busy));
    let (idle, by_loader) = busiest.filter(|(_, shared)| !shared).map(|(it, _)| it).unzip();
    for (loader, idle) in loaders.iter_mut().zip(by_loader.unwrap_or_default()) {
        idle.into_iter().for_each(|idle| attach(books, loader, idle));
    }
    Some(GpuUse { split, idle, peers: 0.0, devices })
}

fn attach(books: &Books, loader: &mut Loader, idle: Idle) {
    let times = &mut loader.times;
    times.hidden_share = Some(idle.hidden.min(times.lost_share.unwrap_or(0.0)));
    let (ledger, model) = (&loader.ledger, &mut loader.fit.model);
    let (step, run) = (times.run_seconds / model.steps(), times.run_seconds);
    let in_call = |call| {
        let running = ledger
            .total(|it| it.activity == Activity::Running && call_of(books.attribution, it) == Some(call));
        ratio(running, run)
    };
    // The solver works out the wait for a core itself.
    let queued = ratio(ledger.total(|it| it.slot == Slot::Step && it.activity == Activity::Core), run);
    let busy = idle.busy.min(1.0 - times.starved_share());
    let otherwise = (1.0 - busy - times.starved_share() - queued).max(0.0);
    model.gpu = GpuLoad { busy: busy * step, idle: otherwise * step };
    // A trainer that runs ahead of the GPU waits only because it has time to spare.
    let copying = in_call(GpuCall::Copy) + in_call(GpuCall::BlockingCopy);
    if idle.for_data < 0.02 {
        let full_queue = if idle.busy >= FULL { in_call(GpuCall::Launch) } else { 0.0 };
        model.shorten_step(((copying - idle.for_copies).max(0.0) + full_queue) * step);
    }
    times.limit = Some(model.limit(Some(times.starved_share())));
    loader.gpu = Some(idle);
}

/// Finds how long each rank waits for the others.
///
/// No stack tells waiting for a peer from waiting for one's own kernels, and NCCL's kernels count as busy
/// while they wait. But ranks do equal work, so what one has more of than the least is waiting.
pub(crate) fn compare_ranks(trainers: &mut [Trainer]) {
    let mut ranks: Vec<_> = trainers.iter_mut().filter_map(|it| it.rank.and(it.gpu.as_mut())).collect();
    let all_known = ranks.iter().all(|it| it.idle.is_some());
    let held = |it: &GpuUse| match it.idle.filter(|_| all_known) {
        Some(idle) => idle.busy,
        None => it.split.in_runtime() + it.split.collectives,
    };
    for measure in [&held as &dyn Fn(&GpuUse) -> f64, &|it| it.split.collectives] {
        let least = ranks.iter().map(|it| measure(it)).fold(f64::INFINITY, f64::min);
        ranks.iter_mut().for_each(|it| it.peers = it.peers.max(measure(it) - least));
    }
}

/// The GPUs of the selected processes, by rank. Those of no trainer are judged over all the selected time.
pub(crate) fn devices(subject: Subject, trainers: &[Trainer]) -> Vec<Device> {
    let Subject { profile, window, threads, .. } = subject;
    let mut all: Vec<_> =
        trainers.iter().filter_map(|it| it.gpu.as_ref()).flat_map(|it| it.devices.clone()).collect();
    let is_selected =
        |process: &ProcessId| profile.threads.iter().any(|(id, it)| threads[id] && it.process == *process);
    for (id, gpu) in profile.gpus.iter() {
        let Some(process) = gpu.processes.iter().copied().find(is_selected) else { continue };
        if all.iter().all(|it| it.gpu != id) {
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
    all.sort_by_key(|it| (it.rank, it.gpu));
    all
}

/// The intervals of `gpu` within `period`, in order, each with the share of it that was busy.
fn activity(profile: &Profile, gpu: GpuId, period: &Range<u64>) -> impl Iterator<Item = (Range<u64>, f64)> {
    let own = profile.gpu_activity.iter().filter(move |it| it.gpu == gpu);
    own.map(|it| (common(&(it.start..it.end), period), f64::from(it.busy)))
        .filter(|(span, _)| !span.is_empty())
}

fn rank(profile: &Profile, id: ProcessId) -> Option<u32> {
    profile.processes[id].facts.get(process::RANK)?.parse().ok()
}
