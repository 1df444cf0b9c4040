//! Runs the tests under nextest, and makes its output tell which of them could not run.
//!
//! A test finds out only as it runs that the machine lacks something, and nextest knows no way to skip it then.
//! So the test leaves a note (see `skip` in `tests/replay`) and returns, and its "PASS" is corrected here.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::shell::{cache, cargo, command, run, which};

/// The release that is installed where there is none.
const VERSION: &str = "0.9.143";

/// The path of nextest, which is built into the cache if it is not on PATH.
pub fn find_or_install() -> Result<PathBuf> {
    let root = cache()?.join(format!("nextest-{VERSION}"));
    let program = which("cargo-nextest").unwrap_or_else(|| root.join("bin/cargo-nextest"));
    if !program.exists() {
        // It only starts other programs, so the build that is done soonest will do.
        run(cargo(["install", "cargo-nextest", "--version", VERSION, "--locked", "--debug"])
            .args(["--no-default-features", "--root"])
            .arg(root)
            .env("CARGO_PROFILE_DEV_DEBUG", "false"))?;
    }
    Ok(program)
}

/// The command that runs the tests of `profile` in `.config/nextest.toml`.
pub fn runner(program: PathBuf, profile: &str) -> Command {
    command(program, ["nextest", "run", "--workspace", "--locked", "--color", "never", "--profile", profile])
}

/// Runs `runner` in view, and fails if a test does.
pub fn run_tests(runner: &mut Command) -> Result<()> {
    let notes = tempfile::NamedTempFile::new()?;
    let mut child = runner.env("FEEDSCOPE_SKIPPED", notes.path()).stderr(Stdio::piped()).spawn()?;
    let mut skipped = Skipped::default();
    for line in BufReader::new(child.stderr.take().context("nextest has no output")?).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).into_owned();
        eprintln!("{}", skipped.correct(line, &std::fs::read_to_string(&notes)?));
    }
    let status = child.wait()?;
    ensure!(status.success(), "the tests failed: {status}");
    Ok(())
}

/// How many tests nextest has taken for passed that did not run.
#[derive(Default)]
struct Skipped(usize);

impl Skipped {
    /// `line` of nextest's output as it should be. Each line of `notes` is a test, a tab and what it needs.
    fn correct(&mut self, line: String, notes: &str) -> String {
        let mut notes = notes.lines().filter_map(|note| note.split_once('\t'));
        match line.split_whitespace().next() {
            Some("PASS") => match notes.find(|(test, _)| line.ends_with(&format!(" {test}"))) {
                Some((_, need)) => {
                    self.0 += 1;
                    format!("{}: it needs {need}", line.replacen("PASS", "SKIP", 1))
                }
                None => line,
            },
            Some("Summary") => self.recount(&line),
            _ => line,
        }
    }

    /// Moves them to the last count of "Summary [1.0s] 9 tests run: 8 passed, 1 failed, 0 skipped".
    fn recount(&self, summary: &str) -> String {
        let mut words: Vec<_> = summary.split(' ').map(str::to_owned).collect();
        for index in 1..words.len() {
            let Ok(count) = words[index - 1].parse::<usize>() else { continue };
            let count = match words[index].trim_end_matches(',') {
                "test" | "tests" | "passed" => count.saturating_sub(self.0),
                "skipped" => count + self.0,
                _ => count,
            };
            words[index - 1] = count.to_string();
        }
        words.join(" ")
    }
}

#[cfg(test)]
mod tests {
    use super::Skipped;

    #[test]
    fn a_test_that_could_not_run_is_shown_and_counted_as_skipped() {
        let mut skipped = Skipped::default();
        let mut correct = |line: &str| skipped.correct(line.into(), "app::live a::top\ttmux\n");
        assert_eq!(
            correct("  PASS [ 0.1s] (1/3) app::live a::top"),
            "  SKIP [ 0.1s] (1/3) app::live a::top: it needs tmux"
        );
        for other in ["  PASS [ 0.1s] (2/3) app::live a::top_too", "  FAIL [ 0.1s] (3/3) app a::top"] {
            assert_eq!(correct(other), other);
        }
        assert_eq!(
            correct("  Summary [ 0.3s] 3 tests run: 2 passed (1 slow), 1 failed, 4 skipped"),
            "  Summary [ 0.3s] 2 tests run: 1 passed (1 slow), 1 failed, 5 skipped"
        );
    }
}
