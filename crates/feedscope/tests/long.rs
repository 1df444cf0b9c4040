//! Recordings that are too long to hold: sums, windows and exports in slices.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;
use std::process::Command;

use feedscope_profile::keys::{counter, number};
use feedscope_profile::recording::{self, DATA_FILE, Part, Writer};
use feedscope_profile::{Profile, Reading, RunId, Sample, Span, SpanKind, ThreadId};
use serde_json::Value;

const SECOND: u64 = 1_000_000_000;

fn real() -> Profile {
    recording::open(
        &Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/recordings/causes/too-few-workers-slow.fsr"),
    )
    .unwrap()
}

/// Writes the training of a real recording `passes` times over, each as an epoch with so many traced `calls`. Five
/// records are lost in each. Returns the length of one.
fn repeat(dir: &Path, passes: u64, calls: u64) -> u64 {
    let mut profile = real();
    let counts: Vec<_> = profile
        .readings
        .iter()
        .copied()
        .filter(|it| profile.names[it.name] == number::BATCHES && it.value > 0)
        .collect();
    let (start, end) = (counts[0].time, counts[counts.len() - 1].time);
    let samples: Vec<_> = profile.samples.drain(..).filter(|it| (start..end).contains(&it.time)).collect();
    let settings = profile.readings.iter().filter(|it| profile.names[it.name] != number::BATCHES);
    profile.readings = settings.map(|it| Reading { time: 0, ..*it }).collect();
    profile.threads = profile.threads.map(|it| feedscope_profile::Thread { end: None, ..it.clone() });
    profile.runs[RunId(0)].counters.clear();
    let (name, length) = (profile.names.push("Crop".into()), end - start);
    let mut writer = Writer::new(File::create(dir.join(DATA_FILE)).unwrap()).unwrap();
    for pass in 0..passes {
        let moved = |time: u64| time - start + pass * length;
        profile.samples.extend(samples.iter().map(|it| Sample { time: moved(it.time), ..*it }));
        let before = (pass * (counts.len() as u64 - 1)) as i64;
        profile.readings.extend(counts.iter().zip(0..).skip(1).map(|(it, at)| Reading {
            time: moved(it.time),
            value: before + at,
            ..*it
        }));
        profile.spans.extend((0..calls).map(|call| {
            let (start, duration) = (pass * length + call * (length / calls), 100 + call % 7 * 100);
            Span { start, duration, thread: ThreadId(0), kind: SpanKind::Step, name, batch: None, extra: 0 }
        }));
        let run = &mut profile.runs[RunId(0)];
        (run.end, run.finished) = ((pass + 1) * length, pass + 1 == passes);
        run.count(counter::LOST, 5);
        writer.flush(&mut profile).unwrap();
    }
    length
}

fn feedscope(dir: &Path, args: &[&str]) -> String {
    let output = Command::new(env!("CARGO_BIN_EXE_feedscope"))
        .arg(args[0])
        .arg(dir)
        .args(&args[1..])
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn totals<K: Ord>(profile: &Profile, key: impl Fn(&Sample) -> K) -> BTreeMap<K, (u64, u64)> {
    let mut totals = BTreeMap::<K, (u64, u64)>::new();
    for sample in &profile.samples {
        let total = totals.entry(key(sample)).or_default();
        *total = (total.0 + sample.weight, total.1 + 1 + u64::from(sample.extra));
    }
    totals
}

fn diagnosis(profile: &Profile) -> feedscope_analysis::Diagnosis {
    let attribution =
        &feedscope_attribute::attribute(profile, &feedscope_attribute::Rules::builtin(), &Default::default());
    let (window, threads) = (&(0..u64::MAX), &profile.threads.map(|_| true));
    feedscope_analysis::diagnose(feedscope_analysis::Subject { profile, attribution, window, threads })
}

#[test]
fn sums_keep_each_stacks_total_the_calls_and_the_verdict() {
    let dir = tempfile::tempdir().unwrap();
    repeat(dir.path(), 400, 300);
    let whole = recording::open(dir.path()).unwrap();
    let summed = recording::open_part(dir.path(), &Part { room: 10_000, ..Part::WHOLE }).unwrap();
    assert!(whole.samples.len() > 100_000 && summed.samples.len() <= 12_000 && summed.spans.len() <= 12_000);
    assert_eq!(totals(&summed, |it| (it.stack, it.event)), totals(&whole, |it| (it.stack, it.event)));
    let [old, new] = [&whole, &summed]
        .map(|profile| feedscope_analysis::span_statistics(profile, &|_| true).steps[0].durations);
    assert!(old.calls == new.calls && (new.total / old.total - 1.0).abs() < 0.03, "{old:?} {new:?}");
    let [old, new] = [&whole, &summed].map(diagnosis);
    let near = |old: Option<f64>, new: Option<f64>| (new.unwrap() / old.unwrap() - 1.0).abs() < 0.02;
    assert!(near(old.times.lost_share, new.times.lost_share), "{:?} {:?}", old.times, new.times);
    assert!(
        near(old.times.batches_per_second, new.times.batches_per_second),
        "{:?} {:?}",
        old.times,
        new.times
    );
    assert_eq!(old.times.limit, new.times.limit);
    let [before, after] =
        [&old, &new].map(|it| it.findings.iter().map(|it| (it.id(), it.speedup)).collect::<BTreeMap<_, _>>());
    let agrees = |(id, gain): (&&str, &Option<f64>)| {
        after.get(id).is_some_and(|it| (it.unwrap() / gain.unwrap() - 1.0).abs() < 0.1)
    };
    assert!(before.len() >= 2 && before.iter().all(agrees), "{before:?} {after:?}");
    assert!(new.trainers[0].stalls.iter().all(|it| !it.stands_out) && new.trainers[0].shifts.is_empty());
}

#[test]
fn a_window_read_by_itself_has_its_samples_its_settings_and_its_own_losses() {
    let dir = tempfile::tempdir().unwrap();
    let length = repeat(dir.path(), 1000, 1);
    let whole = recording::open(dir.path()).unwrap();
    let (window, origin) = (700 * length..710 * length, whole.origin_unix_ns);
    let part = Part { window: Some(origin + window.start..origin + window.end), room: 100_000, cuts: true };
    let part = recording::open_part(dir.path(), &part).unwrap();
    let inside = |profile: &Profile| {
        let samples = profile.samples.iter().filter(|it| window.contains(&it.time));
        samples.map(|it| (it.time, it.weight, it.thread, profile.frames_of(it.stack))).collect::<Vec<_>>()
    };
    assert!(inside(&part) == inside(&whole) && part.samples.len() < whole.samples.len() / 10);
    assert_eq!((part.counter(counter::LOST), part.spans.len()), (50, 10));
    assert_eq!(diagnosis(&part).trainers[0].loaders[0].settings.as_ref().unwrap().num_workers, Some(1));

    let [from, to] = [window.start, window.end].map(|time| (time as f64 / SECOND as f64).to_string());
    let report: Value = serde_json::from_str(&feedscope(
        dir.path(),
        &["report", "--format=json", "--from", &from, "--to", &to],
    ))
    .unwrap();
    assert_eq!(report["quality"]["samples"], report["total"]["samples"]);
    assert!((49..=50).contains(&report["quality"]["lost"].as_u64().unwrap()), "{}", report["quality"]);
}

#[test]
fn a_timeline_that_is_exported_in_slices_has_each_span_once() {
    let dir = tempfile::tempdir().unwrap();
    repeat(dir.path(), 90, 5000);
    assert_eq!(feedscope(dir.path(), &["export", "--format=perfetto"]).matches("\"Crop\"").count(), 450_000);
    let logs = dir.path().join("logs");
    feedscope(dir.path(), &["export", "--format=lotus-trace", "-o", logs.to_str().unwrap()]);
    let log = std::fs::read_to_string(logs.read_dir().unwrap().next().unwrap().unwrap().path()).unwrap();
    assert_eq!(log.lines().collect::<std::collections::BTreeSet<_>>().len(), 450_000);
}

#[test]
fn totals_that_do_not_fit_64_bits_are_refused() {
    let dirs = [1, 2, 3].map(|index| {
        let (dir, mut profile) = (tempfile::tempdir().unwrap(), real());
        profile.samples = vec![Sample { weight: i64::MAX as u64 - index, ..profile.samples[0] }];
        Writer::new(File::create(dir.path().join(DATA_FILE)).unwrap()).unwrap().flush(&mut profile).unwrap();
        dir
    });
    let output = Command::new(env!("CARGO_BIN_EXE_feedscope"))
        .arg("report")
        .args(dirs.iter().map(|it| it.path()))
        .output()
        .unwrap();
    assert!(!output.status.success() && String::from_utf8_lossy(&output.stderr).contains("64 bits"));
}
