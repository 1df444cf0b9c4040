//! `record --trace` on real loaders.

use std::collections::BTreeMap;
use std::fs;

use feedscope_profile::keys::counter::LOST_SPANS;
use feedscope_profile::{Batch, Profile, Span, SpanKind};

use crate::support::{Scratch, fail, succeed, text};

/// How often each step was called.
fn calls(profile: &Profile) -> BTreeMap<&str, usize> {
    let mut calls = BTreeMap::new();
    for span in profile.spans.iter().filter(|span| span.kind == SpanKind::Step) {
        *calls.entry(profile.names[span.name].as_str()).or_default() += 1;
    }
    calls
}

/// The spans of one kind about the batches of `loader`, by epoch and number.
fn batches(profile: &Profile, loader: u32, kind: SpanKind) -> BTreeMap<(u32, u64), (&Span, &Batch)> {
    let spans = profile.spans.iter().filter(|span| span.kind == kind);
    let mut found = BTreeMap::new();
    for (span, batch) in spans.filter_map(|span| Some((span, span.batch.as_deref()?))) {
        if batch.loader == loader {
            assert!(found.insert((batch.epoch, batch.number), (span, batch)).is_none(), "twice: {batch:?}");
        }
    }
    found
}

fn end(span: &Span) -> u64 {
    span.start + span.duration
}

/// Each batch is made, waited for and taken once, in that order.
fn check_batches(profile: &Profile) {
    // In the order of loaders.py: the epochs, and the batches of each.
    for (loader, (epochs, count)) in
        (0..).zip([(2, 3), (1, 3), (1, 3), (1, 3), (3, 3), (1, 6), (1, 4), (1, 3)])
    {
        let kinds = [SpanKind::Preprocess, SpanKind::Wait, SpanKind::Consume];
        let [made, waited, taken] = kinds.map(|kind| batches(profile, loader, kind));
        assert!(made.keys().eq(waited.keys()) && made.keys().eq(taken.keys()), "loader {loader}");
        assert_eq!(
            (made.len(), made.keys().last().unwrap().0 + 1),
            (epochs as usize * count, epochs),
            "loader {loader}"
        );
        assert!(made.iter().all(|(key, (span, _))| end(span) <= taken[key].0.start), "loader {loader}");
    }
    let mut shuffled: Vec<u64> = batches(profile, 0, SpanKind::Preprocess)
        .values()
        .flat_map(|(_, batch)| batch.indices.clone())
        .collect();
    assert!(!shuffled.is_sorted());
    shuffled.sort_unstable();
    assert_eq!(shuffled, (0..24).map(|index| index / 2).collect::<Vec<_>>());
    let late = batches(profile, 6, SpanKind::Wait);
    assert!(!late[&(0, 0)].1.out_of_order && late[&(0, 1)].1.out_of_order);
}

#[test]
fn counts_are_exact_and_the_job_is_unchanged() {
    let (python, scratch) = (torch!(), Scratch::default());
    fs::write(scratch.path("sitecustomize.py"), "OWNER = 'the user'\n").unwrap();
    let job = [&python, "trace/loaders.py"];
    let plain = text(&succeed(&mut scratch.command(&job)).stdout);
    let recording = scratch.record(&["--trace"], &job);
    assert!(plain.contains("the user") && plain.contains("as it should"), "{plain}");
    assert_eq!(recording.stdout, plain);

    let profile = recording.profile();
    let source = fs::read_to_string(scratch.path("trace/loaders.py")).unwrap();
    let lambda = format!(
        "<lambda> (loaders.py:{})",
        source.lines().position(|line| line.contains("Lambda(")).unwrap() + 1
    );
    let expected = [
        (&["RandomResizedCrop", "ColorJitter", "ToTensor", &lambda][..], 24),
        (&["ToImage", "RandomHorizontalFlip", "ToDtype", "double"], 10),
        (&["Spawned", "Served"], 6),
        (&["Kept"], 15),
        (&["Stream", "Streamed"], 10),
        (&["Late"], 4),
        (&["Improvised", "halve", "Rebuilt", "Improvised.finish"], 9),
        (&["Fails"], 2),
        (&["Loader"], 24 + 10),
        (&["Numbers"], 6 + 6 + 15 + 4 + 2),
        (&["Collation"], 6 + 3 + 3 + 3 + 9 + 6 + 4 + 3),
    ];
    let expected = expected.iter().flat_map(|(names, count)| names.iter().map(|name| (*name, *count)));
    assert_eq!(calls(&profile), expected.collect());
    assert_eq!((profile.counter(LOST_SPANS), &profile.runs.values().next().unwrap().warnings), (0, &vec![]));
    check_batches(&profile);

    assert!(profile.functions.values().all(|function| !function.file.contains("_feedscope_probe")));
    let report = recording.report(&[]);
    let row = report["rows"].as_array().unwrap().iter().find(|row| row["name"] == "RandomResizedCrop");
    assert_eq!(row.unwrap()["calls"], 24);
}

#[test]
fn steps_of_other_libraries_are_named_as_their_rows() {
    let (python, scratch) = (torch!(), Scratch::default());
    let profile = scratch.record(&["--trace"], &[&python, "trace/libraries.py"]).profile();
    let calls = calls(&profile);
    for step in [
        "HorizontalFlip",
        "Blur",
        "RandFlipd",
        "RandomResizedCropAndInterpolation",
        "RandomErasing",
        "RandomInvert",
    ] {
        assert_eq!(calls.get(step), Some(&4), "{step}: {calls:?}");
    }
    assert_eq!(calls.get("shout"), Some(&2), "{calls:?}");
    for inner in
        ["Compose", "OneOf", "Flip", "RandFlip", "RandAugment", "AugmentOp", "AugmentationSequential"]
    {
        assert!(!calls.contains_key(inner), "{inner}: {calls:?}");
    }
}

#[test]
fn torchdatas_own_iterators_are_traced_and_keep_their_state() {
    let (python, scratch) = (loaders!(), Scratch::default());
    let job = [&python, "trace/stateful.py"];
    let recording = scratch.record(&["--trace"], &job);
    assert_eq!(recording.stdout, text(&succeed(&mut scratch.command(&job)).stdout));
    let profile = recording.profile();
    let all: Vec<_> = (0..6).map(|batch| (batch / 3, u64::from(batch % 3))).collect();
    for (loader, kind) in (0..3).flat_map(|loader| [(loader, SpanKind::Preprocess), (loader, SpanKind::Wait)])
    {
        assert_eq!(batches(&profile, loader, kind).into_keys().collect::<Vec<_>>(), all, "{loader} {kind:?}");
    }
    assert_eq!(profile.runs.values().next().unwrap().warnings, [""; 0]);
}

#[test]
fn a_killed_worker_loses_only_its_open_spans() {
    let (python, scratch) = (torch!(), Scratch::default());
    let recording = scratch.record(&["--trace"], &[&python, "trace/mishaps.py", "killed"]);
    let profile = recording.profile();
    assert_eq!(recording.stdout, "True\n");
    assert_eq!(calls(&profile), [("Collation", 1), ("Tick", 6), ("Ticks", 6)].into());
    // The batch, the item and the step.
    assert_eq!(profile.counter(LOST_SPANS), 3);
}

#[test]
fn a_full_buffer_counts_what_it_drops() {
    let (python, scratch) = (torch!(), Scratch::default());
    let recording = scratch.record(&["--trace"], &[&python, "trace/mishaps.py", "flood"]);
    let profile = recording.profile();
    let kept = profile.spans.iter().filter(|span| span.kind != SpanKind::Consume).count() as u64;
    let lost = profile.counter(LOST_SPANS);
    assert_eq!(recording.stdout, "30000\n");
    assert!(kept > 10_000 && lost > 10_000, "{kept} kept, {lost} lost");
    // Two spans an item; a collation, a making and a wait for each batch.
    assert_eq!(kept + lost, 2 * 30_000 + 3 * 300);
    assert_eq!(recording.report(&[])["quality"]["lost_spans"], lost);
}

#[test]
fn a_hook_that_does_not_fit_warns_and_the_rest_goes_on() {
    let (python, scratch) = (torch!(), Scratch::default());
    let recording = scratch.record(&["--trace"], &[&python, "trace/mishaps.py", "misfit"]);
    let profile = recording.profile();
    assert_eq!(recording.stdout, "2\n");
    assert!(recording.summary.contains("_rcvd_idx"), "{}", recording.summary);
    assert_eq!(calls(&profile)["Tick"], 8);
    assert!(!profile.samples.is_empty());
}

#[test]
fn a_job_without_a_loader_is_told_so_and_nothing_is_left_behind() {
    let scratch = Scratch::default();
    let script = "import os; print(os.environ['PYTHONPATH'].split(':')[0])";
    let recording = scratch.record(&["--trace"], &["python3", "-c", script]);
    assert!(recording.summary.contains("--trace saw no batch"), "{}", recording.summary);
    assert!(recording.stdout.contains("feedscope-probe-") && !fs::exists(recording.stdout.trim()).unwrap());
}

#[test]
fn tracing_needs_wrapping() {
    let message = fail(&mut Scratch::default().feedscope(&[
        "record",
        "--trace",
        "-p",
        &std::process::id().to_string(),
    ]));
    assert!(message.contains("needs wrapping"), "{message}");
}
