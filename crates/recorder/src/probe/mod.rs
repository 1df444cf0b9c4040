//! The probe: a Python module inside the job that marks batches and optimizer steps, and with `--trace` logs a
//! span for each call of a transform too.
//!
//! ```text
//! PYTHONPATH ─▶ sitecustomize ─▶ hooks ─▶ one ring per thread ─▶ collector ─▶ sink
//! ```

mod collector;
mod directories;
mod ring;
mod sink;

use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result};
use feedscope_profile::hook::Hook;

use self::collector::Collector;
use self::directories::Directories;
use self::sink::ProbeSink;
use crate::sink::Sink;

macro_rules! embedded {
    ($($path:literal),+ $(,)?) => { &[$(($path, include_str!(concat!("python/", $path)))),+] };
}

// After the macro, which it uses.
mod trial;

const PACKAGE: &str = "_feedscope_probe";
const SOURCES: &[(&str, &str)] = embedded![
    "sitecustomize.py",
    "_feedscope_probe/__init__.py",
    "_feedscope_probe/compiler.py",
    "_feedscope_probe/endings.py",
    "_feedscope_probe/contents.py",
    "_feedscope_probe/gaps.py",
    "_feedscope_probe/hooks.py",
    "_feedscope_probe/items.py",
    "_feedscope_probe/loaders.py",
    "_feedscope_probe/marks.py",
    "_feedscope_probe/patches.py",
    "_feedscope_probe/ring.py",
    "_feedscope_probe/rules.py",
    "_feedscope_probe/training.py",
    "_feedscope_probe/trace/__init__.py",
    "_feedscope_probe/trace/calls.py",
    "_feedscope_probe/trace/patches.py",
    "_feedscope_probe/trace/plan.py",
    "_feedscope_probe/trace/roles.py",
];

/// Whether `file` is one of the probe's own, whose frames are no part of the job.
pub fn is_own_file(file: &str) -> bool {
    let mut parents = file.rsplit('/').skip(1);
    match file.ends_with("/sitecustomize.py") {
        true => parents.next().is_some_and(|parent| parent.starts_with(directories::MODULE)),
        false => parents.any(|parent| parent == PACKAGE),
    }
}

/// The files of the probe. Dropping it removes them.
pub struct Probe {
    directories: Directories,
    traces: bool,
}

impl Probe {
    /// Writes the module and its `hooks` where the job can load them. `traces` is `--trace`.
    pub fn new(hooks: &[Hook], traces: bool) -> Result<Self> {
        Self::at_level(hooks, if traces { "trace" } else { "marks" }, &[])
    }

    fn at_level(hooks: &[Hook], level: &str, more_modules: &[&str]) -> Result<Self> {
        let write = |module: &Path, rings: &Path| {
            fs::create_dir_all(module.join(PACKAGE).join("trace"))?;
            let owner = nix::unistd::geteuid().to_string();
            let mut settings = vec![rings.as_os_str().as_bytes(), owner.as_bytes()];
            settings.push(level.as_bytes());
            let modules = hooks.iter().filter(|hook| hook.loads_probe()).map(|hook| hook.module.as_str());
            for module in modules.chain(more_modules.iter().copied()).map(str::as_bytes) {
                if !settings[3..].contains(&module) {
                    settings.push(module);
                }
            }
            fs::write(module.join(PACKAGE).join("settings"), settings.join(&0))?;
            fs::write(module.join(PACKAGE).join("rules.json"), serde_json::to_vec(hooks)?)?;
            SOURCES.iter().try_for_each(|(path, source)| fs::write(module.join(path), source))
        };
        Ok(Self { directories: Directories::new(write)?, traces: level == "trace" })
    }

    /// Removes the files, from a forked process that will drop nothing.
    pub fn remove(&self) {
        self.directories.remove();
    }

    /// The directory from which the job imports the module.
    pub fn path(&self) -> &Path {
        &self.directories.import_path
    }

    /// The directory in which the job leaves what it reports.
    pub fn reports(&self) -> &Path {
        self.directories.rings()
    }

    /// The variable, with its value, that makes the job's interpreters load the module.
    pub fn environment(&self) -> (&'static str, OsString) {
        let mut value = OsString::from(self.path());
        if let Some(own) = std::env::var_os("PYTHONPATH").filter(|own| !own.is_empty()) {
            value.extend([":".into(), own]);
        }
        ("PYTHONPATH", value)
    }

    /// A sink that adds what is logged from now on to the profile, and passes that to `next`.
    pub fn sink(&self, next: Box<dyn Sink>) -> Result<Box<dyn Sink>> {
        let collector =
            Collector::start(self.directories.rings()).context("cannot start a thread; raise `ulimit -u`")?;
        Ok(Box::new(ProbeSink::new(collector, self.traces, next)))
    }
}
