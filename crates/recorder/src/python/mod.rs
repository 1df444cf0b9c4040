//! Python frames: finding a process's interpreter, reading it, and placing its frames among native ones.

mod discovery;
mod interpreters;
mod merge;
mod namer;
mod reading;
mod trainers;

pub use discovery::Discovery;
pub use interpreters::Interpreters;
pub use merge::depths;
pub use namer::Namer;
pub use reading::{PythonStack, Reading};
pub use trainers::{Candidate, Claim};
