//! `feedscope record`: two processes around the job.
//!
//! The *front* is the process that the user started. It stays in the terminal's process group, passes
//! signals on, prints, and ends as the job did. Its child, the *recorder*, forks the job and then moves
//! to a session of its own: as the job's ancestor it may read the job's memory under Yama, and in its
//! own scheduling group its readers get the CPU at once however busy the job is.

mod front;
mod link;
mod recorder;
mod signals;
mod sink;
mod status_line;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use feedscope_sampler::process;

use crate::record::Options;

const EXAMPLES: &str = "\
Examples:
  feedscope record -- python train.py               Profile a job from start to end
  feedscope record -p 4242 -d 10                    Sample a running job for ten seconds
  feedscope record --delay 30 -d 20 -- ./train.sh   Skip the start-up
  srun feedscope record -o 'run/{host}-{rank}' -- python train.py";

/// Profile a command, or a running process, with all of its descendants
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES, override_usage = "feedscope record [OPTIONS] (-- COMMAND... | -p PID)")]
pub struct Args {
    /// Where to write the recording; {host} and {rank} are filled in [default: feedscope-N]
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// Replace a recording that is already in DIR
    #[arg(long, requires = "output")]
    overwrite: bool,
    /// Samples per second of CPU time
    #[arg(short = 'F', long, value_name = "HZ", default_value_t = 99, value_parser = clap::value_parser!(u32).range(1..=5000))]
    frequency: u32,
    /// Stop sampling after this long; the job runs on
    #[arg(short, long, value_name = "SECONDS", value_parser = seconds)]
    duration: Option<Duration>,
    /// Start sampling only after this long
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    delay: Option<Duration>,
    /// Also sample these events, by perf's names: cycles, instructions, cache-misses, page-faults, r01c2, …
    #[arg(short, long = "event", value_name = "EVENT", value_delimiter = ',')]
    events: Vec<String>,
    /// Also sample page faults, and follow each process's private memory
    #[arg(long)]
    memory: bool,
    /// Also time every transform call and every batch of a torch DataLoader, from inside the job
    #[arg(long)]
    trace: bool,
    /// Attach to this running process
    #[arg(short, long, conflicts_with = "command", value_parser = clap::value_parser!(u32).range(1..=i32::MAX.into()))]
    pid: Option<u32>,
    /// The job
    #[arg(trailing_var_arg = true, value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

fn seconds(text: &str) -> Result<Duration, String> {
    let number = text.strip_suffix('s').unwrap_or(text).parse::<f64>().ok().filter(|number| *number <= 1e9);
    number
        .and_then(|number| Duration::try_from_secs_f64(number).ok())
        .ok_or_else(|| "give a number of seconds, such as 10 or 0.5".to_owned())
}

impl Args {
    fn options(&self) -> Options {
        Options { frequency: self.frequency, events: self.events.clone(), memory: self.memory }
    }
}

/// Records, and ends as the job did.
pub fn run(args: &Args) -> Result<ExitCode> {
    anyhow::ensure!(
        args.pid.is_some() || !args.command.is_empty(),
        "nothing to profile: give a command, as in `feedscope record -- python train.py`, or a running process with -p PID"
    );
    anyhow::ensure!(
        !(args.trace && args.pid.is_some()),
        "--trace loads into the job as it starts, so it needs wrapping: `feedscope record --trace -- python train.py`. \
         Without --trace, -p still shows CPU time and waits"
    );
    anyhow::ensure!(args.duration != Some(Duration::ZERO), "-d 0 would record nothing: give a longer time");
    let signals = signals::Signals::take_over().context("cannot handle signals")?;
    let witness = signals::Witness::new(&signals).context("cannot start a process; raise `ulimit -u`")?;
    let (front_end, recorder_end) = link::pair()?;
    // Should the recorder be killed, the job becomes our child, and its status still passes through.
    nix::sys::prctl::set_child_subreaper(true)?;
    let (recorder, front_end) = process::fork(front_end, || recorder::run(args, &signals, recorder_end))
        .context("cannot start the recorder")?;
    Ok(front::run(recorder, front_end, &signals, witness))
}
