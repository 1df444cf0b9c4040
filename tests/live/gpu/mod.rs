//! The GPU, with a pretend driver and runtime. See `tests/workloads/gpu`.

mod driver;
mod events;
mod names;
mod states;

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::{Scratch, succeed, text, torch_python};

const NEEDED: &str = "PyTorch and nvidia-nvml-dev, which `cargo xtask test` installs";

/// The first file of the environment's packages that fits the glob `pattern`.
fn packaged(pattern: &str) -> Option<PathBuf> {
    let code = "import glob, sys, sysconfig; print(*glob.glob(sysconfig.get_path('purelib') + '/' + sys.argv[1]), sep='\\n')";
    let found = succeed(Command::new(torch_python()?).args(["-c", code, pattern])).stdout;
    text(&found).lines().find(|line| !line.is_empty()).map(PathBuf::from)
}

/// A directory with the pretend driver and runtime in it.
fn machine() -> Option<Scratch> {
    let header = packaged("nvidia/*/include/nvml.h")?;
    let (scratch, include) = (Scratch::default(), header.parent().and_then(Path::to_str)?);
    scratch.compile("gpu/nvml.c", "libnvidia-ml.so.1", &["-shared", "-fPIC", "-I", include]);
    // Its own calls must not go to the real runtime, which torch loads under the same names.
    scratch.compile(
        "gpu/runtime.cpp",
        "libruntime.so",
        &["-shared", "-fPIC", "-std=c++17", "-Wl,-Bsymbolic"],
    );
    scratch.compile("gpu/events.c", "libevents.so", &["-shared", "-fPIC", "-Wl,-soname,libcuda.so.1"]);
    Some(scratch)
}

/// `feedscope` with `args`, on a machine whose driver is as the words of `driver` say.
fn feedscope(scratch: &Scratch, driver: &str, args: &[&str]) -> Command {
    let mut command = scratch.feedscope(args);
    command.env("LD_LIBRARY_PATH", scratch.path(".")).env("DRIVER", driver);
    command
}
