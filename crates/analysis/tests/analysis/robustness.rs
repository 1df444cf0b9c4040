//! No profile, however odd, makes an analysis panic or leave its range.

use feedscope_attribute::{Rules, breakdown, operators};
use feedscope_profile::{Event, EventId, Gauge, Mark, MarkKind, PythonRead, Wait, keys};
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

const KINDS: [MarkKind; 6] = [
    MarkKind::EpochStart,
    MarkKind::Batch,
    MarkKind::EpochEnd,
    MarkKind::Failure,
    MarkKind::Optimizer,
    MarkKind::Backward,
];

proptest! {
    #![proptest_config(Config { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_profile_is_analysed(samples in prop::collection::vec(
        (0..4usize, 0..5usize, prop::collection::vec(0..FRAMES.len(), 1..4), amount(), amount(), any::<bool>()),
        0..60,
    ), marks in prop::collection::vec((0..2usize, 0..6usize, 0..2u32, amount(), amount(), amount()), 0..30)) {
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
        let sources = [0; 2].map(|_| job.hooked(trainer, "DataLoader", &[]));
        for (source, kind, epoch, start, inside, number) in marks {
            let (source, kind, end) = (sources[source], KINDS[kind], start.saturating_add(inside));
            let mark = Mark { start, end, inside: end - start, gpu_busy: start, gpu_idle: number, thread: trainer, source, kind, epoch, number, calls: 1, items: number };
            job.profile().marks.push(mark);
        }
        let (attribution, diagnosis) = (job.attribute(), job.diagnose());
        for trainer in &diagnosis.trainers {
            let (run, times) = (trainer.timeline.run(), &trainer.times);
            let seconds = (run.end - run.start) as f64 / 1e9;
            let is_near = |found: f64, real: f64| (found - real).abs() <= 1e-6 * real.max(1.0);
            // Samples overlap here as no thread's can, so more than the run may seem lost.
            let spent: f64 = trainer.budget.iter().map(|spent| spent.seconds).sum();
            prop_assert!((spent >= times.run_seconds * (1.0 - 1e-6) && (spent < seconds || is_near(spent, seconds))) || trainer.timeline.between(&[0, u64::MAX])[0].lost_seconds > seconds, "{:?} of {} s", trainer.budget, seconds);
            prop_assert!(times.run_seconds <= seconds * (1.0 + 1e-9) && times.wait_seconds <= times.lost_seconds * (1.0 + 1e-9), "{:?}", times);
        }
        let mut gains = diagnosis.findings.iter().filter_map(|finding| finding.speedup);
        prop_assert!(gains.all(|speedup| speedup.is_finite() && speedup >= 1.0), "{:?}", diagnosis.findings);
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
