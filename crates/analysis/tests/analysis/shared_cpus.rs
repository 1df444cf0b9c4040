//! Ranks that share CPUs, each in a recording of its own.

use feedscope_analysis::Topic;
use feedscope_profile::keys::{counter, fact, process};
use feedscope_profile::{Profile, RunId, Wait};
use feedscope_written::{FETCH, Job, MODEL, MS, NEXT};

use crate::Diagnose;
use crate::marked::{FORWARD, Marked};

/// Two seconds of a rank that may use the four CPUs of `list`. Its four workers get half a CPU each.
fn rank(host: &str, list: &str, idle_cpus: u64) -> Profile {
    let mut job = Job::new();
    job.fact(fact::CPUS, "64");
    let trainer = job.process(None);
    let workers = [0; 4].map(|_| job.process(Some(trainer)));
    for _ in 0..20 {
        job.wait(trainer, 90, Wait::Peer, NEXT);
        job.wait(trainer, 10, Wait::Lock, MODEL);
        for worker in workers {
            job.wait(worker, 50, Wait::Core, FETCH);
            job.run(worker, 50, FETCH);
        }
    }
    for thread in workers.into_iter().chain([trainer]) {
        let id = job.process_of(thread);
        let facts = [(process::AFFINITY, "4"), (process::CPU_LIST, list)];
        job.profile().processes[id].facts.extend(facts.map(|(key, value)| (key.into(), value.into())));
    }
    let run = &mut job.profile().runs[RunId(0)];
    (run.host, run.end) = (host.into(), 2000 * MS);
    run.count(counter::IDLE_NS, idle_cpus * run.end);
    job.builder.profile
}

#[test]
fn merged_ranks_divide_the_cpus_that_they_share_and_blame_no_other_program() {
    for (host, list, idle_cpus, usable, idle, is_blamed) in [
        ("a", "0-3", 0, 2.0, 0.0, false),
        ("a", "0-3", 1, 2.0, 0.5, false),
        ("a", "2-5", 2, 3.0, 1.0, false),
        ("a", "4-7", 2, 4.0, 2.0, false),
        ("b", "0-3", 0, 4.0, 0.0, true),
    ] {
        let mut job = Job::new();
        *job.profile() = Profile::merge(vec![rank("a", "0-3", idle_cpus), rank(host, list, idle_cpus)]);
        let diagnosis = job.diagnose();
        assert_eq!(diagnosis.trainers.len(), 2);
        for cpus in diagnosis.trainers.iter().map(|trainer| trainer.loaders[0].cpus) {
            assert!((cpus.usable().unwrap() - usable).abs() < 1e-9 && cpus.idle == Some(idle), "{cpus:?}");
        }
        let blamed = diagnosis.findings.iter().any(|finding| finding.id() == "busy-machine");
        assert_eq!(blamed, is_blamed, "{host} {list}");
    }
}

#[test]
fn no_workers_are_advised_only_to_crowd_out_other_threads() {
    let mut run = Marked::new();
    run.job.fact(fact::CPUS, "2");
    let pool = run.job.thread(run.trainer);
    for _ in 0..200 {
        run.batches(1, 0, 18, &format!("{FORWARD};forward@train.py+9;resize@PIL/Image.py"));
        run.job.run(run.trainer, 2, FORWARD);
        run.job.run(pool, 12, "gomp_thread_start!libgomp.so.1;gomp_barrier_wait_end!libgomp.so.1");
        run.job.wait(pool, 8, Wait::Lock, "gomp_thread_start!libgomp.so.1");
    }
    let topics: Vec<_> = run.job.diagnose().findings.into_iter().map(|finding| finding.topic).collect();
    assert!(matches!(topics[..], [Topic::InLoop { workers: 1..=4 }]), "{topics:?}");
}
