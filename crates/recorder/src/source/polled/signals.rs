//! Takes the samples that the job's threads make of themselves, and finds the threads that make none.

use std::sync::Arc;

use feedscope_sampler::signal::{Library, Note, Python, SIGNAL_BIT, STANDBY_PERIOD, Sample};
use feedscope_unwind::Registers;
use rustc_hash::{FxHashMap, FxHashSet};

use super::thread::{Round, Watched};
use super::tree::Tree;
use crate::MS;
use crate::item::{Capture, Item, Kernel, What};
use crate::python::Reading;

/// A sample comes up to this long after it is due: a few ticks of the slowest kernels.
const TICKS: u64 = 30 * MS;
/// A thread that has a timer may be in a system call for this long before the timer source stands in for it.
const LONGEST_CALL: u64 = 1000 * MS;
/// For how long all of a function's slots are copied once a loop has been looked for in it.
const SEARCH_FOR: u64 = 500 * MS;
const TIDY_EVERY: u64 = 2000 * MS;
/// How many programs and reasons are named.
const MOST_WARNINGS: usize = 8;

pub struct Signals {
    library: Arc<Library>,
    /// The samples of this round.
    taken: Vec<Sample>,
    /// The program that each process ran at its last sample.
    programs: FxHashMap<u32, u64>,
    /// Until when each code object is searched.
    searched: FxHashMap<u64, u64>,
    unfinished: Vec<u64>,
    tidy_due: u64,
    warnings: FxHashSet<String>,
}

impl Signals {
    pub fn new(library: Arc<Library>) -> Self {
        let (taken, programs, searched, unfinished, warnings) = Default::default();
        Self { library, taken, programs, searched, unfinished, tidy_due: 0, warnings }
    }

    /// Takes the finished samples, and books them to their threads.
    pub fn take(&mut self, tree: &mut Tree, round: &mut Round) {
        let mut samples = self.library.shared.take_samples();
        samples.sort_by_key(|sample| sample.time);
        for mut sample in samples {
            if tree.thread(sample.pid, sample.tid).is_none() {
                tree.ask(sample.pid, round);
                tree.ask(sample.tid, round);
            }
            if let Some(thread) = tree.thread(sample.pid, sample.tid) {
                sample.weight = thread.signalled(&sample, round);
            }
            // Nothing is known of a process that came and went between two rounds.
            if tree.processes.contains_key(&sample.pid) {
                self.taken.push(sample);
            }
        }
    }

    /// Whether the timer must sample `thread`, because it runs without sampling itself. Names each such program.
    pub fn misses(&mut self, thread: &mut Watched, period: u64, round: &mut Round) -> bool {
        let patience = period.max(STANDBY_PERIOD) + TICKS;
        if thread.is_timed || thread.silence() <= patience {
            return thread.is_timed;
        }
        let of_process = self.library.shared.note(thread.pid);
        let has_left = matches!(of_process, Some(Note::OwnHandler | Note::Sandboxed));
        let why = match if has_left { of_process } else { self.library.shared.note(thread.tid) } {
            Some(Note::OwnHandler) => "it uses SIGURG itself, as Go code does",
            Some(Note::Sandboxed) => "it runs in a sandbox of its own",
            Some(Note::NoTimer) => "it was refused a timer or memory; see `ulimit -i` and `ulimit -v`",
            _ if thread.status.blocked_signals & SIGNAL_BIT != 0 => "it blocks SIGURG",
            Some(Note::Sampled) if thread.silence() <= patience + LONGEST_CALL => return false,
            Some(Note::Sampled) => "it ran for over a second without taking a signal",
            None if of_process.is_some() => "it was not started by pthread_create",
            None => {
                "the library that samples by signals is not in it: it, or a program that started it, is linked \
                 statically or has changed its user or root directory"
            }
        };
        let program = round.shared.host.process(thread.pid).map(|stat| stat.name).unwrap_or_default();
        let warning =
            format!("A thread of {program:?} has no native stacks, because {why}. A timer samples it.");
        if self.warnings.len() < MOST_WARNINGS && self.warnings.insert(warning.clone()) {
            round.items.push(thread.item(round.now, What::Warning(warning)));
        }
        thread.is_timed = true;
        true
    }

    /// Adds the round's samples to its items: after the births of their threads, and before their ends.
    pub fn tell(&mut self, tree: &mut Tree, round: &mut Round) {
        let mut ends: Vec<_> = round.items.extract_if(.., |item| matches!(item.what, What::Exit)).collect();
        for sample in std::mem::take(&mut self.taken) {
            let (pid, tid, time) = (sample.pid, sample.tid, round.now);
            let item = |what| Item { time, pid, tid, what };
            let is_same_program = self.programs.insert(pid, sample.program) == Some(sample.program);
            let exec =
                round.items.iter().position(|item| item.pid == pid && matches!(item.what, What::Exec { .. }));
            // Until a round has found an exec, the interpreter that we know is the old program's.
            let mut capture = self.capture(&sample, is_same_program && exec.is_none(), round);
            capture.time = capture.time.min(round.shared.host.now());
            match tree.thread(pid, tid) {
                Some(thread) => thread.note_core_wait(round, capture.time, &capture.python),
                None if ends.iter().any(|end| end.tid == tid) => {}
                // It came and went between two rounds.
                None => {
                    let birth = What::Fork { pid, tid, shares_clock: false };
                    round.items.push(Item { time, pid, tid: pid, what: birth });
                    ends.push(item(What::Exit));
                }
            }
            if sample.creator != 0 {
                round.items.push(item(What::CreatedBy(sample.creator)));
            }
            let place = exec.filter(|_| is_same_program).unwrap_or(round.items.len());
            round.items.insert(place, item(What::Sample(capture)));
        }
        round.items.append(&mut ends);
        if let lost @ 1.. = self.library.shared.take_lost() {
            round.items.push(Item { time: round.now, pid: 0, tid: 0, what: What::Lost(lost) });
        }
        if round.now >= self.tidy_due {
            self.tidy_due = round.now + TIDY_EVERY;
            self.programs.retain(|pid, _| tree.processes.contains_key(pid));
            self.searched.retain(|_, until| round.now < *until);
            self.library.shared.free_abandoned(&mut self.unfinished, |tid| round.shared.host.is_alive(tid));
        }
    }

    fn capture(&mut self, sample: &Sample, is_known: bool, round: &Round) -> Box<Capture> {
        let shared = round.shared;
        let pieces: Vec<_> = sample.pieces().collect();
        let python = match sample.python {
            Python::NoPlan => {
                let plan = shared.interpreters.copy_plan(sample.pid).filter(|_| is_known);
                plan.inspect(|plan| self.library.shared.offer_plan(sample.program, plan));
                Reading::Unknown
            }
            Python::NoFrames => Reading::NoFrames,
            Python::NoRoom => Reading::Failed("too-deep"),
            Python::Copied(state) => {
                let (reading, needs) =
                    shared.interpreters.read_copy(sample.pid, sample.tid, state, &pieces, round.now);
                for need in needs {
                    if need.is_searched {
                        self.searched.insert(need.code, sample.time.saturating_add(SEARCH_FOR));
                    }
                    let all = !need.lasts
                        || self.searched.get(&need.code).is_some_and(|&until| sample.time < until);
                    self.library.shared.know_code(need.code, need.globals, need.slots, all);
                }
                reading
            }
        };
        Box::new(Capture {
            time: sample.time,
            counter: None,
            weight: sample.weight,
            registers: Some(Registers::from_perf(&sample.registers)),
            stack: pieces.first().map_or(Vec::new(), |(_, stack)| stack.to_vec()),
            stack_cut: false,
            kernel: if sample.in_kernel { Kernel::Hidden } else { Kernel::Frames(Vec::new()) },
            python,
        })
    }
}
