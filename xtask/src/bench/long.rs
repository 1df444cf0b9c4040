//! What it takes to leave feedscope on for a whole run, and to read that.

use std::time::Instant;

use anyhow::{Context, Result};
use feedscope_profile::RunId;
use feedscope_profile::keys::counter;
use feedscope_profile::recording::{self, Part};

use super::{FEEDSCOPE, as_user, day, figure, median, record};
use crate::job::Stage;
use crate::shell::{command, output};

const SECOND: u64 = 1_000_000_000;

/// The recorder's CPU time beside the job's, at the first rate and at the last.
pub fn cost(stage: &Stage) -> Result<()> {
    output(&mut stage.command(&[record("steady", &[]), stage.classify("225", "2")].concat()))?;
    let dir = stage.path("steady");
    let start = recording::start_of(&dir)?;
    for (what, from, to, most) in [("at 99 Hz", 10, 50, 1.3), ("in the fourth minute", 180, 225, 0.5)] {
        let window = Some(start + from * SECOND..start + to * SECOND);
        let part = recording::open_part(&dir, &Part { window, ..Part::WHOLE })?;
        let [own, job] = [counter::OWN_CPU_NS, counter::OS_CPU_NS].map(|key| part.counter(key) as f64);
        let share = 100.0 * own / job;
        figure(
            &format!("Own CPU time beside the job's, {what}"),
            format!("{share:.2}%"),
            Some((&format!("{most}%"), share <= most)),
        );
    }
    let quality = &stage.report(&[FEEDSCOPE], "steady")?["quality"];
    let seen =
        quality["cpu_seconds"].as_f64().zip(quality["os_cpu_seconds"].as_f64()).context("no CPU time")?;
    let off = 100.0 * (seen.0 / seen.1 - 1.0);
    figure(
        "CPU time in samples beside the system's, over all rates",
        format!("{off:+.1}%"),
        Some(("2%", off.abs() <= 2.0)),
    );
    Ok(())
}

/// Two processes that bounce a byte on one CPU.
pub fn storm(stage: &Stage) -> Result<()> {
    output(command("cc", ["-O2", "tests/workloads/record/bounce.c", "-o"]).arg(stage.path("bounce")))?;
    let rate = |wrapper: &[&str]| -> Result<f64> {
        Ok(output(&mut stage.command(&[wrapper, &["./bounce", "6"]].concat()))?.trim().parse()?)
    };
    let round = |_| Ok(100.0 * (1.0 - rate(&record("storm", &[]))? / rate(&as_user())?));
    let loss = median((0..3).map(round).collect::<Result<_>>()?);
    figure(
        "Slowdown of a job that only switches, over 6 s",
        format!("{loss:.1}%"),
        Some(("10%", loss <= 10.0)),
    );
    Ok(())
}

/// The seconds and the peak megabytes of `feedscope ARGS`.
fn spent(stage: &Stage, args: &[&str]) -> Result<(f64, f64)> {
    const PEAK: &str = "import resource as r, subprocess as s, sys
s.run(sys.argv[1:], stdout=s.DEVNULL, check=True)
print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)";
    let start = Instant::now();
    let kib: f64 =
        output(stage.command(&[&stage.python, "-c", PEAK, FEEDSCOPE]).args(args))?.trim().parse()?;
    Ok((start.elapsed().as_secs_f64(), kib * 1024.0 / 1e6))
}

pub fn reading(stage: &Stage) -> Result<()> {
    output(
        &mut stage.command(&[record("seed", &["-F", "999", "--trace"]), stage.classify("6", "3")].concat()),
    )?;
    let mut real = recording::open(&stage.path("seed"))?;
    let spans = std::mem::take(&mut real.spans);
    for (name, seconds) in [("tenth", 8640), ("day", 86_400)] {
        let (samples, stacks) = day::write(&real, seconds, &stage.path(name))?;
        let size = stage.path(name).join(recording::DATA_FILE).metadata()?.len() as f64 / 1e6;
        figure(
            &format!("A {name} of 128 cores"),
            format!("{samples} CPU samples, {stacks} stack nodes, {size:.0} MB"),
            None,
        );
        let (from, to) = ((seconds / 2).to_string(), (seconds / 2 + 60).to_string());
        for (what, args, most) in [
            ("report", &["report", name][..], 30.0),
            ("flame", &["flame", name], 30.0),
            ("the page", &["report", name, "--format", "html"], 30.0),
            ("a minute", &["report", name, "--from", &from, "--to", &to], 2.0),
        ] {
            let (time, memory) = spent(stage, args)?;
            let target = format!("{most} s and 1 GB");
            figure(
                &format!("  {what}"),
                format!("{time:.1} s, {memory:.0} MB"),
                Some((&target, time <= most && memory <= 1e3)),
            );
        }
    }
    real.spans = spans;
    for millions in [1.2, 4.8] {
        let passes = (millions * 1e6 / real.spans.len() as f64).ceil() as u64;
        repeat_spans(&real, passes, stage)?;
        let (time, memory) = spent(stage, &["export", "spans", "--format", "perfetto"])?;
        let what = format!("Perfetto export of {millions} million spans");
        figure(&what, format!("{time:.1} s, {memory:.0} MB"), Some(("200 MB", memory <= 200.0)));
    }
    Ok(())
}

/// Writes the recording `spans`, in which each of `passes` is an epoch with the spans of `real`.
fn repeat_spans(real: &feedscope_profile::Profile, passes: u64, stage: &Stage) -> Result<()> {
    std::fs::create_dir_all(stage.path("spans"))?;
    let mut writer =
        recording::Writer::new(std::fs::File::create(stage.path("spans").join(recording::DATA_FILE))?)?;
    let (mut profile, length) = (real.clone(), real.runs[RunId(0)].end);
    for pass in 0..passes {
        profile.spans = real.spans.clone();
        for span in &mut profile.spans {
            span.start += pass * length;
            span.batch.iter_mut().for_each(|batch| batch.epoch += 100 * pass as u32);
        }
        profile.runs[RunId(0)].end = (pass + 1) * length;
        writer.flush(&mut profile)?;
    }
    Ok(())
}
