//! Whether the figures can be trusted: loss at a high rate, and shares against logged truth.

use std::collections::BTreeMap;
use std::fs;

use anyhow::Result;
use serde_json::Value;

use super::{FEEDSCOPE, figure, record};
use crate::job::{Stage, row_seconds};
use crate::shell::output;

fn percent(report: &Value, key: &str) -> f64 {
    100.0 * report["quality"][key].as_f64().unwrap_or(f64::NAN)
}

/// The largest error of any step's share, in points, against the logs in `stage`, which it removes.
fn worst_error(stage: &Stage, report: &Value) -> Result<f64> {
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
    Ok(truth
        .iter()
        .map(|(step, real)| 100.0 * (row_seconds(report, step) / seen - real / total).abs())
        .fold(0.0, f64::max))
}

pub fn measure(stage: &Stage) -> Result<()> {
    output(&mut stage.command(&[record("fast", &["-F", "999"]), stage.classify("10", "2")].concat()))?;
    let report = stage.report(&[FEEDSCOPE], "fast")?;
    let (lost, samples) = (&report["quality"]["lost"], &report["quality"]["samples"]);
    figure("Lost at 999 Hz, imports included", format!("{lost} of {samples}"), Some(("none", *lost == 0)));
    let complete = percent(&report, "complete_stacks");
    figure("Stacks that reach a root", format!("{complete:.2}%"), Some(("99% or more", complete >= 99.0)));
    figure("Verified Python reads", format!("{:.1}%", percent(&report, "verified_python")), None);

    for workers in ["2", "8"] {
        output(stage.command(&record("shares", &[])).args([&stage.python, "steps.py", "60", workers]))?;
        let report = stage.report(&[FEEDSCOPE], "shares")?;
        let worst = worst_error(stage, &report)?;
        let flagged = report["quality"]["warnings"].as_array().is_some_and(|warnings| !warnings.is_empty());
        let value = format!(
            "{worst:.1} points, {:.0}% verified{}",
            percent(&report, "verified_python"),
            if flagged { ", flagged" } else { "" }
        );
        let met = worst <= 3.0 || (flagged && workers == "8");
        figure(&format!("Worst share at 99 Hz, {workers} busy workers"), value, Some(("3 points", met)));
    }
    Ok(())
}
