//! Reads a recording back as a user would.

use std::path::PathBuf;

use feedscope_profile::{Profile, recording};
use serde_json::Value;

use super::{Scratch, succeed, text};

/// A recording in a [`Scratch`] directory.
pub struct Recording<'a> {
    /// Where it is.
    pub scratch: &'a Scratch,
    /// Its directory's name.
    pub name: String,
    /// The standard error of `record`.
    pub summary: String,
    /// The job's standard output.
    pub stdout: String,
}

impl Recording<'_> {
    /// Its directory.
    pub fn dir(&self) -> PathBuf {
        self.scratch.path(&self.name)
    }

    /// Its raw facts.
    pub fn profile(&self) -> Profile {
        recording::open(&self.dir()).unwrap()
    }

    /// The standard output of `feedscope COMMAND DIR ARGS…`.
    #[track_caller]
    pub fn read(&self, command: &str, args: &[&str]) -> String {
        text(&succeed(self.scratch.feedscope(&[command, &self.name]).args(args)).stdout)
    }

    /// The JSON report with `args`.
    #[track_caller]
    pub fn report(&self, args: &[&str]) -> Value {
        serde_json::from_str(&self.read("report", &[&["--format", "json"], args].concat())).unwrap()
    }

    /// The folded stacks with `args`, each as its frames and its count.
    #[track_caller]
    pub fn folded(&self, args: &[&str]) -> Vec<(Vec<String>, f64)> {
        let folded = self.read("export", &[&["--format", "folded"], args].concat());
        let parse = |line: &str| {
            let (stack, count) = line.rsplit_once(' ').unwrap();
            (stack.split(';').map(str::to_owned).collect(), count.parse().unwrap())
        };
        folded.lines().map(parse).collect()
    }
}
