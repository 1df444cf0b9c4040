//! The GPUs that a job used, and how busy they were.

use crate::{GpuId, ProcessId, RunId};

/// A GPU that one recording's job used. Two recordings on the same device have an entry each.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Gpu {
    /// The recording that watched it.
    pub run: RunId,
    /// The driver's UUID, such as `GPU-8f3c…`. Unlike an index, it is the same in every process.
    pub uuid: String,
    /// The product's name.
    pub name: String,
    /// The processes that used it at any time. Where that is a guess, the run has a warning.
    pub processes: Vec<ProcessId>,
    /// Whether another program used it too, so that its activity is not the job's alone.
    pub shared: bool,
}

/// How busy a GPU was over one interval, with the work of any process.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct GpuActivity {
    /// Which.
    pub gpu: GpuId,
    /// When the interval began.
    pub start: u64,
    /// When it ended, which is later.
    pub end: u64,
    /// The share of it in which some kernel ran, from 0 to 1.
    pub busy: f32,
}
