//! The kinds of findings, and their ids.

use feedscope_attribute::Cause;

use super::{GpuTopic, Needless};
use crate::Pattern;

/// What a finding is about, with the figures that are its own.
#[derive(Debug, Clone, PartialEq)]
#[allow(missing_docs, reason = "each field is named in its variant's comment")]
pub enum Topic {
    /// A cause that a rule knows.
    Known(Cause),
    /// Work that need not be done.
    Needless(Needless),
    /// So many `workers` would do better, if need be as `persistent` ones.
    TooFewWorkers { workers: usize, persistent: bool },
    /// Nothing is made during the step. With the `workers` that should do so.
    NoPrefetch { workers: usize },
    /// The trainer takes a `burst` of batches in a row, which the workers could have ready with this `prefetch`.
    ShortQueue { burst: usize, prefetch: usize },
    /// Some workers have no data.
    TooFewShards,
    /// Worker threads queue for the GIL, or with `in_step` keep it from the trainer. So many `workers` should be processes.
    Gil { workers: usize, in_step: bool },
    /// Workers are started for each epoch.
    WorkerRestarts,
    /// Epochs of so few `batches` that each start with an empty queue counts. One pass may need a
    /// deeper `prefetch` too.
    ShortEpochs { batches: f64, prefetch: Option<usize> },
    /// Each iterator gives one batch.
    NewIterator,
    /// While the trainer waits, workers idle behind a slow batch. `unordered` says that the loader can
    /// hand batches out as they come; else it needs this `prefetch`.
    OrderedDelivery { unordered: bool, prefetch: usize },
    /// A quota or an affinity mask keeps the job from these `cores`.
    LimitedCpus { cores: f64 },
    /// The job gets only `used` of its cores.
    BusyMachine { used: f64 },
    /// These `pools`, each with its setting, compete with workers, and this share of their time is `spinning`.
    CompetingPools { pools: Vec<(String, Option<String>)>, spinning: f64 },
    /// The sampler takes long for each batch. `own` says that it is the user's code.
    SlowSampler { own: bool },
    /// The sampler takes so many `seconds` at the start of each epoch.
    HugeSampler { seconds: f64 },
    /// Passing a batch takes so many CPU `seconds`, where batches were counted. With its `cure`, if one fits.
    BatchTransfer { seconds: Option<f64>, cure: Option<Passing> },
    /// Blocked on IO.
    SlowStorage,
    /// Page faults and allocation. `unseen` says that they are inferred from bare kernel time, and `in_threads`
    /// that they are mostly not a main thread's.
    AllocatorChurn { unseen: bool, in_threads: bool },
    /// A costly step comes before the crop or resize called `shrink`.
    LateShrink { shrink: String },
    /// One step is costly, for no reason that a rule knows.
    CostlyStep,
    /// One step sleeps or waits on a lock.
    BlockedStep,
    /// No step stands out among these `steps`.
    SpreadCost { steps: usize },
    /// The trainer transforms data in its own step, which so many `workers` could do.
    InLoop { workers: usize },
    /// Asking for batches and passing them on takes so many `seconds` for each, where they were counted.
    Overhead { seconds: Option<f64> },
    /// The trainer waits, and no work that was recorded accounts for it.
    UnexplainedWait,
    /// The GPU idles in the trainer's own step.
    Gpu(GpuTopic),
    /// Memory grows by a `pattern` in the `process` with this index, and in so many `others`.
    Memory { pattern: Pattern, process: usize, others: usize },
}

/// How to make batches cheaper to pass on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Passing {
    /// Send pictures as bytes.
    FewerBytes,
    /// Join the arrays.
    FewerArrays,
}

impl Topic {
    /// Whether we know what to change.
    pub fn has_cure(&self) -> bool {
        !matches!(
            self,
            Self::CostlyStep
                | Self::BlockedStep
                | Self::SpreadCost { .. }
                | Self::UnexplainedWait
                | Self::SlowSampler { own: false }
                | Self::BatchTransfer { cure: None, .. }
        )
    }

    /// Whether only the model says that it is a fault, rather than a cost that was measured.
    pub(super) fn rests_on_the_model(&self) -> bool {
        matches!(
            self,
            Self::TooFewWorkers { .. }
                | Self::NoPrefetch { .. }
                | Self::ShortQueue { .. }
                | Self::OrderedDelivery { .. }
        )
    }

    /// The stable name of its findings.
    pub fn id(&self) -> &str {
        match self {
            Self::Known(cause) => &cause.id,
            Self::Needless(sign) => sign.id(),
            Self::TooFewWorkers { .. } => "too-few-workers",
            Self::NoPrefetch { .. } => "no-prefetch",
            Self::ShortQueue { .. } => "short-queue",
            Self::TooFewShards => "too-few-shards",
            Self::Gil { .. } => "gil",
            Self::WorkerRestarts => "worker-restarts",
            Self::ShortEpochs { .. } => "short-epochs",
            Self::NewIterator => "new-iterator",
            Self::OrderedDelivery { .. } => "ordered-delivery",
            Self::LimitedCpus { .. } => "limited-cpus",
            Self::BusyMachine { .. } => "busy-machine",
            Self::CompetingPools { .. } => "competing-pools",
            Self::SlowSampler { .. } => "slow-sampler",
            Self::HugeSampler { .. } => "huge-sampler",
            Self::BatchTransfer { .. } => "batch-transfer",
            Self::SlowStorage => "slow-storage",
            Self::AllocatorChurn { .. } => "allocator-churn",
            Self::LateShrink { .. } => "late-shrink",
            Self::CostlyStep => "costly-transform",
            Self::BlockedStep => "blocked-step",
            Self::SpreadCost { .. } => "spread-cost",
            Self::InLoop { .. } => "preprocessing-in-loop",
            Self::Gpu(topic) => topic.id(),
            Self::Overhead { .. } => "loader-overhead",
            Self::UnexplainedWait => "unexplained-wait",
            Self::Memory { pattern: Pattern::CopyOnWrite, .. } => "copy-on-write",
            Self::Memory { .. } => "memory-leak",
        }
    }
}
