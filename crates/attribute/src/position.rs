//! Where one stack stands, without any sample of it: for a snapshot of a job, and for an exception's frames.

use feedscope_profile::{FrameId, Profile, StackId};

use crate::rules::{Duty, GpuRule};
use crate::{Attribution, Phase, Purpose, Role, RowId, Traits, Waiting};

/// Something that keeps a thread from its steps, and is no hang.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exemption {
    /// It writes a checkpoint.
    Checkpoint,
    /// It waits at a debugger's prompt.
    Debugger,
    /// It starts and watches the job's ranks.
    Launcher,
    /// It compiles the model.
    Compile,
    /// It evaluates the model.
    Evaluation,
}

/// What the rules say of a stack. A forked process's frames from before the fork do not count.
#[derive(Debug, Clone, Default)]
pub struct Position {
    /// The role that a known loop gives the thread.
    pub role: Role,
    /// Whether it is in a process that `multiprocessing` has started.
    pub is_child: bool,
    /// Whether it is in the loop of an executor's or a pool's worker.
    pub in_pool: bool,
    /// Its dealings with a known loader.
    pub phase: Phase,
    /// What it would wait for there.
    pub waiting: Option<Waiting>,
    /// The innermost frame of the user's own code.
    pub users: Option<FrameId>,
    /// The innermost such frame outside the loader that it asks for a batch.
    pub asker: Option<FrameId>,
    /// Whether it runs the model.
    pub in_model: bool,
    /// Whether it starts up or shuts down.
    pub is_outside_run: bool,
    /// Whether it shuts down.
    pub is_ending: bool,
    /// The outermost call that all ranks must make together.
    pub collective: Option<FrameId>,
    /// What else keeps it.
    pub exemption: Option<Exemption>,
    /// Its frames, outermost first.
    pub frames: Vec<FrameId>,
}

impl Position {
    /// Whether it asks a known loader for something.
    pub fn asks(&self) -> bool {
        matches!(self.phase, Phase::Starting | Phase::Batch | Phase::Stopping)
    }
}

impl Attribution {
    /// Where `stack` stands.
    pub fn position(&self, profile: &Profile, stack: StackId) -> Position {
        let (context, all) = (&self.contexts[stack], profile.frames_of(stack));
        let frames = all[usize::from(context.own).min(all.len())..].to_vec();
        let ruled = frames.iter().rev().find_map(|&frame| self.tags[frame].exemption);
        let evaluates = context.purpose == Some(Purpose::Evaluation);
        Position {
            role: match context.role {
                Some(Duty::Worker) => Role::Worker,
                Some(Duty::Feeder) => Role::Feeder,
                Some(Duty::PinMemory) => Role::PinMemory,
                Some(Duty::Process) | None => Role::Other,
            },
            is_child: all.iter().any(|&frame| self.tags[frame].role == Some(Duty::Process)),
            in_pool: context.traits.contains(Traits::TASK),
            phase: context.phase,
            waiting: context.waiting,
            users: context.users,
            asker: context.ask.and_then(|asking| self.contexts[asking].users),
            in_model: context.row == RowId::MODEL,
            is_outside_run: [RowId::START_UP, RowId::SHUTDOWN].contains(&context.row),
            is_ending: context.row == RowId::SHUTDOWN,
            collective: frames
                .iter()
                .copied()
                .find(|&frame| self.tags[frame].gpu == Some(GpuRule::Collective)),
            exemption: ruled
                .or(context.compiling.then_some(Exemption::Compile))
                .or(evaluates.then_some(Exemption::Evaluation)),
            frames,
        }
    }
}
