//! Each library's rows against the CPU time that the workload logs.

use serde_json::Value;

use super::{FAST, callers, number, row, rows};
use crate::support::{Scratch, Truth, User};

/// Shares within 3 points, the total within 10%, and under 2% unattributed.
#[track_caller]
fn assert_true(scratch: &Scratch, report: &Value) {
    Truth::take(scratch).assert_matches(report);
    let unattributed = Truth::seconds(report, "[unattributed]") / number(&report["total"]["cpu_seconds"]);
    println!("unattributed: {:.2}%", 100.0 * unattributed);
    assert!(unattributed < 0.02, "{unattributed} is unattributed");
}

macro_rules! libraries {
    ($($name:ident,)*) => {$(
        #[test]
        fn $name() {
            let (python, scratch) = (torch!(), Scratch::default());
            let library = stringify!($name).trim_start_matches("slow_");
            let recording = scratch.record(&FAST, &[&python, "attribution/libraries.py", library]);
            assert_true(&scratch, &recording.report(&["--from", "0"]));
        }
    )*};
}

libraries! {
    torchvision_v2,
    huggingface,
    plain,
    slow_albumentations,
    slow_kornia,
    slow_monai,
    slow_timm,
}

#[test]
fn slow_every_torchvision_transform_gets_its_row() {
    let (python, scratch) = (torch!(), Scratch::default());
    for (version, least) in [("v1", 34), ("v2", 50)] {
        let report = scratch.record(&FAST, &[&python, "attribution/every_transform.py", version]).report(&[]);
        let truth = Truth::take(&scratch).steps;
        assert!(truth.len() >= least, "{truth:?}");
        let seen = |name: &str| number(&row(&report, name)["cpu_seconds"]);
        let errors: Vec<_> =
            truth.iter().map(|(name, real)| (name, (seen(name) / real - 1.0).abs())).collect();
        let beyond = |limit: f64| errors.iter().filter(|(_, error)| *error > limit).collect::<Vec<_>>();
        println!("{version}: off by over a tenth: {:.2?}", beyond(0.1));
        // Each has some 60 samples. The quickest share theirs with the container, so their count varies by
        // chance, and the container's part of the truth is only an estimate.
        assert!(beyond(0.5).is_empty() && beyond(0.2).len() * 8 <= truth.len(), "{version}: {errors:.2?}");
        let total = truth.keys().map(|name| seen(name)).sum::<f64>() / truth.values().sum::<f64>();
        assert!((total - 1.0).abs() < 0.1, "{version}: {total} of the true time");
        // The script's loop passes for a loader, so making its inputs and freeing its results have rows too.
        let others = ["Compose", "Loader", "data_for", "picture", "pixels", "_dealloc"];
        let known = |name: &str| truth.contains_key(name) || others.contains(&name);
        let stray = rows(&report).iter().filter(|row| row["preprocessing"] == true);
        let stray: Vec<_> =
            stray.map(|row| row["name"].as_str().unwrap()).filter(|name| !known(name)).collect();
        assert_eq!(stray, [""; 0]);
    }
}

#[test]
fn one_run_finds_the_kernels_of_twenty_pillow_transforms() {
    let (python, scratch) = (torch!(), Scratch::default());
    let recording = scratch.record(&FAST, &[&python, "attribution/pillow.py", "fork"]);
    let report = recording.report(&[]);
    assert_true(&scratch, &report);
    assert!(number(&row(&report, "FiveCrop")["samples"]) > 0.0);
    let folded = recording.folded(&[]);
    for (kernel, rightful) in [
        ("ImagingResampleHorizontal", &["Resize"][..]),
        ("rgb2hsv", &["ColorJitter"]),
        ("ImagingFilter", &["RandomAdjustSharpness"]),
        ("ImagingJpegDecode", &["Loader"]),
        ("ImagingGenericTransform", &["RandomAffine", "RandomPerspective"]),
    ] {
        let shares = callers(&folded, kernel);
        println!("{kernel}: {shares:?}");
        // The script resizes once itself, and a sample may stay unattributed. None may go to another step.
        let astray = shares.iter().filter(|(row, _)| !rightful.contains(row) && !row.starts_with('['));
        assert!(astray.map(|(_, share)| share).sum::<f64>() <= 0.005, "{kernel}: {shares:?}");
        assert!(
            rightful.iter().filter_map(|row| shares.get(row)).sum::<f64>() > 0.95,
            "{kernel}: {shares:?}"
        );
    }
}

#[test]
fn slow_other_start_methods_and_no_workers_give_the_same_rows() {
    let python = torch!();
    for (method, user) in
        [("spawn", User::Current), ("forkserver", User::Current), ("none", User::Unprivileged)]
    {
        let scratch = Scratch::new(user);
        let report = scratch.record(&FAST, &[&python, "attribution/pillow.py", method]).report(&[]);
        assert_true(&scratch, &report);
        assert_eq!(report["loader"]["workers"], if method == "none" { 0 } else { 2 }, "{method}");
    }
}

#[test]
fn instances_are_told_apart_on_request() {
    let (python, scratch) = (torch!(), Scratch::default());
    let recording = scratch.record(&FAST, &[&python, "attribution/instances.py"]);
    let (together, apart) = (recording.report(&[]), recording.report(&["--instances"]));
    let all = Truth::seconds(&together, "Work");
    for (name, sixths) in [("Work[0]", 1.0), ("Work[1]", 2.0), ("Work[2.1]", 3.0)] {
        assert!(
            (Truth::seconds(&apart, name) / all - sixths / 6.0).abs() < 0.03,
            "{name}: {:#}",
            apart["rows"]
        );
    }
    assert!(Truth::seconds(&apart, "Once") > 0.0);
}
