//! What it takes to say that the loader is not the bottleneck.

use feedscope_analysis::{Doubt, Limit, Place};
use feedscope_attribute::Options;
use feedscope_profile::keys::number;
use feedscope_profile::{MarkKind, PythonRead, Wait, WalkEnd};
use feedscope_written::{FETCH, WORKER};

use crate::Diagnose;
use crate::marked::{BACKWARD, DECODING_OP, FORWARD, GRAPH, LAYER, Marked, assert_near, spent};

const POOL: &str = "gomp_thread_start!libgomp.so.1;sgemm!libtorch_cpu.so";
const TENSOR: &str = "at::native::copy_!libtorch_cpu.so";
/// A function of the user's that no rule knows, called from a line below the model's.
const UNKNOWN: &str = "<module>@train.py+8;mix@train.py+2";

#[test]
fn clearing_the_loader_takes_positive_evidence() {
    let doubts = |play: &dyn Fn(&mut Marked)| {
        let mut run = Marked::new();
        play(&mut run);
        let diagnosis = run.job.diagnose();
        assert_eq!(diagnosis.clears_the_loader(), diagnosis.trainers[0].doubts.is_empty());
        diagnosis.trainers[0].doubts.clone()
    };
    assert_eq!(doubts(&|run| run.epoch(50, 1, 50, FORWARD)), []);
    assert_eq!(doubts(&|run| run.epoch(8, 1, 10, FORWARD)), [Doubt::TooShort]);
    for waiting in [1, 50] {
        let elsewhere = doubts(&|run| {
            run.epoch(50, waiting, 50, FORWARD);
            (0..100).for_each(|_| _ = run.job.run(run.trainer, 50, &FORWARD.replace("+5", "+20")));
        });
        assert!(
            matches!(elsewhere[..], [Doubt::Uncovered(share)] if (share - 2.0 / 3.0).abs() < 0.02),
            "{elsewhere:?}"
        );
    }
    let failed = doubts(&|run| {
        run.batches(50, 1, 50, FORWARD);
        run.call(MarkKind::Failure, 10);
    });
    assert_eq!(failed, [Doubt::Failed]);
    let leading = doubts(&|run| {
        for _ in 0..50 {
            run.batches(1, 1, 30, "<module>@train.py+2;look_up@train.py");
            run.job.run(run.trainer, 30, FORWARD);
        }
    });
    assert!(
        matches!(&leading[..], [Doubt::Suspect(share, site)] if site.line == 12 && *share > 0.45),
        "{leading:?}"
    );
}

#[test]
fn a_loop_that_is_suspended_at_an_await_says_so_however_much_it_loses() {
    let event_loop = "<module>@train.py+9;_run_once@/lib/python3.12/asyncio/base_events.py";
    for waiting in [1, 40] {
        let mut run = Marked::new();
        let step = FORWARD.replace("<module>", &format!("{event_loop}+5;*train"));
        for _ in 0..50 {
            run.batches(1, waiting, 60 - waiting, &step);
            run.job.wait(
                run.trainer,
                40,
                Wait::Peer,
                &format!("{event_loop};select@/lib/python3.12/selectors.py"),
            );
        }
        let doubts = &run.job.diagnose().trainers[0].doubts;
        assert!(matches!(doubts[..], [Doubt::Awaiting(share)] if (share - 0.4).abs() < 0.02), "{doubts:?}");
    }
}

#[test]
fn workers_that_take_the_steps_cores_keep_their_loader_from_being_cleared() {
    let mut run = Marked::new();
    let worker = run.job.process(Some(run.trainer));
    for _ in 0..50 {
        run.batches(1, 1, 40, FORWARD);
        run.job.wait(run.trainer, 19, Wait::Core, FORWARD);
        run.job.run(worker, 30, FETCH);
        run.job.wait(worker, 30, Wait::Peer, &format!("{WORKER};get@multiprocessing/queues.py"));
    }
    let diagnosis = run.job.diagnose();
    assert_near(diagnosis.times.contention_share, 19.0 / 60.0, 0.01);
    assert_eq!((diagnosis.clears_the_loader(), diagnosis.times.limit), (false, Some(Limit::Contention)));
}

#[test]
fn a_function_that_sleeps_before_the_model_keeps_the_loader_from_being_cleared() {
    for (stack, is_cleared) in
        [("<module>@train.py+4", true), ("<module>@train.py+4;download@train.py+1", false)]
    {
        let mut run = Marked::new();
        for _ in 0..50 {
            run.call(MarkKind::Batch, 1);
            run.job.wait(run.trainer, 30, Wait::Sleep, stack);
            run.job.run(run.trainer, 10, FORWARD);
        }
        assert_eq!(run.job.diagnose().clears_the_loader(), is_cleared, "{stack}");
    }
}

#[test]
fn a_line_that_polls_may_wait_for_data_wherever_it_stands() {
    let in_forward = format!("{FORWARD};forward@train.py+9");
    for stack in ["<module>@train.py+4", "<module>@train.py+8;refill@train.py+1", &in_forward] {
        // The same time asleep: after each batch, in several sleeps after each, and after every tenth.
        for (every, sleeps, polls) in [(1, 1, false), (1, 2, true), (10, 6, true)] {
            let mut run = Marked::new();
            for _ in 0..50 / every {
                run.batches(every as _, 0, 20, FORWARD);
                for _ in 0..sleeps {
                    run.job.wait(run.trainer, 30 * every / sleeps, Wait::Sleep, stack);
                }
            }
            run.batches(1, 0, 20, FORWARD);
            match polls {
                true => assert_near(suspected(&run), 0.6, 0.01),
                false => assert_eq!(suspected(&run), None, "{stack}"),
            }
        }
    }
}

#[test]
fn data_work_inside_the_model_keeps_the_loader_from_being_cleared() {
    for (inner, share) in [
        ("forward@train.py+9;__call__@transformers/tokenization_utils_base.py", 0.6),
        ("forward@train.py+9;resize@PIL/Image.py", 0.6),
        ("forward@train.py+9;extract_features@/site-packages/torchaudio/models/wav2vec2/model.py", 0.0),
        ("forward@train.py+9;rnnt_loss@/site-packages/torchaudio/functional/functional.py", 0.0),
    ] {
        let mut run = Marked::new();
        for _ in 0..50 {
            run.batches(1, 0, 30, &format!("{FORWARD};{inner}"));
            run.job.run(run.trainer, 20, FORWARD);
        }
        let diagnosis = run.job.diagnose();
        assert_near(diagnosis.times.in_loop_share, share, 0.01);
        assert_near(spent(&diagnosis, Place::Other), share, 0.01);
        assert_eq!(diagnosis.clears_the_loader(), share == 0.0, "{inner}");
    }
}

#[test]
fn a_model_that_waits_for_data_keeps_the_loader_from_being_cleared() {
    let own = format!("{FORWARD};forward@train.py+9");
    for (wait, stack, is_cleared) in [
        (Wait::Peer, own.clone(), false),
        (Wait::Lock, format!("{own};result@concurrent/futures/_base.py;wait@threading.py"), false),
        (Wait::Io, format!("{own};linear@torch/nn/functional.py"), false),
        (Wait::Unknown, String::new(), false),
        (
            Wait::Lock,
            format!("{FORWARD};parallel_apply@torch/nn/parallel/parallel_apply.py;join@threading.py"),
            true,
        ),
        (Wait::Sleep, own.clone(), true),
    ] {
        let mut run = Marked::new();
        for _ in 0..50 {
            run.batches(1, 0, 20, FORWARD);
            run.job.wait(run.trainer, 30, wait, &stack);
        }
        assert_eq!(run.job.diagnose().clears_the_loader(), is_cleared, "{wait:?} in {stack}");
    }
}

#[test]
fn so_does_a_wait_for_another_thread_after_the_model() {
    for (inner, is_cleared) in [("join@threading.py", false), ("flush@/site-packages/wandb/sdk.py", true)] {
        let mut run = Marked::new();
        for _ in 0..50 {
            run.batches(1, 0, 20, FORWARD);
            run.job.wait(run.trainer, 30, Wait::Lock, &format!("<module>@train.py+8;{inner}"));
        }
        assert_eq!(run.job.diagnose().clears_the_loader(), is_cleared, "{inner}");
    }
}

/// The share of the run at lines that could be making data.
fn suspected(run: &Marked) -> Option<f64> {
    let diagnosis = run.job.diagnose();
    diagnosis.trainers[0].doubts.iter().find_map(|doubt| match doubt {
        Doubt::Suspect(share, _) => Some(*share),
        _ => None,
    })
}

#[test]
fn work_on_either_side_of_the_model_may_be_making_data() {
    let play = |stacks: [&str; 2]| {
        let mut run = Marked::new();
        for _ in 0..50 {
            run.batches(1, 0, 20, stacks[0]);
            run.job.run(run.trainer, 30, stacks[1]);
        }
        suspected(&run)
    };
    assert_near(play([&format!("{UNKNOWN};{TENSOR}"), FORWARD]), 0.4, 0.01);
    // These may be for the next batch.
    assert_near(play([FORWARD, &format!("{UNKNOWN};{TENSOR}")]), 0.6, 0.01);
    assert_near(play([FORWARD, UNKNOWN]), 0.6, 0.01);
    assert_near(play([FORWARD, &format!("{UNKNOWN};sort@numpy/_core/fromnumeric.py")]), 0.6, 0.01);
    // A line that mostly runs the model is the model's, whatever else it does.
    assert_eq!(play(["<module>@train.py+5", FORWARD]), None);
}

/// The suspected share of a run whose steps take 20 ms in each of `stacks`, which begin at a line of the loop.
fn suspected_of_a_step(stacks: &[String]) -> Option<f64> {
    let mut run = Marked::new();
    for _ in 0..30 {
        run.call(MarkKind::Batch, 0);
        for stack in stacks {
            run.job.run(run.trainer, 20, &format!("<module>@train.py+{stack}")).end = WalkEnd::Root;
        }
    }
    suspected(&run)
}

#[test]
fn the_step_begins_with_the_first_layer_and_ends_with_the_update() {
    const MODULE: &str = "_call_impl@torch/nn/modules/module.py;forward@train.py";
    let functional = |line: u32| format!("{line};interpolate@torch/nn/functional.py");
    let net = |line: u32, inner: &str| format!("5;{MODULE}+{line};{inner}");
    let (layers, update) = (net(3, LAYER), "7;step@torch/optim/sgd.py".to_owned());
    let with = |extra: String| suspected_of_a_step(&[layers.clone(), update.clone(), extra]);
    let argument = format!("5;{TENSOR}");
    for outside in [functional(4), format!("4;{MODULE}+30;{TENSOR}"), net(2, TENSOR), argument, functional(8)]
    {
        assert!(with(outside.clone()).is_some_and(|share| (share - 1.0 / 3.0).abs() < 0.02), "{outside}");
    }
    let later_block = |line: u32, inner: &str| net(4, &format!("{MODULE}+{line};{inner}"));
    for inside in [functional(6), net(4, TENSOR), net(2, "at::_ops::linear::call!libtorch_cpu.so")] {
        assert_eq!(with(inside.clone()), None, "{inside}");
    }
    assert_eq!(suspected_of_a_step(&[layers.clone(), later_block(41, TENSOR), later_block(42, LAYER)]), None);
    let contained = |inner: &str| format!("5;forward@torch/nn/modules/container.py;{inner}");
    let front = contained(&format!("{MODULE}+30;{TENSOR}"));
    assert_near(suspected_of_a_step(&[front, contained(LAYER)]), 0.5, 0.02);
    // An evaluation has a loss and no update. A model of plain tensors has no known layer.
    assert_eq!(suspected_of_a_step(&[layers, functional(8)]), None);
    assert_eq!(suspected_of_a_step(&[net(2, TENSOR), functional(6), update]), None);
}

#[test]
fn a_librarys_loop_may_make_data_around_its_step_too() {
    let fit = |line: u32, inner: &str| format!("5;fit@/site-packages/kit/loop.py+{line};{inner}");
    let (layers, update) = (fit(20, LAYER), fit(21, "step@torch/optim/sgd.py"));
    let with = |extra: String| suspected_of_a_step(&[layers.clone(), update.clone(), extra]);
    let module =
        format!("_call_impl@torch/nn/modules/module.py;forward@/site-packages/kit/masks.py;{TENSOR}");
    let functional = format!("interpolate@torch/nn/functional.py;{TENSOR}");
    for outside in [fit(19, &module), fit(19, &functional), fit(22, TENSOR)] {
        assert!(with(outside.clone()).is_some_and(|share| (share - 1.0 / 3.0).abs() < 0.02), "{outside}");
    }
    for books in ["train@torch/nn/modules/module.py".into(), format!("save@torch/serialization.py;{TENSOR}")]
    {
        assert_eq!(with(fit(19, &books)), None, "{books}");
    }
    // The optimizer may run the model itself, through a closure.
    let step = |line: u32, inner: &str| fit(20, &format!("step@torch/optim/sgd.py+{line};{inner}"));
    let closure = [step(3, LAYER), step(3, "backward@torch/autograd/__init__.py"), step(9, TENSOR)];
    assert_eq!(suspected_of_a_step(&closure), None);
}

#[test]
fn a_hook_that_a_librarys_loop_calls_before_its_step_is_suspected_at_the_users_line() {
    let fit =
        |line: u32, inner: &str| format!("<module>@train.py+5;fit@/site-packages/kit/loop.py+{line};{inner}");
    let mut run = Marked::new();
    for _ in 0..30 {
        run.call(MarkKind::Batch, 0);
        for stack in [
            fit(19, &format!("after_transfer@hooks.py+3;{TENSOR}")),
            fit(20, "_call_impl@torch/nn/modules/module.py;forward@torch/nn/modules/conv.py"),
            fit(21, "step@torch/optim/sgd.py"),
        ] {
            run.job.run(run.trainer, 20, &stack).end = WalkEnd::Root;
        }
    }
    let doubts = &run.job.diagnose().trainers[0].doubts;
    assert!(matches!(&doubts[..], [Doubt::Suspect(_, site)] if site.short() == "hooks.py:13"), "{doubts:?}");
}

#[test]
fn a_graph_is_not_cleared_without_the_native_frames_that_would_show_its_workers() {
    for (end, is_cleared) in [(WalkEnd::Root, true), (WalkEnd::NotWalked, false)] {
        let mut run = Marked::new();
        for _ in 0..50 {
            run.call(MarkKind::Batch, 0);
            run.job.wait(run.trainer, 40, Wait::Lock, GRAPH);
            run.job.run(run.trainer, 5, GRAPH).end = end;
        }
        assert_eq!(run.job.diagnose().clears_the_loader(), is_cleared, "{end:?}");
    }
}

#[test]
fn a_pool_may_serve_the_step_or_the_pipeline_whichever_was_seen_in_its_op() {
    const PART: &str = "tsl::OneDnnThreadPool::parallel_for!libtensorflow_cc.so";
    let in_map = |op: &str| format!("tensorflow::ThreadPoolDevice::Compute!libtensorflow_framework.so;{op}");
    // In the last, only the worker is seen in the pool's op, and so gets all of its parts.
    for (work, runs_ops) in [(DECODING_OP.into(), false), (in_map(DECODING_OP), true), (in_map(PART), true)] {
        let mut run = Marked::new();
        let [worker, pool, executor] = [(); 3].map(|()| run.job.thread(run.trainer));
        run.job.profile().threads[executor].name = "tf_Compute".into();
        for _ in 0..50 {
            run.call(MarkKind::Batch, 0);
            run.job.wait(run.trainer, 39, Wait::Lock, GRAPH);
            run.job.run(run.trainer, 1, GRAPH).end = WalkEnd::Root;
            (0..4).for_each(|_| _ = run.job.run(pool, 10, PART));
            run.job.run(worker, 1, &work);
            run.job.wait(worker, 39, Wait::Lock, "park!libtensorflow_cc.so");
            run.job.run(executor, 1, &in_map("tensorflow::UnaryOp::Compute!libtensorflow_cc.so"));
            run.job.wait(executor, 39, Wait::Lock, "park!libtensorflow_cc.so");
        }
        let diagnosis = run.job.diagnose();
        assert_eq!(diagnosis.times.lost_share > Some(0.5), work.ends_with(PART));
        let doubts = &diagnosis.trainers[0].doubts;
        match runs_ops {
            true => assert!(matches!(doubts[..], [Doubt::SharedPool(share)] if share > 0.95), "{doubts:?}"),
            false => assert_eq!(doubts, &[]),
        }
    }
}

#[test]
fn work_that_is_handed_to_the_device_before_the_step_may_be_making_data() {
    let compile = |line: u32, around: &str, traced: &str| {
        format!("<module>@train.py+{line}{around};cache_miss@jax/_src/pjit.py{traced}")
    };
    let traces = [";value_and_grad_f@jax/_src/api.py", ""];
    let [step, blind_step] = traces.map(|traced| compile(5, "", traced));
    let [warm, blind_warm] = traces.map(|traced| compile(0, ";warm_up@train.py+50", traced));
    let (blur, key) = (compile(3, "", ""), compile(2, ";split@jax/_src/random/core.py", ""));
    let (set_up, metric) = (compile(0, ";build@train.py+40", ""), compile(7, "", ""));
    let result = "<module>@train.py+0;_value@jax/_src/array.py".to_owned();
    // What runs before the first batch and after each of the first, and the line that is then in doubt.
    let jobs: [(&[&[&String]], Option<u32>); 9] = [
        (&[&[], &[&key, &step, &metric]], None),
        (&[&[], &[&key, &blur, &step, &metric]], Some(13)),
        (&[&[], &[&blur, &blind_step]], Some(13)),
        (&[&[&set_up], &[&blind_step]], None),
        (&[&[], &[&set_up], &[&step]], None),
        (&[&[], &[&set_up], &[&blur, &step]], Some(13)),
        (&[&[&warm], &[&blur]], Some(13)),
        (&[&[&set_up, &blind_warm, &result], &[&blur]], Some(13)),
        (&[&[&set_up, &blind_warm, &result], &[&key]], None),
    ];
    for (compiled, expected) in jobs {
        let mut run = Marked::new();
        let device = run.job.thread(run.trainer);
        for (batches, stacks) in compiled.iter().enumerate() {
            if batches > 0 {
                run.call(MarkKind::Batch, 1);
            }
            stacks.iter().for_each(|stack| run.job.wait(run.trainer, 200, Wait::Lock, stack));
        }
        for _ in 0..50 {
            run.call(MarkKind::Batch, 1);
            run.job.run(run.trainer, 1, "<module>@train.py+5;jax::PjitFunction::Call!_jax.so");
            run.job.run(device, 40, "dot!libjax_common.so");
        }
        let diagnosis = run.job.diagnose();
        let line = match &diagnosis.trainers[0].doubts[..] {
            [] => None,
            [Doubt::OtherProgram(site)] => Some(site.line),
            doubts => panic!("{doubts:?}"),
        };
        assert_eq!((line, diagnosis.clears_the_loader()), (expected, expected.is_none()), "{compiled:?}");
    }
}

#[test]
fn adding_in_place_is_the_update_only_where_no_optimizer_runs() {
    let backward = "6;backward@torch/autograd/__init__.py".to_owned();
    let adds = "8;at::_ops::sub__Tensor::call!libtorch_cpu.so".to_owned();
    assert_eq!(suspected_of_a_step(&[backward.clone(), adds.clone()]), None);
    assert_near(suspected_of_a_step(&[backward.clone(), format!("8;{TENSOR}")]), 0.5, 0.02);
    assert_near(suspected_of_a_step(&[backward, "7;step@torch/optim/sgd.py".into(), adds]), 0.33, 0.02);
}

#[test]
fn work_between_epochs_may_be_making_data_unless_it_saves_the_model() {
    let play = |stack: &str| {
        let mut run = Marked::new();
        for _ in 0..5 {
            run.epoch(20, 0, 10, FORWARD);
            run.job.run(run.trainer, 250, stack);
        }
        suspected(&run)
    };
    assert_near(play(UNKNOWN), 0.5, 0.01);
    assert_eq!(play("<module>@train.py+8;save@torch/serialization.py"), None);
}

#[test]
fn a_loader_that_is_never_seen_is_in_use_only_until_the_last_update() {
    let Marked { mut job, trainer, .. } = Marked::new();
    let (optimizer, worker) = (job.hooked(trainer, "SGD", &[]), job.process(Some(trainer)));
    for _ in 0..100 {
        job.run(trainer, 30, FORWARD);
        job.mark(trainer, optimizer, MarkKind::Optimizer, |_| {});
    }
    job.run(trainer, 3000, UNKNOWN);
    (0..60).for_each(|_| _ = job.run(worker, 100, &format!("{FETCH};__getitem__@mine.py")));
    assert_near(Some(job.diagnose().times.run_seconds), 2.97, 0.01);
}

#[test]
fn setting_up_the_next_shard_of_a_training_is_part_of_the_run() {
    let mut run = Marked::new();
    let optimizer = run.job.hooked(run.trainer, "SGD", &[]);
    for shard in 0..5 {
        run.loader = run.job.hooked(run.trainer, "DataLoader", &[(number::BATCH_SIZE, 4 + shard)]);
        run.call(MarkKind::EpochStart, 0);
        for _ in 0..20 {
            run.batches(1, 0, 10, FORWARD);
            run.job.mark(run.trainer, optimizer, MarkKind::Optimizer, |_| {});
        }
        run.call(MarkKind::EpochEnd, 0);
        run.job.run(run.trainer, 250, UNKNOWN);
    }
    assert_near(Some(run.job.diagnose().times.run_seconds), 1.99, 0.01);
    assert_near(suspected(&run), 0.5, 0.01);
}

#[test]
fn numpy_inside_a_frameworks_model_may_be_making_data() {
    let play = |model: &str, inner: &str| {
        let mut run = Marked::new();
        for _ in 0..50 {
            run.batches(1, 0, 20, &format!("{model};{inner};sort@numpy/_core/fromnumeric.py"));
            run.job.run(run.trainer, 20, model);
        }
        suspected(&run)
    };
    assert_near(play(FORWARD, "mix@train.py+2"), 0.5, 0.01);
    // These models are made of NumPy.
    assert_eq!(play("<module>@train.py+5;train_step@train.py+1", "mix@train.py+2"), None);
    assert_eq!(
        play("<module>@train.py+5;partial_fit@site-packages/sklearn/sgd.py", "dot@numpy/core.py"),
        None
    );
}

#[test]
fn a_step_is_held_up_while_any_of_its_threads_waits_for_a_core() {
    let mut run = Marked::new();
    let (pool, worker) = (run.job.thread(run.trainer), run.job.process(Some(run.trainer)));
    for _ in 0..50 {
        run.batches(1, 0, 46, FORWARD);
        run.job.wait(run.trainer, 4, Wait::Core, FORWARD);
        run.job.wait(pool, 4, Wait::Core, POOL);
        run.job.run(pool, 46, POOL);
        run.job.run(worker, 10, FETCH);
        run.job.wait(worker, 40, Wait::Peer, &format!("{WORKER};get@multiprocessing/queues.py"));
    }
    let diagnosis = run.job.diagnose();
    assert_near(diagnosis.times.contention_share, 1.0 - 0.92 * 0.92, 0.01);
    assert!(!diagnosis.clears_the_loader());
}

#[test]
fn inferred_kernel_time_is_suspected_only_of_a_line_that_was_seen_in_the_run() {
    let play = |seen_in_the_run: usize| {
        let (mut run, reading) = (Marked::new(), "<module>@train.py+2;k:[kernel]");
        (0..50).for_each(|_| _ = run.job.run(run.trainer, 10, reading));
        for batch in 0..50 {
            run.batches(1, 0, 20, FORWARD);
            if batch < seen_in_the_run {
                run.job.run(run.trainer, 10, reading);
            } else {
                run.job.run(run.trainer, 10, "k:[kernel]").python = PythonRead::Unverified;
            }
            run.job.run(run.trainer, 20, BACKWARD);
        }
        suspected(&run)
    };
    assert_eq!(play(0), None);
    assert_near(play(5), 0.2, 0.01);
}

/// The suspected share of a run whose steps are 100 ms of the framework, and then these parts of one line of `caller`.
fn suspected_of_a_line(caller: &str, parts: &[(u64, &str)]) -> Option<f64> {
    let mut run = Marked::new();
    for _ in 0..20 {
        run.batches(1, 0, 100, FORWARD);
        for (milliseconds, inner) in parts {
            let sample =
                run.job.run(run.trainer, *milliseconds, &format!("{caller};embed@train.py+2;{inner}"));
            sample.end = if inner.starts_with("k:") { WalkEnd::NotWalked } else { WalkEnd::Root };
        }
    }
    suspected(&run)
}

#[test]
fn plain_python_in_or_after_the_model_may_be_making_data_unless_it_watches_a_clock() {
    for caller in [FORWARD, "<module>@train.py+8"] {
        let share = |parts: &[(u64, &str)]| suspected_of_a_line(caller, parts);
        assert_near(share(&[(30, "load!_pickle.so"), (10, TENSOR), (60, "k:[kernel]")]), 0.5, 0.02);
        assert_near(
            share(&[(100, "MolFromSmiles@/envs/torch/lib/python3.12/site-packages/rdkit/Chem.py")]),
            0.5,
            0.02,
        );
        let on_tensors = share(&[(10, "PyNumber_Add!python3"), (30, TENSOR), (60, "k:[kernel]")]);
        assert_eq!(on_tensors.is_none(), caller == FORWARD);
        assert_eq!(share(&[(70, "PyFloat_FromDouble!python3"), (30, "clock_gettime!libc.so.6")]), None);
    }
}

#[test]
fn a_line_that_maps_a_file_is_suspected_of_copying_from_it_but_not_of_a_librarys_work() {
    let reader = (1, "load_file@/site-packages/safetensors/torch.py");
    assert_near(suspected_of_a_line(FORWARD, &[reader, (49, TENSOR), (50, "k:[kernel]")]), 0.5, 0.02);
    let averaging = format!("update@/site-packages/ema/core.py;{TENSOR}");
    assert_eq!(suspected_of_a_line(FORWARD, &[reader, (99, &averaging)]), None);
}

#[test]
fn a_suspect_that_is_named_as_the_getter_is_work_and_no_overhead() {
    let mut run = Marked::new();
    for _ in 0..50 {
        run.batches(1, 0, 30, "<module>@train.py+2;PyDict_GetItem!python3");
        run.job.run(run.trainer, 30, FORWARD);
    }
    let options = Options { next_batch: Some(("train.py".into(), 12)), ..Options::default() };
    let diagnosis = run.job.diagnose_with(&options);
    assert_near(spent(&diagnosis, Place::Input), 0.5, 0.01);
    assert_eq!(diagnosis.findings[0].id(), "costly-transform");
}

#[test]
fn a_suspect_is_the_users_line_and_not_code_that_a_library_generated() {
    let mut run = Marked::new();
    for _ in 0..50 {
        run.batches(1, 0, 30, FORWARD);
        run.job.run(run.trainer, 30, &format!("{UNKNOWN};root@<template>+7"));
    }
    let doubts = &run.job.diagnose().trainers[0].doubts;
    assert!(matches!(&doubts[..], [Doubt::Suspect(_, site)] if site.short() == "train.py:12"), "{doubts:?}");
}

#[test]
fn saving_results_with_a_library_for_data_is_no_preprocessing() {
    for (function, is_cleared) in [("save", true), ("load", false)] {
        let mut run = Marked::new();
        for _ in 0..50 {
            run.batches(1, 0, 30, FORWARD);
            run.job.run(run.trainer, 10, &format!("<module>@train.py+7;{function}@numpy/lib/_npyio_impl.py"));
        }
        assert_eq!(run.job.diagnose().clears_the_loader(), is_cleared, "{function}");
    }
}
