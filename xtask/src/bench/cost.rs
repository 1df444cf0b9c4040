//! What a recording costs beside the job's time: the wait for its graph, memory and disk.

use std::fs;
use std::process::Stdio;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use feedscope_profile::recording::{self, DATA_FILE};
use feedscope_profile::{EventKind, SpanKind};

use super::{as_user, figure, median, perf_record, record};
use crate::job::Stage;
use crate::shell::output;

const MB: f64 = 1e6;

fn size(stage: &Stage, name: &str) -> Result<f64> {
    Ok(stage.path(name).metadata()?.len() as f64)
}

/// Runs the job under `wrapper`, then `afterwards`, and returns the seconds since the job's exit.
fn after_exit(stage: &Stage, wrapper: &[&str], afterwards: &[&str]) -> Result<f64> {
    let job = [&["sh", "-c", "\"$@\" && touch ended", "sh"][..], &stage.classify("8", "2")].concat();
    output(&mut stage.command(&[wrapper, &job].concat()))?;
    if !afterwards.is_empty() {
        output(stage.command(afterwards).stdout(Stdio::null()))?;
    }
    Ok(SystemTime::now().duration_since(stage.path("ended").metadata()?.modified()?)?.as_secs_f64())
}

pub fn ready(stage: &Stage) -> Result<()> {
    let perf = perf_record("99");
    let script = [&as_user()[..], &["perf", "script", "--no-inline"]].concat();
    let thrice = |wrapper: &[&str], afterwards: &[&str]| -> Result<f64> {
        Ok(median((0..3).map(|_| after_exit(stage, wrapper, afterwards)).collect::<Result<_>>()?))
    };
    let (ours, theirs) = (thrice(&record("ready", &[]), &[])?, thrice(&perf, &script)?);
    figure("Job's exit to graph and page", format!("{ours:.2} s"), Some(("1 s or less", ours <= 1.0)));
    let sooner = theirs / ours;
    figure(
        "Job's exit to perf script's last line",
        format!("{theirs:.2} s, {sooner:.0}x"),
        Some(("8x or more", sooner >= 8.0)),
    );

    let (ours, theirs) = (size(stage, &format!("ready/{DATA_FILE}"))?, size(stage, "perf.data")?);
    let views = size(stage, "ready/flame.svg")? + size(stage, "ready/report.html")?;
    figure("Recorded data; graph and page", format!("{:.3} MB; {:.2} MB", ours / MB, views / MB), None);
    let smaller = theirs / ours;
    figure(
        "perf.data",
        format!("{:.1} MB, {smaller:.0}x", theirs / MB),
        Some(("100x or more", smaller >= 100.0)),
    );
    Ok(())
}

/// The anonymous memory of `pid` and of those of its children that are feedscope's own.
fn own_memory(pid: &str, with_children: bool) -> u64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    let kib = status
        .lines()
        .find_map(|line| line.strip_prefix("RssAnon:")?.split_whitespace().next()?.parse::<u64>().ok());
    let children =
        with_children.then(|| fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).ok()).flatten();
    kib.unwrap_or(0) * 1024
        + children.unwrap_or_default().split_whitespace().map(|child| own_memory(child, false)).sum::<u64>()
}

struct Footprint {
    memory: f64,
    bytes: f64,
    samples: f64,
    images: f64,
}

fn record_footprint(stage: &Stage, options: &[&str], seconds: &str, workers: &str) -> Result<Footprint> {
    let mut command =
        stage.command(&[record("footprint", options), stage.classify(seconds, workers)].concat());
    let mut front = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    let mut memory = 0;
    let status = loop {
        memory = memory.max(own_memory(&front.id().to_string(), true));
        match front.try_wait()? {
            Some(status) => break status,
            None => std::thread::sleep(Duration::from_millis(10)),
        }
    };
    ensure!(status.success(), "the job failed");
    ensure!(memory > 0, "the recorder's memory could not be read");
    let profile = recording::open(&stage.path("footprint")).context("no recording")?;
    let is_load =
        |span: &&feedscope_profile::Span| span.kind == SpanKind::Step && profile.names[span.name] == "Loader";
    Ok(Footprint {
        memory: memory as f64 / MB,
        bytes: size(stage, &format!("footprint/{DATA_FILE}"))?,
        samples: profile.samples.iter().filter(|s| profile.events[s.event].kind == EventKind::Cpu).count()
            as f64,
        images: profile.spans.iter().filter(is_load).count() as f64,
    })
}

pub fn footprint(stage: &Stage) -> Result<()> {
    let short = record_footprint(stage, &[], "12", "2")?;
    let long = record_footprint(stage, &["-F", "99"], "120", "2")?;
    let crowded = record_footprint(stage, &[], "12", "32")?;
    let traced = record_footprint(stage, &["--trace"], "12", "2")?;
    // Differences and ratios of these follow, and one below zero would meet any target.
    ensure!(
        long.samples > short.samples && long.bytes > short.bytes,
        "the long run recorded no more than the short"
    );
    ensure!(traced.images > 0.0 && traced.bytes > short.bytes, "--trace recorded no images");
    figure(
        "Own peak memory, 12 s",
        format!("{:.0} MB", short.memory),
        Some(("250 MB or less", short.memory <= 250.0)),
    );
    for (what, run) in [("Own peak memory, 120 s", &long), ("Own peak memory, 32 workers", &crowded)] {
        let more = 100.0 * (run.memory / short.memory - 1.0);
        figure(what, format!("{:.0} MB, {more:+.0}%", run.memory), Some(("+20% or less", more <= 20.0)));
    }
    let steady = (long.bytes - short.bytes) / (long.samples - short.samples);
    figure(
        "Bytes a sample, from the 12th second on",
        format!("{steady:.1}"),
        Some(("20 or less", steady <= 20.0)),
    );
    figure("Bytes a sample, all 120 s with the start-up", format!("{:.1}", long.bytes / long.samples), None);
    let per_image = (traced.bytes - short.bytes) / traced.images;
    figure(
        "Bytes an image added by --trace",
        format!("{per_image:.1}"),
        Some(("under 50", per_image < 50.0)),
    );
    Ok(())
}
