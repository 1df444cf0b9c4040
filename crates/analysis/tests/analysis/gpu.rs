//! The GPU: what it idled for, and the advice and predictions that follow.

use feedscope_analysis::{Diagnosis, IdlePlace, Lag, Limit, WhatIf};
use feedscope_attribute::GpuCall;
use feedscope_profile::keys::{counter, fact, process};
use feedscope_profile::{Gpu, GpuActivity, GpuId, RunId, ThreadId, Wait};
use feedscope_written::{FETCH, Job, MODEL, MS, NEXT, rows};

use crate::Diagnose;
use crate::marked::{DECODING_OP, FORWARD, GRAPH, Marked};

const STEPS: u64 = 100;
const SYNC: &str = "cudaStreamSynchronize!libcudart.so.13;libcuda.so.1+0x1f00!libcuda.so.1";
const MEMCPY: &str = "cudaMemcpyAsync!libcudart.so.13;libcuda.so.1+0x2f00!libcuda.so.1";
const LAUNCH: &str = "cudaLaunchKernel!libcudart.so.13;cuLaunchKernel!libcuda.so.1";
const TO: &str = "at::native::copy_kernel_cuda!libtorch_cuda.so";
const ITEM: &str = "at::native::_local_scalar_dense_cuda!libtorch_cuda.so";
const BACKWARD: &str = "<module>@train.py+4;_engine_run_backward@torch/autograd/graph.py";

/// The milliseconds of each part of a step, in their order. They add up to 100.
#[derive(Default, Clone, Copy)]
struct Step {
    data: u64,
    pageable: u64,
    blocking: u64,
    python: u64,
    launches: u64,
    backward: u64,
    item: u64,
    logging: u64,
}

fn machine() -> Job {
    let mut job = Job::new();
    job.fact(fact::CPUS, "64");
    job.profile().runs[RunId(0)].count(counter::IDLE_NS, 600_000 * MS);
    job
}

/// A trainer with one worker, which is always busy if the trainer waits for it.
fn trainer(job: &mut Job, step: Step) -> ThreadId {
    let trainer = job.process(None);
    let worker = job.process(Some(trainer));
    let work = if step.data > 1 { 100 } else { 10 };
    for _ in 0..STEPS {
        job.wait(trainer, step.data.max(1), Wait::Peer, NEXT);
        for (time, stack) in [
            (step.pageable, format!("<module>@train.py+1;{TO};{MEMCPY}")),
            (step.blocking, format!("<module>@train.py+1;{TO};{SYNC}")),
            (step.python, MODEL.replace("train.py", "train.py+2")),
            (step.launches, format!("{};{LAUNCH}", MODEL.replace("train.py", "train.py+2"))),
            (step.backward, BACKWARD.into()),
            (step.item, format!("<module>@train.py+5;{ITEM};{SYNC}")),
            (step.logging, "<module>@train.py+6;log@train.py+20".into()),
        ] {
            match time {
                0 => {}
                _ if stack == BACKWARD => job.wait(trainer, time, Wait::Lock, &stack),
                _ => _ = job.run(trainer, time, &stack),
            }
        }
        job.run(worker, work, &format!("{FETCH};__getitem__@mine.py;load@PIL/ImageFile.py"));
        job.wait(
            worker,
            100 - work,
            Wait::Peer,
            "_worker_loop@torch/utils/data/_utils/worker.py;get@multiprocessing/queues.py",
        );
    }
    job.wait(trainer, 1, Wait::Peer, NEXT);
    trainer
}

/// Gives `trainer` a GPU that is `busy` for so many `seconds`.
fn gpu(job: &mut Job, trainer: ThreadId, busy: f32, seconds: u64) {
    let processes = vec![job.process_of(trainer)];
    let gpu = job.profile().gpus.push(Gpu { processes, ..Gpu::default() });
    let interval = |at: u64| GpuActivity { gpu, start: at * 125 * MS, end: (at + 1) * 125 * MS, busy };
    job.profile().gpu_activity.extend((0..8 * seconds).map(interval));
}

fn job(step: Step, busy: f32) -> Job {
    let mut job = machine();
    let trainer = trainer(&mut job, step);
    gpu(&mut job, trainer, busy, 10);
    job
}

#[track_caller]
fn assert_near(found: f64, expected: f64) {
    assert!((found - expected).abs() <= 0.02 * expected.max(1.0), "{found} is not {expected}");
}

fn ids(diagnosis: &Diagnosis) -> Vec<&str> {
    diagnosis.findings.iter().map(|it| it.id()).collect()
}

fn with_workers(diagnosis: &Diagnosis, workers: usize) -> f64 {
    diagnosis.predict(&WhatIf { workers: Some(workers), ..WhatIf::default() }).unwrap().speedup
}

/// The share idled for data by `gpus` that idle for half of each 100 ms, of which the trainer waits 30. `gap` gives what
/// the probe measured in each wait.
fn idle_for_data(gpus: usize, gap: impl Fn(u64) -> Option<u64>) -> f64 {
    let mut run = Marked::new();
    run.epoch(STEPS as usize, 30, 70, FORWARD);
    for mark in run.job.profile().marks.iter_mut().filter(|mark| mark.inside > 0) {
        if let Some(gap) = gap(mark.number) {
            (mark.gpu_busy, mark.gpu_idle) = (mark.inside - gap * MS, gap * MS);
        }
    }
    (0..gpus).for_each(|_| gpu(&mut run.job, run.trainer, 0.5, 10));
    run.job.diagnose().gpus[0].idle_for_data_share.unwrap()
}

#[test]
fn measured_gaps_say_how_much_of_a_wait_was_hidden() {
    assert_near(idle_for_data(1, |_| None), 0.3);
    assert_near(idle_for_data(1, |_| Some(0)), 0.0);
    assert_near(idle_for_data(1, |_| Some(10)), 0.1);
    assert_near(idle_for_data(1, |batch| (batch % 3 == 0).then_some(10)), 0.1);
    // The waits that could not be timed may be those with gaps.
    assert_near(idle_for_data(1, |batch| (batch % 3 == 0).then_some(0)), 0.2);
    assert_near(idle_for_data(2, |_| Some(0)), 0.3);
}

#[test]
fn the_frames_around_a_call_say_what_it_is_for() {
    let (wait, copy) = ("[gpu wait]", "[gpu copy]");
    let reduce = "all_reduce@torch/distributed/distributed_c10d.py";
    for (stack, call, row) in [
        (format!("{MODEL};{LAUNCH}"), GpuCall::Launch, "[model]"),
        (format!("{MODEL};{ITEM};{SYNC}"), GpuCall::Wait, wait),
        (format!("{MODEL};{ITEM};{MEMCPY}"), GpuCall::Wait, wait),
        (format!("{MODEL};torch::autograd::THPVariable_cpu;{TO};{MEMCPY}"), GpuCall::Wait, wait),
        (format!("{MODEL};synchronize@torch/cuda/__init__.py"), GpuCall::Wait, wait),
        (format!("{MODEL};{TO};{MEMCPY}"), GpuCall::Copy, copy),
        (format!("{NEXT};{TO};{SYNC}"), GpuCall::BlockingCopy, wait),
        (format!("{MODEL};{TO};at::native::copy_device_to_device;{MEMCPY}"), GpuCall::Launch, "[model]"),
        (format!("{MODEL};{reduce};{SYNC}"), GpuCall::Collective, wait),
        (format!("{MODEL};cudaFree!libcudart.so.13;cuMemFree_v2!libcuda.so.1"), GpuCall::Free, wait),
        (format!("{MODEL};cudaFreeAsync!libcudart.so.13"), GpuCall::Other, "[model]"),
        (format!("{MODEL};empty_cache@torch/cuda/memory.py"), GpuCall::Free, wait),
        (format!("{NEXT};{TO};hipMemcpyWithStream!libamdhip64.so"), GpuCall::BlockingCopy, wait),
        (format!("{MODEL};{ITEM};hipMemcpyWithStream!libamdhip64.so"), GpuCall::Wait, wait),
        (format!("{MODEL};hipLaunchKernel!libamdhip64.so"), GpuCall::Launch, "[model]"),
        (format!("{MODEL};cudaMalloc!libcudart.so.13"), GpuCall::Other, "[model]"),
    ] {
        let mut job = Job::new();
        let thread = job.process(None);
        let id = job.run(thread, 10, &stack).stack;
        let attribution = job.attribute();
        assert_eq!((attribution.gpu_call(id), rows(&attribution)[0]), (Some(call), row), "{stack}");
    }
}

#[test]
fn a_starved_gpu_idles_for_data_and_more_workers_help_up_to_its_ceiling() {
    // The trainer needs a fifth of the time, so without the GPU's figures it would seem to gain fivefold.
    let diagnosis = job(Step { data: 80, python: 15, launches: 5, ..Step::default() }, 0.4).diagnose();
    assert_near(diagnosis.gpus[0].busy_share.unwrap(), 0.4);
    assert_near(diagnosis.gpus[0].idle_for_data_share.unwrap(), 0.6);
    assert_eq!((diagnosis.times.limit, ids(&diagnosis)[0]), (Some(Limit::Workers), "too-few-workers"));
    assert_near(with_workers(&diagnosis, 2), 2.0);
    let many = diagnosis.predict(&WhatIf { workers: Some(16), ..WhatIf::default() }).unwrap();
    assert_near(many.speedup, 2.5);
    assert_eq!(many.limit, Limit::Gpu);
    let curve = diagnosis.curve(None).unwrap();
    assert_near(curve.ceiling, 2.5);
    assert_eq!(curve.feeds, Some(3));
}

#[test]
fn waiting_that_queued_kernels_hide_gets_no_advice() {
    let ahead = Step { data: 40, python: 10, launches: 50, ..Step::default() };
    // Here the GPU idles a little, but during the copy, for which the trainer waits after its batch has come.
    let behind_a_copy = Step { data: 40, blocking: 45, python: 10, launches: 5, ..Step::default() };
    for (step, busy) in [(ahead, 0.99), (behind_a_copy, 0.95)] {
        let diagnosis = job(step, busy).diagnose();
        assert_near(diagnosis.times.lost_share.unwrap(), 0.4);
        assert_near(diagnosis.gpus[0].idle_for_data_share.unwrap(), 0.0);
        assert_eq!((diagnosis.times.limit, ids(&diagnosis)), (Some(Limit::Gpu), vec![]));
        assert_near(with_workers(&diagnosis, 8), 1.0);
    }
}

#[test]
fn each_cause_in_the_step_is_told_from_the_others_with_its_line_and_gain() {
    let step = Step { python: 7, launches: 2, ..Step::default() };
    for (step, busy, expected) in [
        (Step { item: 90, ..step }, 0.97, None),
        (Step { python: 79, launches: 20, ..step }, 0.2, Some(("launch-bound", 12, 1.98))),
        (Step { pageable: 40, item: 50, ..step }, 0.59, Some(("pageable-copies", 11, 1.25))),
        (Step { blocking: 90, ..step }, 0.8, Some(("blocking-copies", 11, 1.25))),
        (Step { item: 55, logging: 35, ..step }, 0.6, Some(("sync-every-step", 15, 1.66))),
        // A model that runs on the CPU, and a step whose time goes elsewhere, are not bound by launches.
        (Step { python: 98, launches: 1, ..step }, 0.05, None),
        (Step { logging: 90, ..step }, 0.1, None),
    ] {
        let diagnosis = job(step, busy).diagnose();
        let first = diagnosis.findings.first();
        let found = first.map(|it| (it.id(), it.site.as_ref().unwrap().line));
        assert_eq!(found, expected.map(|(id, line, _)| (id, line)), "{:?}", diagnosis.findings);
        assert_near(first.map_or(1.0, |it| it.speedup.unwrap()), expected.map_or(1.0, |it| it.2));
    }
}

#[test]
fn figures_that_are_few_or_also_another_programs_clear_no_loader() {
    let step = Step { data: 60, python: 10, item: 30, ..Step::default() };
    let (mut shared, mut brief) = (job(step, 1.0), machine());
    shared.profile().gpus[GpuId(0)].shared = true;
    let trainer = trainer(&mut brief, step);
    gpu(&mut brief, trainer, 1.0, 3);
    for job in [shared, brief] {
        let diagnosis = job.diagnose();
        assert_eq!((diagnosis.gpus[0].idle_for_data_share, ids(&diagnosis)[0]), (None, "too-few-workers"));
        assert_near(diagnosis.gpus[0].trainer.unwrap().waiting, 0.3);
    }
}

#[test]
fn a_program_that_comes_and_goes_spoils_only_its_own_time() {
    let mut job = job(Step { data: 60, python: 10, item: 30, ..Step::default() }, 0.4);
    job.profile().gpu_activity[16..40].iter_mut().for_each(|interval| interval.busy = 1.0);
    let gpu = &mut job.profile().gpus[GpuId(0)];
    gpu.set_shared(true, 2000 * MS);
    gpu.set_shared(false, 5000 * MS);
    let device = &job.diagnose().gpus[0];
    assert!(!device.shared);
    assert_near(device.idle_for_data_share.unwrap(), 0.6);
}

/// A trainer that goes through `step`, the milliseconds and stack of each part, with a GPU that is `busy`.
fn looping(step: &[(u64, &str)], busy: f32) -> Job {
    let mut job = machine();
    let trainer = job.process(None);
    for (time, stack) in step.iter().cycle().take(STEPS as usize * step.len() + 1) {
        match *stack {
            NEXT => job.wait(trainer, *time, Wait::Peer, NEXT),
            _ => _ = job.run(trainer, *time, stack),
        }
    }
    gpu(&mut job, trainer, busy, 10);
    job
}

#[track_caller]
fn assert_idling(job: Job, expected: &[(IdlePlace, f64)]) {
    let lines = job.diagnose().gpus.remove(0).idling;
    let notable: Vec<_> = lines.iter().filter(|line| line.share > 0.01).collect();
    let places: Vec<_> = notable.iter().map(|line| line.place).collect();
    assert_eq!(places, expected.iter().map(|line| line.0).collect::<Vec<_>>(), "{lines:?}");
    notable.iter().zip(expected).for_each(|(line, (_, share))| assert_near(line.share, *share));
}

#[test]
fn idle_time_is_counted_back_from_the_models_beginning() {
    use IdlePlace::{Input, Logging, Model, Other};
    let (log, own) = ("<module>@train.py+6;info@logging/__init__.py", "<module>@train.py+7;mix@train.py+30");
    let item = &format!("<module>@train.py+5;{ITEM};{SYNC}");
    let later = &format!("{BACKWARD};{LAUNCH}");
    // The queue runs empty during the wait for data, during the logging before it, or never fills.
    let step = [(30, NEXT), (5, own), (45, MODEL), (20, log)];
    assert_idling(looping(&step, 0.85), &[(Input, 0.1), (Other, 0.05)]);
    assert_idling(looping(&step, 0.55), &[(Input, 0.3), (Logging, 0.1), (Other, 0.05)]);
    assert_idling(looping(&step, 0.05), &[(Model, 0.4), (Input, 0.3), (Logging, 0.2), (Other, 0.05)]);
    // The loss is read and logged before the backward pass, whose kernels hide the wait for data.
    assert_idling(
        looping(&[(20, NEXT), (10, MODEL), (45, item), (15, log), (10, later)], 0.85),
        &[(Logging, 0.15)],
    );
    // Without native frames a sync looks like any other line. It still does not take the wait for data.
    assert_idling(looping(&[(30, NEXT), (10, MODEL), (60, "<module>@train.py+5")], 0.7), &[(Input, 0.3)]);
}

#[test]
fn a_checkpoint_and_an_evaluation_keep_their_idle_time_where_waits_for_data_are_hidden() {
    for (stack, place) in [
        (format!("<module>@train.py+8;save@torch/serialization.py;{TO};{MEMCPY}"), IdlePlace::Checkpoint),
        ("<module>@train.py+8;evaluate@train.py+40".into(), IdlePlace::Evaluation),
    ] {
        let mut step = [(40, NEXT), (85, MODEL)].repeat(12);
        step.push((500, &stack));
        let mut job = looping(&step, 1.0);
        let pauses = job.profile().gpu_activity.iter_mut().enumerate().filter(|(at, _)| at % 16 >= 12);
        pauses.for_each(|(_, interval)| interval.busy = 0.0);
        // The run is longer than the figures.
        job.profile().samples.retain(|sample| sample.time <= 10_000 * MS);
        let diagnosis = job.diagnose();
        assert!(!ids(&diagnosis).contains(&"pageable-copies"));
        assert_idling(job, &[(place, 0.25)]);
    }
}

#[test]
fn autograds_thread_stands_in_for_a_trainer_that_sleeps_in_backward() {
    let mut job = job(Step { python: 29, launches: 10, backward: 60, ..Step::default() }, 0.3);
    let (engine, thread) = ("torch::autograd::Engine::thread_main!libtorch_cpu.so", job.thread(ThreadId(0)));
    for _ in 0..STEPS {
        job.wait(thread, 40, Wait::Lock, engine);
        job.run(thread, 40, engine);
        job.run(thread, 20, &format!("{engine};{LAUNCH}"));
    }
    let diagnosis = job.diagnose();
    let split = diagnosis.gpus[0].trainer.unwrap();
    assert_near(split.launching, 0.3);
    assert_near(split.python, 0.69);
    assert_eq!(ids(&diagnosis), ["launch-bound"]);
}

#[test]
fn a_rank_that_spins_for_a_starved_peer_waits_for_it_though_its_gpu_looks_busy() {
    let step = Step { python: 8, launches: 2, ..Step::default() };
    for seconds in [10, 0] {
        let mut job = machine();
        for (rank, step, busy) in
            [("0", Step { item: 89, ..step }, 0.98), ("1", Step { data: 50, item: 40, ..step }, 0.48)]
        {
            let trainer = trainer(&mut job, step);
            let id = job.process_of(trainer);
            job.profile().processes[id].facts.insert(process::RANK.into(), rank.into());
            gpu(&mut job, trainer, busy, seconds);
        }
        let diagnosis = job.diagnose();
        assert_eq!(diagnosis.straggler.as_ref().map(|it| (it.rank, it.lag)), Some((1, Lag::Starved)));
        assert_near(diagnosis.ranks[0].sync_share, 0.5);
        assert_near(diagnosis.ranks[1].sync_share, 0.0);
        assert_near(with_workers(&diagnosis, 4), 2.0);
    }
}

#[test]
fn the_one_thread_that_pins_can_be_the_limit() {
    let mut job = machine();
    let trainer = job.process(None);
    let pinner = job.thread(trainer);
    let workers = [(); 4].map(|()| job.process(Some(trainer)));
    let file = "torch/utils/data/_utils/pin_memory.py";
    for _ in 0..STEPS {
        job.wait(trainer, 70, Wait::Lock, NEXT);
        job.run(trainer, 30, MODEL);
        job.run(
            pinner,
            100,
            &format!("_pin_memory_loop@{file};do_one_step@{file};pin_memory@{file};memcpy!libc.so.6"),
        );
        for worker in workers {
            job.run(worker, 40, &format!("{FETCH};__getitem__@mine.py;load@PIL/ImageFile.py"));
            job.wait(
                worker,
                60,
                Wait::Peer,
                "_worker_loop@torch/utils/data/_utils/worker.py;get@multiprocessing/queues.py",
            );
        }
    }
    let diagnosis = job.diagnose();
    assert_eq!((diagnosis.times.limit, ids(&diagnosis)), (Some(Limit::PinMemory), vec!["pin-memory"]));
    assert_near(with_workers(&diagnosis, 16), 1.0);
}

#[test]
fn a_graph_whose_gpu_idles_while_workers_work_does_not_clear_its_loader() {
    for (busy, is_cleared) in [(0.2, false), (0.98, true)] {
        let mut job = machine();
        let trainer = job.process(None);
        let worker = job.thread(trainer);
        for _ in 0..STEPS {
            job.wait(trainer, 98, Wait::Lock, GRAPH);
            job.run(trainer, 2, GRAPH);
            job.run(worker, 100, DECODING_OP);
        }
        gpu(&mut job, trainer, busy, 10);
        assert_eq!(job.diagnose().clears_the_loader(), is_cleared, "{busy}");
    }
}

#[test]
fn a_line_that_could_be_making_data_costs_no_more_than_the_gpu_idles() {
    let step = Step { data: 1, launches: 19, backward: 20, logging: 60, ..Step::default() };
    assert!(job(step, 0.97).diagnose().clears_the_loader());
    assert!(!job(step, 0.5).diagnose().clears_the_loader());
}

#[test]
fn so_does_a_step_that_waits_for_a_core() {
    for (busy, contention) in [(0.97, 0.03), (0.5, 0.3)] {
        let mut job = machine();
        let trainer = job.process(None);
        let worker = job.process(Some(trainer));
        for _ in 0..STEPS {
            job.wait(trainer, 1, Wait::Peer, NEXT);
            job.wait(trainer, 30, Wait::Core, MODEL);
            job.run(trainer, 69, &format!("{MODEL};{LAUNCH}"));
            job.run(worker, 100, &format!("{FETCH};__getitem__@mine.py;load@PIL/ImageFile.py"));
        }
        gpu(&mut job, trainer, busy, 10);
        let diagnosis = job.diagnose();
        assert_near(diagnosis.times.contention_share.unwrap(), contention);
        assert_eq!(diagnosis.clears_the_loader(), busy > 0.9);
    }
}

#[test]
fn counting_the_devices_is_no_use_of_a_gpu() {
    for (call, has_gpu) in [("cudaGetDeviceCount", false), ("cudaLaunchKernel", true)] {
        let mut run = Marked::new();
        run.batches(20, 30, 10, FORWARD);
        run.batches(2, 30, 10, &format!("{};{call}!libcudart.so.13", crate::marked::BACKWARD));
        assert_eq!(run.job.diagnose().trainers[0].gpu.is_some(), has_gpu, "{call}");
    }
}
