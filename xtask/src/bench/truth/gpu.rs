//! Jobs on a real GPU, against torch.profiler's kernels and changes really made. See `tests/workloads/on_gpu`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::lab::{Job, Lab, Options, Run};
use super::loaders::is_cleared;
use super::{Cell, Table, percent_off, times};
use crate::bench::{as_user, figure, record};

const STATES: &[&str] = &[
    "Job",
    "Idle",
    "Error of the idle share (3 points)",
    "Error of the share for data (3 points)",
    "First finding",
    "Verdict",
];
const GAINS: &[&str] = &["Change", "Real", "Error of the prediction (10%)"];

#[derive(clap::Args)]
pub struct Args {
    /// A virtual environment with CUDA builds of PyTorch and JAX, and the libraries that the jobs import
    #[arg(long, value_name = "DIR", required_unless_present = "kept")]
    environment: Option<PathBuf>,
    #[command(flatten)]
    options: Options,
}

#[derive(Deserialize)]
struct List {
    job: Vec<Entry>,
    sweep: Vec<Entry>,
    cure: Vec<Entry>,
}

/// `jobs.toml` says what each field means.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    name: String,
    findings: Vec<String>,
    cleared: bool,
    workers: Vec<u32>,
    finding: String,
    cured: Vec<String>,
    #[serde(flatten)]
    job: Job,
}

pub fn measure(Args { environment, options }: &Args) -> Result<()> {
    ensure!(
        options.kept.is_some() || ["/dev/nvidiactl", "/dev/dxg"].iter().any(|it| Path::new(it).exists()),
        "NOTHING WAS MEASURED: this benchmark needs an NVIDIA GPU, and this machine has none. \
         `cargo xtask test gpu` runs jobs on a pretend one"
    );
    let lab = Lab::without_installing("on_gpu", options)?;
    let environment = environment.as_ref().map(std::path::absolute).transpose()?.unwrap_or_default();
    let within = |job: &Job| Job { environment: environment.display().to_string(), ..job.clone() };
    let List { job: jobs, sweep, cure } = lab.list("jobs.toml")?;
    let mut states = Table::new(STATES);
    for entry in lab.chosen(jobs, |entry| &entry.name)? {
        states.row(
            &entry.name,
            lab.run(&entry.name, &within(&entry.job)).and_then(|run| judge(&lab, &entry, &run)),
        );
    }
    states.finish()?;
    if !options.names.is_empty() {
        return Ok(());
    }

    let run = |name: String, job: &Job, arguments: &[String]| {
        lab.run(&name, &Job { arguments: [arguments, &["unprofiled".into()]].concat(), ..within(job) })
    };
    let mut gains = Table::new(GAINS);
    for Entry { name, workers, job, .. } in &sweep {
        let with = |count: &u32| {
            run(format!("{name}-{count}"), job, &[&job.arguments[..], &[count.to_string()]].concat())
        };
        let runs = workers.iter().map(|count| Ok((count, with(count)?))).collect::<Result<Vec<_>>>()?;
        for (from, before) in &runs {
            for (to, after) in runs.iter().filter(|(to, _)| to != from) {
                let answer = lab.ask("predict", before, &[format!("--workers={to}")])?;
                gains.row(
                    &format!("{name}, {from} to {to} workers"),
                    gain(answer["speedup"].as_f64(), before, after),
                );
            }
        }
    }
    for Entry { name, finding, cured, job, .. } in &cure {
        let (before, after) =
            (run(format!("{name}-slow"), job, &job.arguments)?, run(format!("{name}-fixed"), job, cured)?);
        let report = lab.ask("report", &before, &[])?;
        let found = report["findings"].as_array().into_iter().flatten().find(|it| it["id"] == **finding);
        gains.row(
            &format!("{name}, `{finding}`"),
            gain(found.and_then(|it| it["speedup"].as_f64()), &before, &after),
        );
    }
    gains.finish()?;

    if options.kept.is_none() {
        let job = within(&Job { script: "unchanged.py".into(), ..Job::default() });
        let alone = lab.truth(&as_user(), &job)?.other;
        for source in ["--source=auto", "--source=signal"] {
            let is_same = lab.truth(&record("recording", &[source]), &job)?.other == alone;
            figure(
                &format!("Training under {source}"),
                if is_same { "same" } else { "changed" }.into(),
                Some(("same", is_same)),
            );
        }
        let job = within(&Job { script: "event_cost.py".into(), ..Job::default() });
        let told = lab.truth(&record("recording", &[]), &job)?.other;
        let cost = told["share_of_step"].as_f64().context("the job did not tell the events' cost")?;
        figure("The probe's CUDA events add to a step of 20 ms", format!("{:.2}%", 100.0 * cost), None);
    }
    Ok(())
}

fn judge(lab: &Lab, entry: &Entry, run: &Run) -> Result<Vec<Cell>> {
    let report = lab.ask("report", run, &[])?;
    let (gpu, first) = (&report["gpus"][0], report["findings"][0]["id"].as_str());
    let busy = run.truth.gpu_busy.context("the job did not tell how busy its GPU was")?;
    let for_data = gpu["idle_for_data_share"].as_f64().zip(run.truth.idle_in.get("input"));
    let cleared = is_cleared(&report) == Some(true);
    let is_right =
        first.map_or(entry.findings.is_empty(), |first| entry.findings.iter().any(|id| id == first));
    Ok(vec![
        Cell::plain(format!("{:.1}%", 100.0 * (1.0 - busy))),
        Cell::error(gpu["busy_share"].as_f64().map(|found| 100.0 * (busy - found)), 3.0, ""),
        Cell::error(for_data.map(|(found, real)| 100.0 * (found - real)), 3.0, ""),
        Cell::judged(first.unwrap_or("none"), is_right),
        Cell::judged(if cleared { "cleared" } else { "not cleared" }, cleared == entry.cleared),
    ])
}

fn gain(predicted: Option<f64>, before: &Run, after: &Run) -> Result<Vec<Cell>> {
    let real = before.speedup_of(after)?;
    Ok(vec![Cell::plain(times(Some(real))), Cell::error(percent_off(predicted, real), 10.0, "%")])
}
