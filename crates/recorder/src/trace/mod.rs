//! `record --trace`: a span for each step and each batch, logged by a Python module inside the job.
//!
//! ```text
//! PYTHONPATH ─▶ sitecustomize ─▶ hooks ─▶ one ring per thread ─▶ collector ─▶ sink
//! ```

mod collector;
mod ring;
mod sink;

use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::TempDir;

use self::collector::Collector;
use self::sink::TraceSink;
use crate::sink::Sink;

macro_rules! embedded {
    ($($path:literal),+ $(,)?) => { [$(($path, include_str!(concat!("python/", $path)))),+] };
}

const PREFIX: &str = "feedscope-trace-";
const LOCK: &str = "lock";
const PACKAGE: &str = "_feedscope_trace";
const SOURCES: [(&str, &str); 8] = embedded![
    "sitecustomize.py",
    "_feedscope_trace/__init__.py",
    "_feedscope_trace/calls.py",
    "_feedscope_trace/loaders.py",
    "_feedscope_trace/patches.py",
    "_feedscope_trace/plan.py",
    "_feedscope_trace/ring.py",
    "_feedscope_trace/roles.py",
];

const SHARED_MEMORY: &str = "/dev/shm";
/// A DataLoader passes its batches through shared memory. Where that is scarce, we leave it alone.
const PLENTY: u64 = 1 << 30;

/// Whether `file` is one of the tracer's own, whose frames are no part of the job.
pub fn is_own_file(file: &str) -> bool {
    file.rsplit('/').nth(1) == Some(PACKAGE)
}

/// The private directory that holds the Python module and the rings. Dropping it removes it.
pub struct Tracer {
    directory: TempDir,
    /// Held for as long as a process of ours uses the directory.
    _lock: File,
}

impl Tracer {
    /// Writes the module where the job can load it.
    pub fn new() -> Result<Self> {
        let free = nix::sys::statvfs::statvfs(SHARED_MEMORY)
            .map_or(0, |fs| fs.blocks_available().saturating_mul(fs.fragment_size()));
        let temporary = std::path::absolute(std::env::temp_dir())?;
        let shared = (free >= PLENTY).then(|| unpack(Path::new(SHARED_MEMORY)).ok()).flatten();
        shared.map_or_else(|| unpack(&temporary), Ok).with_context(|| {
            format!(
                "--trace cannot write its Python module to {}; set TMPDIR to a directory with room",
                temporary.display()
            )
        })
    }

    /// Removes the directory, from a forked process that will drop nothing.
    pub fn remove(&self) {
        let _ = fs::remove_dir_all(self.directory.path());
    }

    /// The variable, with its value, that makes the job's interpreters load the module.
    pub fn environment(&self) -> (&'static str, OsString) {
        let mut value = OsString::from(self.directory.path());
        if let Some(own) = std::env::var_os("PYTHONPATH").filter(|own| !own.is_empty()) {
            value.extend([":".into(), own]);
        }
        ("PYTHONPATH", value)
    }

    /// A sink that adds the spans logged from now on to the profile, and passes it to `next`.
    pub fn sink(&self, next: Box<dyn Sink>) -> Result<Box<dyn Sink>> {
        let collector =
            Collector::start(self.directory.path()).context("cannot start a thread; raise `ulimit -u`")?;
        Ok(Box::new(TraceSink::new(collector, next)))
    }
}

/// Removes the directories in `parent` that killed recorders of this user have left.
fn sweep(parent: &Path) {
    let is_ours = |entry: &fs::DirEntry| {
        entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes())
            && entry.metadata().is_ok_and(|it| it.is_dir() && it.uid() == nix::unistd::geteuid().as_raw())
    };
    for dir in fs::read_dir(parent).into_iter().flatten().flatten().filter(is_ours).map(|it| it.path()) {
        // The module is written after the lock is taken.
        let lock = || File::options().write(true).open(dir.join(LOCK));
        if dir.join(SOURCES[0].0).exists() && lock().is_ok_and(|lock| lock.try_lock().is_ok()) {
            let _ = fs::remove_dir_all(dir);
        }
    }
}

fn unpack(parent: &Path) -> Result<Tracer> {
    sweep(parent);
    let private = fs::Permissions::from_mode(0o700);
    let directory = tempfile::Builder::new().prefix(PREFIX).permissions(private).tempdir_in(parent)?;
    anyhow::ensure!(std::env::join_paths([PathBuf::from(directory.path())]).is_ok(), "its path has a colon");
    fs::create_dir(directory.path().join(PACKAGE))?;
    let lock = File::create(directory.path().join(LOCK))?;
    let _ = lock.lock();
    for (path, source) in SOURCES {
        fs::write(directory.path().join(path), source)?;
    }
    Ok(Tracer { directory, _lock: lock })
}
