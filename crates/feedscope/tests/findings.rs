//! Every finding, on kept recordings of the jobs in `tests/workloads/causes`. `cargo xtask fixtures` writes them.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use feedscope_profile::keys::{fact, number};
use feedscope_profile::recording::{self, Writer};
use feedscope_profile::{MarkKind, Profile, RunId, Wait};
use feedscope_written::{Job, MODEL, NEXT, WORKER};
use serde::Deserialize;
use serde_json::Value;

#[derive(Deserialize)]
struct List {
    cause: Vec<Cause>,
}

#[derive(Deserialize)]
struct Cause {
    name: String,
    finding: String,
    script: String,
    #[serde(rename = "where")]
    mark: String,
    #[serde(default)]
    useless: Vec<String>,
}

fn root(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

fn causes() -> Vec<Cause> {
    toml::from_str::<List>(&fs::read_to_string(root("tests/workloads/causes/jobs.toml")).unwrap())
        .unwrap()
        .cause
}

fn kept(run: &str) -> PathBuf {
    root(&format!("tests/recordings/causes/{run}.fsr"))
}

fn try_report(recording: &Path, rules: Option<&str>) -> Result<Value, String> {
    feedscope("report", recording, rules)
}

/// The JSON answer, or the refusal.
fn feedscope(verb: &str, recording: &Path, rules: Option<&str>) -> Result<Value, String> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_feedscope"));
    command.args([verb, "--format", "json"]).arg(recording);
    let file = tempfile::NamedTempFile::new().unwrap();
    if let Some(rules) = rules {
        fs::write(&file, rules).unwrap();
        command.arg("--rules").arg(file.path());
    }
    let output = command.output().unwrap();
    serde_json::from_slice(&output.stdout).map_err(|_| String::from_utf8_lossy(&output.stderr).into_owned())
}

/// The findings of a recording, after the checks that hold for any.
fn findings(recording: &Path) -> Vec<Value> {
    let report = try_report(recording, None).unwrap();
    let (findings, name) = (report["findings"].as_array().unwrap().clone(), recording.display());
    let gain = |finding: &Value| finding["speedup"].as_f64();
    let ranks: Vec<_> =
        findings.iter().filter_map(|one| Some((one["cure_known"] == true, gain(one)?))).collect();
    assert!(ranks.is_sorted_by(|a, b| a >= b), "{name}: not ranked by cure and gain: {ranks:?}");
    assert!(ranks.iter().all(|(_, gain)| *gain >= 1.07), "{name}: too small a gain: {ranks:?}");
    assert!(
        report["loader"]["lost_share"].as_f64() < Some(0.2) || !findings.is_empty(),
        "{name}: no first step"
    );
    for finding in &findings {
        let says_none = finding["advice"].as_str().unwrap().starts_with("No cure is known");
        assert_eq!(says_none, finding["cure_known"] == false, "{name}: {finding}");
        assert!(!finding["title"].as_str().unwrap().starts_with("Fix "), "{name}: no title");
    }
    // What skipping costs is measured, not predicted.
    let gains: Vec<_> =
        findings.iter().filter(|one| one["id"] != "skipped-batches").filter_map(gain).collect();
    // `predict` works the ceiling out from the time lost alone, and no cure for the loader can pass it.
    let answer = feedscope("predict", recording, None);
    assert!(answer.is_ok() || gains.is_empty(), "{name}: gains {gains:?}, although {answer:?}");
    let ceiling = answer.ok().and_then(|answer| answer["ceiling"].as_f64());
    let of_loader =
        |finding: &&Value| !["checkpoints", "preprocessing-in-loop"].iter().any(|id| finding["id"] == *id);
    for finding in findings.iter().filter(of_loader) {
        let speedup = finding["speedup"].as_f64();
        assert!(
            speedup.zip(ceiling).is_none_or(|(speedup, ceiling)| speedup / 1.1 <= ceiling),
            "{name}: {finding} over {ceiling:?}"
        );
    }
    findings
}

fn findings_of(mut profile: Profile) -> Vec<Value> {
    let file = tempfile::NamedTempFile::new().unwrap();
    Writer::new(File::create(&file).unwrap()).unwrap().flush(&mut profile).unwrap();
    findings(file.path())
}

fn find<'a>(findings: &'a [Value], id: &str) -> Option<&'a Value> {
    findings.iter().find(|finding| finding["id"] == id)
}

/// The evidence and the advice of the finding `id`.
#[track_caller]
fn words(findings: &[Value], id: &str) -> String {
    let finding = find(findings, id).unwrap_or_else(|| panic!("no {id} in {findings:?}"));
    format!("{} {}", finding["evidence"].as_str().unwrap(), finding["advice"].as_str().unwrap())
}

#[test]
fn each_cause_is_found_at_its_line_with_about_its_gain_and_no_useless_advice() {
    let truth: Value =
        serde_json::from_slice(&fs::read(root("tests/recordings/causes/truth.json")).unwrap()).unwrap();
    let (mut faults, mut errors) = (Vec::new(), Vec::new());
    for Cause { name, finding, mark, useless, .. } in causes() {
        let found = findings(&kept(&format!("{name}-slow")));
        faults
            .extend(useless.iter().filter(|id| find(&found, id).is_some()).map(|id| format!("{name}: {id}")));
        let Some(finding) = find(&found, &finding) else {
            faults.push(format!("{name}: no {finding}"));
            continue;
        };
        let (slow, fixed) = (&truth[format!("{name}-slow")], &truth[format!("{name}-fixed")]);
        let line = finding["where"].as_str().and_then(|path| path.rsplit('/').next());
        if !slow["marks"][format!("where: {mark}")].as_array().unwrap().iter().any(|it| it.as_str() == line) {
            faults.push(format!("{name}: at {line:?}"));
        }
        let gain = |key: &str| Some(fixed[key].as_f64()? / slow[key].as_f64()?);
        let measured = gain("items_per_second").or(gain("batches_per_second")).unwrap();
        let promised = finding["speedup"].as_f64().unwrap();
        errors.push((promised / measured - 1.0).abs());
        faults.extend((measured < 0.7 * promised).then(|| format!("{name}: {measured} for {promised}")));
    }
    assert_eq!(faults, [""; 0]);
    errors.sort_by(f64::total_cmp);
    assert!(errors[errors.len() / 2] <= 0.2, "the median error of the gains: {errors:?}");
}

#[test]
fn no_cause_is_found_in_the_job_near_it() {
    let fires =
        |cause: &Cause| find(&findings(&kept(&format!("{}-near", cause.name))), &cause.finding).is_some();
    let wrong: Vec<_> = causes().into_iter().filter(fires).map(|cause| cause.name).collect();
    assert_eq!(wrong, [""; 0]);
}

#[test]
fn the_cure_for_needless_work_comes_first_with_its_line() {
    for cause in causes().iter().filter(|cause| cause.script == "needless.py") {
        // These jobs leave a core free, so that a second worker may gain as much.
        let found = findings(&kept(&format!("{}-slow", cause.name)));
        let first = found.iter().find(|finding| finding["id"] != "too-few-workers").unwrap();
        assert_eq!(first["id"], cause.finding, "{}", cause.name);
        assert!(first["lines"][0]["share"].as_f64() > Some(0.2), "{first}");
    }
}

#[test]
fn a_line_names_the_library_and_the_functions_under_it() {
    let line = &try_report(&kept("repeated-work-slow"), None).unwrap()["lines"][0];
    assert_eq!([&line["library"], &line["function"]], ["scipy", "median_filter"], "{line}");
    assert!(
        line["native"].is_string() && line["source"].is_null() && line["share"].as_f64() > Some(0.8),
        "{line}"
    );
}

#[test]
fn first_workers_whose_gain_is_unsure_are_advised_as_a_trial() {
    let found = findings(&root("tests/recordings/field/shape-built-in-the-loop.fsr"));
    let ids: Vec<_> =
        found.iter().map(|one| (one["id"].as_str().unwrap(), one["speedup"].is_null())).collect();
    assert_eq!(ids, [("too-few-workers", true), ("costly-transform", false)]);
    assert!(words(&found, "too-few-workers").contains("measure the gain before you keep them"));
}

#[test]
fn advice_on_a_loop_says_if_that_loop_is_a_librarys() {
    let said = |file: &str| {
        let mut job = Job::new();
        let trainer = job.process(None);
        let line = |number: u32, stack: &str| format!("<module>@train.py;fit@{file}+{number};{stack}");
        for _ in 0..100 {
            job.run(trainer, 10, &line(1, "open@PIL/Image.py"));
            job.run(trainer, 10, &line(2, "backward@torch/autograd/__init__.py"));
        }
        words(&findings_of(job.builder.profile), "no-prefetch")
    };
    let of_library = said("/site-packages/tiles/solver.py");
    assert!(of_library.contains("not in your code, but in tiles, at solver.py:11."), "{of_library}");
    assert!(!said("train.py").contains("not in your code"));
}

/// The findings of a job whose dataset spends half of its time under `stack`.
fn found_under(stack: &str) -> Vec<Value> {
    let mut job = Job::new();
    let trainer = job.process(None);
    let item = format!("{NEXT};fetch@torch/utils/data/_utils/fetch.py;__getitem__@train.py+2=mine.Pairs");
    for _ in 0..100 {
        job.run(trainer, 10, &format!("{item};{stack}"));
        job.run(trainer, 10, MODEL);
    }
    findings_of(job.builder.profile)
}

#[test]
fn numpys_generator_is_advised_only_for_the_shuffling_in_a_choice() {
    let is_advised = |native| find(&found_under(native), "random-choice").is_some();
    assert!(is_advised("mtrand.choice!mtrand.so;unnamed!mtrand.so;mtrand.permutation!mtrand.so"));
    assert!(!is_advised("mtrand.choice!mtrand.so;kahan_sum!_common.so"));
    assert!(!is_advised("mtrand.permutation!mtrand.so"));
}

#[test]
fn a_cure_fits_what_is_copied_and_says_what_its_gain_takes_for_granted() {
    let found = |under: &str| {
        let findings = found_under(&format!("deepcopy@/usr/lib/python3.11/copy.py{under}"));
        let finding = find(&findings, "deep-copy").unwrap();
        (finding["title"].as_str().unwrap().to_owned(), finding["provided"].is_string())
    };
    let tensor = ";__deepcopy__@torch/_tensor.py";
    assert_eq!(found(""), ("Copy by unpickling".into(), false));
    assert_eq!(found(tensor), ("Clone tensors".into(), false));
    for bytes in
        [";array_deepcopy!_multiarray_umath.so", &format!("{tensor};THPStorage_copy_!libtorch_python.so")]
    {
        assert_eq!(found(bytes), ("Copy only the arrays that change".into(), true));
    }
}

#[test]
fn indexing_a_whole_batch_saves_no_copying() {
    let is_advised = |native: &str| {
        let mut job = Job::new();
        let trainer = job.process(None);
        let loader = job.hooked(trainer, "DataLoader", &[(number::BATCH_SIZE, 1024)]);
        let stack = format!(
            "{NEXT};fetch@torch/utils/data/_utils/fetch.py;collate_tensor_fn@torch/utils/data/_utils/collate.py;{native}"
        );
        for _ in 0..100 {
            job.mark(trainer, loader, MarkKind::Batch, |job| _ = job.run(trainer, 10, &stack));
            job.run(trainer, 10, MODEL);
        }
        find(&findings_of(job.builder.profile), "row-by-row").is_some()
    };
    assert!(is_advised("at::native::stack!libtorch_cpu.so"));
    assert!(!is_advised("__memmove_avx512_unaligned_erms!libc.so.6"));
}

#[test]
fn the_allocator_keeps_a_worker_threads_memory_only_in_its_main_arena() {
    let has_one_arena = |in_a_thread: bool| {
        let mut job = Job::new();
        let trainer = job.process(None);
        let worker = if in_a_thread { job.thread(trainer) } else { job.process(Some(trainer)) };
        let item =
            "run@concurrent/futures/thread.py;load@train.py+40;resize@PIL/Image.py;asm_exc_page_fault!";
        for _ in 0..100 {
            job.run(worker, 40, item);
            job.wait(trainer, 30, Wait::Lock, "<module>@train.py+1;result@concurrent/futures/_base.py");
            job.run(trainer, 10, MODEL);
        }
        let findings = findings_of(job.builder.profile);
        words(&findings, "allocator-churn").contains("MALLOC_ARENA_MAX=1")
    };
    assert_eq!([false, true].map(has_one_arena), [false, true]);
}

#[test]
fn a_cure_that_changes_a_call_says_if_that_call_is_a_librarys() {
    let said = |dataset: &str| {
        let mut job = Job::new();
        let trainer = job.process(None);
        let item =
            format!("{NEXT};fetch@torch/utils/data/_utils/fetch.py;__getitem__@{dataset}+2=tiles.Tiles");
        for _ in 0..100 {
            job.run(trainer, 10, &format!("{item};__getitem__@/site-packages/pandas/core/indexing.py"));
            job.run(trainer, 10, MODEL);
        }
        words(&findings_of(job.builder.profile), "pandas-lookup")
    };
    let of_library = said("/site-packages/tiles/data.py");
    assert!(of_library.contains("not in your code, but in tiles, at data.py:12."), "{of_library}");
    assert!(!said("train.py").contains("not in your code"));
}

#[test]
fn a_program_that_a_transform_runs_is_that_transforms_cost() {
    for job in ["programs-without-workers-slow", "programs-without-workers-near"] {
        let report = try_report(&kept(job), None).unwrap();
        let first = &report["rows"][0];
        assert!(first["name"].as_str().unwrap().starts_with("<lambda>"), "{job}: {first}");
        assert!(first["share"].as_f64() > Some(0.85), "{job}: {first}");
    }
    let crowded = try_report(&kept("programs-without-workers-near"), None).unwrap();
    assert_eq!(crowded["loader"]["limit"], "cores");
}

#[test]
fn a_finding_gives_the_command_that_tests_it() {
    for (job, id, options) in [
        ("too-few-workers", "too-few-workers", Some("--workers 2")),
        ("no-workers-in-short-epochs", "too-few-workers", Some("--workers 2 --persistent")),
        ("inner-workers", "too-few-workers", Some("--against 'COMMAND OF THE COPY'")),
        ("worker-restarts", "worker-restarts", Some("--persistent")),
        ("competing-pools", "competing-pools", Some("--env OPENBLAS_NUM_THREADS=1")),
        ("costly-transform", "costly-transform", Some("--free-input")),
        ("python-loop", "python-loop", Some("--against 'COMMAND OF THE COPY'")),
        ("limited-cpus", "limited-cpus", None),
    ] {
        let found = findings(&kept(&format!("{job}-slow")));
        let command = find(&found, id).unwrap()["try"].as_str();
        let parts = command.and_then(|command| command.strip_prefix("feedscope try ")?.split_once(" -- "));
        assert_eq!(parts.map(|(options, _)| options), options, "{command:?}");
        assert!(parts.is_none_or(|(_, rest)| rest.ends_with(&format!(".py {job} slow"))), "{command:?}");
    }
}

#[test]
fn advice_uses_the_frameworks_own_setting() {
    for (job, id, expected) in [
        ("loaders/hf-trainer-pictures", "too-few-workers", "Give TrainingArguments `dataloader_num_workers="),
        ("field/grain-starved", "too-few-workers", "`to_iter_dataset(ReadOptions(num_threads="),
        ("field/grain-starved", "slow-sampler", "No cure is known"),
        ("field/ultralytics-starved", "too-few-workers", "Give model.train `workers="),
        (
            "causes/inner-workers-slow",
            "too-few-workers",
            "the inner DataLoader, and not the loader around it, `num_workers=2`",
        ),
        (
            "causes/workers-behind-tf-data-slow",
            "too-few-workers",
            "the inner DataLoader, and not the loader around it, `num_workers=2`",
        ),
        ("causes/inner-pool-slow", "too-few-workers", "the loader or pool inside the dataset"),
        ("causes/daemonic-trainer-slow", "too-few-workers", "First run it in a process of"),
        ("field/keras-tensorflow-starved", "too-few-workers", "as a PyDataset, `workers="),
        ("field/shape-looping-graph", "no-prefetch", "`dataset.prefetch(2)`"),
        ("field/shape-one-call-at-a-time", "too-few-workers", "`num_parallel_calls="),
        ("causes/no-workers-in-short-epochs-slow", "too-few-workers", "pass `persistent_workers=True`"),
    ] {
        let words = words(&findings(&root(&format!("tests/recordings/{job}.fsr"))), id);
        assert!(words.contains(expected), "{job}: {words}");
    }
}

#[test]
fn a_pipeline_that_prefetches_for_a_graph_is_not_told_to() {
    let found = findings(&root("tests/recordings/field/shape-steps-in-a-loop.fsr"));
    assert!(!found.is_empty() && find(&found, "no-prefetch").is_none(), "{found:?}");
}

#[test]
fn a_native_stages_own_work_has_its_row_and_is_promised_nothing_of_more_workers() {
    let shuffling = try_report(&root("tests/recordings/field/shape-shuffling.fsr"), None).unwrap();
    assert_eq!(shuffling["loader"]["limit"], "workers");
    assert_eq!(find(shuffling["findings"].as_array().unwrap(), "too-few-workers"), None);
    assert!(shuffling["rows"][0]["name"].as_str().unwrap().ends_with("Dataset"), "{}", shuffling["rows"][0]);
}

#[test]
fn the_brief_has_all_that_a_reader_needs_on_two_pages() {
    let mut command = Command::new(env!("CARGO_BIN_EXE_feedscope"));
    let output =
        command.args(["report", "--format", "markdown"]).arg(kept("whole-array-slow")).output().unwrap();
    let brief = String::from_utf8(output.stdout).unwrap();
    let mut rest = brief.as_str();
    for expected in [
        "The trainer lost",
        "## Budget",
        "| input | ",
        "### 2. Read only the part that an item uses (needless.py:",
        "```sh\nfeedscope try --against",
        "## Costliest lines",
        "in `numpy: load",
        "`batch_size=8, prefetch_factor=2`",
        "(`float32[8,128,128]`)",
        "## Machine\n\n- 2 CPUs",
    ] {
        rest = rest.split_once(expected).unwrap_or_else(|| panic!("no {expected} in {brief}")).1;
    }
    assert!(brief.lines().count() < 110, "{brief}");
}

#[test]
fn every_cause_that_a_rule_knows_has_a_job() {
    let rules: Value =
        toml::from_str(&fs::read_to_string(root("crates/attribute/rules/causes.toml")).unwrap()).unwrap();
    let jobs = causes();
    for rule in rules["cause"].as_array().unwrap() {
        assert!(jobs.iter().any(|job| rule["id"] == job.finding), "{} has no job", rule["id"]);
    }
}

#[test]
fn the_words_hold_the_jobs_own_settings_and_names() {
    for (job, id, expected) in [
        ("no-workers", "too-few-workers", "`num_workers=2` where it has 0 now"),
        ("too-few-workers", "too-few-workers", "`num_workers=2` where it has 1 now"),
        ("too-few-shards", "too-few-shards", "2 of 4 workers had no data"),
        ("loader-overhead", "loader-overhead", "`batch_size=2` where it is 1 now"),
        ("competing-pools", "competing-pools", "OPENBLAS_NUM_THREADS=1"),
        ("allocator-churn", "allocator-churn", "MALLOC_MMAP_MAX_=0"),
        ("late-resize", "late-shrink", "GaussianBlur took"),
        ("late-resize", "late-shrink", "runs before Resize"),
        ("gzip-seek", "wasted-decompression", "Seeking in compressed files"),
        ("checkpoints", "checkpoints", "of the trainer's time"),
        ("spread-cost", "spread-cost", "steps stands out"),
        ("costly-transform", "costly-transform", "in Image.__transformer and its native "),
        ("costly-transform", "costly-transform", "native code. No cure is known. Without this cost"),
        ("whole-array", "needless-reading", "for each item of 64.0 KiB that it delivers"),
        ("whole-array", "needless-reading", "mmap_mode"),
        ("whole-chunks", "needless-reading", "smaller chunks"),
        (
            "view-transfer",
            "view-transfer",
            "Workers send 16.0 MiB for each batch of 64.0 KiB (float32[128,128])",
        ),
        ("repeated-work", "repeated-work", "in each of 6 epochs. One epoch's items have 3.7 MiB."),
        ("fixed-after-random", "fixed-after-random", "the order of Resize and RandomHorizontalFlip"),
        ("skipped-batches", "skipped-batches", "batch_sampler=Skipping"),
    ] {
        let words = words(&findings(&kept(&format!("{job}-slow"))), id);
        assert!(words.contains(expected), "{job}: {words}");
    }
}

#[test]
fn in_order_is_advised_only_to_a_pytorch_that_has_it() {
    let mut profile = recording::open(&kept("ordered-delivery-slow")).unwrap();
    assert!(words(&findings_of(profile.clone()), "ordered-delivery").contains("in_order=False"));
    let names = profile.names.clone();
    profile.readings.retain(|reading| names[reading.name] != number::IN_ORDER);
    let older = words(&findings_of(profile), "ordered-delivery");
    assert!(older.contains("prefetch_factor=8") && !older.contains("in_order"), "{older}");
}

#[test]
fn workers_that_stall_together_are_told_to_queue_more_and_to_keep_their_order() {
    let found = findings(&kept("joint-stalls-slow"));
    assert_eq!(found[0]["id"], "ordered-delivery");
    let words = words(&found, "ordered-delivery");
    assert!(words.contains("prefetch_factor=32") && !words.contains("in_order"), "{words}");
}

/// The slow run of `job`, as if the probe had seen this `value` in its loader's batches.
fn with_batches(job: &str, key: &str, value: i64) -> Profile {
    let mut profile = recording::open(&kept(&format!("{job}-slow"))).unwrap();
    let loader = profile.marked.iter().find(|(_, marked)| marked.kind == "DataLoader").unwrap().0;
    profile.marked[loader].numbers.insert(key.into(), value);
    profile
}

#[test]
fn no_deeper_queue_is_advised_than_shared_memory_holds() {
    for (job, id, workers, fit) in
        [("short-queue", "short-queue", 1, 5), ("joint-stalls", "ordered-delivery", 2, 25)]
    {
        let mut profile = with_batches(job, number::STORAGE_BYTES, 7_000_000 / workers / fit);
        // Advice fills 8.5 of these 10 megabytes, so that each worker has room for so many more batches.
        profile.runs[RunId(0)].facts.insert(fact::SHM_LEVEL.into(), "1499999/10000000".into());
        let words = words(&findings_of(profile), id);
        assert!(words.contains(&format!("prefetch_factor={}", 2 + fit)), "{job}: {words}");
    }
}

#[test]
fn no_deeper_queue_is_advised_than_a_process_has_open_files_for() {
    let with_tensors = |job, count| findings_of(with_batches(job, number::BATCH_ARRAYS, count));
    assert!(words(&with_tensors("short-queue", 100), "short-queue").contains("prefetch_factor=8"));
    assert_eq!(find(&with_tensors("joint-stalls", 500), "ordered-delivery"), None);
}

#[test]
fn a_wait_that_nothing_accounts_for_is_a_first_step_too() {
    let waiting = |milliseconds| {
        let mut job = Job::new();
        let trainer = job.process(None);
        let worker = job.process(Some(trainer));
        job.run(worker, 1, WORKER);
        job.wait(worker, 5000, Wait::Peer, &format!("{WORKER};get@multiprocessing/queues.py"));
        for _ in 0..50 {
            job.wait(trainer, 100 - milliseconds, Wait::Lock, MODEL);
            job.wait(trainer, milliseconds, Wait::Peer, NEXT);
        }
        findings_of(job.builder.profile)
    };
    assert!(words(&waiting(60), "unexplained-wait").contains("waited 60% of its time at train.py:10"));
    assert_eq!(waiting(2), [Value::Null; 0]);
}

const RULE: &str = r#"
[[cause]]
id = "rotating"
function = "rotate"
evidence = "{row} took {share} of {whole} at {where}."
advice = "Rotate {batch_size} at once with {x}."
"#;

#[test]
fn a_users_rule_takes_the_place_of_the_unknown_cause() {
    let with = |more: &str| {
        let report = try_report(&kept("costly-transform-slow"), Some(&format!("{RULE}{more}"))).unwrap();
        report["findings"].as_array().unwrap().clone()
    };
    let (ended, halved) = (with(""), with("remains = 0.5"));
    let said = words(&ended, "rotating");
    assert!(said.starts_with("warp took ") && said.contains("% of the loader's work at items.py:"), "{said}");
    assert!(said.ends_with("Rotate 4 at once with {x}."), "{said}");
    assert!(find(&ended, "costly-transform").is_none());
    let gain = |findings: &[Value]| find(findings, "rotating").unwrap()["speedup"].as_f64().unwrap();
    assert!(gain(&ended) > 1.3 * gain(&halved), "{} and {}", gain(&ended), gain(&halved));
    for condition in [
        "during = 'step'",
        "row = 'Collation'",
        "least_batch_size = 5",
        "least_item_seconds = 1",
        "most_item_seconds = 0.001",
    ] {
        assert!(find(&with(condition), "rotating").is_none(), "{condition}");
    }
}

#[test]
fn a_faulty_cause_is_refused_with_its_line() {
    for (rules, expected) in [
        (format!("{RULE}remains = 1"), "line 7: expected a number from 0 to below 1"),
        (format!("{RULE}most_item_seconds = -1.0"), "line 7: expected a number of seconds"),
        (format!("{RULE}during = 'steps'"), "line 7: \"steps\" is no part of a job; did you mean \"step\"?"),
        (
            RULE.replace("{share}", "{shares}"),
            "line 5: \"shares\" is no placeholder; did you mean \"share\"?",
        ),
        (RULE.replace("id =", "#"), "line 2: [[cause]] needs an id"),
        (RULE.replace("advice =", "#"), "line 2: [[cause]] needs evidence and advice"),
    ] {
        let refusal = try_report(&kept("costly-transform-slow"), Some(&rules)).unwrap_err();
        assert!(refusal.contains(expected), "{refusal}");
    }
}
