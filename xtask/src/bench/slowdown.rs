//! Slowdown by taking turns: two copies of one loader saturate the machine in alternate windows.

use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Stdio};

use anyhow::{Context, Result, ensure};

use super::{Args, as_user, figure, median, perf_record, record};
use crate::job::Stage;

const ROUNDS: usize = 5;
/// Left to itself, glibc settles by chance on returning memory often or seldom, which makes two copies
/// differ by up to 10%.
const STEADY: [(&str, &str); 3] = [
    ("MALLOC_TRIM_THRESHOLD_", "1073741824"),
    ("MALLOC_MMAP_THRESHOLD_", "33554432"),
    ("PYTHONHASHSEED", "0"),
];

struct Copy {
    child: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Copy {
    fn start(stage: &Stage, wrapper: &[&str], parity: usize, seconds: u32) -> Result<Self> {
        // py-spy can leave a worker stopped for ever.
        let limit = (seconds + 25).to_string();
        let (parity, seconds) = (parity.to_string(), seconds.to_string());
        let mut command = stage.command(
            &[
                &["timeout", "--signal=KILL", &limit],
                wrapper,
                &[&stage.python, "turns.py", "photos", &parity, &seconds],
            ]
            .concat(),
        );
        command.envs(STEADY);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let lines = BufReader::new(child.stdout.take().context("no output")?).lines();
        Ok(Self { child, lines })
    }

    /// The rest of the next line that starts with `word`. A profiler may print lines of its own.
    fn expect(&mut self, word: &str) -> Result<String> {
        let mut lines = self.lines.by_ref().map_while(Result::ok);
        lines.find_map(|line| Some(line.strip_prefix(word)?.trim().to_owned())).context("the workload failed")
    }
}

/// How many percent slower the loader is under `profiler` than under `baseline`; infinite if it hung.
fn round(stage: &Stage, baseline: &[&str], profiler: &[&str], parity: usize, seconds: u32) -> Result<f64> {
    let mut copies =
        [Copy::start(stage, baseline, parity, seconds)?, Copy::start(stage, profiler, 1 - parity, seconds)?];
    let mut race = || -> Result<f64> {
        for copy in &mut copies {
            copy.expect("ready")?;
        }
        for copy in &mut copies {
            writeln!(copy.child.stdin.as_ref().context("no input")?)?;
        }
        let [plain, profiled] =
            copies.each_mut().map(|copy| anyhow::Ok(copy.expect("rate")?.parse::<f64>()?));
        let (plain, profiled) = (plain?, profiled?);
        ensure!(plain > 0.0, "the loader made nothing without the profiler");
        Ok(100.0 * (plain / profiled - 1.0))
    };
    let slowdown = race();
    copies[0].child.wait()?;
    let was_killed = copies[1].child.wait()?.code().is_none();
    if was_killed { slowdown.or(Ok(f64::INFINITY)) } else { slowdown }
}

/// Prints the slowdown of each round, and returns their median.
pub fn rounds(stage: &Stage, name: &str, baseline: &[&str], profiler: &[&str], seconds: u32) -> Result<f64> {
    let rounds = (0..ROUNDS).map(|index| round(stage, baseline, profiler, index % 2, seconds));
    let rounds =
        rounds.collect::<Result<Vec<_>>>().with_context(|| format!("under {}", profiler.join(" ")))?;
    let each: Vec<_> = rounds.iter().map(|percent| format!("{percent:.1}")).collect();
    let middle = median(rounds);
    figure(&format!("Slowdown, {name}"), format!("{middle:.2}% ({})", each.join(" ")), None);
    Ok(middle)
}

/// `py-spy --native` at 99 Hz, as an ordinary user, up to where the job follows.
pub fn py_spy(program: &str) -> Vec<&str> {
    let words =
        [program, "record", "--native", "--subprocesses", "-r", "99", "-f", "raw", "-o", "spy.txt", "--"];
    [&as_user()[..], &words].concat()
}

pub fn measure(stage: &Stage, py_spy: &str, args: &Args) -> Result<()> {
    let (plain, spy) = (as_user(), self::py_spy(py_spy));
    let slowdown = |name: &str, baseline: &[&str], profiler: &[&str]| {
        name.contains(&args.only).then(|| rounds(stage, name, baseline, profiler, args.seconds)).transpose()
    };

    slowdown("no profiler", &plain, &plain)?;
    let ours = slowdown("feedscope at 99 Hz", &plain, &record("turns", &[]))?;
    let theirs = slowdown("perf at 99 Hz", &plain, &perf_record("99"))?;
    slowdown("py-spy --native at 99 Hz", &plain, &spy)?;
    let ours_fast = slowdown("feedscope at 999 Hz", &plain, &record("turns", &["-F", "999"]))?;
    let theirs_fast = slowdown("perf at 999 Hz", &plain, &perf_record("999"))?;
    let trace =
        slowdown("--trace over sampling alone", &record("untraced", &[]), &record("turns", &["--trace"]))?;

    let targets = [
        ("At 99 Hz", ours, "within a point of perf's", theirs.map(|theirs| theirs + 1.0)),
        ("At 999 Hz", ours_fast, "no more than perf's", theirs_fast),
        ("Added by --trace", trace, "1% or less", Some(1.0)),
    ];
    for (what, value, target, limit) in targets {
        if let Some((value, limit)) = value.zip(limit) {
            figure(what, format!("{value:.2}%"), Some((target, value.is_finite() && value <= limit)));
        }
    }
    Ok(())
}
