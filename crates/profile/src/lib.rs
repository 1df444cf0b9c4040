//! The data model and the recording file.
//!
//! A [`Profile`] holds facts only: who ran what, and when. It knows no framework, so new rules or a
//! new time window never need a new run.

mod builder;
mod code;
mod counts;
mod gpu;
pub mod hook;
pub mod keys;
mod marks;
mod merge;
mod numbers;
pub mod recording;
mod run;
pub mod secrets;
mod source_text;
mod table;
mod timeline;
mod trim;
pub mod trouble;
pub mod watch;

pub use builder::Builder;
pub use code::{Class, Frame, FrameKind, Function, Library, Method, StackNode};
pub use counts::CounterHistory;
pub use gpu::{Gpu, GpuActivity};
pub use marks::{Mark, MarkKind, Marked, sum_marks};
pub use numbers::{Object, Reading};
pub use run::{Process, Run, Source, Thread};
pub use table::{
    ClassId, EventId, FrameId, FunctionId, GpuId, Id, LibraryId, MarkedId, NameId, ObjectId, ProcessId,
    RunId, StackId, Table, ThreadId, TroubleId,
};
pub use timeline::{
    Batch, Event, EventKind, Gauge, Isa, PythonRead, Sample, Span, SpanKind, Unit, Wait, WalkEnd,
};

/// Everything that one recording, or several merged ones, knows.
///
/// Times are nanoseconds since [`Profile::origin_unix_ns`]. Every id in a profile is valid, and a
/// stack node or process comes after its parent.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Profile {
    /// The wall-clock time of time zero.
    pub origin_unix_ns: u64,
    /// One entry per recording.
    pub runs: Table<RunId, Run>,
    /// Processes. A reused pid gets a new entry.
    pub processes: Table<ProcessId, Process>,
    /// Threads. A reused thread id gets a new entry.
    pub threads: Table<ThreadId, Thread>,
    /// What samples measure.
    pub events: Table<EventId, Event>,
    /// Names of spans, gauges and readings.
    pub names: Table<NameId, String>,
    /// Mapped files and other homes of native code.
    pub libraries: Table<LibraryId, Library>,
    /// Native, Python and kernel functions.
    pub functions: Table<FunctionId, Function>,
    /// Classes of Python receivers.
    pub classes: Table<ClassId, Class>,
    /// Places in functions.
    pub frames: Table<FrameId, Frame>,
    /// All stacks, as a tree that shares their outer parts.
    pub stacks: Table<StackId, StackNode>,
    /// Samples of every event, waits included. Not strictly in time order.
    pub samples: Vec<Sample>,
    /// Traced intervals. Not in time order.
    pub spans: Vec<Span>,
    /// Readings of levels, such as memory in use.
    pub gauges: Vec<Gauge>,
    /// The job's objects whose numbers were read, such as a loader's iterators.
    pub objects: Table<ObjectId, Object>,
    /// Their numbers, each time that one changed. Those of one object are in time order.
    pub readings: Vec<Reading>,
    /// The loaders and optimizers that the probe hooked.
    pub marked: Table<MarkedId, Marked>,
    /// Their calls. Those of one thread are in time order.
    pub marks: Vec<Mark>,
    /// The GPUs that the job used. One whose driver gave no figures has no activity.
    pub gpus: Table<GpuId, Gpu>,
    /// Those of one GPU are in time order and do not overlap. Time between them is unknown, not idle.
    pub gpu_activity: Vec<GpuActivity>,
    /// Times without a step, and bad endings. Not in time order.
    pub troubles: Table<TroubleId, trouble::Trouble>,
    /// The text of the files that [`Profile::read_source`] has read, by their paths. It is not stored.
    pub sources: std::collections::BTreeMap<String, String>,
}

impl Profile {
    /// `stack` and the stacks that lead to it, innermost first.
    pub fn nodes(&self, stack: StackId) -> impl Iterator<Item = StackId> + '_ {
        std::iter::successors(Some(stack), |&id| self.stacks[id].parent)
    }

    /// The frames of `stack`, innermost first.
    pub fn walk(&self, stack: StackId) -> impl Iterator<Item = FrameId> + '_ {
        self.nodes(stack).map(|id| self.stacks[id].frame)
    }

    /// The frames of `stack`, outermost first.
    pub fn frames_of(&self, stack: StackId) -> Vec<FrameId> {
        let mut frames: Vec<_> = self.walk(stack).collect();
        frames.reverse();
        frames
    }

    /// The function that `frame` is in.
    pub fn function_of(&self, frame: FrameId) -> &Function {
        &self.functions[self.frames[frame].function]
    }

    /// The process that `thread` belongs to.
    pub fn process_of(&self, thread: ThreadId) -> &Process {
        &self.processes[self.threads[thread].process]
    }

    /// The run in which `thread` was recorded.
    pub fn run_of(&self, thread: ThreadId) -> &Run {
        &self.runs[self.process_of(thread).run]
    }

    /// Whether `thread` is the first of its process.
    pub fn is_main(&self, thread: ThreadId) -> bool {
        self.threads[thread].tid == self.process_of(thread).pid
    }

    /// The first thread of each process, where that was seen.
    pub fn main_threads(&self) -> Table<ProcessId, Option<ThreadId>> {
        let mut mains = self.processes.map(|_| None);
        for (id, thread) in self.threads.iter().filter(|(id, _)| self.is_main(*id)) {
            mains[thread.process].get_or_insert(id);
        }
        mains
    }

    /// The event that views show unless told otherwise: CPU time, or an imported file's own unit.
    pub fn main_event(&self) -> Option<EventId> {
        let first = |kind| self.events.iter().find(|(_, event)| event.kind == kind).map(|(id, _)| id);
        first(EventKind::Cpu).or_else(|| first(EventKind::Counter))
    }

    /// Whether it was too long to hold, so that samples were summed or spans left out.
    pub fn is_summed(&self) -> bool {
        self.samples.iter().any(|it| it.extra > 0) || self.spans.iter().any(|it| it.extra > 0)
    }

    /// The gauges that are about memory.
    pub fn memory_gauges(&self) -> impl Iterator<Item = &Gauge> {
        self.gauges.iter().filter(|gauge| self.names[gauge.name] != keys::gauge::READ)
    }

    /// The sum of one of [`Run::counters`] over all runs.
    pub fn counter(&self, key: &str) -> u64 {
        self.runs.values().filter_map(|run| run.counters.get(key)).fold(0, |sum, n| sum.saturating_add(*n))
    }
}
