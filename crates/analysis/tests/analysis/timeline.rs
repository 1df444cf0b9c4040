//! Timelines that are written by hand: what the run is, and where its seconds go.

use feedscope_analysis::{Diagnosis, Evidence, Limit, Place, WhatIf};
use feedscope_attribute::Purpose;
use feedscope_profile::keys::{fact, process};
use feedscope_profile::{MarkKind, PythonRead, RunId, Wait, WalkEnd};
use feedscope_written::{COMPOSE, FETCH, Job, MS, NEXT};

use crate::Diagnose;
use crate::marked::{BACKWARD, DECODING_OP, FORWARD, GRAPH, Marked, assert_near, spent};

#[test]
fn marks_give_every_batch_of_many_tiny_epochs() {
    let mut run = Marked::new();
    (0..20_000).for_each(|_| run.epoch(2, 3, 1, FORWARD));
    let times = run.job.diagnose().times;
    assert_eq!((times.evidence, times.epochs), (Some(Evidence::Marked), 20_000));
    assert_eq!((times.batches, times.items), (Some(40_000), Some(160_000)));
    assert_near(times.batches_per_second, 250.0, 1e-6);
    assert_near(times.lost_share, 0.75, 1e-6);
}

#[test]
fn batches_whose_marks_were_lost_are_still_counted() {
    let mut run = Marked::new();
    run.epoch(100, 30, 10, FORWARD);
    run.job.profile().marks.drain(20..60);
    let times = run.job.diagnose().times;
    assert_eq!(times.batches, Some(100));
    assert_near(times.lost_share, 0.75, 0.001);
}

#[test]
fn a_wait_for_the_loader_that_no_mark_covers_is_lost_too() {
    let mut run = Marked::new();
    for _ in 0..51 {
        run.call(MarkKind::Batch, 0);
        run.job.wait(
            run.trainer,
            90,
            Wait::Lock,
            "<module>@train.py+1;get_next@tensorflow/python/data/ops/iterator_ops.py",
        );
        run.job.run(run.trainer, 10, FORWARD);
    }
    assert_near(run.job.diagnose().times.lost_share, 0.9, 0.001);
}

#[test]
fn so_is_a_row_of_short_waits() {
    let mut run = Marked::new();
    run.job.fact(fact::EXACT_WAITS, "true");
    let stack = "<module>@train.py+1;get_next_as_optional@tensorflow/python/data/ops/iterator_ops.py";
    for _ in 0..51 {
        run.call(MarkKind::Batch, 0);
        (0..40).for_each(|_| run.job.wait(run.trainer, 1, Wait::Lock, stack));
        run.job.run(run.trainer, 10, FORWARD);
    }
    assert_near(run.job.diagnose().times.lost_share, 0.8, 0.001);
}

#[test]
fn a_gap_in_the_recording_is_not_judged() {
    let mut run = Marked::new();
    run.epoch(300, 30, 10, FORWARD);
    let (profile, gap) = (run.job.profile(), 2000 * MS..7000 * MS);
    profile.marks.clear();
    profile.samples.retain(|sample| !gap.contains(&sample.time));
    profile.runs[RunId(0)].add_gap(gap);
    let times = run.job.diagnose().times;
    assert_near(times.lost_share, 0.75, 0.01);
    assert_near(Some(times.run_seconds), 5.0, 0.05);
}

#[test]
fn a_look_at_a_batch_a_pass_for_statistics_and_compiling_lie_outside_the_run() {
    let mut run = Marked::new();
    run.call(MarkKind::EpochStart, 0);
    run.batches(1, 1, 3000, FORWARD);
    run.epoch(50, 1, 20, "<module>@train.py+2;mean@train.py");
    run.call(MarkKind::EpochStart, 0);
    run.batches(1, 80, 4000, "<module>@train.py+5;cache_miss@jax/_src/pjit.py;__call__@flax/linen/linear.py");
    run.batches(49, 80, 20, FORWARD);
    let times = run.job.diagnose().times;
    assert_eq!((times.epochs, times.batches), (1, Some(50)));
    assert_near(times.lost_share, 0.8, 1e-6);
    assert_near(times.batches_per_second, 10.0, 1e-6);
}

#[test]
fn building_the_model_after_the_first_batch_lies_outside_the_run() {
    let mut run = Marked::new();
    run.call(MarkKind::EpochStart, 0);
    run.batches(1, 80, 60_000, "<module>@train.py+3;load_weights@train.py");
    run.batches(40, 80, 20, FORWARD);
    assert_near(run.job.diagnose().times.lost_share, 0.8, 1e-6);
}

#[test]
fn a_first_step_lies_outside_the_run_only_if_it_stands_out() {
    for (first, rate) in [(3000, 25.0), (90, 99.0 / 4.02)] {
        let mut run = Marked::new();
        run.batches(1, 10, first, FORWARD);
        run.batches(99, 10, 30, FORWARD);
        let times = run.job.diagnose().times;
        assert_eq!(times.batches, Some(100));
        assert_near(times.batches_per_second, rate, 1e-6);
    }
}

#[test]
fn a_slow_first_step_is_found_behind_a_prefetcher_and_beside_long_preprocessing() {
    for (ahead, beside) in [(1, 0), (7, 0), (0, 400)] {
        let mut run = Marked::new();
        (0..ahead).for_each(|_| run.call(MarkKind::Batch, 10));
        for model in [600].into_iter().chain([30; 40]) {
            run.batches(1, 10, model, FORWARD);
            run.job.run(run.trainer, beside, "<module>@train.py+7");
        }
        assert_near(run.job.diagnose().times.batches_per_second, 1000.0 / (40 + beside) as f64, 1e-6);
    }
}

#[test]
fn waits_that_a_poller_sees_now_and_then_add_nothing_to_the_marks() {
    let mut run = Marked::new();
    let (trainer, loader) = (run.trainer, run.loader);
    for _ in 0..50 {
        run.job.wait(trainer, 30, Wait::Sleep, "<module>@train.py+2");
        run.job.run(trainer, 10, FORWARD);
        // The look comes in a wait of 20 ms, and stands for the 60 ms since the one before.
        run.job.mark(trainer, loader, MarkKind::Batch, |job| job.wait(trainer, 60, Wait::Peer, NEXT));
        let mark = run.job.profile().marks.last_mut().unwrap();
        (mark.start, mark.inside) = (mark.end - 20 * MS, 20 * MS);
    }
    assert_near(run.job.diagnose().times.lost_share, 0.2, 0.001);
}

#[test]
fn a_look_at_the_loaders_last_stop_adds_nothing_to_the_run() {
    let mut run = Marked::new();
    run.epoch(50, 10, 10, FORWARD);
    run.job.wait(
        run.trainer,
        20,
        Wait::Peer,
        "<module>@train.py+9;_shutdown_workers@torch/utils/data/dataloader.py",
    );
    let look = run.job.profile().samples.last_mut().unwrap();
    (look.time, look.weight) = (look.time - 80 * MS, 100 * MS);
    assert_near(run.job.diagnose().times.lost_share, 0.5, 0.001);
}

#[test]
fn a_long_wait_for_a_core_is_not_input_for_the_sake_of_one_sample() {
    let mut run = Marked::new();
    for batch in 0..100 {
        run.call(MarkKind::Batch, 20);
        if batch == 50 {
            run.job.wait(run.trainer, 1000, Wait::Core, "<module>@train.py");
            run.job.run(run.trainer, 10, "<module>@train.py");
        }
        run.job.run(run.trainer, 70, FORWARD);
    }
    assert_near(run.job.diagnose().times.lost_share, 0.2, 0.005);
}

#[test]
fn the_budget_has_each_second_once_and_names_the_users_lines() {
    let mut run = Marked::new();
    for _ in 0..51 {
        run.batches(1, 20, 50, FORWARD);
        run.job.wait(
            run.trainer,
            30,
            Wait::Io,
            "<module>@train.py+8;log@train.py+30;write@logging/__init__.py",
        );
    }
    let budget = run.job.diagnose().budget;
    let lines: Vec<_> = budget
        .iter()
        .map(|spent| (spent.place, spent.site.as_ref().map(|site| site.line), (1e3 * spent.seconds).round()))
        .collect();
    assert_eq!(
        lines,
        [(Place::Model, None, 2500.0), (Place::Other, Some(40), 1500.0), (Place::Input, Some(10), 1000.0)]
    );
}

#[test]
fn a_job_without_a_loader_has_a_budget() {
    let mut job = Job::new();
    let thread = job.process(None);
    for _ in 0..20 {
        job.run(thread, 30, FORWARD);
        job.run(thread, 10, "<module>@train.py+8");
    }
    let diagnosis = job.diagnose();
    assert!(diagnosis.trainers.is_empty() && diagnosis.undecided.is_some());
    assert_near(spent(&diagnosis, Place::Model), 0.75, 0.01);
}

#[test]
fn a_thread_that_logs_pictures_is_no_part_of_the_loader() {
    for (workers, limit) in [(0, Limit::NoWorkers), (1, Limit::Workers)] {
        let mut run = Marked::new();
        let (trainer, logger) = (run.trainer, run.job.thread(run.trainer));
        let worker = (workers > 0).then(|| run.job.process(Some(trainer)));
        for _ in 0..50 {
            run.job.run(logger, 10, "run@threading.py;log@train.py+1;load@PIL/ImageFile.py");
            run.job.wait(logger, 90, Wait::Sleep, "run@threading.py;log@train.py+2");
            run.job.mark(trainer, run.loader, MarkKind::Batch, |job| match worker {
                Some(_) => job.wait(trainer, 70, Wait::Peer, NEXT),
                None => {
                    _ = job.run(
                        trainer,
                        70,
                        &format!("{NEXT};fetch@torch/utils/data/_utils/fetch.py;{COMPOSE}"),
                    )
                }
            });
            run.job.run(trainer, 30, FORWARD);
            worker.map(|worker| run.job.run(worker, 100, &format!("{FETCH};{COMPOSE}")));
        }
        let diagnosis = run.job.diagnose();
        assert_eq!((diagnosis.times.workers, diagnosis.times.limit), (workers, Some(limit)));
        assert!(diagnosis.threads.iter().all(|time| time.thread != logger));
    }
}

/// Four ranks, of which each step's `slow` ones wait 30 ms for a batch. `in_step` says that all then wait for those.
fn ranks(slow: impl Fn(usize, usize) -> bool, in_step: bool) -> Job {
    let mut job = Job::new();
    job.fact(fact::CPUS, "64");
    let launcher = job.process(None);
    for _ in 0..60 {
        job.wait(launcher, 100, Wait::Sleep, "<module>@run.py;monitor@run.py");
        job.run(launcher, 1, "<module>@run.py;monitor@run.py+1;poll@subprocess.py");
    }
    for rank in 0..4 {
        let trainer = job.process(Some(launcher));
        let (id, loader) = (job.process_of(trainer), job.hooked(trainer, "DataLoader", &[]));
        job.profile().processes[id].facts.insert(process::RANK.into(), rank.to_string());
        for step in 0..81 {
            let waiting = if slow(rank, step) && step > 0 { 30 } else { 0 };
            let fetch = format!("{NEXT};fetch@torch/utils/data/_utils/fetch.py;{COMPOSE};download@mine.py");
            job.mark(trainer, loader, MarkKind::Batch, |job| job.wait(trainer, waiting, Wait::Io, &fetch));
            job.run(trainer, 70, FORWARD);
            job.wait(trainer, if in_step && step > 0 { 30 - waiting } else { 0 }, Wait::Lock, BACKWARD);
        }
    }
    job
}

#[test]
fn ranks_in_step_lose_the_union_of_their_waits() {
    let job = ranks(|rank, step| step % 4 == rank, true);
    let diagnosis = job.diagnose();
    assert_eq!((diagnosis.trainers.len(), diagnosis.clears_the_loader()), (4, false));
    assert_near(diagnosis.times.lost_share, 0.3, 0.005);
    assert_near(spent(&diagnosis, Place::Peers), 0.225, 0.005);
    let free =
        WhatIf { scales: vec![(job.attribute().row_named("download").unwrap(), 0.0)], ..WhatIf::default() };
    assert_near(diagnosis.predict(&free).ok().map(|prediction| prediction.speedup), 1.0 / 0.7, 0.03);
    assert_near(ranks(|_, _| true, true).diagnose().times.lost_share, 0.3, 0.005);
    assert_near(ranks(|rank, step| step % 4 == rank, false).diagnose().times.lost_share, 0.097, 0.005);
}

/// A loop with two backward passes for each update. Before each pass it gets a batch at that line, if any.
fn without_a_loader_object(lines: [Option<u32>; 2]) -> Diagnosis {
    let mut job = Job::new();
    let trainer = job.process(None);
    let [optimizer, autograd] = ["SGD", "autograd"].map(|kind| job.hooked(trainer, kind, &[]));
    for _ in 0..50 {
        for line in lines {
            line.map(|line| {
                job.run(trainer, 20, &format!("<module>@train.py+{line};crop_windows@train.py+40"))
            });
            job.mark(trainer, autograd, MarkKind::Backward, |job| _ = job.run(trainer, 30, BACKWARD));
        }
        job.mark(trainer, optimizer, MarkKind::Optimizer, |_| {});
    }
    job.diagnose()
}

#[test]
fn backward_passes_count_batches_only_where_each_batch_is_known_to_have_one() {
    for (lines, lost, rate) in [
        ([Some(2); 2], 0.4, Some(20.0)),
        ([Some(2), None], 0.25, Some(12.5)),
        ([Some(2), Some(9)], 0.4, None),
        ([None; 2], 0.0, None),
    ] {
        let times = without_a_loader_object(lines).times;
        assert_near(times.lost_share, lost, 0.01);
        assert_eq!(times.batches_per_second.map(|rate| (10.0 * rate).round() / 10.0), rate, "{lines:?}");
    }
    assert!(without_a_loader_object([None; 2]).clears_the_loader());
}

#[test]
fn backward_passes_without_a_cycle_count_no_batches() {
    let mut job = Job::new();
    let trainer = job.process(None);
    let [optimizer, autograd] = ["LBFGS", "autograd"].map(|kind| job.hooked(trainer, kind, &[]));
    for step in 0..50 {
        job.run(trainer, 20, "<module>@train.py+2;crop_windows@train.py+40");
        for _ in 0..if step % 5 == 0 { 2 } else { 1 } {
            job.mark(trainer, autograd, MarkKind::Backward, |job| _ = job.run(trainer, 25, BACKWARD));
        }
        job.mark(trainer, optimizer, MarkKind::Optimizer, |_| {});
    }
    let times = job.diagnose().times;
    assert_eq!(times.batches_per_second, None);
    assert_near(times.updates_per_second, 20.0, 0.5);
}

#[test]
fn a_call_on_the_models_own_line_is_input_only_if_it_comes_first() {
    for (name, comes_first, lost) in
        [("sketch", true, Some(0.4)), ("sketch", false, None), ("get_batch", true, Some(0.4))]
    {
        let mut job = Job::new();
        let trainer = job.process(None);
        let call = format!("<module>@train.py+5;{name}@train.py+40");
        let mut parts = [(call.as_str(), 40), (FORWARD, 30)];
        parts.rotate_left(usize::from(!comes_first));
        for _ in 0..100 {
            parts
                .iter()
                .chain(&[(BACKWARD, 30)])
                .for_each(|(stack, time)| _ = job.run(trainer, *time, stack));
        }
        let found = job.diagnose().times.lost_share.map(|share| (100.0 * share).round() / 100.0);
        assert_eq!(found, lost, "{name}");
    }
}

#[test]
fn a_getter_is_found_by_its_time_at_all_its_call_sites() {
    let mut job = Job::new();
    let trainer = job.process(None);
    // Samples of a quick loop can show a line's calls in the wrong order, as they do here.
    let (alone, beside) =
        ("<module>@train.py+4;sketch@train.py+40", "<module>@train.py+5;sketch@train.py+40");
    for _ in 0..100 {
        for (stack, time) in [(alone, 5), (FORWARD, 30), (beside, 35), (BACKWARD, 30)] {
            job.run(trainer, time, stack);
        }
    }
    assert_near(job.diagnose().times.lost_share, 0.4, 0.01);
}

#[test]
fn getting_a_batch_costs_nothing_while_the_device_has_work() {
    for (stepping, lost) in [(20, 0.75), (80, 0.0)] {
        let mut run = Marked::new();
        let device = run.job.thread(run.trainer);
        run.job.profile().threads[device].name = "tf_XLAEigen/12".into();
        for _ in 0..50 {
            let (trainer, making) = (run.trainer, format!("{NEXT};{COMPOSE};blur@mine.py"));
            run.job.wait_until(device, run.job.now(trainer), "futex!libc.so.6");
            run.job.mark(trainer, run.loader, MarkKind::Batch, |job| {
                (0..8).for_each(|_| _ = job.run(trainer, 10, &making))
            });
            (0..stepping / 10).for_each(|_| _ = run.job.run(device, 10, "dot!libjax_common.so"));
        }
        let diagnosis = run.job.diagnose();
        assert_near(diagnosis.times.lost_share, lost, 1e-6);
        assert_near(spent(&diagnosis, Place::Model), 1.0 - lost, 1e-6);
    }
}

#[test]
fn a_core_that_the_trainer_takes_from_its_device_to_make_batches_is_lost() {
    let mut run = Marked::new();
    run.job.fact(fact::CPUS, "2");
    let (trainer, making) = (run.trainer, format!("{NEXT};{COMPOSE};blur@mine.py"));
    let (devices, kernel) = ([(); 2].map(|()| run.job.thread(trainer)), "dot!libjax_common.so");
    for _ in 0..100 {
        run.job.mark(trainer, run.loader, MarkKind::Batch, |job| _ = job.run(trainer, 20, &making));
        for device in devices {
            run.job.wait(device, 10, Wait::Core, kernel);
            // A device stays one when it calls Python, as for `jax.debug.print`.
            run.job.run(device, 10, &format!("{kernel};debug_callback_impl@jax/_src/debugging.py"));
        }
    }
    assert_near(run.job.diagnose().times.lost_share, 0.5, 0.01);
}

#[test]
fn a_graph_that_gets_its_own_batches_loses_the_time_in_which_only_workers_work() {
    let mut job = Job::new();
    let trainer = job.process(None);
    let worker = job.thread(trainer);
    for _ in 0..10 {
        job.wait(trainer, 490, Wait::Lock, GRAPH);
        job.run(trainer, 10, GRAPH);
        (0..50).for_each(|_| _ = job.run(worker, 10, DECODING_OP));
    }
    assert_near(job.diagnose().times.lost_share, 0.98, 0.01);
}

#[test]
fn a_wait_inside_a_mark_is_input_whatever_its_stack_says() {
    let mut run = Marked::new();
    for batch in 0..51 {
        let (trainer, stack) = (run.trainer, if batch % 2 == 0 { NEXT } else { "pull@unknown.py" });
        run.job.mark(trainer, run.loader, MarkKind::Batch, |job| job.wait(trainer, 60, Wait::Lock, stack));
        (0..4).for_each(|_| _ = run.job.run(trainer, 10, FORWARD));
    }
    let diagnosis = run.job.diagnose();
    assert_near(spent(&diagnosis, Place::Input), 0.6, 0.01);
    assert_near(spent(&diagnosis, Place::Model), 0.4, 0.01);
}

#[test]
fn a_queue_that_is_read_in_a_known_loaders_loop_feeds_the_same_steps() {
    let mut run = Marked::new();
    for _ in 0..50 {
        run.call(MarkKind::Batch, 0);
        run.job.wait(run.trainer, 30, Wait::Lock, "<module>@train.py+4;get@queue.py;wait@threading.py");
        run.job.run(run.trainer, 10, BACKWARD);
    }
    let diagnosis = run.job.diagnose();
    let loaders = &diagnosis.trainers[0].loaders;
    assert!(loaders.iter().all(|loader| loader.times.purpose == Some(Purpose::Training)));
    assert_near(loaders.iter().find_map(|loader| loader.times.batches_per_second), 25.0, 0.1);
    assert_near(diagnosis.times.lost_share, 0.75, 0.01);
}

#[test]
fn a_missed_sample_just_after_a_mark_is_like_those_that_were_seen_there() {
    let (mut run, freeing) = (Marked::new(), "<module>@train.py;k:[kernel]");
    for batch in 0..80 {
        run.call(MarkKind::Batch, 10);
        // Three of four samples of freeing the old batch are missed, and none of the model's time in the kernel.
        let sample = run.job.run(run.trainer, 10, if batch % 4 == 0 { freeing } else { "k:[kernel]" });
        sample.end = WalkEnd::NotWalked;
        sample.python = if batch % 4 == 0 { PythonRead::Verified } else { PythonRead::Unverified };
        run.job.run(run.trainer, 20, &format!("{FORWARD};k:[kernel]")).end = WalkEnd::NotWalked;
    }
    assert_near(run.job.diagnose().times.lost_share, 0.5, 0.01);
}

/// So many rounds, each of a `burst` of batches that take 30 ms each, with `between` milliseconds of work after each, and
/// then 80 ms of work that end in a backward pass.
fn in_bursts(rounds: usize, burst: usize, between: u64) -> Diagnosis {
    let mut run = Marked::new();
    let (trainer, autograd) = (run.trainer, run.job.hooked(run.trainer, "autograd", &[]));
    for _ in 0..rounds {
        run.batches(burst, 30, between, FORWARD);
        run.job.mark(trainer, autograd, MarkKind::Backward, |job| _ = job.run(trainer, 80, BACKWARD));
    }
    run.job.diagnose()
}

#[test]
fn a_run_has_whole_rounds_of_a_burst_and_its_steps() {
    let times = in_bursts(4, 8, 0).times;
    assert_eq!(times.batches, Some(32));
    assert_near(times.lost_share, 0.75, 1e-6);
    assert_near(times.batches_per_second, 25.0, 1e-6);
}

#[test]
fn batches_with_unmarked_steps_between_them_are_no_burst() {
    assert_near(Some(in_bursts(4, 8, 10).times.run_seconds), 31.0 * 0.04 + 3.0 * 0.08, 1e-6);
}
