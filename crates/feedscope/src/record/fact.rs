//! What the attributor is sent: ordered and verified, but not yet named.

use std::sync::Arc;

use feedscope_profile::{Process, ProcessId, PythonRead, Thread, ThreadId, Wait, WalkEnd};

use super::item::Kernel;
use super::native::{Image, Place};
use super::python::PythonStack;

pub enum Fact {
    /// A new or changed process, its times still on the monotonic clock.
    Process(ProcessId, Process),
    /// A new or changed thread, likewise.
    Thread(ThreadId, Thread),
    /// Code that later places refer to.
    Image(Arc<Image>),
    Sample(Observation),
    Gauge {
        time: u64,
        pid: u32,
        name: &'static str,
        value: u64,
    },
    About {
        pid: u32,
        key: &'static str,
        value: String,
    },
    /// Adds to one of the run's counters.
    Count(String, u64),
    /// Replaces one of the run's counters.
    Total(&'static str, u64),
    Warning(String),
}

/// What an observation's weight is of.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Measure {
    Cpu,
    Counter(usize),
    Wait(Wait),
}

pub struct Observation {
    pub time: u64,
    pub thread: ThreadId,
    pub measure: Measure,
    pub weight: u64,
    /// Time spent waiting for a core, to be recorded with the same stack.
    pub core_wait: u64,
    /// Outermost first.
    pub native: Vec<Place>,
    pub end: WalkEnd,
    pub read: PythonRead,
    pub python: Option<PythonStack>,
    /// For each Python frame, outermost first, how many native frames come before it.
    pub depths: Vec<u16>,
    pub kernel: Kernel,
}

impl Observation {
    /// An observation that has Python frames at most.
    pub fn unwalked(
        time: u64,
        thread: ThreadId,
        measure: Measure,
        weight: u64,
        python: Option<PythonStack>,
    ) -> Self {
        Self {
            time,
            thread,
            measure,
            weight,
            core_wait: 0,
            native: Vec::new(),
            end: WalkEnd::NotWalked,
            read: if python.is_some() { PythonRead::Verified } else { PythonRead::None },
            python,
            depths: Vec::new(),
            kernel: Kernel::Frames(Vec::new()),
        }
    }
}
