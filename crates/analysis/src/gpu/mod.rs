//! A trainer's GPU: how long it idled and for what, and the trainer's own dealings with it.

mod idle;
mod places;
mod split;

use std::ops::Range;

use feedscope_attribute::GpuCall;
use feedscope_profile::keys::process;
use feedscope_profile::{GpuId, ProcessId, Profile};

use self::idle::Measured;
pub use self::idle::{Idle, Idling};
pub use self::places::IdlePlace;
pub use self::split::Split;
pub(crate) use self::split::call_of;
use crate::model::GpuLoad;
use crate::thresholds::{FULL_QUEUE, MOST, NO_IDLING};
use crate::timeline::{Activity, Evidence, Slice, Timeline};
use crate::usage::Slot;
use crate::{Loader, Subject, Trainer, common, length, ratio};

/// How one trainer used its GPUs, from its first batch to its last.
#[derive(Debug, Clone, Default)]
pub struct GpuUse {
    /// Its own time.
    pub split: Split,
    /// The busiest of its GPUs, which sets its pace, if that one's activity is known and the job's alone.
    pub idle: Option<Idle>,
    /// Where the trainer was while that one idled, the greatest share first.
    pub idling: Vec<Idling>,
    /// The share of its time in which it waited for other ranks.
    pub peers: f64,
    devices: Vec<Device>,
}

impl GpuUse {
    /// The greatest share of `period` for which one of its GPUs can have been busy. Time without figures may have been.
    pub(crate) fn most_busy(&self, profile: &Profile, period: &Range<u64>) -> f64 {
        let idle = |device: &Device| {
            activity(profile, device.gpu, period).map(|(span, busy)| (1.0 - busy) * length(&span)).sum()
        };
        1.0 - ratio(self.devices.iter().map(idle).reduce(f64::min).unwrap_or(0.0), length(period))
    }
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
    /// Where the trainer was while it idled, the greatest share first.
    pub idling: Vec<Idling>,
    /// Whether another program used it for most of the time.
    pub shared: bool,
    /// The trainer's own time.
    pub trainer: Option<Split>,
}

/// Takes a loader's dealings with the GPU out of the waits that the probe timed. One that moves its batches there
/// itself, as accelerate's does, waits in that copy for the step before, and not for data.
pub(crate) fn leave_out_calls(subject: Subject, timeline: &mut Timeline) {
    let Timeline { own, steps, loaders, .. } = timeline;
    let mut inside = vec![0.0; steps.len()];
    for slice in own.iter().filter(|slice| slice.input == Some(0.0)) {
        let at = steps.partition_point(|step| step.span.end < slice.time());
        let Some(step) = steps.get(at).filter(|step| step.span.start < slice.time()) else { continue };
        // A step that stands for several has the training between them in its span.
        let in_loader = step.batches <= 1 || subject.attribution.loader_kind(slice.stack).is_some();
        let call = subject.attribution.gpu_call(slice.stack);
        if in_loader && call.is_some() && loaders[step.loader].evidence == Evidence::Marked {
            inside[at] += length(&slice.span);
        }
    }
    // A sample can stand for more time than its step took. The rest then goes to the loader's next steps.
    let mut left = vec![0.0_f64; loaders.len()];
    for (step, seconds) in steps.iter_mut().zip(inside) {
        let taken = (left[step.loader] + seconds).min(step.lost);
        left[step.loader] += seconds - taken;
        (step.waited, step.lost) = (step.waited - taken, step.lost - taken);
    }
}

/// Measures the trainer of `timeline`, and makes its GPU a resource of the models of its `loaders`.
pub(crate) fn measure(subject: Subject, timeline: &Timeline, loaders: &mut [Loader]) -> Option<GpuUse> {
    let profile = subject.profile;
    let home = profile.threads[timeline.thread].process;
    let own: Vec<_> = profile.gpus.iter().filter(|(_, gpu)| gpu.processes.contains(&home)).collect();
    let split = Split::of(subject, timeline, loaders);
    // A job on the CPU enters the runtime too, to count the devices.
    let uses =
        |slice: &Slice| subject.attribution.gpu_call(slice.stack).is_some_and(|call| call != GpuCall::Other);
    if own.is_empty() && (split.in_runtime() == 0.0 || !timeline.own.iter().chain(&timeline.others).any(uses))
    {
        return None;
    }
    let (mut devices, mut known) = (Vec::new(), Vec::new());
    for (id, _) in own {
        let (measured, plain) =
            (idle::of(subject, timeline, id, loaders), Device::of(profile, id, home, &timeline.run));
        devices.push(match &measured {
            Some(Measured { whole, lines, .. }) => Device {
                busy_share: Some(whole.busy),
                idle_for_data_share: Some(whole.for_data),
                idling: lines.clone(),
                shared: false,
                trainer: Some(split),
                ..plain
            },
            None => {
                let covered: f64 = activity(profile, id, &timeline.run).map(|(span, _)| length(&span)).sum();
                let busy_share = plain.busy_share.filter(|_| covered > MOST * length(&timeline.run));
                Device { busy_share, trainer: Some(split), ..plain }
            }
        });
        known.extend(devices.last().and_then(|device| device.busy_share).map(|busy| (busy, measured)));
    }
    let busiest =
        known.into_iter().max_by(|one, other| one.0.total_cmp(&other.0)).and_then(|(_, measured)| measured);
    let Some(Measured { whole, lines, by_loader }) = busiest else {
        return Some(GpuUse { split, devices, ..GpuUse::default() });
    };
    for (loader, idle) in loaders.iter_mut().zip(by_loader) {
        idle.into_iter().for_each(|idle| attach(subject, loader, idle));
    }
    Some(GpuUse { split, idle: Some(whole), idling: lines, peers: 0.0, devices })
}

impl Device {
    /// What the driver alone says of `gpu` in `period`. `process` used it.
    fn of(profile: &Profile, gpu: GpuId, process: ProcessId, period: &Range<u64>) -> Self {
        let (mut all, mut busy, mut shared) = (0.0, 0.0, 0.0);
        for (span, share) in activity(profile, gpu, period) {
            all += length(&span);
            busy += share * length(&span);
            shared += if profile.gpus[gpu].is_shared_in(&span) { length(&span) } else { 0.0 };
        }
        Self {
            gpu,
            rank: rank(profile, process),
            busy_share: (all > 0.0).then(|| busy / all),
            idle_for_data_share: None,
            idling: Vec::new(),
            shared: profile.gpus[gpu].is_shared_in(period) && shared >= MOST * all,
            trainer: None,
        }
    }
}

fn attach(subject: Subject, loader: &mut Loader, idle: Idle) {
    let times = &mut loader.times;
    times.hidden_share = Some(idle.hidden.min(times.lost_share.unwrap_or(0.0)));
    // A trainer that is held up costs nothing while the GPU works through its queue.
    times.contention_share =
        times.contention_share.map(|share| share.min((1.0 - idle.busy - idle.for_data).max(0.0)));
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
    times.limit = Some(loader.fit.limit(times));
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
            all.push(Device::of(profile, id, process, window));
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
