//! The process that the user started: it stands in for the job toward the shell.

use std::io::Write;
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitCode, ExitStatus};
use std::time::{Duration, Instant};

use feedscope_sampler::process::{self, Reaped};
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, getpgid, getpgrp};

use super::link::{Link, Note, Request};
use super::signals::{self, ENDING, PASSED_ON, Signals, Witness};
use super::status_line::StatusLine;

const REFRESH: Duration = Duration::from_secs(1);

struct Front {
    recorder: u32,
    /// `None` once the recorder has closed it.
    link: Option<Link<Request, Note>>,
    witness: Witness,
    line: StatusLine,
    /// The job, while it runs.
    job: Option<u32>,
    job_status: Option<ExitStatus>,
    recorder_status: Option<ExitStatus>,
    /// A signal that came before the job was known.
    early: Option<Signal>,
}

/// Serves the user until the recorder and the job have both ended.
pub fn run(recorder: u32, link: Link<Request, Note>, signals: &Signals, witness: Witness) -> ExitCode {
    let line = StatusLine::default();
    let mut front = Front {
        recorder,
        link: Some(link),
        witness,
        line,
        job: None,
        job_status: None,
        recorder_status: None,
        early: None,
    };
    let mut refresh = Instant::now() + REFRESH;
    while front.link.is_some() || front.recorder_status.is_none() || front.job.is_some() {
        let woken = signals
            .wait(front.link.as_ref().map(AsFd::as_fd), refresh.saturating_duration_since(Instant::now()));
        if woken.readable {
            front.receive();
        }
        woken.signals.into_iter().for_each(|signal| front.signal(signal));
        // Only after the link has closed is it known whether an orphan is the job.
        if front.link.is_none() {
            front.reap();
        }
        if Instant::now() >= refresh {
            refresh = Instant::now() + REFRESH;
            if front.line.is_possible() {
                front.request(&Request::Status);
            }
        }
    }
    front.line.hide();
    let status = front.job_status.or(front.recorder_status).unwrap_or_default();
    if let Some(signal) = status.signal() {
        process::die_of(signal);
    }
    ExitCode::from(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8)
}

impl Front {
    fn request(&self, request: &Request) {
        self.link.iter().for_each(|link| link.send(request));
    }

    fn say(&mut self, text: &str) {
        self.line.hide();
        let _ = writeln!(std::io::stderr(), "{}", text.trim_end());
    }

    fn receive(&mut self) {
        match self.link.as_ref().and_then(Link::receive) {
            Some(Note::Started(pid)) => {
                self.job = Some(pid);
                let _ = self.early.take().map(|signal| kill(Pid::from_raw(pid as i32), signal));
            }
            Some(Note::Ended(status)) => {
                (self.job, self.job_status) = (None, Some(ExitStatus::from_raw(status)))
            }
            Some(Note::Status(text)) => self.line.show(&text),
            Some(Note::Say(text)) => self.say(&text),
            None => self.link = None,
        }
    }

    fn signal(&mut self, signal: Signal) {
        if !ENDING.contains(&signal) && !PASSED_ON.contains(&signal) {
            return;
        }
        let to_the_group = self.witness.saw(signal);
        match self.job.map(|pid| Pid::from_raw(pid as i32)) {
            Some(job) if to_the_group && getpgid(Some(job)) == Ok(getpgrp()) => {}
            Some(job) => _ = kill(job, signal),
            None if ENDING.contains(&signal) => {
                self.early = Some(signal);
                self.request(&Request::Stop);
            }
            None => {}
        }
        if signal == Signal::SIGTSTP {
            self.line.hide();
            signals::suspend();
        }
    }

    fn reap(&mut self) {
        loop {
            match process::reap() {
                Reaped::Child(pid, status) if pid == self.recorder => {
                    self.recorder_status = Some(status);
                    if status.code().is_none() {
                        self.say(&format!(
                            "feedscope: the recorder died ({status}); what it had written is kept."
                        ));
                    }
                }
                Reaped::Child(pid, status) if Some(pid) == self.job => {
                    (self.job, self.job_status) = (None, Some(status))
                }
                Reaped::Child(..) => {}
                Reaped::NoneYet | Reaped::NoneLeft => break,
            }
        }
        // The recorder may have died between collecting the job and telling us.
        if self.recorder_status.is_some()
            && self.job.is_some_and(|pid| kill(Pid::from_raw(pid as i32), None).is_err())
        {
            self.job = None;
        }
    }
}
