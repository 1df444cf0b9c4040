//! What the writer is sent: ordered and verified, but not yet named.

use std::sync::Arc;

use feedscope_cpython::News;
use feedscope_profile::{Process, ProcessId, Source, Thread, ThreadId, Wait};

use super::item::Kernel;
use super::native::Image;
use super::stack::Stack;

pub enum Fact {
    /// A new or changed process, its times still on the monotonic clock.
    Process(ProcessId, Process),
    /// A new or changed thread, likewise.
    Thread(ThreadId, Thread),
    /// Code that later frames refer to.
    Image(Arc<Image>),
    Sample(Observation),
    /// A reading of a level, such as the memory of a process.
    Gauge {
        time: u64,
        pid: u32,
        name: &'static str,
        value: u64,
    },
    /// Something new about a watched object of `pid`, which `thread` uses if that is still there.
    News {
        pid: u32,
        thread: Option<ThreadId>,
        news: Box<News>,
    },
    /// Sets one of the facts of a process.
    About {
        pid: u32,
        key: &'static str,
        value: String,
    },
    /// Sets or removes one of the run's facts.
    OfRun(&'static str, Option<String>),
    /// Adds to one of the run's counters.
    Count(String, u64),
    /// Replaces one of the run's counters.
    Total(&'static str, u64),
    Warning(String),
    /// This source has taken over.
    Source(Source),
}

/// What an observation's weight is of.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Measure {
    Cpu,
    Counter(usize),
    Wait(Wait),
}

/// A sample or a wait, with its stack.
pub struct Observation {
    pub time: u64,
    pub thread: ThreadId,
    pub measure: Measure,
    pub weight: u64,
    /// Time spent waiting for a core, to be recorded with the same stack.
    pub core_wait: u64,
    pub stack: Stack,
    /// Whether it had Python frames that could not be read, or were thrown away as possibly wrong.
    pub python_is_missing: bool,
    pub kernel: Kernel,
}

impl Observation {
    pub fn new(time: u64, thread: ThreadId, measure: Measure, weight: u64, stack: Stack) -> Self {
        let kernel = Kernel::Frames(Vec::new());
        Self { time, thread, measure, weight, core_wait: 0, stack, python_is_missing: false, kernel }
    }
}
