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
    let test = std::thread::current().name().unwrap_or("a test").to_owned();
    match (std::env::var_os("FEEDSCOPE_SKIPPED"), std::env::var("NEXTEST_BINARY_ID")) {
        // `cargo xtask test` reads these notes, and shows and counts their tests as skipped.
        (Some(notes), Ok(binary)) => {
            let mut notes = std::fs::File::options().append(true).open(notes).unwrap();
            notes.write_all(format!("{binary} {test}\t{what}\n").as_bytes()).unwrap();
        }
        // Written directly, because the harness hides what a passing test prints.
        _ => drop(writeln!(std::io::stderr(), "\nSKIPPED {test}: it needs {what}")),
    }
}

/// Whether the tests run as root.
pub fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}

/// The interpreter of the cached environment with PyTorch and the other libraries.
pub fn torch_python() -> Option<String> {
    cached_python("torch")
}

/// That of the environment which adds the libraries of other loaders.
pub fn loaders_python() -> Option<String> {
    cached_python("loaders")
}

fn cached_python(environment: &str) -> Option<String> {
    let cache = match std::env::var_os("FEEDSCOPE_CACHE") {
        Some(chosen) => PathBuf::from(chosen),
        None if is_root() => "/var/cache/feedscope".into(),
        None => std::env::home_dir()?.join(".cache/feedscope"),
    };
    let python = cache.join(environment).join("bin/python");
    python.exists().then(|| python.display().to_string())
}
