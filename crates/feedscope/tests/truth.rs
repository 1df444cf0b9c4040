//! Verdicts and predictions on kept recordings of real jobs, against the jobs' own clocks. `cargo xtask fixtures`
//! writes them from the runs of `cargo xtask bench`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Map, Value};

fn root(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests").join(path)
}

fn truths(kind: &str) -> Map<String, Value> {
    serde_json::from_slice(&fs::read(root(&format!("recordings/{kind}/truth.json"))).unwrap()).unwrap()
}

fn list(file: &str) -> Value {
    toml::from_str(&fs::read_to_string(root(&format!("workloads/{file}"))).unwrap()).unwrap()
}

fn ask(verb: &str, run: &str, options: &[&str]) -> Value {
    let mut command = Command::new(env!("CARGO_BIN_EXE_feedscope"));
    let output = command
        .args([verb, "--format=json"])
        .arg(root(&format!("recordings/{run}.fsr")))
        .args(options)
        .output()
        .unwrap();
    serde_json::from_slice(&output.stdout)
        .unwrap_or_else(|_| panic!("{run}: {}", String::from_utf8_lossy(&output.stderr)))
}

#[test]
fn each_loader_gets_its_verdict_its_throughput_and_its_costly_row() {
    let (truths, jobs, mut faults) = (truths("loaders"), list("loaders/jobs.toml"), Vec::new());
    assert!(truths.len() >= 30);
    for (name, truth) in &truths {
        let job = jobs["job"].as_array().unwrap().iter().find(|job| job["name"] == *name).unwrap();
        let report = ask("report", &format!("loaders/{name}"), &[]);
        let (loader, verdict) = (&report["loader"], report["verdict"].as_str());
        let mut check =
            |holds: bool, what: &str| faults.extend((!holds).then(|| format!("{name}: {what}: {loader}")));
        if job.get("verdict").is_some() {
            check(verdict.is_none(), "a verdict");
            continue;
        }
        check(verdict.is_some_and(|it| it.contains("not your bottleneck") != job["starved"]), "the verdict");
        // The job's own clock cannot tell preprocessing in its loop from waiting.
        let lost = ["lost_share", "in_loop_share"]
            .map(|key| loader[key].as_f64().unwrap_or(f64::NAN))
            .iter()
            .sum::<f64>();
        check((lost - truth["lost"].as_f64().unwrap()).abs() <= 0.03, "lost_share");
        let rates = loader["batches_per_second"].as_f64().zip(truth["batches_per_second"].as_f64());
        check(rates.is_some_and(|(found, real)| (found / real - 1.0).abs() <= 0.02), "batches a second");
        let first = report["rows"].as_array().unwrap().iter().find(|row| row["preprocessing"] == true);
        check(
            truth.get("costly").is_none_or(|costly| first.is_some_and(|row| row["name"] == *costly)),
            "the first row",
        );
        // None of these jobs waits for storage, for another program or for batches to be handed over.
        let wrong = ["slow-storage", "unexplained-wait", "batch-transfer"];
        let findings = report["findings"].as_array().unwrap();
        check(!findings.iter().any(|it| wrong.iter().any(|id| it["id"] == *id)), "a finding of no use");
        let curve = ask("predict", &format!("loaders/{name}"), &[]);
        let points = curve["curve"].as_array().unwrap();
        let on_cores = |it: &&Value| it["limit"] == "cores";
        let filled = points.iter().find(on_cores).map_or(f64::INFINITY, |it| it["speedup"].as_f64().unwrap());
        let beyond = points.iter().skip_while(|it| !on_cores(it));
        check(
            beyond.clone().all(|it| it["speedup"].as_f64().unwrap() < 1.2 * filled),
            "a gain beyond the cores",
        );
        let number = |point: &Value, key: &str| point[key].as_f64().unwrap();
        let now = points.iter().find(|it| it["low"] == it["high"]).unwrap();
        let mut faster = points.iter().filter(|it| number(it, "speedup") > 1.0);
        check(
            faster.all(|it| number(it, "lost_share") <= number(now, "lost_share") + 0.005),
            "a faster job that loses more",
        );
        for key in ["workers", "epochs"] {
            check(truth.get(key).is_none_or(|real| loader[key] == *real), key);
        }
    }
    assert_eq!(faults, [""; 0]);
}

/// Here the trainer's shortest waits in validation have stacks from training.
#[test]
fn stale_stacks_do_not_make_two_loaders_share_a_turn() {
    let report = ask("report", "turns/lightning-train", &[]);
    let loaders = report["loaders"].as_array().unwrap();
    assert_eq!(loaders.len(), 2);
    for (loader, real) in loaders.iter().zip([25.673, 22.701]) {
        assert!((loader["batches_per_second"].as_f64().unwrap() / real - 1.0).abs() <= 0.02, "{loader}");
    }
}

/// In one of these each count lasts for less than a sample. The others were recorded with `--rate-step=0.5`, so
/// that an epoch's count was read only a few times.
#[test]
fn short_epochs_keep_their_batches_when_counts_go_unread() {
    let truths = truths("unread");
    assert_eq!(truths.len(), 4);
    for (name, truth) in truths {
        let found = ask("report", &format!("unread/{name}"), &[])["loader"]["batches_per_second"].as_f64();
        let error = found.unwrap() / truth["batches_per_second"].as_f64().unwrap() - 1.0;
        assert!(error.abs() <= 0.02, "{name}: {error}");
    }
}

#[test]
fn a_batch_size_is_read_from_behind_a_loaders_stages() {
    let loader = &ask("report", "loaders/grain-threads", &[])["loader"];
    let [items, batches] =
        ["items_per_second", "batches_per_second"].map(|key| loader[key].as_f64().unwrap());
    assert!((items / batches - 16.0).abs() < 1e-6, "{loader}");
}

#[test]
fn predictions_come_within_a_tenth_of_the_change_really_made() {
    let (truths, mut errors) = (truths("changes"), Vec::new());
    let rate = |run: &Value| truths.get(&format!("{}.0", run.as_str()?))?["batches_per_second"].as_f64();
    for pair in list("changes/changes.toml")["pairs"].as_array().unwrap() {
        let Some((old, new)) = rate(&pair["base"]).zip(rate(&pair["changed"])) else { continue };
        let options: Vec<_> = pair["options"].as_array().unwrap().iter().filter_map(Value::as_str).collect();
        let answer = ask("predict", &format!("changes/{}.0", pair["base"].as_str().unwrap()), &options);
        errors.push((answer["speedup"].as_f64().unwrap() * old / new - 1.0).abs());
        assert!(errors[errors.len() - 1] <= 0.1, "{pair}: {} for {}", answer["speedup"], new / old);
    }
    errors.sort_by(f64::total_cmp);
    assert!(errors.len() >= 15 && errors[errors.len() / 2] <= 0.03, "{errors:?}");
}
