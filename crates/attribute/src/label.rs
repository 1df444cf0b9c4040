//! What attribution says about one sample.

use feedscope_profile::{FrameId, Id, Profile, StackId};
use serde::Serialize;

/// An entry of [`Attribution::rows`](crate::Attribution::rows).
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RowId(pub u32);

impl RowId {
    /// `[other]`: seen, and neither preprocessing nor the model.
    pub const OTHER: Self = Self(0);
    /// `[model]`: forward, backward and the optimiser.
    pub const MODEL: Self = Self(1);
    /// `[start-up]`: imports, and starting workers.
    pub const START_UP: Self = Self(2);
    /// `[unattributed]`: we could not tell.
    pub const UNATTRIBUTED: Self = Self(3);
    /// `[shutdown]`: the interpreter or the process ends.
    pub const SHUTDOWN: Self = Self(4);
}

impl Id for RowId {
    fn new(index: usize) -> Self {
        Self(index as u32)
    }
    fn index(self) -> usize {
        self.0 as usize
    }
}

/// A line of the transform table.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Row {
    /// A class, a function, a stage, or a name in brackets.
    pub name: String,
    /// Whether it belongs to the input pipeline.
    pub preprocessing: bool,
}

impl Row {
    /// Reading and decoding items.
    pub const LOADER: &str = "Loader";
    /// Joining items into a batch.
    pub const COLLATION: &str = "Collation";
    /// Passing batches from workers to the trainer.
    pub const TRANSFER: &str = "Transfer";
    /// Copying batches into page-locked memory.
    pub const PIN_MEMORY: &str = "PinMemory";
    /// Choosing the indices of the next batch.
    pub const SAMPLER: &str = "Sampler";
    /// Waiting for the GPU, which its runtime does by spinning.
    pub const GPU_WAIT: &str = "[gpu wait]";
    /// Copying pageable memory to the GPU.
    pub const GPU_COPY: &str = "[gpu copy]";
}

/// What the CPU was doing.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum TimeKind {
    /// Running Python bytecode.
    Interpreter,
    /// Computing in native code.
    #[default]
    Native,
    /// Copying or filling memory.
    Copy,
    /// Allocating or freeing memory, the allocator's system calls included.
    Allocation,
    /// Handling a page fault.
    PageFault,
    /// Anything else in the kernel.
    Kernel,
    /// Waiting busily.
    Spin,
    /// The sample has no native frames to tell by.
    Unknown,
    /// Running Python's garbage collector.
    Gc,
}

impl TimeKind {
    /// Every kind, in the order of their discriminants.
    pub const ALL: [Self; 9] = [
        Self::Interpreter,
        Self::Native,
        Self::Copy,
        Self::Allocation,
        Self::PageFault,
        Self::Kernel,
        Self::Spin,
        Self::Unknown,
        Self::Gc,
    ];

    /// A short lower-case name.
    pub fn name(self) -> &'static str {
        match self {
            Self::Interpreter => "interpreter",
            Self::Native => "native",
            Self::Copy => "copy",
            Self::Allocation => "allocation",
            Self::PageFault => "page_fault",
            Self::Kernel => "kernel",
            Self::Spin => "spin",
            Self::Unknown => "unknown",
            Self::Gc => "gc",
        }
    }
}

/// How a sample got its row.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Basis {
    /// From its own stack.
    #[default]
    Seen,
    /// Its Python frames or outer native ones were missed, and similar samples stand in.
    Inferred,
    /// It is on a pool thread, and has the row of the thread that started the work.
    Pool,
    /// The same, but several threads, in different rows, could have started it.
    AmbiguousPool,
    /// It has none: `[unattributed]`.
    None,
}

/// Where a thread is in its dealings with a loader.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Phase {
    /// Not in a loader.
    #[default]
    None,
    /// The trainer starts an epoch.
    Starting,
    /// The trainer gets a batch: it waits for one, or makes it itself.
    Batch,
    /// The trainer stops the workers.
    Stopping,
    /// A worker makes a batch.
    Fetch,
    /// A worker or one of its threads waits for work.
    Idle,
}

/// What the model is run for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    /// Its weights are updated.
    Training,
    /// They are not.
    Evaluation,
}

/// What a thread that blocks in a queue, a future or the like waits for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Waiting {
    /// For another thread or process to give it something.
    Receive,
    /// For room to pass something on.
    HandOver,
    /// For an event, or for a thread or process to end.
    Pause,
}

/// What a call has somebody else do while it waits. That wait is its own cost, and no idling.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Errand {
    /// It runs a program to its end.
    Program,
    /// It reads from a program that it has started, which may itself wait for storage.
    Pipe,
    /// Another thread reads from storage for it.
    Reading,
}

/// The attribution of one sample.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Label {
    /// Its row.
    pub row: RowId,
    /// The index in [`Label::frames`] at which the row's tower starts.
    pub entry: u16,
    /// For pool work and inferred samples, a stack to draw this one under.
    pub under: Option<StackId>,
    /// How many of the sample's own outer frames `under` replaces.
    pub skip: u16,
    /// What the CPU was doing.
    pub kind: TimeKind,
    /// How the row was found.
    pub basis: Basis,
    /// The thread's dealings with a loader.
    pub phase: Phase,
}

impl Label {
    /// The frames to draw for a sample with this label and `stack`, outermost first.
    pub fn frames(&self, profile: &Profile, stack: StackId) -> Vec<FrameId> {
        let own = profile.frames_of(stack);
        let Some(under) = self.under else { return own };
        let mut frames = profile.frames_of(under);
        frames.extend(own.into_iter().skip(self.skip.into()));
        frames
    }

    /// [`Label::frames`] from the row's entry down. Never empty.
    pub fn tower(&self, profile: &Profile, stack: StackId) -> Vec<FrameId> {
        let mut frames = self.frames(profile, stack);
        frames.drain(..usize::from(self.entry).min(frames.len() - 1));
        frames
    }
}
