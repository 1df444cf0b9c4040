//! The GPU as a resource: no step is shorter than its kernels and the gaps that the trainer leaves in them.

use super::Model;

/// Seconds for each batch. Both are zero where the GPU's activity is not known.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct GpuLoad {
    /// It runs kernels.
    pub busy: f64,
    /// It idles for another reason than data. Only a change to the step shortens that.
    pub idle: f64,
    /// It is no GPU, but the threads to which the framework hands the step.
    pub is_pool: bool,
}

impl GpuLoad {
    /// The least time from one batch to the next, however good the loader is.
    pub fn floor(&self) -> f64 {
        self.busy + self.idle
    }

    /// After so many `seconds` were taken out of the trainer's step.
    pub fn relieved(self, seconds: f64) -> Self {
        Self { idle: (self.idle - seconds.max(0.0)).max(0.0), ..self }
    }
}

impl Model {
    /// Takes waiting out of each step. The runtime waits by spinning, unless it is told not to.
    pub(crate) fn shorten_step(&mut self, seconds: f64) {
        let spinning = seconds.min(self.costs.step_cpu);
        self.costs.step_cpu -= spinning;
        self.costs.step_blocked = (self.costs.step_blocked - (seconds - spinning)).max(0.0);
    }

    /// Takes out what the trainer, and its GPU in NCCL's kernels, wait for other ranks at each step.
    pub(crate) fn leave_peers(&mut self, seconds: f64) {
        self.shorten_step(seconds);
        self.gpu.busy = (self.gpu.busy - seconds).max(0.0);
    }
}
