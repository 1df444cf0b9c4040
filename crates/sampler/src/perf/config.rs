//! What the events are asked for.

use super::Counter;

/// What perf events may see here.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// Ticks that fall in the kernel are dropped.
    User,
    /// Kernel stacks too.
    Kernel,
}

/// What to sample.
#[derive(Debug, Clone)]
pub struct Config {
    /// Nanoseconds of CPU time per sample.
    pub period: u64,
    /// Further events.
    pub counters: Vec<Counter>,
    /// Whether to sample the kernel.
    pub access: Access,
    /// How much stack the kernel copies per sample: a multiple of 8.
    pub stack_bytes: u32,
}
