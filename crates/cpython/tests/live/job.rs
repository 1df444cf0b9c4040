//! Runs a script that stops at chosen places and says what its own stack is there.

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};

use feedscope_cpython::{Catalog, Discovery, Frame, Interpreter, discover};
use serde_json::{Value, json};

use crate::process::{Mapped, Remote};

/// The interpreters to test.
pub fn pythons() -> Vec<PathBuf> {
    let listed = std::env::var_os("FEEDSCOPE_PYTHONS");
    listed.map_or(vec!["python3".into()], |list| std::env::split_paths(&list).collect())
}

pub fn script(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/live/scripts").join(name)
}

/// A place where the script stands still.
pub struct Stop {
    pub pid: u32,
    pub tid: u32,
    /// What `stops.py` says: the version, the frames and the positions to expect.
    pub truth: Value,
}

pub struct Job {
    python: PathBuf,
    child: Child,
    lines: BufReader<ChildStdout>,
    stopped: bool,
}

impl Job {
    /// Starts the function `scenario` of `scenarios.py`.
    pub fn start(python: &Path, scenario: &str, env: &[(&str, &str)]) -> Self {
        let mut command = Command::new(python);
        command.arg("-B").arg(script("scenarios.py")).arg(scenario).envs(env.iter().copied());
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap());
        Self { python: python.into(), child, lines, stopped: false }
    }

    /// Lets the script run to its next stop, or to a successful end.
    pub fn advance(&mut self) -> Option<Stop> {
        if std::mem::replace(&mut self.stopped, true) {
            self.child.stdin.as_ref().unwrap().write_all(b".").unwrap();
        }
        let mut line = String::new();
        if self.lines.read_line(&mut line).unwrap() == 0 {
            assert!(self.child.wait().unwrap().success(), "the script failed on {:?}", self.python);
            return None;
        }
        let truth: Value = serde_json::from_str(&line).unwrap();
        let [pid, tid] = ["pid", "tid"].map(|key| truth[key].as_u64().unwrap() as u32);
        let state = || std::fs::read_to_string(format!("/proc/{pid}/task/{tid}/stat")).unwrap();
        while !state().contains(") S ") {
            std::thread::sleep(std::time::Duration::from_micros(200));
        }
        Some(Stop { pid, tid, truth })
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Stop {
    /// The one file of the process that holds an interpreter, and that interpreter.
    pub fn discover(&self) -> (Mapped, Interpreter) {
        let (memory, catalog) = (Remote::new(self.pid), Catalog::default());
        let mut found = Vec::new();
        for image in Mapped::all(self.pid) {
            match discover(&image, &memory, &catalog) {
                Discovery::Found(interpreter) => found.push((image, *interpreter)),
                Discovery::NotPython => {}
                other => panic!("{}: {other:?}", image.path),
            }
        }
        assert_eq!(found.len(), 1);
        found.remove(0)
    }

    /// Reads the stopped thread, and asserts that it is as the script says.
    #[track_caller]
    pub fn check(&self, interpreter: &mut Interpreter) -> Vec<Frame> {
        let version = interpreter.version();
        let frames = interpreter
            .read(&Remote::new(self.pid), self.tid)
            .unwrap_or_else(|error| panic!("{version}: {error}"));
        let truth = self.truth["frames"].as_array().unwrap();
        for (frame, truth) in frames.iter().zip(truth) {
            let class = frame.receiver.as_ref().map(|class| json!([class.module, class.name, class.bases]));
            let code = &frame.code;
            assert_eq!(
                &json!([code.name, code.file, code.first_line, frame.line, class, code.generator]),
                truth,
                "{version}"
            );
        }
        assert_eq!(frames.len(), truth.len(), "{version}");
        if let Some(positions) = self.truth.get("positions") {
            let calls = frames.iter().filter(|frame| {
                frame.code.name.ends_with("__call__") || frame.code.name.ends_with("forward")
            });
            assert_eq!(
                &json!(calls.map(|frame| frame.position).collect::<Vec<_>>()),
                positions,
                "{version}: {truth:?}"
            );
        }
        frames
    }
}

/// Checks every stop of `scenario` on every interpreter, with one cache for the whole run.
pub fn check_all(
    scenario: &str,
    env: &[(&str, &str)],
    mut more: impl FnMut(&Stop, &mut Interpreter, &[Frame]),
) {
    for python in pythons() {
        let mut job = Job::start(&python, scenario, env);
        let mut next = job.advance();
        let (_, mut interpreter) = next.as_ref().expect("a stop").discover();
        while let Some(stop) = next {
            let frames = stop.check(&mut interpreter);
            // Long enough for outer frames to count as settled, so that the next stop must unsettle them.
            (0..9).for_each(|_| assert_eq!(stop.check(&mut interpreter), frames));
            more(&stop, &mut interpreter, &frames);
            next = job.advance();
        }
    }
}
