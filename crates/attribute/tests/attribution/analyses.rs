//! Operators, span statistics, breakdowns and memory.

use feedscope_attribute::{Pattern, Spread, breakdown, memory, operator_name, operators, span_statistics};
use feedscope_profile::keys::gauge;
use feedscope_profile::{Batch, Event, EventId, Gauge, Isa, Span, SpanKind};

use crate::job::{COMPOSE, Job, MODEL, MS};

#[test]
fn operators_have_own_and_inclusive_time_with_their_pool() {
    let mut job = Job::new();
    let main = job.process(None);
    let pool = job.thread(main);
    let linear = format!("{MODEL};at::_ops::linear::call");
    job.run(main, 1, &linear);
    job.run(
        main,
        10,
        &format!("{linear};at::_ops::addmm::call;at::_ops::addmm::redispatch;GOMP_parallel!libgomp.so;gemm"),
    );
    job.run(pool, 20, "start_thread!libc.so.6;gomp_thread_start!libgomp.so;gemm");
    job.run(main, 5, "torch::autograd::Engine::thread_main;at::_ops::addmm::call");
    let attribution = job.attribute();
    let found = operators(job.profile(), &attribution, EventId(0), &|_| true);
    let found: Vec<_> =
        found.iter().map(|op| (op.name.as_str(), op.backward, op.own / MS, op.inclusive / MS)).collect();
    assert_eq!(
        found,
        [("aten::addmm", false, 30, 30), ("aten::addmm", true, 5, 5), ("aten::linear", false, 1, 31)]
    );
}

#[test]
fn overloads_are_no_part_of_an_operators_name() {
    for (function, name) in [
        ("div_Tensor_mode", "div"),
        ("add__Tensor", "add_"),
        ("sum_dim_IntList", "sum"),
        ("to_dtype_layout", "to"),
    ] {
        assert_eq!(operator_name(&format!("at::_ops::{function}::call")), Some(format!("aten::{name}")));
    }
    assert_eq!(operator_name("at::native::div"), None);
}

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
        });
    }
    let statistics = span_statistics(job.profile(), &|_| true);
    let delays: Vec<_> = statistics.batches.iter().map(|batch| batch.delay_ns).collect();
    assert_eq!(delays, [Some(10 * MS), Some(30 * MS), None]);
    assert_eq!(statistics.slowest(1)[0].indices, [7]);
    assert_eq!(job.diagnose().loader.wait_share, Some(0.25));
}

#[test]
fn a_breakdown_has_vector_widths_paths_and_nestings() {
    let mut job = Job::new();
    let thread = job.process(None);
    job.run(thread, 30, &format!("{COMPOSE};blur@a.py;mkl_blas_avx512_sgemm;anonymous")).isa = Isa::Avx512;
    job.run(thread, 10, &format!("{COMPOSE};blur@a.py;at::native::AVX2::add_kernel [loop]")).isa = Isa::Avx;
    let attribution = job.attribute();
    let row = &breakdown(job.profile(), &attribution, &|_| true)[attribution.labels[0].row];
    assert_eq!(row.vectors[Isa::Avx512 as usize], 30 * MS);
    assert_eq!(row.paths, [("MKL AVX-512".to_owned(), 30 * MS), ("ATen AVX2".to_owned(), 10 * MS)]);
    assert_eq!(row.nestings, [("Compose > blur".to_owned(), 40 * MS)]);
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
        let attribution = job.attribute();
        let found = memory(job.profile(), &attribution, &|_| true).processes.remove(0);
        assert_eq!(found.pattern, pattern);
        if pattern == Pattern::Leak {
            assert_eq!(
                (found.culprit.unwrap().row.as_str(), found.growth_bytes_per_minute.round() as u64 >> 20),
                ("keep", 600)
            );
        }
    }
}
