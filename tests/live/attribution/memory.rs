//! A planted leak, among processes that must not be taken for one.

use serde_json::Value;

use super::{finding_ids, number};
use crate::support::Scratch;

#[test]
fn a_leak_is_named_and_told_from_churn_and_copy_on_write() {
    let (python, scratch) = (torch!(), Scratch::default());
    let recording = scratch.record(&["--memory"], &[&python, "attribution/memory.py"]);
    let pids: Value = serde_json::from_str(&recording.stdout).unwrap();
    let report = recording.report(&[]);
    let processes = report["memory"]["processes"].as_array().unwrap();
    let process = |pattern: &str| processes.iter().find(|process| process["pid"] == pids[pattern]).unwrap();
    for pattern in ["leak", "churn", "copy_on_write", "steady"] {
        assert_eq!(process(pattern)["pattern"], pattern, "{:#}", report["memory"]);
    }
    assert_eq!(process("leak")["culprit"]["row"], "remember");
    assert_eq!(process("copy_on_write")["culprit"]["row"], "browse");
    assert!(number(&process("leak")["peak_bytes"]) > 45e6);
    assert_eq!(finding_ids(&report), ["memory-leak", "copy-on-write"]);
    assert!(report["findings"][0]["evidence"].as_str().unwrap().contains("remember (memory.py:"));
    let steady = recording.report(&["--process", &format!("{},{}", pids["steady"], pids["churn"])]);
    assert_eq!(finding_ids(&steady), [""; 0]);
}
