//! Measures what one trainer and the processes under it did while its epochs ran.

use std::collections::BTreeMap;
use std::ops::Range;

use feedscope_profile::keys::{counter, fact, process};
use feedscope_profile::{EventKind, Function, Profile, Sample, Table, ThreadId, Wait};

use super::STARVED;
use super::epochs::{self, Epochs};
use super::findings::BUSY;
use super::wall::{WallTime, is_making};
use crate::rules::Loop;
use crate::{Attribution, Label, Phase, Role, RowId, TimeKind, ratio, seconds};

/// A stall this long may be recorded in pieces.
const LONG_STALL: u64 = 1_000_000_000;

/// Seconds in one preprocessing row.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct RowUse {
    pub cpu: f64,
    /// Page faults and allocation.
    pub memory: f64,
    /// Kernel time whose functions we could not see.
    pub unseen_kernel: f64,
    pub io: f64,
}

/// The CPUs that one trainer's processes could use.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Cpus {
    pub online: Option<f64>,
    /// The widest affinity mask of its workers, or its own if it has none.
    pub affinity: Option<f64>,
    pub quota: Option<f64>,
    /// The share of the run for which its cgroup was throttled.
    pub throttled: f64,
    /// The cores that stood idle, were all idle time within the epochs.
    pub idle: Option<f64>,
    /// The trainers that share them.
    pub trainers: f64,
}

impl Cpus {
    /// This trainer's part of the usable cores.
    pub fn usable(&self) -> Option<f64> {
        let shared = [self.online, self.quota].into_iter().flatten().map(|cores| cores / self.trainers);
        shared.chain(self.affinity).reduce(f64::min)
    }
}

/// The measurements behind one trainer's verdict and findings. Times are seconds within its epochs.
#[derive(Debug, Clone, Default)]
pub(super) struct Evidence {
    pub epochs: Epochs,
    pub rank: Option<u32>,
    /// The most workers alive at one time, less those that wait for another loader's turn.
    pub workers: usize,
    /// How many times workers were started, each time after earlier ones had exited.
    pub waves: usize,
    pub cpus: Cpus,
    /// The time of the workers, or of a trainer that has none, in making batches.
    pub making: WallTime,
    /// The workers' whole time.
    pub worker_time: WallTime,
    pub rows: BTreeMap<RowId, RowUse>,
    /// The CPU time of every thread.
    pub cpu: f64,
    /// The time that every thread waited for a core.
    pub core: f64,
    pub spin: f64,
    /// The CPU time of pool threads, by library.
    pub pools: BTreeMap<String, f64>,
    /// The part of that spent on preprocessing.
    pub pooled_preprocessing: f64,
    /// The trainer's wall time in taking batches over.
    pub receiving: f64,
    /// The trainer's time blocked inside the model, which is where it waits for other ranks.
    pub synchronising: f64,
    /// The trainer's time blocked until a batch is ready.
    pub stalled: f64,
    /// Worker time that passed idly during those stalls.
    pub idle_in_stalls: f64,
    /// The trainer's time in making batches itself.
    own_making: f64,
    stalls: Vec<Range<u64>>,
    idle: Vec<Range<u64>>,
}

impl Evidence {
    pub fn steady(&self) -> f64 {
        seconds(self.epochs.steady)
    }

    pub fn wait_share(&self) -> f64 {
        ratio(seconds(self.epochs.waiting), self.steady())
    }

    /// The share of their time for which the workers had work. A trainer may starve and then do other
    /// things for long, so where it stalls much, what they did meanwhile counts.
    pub fn busy(&self) -> f64 {
        let overall = ratio(self.worker_time.work, self.worker_time.total());
        let in_stalls = ratio(self.idle_in_stalls, self.stalled * self.workers as f64);
        1.0 - if ratio(self.stalled, self.steady()) >= STARVED { overall.min(in_stalls) } else { overall }
    }

    /// Whether the trainer's waiting is mostly its own work of taking batches over. A busy worker is slow
    /// to hand a batch over, but has no next one ready anyway.
    pub fn is_held_up_by_receiving(&self) -> bool {
        ratio(self.receiving, self.steady()) >= STARVED.max(0.5 * self.wait_share()) && self.busy() < BUSY
    }

    pub fn preprocessing_cpu(&self) -> f64 {
        self.rows.values().map(|row| row.cpu).sum()
    }

    /// The share of the loader's capacity that `time` in making batches takes. What idle workers
    /// spend their time on holds nobody up.
    pub fn load(&self, time: f64) -> f64 {
        ratio(time, self.making.total()) * self.busy()
    }

    /// The same for `cpu` seconds of preprocessing, with the waits for a core that come with them.
    pub fn cpu_load(&self, cpu: f64) -> f64 {
        self.load(ratio(cpu, self.preprocessing_cpu()) * (self.making.running + self.making.core))
    }

    fn add(&mut self, profile: &Profile, attribution: &Attribution, sample: &Sample, label: &Label) {
        let Some(span) = epochs::extent(profile, sample) else { return };
        let inside = self.epochs.overlap(&span);
        if inside == 0 {
            return;
        }
        let (event, time) = (profile.events[sample.event].kind, seconds(inside));
        let role = &attribution.roles[sample.thread];
        let blocked = matches!(event, EventKind::Wait(wait) if wait != Wait::Core);
        let making = is_making(attribution, label);
        if making
            && matches!(role, Role::Trainer | Role::Worker)
            && (label.phase != Phase::None || *role == Role::Worker)
        {
            self.making.add(event, label.phase, true, inside);
            if matches!(event, EventKind::Wait(Wait::Io | Wait::Peer)) {
                self.rows.entry(label.row).or_default().io += time;
            }
        }
        if attribution.seen[sample.thread].role == Some(Loop::Worker) {
            self.worker_time.add(event, label.phase, making, inside);
            if blocked && label.phase == Phase::Idle {
                self.idle.push(span);
            }
        } else if sample.thread == self.epochs.thread {
            if Some(label.row) == attribution.transfer {
                self.receiving += time;
            } else if label.phase == Phase::Batch && making {
                self.own_making += time;
            } else if blocked && label.phase == Phase::Batch {
                self.stalls.push(span);
            } else if label.row == RowId::MODEL && matches!(event, EventKind::Wait(Wait::Lock | Wait::Peer)) {
                self.synchronising += time;
            }
        }
        match event {
            EventKind::Cpu => self.add_cpu(profile, attribution, sample, label, time),
            EventKind::Wait(Wait::Core) => self.core += time,
            _ => {}
        }
    }

    fn add_cpu(
        &mut self,
        profile: &Profile,
        attribution: &Attribution,
        sample: &Sample,
        label: &Label,
        time: f64,
    ) {
        let role = &attribution.roles[sample.thread];
        // What the trainer does to a batch that it already has does not make it wait.
        let feeds = attribution.rows[label.row].preprocessing
            && (label.phase != Phase::None || sample.thread != self.epochs.thread);
        self.cpu += time;
        self.spin += if label.kind == TimeKind::Spin { time } else { 0.0 };
        if let Role::Pool(name) = role {
            match self.pools.get_mut(name) {
                Some(total) => *total += time,
                None => self.pools.extend([(name.clone(), time)]),
            }
            self.pooled_preprocessing += if feeds { time } else { 0.0 };
        }
        if feeds {
            let row = self.rows.entry(label.row).or_default();
            row.cpu += time;
            match label.kind {
                TimeKind::PageFault | TimeKind::Allocation => row.memory += time,
                TimeKind::Kernel
                    if profile.function_of(profile.stacks[sample.stack].frame).name == Function::KERNEL =>
                {
                    row.unseen_kernel += time;
                }
                _ => {}
            }
        }
    }

    /// A worker of the loader in use gets new work within one round of batches. One that idles for longer
    /// is kept for another loader, such as that for validation.
    fn leave_out_dormant_workers(&mut self) {
        let is_piece = |pair: &&[Range<u64>]| {
            pair[0].end - pair[0].start >= LONG_STALL
                && pair[1].start <= pair[0].end.saturating_add(LONG_STALL / 100)
        };
        let mut ends: Vec<_> =
            self.stalls.windows(2).filter(|pair| !is_piece(pair)).map(|pair| pair[0].end).collect();
        ends.sort_unstable();
        let batches_in = |idle: &Range<u64>| {
            ends.partition_point(|&end| end < idle.end) - ends.partition_point(|&end| end < idle.start)
        };
        let (alive, whole) = (self.workers as f64, self.worker_time.total());
        // Fewer workers make a round shorter, which may show more of them to be dormant.
        loop {
            let round = self.workers;
            let dormant = self.idle.extract_if(.., |idle| batches_in(idle) > round);
            let dormant: f64 = dormant.map(|idle| seconds(self.epochs.overlap(&idle))).sum();
            if dormant <= 0.0 {
                return;
            }
            self.worker_time.work = (self.worker_time.work - dormant).max(0.0);
            self.workers = ((alive * ratio(self.worker_time.total(), whole)).round() as usize).max(1);
        }
    }

    fn finish(&mut self) {
        self.stalls.sort_by_key(|stall| stall.start);
        self.stalled = self.stalls.iter().map(|stall| seconds(self.epochs.overlap(stall))).sum();
        if self.workers > 0 {
            // That has the samples whose frames were missed too, and freeing the old batches.
            self.receiving =
                self.receiving.max(seconds(self.epochs.waiting) - self.stalled - self.own_making);
        }
        self.leave_out_dormant_workers();
        self.idle_in_stalls = self.idle.iter().map(|idle| seconds(epochs::overlap(&self.stalls, idle))).sum();
    }
}

pub(super) fn gather(
    profile: &Profile,
    attribution: &Attribution,
    chosen: &[bool],
    trainers: Vec<Epochs>,
) -> Vec<Evidence> {
    let families = epochs::families(profile, attribution);
    let mut workers = BTreeMap::<ThreadId, Vec<ThreadId>>::new();
    for (id, thread) in profile.threads.iter() {
        let is_worker = attribution.seen[id].role == Some(Loop::Worker) || attribution.seen[id].makes_batches;
        if let Some(trainer) = families[thread.process].filter(|&trainer| is_worker && trainer != id) {
            workers.entry(trainer).or_default().push(id);
        }
    }
    let mut sharing = profile.runs.map(|_| Vec::new());
    let mut slots: Table<ThreadId, Option<usize>> = profile.threads.map(|_| None);
    for (slot, epochs) in trainers.iter().enumerate() {
        slots[epochs.thread] = Some(slot);
        sharing[profile.process_of(epochs.thread).run].push(epochs.extent());
    }
    let mut all: Vec<_> = (trainers.into_iter())
        .map(|epochs| {
            let trainer = profile.process_of(epochs.thread);
            let own = workers.get(&epochs.thread).map_or(&[][..], Vec::as_slice);
            let (workers, waves) = count_workers(profile, own, &epochs.extent());
            let beside = sharing[trainer.run].iter().filter(|other| meet(other, &epochs.extent())).count();
            Evidence {
                rank: trainer.facts.get(process::RANK).and_then(|rank| rank.parse().ok()),
                cpus: Cpus { trainers: beside.max(1) as f64, ..cpus(profile, &epochs, own) },
                workers,
                waves,
                epochs,
                ..Evidence::default()
            }
        })
        .collect();
    for ((sample, label), _) in
        profile.samples.iter().zip(&attribution.labels).zip(chosen).filter(|(_, is)| **is)
    {
        if let Some(slot) =
            families[profile.threads[sample.thread].process].and_then(|trainer| slots[trainer])
        {
            all[slot].add(profile, attribution, sample, label);
        }
    }
    all.iter_mut().for_each(Evidence::finish);
    all
}

fn meet(one: &Range<u64>, other: &Range<u64>) -> bool {
    one.start < other.end && other.start < one.end
}

/// The most workers alive at once `during` some time, and the number of waves in which they came.
fn count_workers(profile: &Profile, workers: &[ThreadId], during: &Range<u64>) -> (usize, usize) {
    let life = |&id: &ThreadId| {
        let (thread, process) = (&profile.threads[id], profile.process_of(id));
        thread.start.or(process.start).unwrap_or(0)..thread.end.or(process.end).unwrap_or(u64::MAX)
    };
    let lives = workers.iter().map(life).filter(|life| meet(life, during));
    let mut changes: Vec<_> = lives.flat_map(|life| [(life.start, true), (life.end, false)]).collect();
    changes.sort_unstable();
    let (mut alive, mut most, mut waves, mut growing) = (0isize, 0, 0, false);
    for (_, born) in changes {
        alive += if born { 1 } else { -1 };
        most = most.max(alive);
        waves += usize::from(born && !growing);
        growing = born;
    }
    (most as usize, waves)
}

fn cpus(profile: &Profile, epochs: &Epochs, workers: &[ThreadId]) -> Cpus {
    let number =
        |text: &String| text.parse::<f64>().ok().filter(|number| number.is_finite() && *number > 0.0);
    let affinity = |&id: &ThreadId| profile.process_of(id).facts.get(process::AFFINITY).and_then(number);
    let run = &profile.runs[profile.process_of(epochs.thread).run];
    let counted = |key| run.counters.get(key).map(|&nanoseconds| seconds(nanoseconds));
    Cpus {
        online: run.facts.get(fact::CPUS).and_then(number),
        affinity: workers.iter().filter_map(affinity).reduce(f64::max).or(affinity(&epochs.thread)),
        quota: run.facts.get(fact::CPU_QUOTA).and_then(number),
        throttled: ratio(
            counted(counter::CGROUP_THROTTLED_NS).unwrap_or(0.0),
            seconds(run.end.saturating_sub(run.start)),
        )
        .min(1.0),
        idle: counted(counter::IDLE_NS).map(|idle| ratio(idle, seconds(epochs.steady))),
        trainers: 1.0,
    }
}
