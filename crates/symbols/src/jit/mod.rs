//! Names for generated code, from the files that JIT compilers append to while they run.

mod dump;
mod functions;
mod perf_map;

pub use dump::JitDump;
pub use functions::JitFunction;
pub use perf_map::PerfMap;
