//! A test's own directory, in which any user can run the binary and the workloads.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::atomic::{AtomicUsize, Ordering};

use super::{Recording, is_root, succeed, text};

const NOBODY: u32 = 65534;

/// Who runs a test's commands.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum User {
    /// Whoever runs the tests.
    Current,
    /// An ordinary user: `nobody` if root runs the tests.
    Unprivileged,
}

/// A temporary directory with copies of `tests/workloads` and `benches/workloads`.
///
/// Commands run in it and find its modules, so `["python3", "steps.py"]` is a whole job.
pub struct Scratch {
    dir: tempfile::TempDir,
    user: User,
    recordings: AtomicUsize,
    stolen_before: f64,
}

fn stolen_since_boot() -> f64 {
    let totals = fs::read_to_string("/proc/stat").unwrap();
    let hundredths: f64 = totals.split_whitespace().nth(8).unwrap().parse().unwrap();
    hundredths / 100.0
}

/// A child that is killed when the test ends, however it ends.
pub struct Running(pub Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Default for Scratch {
    fn default() -> Self {
        Self::new(User::Current)
    }
}

impl Scratch {
    /// A fresh directory whose commands run as `user`.
    pub fn new(user: User) -> Self {
        let dir = tempfile::Builder::new().prefix("feedscope-test-").tempdir().unwrap();
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
        let sources = ["tests/workloads/.", "benches/workloads/."].map(|part| root.join(part));
        // Copied by a child: had we the binary open for writing, another test's fork would keep it busy.
        succeed(
            Command::new("cp").arg("-r").args(sources).arg(env!("CARGO_BIN_EXE_feedscope")).arg(dir.path()),
        );
        succeed(Command::new("chmod").args(["-R", "a+rX"]).arg(dir.path()));
        fs::set_permissions(dir.path(), fs::Permissions::from_mode(0o777)).unwrap();
        Self { dir, user, recordings: AtomicUsize::new(0), stolen_before: stolen_since_boot() }
    }

    /// The seconds for which a hypervisor has held this machine's CPUs since the directory was made.
    pub fn stolen_seconds(&self) -> f64 {
        stolen_since_boot() - self.stolen_before
    }

    /// The path of `name` in the directory.
    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// A command that runs here, as this directory's user.
    pub fn command(&self, words: &[&str]) -> Command {
        let mut command = Command::new(words[0]);
        command
            .args(&words[1..])
            .current_dir(self.dir.path())
            .env("PYTHONPATH", self.dir.path())
            .env("NO_ALBUMENTATIONS_UPDATE", "1");
        if self.user == User::Unprivileged && is_root() {
            command.uid(NOBODY).gid(NOBODY).env("HOME", self.dir.path()).env("PATH", "/usr/bin:/bin");
        }
        command
    }

    /// `feedscope` with `args`.
    pub fn feedscope(&self, args: &[&str]) -> Command {
        self.command(&[&[self.path("feedscope").to_str().unwrap()], args].concat())
    }

    /// Records `job`, which must succeed, with `options`. Start it with `env` to set variables.
    #[track_caller]
    pub fn record(&self, options: &[&str], job: &[&str]) -> Recording<'_> {
        let name = format!("recording-{}", self.recordings.fetch_add(1, Ordering::Relaxed));
        let mut command = self.feedscope(&["record", "-o", &name]);
        command.args(options);
        if !job.is_empty() {
            command.arg("--").args(job);
        }
        let output = succeed(&mut command);
        Recording { summary: text(&output.stderr), stdout: text(&output.stdout), ..self.recording(&name) }
    }

    /// The recording in the directory `name`.
    pub fn recording(&self, name: &str) -> Recording<'_> {
        Recording { scratch: self, name: name.to_owned(), summary: String::new(), stdout: String::new() }
    }

    /// Compiles the C or C++ file `source` with `flags`, and returns the program's path.
    #[track_caller]
    pub fn compile(&self, source: &str, program: &str, flags: &[&str]) -> String {
        let compiler = if source.ends_with(".c") { "gcc" } else { "g++" };
        succeed(self.command(&[compiler, source, "-o", program]).args(flags));
        self.path(program).display().to_string()
    }
}
