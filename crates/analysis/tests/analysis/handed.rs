//! Code that makes batches by handing work to other threads, which may run the step too.

use feedscope_analysis::{Diagnosis, Doubt, WhatIf};
use feedscope_profile::keys::fact;
use feedscope_profile::{MarkKind, ThreadId, Wait};
use feedscope_written::{Job, NEXT};

use crate::Diagnose;
use crate::marked::{BACKWARD, FORWARD, GRAPH, Marked, assert_near};

const DISPATCH: &str = "jax::PjitFunction::Call!_jax.so";
const PROGRAM: &str = "dot!libjax_common.so";

/// A stack in the dataset, which ends with `rest`.
fn in_dataset(rest: &str) -> String {
    format!(
        "{NEXT};fetch@torch/utils/data/_utils/fetch.py;__getitem__@mine.py=mine.Items;warp@mine.py+2{rest}"
    )
}

/// The trainer is blocked in `stack` while the `device` runs `work`, which is sampled every 2 ms.
fn await_device(job: &mut Job, [trainer, device]: [ThreadId; 2], milliseconds: u64, stack: &str, work: &str) {
    let idle = job.now(trainer) - job.now(device);
    job.wait(device, idle, Wait::Lock, "wait!libc.so");
    (0..milliseconds / 2).for_each(|_| _ = job.run(device, 2, work));
    job.wait(trainer, milliseconds, Wait::Lock, stack);
}

/// For each batch the dataset makes the `call` and then waits, once for each of `waits`, which has the pieces of that wait.
fn with_jax(call: &str, waits: &[&[u64]]) -> Diagnosis {
    let Marked { mut job, trainer, loader } = Marked::new();
    let threads = [trainer, job.thread(trainer)];
    for _ in 0..30 {
        job.mark(trainer, loader, MarkKind::Batch, |job| {
            for pieces in waits {
                job.run(trainer, 1, &in_dataset(&format!(";{call}")));
                pieces.iter().for_each(|&piece| await_device(job, threads, piece, &in_dataset(""), PROGRAM));
            }
        });
        job.run(trainer, 1, &format!("<module>@train.py+5;{DISPATCH}"));
    }
    job.diagnose()
}

fn doubted_line(diagnosis: &Diagnosis) -> Option<String> {
    diagnosis.trainers[0].doubts.iter().find_map(|doubt| match doubt {
        Doubt::OtherProgram(site) => Some(site.short()),
        _ => None,
    })
}

#[test]
fn only_one_of_a_batchs_waits_for_the_device_can_be_for_the_step() {
    let diagnosis = with_jax(DISPATCH, &[&[20], &[40], &[20], &[20]]);
    assert_near(diagnosis.times.lost_share, 64.0 / 105.0, 0.02);
    assert_eq!(doubted_line(&diagnosis).as_deref(), Some("mine.py:12"));
}

#[test]
fn a_wait_that_may_be_for_the_step_is_not_lost_but_withholds_the_all_clear() {
    let (one, in_pieces) = (with_jax(DISPATCH, &[&[100]]), with_jax(DISPATCH, &[&[40, 40, 20]]));
    // Nothing shows that these waits are for the device.
    let unknown = with_jax("memcpy!libc.so", &[&[50], &[50]]);
    for diagnosis in [one, in_pieces, unknown] {
        assert_near(diagnosis.times.lost_share, 0.02, 0.02);
        assert_eq!(doubted_line(&diagnosis).as_deref(), Some("mine.py:12"));
        assert!(!diagnosis.clears_the_loader());
    }
}

#[test]
fn a_pool_works_for_the_dataset_while_no_step_can_be_running() {
    let Marked { mut job, trainer, loader } = Marked::new();
    let threads = [trainer, job.thread(trainer)];
    let part = "tensorflow::functor::GatherColumns!libtensorflow_cc.so";
    for _ in 0..30 {
        job.mark(trainer, loader, MarkKind::Batch, |job| {
            await_device(job, threads, 60, &in_dataset(";resize@tensorflow/python/ops/image_ops.py"), part);
        });
        await_device(&mut job, threads, 40, GRAPH, part);
    }
    assert_near(job.diagnose().times.lost_share, 0.6, 0.02);
}

#[test]
fn only_a_dataset_that_calls_the_framework_itself_cannot_be_forked() {
    let calls_it = in_dataset(";sort@jax/_src/numpy/sorting.py");
    let is_called =
        in_dataset("").replace("train.py;", "train.py;__call__@tensorflow/python/ops/script_ops.py;");
    for (stack, expected) in [(calls_it, true), (is_called, false)] {
        let Marked { mut job, trainer, loader } = Marked::new();
        for _ in 0..30 {
            job.mark(trainer, loader, MarkKind::Batch, |job| _ = job.run(trainer, 60, &stack));
            job.run(trainer, 40, FORWARD);
        }
        let diagnosis = job.diagnose();
        let workers = diagnosis.findings.iter().find(|finding| finding.id() == "too-few-workers").unwrap();
        let cannot_fork = diagnosis.trainers[0].loaders[0].would_fork_a_runtime();
        assert_eq!((cannot_fork, workers.speedup.is_none()), (expected, expected));
    }
}

#[test]
fn threads_that_do_not_run_the_model_work_for_the_generator_that_waits_for_them() {
    for (call, work) in [(DISPATCH, PROGRAM), ("duckdb::Query!_duckdb.so", "duckdb::Sort!_duckdb.so")] {
        let mut job = Job::new();
        job.fact(fact::CPUS, "2");
        let trainer = job.process(None);
        let (threads, source) = ([trainer, job.thread(trainer)], "<module>@train.py+2;*simulate@train.py+20");
        job.run(trainer, 10, "<module>@train.py;_find_and_load@<frozen importlib._bootstrap>;<module>@jax/_src/interpreters/ad.py");
        for _ in 0..50 {
            job.run(trainer, 1, &format!("{source};{call}"));
            await_device(&mut job, threads, 88, source, work);
            job.run(trainer, 11, BACKWARD);
        }
        let diagnosis = job.diagnose();
        assert_near(diagnosis.times.lost_share, 0.89, 0.02);
        // Were the waits taken for idling, many workers would seem to fit on the two cores.
        let gain = diagnosis.predict(&WhatIf { workers: Some(8), ..WhatIf::default() }).unwrap().speedup;
        assert!(gain < 2.1, "{gain} with {call}");
    }
}

#[test]
fn a_program_that_another_thread_compiles_withholds_the_all_clear() {
    let mut run = Marked::new();
    let [device, filling] = [(); 2].map(|()| run.job.thread(run.trainer));
    run.job.wait(filling, 200, Wait::Lock, "run@threading.py;fill@mine.py+3;cache_miss@jax/_src/pjit.py");
    for _ in 0..50 {
        run.batches(1, 1, 1, &format!("<module>@train.py+5;{DISPATCH}"));
        run.job.wait(run.trainer, 40, Wait::Lock, "<module>@train.py+6;_value@jax/_src/array.py");
        run.job.run(device, 42, PROGRAM);
    }
    assert_eq!(doubted_line(&run.job.diagnose()).as_deref(), Some("mine.py:13"));
}

#[test]
fn a_loop_that_submits_its_steps_may_first_try_the_model_itself() {
    let mut run = Marked::new();
    let executor = [(); 2].map(|()| run.job.thread(run.trainer));
    run.job.run(run.trainer, 10, FORWARD);
    let task = "_worker@concurrent/futures/thread.py;run@concurrent/futures/thread.py;step@train.py+30";
    for thread in executor.into_iter().cycle().take(60) {
        run.call(MarkKind::Batch, 1);
        let idle = run.job.now(run.trainer) - run.job.now(thread);
        run.job.wait(thread, idle, Wait::Lock, "_worker@concurrent/futures/thread.py");
        run.job.run(thread, 40, &format!("{task};backward@torch/autograd/__init__.py"));
        run.job.wait(run.trainer, 40, Wait::Lock, "<module>@train.py+5;result@concurrent/futures/_base.py");
    }
    let diagnosis = run.job.diagnose();
    assert_eq!(diagnosis.trainers[0].thread, run.trainer);
    assert_near(diagnosis.times.lost_share, 0.02, 0.02);
}
