//! Stacks that programs capture of themselves, for the unwinder's tests and benchmarks.
//!
//! Nothing here needs perf. The programs are in `programs/`; `capture.c` says how they capture.

mod capture;
mod needs;
mod process;
mod workshop;

pub use capture::{Capture, Mapping, Sample};
pub use needs::{is_root, loaders_python, skip, skip_for_hardware, torch_python};
pub use process::{Binary, Knowledge, Process};
pub use workshop::Workshop;
