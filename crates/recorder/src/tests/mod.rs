//! The real session, tracker and writer, driven by scripted records on a made-up machine.

mod machine;
mod python;
mod script;

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use feedscope_cpython::Catalog;
use feedscope_profile::keys::{counter, fact, process};
use feedscope_profile::{Profile, PythonRead, RunId, Wait};
use feedscope_sampler::proc::Mapping;
use feedscope_unwind::Registers;

use self::machine::{Listed, Machine, cpus};
use self::script::{Script, TRAINER, at, record};
use crate::MS;
use crate::item::{Capture, Kernel, What};
use crate::python::Reading;

/// An address in the code that [`library`] maps.
const CODE: u64 = 0x7000_0100;

fn library(path: &str, inode: u64) -> Mapping {
    Mapping { start: 0x7000_0000, end: 0x7000_1000, inode, path: path.into(), ..Mapping::default() }
}

fn machine_with(trainer: Listed) -> Machine {
    Machine { processes: [(TRAINER, trainer)].into(), ..Machine::default() }
}

/// A tick at `ms` that stands for `weight` milliseconds. With `ip` it can be walked, for one frame.
fn tick(ms: u64, weight: u64, ip: Option<u64>, python: Reading, kernel: Kernel) -> What {
    let registers = ip.map(|ip| Registers::new(ip, 0x7fff_0000));
    let (time, weight, stack) = (at(ms), weight * MS, Vec::new());
    What::Sample(Box::new(Capture {
        time,
        counter: None,
        weight,
        registers,
        stack,
        stack_cut: false,
        kernel,
        python,
    }))
}

fn in_user_space(ms: u64, weight: u64, python: Reading) -> What {
    tick(ms, weight, Some(CODE), python, Kernel::Frames(Vec::new()))
}

/// Asserts the milliseconds of each event and stack, given as `event outer;inner`.
#[track_caller]
fn assert_totals(profile: &Profile, expected: &[(&str, u64)]) {
    let mut totals = BTreeMap::<String, u64>::new();
    for sample in &profile.samples {
        let frames = profile.frames_of(sample.stack).into_iter();
        let names: Vec<_> = frames.map(|frame| profile.function_of(frame).name.as_str()).collect();
        *totals.entry(format!("{} {}", profile.events[sample.event].name, names.join(";"))).or_default() +=
            sample.weight;
    }
    assert_eq!(totals, expected.iter().map(|&(key, ms)| (key.to_owned(), ms * MS)).collect());
}

#[test]
fn a_worker_on_each_of_128_cpus_gives_exact_totals() {
    const WORKERS: u64 = 127;
    let catalog = Catalog::default();
    let [resize, fetch, next] = [["work", "resize"], ["work", "fetch"], ["train", "next"]]
        .map(|names| python::stack(&catalog, &names));
    let mut script = Script::default();
    script.add(0, 1, TRAINER, What::SwitchIn);
    script.add(0, 10, TRAINER, What::SwitchOut { preempted: false });
    script.add(0, 40, TRAINER, What::Off { since: at(39), wait: Wait::Peer, python: next });
    script.add(0, 1910, TRAINER, What::SwitchIn);
    script.add(0, 1920, TRAINER, What::Lost(3));
    let cpus = cpus();
    for (index, pid) in (1..cpus.len()).zip(1000..) {
        let (first, second) = (cpus[index], cpus[index % 127 + 1]);
        let frames = || Reading::Frames(resize.clone());
        script.add(0, 5, TRAINER, What::Fork { pid, tid: pid, shares_clock: true });
        script.add(first, 10, pid, What::SwitchIn);
        (2..=61).for_each(|step| script.add(first, 10 * step, pid, in_user_space(10 * step, 10, frames())));
        script.add(first, 620, pid, tick(620, 10, None, frames(), Kernel::Hidden));
        let in_kernel = Kernel::Frames(vec![0xffff_ffff_8100_0010]);
        script.add(first, 630, pid, tick(630, 10, Some(CODE), frames(), in_kernel));
        // It moves to the next CPU while this one's reader is still reading it.
        script.add(first, 640, pid, What::SwitchOut { preempted: true });
        script.add(second, 660, pid, What::SwitchIn);
        script.add(first, 661, pid, in_user_space(640, 10, frames()));
        script.add(second, 670, pid, in_user_space(670, 10, frames()));
        script.add(second, 675, pid, What::SwitchOut { preempted: false });
        script.add(second, 700, pid, What::Off { since: at(699), wait: Wait::Io, python: fetch.clone() });
        script.add(first, 975, pid, What::SwitchIn);
        script.add(first, 980, pid, What::Exit);
    }
    let trainer = Listed {
        command: "python train.py",
        environment: vec![("RANK", "3".into())],
        mappings: vec![library("/lib/libimage.so", 5)],
        affinity: cpus[32..].to_vec(),
    };
    let machine = Arc::new(Machine { quota_cores: Some(80.0), ..machine_with(trainer) });
    let profile = record(&machine, [(script, 2000)]);

    assert_totals(
        &profile,
        &[
            ("cpu [truncated];work;resize;libimage.so", WORKERS * 610),
            ("cpu [truncated];work;resize;libimage.so;clear_page", WORKERS * 10),
            ("cpu work;resize;[kernel]", WORKERS * 10),
            ("cpu [truncated];libimage.so", WORKERS * 10),
            ("wait:core [truncated];work;resize;libimage.so", WORKERS * 20),
            ("wait:io work;fetch", WORKERS * 300),
            ("wait:peer train;next", 1900),
        ],
    );
    let unverified = profile.samples.iter().filter(|sample| sample.python == PythonRead::Unverified);
    assert_eq!([unverified.count() as u64, profile.counter("unverified:resumed")], [WORKERS; 2]);

    let (trainer, _) = profile.processes.iter().find(|(_, process)| process.pid == TRAINER).unwrap();
    let workers: Vec<_> = profile.processes.values().filter(|process| process.pid != TRAINER).collect();
    assert_eq!([workers.len(), machine.separated.lock().unwrap().len()], [WORKERS as usize; 2]);
    for worker in workers {
        assert_eq!((worker.parent, worker.start, worker.end), (Some(trainer), Some(5 * MS), Some(980 * MS)));
        assert_eq!(
            (worker.command.join(" "), &*worker.facts[process::RANK]),
            ("python train.py".into(), "3")
        );
    }

    let run = &profile.runs[RunId(0)];
    assert_eq!((run.finished, run.end, &*run.host), (true, 2000 * MS, "node"));
    assert_eq!([fact::CPUS, fact::CPU_QUOTA].map(|key| &*run.facts[key]), ["128", "80"]);
    let counters =
        [counter::LOST, counter::IDLE_NS, counter::CGROUP_THROTTLED_NS].map(|key| run.counters[key]);
    assert_eq!(counters, [3, 96 * 500 * MS, 400 * MS], "80 CPUs of 100 are a fifth of the wall time");
}

#[test]
fn another_source_and_a_lower_rate_keep_the_totals() {
    let catalog = Catalog::default();
    let [step, next] = [["step"], ["next"]].map(|names| python::stack(&catalog, &names));
    let mut first = Script::default();
    for (ms, weight) in [(10, 10), (20, 10), (60, 40), (100, 40)] {
        first.add(
            0,
            ms,
            TRAINER,
            tick(ms, weight, None, Reading::Frames(step.clone()), Kernel::Frames(Vec::new())),
        );
    }
    // This wait is still open when the second source takes over, which reports the rest of it.
    first.add(0, 100, TRAINER, What::SwitchOut { preempted: false });
    first.add(0, 130, TRAINER, What::Off { since: at(129), wait: Wait::Peer, python: next.clone() });
    let mut second = Script::default();
    let timed = |ms, wait, stack| What::Timed { weight: ms * MS, wait, python: Reading::Frames(stack) };
    second.add(0, 700, TRAINER, timed(200, Some(Wait::Peer), next));
    second.add(0, 1000, TRAINER, timed(300, None, step));
    let profile = record(&Arc::new(machine_with(Listed::default())), [(first, 500), (second, 1000)]);
    assert_totals(&profile, &[("cpu step", 400), ("wait:peer next", 600)]);
}

#[test]
fn a_library_is_read_only_if_its_path_still_leads_to_the_mapped_file() {
    let real = std::env::current_exe().unwrap();
    let inode = real.metadata().unwrap().ino();
    for (mapped, warnings) in
        [(inode, vec![]), (inode + 1, vec!["/lib/libjob.so could not be read, so its code has no names."])]
    {
        let mut script = Script::default();
        script.add(0, 10, TRAINER, in_user_space(10, 10, Reading::NoFrames));
        let trainer = Listed { mappings: vec![library("/lib/libjob.so", mapped)], ..Listed::default() };
        let files = [("/lib/libjob.so".into(), real.clone())].into();
        let profile = record(&Arc::new(Machine { files, ..machine_with(trainer) }), [(script, 20)]);
        assert_eq!(
            profile.libraries.values().map(|library| &*library.path).collect::<Vec<_>>(),
            ["/lib/libjob.so"]
        );
        assert_eq!(profile.runs[RunId(0)].warnings, warnings);
    }
}

#[test]
fn a_library_on_an_overlay_is_read_unless_it_was_replaced() {
    let (beneath, overlay, newer) = (((7, 0), 55), ((0, 40), 1 << 62 | 55), ((0, 40), 1 << 62 | 56));
    let mapping = |(device, inode)| Mapping { device, ..library("/lib/libjob.so", inode) };
    // What `/proc` lists for the job's mapping, and for one of the file that is now at its path.
    for (listed, identity, is_read) in [
        (beneath, beneath, true),
        (beneath, ((7, 0), 56), false),
        (overlay, overlay, true),
        (overlay, newer, false),
    ] {
        let machine = Machine {
            files: [("/lib/libjob.so".into(), std::env::current_exe().unwrap())].into(),
            identity: Some(identity),
            ..machine_with(Listed { mappings: vec![mapping(listed)], ..Listed::default() })
        };
        let mut script = Script::default();
        script.add(0, 5, TRAINER, What::Map(Box::new(mapping(beneath))));
        script.add(0, 10, TRAINER, in_user_space(10, 10, Reading::NoFrames));
        let warnings = record(&Arc::new(machine), [(script, 20)]).runs[RunId(0)].warnings.clone();
        assert_eq!(warnings.is_empty(), is_read, "{listed:?} {identity:?}");
    }
}

#[test]
fn spawned_trainers_of_one_slurm_task_get_ranks_of_their_own() {
    let frames = python::stack(&Catalog::default(), &["_wrap@/lib/torch/multiprocessing/spawn.py", "train"]);
    let mut script = Script::default();
    for (ms, parent, pid) in [(1, TRAINER, 200), (2, TRAINER, 201), (3, TRAINER, 202), (4, 202, 300)] {
        script.add(0, ms, parent, What::Fork { pid, tid: pid, shares_clock: false });
        // The first child is `multiprocessing`'s resource tracker, and the last a forked worker.
        let python = if pid == 200 { Reading::NoFrames } else { Reading::Frames(frames.clone()) };
        script.add(0, 20 - ms, pid, in_user_space(20 - ms, 10, python));
    }
    let task = Listed { environment: vec![("SLURM_PROCID", "3".into())], ..Listed::default() };
    let profile = record(&Arc::new(machine_with(task)), [(script, 30)]);
    let ranks: Vec<_> = profile.processes.values().map(|it| &*it.facts[process::RANK]).collect();
    assert_eq!(ranks, ["3", "3", "6", "7", "7"]);
}

#[test]
fn a_thread_that_crashes_leaves_a_recording_that_says_so() {
    let mut script = Script::default();
    script.add(0, 10, TRAINER, in_user_space(10, 10, Reading::NoFrames));
    script.crashes = true;
    let profile = record(&Arc::new(machine_with(Listed::default())), [(script, 100)]);
    let run = &profile.runs[RunId(0)];
    assert!(run.finished && run.is_broken() && run.warnings.concat().contains("`player` crashed"), "{run:?}");
    assert_eq!(profile.samples.len(), 1);
}

#[test]
fn a_light_thread_that_wanders_over_many_cpus_keeps_its_time() {
    let mut script = Script::default();
    for (turn, cpu) in (0..).zip(cpus()) {
        script.add(cpu, 5 * turn + 1, TRAINER, What::SwitchIn);
        script.add(cpu, 5 * turn + 4, TRAINER, What::SwitchOut { preempted: false });
    }
    assert_totals(
        &record(&Arc::new(machine_with(Listed::default())), [(script, 1000)]),
        &[("cpu [no stack]", 128 * 3)],
    );
}
