//! `--source`, which `record` and `top` share.

use feedscope_recorder::Choice;

/// Where samples come from.
#[derive(Debug, Clone, Copy, Default, clap::ValueEnum)]
pub enum Source {
    /// The first of the others that works, also if that changes during the run
    #[default]
    Auto,
    /// perf events: everything, and no thread is ever stopped
    Perf,
    /// Brief stops of running threads: native and Python stacks, without counters
    Ptrace,
    /// Reads of running threads: Python frames only, unverified
    Timer,
}

impl From<Source> for Choice {
    fn from(source: Source) -> Self {
        match source {
            Source::Auto => Self::Auto,
            Source::Perf => Self::Perf,
            Source::Ptrace => Self::Ptrace,
            Source::Timer => Self::Timer,
        }
    }
}
