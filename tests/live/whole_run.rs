//! Leaving feedscope on: the falling rate, storms of switches, stalls and metrics.

use serde_json::Value;

use crate::support::{Job, Running, Scratch, Truth, User, succeed, text, wait_until};

#[test]
fn slow_shares_and_totals_stay_right_while_the_rate_falls() {
    for source in ["perf", "ptrace"] {
        let scratch = Scratch::new(User::Unprivileged);
        let recording = scratch.record(
            &["--rate-step=4", "--rate-patience=0.1", "--source", source],
            &["python3", "record/steps.py", "30", "2"],
        );
        let report = recording.report(&[]);
        assert_eq!(report["recordings"][0]["lowest_frequency"], 5);
        let error = report["rows"][0]["share_error"].as_f64().unwrap();
        Truth::take(&scratch).assert_within(200.0 * error, &report);
        let late = recording.report(&["--from", "13", "--to", "15"]);
        let (samples, seconds) =
            (late["total"]["samples"].as_f64().unwrap(), late["total"]["cpu_seconds"].as_f64().unwrap());
        assert!((3.5..6.5).contains(&(samples / seconds)) && seconds > 2.5, "{source}: {}", late["total"]);
        assert_eq!(recording.profile().processes.len(), 3);
    }
}

#[test]
fn the_rate_falls_only_once_training_has_begun() {
    let python = torch!();
    for (seconds, options, lowest) in [("0", &[][..], 99), ("4", &[], 5), ("4", &["--no-probe"], 5)] {
        let scratch = Scratch::default();
        let options = [options, &["--rate-step=0.2"]].concat();
        let report = scratch.record(&options, &[&python, "record/slow_start.py", seconds]).report(&[]);
        assert_eq!(report["recordings"][0]["lowest_frequency"], lowest, "{options:?}");
    }
}

#[test]
fn a_given_rate_stays() {
    let scratch = Scratch::default();
    let report = scratch
        .record(&["--rate-step=0.1", "--rate-patience=0.1", "-F", "99"], &["python3", "record/steps.py", "1"])
        .report(&[]);
    assert_eq!(report["recordings"][0]["lowest_frequency"], 99);
}

#[test]
fn a_job_that_only_switches_is_left_to_signals_and_told_so() {
    let scratch = Scratch::new(User::Unprivileged);
    let bounce = scratch.compile("record/bounce.c", "bounce", &["-O2"]);
    let quality = &scratch.record(&[], &[&bounce, "4"]).report(&[])["quality"];
    assert!(
        quality["source"] == "signal" && quality["warnings"].to_string().contains("switched between"),
        "{quality}"
    );
}

#[test]
fn perf_events_come_back_after_a_storm() {
    let scratch = Scratch::new(User::Unprivileged);
    scratch.compile("record/bounce.c", "bounce", &["-O2"]);
    let recording =
        scratch.record(&["-F", "499"], &["sh", "-c", "./bounce 2.5; python3 record/steps.py 4 1"]);
    assert!(recording.summary.contains("Signals sampled part"), "{}", recording.summary);
    let whole = &recording.report(&[])["quality"];
    let seen = whole["cpu_seconds"].as_f64().unwrap() / whole["os_cpu_seconds"].as_f64().unwrap();
    assert!(whole["source"] == "perf" && (0.85..1.15).contains(&seen), "{whole:#}");
    let after = &recording.report(&["--from", "5"])["quality"];
    assert!(after["complete_stacks"].as_f64() > Some(0.95), "{after:#}");
}

#[test]
fn a_stall_is_listed_and_a_window_inside_it_waits_throughout() {
    let scratch = Scratch::new(User::Unprivileged);
    let recording = scratch.record(&[], &["python3", "record/hiccup.py", "3"]);
    let report = recording.report(&[]);
    let began: f64 = recording.stdout.lines().nth(1).unwrap().parse().unwrap();
    let (began, stall) =
        (began - report["recordings"][0]["start_unix_seconds"].as_f64().unwrap(), &report["stalls"][0]);
    let [start, seconds] = ["start", "seconds"].map(|key| stall[key].as_f64().unwrap());
    assert!((start - began).abs() < 0.3 && (2.7..3.2).contains(&seconds), "{stall}, from {began}");
    assert!(
        stall["row"] == "reconnect" && stall["where"].as_str().unwrap().ends_with("hiccup.py:14"),
        "{stall}"
    );
    assert!(recording.summary.contains("Stall at"), "{}", recording.summary);

    let [from, to] = [1.0, 2.0].map(|offset| (start + offset).to_string());
    let inside = recording.report(&["--from", &from, "--to", &to]);
    assert!(
        inside["loader"]["lost_share"].as_f64() > Some(0.999) && inside["quality"]["samples"] == 0,
        "{inside:#}"
    );
    assert_eq!([&inside["stalls"][0]["row"], &inside["rows"][0]["name"]], ["reconnect"; 2]);
    assert!((inside["stalls"][0]["seconds"].as_f64().unwrap() - 1.0).abs() < 1e-3);
    assert!(
        recording.read("report", &["--from", &from, "--to", &to, "--format", "html"]).contains("reconnect")
    );
}

#[test]
fn top_shows_a_stall_while_it_lasts() {
    let (python, scratch) = (torch!(), Scratch::new(User::Unprivileged));
    let job = Job::ready(&mut scratch.command(&[&python, "record/stuck.py"]));
    let shown =
        text(&succeed(&mut scratch.feedscope(&["top", "-p", &job.pid(), "-d", "9", "--window", "3"])).stdout);
    let last = shown.rsplit("The trainer lost").next().unwrap();
    // The loader wakes every five seconds to check on its worker.
    let lost_all = [" 100%", " over 99%"].iter().any(|start| last.starts_with(start));
    assert!(lost_all && last.contains("fetch_remote"), "{shown}");
    assert!(!shown.contains("too-few-workers"), "{shown}");
}

#[test]
fn metrics_are_kept_current_in_a_form_that_prometheus_reads() {
    let (python, scratch) = (torch!(), Scratch::new(User::Unprivileged));
    let read = "import json, sys
from prometheus_client.parser import text_string_to_metric_families as parse
print(json.dumps({it.labels.get('row', it.name): it.value for family in parse(open('job-3.prom').read()) for it in family.samples}))";
    let gauges = || {
        serde_json::from_slice::<Value>(&succeed(&mut scratch.command(&[&python, "-c", read])).stdout)
            .unwrap()
    };
    let job = [&python, "changes/job.py", "synthetic", "--work=10", "--step=10", "--workers=1"];
    let mut record = scratch.feedscope(&["record", "-o", "a \"run\"", "--metrics", "job-{rank}.prom", "--"]);
    let mut front =
        Running(record.args(job).envs([("JOB_SECONDS", "8"), ("SLURM_PROCID", "3")]).spawn().unwrap());
    let has_rate = || {
        std::fs::read_to_string(scratch.path("job-3.prom")).is_ok_and(|it| it.contains("batches_per_second"))
    };
    wait_until("the throughput is written", has_rate);
    assert_eq!(gauges()["feedscope_recording"].as_f64(), Some(1.0));
    assert!(front.0.wait().unwrap().success());
    let (last, report) = (gauges(), scratch.recording("a \"run\"").report(&[]));
    for key in ["lost_share", "batches_per_second", "items_per_second"] {
        let ratio =
            last[format!("feedscope_{key}")].as_f64().unwrap() / report["loader"][key].as_f64().unwrap();
        assert!((ratio - 1.0).abs() < 0.02, "{key}: {last} {}", report["loader"]);
    }
    let written = last["feedscope_written_timestamp_seconds"].as_f64().unwrap();
    let modified = scratch.path("job-3.prom").metadata().unwrap().modified().unwrap();
    assert!(
        (modified.duration_since(std::time::UNIX_EPOCH).unwrap().as_secs_f64() - written).abs() < 5.0,
        "{last}"
    );
    assert!(last["feedscope_recording"].as_f64() == Some(0.0) && last["Warp"].as_f64() > Some(0.3), "{last}");
}
