//! No profile, however odd, makes an analysis panic or leave its range.

use feedscope_attribute::{Rules, breakdown, operators};
use feedscope_profile::{Event, EventId, Gauge, PythonRead, Wait, keys};
use feedscope_written::{COMPOSE, FETCH, Job, MODEL, NEXT};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::Diagnose;

const FRAMES: [&str; 12] = [
    COMPOSE,
    FETCH,
    MODEL,
    NEXT,
    "_reset@torch/utils/data/dataloader.py",
    "_shutdown_workers@torch/utils/data/dataloader.py",
    "get@queues.py",
    "_feed@multiprocessing/queues.py",
    "start_thread!libc.so.6",
    "gomp_thread_start!libgomp.so",
    "at::_ops::mm::call",
    "k:[kernel]",
];

proptest! {
    #![proptest_config(Config { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_profile_is_analysed(samples in prop::collection::vec(
        (0..4usize, 0..5usize, prop::collection::vec(0..FRAMES.len(), 1..4), amount(), amount(), any::<bool>()),
        0..60,
    )) {
        let mut job = Job::new();
        job.fact(keys::fact::CPUS, "2");
        let trainer = job.process(None);
        let threads = [trainer, job.process(Some(trainer)), job.thread(trainer), job.process(Some(trainer))];
        let waits = [Wait::Core, Wait::Lock, Wait::Peer].map(Event::wait);
        let events = [&[Event::cpu(), Event::counter("page-faults")][..], &waits].concat();
        let name = job.builder.name(keys::gauge::PRIVATE);
        for (thread, event, frames, time, weight, missed) in samples {
            let stack: Vec<_> = frames.into_iter().map(|frame| FRAMES[frame]).collect();
            let sample = job.sample(threads[thread], events[event].clone(), weight, &stack.join(";"));
            sample.time = time;
            sample.python = if missed { PythonRead::Unverified } else { sample.python };
            let process = job.process_of(threads[thread]);
            job.profile().gauges.push(Gauge { time, process, name, value: weight });
        }
        let (attribution, diagnosis) = (job.attribute(), job.diagnose());
        prop_assert!(diagnosis.times.wait_share.is_none_or(|share| (0.0..=1.0).contains(&share)));
        prop_assert!(diagnosis.findings.iter().filter_map(|finding| finding.max_gain).all(|gain| (0.0..=1.0).contains(&gain)));
        let profile = &*job.profile();
        for (sample, label) in profile.samples.iter().zip(&attribution.labels) {
            prop_assert!(!label.tower(profile, sample.stack).is_empty());
        }
        prop_assert!(operators(profile, &attribution, EventId(0), &|_| true).iter().all(|op| op.own <= op.inclusive));
        prop_assert_eq!(breakdown(profile, &attribution, &|_| true).len(), attribution.rows.len());
    }

    #[test]
    fn any_rules_file_is_read_or_refused_on_one_of_its_lines(text in "(\\[\\[stage\\]\\]\n|name|class|caller| = |\"a\\*\"|[{}\\[\\],.\r\né1]){0,24}") {
        if let Err(error) = Rules::builtin().add_file("rules", text.as_bytes()) {
            prop_assert!((1..=text.split(['\r', '\n']).count()).contains(&error.line));
        }
    }
}

fn amount() -> impl Strategy<Value = u64> {
    prop_oneof![8 => 0..2_000_000_000u64, 1 => Just(0), 1 => Just(u64::MAX)]
}
