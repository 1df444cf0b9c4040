//! Profiles a real loader, from a fresh checkout.

use anyhow::Result;

use crate::job::{Stage, release_binary};
use crate::shell::{root, run};
use crate::venv;

pub fn show() -> Result<()> {
    let stage = Stage::new(&venv::with_torch()?)?;
    let (feedscope, recording) = (release_binary()?, root().join("feedscope-demo"));
    let mut record = stage.command(&[&feedscope.to_string_lossy(), "record", "--overwrite", "-o"]);
    run(record.arg(recording).arg("--").args(stage.classify("15", "2")))?;
    eprintln!("\nOpen feedscope-demo/report.html or feedscope-demo/flame.svg in a browser.");
    Ok(())
}
