//! Puts the whole job together: every trainer with its loaders, the findings, and the further tables.

use std::collections::BTreeMap;
use std::ops::Range;

use feedscope_attribute::RowId;
use feedscope_profile::ThreadId;

use crate::incidents::{self, Incident};
use crate::shifts::{self, Shift};
use crate::stalls::{self, Recurrence, Stall};
use crate::thresholds::{MOST, STARVED};
use crate::timeline::{self, Timeline};
use crate::usage::Booking;
use crate::{
    Cpus, Device, Doubt, Finding, GpuUse, Limit, Loader, Memory, Needless, PoolUse, Rank, RowTime, Site,
    Spent, Straggler, Subject, ThreadTime, Times, Topic, Undecided, budget, doubts, findings, gpu, memory,
    ranks, ratio, wall, whole, workers,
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
    /// When it asked for batches, and when they came.
    pub timeline: Timeline,
    /// Where each second of its run went, the longest line first.
    pub budget: Vec<Spent>,
    /// What keeps its loaders from being cleared, beside the time lost to them.
    pub doubts: Vec<Doubt>,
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
            .reduce(
                |worst, next| if next.times.lost_seconds > worst.times.lost_seconds { next } else { worst },
            )
            .unwrap_or(&self.loaders[0])
    }
}

/// What a recording says about the health of its input pipeline.
#[derive(Debug, Clone, Default)]
pub struct Diagnosis {
    /// The hangs and deaths in the selected time.
    pub incidents: Vec<Incident>,
    /// The trainers that used a loader, the worst fed first.
    pub trainers: Vec<Trainer>,
    /// Their times together: means, and for throughput the sum. Ranks that step together lose each other's waits too.
    pub times: Times,
    /// The worst fed trainer's, or else that of the thread which is most like a trainer.
    pub budget: Vec<Spent>,
    /// Where there is no such trainer, the loop that looks most like one.
    pub undecided: Option<Undecided>,
    /// What to change: known cures first, and then by gain.
    pub findings: Vec<Finding>,
    /// The costliest lines of the user's code in making the batches for which the trainer waits most.
    pub lines: Vec<crate::Line>,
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

impl Diagnosis {
    /// Whether there is positive evidence that input holds no trainer up.
    pub fn clears_the_loader(&self) -> bool {
        let is_fed = |times: &Times| times.starved_share() < STARVED;
        let is_clear = |trainer: &Trainer| {
            trainer.doubts.is_empty() && trainer.loaders.iter().all(|loader| is_fed(&loader.times))
        };
        self.incidents.is_empty()
            && !self.trainers.is_empty()
            && is_fed(&self.times)
            && self.trainers.iter().all(is_clear)
    }

    /// The model gives every batch a step. Where most of the time lost went on batches that had none, its limit is wrong.
    fn blame_skipping(&mut self) -> Option<()> {
        let (name, seconds) = self.findings.iter().find_map(|finding| match finding.topic {
            Topic::Needless(Needless::Skipping { seconds, .. }) => Some((finding.loader.as_ref()?, seconds)),
            _ => None,
        })?;
        let trainer = self.trainers.first_mut().filter(|it| seconds >= MOST * it.times.lost_seconds)?;
        let loader = trainer.loaders.iter_mut().find(|loader| loader.name == *name)?;
        for times in [&mut loader.times, &mut trainer.times, &mut self.times] {
            times.limit = Some(Limit::Skipping);
        }
        Some(())
    }

    /// The job's time lost over its worst fed trainer's: above one where ranks wait at different times.
    pub(crate) fn amplification(&self) -> f64 {
        self.trainers
            .first()
            .map_or(1.0, |worst| ratio(self.times.starved_share(), worst.times.starved_share()).max(1.0))
    }
}

/// The time from the first trainer's asking for its first batch to the last one's step on its last.
pub fn run_extent(subject: Subject) -> Option<Range<u64>> {
    // Where the trainer was never seen at work, its batches are not known to be the job's training.
    let is_seen = |timeline: &Timeline| timeline.own.iter().any(|slice| slice.is_own_work());
    let timelines = timeline::of_trainers(subject).into_iter().filter(is_seen);
    whole(timelines.map(|timeline| timeline.extent))
}

/// Diagnoses the selected time and trainers.
pub fn diagnose(subject: Subject) -> Diagnosis {
    let timelines = timeline::of_trainers(subject);
    let runs: Vec<_> = timelines.iter().map(|timeline| (timeline.thread, timeline.run())).collect();
    let selected = timelines.into_iter().filter(|timeline| subject.threads[timeline.thread]);
    let mut trainers: Vec<_> =
        selected.filter_map(|timeline| Trainer::new(subject, timeline, &runs)).collect();
    trainers.sort_by(|a, b| b.times.held_share().total_cmp(&a.times.held_share()));
    gpu::compare_ranks(&mut trainers);
    let judged = whole(trainers.iter().map(|trainer| trainer.timeline.run()));
    let (threads, transforms, pools) = wall::split(subject, judged.as_ref().unwrap_or(subject.window));
    let (budget, undecided) = match trainers.first() {
        Some(worst) => (worst.budget.clone(), None),
        None => budget::without_a_loader(subject).unwrap_or_default(),
    };
    let ranks = ranks::list(subject.profile, &trainers);
    let mut diagnosis = Diagnosis {
        incidents: incidents::within(subject),
        times: ranks::together(&mut trainers),
        budget,
        undecided,
        findings: Vec::new(),
        lines: Vec::new(),
        per_item: row_costs(&trainers, |times| {
            Some(ratio(times.items_per_second?, times.batches_per_second?))
        }),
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
    diagnosis.lines = findings::lines(subject, &diagnosis);
    diagnosis.findings = findings::find(subject, &diagnosis);
    diagnosis.blame_skipping();
    // A hang is no cost that a setting would lower.
    if diagnosis.incidents.iter().any(Incident::is_lasting_hang) {
        diagnosis.findings.retain(|finding| matches!(finding.topic, Topic::Memory { .. }));
    }
    diagnosis
}

impl Trainer {
    /// `runs` has every trainer with the time of its run.
    fn new(subject: Subject, mut timeline: Timeline, runs: &[(ThreadId, Range<u64>)]) -> Option<Self> {
        gpu::leave_out_calls(subject, &mut timeline);
        let workers = workers::of_loaders(subject, &timeline);
        let times = (0..workers.len()).map(|index| (index, Times::of(&timeline, index, subject.window)));
        let times: Vec<_> = times
            .filter(|(_, times)| times.run_seconds > 0.0 && (times.epochs > 0 || times.lost_seconds > 0.0))
            .collect();
        let stalls =
            stalls::find(subject, &timeline, times.iter().map(|(index, times)| (times, &workers[*index])));
        let loader = |(loader, times): (usize, Times)| {
            let workers = &workers[loader];
            let threads = workers.main.as_ref().map_or(&[][..], |stage| &stage.threads);
            let cpus = Cpus::new(subject.profile, &(timeline.thread, timeline.run()), threads, runs);
            let own = stalls.rare.iter().filter(|(_, thread)| workers.parts.contains_key(thread));
            let stalls = &own.cloned().collect::<Vec<_>>();
            Loader::new(&Booking { subject, timeline: &timeline, loader, workers, stalls }, times, cpus)
        };
        let mut loaders: Vec<_> = times.into_iter().map(loader).collect();
        name(&mut loaders);
        let gpu = gpu::measure(subject, &timeline, &mut loaders);
        let main = loaders.iter().max_by(|a, b| a.times.run_seconds.total_cmp(&b.times.run_seconds))?;
        let times = Times::of_trainer(&loaders);
        Some(Self {
            thread: timeline.thread,
            rank: timeline.rank,
            shifts: shifts::find(subject.attribution, &timeline, main),
            stalls: stalls.longest,
            recurrences: stalls.recurrences,
            budget: budget::of(subject, &timeline),
            doubts: doubts::of(subject, &timeline, &times, &loaders),
            timeline: Timeline { own: Vec::new(), others: Vec::new(), ..timeline },
            times,
            gpu,
            loaders,
        })
    }
}

/// Names each loader by its dataset, its kind or its line, and numbers those that share a name.
fn name(loaders: &mut [Loader]) {
    let plain = |loader: &Loader| {
        let dataset = loader.settings.as_ref().and_then(|settings| settings.dataset.clone());
        let line = || loader.site.as_ref().map(Site::short);
        dataset
            .or_else(|| Some(loader.kind.as_ref()?.name.clone()))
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

/// Each row's CPU seconds for one unit, of which a loader's batch has `units`.
fn row_costs(trainers: &[Trainer], units: impl Fn(&Times) -> Option<f64>) -> BTreeMap<RowId, f64> {
    let mut rows = BTreeMap::<RowId, (f64, f64)>::new();
    for loader in trainers.iter().flat_map(|trainer| &trainer.loaders) {
        let Some(((costs, batches), units)) = loader.row_costs().zip(units(&loader.times)) else { continue };
        for (row, seconds) in costs {
            let sums = rows.entry(row).or_default();
            *sums = (sums.0 + seconds, sums.1 + batches * units);
        }
    }
    rows.into_iter().map(|(row, (seconds, units))| (row, ratio(seconds, units))).collect()
}
