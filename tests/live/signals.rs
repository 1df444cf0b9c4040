//! The source `signal`, for an ordinary user to whom perf events and ptrace are refused.

use std::process::Command;

use feedscope_profile::{EventKind, Frame, FrameKind, Function, Profile, Sample, WalkEnd};
use nix::sys::signal::Signal;

use crate::python::pythons;
use crate::support::{Job, Recording, Scratch, Truth, User, fail, recorder_of, signal, succeed, text};

/// The numbers of perf_event_open and ptrace, each with EPERM.
const CONFINED: [&str; 6] = ["./refuse", "298", "1", "./refuse", "101", "1"];

fn scratch(user: User) -> Scratch {
    let scratch = Scratch::new(user);
    scratch.compile("record/refuse.c", "refuse", &[]);
    scratch
}

/// `feedscope record -o run` at the highest rate of any kernel's tick, below the commands in `place`.
fn record_in(scratch: &Scratch, place: &[&str], job: &[&str]) -> Command {
    let record = ["./feedscope", "record", "-F", "1000", "--overwrite", "-o", "run", "--"];
    scratch.command(&[place, &CONFINED, &record, job].concat())
}

#[track_caller]
fn record<'a>(scratch: &'a Scratch, place: &[&str], job: &[&str]) -> Recording<'a> {
    let output = succeed(&mut record_in(scratch, place, job));
    Recording { summary: text(&output.stderr), stdout: text(&output.stdout), ..scratch.recording("run") }
}

fn cpu_samples(profile: &Profile) -> impl Iterator<Item = &Sample> {
    profile.samples.iter().filter(|sample| profile.events[sample.event].kind == EventKind::Cpu)
}

fn has(profile: &Profile, sample: &Sample, name: &str) -> bool {
    profile.walk(sample.stack).any(|frame| profile.function_of(frame).name.ends_with(name))
}

/// The CPU seconds of the whole stacks that pass through `function`.
fn seconds_in(profile: &Profile, function: &str) -> f64 {
    let inside =
        cpu_samples(profile).filter(|sample| sample.end == WalkEnd::Root && has(profile, sample, function));
    inside.map(|sample| sample.weight as f64 / 1e9).sum()
}

mod exact {
    use super::*;

    #[test]
    fn shares_and_kernel_time_of_eight_workers_however_they_start() {
        let scratch = scratch(User::Unprivileged);
        let each = "for method in fork spawn forkserver; do python3 record/steps.py 4 8 $method; done; times";
        let recording = record(&scratch, &[], &["sh", "-c", each]);
        let report = recording.report(&["--from", "0"]);
        let figure = |key: &str| report["quality"][key].as_f64().unwrap();
        assert_eq!(report["quality"]["source"], "signal");
        assert!(figure("complete_stacks") > 0.98 && figure("verified_python") > 0.9, "{}", recording.summary);
        // A kernel that ticks 250 times a second gives 3,000 samples, and each share a standard error of 0.8 points.
        Truth::take(&scratch).assert_within(4.0, &report);

        let seconds =
            |time: &str| time.trim_start_matches("0m").trim_end_matches('s').parse::<f64>().unwrap();
        let [user, system] =
            *recording.stdout.split_whitespace().map(seconds).collect::<Vec<_>>().last_chunk().unwrap();
        // Not the report's kind `kernel`, which leaves out the kernel's time in allocating.
        let profile = recording.profile();
        let in_kernel = cpu_samples(&profile).filter(|sample| has(&profile, sample, Function::KERNEL));
        let seen = in_kernel.map(|sample| sample.weight as f64 / 1e9).sum::<f64>() / figure("cpu_seconds");
        println!("kernel: {seen:.3} seen, {:.3} by the system", system / (user + system));
        assert!((seen - system / (user + system)).abs() < 0.05);
    }

    #[test]
    fn a_step_that_follows_a_wait_gets_its_share() {
        let scratch = scratch(User::Unprivileged);
        let recording = record(&scratch, &[], &["python3", "signals/after_a_wait.py", "12"]);
        let truth: serde_json::Value = serde_json::from_str(&recording.stdout).unwrap();
        let (profile, steps) = (recording.profile(), ["first", "second"]);
        let [seen, real] =
            [steps.map(|step| seconds_in(&profile, step)), steps.map(|step| truth[step].as_f64().unwrap())];
        // At 250 ticks a second the standard error is 1.1 points. A timer on the exact CPU clock is 20 points low.
        let share = |[first, second]: [f64; 2]| first / (first + second);
        assert!((share(seen) - share(real)).abs() < 0.07, "{seen:?} seen, {real:?} true");
        assert!((seen.iter().sum::<f64>() / real.iter().sum::<f64>() - 1.0).abs() < 0.1, "{seen:?} {real:?}");
    }

    #[test]
    fn python_frames_are_of_the_same_instant_as_the_native_stack() {
        let scratch = scratch(User::Current);
        for python in pythons() {
            let profile = record(&scratch, &[], &[&python, "signals/instants.py", "1"]).profile();
            let (mut right, mut wrong, mut deep) = (0, Vec::new(), 0);
            let mut twins = [0; 3];
            for sample in cpu_samples(&profile).filter(|sample| has(&profile, sample, "work")) {
                let is_python = |frame: &&Frame| profile.functions[frame.function].kind == FrameKind::Python;
                let frames: Vec<_> =
                    profile.walk(sample.stack).map(|id| &profile.frames[id]).filter(is_python).collect();
                let class = frames[0].receiver.map_or("", |class| &profile.classes[class].name);
                let name = format!("{class} {}", profile.functions[frames[0].function].name).to_lowercase();
                deep += usize::from(frames.len() > 700);
                if class == "Twin" {
                    twins[frames[0].position.map_or(2, usize::from)] += 1;
                }
                match (has(&profile, sample, "deflate"), name.contains("deflate")) {
                    (true, true) => right += 1,
                    (true, false) => wrong.push(name),
                    _ => {}
                }
            }
            println!("{python}: {right} right, {wrong:?} wrong, {deep} deep, twins {twins:?}");
            assert!(right > 5 && wrong.is_empty() && deep > 10, "{python}");
            assert!(twins[0].min(twins[1]) > 0 && 4 * twins[2] < twins[0] + twins[1], "{python}");
        }
    }

    #[test]
    fn mkl_has_whole_stacks_and_libgomps_threads_are_under_their_caller() {
        let (python, scratch) = (torch!(), scratch(User::Unprivileged));
        let recording = record(&scratch, &[], &[&python, "attribution/pools.py", "openmp"]);
        let profile = recording.profile();
        let in_mkl = |sample: &&Sample| {
            profile.walk(sample.stack).any(|id| profile.function_of(id).name.starts_with("mkl_"))
        };
        let ends: Vec<_> = cpu_samples(&profile).filter(in_mkl).map(|sample| sample.end).collect();
        let broken = ends.iter().filter(|&&end| end != WalkEnd::Root).count();
        assert!(ends.len() > 20 && 100 * broken <= ends.len(), "{broken} of {}", ends.len());
        if std::thread::available_parallelism().unwrap().get() < 2 {
            return crate::support::skip_for_hardware("two cores");
        }
        let report = recording.report(&["--thread", "libgomp"]);
        let (right, wrong) = (Truth::seconds(&report, "Parallel"), Truth::seconds(&report, "Serial"));
        assert!(right > 0.05 && wrong <= 0.1 * right, "{:#}", report["rows"]);
        assert!(profile.threads.values().any(|thread| thread.creator.is_some()));
    }

    #[test]
    fn the_waits_of_threads_that_take_turns_at_looks_are_recorded() {
        let program = "import threading, time
def napper():
    while time.monotonic() < end: time.sleep(0.002)
    stuck()
def stuck(): time.sleep(1.5)
end = time.monotonic() + 1.5
for _ in range(20): threading.Thread(target=napper).start()";
        let scratch = scratch(User::Unprivileged);
        let profile = record(&scratch, &[], &["python3", "-c", program]).profile();
        let waits = |function: &'static str| {
            let is_wait = |sample: &&Sample| profile.events[sample.event].kind != EventKind::Cpu;
            let inside = |sample: &&Sample| has(&profile, sample, function);
            profile
                .samples
                .iter()
                .filter(is_wait)
                .filter(inside)
                .map(|sample| sample.weight as f64 / 1e9)
                .sum::<f64>()
        };
        let (all, stuck) = (waits("napper"), waits("stuck"));
        assert!(
            (45.0..66.0).contains(&all) && (20.0..36.0).contains(&stuck),
            "{all} of 60 s, {stuck} of 30 s"
        );
    }
}

mod harmless {
    use super::*;

    fn awkward(scratch: &Scratch, name: &str, flags: &[&str]) {
        scratch.compile("signals/awkward.c", name, &[&["-pthread", "-O1", "-Wl,-z,now"], flags].concat());
    }

    #[test]
    fn no_call_comes_back_short_or_interrupted() {
        let scratch = scratch(User::Unprivileged);
        scratch.compile("signals/calls.c", "calls", &["-pthread"]);
        let recording = record(&scratch, &[], &["./calls", "0.3"]);
        assert!(recording.stdout.contains("spoilt: 0 of"), "{}", recording.stdout);
        assert!(seconds_in(&recording.profile(), "main") > 0.0, "{}", recording.summary);
        let control = text(&succeed(&mut scratch.command(&["./calls", "0.05", "wall"])).stdout);
        assert!(!control.contains("spoilt: 0 of"), "the job does not notice signals: {control}");
    }

    #[test]
    fn an_awkward_job_is_sampled_or_else_left_alone_and_named() {
        let scratch = scratch(User::Unprivileged);
        awkward(&scratch, "awkward", &[]);
        for (case, why) in [
            ("own_handler", Some("uses SIGURG itself")),
            ("small_signal_stack", None),
            ("blocked", Some("blocks SIGURG")),
            ("sandbox", Some("sandbox")),
            ("tiny_stack", None),
            ("coroutine", None),
            ("many_threads", None),
            ("executes", None),
        ] {
            let recording = record(&scratch, &[], &["./awkward", case]);
            assert_eq!(recording.stdout, "fine\n", "{case}");
            assert!(why.is_none_or(|why| recording.summary.contains(why)), "{case}: {}", recording.summary);
            assert_eq!(
                recording.summary.contains("no native stacks"),
                why.is_some(),
                "{case}: {}",
                recording.summary
            );
            let profile = recording.profile();
            let is_walked = |sample: &&Sample| has(&profile, sample, "burn");
            let mut threads: Vec<_> =
                cpu_samples(&profile).filter(is_walked).map(|sample| sample.thread.0).collect();
            threads.sort_unstable();
            threads.dedup();
            let expected = [("tiny_stack", 1), ("small_signal_stack", 1), ("coroutine", 1), ("executes", 8)];
            assert!(
                expected.iter().all(|&(name, count)| name != case || threads.len() >= count),
                "{case}: {threads:?}"
            );
        }
    }

    #[test]
    fn static_and_sanitized_programs_run_as_they_would() {
        let scratch = scratch(User::Unprivileged);
        awkward(&scratch, "static", &["-static"]);
        awkward(&scratch, "sanitized", &["-fsanitize=address"]);
        for job in [&["./static", "work"][..], &["sh", "-c", "./static work; ./static work"]] {
            let summary = record(&scratch, &[], job).summary;
            assert!(
                summary.contains("\"static\" has no native stacks") && summary.contains("statically"),
                "{summary}"
            );
        }
        // Its search for leaks needs ptrace.
        record(&scratch, &[], &["env", "ASAN_OPTIONS=detect_leaks=0", "./sanitized", "work"]);
    }

    #[test]
    fn the_job_finds_its_own_environment_and_signal_actions() {
        let scratch = scratch(User::Unprivileged);
        let look = "import os, signal, subprocess
print(signal.getsignal(signal.SIGURG), signal.pthread_sigmask(signal.SIG_BLOCK, []), os.environ.get('LD_PRELOAD'))
print(subprocess.run(['python3', '-c', 'raise KeyboardInterrupt'], capture_output=True).returncode)
print(subprocess.run('env | grep PRELOAD; grep -E \"^Sig(Blk|Ign)\" /proc/self/status', shell=True, capture_output=True))";
        let ignoring = ["sh", "-c", "trap '' URG; exec \"$@\"", "sh"];
        for place in [&["env"][..], &["env", "LD_PRELOAD="], &["env", "LD_PRELOAD=libm.so.6"], &ignoring] {
            let job = ["python3", "-c", look];
            let plain = text(&succeed(&mut scratch.command(&[place, &job].concat())).stdout);
            assert_eq!(record(&scratch, place, &job).stdout, plain, "{place:?}");
        }
    }

    #[test]
    fn a_job_that_outlives_a_killed_recorder_runs_on_in_silence() {
        let scratch = scratch(User::Unprivileged);
        awkward(&scratch, "awkward", &[]);
        let job = "exec 2>&1; echo ready; read line; ./awkward executes; ./awkward many_threads; i=0; \
                   while [ $i -lt 300000 ]; do i=$((i+1)); done; echo done";
        let mut job = Job::ready(&mut record_in(&scratch, &[], &["sh", "-c", job]));
        let recorder = recorder_of(job.child.0.id());
        signal(recorder.into(), Signal::SIGKILL);
        crate::support::wait_until("it has gone", || !feedscope_sampler::proc::is_alive(recorder));
        job.tell("");
        assert_eq!(job.finish().1, "fine\nfine\ndone\n");
    }

    #[test]
    fn a_program_that_could_not_open_the_library_is_not_given_it() {
        need!(crate::support::is_root().then_some(()), "root");
        let job = "exec 2>&1; setpriv --reuid=65534 echo user; setpriv --bounding-set=-all echo bounded; \
                   unshare --user echo mapped; unshare --pid --fork --mount-proc echo inner";
        let scratch = Scratch::default();
        let plain = text(&scratch.command(&["sh", "-c", job]).output().unwrap().stdout);
        let output =
            scratch.feedscope(&["record", "--source", "signal", "--", "sh", "-c", job]).output().unwrap();
        assert_eq!(text(&output.stdout), plain);
    }

    #[test]
    fn rust_extensions_are_sampled_and_go_extensions_are_left_their_signal() {
        let go = need!(crate::support::which("go"), "go");
        let scratch = scratch(User::Current);
        let build =
            [go.to_str().unwrap(), "build", "-buildmode=c-shared", "-o", "go.so", "signals/extension.go"];
        succeed(scratch.command(&build).env("GOPROXY", "off").env("GOTOOLCHAIN", "local"));
        succeed(&mut scratch.command(&[
            "rustc",
            "--crate-type=cdylib",
            "-o",
            "rust.so",
            "signals/extension.rs",
        ]));
        let job = "import ctypes; print([ctypes.CDLL(f'./{name}.so').work(800) for name in ('rust', 'go')])";
        let recording = record(&scratch, &[], &["python3", "-c", job]);
        assert_eq!(recording.stdout, "[800, 800]\n");
        assert!(seconds_in(&recording.profile(), "spin_in_rust") > 0.0, "{}", recording.summary);
        assert!(recording.summary.contains("uses SIGURG itself"), "{}", recording.summary);
    }

    #[test]
    fn a_debugger_stops_only_where_it_was_asked_to() {
        need!(crate::support::which("gdb"), "gdb");
        let scratch = Scratch::default();
        awkward(&scratch, "awkward", &["-g"]);
        let gdb = ["gdb", "-nx", "-q", "-batch", "-iex", "set debuginfod enabled off"];
        let script = ["-ex", "break burn", "-ex", "run", "-ex", "continue", "--args", "./awkward", "work"];
        let recording = scratch.record(&["--source", "signal"], &[&gdb[..], &script].concat());
        let said = &recording.stdout;
        assert!(said.contains("Breakpoint 1, burn") && said.contains("exited normally"), "{said}");
        assert!(!said.contains("SIGURG") && seconds_in(&recording.profile(), "burn") > 0.0, "{said}");
    }

    #[test]
    fn a_filter_on_process_vm_readv_costs_no_frames() {
        let scratch = scratch(User::Unprivileged);
        let recording =
            record(&scratch, &["./refuse", "310", "1"], &["python3", "record/steps.py", "1", "1"]);
        assert!(seconds_in(&recording.profile(), "__call__") > 0.2, "{}", recording.summary);
    }

    #[test]
    fn an_old_kernel_and_a_running_job_get_the_timer_and_are_told_why() {
        let (scratch, old) = (scratch(User::Unprivileged), ["setarch", "x86_64", "--uname-2.6"]);
        let recording = record(&scratch, &old, &["python3", "record/steps.py", "0.3", "1"]);
        assert!(recording.summary.contains("before Linux 5.10"), "{}", recording.summary);
        assert_eq!(recording.report(&[])["quality"]["source"], "timer");
        let asked = ["./feedscope", "record", "--source", "signal"];
        let message = fail(&mut scratch.command(&[&old[..], &asked, &["--", "true"]].concat()));
        assert!(message.contains("cannot use --source signal") && message.contains("5.10"), "{message}");
        let job = Job::ready(&mut scratch.command(&["sh", "-c", "echo ready; read line"]));
        let message = fail(&mut scratch.command(&[&asked[..], &["-p", &job.pid()]].concat()));
        assert!(message.contains("feedscope record -- COMMAND"), "{message}");
    }
}
