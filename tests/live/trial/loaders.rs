//! A DataLoader's settings, and what they do to the data.

use serde_json::{Value, json};

use super::{assert_gains, assert_says, brief, command, trial, tried};
use crate::support::{Scratch, User};

#[track_caller]
fn try_on(python: &str, job: &str, options: &[&str]) -> Value {
    let job = [python, "trial/datasets_to_try.py", job];
    tried(&mut command(&Scratch::new(User::Unprivileged), &brief(options), &job)).0
}

#[track_caller]
fn assert_is_different(result: &Value, change: Value, reason: &str) {
    let found = trial(result, change);
    assert_eq!(found["data"], "different", "{found:#}");
    assert_says(&found["checked"], reason);
    assert_ne!(result["best"], *found);
}

#[test]
fn an_epoch_keeps_its_items_and_a_failure_is_a_row() {
    let result = try_on(&torch!(), "plain", &["--workers", "3,4", "--persistent"]);
    let failed = trial(&result, json!({"workers": 3, "persistent": true}));
    assert_eq!(failed["failure"], "ValueError: no licence for a third reader");
    assert_eq!(failed["speedup"], Value::Null);
    let faster = trial(&result, json!({"workers": 4, "persistent": true}));
    assert_gains(faster);
    assert_eq!(faster["data"], "same");
    assert_eq!(faster["advice"], "num_workers=4, persistent_workers=True in the DataLoader");
    assert!(faster["peak_memory_bytes"].as_u64() > result["baseline"]["peak_memory_bytes"].as_u64());
}

#[test]
fn the_search_finds_more_workers_and_ends_with_the_line_to_type() {
    let job = [&torch!(), "trial/datasets_to_try.py", "slow_step"];
    let (result, _) = tried(&mut command(&Scratch::new(User::Unprivileged), &brief(&[]), &job));
    let (best, workers) = (&result["best"], &result["best"]["change"]["workers"]);
    assert_gains(best);
    assert!(workers.as_u64() >= Some(2) && best["data"] == "same", "{result:#}");
    assert_says(&best["advice"], &format!("num_workers={workers}"));
}

#[test]
fn a_stream_is_read_to_see_whether_it_splits_itself() {
    let result = try_on(&torch!(), "stream", &["--workers", "2,3", "--most-turns", "1"]);
    assert_eq!(trial(&result, json!({"workers": 2}))["data"], "reordered", "{result:#}");
    assert_is_different(&result, json!({"workers": 3}), "each worker gives the same items");
}

#[test]
fn a_global_that_the_trainer_sets_would_go_stale() {
    let result = try_on(&torch!(), "scheduled", &["--persistent", "--most-turns", "1"]);
    assert_is_different(&result, json!({"persistent": true}), "changes LEVEL");
    let result = try_on(&torch!(), "scheduled_without_workers", &["--workers", "2", "--most-turns", "1"]);
    assert_eq!(trial(&result, json!({"workers": 2}))["data"], "same", "{result:#}");
}

#[test]
fn workers_must_not_share_a_generator_or_an_open_file() {
    let (python, options) = (torch!(), ["--workers", "2", "--most-turns", "1"]);
    assert_is_different(
        &try_on(&python, "copied_generator", &options),
        json!({"workers": 2}),
        "random generator",
    );
    assert_is_different(
        &try_on(&python, "opened_early", &options),
        json!({"workers": 2}),
        "share one position",
    );
    let result = try_on(&python, "opened_lazily", &options);
    assert_eq!(trial(&result, json!({"workers": 2}))["data"], "same", "{result:#}");
}

#[test]
fn workers_that_hang_before_the_first_batch_are_given_up() {
    let result = try_on(&torch!(), "unforkable", &["--workers", "2"]);
    assert_says(&trial(&result, json!({"workers": 2}))["failure"], "no batch came for");
}

#[test]
fn ranks_switch_together() {
    let python = torch!();
    let launcher =
        ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"];
    let job = [&[python.as_str()][..], &launcher, &["trial/datasets_to_try.py", "ranks"]].concat();
    let (result, _) =
        tried(&mut command(&Scratch::default(), &brief(&["--workers", "2", "--free-input"]), &job));
    assert_eq!((&result["ranks"], &result["runs"]), (&json!(2), &json!(1)), "{result:#}");
    assert_eq!(trial(&result, json!({"workers": 2}))["data"], "same");
    assert_gains(trial(&result, json!({"free_input": true})));
}
