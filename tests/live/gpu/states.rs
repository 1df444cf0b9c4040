//! A job in each state, against what the pretend device says of itself.

use serde_json::Value;

use super::{NEEDED, feedscope, machine};
use crate::support::{Job, succeed, text};

/// Each state, what limits it, its first finding, and whether that is at the line marked with its name.
const STATES: [(&str, &str, Option<&str>, bool); 7] = [
    ("starved", "workers", Some("too-few-workers"), false),
    ("fed", "gpu", None, false),
    ("hidden", "gpu", None, false),
    ("launch-bound", "trainer", Some("launch-bound"), true),
    ("pageable", "trainer", Some("pageable-copies"), true),
    ("sync", "trainer", Some("sync-every-step"), true),
    ("in-loop", "trainer", Some("preprocessing-in-loop"), true),
];

#[test]
fn the_idle_share_and_its_cause_are_right_in_each_state() {
    let (python, scratch) = (torch!(), need!(machine(), "{NEEDED}"));
    let mut record = feedscope(&scratch, "", &["record", "-o", "run", "--", &python, "gpu/train.py", "2.5"]);
    let told = text(&succeed(record.args(STATES.map(|it| it.0))).stdout);
    assert_eq!(told.lines().count(), STATES.len());
    let (recording, script) =
        (scratch.recording("run"), std::fs::read_to_string(scratch.path("gpu/train.py")).unwrap());
    let origin = recording.profile().origin_unix_ns as f64 / 1e9;
    for (line, (state, limit, finding, marked)) in told.lines().zip(STATES) {
        let truth: Value = serde_json::from_str(line).unwrap();
        let [from, to] = ["start", "end"].map(|key| (truth[key].as_f64().unwrap() - origin).to_string());
        let report = recording.report(&["--from", &from, "--to", &to]);
        let (gpu, first) = (&report["gpus"][0], &report["findings"][0]);
        let shown = format!("{truth}\n{}\n{gpu}\n{}", report["verdict"], report["findings"]);
        println!("{shown}\n");
        let idle = 1.0 - truth["busy"].as_f64().unwrap();
        let for_data = if state == "starved" { idle } else { 0.0 };
        assert!((1.0 - gpu["busy_share"].as_f64().unwrap() - idle).abs() < 0.05, "{shown}");
        assert!((gpu["idle_for_data_share"].as_f64().unwrap() - for_data).abs() < 0.07, "{shown}");
        assert_eq!(
            (report["loader"]["limit"].as_str(), first["id"].as_str()),
            (Some(limit), finding),
            "{shown}"
        );
        let verdict = report["verdict"].as_str().unwrap();
        assert!(verdict.starts_with("The GPU "), "{shown}");
        assert!(state != "hidden" || verdict.contains("queued kernels hid that"), "{shown}");
        if marked {
            let line = 1 + script.lines().position(|it| it.ends_with(&format!("# where: {state}"))).unwrap();
            assert!(first["where"].as_str().unwrap().ends_with(&format!("train.py:{line}")), "{shown}");
        }
    }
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
