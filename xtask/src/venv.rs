//! The virtual environment with real PyTorch, installed once into the cache.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::shell::{cache, command, is_root, output, run, which};
use crate::system;

const TORCH: &str = "benches/workloads/requirements.txt";
const TESTS: &str = "tests/requirements.txt";

/// The environment's `bin` directory, with torch and torchvision in it.
pub fn with_torch() -> Result<PathBuf> {
    let venv = cache()?.join("torch");
    if !venv.join("bin/pip").exists() {
        run(command(base_python()?, ["-m", "venv", "--clear"]).arg(&venv))?;
    }
    install(&venv, "torch", &[TORCH])?;
    Ok(venv.join("bin"))
}

/// The same, with the other libraries, the linters and the peers.
pub fn for_tests() -> Result<PathBuf> {
    let bin = with_torch()?;
    install(&cache()?.join("torch"), "tests", &[TORCH, TESTS])?;
    Ok(bin)
}

fn install(venv: &Path, name: &str, lists: &[&str]) -> Result<()> {
    let wanted = lists.iter().map(std::fs::read_to_string).collect::<Result<String, _>>()?;
    let stamp = venv.join(format!("installed-{name}.txt"));
    if std::fs::read_to_string(&stamp).is_ok_and(|installed| installed == wanted) {
        return Ok(());
    }
    eprintln!("Installing into {} (PyTorch takes about 6 GB and a few minutes, once).", venv.display());
    let arguments = lists.iter().flat_map(|list| ["--requirement", list]);
    run(command(venv.join("bin/pip"), ["install", "--quiet", "--no-cache-dir"]).args(arguments))?;
    Ok(std::fs::write(stamp, wanted)?)
}

/// The system's interpreter comes first, since every user can read it.
fn base_python() -> Result<PathBuf> {
    let system_python = PathBuf::from("/usr/bin/python3");
    let check = "import ensurepip, sys; sys.exit(sys.version_info < (3, 11))";
    let fits = |python: &PathBuf| output(&mut command(python, ["-c", check])).is_ok();
    if is_root() && !fits(&system_python) {
        system::install(&["python3-venv"])?;
    }
    [Some(system_python), which("python3")].into_iter().flatten().find(fits).context(
        "the pinned PyTorch needs Python 3.11 or later with the venv module: put one on PATH as python3",
    )
}
