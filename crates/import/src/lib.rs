//! Readers for other tools' files. Each gives an ordinary [`Profile`], in the file's own unit.
//!
//! A file is recognised by its content and read once, front to back. Whatever cannot be read for certain
//! is an [`Error`] with its line; whatever is left out is a warning of the profile's run.

mod callgrind;
mod draft;
mod error;
mod folded;
mod foreign;
mod format;
mod lotus;
mod memscope;
mod perf_script;
mod recognise;
mod text;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use feedscope_profile::{Profile, Unit};

use draft::Draft;
pub use error::Error;
use error::Problem;
use format::Format;
use text::Input;

/// The limits on what is read. Each lies far above what the tools write.
pub mod limit {
    /// Bytes in one line, or in one CSV record.
    pub const LINE_BYTES: usize = 16 << 20;
    /// Frames in one stack, and operators inside one another.
    pub const DEPTH: usize = 10_000;
    /// Bytes in one text file.
    pub const FILE_BYTES: u64 = 16 << 30;
    /// Bytes in a JSON file, which is held in memory.
    pub const JSON_BYTES: u64 = 256 << 20;
    /// Rows, frames and counts that one import keeps.
    pub const RECORDS: usize = 100_000_000;
}

/// What to take from a file.
#[derive(Debug, Clone, Default)]
pub struct Options {
    /// Which run, where there are several: a name in a count list, or a prefix of LotusTrace logs.
    pub select: Option<String>,
    /// Leave out CPython's dictionary look-ups, whose instruction counts change with the hash seed.
    pub denoise: bool,
    /// Keep build folders and objects in the names of count lists.
    pub raw_names: bool,
    /// What the counts of folded stacks are, if not samples. The file does not say.
    pub unit: Option<Unit>,
}

/// Imports a file, or a directory of LotusTrace logs.
pub fn from_path(path: &Path, options: &Options) -> Result<Profile, Error> {
    if path.is_dir() {
        Format::Lotus.accepts(options).map_err(|problem| problem.in_file(path))?;
        return lotus::read_directory(path, options);
    }
    from_input(path, open(path)?, options)
}

/// Imports what `reader` holds. `path` names it in the profile and in messages.
pub fn from_reader(path: &Path, reader: impl Read, options: &Options) -> Result<Profile, Error> {
    from_input(path, Input::new(reader).map_err(|problem| problem.in_file(path))?, options)
}

fn open(path: &Path) -> Result<Input<'static>, Error> {
    let open = || {
        let file = File::open(path)?;
        if file.metadata()?.len() > limit::FILE_BYTES {
            return Err(Problem::too_large(limit::FILE_BYTES));
        }
        Input::new(file)
    };
    open().map_err(|problem| problem.in_file(path))
}

fn from_input(path: &Path, input: Input, options: &Options) -> Result<Profile, Error> {
    let read = || {
        let format = recognise::format_of(input.head())?;
        format.accepts(options)?;
        let mut draft = Draft::new(format, path);
        match format {
            Format::Folded => folded::read(input, options, &mut draft)?,
            Format::PerfScript => perf_script::read(input, &mut draft)?,
            Format::Callgrind => callgrind::read_profile(input, options, &mut draft)?,
            Format::Counts => callgrind::read_counts(input, options, &mut draft)?,
            Format::Lotus => lotus::read_file(input, path, options, &mut draft)?,
            Format::Memscope => memscope::read(input, &mut draft)?,
        }
        draft.finish()
    };
    read().map_err(|problem| problem.in_file(path))
}
