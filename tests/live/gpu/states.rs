//! A job in each state, against what the pretend device says of itself.

use serde_json::Value;

use super::{NEEDED, feedscope, machine};
use crate::support::{Job, Scratch, succeed, text};

/// A state of `train.py`, what limits it, its first finding, and the place in which its GPU idles most.
type State = (&'static str, &'static str, Option<&'static str>, Option<&'static str>);

const STATES: [State; 11] = [
    ("starved", "workers", Some("too-few-workers"), Some("input")),
    ("fed", "gpu", None, None),
    ("hidden", "gpu", None, None),
    ("launch-bound", "trainer", Some("launch-bound"), Some("model")),
    ("pageable", "trainer", Some("pageable-copies"), Some("copy")),
    ("sync", "trainer", Some("sync-every-step"), Some("model")),
    ("in-loop", "trainer", Some("preprocessing-in-loop"), Some("other")),
    ("frees", "trainer", Some("frees-gpu-memory"), Some("free")),
    // Only the probe's events show that its long last kernel hides the wait for data.
    ("idle-early", "trainer", Some("launch-bound"), Some("model")),
    ("mixed", "no-workers", None, Some("input")),
    ("moves", "gpu", None, None),
];

/// Trains in each of `states`, and gives the report on each with what the job says of it.
fn train(scratch: &Scratch, options: &[&str], job: &[&str], states: &[&str]) -> Vec<(Value, Value)> {
    let mut record = feedscope(scratch, "", &["record", "-o", "run"]);
    let told = text(
        &succeed(record.args(options).arg("--").args(job).args(["gpu/train.py", "2.5"]).args(states)).stdout,
    );
    assert_eq!(told.lines().count(), states.len());
    let recording = scratch.recording("run");
    let origin = recording.profile().origin_unix_ns as f64 / 1e9;
    let judge = |line| {
        let truth: Value = serde_json::from_str(line).unwrap();
        let [from, to] = ["start", "end"].map(|key| (truth[key].as_f64().unwrap() - origin).to_string());
        (recording.report(&["--from", &from, "--to", &to]), truth)
    };
    told.lines().map(judge).collect()
}

fn check(source: &str, states: &[State]) {
    let (python, scratch) = (torch!(), need!(machine(), "{NEEDED}"));
    let names: Vec<_> = states.iter().map(|state| state.0).collect();
    let reports = train(&scratch, &["--source", source], &[&python], &names);
    let script = std::fs::read_to_string(scratch.path("gpu/train.py")).unwrap();
    for (report, truth) in &reports {
        println!("{truth}\n{}\n{}\n{}\n", report["verdict"], report["gpus"], report["findings"]);
    }
    for ((report, truth), &(state, limit, finding, place)) in reports.iter().zip(states) {
        let (gpu, first) = (&report["gpus"][0], &report["findings"][0]);
        let lines = gpu["idle"].as_array().unwrap();
        let idle_in = |place: &str| -> f64 {
            lines
                .iter()
                .filter(|line| line["place"] == place)
                .map(|line| line["share"].as_f64().unwrap())
                .sum()
        };
        let [busy, other, checkpoint, for_data] =
            ["busy", "other", "checkpoint", "data"].map(|key| truth[key].as_f64().unwrap());
        assert!((gpu["busy_share"].as_f64().unwrap() - busy).abs() < 0.05, "{state}");
        assert!((gpu["idle_for_data_share"].as_f64().unwrap() - for_data).abs() < 0.07, "{state}");
        assert!((idle_in("checkpoint") - checkpoint).abs() < 0.05, "{state}");
        assert!(state != "mixed" || (idle_in("other") - other).abs() < 0.07, "{state}");
        assert!(place.is_none_or(|place| lines[0]["place"] == place), "{state}");
        assert_eq!(report["loader"]["limit"], limit, "{state}");
        let verdict = report["verdict"].as_str().unwrap();
        assert!(verdict.starts_with("The GPU "), "{state}");
        assert!(state != "hidden" || verdict.contains("queued kernels hid that"), "{state}");

        let marked = script.lines().position(|line| line.ends_with(&format!("# where: {state}")));
        let site = marked.map(|at| format!("train.py:{}", at + 1));
        if state == "mixed" {
            assert!(
                verdict.contains(&format!("% at {}", site.unwrap())) && verdict.contains("% in checkpoints")
            );
            continue;
        }
        assert_eq!(first["id"].as_str(), finding, "{state}");
        // With no finding to give the line, the verdict must.
        let named = first["where"].as_str().unwrap_or(verdict);
        assert!(site.is_none_or(|site| named.contains(&site)), "{state}");
    }
}

#[test]
fn the_idle_share_and_its_cause_are_right_in_each_state() {
    check("auto", &STATES);
}

/// It has no native frames, and so cannot tell a copy or a sync from other work at that line.
#[test]
fn slow_the_timer_source_finds_the_same_idle_time_and_gives_no_wrong_finding() {
    let [starved, _, _, launch_bound, .., mixed, _] = STATES;
    let unnamed = |state| (state, "trainer", None, Some("other"));
    check("timer", &[starved, launch_bound, unnamed("pageable"), mixed]);
}

#[test]
fn the_signal_source_gives_the_same_findings_as_perf_events() {
    let [_, _, _, launch_bound, pageable, sync, ..] = STATES;
    check("signal", &[launch_bound, pageable, sync]);
}

#[test]
fn a_loader_that_waits_for_a_rocm_gpu_has_lost_no_time_to_input() {
    let (python, scratch) = (torch!(), need!(machine(), "{NEEDED}"));
    let (report, _) = &train(&scratch, &[], &["env", "ROCM=1", &python], &["moves"])[0];
    let (lost, most) = (report["loader"]["lost_share"].as_f64().unwrap(), &report["budget"][0]);
    assert!(lost < 0.25 && most["place"] == "device", "{}\n{}", report["verdict"], report["budget"]);
}

#[test]
fn top_shows_the_gpu_of_a_running_job() {
    let scratch = need!(machine(), "{NEEDED}");
    let job = Job::ready(&mut scratch.command(&["python3", "gpu/cuda.py", "0"]));
    let tables = text(
        &succeed(&mut feedscope(&scratch, "", &["top", "-p", &job.pid(), "-d", "3.5", "-F", "999"])).stdout,
    );
    let line = tables.lines().rfind(|line| line.starts_with("Pretend 100")).expect(&tables);
    let busy: f64 = line.trim_start_matches("Pretend 100").trim().trim_end_matches('%').parse().expect(line);
    assert!((busy - 40.0).abs() < 5.0, "{tables}");
}
