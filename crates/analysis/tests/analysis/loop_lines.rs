//! Which lines of a loop get its batches and which are its model, where no rule knows the loader.

use feedscope_analysis::{Diagnosis, Place};
use feedscope_profile::keys::fact;
use feedscope_profile::{Wait, WalkEnd};
use feedscope_written::Job;

use crate::Diagnose;
use crate::marked::{LAYER, assert_near, spent};

pub const BACKWARD: &str = "backward@torch/autograd/__init__.py";
pub const TENSOR: &str = "at::native::exp!libtorch_cpu.so";
pub const ARRAYS: &str = "sort@numpy/_core/fromnumeric.py";

/// A loop in the function `home`. Each of its `lines` runs a stack for so many milliseconds, in the order given.
fn looping(home: &str, lines: &[(u64, &str)]) -> Job {
    let mut job = Job::new();
    let trainer = job.process(None);
    for _ in 0..100 {
        for (line, (milliseconds, stack)) in (1..).zip(lines) {
            let stack = format!("<module>@train.py;{home}+{line};{stack}");
            job.run(trainer, *milliseconds, &stack).end = WalkEnd::Root;
        }
    }
    job
}

pub fn play(home: &str, lines: &[(u64, &str)]) -> Diagnosis {
    looping(home, lines).diagnose()
}

#[test]
fn a_function_with_the_name_of_a_step_may_get_its_own_batch() {
    for home in ["train_step@train.py", "partial_fit@/site-packages/kit/solver.py"] {
        let source = format!("__next__@train.py+40;{TENSOR}");
        let diagnosis = play(home, &[(30, &source), (10, LAYER), (10, BACKWARD)]);
        assert_near(diagnosis.times.lost_share, 0.6, 0.02);
    }
    let making = format!("simulate@train.py+40;{ARRAYS}");
    let diagnosis = play("train_step@train.py", &[(30, &making), (10, LAYER), (10, BACKWARD)]);
    assert_near(diagnosis.times.lost_share, 0.6, 0.02);
}

#[test]
fn such_a_name_is_believed_where_no_framework_shows_the_model() {
    let diagnosis = play("train_step@train.py", &[(30, ARRAYS), (20, "dot@numpy/_core/multiarray.py")]);
    assert_near(spent(&diagnosis, Place::Model), 1.0, 0.01);
}

#[test]
fn a_librarys_loop_may_take_its_batches_from_the_librarys_generator() {
    let source = format!("*__iter__@/site-packages/kit/data.py;{TENSOR}");
    let diagnosis = play("fit@/site-packages/kit/solver.py", &[(30, &source), (10, LAYER), (10, BACKWARD)]);
    assert_near(diagnosis.times.lost_share, 0.6, 0.02);
    let loader = &diagnosis.trainers[0].loaders[0];
    let lines = [&loader.site, &loader.library_site].map(|site| site.as_ref().map(|site| site.short()));
    assert_eq!(lines, [Some("train.py:10".into()), Some("solver.py:11".into())]);
}

#[test]
fn work_on_tensors_between_the_layers_and_the_backward_pass_is_the_loss() {
    let (source, loss) = (format!("__next__@train.py+40;{ARRAYS}"), format!("contrast@train.py+60;{TENSOR}"));
    let diagnosis = play("main@train.py", &[(2, &source), (24, LAYER), (50, &loss), (24, BACKWARD)]);
    assert_near(spent(&diagnosis, Place::Model), 0.98, 0.01);
    assert!(diagnosis.clears_the_loader());
    // Before the layers, the same work may be making data.
    assert!(
        !play("main@train.py", &[(2, &source), (50, &loss), (24, LAYER), (24, BACKWARD)]).clears_the_loader()
    );
}

#[test]
fn no_part_of_a_forward_pass_is_taken_to_get_the_batches() {
    let (loss, matching) = (format!("contrast@train.py+60;{TENSOR}"), format!("pair@train.py+80;{ARRAYS}"));
    let loops: [&[_]; 3] = [
        &[(25, LAYER), (50, &loss), (25, BACKWARD)],
        &[(25, LAYER), (50, &matching), (25, BACKWARD)],
        &[(50, &loss), (50, BACKWARD)],
    ];
    for lines in loops {
        let diagnosis = play("main@train.py", lines);
        assert_near(spent(&diagnosis, Place::Input), 0.0, 0.0);
    }
}

#[test]
fn making_batches_without_a_function_of_the_users_is_no_overhead_of_a_loader() {
    let bar = "*__iter__@/site-packages/tqdm/std.py";
    for (source, expected) in [
        (TENSOR.into(), "train.py:11"),
        (ARRAYS.into(), "train.py:11"),
        (
            format!("corrupt@/site-packages/kit/negatives.py;_draw@/site-packages/kit/negatives.py;{TENSOR}"),
            "corrupt",
        ),
        (format!("{bar};*windows@/site-packages/kit/data.py;{ARRAYS}"), "windows"),
        (format!("{bar};*windows@/site-packages/kit/data.py;warp@train.py+40;{ARRAYS}"), "warp"),
    ] {
        let job = looping("main@train.py", &[(30, &source), (10, LAYER), (10, BACKWARD)]);
        let rows = job.attribute().rows;
        let findings = job.diagnose().findings;
        let found =
            findings.iter().map(|finding| (finding.id(), finding.row.map(|row| rows[row].name.as_str())));
        assert_eq!(Vec::from_iter(found), [("no-prefetch", None), ("costly-transform", Some(expected))]);
    }
}

#[test]
fn a_thread_that_works_ahead_hides_only_what_leaves_the_gil_to_the_step() {
    let gain = |making: &str, is_asleep: bool| {
        let mut job = Job::new();
        job.fact(fact::CPUS, "8");
        let trainer = job.process(None);
        let source = format!("<module>@train.py+1;*batches@train.py+40;{making}");
        let step = format!("<module>@train.py+2;{BACKWARD}");
        for _ in 0..200 {
            job.run(trainer, 5, &source).end = WalkEnd::Root;
            match is_asleep {
                true => job.wait(trainer, 20, Wait::Sleep, &step),
                false => _ = job.run(trainer, 20, &step),
            }
        }
        let findings = job.diagnose().findings;
        findings.iter().find(|finding| finding.id() == "no-prefetch").and_then(|finding| finding.speedup)
    };
    let bytecode = "_PyEval_EvalFrameDefault!python3.11";
    assert_near(gain("sort_n_vec!_multiarray_umath.so", false), 1.25, 0.01);
    assert_near(gain(bytecode, true), 1.25, 0.01);
    assert!(gain(bytecode, false) < Some(1.2), "only processes could hide it, and they cost");
}

#[test]
fn neither_a_chore_nor_a_line_after_the_backward_pass_is_taken_to_get_the_batches() {
    let saving = "save@torch/serialization.py";
    for home in ["main@train.py", "fit@/site-packages/kit/solver.py"] {
        // The last line evaluates.
        let measuring = play(home, &[(30, LAYER), (30, BACKWARD), (30, ARRAYS), (10, LAYER)]);
        assert!(measuring.trainers.is_empty() && measuring.undecided.is_some());
        assert!(play(home, &[(30, saving), (30, LAYER), (30, BACKWARD)]).clears_the_loader());
    }
}

#[test]
fn nor_is_a_line_after_a_compiled_step() {
    let mut job = Job::new();
    let trainer = job.process(None);
    let at = |line: u32, stack: &str| format!("<module>@train.py+{line};{stack}");
    job.run(trainer, 100, &at(2, "cache_miss@jax/_src/pjit.py;value_and_grad_f@jax/_src/api.py"));
    let call = "jax::PjitFunction::Call!_jax.so";
    for _ in 0..100 {
        for (line, stack) in (1..).zip([ARRAYS, call, ARRAYS, call]) {
            job.run(trainer, 10, &at(line, stack)).end = WalkEnd::Root;
        }
    }
    assert_near(job.diagnose().times.lost_share, 0.25, 0.02);
}
