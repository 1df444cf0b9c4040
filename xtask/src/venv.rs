//! The virtual environments with real PyTorch and the other loaders' libraries, installed once into the cache.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::shell::{cache, command, is_root, output, run, which};
use crate::system;

const TORCH: &str = "benches/workloads/requirements.txt";
const TESTS: &str = "tests/requirements.txt";
const LOADERS: &str = "tests/requirements-loaders.txt";
const FIELD: &str = "tests/requirements-field.txt";

/// The environment's `bin` directory, with torch and torchvision in it.
pub fn with_torch() -> Result<PathBuf> {
    let venv = cache()?.join("torch");
    if !venv.join("bin/pip").exists() {
        run(command(base_python()?, ["-m", "venv", "--clear"]).arg(&venv))?;
    }
    if !venv.join("bin/uv").exists() {
        run(&mut command(venv.join("bin/pip"), ["install", "--quiet", "--constraint", TESTS, "uv"]))?;
    }
    install(&venv, "torch", &[TORCH], &[])?;
    Ok(venv.join("bin"))
}

/// The same, with the other libraries, the linters and the peers. It also makes the environment `loaders`.
pub fn for_tests() -> Result<PathBuf> {
    let bin = with_torch()?;
    install(&cache()?.join("torch"), "tests", &[TORCH, TESTS], &[])?;
    // torchcodec loads the system's FFmpeg.
    system::ensure(&[("ffmpeg", "ffmpeg")])?;
    add_layer("loaders", LOADERS, &["torch"])?;
    Ok(bin)
}

/// Makes the environment `field`, with other people's training libraries. No test needs it.
pub fn for_field() -> Result<()> {
    for_tests()?;
    add_layer("field", FIELD, &["loaders", "torch"])
}

/// Makes a light environment that sees the packages of those `below`, in that order, behind its own.
fn add_layer(name: &str, list: &str, below: &[&str]) -> Result<()> {
    let cache = cache()?;
    let python = |environment: &str| cache.join(environment).join("bin/python");
    let packages = |environment: &str| {
        output(&mut command(
            python(environment),
            ["-c", "import sysconfig; print(sysconfig.get_path('purelib'))"],
        ))
    };
    let venv = cache.join(name);
    if !venv.join(format!("installed-{name}.txt")).exists() {
        run(command(python("torch"), ["-m", "venv", "--clear", "--without-pip"]).arg(&venv))?;
        let link = Path::new(packages(name)?.trim()).join("environments-below.pth");
        std::fs::write(link, below.iter().copied().map(packages).collect::<Result<String>>()?)?;
    }
    install(&venv, name, &[list], &["--no-deps"])
}

fn install(venv: &Path, name: &str, lists: &[&str], options: &[&str]) -> Result<()> {
    let wanted = lists.iter().map(std::fs::read_to_string).collect::<Result<String, _>>()?;
    let stamp = venv.join(format!("installed-{name}.txt"));
    if std::fs::read_to_string(&stamp).is_ok_and(|installed| installed == wanted) {
        return Ok(());
    }
    eprintln!("Installing into {} (about 8 GB in all and a few minutes, once).", venv.display());
    // Tests also run as a user who cannot write here, and who would compile every module at every import.
    let uv = ["pip", "install", "--quiet", "--no-cache", "--compile-bytecode", "--python"];
    run(command(cache()?.join("torch/bin/uv"), uv)
        .arg(venv)
        .args(options)
        .args(lists.iter().flat_map(|list| ["--requirement", list])))?;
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
