//! Runs the targets in `fuzz/`. What they find lands in `fuzz/artifacts`.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use crate::shell::{cargo, output, run};

/// Directories of valid inputs for a target to start from.
fn seeds(target: &str) -> &'static [&'static str] {
    match target {
        "import" => &["crates/import/tests/fixtures"],
        "recording" => &["crates/profile/tests/fixtures/format-1-fields"],
        "rules" => &["crates/attribute/rules"],
        _ => &[],
    }
}

pub fn run_targets(chosen: &[String], seconds: u32) -> Result<()> {
    let all = output(&mut cargo(["fuzz", "list"])).context("run `cargo install cargo-fuzz` first")?;
    let targets: Vec<_> = match chosen {
        [] => all.lines().collect(),
        _ => chosen.iter().map(String::as_str).collect(),
    };
    for target in targets {
        let corpus = Path::new("fuzz/corpus").join(target);
        fs::create_dir_all(&corpus)?;
        // The parsers have no unsafe code for a sanitizer to check, and without one stable Rust will do.
        run(cargo(["fuzz", "run", "--dev", "--sanitizer", "none", target])
            .arg(corpus)
            .args(seeds(target))
            .args(["--", "-timeout=10", "-max_len=8192", &format!("-max_total_time={seconds}")]))?;
    }
    Ok(())
}
