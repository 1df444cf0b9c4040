//! Sorts the threads that work for a trainer into its loaders, and each loader's into stages.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use feedscope_attribute::{Attribution, Phase, Role, RowId};
use feedscope_profile::{FunctionId, ProcessId, Profile, ThreadId};
use rustc_hash::FxHashMap;

use crate::thresholds::{BORN_BEFORE, KNOWN_WORKERS, MOST, STAGE_FULL, STARVED, WORKING};
use crate::timeline::{Activity, Call, Slice, Timeline, at_work};
use crate::{Subject, common, heaviest, length, overlap, ratio};

/// A thread's part in its loader.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Part {
    /// It is of the stage that does most of the work.
    Worker,
    /// It is of the busiest other stage, such as a prefetching or a pinning thread.
    Relay,
    /// It belongs to a thread pool, or a transform has started it for one item.
    Helper,
    /// It only needs some CPU, as a feeder does.
    Side,
}

/// Threads that do the same work.
#[derive(Debug, Clone, Default)]
pub(crate) struct Stage {
    pub threads: Vec<ThreadId>,
    /// The most that were alive at one time and did any of the work.
    pub working: usize,
    /// The most that were alive at one time.
    pub alive: usize,
    /// The share of the selected time for which the busiest of them worked.
    pub busy: f64,
    /// The most processes that they were in at one time.
    pub processes: usize,
    /// How many times they were started, each time after earlier ones had ended.
    pub waves: usize,
    /// Whether they are threads of the trainer's own process.
    pub in_trainer: bool,
    /// Whether they are a known loader's, which hands each a batch in turn.
    pub ruled: bool,
    pub pins: bool,
    /// The one row that it is, where stages share their threads and each has its own concurrency.
    pub row: Option<RowId>,
}

/// The threads of one loader.
#[derive(Debug, Clone, Default)]
pub(crate) struct Workers {
    pub main: Option<Stage>,
    pub relay: Option<Stage>,
    pub parts: BTreeMap<ThreadId, Part>,
}

/// What one thread did for the trainer, in seconds.
#[derive(Default)]
struct Work {
    /// By the loader that was last asked.
    by_loader: BTreeMap<usize, f64>,
    /// By the outermost function of the user's.
    by_entry: BTreeMap<Option<FunctionId>, f64>,
    /// In the selected time, by row.
    by_row: BTreeMap<RowId, f64>,
    selected: f64,
    /// The part of that which lies within an epoch.
    in_epochs: f64,
    /// The part of it that is a wait on a lock, which any thread may be in.
    locked: f64,
    /// When it last worked.
    last: u64,
}

/// Whether a thread that serves a trainer is making batches in `slice`.
pub(crate) fn is_making(attribution: &Attribution, slice: &Slice) -> bool {
    let feeds = slice.label.phase == Phase::Fetch || attribution.rows[slice.label.row].preprocessing;
    feeds && slice.activity != Activity::Idle
}

fn work_of_threads(subject: Subject, timeline: &Timeline) -> BTreeMap<ThreadId, Work> {
    let Subject { profile, attribution, .. } = subject;
    let epochs: Vec<Vec<_>> = timeline
        .loaders
        .iter()
        .map(|loader| loader.epochs.iter().map(|epoch| epoch.steady.clone()).collect())
        .collect();
    let (mut threads, mut entries) = (BTreeMap::<ThreadId, Work>::new(), FxHashMap::default());
    for slice in &timeline.others {
        let work = threads.entry(slice.thread).or_default();
        if is_making(attribution, slice) {
            let entry = entries.entry(slice.stack).or_insert_with(|| {
                let own = profile
                    .frames_of(slice.stack)
                    .into_iter()
                    .skip(attribution.inherited_frames(slice.stack));
                own.map(|frame| profile.frames[frame].function)
                    .find(|&function| attribution.is_users(function))
            });
            let loader = timeline.step_at(slice.span.end).map_or(0, |step| step.loader);
            let selected = common(&slice.span, &timeline.run);
            *work.by_loader.entry(loader).or_default() += length(&slice.span);
            *work.by_entry.entry(*entry).or_default() += length(&slice.span);
            *work.by_row.entry(slice.label.row).or_default() += length(&selected);
            (work.selected, work.last) = (work.selected + length(&selected), work.last.max(slice.span.end));
            work.locked += if slice.activity == Activity::Lock { length(&selected) } else { 0.0 };
            work.in_epochs += overlap(&epochs[loader], &selected);
        }
    }
    threads
}

/// The threads of each of the trainer's loaders.
pub(crate) fn of_loaders(subject: Subject, timeline: &Timeline) -> Vec<Workers> {
    let Subject { profile, attribution, .. } = subject;
    let (work, home) = (work_of_threads(subject, timeline), profile.threads[timeline.thread].process);
    let mut by_process = BTreeMap::<ProcessId, Vec<_>>::new();
    let mut worked = BTreeMap::<ProcessId, f64>::new();
    for (&id, work) in &work {
        *worked.entry(profile.threads[id].process).or_default() += work.selected;
        by_process.entry(profile.threads[id].process).or_default().extend(work.by_loader.clone());
    }
    let by_process: BTreeMap<_, _> =
        by_process.into_iter().map(|(id, times)| (id, heaviest(times))).collect();
    let pids = timeline
        .loaders
        .iter()
        .enumerate()
        .flat_map(|(at, loader)| loader.worker_pids.iter().map(move |pid| (*pid, at)));
    let by_pid: BTreeMap<_, _> = pids.collect();
    let loader_of = |id: ThreadId| {
        let (thread, process) = (&profile.threads[id], profile.process_of(id));
        let by_work = if thread.process == home {
            heaviest(work[&id].by_loader.clone())
        } else {
            by_process[&thread.process]
        };
        let birth = if thread.process == home { thread.start } else { process.start };
        let step = birth.and_then(|birth| timeline.step_at(birth));
        // Loaders that are asked together work at the same times, but each starts its own workers.
        let starter = step.filter(|step| {
            step.call == Call::Start && !step.is_sampled() && step.span.contains(&birth.unwrap_or(0))
        });
        let known = by_pid.get(&process.pid).copied().or(starter.map(|step| step.loader));
        // A loader that gives the trainer nothing, and yet has busy workers, is read by another one's dataset.
        let is_inner = |loader: usize| {
            timeline.loaders[loader].epochs.is_empty()
                && worked[&thread.process] >= WORKING * length(&timeline.run)
        };
        known
            .filter(|&loader| !is_inner(loader))
            .or(by_work.map(|(loader, _)| loader))
            .or(step.map(|step| step.loader))
            .unwrap_or(0)
    };

    let mut loaders = vec![Workers::default(); timeline.loaders.len()];
    let mut groups = vec![BTreeMap::<_, Vec<ThreadId>>::new(); loaders.len()];
    for (&id, own) in &work {
        let (loader, role, ruled) =
            (loader_of(id), &attribution.roles[id], attribution.is_loaders_worker(id));
        loaders[loader].parts.insert(
            id,
            if matches!(role, Role::Pool(_) | Role::Helper | Role::Device) {
                Part::Helper
            } else {
                Part::Side
            },
        );
        // A pool that fills a cache works before an epoch, or between two.
        let takes_part = ruled || own.in_epochs >= MOST * own.selected && own.selected > 0.0;
        if matches!(role, Role::Worker | Role::PinMemory) && takes_part {
            // A pool's processes and a library's threads take whatever task comes next.
            let entry = heaviest(own.by_entry.clone()).and_then(|(entry, _)| entry);
            let entry = entry.filter(|_| !ruled && !attribution.runs_tasks(id));
            let key = (
                ruled,
                *role == Role::PinMemory,
                profile.threads[id].process == home,
                profile.is_main(id),
                entry,
            );
            groups[loader].entry(key).or_default().push(id);
        }
    }
    for (index, (workers, mut groups)) in loaders.iter_mut().zip(groups).enumerate() {
        // Beside a trainer that makes its own batches, a thread that does a little is no worker.
        let own = timeline
            .own
            .iter()
            .filter(|slice| slice.loader == index && slice.asks() && is_making(attribution, slice));
        let least = WORKING * own.map(|slice| length(&common(&slice.span, &timeline.run))).sum::<f64>();
        groups.retain(|(ruled, ..), threads| {
            *ruled || threads.iter().map(|id| work[id].selected - work[id].locked).sum::<f64>() >= least
        });
        let source = &timeline.loaders[index];
        let stages = groups.into_iter().map(|((ruled, pins, in_trainer, ..), threads)| Stage {
            pins,
            in_trainer,
            ..Stage::new(profile, threads, ruled, &work, &timeline.run)
        });
        workers.choose(stages.filter(|stage| stage.alive > 0).collect(), &work, length(&timeline.run));
        let seconds = timeline.times_of(source.turn).iter().map(length).sum();
        let lost: f64 = timeline.steps.iter().filter(|step| step.loader == index).map(|step| step.lost).sum();
        if source.kind.as_ref().is_some_and(|kind| kind.stages) {
            workers.split_by_rows(&work, seconds);
        } else if let Some(stage) =
            workers.main.as_mut().filter(|stage| !stage.ruled && lost >= STARVED * seconds)
        {
            stage.count_as_one_if_serial(attribution, timeline, seconds);
        }
    }
    loaders
}

impl Stage {
    fn new(
        profile: &Profile,
        threads: Vec<ThreadId>,
        ruled: bool,
        work: &BTreeMap<ThreadId, Work>,
        run: &Range<u64>,
    ) -> Self {
        let most = threads.iter().map(|id| work[id].selected).fold(0.0, f64::max);
        let working: Vec<_> =
            threads.iter().copied().filter(|id| work[id].selected > WORKING * most).collect();
        let (alive, processes, waves) = census(profile, &threads, run, |_| u64::MAX);
        // A library may start the next epoch's threads before it ends the last one's.
        let working =
            census(profile, &working, run, |id| if ruled { u64::MAX } else { work[&id].last }).0.max(1);
        Self {
            threads,
            working,
            alive,
            busy: ratio(most, length(run)),
            processes,
            waves,
            ruled,
            ..Self::default()
        }
    }

    /// Threads that never work side by side, although the trainer starves, pass one task around, as TensorFlow's do
    /// with a generator.
    fn count_as_one_if_serial(&mut self, attribution: &Attribution, timeline: &Timeline, seconds: f64) {
        let has_work = |slice: &&Slice| is_making(attribution, slice) || slice.activity == Activity::Gil;
        let own = timeline.others.iter().filter(|slice| self.threads.binary_search(&slice.thread).is_ok());
        let (any, each) = at_work(own.filter(has_work).filter(|slice| timeline.run.contains(&slice.time())));
        if any >= STAGE_FULL * seconds && each < (1.0 + WORKING) * any {
            (self.working, self.busy) = (1, ratio(each, seconds));
        }
    }
}

impl Workers {
    /// Gives each of `stages` its part, in a run of so many `seconds`.
    fn choose(&mut self, stages: Vec<Stage>, work: &BTreeMap<ThreadId, Work>, seconds: f64) {
        let busy = |stage: &Stage| stage.threads.iter().map(|id| work[id].selected).sum::<f64>();
        // Threads inside a known loader's workers help those, however much they do.
        let has_known = stages.iter().any(|stage| stage.ruled && !stage.in_trainer);
        let (helpers, mut stages): (Vec<_>, Vec<_>) =
            stages.into_iter().partition(|stage| has_known && !stage.ruled && !stage.in_trainer);
        let rank = |stage: &Stage| {
            busy(stage) + if stage.ruled { busy(stage) + KNOWN_WORKERS * seconds } else { 0.0 }
        };
        let main = (0..stages.len())
            .filter(|&at| !stages[at].pins)
            .max_by(|&a, &b| rank(&stages[a]).total_cmp(&rank(&stages[b])));
        self.main = main.map(|at| stages.swap_remove(at));
        let load = |stage: &Stage| busy(stage) / stage.working as f64;
        self.relay = stages.into_iter().max_by(|a, b| load(a).total_cmp(&load(b)));
        for (stages, part) in [
            (self.main.as_slice(), Part::Worker),
            (self.relay.as_slice(), Part::Relay),
            (&helpers, Part::Helper),
        ] {
            self.parts.extend(stages.iter().flat_map(|stage| &stage.threads).map(|&id| (id, part)));
        }
    }

    /// Where each stage has its own concurrency, the threads that they share say nothing of it. But a stage that
    /// holds the others up always has as many items in hand as it may.
    fn split_by_rows(&mut self, work: &BTreeMap<ThreadId, Work>, seconds: f64) {
        let Some(pool) = self.main.clone() else { return };
        let stage = |skip: Option<RowId>| {
            let rows = pool.threads.iter().flat_map(|id| work[id].by_row.clone());
            let (row, time) = heaviest(rows.filter(|(row, _)| Some(*row) != skip && *row != RowId::OTHER))?;
            let width = (ratio(time, seconds) - WORKING).ceil().max(1.0);
            let (working, busy) = (width as usize, ratio(time, seconds * width));
            Some(Stage { row: Some(row), working, alive: working, busy, ..pool.clone() })
        };
        if let Some(main) = stage(None).filter(|main| main.busy >= STAGE_FULL) {
            (self.relay, self.main) = (stage(main.row).or(self.relay.take()), Some(main));
        }
    }

    /// The part that `slice` plays, if its thread is one of these.
    pub fn part_of(&self, slice: &Slice) -> Option<Part> {
        let row = |stage: &Option<Stage>| stage.as_ref().and_then(|stage| stage.row);
        Some(match (*self.parts.get(&slice.thread)?, row(&self.main)) {
            (Part::Worker, Some(_)) if Some(slice.label.row) == row(&self.relay) => Part::Relay,
            (Part::Worker, Some(main)) if slice.label.row != main => Part::Side,
            (part, _) => part,
        })
    }
}

/// Of the `threads` that lived `during` some time: the most alive at once, the most processes that those
/// were in, and the number of waves in which they came. Each counts only `until` some time.
fn census(
    profile: &Profile,
    threads: &[ThreadId],
    during: &Range<u64>,
    until: impl Fn(ThreadId) -> u64,
) -> (usize, usize, usize) {
    let mut changes = BTreeSet::new();
    for &id in threads {
        let (thread, process) = (&profile.threads[id], profile.process_of(id));
        let life = thread.start.or(process.start).unwrap_or(0)
            ..thread.end.or(process.end).unwrap_or(u64::MAX).min(until(id));
        let born_just_before = life.start < during.start && during.start - life.start < BORN_BEFORE;
        if !life.is_empty() && life.start < during.end && (during.start < life.end || born_just_before) {
            changes.extend([(life.start, true, id), (life.end, false, id)]);
        }
    }
    let (mut by_process, mut alive, mut most, mut waves) =
        (BTreeMap::<ProcessId, usize>::new(), 0, (0, 0), 0);
    for (_, born, id) in changes {
        let process = profile.threads[id].process;
        let count = by_process.entry(process).or_default();
        waves += usize::from(alive == 0);
        (*count, alive) = if born { (*count + 1, alive + 1) } else { (*count - 1, alive - 1) };
        if *count == 0 {
            by_process.remove(&process);
        }
        most = most.max((alive, by_process.len()));
    }
    (most.0, most.1, waves)
}
