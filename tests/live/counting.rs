//! What the recorder learns about a training loop without tracing: its counts, its waits and its collections.

use std::process::Command;

use feedscope_profile::keys::{fact, number, process, text};
use feedscope_profile::{EventKind, Function, ObjectId, Profile, RunId, Sample, Source, WalkEnd};

use crate::support::{Job, Scratch, User, succeed, text as text_of};

const RULES: &str = "[[numbers]]\nclass = 'Feed'\nidentity = 'source'\nbatches = 'served'\n";

/// The values that the number `name` of `object` took in turn.
fn values(profile: &Profile, object: ObjectId, name: &str) -> Vec<i64> {
    let readings = profile.readings.iter().filter(|it| it.object == object && profile.names[it.name] == name);
    readings.map(|reading| reading.value).collect()
}

fn is_in(profile: &Profile, sample: &Sample, name: &str) -> bool {
    profile.walk(sample.stack).any(|frame| profile.function_of(frame).name.ends_with(name))
}

/// Checks a recording of `loop.py`, which has three epochs of 60 batches.
fn check_loop(profile: &Profile) {
    let run = &profile.runs[RunId(0)];
    let counts: Vec<_> = profile.objects.iter().map(|(id, _)| values(profile, id, number::BATCHES)).collect();
    assert_eq!(counts.iter().map(|counts| counts.last()).collect::<Vec<_>>(), [Some(&60); 3], "{counts:?}");
    assert!(counts.iter().all(|counts| counts.is_sorted()), "{counts:?}");
    for frame in profile.frames.values() {
        let function = &profile.functions[frame.function];
        if function.file.ends_with("loop.py") {
            assert_eq!(function.generator, function.name == "relay", "{function:?}");
            assert!(!function.name.ends_with("__next__") || frame.instance == Some(0), "{frame:?}");
        }
    }

    let cpu = |test: &dyn Fn(&Sample) -> bool| -> u64 {
        let samples = profile.samples.iter().filter(|it| profile.events[it.event].kind == EventKind::Cpu);
        samples.filter(|sample| test(sample)).map(|sample| sample.weight / 1_000_000).sum()
    };
    let collecting = |name| cpu(&|it| is_in(profile, it, name) && is_in(profile, it, Function::COLLECTING));
    let swept = cpu(&|it| is_in(profile, it, "sweep"));
    assert!(collecting("sweep") * 2 > swept, "{} of {swept} ms", collecting("sweep"));
    assert_eq!([collecting("bystander"), collecting("step")], [0, 0]);

    let blocks = ["__next__", "step"].map(|name| {
        let is_block = |it: &&Sample| {
            matches!(profile.events[it.event].kind, EventKind::Wait(_)) && it.weight >= 2_000_000
        };
        // A wait for a core that follows a preemption has the native stack of a CPU sample.
        let blocks = profile.samples.iter().filter(is_block).filter(|it| it.end == WalkEnd::NotWalked);
        blocks.filter(|sample| is_in(profile, sample, name)).count()
    });
    println!(
        "{:?}: blocks {blocks:?} of [183, 180]; {} of {swept} ms collecting",
        run.source,
        collecting("sweep")
    );
    // Sampling would find a tenth of them. A busy machine can keep the wait reader from a few.
    assert!(
        run.source != Source::Perf || blocks.iter().all(|count| (120..=186).contains(count)),
        "{blocks:?}"
    );
    assert_eq!(run.facts.contains_key(fact::EXACT_WAITS), run.source == Source::Perf);
    assert!(profile.processes.values().all(|it| it.facts.contains_key(process::CPU_LIST)));
    let lscpu = text_of(&succeed(Command::new("lscpu").arg("--parse=CORE,SOCKET")).stdout);
    let cpus: Vec<_> = lscpu.lines().filter(|line| !line.starts_with('#')).collect();
    assert_eq!(run.facts[fact::SIBLINGS], cpus.iter().filter(|core| **core == cpus[0]).count().to_string());
}

#[test]
fn a_hand_made_loop_is_counted_wrapped_attached_and_without_perf_events() {
    let scratch = Scratch::new(User::Unprivileged);
    std::fs::write(scratch.path("mine.toml"), RULES).unwrap();
    check_loop(&scratch.record(&["--rules", "mine.toml"], &["python3", "record/loop.py"]).profile());

    let job = Job::ready(&mut scratch.command(&["python3", "record/loop.py", "--wait"]));
    let record = &mut scratch.feedscope(&["record", "--rules", "mine.toml"]);
    check_loop(&job.finish_under(&scratch, record, "attached", "").profile());

    // The numbers are those of perf_event_open and EPERM.
    scratch.compile("record/refuse.c", "refuse", &[]);
    let record = ["./refuse", "298", "1", "./feedscope", "record", "--rules", "mine.toml", "-o", "timed"];
    succeed(scratch.command(&record).args(["--", "python3", "record/loop.py"]));
    check_loop(&scratch.recording("timed").profile());
}

#[test]
fn pytorchs_loaders_give_their_counts_and_settings() {
    let (python, scratch) = (torch!(), Scratch::new(User::Unprivileged));
    let wrapped = scratch.record(&[], &[&python, "record/two_loaders.py"]).profile();
    let job = Job::ready(&mut scratch.command(&[&python, "record/two_loaders.py", "--persistent", "--wait"]));
    let attached = job.finish_under(&scratch, &mut scratch.feedscope(&["record"]), "attached", "").profile();

    // Each object's instance, and the last count of each of its epochs.
    let renewed = vec![(0, vec![40]), (1, vec![5]), (0, vec![40]), (1, vec![5])];
    let persistent = vec![(0, vec![40, 40]), (1, vec![5]), (1, vec![5])];
    for (profile, expected, is_persistent) in [(wrapped, renewed, 0), (attached, persistent, 1)] {
        let epochs = |id| -> Vec<_> {
            values(&profile, id, number::BATCHES)
                .chunk_by(|a, b| a < b)
                .map(|epoch| epoch[epoch.len() - 1])
                .collect()
        };
        let found: Vec<_> =
            profile.objects.iter().map(|(id, object)| (object.instance, epochs(id))).collect();
        assert_eq!(found, expected);

        let names =
            [number::WORKERS, number::PREFETCH, number::BATCH_SIZE, number::PIN_MEMORY, number::PERSISTENT];
        let settings = |id| names.map(|name| values(&profile, ObjectId(id), name).pop());
        assert_eq!(settings(0), [2, 2, 4, 0, is_persistent].map(Some));
        assert_eq!(settings(1), [Some(0), None, Some(32), Some(0), Some(0)]);
        assert!(values(&profile, ObjectId(0), number::ACTIVE_WORKERS).contains(&2));
        assert_eq!(values(&profile, ObjectId(0), number::OUTSTANDING).last(), Some(&0));
        let is_child =
            |pid: i64| profile.processes.values().any(|it| i64::from(it.pid) == pid && it.parent.is_some());
        let pids = values(&profile, ObjectId(0), number::WORKER_PID);
        assert!(pids.len() == 2 && pids.into_iter().all(is_child));
        let texts = [text::DATASET, text::SAMPLER, text::COLLATE]
            .map(|key| &*profile.objects[ObjectId(0)].texts[key]);
        assert_eq!(texts, ["TensorDataset", "RandomSampler", "default_collate"]);
    }
}
