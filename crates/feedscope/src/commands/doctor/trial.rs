//! Profiles the user's interpreter for a moment, to see whether its frames can really be read.

use std::io::{self, BufRead};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Sender, channel};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use feedscope_profile::{Builder, keys};
use feedscope_recorder::{Options, Plan, Session, Sink, Target};

use super::check::Check;
use super::checks::untried;
use super::fixes::Fixes;

const PROGRAM: &str = "
import sys, time
def feedscope_trial(end):
    while time.time() < end:
        pass
print(sys.executable)
sys.stdout.flush()
feedscope_trial(time.time() + 15)
";
const PATIENCE: Duration = Duration::from_secs(10);

/// Sends the interpreter's version once the trial's function has been seen, or else a warning about it.
struct Watcher {
    results: Sender<Result<String, String>>,
    /// How many warnings were there before the trial began.
    old_warnings: usize,
}

impl Sink for Watcher {
    fn flush(&mut self, builder: &mut Builder, _origin: u64) -> io::Result<()> {
        let profile = &builder.profile;
        let version = profile.processes.values().find_map(|process| process.facts.get(keys::process::PYTHON));
        let seen =
            version.filter(|_| profile.functions.values().any(|function| function.name == "feedscope_trial"));
        let warning = profile
            .runs
            .values()
            .flat_map(|run| &run.warnings)
            .skip(self.old_warnings)
            .find(|text| text.contains("Python"));
        let _ = seen.cloned().map(Ok).or(warning.cloned().map(Err)).map(|result| self.results.send(result));
        Ok(())
    }
}

pub fn python(chosen: Option<&Path>) -> Check {
    let start = |program: &Path| {
        Command::new(program)
            .args(["-c", PROGRAM])
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
    };
    let started =
        chosen.map_or_else(|| start(Path::new("python3")).or_else(|_| start(Path::new("python"))), start);
    if started.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock) {
        return untried("python");
    }
    let Ok(mut child) = started else {
        let fix = "activate the job's environment, or name its interpreter with --python";
        return Check::fail("python", "no interpreter could be started", Fixes::everywhere(fix));
    };
    let result = profile(&mut child);
    let _ = child.kill().and_then(|()| child.wait());
    match result {
        Ok(detail) => Check::pass("python", detail),
        Err(error) if error.to_string().contains("ulimit -u") => untried("python"),
        Err(error) => Check::fail(
            "python",
            format!("{error:#}"),
            Fixes::everywhere("run the job on CPython 3.9 to 3.15"),
        ),
    }
}

fn profile(child: &mut Child) -> Result<String> {
    let first_line = child.stdout.take().and_then(|out| io::BufReader::new(out).lines().next()?.ok());
    let path = first_line.context("the program does not run Python code")?;
    let options = Options { frequency: 499, events: Vec::new(), memory: false, source: Default::default() };
    let plan = Plan::new(&options, Some(child.id()))?;
    let (sender, results) = channel();
    let watcher = Watcher { results: sender, old_warnings: plan.run.warnings.len() };
    let session = Session::start(plan, Target::Process(child.id()), Box::new(watcher))?;
    let result = results.recv_timeout(PATIENCE);
    session.stop()?;
    match result {
        Ok(Ok(version)) => Ok(format!("the frames of CPython {version} were read ({path:?})")),
        Ok(Err(warning)) => bail!(warning),
        Err(_) => bail!("no frames could be read from {path:?}, so jobs on it get no Python frames"),
    }
}
