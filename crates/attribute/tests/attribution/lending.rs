//! Samples that take their row from others: unverified ones, and those of pool threads.

use feedscope_attribute::{Basis, TimeKind};
use feedscope_profile::{Event, PythonRead, Wait, WalkEnd};
use feedscope_written::{COMPOSE, FETCH, Job, rows};

const ROOT: &str = "clone3!libc.so.6;start_thread!libc.so.6";
const GOMP: &str = "clone3!libc.so.6;start_thread!libc.so.6;libgomp+0x10!libgomp.so.1";

fn step(name: &str) -> String {
    format!("{COMPOSE};__call__@mine.py=mine.{name}")
}

#[test]
fn unverified_samples_are_shared_out_like_those_with_the_same_native_stack() {
    let mut job = Job::new();
    let thread = job.process(None);
    job.run(thread, 30, &format!("main;{};resample", step("Big")));
    job.run(thread, 10, &format!("main;{};resample", step("Small")));
    job.run(thread, 10, "main;unseen").python = PythonRead::Unverified;
    for _ in 0..200 {
        job.run(thread, 10, "main;resample").python = PythonRead::Unverified;
    }
    let attribution = job.attribute();
    let names = rows(&attribution);
    assert_eq!((names[2], attribution.labels[2].basis), ("[unattributed]", Basis::None));
    assert!(names[3..].iter().filter(|&&name| name == "Big").count().abs_diff(150) <= 2);
    let (label, profile) = (attribution.labels[3], job.profile());
    assert_eq!(label.basis, Basis::Inferred);
    assert_eq!(label.tower(profile, profile.samples[3].stack).len(), 2);
}

#[test]
fn missed_kernel_time_follows_the_thread_then_its_role() {
    let mut job = Job::new();
    let trainer = job.process(None);
    let workers = [(); 3].map(|()| job.process(Some(trainer)));
    let feeder = job.thread(workers[0]);
    job.run(workers[0], 10, &format!("{FETCH};{};k:[kernel]", step("Rare")));
    job.run(workers[1], 9990, &format!("{FETCH};{};k:[kernel]", step("Common")));
    job.run(workers[2], 10, FETCH);
    job.run(feeder, 10, "_feed@multiprocessing/queues.py");
    for thread in [workers[0], workers[2], feeder, trainer] {
        job.run(thread, 10, "k:[kernel]").python = PythonRead::Unverified;
    }
    assert_eq!(rows(&job.attribute())[4..], ["Rare", "Common", "Transfer", "[unattributed]"]);
}

#[test]
fn kernel_time_of_imports_stands_in_only_during_start_up() {
    let mut job = Job::new();
    let thread = job.process(None);
    let importing = "_find_and_load@<frozen importlib._bootstrap>;k:[kernel]";
    for (milliseconds, stack) in [(9990, importing), (10, &format!("{};k:[kernel]", step("Late")))] {
        job.run(thread, milliseconds, stack);
        job.run(thread, 10, "k:[kernel]").python = PythonRead::Unverified;
    }
    assert_eq!(rows(&job.attribute()), ["[start-up]", "[start-up]", "Late", "Late"]);
}

#[test]
fn a_missed_sample_between_two_imports_is_start_up() {
    let mut job = Job::new();
    let thread = job.process(None);
    for stack in [
        "_find_and_load@<frozen importlib._bootstrap>",
        "_find_and_load@<frozen importlib._bootstrap>",
        COMPOSE,
    ] {
        job.run(thread, 10, stack);
        job.run(thread, 10, "main;unseen").python = PythonRead::Unverified;
    }
    assert_eq!(
        rows(&job.attribute()),
        ["[start-up]", "[start-up]", "[start-up]", "[unattributed]", "Compose", "[unattributed]"]
    );
}

#[test]
fn a_broken_walk_keeps_a_row_that_a_native_frame_starts() {
    let mut job = Job::new();
    let thread = job.process(None);
    let item = "__getitem__@mine.py";
    job.run(thread, 10, &format!("main;{item}+1=mine.MyDataset;cv2.imread;decode"));
    job.run(thread, 10, &format!("main;{item}+2=mine.MyDataset;cv2.resize"));
    for line in [1, 2] {
        job.run(thread, 10, &format!("{item}+{line}=mine.MyDataset;assembly")).end = WalkEnd::Truncated;
    }
    let attribution = job.attribute();
    assert_eq!(rows(&attribution), ["Loader", "MyDataset", "Loader", "MyDataset"]);
    let profile = job.profile();
    assert_eq!(attribution.labels[2].tower(profile, profile.samples[2].stack).len(), 2);
}

#[test]
fn page_fault_samples_explain_bare_kernel_time() {
    let mut job = Job::new();
    let thread = job.process(None);
    for (name, faults) in [("Fresh", 50_000), ("Read", 100)] {
        job.run(thread, 100, &format!("{};k:[kernel]", step(name)));
        job.sample(thread, Event::counter("page-faults"), faults, &step(name));
    }
    let labels = job.attribute().labels;
    assert_eq!([labels[0].kind, labels[2].kind], [TimeKind::PageFault, TimeKind::Kernel]);
}

#[test]
fn pool_work_follows_its_functions_rather_than_the_nearest_sample() {
    let mut job = Job::new();
    let main = job.process(None);
    let pool = job.thread(main);
    job.run(main, 10, &format!("{};mm;GOMP_parallel!libgomp.so.1;gemm_region;kernel", step("Project")));
    job.run(main, 50, &step("Serial"));
    job.run(pool, 60, &format!("{GOMP};gemm_region;pack"));
    job.run(pool, 1, GOMP).spinning = true;
    job.wait(pool, 100, Wait::Lock, "[no stack]");
    let attribution = job.attribute();
    assert_eq!(rows(&attribution)[2..], ["Project", "Project", "[other]"]);
    let (label, profile) = (attribution.labels[2], &*job.profile());
    let tower = label.tower(profile, profile.samples[2].stack);
    let names: Vec<_> = tower.iter().map(|&frame| profile.function_of(frame).name.as_str()).collect();
    assert_eq!(names, ["__call__", "mm", "GOMP_parallel", "gemm_region", "pack"]);
}

#[test]
fn a_shared_pool_says_when_two_threads_could_have_started_its_work() {
    let mut job = Job::new();
    let first = job.process(None);
    let (second, blas, gomp) = (job.thread(first), job.thread(first), job.thread(first));
    for (thread, name) in [(first, "One"), (second, "Two")] {
        job.run(thread, 10, &format!("{};inner!libopenblas.so", step(name)));
        job.run(thread, 10, &format!("{};GOMP_parallel!libgomp.so.1;region", step(name)));
    }
    job.run(blas, 10, &format!("{ROOT};blas_thread_server!libopenblas.so;inner!libopenblas.so"));
    job.run(gomp, 20, &format!("{GOMP};region"));
    let attribution = job.attribute();
    assert_eq!(attribution.labels[4].basis, Basis::AmbiguousPool);
    assert_eq!((attribution.labels[5].basis, rows(&attribution)[5]), (Basis::Pool, "One"));
}

#[test]
fn a_pool_whose_starter_sleeps_is_charged_to_where_it_sleeps() {
    let mut job = Job::new();
    let main = job.process(None);
    let pool = job.thread(main);
    job.run(main, 10, &step("Before"));
    job.wait(main, 100, Wait::Lock, &step("Tokenize"));
    job.run(main, 1, &step("After"));
    job.run(pool, 109, &format!("{ROOT};rust_start;rayon_core::registry::ThreadBuilder::run;encode"));
    assert_eq!(rows(&job.attribute())[3], "Tokenize");
}

#[test]
fn a_decoders_threads_work_for_the_line_that_waits_for_them() {
    let mut job = Job::new();
    let main = job.process(None);
    let decoder = job.thread(main);
    let (read, decode) = (step("ReadClip"), format!("{ROOT};frame_worker!libavcodec.so.61"));
    job.wait(main, 100, Wait::Lock, &read);
    job.profile().samples[0].end = WalkEnd::NotWalked;
    job.run(main, 200, &step("Crop"));
    job.run(decoder, 40, &decode);
    job.run(decoder, 40, "k:[kernel]").end = WalkEnd::NotWalked;
    // It decodes ahead while its caller crops.
    job.run(decoder, 100, &decode);
    job.run(decoder, 10, &decode);
    let attribution = job.attribute();
    assert_eq!(rows(&attribution), ["Loader", "Crop", "Loader", "Loader", "Loader", "Loader"]);
    let profile = job.profile();
    let tower = attribution.labels[2].tower(profile, profile.samples[2].stack);
    let names: Vec<_> = tower.iter().map(|&frame| profile.function_of(frame).name.as_str()).collect();
    assert_eq!(names, ["__call__", "frame_worker"]);
    assert_eq!(attribution.labels[2].under, Some(profile.samples[0].stack));
    assert_eq!(attribution.labels[5].under, None);
}
