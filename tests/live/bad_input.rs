//! What can be known before the job starts is said before it starts.

use std::fs;
use std::os::unix::fs::{PermissionsExt, lchown, symlink};

use crate::support::{Job, Scratch, User, fail, is_root, text};

/// Runs `record` with `options` on a job that would leave a mark, and expects one line that has `wanted`.
#[track_caller]
fn assert_refused(scratch: &Scratch, options: &[&str], wanted: &str) {
    let message = fail(scratch.feedscope(&["record"]).args(options).args(["--", "touch", "started"]));
    assert!(message.contains(wanted) && !scratch.path("started").exists(), "{message}");
    assert!(!scratch.path("feedscope-1").exists());
}

#[test]
fn a_missing_command_or_process_gets_one_line() {
    let scratch = Scratch::new(User::Unprivileged);
    let cases: [(&[&str], _, _); 4] = [
        (&[], 1, "nothing to profile"),
        (&["--", "pyhton"], 127, "no such command"),
        (&["--", "./truth.py"], 126, "not executable"),
        (&["-p", "2000000000"], 1, "no running process"),
    ];
    for (args, code, wanted) in cases {
        let output = scratch.feedscope(&["record"]).args(args).output().unwrap();
        let message = text(&output.stderr);
        assert_eq!((output.status.code(), message.lines().count()), (Some(code), 1), "{message}");
        assert!(message.contains(wanted) && !scratch.path("feedscope-1").exists(), "{message}");
    }
}

#[test]
fn bad_options_name_the_fix() {
    let scratch = Scratch::default();
    assert_refused(&scratch, &["-e", "cycels"], "did you mean cycles");
    assert_refused(&scratch, &["-F", "0"], "1..=5000");
    assert_refused(&scratch, &["-d", "soon"], "number of seconds");
    assert_refused(&scratch, &["-d", "0"], "longer");
    assert!(
        fail(&mut scratch.feedscope(&["record", "--delay", "60", "--", "false"]))
            .contains("ended during --delay")
    );
}

#[test]
fn an_unwritable_or_occupied_directory_is_refused_and_left_alone() {
    let scratch = Scratch::new(User::Unprivileged);
    assert_refused(&scratch, &["-o", "/proc/run"], "cannot write a recording to /proc/run");
    assert_refused(&scratch, &["-o", "record"], "not empty");
    assert_refused(&scratch, &["-o", "truth.py"], "not a directory");
    let first = scratch.record(&[], &["true"]);
    assert_refused(&scratch, &["-o", &first.name], "--overwrite");
    fail(&mut scratch.feedscope(&["record", "-o", &first.name, "--overwrite", "--", "pyhton"]));
    assert_eq!(first.profile().runs.values().next().unwrap().command, ["true"]);
    scratch.feedscope(&["record", "-o", &first.name, "--overwrite", "--", "false"]).output().unwrap();
    assert_eq!(first.profile().runs.values().next().unwrap().command, ["false"]);
}

#[test]
fn a_run_without_samples_says_so() {
    let scratch = Scratch::default();
    for job in [&["true"][..], &["sleep", "1"]] {
        let summary = scratch.record(&["-F", "19"], job).summary;
        assert!(summary.contains("no samples") && summary.lines().count() == 1, "{summary}");
    }
}

#[test]
fn recordings_are_private() {
    let scratch = Scratch::default();
    let dir = scratch.record(&[], &["python3", "record/steps.py", "0.3"]).dir();
    let files: Vec<_> = fs::read_dir(&dir).unwrap().map(|entry| entry.unwrap().path()).chain([dir]).collect();
    assert_eq!(files.len(), 4);
    assert!(files.iter().all(|path| path.metadata().unwrap().permissions().mode() & 0o077 == 0));
}

#[test]
fn root_follows_no_link_that_another_user_planted() {
    need!(is_root().then_some(()), "root");
    let scratch = Scratch::default();
    fs::create_dir(scratch.path("precious")).unwrap();
    symlink("precious", scratch.path("planted")).unwrap();
    lchown(scratch.path("planted"), Some(65534), None).unwrap();
    assert_refused(&scratch, &["-o", "planted"], "another user");
    assert_refused(&scratch, &["-o", "planted/below"], "another user");
    assert_eq!(fs::read_dir(scratch.path("precious")).unwrap().count(), 0);

    fs::write(scratch.path("precious/file"), "kept").unwrap();
    let job = "ln -s ../precious/file recording-0/flame.svg; python3 record/steps.py 0.3";
    assert!(
        scratch.record(&[], &["sh", "-c", job]).dir().join("flame.svg").symlink_metadata().unwrap().is_file()
    );
    assert_eq!(fs::read_to_string(scratch.path("precious/file")).unwrap(), "kept");
}

#[test]
fn an_undumpable_process_names_its_barrier() {
    let scratch = Scratch::new(User::Unprivileged);
    let program = "import ctypes; ctypes.CDLL(None).prctl(4, 0); print('ready', flush=True); input()";
    let hidden = Job::ready(&mut scratch.command(&["python3", "-c", program]));
    assert!(fail(&mut scratch.feedscope(&["record", "-p", &hidden.pid()])).contains("not dumpable"));
}

#[test]
fn so_does_the_process_of_another_user() {
    need!(is_root().then_some(()), "root, to own a process that another user cannot read");
    let scratch = Scratch::new(User::Unprivileged);
    let message = fail(&mut scratch.feedscope(&["record", "-p", &std::process::id().to_string()]));
    assert!(message.contains("another user") && message.contains("sudo"), "{message}");
}
