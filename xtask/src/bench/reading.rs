//! Reading the page of an hour, many recordings and a large library.

use std::fs::{self, File};
use std::time::Instant;

use anyhow::Result;
use feedscope_profile::recording::{self, DATA_FILE, Writer};
use feedscope_profile::{Id, Profile, RunId, Sample, keys};

use super::{FEEDSCOPE, figure, median, record};
use crate::job::Stage;
use crate::shell::{output, root};

fn save(stage: &Stage, name: &str, mut profile: Profile) -> Result<()> {
    fs::create_dir_all(stage.path(name))?;
    Ok(Writer::new(File::create(stage.path(name).join(DATA_FILE))?)?.flush(&mut profile)?)
}

/// `real`, played again and again, with its waits.
fn repeated(real: &Profile, passes: u64) -> Profile {
    let length = real.runs[RunId(0)].end;
    let pass = |index: u64| {
        real.samples.iter().map(move |sample| Sample { time: sample.time + index * length, ..*sample })
    };
    let mut long = Profile { samples: (0..passes).flat_map(pass).collect(), ..real.clone() };
    long.runs[RunId(0)].end = passes * length;
    long
}

fn seconds(stage: &Stage, args: &[&str]) -> Result<f64> {
    let once = |_| -> Result<f64> {
        let start = Instant::now();
        output(stage.command(&[FEEDSCOPE]).args(args))?;
        Ok(start.elapsed().as_secs_f64())
    };
    Ok(median((0..3).map(once).collect::<Result<_>>()?))
}

/// Times Chromium from asking for the page of an hour until it is drawn.
fn open_page(stage: &Stage, real: &Profile) -> Result<()> {
    let passes = 3_600_000_000_000_u64.div_ceil(real.runs[RunId(0)].end);
    save(stage, "hour", repeated(real, passes))?;
    output(&mut stage.command(&[FEEDSCOPE, "report", "hour", "--format", "html", "-o", "hour.html"]))?;
    let driver = root().join("tests/workloads/views/browser.py");
    let drawn =
        "js:new Promise((done) => requestAnimationFrame(() => setTimeout(() => done(performance.now()))))";
    let once = |_| -> Result<f64> {
        let said =
            output(stage.command(&[&stage.python]).arg(&driver).args(["chromium", "hour.html", drawn]))?;
        Ok(said.trim().parse::<f64>()? / 1000.0)
    };
    let seconds = median((0..3).map(once).collect::<Result<_>>()?);
    figure("Opening the page of an hour", format!("{seconds:.2} s"), Some(("2 s or less", seconds <= 2.0)));
    Ok(())
}

pub fn measure(stage: &Stage) -> Result<()> {
    output(&mut stage.command(&[record("seed", &["-F", "999"]), stage.classify("10", "2")].concat()))?;
    let real = recording::open(&stage.path("seed"))?;
    open_page(stage, &real)?;

    let names: Vec<_> = (0..256).map(|rank| format!("rank-{rank}")).collect();
    for (rank, name) in names.iter().enumerate() {
        let mut part = real.clone();
        for index in 0..part.processes.len() {
            part.processes[Id::new(index)].facts.insert(keys::process::RANK.to_owned(), rank.to_string());
        }
        save(stage, name, part)?;
    }
    let merge: Vec<_> = std::iter::once("report").chain(names.iter().map(String::as_str)).collect();
    let what = format!("report on 256 recordings of {} samples and waits", real.samples.len());
    figure(&what, format!("{:.2} s", seconds(stage, &merge)?), None);

    let find = "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])";
    let library =
        format!("{}/lib/libtorch_cpu.so", output(&mut stage.command(&[&stage.python, "-c", find]))?.trim());
    let size = seconds(stage, &["size", &library])?;
    figure("size on libtorch_cpu.so", format!("{size:.2} s"), Some(("5 s or less", size <= 5.0)));
    Ok(())
}
