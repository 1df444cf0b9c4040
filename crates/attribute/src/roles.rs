//! What each thread is for, and what its stacks were ever seen to show. Thread names are inherited,
//! and mislead.

use feedscope_profile::{
    EventKind, MarkKind, ProcessId, Profile, Sample, SpanKind, StackId, Table, ThreadId, Wait,
};

use crate::context::Context;
use crate::rules::Duty;
use crate::tags::{RuleIndex, Tags};
use crate::thresholds::{PARKED, WORKER_DATA};
use crate::{Errand, Phase, Purpose, RowId, Traits, Waiting};

/// What a thread is for.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Role {
    /// It runs or dispatches the model. Where no model runs, it is the last to take batches.
    Trainer,
    /// It preprocesses for another thread, or takes batches and hands them on.
    Worker,
    /// It passes batches or indices to another process.
    Feeder,
    /// It copies batches into page-locked memory.
    PinMemory,
    /// It belongs to the named library's thread pool.
    Pool(String),
    /// It runs the steps that an asynchronous framework hands to it.
    Device,
    /// A transform has started it, or its program, and waits for it.
    Helper,
    /// None of these.
    #[default]
    Other,
}

impl Role {
    /// A short name. That of a pool thread is its pool's.
    pub fn name(&self) -> &str {
        match self {
            Self::Trainer => "trainer",
            Self::Worker => "worker",
            Self::Feeder => "feeder",
            Self::PinMemory => "pin-memory",
            Self::Pool(name) => name,
            Self::Device => "device",
            Self::Helper => "helper",
            Self::Other => "other",
        }
    }
}

/// What one thread was ever seen to do.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Seen {
    pub role: Option<Duty>,
    pub pool: Option<RuleIndex>,
    /// It asks a loader that a rule knows for batches.
    pub takes_batches: bool,
    /// It hands work to the threads of JAX or TensorFlow, where those do not run the model.
    pub hands_out_work: bool,
    /// The probe marked its batches.
    pub marked: bool,
    /// A trace shows it making batches.
    pub makes_batches: bool,
    pub runs_model: bool,
    /// It does so after it was seen to take a batch, and so not only to build the model.
    pub runs_model_on_batches: bool,
    /// It runs a backward pass or an optimizer.
    pub trains: bool,
    /// It runs the code of a device's threads.
    pub in_device: bool,
    /// It calls a graph, which may get its own batches.
    pub calls_graph: bool,
    /// It runs the ops of a graph.
    pub runs_ops: bool,
    /// It has the name of the threads that run the model's graph.
    pub is_models: bool,
    /// It runs Python, and not only in a device's callbacks.
    pub runs_python: bool,
    /// It runs what is submitted to an executor or a process pool.
    pub runs_tasks: bool,
    /// It passes things to another thread, and not only as a part of asking a loader.
    pub hands_over: bool,
    /// It was blocked in doing so, as on a full queue.
    pub awaits_room: bool,
    /// It has a row by some rule.
    pub has_row: bool,
    /// Nanoseconds in which it decoded or transformed data.
    pub data: f64,
    /// When it last did.
    pub last_data: u64,
    /// Nanoseconds on a CPU, start-up and shutdown aside.
    pub running: f64,
    /// Nanoseconds in which it waited for another thread.
    pub paused: f64,
    /// Nanoseconds in which it may have waited for another thread inside a known loader.
    pub awaits: f64,
    /// Nanoseconds in which a known loader's dataset ran on it.
    pub fetching: f64,
    /// Nanoseconds in which it waited in the model's code, as for a step's results.
    pub awaits_model: f64,
    /// All its nanoseconds, start-up and shutdown aside.
    pub total: f64,
    /// Whether any of its samples shows it at work rather than parked.
    pub works: bool,
    /// When it last did something else than waiting for another thread.
    pub last_busy: u64,
}

impl Seen {
    pub fn handles_data(&self) -> bool {
        self.data > WORKER_DATA * self.running
    }
}

pub(crate) fn observe(
    profile: &Profile,
    tags: &Tags,
    contexts: &Table<StackId, Context>,
) -> Table<ThreadId, Seen> {
    let is_models = |name: &str| tags.names_thread(Traits::EXECUTOR, name);
    let mut threads =
        profile.threads.map(|thread| Seen { is_models: is_models(&thread.name), ..Seen::default() });
    // From its fork to its exec, a program has the frames of the thread that starts it.
    let is_starting = |sample: &Sample| contexts[sample.stack].errand == Some(Errand::Program);
    let mut has_own = profile.threads.map(|thread| profile.processes[thread.process].parent.is_none());
    for sample in &profile.samples {
        has_own[sample.thread] |= contexts[sample.stack].python.is_some() && !is_starting(sample);
    }
    for sample in profile.samples.iter().filter(|sample| has_own[sample.thread] || !is_starting(sample)) {
        let (seen, context) = (&mut threads[sample.thread], &contexts[sample.stack]);
        seen.role = seen.role.or(context.role.filter(|&role| role != Duty::Process));
        seen.pool = seen.pool.or(context.pool);
        seen.takes_batches |= context.phase == Phase::Batch;
        seen.runs_model |= context.row == RowId::MODEL;
        seen.runs_model_on_batches |= context.row == RowId::MODEL && seen.takes_batches;
        seen.hands_out_work |= !tags.has_device && context.traits.contains(Traits::RUNTIME);
        seen.in_device |= context.traits.contains(Traits::DEVICE);
        seen.calls_graph |= context.traits.contains(Traits::GRAPH);
        seen.runs_ops |= context.traits.contains(Traits::EXECUTOR);
        seen.runs_python |= context.python.is_some() && !context.called_back;
        seen.runs_tasks |= context.traits.contains(Traits::TASK);
        seen.trains |= context.row == RowId::MODEL && context.purpose == Some(Purpose::Training);
        // A pool's process sends each task's result back, whatever that is for.
        let returns = context.traits.contains(Traits::TASK)
            && context.users.is_none()
            && profile.is_main(sample.thread);
        let hands_over =
            context.waiting == Some(Waiting::HandOver) && context.phase == Phase::None && !returns;
        seen.hands_over |= hands_over;
        let event = profile.events[sample.event].kind;
        if event == EventKind::Counter || [RowId::START_UP, RowId::SHUTDOWN].contains(&context.row) {
            continue;
        }
        seen.has_row |= context.row != RowId::OTHER && !context.loose_op;
        let part = |holds: bool| if holds { sample.weight as f64 } else { 0.0 };
        seen.total += part(true);
        seen.data += part(context.makes_data());
        seen.last_data = seen.last_data.max(if context.makes_data() { sample.time } else { 0 });
        seen.running += part(event == EventKind::Cpu);
        let blocked = matches!(event, EventKind::Wait(Wait::Lock | Wait::Peer | Wait::Unknown));
        seen.awaits += part(blocked && context.phase == Phase::Batch);
        seen.fetching += part(context.fetches);
        seen.awaits_room |= blocked && hands_over;
        seen.awaits_model += part((blocked || context.awaits_gpu) && context.row == RowId::MODEL);
        seen.paused += part(context.waiting.is_some());
        if context.waiting.is_none() && !matches!(event, EventKind::Wait(Wait::Unknown | Wait::Lock)) {
            seen.last_busy = seen.last_busy.max(sample.time);
            seen.works |= event != EventKind::Wait(Wait::Core) && sample.weight < PARKED;
        }
    }
    for mark in &profile.marks {
        let seen = &mut threads[mark.thread];
        match mark.kind {
            MarkKind::Optimizer | MarkKind::Backward => (seen.trains, seen.runs_model) = (true, true),
            _ => (seen.marked, seen.takes_batches) = (true, true),
        }
    }
    for span in &profile.spans {
        match span.kind {
            SpanKind::Wait | SpanKind::Consume => threads[span.thread].takes_batches = true,
            SpanKind::Preprocess => threads[span.thread].makes_batches = true,
            _ => {}
        }
    }
    threads
}

/// `process` and its ancestors, nearest first.
pub(crate) fn lineage(profile: &Profile, process: ProcessId) -> impl Iterator<Item = ProcessId> {
    std::iter::successors(Some(process), |&id| profile.processes[id].parent)
}

pub(crate) fn of_processes(profile: &Profile, threads: &Table<ThreadId, Role>) -> Table<ProcessId, Role> {
    let mut roles = profile.processes.map(|_| Role::Other);
    for (id, thread) in profile.threads.iter() {
        match &threads[id] {
            Role::Trainer => roles[thread.process] = Role::Trainer,
            Role::Worker if roles[thread.process] == Role::Other && profile.is_main(id) => {
                roles[thread.process] = Role::Worker;
            }
            _ => {}
        }
    }
    roles
}
