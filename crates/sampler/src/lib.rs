//! The operating system's side of profiling: perf events and their rings, launching, `/proc`, and
//! reads of another process's memory. The only crate with `unsafe`.

#![allow(unsafe_code)]

pub mod barrier;
pub mod clock;
mod file;
pub mod machine;
mod memory;
pub mod perf;
pub mod proc;
pub mod process;
pub mod sched;

pub use file::{map_file, open_mapped};
pub use memory::Remote;
