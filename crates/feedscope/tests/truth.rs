//! Verdicts and predictions on kept recordings of real jobs, against the jobs' own clocks. `cargo xtask fixtures`
//! writes them from the runs of `cargo xtask bench`.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use feedscope_profile::recording::{self, Writer};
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

fn kept(run: &str) -> PathBuf {
    root(&format!("recordings/{run}.fsr"))
}

/// The JSON answer, or else the refusal as a string.
fn ask_of(verb: &str, recording: &Path, options: &[&str]) -> Value {
    let mut command = Command::new(env!("CARGO_BIN_EXE_feedscope"));
    let output = command.args([verb, "--format=json"]).arg(recording).args(options).output().unwrap();
    serde_json::from_slice(&output.stdout).unwrap_or_else(|_| String::from_utf8_lossy(&output.stderr).into())
}

fn ask(verb: &str, run: &str, options: &[&str]) -> Value {
    ask_of(verb, &kept(run), options)
}

fn is_cleared(report: &Value) -> bool {
    report["verdict"].as_str().is_some_and(|text| text.contains("not your bottleneck"))
}

/// Compares what was missed with the list of known misses, so that neither a new miss nor a mended one goes unseen.
#[track_caller]
fn assert_misses(kind: &str, found: &BTreeMap<String, String>) {
    let known: Value = toml::from_str(&fs::read_to_string(root("recordings/misses.toml")).unwrap()).unwrap();
    let known = known[kind].as_object().unwrap();
    let new: Vec<_> = found.iter().filter(|(miss, _)| !known.contains_key(*miss)).collect();
    let mended: Vec<_> = known.keys().filter(|miss| !found.contains_key(*miss)).collect();
    assert!(
        new.is_empty() && mended.is_empty(),
        "not in misses.toml: {new:#?}\nno longer missed: {mended:#?}"
    );
}

/// The targets that `recording` of `job` misses, each with what was found.
fn misses(recording: &Path, job: &Value, truth: &Value, has_marks: bool) -> Vec<(&'static str, String)> {
    let report = ask_of("report", recording, &[]);
    assert_eq!(report["incidents"], Value::Array(Vec::new()), "{}", job["name"]);
    let loader = if job["times_only_training"] == true { &report["loaders"][0] } else { &report["loader"] };
    let (verdict, mut missed) = (report["verdict"].as_str(), Vec::new());
    let cleared = is_cleared(&report);
    // On some machines a job that is meant to be fed is not.
    let is_starved = job["starved"] == true || truth["lost"].as_f64() >= Some(0.1);
    assert!(!(cleared && is_starved), "{}: {verdict:?}", job["name"]);
    let mut check =
        |what, holds: bool, found: &dyn Display| missed.extend((!holds).then(|| (what, found.to_string())));
    if job.get("verdict").is_some() || verdict.is_none() {
        check("verdict", job.get("verdict").is_some() == verdict.is_none(), &report["verdict"]);
        return missed;
    }
    check("verdict", cleared != is_starved, &report["verdict"]);
    let is_marked = has_marks && loader["evidence"] == "marked";
    let in_loop = if job["times_its_loop"] == true { loader["in_loop_share"].as_f64() } else { None };
    let lost = loader["lost_share"].as_f64().unwrap_or(f64::NAN) + in_loop.unwrap_or(0.0);
    // No clock of the job's measures the time that workers take from its step.
    if let Some(real) = truth["lost"].as_f64() {
        let allowed = if is_marked && truth["synchronous"] != false { 0.01 } else { 0.05 };
        check("lost", (lost - real).abs() <= allowed, &(lost - real));
    }
    match loader["batches_per_second"].as_f64().zip(truth["batches_per_second"].as_f64()) {
        Some((found, real)) => {
            check("rate", (found / real - 1.0).abs() <= if is_marked { 0.01 } else { 0.05 }, &(found / real))
        }
        None => check("rate", !is_marked, &"none"),
    }
    for key in ["workers", "epochs", "batches"].into_iter().filter(|key| is_marked || *key == "workers") {
        check(key, truth.get(key).is_none_or(|real| loader[key] == *real), &loader[key]);
    }
    let first = &report["rows"][0]["name"];
    check("row", truth.get("costly").is_none_or(|costly| first == costly), first);
    if job["waits_for_a_program"] == true {
        check("findings", report["findings"][0]["id"] == "unexplained-wait", &report["findings"]);
        return missed;
    }
    // The others wait for no other program. One that is meant to be fed can only wait for batches to be
    // handed over, and the others have a far larger cost.
    let wrong: &[_] =
        if job["starved"] == true { &["unexplained-wait", "batch-transfer"] } else { &["unexplained-wait"] };
    let useless = report["findings"]
        .as_array()
        .unwrap()
        .iter()
        .find(|finding| wrong.iter().any(|id| finding["id"] == *id));
    check("findings", useless.is_none(), &useless.map_or(&Value::Null, |finding| &finding["id"]));

    let answer = ask_of("predict", recording, &[]);
    check("predict", answer.is_object(), &answer);
    let points = answer["curve"].as_array().map_or(&[][..], Vec::as_slice);
    let number = |point: &Value, key: &str| point[key].as_f64().unwrap();
    let mut on_cores =
        points.iter().skip_while(|point| point["limit"] != "cores").map(|point| number(point, "speedup"));
    let filled = on_cores.next().unwrap_or(f64::INFINITY);
    check("cores", on_cores.all(|speedup| speedup < 1.2 * filled), &"a gain beyond the cores");
    let now = points
        .iter()
        .find(|point| point["low"] == point["high"])
        .map_or(1.0, |now| number(now, "lost_share"));
    // Fewer workers may turn time that they took from the step into waiting.
    let now = now + loader["contention_share"].as_f64().unwrap_or(0.0);
    let mut faster = points.iter().filter(|point| number(point, "speedup") > 1.0);
    check(
        "curve",
        faster.all(|point| number(point, "lost_share") <= now + 0.005),
        &"a faster job that loses more",
    );
    missed
}

/// Judges every job of `kind` as it was recorded, and one that has marks also without them.
fn judge_all(kind: &str) {
    let (truths, jobs, mut found) = (truths(kind), list(&format!("{kind}/jobs.toml")), BTreeMap::new());
    for job in jobs["job"].as_array().unwrap() {
        let name = job["name"].as_str().unwrap();
        let (path, unmarked) = (kept(&format!("{kind}/{name}")), tempfile::NamedTempFile::new().unwrap());
        let mut profile = recording::open(&path).unwrap_or_else(|error| panic!("{name}: {error}"));
        let has_marks = !std::mem::take(&mut profile.marks).is_empty();
        let mut note = |how: &str, misses: Vec<_>| {
            found.extend(misses.into_iter().map(|(what, seen)| (format!("{name}{how}: {what}"), seen)))
        };
        note("", misses(&path, job, &truths[name], has_marks));
        if has_marks {
            Writer::new(File::create(&unmarked).unwrap()).unwrap().flush(&mut profile).unwrap();
            note(" without marks", misses(unmarked.path(), job, &truths[name], false));
        }
    }
    assert_misses(kind, &found);
}

#[test]
fn each_loader_gets_its_verdict_its_throughput_and_its_costly_row() {
    judge_all("loaders");
}

#[test]
fn so_does_other_peoples_training_code() {
    judge_all("field");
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
fn counts_that_go_unread_give_no_wrong_rate() {
    let truths = truths("unread");
    assert_eq!(truths.len(), 4);
    for (name, truth) in truths {
        let found = ask("report", &format!("unread/{name}"), &[])["loader"]["batches_per_second"].as_f64();
        let error = found.map(|found| found / truth["batches_per_second"].as_f64().unwrap() - 1.0);
        assert!(error.is_none_or(|error| error.abs() <= 0.05), "{name}: {error:?}");
    }
}

#[test]
fn a_count_that_was_not_marked_is_not_stated_as_exact() {
    let verdict = |run| ask("report", run, &[])["verdict"].to_string();
    assert!(verdict("field/no-loader-starved").contains("batches a second (about "));
    assert!(verdict("unread/new-iterator-persistent").contains("Starting and ending at least "));
    assert!(!verdict("field/timm-starved").contains("(about "));
}

/// Workers may idle while the trainer waits, for the GIL or for a scheduler, and still work ahead.
#[test]
fn only_workers_that_rest_during_the_step_are_told_to_prefetch() {
    for (run, is_told) in
        [("loaders/thread-pool", true), ("loaders/ray", false), ("field/shape-python-in-tf-data", false)]
    {
        let findings = ask("report", run, &[])["findings"].as_array().unwrap().clone();
        assert_eq!(findings.iter().any(|finding| finding["id"] == "no-prefetch"), is_told, "{run}");
    }
}

#[test]
fn the_trainer_is_told_to_queue_the_batches_that_it_accumulates() {
    let report = ask("report", "field/shape-accumulating", &[]);
    assert_eq!(report["loader"]["limit"], "queue");
    assert!(report["findings"][0]["advice"].as_str().unwrap().contains("dataloader_prefetch_factor=16"));
}

/// The lock is always held, so one worker is about as fast as any number.
#[test]
fn workers_that_queue_for_a_lock_are_promised_nothing_by_more() {
    let report = ask("report", "field/shape-shared-lock", &[]);
    assert_eq!(report["loader"]["limit"], "lock");
    assert!(report["findings"].as_array().unwrap().iter().all(|it| it["id"] != "too-few-workers"));
    for workers in ["--workers=1", "--workers=4"] {
        let speedup = ask("predict", "field/shape-shared-lock", &[workers])["speedup"].as_f64().unwrap();
        assert!((0.9..1.02).contains(&speedup), "{workers}: {speedup}");
    }
}

#[test]
fn augmentation_in_a_model_is_named_and_gets_no_advice_for_a_loop() {
    let [eager, compiled] = ["augmenting-layers", "compiled-augmentation"]
        .map(|job| ask("report", &format!("field/shape-{job}"), &[]));
    assert!(eager["rows"][0]["name"].as_str().unwrap().starts_with("Random"), "{}", eager["rows"][0]);
    assert_eq!(eager["findings"], Value::Array(Vec::new()));
    assert!(compiled["verdict"].as_str().unwrap().contains("RandomRotation is compiled into its step"));
}

#[test]
fn backward_passes_count_every_batch_of_a_loop_that_has_no_loader() {
    let truths = truths("field");
    for job in
        ["no-loader-starved", "no-loader-fed", "shape-opened-for-a-thread", "shape-piped", "shape-two-lines"]
    {
        assert_eq!(
            ask("report", &format!("field/{job}"), &[])["loader"]["batches"],
            truths[job]["batches"],
            "{job}"
        );
    }
}

/// TensorFlow runs this job's one generator on two threads in turn.
#[test]
fn threads_that_pass_one_task_around_are_one_worker() {
    assert_eq!(ask("report", "field/keras-tensorflow-starved", &[])["loader"]["workers"], 1);
    assert_eq!(ask("predict", "field/keras-tensorflow-starved", &[])["workers"], 2);
}

#[test]
fn epochs_are_counted_where_another_thread_asks_the_loader() {
    assert_eq!(ask("report", "field/shape-opened-for-a-thread", &[])["loader"]["epochs"], 4);
}

#[test]
fn epochs_are_the_limit_also_where_they_are_too_short_to_count_their_batches() {
    assert_eq!(ask("report", "unread/new-iterator-persistent", &[])["loader"]["limit"], "epochs");
}

/// The window lies inside one stall.
#[test]
fn a_window_without_a_batch_gets_no_prediction() {
    let answer = ask("predict", "field/shape-cold-shard", &["--from=5.3", "--to=6.5"]);
    assert!(answer.as_str().is_some_and(|refusal| refusal.contains("too few batches")), "{answer}");
}

#[test]
fn a_batch_size_is_read_from_behind_a_loaders_stages() {
    assert_eq!(ask("report", "loaders/grain-threads", &[])["loaders"][0]["settings"]["batch_size"], 16);
}

#[test]
fn predictions_come_within_a_tenth_of_the_change_really_made() {
    let (truths, mut errors, mut found) = (truths("changes"), Vec::new(), BTreeMap::new());
    let rate = |run: &str| truths[&format!("{run}.0")]["batches_per_second"].as_f64().unwrap();
    for pair in list("changes/changes.toml")["pairs"].as_array().unwrap() {
        let [base, changed] = ["base", "changed"].map(|key| pair[key].as_str().unwrap());
        let options: Vec<_> = pair["options"].as_array().unwrap().iter().filter_map(Value::as_str).collect();
        let (answer, real) =
            (ask("predict", &format!("changes/{base}.0"), &options), rate(changed) / rate(base));
        let error = answer["speedup"].as_f64().map_or(f64::INFINITY, |speedup| (speedup / real - 1.0).abs());
        found.extend(
            (error > 0.1)
                .then(|| (format!("{base} to {changed}"), format!("{} for {real}", answer["speedup"]))),
        );
        errors.push(error);
    }
    errors.sort_by(f64::total_cmp);
    let median = errors[errors.len() / 2];
    found.extend((median > 0.03).then(|| ("median".into(), median.to_string())));
    assert_misses("changes", &found);
}

/// These were recorded on an H100, with the truth from torch.profiler's kernels.
#[test]
fn a_real_gpu_gets_its_idle_time_its_cause_and_its_verdict() {
    let (truths, mut found) = (truths("on_gpu"), BTreeMap::new());
    for job in list("on_gpu/jobs.toml")["job"].as_array().unwrap() {
        let name = job["name"].as_str().unwrap();
        let (report, truth) = (ask("report", &format!("on_gpu/{name}"), &[]), &truths[name]);
        let cleared = is_cleared(&report);
        assert!(!cleared || job["cleared"] == true, "{name}: {}", report["verdict"]);
        let (gpu, first, allowed) =
            (&report["gpus"][0], &report["findings"][0]["id"], job["findings"].as_array().unwrap());
        let is_right = allowed.contains(first) || (allowed.is_empty() && first.is_null());
        found.extend((!is_right).then(|| (format!("{name}: first finding"), first.to_string())));

        let off =
            |found: &Value, real: &Value| found.as_f64().unwrap_or(f64::INFINITY) - real.as_f64().unwrap();
        let (rate, real) = (&report["loader"]["batches_per_second"], &truth["batches_per_second"]);
        let is_marked = report["loader"]["evidence"] == "marked";
        for (what, error, most) in [
            ("idle", -off(&gpu["busy_share"], &truth["gpu_busy"]), 0.03),
            ("for data", off(&gpu["idle_for_data_share"], &truth["idle_in"]["input"]), 0.03),
            ("rate", off(rate, real) / real.as_f64().unwrap(), if is_marked { 0.01 } else { 0.05 }),
        ] {
            found.extend((error.abs() > most).then(|| (format!("{name}: {what}"), error.to_string())));
        }
        found.extend(
            (job["cleared"] != cleared).then(|| (format!("{name}: verdict"), report["verdict"].to_string())),
        );
    }
    assert_misses("on_gpu", &found);
}

#[test]
fn gains_on_a_real_gpu_and_sixteen_cores_come_within_a_tenth() {
    let (truths, jobs, mut found) = (truths("on_gpu"), list("on_gpu/jobs.toml"), BTreeMap::new());
    let rate = |run: &str| truths[run]["batches_per_second"].as_f64().unwrap();
    let mut check = |from: &str, to: &str, predicted: &Value| {
        let real = rate(to) / rate(from);
        let is_off = predicted.as_f64().is_none_or(|predicted| (predicted / real - 1.0).abs() > 0.1);
        found.extend(is_off.then(|| (format!("{from} to {to}"), format!("{predicted} for {real}"))));
    };
    for sweep in jobs["sweep"].as_array().unwrap() {
        let (name, counts) = (sweep["name"].as_str().unwrap(), sweep["workers"].as_array().unwrap());
        for (from, to) in counts
            .iter()
            .flat_map(|from| counts.iter().map(move |to| (from, to)))
            .filter(|(from, to)| from != to)
        {
            let answer = ask("predict", &format!("on_gpu/{name}-{from}"), &[&format!("--workers={to}")]);
            check(&format!("{name}-{from}"), &format!("{name}-{to}"), &answer["speedup"]);
        }
    }
    for cure in jobs["cure"].as_array().unwrap() {
        let [slow, fixed] = ["slow", "fixed"].map(|how| format!("{}-{how}", cure["name"].as_str().unwrap()));
        let report = ask("report", &format!("on_gpu/{slow}"), &[]);
        let finding = report["findings"].as_array().unwrap().iter().find(|it| it["id"] == cure["finding"]);
        check(&slow, &fixed, &finding.unwrap()["speedup"]);
    }
    assert_misses("gains_on_gpu", &found);
}

#[test]
fn a_wait_that_a_framework_makes_by_itself_gets_that_frameworks_setting() {
    for (run, setting) in [
        ("lightning-slow", "prog_bar=False"),
        ("transformers-slow", "logging_nan_inf_filter=False"),
        ("pinned", "total.item()"),
    ] {
        let report = ask("report", &format!("on_gpu/{run}"), &[]);
        let sync = report["findings"].as_array().unwrap().iter().find(|it| it["id"] == "sync-every-step");
        assert!(sync.unwrap()["advice"].as_str().unwrap().contains(setting), "{run}");
    }
}

#[test]
fn a_dataset_that_uses_the_gpu_is_told_to_leave_it_before_it_gets_workers() {
    // Keras moves batches to the GPU outside the dataset that its workers run.
    for (run, uses_it) in [("resident", true), ("keras-torch-starved", false), ("validated", false)] {
        let report = ask("report", &format!("on_gpu/{run}"), &[]);
        let mut findings = report["findings"].as_array().unwrap().iter();
        let workers = findings.find(|it| it["id"] == "too-few-workers").unwrap();
        let warns =
            workers["advice"].as_str().unwrap().starts_with("The dataset or its collate_fn uses the GPU");
        assert_eq!((warns, workers["speedup"].is_null()), (uses_it, uses_it), "{run}");
    }
}

#[test]
fn a_dataset_that_calls_jax_is_told_to_leave_it_before_it_gets_workers() {
    let report = ask("report", "field/shape-items-on-the-device", &[]);
    let workers = report["findings"].as_array().unwrap().iter().find(|it| it["id"] == "too-few-workers");
    assert!(
        workers.unwrap()["advice"].as_str().unwrap().starts_with("The code that prepares the data calls JAX")
    );
}

/// `queued-graphs` is a run of `graph-fed` that waits long for its second batch. Its first twenty launches return at
/// once, and no optimizer is seen inside a CUDA graph.
#[test]
fn queued_steps_are_told_from_skipped_batches() {
    let (queued, skipped) =
        (ask("report", "on_gpu/queued-graphs", &[]), ask("report", "on_gpu/resumed", &[]));
    assert!(queued["findings"].as_array().unwrap().iter().all(|it| it["id"] != "skipped-batches"));
    assert!(
        queued["gpus"][0]["idle_for_data_share"].as_f64() > Some(0.1),
        "nothing is looked for in a fed job"
    );
    assert_eq!(skipped["loader"]["limit"], "skipping");
}

/// TensorFlow's threads wait for the GIL before they have any Python frame.
#[test]
fn python_in_tf_data_is_seen_to_queue_for_the_gil() {
    let report = ask("report", "field/shape-python-in-tf-data", &[]);
    let gil = report["findings"].as_array().unwrap().iter().find(|finding| finding["id"] == "gil");
    assert!(gil.unwrap()["advice"].as_str().unwrap().contains("TensorFlow's own operators"));
}
