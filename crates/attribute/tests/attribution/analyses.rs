//! Operators, what a row is made of, and whose code and work it is.

use feedscope_attribute::{Role, breakdown, operator_name, operators};
use feedscope_profile::{EventId, Isa};
use feedscope_written::{COMPOSE, Job, MODEL, MS, NEXT};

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
fn only_running_the_graph_is_backward() {
    for (method, expected) in [
        ("Engine::execute_with_graph_task", true),
        ("Engine::evaluate_function", true),
        ("python::PythonEngine::thread_init", true),
        ("Engine::get_default_engine", false),
        ("python::PythonEngine::get_default_saved_variable_hooks", false),
    ] {
        let mut job = Job::new();
        let main = job.process(None);
        job.run(main, 1, &format!("{MODEL};at::_ops::addmm::call;torch::autograd::{method}"));
        let attribution = job.attribute();
        let found = operators(job.profile(), &attribution, EventId(0), &|_| true);
        assert_eq!(found[0].backward, expected, "{method}");
    }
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
fn the_standard_library_is_not_the_users_although_none_of_its_known_files_was_sampled() {
    for home in ["/usr/lib/python3.11", "/usr/lib64/python3.9", "/opt/conda/lib/python3.13t"] {
        let mut job = Job::new();
        let main = job.process(None);
        let stack = job.run(main, 10, &format!("main@/job/train.py;run@{home}/subprocess.py")).stack;
        let line = job.attribute().users_frame(stack).unwrap();
        assert_eq!(job.profile().function_of(line).name, "main", "{home}");
    }
}

#[test]
fn a_program_that_still_has_its_parents_frames_is_no_trainer() {
    let starts = format!("{NEXT};__getitem__@train.py;_execute_child@/usr/lib/python3.11/subprocess.py");
    let mut job = Job::new();
    let trainer = job.process(None);
    job.run(trainer, 100, MODEL);
    job.run(trainer, 100, NEXT);
    let program = job.process(Some(trainer));
    job.run(program, 10, &starts);
    let roles = job.attribute().roles;
    assert_eq!([&roles[trainer], &roles[program]], [&Role::Trainer, &Role::Other]);
}
