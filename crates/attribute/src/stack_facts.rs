//! What attribution knows of one stack or thread, beyond its label.

use feedscope_profile::{FrameId, FunctionId, Profile, Sample, StackId, ThreadId};

use crate::context::Zone;
use crate::rules::{Duty, Kind};
use crate::{Attribution, Cause, Errand, Label, Phase, Purpose, Role, RowId, Traits, Waiting};

/// A library's loader, as a rule names it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct LoaderKind {
    /// Such as `DataLoader`.
    pub name: String,
    /// The argument that sets its number of workers.
    pub setting: Option<String>,
    /// Whether each of its stages has that argument for itself.
    pub stages: bool,
    /// Whether each worker would run the whole of its stream.
    pub streams: bool,
}

impl LoaderKind {
    /// Whether it is PyTorch's own loader.
    pub fn is_torch(&self) -> bool {
        self.name == "DataLoader"
    }
}

impl Attribution {
    /// Whether `frame` only passes a call on, or serves everybody as libc does.
    pub fn is_incidental(&self, frame: FrameId) -> bool {
        self.tags[frame].system || self.tags[frame].plumbing
    }

    /// Whether `frame` has these `traits`.
    pub fn frame_is(&self, frame: FrameId, traits: Traits) -> bool {
        self.tags[frame].traits.contains(traits)
    }

    /// Whether the frames of `stack` have these `traits`. Those that a worker has inherited do not count.
    pub fn is_under(&self, stack: StackId, traits: Traits) -> bool {
        self.contexts[stack].traits.contains(traits)
    }

    /// The format of the files that `frame` reads, if a rule knows it as a reader.
    pub fn format_read(&self, frame: FrameId) -> Option<&str> {
        self.rules.list[self.tags[frame].reader? as usize].name.as_deref()
    }

    /// Whether `function` is Python code of the user's own.
    pub fn is_users(&self, function: FunctionId) -> bool {
        self.users[function]
    }

    /// The innermost Python frame of `stack` that is no helper.
    pub fn python_frame(&self, stack: StackId) -> Option<FrameId> {
        self.contexts[stack].python
    }

    /// The innermost frame of `stack` that is the user's own code.
    pub fn users_frame(&self, stack: StackId) -> Option<FrameId> {
        self.contexts[stack].users
    }

    /// What a thread that is blocked in `stack` waits for, if a rule knows.
    pub fn waiting(&self, stack: StackId) -> Option<Waiting> {
        self.contexts[stack].waiting
    }

    /// Whether a thread that is blocked in `stack` waits for another thread of the pipeline, whose cost that is.
    pub fn idles(&self, stack: StackId) -> bool {
        self.contexts[stack].idles()
    }

    /// Whether `stack` ends in the model's framework, and not in code of the user's that the framework calls.
    pub fn is_in_framework(&self, stack: StackId) -> bool {
        self.contexts[stack].in_framework
    }

    /// Whether `stack` ends in NumPy or the like, and no framework has called that.
    pub fn is_on_arrays(&self, stack: StackId) -> bool {
        self.contexts[stack].on_arrays
    }

    /// Whether `stack` ends in the user's code, or in what that calls, without entering a tensor library.
    pub fn is_plain(&self, stack: StackId) -> bool {
        self.contexts[stack].is_plain
    }

    /// What `stack` has somebody else do while it waits.
    pub fn errand(&self, stack: StackId) -> Option<Errand> {
        self.contexts[stack].errand
    }

    /// Whether `stack` is inside the call with which a known loader has its dataset make items.
    pub fn fetches(&self, stack: StackId) -> bool {
        self.contexts[stack].fetches
    }

    /// Whether `stack` decodes or transforms data, with a row for that or without.
    pub fn handles_data(&self, stack: StackId) -> bool {
        self.contexts[stack].handles_data
    }

    /// Whether `stack` ends in a native stage's own work, such as shuffling, and not in a function that it maps.
    pub fn is_native_stage(&self, stack: StackId) -> bool {
        self.contexts[stack].zone == Zone::Dataset && self.contexts[stack].native_row
    }

    /// The outer part of `stack`, up to the line of the trainer's loop that asks for a batch.
    pub fn asking_part(&self, stack: StackId) -> Option<StackId> {
        self.contexts[stack].ask
    }

    /// Which of its process's loaders `stack` is in, where their numbers were read.
    pub fn loader_instance(&self, stack: StackId) -> Option<u16> {
        self.contexts[stack].instance
    }

    /// The outermost known loader that `stack` asks.
    pub fn loader_kind(&self, stack: StackId) -> Option<LoaderKind> {
        self.loader_named(self.rules.list[self.contexts[stack].loader? as usize].name.as_ref()?)
    }

    /// The known loader called `name`.
    pub fn loader_named(&self, name: &str) -> Option<LoaderKind> {
        let mut rules = self.rules.list.iter().filter(|rule| rule.kind == Kind::Phase(Phase::Batch));
        let rule = rules.find(|rule| rule.name.as_deref() == Some(name))?;
        Some(LoaderKind {
            name: name.to_owned(),
            setting: rule.setting.clone(),
            stages: rule.stages,
            streams: rule.streams,
        })
    }

    /// The kind of loader from which a graph gets its own batches.
    pub fn loader_of_graphs(&self) -> Option<LoaderKind> {
        let mut graphs = self.rules.list.iter().filter(|rule| rule.kind == Kind::Trait(Traits::GRAPH));
        self.loader_named(graphs.find_map(|rule| rule.name.as_deref())?)
    }

    /// What `stack` runs the model for, if one of its frames says so.
    pub fn purpose(&self, stack: StackId) -> Option<Purpose> {
        self.contexts[stack].purpose.filter(|_| self.contexts[stack].row != RowId::START_UP)
    }

    /// Whether `stack` traces or compiles the model.
    pub fn is_compiling(&self, stack: StackId) -> bool {
        self.contexts[stack].compiling
    }

    /// The part of `stack` that has called for what it compiles.
    pub fn compiled_from(&self, stack: StackId) -> Option<StackId> {
        self.contexts[stack].compiled_from
    }

    /// The frame of a random transform that `stack` compiles into a training step.
    pub fn compiled_transform(&self, stack: StackId) -> Option<FrameId> {
        self.contexts[stack].compiled_transform
    }

    /// Whether `sample` is work on the model that a trainer has handed to another thread. A pool that only
    /// shares the trainer's own calls, as OpenMP's does, is no device.
    pub fn is_device_work(&self, sample: &Sample, label: &Label) -> bool {
        let handed = self.roles[sample.thread] == Role::Device || self.contexts[sample.stack].loose_op;
        handed && label.row == RowId::MODEL && self.roles[sample.thread] != Role::Trainer
    }

    /// Whether `stack` is a part that an op of a graph has left to a pool.
    pub fn is_part_of_an_op(&self, stack: StackId) -> bool {
        self.contexts[stack].loose_op && !self.is_under(stack, Traits::EXECUTOR)
    }

    /// The known causes that `stack` shows, strongest rule first, each with its frame's node.
    pub fn causes(&self, profile: &Profile, stack: StackId) -> Vec<(&Cause, StackId)> {
        let nodes = profile.nodes(stack);
        let own = nodes.take_while(|&id| self.contexts[id].depth > self.contexts[stack].own);
        let mut found: Vec<_> = own.filter_map(|id| Some((self.contexts[id].cause?, id))).collect();
        found.sort_unstable();
        found
            .into_iter()
            .filter_map(|(rule, id)| Some((self.rules.list[rule as usize].cause.as_deref()?, id)))
            .collect()
    }

    /// What gives the pool called `name` one thread.
    pub fn pool_setting(&self, name: &str) -> Option<&str> {
        let mut rules = self
            .rules
            .list
            .iter()
            .filter(|rule| rule.kind == Kind::Pool && rule.name.as_deref() == Some(name));
        rules.find_map(|rule| rule.setting.as_deref())
    }

    /// Whether `thread` runs the loop of a known loader's worker, or a trace shows it making batches.
    pub fn is_loaders_worker(&self, thread: ThreadId) -> bool {
        let seen = &self.seen[thread];
        seen.role == Some(Duty::Worker) || (seen.makes_batches && !seen.takes_batches)
    }

    /// Whether `thread` runs what is submitted to an executor or a process pool.
    pub fn runs_tasks(&self, thread: ThreadId) -> bool {
        self.seen[thread].runs_tasks
    }

    /// Whether any of `thread`'s stacks has Python frames.
    pub fn runs_python(&self, thread: ThreadId) -> bool {
        self.seen[thread].runs_python
    }
}
