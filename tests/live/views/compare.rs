//! `diff` and its gate.

use feedscope_profile::{Event, Source};
use serde_json::{Value, json};

use super::fixture::Fixture;
use super::{assert_has, drawn, names, number, row, rows};
use crate::support::{Scratch, fail, text};

const BASE: [(&str, u64); 4] = [("Decode", 900), ("Resize", 600), ("Jitter", 300), ("Flip", 60)];

fn save(scratch: &Scratch, name: &str, factor: impl Fn(&str) -> f64) {
    Fixture::steps(&BASE.map(|(step, samples)| (step, (samples as f64 * factor(step)) as u64)))
        .save(scratch, name);
}

/// The JSON of a diff, and its exit status.
pub(super) fn diff(scratch: &Scratch, args: &[&str]) -> (Value, i32) {
    let output = scratch.feedscope(&["diff", "--format", "json"]).args(args).output().unwrap();
    let document =
        serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{}", text(&output.stderr)));
    (document, output.status.code().unwrap())
}

fn changed(document: &Value) -> Vec<&str> {
    let real = rows(document).iter().filter(|row| row["within_noise"] == false);
    real.map(|row| row["name"].as_str().unwrap()).collect()
}

#[test]
fn a_recording_differs_from_itself_by_nothing() {
    let scratch = Scratch::default();
    let recording = Fixture::loader().save(&scratch, "run");
    for by in ["transform", "function", "library"] {
        let (document, status) = diff(&scratch, &["run", "run", "--by", by, "--all", "--fail-above", "0"]);
        assert_eq!((&document["schema"], status), (&json!(1), 0));
        assert!(!rows(&document).is_empty());
        assert!(
            rows(&document).iter().all(|row| row["delta"] == 0.0 && row["old"] == row["new"]),
            "{document}"
        );
    }
    assert_has(&recording.read("diff", &["run"]), &["Nothing changed"]);
}

#[test]
fn a_doubled_transform_alone_stands_out_in_a_run_of_any_length() {
    let scratch = Scratch::default();
    save(&scratch, "old", |_| 1.0);
    for (doubled, length) in [("Jitter", 1.0), ("Decode", 3.0), ("Resize", 0.5)] {
        save(&scratch, doubled, |step| length * if step == doubled { 2.0 } else { 1.0 });
        let (document, status) = diff(&scratch, &["old", doubled, "--fail-above", "50"]);
        assert_eq!((names(&document)[0], changed(&document), status), (doubled, vec![doubled], 3));
        assert!((number(&row(&document, doubled)["change"]) - 1.0).abs() < 1e-9);
        assert_eq!(diff(&scratch, &["old", doubled, "--fail-above", "150"]).1, 0);
        // The other way round it is an improvement, which raises every other share and must not fail.
        assert_eq!(diff(&scratch, &[doubled, "old", "--fail-above", "5"]).1, 0);
    }
    let (within, status) =
        diff(&scratch, &["old", "Decode", "--transform", "Decode", "--by", "function", "--fail-above", "50"]);
    assert_eq!((changed(&within), status), (vec!["Decode_kernel"], 3));
    assert_has(
        &scratch.recording("old").read("diff", &["Decode"]),
        &["3.00 times as long", "+100.0%", "within noise"],
    );
}

#[test]
fn noise_does_not_trip_the_gate() {
    let scratch = Scratch::default();
    save(&scratch, "old", |_| 1.0);
    // Each is about two standard deviations from the old count.
    save(&scratch, "new", |step| match step {
        "Flip" => 1.35,
        "Resize" => 0.92,
        _ => 1.0,
    });
    let (document, status) = diff(&scratch, &["old", "new", "--fail-above", "1"]);
    assert_eq!((changed(&document).len(), status), (0, 0));
    // A rare row that a short run happens to miss is not new in a long one.
    Fixture::steps(&[("Decode", 100), ("Resize", 100)]).save(&scratch, "short");
    Fixture::steps(&[("Decode", 5000), ("Resize", 5000), ("Rare", 40)]).save(&scratch, "long");
    assert_eq!(diff(&scratch, &["short", "long", "--fail-above", "1"]).1, 0);
}

#[test]
fn traced_runs_compare_per_item() {
    let scratch = Scratch::default();
    for (name, batches) in [("old", 50), ("new", 25)] {
        let mut fixture = Fixture::steps(&BASE);
        fixture.trace("Flip", batches);
        fixture.save(&scratch, name);
    }
    let (document, _) = diff(&scratch, &["old", "new"]);
    assert_eq!([&document["basis"], &document["per"]], ["item", "item"]);
    assert!((number(&row(&document, "Decode")["old"]) - 9.0 / 200.0).abs() < 1e-12);
    assert!((number(&document["total"]["change"]) - 1.0).abs() < 1e-9);
    save(&scratch, "plain", |_| 1.0);
    assert_has(
        &fail(&mut scratch.feedscope(&["diff", "old", "plain", "--basis", "item"])),
        &["record with the probe"],
    );
}

#[test]
fn names_match_across_wheels() {
    let scratch = Scratch::default();
    for (name, path) in [("old", "/a/libjpeg-8a13c6e0.so.62.3.0"), ("new", "/b/libjpeg-31e2ca52.so.62.4.0")] {
        let mut fixture = Fixture::steps(&BASE);
        fixture.builder.profile.libraries[Default::default()].path = path.into();
        fixture.save(&scratch, name);
    }
    assert_eq!(names(&diff(&scratch, &["old", "new", "--by", "library"]).0), ["libjpeg.so"]);
    assert_eq!(rows(&diff(&scratch, &["old", "new", "--by", "function"]).0).len(), BASE.len());
}

#[test]
fn the_graph_shows_what_grew_and_what_is_gone() {
    let scratch = Scratch::default();
    save(&scratch, "old", |_| 1.0);
    save(&scratch, "new", |step| match step {
        "Jitter" => 0.0,
        "Resize" => 2.0,
        _ => 1.0,
    });
    let frames = drawn(&scratch.recording("old").read("diff", &["new", "--format", "svg"]));
    let tower =
        |name: &str| frames.iter().find(|frame| frame.depth == 1 && frame.title.starts_with(name)).unwrap();
    assert_eq!(tower("Resize").title, "Resize (6.00 s to 12.00 s, +100.0%)");
    assert_eq!(
        (tower("Jitter").title.as_str(), tower("Jitter").fill.as_str()),
        ("Jitter (3.00 s to 0, gone)", "rgb(100,160,240)")
    );
    assert!(tower("Flip").title.contains("within noise") && tower("Flip").fill != tower("Resize").fill);
    assert_eq!(changed(&diff(&scratch, &["old", "new", "--transform", "Jitter"]).0), ["Jitter"]);
}

#[test]
fn counted_events_have_exact_integer_deltas() {
    let scratch = Scratch::default();
    let beyond_a_double = (1 << 53) + 1;
    for (name, count) in [("old", beyond_a_double), ("new", beyond_a_double + 1)] {
        let mut fixture = Fixture::new();
        fixture.step("Flip", "kernel", 1, count);
        fixture.builder.profile.events = [Event::counter("Ir")].into_iter().collect();
        fixture.facts().source = Source::Import("callgrind".into());
        fixture.save(&scratch, name);
    }
    let (document, status) = diff(&scratch, &["old", "new", "--fail-above", "0"]);
    assert_eq!([&row(&document, "kernel")["old"], &row(&document, "kernel")["delta"]], [beyond_a_double, 1]);
    assert_eq!((changed(&document), status), (vec!["kernel"], 3));
}
