//! The job cannot tell that it has the probe, whatever becomes of that.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use feedscope_profile::keys::counter::LOST_MARKS;
use feedscope_profile::keys::fact::PROBE;
use feedscope_profile::{FrameKind, MarkKind, Profile};
use nix::sys::signal::Signal;

use super::{assert_marks, warnings};
use crate::package::{installed, python};
use crate::python::pythons;
use crate::support::{Job, Scratch, User, recorder_of, signal, succeed, text};

const RULES: [&str; 2] = ["--rules", "probe/standin.toml"];

/// Checks that `job` prints and ends the same with and without the probe, and has the marks that it expects.
#[track_caller]
fn assert_unchanged(scratch: &Scratch, job: &[&str]) -> String {
    let plain = scratch.command(job).output().unwrap();
    let mut record = scratch.feedscope(&["record", "-o", "run", "--overwrite"]);
    let probed = record.args(RULES).arg("--").args(job).output().unwrap();
    let (output, said) = (text(&probed.stdout), text(&probed.stderr));
    assert_eq!((&output, probed.status), (&text(&plain.stdout), plain.status), "{job:?}: {said}");
    let profile = scratch.recording("run").profile();
    assert_marks(&profile, &output);
    assert_eq!(warnings(&profile), [""; 0]);
    output
}

#[test]
fn a_job_is_the_same_on_every_python() {
    let scratch = Scratch::default();
    assert!(!assert_unchanged(&scratch, &["python3", "-Bu", "probe/unchanged.py"]).contains("the user"));
    fs::write(scratch.path("sitecustomize.py"), "OWNER = 'the user'\n").unwrap();
    for python in pythons() {
        assert!(assert_unchanged(&scratch, &[&python, "probe/unchanged.py"]).contains("the user"));
    }
}

#[test]
fn pytorch_learns_and_compiles_the_same() {
    let output = assert_unchanged(&Scratch::default(), &[&torch!(), "probe/unchanged_torch.py"]);
    assert!(output.contains("def forward"), "{output}");
}

#[test]
fn its_frames_are_in_no_stack() {
    let scratch = Scratch::default();
    let callers = |profile: &Profile| {
        let stacks = profile.samples.iter().map(|sample| {
            let functions =
                profile.frames_of(sample.stack).into_iter().map(|frame| profile.function_of(frame));
            let names = functions.filter(|function| function.kind == FrameKind::Python);
            names.map(|function| function.name.rsplit('.').next().unwrap().to_owned()).collect::<Vec<_>>()
        });
        let in_loader = stacks.filter_map(|mut names| {
            names.truncate(names.iter().position(|name| name == "__iter__")?);
            Some(names.join(" "))
        });
        in_loader.collect::<std::collections::BTreeSet<_>>()
    };
    let [probed, plain] = [&RULES[..], &["--no-probe"]]
        .map(|options| scratch.record(options, &["python3", "probe/mishaps.py", "busy"]).profile());
    assert_eq!((callers(&probed), callers(&plain).len()), (callers(&plain), 1));
    assert!(probed.functions.values().all(|function| !function.file.contains("feedscope-probe-")));
    assert_eq!((probed.marks.len(), plain.marks.len()), (22, 0));
    assert!(!plain.runs.values().any(|run| run.facts.contains_key(PROBE)));
}

#[test]
fn a_hook_that_does_not_fit_is_left_out_with_a_warning() {
    let scratch = Scratch::default();
    let misfits =
        "[[probe]]\nmodule = 'standin'\nkind = 'Gone'\nnext = 'Gone.__next__'\nstep = 'random.random'";
    fs::write(scratch.path("misfits.toml"), misfits).unwrap();
    let options = [RULES, ["--rules", "misfits.toml"]].concat();
    let recording = scratch.record(&options, &["python3", "probe/mishaps.py", "steady"]);
    assert_marks(&recording.profile(), &recording.stdout);
    for name in ["Gone.__next__", "random.random"] {
        assert!(recording.summary.contains(name), "{}", recording.summary);
    }
}

#[test]
fn a_full_ring_counts_what_it_drops() {
    let scratch = Scratch::default();
    let recording = scratch.record(&RULES, &["python3", "probe/mishaps.py", "flood"]);
    let profile = recording.profile();
    let (kept, lost) =
        (profile.marks.iter().map(|mark| u64::from(mark.calls)).sum::<u64>(), profile.counter(LOST_MARKS));
    assert_eq!((recording.stdout.as_str(), kept + lost), ("50000\n", 50_002));
    assert!(kept > 10_000 && lost > 10_000, "{kept} kept, {lost} lost");
    let summed = profile.marks.iter().filter(|mark| mark.kind == MarkKind::Batch && mark.calls > 1);
    assert!(
        summed.map(|mark| mark.items).sum::<u64>() > 4 * 5000,
        "so many marks a second are stored as sums"
    );
}

#[test]
fn a_job_outlives_a_killed_recorder() {
    let scratch = Scratch::default();
    let mut record = scratch.feedscope(&["record", RULES[0], RULES[1], "--"]);
    let mut job = Job::ready(record.args(["python3", "probe/mishaps.py", "orphan"]));
    signal(recorder_of(job.child.0.id()).into(), Signal::SIGKILL);
    job.tell("");
    let (status, output) = job.finish();
    assert_eq!((status.code(), output.as_str()), (Some(7), "50000\n"));
}

#[test]
fn a_call_that_a_process_dies_in_is_a_failure() {
    let scratch = Scratch::default();
    let recording = scratch.record(&RULES, &["python3", "probe/mishaps.py", "killed"]);
    assert_marks(&recording.profile(), &recording.stdout);
}

#[test]
fn no_other_user_could_make_its_directory_and_its_absence_is_harmless() {
    for (user, home) in [
        (User::Current, None),
        (User::Unprivileged, Some("/nonexistent")),
        (User::Unprivileged, Some("/tmp")),
    ] {
        let scratch = Scratch::new(user);
        let mut record = scratch.feedscope(&["record", "-o", "run", RULES[0], RULES[1], "--", "sh", "-c"]);
        if let Some(home) = home {
            record.env("HOME", home).env_remove("XDG_RUNTIME_DIR").env_remove("XDG_CACHE_HOME");
        }
        let output = text(&succeed(record.arg("echo $PYTHONPATH; python3 probe/mishaps.py steady")).stdout);
        assert_marks(&scratch.recording("run").profile(), &output);
        let variable = output.lines().next().unwrap();
        let directory = Path::new(variable.split(':').next().unwrap());
        assert!(!directory.exists() && directory.starts_with("/proc") >= home.is_some(), "{variable}");
        for above in directory.ancestors().filter_map(|path| path.metadata().ok()) {
            assert_eq!(above.mode() & 0o022, 0, "{variable}");
        }
        let later = succeed(scratch.command(&["python3", "-c", "pass"]).env("PYTHONPATH", variable));
        assert_eq!(text(&later.stderr), "");
    }
}

#[test]
fn the_package_has_it_for_the_time_of_a_block() {
    let scratch = installed();
    let output = succeed(&mut python(&scratch, &["python3", "probe/mishaps.py", "block"]));
    assert_marks(&scratch.recording("second").profile(), &text(&output.stdout));
    assert_marks(&scratch.recording("first").profile(), r#"expect {"marks": "Standin <4>", "settings": {}}"#);
}
