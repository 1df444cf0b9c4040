//! Puts the whole job together: every trainer with its loaders, the findings, and the further tables.

use std::collections::BTreeMap;
use std::ops::Range;

use feedscope_attribute::{Basis, Obstacle, Phase, Role, RowId, Sign};
use feedscope_profile::keys::process;
use feedscope_profile::{EventKind, FunctionId, ThreadId};

use crate::course::Course;
use crate::ledger::{Activity, Books, Entry, Slot, helped_rows};
use crate::shifts::{self, Shift};
use crate::stalls::{self, Recurrence, Stall};
use crate::trainer::{self, History, WorkerSigns};
use crate::{
    Cpus, Device, Finding, GpuUse, Limit, Loader, Memory, PoolUse, Rank, RowTime, STARVED, Site, Straggler,
    Subject, ThreadTime, Times, common, crew, extent, findings, gpu, length, memory, ranks, ratio, wall,
};

/// One trainer, with the loaders that it used in the selected time.
#[derive(Debug, Clone)]
pub struct Trainer {
    /// Its thread.
    pub thread: ThreadId,
    /// Its global rank in a distributed job.
    pub rank: Option<u32>,
    /// Its time with all its loaders together.
    pub times: Times,
    /// How its run went over time.
    pub course: Course,
    /// Its longest waits, the longest first.
    pub stalls: Vec<Stall>,
    /// The long waits that recur, the costliest first.
    pub recurrences: Vec<Recurrence>,
    /// The lasting changes of its speed, in order.
    pub shifts: Vec<Shift>,
    /// Its loaders, in the order of their first use. Never empty.
    pub loaders: Vec<Loader>,
    /// Its dealings with a GPU, if it has one.
    pub gpu: Option<GpuUse>,
}

impl Trainer {
    /// The loader to which it lost the most time.
    pub fn worst_loader(&self) -> &Loader {
        self.loaders
            .iter()
            .reduce(|worst, it| if it.times.lost_seconds > worst.times.lost_seconds { it } else { worst })
            .unwrap_or(&self.loaders[0])
    }
}

/// A loop of which we cannot say whether it waits for data.
#[derive(Debug, Clone, PartialEq)]
pub struct Undecided {
    /// Why not.
    pub obstacle: Obstacle,
    /// The name of the function that it is in.
    pub function: String,
    /// Its lines in order, each with its seconds in the selected time.
    pub lines: Vec<(Site, f64)>,
}

/// What a recording says about the health of its input pipeline.
#[derive(Debug, Clone, Default)]
pub struct Diagnosis {
    /// The trainers that used a loader, the worst fed first.
    pub trainers: Vec<Trainer>,
    /// Their times together: means, and for throughput the sum.
    pub times: Times,
    /// Where there is no such trainer, the loop that looks most like one.
    pub undecided: Option<Undecided>,
    /// What to change, greatest gain first.
    pub findings: Vec<Finding>,
    /// The CPU seconds that each row takes for an item, where items were counted.
    pub per_item: BTreeMap<RowId, f64>,
    /// The same for a batch.
    pub per_batch: BTreeMap<RowId, f64>,
    /// The wall time of each trainer and worker.
    pub threads: Vec<ThreadTime>,
    /// The wall time of each preprocessing row, longest first.
    pub transforms: Vec<RowTime>,
    /// The CPU time of each thread pool, greatest first.
    pub pools: Vec<PoolUse>,
    /// The ranks of a distributed job.
    pub ranks: Vec<Rank>,
    /// The rank that the others wait for, if one stands out.
    pub straggler: Option<Straggler>,
    /// The GPUs that the job used.
    pub gpus: Vec<Device>,
    /// The memory of each process.
    pub memory: Memory,
}

/// Diagnoses the selected time and trainers.
pub fn diagnose(subject: Subject) -> Diagnosis {
    let helped = helped_rows(subject.profile, subject.attribution);
    let (mut trainers, unsure): (Vec<_>, Vec<_>) =
        trainers(subject, &helped).into_iter().partition(|it| is_sure(subject, it));
    trainers.sort_by(|a, b| b.times.starved_share().total_cmp(&a.times.starved_share()));
    gpu::compare_ranks(&mut trainers);
    let (threads, transforms, pools) = wall::split(subject, &judged(subject, &trainers), &helped);
    let ranks = ranks::list(subject.profile, &trainers);
    let mut diagnosis = Diagnosis {
        times: pooled(&trainers),
        undecided: undecided(subject, &unsure).filter(|_| trainers.is_empty()),
        findings: Vec::new(),
        per_item: row_costs(&trainers, |loader| Some(loader.settings.as_ref()?.batch_size? as f64)),
        per_batch: row_costs(&trainers, |_| Some(1.0)),
        straggler: ranks::straggler(&ranks),
        gpus: gpu::devices(subject, &trainers),
        memory: memory::memory(subject),
        trainers,
        threads,
        transforms,
        pools,
        ranks,
    };
    diagnosis.findings = findings::find(subject, &diagnosis);
    diagnosis
}

/// The time that the verdict is about: from the first batch of any trainer to the last.
fn judged(subject: Subject, trainers: &[Trainer]) -> Range<u64> {
    let runs = trainers.iter().map(|it| it.course.run());
    runs.reduce(|all, run| all.start.min(run.start)..all.end.max(run.end)).unwrap_or(subject.window.clone())
}

fn trainers(
    subject: Subject,
    helped: &std::collections::BTreeSet<(feedscope_profile::ProcessId, RowId)>,
) -> Vec<Trainer> {
    let Subject { profile, attribution, window, .. } = subject;
    let pieces = trainer::of_trainers(profile, attribution);
    let mut crews: BTreeMap<ThreadId, (Vec<u32>, WorkerSigns)> =
        pieces.keys().map(|&id| (id, Default::default())).collect();
    for (index, (sample, label)) in (0..).zip(profile.samples.iter().zip(&attribution.labels)) {
        let trainer = attribution.serves[sample.thread].filter(|&trainer| trainer != sample.thread);
        let Some(((samples, signs), span)) =
            trainer.and_then(|id| crews.get_mut(&id)).zip(extent(profile, sample))
        else {
            continue;
        };
        samples.push(index);
        if label.phase == Phase::Fetch && label.basis == Basis::Seen {
            signs.fetches.push(sample.time);
        }
        let makes =
            attribution.roles[sample.thread] == Role::Worker && attribution.rows[label.row].preprocessing;
        if attribution.is_loaders_worker(sample.thread) || makes {
            let known = signs.served.take().unwrap_or(span.clone());
            signs.served = Some(known.start.min(span.start)..known.end.max(span.end));
        }
    }
    for (id, thread) in profile.threads.iter().filter(|(id, _)| attribution.roles[*id] == Role::Worker) {
        if let Some((_, signs)) = attribution.serves[id].and_then(|trainer| crews.get_mut(&trainer)) {
            signs.births.extend(thread.start.filter(|_| attribution.is_loaders_worker(id)));
            signs.makers += 1;
        }
    }
    let mut watched = BTreeMap::<ThreadId, Vec<_>>::new();
    for it in trainer::watched(profile) {
        watched.entry(attribution.serves[it.thread].unwrap_or(it.thread)).or_default().push(it);
    }
    let mut histories = Vec::new();
    for ((thread, pieces), (samples, mut signs)) in pieces.into_iter().zip(crews.into_values()) {
        signs.fetches.sort_unstable();
        signs.births.sort_unstable();
        let watched = watched.remove(&thread).unwrap_or_default();
        let history = History::new(profile, attribution, thread, pieces, &watched, &signs);
        // A count that was last read before a live view's first second still dates from then.
        let since = profile.runs[profile.process_of(history.thread).run].start.max(window.start);
        histories.extend(history.run(&(since..window.end.max(since))).map(|run| (history, samples, run)));
    }
    let runs: Vec<(ThreadId, Range<u64>)> =
        histories.iter().map(|(it, _, run)| (it.thread, run.clone())).collect();
    let trainer = |((history, samples, run), own): (&(History, Vec<u32>, Range<u64>), _)| {
        let books = Books { profile, attribution, helped, history, samples, run };
        let crews = crew::of_loaders(profile, attribution, history, samples, run);
        let loader = |(index, (supply, crew)): (usize, (&Option<_>, &crew::Crew))| {
            let cpus =
                Cpus::new(profile, own, crew.workers.as_ref().map_or(&[], |stage| &stage.threads), &runs);
            Loader::new(&books, index, supply.as_ref()?, crew, cpus, window)
        };
        let mut loaders: Vec<_> =
            history.supplies.iter().zip(&crews).enumerate().filter_map(loader).collect();
        name(&mut loaders);
        let gpu = gpu::measure(&books, &mut loaders);
        let rank =
            profile.process_of(history.thread).facts.get(process::RANK).and_then(|rank| rank.parse().ok());
        let main = loaders.iter().max_by(|a, b| a.times.run_seconds.total_cmp(&b.times.run_seconds))?;
        let course = Course::new(history, run);
        let (stalls, recurrences) = stalls::find(&books, &course, &loaders);
        Some(Trainer {
            thread: history.thread,
            shifts: shifts::find(&books, &course, main),
            stalls,
            recurrences,
            course,
            rank,
            times: together(&loaders),
            gpu,
            loaders,
        })
    };
    histories
        .iter()
        .zip(&runs)
        .filter(|((history, ..), _)| subject.threads[history.thread])
        .filter_map(trainer)
        .collect()
}

/// Names each loader by its dataset, its kind or its line, and numbers those that share a name.
fn name(loaders: &mut [Loader]) {
    let plain = |it: &Loader| {
        let dataset = it.settings.as_ref().and_then(|settings| settings.dataset.clone());
        let line = || it.site.as_ref().map(Site::short);
        dataset
            .or_else(|| Some(it.kind.as_ref()?.name.clone()))
            .or_else(line)
            .unwrap_or_else(|| "loader".into())
    };
    let names: Vec<_> = loaders.iter().map(plain).collect();
    for (at, (loader, name)) in loaders.iter_mut().zip(&names).enumerate() {
        let among = |names: &[String]| names.iter().filter(|other| *other == name).count();
        loader.name =
            if among(&names) > 1 { format!("{name}#{}", among(&names[..=at])) } else { name.clone() };
    }
}

/// One trainer's times with all its `loaders`. Those that share a turn share its time and its batches.
fn together(loaders: &[Loader]) -> Times {
    let of_turns = || {
        loaders
            .iter()
            .enumerate()
            .filter(|(at, it)| loaders[..*at].iter().all(|other| other.turn != it.turn))
            .map(|(_, it)| &it.times)
    };
    let all = |part: fn(&Times) -> f64| loaders.iter().map(|it| part(&it.times)).sum::<f64>();
    let (run_seconds, steady_seconds) =
        (of_turns().map(|it| it.run_seconds).sum(), of_turns().map(|it| it.steady_seconds).sum());
    let mean = |part: fn(&Times) -> Option<f64>| {
        of_turns().map(|it| Some(ratio(part(it)? * it.run_seconds, run_seconds))).sum::<Option<f64>>()
    };
    let (wait_seconds, lost_seconds) = (all(|it| it.wait_seconds), all(|it| it.lost_seconds));
    let lost_share = ratio(lost_seconds, run_seconds).min(1.0);
    let hidden = loaders.iter().filter_map(|it| Some(it.times.hidden_share? * it.times.run_seconds));
    let hidden_share = hidden.reduce(|a, b| a + b).map(|seconds| ratio(seconds, run_seconds));
    let worst = loaders.iter().map(|it| &it.times).max_by(|a, b| a.lost_seconds.total_cmp(&b.lost_seconds));
    Times {
        wait_share: Some(ratio(wait_seconds, steady_seconds).min(1.0)),
        startup_seconds: all(|it| it.startup_seconds),
        shutdown_seconds: all(|it| it.shutdown_seconds),
        wait_seconds,
        steady_seconds,
        epochs: loaders.iter().map(|it| it.times.epochs).max().unwrap_or(0),
        workers: loaders.iter().map(|it| it.times.workers).max().unwrap_or(0),
        lost_share: Some(lost_share),
        lost_seconds,
        run_seconds,
        unexplained_share: mean(|it| it.unexplained_share),
        in_loop_share: mean(|it| it.in_loop_share),
        batches_per_second: mean(|it| it.batches_per_second),
        items_per_second: mean(|it| it.items_per_second),
        hidden_share,
        limit: if lost_share - hidden_share.unwrap_or(0.0) < STARVED
            && loaders.len() > 1
            && worst.and_then(|it| it.limit) != Some(Limit::Gpu)
        {
            Some(Limit::Trainer)
        } else {
            worst.and_then(|it| it.limit)
        },
    }
}

fn pooled(trainers: &[Trainer]) -> Times {
    let Some(worst) = trainers.first() else { return Times::default() };
    let mean = |part: fn(&Times) -> f64| {
        trainers.iter().map(|it| part(&it.times)).sum::<f64>() / trainers.len() as f64
    };
    let total =
        |part: fn(&Times) -> Option<f64>| trainers.iter().map(|it| part(&it.times)).sum::<Option<f64>>();
    let (wait_seconds, steady_seconds) = (mean(|it| it.wait_seconds), mean(|it| it.steady_seconds));
    let (lost_seconds, run_seconds) = (mean(|it| it.lost_seconds), mean(|it| it.run_seconds));
    Times {
        wait_share: Some(ratio(wait_seconds, steady_seconds).min(1.0)),
        startup_seconds: mean(|it| it.startup_seconds),
        shutdown_seconds: mean(|it| it.shutdown_seconds),
        wait_seconds,
        steady_seconds,
        epochs: trainers.iter().map(|it| it.times.epochs).max().unwrap_or(0),
        workers: trainers.iter().map(|it| it.times.workers).max().unwrap_or(0),
        lost_share: Some(ratio(lost_seconds, run_seconds).min(1.0)),
        lost_seconds,
        run_seconds,
        unexplained_share: Some(mean(|it| it.unexplained_share.unwrap_or(0.0))),
        in_loop_share: Some(mean(|it| it.in_loop_share.unwrap_or(0.0))),
        batches_per_second: total(|it| it.batches_per_second),
        items_per_second: total(|it| it.items_per_second),
        hidden_share: total(|it| it.hidden_share).map(|sum| sum / trainers.len() as f64),
        limit: worst.times.limit,
    }
}

/// Each row's CPU seconds for one unit, of which a loader's batch has `units`.
fn row_costs(trainers: &[Trainer], units: impl Fn(&Loader) -> Option<f64>) -> BTreeMap<RowId, f64> {
    let mut rows = BTreeMap::<RowId, (f64, f64)>::new();
    for loader in trainers.iter().flat_map(|it| &it.loaders) {
        let Some(((costs, batches), units)) = loader.row_costs().zip(units(loader)) else { continue };
        for (row, seconds) in costs {
            let sums = rows.entry(row).or_default();
            *sums = (sums.0 + seconds, sums.1 + batches * units);
        }
    }
    rows.into_iter().map(|(row, (seconds, units))| (row, ratio(seconds, units))).collect()
}

/// A line that was taken on a weak sign may be the wrong one. It clears the loader only if the rest of
/// the loop is known to be the step.
fn is_sure(subject: Subject, trainer: &Trainer) -> bool {
    let weak = trainer.loaders.iter().all(|it| it.sign.is_some_and(|sign| sign <= Sign::Iterator));
    let unknown = |it: &Entry| {
        let known = it.row == RowId::MODEL
            || it.activity == Activity::Asleep
            || crate::loader::is_in_loop(subject.attribution, it);
        it.slot == Slot::Step && !known
    };
    let unknown: f64 = trainer.loaders.iter().map(|it| it.ledger.total(unknown)).sum();
    !weak || trainer.times.lost_share >= Some(STARVED) || unknown < 0.5 * trainer.times.run_seconds
}

fn undecided(subject: Subject, unsure: &[Trainer]) -> Option<Undecided> {
    let Subject { profile, attribution, window, threads } = subject;
    let weak = attribution.loops.iter().filter(|it| unsure.iter().any(|trainer| trainer.thread == it.thread));
    let doubts = attribution.doubts.iter().map(|it| (it.thread, it.function, it.obstacle));
    let all =
        weak.map(|it| (it.thread, it.function, Obstacle::Thin)).chain(doubts).filter(|it| threads[it.0]);
    let is_main = |id: ThreadId| profile.threads[id].tid == profile.process_of(id).pid;
    let (thread, function, obstacle): (_, FunctionId, _) =
        all.min_by_key(|it| (attribution.roles[it.0] != Role::Trainer, !is_main(it.0), it.0))?;
    let mut stacks = BTreeMap::new();
    for (sample, label) in
        profile.samples.iter().zip(&attribution.labels).filter(|(it, _)| it.thread == thread)
    {
        if label.row != RowId::START_UP && profile.events[sample.event].kind != EventKind::Counter {
            *stacks.entry(label.under.unwrap_or(sample.stack)).or_insert(0.0) +=
                length(&common(&extent(profile, sample)?, window));
        }
    }
    let mut lines = BTreeMap::new();
    for (stack, time) in stacks.into_iter().filter(|(_, time)| *time > 0.0) {
        if let Some(frame) = profile.walk(stack).find(|&frame| profile.frames[frame].function == function) {
            *lines.entry(profile.frames[frame].line).or_insert(0.0) += time;
        }
    }
    let lines: Vec<_> =
        lines.into_iter().map(|(line, time)| (Site::new(profile, function, line), time)).collect();
    (!lines.is_empty()).then(|| Undecided {
        obstacle,
        function: profile.functions[function].name.clone(),
        lines,
    })
}
