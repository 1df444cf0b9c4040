//! Every offset equals what a C compiler makes of the interpreter's own headers.

use std::path::Path;
use std::process::Command;

use feedscope_replay::skip;
use serde_json::{Map, Value};

use crate::job::{Job, pythons, script};

fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

#[test]
fn offsets_equal_the_headers() {
    let dir = tempfile::tempdir().unwrap();
    let program = dir.path().join("offsets");
    let mut without = Vec::new();
    for python in pythons() {
        let include = output(
            Command::new(&python).args(["-c", "import sysconfig; print(sysconfig.get_path('include'))"]),
        );
        // Distributions ship the headers in a package of their own.
        if !Path::new(&include).join("Python.h").exists() {
            without.push(python);
            continue;
        }
        let folders = ["", "/internal", "/internal/mimalloc"].map(|folder| format!("-I{include}{folder}"));
        output(
            Command::new("gcc")
                .arg("-DNDEBUG")
                .args(folders)
                .arg(script("offsets.c"))
                .arg("-o")
                .arg(&program),
        );
        let truth: Map<String, Value> = serde_json::from_str(&output(&mut Command::new(&program))).unwrap();
        let mut job = Job::start(&python, "native_calls", &[]);
        let (_, interpreter) = job.advance().unwrap().discover();
        let Ok(Value::Object(mut ours)) = serde_json::to_value(interpreter.layout()) else {
            panic!("no table")
        };
        ours.retain(|_, value| value.is_number());
        assert!(
            truth.iter().all(|(name, offset)| ours.get(name) == Some(offset)) && ours.len() == truth.len(),
            "{python:?}: {ours:?} against {truth:?}"
        );
    }
    if !without.is_empty() {
        skip(&format!("the headers of {without:?}, which python3-dev has"));
    }
}
