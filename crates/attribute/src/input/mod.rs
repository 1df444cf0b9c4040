//! Finds the lines on which a thread gets its batches, also where no rule knows the loader.
//!
//! Such a line shows a sign of getting data, the model does not run under it, and it takes turns with the
//! lines that do run the model.

mod lines;
mod loops;
mod step;
mod tree;

use std::collections::BTreeMap;
use std::ops::Range;

use feedscope_profile::{FunctionId, Profile, StackId, Table, ThreadId};
use rustc_hash::FxHashMap;

pub use self::step::ModelLine;
pub(crate) use self::tree::CallTree;
pub use self::tree::hull;
use crate::context::Context;
use crate::roles::Seen;
use crate::tags::Tags;

/// Why a line was taken to get batches, weakest first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sign {
    /// It waited for other threads as the loop began, and those went on working.
    FirstWait,
    /// It comes before the model in the loop, and takes long.
    Leads,
    /// It blocks in native code while other threads work on data.
    Blocks,
    /// It decodes or transforms data.
    Data,
    /// It resumes a generator or calls `__next__`.
    Iterator,
    /// It waits on a queue, a future or a pipe.
    Receives,
    /// It calls a function with a name such as `get_batch`.
    Getter,
    /// It calls a loader that a rule knows.
    Rule,
    /// The user named it.
    Named,
}

/// A line that gets batches.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct InputLine {
    /// The function that it is in.
    pub function: FunctionId,
    /// Its number.
    pub line: u32,
    /// Why it was taken.
    pub sign: Sign,
    /// The function that it calls for the batch, if the rest of the line runs the model.
    pub(crate) getter: Option<FunctionId>,
    /// The time in which its loop was seen to run.
    pub span: Range<u64>,
    /// Whether it waits for another thread.
    pub(crate) waits: bool,
}

impl InputLine {
    /// Whether it may make the batch with its own operations.
    pub(crate) fn computes(&self) -> bool {
        self.getter.is_none() && matches!(self.sign, Sign::Leads | Sign::Data | Sign::Named)
    }
}

/// What one thread's Python lines show.
#[derive(Debug, Clone, Default)]
pub struct Loop {
    /// The lines that get batches.
    pub inputs: Vec<InputLine>,
    /// The loop's other lines that could be making the model's data, as far as their place in the loop tells.
    pub suspects: Vec<(FunctionId, u32)>,
    /// The user's lines under which the model's framework runs, and those of a library's functions that run layers.
    pub model: BTreeMap<(FunctionId, u32), ModelLine>,
    /// Those of them that only their place, between the layers and the backward pass, shows to be the model's.
    pub(crate) losses: Vec<(FunctionId, u32)>,
    /// The function whose lines repeat for the longest time.
    pub function: Option<FunctionId>,
    /// When layers, a backward pass or an optimizer were first seen to run, or else zero.
    pub(crate) trains_from: u64,
}

/// Looks at every thread that has no role by a rule. `named` is the line that the user says gets the batches.
pub(crate) fn find(
    profile: &Profile,
    tags: &Tags,
    contexts: &Table<StackId, Context>,
    seen: &Table<ThreadId, Seen>,
    tree: &CallTree,
    named: Option<(FunctionId, u32)>,
) -> Table<ThreadId, Loop> {
    let mut threads = profile.threads.map(|_| tree::Visits::default());
    let is_free = |thread: ThreadId| seen[thread].role.is_none() && seen[thread].runs_python;
    for sample in profile.samples.iter().filter(|sample| is_free(sample.thread)) {
        threads[sample.thread].add(profile, &contexts[sample.stack], tree, sample);
    }
    let mut device_ends = profile.processes.map(|_| None);
    for (thread, seen) in seen.iter().filter(|(_, seen)| seen.in_device && !seen.runs_python) {
        let end = &mut device_ends[profile.threads[thread].process];
        *end = Some(seen.last_busy).max(*end);
    }
    let passes_data = |seen: &Seen| seen.hands_over || (seen.runs_tasks && seen.handles_data());
    let has_plain_tasks = seen.values().any(|seen| seen.runs_tasks) && !seen.values().any(passes_data);
    let look = |(thread, visits): (ThreadId, &tree::Visits)| {
        let times = &visits.by_line(profile, tags, contexts, tree, &seen[thread]);
        let calls = &lines::Calls::new(times, tree, tags);
        let (moves, device_end) = (&visits.moves, device_ends[profile.threads[thread].process]);
        lines::Lines {
            calls,
            times,
            moves,
            tree,
            tags,
            seen: &seen[thread],
            named,
            device_end,
            has_plain_tasks,
        }
        .judge()
    };
    threads.iter().map(look).collect()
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
