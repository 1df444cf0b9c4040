//! What the live tests share: a scratch directory, the binary, recordings and logged truth.

mod job;
mod recording;
mod scratch;
mod truth;

use std::path::PathBuf;
use std::process::{Command, Output};
use std::time::{Duration, Instant};

pub use feedscope_replay::{is_root, skip, skip_for_hardware, torch_python};
pub use job::{Job, recorder_of, signal};
pub use recording::Recording;
pub use scratch::{Running, Scratch, User};
pub use truth::Truth;

/// The value of an `Option`, or else leaves the test through [`skip`].
macro_rules! need {
    ($found:expr, $($what:tt)+) => {
        match $found {
            Some(found) => found,
            None => return $crate::support::skip(&format!($($what)+)),
        }
    };
}

/// The interpreter that has PyTorch, or else leaves the test through [`skip`].
macro_rules! torch {
    () => {
        need!($crate::support::torch_python(), "PyTorch, which `cargo xtask test` installs")
    };
}

/// The same for the interpreter that also has the other loaders' libraries.
macro_rules! loaders {
    () => {
        need!(feedscope_replay::loaders_python(), "the loaders' libraries, which `cargo xtask test` installs")
    };
}

/// The path of `program` on PATH.
pub fn which(program: &str) -> Option<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH")?).map(|dir| dir.join(program)).find(|path| path.is_file())
}

/// `bytes` as text.
pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// Runs `command`, which must succeed.
#[track_caller]
pub fn succeed(command: &mut Command) -> Output {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}\n{}", output.status, text(&output.stderr));
    output
}

/// Runs `command`, which must fail without a panic, and returns its standard error.
#[track_caller]
pub fn fail(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let message = text(&output.stderr);
    assert!(!output.status.success() && !message.contains("panicked"), "{command:?}: {message}");
    message
}

/// Waits until `ready`, for far longer than a loaded machine needs.
#[track_caller]
pub fn wait_until(what: &str, mut ready: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(180);
    while !ready() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}
