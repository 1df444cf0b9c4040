//! What a GPU idled for.
//!
//! The driver's intervals are longer than a step, so they cannot say when in a step the GPU idled. But
//! in any stretch it idled for data no longer than it idled, and no longer than the trainer waited.

use feedscope_attribute::GpuCall;
use feedscope_profile::GpuId;

use crate::thresholds::{COPIES_PER_WAIT, MOST, STRETCH};
use crate::timeline::Timeline;
use crate::{Loader, Subject, common, length};

/// Shares of the time for which a GPU has figures.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Idle {
    /// It ran kernels.
    pub busy: f64,
    /// It idled while the trainer got batches.
    pub for_data: f64,
    /// It idled while the trainer copied to it.
    pub for_copies: f64,
    /// The trainer got batches, and queued kernels kept it busy.
    pub hidden: f64,
}

/// The seconds of one stretch, or of one loader's turn in it.
#[derive(Debug, Clone, Copy, Default)]
struct Tally {
    all: f64,
    busy: f64,
    lost: f64,
    copying: f64,
    waiting: f64,
}

impl Tally {
    /// The idle seconds that went on data, and on copies.
    fn blame(&self) -> (f64, f64) {
        let idle = (self.all - self.busy).max(0.0);
        // A trainer that waits for results has emptied the queue before it asks for a batch. Otherwise it is
        // the copy that waits for the queue, and the GPU works through the wait for data first.
        if self.waiting >= self.copying / COPIES_PER_WAIT {
            (idle.min(self.lost), (idle - self.lost).clamp(0.0, self.copying))
        } else {
            ((idle - self.copying).clamp(0.0, self.lost), idle.min(self.copying))
        }
    }
}

/// The shares of `gpu` in the trainer's whole run, and in the turn of each of its `loaders`.
pub(super) fn of(
    subject: Subject,
    timeline: &Timeline,
    gpu: GpuId,
    loaders: &[Loader],
) -> Option<(Idle, Vec<Option<Idle>>)> {
    let (mut intervals, mut covered) = (Vec::new(), 0.0);
    for (span, busy) in super::activity(subject.profile, gpu, &timeline.run) {
        let stretch = (covered / STRETCH) as usize;
        covered += length(&span);
        intervals.push((span, busy, stretch));
    }
    // For each stretch, the whole and then each loader.
    let mut stretches = vec![vec![Tally::default(); 1 + loaders.len()]; intervals.last()?.2 + 1];
    for slice in &timeline.own {
        let call = subject.attribution.gpu_call(slice.stack);
        let turn = timeline.turn_at(slice.time());
        let later = &intervals[intervals.partition_point(|interval| interval.0.end <= slice.span.start)..];
        for (span, busy, stretch) in later.iter().take_while(|interval| interval.0.start < slice.span.end) {
            let time = length(&common(span, &slice.span));
            let lost = time * slice.input.unwrap_or(0.0);
            let places =
                loaders.iter().map(|loader| (Some(loader.turn) == turn, loader.index == slice.loader));
            for (tally, (in_turn, asked)) in
                stretches[*stretch].iter_mut().zip([(true, true)].into_iter().chain(places))
            {
                if !in_turn {
                    continue;
                }
                tally.all += time;
                tally.busy += time * busy;
                tally.lost += if asked { lost } else { 0.0 };
                match call {
                    Some(GpuCall::Copy | GpuCall::BlockingCopy) => tally.copying += time - lost,
                    Some(GpuCall::Wait) => tally.waiting += time - lost,
                    _ => {}
                }
            }
        }
    }
    let shares = |at: usize, seconds: f64| {
        let sum =
            |part: &dyn Fn(&Tally) -> f64| stretches.iter().map(|stretch| part(&stretch[at])).sum::<f64>();
        let all = sum(&|tally| tally.all);
        let (lost, for_data) = (sum(&|tally| tally.lost), sum(&|tally| tally.blame().0));
        (all > MOST * seconds).then(|| Idle {
            busy: sum(&|tally| tally.busy) / all,
            for_data: for_data / all,
            for_copies: sum(&|tally| tally.blame().1) / all,
            hidden: (lost - for_data).max(0.0) / all,
        })
    };
    let each = loaders.iter().enumerate().map(|(at, loader)| shares(at + 1, loader.times.run_seconds));
    Some((shares(0, length(&timeline.run))?, each.collect()))
}
