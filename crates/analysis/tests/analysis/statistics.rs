//! Traced spans and memory.

use feedscope_analysis::{Pattern, Spread, span_statistics};
use feedscope_profile::keys::gauge;
use feedscope_profile::{Batch, Event, Gauge, Span, SpanKind};
use feedscope_written::{COMPOSE, Job, MS};

use crate::Diagnose;

#[test]
fn a_spread_agrees_with_numpy() {
    let spread = Spread::of([9, 1, 4, 2].map(|seconds| seconds * 1000 * MS).to_vec()).unwrap();
    let found = [spread.mean, spread.median, spread.p90, spread.p99, spread.deviation];
    for (found, expected) in found.into_iter().zip([4.0, 3.0, 7.5, 8.85, 3.559026084]) {
        assert!((found - expected).abs() < 1e-6, "{spread:?}");
    }
    assert_eq!(Spread::of(Vec::new()), None);
}

#[test]
fn spans_alone_give_delays_and_the_wait_share() {
    let mut job = Job::new();
    let trainer = job.process(None);
    let worker = job.process(Some(trainer));
    let name = job.builder.name("Resize");
    for (thread, kind, number, start, duration) in [
        (worker, SpanKind::Preprocess, 0, 0, 100),
        (worker, SpanKind::Preprocess, 1, 100, 200),
        (worker, SpanKind::Preprocess, 2, 300, 50),
        (trainer, SpanKind::Wait, 0, 0, 110),
        (trainer, SpanKind::Consume, 0, 110, 0),
        (trainer, SpanKind::Wait, 1, 260, 50),
        (trainer, SpanKind::Consume, 1, 330, 0),
    ] {
        let batch = Some(Box::new(Batch { number, indices: vec![7 * number], ..Batch::default() }));
        job.profile().spans.push(Span {
            start: start * MS,
            duration: duration * MS,
            thread,
            kind,
            name,
            batch,
            extra: 0,
        });
    }
    let statistics = span_statistics(job.profile(), &|_| true);
    let delays: Vec<_> = statistics.batches.iter().map(|batch| batch.delay_ns).collect();
    assert_eq!(delays, [Some(10 * MS), Some(30 * MS), None]);
    assert_eq!(statistics.slowest(1)[0].indices, [7]);
    assert_eq!(job.diagnose().times.wait_share, Some(0.25));
}

#[test]
fn only_steady_growth_is_a_leak() {
    type Level = fn(u64) -> u64;
    let (rising, level, jump, saw): (Level, Level, Level, Level) =
        (|step| 100 + step, |_| 100, |step| 100 + 500 * (step / 60), |step| 100 + 40 * (step % 5));
    let filling: Level = |step| 100 + 5 * step.min(50);
    for (private, anonymous, churned, pattern) in [
        (rising, rising, 5000, Pattern::Leak),
        (rising, level, 0, Pattern::CopyOnWrite),
        (saw, saw, 5000, Pattern::Churn),
        (jump, jump, 0, Pattern::Steady),
        (filling, filling, 0, Pattern::Steady),
    ] {
        let mut job = Job::new();
        let thread = job.process(None);
        let process = job.process_of(thread);
        for step in 0..100 {
            let time = job.run(thread, 100, COMPOSE).time;
            for (line, faults) in [("churn", churned), ("keep", 256)] {
                job.sample(thread, Event::counter("page-faults"), faults, &format!("{COMPOSE};{line}@a.py"));
            }
            for (name, megabytes) in [(gauge::PRIVATE, private(step)), (gauge::ANONYMOUS, anonymous(step))] {
                let name = job.builder.name(name);
                job.profile().gauges.push(Gauge { time, process, name, value: megabytes << 20 });
            }
        }
        let found = job.diagnose().memory.processes.remove(0);
        assert_eq!(found.pattern, pattern);
        if pattern == Pattern::Leak {
            assert_eq!(
                (found.culprit.unwrap().row.as_str(), found.growth_bytes_per_minute.round() as u64 >> 20),
                ("keep", 600)
            );
        }
    }
}

#[test]
fn a_pools_spinning_is_summed_apart() {
    let mut job = Job::new();
    let main = job.process(None);
    let pool = job.thread(main);
    let root = "start_thread!libc.so.6;gomp_thread_start!libgomp.so.1";
    job.run(main, 10, COMPOSE);
    job.run(pool, 60, &format!("{root};gemm_region"));
    job.run(pool, 1, root).spinning = true;
    let pools = job.diagnose().pools;
    assert_eq!((pools[0].name.as_str(), pools[0].spin_seconds), ("libgomp", 0.001));
}
