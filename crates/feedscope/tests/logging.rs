//! `-v` and `FEEDSCOPE_LOG`, on a real job.

use std::path::Path;
use std::process::Command;

/// Has the symbols of a Python from before 3.7.
const OLD_PYTHON: &str =
    "#include <unistd.h>\nint Py_GetVersion, PyCode_Type;\nint main() { return usleep(500000); }";

/// Maps code from a file that is no ELF file, and whose name would clear a terminal.
const JOB: &str = r#"
import mmap, subprocess
with open("junk\x1b[2J", "w+b") as file:
    file.truncate(4096)
    code = mmap.mmap(file.fileno(), 4096, prot=mmap.PROT_READ | mmap.PROT_EXEC)
    subprocess.run(["./old-python"], check=True)
"#;

/// Runs feedscope in `dir`, and returns whether it succeeded and its standard error.
fn feedscope(dir: &Path, variable: &str, arguments: &[&str]) -> (bool, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_feedscope"));
    let output = command.current_dir(dir).env("FEEDSCOPE_LOG", variable).args(arguments).output().unwrap();
    (output.status.success(), String::from_utf8(output.stderr).unwrap())
}

#[test]
fn the_log_tells_the_source_each_interpreter_and_each_unreadable_file() {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("old.c"), OLD_PYTHON).unwrap();
    let compiled =
        Command::new("cc").current_dir(&dir).args(["-rdynamic", "old.c", "-o", "old-python"]).status();
    assert!(compiled.unwrap().success());
    let (succeeded, text) = feedscope(dir.path(), "", &["record", "-v", "--", "python3", "-c", JOB]);
    assert!(succeeded && !text.contains('\x1b'), "{text}");
    let logged = |parts: &[&str]| {
        text.lines()
            .any(|line| line.starts_with("feedscope [") && parts.iter().all(|part| line.contains(part)))
    };
    assert!(logged(&["found Python 3."]) && logged(&["rejected an interpreter", "old-python"]), "{text}");
    let by_perf = logged(&["source: perf"]) && logged(&["rings:", "KiB"]);
    assert!(by_perf || logged(&["source: ", "because"]), "{text}");
    assert!(logged(&["junk", "could not be read: "]), "{text}");
    assert!(!logged(&["no interpreter in"]), "that is for -vv: {text}");
}

#[test]
fn the_variable_sets_the_level_and_a_flag_after_the_command_is_the_jobs() {
    let dir = tempfile::tempdir().unwrap();
    for (variable, logs) in [("", false), ("off", false), ("info", true)] {
        let (succeeded, text) = feedscope(dir.path(), variable, &["record", "true", "-v"]);
        assert!(succeeded && text.contains("] source: ") == logs, "{variable:?}: {text}");
    }
    let (succeeded, text) = feedscope(dir.path(), "loud", &["record", "true"]);
    assert!(!succeeded && text.contains("FEEDSCOPE_LOG is \"loud\": set it to info"), "{text}");
}
