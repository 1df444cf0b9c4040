//! Waiting against the workload's own clock, and a real loader for each finding.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{finding_ids, number};
use crate::support::{Scratch, User, skip_for_hardware};

const FINDINGS: [&str; 10] = [
    "too-few-workers",
    "competing-pools",
    "costly-transform",
    "decoding",
    "slow-storage",
    "worker-restarts",
    "batch-transfer",
    "allocator-churn",
    "limited-cpus",
    "ordered-delivery",
];

/// Runs the scenarios in turn, and returns each one's own wait share and the report of its time.
fn run(
    scratch: &Scratch,
    python: &str,
    rate: &str,
    variables: &[&str],
    scenarios: &[&str],
) -> BTreeMap<String, (f64, Value)> {
    let recording = scratch.record(
        &["-F", rate],
        &[&["env"], variables, &[python, "attribution/findings.py"], scenarios].concat(),
    );
    let profile = recording.profile();
    let scenario = |line: &str| {
        let logged: Value = serde_json::from_str(line).unwrap();
        let process = profile.processes.values().find(|process| logged["pid"] == process.pid).unwrap();
        let [from, to] = [process.start, process.end].map(|time| (time.unwrap() as f64 / 1e9).to_string());
        let report = recording.report(&["--from", &from, "--to", &to]);
        println!("{logged}: {} {} {:?}", report["loader"], report["verdict"], finding_ids(&report));
        (logged["name"].as_str().unwrap().to_owned(), (number(&logged["wait_share"]), report))
    };
    recording.stdout.lines().map(scenario).collect()
}

#[test]
fn the_wait_share_agrees_with_the_trainers_clock_and_a_healthy_job_gets_no_advice() {
    let (python, scratch) = (torch!(), Scratch::new(User::Unprivileged));
    let mut results = run(&scratch, &python, "99", &[], &["healthy", "starved"]);
    // Here the waiting is CPU time, whose share needs some 1,000 samples for an error under a point.
    results.extend(run(&scratch, &python, "499", &[], &["brisk"]));
    for (name, (truth, report)) in &results {
        assert!(
            (number(&report["loader"]["wait_share"]) - truth).abs() <= 0.05,
            "{name}: {truth} {}",
            report["loader"]
        );
    }
    let (healthy, starved) = (&results["healthy"].1, &results["starved"].1);
    assert!(healthy["verdict"].as_str().unwrap().contains("the loader is not your bottleneck"));
    assert_eq!(finding_ids(healthy), [""; 0]);
    assert!(starved["verdict"].as_str().unwrap().contains("Its one worker was busy"));
    assert_eq!(finding_ids(&results["brisk"].1), ["batch-transfer"]);
    assert!(number(&starved["loader"]["startup_seconds"]) >= 0.09, "the first batch takes 0.1 s");
}

#[test]
fn each_finding_has_a_loader_that_triggers_it_and_a_fix_that_removes_it() {
    let (python, scratch) = (torch!(), Scratch::default());
    if std::thread::available_parallelism().unwrap().get() < 2 {
        return skip_for_hardware("two cores");
    }
    let fixes = FINDINGS.map(|id| format!("{id}+"));
    let slow = run(&scratch, &python, "499", &[], &FINDINGS);
    let fixed =
        run(&scratch, &python, "499", &["OPENBLAS_NUM_THREADS=1"], &fixes.each_ref().map(String::as_str));
    for (id, fix) in FINDINGS.iter().zip(&fixes) {
        assert!(finding_ids(&slow[*id].1).contains(id), "{id} was not found");
        assert!(!finding_ids(&fixed[fix].1).contains(id), "{id} outlived its fix");
    }
}

#[test]
fn the_rank_with_the_slow_loader_is_named() {
    let (python, scratch) = (torch!(), Scratch::default());
    let launch =
        ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"];
    let job = [&["env", "GLOO_SOCKET_IFNAME=lo", &python][..], &launch, &["attribution/ranks.py"]].concat();
    let report = scratch.record(&[], &job).report(&[]);
    println!("{} {}", report["ranks"], report["verdict"]);
    assert_eq!(report["straggler"]["rank"], 1, "{}", report["ranks"]);
    assert!(number(&report["ranks"][0]["sync_share"]) > 0.3, "{}", report["ranks"]);
}
