//! Timelines without marks: counts that are found late, and samples without stacks.

use feedscope_analysis::{Diagnosis, WhatIf};
use feedscope_profile::keys::{fact, number};
use feedscope_profile::{Class, Frame, Object, PythonRead, Reading, Wait, WalkEnd};
use feedscope_written::{COMPOSE, FETCH, Job, MODEL, MS, NEXT};

use crate::Diagnose;
use crate::marked::{DECODING_OP, GRAPH, assert_near};

const IMPORT: &str = "<module>@train.py+1;_find_and_load@<frozen importlib._bootstrap>";

/// The rate and the batches of a trainer that takes 20 batches from a full queue, and then waits for each of 80. Its
/// count began at `resumed`, and is first read at the last of the 20.
fn found_late(starts_up: bool, resumed: i64) -> (f64, u64) {
    let mut job = Job::new();
    let thread = job.process(None);
    job.run(thread, if starts_up { 1000 } else { 1 }, if starts_up { IMPORT } else { MODEL });
    let class = job.profile().classes.push(Class::default());
    let object = job.profile().objects.push(Object { thread, class, ..Object::default() });
    let name = job.profile().names.push(number::BATCHES.into());
    for batch in 1..=100 {
        if batch > 20 {
            job.wait(thread, 40, Wait::Peer, NEXT);
        }
        let reading = Reading { time: job.now(thread) * MS, object, name, value: resumed + batch };
        job.profile().readings.extend((batch >= 20).then_some(reading));
        job.run(thread, 10, MODEL);
    }
    let times = job.diagnose().times;
    (times.batches_per_second.unwrap(), times.batches.unwrap())
}

#[test]
fn batches_before_the_first_read_count_if_they_all_lie_in_the_recording() {
    let (rate, batches) = found_late(true, 0);
    assert!(batches == 100 && (rate - 99.0 / 4.19).abs() < 1e-6, "{batches} at {rate}");
    // After an attach or a checkpoint, the count says nothing of how many came in that time.
    for (rate, batches) in [found_late(false, 0), found_late(true, 5000)] {
        assert!(batches < 100 && (rate - 20.0).abs() < 1e-6, "{batches} at {rate}");
    }
}

#[test]
fn a_count_that_stands_still_shows_that_no_batch_came() {
    let mut job = Job::new();
    let (thread, class) = (job.process(None), job.profile().classes.push(Class::default()));
    let worker = job.process(Some(thread));
    let object = job.profile().objects.push(Object { thread, class, ..Object::default() });
    let name = job.profile().names.push(number::BATCHES.into());
    job.profile().readings.push(Reading { time: 10 * MS, object, name, value: 20 });
    // The loader wakes every five seconds to check on its worker, which is in an endless loop.
    for _ in 0..8 {
        job.wait(thread, 5000, Wait::Peer, NEXT);
        job.run(thread, 1, NEXT);
        (0..500).for_each(|_| _ = job.run(worker, 10, &format!("{FETCH};{COMPOSE};retry@mine.py")));
    }
    job.profile().frames = job.profile().frames.map(|frame| Frame { instance: Some(0), ..*frame });
    let diagnosis = job.diagnose();
    assert_eq!(diagnosis.times.batches_per_second, Some(0.0));
    assert!(diagnosis.predict(&WhatIf { workers: Some(2), ..WhatIf::default() }).is_err());
}

#[test]
fn a_librarys_loader_that_is_slow_to_open_is_asked_at_the_users_line() {
    let mut job = Job::new();
    let (trainer, library) = (job.process(None), "/env/site-packages/feed/core.py");
    for _ in 0..5 {
        job.run(trainer, 20, &format!("<module>@train.py;__iter__@{library};__iter__@{library}+20"));
        for _ in 0..10 {
            job.run(trainer, 30, &format!("<module>@train.py;batches@{library}+40;{COMPOSE};blur@mine.py"));
            job.run(trainer, 18, &MODEL.replace("train.py", "train.py+1"));
        }
    }
    assert_near(job.diagnose().times.lost_share, 0.64, 0.02);
}

#[test]
fn zipped_loaders_that_are_built_anew_give_the_right_rate_or_none() {
    let rate = |instances: [[u16; 2]; 4]| {
        let mut job = Job::new();
        let (thread, class) = (job.process(None), job.profile().classes.push(Class::default()));
        let name = job.profile().names.push(number::BATCHES.into());
        for epoch in instances {
            let objects = epoch.map(|instance| {
                job.profile().objects.push(Object { thread, class, instance, ..Object::default() })
            });
            for value in 1..=30 {
                job.wait(thread, 40, Wait::Peer, NEXT);
                let time = job.now(thread) * MS;
                job.profile().readings.extend(objects.map(|object| Reading { time, object, name, value }));
                job.run(thread, 10, MODEL);
            }
        }
        job.diagnose().times.batches_per_second.map(f64::round)
    };
    assert_eq!(rate([[0, 1], [2, 3], [4, 5], [6, 7]]), Some(20.0));
    // Python has reused two addresses.
    assert_eq!(rate([[0, 1], [2, 3], [4, 0], [2, 5]]), None);
}

#[test]
fn kernel_time_without_a_stack_goes_with_the_wait_beside_it() {
    for (beside_the_wait, lost) in [(true, 0.6), (false, 0.5)] {
        let mut job = Job::new();
        let thread = job.process(None);
        for _ in 0..200 {
            job.wait(thread, 10, Wait::Peer, NEXT);
            for is_missed in [beside_the_wait, false, !beside_the_wait, false, false] {
                let sample = job.run(thread, 2, if is_missed { "k:[kernel]" } else { MODEL });
                if is_missed {
                    (sample.python, sample.end) = (PythonRead::Unverified, WalkEnd::NotWalked);
                }
            }
        }
        let found = job.diagnose().times.lost_share.unwrap();
        assert!((found - lost).abs() < 0.01, "{found} is not {lost}");
    }
}

#[test]
fn short_waits_for_the_gil_after_a_step_are_not_input() {
    let mut job = Job::new();
    job.fact(fact::EXACT_WAITS, "true");
    let thread = job.process(None);
    for _ in 0..200 {
        job.run(thread, 2, NEXT);
        job.wait(thread, 8, Wait::Peer, NEXT);
        job.wait(thread, 8, Wait::Sleep, "<module>@train.py+9");
        (0..2).for_each(|_| job.wait(thread, 1, Wait::Gil, "<module>@train.py+9"));
    }
    let found = job.diagnose().times.lost_share.unwrap();
    assert!((found - 0.5).abs() < 0.01, "{found}");
}

/// Plays `epochs` of 40 batches, each from a new loader. An epoch's count is first read at the batch that is given.
fn found_at(epochs: &[i64], step: &[(u64, &str)]) -> Diagnosis {
    let mut job = Job::new();
    let (thread, class) = (job.process(None), job.profile().classes.push(Class::default()));
    let [name, size] = [number::BATCHES, number::BATCH_SIZE].map(|key| job.profile().names.push(key.into()));
    job.run(thread, 1000, IMPORT);
    for (instance, &first) in (0..).zip(epochs) {
        let object = job.profile().objects.push(Object { thread, class, instance, ..Object::default() });
        for value in 1..=40 {
            let time = job.now(thread) * MS;
            let numbers = [(name, value), (size, instance.into())].into_iter().filter(|_| value >= first);
            job.profile().readings.extend(numbers.map(|(name, value)| Reading { time, object, name, value }));
            step.iter().for_each(|(milliseconds, stack)| _ = job.run(thread, *milliseconds, stack));
        }
    }
    job.diagnose()
}

#[test]
fn loaders_that_may_pass_unread_give_the_right_rate_or_none() {
    const NEVER: i64 = 41;
    let rate = |epochs: &[i64]| found_at(epochs, &[(10, MODEL)]).times.batches_per_second.map(f64::round);
    assert_eq!(rate(&[1, 2, 2, 2]), Some(100.0));
    assert_eq!(rate(&[NEVER, 20, 2, 2]), Some(100.0));
    assert_eq!(rate(&[1, 30, NEVER, 2]), None);
}

#[test]
fn a_call_beside_the_model_may_be_making_its_data() {
    let model = (10, "<module>@train.py+5;_call_impl@torch/nn/modules/module.py=mine.Net");
    assert!(found_at(&[1], &[model, model]).clears_the_loader());
    assert!(!found_at(&[1], &[(10, "<module>@train.py+5;mix@train.py+2"), model]).clears_the_loader());
}

/// A loop on JAX that is warmed up on the line above it. Each round runs `making` for 30 ms, and then has a step of 10 ms
/// run on another thread, for which it may wait. Every `seen`th handing over is sampled.
fn on_jax(making: &str, waits: bool, seen: usize) -> Diagnosis {
    let mut job = Job::new();
    let trainer = job.process(None);
    let device = job.thread(trainer);
    job.run(trainer, 200, "<module>@train.py+1;cache_miss@jax/_src/pjit.py");
    for round in 1..=200 {
        job.run(trainer, 30, &format!("<module>@train.py+3;{making}"));
        if round % seen == 0 {
            job.run(trainer, 10, "<module>@train.py+4;jax::PjitFunction::Call!_jax.so");
        }
        job.wait(device, job.now(trainer) - job.now(device), Wait::Lock, "park!libjax_common.so");
        job.run(device, 10, "dot!libjax_common.so");
        if waits {
            job.wait(trainer, 10, Wait::Lock, "<module>@train.py+4");
        }
    }
    job.diagnose()
}

#[test]
fn a_step_that_is_handed_over_between_samples_still_shows_its_loop() {
    for (making, seen) in [("__next__@train.py+20", usize::MAX), ("simulate@train.py+20", 100)] {
        assert_near(on_jax(making, true, seen).times.lost_share, 0.75, 0.02);
    }
    // Where nothing tells the loop's lines apart, the budget still covers all its time.
    let unknown = on_jax("simulate@train.py+20", false, 200);
    assert!(unknown.trainers.is_empty());
    assert_near(Some(unknown.budget.iter().map(|spent| spent.seconds).sum()), 6.0, 0.05);
}

#[test]
fn one_call_of_a_graph_may_hold_many_steps_and_a_stall() {
    const STEP: &str = "tensorflow::MatMulOp::Compute!libtensorflow_cc.so";
    for exact_waits in ["true", "false"] {
        let mut job = Job::new();
        job.fact(fact::EXACT_WAITS, exact_waits);
        let trainer = job.process(None);
        let (worker, device) = (job.thread(trainer), job.thread(trainer));
        job.run(trainer, 10, GRAPH);
        for call in 0..4 {
            for step in 0..25 {
                job.wait(worker, 10, Wait::Lock, "park!libtensorflow_cc.so");
                let samples = if (call, step) == (2, 10) { 103 } else { 3 };
                (0..samples).for_each(|_| _ = job.run(worker, 10, DECODING_OP));
                job.wait(device, job.now(worker) - job.now(device), Wait::Lock, "park!libtensorflow_cc.so");
                job.run(device, 10, STEP);
            }
            job.wait(trainer, job.now(device) - job.now(trainer), Wait::Lock, GRAPH);
        }
        job.run(trainer, 1, GRAPH);
        let diagnosis = job.diagnose();
        assert_near(diagnosis.times.lost_share, 0.8, 0.01);
        let stalls =
            diagnosis.trainers[0].stalls.iter().map(|stall| (stall.span.end - stall.span.start) / MS);
        assert_eq!(stalls.collect::<Vec<_>>(), [1040], "{exact_waits}");
    }
}

#[test]
fn a_wait_that_fills_the_run_is_one_stall_unless_both_sides_wake() {
    for (trainer_wakes, worker_wakes) in [(false, true), (true, false), (true, true)] {
        let mut job = Job::new();
        job.fact(fact::EXACT_WAITS, "true");
        let trainer = job.process(None);
        let worker = job.process(Some(trainer));
        for second in 1..=20 {
            for (thread, wakes, wait, stack) in
                [(trainer, trainer_wakes, Wait::Peer, NEXT), (worker, worker_wakes, Wait::Sleep, FETCH)]
            {
                job.wait(thread, 1000, wait, stack);
                if wakes && second % 5 == 0 {
                    job.profile().samples.last_mut().unwrap().weight -= MS / 5;
                }
            }
        }
        let diagnosis = job.diagnose();
        let is_stuck = !(trainer_wakes && worker_wakes);
        assert_eq!(
            diagnosis.trainers[0].stalls.len(),
            usize::from(is_stuck),
            "{trainer_wakes} {worker_wakes}"
        );
        assert_eq!(diagnosis.predict(&WhatIf::default()).is_err(), is_stuck);
    }
}
