//! Waiting, the verdict, and the findings that a test machine cannot be made to show.

use feedscope_analysis::{Limit, Topic};
use feedscope_profile::keys::{counter, fact, process};
use feedscope_profile::{PythonRead, RunId, ThreadId, Wait};
use feedscope_written::{FETCH, Job, MODEL, MS, NEXT, WORKER};

use crate::Diagnose;

const DECODING: &str = "_worker_loop@torch/utils/data/_utils/worker.py;fetch@torch/utils/data/_utils/fetch.py;\
                        __getitem__@mine.py;load@PIL/ImageFile.py";
const START: &str = "<module>@train.py;_get_iterator@torch/utils/data/dataloader.py";

/// An epoch of 50 batches, each waited for and then used for so many milliseconds, by a trainer with
/// two workers that decode. It has a second of imports before it, and one of saving after.
fn epoch(job: &mut Job, waiting: u64, working: u64) -> ThreadId {
    let trainer = job.process(None);
    job.run(trainer, 1000, "_find_and_load@<frozen importlib._bootstrap>");
    job.run(trainer, 20, START);
    job.wait(trainer, 480, Wait::Peer, NEXT);
    for _ in 0..50 {
        job.wait(trainer, working, Wait::Lock, MODEL);
        job.wait(trainer, waiting, Wait::Peer, NEXT);
    }
    job.wait(trainer, working, Wait::Lock, MODEL);
    job.wait(trainer, 300, Wait::Peer, &format!("{NEXT};_shutdown_workers@torch/utils/data/dataloader.py"));
    job.run(trainer, 1000, "<module>@train.py;save@train.py");
    for _ in 0..2 {
        let worker = job.process(Some(trainer));
        job.wait(worker, 1400, Wait::Peer, &format!("{WORKER};get@multiprocessing/queues.py"));
        for _ in 0..51 {
            job.run(worker, waiting + working, DECODING);
        }
    }
    trainer
}

#[track_caller]
fn assert_near(found: &[f64], expected: &[f64]) {
    assert!(found.iter().zip(expected).all(|(found, expected)| (found - expected).abs() < 1e-6), "{found:?}");
}

fn ids(job: &Job) -> Vec<String> {
    let mut ids: Vec<_> = job.diagnose().findings.iter().map(|finding| finding.id().to_owned()).collect();
    ids.sort_unstable();
    ids
}

#[test]
fn start_up_and_shutdown_are_not_waiting() {
    let mut job = Job::new();
    epoch(&mut job, 75, 25);
    let diagnosis = job.diagnose();
    let loader = &diagnosis.times;
    assert_near(
        &[loader.wait_share.unwrap(), loader.startup_seconds, loader.shutdown_seconds],
        &[0.75, 0.5, 0.3],
    );
    assert_eq!((loader.epochs, loader.workers), (1, 2));
    assert_near(&[loader.lost_share.unwrap()], &[0.75]);
    assert_eq!(loader.limit, Some(Limit::Workers));
    // The table of wall time covers the same period.
    assert_near(&[diagnosis.threads[0].time.batches, diagnosis.threads[1].time.work], &[3.75, 0.0]);
}

#[test]
fn a_well_fed_trainer_gets_no_advice_however_costly_a_step() {
    let mut job = Job::new();
    job.fact(fact::CPUS, "64");
    epoch(&mut job, 2, 98);
    assert_eq!(job.diagnose().times.limit, Some(Limit::Trainer));
    assert_eq!(ids(&job), [""; 0]);
}

#[test]
fn more_workers_are_advised_only_beside_free_cores() {
    for (cpus, idle, expected) in [("16", 110_000, true), ("2", 100, false), ("16", 100, false)] {
        let mut job = Job::new();
        job.fact(fact::CPUS, cpus);
        job.profile().runs[RunId(0)].end = 8000 * MS;
        job.profile().runs[RunId(0)].count(counter::IDLE_NS, idle * MS);
        epoch(&mut job, 75, 25);
        let finding = job.diagnose().findings.into_iter().find(|finding| finding.id() == "too-few-workers");
        assert_eq!(finding.is_some(), expected, "{cpus} CPUs, {idle} ms idle");
        assert!(finding.is_none_or(|it| matches!(it.topic, Topic::TooFewWorkers { workers: 8..=9, .. })));
    }
}

#[test]
fn a_throttled_cgroup_is_named() {
    let mut job = Job::new();
    job.fact(fact::CPUS, "64");
    job.fact(fact::CPU_QUOTA, "2");
    job.profile().runs[RunId(0)].end = 8000 * MS;
    job.profile().runs[RunId(0)].count(counter::CGROUP_THROTTLED_NS, 4000 * MS);
    let trainer = job.process(None);
    starve(&mut job, trainer, 80);
    for worker in [0; 4].map(|_| job.process(Some(trainer))) {
        for _ in 0..80 {
            job.wait(worker, 50, Wait::Core, DECODING);
            job.run(worker, 50, DECODING);
        }
    }
    assert_eq!(ids(&job), ["decoding", "limited-cpus"]);
}

#[test]
fn one_sample_in_a_cheap_loader_is_not_all_of_the_time() {
    let mut job = Job::new();
    let trainer = job.process(None);
    for step in 0..100 {
        job.run(trainer, 10, if step == 40 { NEXT } else { MODEL });
    }
    assert!(job.diagnose().times.wait_share.is_some_and(|share| share > 0.0 && share < 0.03));
}

#[test]
fn a_loader_too_cheap_to_be_sampled_is_known_by_its_workers() {
    let mut job = Job::new();
    let trainer = job.process(None);
    let worker = job.process(Some(trainer));
    job.wait(worker, 1000, Wait::Peer, &format!("{WORKER};get@multiprocessing/queues.py"));
    for _ in 0..20 {
        job.run(trainer, 100, MODEL);
    }
    let loader = job.diagnose().times;
    assert_near(&[loader.wait_share.unwrap(), loader.steady_seconds], &[0.0, 1.0]);
}

#[test]
fn workers_that_queue_while_the_job_gets_few_cores_blame_the_machine() {
    let mut job = Job::new();
    job.fact(fact::CPUS, "2");
    let trainer = job.process(None);
    let worker = job.process(Some(trainer));
    for _ in 0..20 {
        job.wait(trainer, 100, Wait::Peer, NEXT);
        job.wait(worker, 70, Wait::Core, FETCH);
        job.run(worker, 30, FETCH);
    }
    assert_eq!(ids(&job), ["busy-machine"]);
}

#[test]
fn a_job_without_a_loader_has_no_verdict() {
    let mut job = Job::new();
    let thread = job.process(None);
    job.run(thread, 1000, MODEL);
    let diagnosis = job.diagnose();
    assert_eq!((diagnosis.trainers.len(), diagnosis.times.wait_share), (0, None));
}

#[test]
fn the_straggler_is_the_rank_that_stands_out() {
    for (waits, expected) in [([2, 2, 60, 2], Some(2)), ([60, 62, 58, 60], None)] {
        let mut job = Job::new();
        for (rank, waiting) in waits.into_iter().enumerate() {
            let trainer = epoch(&mut job, waiting, 100 - waiting);
            let id = job.process_of(trainer);
            job.profile().processes[id].facts.insert(process::RANK.into(), rank.to_string());
        }
        assert_eq!(job.diagnose().straggler.map(|straggler| straggler.rank), expected);
    }
}

#[test]
fn dropping_the_old_batch_and_missed_samples_count_as_getting_batches() {
    let mut job = Job::new();
    let trainer = job.process(None);
    let next = "<module>@train.py;__iter__@tqdm/std.py;__next__@torch/utils/data/dataloader.py";
    for _ in 0..20 {
        job.wait(trainer, 10, Wait::Peer, next);
        job.run(trainer, 10, "<module>@train.py;munmap!libc.so.6");
        job.run(trainer, 10, "<module>@train.py;k:[kernel]");
        job.run(trainer, 20, "rare!python3").python = PythonRead::Unverified;
        job.run(trainer, 20, "<module>@train.py+1;munmap!libc.so.6");
        job.wait(trainer, 20, Wait::Sleep, "<module>@train.py+2");
        job.wait(trainer, 10, Wait::Peer, next);
    }
    // Of 100 ms, 40 were seen to be waiting, and half of the 20 that were missed.
    assert_near(&[job.diagnose().times.wait_share.unwrap()], &[0.5]);
}

/// Adds a persistent worker that decodes and idles in turns of a second.
fn in_turns(job: &mut Job, trainer: ThreadId, idles_first: bool) {
    let worker = job.process(Some(trainer));
    for turn in 0..6 {
        match (turn % 2 == 0) == idles_first {
            true => job.wait(worker, 1000, Wait::Peer, &format!("{WORKER};get@multiprocessing/queues.py")),
            false => _ = job.run(worker, 1000, DECODING),
        }
    }
}

fn starve(job: &mut Job, trainer: ThreadId, batches: usize) {
    for _ in 0..batches {
        job.wait(trainer, 10, Wait::Lock, MODEL);
        job.wait(trainer, 90, Wait::Peer, NEXT);
    }
}

#[test]
fn workers_kept_for_another_loader_are_not_idle() {
    let mut job = Job::new();
    job.fact(fact::CPUS, "64");
    let trainer = job.process(None);
    for _ in 0..3 {
        for function in ["train", "validate"] {
            let lines = [
                format!("<module>@train.py;{function}@train.py+1"),
                format!("<module>@train.py;{function}@train.py"),
            ];
            for _ in 0..10 {
                job.wait(trainer, 90, Wait::Peer, &NEXT.replace("<module>@train.py", &lines[1]));
                job.wait(trainer, 10, Wait::Lock, &MODEL.replace("<module>@train.py", &lines[0]));
            }
        }
    }
    [false, false, true, true].into_iter().for_each(|idles_first| in_turns(&mut job, trainer, idles_first));
    let loaders = &job.diagnose().trainers[0].loaders;
    let found: Vec<_> = loaders.iter().map(|it| (it.times.workers, it.times.limit)).collect();
    assert_eq!(found, [(2, Some(Limit::Workers)); 2]);
}

#[test]
fn long_pauses_between_epochs_do_not_hide_the_cause() {
    let mut job = Job::new();
    let trainer = job.process(None);
    for _ in 0..3 {
        starve(&mut job, trainer, 10);
        job.wait(trainer, 1000, Wait::Io, "<module>@train.py;save@train.py");
    }
    in_turns(&mut job, trainer, false);
    assert_eq!(job.diagnose().times.limit, Some(Limit::Workers));
    assert_eq!(ids(&job), ["decoding", "too-few-workers"]);
}

#[test]
fn a_thread_pool_that_waits_for_tasks_in_a_queue_without_frames_is_idle() {
    let mut job = Job::new();
    let (trainer, pool) = (job.process(None), "run@threading.py;worker@multiprocessing/pool.py");
    let workers = [job.thread(trainer), job.thread(trainer)];
    for _ in 0..50 {
        job.wait(trainer, 40, Wait::Sleep, "<module>@train.py+4;_retrieve@joblib/parallel.py");
        job.run(trainer, 60, &MODEL.replace("train.py", "train.py+5"));
        for worker in workers {
            job.run(worker, 40, &format!("{pool};read@train.py+1;load@PIL/ImageFile.py;decode!_imaging.so"));
            job.wait(worker, 60, Wait::Lock, pool);
        }
    }
    let diagnosis = job.diagnose();
    assert!((diagnosis.trainers[0].loaders[0].worker_use.busy - 0.4).abs() < 0.02);
    assert_eq!(diagnosis.times.limit, Some(Limit::NoPrefetch));
}

#[test]
fn a_main_thread_that_prepares_data_and_then_watches_the_trainer_is_no_worker() {
    let mut job = Job::new();
    let main = job.process(None);
    job.run(main, 500, "<module>@serve.py+1;prepare@serve.py;load@PIL/ImageFile.py");
    job.wait(main, 5000, Wait::Sleep, "<module>@serve.py+3");
    let (trainer, reader) = (job.thread(main), job.thread(main));
    job.profile().threads[trainer].start = Some(501 * MS);
    job.wait(trainer, 501, Wait::Unknown, "run@threading.py");
    for _ in 0..50 {
        job.wait(trainer, 70, Wait::Lock, "run@threading.py;train@serve.py+7;get@queue.py");
        job.run(trainer, 30, "run@threading.py;train@serve.py+8;backward@torch/autograd/__init__.py");
        job.run(reader, 110, "run@threading.py;read@serve.py+9;load@PIL/ImageFile.py;decode!_imaging.so");
    }
    let threads: Vec<_> = job.diagnose().threads.iter().map(|time| time.thread).collect();
    assert_eq!(threads, [trainer, reader]);
}

#[test]
fn a_pool_thread_whose_tasks_wait_for_the_models_results_is_no_worker() {
    let mut job = Job::new();
    let trainer = job.process(None);
    let (reader, reporter) = (job.thread(trainer), job.thread(trainer));
    let task = "run@threading.py;run@concurrent/futures/thread.py";
    let report = format!("{task};show@train.py+2");
    for _ in 0..50 {
        job.wait(trainer, 70, Wait::Lock, "<module>@train.py+7;get@queue.py");
        job.run(trainer, 30, "<module>@train.py+8;backward@torch/autograd/__init__.py");
        job.run(reader, 100, &format!("{task};read@train.py+9;load@PIL/ImageFile.py;decode!_imaging.so"));
        job.wait(
            reporter,
            99,
            Wait::Lock,
            &format!("{report};pythonify_logs@keras/src/utils/python_utils.py"),
        );
        job.run(reporter, 1, &report);
    }
    let threads: Vec<_> = job.diagnose().threads.iter().map(|time| time.thread).collect();
    assert_eq!(threads, [trainer, reader]);
}
