//! Loading NVML and polling it, whatever it does.

use std::path::Path;
use std::process::Stdio;

use feedscope_profile::{GpuId, Profile, RunId, recording};
use serde_json::Value;

use super::{NEEDED, feedscope, machine};
use crate::support::{Job, Running, Scratch, skip_for_hardware, text, wait_until};

fn seconds_known(profile: &Profile) -> f64 {
    profile.gpu_activity.iter().map(|it| (it.end - it.start) as f64 / 1e9).sum()
}

fn notes(profile: &Profile) -> Vec<&String> {
    let warnings = profile.runs[RunId(0)].warnings.iter();
    warnings.filter(|it| ["GPU", "MIG", "NVIDIA"].iter().any(|word| it.contains(word))).collect()
}

/// Waits until the growing recording `name` passes `test`, and returns it.
fn wait_for(scratch: &Scratch, name: &str, test: impl Fn(&Profile) -> bool) -> Profile {
    let mut found = None;
    wait_until(&format!("the recording {name} has shown that"), || {
        std::thread::sleep(std::time::Duration::from_millis(100));
        found = recording::open(&scratch.path(name)).ok().filter(&test);
        found.is_some()
    });
    found.unwrap()
}

/// A process with the name of an MPS server, which the driver lists as that.
fn mps_server(scratch: &Scratch) -> Running {
    std::os::unix::fs::symlink("/bin/bash", scratch.path("nvidia-cuda-mps-server")).unwrap();
    let server = scratch.command(&["./nvidia-cuda-mps-server"]).stdin(Stdio::piped()).spawn().unwrap();
    std::fs::write(scratch.path("server"), server.id().to_string()).unwrap();
    Running(server)
}

/// Records a job that keeps the second GPU 40% busy until there is the `note`, if any, and `seconds` of activity.
fn record(scratch: &Scratch, driver: &str, note: Option<&str>, seconds: f64) -> Profile {
    let _server = driver.contains("mps").then(|| mps_server(scratch));
    let mut command =
        feedscope(scratch, driver, &["record", "-o", driver, "--", "python3", "gpu/cuda.py", "1"]);
    let mut job = Job::ready(&mut command);
    wait_for(scratch, driver, |profile| {
        seconds_known(profile) >= seconds
            && note.is_none_or(|note| notes(profile).iter().any(|it| it.contains(note)))
    });
    job.tell("");
    assert!(job.finish().0.success(), "{driver}");
    let profile = scratch.recording(driver).profile();
    assert!(profile.runs[RunId(0)].finished, "{driver}");
    assert_eq!(notes(&profile).len(), usize::from(note.is_some()), "{driver}: {:?}", notes(&profile));
    profile
}

/// Runs each case on a machine of its own, all at once, since they mostly sleep.
fn side_by_side<T: Sync>(cases: &[T], run: impl Fn(&Scratch, &T) + Sync) {
    let machines = need!(cases.iter().map(|_| machine()).collect::<Option<Vec<_>>>(), "{NEEDED}");
    std::thread::scope(|scope| {
        for (scratch, case) in machines.iter().zip(cases) {
            scope.spawn(|| run(scratch, case));
        }
    });
}

#[test]
fn each_of_the_drivers_figures_gives_the_activity_of_the_gpu_in_use() {
    let cases = [
        ("new", None),
        ("no-gpm", None),
        ("no-gpm,no-history,container", Some("is a guess")),
        ("stranger,535", Some("Another program")),
        ("mps", None),
        ("mps,container", Some("is a guess")),
        ("mps,stranger", Some("Another program")),
        ("mig", None),
    ];
    side_by_side(&cases, |scratch, &(driver, note)| {
        let profile = record(scratch, driver, note, 4.0);
        let gpu = &profile.gpus[GpuId(0)];
        assert_eq!(
            (profile.gpus.len(), &*gpu.uuid, &*gpu.name),
            (1, if driver == "mig" { "MIG-10c0ffee" } else { "GPU-10c0ffee" }, "Pretend 100"),
            "{driver}"
        );
        assert_eq!((gpu.processes.len(), gpu.shared), (1, driver.contains("stranger")), "{driver}");
        let busy: f64 =
            profile.gpu_activity.iter().map(|it| f64::from(it.busy) * (it.end - it.start) as f64 / 1e9).sum();
        let share = busy / seconds_known(&profile);
        assert!((share - 0.4).abs() < 0.05, "{driver}: {share}");
    });
}

#[test]
fn ranks_with_a_recorder_each_know_their_peers_from_other_programs() {
    let scratch = need!(machine(), "{NEEDED}");
    let task = |mut command: std::process::Command, step: &str, rank: &str| {
        Job::ready(command.envs([("SLURM_JOB_ID", "7"), ("SLURM_STEP_ID", step), ("SLURM_PROCID", rank)]))
    };
    // The second leaves an idle context on the first one's GPU.
    let ranks = [("0", &["0"][..]), ("1", &["0", "1"])].map(|(rank, devices)| {
        let words = [&["record", "-o", rank, "--", "python3", "gpu/cuda.py"], devices].concat();
        task(feedscope(&scratch, "", &words), "0", rank)
    });
    for rank in ["0", "1"] {
        let profile = wait_for(&scratch, rank, |profile| seconds_known(profile) > 2.5);
        let used: Vec<_> = profile.gpus.values().filter(|gpu| !gpu.processes.is_empty()).collect();
        assert_eq!((used.len(), &used[0].uuid, notes(&profile)), (1, &format!("GPU-{rank}0c0ffee"), vec![]));
    }

    // Another step of the same allocation is another program. It spoils only the time for which it is there.
    let mut visitor = task(scratch.command(&["python3", "gpu/cuda.py", "0"]), "1", "1");
    wait_for(&scratch, "0", |profile| profile.gpus[GpuId(0)].shared);
    visitor.tell("");
    visitor.finish();
    let is_shared = |profile: &Profile, at: usize| {
        let interval = profile.gpu_activity[at];
        profile.gpus[GpuId(0)].is_shared_in(&(interval.start..interval.end))
    };
    let profile = wait_for(&scratch, "0", |profile| !is_shared(profile, profile.gpu_activity.len() - 1));
    let mut times: Vec<_> = (0..profile.gpu_activity.len()).map(|at| is_shared(&profile, at)).collect();
    times.dedup();
    assert_eq!(times, [false, true, false]);
    for mut rank in ranks {
        rank.tell("");
        assert!(rank.finish().0.success());
    }
}

#[test]
fn a_bad_driver_costs_a_note_and_neither_the_job_nor_the_recording() {
    let cases = [
        ("mismatch", "nvmlInit_v2: Driver/library version mismatch", 0.0),
        ("mig,no-gpm", "split with MIG", 0.0),
        ("mig,half-instance", "other MIG instances", 0.0),
        ("lost", "GPU is lost", 0.2),
        ("hang", "did not answer", 0.2),
        ("crash", "crashed", 0.2),
    ];
    side_by_side(&cases, |scratch, &(driver, note, seconds)| {
        let profile = record(scratch, driver, Some(note), seconds);
        assert_eq!(profile.gpu_activity.len(), if seconds > 0.0 { 2 } else { 0 }, "{driver}");
    });
}

fn doctors_check(command: &mut std::process::Command) -> Option<Value> {
    let answer: Value =
        serde_json::from_slice(&command.stdin(Stdio::null()).output().unwrap().stdout).unwrap();
    answer["checks"].as_array().unwrap().iter().find(|check| check["id"] == "gpu").cloned()
}

#[test]
fn the_doctor_says_what_the_driver_gives() {
    let scratch = need!(machine(), "{NEEDED}");
    for (driver, ok, words) in [
        ("new", true, "2 × Pretend 100, read through its GPM counters"),
        ("no-gpm", true, "sample history"),
        ("mig", true, "4 × Pretend 100, read through its GPM counters"),
        ("mig,no-gpm", false, "MIG"),
        ("mismatch", false, "version mismatch"),
        ("no-gpm,no-history,crash", false, "crashed"),
    ] {
        let check = doctors_check(&mut feedscope(&scratch, driver, &["doctor", "--format", "json"])).unwrap();
        assert!(check["ok"] == ok && check["detail"].as_str().unwrap().contains(words), "{driver}: {check}");
    }
}

#[test]
fn without_a_driver_nothing_is_said() {
    if Path::new("/dev/nvidiactl").exists() {
        return skip_for_hardware("a machine without NVIDIA's driver");
    }
    let scratch = Scratch::default();
    assert_eq!(doctors_check(&mut scratch.feedscope(&["doctor", "--format", "json"])), None);
    let output = scratch.feedscope(&["record", "-o", "run", "--", "sleep", "0.1"]).output().unwrap();
    assert!(output.status.success() && !text(&output.stderr).contains("GPU"), "{output:?}");
    assert!(scratch.recording("run").profile().gpus.is_empty());
}
