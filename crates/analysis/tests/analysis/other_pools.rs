//! Pools and executors that do something else for a job than make its batches.

use feedscope_analysis::Limit;
use feedscope_profile::{MarkKind, Wait, WalkEnd};
use feedscope_written::{FETCH, Job, NEXT};

use crate::Diagnose;
use crate::loop_lines::{ARRAYS, BACKWARD};
use crate::marked::{FORWARD, LAYER, Marked, assert_near};

const IN_A_THREAD: &str = "run@concurrent/futures/thread.py";
const IN_A_PROCESS: &str = "worker@multiprocessing/pool.py";
const RESULT: &str = "result@concurrent/futures/_base.py";

/// A pool prepares all data, the model may be compiled, and then each step's batch takes so many milliseconds.
fn prepared_by_a_pool(compiles: bool, making: u64) -> Job {
    let mut job = Job::new();
    let trainer = job.process(None);
    let (worker, optimizer) = (job.process(Some(trainer)), job.hooked(trainer, "SGD", &[]));
    let at = |line: u32, stack: &str| format!("<module>@train.py+{line};{stack}");
    job.run(worker, 2900, "worker@multiprocessing/pool.py;prepare@train.py+40;resize@PIL/Image.py");
    job.wait(trainer, 3000, Wait::Lock, &at(1, "get@multiprocessing/pool.py;wait@threading.py"));
    if compiles {
        job.run(trainer, 10, &at(2, "compile@torch/_dynamo/convert_frame.py"));
    }
    for _ in 0..100 {
        if making > 0 {
            job.run(trainer, making, &at(4, ARRAYS)).end = WalkEnd::Root;
        }
        job.run(trainer, 10, &at(5, LAYER));
        job.run(trainer, 10, &at(6, BACKWARD));
        job.mark(trainer, optimizer, MarkKind::Optimizer, |_| {});
    }
    job
}

#[test]
fn a_pool_that_only_prepares_the_data_is_no_loader() {
    for compiles in [false, true] {
        let fed = prepared_by_a_pool(compiles, 0).diagnose();
        assert!(fed.clears_the_loader() && fed.trainers[0].loaders[0].sign.is_none());
        assert_near(Some(fed.times.run_seconds), 2.0, 0.05);
    }
    let job = prepared_by_a_pool(true, 30);
    let starved = job.diagnose();
    assert_near(starved.times.lost_share, 0.6, 0.02);
    assert_eq!(starved.trainers[0].loaders[0].worker_use.costliest, job.attribute().row_named("train.py:14"));
    assert!(job.attribute().row_named("train.py:14").is_some());
}

#[test]
fn a_wait_for_a_task_below_the_step_is_for_a_batch_only_if_the_task_handles_data() {
    let lost = |task: &str| {
        let mut job = Job::new();
        let trainer = job.process(None);
        let thread = job.thread(trainer);
        let at = |line: u32, stack: &str| format!("<module>@train.py+{line};{stack}");
        for _ in 0..100 {
            job.run(trainer, 20, &at(1, ARRAYS)).end = WalkEnd::Root;
            job.run(trainer, 15, &at(2, LAYER));
            job.run(trainer, 15, &at(3, BACKWARD));
            job.wait(trainer, 50, Wait::Lock, &at(4, RESULT));
            job.wait(thread, 50, Wait::Lock, "_worker@concurrent/futures/thread.py");
            job.run(thread, 50, &format!("{IN_A_THREAD};work@train.py+40;{task}"));
        }
        job.diagnose().times.lost_share
    };
    assert_near(lost(ARRAYS), 0.2, 0.02);
    assert_near(lost("resize@PIL/Image.py"), 0.5, 0.02);
}

#[test]
fn an_executor_is_no_worker_of_a_loader_that_never_waits_for_it() {
    let Marked { mut job, trainer, loader } = Marked::new();
    let thread = job.thread(trainer);
    let item = format!(
        "{NEXT};fetch@torch/utils/data/_utils/fetch.py;__getitem__@train.py+30=mine.Photos;resize@PIL/Image.py"
    );
    for _ in 0..100 {
        job.mark(trainer, loader, MarkKind::Batch, |job| _ = job.run(trainer, 30, &item));
        job.run(trainer, 20, FORWARD);
        job.run(thread, 50, &format!("{IN_A_THREAD};upload@train.py+40"));
    }
    let times = job.diagnose().times;
    assert_eq!((times.workers, times.limit), (0, Some(Limit::NoWorkers)));
}

#[test]
fn a_pool_that_computes_metrics_is_no_part_of_the_loaders_work() {
    let mut run = Marked::new();
    let [worker, pool] = [(); 2].map(|()| run.job.process(Some(run.trainer)));
    for _ in 0..100 {
        run.batches(1, 30, 20, FORWARD);
        run.job.run(worker, 50, &format!("{FETCH};warp@train.py+50"));
        run.job.run(pool, 45, &format!("{IN_A_PROCESS};score@train.py+40;{ARRAYS}"));
        run.job.run(pool, 5, &format!("{IN_A_PROCESS};put@multiprocessing/queues.py"));
    }
    let lines = run.job.diagnose().lines;
    assert_near(lines.first().map(|line| line.share), 1.0, 0.01);
}

#[test]
fn a_wait_is_not_below_the_step_for_standing_below_its_warm_up() {
    let mut job = Job::new();
    let trainer = job.process(None);
    let [thread, device] = [(); 2].map(|()| job.thread(trainer));
    job.run(trainer, 100, "<module>@train.py+1;cache_miss@jax/_src/pjit.py;value_and_grad_f@jax/_src/api.py");
    for _ in 0..100 {
        job.wait(trainer, 48, Wait::Lock, &format!("<module>@train.py+3;{RESULT}"));
        job.run(trainer, 2, "<module>@train.py+5");
        job.run(thread, 51, &format!("{IN_A_THREAD};work@train.py+40;{ARRAYS}"));
        job.wait(device, 41, Wait::Lock, "dot!libjax_common.so");
        job.run(device, 10, "dot!libjax_common.so");
    }
    assert!(job.diagnose().times.lost_share > Some(0.7));
}
