//! The profile that a reader fills in.

use std::path::Path;

use feedscope_profile::{
    Builder, Event, EventId, EventKind, Frame, FrameId, FrameKind, Function, Id, Library, LibraryId, Process,
    ProcessId, Profile, Run, RunId, Sample, Source, StackId, Thread, ThreadId, Unit, WalkEnd, keys,
};
use rustc_hash::FxHashMap;

use crate::error::{Problem, Result};
use crate::format::Format;
use crate::limit;

/// A file can have another unknown kind of record in every row.
const MAX_WARNINGS: usize = 20;

pub(crate) struct Draft {
    pub builder: Builder,
    run: RunId,
    processes: FxHashMap<u32, ProcessId>,
    threads: FxHashMap<(u32, u32), ThreadId>,
    /// The sum of each event's weights.
    totals: Vec<u64>,
}

impl Draft {
    pub fn new(format: Format, path: &Path) -> Self {
        let mut builder = Builder::default();
        let mut run = Run {
            source: Source::Import(format.name().into()),
            command: vec![path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into_owned()],
            finished: true,
            ..Run::default()
        };
        let shape = match format {
            Format::Folded | Format::PerfScript => None,
            Format::Callgrind | Format::Counts => Some(keys::fact::FLAT),
            Format::Lotus | Format::Memscope => Some(keys::fact::STEPS),
        };
        run.facts.extend(shape.map(|key| (key.to_owned(), String::new())));
        run.facts.insert(keys::fact::VERSION.into(), env!("CARGO_PKG_VERSION").into());
        let run = builder.profile.runs.push(run);
        Self {
            builder,
            run,
            processes: FxHashMap::default(),
            threads: FxHashMap::default(),
            totals: Vec::new(),
        }
    }

    pub fn run(&mut self) -> &mut Run {
        &mut self.builder.profile.runs[self.run]
    }

    pub fn warn(&mut self, warning: impl Into<String>) {
        match self.run().warnings.len() {
            ..MAX_WARNINGS => self.run().warn(warning),
            _ => self.run().warn("Further warnings are left out."),
        }
    }

    /// The first event becomes the one that views show.
    pub fn event(&mut self, name: &str, unit: Unit) -> EventId {
        self.builder.event(Event { name: name.into(), kind: EventKind::Counter, unit })
    }

    pub fn process(&mut self, pid: u32) -> ProcessId {
        let process =
            || self.builder.profile.processes.push(Process { run: self.run, pid, ..Process::default() });
        *self.processes.entry(pid).or_insert_with(process)
    }

    pub fn thread(&mut self, pid: u32, tid: u32) -> ThreadId {
        let process = self.process(pid);
        let thread = || self.builder.profile.threads.push(Thread { process, tid, ..Thread::default() });
        *self.threads.entry((pid, tid)).or_insert_with(thread)
    }

    /// The library at `path`, unless that is empty.
    pub fn library(&mut self, path: &str) -> Option<LibraryId> {
        (!path.is_empty()).then(|| self.builder.library(Library { path: path.into(), ..Library::default() }))
    }

    pub fn frame(&mut self, function: Function, line: u32) -> FrameId {
        let function = self.builder.function(function);
        self.builder.frame(Frame { line, ..Frame::of(function) })
    }

    pub fn python_frame(&mut self, name: &str, file: &str, line: u32) -> FrameId {
        self.frame(Function { file: file.into(), ..Function::named(FrameKind::Python, name) }, line)
    }

    /// Adds a sample, unless it weighs nothing.
    pub fn add(
        &mut self,
        event: EventId,
        thread: ThreadId,
        time: u64,
        stack: StackId,
        weight: u64,
    ) -> Result<()> {
        if self.totals.len() <= event.index() {
            self.totals.resize(event.index() + 1, 0);
        }
        add_to(&mut self.totals[event.index()], weight)?;
        let profile = &mut self.builder.profile;
        if weight > 0 {
            profile.samples.push(Sample {
                time,
                weight,
                thread,
                stack,
                event,
                end: WalkEnd::NotWalked,
                ..Sample::default()
            });
        }
        check_records(profile.samples.len() + profile.stacks.len())
    }

    pub fn finish(self) -> Result<Profile> {
        let profile = self.builder.profile;
        if profile.samples.is_empty() && profile.spans.is_empty() {
            return Err(Problem::new("it holds no data"));
        }
        Ok(profile)
    }
}

/// Adds without losing a unit. Sums stay within an `i64`, so that their differences are exact too.
pub(crate) fn add_to(sum: &mut u64, amount: u64) -> Result<()> {
    let total = sum.checked_add(amount).filter(|&total| i64::try_from(total).is_ok());
    *sum = total.ok_or_else(|| Problem::new("the counts add up to more than 63 bits can hold"))?;
    Ok(())
}

pub(crate) fn check_records(count: usize) -> Result<()> {
    if count > limit::RECORDS {
        return Err(Problem::new(format!(
            "it holds more than the limit of {} records; split it",
            limit::RECORDS
        )));
    }
    Ok(())
}

pub(crate) fn check_depth(depth: usize) -> Result<()> {
    if depth > limit::DEPTH {
        return Err(Problem::new(format!("the stack is deeper than the limit of {} frames", limit::DEPTH)));
    }
    Ok(())
}
