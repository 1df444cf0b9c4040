//! Where the trainer was while its GPU idled.
//!
//! The driver's intervals are longer than most steps, so they say how long the GPU idled, and not when in a step. The
//! probe measures how much of that was in waits for batches. The rest is shared out over the places in which the trainer
//! then was, in their [`Order`].

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use feedscope_attribute::Purpose;
use feedscope_profile::GpuId;

use super::places::{IdlePlace, Order, Spot};
use crate::thresholds::{MOST, STRETCH, STRETCH_SAMPLES};
use crate::timeline::{Call, Step, Timeline};
use crate::{Loader, Site, Subject, common, length, ratio};

/// Shares of the time for which a GPU has figures.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Idle {
    /// It ran kernels.
    pub busy: f64,
    /// It idled while the trainer got batches.
    pub for_data: f64,
    /// It idled while the trainer copied to it.
    pub for_copies: f64,
    /// It idled while the trainer ran the model.
    pub in_model: f64,
    /// It idled while the trainer saved the model.
    pub in_checkpoints: f64,
    /// The trainer got batches, and queued kernels kept it busy.
    pub hidden: f64,
}

/// One line of a GPU's idle time.
#[derive(Debug, Clone, PartialEq)]
pub struct Idling {
    /// Where the trainer was.
    pub place: IdlePlace,
    /// The line of the user's code, where the place has one.
    pub site: Option<Site>,
    /// Of the time for which the GPU has figures.
    pub share: f64,
}

/// One GPU in one trainer's run.
pub(super) struct Measured {
    pub whole: Idle,
    /// They add up to the idle share, and the greatest comes first.
    pub lines: Vec<Idling>,
    /// For the turn of each loader.
    pub by_loader: Vec<Option<Idle>>,
}

type Seconds = BTreeMap<Spot, f64>;

fn add(to: &mut Seconds, spot: Spot, seconds: f64) {
    if seconds > 0.0 {
        *to.entry(spot).or_default() += seconds;
    }
}

/// One interval of the driver's, or several together.
#[derive(Default)]
struct Tally {
    all: f64,
    busy: f64,
    /// Input, as the steps time it.
    input: Seconds,
    /// The parts of it in which the probe found that the GPU had queued work, and that it had none.
    queued: Seconds,
    gaps: Seconds,
    /// The rest, as it was sampled.
    sampled: Seconds,
    samples: usize,
    /// The idle time that has found its place.
    idle: Seconds,
}

impl Tally {
    fn join(&mut self, other: Self) {
        (self.all, self.busy) = (self.all + other.all, self.busy + other.busy);
        self.samples += other.samples;
        let parts = [
            (&mut self.input, other.input),
            (&mut self.queued, other.queued),
            (&mut self.gaps, other.gaps),
            (&mut self.sampled, other.sampled),
            (&mut self.idle, other.idle),
        ];
        for (sums, more) in parts {
            more.into_iter().for_each(|(spot, seconds)| add(sums, spot, seconds));
        }
    }

    /// The trainer's seconds in each spot, without those in which the GPU is known to have worked. Steps say how long
    /// input took, and samples how the rest is divided.
    fn spent(&self) -> Vec<(Spot, f64)> {
        let rest = (self.all - self.input.values().sum::<f64>()).max(0.0);
        let scale = ratio(rest, self.sampled.values().sum());
        let sampled = self.sampled.iter().map(|(spot, seconds)| (*spot, scale * seconds));
        let queued = |spot| self.queued.get(spot).copied().unwrap_or(0.0);
        self.input.iter().map(|(spot, seconds)| (*spot, seconds - queued(spot))).chain(sampled).collect()
    }

    /// Gives each of `spots` in turn as much of the idle time as is left and it has room for.
    fn fill(&mut self, spots: impl IntoIterator<Item = (Spot, f64)>) {
        let mut left = self.all - self.busy - self.idle.values().sum::<f64>();
        for (spot, seconds) in spots {
            let room = seconds - self.idle.get(&spot).copied().unwrap_or(0.0);
            let taken = room.min(left).max(0.0);
            add(&mut self.idle, spot, taken);
            left -= taken;
        }
    }

    /// The GPU has surely idled in a spot that took longer than it was busy, as a checkpoint does.
    fn place_the_certain(&mut self) {
        let spent = self
            .spent()
            .into_iter()
            .filter(|(spot, _)| !matches!(spot.place, IdlePlace::Model | IdlePlace::Sync));
        let busy = self.busy;
        self.fill(spent.map(|(spot, seconds)| (spot, seconds - busy)));
    }

    fn place_the_rest(&mut self, ranks: &BTreeMap<Spot, usize>) {
        let mut spent = self.spent();
        spent.sort_by_key(|(spot, _)| ranks[spot]);
        let gaps = std::mem::take(&mut self.gaps);
        self.fill(gaps.into_iter().chain(spent).chain([(Spot::at(IdlePlace::Other), f64::INFINITY)]));
    }

    /// Its shares, if it covers enough of so many `seconds`. Data is that of one `loader`, or of all.
    fn shares(&self, seconds: f64, loader: Option<usize>) -> Option<Idle> {
        let share = |of: &Seconds, place| {
            let is_meant = |spot: &Spot| {
                spot.place == place && spot.loader.zip(loader).is_none_or(|(own, one)| own == one)
            };
            of.iter().filter(|(spot, _)| is_meant(spot)).fold(0.0, |sum, (_, seconds)| sum + seconds)
                / self.all
        };
        let for_data = share(&self.idle, IdlePlace::Input);
        (self.all > MOST * seconds).then(|| Idle {
            busy: self.busy / self.all,
            for_data,
            for_copies: share(&self.idle, IdlePlace::Copy),
            in_model: share(&self.idle, IdlePlace::Model),
            in_checkpoints: share(&self.idle, IdlePlace::Checkpoint),
            hidden: (share(&self.input, IdlePlace::Input) - for_data).max(0.0),
        })
    }
}

/// Those of `spans`, which are in order, that meet `span`: each one's index, and the time that it has in common.
fn meeting<'a>(
    spans: &'a [Range<u64>],
    span: &'a Range<u64>,
) -> impl Iterator<Item = (usize, Range<u64>)> + 'a {
    let later = spans.partition_point(|other| other.end <= span.start)..spans.len();
    later.take_while(|&at| spans[at].start < span.end).map(|at| (at, common(&spans[at], span)))
}

/// For how many seconds the GPU went on working in each of `steps`. The probe skips waits where steps are short. Those
/// get the lesser of the figures before and after them, if both had a gap. Otherwise they may be the very waits with gaps,
/// which the probe cannot time in a loader that queues work of its own.
fn queued_work(steps: &[Step]) -> Vec<f64> {
    let (mut tails, mut last) = (vec![0.0; steps.len()], BTreeMap::<usize, usize>::new());
    for (at, step) in steps.iter().enumerate().filter(|(_, step)| step.gpu_busy + step.gpu_idle > 0.0) {
        tails[at] = step.gpu_busy;
        let has_gap = |at: &usize| steps[*at].gpu_idle > 0.0;
        let Some(before) = last.insert(step.loader, at).filter(|before| has_gap(before) && has_gap(&at))
        else {
            continue;
        };
        let is_alike = |other: &usize| {
            let other = &steps[*other];
            (other.loader, other.call) == (step.loader, Call::Batch)
        };
        let least = tails[before].min(step.gpu_busy);
        (before + 1..at).filter(is_alike).for_each(|skipped| tails[skipped] = least);
    }
    tails
}

/// The driver's intervals in one `turn`, each with what the trainer did in it.
fn intervals(subject: Subject, timeline: &Timeline, gpu: GpuId, turn: usize) -> Vec<Tally> {
    let (times, mut spans, mut tallies) = (timeline.times_of(turn), Vec::new(), Vec::new());
    let activity = super::activity(subject.profile, gpu, &timeline.run);
    for (interval, busy) in activity.filter(|(span, _)| !subject.profile.gpus[gpu].is_shared_in(span)) {
        for (_, span) in meeting(&times, &interval) {
            tallies.push(Tally { all: length(&span), busy: busy * length(&span), ..Tally::default() });
            spans.push(span);
        }
    }
    // The probe does not say which of several GPUs it timed.
    let home = subject.profile.threads[timeline.thread].process;
    let is_timed = subject.profile.gpus.values().filter(|gpu| gpu.processes.contains(&home)).count() == 1;
    for (step, tail) in timeline.steps.iter().zip(queued_work(&timeline.steps)) {
        let spot = Spot { loader: Some(step.loader), ..Spot::at(IdlePlace::Input) };
        // A loader that copies its batch to the GPU waits in that for the queued work, and the copy is not in `lost`.
        let gap = step.gpu_idle.min(step.lost);
        let (queued, gap) = if is_timed { (tail.min(step.lost - gap), gap) } else { (0.0, 0.0) };
        for (at, span) in meeting(&spans, &step.span) {
            let (tally, part) = (&mut tallies[at], step.part_in(&span));
            add(&mut tally.input, spot, step.lost * part);
            add(&mut tally.queued, spot, queued * part);
            add(&mut tally.gaps, spot, gap * part);
        }
    }
    for slice in &timeline.own {
        let (spot, part) = (Spot::of(subject, slice), 1.0 - slice.input.unwrap_or(0.0));
        for (at, span) in meeting(&spans, &slice.span) {
            add(&mut tallies[at].sampled, spot, part * length(&span));
            tallies[at].samples += usize::from(span.end == slice.span.end);
        }
    }
    tallies
}

/// One turn, with all its idle time placed.
fn of_turn(subject: Subject, timeline: &Timeline, gpu: GpuId, turn: usize) -> Tally {
    let (intervals, order) = (intervals(subject, timeline, gpu, turn), Order::of(subject, timeline, turn));
    let spots = intervals.iter().flat_map(|tally| tally.input.keys().chain(tally.sampled.keys()));
    let spots = BTreeSet::from_iter(spots.copied());
    let mut ranked: Vec<_> = spots.into_iter().map(|spot| (order.rank(&spot), spot)).collect();
    ranked.sort_by(|(one, _), (other, _)| one.0.cmp(&other.0).then(one.1.total_cmp(&other.1)));
    let ranks: BTreeMap<_, _> =
        ranked.into_iter().enumerate().map(|(rank, (_, spot))| (spot, rank)).collect();

    let (mut whole, mut stretch, count) = (Tally::default(), Tally::default(), intervals.len());
    for (at, mut interval) in intervals.into_iter().enumerate() {
        interval.place_the_certain();
        stretch.join(interval);
        if at + 1 == count || (stretch.all >= STRETCH && stretch.samples >= STRETCH_SAMPLES) {
            stretch.place_the_rest(&ranks);
            whole.join(std::mem::take(&mut stretch));
        }
    }
    whole
}

/// Nothing unless `gpu` has figures, and no other program, for most of the run.
pub(super) fn of(subject: Subject, timeline: &Timeline, gpu: GpuId, loaders: &[Loader]) -> Option<Measured> {
    let mut turns = BTreeMap::new();
    for loader in loaders {
        turns.entry(loader.turn).or_insert_with(|| (loader, of_turn(subject, timeline, gpu, loader.turn)));
    }
    let by_loader = loaders
        .iter()
        .map(|loader| turns[&loader.turn].1.shares(loader.times.run_seconds, Some(loader.index)));
    let by_loader = by_loader.collect();

    // In a job that only evaluates, that would say nothing.
    let evaluates = |loader: &Loader| loader.times.purpose == Some(Purpose::Evaluation);
    let trains = !loaders.iter().all(evaluates);
    let (mut whole, mut seconds, mut lines) = (Tally::default(), 0.0, BTreeMap::new());
    for (loader, tally) in turns.into_values() {
        for (spot, idle) in &tally.idle {
            let line = match (spot.place, spot.loader) {
                (place, Some(asked)) => (place, timeline.loaders[asked].site.clone()),
                (place, _)
                    if place != IdlePlace::Checkpoint && trains && (spot.evaluates || evaluates(loader)) =>
                {
                    (IdlePlace::Evaluation, None)
                }
                (IdlePlace::Model, _) => (IdlePlace::Model, None),
                (place, _) => {
                    (place, spot.line.map(|(function, line)| Site::new(subject.profile, function, line)))
                }
            };
            *lines.entry(line).or_insert(0.0) += idle;
        }
        seconds += loader.times.run_seconds;
        whole.join(tally);
    }
    let mut lines: Vec<_> = lines
        .into_iter()
        .map(|((place, site), idle)| Idling { place, site, share: idle / whole.all })
        .collect();
    lines.sort_by(|one, other| other.share.total_cmp(&one.share));
    Some(Measured { whole: whole.shares(seconds, None)?, lines, by_loader })
}
