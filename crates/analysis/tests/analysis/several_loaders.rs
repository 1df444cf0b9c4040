//! Trainers with more than one loader: whose time, workers and batches are whose.

use feedscope_analysis::Limit;
use feedscope_attribute::Purpose;
use feedscope_profile::keys::{number, text};
use feedscope_profile::{MarkKind, Wait};
use feedscope_written::{COMPOSE, FETCH, MS, NEXT, WORKER};

use crate::Diagnose;
use crate::marked::{BACKWARD, FORWARD, Marked, assert_near};

#[test]
fn the_first_and_the_last_of_two_loaders_each_have_their_own_pace() {
    let mut run = Marked::new();
    run.epoch(10, 10, 90, FORWARD);
    run.loader = run.job.hooked(run.trainer, "DataLoader", &[(number::BATCH_SIZE, 16)]);
    run.epoch(10, 20, 30, FORWARD);
    run.job.run(run.trainer, 10, "<module>@train.py+9");
    let diagnosis = run.job.diagnose();
    for (loader, rate) in diagnosis.trainers[0].loaders.iter().zip([10.0, 20.0]) {
        assert_near(loader.times.batches_per_second, rate, 0.005 * rate);
    }
    assert_near(diagnosis.times.batches_per_second, 19.0 / 1.46, 1e-6);
}

#[test]
fn building_a_second_dataset_on_the_line_of_its_loop_is_not_lost_by_the_first() {
    let mut run = Marked::new();
    run.epoch(40, 20, 80, FORWARD);
    (0..200).for_each(|_| _ = run.job.run(run.trainer, 10, "<module>@train.py;__init__@mine.py"));
    run.loader = run.job.hooked(run.trainer, "DataLoader", &[(number::BATCH_SIZE, 16)]);
    run.epoch(40, 20, 80, FORWARD);
    for loader in &run.job.diagnose().trainers[0].loaders {
        assert_near(loader.times.lost_share, 0.2, 0.01);
    }
}

#[test]
fn loaders_that_are_asked_together_keep_the_workers_that_they_started() {
    let mut run = Marked::new();
    let (trainer, loaders) = (run.trainer, [run.loader, run.job.hooked(run.trainer, "DataLoader", &[])]);
    for (loader, making) in loaders.into_iter().zip([40, 4]) {
        let worker = run.job.process(Some(trainer));
        let (process, born) = (run.job.process_of(worker), (run.job.now(trainer) + 5) * MS);
        run.job.profile().processes[process].start = Some(born);
        run.loader = loader;
        run.call(MarkKind::EpochStart, 10);
        for _ in 0..50 {
            run.job.run(worker, making, &format!("{FETCH};{COMPOSE}"));
            run.job.wait(worker, 41 - making, Wait::Peer, &format!("{WORKER};get@multiprocessing/queues.py"));
        }
    }
    for _ in 0..50 {
        run.loader = loaders[0];
        run.call(MarkKind::Batch, 30);
        run.loader = loaders[1];
        run.batches(1, 1, 10, FORWARD);
    }
    let diagnosis = run.job.diagnose();
    let [costly, cheap] = &diagnosis.trainers[0].loaders[..] else { panic!("not two loaders") };
    assert_eq!((costly.times.workers, cheap.times.workers), (1, 1));
    assert!(costly.worker_use.busy > 0.9 && cheap.worker_use.busy < 0.2);
    assert_eq!(diagnosis.times.limit, Some(Limit::Workers));
}

#[test]
fn training_is_told_from_evaluation_and_a_loader_that_is_built_anew_stays_one() {
    let mut run = Marked::new();
    let (training, optimizer) = (run.loader, run.job.hooked(run.trainer, "SGD", &[]));
    for _ in 0..3 {
        run.loader = training;
        run.call(MarkKind::EpochStart, 0);
        for _ in 0..20 {
            run.batches(1, 2, 48, FORWARD);
            run.job.mark(run.trainer, optimizer, MarkKind::Optimizer, |_| {});
        }
        run.loader = run.job.hooked(run.trainer, "DataLoader", &[(number::BATCH_SIZE, 16)]);
        run.epoch(10, 40, 10, FORWARD);
    }
    let diagnosis = run.job.diagnose();
    let [training, evaluation] = &diagnosis.trainers[0].loaders[..] else { panic!("{diagnosis:?}") };
    for (loader, purpose, batches, lost) in
        [(training, Purpose::Training, 60, 0.04), (evaluation, Purpose::Evaluation, 30, 0.8)]
    {
        assert_eq!(
            (loader.times.purpose, loader.times.epochs, loader.times.batches),
            (Some(purpose), 3, Some(batches))
        );
        assert_near(loader.times.lost_share, lost, 0.01);
    }
}

#[test]
fn loaders_give_one_batch_between_them_only_if_they_feed_the_same_steps() {
    // Each step takes a batch from the loaders that it lists.
    for (steps, batches) in
        [(&[&[0, 1][..]][..], 60), (&[&[0], &[1]], 120), (&[&[0], &[0], &[1]], 180), (&[&[0], &[1, 0]], 120)]
    {
        let mut run = Marked::new();
        let loaders = [run.loader, run.job.hooked(run.trainer, "DataLoader", &[])];
        let optimizer = run.job.hooked(run.trainer, "SGD", &[]);
        for step in steps.iter().cycle().take(60 * steps.len()) {
            for &loader in *step {
                run.loader = loaders[loader];
                run.call(MarkKind::Batch, 5);
            }
            run.job.mark(run.trainer, optimizer, MarkKind::Optimizer, |job| {
                _ = job.run(run.trainer, 20, BACKWARD)
            });
        }
        assert_eq!(run.job.diagnose().times.batches, Some(batches), "{steps:?}");
    }
}

#[test]
fn keeping_one_loaders_items_gains_nothing_in_another() {
    let mut run = Marked::new();
    let sizes = [number::BATCH_BYTES, number::STORAGE_BYTES, number::BATCH_ARRAYS, number::REPEATED_ITEMS];
    let fixed = run.job.hooked(run.trainer, "DataLoader", &sizes.map(|key| (key, 64)));
    run.job.profile().marked[fixed].texts.insert(text::BATCH_LAYOUT.into(), "int8[64]".into());
    let (trainer, random) = (run.trainer, run.loader);
    let making = format!("{NEXT};fetch@torch/utils/data/_utils/fetch.py;{COMPOSE}");
    for (loader, batches) in [(random, 40), (fixed, 10)].repeat(10) {
        run.loader = loader;
        run.call(MarkKind::EpochStart, 0);
        for _ in 0..batches {
            run.job.mark(trainer, loader, MarkKind::Batch, |job| _ = job.run(trainer, 90, &making));
            run.job.run(trainer, 10, FORWARD);
        }
        run.call(MarkKind::EpochEnd, 0);
    }
    let findings = run.job.diagnose().findings;
    let gain =
        findings.iter().find(|finding| finding.id() == "repeated-work").and_then(|found| found.speedup);
    // Nine of its ten passes would no longer take 90 ms a batch, in a run of 50 s.
    assert_near(gain, 50.0 / (50.0 - 8.1), 0.02);
}

#[test]
fn an_evaluation_whose_model_is_never_sampled_is_part_of_the_run_if_it_is_named_or_amid_the_training() {
    for (function, rounds, batches) in [("evaluate", 1, 30), ("count_words", 1, 20), ("count_words", 3, 90)] {
        let mut run = Marked::new();
        let (trainer, training) = (run.trainer, run.loader);
        let other = run.job.hooked(trainer, "DataLoader", &[]);
        let asking = NEXT.replace(';', &format!("+9;{function}@train.py+1;"));
        for _ in 0..rounds {
            run.loader = training;
            run.batches(20, 10, 40, BACKWARD);
            run.job.mark(trainer, other, MarkKind::EpochStart, |_| {});
            for _ in 0..10 {
                run.job
                    .mark(trainer, other, MarkKind::Batch, |job| job.wait(trainer, 30, Wait::Peer, &asking));
            }
        }
        assert_eq!(run.job.diagnose().times.batches, Some(batches), "{function}");
    }
}

#[test]
fn a_cost_that_loaders_share_is_told_of_the_one_that_spends_most_on_it() {
    let Marked { mut job, trainer, loader: brief } = Marked::new();
    let long = job.hooked(trainer, "DataLoader", &[(number::BATCH_SIZE, 16)]);
    let making =
        format!("{NEXT};fetch@torch/utils/data/_utils/fetch.py;__getitem__@mine.py=mine.Items;warp@mine.py");
    for (loader, batches) in [(brief, 6), (long, 200), (brief, 6)] {
        for _ in 0..batches {
            job.mark(trainer, loader, MarkKind::Batch, |job| _ = job.run(trainer, 30, &making));
            job.run(trainer, 20, FORWARD);
        }
    }
    let diagnosis = job.diagnose();
    let costly = diagnosis.findings.iter().find(|finding| finding.id() == "costly-transform").unwrap();
    assert_eq!(diagnosis.loader(costly.loader.as_deref()).unwrap().times.batches, Some(200));
    assert_near(costly.max_gain, 0.6, 0.02);
}
