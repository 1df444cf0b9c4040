//! Who ran: recordings, their processes and their threads.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::{ProcessId, RunId};

/// Where a recording's samples came from.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Source {
    /// perf events: native and Python frames.
    #[default]
    Perf,
    /// A timer that reads running threads: Python frames only.
    Timer,
    /// Another tool's file, in the named format.
    Import(String),
    /// Threads stopped with ptrace: native and Python frames.
    Ptrace,
    /// Threads that copied their own stacks in a signal handler: native and Python frames.
    Signal,
}

/// One recording.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Run {
    /// Where the samples came from; the last source, if another took over.
    pub source: Source,
    /// The machine's name.
    pub host: String,
    /// The job's command line, or the imported file's name.
    pub command: Vec<String>,
    /// Samples per second of CPU time, or zero.
    pub frequency: u32,
    /// When sampling began.
    pub start: u64,
    /// When sampling ended, or the last flush if it never did.
    pub end: u64,
    /// Whether the recorder closed the recording itself.
    pub finished: bool,
    /// Facts about the machine and the run, by [`keys::fact`](crate::keys::fact).
    pub facts: BTreeMap<String, String>,
    /// Totals, by [`keys::counter`](crate::keys::counter).
    pub counters: BTreeMap<String, u64>,
    /// The nanoseconds that the counters cover, if only a window of the run was read. It is not stored.
    pub counted: Option<u64>,
    /// What the user should know before trusting this recording, as whole sentences.
    pub warnings: Vec<String>,
}

impl Run {
    /// Whether long waits were timed as they happened, and not polled.
    pub fn has_exact_waits(&self) -> bool {
        self.facts.contains_key(crate::keys::fact::EXACT_WAITS)
    }

    /// Whether a part of it is missing, because it was never closed or a thread of the recorder crashed.
    pub fn is_broken(&self) -> bool {
        !self.finished || self.counters.contains_key(crate::keys::counter::CRASHED)
    }

    /// The times of which nothing could be stored, in order.
    pub fn gaps(&self) -> Vec<Range<u64>> {
        let time = |text: &str| Some(self.start.saturating_add(text.parse().ok()?));
        let listed = self.facts.get(crate::keys::fact::GAPS).into_iter().flat_map(|list| list.split(' '));
        listed
            .filter_map(|gap| gap.split_once('-').and_then(|(from, to)| Some(time(from)?..time(to)?)))
            .collect()
    }

    /// Adds a gap after all others. It joins the last if it touches that, or if there are very many.
    pub fn add_gap(&mut self, gap: Range<u64>) {
        const MOST: usize = 64;
        let mut gaps = self.gaps();
        let is_full = gaps.len() >= MOST;
        match gaps.last_mut().filter(|last| is_full || last.end >= gap.start) {
            Some(last) => last.end = gap.end,
            None => gaps.push(gap),
        }
        let since_start = |time: u64| time.saturating_sub(self.start);
        let texts: Vec<_> =
            gaps.iter().map(|gap| format!("{}-{}", since_start(gap.start), since_start(gap.end))).collect();
        self.facts.insert(crate::keys::fact::GAPS.to_owned(), texts.join(" "));
    }

    /// The samples a second at its end.
    pub fn lowest_frequency(&self) -> u32 {
        let lowest = self.facts.get(crate::keys::fact::LOWEST_FREQUENCY).and_then(|it| it.parse().ok());
        lowest.unwrap_or(self.frequency)
    }

    /// Adds `warning`, without any secret in it, unless it is there already.
    pub fn warn(&mut self, warning: impl Into<String>) {
        let mut warning = warning.into();
        crate::secrets::hide_in(&mut warning);
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    /// Adds `amount` to a counter.
    pub fn count(&mut self, key: &str, amount: u64) {
        let total = self.counters.entry(key.to_owned()).or_default();
        *total = total.saturating_add(amount);
    }
}

/// One process, from fork to exit. An exec keeps the entry and changes its command.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Process {
    /// The recording that saw it.
    pub run: RunId,
    /// Its pid as the recorder saw it.
    pub pid: u32,
    /// The process that forked it, if that was recorded too.
    pub parent: Option<ProcessId>,
    /// Its command line.
    pub command: Vec<String>,
    /// When it was forked; `None` if it was there before sampling began.
    pub start: Option<u64>,
    /// When it exited; `None` if it outlived the recording.
    pub end: Option<u64>,
    /// Facts about it, by [`keys::process`](crate::keys::process).
    pub facts: BTreeMap<String, String>,
}

/// One thread.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Thread {
    /// Its process.
    pub process: ProcessId,
    /// Its id as the recorder saw it. The main thread's equals the pid.
    pub tid: u32,
    /// Its latest name. Names are inherited, so they say little about roles.
    pub name: String,
    /// The thread that created it, if that was recorded too.
    pub creator: Option<crate::ThreadId>,
    /// When it was created; `None` if it was there before sampling began.
    pub start: Option<u64>,
    /// When it exited; `None` if it outlived the recording.
    pub end: Option<u64>,
}
