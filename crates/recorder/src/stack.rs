//! The kinds of stack that a sample can have, before their frames are named.

use feedscope_profile::WalkEnd;

use crate::native::WalkedFrame;
use crate::python::PythonStack;

/// What is known of a thread's stack in user space. Python frames in it have been verified.
pub enum Stack {
    /// Nothing: there were no registers to walk from, and no Python frames.
    Unseen,
    /// Python frames alone: a wait, a tick that the kernel dropped, or a sample by the timer.
    Python(PythonStack),
    /// Native frames alone: the thread runs no Python, or its Python frames were thrown away.
    Native(NativeStack),
    /// Both.
    Merged(MergedStack),
}

/// The result of one native walk.
pub struct NativeStack {
    /// Outermost first.
    pub frames: Vec<WalkedFrame>,
    /// Whether the walk reached the start of the thread.
    pub is_complete: bool,
}

/// Native frames, with each Python frame after the native call that evaluates it.
pub struct MergedStack {
    pub native: NativeStack,
    pub python: PythonStack,
    /// For each Python frame, how many native frames come before it.
    pub depths: Vec<u16>,
}

impl Stack {
    /// The stack of a thread that was not walked.
    pub fn unwalked(python: Option<PythonStack>) -> Self {
        python.filter(|frames| !frames.is_empty()).map_or(Self::Unseen, Self::Python)
    }

    pub fn native(&self) -> Option<&NativeStack> {
        match self {
            Self::Native(native) | Self::Merged(MergedStack { native, .. }) => Some(native),
            Self::Unseen | Self::Python(_) => None,
        }
    }

    pub fn python(&self) -> Option<&PythonStack> {
        match self {
            Self::Python(python) | Self::Merged(MergedStack { python, .. }) => Some(python),
            Self::Unseen | Self::Native(_) => None,
        }
    }

    pub fn walk_end(&self) -> WalkEnd {
        match self.native() {
            Some(native) if native.is_complete => WalkEnd::Root,
            Some(_) => WalkEnd::Truncated,
            None => WalkEnd::NotWalked,
        }
    }
}
