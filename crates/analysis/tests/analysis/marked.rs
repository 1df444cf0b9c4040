//! A trainer whose timeline is written by hand.

use feedscope_analysis::{Diagnosis, Place};
use feedscope_profile::keys::{fact, number};
use feedscope_profile::{MarkKind, MarkedId, ThreadId, Wait};
use feedscope_written::{Job, NEXT};

pub const FORWARD: &str = "<module>@train.py+5;_call_impl@torch/nn/modules/module.py=mine.Net";
pub const LAYER: &str = "_call_impl@torch/nn/modules/module.py;forward@torch/nn/modules/conv.py";
pub const BACKWARD: &str = "<module>@train.py+6;backward@torch/autograd/__init__.py";

pub const GRAPH: &str =
    "<module>@train.py+5;call_flat@tensorflow/python/eager/polymorphic_function/atomic_function.py";
pub const DECODING_OP: &str = "tensorflow::DecodeImageV2Op::Compute!libtensorflow_cc.so";

/// A trainer with a loader that the probe marks.
pub struct Marked {
    pub job: Job,
    pub trainer: ThreadId,
    pub loader: MarkedId,
}

impl Marked {
    pub fn new() -> Self {
        let mut job = Job::new();
        job.fact(fact::CPUS, "64");
        let trainer = job.process(None);
        let loader = job.hooked(trainer, "DataLoader", &[(number::BATCH_SIZE, 4)]);
        Self { job, trainer, loader }
    }

    pub fn call(&mut self, kind: MarkKind, waiting: u64) {
        let trainer = self.trainer;
        self.job.mark(trainer, self.loader, kind, |job| job.wait(trainer, waiting, Wait::Peer, NEXT));
    }

    /// So many batches, each waited for and then worked on in `stack` for so many milliseconds.
    pub fn batches(&mut self, count: usize, waiting: u64, working: u64, stack: &str) {
        for _ in 0..count {
            self.call(MarkKind::Batch, waiting);
            self.job.run(self.trainer, working, stack);
        }
    }

    pub fn epoch(&mut self, count: usize, waiting: u64, working: u64, stack: &str) {
        self.call(MarkKind::EpochStart, 0);
        self.batches(count, waiting, working, stack);
        self.call(MarkKind::EpochEnd, 0);
    }
}

#[track_caller]
pub fn assert_near(found: Option<f64>, real: f64, tolerance: f64) {
    assert!(found.is_some_and(|found| (found - real).abs() <= tolerance), "{found:?} is not {real}");
}

/// The share of the budget that lies in `place`.
pub fn spent(diagnosis: &Diagnosis, place: Place) -> Option<f64> {
    let seconds = |wanted: Option<Place>| -> f64 {
        diagnosis
            .budget
            .iter()
            .filter(|spent| wanted.is_none_or(|place| spent.place == place))
            .map(|spent| spent.seconds)
            .sum()
    };
    Some(seconds(Some(place)) / seconds(None))
}
