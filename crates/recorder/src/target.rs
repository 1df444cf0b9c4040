//! Which processes are the job.

use crate::host::Host;

/// What to sample.
#[derive(Debug, Clone, Copy)]
pub enum Target {
    /// Our child, which is held before its exec. Sampling begins with that exec.
    Held(u32),
    /// All our descendants, which are running already.
    Children,
    /// A running process and its descendants.
    Process(u32),
}

impl Target {
    /// The live processes, parents first.
    pub(crate) fn processes(self, host: &dyn Host) -> Vec<u32> {
        let (root, included) = match self {
            Self::Held(_) | Self::Children => (std::process::id(), None),
            Self::Process(pid) => (pid, Some(pid)),
        };
        included.into_iter().chain(host.descendants(root)).collect()
    }
}
