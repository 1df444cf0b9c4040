//! A recording outlasts a killed recorder and a full disk, and so does the job.

use std::process::ExitStatus;
use std::time::{Duration, SystemTime};

use feedscope_profile::RunId;
use nix::sys::signal::Signal;

use crate::support::{Job, Scratch, User, fail, recorder_of, signal, succeed, text, wait_until};

/// Starts a busy job under `record`, and returns it with the recorder's and the job's pids.
fn recording_job(scratch: &Scratch) -> (Job, u32, u32) {
    let job =
        Job::ready(scratch.feedscope(&["record", "-o", "run", "--"]).args(["python3", "record/signals.py"]));
    let recorder = recorder_of(job.child.0.id());
    (job, recorder, feedscope_sampler::proc::descendants(recorder)[0].0)
}

#[test]
fn a_killed_recorder_loses_at_most_two_seconds_and_the_status_still_passes_through() {
    let scratch = Scratch::default();
    let (job, recorder, _) = recording_job(&scratch);
    std::thread::sleep(Duration::from_millis(3700));
    signal(recorder.into(), Signal::SIGKILL);
    let killed = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos() as u64;
    signal(job.child.0.id().into(), Signal::SIGTERM);
    let (status, output) = job.finish();
    assert_eq!((status.code(), output.as_str()), (Some(5), "got SIGTERM\n"));

    let recording = scratch.recording("run");
    let profile = recording.profile();
    let last = profile.origin_unix_ns + profile.samples.iter().map(|sample| sample.time).max().unwrap();
    assert!(killed.saturating_sub(last) <= 2_000_000_000, "{} ms were lost", (killed - last) / 1_000_000);
    assert!(recording.report(&[])["quality"]["warnings"].to_string().contains("not closed"));
}

#[test]
fn killing_the_process_that_the_user_started_closes_the_recording_and_spares_the_job() {
    let scratch = Scratch::default();
    let (job, _, python) = recording_job(&scratch);
    signal(job.child.0.id().into(), Signal::SIGKILL);
    wait_until("the graph is written", || scratch.path("run/flame.svg").exists());
    signal(python.into(), Signal::SIGUSR1);
    assert_eq!(job.finish().1, "got SIGUSR1\n");
    assert!(scratch.recording("run").profile().runs[RunId(0)].finished);
}

const IN_NAMESPACE: [&str; 3] = ["unshare", "--map-root-user", "--mount"];
const FILL: &str = "cat /dev/zero >small/filler 2>&-";

fn has_namespaces(scratch: &Scratch) -> Option<ExitStatus> {
    scratch.command(&IN_NAMESPACE).arg("true").status().ok().filter(|status| status.success())
}

/// Records the shell script `job` onto a file system of 1 MB that only it can see, and copies the recording to
/// `run`. Returns what `record` said. Temporary files go to `temporary`.
fn record_on_small_disk(scratch: &Scratch, temporary: &str, options: &str, job: &str) -> String {
    let script = format!(
        "mkdir small; mount -t tmpfs -o size=1m none small; \
         TMPDIR={temporary} ./feedscope record -F 2000 {options} -o small/run -- sh -c \"$0; echo survived\" && cp -r small/run ."
    );
    let output = succeed(scratch.command(&IN_NAMESPACE).args(["sh", "-c", &script, job]));
    assert_eq!(text(&output.stdout), "survived\n");
    let said = text(&output.stderr).split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(!said.contains("still being recorded"), "{said}");
    said
}

#[test]
fn a_disk_that_is_full_for_a_while_costs_no_sample_or_a_gap_that_is_told() {
    let job = format!("python3 record/steps.py 6 1 & sleep 0.5; {FILL}; sleep 4; rm small/filler; wait");
    for (options, has_gap) in [("", false), ("--backlog 1", true)] {
        let scratch = Scratch::new(User::Unprivileged);
        need!(has_namespaces(&scratch), "user namespaces");
        let said = record_on_small_disk(&scratch, ".", options, &job);
        assert!(said.contains(if has_gap { "are missing" } else { "none was lost" }), "{said}");
        let recording = scratch.recording("run");
        let quality = &recording.report(&[])["quality"];
        let [full, seen, used] =
            ["disk_full_seconds", "cpu_seconds", "os_cpu_seconds"].map(|key| quality[key].as_f64().unwrap());
        assert!((1.5..5.5).contains(&full) && quality["broken"] == has_gap, "{quality:#}");
        assert!(quality["gaps"][0].is_object() == has_gap && (seen > 0.9 * used) != has_gap, "{quality:#}");
        let profile = recording.profile();
        let run = &profile.runs[RunId(0)];
        assert!(run.finished && recording.dir().join("flame.svg").exists());
        assert!(run.gaps().iter().all(|gap| profile.samples.iter().any(|sample| sample.time > gap.end)));
    }
}

#[test]
fn a_disk_that_stays_full_has_the_recording_saved_elsewhere_if_there_is_room() {
    let job = format!("python3 record/steps.py 2.5 1; {FILL}; python3 record/steps.py 2");
    for (temporary, fate) in [(".", "All of it is saved in"), ("small", "until then is kept")] {
        let scratch = Scratch::new(User::Unprivileged);
        need!(has_namespaces(&scratch), "user namespaces");
        let said = record_on_small_disk(&scratch, temporary, "", &job);
        assert!(said.contains("No space left") && said.contains(fate), "{said}");
        assert_eq!(scratch.recording("run").report(&[])["quality"]["broken"], true);
        if let Some(spare) = said.split(' ').find(|word| word.starts_with("./feedscope-saved")) {
            let quality = &scratch.recording(spare).report(&[])["quality"];
            assert!(quality["broken"] == false && quality["cpu_seconds"].as_f64() > Some(4.0), "{quality:#}");
        }
    }
}

#[test]
fn a_recording_in_progress_can_be_read_but_not_overwritten() {
    let scratch = Scratch::default();
    let (job, _, python) = recording_job(&scratch);
    let message = fail(&mut scratch.feedscope(&["record", "--overwrite", "-o", "run", "--", "true"]));
    assert!(message.contains("still writing"), "{message}");
    let recording = scratch.recording("run");
    wait_until("samples are written", || recording.profile().samples.len() > 20);
    assert!(recording.read("report", &[]).contains("is still being recorded"));
    signal(python.into(), Signal::SIGTERM);
    job.finish();
    assert!(recording.read("report", &[]).contains("signals.py"));
    succeed(&mut scratch.feedscope(&["record", "--overwrite", "-o", "run", "--", "true"]));
}

#[test]
fn a_recording_outlives_its_directory() {
    let scratch = Scratch::default();
    for (name, deed, place) in
        [("a", "rm -r a", "a"), ("b", "mv b c", "c"), ("d", "rm -r d; touch d", "feedscope-1")]
    {
        let job = format!("python3 record/steps.py 0.5; {deed}; python3 record/steps.py 0.5");
        let message =
            text(&succeed(&mut scratch.feedscope(&["record", "-o", name, "--", "sh", "-c", &job])).stderr);
        assert!(
            message.contains("is saved in") && message.contains(&format!("{place}/flame.svg")),
            "{message}"
        );
        let profile = scratch.recording(place).profile();
        assert!(profile.runs[RunId(0)].finished && profile.samples.len() > 50);
    }
}

#[test]
fn a_limit_on_file_size_is_named_as_the_cause() {
    let scratch = Scratch::default();
    let line = "ulimit -f 1; ./feedscope record -o run -- python3 -c 'for _ in range(30_000_000): pass'";
    let message = text(&succeed(&mut scratch.command(&["bash", "-c", line])).stderr);
    let later = fail(&mut scratch.feedscope(&["report", "run"]));
    assert!(message.contains("ulimit -f") && later.contains("cut off"), "{message}{later}");
    assert!(!message.contains("still being recorded"), "{message}");
    assert!(!(message + &later).contains("too little CPU"));
}

#[test]
fn a_killed_recorder_leaves_no_probe_for_good() {
    let scratch = Scratch::default();
    let job = ["record", "--", "sh", "-c", "echo $PYTHONPATH >module; echo ready; read line"];
    for kills_front in [false, true] {
        let mut job = Job::ready(&mut scratch.feedscope(&job));
        let module = std::fs::read_to_string(scratch.path("module")).unwrap();
        let module = std::path::Path::new(module.split(':').next().unwrap());
        let recorder = recorder_of(job.child.0.id());
        signal(recorder.into(), Signal::SIGKILL);
        if kills_front {
            signal(job.child.0.id().into(), Signal::SIGKILL);
        }
        job.tell("");
        job.finish();
        wait_until("the directory has gone", || {
            if kills_front {
                scratch.record(&[], &["true"]);
            }
            !module.exists()
        });
    }
}
