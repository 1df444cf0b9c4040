//! Finds the trainer's loop, and the line in it that gets a batch, also where no rule knows the loader.
//!
//! The loop is a frame that stays on the stack while its line changes. One line shows signs of getting
//! data, the model never runs under it, and it takes turns with a line that runs the step.

mod judge;
mod tree;

use feedscope_profile::{FunctionId, Profile, StackId, Table, ThreadId};
use rustc_hash::FxHashMap;

pub(crate) use self::judge::StepSign;
pub(crate) use self::tree::CallTree;
use crate::context::Context;
use crate::roles::Seen;
use crate::tags::Tags;

/// Why a line was taken to get batches, weakest first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sign {
    /// No line was seen to wait, while workers wait to hand over what they have made.
    Backlog,
    /// It calls the user's own code, just before the model.
    Leads,
    /// It blocks in native code while other threads work on data.
    Blocks,
    /// It calls a function with a name such as `get_batch`.
    Name,
    /// It decodes or transforms data.
    Data,
    /// It resumes a generator or calls `__next__`.
    Iterator,
    /// It waits on a queue, a future or a pipe.
    Receives,
    /// It calls a loader that a rule knows.
    Rule,
    /// The user named it.
    Named,
}

/// A loop that takes batches.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Loop {
    /// The thread that runs it.
    pub thread: ThreadId,
    /// The function that it is in.
    pub function: FunctionId,
    /// The lines that get a batch, the costliest first. Empty if none was ever seen.
    pub asks: Vec<u32>,
    /// Why they were taken.
    pub sign: Sign,
    pub(crate) step: StepSign,
    /// Whether those lines wait for another thread.
    pub(crate) receives: bool,
    /// Whether it asked only once that we saw, or otherwise holds only if workers are found for it.
    pub(crate) needs_workers: bool,
}

/// Why no line of a loop could be taken.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Obstacle {
    /// No line shows a sign of getting data.
    NoSign,
    /// Every line does, so none is left for the step.
    NoStep,
    /// A line does, but too weakly or too seldom.
    Thin,
}

/// A loop that may be a trainer's, in which we cannot tell what gets the batches.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Doubt {
    /// The thread that runs it.
    pub thread: ThreadId,
    /// The function that it is in.
    pub function: FunctionId,
    /// What stands in the way.
    pub obstacle: Obstacle,
    pub(crate) step: StepSign,
}

/// What the threads that could be trainers were found to run.
#[derive(Debug, Default)]
pub(crate) struct Found {
    pub loops: Vec<Loop>,
    pub doubts: Vec<Doubt>,
}

/// Looks for loops in every thread that runs Python and has no role by a rule. `named` is the line
/// that the user says gets the batches.
pub(crate) fn find(
    profile: &Profile,
    tags: &Tags,
    contexts: &Table<StackId, Context>,
    seen: &Table<ThreadId, Seen>,
    tree: &CallTree,
    named: Option<(FunctionId, u32)>,
) -> Found {
    let mut threads = FxHashMap::<ThreadId, tree::Visits>::default();
    for sample in &profile.samples {
        if seen[sample.thread].role.is_none() {
            threads.entry(sample.thread).or_default().add(profile, contexts, tree, sample);
        }
    }
    let mut found = Found::default();
    for (thread, _) in profile.threads.iter() {
        if let Some(visits) = threads.remove(&thread) {
            let lines = visits.by_line(profile, tags, contexts, tree);
            judge::thread(thread, &lines, tree, tags, profile, named, &mut found);
        }
    }
    let backlogs: Vec<_> =
        found.doubts.iter().filter_map(|doubt| never_waits(profile, seen, doubt)).collect();
    found.doubts.retain(|doubt| backlogs.iter().all(|it| it.thread != doubt.thread));
    found.loops.extend(backlogs);
    found
}

/// A trainer that is well fed may never be seen to ask. Its workers then show that they are ahead of it.
fn never_waits(profile: &Profile, seen: &Table<ThreadId, Seen>, doubt: &Doubt) -> Option<Loop> {
    let Doubt { thread, function, step, obstacle } = *doubt;
    let run = profile.process_of(thread).run;
    let is_ahead = |(id, it): (ThreadId, &Seen)| {
        let rests = it.backed_up >= 0.1 * it.total
            || ((it.runs_tasks || !it.runs_python) && it.data > 0.5 * it.running);
        id != thread && profile.process_of(id).run == run && !it.runs_model && it.spells >= 4 && rests
    };
    let holds = step >= StepSign::Asleep && obstacle == Obstacle::NoSign && seen.iter().any(is_ahead);
    holds.then_some(Loop {
        thread,
        function,
        asks: Vec::new(),
        sign: Sign::Backlog,
        step,
        receives: true,
        needs_workers: true,
    })
}

/// The function that holds `line` of the file whose path ends in `file`, of those that were seen to run.
pub(crate) fn locate(profile: &Profile, file: &str, line: u32) -> Option<FunctionId> {
    let wanted = std::path::Path::new(file.trim_start_matches("./"));
    let mut last_lines = FxHashMap::<FunctionId, (u32, bool)>::default();
    for frame in profile.frames.values() {
        let function = &profile.functions[frame.function];
        let path = std::path::Path::new(&function.file);
        let same = !function.file.is_empty() && (path.ends_with(wanted) || wanted.ends_with(path));
        if same && function.first_line <= line {
            let (last, exact) = last_lines.entry(frame.function).or_default();
            (*last, *exact) = (frame.line.max(*last), *exact || frame.line == line);
        }
    }
    // A line that is too quick to be sampled still has the loop's body below it.
    let holders = last_lines.into_iter().filter(|(_, (last, _))| *last >= line);
    let rank = |&(id, (_, exact)): &(FunctionId, (u32, bool))| {
        let function = &profile.functions[id];
        (
            !function.name.ends_with("comp>") && !function.name.ends_with("expr>"),
            exact,
            function.first_line,
            id,
        )
    };
    holders.max_by_key(rank).map(|(id, _)| id)
}
