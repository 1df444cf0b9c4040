//! Recording the jobs of one directory of `tests/workloads`, and keeping them with their truth.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use feedscope_profile::recording::DATA_FILE;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::bench::{FEEDSCOPE, as_user, record};
use crate::job::release_binary;
use crate::shell::{cache, command, output};
use crate::venv;

const TRUTH_FILE: &str = "truth.json";

#[derive(clap::Args)]
pub struct Options {
    /// Which rows, by name or by a beginning and `*` [default: all]
    pub names: Vec<String>,
    /// Keep each run as DIR/NAME/{profile.fsr,truth.json}
    #[arg(long, value_name = "DIR")]
    keep: Option<PathBuf>,
    /// Run only what the directory of --keep lacks
    #[arg(long, requires = "keep")]
    resume: bool,
    /// Judge the runs kept in DIR, and run nothing
    #[arg(long, value_name = "DIR", conflicts_with = "keep")]
    pub kept: Option<PathBuf>,
    /// The program to measure [default: a new release build]
    #[arg(long, value_name = "PATH")]
    feedscope: Option<PathBuf>,
    /// An option for `feedscope record`, such as --record=--source=ptrace
    #[arg(long, value_name = "OPTION")]
    record: Vec<String>,
}

/// How to run a job.
#[derive(Clone, Default, Deserialize)]
pub struct Job {
    pub script: String,
    #[serde(default)]
    pub arguments: Vec<String>,
    /// The name of a virtual environment, or its absolute path.
    #[serde(default)]
    pub environment: String,
    /// Python's arguments before the script, which start several ranks of it.
    #[serde(default)]
    pub launcher: Vec<String>,
    /// Its own options for `feedscope record`.
    #[serde(default)]
    pub record: Vec<String>,
}

impl Job {
    /// Its command line.
    pub fn words(&self) -> Result<Vec<String>> {
        ensure!(!self.environment.is_empty(), "{} has no `environment` in its list of jobs", self.script);
        let python = cache()?.join(&self.environment).join("bin/python").display().to_string();
        Ok([&[python][..], &self.launcher, std::slice::from_ref(&self.script), &self.arguments].concat())
    }
}

/// What a job says of itself, or of one of its loaders.
#[derive(Serialize, Deserialize)]
pub struct Truth {
    pub lost: Option<f64>,
    pub batches_per_second: Option<f64>,
    pub items_per_second: Option<f64>,
    pub batches: Option<u64>,
    pub epochs: Option<u64>,
    pub workers: Option<u64>,
    /// Whether each step ends before the next batch is asked for, so that the job could time its waits.
    pub synchronous: Option<bool>,
    /// The share of the time in which the GPU ran kernels.
    pub gpu_busy: Option<f64>,
    /// The share in which it ran none while the trainer was in each place, such as `input`.
    #[serde(default)]
    pub idle_in: BTreeMap<String, f64>,
    /// The row that should come first.
    pub costly: Option<String>,
    #[serde(default)]
    pub loaders: Vec<Truth>,
    /// Each comment of the script that ends a line of code, and those lines as `file:line`.
    /// They are kept with the run, since the script may change afterwards.
    #[serde(default)]
    pub marks: BTreeMap<String, Vec<String>>,
    /// The options that `feedscope record` was given.
    #[serde(default)]
    pub recorded_with: Vec<String>,
    #[serde(flatten)]
    pub other: BTreeMap<String, Value>,
}

/// A recording and its truth.
pub struct Run {
    pub dir: PathBuf,
    pub truth: Truth,
}

impl Run {
    /// How many times as fast as this run `changed` was.
    pub fn speedup_of(&self, changed: &Self) -> Result<f64> {
        let rates = changed.truth.batches_per_second.zip(self.truth.batches_per_second);
        rates.map(|(new, old)| new / old).context("a job did not tell its batches a second")
    }
}

pub struct Lab<'a> {
    options: &'a Options,
    sources: PathBuf,
    /// A copy of the jobs and of feedscope, which any user may run.
    stage: tempfile::TempDir,
    store: PathBuf,
    /// What this process has recorded, so that rows share their runs.
    recorded: RefCell<BTreeSet<String>>,
    rates: RefCell<BTreeMap<Vec<String>, f64>>,
}

impl<'a> Lab<'a> {
    pub fn new(workloads: &str, options: &'a Options) -> Result<Self> {
        if options.kept.is_none() {
            venv::for_tests()?;
        }
        Self::without_installing(workloads, options)
    }

    /// For jobs that bring their own environment.
    pub fn without_installing(workloads: &str, options: &'a Options) -> Result<Self> {
        let (sources, stage) = (Path::new("tests/workloads").join(workloads), tempfile::tempdir()?);
        let feedscope = options.feedscope.clone().map_or_else(release_binary, Ok)?;
        output(command("cp", ["-rL"]).arg(sources.join(".")).arg(stage.path()))?;
        output(command("cp", [feedscope]).arg(stage.path().join(FEEDSCOPE)))?;
        output(command("chmod", ["-R", "a+rX"]).arg(stage.path()))?;
        fs::set_permissions(stage.path(), fs::Permissions::from_mode(0o777))?;
        let store = options.keep.clone().or(options.kept.clone()).unwrap_or(stage.path().join("runs"));
        Ok(Self { options, sources, stage, store, recorded: RefCell::default(), rates: RefCell::default() })
    }

    /// Reads the list of jobs.
    pub fn list<T: DeserializeOwned>(&self, file: &str) -> Result<T> {
        let path = self.sources.join(file);
        toml::from_str(&fs::read_to_string(&path)?).with_context(|| format!("cannot read {}", path.display()))
    }

    /// Those of `rows` that were asked for.
    pub fn chosen<T>(&self, rows: Vec<T>, name: impl Fn(&T) -> &str) -> Result<Vec<T>> {
        let fits = |pattern: &str, row: &T| {
            pattern.strip_suffix('*').map_or(pattern == name(row), |start| name(row).starts_with(start))
        };
        let names = &self.options.names;
        if let Some(unknown) = names.iter().find(|pattern| !rows.iter().any(|row| fits(pattern, row))) {
            bail!("no row is named {unknown}: see {}", self.sources.display());
        }
        let wanted = |row: &T| names.is_empty() || names.iter().any(|pattern| fits(pattern, row));
        Ok(rows.into_iter().filter(wanted).collect())
    }

    /// The run `name`, which is recorded unless a kept one will do.
    pub fn run(&self, name: &str, job: &Job) -> Result<Run> {
        let dir = self.store.join(name);
        let truth = dir.join(TRUTH_FILE);
        let kept = self.options.kept.is_some() || (self.options.resume && truth.exists());
        if !kept && !self.recorded.borrow().contains(name) {
            self.record(job, &dir)?;
            self.recorded.borrow_mut().insert(name.to_owned());
        }
        let text = fs::read(&truth).with_context(|| format!("cannot read {}", truth.display()))?;
        Ok(Run { truth: serde_json::from_slice(&text)?, dir })
    }

    /// The batches a second of `job` with no profiler, from a run that is long enough for its start not to matter.
    /// It is run only once.
    pub fn rate(&self, job: &Job) -> Result<f64> {
        let words = job.words()?;
        if let Some(&rate) = self.rates.borrow().get(&words) {
            return Ok(rate);
        }
        let rate = self.rate_now(job, 10)?;
        self.rates.borrow_mut().insert(words, rate);
        Ok(rate)
    }

    /// The same from a new run of so many `seconds`.
    pub fn rate_now(&self, job: &Job, seconds: u32) -> Result<f64> {
        let length = format!("JOB_SECONDS={seconds}");
        let truth = self.truth(&[&as_user()[..], &["env", &length]].concat(), job)?;
        truth.batches_per_second.context("a job did not tell its rate")
    }

    /// Runs `job` under `wrapper`.
    pub fn truth(&self, wrapper: &[&str], job: &Job) -> Result<Truth> {
        let printed = output(
            command("timeout", ["--kill-after=5", "120"])
                .args(wrapper)
                .args(job.words()?)
                .env("PATH", "/usr/bin:/bin")
                // Compilers keep their caches there.
                .env("HOME", self.stage.path())
                .current_dir(self.stage.path()),
        )?;
        let told: Vec<_> = printed.lines().filter_map(|line| line.strip_prefix("TRUTH ")).collect();
        ensure!(told.len() == 1, "{} printed {} lines of TRUTH", job.script, told.len());
        Ok(serde_json::from_str(told[0])?)
    }

    fn record(&self, job: &Job, dir: &Path) -> Result<()> {
        // An option may be given only once, and the job's own holds.
        let is_free =
            |option: &&String| job.record.iter().all(|own| own.split('=').next() != option.split('=').next());
        let all: Vec<_> = self.options.record.iter().filter(is_free).chain(&job.record).cloned().collect();
        let options: Vec<_> = all.iter().map(String::as_str).collect();
        let mut truth = self.truth(&record("recording", &options), job)?;
        truth.recorded_with = all;
        for (index, line) in fs::read_to_string(self.stage.path().join(&job.script))?.lines().enumerate() {
            if let Some((_, mark)) = line.trim_start().split_once("  # ") {
                truth.marks.entry(mark.to_owned()).or_default().push(format!("{}:{}", job.script, index + 1));
            }
        }
        fs::create_dir_all(dir)?;
        fs::copy(self.stage.path().join("recording").join(DATA_FILE), dir.join(DATA_FILE))?;
        // Written last, so that --resume takes no half-kept run.
        Ok(fs::write(dir.join(TRUTH_FILE), serde_json::to_string_pretty(&truth)?)?)
    }

    /// What `feedscope try` with `options` says of `job`, which trains for as long as it is left to.
    pub fn trial(&self, job: &Job, options: &[String], seconds: &str) -> Result<Value> {
        let printed = output(
            command("timeout", ["--kill-after=15", "1200"])
                .args(as_user())
                .args([FEEDSCOPE, "try", "--format", "json", "--seconds", seconds])
                .args(options)
                .arg("--")
                .args(job.words()?)
                .envs([("PATH", "/usr/bin:/bin"), ("JOB_SECONDS", "100000")])
                .current_dir(self.stage.path()),
        )?;
        Ok(serde_json::from_str(&printed)?)
    }

    /// What `feedscope VERB` says of `run` in JSON. A refusal is shown, and has no figures.
    pub fn ask(&self, verb: &str, run: &Run, options: &[String]) -> Result<Value> {
        let mut ask = command(self.stage.path().join(FEEDSCOPE), [verb, "--format", "json"]);
        match output(ask.arg(&run.dir).args(options)) {
            Ok(answer) => Ok(serde_json::from_str(&answer)?),
            Err(refusal) => {
                eprintln!("{refusal:#}");
                Ok(Value::Null)
            }
        }
    }
}
