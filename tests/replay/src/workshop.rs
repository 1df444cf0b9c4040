//! Builds and runs the capturing programs.

use std::path::PathBuf;
use std::process::Command;

use crate::Capture;

const PROGRAMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/programs");

/// A temporary directory with the programs' sources and `capture.so`. Its captures last as long as it does.
pub struct Workshop(tempfile::TempDir);

impl Default for Workshop {
    fn default() -> Self {
        let workshop = Self(tempfile::tempdir().unwrap());
        workshop.run(&["cp", "-r", &format!("{PROGRAMS}/."), "."]);
        // Bound at once, so that no handler runs the resolver that it may have interrupted.
        workshop.run(&[
            "gcc",
            "-O2",
            "-mno-red-zone",
            "-shared",
            "-fPIC",
            "-Wl,-z,now",
            "capture.c",
            "-o",
            "capture.so",
        ]);
        workshop
    }
}

impl Workshop {
    /// Compiles and links `./program` from sources and flags.
    pub fn build(&self, arguments: &[&str]) {
        self.run(&[&["gcc", "-o", "program", "-pthread"], arguments, &["./capture.so"]].concat());
    }

    /// Runs a command here, which must succeed, and returns its standard output.
    pub fn run(&self, words: &[&str]) -> String {
        let output = Command::new(words[0]).args(&words[1..]).current_dir(&self.0).output();
        let output = output.unwrap_or_else(|error| panic!("cannot run {words:?}: {error}"));
        assert!(
            output.status.success(),
            "{words:?}: {}\n{}",
            output.status,
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8_lossy(&output.stdout).into_owned()
    }

    /// The path of `name` here.
    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// What the last program captured.
    pub fn capture(&self) -> Capture {
        Capture::read(self.0.path())
    }
}
