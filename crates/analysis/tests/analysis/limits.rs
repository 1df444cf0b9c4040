//! What holds a job back, and what a change would gain, on timelines that are written by hand.

use feedscope_analysis::{Limit, Topic, WhatIf};
use feedscope_profile::keys::fact;
use feedscope_profile::{MarkKind, Wait};
use feedscope_written::{COMPOSE, FETCH, Job, NEXT, WORKER};

use crate::Diagnose;
use crate::marked::{FORWARD, Marked, assert_near};

#[test]
fn a_worker_that_is_busy_whenever_the_trainer_waits_is_the_limit_though_no_model_fits() {
    let mut run = Marked::new();
    let worker = run.job.process(Some(run.trainer));
    for (batches, making) in [(600, 1), (100, 50)] {
        for _ in 0..batches {
            run.job.wait_until(
                worker,
                run.job.now(run.trainer),
                &format!("{WORKER};get@multiprocessing/queues.py"),
            );
            run.batches(1, making.max(10) - 10, 10, FORWARD);
            (0..making).for_each(|_| _ = run.job.run(worker, 1, &format!("{FETCH};{COMPOSE};blur@mine.py")));
        }
    }
    let diagnosis = run.job.diagnose();
    assert!(diagnosis.predict(&WhatIf::default()).is_err());
    assert_eq!(diagnosis.times.limit, Some(Limit::Workers));
    let findings: Vec<_> = diagnosis.findings.iter().map(|finding| (finding.id(), finding.speedup)).collect();
    assert_eq!(findings, [("costly-transform", None)]);
}

#[test]
fn halving_a_single_stall_gains_half_of_it() {
    let mut run = Marked::new();
    let worker = run.job.process(Some(run.trainer));
    for batch in 0..121 {
        let stall = if batch == 60 { 4000 } else { 0 };
        run.job.wait_until(
            worker,
            run.job.now(run.trainer),
            &format!("{WORKER};get@multiprocessing/queues.py"),
        );
        run.job.wait(worker, stall + 5, Wait::Sleep, &format!("{FETCH};{COMPOSE};retry@mine.py"));
        run.batches(1, stall, 50, FORWARD);
    }
    let diagnosis = run.job.diagnose();
    let [finding] = &diagnosis.findings[..] else { panic!("{:?}", diagnosis.findings) };
    assert_eq!((diagnosis.times.limit, &finding.topic), (Some(Limit::Stalls), &Topic::BlockedStep));
    assert_near(finding.speedup, 1.25, 0.01);
}

#[test]
fn joining_epochs_is_not_promised_the_time_of_their_hook() {
    let mut run = Marked::new();
    let worker = run.job.process(Some(run.trainer));
    let hook = format!("{NEXT};on_epoch_end@keras/src/adapters/py_dataset_adapter.py;regroup@mine.py");
    for _ in 0..10 {
        run.call(MarkKind::EpochStart, 0);
        for batch in 0..4 {
            let idle = format!("{WORKER};get@multiprocessing/queues.py");
            run.job.wait_until(worker, run.job.now(run.trainer), &idle);
            run.job.run(worker, 90, &format!("{FETCH};{COMPOSE};blur@mine.py"));
            run.batches(1, if batch == 0 { 90 } else { 0 }, 100, FORWARD);
        }
        let trainer = run.trainer;
        run.job.mark(trainer, run.loader, MarkKind::EpochEnd, |job| _ = job.run(trainer, 60, &hook));
    }
    let diagnosis = run.job.diagnose();
    let joined = diagnosis.findings.iter().find(|finding| finding.id() == "short-epochs").unwrap();
    assert_near(joined.speedup, 550.0 / 460.0, 0.03);
}

#[test]
fn a_stage_with_its_own_concurrency_is_the_limit_among_idle_threads() {
    let mut run = Marked::new();
    run.loader = run.job.hooked(run.trainer, "SPDL", &[]);
    let pool = [0; 4].map(|_| run.job.thread(run.trainer));
    let task = "_worker@concurrent/futures/thread.py;run@concurrent/futures/thread.py";
    for batch in 0..100 {
        for (thread, time, stage) in [(pool[batch % 4], 40, "sharpen"), (pool[(batch + 2) % 4], 8, "unpack")]
        {
            run.job.wait_until(thread, run.job.now(run.trainer), "_worker@concurrent/futures/thread.py");
            run.job.run(thread, time, &format!("{task};{stage}@mine.py;filter@PIL/Image.py;kernel"));
        }
        run.batches(1, 30, 10, FORWARD);
    }
    let diagnosis = run.job.diagnose();
    let loader = diagnosis.loader(None).unwrap();
    assert_eq!(
        (loader.times.workers, loader.worker_use.stage),
        (1, run.job.attribute().row_named("sharpen"))
    );
    let two = diagnosis.predict(&WhatIf { workers: Some(2), ..WhatIf::default() });
    assert_near(two.ok().map(|prediction| prediction.speedup), 2.0, 0.1);
}

#[test]
fn time_on_a_hyperthread_is_not_slowed_twice() {
    let mut run = Marked::new();
    run.job.fact(fact::CPUS, "2");
    run.job.fact(fact::SIBLINGS, "2");
    for worker in [0; 2].map(|_| run.job.process(Some(run.trainer))) {
        (0..50).for_each(|_| _ = run.job.run(worker, 100, &format!("{FETCH};{COMPOSE};blur@mine.py")));
    }
    for _ in 0..100 {
        run.call(MarkKind::Batch, 45);
        run.job.wait(run.trainer, 5, Wait::Sleep, FORWARD);
    }
    // The second hyperthread adds a quarter, so one worker alone is four fifths as fast as two.
    let one = run.job.diagnose().predict(&WhatIf { workers: Some(1), ..WhatIf::default() }).unwrap();
    assert!((one.speedup - 0.8).abs() < 0.02 && one.high < 1.1, "{one:?}");
}

#[test]
fn a_model_that_predict_refuses_gives_no_finding_a_gain() {
    let mut run = Marked::new();
    let worker = run.job.process(Some(run.trainer));
    for _ in 0..50 {
        run.job.run(worker, 40, &format!("{FETCH};{COMPOSE};blur@mine.py"));
        run.job.wait(worker, 60, Wait::Peer, &format!("{WORKER};get@multiprocessing/queues.py"));
        run.batches(1, 90, 10, FORWARD);
    }
    let diagnosis = run.job.diagnose();
    assert!(diagnosis.predict(&WhatIf::default()).is_err() && !diagnosis.findings.is_empty());
    assert!(diagnosis.findings.iter().all(|finding| finding.speedup.is_none() && finding.max_gain.is_none()));
}

#[test]
fn a_job_that_hangs_is_promised_no_gain() {
    let mut job = Job::new();
    let trainer = job.process(None);
    let worker = job.process(Some(trainer));
    job.wait(trainer, 3000, Wait::Peer, NEXT);
    job.wait(worker, 3000, Wait::Sleep, &format!("{FETCH};fetch@mine.py"));
    let diagnosis = job.diagnose();
    assert_near(diagnosis.times.lost_share, 1.0, 0.01);
    assert!(diagnosis.findings.iter().all(|finding| finding.speedup.is_none()), "{:?}", diagnosis.findings);
}

#[test]
fn freeing_a_workers_batch_is_part_of_receiving_it() {
    let mut run = Marked::new();
    let worker = run.job.process(Some(run.trainer));
    for _ in 0..80 {
        run.call(MarkKind::Batch, 3);
        run.job.run(run.trainer, 10, "<module>@train.py;k:[kernel]");
        run.job.run(run.trainer, 18, FORWARD);
        run.job.run(worker, 6, FETCH);
        run.job.wait(worker, 25, Wait::Peer, &format!("{WORKER};get@multiprocessing/queues.py"));
    }
    assert_eq!(run.job.diagnose().times.limit, Some(Limit::Transfer));
}

#[test]
fn a_short_wait_is_not_called_unexplained_because_contention_adds_to_it() {
    let mut run = Marked::new();
    let (trainer, worker) = (run.trainer, run.job.process(Some(run.trainer)));
    for _ in 0..100 {
        run.batches(1, 8, 88, FORWARD);
        run.job.wait(trainer, 4, Wait::Core, FORWARD);
        run.job.run(worker, 10, &format!("{FETCH};{COMPOSE}"));
        run.job.wait(worker, 90, Wait::Peer, &format!("{WORKER};get@multiprocessing/queues.py"));
    }
    let diagnosis = run.job.diagnose();
    assert_near(Some(diagnosis.times.held_share()), 0.12, 0.005);
    assert_eq!((diagnosis.times.limit, diagnosis.clears_the_loader()), (Some(Limit::Trainer), false));
}
