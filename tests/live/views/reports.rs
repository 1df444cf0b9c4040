//! Tables, graphs and selection.

use feedscope_profile::keys::{counter, fact, process};
use feedscope_profile::{Event, Frame, FrameKind, Isa, Method, ProcessId, PythonRead, Source, WalkEnd};
use serde_json::json;

use super::fixture::{Fixture, MS, TRAINER, WORKER};
use super::{assert_has, drawn, names, number, row, rows};
use crate::support::{Scratch, fail};

const RESIZE: u64 = 400 * MS + 100;
const FLIP: u64 = 200 * MS + 1400;
const TOTAL: u64 = RESIZE + FLIP + 1100 * MS;

#[test]
fn preprocessing_comes_first_with_its_own_subtotal() {
    let scratch = Scratch::default();
    let recording = Fixture::loader().save(&scratch, "run");
    let report = recording.report(&[]);
    assert_eq!(names(&report), ["Resize", "Flip", "Normalize", "[start-up]"]);
    let resize = row(&report, "Resize");
    assert_eq!(
        (&report["schema"], &resize["samples"], &resize["value"]),
        (&json!(1), &json!(110), &json!(RESIZE))
    );
    assert_eq!((number(&resize["cpu_seconds"]), number(&resize["spin_seconds"])), (0.4000001, 0.0));
    assert!((number(&resize["share"]) - RESIZE as f64 / TOTAL as f64).abs() < 1e-12);
    assert!((0.02..0.1).contains(&number(&resize["share_error"])));
    assert_eq!(report["preprocessing"]["value"], RESIZE + FLIP + 100 * MS);
    assert_eq!(resize["functions"][0]["name"], "resample");
    assert_eq!((&report["findings"], &report["loader"]["wait_share"]), (&json!([]), &json!(null)));

    let table = recording.read("report", &[]);
    assert_has(&table, &["Resize 400 ms 23.5%", "Preprocessing 700 ms 41.2%", "Total 1.70 s 100.0%"]);
    assert!(table.rsplit("\n\n").next().unwrap().starts_with("Trust: 380 samples; 0 lost"), "{table}");
}

#[test]
fn every_table_and_view_has_the_same_total() {
    let scratch = Scratch::default();
    let recording = Fixture::loader().save(&scratch, "run");
    for by in ["transform", "function", "library", "process", "thread"] {
        let report = recording.report(&["--by", by]);
        assert_eq!(
            rows(&report).iter().map(|row| row["value"].as_u64().unwrap()).sum::<u64>(),
            TOTAL,
            "{by}"
        );
        let sheet = recording.read("report", &["--by", by, "--format", "csv"]);
        let lines = csv::Reader::from_reader(sheet.as_bytes())
            .into_deserialize::<std::collections::BTreeMap<String, String>>();
        assert_eq!(
            lines.map(|line| line.unwrap()["value"].parse::<u64>().unwrap()).sum::<u64>(),
            TOTAL,
            "{by}"
        );
    }
    for view in ["transforms", "calls", "native"] {
        assert_eq!(
            recording.folded(&["--view", view]).iter().map(|(_, weight)| weight).sum::<f64>(),
            TOTAL as f64
        );
        let frames = drawn(&recording.read("flame", &["--view", view]));
        for depth in [0, 1] {
            assert_eq!(
                frames.iter().filter(|frame| frame.depth == depth).map(|frame| frame.weight).sum::<u64>(),
                TOTAL
            );
        }
    }
    let frames = drawn(&recording.read("flame", &[]));
    assert!(frames.iter().any(|frame| frame.title == "Resize (400 ms, 23.5%)" && frame.weight == RESIZE));
    assert_eq!(recording.read("flame", &[]), recording.read("flame", &[]));
}

#[test]
fn views_start_and_fold_as_documented() {
    let scratch = Scratch::default();
    let mut fixture = Fixture::steps(&[("Flip", 10)]);
    fixture.await_batch(50 * MS, MS);
    let recording = fixture.save(&scratch, "run");
    let stack = |args: &[&str]| recording.folded(&[args, &["--process", "worker"]].concat())[0].0.join(";");
    assert_eq!(stack(&[]), "Flip;__call__ (steps.py);Flip_kernel");
    assert_eq!(stack(&["--lines"]), "Flip;__call__ (steps.py:7);Flip_kernel");
    assert_eq!(stack(&["--full-names"]), "Flip;__call__ (/steps.py);Flip_kernel<float>(int)");
    assert_eq!(stack(&["--all-frames"]), "Flip;__call__ (steps.py);_PyObject_MakeTpCall;Flip_kernel");
    assert_eq!(stack(&["--view", "native"]), "_start;_PyObject_MakeTpCall;Flip_kernel");
    assert!(stack(&["--view", "calls"]).starts_with("worker;_start;_worker_loop (worker.py);"));
    let waiting = recording.read("export", &["--format", "folded", "--view", "waiting"]);
    assert_eq!(waiting, "trainer;__next__ (dataloader.py);[blocked on another process] 50000000\n");
    let cut = recording.folded(&["--view", "waiting", "--from", "0.01", "--to", "0.03"]);
    assert_eq!(cut[0].1, 20e6);
}

#[test]
fn frames_are_coloured_by_kind_and_guesses_are_marked() {
    let scratch = Scratch::default();
    let mut fixture = Fixture::new();
    let mut frames = fixture.inside("Flip", "gemm");
    let caller = fixture.native("found_by_scan");
    let guessed = Frame { method: Method::Scan, ..fixture.builder.profile.frames[caller] };
    frames.insert(frames.len() - 1, fixture.builder.frame(guessed));
    fixture.run(WORKER, &frames, 10, MS);
    let svg = fixture.save(&scratch, "run").read("flame", &[]);
    assert_has(
        &svg,
        &[">transform<", ">Python<", ">native<", ">native, guessed<", ">found_by_scan [guess]<"],
    );
    let fills: std::collections::BTreeSet<_> = drawn(&svg).into_iter().map(|frame| frame.fill).collect();
    assert_eq!(fills.len(), 5);
}

#[test]
fn functions_and_transforms_map_both_ways() {
    let scratch = Scratch::default();
    let mut fixture = Fixture::loader();
    let frames = [fixture.native("recurse"); 3];
    fixture.run(TRAINER, &frames, 1, MS);
    let recording = fixture.save(&scratch, "run");
    let inside = recording.report(&["--transform", "Resize", "--by", "function"]);
    assert_eq!(names(&inside)[..2], ["resample", "memcpy"]);
    assert!(!names(&inside).contains(&"_worker_loop"));
    assert_eq!(
        (&row(&inside, "__call__")["value"], &row(&inside, "__call__")["inclusive_value"]),
        (&json!(0), &json!(RESIZE))
    );

    let sharing = recording.report(&["--function", "memcpy"]);
    assert_eq!(names(&sharing), ["Flip", "Resize"]);
    assert_eq!(row(&sharing, "Resize")["value"], 100 * MS);
    let all = recording.report(&["--by", "function", "--sort", "inclusive"]);
    assert_eq!((names(&all)[0], &row(&all, "recurse")["inclusive_value"]), ("_start", &json!(MS)));
    assert_eq!(row(&all, "memcpy")["transforms"][0]["value"], FLIP);
}

#[test]
fn the_hottest_function_is_one_that_a_user_can_look_up() {
    let scratch = Scratch::default();
    let mut fixture = Fixture::new();
    let mut frames = fixture.inside("Decode", "read_scanlines");
    frames.extend([
        fixture.native("libjpeg.so+0x4f00"),
        fixture.builder.named_frame(FrameKind::Kernel, "clear_page"),
    ]);
    fixture.run(WORKER, &frames, 10, MS);
    fixture.step("Script", "_PyEval_EvalFrameDefault", 10, MS);
    let report = fixture.save(&scratch, "run").report(&[]);
    let hottest = ["Decode", "Script"].map(|name| &row(&report, name)["functions"][0]["name"]);
    assert_eq!(hottest, ["read_scanlines", "__call__"]);
}

#[test]
fn selections_apply_and_empty_ones_say_why() {
    let scratch = Scratch::default();
    let recording = Fixture::loader().save(&scratch, "run");
    let total = |args: &[&str]| recording.report(args)["total"]["value"].as_u64().unwrap();
    assert_eq!(total(&["--process", "100"]), 1000 * MS);
    assert_eq!(total(&["--thread", "worker"]), TOTAL - 1000 * MS);
    assert_eq!(total(&["--transform", "Resize", "--transform", "Flip"]), RESIZE + FLIP);
    assert_eq!(total(&["--focus", "^mem", "--ignore", "Flip"]), 100 * MS);
    assert_eq!(total(&["--to", "0.35"]) + total(&["--from", "0.35"]), TOTAL);
    assert_eq!(total(&["--from", "0.81", "--to", "0.91"]), 100 * MS);

    for (args, message) in [
        (&["--transform", "Resise"][..], "no transform `Resise`; it has Resize,"),
        (&["--function", "memcp"], "the nearest are memcpy"),
        (&["-e", "cycles"], "no event `cycles`; it has cpu"),
        (&["--process", "7"], "no process `7`"),
        (&["--rank", "1"], "no rank `1`"),
        (&["--from", "60"], "only 1.0 s long"),
        (&["--from", "0.5", "--to", "0.2"], "--to must be later"),
        (
            &["--transform", "Flip", "--focus", "divide"],
            "no cpu sample passes --transform Flip --focus divide",
        ),
        (&["--focus", "("], "unclosed group"),
        (&["--rules", "missing.toml"], "cannot read the rules file missing.toml"),
    ] {
        for command in [&["report"][..], &["flame"], &["export", "--format", "pprof"]] {
            assert_has(&fail(scratch.feedscope(command).arg("run").args(args)), &[message]);
        }
    }
    Fixture::new().save(&scratch, "empty");
    assert_has(&fail(&mut scratch.feedscope(&["report", "empty"])), &["has no samples"]);
    assert_has(
        &fail(&mut scratch.feedscope(&["report", "run", "--by", "operator"])),
        &["inside an ATen operator"],
    );
}

#[test]
fn poor_recordings_are_called_poor() {
    let scratch = Scratch::default();
    assert_eq!(Fixture::loader().save(&scratch, "good").report(&[])["quality"]["warnings"], json!([]));

    let mut fixture = Fixture::steps(&[("Flip", 200)]);
    fixture.samples()[..100].iter_mut().for_each(|sample| sample.end = WalkEnd::NotWalked);
    fixture.samples()[100..130].iter_mut().for_each(|sample| sample.end = WalkEnd::Truncated);
    fixture.samples()[..40].iter_mut().for_each(|sample| sample.python = PythonRead::Unverified);
    for (key, amount) in [(counter::LOST, 50), (counter::OS_CPU_NS, 4000 * MS), ("truncated:no rule", 30)] {
        fixture.facts().count(key, amount);
    }
    let recording = fixture.save(&scratch, "poor");
    let quality = &recording.report(&[])["quality"];
    let figures = ["samples", "lost", "complete_stacks", "verified_python", "os_cpu_seconds"];
    assert_eq!(figures.map(|key| number(&quality[key])), [200.0, 50.0, 0.7, 0.8, 4.0]);
    let broken = "30.0% of the native stacks are broken (mostly: no rule)";
    let warnings =
        [broken, "20.0% of the Python stacks could not", "50 records were lost", "50.0% of the job's CPU"];
    assert_has(&recording.read("report", &[]), &warnings);
    assert_has(&recording.read("report", &["--format", "html"]), &warnings);

    let mut timed = Fixture::loader();
    timed.facts().source = Source::Timer;
    let timed = timed.save(&scratch, "timed");
    assert_has(&timed.read("report", &[]), &["Timer recording: Python frames only"]);
    assert_has(&timed.read("flame", &[]), &["timer: Python frames only"]);
}

#[test]
fn counters_rates_kinds_and_vectors_are_per_transform() {
    let scratch = Scratch::default();
    let mut fixture = Fixture::loader();
    fixture.facts().facts.insert(fact::CPU_VECTORS.into(), "sse avx avx2".into());
    fixture.samples()[..50].iter_mut().for_each(|sample| sample.isa = Isa::Avx);
    fixture.samples()[310..315].iter_mut().for_each(|sample| sample.spinning = true);
    for (event, transform, weight) in
        [("cycles", "Resize", 4000), ("instructions", "Resize", 10_000), ("cycles", "Crop", 500)]
    {
        fixture.count(Event::counter(event), transform, weight);
    }
    let recording = fixture.save(&scratch, "run");
    let report = recording.report(&[]);
    let resize = row(&report, "Resize");
    assert_eq!((&resize["counters"]["cycles"], &resize["rates"]["ipc"]), (&json!(4000), &json!(2.5)));
    assert_eq!((number(&resize["vectors"]["avx"]), number(&resize["kinds"]["copy"])), (0.15000005, 0.1));
    assert_eq!(row(&report, "Normalize")["spin_seconds"], 0.025);
    assert_eq!(
        (&row(&report, "Crop")["samples"], &row(&report, "Crop")["counters"]["cycles"]),
        (&json!(0), &json!(500))
    );
    assert_has(&recording.read("report", &[]), &["4,000 10,000 2.50", "The CPU offers SSE, AVX, AVX2."]);
    assert_eq!(recording.report(&["-e", "cycles"])["total"]["value"], 4500);
    assert_has(&recording.read("flame", &["-e", "cycles"]), &["Resize (4,000 cycles, 88.9%)"]);
}

#[test]
fn operators_add_up_with_what_is_in_none() {
    let scratch = Scratch::default();
    let mut fixture = Fixture::steps(&[("Flip", 5)]);
    let mut frames = fixture.inside("Mix", "at::_ops::linear::call");
    fixture.run(WORKER, &frames, 2, 10 * MS);
    frames.push(fixture.native("at::_ops::addmm::call"));
    fixture.run(WORKER, &frames, 3, 10 * MS);
    let report = fixture.save(&scratch, "run").report(&["--by", "operator"]);
    assert_eq!(names(&report), ["aten::addmm", "aten::linear", "[no operator]"]);
    let linear = row(&report, "aten::linear");
    assert_eq!(
        [&linear["cpu_seconds"], &linear["inclusive_seconds"], &report["total"]["cpu_seconds"]],
        [0.02, 0.05, 0.1]
    );
    assert_eq!([&linear["direction"], &linear["transforms"][0]["name"]], ["forward", "Mix"]);
}

#[test]
fn traced_calls_are_counted_also_without_a_sample() {
    let scratch = Scratch::default();
    let mut fixture = Fixture::loader();
    fixture.trace("FiveCrop", 3);
    let recording = fixture.save(&scratch, "run");
    let report = recording.report(&[]);
    assert_eq!(
        (&row(&report, "FiveCrop")["calls"], &row(&report, "FiveCrop")["samples"]),
        (&json!(12), &json!(0))
    );
    assert_eq!(report["trace"]["slowest_batches"][0]["indices"], json!([4, 5]));
    let parts = ["FiveCrop 12 2.00 ms", "epoch 1, batch 2", "1 of 6 batches arrived out of order"];
    assert_has(&recording.read("report", &[]), &parts);
}

#[test]
fn recordings_merge_and_the_straggler_is_named() {
    let scratch = Scratch::default();
    for (rank, wait) in [(0, 2 * MS), (1, 80 * MS), (2, 2 * MS)] {
        let mut fixture = Fixture::steps(&[("Flip", 100)]);
        fixture.facts().host = format!("node{rank}");
        fixture.builder.profile.processes[ProcessId(0)].facts.insert(process::RANK.into(), rank.to_string());
        (0..20).for_each(|_| fixture.await_batch(wait, 100 * MS - wait));
        fixture.save(&scratch, &format!("node{rank}"));
    }
    let merged = |args: &[&str]| scratch.recording("node0").report(&[&["node1", "node2"], args].concat());
    let report = merged(&[]);
    assert_eq!([&row(&report, "Flip")["samples"], &report["straggler"]["rank"]], [300, 1]);
    assert_has(report["verdict"].as_str().unwrap(), &["Rank 1 on node1 straggles"]);
    assert_eq!(row(&merged(&["--rank", "0,2"]), "Flip")["samples"], 200);
    assert_eq!(row(&merged(&["--by", "process"]), "rank 2 worker 101 on node2")["rank"], 2);

    assert_has(&fail(&mut scratch.feedscope(&["report", "node0", "./node0/"])), &["the same recording"]);
    let mut foreign = Fixture::steps(&[("Flip", 1)]);
    foreign.builder.profile.events = [Event::counter("Ir")].into_iter().collect();
    foreign.save(&scratch, "counts");
    assert_has(&fail(&mut scratch.feedscope(&["report", "node0", "counts"])), &["cannot be merged", "Ir"]);
    assert_has(&fail(&mut scratch.feedscope(&["diff", "node0", "counts"])), &["cannot be compared", "Ir"]);
}
