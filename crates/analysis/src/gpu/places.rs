//! The places of a training step, in the order in which a GPU idles in them.
//!
//! A GPU works from the model's first launch until its queue is empty, and idles until the next step's. So its idle
//! time lies at the end of the step, and is counted back from where the model begins.

use std::collections::BTreeMap;

use feedscope_attribute::{Chore, GpuCall, Purpose, RowId};
use feedscope_profile::FunctionId;
use serde::Serialize;

use crate::thresholds::{FEW, MOST, NOTABLE, SAME_WAIT};
use crate::timeline::{Activity, Slice, Timeline};
use crate::{Subject, length, seconds};

/// Where a trainer can be while its GPU idles. These divide the places of the budget further.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum IdlePlace {
    /// It gets batches.
    Input,
    /// It waits for the GPU, or for a result.
    Sync,
    /// It copies to or from the GPU.
    Copy,
    /// It gives the GPU's memory back.
    Free,
    /// It saves the model.
    Checkpoint,
    /// It prints or sends figures.
    Logging,
    /// It evaluates between training steps, and does not wait for a batch.
    Evaluation,
    /// It is in an operation that all ranks do together.
    Peers,
    /// It runs the model's Python, and launches its kernels.
    Model,
    /// Anything else.
    Other,
}

/// A place, at one line of the user's code.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Spot {
    pub place: IdlePlace,
    pub line: Option<(FunctionId, u32)>,
    /// For input, the loader's index.
    pub loader: Option<usize>,
    /// Whether its stack says that it evaluates.
    pub evaluates: bool,
}

impl Spot {
    pub fn at(place: IdlePlace) -> Self {
        Self { place, line: None, loader: None, evaluates: false }
    }

    /// Where `slice` is, as far as it does not get a batch.
    pub fn of(subject: Subject, slice: &Slice) -> Self {
        let Subject { profile, attribution, .. } = subject;
        let stack = slice.python_stack();
        let place = match (attribution.chore(stack), attribution.gpu_call(slice.stack)) {
            (Some(Chore::Checkpoint), _) => IdlePlace::Checkpoint,
            (_, Some(GpuCall::Collective)) => IdlePlace::Peers,
            (_, Some(GpuCall::Wait)) => IdlePlace::Sync,
            (_, Some(GpuCall::Copy | GpuCall::BlockingCopy)) => IdlePlace::Copy,
            (_, Some(GpuCall::Free)) => IdlePlace::Free,
            (Some(Chore::Logging), _) => IdlePlace::Logging,
            (_, call) if call == Some(GpuCall::Launch) || slice.label.row == RowId::MODEL => IdlePlace::Model,
            _ => IdlePlace::Other,
        };
        let frame = attribution.users_frame(stack).map(|frame| &profile.frames[frame]);
        Self {
            line: frame.map(|frame| (frame.function, frame.line)),
            evaluates: attribution.purpose(stack) == Some(Purpose::Evaluation),
            ..Self::at(place)
        }
    }
}

/// How a spot was sampled.
#[derive(Clone, Copy, Default)]
struct Seen {
    samples: usize,
    seconds: f64,
    /// The sum of each sample's time since its batch came, weighted by its seconds.
    delays: f64,
    /// The seconds for which it was blocked on a lock in native code.
    awaited: f64,
}

impl Seen {
    fn delay(&self) -> f64 {
        self.delays / self.seconds
    }
}

/// The spots of one loop's step, each with how long after the batch's arrival it comes.
pub(super) struct Order {
    spots: BTreeMap<Spot, Seen>,
    /// Likewise for the model's beginning, if that was seen.
    model: Option<f64>,
}

/// Of all places in a step, the GPU most surely idles in the first of these.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rank {
    /// A wait has just emptied the queue.
    AfterWait,
    BeforeModel,
    Input,
    AfterModel,
    Model,
    /// The trainer is here because the GPU works.
    Wait,
}

impl Order {
    /// From the trainer's samples in the loaders' `turn`.
    pub fn of(subject: Subject, timeline: &Timeline, turn: usize) -> Self {
        let asks: Vec<_> = timeline.steps.iter().filter(|step| !step.span.is_empty()).collect();
        let mut spots = BTreeMap::<Spot, Seen>::new();
        let is_own = |slice: &&Slice| {
            let (time, has_place) = (slice.time(), slice.input == Some(0.0) && !slice.is_sum);
            has_place && timeline.run.contains(&time) && timeline.turn_at(time) == Some(turn)
        };
        for slice in timeline.own.iter().filter(is_own) {
            let (time, weight) = (slice.time(), length(&slice.span));
            let next = asks.partition_point(|step| step.span.end < time);
            let Some(last) = asks[..next].last().filter(|step| step.batches <= 1 && !step.is_sum) else {
                continue;
            };
            // A loader that moves its batches to the GPU does so last.
            let in_loader =
                asks.get(next).is_some_and(|step| step.span.start.saturating_add(SAME_WAIT) < time);
            let seen = spots.entry(Spot::of(subject, slice)).or_default();
            seen.samples += 1;
            seen.seconds += weight;
            seen.awaited += if slice.activity == Activity::Lock { weight } else { 0.0 };
            seen.delays += if in_loader { 0.0 } else { weight * seconds(time - last.span.end) };
        }
        spots.retain(|_, seen| seen.seconds > 0.0);
        // A brief call such as `zero_grad()` may come first, and launches nothing.
        let in_model =
            || spots.iter().filter(|(spot, _)| spot.place == IdlePlace::Model).map(|(_, seen)| seen);
        let longest = in_model().map(|seen| seen.seconds).fold(0.0, f64::max);
        let main = in_model().filter(|seen| seen.samples >= FEW && seen.seconds >= NOTABLE * longest);
        let model = main.map(Seen::delay).reduce(f64::min);
        Self { spots, model }
    }

    /// Sorting by this puts first the spots in which the GPU most surely idles.
    pub fn rank(&self, spot: &Spot) -> (Rank, f64) {
        let seen = self.spots.get(spot);
        let delay = seen.map(Seen::delay);
        let rank = match (spot.place, delay.zip(self.model)) {
            (IdlePlace::Input, _) => Rank::Input,
            (IdlePlace::Model, _) => Rank::Model,
            (IdlePlace::Sync | IdlePlace::Peers, _) => Rank::Wait,
            // JAX waits for a result asleep in native code, so no frame shows what for.
            (IdlePlace::Other, _) if seen.is_some_and(|seen| seen.awaited > MOST * seen.seconds) => {
                Rank::Wait
            }
            (_, Some((delay, _))) if self.follows_a_wait(delay) => Rank::AfterWait,
            (_, Some((delay, model))) if delay < model => Rank::BeforeModel,
            // With nothing to go by, a copy is that of the batch.
            (IdlePlace::Copy, None) => Rank::BeforeModel,
            _ => Rank::AfterModel,
        };
        (rank, -delay.unwrap_or(0.0))
    }

    /// Whether a wait is the last dealing with the GPU before `delay`, and more of the model comes after it.
    fn follows_a_wait(&self, delay: f64) -> bool {
        let calls = self.spots.iter().filter(|(spot, seen)| {
            matches!(spot.place, IdlePlace::Model | IdlePlace::Sync) && seen.samples >= FEW
        });
        let before = calls.clone().filter(|(_, seen)| seen.delay() < delay);
        let last = before.max_by(|one, other| one.1.delay().total_cmp(&other.1.delay()));
        let mut after = calls.filter(|(_, seen)| seen.delay() > delay);
        last.is_some_and(|(spot, _)| spot.place == IdlePlace::Sync)
            && after.any(|(spot, _)| spot.place == IdlePlace::Model)
    }
}
