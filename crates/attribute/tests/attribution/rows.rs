//! Which row, role and kind of time a stack gets.

use feedscope_attribute::{Options, Role, Rules, TimeKind, attribute};
use feedscope_profile::{RunId, Source, WalkEnd, keys};
use feedscope_written::{COMPOSE, FETCH, Job, MODEL, NEXT, WORKER, row_of, rows};

const RESIZE: &str = "_call_impl@torch/nn/modules/module.py=torchvision.transforms.transforms.Resize";
const DECODE: &str = "load@PIL/ImageFile.py";
const IMPORT: &str = "_find_and_load@<frozen importlib._bootstrap>";

#[test]
fn the_outermost_transform_that_is_no_container_names_the_row() {
    let item = format!("{FETCH};<listcomp>@torch/utils/data/_utils/fetch.py;__getitem__@mine.py=mine.Faces");
    let folder = format!("{FETCH};__getitem__@torchvision/datasets/folder.py=a.ImageFolder<a.DatasetFolder");
    let lambda = "__call__@t.py=torchvision.transforms.transforms.Lambda";
    let stream = format!("{WORKER};fetch@torch/utils/data/_utils/fetch.py");
    let rules = Rules::builtin();
    for (stack, row) in [
        (format!("{item};{COMPOSE};{RESIZE};resize@PIL/Image.py;ImagingResample"), "Resize"),
        (format!("{item};{COMPOSE};{COMPOSE};{RESIZE}"), "Resize"),
        (format!("{item};{COMPOSE}"), "Compose"),
        (format!("{item};cv::resize"), "Faces"),
        (format!("{item};main.<locals>.crop@mine.py"), "crop"),
        (format!("{item};glue@mine.py;{RESIZE}"), "Resize"),
        (format!("{COMPOSE};__call__@mine.py=mine.Sub<mine.Base;{RESIZE}"), "Sub"),
        (format!("{COMPOSE};__call__@mine.py=mine.TwoViews;{COMPOSE};{RESIZE}"), "Resize"),
        (format!("{COMPOSE};{lambda};main.<locals>.<lambda>@/src/mine.py;{RESIZE}"), "<lambda> (mine.py:10)"),
        (format!("{COMPOSE};__call__@parallel.py=joblib.parallel.BatchedCalls;crop@mine.py"), "crop"),
        (format!("{COMPOSE};{lambda};<lambda>@mine.py;crop@mine.py;pad@mine.py"), "crop"),
        (format!("{item};<lambda>@mine.py;crop@mine.py"), "crop"),
        (format!("{item};<lambda>@mine.py;<listcomp>@mine.py"), "<lambda> (mine.py:10)"),
        (format!("{item};crop@mine.py;<lambda>@mine.py;pad@mine.py"), "crop"),
        (format!("{COMPOSE};{lambda};sqrtf"), "Lambda"),
        (format!("{COMPOSE};_call_impl@torch/nn/modules/module.py=mine.Net"), "Net"),
        (format!("{COMPOSE};{RESIZE};{DECODE};decode_mcu"), "Loader"),
        (format!("{COMPOSE};{RESIZE};{IMPORT};<module>@lazy.py"), "[start-up]"),
        (format!("{folder};read_dicom@mine.py=builtins.str"), "Loader"),
        (format!("{folder};blur@mine.py=PIL.Image.Image"), "blur"),
        (format!("{FETCH};pad_batch@mine.py=builtins.list"), "Collation"),
        (format!("{stream}=f._IterableDatasetFetcher;*generate@mine.py;crop@mine.py"), "crop"),
        (format!("{NEXT};rebuild_storage_fd@torch/multiprocessing/reductions.py"), "Transfer"),
        (format!("{MODEL};sgemm"), "[model]"),
        ("dali::gaussian_blur::GaussianBlurOpCpu::RunImpl::{lambda};convolve".to_owned(), "gaussian_blur"),
        ("dali::ResizeOpImplCPU::RunResize::{lambda};dali::kernels::ResampleVert".to_owned(), "Resize"),
        ("runner;polars_parquet::arrow::read::deserialize::collect;inflate".to_owned(), "Loader"),
        ("invoke;parquet::arrow::FileReaderImpl::ReadColumn;inflate".to_owned(), "Loader"),
        ("DoWorkOnThread;tensorstore::internal_zarr::DecodeChunk;blosc_d".to_owned(), "Loader"),
        (format!("cache_miss@jax/_src/pjit.py;{MODEL}"), "[start-up]"),
        ("cache_miss@jax/_src/pjit.py;__call__@pxla.py=pxla.ExecuteReplicated".to_owned(), "[model]"),
        (format!("{COMPOSE};{RESIZE};__call__@pxla.py=pxla.ExecuteReplicated"), "Resize"),
        (format!("{MODEL};{RESIZE}"), "Resize"),
        (format!("{IMPORT};<module>@train.py;{COMPOSE};{RESIZE}"), "Resize"),
        ("__init__@mine.py=mine.Compose;validate@pydantic.py".to_owned(), "[start-up]"),
        (format!("{MODEL};_get_iterator@torch/utils/data/dataloader.py;{WORKER}"), "[other]"),
        ("main;compute".to_owned(), "[other]"),
    ] {
        assert_eq!(row_of(&rules, &stack), row, "{stack}");
    }
}

#[test]
fn frames_without_receivers_are_named_by_their_defining_class() {
    let file = "torchvision/transforms/transforms.py";
    let stack =
        format!("Compose.__call__@{file};Module._call_impl@torch/nn/modules/module.py;Resize.forward@{file}");
    assert_eq!(row_of(&Rules::builtin(), &stack), "Resize");
    let bare =
        format!("__call__@{file};_call_impl@torch/nn/modules/module.py;forward@{file};resize@functional.py");
    assert_eq!(row_of(&Rules::builtin(), &format!("{FETCH};__getitem__@mine.py;{bare}")), "resize");
}

#[test]
fn instances_are_told_apart_only_on_request_and_where_there_are_several() {
    let mut job = Job::new();
    let thread = job.process(None);
    job.run(thread, 10, &format!("{COMPOSE};{RESIZE}#0"));
    job.run(
        thread,
        10,
        &format!("{COMPOSE};{COMPOSE}#2;{RESIZE}#1;forward@t.py=torchvision.transforms.transforms.Resize"),
    );
    job.run(thread, 10, &format!("{COMPOSE};__call__@mine.py=mine.Flip#1"));
    assert_eq!(rows(&job.attribute()), ["Resize", "Resize", "Flip"]);
    let apart = attribute(job.profile(), &Rules::builtin(), &Options { instances: true, next_batch: None });
    assert_eq!(rows(&apart), ["Resize[0]", "Resize[2.1]", "Flip"]);
    assert_eq!(apart.nesting(job.profile().samples[1].stack), ["Compose", "Compose", "Resize"]);
    assert_eq!(apart.labels[1].entry, 2);
}

#[test]
fn roles_come_from_stacks() {
    let mut job = Job::new();
    let trainer = job.process(None);
    let server = job.process(Some(trainer));
    let worker = job.process(Some(server));
    let (feeder, pool, plain) = (job.thread(worker), job.thread(worker), job.thread(trainer));
    job.run(trainer, 10, MODEL);
    job.run(worker, 10, &format!("{NEXT};{FETCH}"));
    job.run(feeder, 10, "_feed@multiprocessing/queues.py");
    job.run(pool, 10, "clone3!libc.so.6;start_thread!libc.so.6;libgomp+0x10!libgomp-a34b.so.1");
    job.run(plain, 10, "clone3!libc.so.6;start_thread!libc.so.6;serve;GOMP_parallel!libgomp.so.1");
    let attribution = job.attribute();
    let roles: Vec<_> = attribution.roles.values().map(Role::name).collect();
    assert_eq!(roles, ["trainer", "other", "worker", "feeder", "libgomp", "other"]);
    assert_eq!(attribution.process_role(job.process_of(worker)), "worker");
    assert_eq!(attribution.inherited_frames(job.profile().samples[1].stack), 2);
}

#[test]
fn kinds_of_time() {
    use TimeKind::*;
    let mut job = Job::new();
    let thread = job.process(None);
    let cases = [
        ("f@a.py", Interpreter),
        ("f@a.py;python3.11+0x10!python3.11", Interpreter),
        ("f@a.py;cfunction_call!python3.11;blur", Native),
        ("f@a.py;blur;__memmove_avx_unaligned_erms!libc.so.6", Copy),
        ("f@a.py;free!libc.so.6;libc.so.6+0x10!libc.so.6;k:do_syscall_64", Allocation),
        ("f@a.py;malloc!libc.so.6;k:asm_exc_page_fault;k:clear_page_erms", PageFault),
        ("f@a.py;read!libc.so.6;k:do_syscall_64;k:memcpy_orig", Kernel),
        ("f@a.py;k:[kernel]", Kernel),
        ("blas_thread_server;sched_yield!libc.so.6;k:schedule", Spin),
        ("blas_thread_server;dgemm_kernel", Native),
        ("gomp_team_barrier_wait_end;k:futex_wait", Kernel),
    ];
    for (stack, _) in cases {
        job.run(thread, 10, stack);
    }
    job.run(thread, 10, "libgomp+0x10").spinning = true;
    job.run(thread, 10, "f@a.py").end = WalkEnd::NotWalked;
    let kinds: Vec<_> = job.attribute().labels.iter().map(|label| label.kind).collect();
    assert_eq!(kinds, cases.map(|(_, kind)| kind).into_iter().chain([Spin, Unknown]).collect::<Vec<_>>());
}

#[test]
fn an_imported_trace_names_its_own_rows() {
    for (format, preprocessing) in [("lotus-trace", true), ("memscope", false)] {
        let mut job = Job::new();
        job.fact(keys::fact::STEPS, "");
        job.profile().runs[RunId(0)].source = Source::Import(format.into());
        let thread = job.process(None);
        job.run(thread, 10, "Outer;Inner");
        let attribution = job.attribute();
        let row = &attribution.rows[attribution.labels[0].row];
        assert_eq!((row.name.as_str(), row.preprocessing), ("Outer", preprocessing));
    }
}

#[test]
fn what_a_stream_s_fetcher_calls_after_drawing_its_items_is_collation() {
    let mut job = feedscope_written::Job::new();
    let thread = job.process(None);
    for (line, callee) in
        [(2, "*generate@mine.py"), (2, "mapped@mine.py"), (9, "pad_batch@mine.py;crop@mine.py")]
    {
        job.run(
            thread,
            10,
            &format!(
                "{WORKER};fetch@torch/utils/data/_utils/fetch.py+{line}=f._IterableDatasetFetcher;{callee}"
            ),
        );
    }
    assert_eq!(feedscope_written::rows(&job.attribute()), ["generate", "mapped", "Collation"]);
}
