//! The torchvision job that the demo, the benchmarks and the package tests profile.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use serde_json::Value;

use crate::shell::{cargo, command, output, root, run};

/// Builds feedscope for speed, and returns its path.
pub fn release_binary() -> Result<PathBuf> {
    run(&mut cargo(["build", "--release", "--locked", "--package", "feedscope"]))?;
    Ok(target_dir().join("release/feedscope"))
}

pub fn target_dir() -> PathBuf {
    root().join(std::env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into()))
}

/// A directory outside the checkout with the workloads and some JPEGs, which any user may use.
pub struct Stage {
    dir: tempfile::TempDir,
    pub python: String,
}

impl Stage {
    /// `bin` is the virtual environment's directory of programs.
    pub fn new(bin: &Path) -> Result<Self> {
        let stage = Self { dir: tempfile::tempdir()?, python: bin.join("python").display().to_string() };
        let files = [
            "benches/workloads/.",
            "tests/workloads/truth.py",
            "tests/workloads/record/steps.py",
            "tests/workloads/record/trainer.py",
        ];
        output(command("cp", ["-r"]).args(files).arg(stage.dir.path()))?;
        output(&mut stage.command(&[&stage.python, "photos.py", "photos"]))?;
        output(&mut stage.command(&["chmod", "-R", "a+rX", "."]))?;
        fs::set_permissions(stage.dir.path(), fs::Permissions::from_mode(0o777))?;
        Ok(stage)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// A command that runs here.
    pub fn command(&self, words: &[&str]) -> Command {
        let mut command = command(words[0], &words[1..]);
        command.current_dir(self.dir.path());
        command
    }

    /// The training job's command line.
    pub fn classify<'a>(&'a self, seconds: &'a str, workers: &'a str) -> Vec<&'a str> {
        vec![&self.python, "classify.py", "photos", "--seconds", seconds, "--workers", workers]
    }

    /// The JSON report of the recording `name`, by the program `feedscope`.
    pub fn report(&self, feedscope: &[&str], name: &str) -> Result<Value> {
        Ok(serde_json::from_str(&output(
            self.command(feedscope).args(["report", name, "--format", "json"]),
        )?)?)
    }
}

/// The CPU seconds of the row `name` in `report`, or zero.
pub fn row_seconds(report: &Value, name: &str) -> f64 {
    let row = report["rows"].as_array().into_iter().flatten().find(|row| row["name"] == name);
    row.and_then(|row| row["cpu_seconds"].as_f64()).unwrap_or(0.0)
}
