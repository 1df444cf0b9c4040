//! The source `ptrace`, and the choice between the sources.

use std::fs::File;
use std::process::{Command, Stdio};
use std::time::Duration;

use feedscope_profile::recording::Writer;
use feedscope_profile::{EventKind, FrameKind, Function, RunId};
use feedscope_sampler::proc::{self, Fields};
use nix::sys::signal::Signal;
use serde_json::Value;

use crate::support::{
    Job, Running, Scratch, Truth, User, fail, recorder_of, signal, succeed, text, wait_until, which,
};

const NO_PERF: [&str; 3] = ["./refuse", "298", "1"];
const NO_PTRACE: [&str; 3] = ["./refuse", "101", "1"];
/// As on a kernel whose woken threads do not preempt: batch scheduling, and no `sched_setattr` to leave it.
const NO_PREEMPTION: [&str; 6] = ["chrt", "-b", "0", "./refuse", "314", "1"];
const PTRACE: [&str; 2] = ["--source", "ptrace"];

fn scratch(user: User) -> Scratch {
    let scratch = Scratch::new(user);
    for program in ["refuse", "busy", "fragile"] {
        scratch.compile(&format!("record/{program}.c"), program, &["-pthread"]);
    }
    scratch
}

/// `feedscope record` in `place`.
fn record(scratch: &Scratch, place: &[&str], args: &[&str]) -> Command {
    scratch.command(&[place, &["./feedscope", "record"], args].concat())
}

fn figure(report: &Value, key: &str) -> f64 {
    report["quality"][key].as_f64().unwrap_or_else(|| panic!("no {key}: {report:#}"))
}

#[test]
fn signals_or_else_the_timer_stand_in_where_perf_is_refused_or_cannot_preempt() {
    let scratch = scratch(User::Unprivileged);
    let job = ["-F", "997", "--overwrite", "-o", "run", "--", "python3", "record/steps.py", "7", "1"];
    let summary = text(&succeed(&mut record(&scratch, &NO_PREEMPTION, &job)).stderr);
    assert!(summary.contains("signal samples"), "{summary}");
    Truth::take(&scratch).assert_within(4.0, &scratch.recording("run").report(&[]));

    let summary =
        text(&succeed(&mut record(&scratch, &NO_PREEMPTION, &[&["--no-probe"], &job[..]].concat())).stderr);
    assert!(summary.contains("cannot preempt") && summary.contains("timer samples"), "{summary}");
    Truth::take(&scratch).assert_matches(&scratch.recording("run").report(&[]));
}

#[test]
fn no_call_is_cut_short_unless_ptrace_is_asked_for() {
    let scratch = scratch(User::Unprivileged);
    let short_calls = |place: &[&str], options: &[&str]| {
        let job = [options, &["-F", "999", "--", "python3", "record/long_calls.py"]].concat();
        text(&succeed(&mut record(&scratch, place, &job)).stdout).trim().parse::<u32>().unwrap()
    };
    assert_eq!([&[][..], &NO_PERF, &NO_PREEMPTION].map(|place| short_calls(place, &[])), [0; 3]);
    assert!(short_calls(&[], &PTRACE) > 0, "the job does not notice stops");
}

#[test]
fn ptrace_names_its_risk_before_the_job_starts_and_in_the_help() {
    const RISK: &str = "may lose data or stall";
    let scratch = Scratch::default();
    let said = scratch.record(&PTRACE, &["sh", "-c", "sleep 0.3; echo the job >&2"]).summary;
    assert!(said.lines().next().unwrap().contains(RISK), "{said}");
    let job = Running(scratch.command(&["sleep", "30"]).spawn().unwrap());
    let top = ["top", "-p", &job.0.id().to_string(), "-d", "1", "--source", "ptrace"];
    assert!(text(&succeed(&mut scratch.feedscope(&top)).stderr).contains(RISK));
    for command in ["record", "top"] {
        let help = text(&succeed(&mut scratch.feedscope(&[command, "--help"])).stdout);
        assert!(help.split_whitespace().collect::<Vec<_>>().join(" ").contains(RISK), "{help}");
    }
}

#[test]
fn ptrace_gives_shares_and_whole_stacks() {
    let scratch = Scratch::new(User::Unprivileged);
    let options = [&PTRACE[..], &["-F", "997"]].concat();
    let recording = scratch.record(&options, &["python3", "record/steps.py", "7", "1"]);
    let (report, summary) = (recording.report(&[]), &recording.summary);
    Truth::take(&scratch).assert_matches(&report);
    assert!(
        figure(&report, "complete_stacks") > 0.99 && figure(&report, "verified_python") > 0.99,
        "{summary}"
    );
    let stacks = recording.folded(&[]);
    let has = |step: &str, leaf: &str| {
        stacks.iter().any(|(frames, _)| frames[0] == step && frames.iter().any(|frame| frame == leaf))
    };
    assert!(has("Compress", "deflate") && has("Reads", Function::AT_CALL), "{stacks:?}");
}

#[test]
fn ptrace_lets_a_call_end_that_starts_again_at_each_stop() {
    let scratch = Scratch::new(User::Unprivileged);
    let program = scratch.compile("record/restarted.c", "restarted", &[]);
    let recording = scratch.record(&[&PTRACE[..], &["-F", "5000"]].concat(), &[&program]);
    assert_eq!(recording.stdout, "done\n");
}

#[test]
fn ptraces_stops_at_system_calls_are_not_called_kernel_time() {
    let program = "import os, time
class Shuffle:
    def __call__(self, values):
        for value in values:
            os.umask(0o22)
            sorted(values)
class Items:
    def __getitem__(self, index):
        return Shuffle()(range(200))
while time.process_time() < 1.5: Items()[0]";
    let scratch = Scratch::default();
    let recording = scratch.record(&[&PTRACE[..], &["-F", "499"]].concat(), &["python3", "-c", program]);
    assert!(recording.summary.contains("stops gather at system calls"), "{}", recording.summary);

    // Version 0.2.0 stored the same stops as `[kernel]`.
    let mut old = recording.profile();
    let (leaf, _) = old.functions.iter().find(|(_, function)| function.name == Function::AT_CALL).unwrap();
    old.functions[leaf] = Function::named(FrameKind::Kernel, Function::KERNEL);
    Writer::new(File::create(scratch.path("old.fsr")).unwrap()).unwrap().flush(&mut old).unwrap();
    for recording in [recording, scratch.recording("old.fsr")] {
        let report = recording.report(&[]);
        assert_eq!(report["total"]["kinds"]["kernel"].as_f64(), Some(0.0), "{}", report["total"]);
        assert!(!recording.read("report", &["--by", "function"]).contains(Function::KERNEL));
    }
}

#[test]
fn waits_agree_with_the_trainers_own_clock_by_ptrace_and_by_the_timer() {
    let scratch = Scratch::new(User::Unprivileged);
    for source in ["ptrace", "timer"] {
        let job = ["python3", "record/trainer.py", "5", "60", "16"];
        let recording = scratch.record(&["--source", source, "-F", "299"], &job);
        let (report, real) = (recording.report(&[]), recording.stdout.trim().parse::<f64>().unwrap());
        let seen = report["loader"]["lost_share"].as_f64().unwrap_or_else(|| panic!("{}", recording.summary));
        println!("{source}: {seen:.3} seen, {real:.3} true");
        assert!((seen - real).abs() < 0.05, "{}", recording.summary);
        assert_eq!(report["quality"]["source"], source);
        assert_eq!(recording.summary.contains("verified"), source == "ptrace", "{}", recording.summary);
    }
}

#[test]
fn stops_spoil_no_call_signal_exec_or_job_control() {
    for user in [User::Current, User::Unprivileged] {
        let scratch = scratch(user);
        let recording = scratch.record(&[&PTRACE[..], &["-F", "5000"]].concat(), &["./fragile", "1"]);
        assert_eq!(recording.stdout, "ready\ndone\n");
        assert!(figure(&recording.report(&[]), "samples") > 2000.0, "{}", recording.summary);
    }
}

#[test]
fn a_busy_jobs_exit_status_is_never_taken_by_a_stop() {
    let scratch = scratch(User::Unprivileged);
    for round in 0..30 {
        let job =
            ["-F", "5000", "--", "sh", "-c", "i=0; while [ $i -lt 15000 ]; do i=$((i+1)); done; exit 3"];
        let output = record(&scratch, &[], &[&PTRACE[..], &job].concat()).output().unwrap();
        assert_eq!(output.status.code(), Some(3), "round {round}: {}", text(&output.stderr));
    }
}

#[test]
fn killing_the_recorder_leaves_no_thread_stopped_and_loses_no_signal() {
    let scratch = scratch(User::Unprivileged);
    // This part raises signals without a pause, and tells of any that goes astray.
    let job = Job::ready(&mut scratch.command(&["./fragile", "1000", "1"]));
    let pid = job.child.0.id();
    let is_traced = || Fields::status(pid).unwrap().number("TracerPid") != Some(0);
    for _ in 0..40 {
        let mut record = record(&scratch, &[], &["--source", "ptrace", "-F", "5000", "-p", &job.pid()]);
        let mut front = Running(record.stderr(Stdio::null()).spawn().unwrap());
        let recorder = recorder_of(front.0.id());
        wait_until("the job is held", || (0..1000).any(|_| is_traced()));
        signal(recorder.into(), Signal::SIGKILL);
        front.0.wait().unwrap();
        assert!(!is_traced());
        wait_until("the job runs", || proc::Stat::of(pid).unwrap().state == 'R');
    }
    signal(pid.into(), Signal::SIGKILL);
    assert_eq!(job.finish().1, "");
}

#[test]
fn parked_threads_cost_no_reads_until_they_wake() {
    let program = "import os, threading, time
def woken():
    go.wait()
    while time.thread_time() < 0.5: pass
go = threading.Event()
late = threading.Thread(target=woken)
late.start()
for _ in range(400): threading.Thread(target=time.sleep, args=(60,), daemon=True).start()
time.sleep(3)
def calls(): return int(open(f'/proc/{os.getppid()}/io').read().split()[5])
before, began = calls(), time.monotonic()
while time.monotonic() < began + 2: pass
print((calls() - before) // 2)
go.set()
late.join()";
    let scratch = Scratch::default();
    let recording = scratch.record(&PTRACE, &["python3", "-c", program]);
    // Looking at each in every round would take 40,000 reads a second. The watchdog takes some 3,000 while it
    // checks whether the job hangs.
    assert!(recording.stdout.trim().parse::<u32>().unwrap() < 5000, "{}", recording.stdout);
    let profile = recording.profile();
    let woken = profile.samples.iter().filter(|sample| {
        profile.events[sample.event].kind == EventKind::Cpu
            && profile.walk(sample.stack).any(|frame| profile.function_of(frame).name == "woken")
    });
    let milliseconds = woken.map(|sample| sample.weight).sum::<u64>() / 1_000_000;
    assert!((430..550).contains(&milliseconds), "{milliseconds} ms of 500");
}

#[test]
fn beside_a_debugger_the_timer_stands_in() {
    need!(which("gdb"), "gdb");
    let scratch = scratch(User::Current);
    let program =
        "import time\ndef spin():\n  while time.process_time() < 1: pass\nprint('ready', flush=True)\nspin()";
    let gdb = ["gdb", "-nx", "-q", "-batch", "-iex", "set debuginfod enabled off", "-ex", "run", "--args"];
    let job = [&PTRACE[..], &["-o", "run", "--"], &gdb, &["/usr/bin/python3", "-c", program]].concat();
    let output = succeed(&mut record(&scratch, &[], &job));
    assert!(text(&output.stdout).contains("exited normally"), "{}", text(&output.stdout));
    assert!(text(&output.stderr).contains("as under a debugger"), "{}", text(&output.stderr));
    assert!(scratch.recording("run").profile().functions.values().any(|function| function.name == "spin"));
}

#[test]
fn readers_that_turn_out_late_hand_the_run_to_signals() {
    let scratch = scratch(User::Unprivileged);
    let mut job = Job::ready(&mut record(
        &scratch,
        &[],
        &["-F", "997", "-o", "run", "--", "python3", "record/steps.py", "0", "16"],
    ));
    let recorder = recorder_of(job.child.0.id());
    let is_reader =
        |tid: &u32| proc::Stat::of_thread(*tid).is_some_and(|stat| stat.name.starts_with("reader"));
    std::thread::sleep(Duration::from_millis(100));
    for tid in proc::threads(recorder).into_iter().filter(is_reader) {
        succeed(&mut scratch.command(&["chrt", "--batch", "-p", "0", &tid.to_string()]));
    }
    job.tell(&(4 * std::thread::available_parallelism().unwrap().get().min(16)).to_string());
    assert!(job.finish().0.success());
    let recording = scratch.recording("run");
    let report = recording.report(&[]);
    assert_eq!(report["quality"]["source"], "signal", "{report:#}");
    // Each worker runs on for a while before its first signal, and that time must not be lost.
    let seen = figure(&report, "cpu_seconds") / figure(&report, "os_cpu_seconds");
    assert!((0.95..1.1).contains(&seen), "{:#}", report["quality"]);
    assert!(
        recording.profile().runs[RunId(0)]
            .warnings
            .iter()
            .any(|warning| warning.contains("Signals sampled part"))
    );
}

#[test]
fn a_source_that_is_asked_for_and_refused_is_an_error() {
    let scratch = scratch(User::Unprivileged);
    for (place, source, fix) in [(NO_PERF, "perf", "--cap-add"), (NO_PTRACE, "ptrace", "SYS_PTRACE")] {
        let message = fail(&mut record(&scratch, &place, &["--source", source, "--", "echo", "ran"]));
        assert!(
            message.contains(&format!("cannot use --source {source}")) && message.contains(fix),
            "{message}"
        );
    }
}
