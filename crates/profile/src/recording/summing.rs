//! Keeps the timeline of a long recording within a bounded room while it is read.
//!
//! Samples of one stack are summed, a fixed number at a time, so the total of every stack stays exact. A sum takes
//! the time and the thread of one of its samples, drawn by weight, so totals over times and threads stay unbiased.
//! Whenever the room is full, that number doubles. Threads that may be trainers have half of the room to
//! themselves and are never summed with others, since the verdict is about their time.

use std::hash::{BuildHasher, Hash};

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use crate::keys::process;
use crate::{
    EventId, EventKind, GpuActivity, Isa, Mark, MarkKind, Profile, PythonRead, Sample, Span, StackId, Table,
    ThreadId, Wait, WalkEnd, sum_marks,
};

/// A wait stays apart if it is longer than this for each sample of a sum, and longer than [`STALL`].
const USUAL_WAIT: u64 = 20_000_000;
const STALL: u64 = 500_000_000;
/// The first spacing of readings that are thinned out.
const SPACING: u64 = 100_000_000;
/// The first period in which marks are summed.
const MARK_PERIOD: u64 = 10_000_000;

/// What samples have in common to be summed.
#[derive(PartialEq, Eq, Hash)]
struct Key(StackId, EventId, Option<ThreadId>, (WalkEnd, PythonRead, Isa, bool));

/// A list that is made coarser whenever it reaches its limit.
struct Level {
    /// How many entries become one.
    factor: u64,
    limit: usize,
}

impl Level {
    fn new(limit: usize) -> Self {
        Self { factor: 1, limit: limit.max(16) }
    }

    /// If `list` is full, has `thin` shorten it by twice the factor. What cannot be shortened gets more room.
    fn fit<T>(&mut self, list: &mut Vec<T>, thin: impl FnOnce(&mut Vec<T>, u64)) {
        if list.len() > self.limit {
            self.factor = (2 * self.factor).min(1 << 24);
            thin(list, self.factor);
            self.limit = self.limit.max(list.len() + list.len() / 4);
        }
    }
}

struct Sums {
    level: Level,
    samples: Vec<Sample>,
    /// The sum that each key's next sample goes to.
    open: FxHashMap<Key, u32>,
    by_thread: bool,
}

impl Sums {
    fn add(&mut self, sample: Sample, kind: EventKind) {
        let factor = self.level.factor;
        let is_stall = matches!(kind, EventKind::Wait(_))
            && sample.extra == 0
            && sample.weight >= STALL.max(factor * USUAL_WAIT);
        if factor == 1 || is_stall {
            return self.samples.push(sample);
        }
        // A thread blocks in few places, so its blocks sum well without those of others.
        let thread = (self.by_thread || matches!(kind, EventKind::Wait(wait) if wait != Wait::Core))
            .then_some(sample.thread);
        let key =
            Key(sample.stack, sample.event, thread, (sample.end, sample.python, sample.isa, sample.spinning));
        let next = self.samples.len() as u32;
        let at = self.open.entry(key).or_insert(next);
        match self
            .samples
            .get_mut(*at as usize)
            .filter(|sum| u64::from(sum.extra) + u64::from(sample.extra) + 1 < factor)
        {
            Some(sum) => {
                (sum.weight, sum.extra) =
                    (sum.weight.saturating_add(sample.weight), sum.extra + sample.extra + 1);
                if chance(&(sample.time, sum.weight)) * (sum.weight as f64) < sample.weight as f64 {
                    (sum.time, sum.thread) = (sample.time, sample.thread);
                }
            }
            None => {
                *at = next;
                self.samples.push(sample);
            }
        }
    }

    fn fit(&mut self, profile: &Profile) {
        if self.samples.len() > self.level.limit {
            self.level.factor = (2 * self.level.factor).min(1 << 24);
            self.open.clear();
            for sample in std::mem::take(&mut self.samples) {
                self.add(sample, profile.events[sample.event].kind);
            }
            self.level.limit = self.level.limit.max(self.samples.len() + self.samples.len() / 4);
        }
    }
}

/// A number from 0 to 1 that looks random, but is always the same for `seed`.
fn chance(seed: &impl Hash) -> f64 {
    let hash = FxBuildHasher.hash_one(seed);
    ((hash ^ hash >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 11) as f64 / (1u64 << 53) as f64
}

/// Takes each chunk's timeline out of a growing profile, and puts it back at the end.
pub(super) struct Summing {
    /// Those of possible trainers, and all others.
    pools: [Sums; 2],
    /// Up to here the timeline is left as it is, in its order.
    room: usize,
    may_train: Table<ThreadId, bool>,
    objects_seen: usize,
    spans: [Level; 2],
    readings: Level,
    gauges: Level,
    gpu_activity: Level,
    marks: Level,
    /// The threads that have marks, and how many marks were left after the last chunk.
    marking: FxHashSet<ThreadId>,
    marks_seen: usize,
}

impl Summing {
    pub fn new(room: usize) -> Self {
        let pool = |by_thread| Sums {
            level: Level::new(room / 2),
            samples: Vec::new(),
            open: FxHashMap::default(),
            by_thread,
        };
        Self {
            pools: [true, false].map(pool),
            room,
            may_train: Table::default(),
            objects_seen: 0,
            spans: [Level::new(room / 8), Level::new(room)],
            readings: Level::new(room / 2),
            gauges: Level::new(room / 4),
            gpu_activity: Level::new(room / 2),
            marks: Level::new(room / 2),
            marking: FxHashSet::default(),
            marks_seen: 0,
        }
    }

    /// Whether [`Self::fit`] would now sum samples or marks.
    pub fn is_full(&self, profile: &Profile) -> bool {
        profile.samples.len() > self.room || profile.marks.len() > self.marks.limit
    }

    /// Call it after each chunk.
    pub fn fit(&mut self, profile: &mut Profile) {
        self.fit_marks(profile);
        if profile.samples.len() > self.room {
            self.room = 0;
            self.meet_threads(profile);
            for sample in &profile.samples {
                self.pools[usize::from(!self.may_train[sample.thread])]
                    .add(*sample, profile.events[sample.event].kind);
            }
            profile.samples = Vec::new();
            self.pools.iter_mut().for_each(|pool| pool.fit(profile));
        }
        let [batches, all] = &mut self.spans;
        all.fit(&mut profile.spans, |spans, factor| {
            while spans.iter().filter(|it| keeps_batch(it, batches.factor)).count() > batches.limit
                && batches.factor < factor
            {
                batches.factor *= 2;
            }
            thin_spans(spans, batches.factor, factor);
        });
        let mut readings = std::mem::take(&mut profile.readings);
        self.readings
            .fit(&mut readings, |readings, factor| thin_readings(profile, readings, SPACING * factor));
        profile.readings = readings;
        self.gauges.fit(&mut profile.gauges, |gauges, factor| {
            let mut seen = FxHashSet::default();
            gauges.retain(|it| seen.insert((it.process, it.name, it.time / (SPACING * factor))));
        });
        self.gpu_activity
            .fit(&mut profile.gpu_activity, |activity, factor| join_activity(activity, SPACING * factor));
    }

    /// Doubles the period in which marks are summed until they leave a quarter of their room free. Epochs are never
    /// summed, so a job with very many gets more room.
    fn fit_marks(&mut self, profile: &mut Profile) {
        let (Level { factor, limit }, marks) = (&mut self.marks, &mut profile.marks);
        self.marking.extend(marks.iter().skip(self.marks_seen).map(|mark| mark.thread));
        if marks.len() > *limit {
            let epoch_time = longest_epoch(marks);
            sum_marks(marks, MARK_PERIOD * *factor);
            while marks.len() > *limit / 4 * 3 && MARK_PERIOD * *factor / 4 <= epoch_time && *factor < 1 << 24
            {
                *factor *= 2;
                sum_marks(marks, MARK_PERIOD * *factor);
            }
            *limit = (*limit).max(marks.len() + marks.len() / 4);
        }
        self.marks_seen = marks.len();
    }

    /// The owner of a watched object or a mark may be a trainer, and so may the main thread of a program, but no
    /// forked copy.
    fn meet_threads(&mut self, profile: &Profile) {
        for thread in profile.threads.values().skip(self.may_train.len()) {
            let own = &profile.processes[thread.process];
            let is_fork = own.parent.is_some_and(|parent| profile.processes[parent].command == own.command);
            self.may_train
                .push(thread.tid == own.pid && (!is_fork || !own.facts.contains_key(process::PYTHON)));
        }
        for object in profile.objects.values().skip(self.objects_seen) {
            self.may_train[object.thread] = true;
        }
        self.objects_seen = profile.objects.len();
        for thread in self.marking.drain() {
            self.may_train[thread] = true;
        }
    }

    pub fn finish(self, profile: &mut Profile) {
        let [leads, others] = self.pools.map(|pool| pool.samples);
        if !(leads.is_empty() && others.is_empty()) {
            profile.samples = others;
            profile.samples.extend(leads);
            profile.samples.sort_unstable_by_key(|it| (it.time, it.thread, it.stack, it.event));
        }
        let [batches, all] = self.spans;
        if all.factor > 1 {
            thin_spans(&mut profile.spans, batches.factor, all.factor);
        }
    }
}

/// The longest time from a loader's first batch of an epoch to its last, or that all marks take if there is no
/// loader. A longer period would sum nothing more of a loader's, and only hide its long waits.
fn longest_epoch(marks: &[Mark]) -> u64 {
    let mut starts = FxHashMap::default();
    let length = |mark: &Mark| {
        let (epoch, start) = starts.entry(mark.source).or_insert((mark.epoch, mark.start));
        if *epoch != mark.epoch {
            (*epoch, *start) = (mark.epoch, mark.start);
        }
        mark.end.saturating_sub(*start)
    };
    let has_loader = marks.iter().any(|mark| mark.kind == MarkKind::Batch);
    marks.iter().filter(|mark| mark.kind == MarkKind::Batch || !has_loader).map(length).max().unwrap_or(0)
}

fn keeps_batch(span: &Span, factor: u64) -> bool {
    span.batch.as_ref().is_some_and(|batch| batch.number.is_multiple_of(factor))
}

/// Keeps all spans of every so many `batches`, and one of so many `calls` of each step. Counts stay exact.
fn thin_spans(spans: &mut Vec<Span>, batches: u64, calls: u64) {
    let (mut kept, mut last) = (Vec::<Span>::new(), FxHashMap::default());
    for span in std::mem::take(spans) {
        let key = (span.kind, span.name, span.batch.is_some().then_some(span.thread));
        let stands_in = |it: &&mut Span| match span.batch {
            Some(_) => !keeps_batch(&span, batches),
            None => u64::from(it.extra) + u64::from(span.extra) + 1 < calls,
        };
        match last.get(&key).and_then(|&at: &usize| kept.get_mut(at)).filter(stands_in) {
            Some(it) => {
                let extra = it.extra.saturating_add(span.extra + 1);
                // Always keeping the first would favour whatever recurs in step with the factor.
                let is_drawn = chance(&(span.start, extra)) * f64::from(extra.saturating_add(1))
                    < f64::from(span.extra + 1);
                if is_drawn && span.batch.is_none() {
                    *it = span;
                }
                it.extra = extra;
            }
            None => {
                last.insert(key, kept.len());
                kept.push(span);
            }
        }
    }
    *spans = kept;
}

/// Of each running count, keeps one reading in each `spacing`, and those with which an epoch begins and ends.
fn thin_readings(profile: &Profile, readings: &mut Vec<crate::Reading>, spacing: u64) {
    let (mut is_kept, mut last) = (vec![true; readings.len()], FxHashMap::default());
    for (at, it) in readings.iter().enumerate().filter(|(_, it)| profile.is_running_count(it.name)) {
        let earlier: &mut [Option<usize>; 2] = last.entry((it.object, it.name)).or_default();
        if let [Some(before), Some(middle)] = *earlier {
            let (before, between) = (&readings[before], &readings[middle]);
            let counts_batches = profile.names[it.name] == crate::keys::number::BATCHES;
            let is_edge = counts_batches
                && !(0 < before.value && before.value <= between.value && between.value <= it.value);
            is_kept[middle] = is_edge || between.time / spacing != it.time / spacing;
        }
        *earlier = [earlier[1], Some(at)];
    }
    let mut is_kept = is_kept.into_iter();
    readings.retain(|_| is_kept.next().unwrap_or(true));
}

/// Joins each GPU's intervals that touch into ones of about `length`.
fn join_activity(activity: &mut Vec<GpuActivity>, length: u64) {
    let (mut kept, mut last) = (Vec::<GpuActivity>::new(), FxHashMap::default());
    for it in std::mem::take(activity) {
        let touches =
            |old: &&mut GpuActivity| it.start - old.end < SPACING / 100 && it.end - old.start <= length;
        match last.get(&it.gpu).and_then(|&at: &usize| kept.get_mut(at)).filter(touches) {
            Some(old) => {
                let part = (it.end - it.start) as f64 / (it.end - old.start) as f64;
                old.busy += (it.busy - old.busy) * part as f32;
                old.end = it.end;
            }
            None => {
                last.insert(it.gpu, kept.len());
                kept.push(it);
            }
        }
    }
    *activity = kept;
}
