//! Whether the figures can be trusted: loss at a high rate, and shares against logged truth.

use std::collections::BTreeMap;
use std::fs;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::{FEEDSCOPE, figure, record};
use crate::job::{Stage, row_seconds};
use crate::shell::output;

pub fn quality(report: &Value, key: &str) -> Result<f64> {
    report["quality"][key].as_f64().with_context(|| format!("the report has no figure for {key}"))
}

/// The largest error of any step's share, in points, against the logs in `stage`, which it removes.
pub fn worst_error(stage: &Stage, report: &Value) -> Result<f64> {
    let mut truth = BTreeMap::<String, f64>::new();
    for entry in fs::read_dir(stage.path("."))? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "truth") {
            for (step, seconds) in serde_json::from_slice::<BTreeMap<String, f64>>(&fs::read(&path)?)? {
                *truth.entry(step).or_default() += seconds;
            }
            fs::remove_file(path)?;
        }
    }
    let (total, seen): (f64, f64) =
        (truth.values().sum(), truth.keys().map(|step| row_seconds(report, step)).sum());
    ensure!(total > 0.0 && seen > 0.0, "the steps logged {total} s, and the report has {seen} s of them");
    Ok(truth
        .iter()
        .map(|(step, real)| 100.0 * (row_seconds(report, step) / seen - real / total).abs())
        .fold(0.0, f64::max))
}

pub fn measure(stage: &Stage) -> Result<()> {
    output(&mut stage.command(&[record("fast", &["-F", "999"]), stage.classify("10", "2")].concat()))?;
    let report = stage.report(&[FEEDSCOPE], "fast")?;
    let (lost, samples) = (quality(&report, "lost")?, quality(&report, "samples")?);
    let met = lost == 0.0 && samples > 0.0;
    figure("Lost at 999 Hz, imports included", format!("{lost} of {samples}"), Some(("none", met)));
    let complete = 100.0 * quality(&report, "complete_stacks")?;
    figure("Stacks that reach a root", format!("{complete:.2}%"), Some(("99% or more", complete >= 99.0)));
    figure("Verified Python reads", format!("{:.1}%", 100.0 * quality(&report, "verified_python")?), None);

    for workers in ["2", "8"] {
        output(stage.command(&record("shares", &[])).args([&stage.python, "steps.py", "60", workers]))?;
        let report = stage.report(&[FEEDSCOPE], "shares")?;
        let worst = worst_error(stage, &report)?;
        // Only this warning tells the user that the shares may be off.
        let flagged = report["quality"]["warnings"].to_string().contains("could not be verified");
        let value = format!(
            "{worst:.1} points, {:.0}% verified{}",
            100.0 * quality(&report, "verified_python")?,
            if flagged { ", flagged" } else { "" }
        );
        let met = worst <= 3.0 || (flagged && workers == "8");
        figure(&format!("Worst share at 99 Hz, {workers} busy workers"), value, Some(("3 points", met)));
    }
    Ok(())
}
