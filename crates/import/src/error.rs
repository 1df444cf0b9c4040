//! Why a file cannot be imported.

use std::io;
use std::path::{Path, PathBuf};

/// A file that cannot be imported. The message names the place, the cause and, where there is one, the fix.
#[derive(Debug, thiserror::Error)]
#[error("cannot import {}{}: {cause}", path.display(), line.map_or(String::new(), |line| format!(", line {line}")))]
pub struct Error {
    /// The file or directory.
    pub path: PathBuf,
    /// The line, counted from one, if one line is at fault.
    pub line: Option<u64>,
    /// What is wrong.
    pub cause: String,
}

/// An [`Error`] that does not know its file yet.
#[derive(Debug)]
pub(crate) struct Problem {
    line: Option<u64>,
    cause: String,
}

pub(crate) type Result<T> = std::result::Result<T, Problem>;

impl Problem {
    pub fn new(cause: impl Into<String>) -> Self {
        Self { line: None, cause: cause.into() }
    }

    pub fn too_large(limit: u64) -> Self {
        Self::new(format!("it is larger than the limit of {} MiB; split it", limit >> 20))
    }

    pub fn at(self, line: u64) -> Self {
        Self { line: self.line.or(Some(line)), ..self }
    }

    pub fn in_file(self, path: &Path) -> Error {
        Error { path: path.to_owned(), line: self.line, cause: self.cause }
    }
}

impl From<io::Error> for Problem {
    fn from(error: io::Error) -> Self {
        Self::new(error.to_string())
    }
}

/// A piece of the file in backticks, short and without control characters.
pub(crate) fn quote(text: &str) -> String {
    const MOST: usize = 60;
    let shown: String =
        text.chars().take(MOST).map(|c| if c.is_control() { '\u{fffd}' } else { c }).collect();
    format!("`{shown}{}`", if text.chars().nth(MOST).is_some() { "…" } else { "" })
}

/// Picks the run that the user asked for, or the only one.
pub(crate) fn select<'a>(runs: &[&'a str], wanted: Option<&str>) -> Result<&'a str> {
    let list = || runs.iter().take(20).map(|run| quote(run)).collect::<Vec<_>>().join(", ");
    match (wanted, runs) {
        (None, [only]) => Ok(only),
        (None, _) => {
            Err(Problem::new(format!("it holds several runs; choose one with --select: {}", list())))
        }
        (Some(wanted), _) => runs.iter().find(|run| **run == wanted).copied().ok_or_else(|| {
            Problem::new(format!("it holds no run {}; --select takes {}", quote(wanted), list()))
        }),
    }
}
