//! Holds attribution and diagnosis against the truth, on the real libraries.

mod findings;
mod libraries;
mod memory;
mod operators;
mod pools;
mod rules;

use std::collections::BTreeMap;

use serde_json::Value;

/// A thousand samples a second of CPU keep the error of a share well under a point in a few seconds.
const FAST: [&str; 2] = ["-F", "997"];

fn rows(report: &Value) -> &[Value] {
    report["rows"].as_array().unwrap()
}

#[track_caller]
fn row<'a>(report: &'a Value, name: &str) -> &'a Value {
    let found = rows(report).iter().find(|row| row["name"] == name);
    found.unwrap_or_else(|| panic!("no row {name} in {:#}", report["rows"]))
}

#[track_caller]
fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}

fn finding_ids(report: &Value) -> Vec<&str> {
    report["findings"].as_array().unwrap().iter().map(|finding| finding["id"].as_str().unwrap()).collect()
}

/// The share of each row among the `folded` stacks that pass through a frame containing `function`.
#[track_caller]
fn callers<'a>(folded: &'a [(Vec<String>, f64)], function: &str) -> BTreeMap<&'a str, f64> {
    let through =
        folded.iter().filter(|(frames, _)| frames[1..].iter().any(|frame| frame.contains(function)));
    let total: f64 = through.clone().map(|(_, weight)| weight).sum();
    assert!(total > 0.0, "no stack has {function}");
    let mut shares = BTreeMap::new();
    for (frames, weight) in through {
        *shares.entry(frames[0].as_str()).or_default() += weight / total;
    }
    shares
}
