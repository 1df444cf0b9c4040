//! Every thread and descendant is sampled, and none twice.

use feedscope_profile::{EventKind, RunId};

use crate::support::{Job, Recording, Scratch, Truth, User, skip_for_hardware, succeed};

/// Asserts that the function `burn` has `seconds` of CPU time, within 15%.
#[track_caller]
fn assert_burnt(recording: &Recording, seconds: f64) {
    let stacks = recording.folded(&["--view", "native"]);
    let seen: f64 =
        stacks.iter().filter(|(frames, _)| frames.iter().any(|f| f == "burn")).map(|(_, ns)| ns / 1e9).sum();
    assert!((seen / seconds - 1.0).abs() < 0.15, "{seen} s seen of {seconds}\n{}", recording.summary);
}

fn with_busy(user: User) -> Scratch {
    let scratch = Scratch::new(user);
    scratch.compile("record/busy.c", "busy", &["-pthread"]);
    scratch
}

#[test]
fn shells_execs_and_programs_without_python_are_followed() {
    let scratch = with_busy(User::Unprivileged);
    let script = "./busy 0.5 & python3 -c \"import os; os.execv('./busy', ['./busy', '0.5'])\"; wait";
    let recording = scratch.record(&["-F", "499"], &["bash", "-c", script]);
    assert_burnt(&recording, 1.0);
    let profile = recording.profile();
    assert_eq!(profile.processes.values().filter(|process| process.command == ["./busy", "0.5"]).count(), 2);
    assert!(recording.dir().join("flame.svg").exists());
}

#[test]
fn a_child_that_outlives_its_launcher_is_followed_but_an_idle_one_is_not_waited_for() {
    let scratch = with_busy(User::Current);
    assert_burnt(&scratch.record(&["-F", "499"], &["sh", "-c", "./busy 1 &"]), 1.0);
    let recording = scratch.record(&[], &["sh", "-c", "sleep 600 >/dev/null 2>&1 & echo $!"]);
    succeed(&mut scratch.command(&["sh", "-c", &format!("kill {}", recording.stdout)]));
}

#[test]
fn delay_and_duration_choose_a_window_and_the_job_runs_on() {
    let scratch = with_busy(User::Current);
    let script = "cksum busy >/dev/null; sleep 3.5; ./busy 0.5; sleep 8; ./busy 0.5";
    let recording = scratch.record(&["-F", "499", "--delay", "2.5", "-d", "7"], &["sh", "-c", script]);
    assert_eq!(recording.stdout, "done\ndone\n");
    assert_burnt(&recording, 0.5);
    let profile = recording.profile();
    assert!(profile.processes.values().all(|process| process.command[0] != "cksum"));
    assert!((7.0..8.5).contains(&(profile.runs[RunId(0)].end as f64 / 1e9)));
}

#[test]
fn six_hundred_threads_attach_under_a_limit_of_1024_descriptors() {
    let scratch = with_busy(User::Unprivileged);
    let job = Job::ready(&mut scratch.command(&["./busy", "0", "600", "4"]));
    let mut record =
        scratch.command(&["sh", "-c", "ulimit -n 1024; exec ./feedscope record -F 499 \"$@\"", "sh"]);
    let recording = job.finish_under(&scratch, &mut record, "run", "1");
    assert_burnt(&recording, 1.0);
    let profile = recording.profile();
    assert_eq!((profile.threads.len(), &profile.runs[RunId(0)].warnings), (605, &Vec::new()));
}

#[test]
fn threads_born_during_an_attach_are_counted_once() {
    let scratch = with_busy(User::Current);
    // The parked threads slow the attach, so that some new thread both inherits an event and is listed.
    let mut job = Job::ready(&mut scratch.command(&["./busy", "0", "400", "20000"]));
    job.tell("1000");
    for _ in 0..5 {
        let profile = scratch.record(&["-F", "999", "-d", "0.3", "-p", &job.pid()], &[]).profile();
        let mut threads = profile.threads.map(|_| Vec::new());
        let samples =
            profile.samples.iter().filter(|sample| profile.events[sample.event].kind == EventKind::Cpu);
        samples.for_each(|sample| threads[sample.thread].push(sample));
        assert!(threads.values().any(|samples| samples.len() >= 10), "no thread was sampled");
        // Each burns 50 ms by its own clock, which stops while the host has the CPU. Perf's goes on, so a thread is
        // held to the time between its samples.
        for samples in threads.values() {
            let [first, later @ ..] = &samples[..] else { continue };
            let cpu = later.iter().map(|sample| sample.weight).sum::<u64>() / 1_000_000;
            let wall = later.last().map_or(0, |last| last.time - first.time) / 1_000_000;
            assert!(cpu <= wall + 5, "a thread has {cpu} ms of CPU in {wall} ms");
        }
    }
}

#[test]
fn a_reused_pid_is_a_new_process() {
    let scratch = with_busy(User::Current);
    let script =
        "for program in './busy 0.3' 'sleep 0.3'; do echo 500 >/proc/sys/kernel/ns_last_pid; $program; done";
    // The counter that is set is that of the test's own pid namespace.
    let inside = ["unshare", "--map-root-user", "--pid", "--fork", "--mount-proc"];
    need!(
        scratch.command(&inside).arg("true").status().ok().filter(|status| status.success()),
        "user namespaces"
    );
    succeed(scratch.command(&inside).args([
        "./feedscope",
        "record",
        "-F",
        "499",
        "-o",
        "run",
        "--",
        "sh",
        "-c",
        script,
    ]));
    let recording = scratch.recording("run");
    assert_burnt(&recording, 0.3);
    let profile = recording.profile();
    let commands: Vec<_> =
        profile.processes.values().filter(|p| p.pid == 501).map(|p| p.command[0].as_str()).collect();
    assert_eq!(commands, ["./busy", "sleep"]);
}

#[test]
fn a_narrow_affinity_is_recorded_and_a_job_that_widens_it_is_followed() {
    let scratch = with_busy(User::Unprivileged);
    let cpus = feedscope_sampler::sched::affinity(0).unwrap();
    if cpus.len() < 2 {
        return skip_for_hardware("two cores");
    }
    let [first, last] = [cpus[0], cpus[cpus.len() - 1]].map(|cpu| cpu.to_string());
    let record = ["taskset", "-c", &first, "./feedscope", "record", "-F", "499", "-o", "run", "--"];
    succeed(scratch.command(&record).args(["taskset", "-c", &last, "./busy", "1"]));
    let recording = scratch.recording("run");
    assert_burnt(&recording, 1.0);
    assert!(recording.profile().processes.values().all(|process| process.facts["affinity"] == "1"));
}

#[test]
fn a_job_behind_uv_run_gets_its_python_frames() {
    let (python, scratch) = (torch!(), Scratch::default());
    let uv = [&python, "-m", "uv", "run", "--offline", "--no-project", "--no-cache", "--python", &python];
    let recording = scratch.record(&[], &[&uv[..], &["record/steps.py", "2"]].concat());
    assert!(Truth::seconds(&recording.report(&[]), "Heavy") > 0.1, "{}", recording.summary);
}

#[test]
fn an_exec_by_another_thread_leaves_no_thread_behind() {
    let scratch = with_busy(User::Current);
    let program =
        "import os, threading; threading.Thread(target=os.execv, args=('./busy', ['busy', '0.5'])).start()";
    let recording = scratch.record(&["-F", "499"], &["python3", "-c", program]);
    assert_burnt(&recording, 0.5);
    assert!(recording.profile().threads.values().all(|thread| thread.end.is_some()));
}

#[test]
fn a_process_whose_main_thread_has_exited_has_whole_stacks() {
    let scratch = Scratch::new(User::Unprivileged);
    let program = scratch.compile("record/headless.c", "headless", &["-pthread"]);
    let job = Job::ready(&mut scratch.command(&[&program]));
    for source in ["perf", "ptrace"] {
        let recording = scratch.record(&["-p", &job.pid(), "-d", "1", "--source", source], &[]);
        let report = recording.report(&["--by", "function"]);
        assert!(report["quality"]["complete_stacks"].as_f64() > Some(0.95), "{source}: {report:#}");
        assert_eq!(report["rows"][0]["name"], "lone_worker");
    }
}
