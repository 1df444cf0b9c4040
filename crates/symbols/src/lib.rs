//! ELF files, debug information, JIT maps and readable names.
//!
//! Nothing here is per process: a file comes in as [`bytes::Bytes`], and its addresses are *file
//! addresses*, the ones that `nm` prints. Subtract [`Elf::load_bias`] from a process's address to get one.
//!
//! - [`Elf`] reads headers only, and is cheap enough to open for every mapping.
//! - [`SymbolTable`] indexes a file's functions. Build it once per file, in the background.
//! - [`KernelSymbols`], [`PerfMap`] and [`JitDump`] name code that has no file.
//! - [`Name`] turns any of their raw names into one that a person can read.
//! - [`Sizes`] says what a file's bytes are spent on.

mod debug_file;
mod dwarf;
mod elf;
mod jit;
mod kernel;
mod names;
mod raw;
mod size;
mod table;

pub use debug_file::OpenFile;
pub use dwarf::SourceFrame;
pub use elf::{Elf, Error, Section, SectionHeader, Segment};
pub use jit::{JitDump, JitFunction, PerfMap};
pub use kernel::{KernelSymbol, KernelSymbols};
pub use names::Name;
pub use size::{Part, Sizes};
pub use table::{Symbol, SymbolTable};
