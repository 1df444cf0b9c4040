//! Gives each thread a role, from what its stacks show. Thread names are inherited, and mislead.

use feedscope_profile::{ProcessId, Profile, SpanKind, StackId, Table, ThreadId};

use crate::place::Place;
use crate::rules::Loop;
use crate::tags::{RuleIndex, Tags};
use crate::{Phase, Row, RowId};

/// What a thread is for.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Role {
    /// It takes batches, or runs the model.
    Trainer,
    /// It preprocesses for another thread.
    Worker,
    /// It passes batches or indices to another process.
    Feeder,
    /// It copies batches into page-locked memory.
    PinMemory,
    /// It belongs to the named library's thread pool.
    Pool(String),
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
            Self::Other => "other",
        }
    }
}

/// What one thread was ever seen to do.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Seen {
    pub role: Option<Loop>,
    pub pool: Option<RuleIndex>,
    pub takes_batches: bool,
    /// A trace shows it making batches.
    pub makes_batches: bool,
    runs_model: bool,
    preprocesses: bool,
    pub runs_python: bool,
}

pub(crate) fn observe(
    profile: &Profile,
    places: &Table<StackId, Place>,
    rows: &Table<RowId, Row>,
) -> Table<ThreadId, Seen> {
    let mut threads = profile.threads.map(|_| Seen::default());
    for sample in &profile.samples {
        let (seen, place) = (&mut threads[sample.thread], &places[sample.stack]);
        seen.role = seen.role.or(place.role.filter(|&role| role != Loop::Process));
        seen.pool = seen.pool.or(place.pool);
        seen.takes_batches |= place.phase == Phase::Batch;
        seen.runs_model |= place.row == RowId::MODEL;
        seen.preprocesses |= rows[place.row].preprocessing;
        seen.runs_python |= place.python.is_some();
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

pub(crate) fn is_main(profile: &Profile, thread: ThreadId) -> bool {
    profile.threads[thread].tid == profile.process_of(thread).pid
}

pub(crate) fn of_threads(
    profile: &Profile,
    seen: &Table<ThreadId, Seen>,
    tags: &Tags,
) -> Table<ThreadId, Role> {
    let mut main_takes_batches = profile.processes.map(|_| false);
    for (id, thread) in profile.threads.iter() {
        main_takes_batches[thread.process] |= is_main(profile, id) && seen[id].takes_batches;
    }
    let role = |(id, seen): (ThreadId, &Seen)| {
        let main = is_main(profile, id);
        match (seen.role, seen.pool) {
            (Some(Loop::Worker), _) => Role::Worker,
            (Some(Loop::Feeder), _) => Role::Feeder,
            (Some(Loop::PinMemory), _) => Role::PinMemory,
            (_, Some(pool)) if !main && !seen.runs_python => {
                Role::Pool(tags.rule(pool).name.clone().unwrap_or_default())
            }
            // A thread that reads ahead for the main one is its worker.
            _ if seen.takes_batches && (main || !main_takes_batches[profile.threads[id].process]) => {
                Role::Trainer
            }
            _ if seen.runs_model && main => Role::Trainer,
            _ if seen.makes_batches => Role::Worker,
            _ if seen.preprocesses && (!main || profile.process_of(id).parent.is_some()) => Role::Worker,
            _ => Role::Other,
        }
    };
    let mut roles: Table<ThreadId, Role> = seen.iter().map(role).collect();
    promote_parents_of_workers(profile, seen, &mut roles);
    roles
}

/// A trainer that never waits may never be sampled in its loader, but its workers give it away.
fn promote_parents_of_workers(
    profile: &Profile,
    seen: &Table<ThreadId, Seen>,
    roles: &mut Table<ThreadId, Role>,
) {
    let processes = of_processes(profile, roles);
    let mut promoted = profile.processes.map(|_| false);
    for (id, thread) in profile.threads.iter() {
        if seen[id].role == Some(Loop::Worker) && trainer_of(profile, &processes, thread.process).is_none() {
            let parent = profile.processes[thread.process].parent;
            promoted[parent.filter(|_| is_main(profile, id)).unwrap_or(thread.process)] = true;
        }
    }
    for (id, thread) in profile.threads.iter() {
        if promoted[thread.process] && is_main(profile, id) && roles[id] == Role::Other {
            roles[id] = Role::Trainer;
        }
    }
}

/// The nearest trainer among `process` and its ancestors.
pub(crate) fn trainer_of(
    profile: &Profile,
    roles: &Table<ProcessId, Role>,
    process: ProcessId,
) -> Option<ProcessId> {
    std::iter::successors(Some(process), |&id| profile.processes[id].parent)
        .find(|&id| roles[id] == Role::Trainer)
}

pub(crate) fn of_processes(profile: &Profile, threads: &Table<ThreadId, Role>) -> Table<ProcessId, Role> {
    let mut roles = profile.processes.map(|_| Role::Other);
    for (id, thread) in profile.threads.iter() {
        match &threads[id] {
            Role::Trainer => roles[thread.process] = Role::Trainer,
            Role::Worker if roles[thread.process] == Role::Other && is_main(profile, id) => {
                roles[thread.process] = Role::Worker;
            }
            _ => {}
        }
    }
    roles
}
