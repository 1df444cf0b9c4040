//! What readers send to the tracker.

use feedscope_profile::Wait;
use feedscope_sampler::proc::Mapping;
use feedscope_unwind::Registers;

use super::python::{PythonStack, Reading};

/// Something that happened to one thread.
pub struct Item {
    /// Its place in the tracker's order. For a read of the job's memory this is when the read ended,
    /// so that every switch that could have spoilt it comes first.
    pub time: u64,
    pub pid: u32,
    pub tid: u32,
    pub what: What,
}

pub enum What {
    Sample(Box<Capture>),
    SwitchIn,
    SwitchOut {
        preempted: bool,
    },
    /// A look, begun at `since`, at a thread that was off the CPU.
    Off {
        since: u64,
        wait: Wait,
        python: PythonStack,
    },
    /// The timer fallback's account of `weight` nanoseconds: on the CPU, or else in `wait`.
    Timed {
        weight: u64,
        wait: Option<Wait>,
        python: Reading,
    },
    Map(Box<Mapping>),
    Name {
        tid: u32,
        name: String,
    },
    Exec {
        name: String,
    },
    Fork {
        pid: u32,
        tid: u32,
    },
    Exit,
    /// The thread was there before sampling began.
    Found,
    /// Mappings may have changed unseen.
    Stale,
    Lost(u64),
    Throttle,
}

/// One tick of the clock or of a counter.
pub struct Capture {
    /// When it fell.
    pub time: u64,
    /// The index of its counter; `None` for the clock.
    pub counter: Option<usize>,
    /// `None` for a tick that the kernel dropped, and for a thread without user state.
    pub registers: Option<Registers>,
    pub stack: Vec<u8>,
    /// Whether the stack may go on beyond `stack`.
    pub stack_cut: bool,
    pub kernel: Kernel,
    pub python: Reading,
}

/// The kernel's part of a stack.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Kernel {
    /// Its addresses, innermost first. None if the tick fell in user space.
    Frames(Vec<u64>),
    /// The tick fell in the kernel, which may not be sampled.
    Hidden,
}

impl Kernel {
    /// Whether the tick fell in user space.
    pub fn is_absent(&self) -> bool {
        matches!(self, Self::Frames(addresses) if addresses.is_empty())
    }
}
