//! A job that the test starts itself, talks to, and attaches to.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{ChildStdout, Command, ExitStatus, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::{Recording, Running, Scratch, wait_until};

/// A running command with pipes on its standard input and output.
pub struct Job {
    /// The process.
    pub child: Running,
    output: BufReader<ChildStdout>,
}

impl Job {
    /// Starts `command`, and waits until it prints `ready`.
    #[track_caller]
    pub fn ready(command: &mut Command) -> Self {
        let mut child = Running(
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap(),
        );
        let mut output = BufReader::new(child.0.stdout.take().unwrap());
        let mut line = String::new();
        output.read_line(&mut line).unwrap();
        assert_eq!(line, "ready\n");
        Self { child, output }
    }

    /// Its pid, as an argument.
    pub fn pid(&self) -> String {
        self.child.0.id().to_string()
    }

    /// Sends it a line.
    pub fn tell(&mut self, line: &str) {
        writeln!(self.child.0.stdin.as_ref().unwrap(), "{line}").unwrap();
    }

    /// Waits for its end, and returns its status and the rest of its output.
    pub fn finish(mut self) -> (ExitStatus, String) {
        let mut rest = String::new();
        self.output.read_to_string(&mut rest).unwrap();
        (self.child.0.wait().unwrap(), rest)
    }

    /// Attaches with `record`, whose output must be `-o name`, then tells the job `line` and awaits both.
    #[track_caller]
    pub fn finish_under<'a>(
        mut self,
        scratch: &'a Scratch,
        record: &mut Command,
        name: &str,
        line: &str,
    ) -> Recording<'a> {
        let mut recorder =
            Running(record.args(["-o", name, "-p", &self.pid()]).stderr(Stdio::null()).spawn().unwrap());
        let recording = scratch.recording(name);
        // The system's figures are first read once all threads are covered.
        wait_until("the attach is done", || {
            assert!(recorder.0.try_wait().unwrap().is_none(), "the attach failed");
            feedscope_profile::recording::open(&recording.dir())
                .is_ok_and(|profile| profile.counter("own_cpu_ns") > 0)
        });
        self.tell(line);
        assert!(self.finish().0.success() && recorder.0.wait().unwrap().success());
        recording
    }
}

/// Sends `signal` to the process `pid`, or to the group `-pid`.
pub fn signal(pid: i64, signal: Signal) {
    kill(Pid::from_raw(pid as i32), signal).unwrap();
}

/// The recorder process below the `feedscope record` whose pid is `front`.
pub fn recorder_of(front: u32) -> u32 {
    let is_recorder =
        |&(pid, parent): &(u32, u32)| parent == front && feedscope_sampler::proc::threads(pid).len() > 1;
    let mut found = None;
    wait_until("the recorder runs", || {
        found = feedscope_sampler::proc::descendants(front).into_iter().find(is_recorder);
        found.is_some()
    });
    found.unwrap().0
}
