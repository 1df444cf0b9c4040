//! The result of reading one thread's Python frames.

use std::sync::Arc;

/// A thread's frames, outermost first.
pub type PythonStack = Arc<[feedscope_cpython::Frame]>;

/// What reading a thread gave.
#[derive(Debug, Clone)]
pub enum Reading {
    /// No interpreter is known in its process, or not yet.
    Unknown,
    /// It runs no Python.
    NoFrames,
    /// Its frames. They are not verified until the tracker has seen the switches up to the read's end.
    Frames(PythonStack),
    /// Its frames could not be read, or could be wrong, for this reason.
    Failed(&'static str),
}
