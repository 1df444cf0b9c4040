//! A ResNet on a real GPU in six states, against CUDA events. See `tests/workloads/gpu/resnet.py`.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::lab::{Job, Lab, Options};
use super::{Cell, Table};

const COLUMNS: &[&str] = &["State", "Idle by events", "Idle reported", "Error", "Of that for data", "Cause"];

/// Each state, and its first finding.
const STATES: [(&str, Option<&str>); 6] = [
    ("starved", Some("too-few-workers")),
    ("fed", None),
    ("hidden", None),
    ("launch-bound", Some("launch-bound")),
    ("pageable", Some("pageable-copies")),
    ("in-loop", Some("preprocessing-in-loop")),
];

pub fn measure(options: &Options) -> Result<()> {
    ensure!(
        options.kept.is_some() || ["/dev/nvidiactl", "/dev/dxg"].iter().any(|it| Path::new(it).exists()),
        "NOTHING WAS MEASURED: this benchmark needs an NVIDIA GPU, and this machine has none. \
         `cargo xtask test gpu` runs the same states on a pretend one"
    );
    let lab = Lab::new("gpu", options)?;
    let mut table = Table::new(COLUMNS);
    for (state, finding) in lab.chosen(STATES.into(), |state| state.0)? {
        table.row(&format!("`{state}`"), judge(&lab, state, finding));
    }
    table.finish()
}

fn judge(lab: &Lab, state: &str, finding: Option<&str>) -> Result<Vec<Cell>> {
    let job = Job {
        script: "resnet.py".into(),
        arguments: vec![state.into()],
        environment: "torch".into(),
        launcher: Vec::new(),
    };
    let run = lab.run(state, &job)?;
    let report = lab.ask("report", &run, &[])?;
    let gpu = &report["gpus"][0];
    let truth = 1.0 - run.truth.gpu_busy.context("the job did not tell how busy its GPU was")?.min(1.0);
    let (idle, for_data) =
        (gpu["busy_share"].as_f64().map(|busy| 1.0 - busy), gpu["idle_for_data_share"].as_f64());
    let true_for_data = if state == "starved" { truth } else { 0.0 };
    let first = report["findings"][0]["id"].as_str();
    let percent =
        |share: Option<f64>| share.map_or("none".to_owned(), |share| format!("{:.1}%", 100.0 * share));
    Ok(vec![
        Cell::plain(percent(Some(truth))),
        Cell::plain(percent(idle)),
        Cell::error(idle.map(|idle| 100.0 * (idle - truth)), 5.0, ""),
        Cell::judged(percent(for_data), for_data.is_some_and(|share| (share - true_for_data).abs() <= 0.05)),
        Cell::judged(first.unwrap_or("none"), idle.is_some() && first == finding),
    ])
}
