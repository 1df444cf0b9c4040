use feedscope_import::from_path;
use feedscope_profile::SpanKind;

use super::*;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/lotus");

#[test]
fn a_directory_gives_the_trainer_and_its_workers() {
    let profile = from_path(Path::new(FOLDER), &Options::default()).unwrap();
    assert_weights(
        &profile,
        "time",
        &[("Loader", 4000), ("Resize", 4500), ("ToTensor", 500), ("Collation", 900)],
    );
    let family = profile
        .processes
        .values()
        .map(|process| (process.pid, process.parent.map(|id| profile.processes[id].pid)));
    assert_eq!(family.collect::<Vec<_>>(), [(10, None), (11, Some(10)), (12, Some(10))]);
    assert_eq!((profile.origin_unix_ns, warnings(&profile)), (1_760_000_000_000_000_123, String::new()));

    let batches = profile.spans.iter().filter_map(|span| {
        let batch = span.batch.as_ref()?;
        Some((span.kind, batch.number, span.start, span.duration, batch.out_of_order))
    });
    let expected = [
        (SpanKind::Wait, 0, 0, 9500, false),
        (SpanKind::Preprocess, 0, 900, 8000, false),
        (SpanKind::Preprocess, 1, 1000, 4000, false),
        (SpanKind::Consume, 0, 9700, 0, false),
        (SpanKind::Wait, 1, 20_000, 0, true),
        (SpanKind::Consume, 1, 21_007, 0, false),
    ];
    assert_eq!(batches.collect::<Vec<_>>(), expected);
}

#[test]
fn one_log_says_that_it_is_a_part() {
    let profile = from_path(&Path::new(FOLDER).join("log_worker_pid_12"), &Options::default()).unwrap();
    assert_weights(&profile, "time", &[("Loader", 1000), ("Resize", 2500)]);
    assert!(warnings(&profile).contains("Import its directory"));
}

#[test]
fn runs_in_one_directory_are_not_mixed() {
    let folder = tempfile::tempdir().unwrap();
    assert!(
        from_path(folder.path(), &Options::default()).unwrap_err().cause.contains("without LotusTrace logs")
    );
    std::fs::write(folder.path().join("a_worker_pid_1"), "SLoader,5,7\n").unwrap();
    std::fs::write(folder.path().join("b_worker_pid_2"), "SLoader,5,9\nSLoader,6\n").unwrap();
    assert!(from_path(folder.path(), &Options::default()).unwrap_err().cause.contains("--select: `a`, `b`"));
    assert_weights(&from_path(folder.path(), &selecting("a")).unwrap(), "time", &[("Loader", 7)]);
    let error = from_path(folder.path(), &selecting("b")).unwrap_err();
    assert!(error.path.ends_with("b_worker_pid_2") && error.line == Some(2), "{error}");
}

#[test]
fn a_batch_number_that_comes_again_starts_an_epoch() {
    let profile = import("SBatchConsumed_0,90,1000\nSBatchConsumed_0,10,1000\nSBatchPinMemory_0,5,3\n");
    let epochs: Vec<_> =
        profile.spans.iter().map(|span| (span.start, span.batch.as_ref().unwrap().epoch)).collect();
    assert_eq!(epochs, [(0, 0), (80, 1)]);
    assert!(warnings(&profile).contains("`SBatchPinMemory_N` are left out"));
}
