//! Python frames in recordings, on every interpreter in `FEEDSCOPE_PYTHONS`.

use std::fs;

use feedscope_profile::{FrameId, FrameKind, Profile, WalkEnd};

use crate::support::{Scratch, Truth, succeed, text};

const SUBCLASSES: &str = "python/subclasses.py";

pub fn pythons() -> Vec<String> {
    let listed = std::env::var("FEEDSCOPE_PYTHONS").unwrap_or_else(|_| "python3".into());
    listed.split(':').map(str::to_owned).collect()
}

/// The number of the workload's line that is marked `# line: NAME`.
fn marked_line(scratch: &Scratch, name: &str) -> u32 {
    let source = fs::read_to_string(scratch.path(SUBCLASSES)).unwrap();
    source.lines().position(|line| line.ends_with(&format!("# line: {name}"))).unwrap() as u32 + 1
}

/// The complete stacks that were sampled in `checksum`, outermost frame first.
fn stacks_in_checksum(profile: &Profile) -> Vec<Vec<FrameId>> {
    let cpu = profile.samples.iter().filter(|sample| Some(sample.event) == profile.main_event());
    let stacks =
        cpu.filter(|sample| sample.end == WalkEnd::Root).map(|sample| profile.frames_of(sample.stack));
    stacks.filter(|stack| stack.iter().any(|&frame| profile.function_of(frame).name == "checksum")).collect()
}

/// Asserts lines and positions, and that each Python frame follows the native call that evaluates it.
fn check_frames(scratch: &Scratch, python: &str, profile: &Profile) {
    let [looping, calling, native] = ["loop", "call", "native"].map(|name| marked_line(scratch, name));
    let stacks = stacks_in_checksum(profile);
    let (mut on_native_line, mut misplaced) = (0, 0);
    for stack in &stacks {
        let function = |depth: usize| profile.function_of(stack[depth]);
        let depths: Vec<_> =
            (0..stack.len()).filter(|&depth| function(depth).kind == FrameKind::Python).collect();
        let &[compose, step, checksum] = depths.last_chunk().unwrap();
        let frames = [compose, step, checksum].map(|depth| profile.frames[stack[depth]]);
        assert_eq!([frames[0].line, frames[1].line], [looping, calling], "{python}");
        let class = &profile.classes[frames[1].receiver.unwrap()];
        assert_eq!(frames[1].position, Some(u16::from(class.name == "Light")), "{python}");
        on_native_line += usize::from(frames[2].line == native);

        // Where `sorted` has its name in the symbols it lies between the two; `PyObject_*` are always named.
        let between = || (step + 1..checksum).map(|depth| function(depth).name.as_str());
        let sorts_elsewhere = (0..stack.len())
            .any(|depth| function(depth).name == "builtin_sorted" && !(step..checksum).contains(&depth));
        let evaluates =
            |name: &str| name.contains("_PyEval_") || name.contains("_TAIL_CALL_") || name.contains("+0x");
        misplaced +=
            usize::from(sorts_elsewhere || between().count() < 2 || !between().rev().take(4).any(evaluates));
    }
    assert!(stacks.len() > 1000, "{python}: only {} stacks", stacks.len());
    assert!(on_native_line * 10 > stacks.len() * 9, "{python}: {on_native_line} of {}", stacks.len());
    assert!(misplaced * 100 <= stacks.len(), "{python}: {misplaced} of {} are misplaced", stacks.len());
}

#[test]
fn subclasses_that_share_a_call_come_out_three_to_one() {
    check_subclasses(pythons().into_iter().step_by(4));
}

#[test]
fn slow_they_do_on_every_python() {
    check_subclasses(pythons().into_iter());
}

fn check_subclasses(pythons: impl Iterator<Item = String>) {
    let scratch = Scratch::default();
    for python in pythons {
        // 5,000 samples give a share of 75% a standard error of 0.6 points; the tolerance is 3.
        let recording = scratch.record(&["-F", "1999"], &[&python, SUBCLASSES, "2.5"]);
        let (truth, report) = (Truth::take(&scratch), recording.report(&[]));
        let ratio = Truth::seconds(&report, "Heavy") / Truth::seconds(&report, "Light");
        println!("{python}: {ratio:.2} to 1, truly {:.2}", truth.steps["Heavy"] / truth.steps["Light"]);
        truth.assert_matches(&report);
        assert!((2.4..3.6).contains(&ratio), "{python}: {ratio}");
        check_frames(&scratch, &python, &recording.profile());
    }
}

#[test]
fn perf_trampolines_do_not_disturb_the_shares() {
    let scratch = Scratch::default();
    let has_them = |python: &String| {
        let ask = "import sysconfig; print(sysconfig.get_config_var('PY_HAVE_PERF_TRAMPOLINE'))";
        text(&succeed(&mut scratch.command(&[python, "-c", ask])).stdout).trim() == "1"
    };
    let python = need!(pythons().into_iter().find(has_them), "Python 3.12 or later");
    let recording =
        scratch.record(&["-F", "1999"], &["env", "PYTHONPERFSUPPORT=1", &python, SUBCLASSES, "2.5"]);
    for process in recording.profile().processes.values() {
        let _ = fs::remove_file(format!("/tmp/perf-{}.map", process.pid));
    }
    Truth::take(&scratch).assert_matches(&recording.report(&[]));
}

#[test]
fn an_unknown_version_gets_native_stacks_and_a_warning() {
    let scratch = Scratch::default();
    let program = scratch.compile("python/future.c", "python3.99", &["-O1"]);
    let recording = scratch.record(&[], &[&program]);
    assert!(recording.summary.contains("Python 3.99.0"), "{}", recording.summary);
    assert!(
        recording
            .folded(&["--view", "native"])
            .iter()
            .any(|(stack, _)| stack.iter().any(|name| name == "main"))
    );
}
