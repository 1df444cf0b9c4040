//! Training loops that stand in an installed library, which the user's script only calls.

use feedscope_analysis::{Diagnosis, Doubt, Place};
use feedscope_profile::{MarkKind, Wait};
use feedscope_written::Job;

use crate::Diagnose;
use crate::loop_lines::{ARRAYS, BACKWARD, TENSOR, play};
use crate::marked::{LAYER, Marked, assert_near, spent};

const FIT: &str = "fit@/site-packages/kit/solver.py";

#[test]
fn one_without_a_loader_is_judged_as_the_users_own_is() {
    let drawing = format!("draw@/site-packages/kit/replay.py;{ARRAYS}");
    let converting = "*rows@/site-packages/kit/data.py;asarray@jax/_src/numpy/array_creation.py";
    let loops: [(&[_], f64); 5] = [
        (&[(30, ARRAYS), (10, LAYER), (10, BACKWARD)], 0.6),
        (&[(30, TENSOR), (10, LAYER), (10, BACKWARD)], 0.6),
        (&[(30, converting), (10, LAYER), (10, BACKWARD)], 0.6),
        (&[(20, &drawing), (10, ARRAYS), (10, LAYER), (10, BACKWARD)], 0.6),
        // The second call is too brief to show by itself that it gets a batch.
        (&[(36, &drawing), (20, LAYER), (20, BACKWARD), (6, &drawing), (18, LAYER)], 0.42),
    ];
    for (lines, lost) in loops {
        assert_near(play(FIT, lines).times.lost_share, lost, 0.02);
    }
}

#[test]
fn a_brief_line_before_the_model_in_a_brief_function_gets_no_batches() {
    let [before, layer] = [(1, ARRAYS), (2, LAYER)].map(|(line, stack)| {
        format!("<module>@train.py;{FIT}+1;apply@/site-packages/kit/net.py+{line};{stack}")
    });
    let mut job = Job::new();
    let trainer = job.process(None);
    for _ in 0..100 {
        job.run(trainer, 2, &before);
        job.run(trainer, 8, &layer);
        job.run(trainer, 90, &format!("<module>@train.py;{FIT}+2;{ARRAYS}"));
    }
    let diagnosis = job.diagnose();
    assert_near(spent(&diagnosis, Place::Input), 0.0, 0.0);
    let undecided = diagnosis.undecided.unwrap();
    assert_eq!((undecided.function.as_str(), undecided.lines.len()), ("fit", 2));
}

#[test]
fn a_step_without_a_known_framework_is_no_part_of_getting_the_batch() {
    let Marked { mut job, trainer, loader } = Marked::new();
    let next = format!("<module>@train.py;{FIT}+1;__next__@torch/utils/data/dataloader.py");
    for _ in 0..100 {
        job.mark(trainer, loader, MarkKind::Batch, |job| job.wait(trainer, 15, Wait::Peer, &next));
        job.run(trainer, 35, &format!("<module>@train.py;{FIT}+2;realize@/site-packages/tiny/engine.py"));
    }
    assert_near(job.diagnose().times.lost_share, 0.3, 0.01);
}

/// A loop that hands its steps to JAX. `compiles` has the stack that compiles another program, if any, and whether a
/// thread of its own runs that.
fn on_jax(compiles: Option<(&str, bool)>) -> Diagnosis {
    let Marked { mut job, trainer, loader } = Marked::new();
    let [device, other] = [(); 2].map(|()| job.thread(trainer));
    let at = |line: u32, stack: &str| format!("<module>@train.py;{FIT}+{line};{stack}");
    let compile = "cache_miss@jax/_src/pjit.py";
    for batch in 0..50 {
        let next = at(1, "__next__@torch/utils/data/dataloader.py");
        job.mark(trainer, loader, MarkKind::Batch, |job| job.wait(trainer, 2, Wait::Peer, &next));
        if batch == 0 {
            if let Some((stack, elsewhere)) = compiles {
                job.wait(
                    if elsewhere { other } else { trainer },
                    200,
                    Wait::Lock,
                    &format!("{stack};{compile}"),
                );
            }
            job.wait(trainer, 200, Wait::Lock, &at(5, compile));
        }
        job.run(trainer, 1, &at(5, "jax::PjitFunction::Call!_jax.so"));
        job.wait(trainer, 39, Wait::Lock, &at(5, "block_until_ready@jax/_src/api.py"));
        job.run(device, 42, "dot!libjax_common.so");
    }
    job.diagnose()
}

#[test]
fn a_program_that_it_runs_before_the_step_withholds_the_all_clear() {
    assert!(on_jax(None).clears_the_loader());
    let in_the_loop = format!("<module>@train.py;{FIT}+3");
    let in_a_thread = "run@threading.py;fill@/site-packages/kit/ahead.py+7";
    for (compiles, expected) in
        [((&*in_the_loop, false), "solver.py:13"), ((in_a_thread, true), "ahead.py:17")]
    {
        let diagnosis = on_jax(Some(compiles));
        let [Doubt::OtherProgram(site)] = &diagnosis.trainers[0].doubts[..] else { panic!("{compiles:?}") };
        assert_eq!(site.short(), expected);
    }
}

#[test]
fn one_without_a_verdict_waits_for_its_device_in_the_budget() {
    let mut job = Job::new();
    let trainer = job.process(None);
    let device = job.thread(trainer);
    for _ in 0..50 {
        job.run(trainer, 4, &format!("<module>@train.py;{FIT}+1;jax::PjitFunction::Call!_jax.so"));
        job.wait(trainer, 36, Wait::Lock, &format!("<module>@train.py;{FIT}+2"));
        job.run(device, 40, "dot!libjax_common.so");
    }
    let diagnosis = job.diagnose();
    assert!(diagnosis.trainers.is_empty());
    assert_near(spent(&diagnosis, Place::Device), 0.9, 0.03);
}
