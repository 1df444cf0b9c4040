//! The interpreters that the tests read: the system's, pyenv's and conda-forge's.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use crate::shell::{cache, command, in_ci, output, run, which};

/// Each series that the tests should cover. A "t" marks a free-threaded build.
const SERIES: [&str; 9] = ["3.9", "3.10", "3.11", "3.12", "3.13", "3.13t", "3.14", "3.14t", "3.15"];

/// Prints the series, the exact version and how the interpreter is linked.
const DESCRIBE: &str = "import platform, sys, sysconfig
assert sys.implementation.name == 'cpython' and sys.version_info.releaselevel == 'final'
suffix = 't' * bool(sysconfig.get_config_var('Py_GIL_DISABLED'))
linked = 'shared' if 'libpython' in open('/proc/self/maps').read() else 'static'
print('%d.%d' % sys.version_info[:2] + suffix, platform.python_version() + suffix, linked)";

struct Python {
    path: PathBuf,
    series: String,
    description: String,
}

/// The interpreters that were found or installed.
pub struct Matrix(Vec<Python>);

impl Matrix {
    /// Finds what the machine has, and installs the missing series if it has micromamba.
    pub fn prepare() -> Result<Self> {
        let installed = cache()?.join("pythons");
        let pyenv = std::env::var_os("PYENV_ROOT").map(PathBuf::from);
        let pyenv = pyenv.or_else(|| Some(std::env::home_dir()?.join(".pyenv")));
        let mut matrix = Self(Vec::new());
        matrix.add("/usr/bin/python3".into());
        for folder in pyenv.map(|root| root.join("versions")).iter().chain([&installed]) {
            prefixes(folder).iter().for_each(|prefix| matrix.add(prefix.join("bin/python")));
        }
        if let Some(micromamba) = which("micromamba") {
            for series in matrix.missing() {
                match install(&micromamba, &installed, series) {
                    Ok(()) => matrix.add(installed.join(series).join("bin/python")),
                    Err(error) => eprintln!("Could not install Python {series}: {error}"),
                }
            }
        }
        if matrix.0.is_empty() {
            matrix.add("python3".into());
        }
        Ok(matrix)
    }

    /// The value of `FEEDSCOPE_PYTHONS`, which the tests read.
    pub fn variable(&self) -> Result<OsString> {
        Ok(std::env::join_paths(self.0.iter().map(|python| &python.path))?)
    }

    /// Says which interpreters the tests ran on, and which series they had to leave out. In CI that is none.
    pub fn list(&self) -> Result<()> {
        eprintln!("Interpreters tested:");
        self.0.iter().for_each(|python| eprintln!("  {:16} {}", python.description, python.path.display()));
        let missing = self.missing();
        if !missing.is_empty() {
            eprintln!(
                "NOT TESTED: Python {}. With micromamba on PATH they get installed.",
                missing.join(", ")
            );
            ensure!(!in_ci(), "CI must test every supported Python");
        }
        Ok(())
    }

    /// Adds `path` if it runs, is of a supported series, and is not the like of one that is there.
    fn add(&mut self, path: PathBuf) {
        let Ok(answer) = output(&mut command(&path, ["-c", DESCRIBE])) else { return };
        let Some((series, description)) = answer.trim().split_once(' ') else { return };
        let supported = SERIES.iter().any(|known| *known == series.trim_end_matches('t'));
        if supported && self.0.iter().all(|python| python.description != description) {
            self.0.push(Python { path, series: series.into(), description: description.into() });
        }
    }

    fn missing(&self) -> Vec<&'static str> {
        SERIES.into_iter().filter(|series| self.0.iter().all(|python| python.series != *series)).collect()
    }
}

fn prefixes(folder: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let mut prefixes: Vec<_> = entries.map(|entry| entry.path()).collect();
    prefixes.sort();
    prefixes
}

fn install(micromamba: &Path, folder: &Path, series: &str) -> Result<()> {
    let package = match series.strip_suffix('t') {
        Some(version) => format!("python-freethreading={version}"),
        None => format!("python={series}"),
    };
    run(command(
        micromamba,
        ["create", "--quiet", "--yes", "--override-channels", "-c", "conda-forge", &package],
    )
    .arg("--prefix")
    .arg(folder.join(series))
    .env("MAMBA_ROOT_PREFIX", cache()?.join("mamba")))
}
