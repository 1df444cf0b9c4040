//! One loader of one trainer: its times, its workers, and the model that is fitted to them.

use std::collections::BTreeMap;

use feedscope_attribute::{Attribution, GpuCall, LoaderKind, RowId, Sign, Traits};

use crate::model::{Fit, Observed, fit};
use crate::thresholds::{HAS_DATA, MOST, MOST_TIMED, MOST_WORKERS};
use crate::timeline::{Activity, Call, Slice, at_work};
use crate::usage::{Booking, Entry, Slot, Usage};
use crate::workers::{Part, is_making};
use crate::{
    Contents, Cpus, Owner, Settings, Site, Subject, Times, common, heaviest, length, overlap, ratio,
};

/// What a loader's workers did while the trainer waited or stepped.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct WorkerUse {
    /// How many of them had no data for most of the time.
    pub exhausted: usize,
    /// Whether they are threads of the trainer's process.
    pub threads: bool,
    /// How many times they were started.
    pub waves: usize,
    /// The share of their time for which those with data had work.
    pub busy: f64,
    /// The row that took the most of their working time, or of the trainer's if it has no workers.
    pub costliest: Option<RowId>,
    /// The stage that they are, where each stage has its own concurrency.
    pub stage: Option<RowId>,
    /// What the trainer has the GPU do as it makes items, which a forked worker could not. Kernels count before copies.
    pub gpu_call: Option<GpuCall>,
    /// Of the preparing of data in the trainer's process, the share in JAX or TensorFlow. A forked worker can run neither.
    pub in_runtime: f64,
}

/// One loader, as one trainer used it in the selected time.
#[derive(Debug, Clone)]
pub struct Loader {
    /// What `--loader` calls it.
    pub name: String,
    /// The library's loader that it is, if a rule knows it.
    pub kind: Option<LoaderKind>,
    /// The line of the user's code that asks it for batches.
    pub site: Option<Site>,
    /// Why that line was taken, where no rule knows the loader.
    pub sign: Option<Sign>,
    /// The line that has that sign, if it is a library's.
    pub library_site: Option<Site>,
    /// Its settings, where they were read.
    pub settings: Option<Settings>,
    /// The loader that starts its workers.
    pub owner: Owner,
    /// What its batches hold, where the probe could tell.
    pub contents: Option<Contents>,
    /// The trainer's time in its turn.
    pub times: Times,
    /// Its workers.
    pub worker_use: WorkerUse,
    /// The CPUs that they may use.
    pub cpus: Cpus,
    /// The GPU in its turn, where that has figures.
    pub gpu: Option<crate::Idle>,
    /// How many workers there is memory for, where theirs was read.
    pub room: Option<crate::Room>,
    pub(crate) index: usize,
    pub(crate) turn: usize,
    pub(crate) usage: Usage,
    pub(crate) fit: Fit,
    /// How many threads each worker has.
    pub(crate) threads_each: usize,
}

impl Loader {
    /// Whether more workers would mean running JAX or TensorFlow in forked processes. Other libraries' threads can.
    pub fn would_fork_a_runtime(&self) -> bool {
        let adds_threads =
            self.worker_use.threads && !self.owner.kind.as_ref().is_some_and(LoaderKind::is_torch);
        self.worker_use.in_runtime > 0.0 && !adds_threads && !self.owner.has_operators()
    }

    /// `times` are the loader's as the timeline gives them.
    pub(crate) fn new(booking: &Booking, mut times: Times, cpus: Cpus) -> Self {
        let Booking { subject, timeline, loader: index, workers: threads, stalls } = *booking;
        let (source, run, usage) = (&timeline.loaders[index], &timeline.run, booking.usage());
        let epochs = source
            .epochs
            .iter()
            .filter(|epoch| epoch.steady.start <= run.end && run.start <= epoch.steady.end);
        let (workers, working, threads_each) = count_workers(booking);
        let share = |seconds: f64| Some(ratio(seconds, times.run_seconds).min(1.0));
        times.in_loop_share = share(usage.total(|entry| is_in_loop(subject.attribution, entry)));
        // What workers take from a device is lost time already.
        times.contention_share = share(if threads.main.is_some() && timeline.device.is_empty() {
            contention(&usage)
        } else {
            0.0
        });
        (times.epochs, times.workers) = (times.epochs.max(1), workers);

        let arrivals: Vec<_> =
            timeline.steps.iter().filter(|step| step.loader == index && step.call == Call::Batch).collect();
        let pairs = arrivals
            .windows(2)
            .filter(|pair| pair[0].epoch == pair[1].epoch && run.contains(&pair[0].span.end));
        let usual = pairs.filter(|pair| {
            stalls.iter().all(|(stall, _)| !(pair[0].span.end..pair[1].span.end).contains(&stall.start))
        });
        // Within a burst, the time between batches says nothing of what they cost.
        let intervals: Option<Vec<_>> = usual
            .take(if source.burst > 1 { 0 } else { MOST_TIMED })
            .map(|pair| {
                (pair[1].batches == 1)
                    .then(|| (length(&(pair[0].span.end..pair[1].span.end)), pair[1].waited))
            })
            .collect();
        let (ahead, awaited) = beside_waits(booking);
        let waited = usage.total(|entry| matches!(entry.slot, Slot::Wait | Slot::Fill));
        let fit = fit(&Observed {
            attribution: subject.attribution,
            usage: &usage,
            threads,
            cpus: &cpus,
            settings: source.settings.as_ref(),
            workers: working * threads_each,
            burst: source.burst,
            seconds: times.run_seconds,
            device: timeline.times_of(source.turn).iter().map(|span| timeline.device_work(span)).sum(),
            lost: times.lost_seconds,
            ahead,
            overlaps_device: overlaps_device(booking),
            filling: filling(booking),
            hooks: usage.total(|entry| entry.slot == Slot::Turn && is_in_users_hook(booking, entry)),
            busy: ratio(awaited, waited * (working * threads_each) as f64),
            wait_share: times.wait_share.unwrap_or(0.0),
            epochs: times.epochs,
            batches: times
                .batches_per_second
                .filter(|rate| *rate > 0.0)
                .map(|rate| rate * times.run_seconds + 1.0),
            intervals: &intervals.unwrap_or_default(),
            cold: epochs.clone().all(|epoch| epoch.started && run.start <= epoch.steady.start),
            drained: 2 * epochs.filter(|epoch| epoch.drained && epoch.steady.end <= run.end).count()
                >= times.epochs,
        });
        times.limit = Some(fit.limit(&times));
        // The trainer sees no ends of these epochs, so the model has none.
        let begun = |time| source.passes_behind.partition_point(|first| *first <= time);
        times.epochs = times.epochs.max(begun(run.end) - begun(run.start).saturating_sub(1));
        let worker_use = worker_use(booking, &usage, workers - working);
        let own = threads.main.as_ref().map_or(&[][..], |stage| &stage.threads);
        Self {
            room: crate::Room::new(subject.profile, own, workers, cpus.sharing_machine),
            name: String::new(),
            kind: source.kind.clone(),
            site: source.site.clone(),
            sign: source.sign,
            library_site: source.library_site.clone(),
            settings: source.settings.clone(),
            owner: Owner::of(booking),
            contents: (source.contents.clone()).map(|contents| Contents {
                read_bytes: crate::contents::read_bytes(booking, &times),
                ..contents
            }),
            worker_use,
            times,
            cpus,
            gpu: None,
            index,
            turn: source.turn,
            usage,
            fit,
            threads_each,
        }
    }

    /// The share of the loader's work that is `row`'s, and the part of that which is off the CPU.
    pub fn share_of(&self, row: RowId) -> (f64, f64) {
        let own = |entry: &Entry| entry.is_loading() && entry.row == row;
        let time = self.usage.total(own);
        let blocked = self.usage.total(|entry| own(entry) && entry.activity.is_blocked());
        (ratio(time, self.usage.total(Entry::is_loading)), ratio(blocked, time))
    }

    /// The CPU seconds of each preprocessing row, and how many batches' work they are, if that is known.
    pub(crate) fn row_costs(&self) -> Option<(BTreeMap<RowId, f64>, f64)> {
        self.times.batches_per_second.filter(|rate| *rate > 0.0)?;
        let (mut rows, steps) = (BTreeMap::new(), self.fit.model.steps());
        for (entry, time) in self.usage.select(|entry| entry.activity == Activity::Running) {
            // Workers run ahead of the trainer, so their time is that of another number of batches.
            let ahead = matches!(entry.slot, Slot::Make | Slot::Help | Slot::Relay | Slot::Side);
            *rows.entry(entry.row).or_default() += if ahead { time * steps / self.fit.made } else { time };
        }
        Some((rows, steps))
    }
}

/// The part of the workers' work that they did while the trainer was not waiting for it, and the seconds
/// of the rest.
fn beside_waits(&Booking { subject, timeline, workers, loader, .. }: &Booking) -> (f64, f64) {
    let waits =
        timeline.steps.iter().filter(|step| step.loader == loader && step.waited > MOST * length(&step.span));
    let waits: Vec<_> = waits.map(|step| step.span.clone()).collect();
    let (mut ahead, mut all) = (0.0, 0.0);
    for slice in timeline.others.iter().filter(|slice| timeline.run.contains(&slice.time())) {
        if matches!(workers.part_of(slice), Some(Part::Worker | Part::Helper))
            && is_making(subject.attribution, slice)
        {
            // A sample of running time shows only the moment at which it was taken.
            let seen = if slice.activity.is_runnable() {
                slice.span.end.saturating_sub(1)
            } else {
                slice.span.start
            };
            let awaited = ratio(overlap(&waits, &(seen..slice.span.end)), length(&(seen..slice.span.end)));
            ahead += (1.0 - awaited).max(0.0) * length(&slice.span);
            all += length(&slice.span);
        }
    }
    (ratio(ahead, all), all - ahead)
}

/// Whether workers and a device together worked for longer than the run. One wait for a graph may hold many steps, so
/// nothing else shows that they worked at the same time.
fn overlaps_device(&Booking { subject, timeline, .. }: &Booking) -> bool {
    let in_run = timeline.others.iter().filter(|slice| timeline.run.contains(&slice.time()));
    let making = in_run.filter(|slice| is_making(subject.attribution, slice));
    !timeline.device.is_empty()
        && at_work(making).0 + timeline.device_work(&timeline.run) > length(&timeline.run)
}

/// The seconds for which the workers of a stream made items before its epochs' first batches.
fn filling(&Booking { subject, timeline, workers, loader, .. }: &Booking) -> f64 {
    let source = &timeline.loaders[loader];
    let sampler = source.settings.as_ref().and_then(|settings| settings.sampler.as_deref());
    let between = source.epochs.windows(2).filter(|_| sampler == Some(Settings::SAMPLER_OF_STREAMS));
    let between: Vec<_> =
        between.map(|pair| common(&(pair[0].steady.end..pair[1].steady.start), &timeline.run)).collect();
    let makes = |slice: &&Slice| {
        workers.part_of(slice) == Some(Part::Worker) && is_making(subject.attribution, slice)
    };
    timeline.others.iter().filter(makes).map(|slice| overlap(&between, &slice.span)).sum()
}

/// Whether `entry` is in a function of the user's that the loader has called, such as Keras's `on_epoch_end`.
fn is_in_users_hook(&Booking { subject, timeline, loader, .. }: &Booking, entry: &Entry) -> bool {
    let (Subject { profile, attribution, .. }, Some(stack)) = (subject, entry.python_stack()) else {
        return false;
    };
    let is_users = |frame| attribution.is_users(profile.frames[frame].function);
    let computes = attribution.python_frame(stack).is_some_and(is_users) || attribution.is_on_arrays(stack);
    let line = attribution.users_frame(stack).map(|frame| Site::of(profile, frame));
    computes && attribution.loader_kind(stack).is_some() && line != timeline.loaders[loader].site
}

/// Whether `entry` is the trainer transforming data in its own step.
pub(crate) fn is_in_loop(attribution: &Attribution, entry: &Entry) -> bool {
    let stack = entry.python_stack().filter(|&stack| attribution.asking_part(stack).is_none());
    entry.slot == Slot::Step
        && entry.activity != Activity::Idle
        && stack.is_some_and(|stack| attribution.handles_data(stack) && attribution.chore(stack).is_none())
}

/// The seconds that workers took from the step: it cannot have waited for them for longer than they ran.
fn contention(usage: &Usage) -> f64 {
    let held = |entry: &Entry| {
        matches!(entry.slot, Slot::Step | Slot::Beside)
            && matches!(entry.activity, Activity::Core | Activity::Gil)
    };
    let runs = |entry: &Entry| {
        matches!(entry.slot, Slot::Make | Slot::Help | Slot::Relay) && entry.activity == Activity::Running
    };
    // A step's threads keep in step, so all are held up while any is. Their waits overlap by chance.
    let in_step = |entry: &Entry| matches!(entry.slot, Slot::Step | Slot::Beside);
    let threads = usage.total(|entry| held(entry) || (in_step(entry) && entry.activity == Activity::Running));
    let step = usage.total(|entry| entry.slot == Slot::Step).min(threads);
    let none_held = (1.0 - ratio(usage.total(held), threads)).max(0.0).powf(ratio(threads, step));
    (step * (1.0 - none_held)).min(usage.total(runs))
}

/// The loader's workers, how many of them had data, and how many threads each has.
fn count_workers(booking: &Booking) -> (usize, usize, usize) {
    let source = &booking.timeline.loaders[booking.loader];
    let set = source.settings.as_ref().and_then(|settings| usize::try_from(settings.num_workers?).ok());
    let set = set.map(|count| count.min(MOST_WORKERS));
    // A loader with one worker, or none, may make its batches in the trainer.
    let Some(stage) = &booking.workers.main else {
        let makes = |slice: &_| is_making(booking.subject.attribution, slice);
        let unseen = set.filter(|&count| count != 1 || !booking.timeline.own.iter().any(makes)).unwrap_or(0);
        return (unseen, unseen, 1);
    };
    if !stage.ruled {
        let processes =
            if stage.in_trainer { stage.working } else { stage.processes.min(stage.working).max(1) };
        return (processes, processes, (stage.working / processes).max(1));
    }
    let workers = set.filter(|&count| count > 0).unwrap_or(stage.alive);
    let mut active = source.active_workers.clone();
    active.sort_unstable();
    let ends = active.iter().skip(1).map(|(time, _)| *time).chain([u64::MAX]);
    let spells = active.iter().zip(ends).filter(|((_, count), _)| *count > 0);
    let spells =
        spells.map(|(&(time, count), end)| (count, length(&common(&(time..end), &booking.timeline.run))));
    // Where the loader does not say, a worker that did next to nothing while the others worked had no data.
    let seen = if stage.busy >= HAS_DATA { stage.working } else { workers };
    (workers, heaviest(spells).map_or(seen, |(count, _)| count as usize).clamp(1, workers), 1)
}

fn worker_use(booking: &Booking, usage: &Usage, exhausted: usize) -> WorkerUse {
    let (attribution, main) = (booking.subject.attribution, booking.workers.main.as_ref());
    let makes =
        |entry: &Entry| entry.is_loading() && matches!(entry.slot, Slot::Make | Slot::Help | Slot::Stall);
    let named = usage.select(makes).filter(|(entry, _)| attribution.rows[entry.row].preprocessing);
    let [working, resting] = [Slot::Make, Slot::Rest].map(|slot| usage.total(|entry| entry.slot == slot));
    let fetches = |slice: &&Slice| slice.loader == booking.loader && attribution.fetches(slice.stack);
    let calls =
        booking.timeline.own.iter().filter(fetches).filter_map(|slice| attribution.gpu_call(slice.stack));
    let is_at_home = main.is_none_or(|stage| stage.in_trainer);
    // A library's loader may convert its batches too, but leaves only its dataset to workers.
    let is_handmade = booking.timeline.loaders[booking.loader].kind.is_none();
    let could_move = |entry: &Entry| {
        let is_the_datasets =
            is_handmade || entry.python_stack().is_some_and(|stack| attribution.fetches(stack));
        (is_at_home && makes(entry) && is_the_datasets) || is_in_loop(attribution, entry)
    };
    let in_runtime = usage.total(|entry| {
        could_move(entry) && entry.stack.is_some_and(|stack| attribution.is_under(stack, Traits::RUNTIME))
    });
    WorkerUse {
        in_runtime: ratio(in_runtime, usage.total(could_move)),
        exhausted,
        threads: main.is_some_and(|stage| stage.in_trainer),
        waves: main.map_or(0, |stage| stage.waves),
        busy: main
            .filter(|stage| stage.row.is_some() || (stage.in_trainer && resting == 0.0))
            .map_or(ratio(working, working + resting), |stage| stage.busy.min(1.0)),
        costliest: heaviest(named.map(|(entry, time)| (entry.row, time))).map(|(row, _)| row),
        stage: main.and_then(|stage| stage.row),
        // Seeding enters the runtime too, and does no harm in a worker.
        gpu_call: calls.filter(|call| *call != GpuCall::Other).min(),
    }
}
