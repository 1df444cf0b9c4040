//! Every chore, as `cargo xtask …`.

mod pythons;
mod shell;
mod system;
mod test;
mod venv;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Set up what is missing, then run every check and test, real PyTorch included.
    Test {
        /// Passed to the test programs, such as a filter. Skips the lints.
        filter: Vec<String>,
    },
    /// Run rustfmt, clippy, ruff and mypy.
    Lint,
}

fn main() -> anyhow::Result<()> {
    std::env::set_current_dir(shell::root())?;
    match Task::parse() {
        Task::Test { filter } => test::run_all(&filter),
        Task::Lint => test::lint(&venv::for_tests()?),
    }
}
