//! What tests need of the machine, and what they say where it is missing.

use std::io::Write;
use std::path::PathBuf;

/// Says that the test cannot run without `what`. In CI that is a failure.
pub fn skip(what: &str) {
    assert!(std::env::var_os("CI").is_none(), "this test needs {what}");
    skip_for_hardware(what);
}

/// Says that the test cannot run on this hardware, which is no failure even in CI.
pub fn skip_for_hardware(what: &str) {
    // Written directly, because the harness hides what a passing test prints.
    let test = std::thread::current().name().unwrap_or("a test").to_owned();
    let _ = writeln!(std::io::stderr(), "\nSKIPPED {test}: it needs {what}");
}

/// Whether the tests run as root.
pub fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}

/// The interpreter of the cached environment with PyTorch and the other libraries.
pub fn torch_python() -> Option<String> {
    let cache = match std::env::var_os("FEEDSCOPE_CACHE") {
        Some(chosen) => PathBuf::from(chosen),
        None if is_root() => "/var/cache/feedscope".into(),
        None => std::env::home_dir()?.join(".cache/feedscope"),
    };
    let python = cache.join("torch/bin/python");
    python.exists().then(|| python.display().to_string())
}
