//! The checks and the tests.

use std::path::Path;

use anyhow::Result;

use crate::pythons::Matrix;
use crate::shell::{cache, cargo, command, output, run};
use crate::{package, system, venv};

pub fn run_all(filter: &[String]) -> Result<()> {
    system::ensure(system::FOR_TESTS)?;
    let bin = venv::for_tests()?;
    if filter.is_empty() {
        lint(&bin)?;
    }
    let pythons = Matrix::prepare()?;
    // One at a time: the live tests measure how their jobs share the machine's cores.
    let result = run(cargo(["test", "--workspace", "--locked", "--no-fail-fast", "--", "--test-threads=1"])
        .args(filter)
        .env("FEEDSCOPE_PYTHONS", pythons.variable()?)
        .env("FEEDSCOPE_CACHE", cache()?));
    pythons.list();
    result?;
    if filter.is_empty() {
        package::build_and_try(&bin)?;
    }
    Ok(())
}

pub fn lint(bin: &Path) -> Result<()> {
    run(&mut cargo(["fmt", "--all", "--check"]))?;
    run(&mut cargo(["clippy", "--workspace", "--all-targets", "--locked", "--", "-D", "warnings"]))?;
    run(&mut command(bin.join("ruff"), ["check", "."]))?;
    run(&mut command(bin.join("ruff"), ["format", "--check", "."]))?;
    let files = output(&mut command("git", ["ls-files", "*.py"]))?;
    let source: Vec<_> = files.lines().filter(|path| !path.split('/').any(|part| part == "tests")).collect();
    // Imports are skipped because checking torch's own types would take minutes.
    run(command(bin.join("mypy"), ["--strict", "--no-site-packages", "--ignore-missing-imports"])
        .args(["--allow-subclassing-any", "--allow-untyped-decorators"])
        .args(source))
}
