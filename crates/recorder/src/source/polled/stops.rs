//! Asks threads to stop, reads those that have, and lets them go.

use std::time::Duration;

use feedscope_sampler::ptrace::{Outcome, Stopped, Tracer};
use feedscope_unwind::Registers;
use log::{debug, info};
use rustc_hash::FxHashMap;

use super::thread::{Round, Watched};
use crate::item::{Capture, Kernel, What};
use crate::python::Reading;
use crate::reader::pause;
use crate::shared::Shared;

/// After this many refusals in a row a thread is read without a stop. A single one may be another profiler's stop.
const REFUSALS: u32 = 3;
/// How long before our waking a thread that we displaced may have left the CPU.
const SWITCH: u64 = 100_000;

/// A thread that has been asked to stop.
pub struct Asked {
    pub tid: u32,
    time: u64,
    /// The rounds that have found it on a CPU. A long system call runs to its end before the stop.
    pub looks: u64,
    /// When we woke, if it counts only in case that is what took the CPU from it.
    displaced_at: Option<u64>,
}

pub struct Stops {
    /// `None` for the timer.
    tracer: Option<Tracer>,
    /// By pid: only one thread of a process is held at a time.
    pub asked: FxHashMap<u32, Asked>,
    /// Whether the kernel may have anything to report.
    holds_any: bool,
}

impl Stops {
    pub fn new(stops: bool) -> Self {
        let tracer = || Tracer::new().inspect_err(|errno| info!("no thread can be stopped: {errno}")).ok();
        Self { tracer: stops.then(tracer).flatten(), asked: FxHashMap::default(), holds_any: false }
    }

    /// Samples `thread`, at once if it cannot be stopped. Returns whether it has been asked to stop instead.
    pub fn sample(&mut self, thread: &mut Watched, displaced_at: Option<u64>, round: &mut Round) -> bool {
        if let Some(tracer) = &self.tracer {
            if self.asked.contains_key(&thread.pid) || thread.clocks.ran < thread.young_until {
                return false;
            }
            let time = round.shared.host.now();
            if !thread.status.is_traced && tracer.interrupt(thread.pid, thread.tid).is_ok() {
                self.asked.insert(thread.pid, Asked { tid: thread.tid, time, looks: 1, displaced_at });
                (thread.refusals, self.holds_any) = (0, true);
                return true;
            }
            thread.refusals = thread.refusals.saturating_add(1);
            match thread.refusals {
                ..REFUSALS => return false,
                REFUSALS => debug!("thread {} cannot be stopped, so it is read while it runs", thread.tid),
                _ => {}
            }
        }
        thread.peek(round);
        false
    }

    /// Lets a thread of `pid` go.
    ///
    /// Unbuffered Python ignores a short count when it prints, and would lose the rest. All other writers that
    /// we know go on by themselves, and for them a wrong count, should we be killed, would be the greater harm.
    pub fn release(&mut self, stopped: Stopped, pid: u32, asked: Asked, shared: &Shared) {
        let would_lose_text = matches!(stopped.cut_write(), Some(1 | 2)) && {
            let command = shared.host.command_line(pid);
            (shared.interpreters.has(pid) || is_named_python(&command))
                && is_unbuffered(&command, &shared.host.environment(pid))
        };
        if would_lose_text && self.tracer.as_mut().is_some_and(|tracer| tracer.finish_write(stopped)) {
            self.asked.insert(pid, asked);
        }
    }

    pub fn holds_any(&self) -> bool {
        self.holds_any
    }

    /// Waits for at most `patience` for a stop. Gives its pid too if it is one that was asked for.
    pub fn next(&mut self, patience: u64) -> Option<(Stopped, Option<(u32, Asked)>)> {
        let tracer = self.tracer.as_mut().filter(|_| self.holds_any)?;
        match tracer.next(Duration::from_nanos(patience)) {
            Outcome::Stopped(stopped) => {
                let asked = self.asked.extract_if(|pid, it| [*pid, it.tid].contains(&stopped.tid)).next();
                let tid = stopped.tid;
                return Some((stopped, asked.filter(|(_, it)| it.tid == tid)));
            }
            Outcome::Gone(tid) => self.asked.retain(|_, asked| asked.tid != tid),
            Outcome::Pending => {}
            Outcome::NoneLeft => {
                self.holds_any = false;
                self.asked.clear();
            }
        }
        None
    }
}

/// Stops begin before a process's interpreter has been found. Until then only the program's name tells.
fn is_named_python(command: &[String]) -> bool {
    command.first().and_then(|path| path.rsplit('/').next()).is_some_and(|name| name.starts_with("python"))
}

/// Whether a Python that was started thus has no buffer on its standard streams.
fn is_unbuffered(command: &[String], environment: &[(String, String)]) -> bool {
    let mut words = command.iter().skip(1);
    while let Some(letters) = words.next().and_then(|word| word.strip_prefix('-')) {
        // These four take a value, which is the rest of the word or else the next one.
        let (flags, rest) = letters.split_at(letters.find(['c', 'm', 'W', 'X']).unwrap_or(letters.len()));
        match rest {
            _ if flags.contains('u') => return true,
            "W" | "X" => _ = words.next(),
            _ if rest.starts_with(['c', 'm']) => break,
            _ => {}
        }
    }
    environment.iter().any(|(name, value)| name == "PYTHONUNBUFFERED" && !["", "0"].contains(&value.as_str()))
}

/// Reads a thread that stands still.
pub fn read(stopped: &Stopped, asked: &Asked, thread: &mut Watched, round: &mut Round) {
    let (shared, now) = (round.shared, round.shared.host.now());
    let queued = thread.stopped(asked.time, now);
    // One that was waiting for the CPU already stands where the scheduler likes to switch, which is no fair sample.
    let is_fair = asked.displaced_at.is_none_or(|woke| queued <= now - woke + SWITCH);
    let Some(registers) = stopped.registers().as_ref().map(Registers::from_perf).filter(|_| is_fair) else {
        return;
    };
    let mut capture = Box::new(Capture {
        time: now,
        counter: None,
        weight: 0,
        registers: Some(registers),
        stack: Vec::new(),
        stack_cut: true,
        kernel: if stopped.is_in_call() { Kernel::Hidden } else { Kernel::Frames(Vec::new()) },
        python: Reading::Unknown,
    });
    pause::complete_stack(shared, thread.tid, &mut capture);
    capture.python =
        shared.interpreters.read_sampled(thread.pid, thread.tid, (registers.sp(), &capture.stack));
    thread.released(shared.host.now() - now);
    capture.weight = thread.weigh(round, asked.looks, &capture.python);
    round.items.extend((capture.weight > 0).then(|| thread.item(now, What::Sample(capture))));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_programs_own_name_means_python() {
        for (command, expected) in [
            ("python -u train.py", true),
            ("/opt/env/bin/python3.13t /opt/env/bin/torchrun", true),
            ("/opt/python3/bin/ffmpeg", false),
            ("sort -u python.txt", false),
            ("", false),
        ] {
            let words: Vec<_> = command.split_whitespace().map(str::to_owned).collect();
            assert_eq!(is_named_python(&words), expected, "{command}");
        }
    }

    #[test]
    fn only_the_interpreters_own_option_or_variable_means_unbuffered() {
        for (command, variable, expected) in [
            ("python -u train.py", "", true),
            ("python -X utf8 -Wdefault -Bum pkg", "", true),
            ("python train.py", "1", true),
            ("python train.py -u", "0", false),
            ("python -Xutf8 -mrun -u", "", false),
        ] {
            let words: Vec<_> = command.split(' ').map(str::to_owned).collect();
            let environment = [("PYTHONUNBUFFERED".to_owned(), variable.to_owned())];
            assert_eq!(is_unbuffered(&words, &environment), expected, "{command}");
        }
    }
}
