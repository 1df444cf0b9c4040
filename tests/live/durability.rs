//! A recording outlasts a killed recorder and a full disk, and so does the job.

use std::time::{Duration, SystemTime};

use feedscope_profile::RunId;
use nix::sys::signal::Signal;

use crate::support::{Job, Scratch, recorder_of, signal, succeed, text, wait_until};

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

#[test]
fn a_full_disk_stops_the_recording_keeps_it_and_leaves_the_job_alone() {
    let scratch = Scratch::default();
    let inside = ["unshare", "--map-root-user", "--mount"];
    need!(
        scratch.command(&inside).arg("true").status().ok().filter(|status| status.success()),
        "user namespaces"
    );
    let job = "python3 record/steps.py 2; sleep 1.5; cat /dev/zero >small/filler 2>&-; python3 record/steps.py 5; echo survived";
    let script = "mkdir small; mount -t tmpfs -o size=1m none small; ./feedscope record -F 999 -o small/run -- sh -c \"$0\" && cp -r small/run .";
    let output = succeed(scratch.command(&inside).args(["sh", "-c", script, job]));
    assert_eq!(text(&output.stdout), "survived\n");
    let message = text(&output.stderr);
    assert!(message.contains("No space left") && message.contains("is kept"), "{message}");
    assert!(scratch.recording("run").report(&[])["quality"]["samples"].as_u64().unwrap() > 1500);
}
