//! What happened when: samples, waits, traced spans and gauges.

use crate::{EventId, NameId, ProcessId, StackId, ThreadId};

/// Why a thread was off the CPU.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Wait {
    /// It could have run, but had no core.
    Core,
    /// In a call on a file, or in a major page fault.
    Io,
    /// For Python's global interpreter lock.
    Gil,
    /// On any other futex: a lock, a semaphore, a condition or a barrier.
    Lock,
    /// For another process: in poll, or on a pipe, a socket or a child.
    Peer,
    /// In a sleep that it asked for.
    Sleep,
    /// Blocked for a reason that we could not see.
    Unknown,
}

impl Wait {
    /// A short lower-case name.
    pub fn name(self) -> &'static str {
        match self {
            Self::Core => "core",
            Self::Io => "io",
            Self::Gil => "gil",
            Self::Lock => "lock",
            Self::Peer => "peer",
            Self::Sleep => "sleep",
            Self::Unknown => "unknown",
        }
    }
}

/// What the weights of an event mean.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum EventKind {
    /// CPU time, user and kernel. The sample stands for the `weight` that the thread ran before it.
    Cpu,
    /// Time off the CPU. The sample stands for the `weight` that follows its time.
    ///
    /// A block of 50 ms or more is a sample of its own, with its exact start and length. A long one may
    /// come in several pieces, each starting exactly where the last ended. Shorter ones are sampled: the
    /// time of the unseen goes to the next seen one of like length.
    ///
    /// For a thread that may be a trainer, blocks are exact from 2 ms on, and shorter ones are summed
    /// into samples of under 2 ms near their time. An exact block that no look saw is [`Wait::Unknown`],
    /// with no stack. This takes perf events, and lapses while the job blocks too often: see
    /// [`SAMPLED_WAITS`](crate::keys::counter::SAMPLED_WAITS).
    ///
    /// [`Wait::Core`] has the stack of the thread's next CPU sample. A thread's CPU and wait weights
    /// add up to its wall time.
    Wait(Wait),
    /// Occurrences of something: a hardware or software counter, or an imported file's unit.
    Counter,
}

/// The unit of an event's weights.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Unit {
    /// Time.
    Nanoseconds,
    /// Memory.
    Bytes,
    /// Whatever the event's name says.
    Count,
}

/// Something that samples measure.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Event {
    /// `cpu`, `wait:io`, or a counter's name as perf spells it.
    pub name: String,
    /// What its weights mean.
    pub kind: EventKind,
    /// Their unit.
    pub unit: Unit,
}

impl Event {
    /// CPU time.
    pub fn cpu() -> Self {
        Self { name: "cpu".into(), kind: EventKind::Cpu, unit: Unit::Nanoseconds }
    }

    /// Time off the CPU.
    pub fn wait(wait: Wait) -> Self {
        Self { name: format!("wait:{}", wait.name()), kind: EventKind::Wait(wait), unit: Unit::Nanoseconds }
    }

    /// A counter.
    pub fn counter(name: impl Into<String>) -> Self {
        Self { name: name.into(), kind: EventKind::Counter, unit: Unit::Count }
    }
}

/// How a sample's native walk ended. Finer reasons are counted in the run's counters.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum WalkEnd {
    /// It reached the start of the process or thread.
    #[default]
    Root,
    /// It stopped early; the stack starts with the `[truncated]` marker.
    Truncated,
    /// There were no registers to start from.
    NotWalked,
}

/// Whether a sample's Python frames belong to its moment.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum PythonRead {
    /// The thread runs no Python, or none that we can read.
    #[default]
    None,
    /// The thread stood still from the sample to the end of the read. The timer's reads cannot be checked:
    /// they have this mark too, and are counted in [`UNCHECKED`](crate::keys::counter::UNCHECKED).
    Verified,
    /// It did not, or the read failed. The stack holds no Python frames, since they could be wrong.
    Unverified,
}

/// The vector width of a sampled instruction.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Isa {
    /// Not decoded: kernel time, or code that we could not read.
    #[default]
    Unknown,
    /// One value at a time, also in a vector register.
    Scalar,
    /// Packed SSE or MMX.
    Sse,
    /// Packed AVX or AVX2.
    Avx,
    /// Packed AVX-512.
    Avx512,
    /// Matrix tiles.
    Amx,
}

/// One observation of one thread.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Sample {
    /// When.
    pub time: u64,
    /// How much of the event it stands for.
    pub weight: u64,
    /// Who.
    pub thread: ThreadId,
    /// Where.
    pub stack: StackId,
    /// What.
    pub event: EventId,
    /// How the native walk ended.
    pub end: WalkEnd,
    /// How the Python read went.
    pub python: PythonRead,
    /// The width of the sampled instruction.
    pub isa: Isa,
    /// Whether the sampled instruction is in a short loop around `pause`: a busy wait.
    pub spinning: bool,
    /// How many more samples of the same stack [were summed](crate::recording::Part::room) into this one. Its
    /// time, and for CPU time its thread, is then that of any one of them. It is not stored.
    pub extra: u32,
}

/// What a traced span covers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum SpanKind {
    /// One call of a step, named as its row is: a transform, `Loader` or `Collation`.
    Step,
    /// The parent of one item's transform calls. Left out of sums.
    Item,
    /// A worker makes a batch.
    Preprocess,
    /// The trainer asks for a batch and waits until it has it.
    Wait,
    /// An instant: the trainer takes the batch.
    Consume,
    /// One call of an operator.
    Operator,
}

/// The batch that a span is about.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Batch {
    /// Which loader made it, counted from zero in its trainer's process.
    pub loader: u32,
    /// Which pass over that loader, counted from zero.
    pub epoch: u32,
    /// Its number within the pass.
    pub number: u64,
    /// On a wait: the batch had arrived ahead of an earlier one.
    pub out_of_order: bool,
    /// On preprocessing: the dataset indices, where they are integers.
    pub indices: Vec<u64>,
}

/// A traced interval.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Span {
    /// When it began.
    pub start: u64,
    /// How long it took, in nanoseconds.
    pub duration: u64,
    /// Who.
    pub thread: ThreadId,
    /// What it covers.
    pub kind: SpanKind,
    /// The step's or operator's name.
    pub name: NameId,
    /// The batch, on the three kinds that are about one.
    pub batch: Option<Box<Batch>>,
    /// How many more spans like it [were left out](crate::recording::Part::room) in its favour. It is not stored.
    pub extra: u32,
}

/// A reading of a level in one process, such as its private memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Gauge {
    /// When.
    pub time: u64,
    /// Whose.
    pub process: ProcessId,
    /// Which level, by [`keys::gauge`](crate::keys::gauge) or an imported pool's name.
    pub name: NameId,
    /// The reading.
    pub value: u64,
}
