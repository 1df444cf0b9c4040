//! The verdict on each job of `tests/workloads/field`, against its own clock.

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde_json::Value;

use super::lab::{Job, Lab, Options, Truth};
use super::loaders::{STARVED, first_row, points_off, verdict};
use super::{Cell, Table, percent_off};
use crate::venv;

const COLUMNS: &[&str] = &[
    "Job",
    "Name",
    "Evidence",
    "Lost",
    "Error of `lost_share` (1 or 5 points)",
    "Error of batches a second (1% or 5%)",
    "Batches",
    "Epochs",
    "Workers",
    "First row",
    "Verdict",
];

#[derive(Deserialize)]
struct List {
    job: Vec<Entry>,
}

#[derive(Deserialize)]
struct Entry {
    name: String,
    title: String,
    starved: bool,
    #[serde(default)]
    marks: Marks,
    /// Whether the job's clock leaves its evaluation out.
    #[serde(default)]
    times_only_training: bool,
    /// Whether it takes preprocessing in its loop for waiting.
    #[serde(default)]
    times_its_loop: bool,
    #[serde(flatten)]
    job: Job,
}

/// What the probe should mark in a job. The targets follow from this, and not from the evidence that the
/// report names, so that a hook that stops working is a miss.
#[derive(Clone, Copy, Default, Deserialize, PartialEq)]
#[serde(rename_all = "kebab-case")]
enum Marks {
    #[default]
    Batches,
    /// Only the optimizer's steps, which count the batches and do not time the waits.
    Steps,
    Nothing,
}

pub fn measure(options: &Options) -> Result<()> {
    if options.kept.is_none() {
        venv::for_field()?;
    }
    let lab = Lab::new("field", options)?;
    let entries = lab.chosen(lab.list::<List>("jobs.toml")?.job, |entry| &entry.name)?;
    let mut table = Table::new(COLUMNS);
    for entry in &entries {
        table.row(&entry.title, judge(&lab, entry));
    }
    table.finish()
}

fn judge(lab: &Lab, entry: &Entry) -> Result<Vec<Cell>> {
    let run = lab.run(&entry.name, &entry.job)?;
    let (truth, report) = (&run.truth, lab.ask("report", &run, &[])?);
    ensure!(report.is_object(), "there is no report");
    ensure!(
        report["incidents"][0].is_null(),
        "a healthy job has an incident: {}",
        report["incidents"][0]["title"]
    );
    let probed = !truth.recorded_with.iter().any(|option| option == "--no-probe");
    let marks = if probed { entry.marks } else { Marks::Nothing };
    let loader = if entry.times_only_training { &report["loaders"][0] } else { &report["loader"] };
    let evidence = loader["evidence"].as_str().unwrap_or("none");
    let cells = [
        Some(Cell::plain(format!("`{}`", entry.name))),
        Some(if marks == Marks::Batches {
            Cell::compared(evidence, "marked")
        } else {
            Cell::plain(evidence)
        }),
        truth.lost.map(|lost| Cell::plain(format!("{:.0}%", 100.0 * lost))),
        truth.lost.map(|_| lost(loader, truth, marks, entry.times_its_loop)),
        truth.batches_per_second.map(|real| rate(&loader["batches_per_second"], real, marks)),
        truth.batches.map(|real| count(&loader["batches"], real, marks)),
        truth.epochs.map(|real| count(&loader["epochs"], real, marks)),
        truth.workers.map(|real| Cell::compared(&loader["workers"], real)),
        truth.costly.as_ref().map(|costly| first_row(&report, costly)),
        // On some machines a job that is meant to be fed is not.
        Some(verdict(&report, Some(entry.starved || truth.lost >= Some(STARVED)))),
    ];
    Ok(cells.into_iter().map(|cell| cell.unwrap_or(Cell::plain(""))).collect())
}

fn lost(loader: &Value, truth: &Truth, marks: Marks, with_loop: bool) -> Cell {
    let timed = marks == Marks::Batches && truth.synchronous == Some(true);
    Cell::error(points_off(loader, truth, with_loop), if timed { 1.0 } else { 5.0 }, "")
}

/// Without marks, a report may say that it does not know.
fn rate(found: &Value, real: f64, marks: Marks) -> Cell {
    match marks {
        Marks::Nothing if found.is_null() => Cell::judged("null", true),
        Marks::Nothing => Cell::error(percent_off(found.as_f64(), real), 5.0, "%"),
        Marks::Batches | Marks::Steps => Cell::error(percent_off(found.as_f64(), real), 1.0, "%"),
    }
}

/// Marks count exactly. Without them, a count is held to the target of a rate.
fn count(found: &Value, real: u64, marks: Marks) -> Cell {
    if marks == Marks::Nothing { rate(found, real as f64, marks) } else { Cell::compared(found, real) }
}
