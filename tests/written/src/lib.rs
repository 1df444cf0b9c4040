//! Builds profiles from stacks written as text.
//!
//! Frames are separated by `;`. A Python frame is `name@file`, then optionally `+LINE`, `=Class<Base<…`
//! for its receiver and `#POSITION`; a generator's name starts with `*`. A native one is `name!library`, and a kernel one is `k:name`.
#![allow(missing_docs, reason = "a helper of tests")]

mod pipeline;

use feedscope_attribute::{Attribution, Options, Rules, attribute};
use feedscope_profile::{
    Builder, Class, Event, Frame, FrameId, FrameKind, Function, Library, Mark, MarkKind, Marked, MarkedId,
    Process, ProcessId, Profile, PythonRead, Run, RunId, Sample, Thread, ThreadId, Wait,
};
pub use pipeline::{Pipeline, Truth};

pub const MS: u64 = 1_000_000;
pub const NEXT: &str = "<module>@train.py;__next__@torch/utils/data/dataloader.py";
pub const WORKER: &str = "_worker_loop@torch/utils/data/_utils/worker.py";
pub const FETCH: &str =
    "_worker_loop@torch/utils/data/_utils/worker.py;fetch@torch/utils/data/_utils/fetch.py";
pub const COMPOSE: &str = "__call__@mine.py=mine.Compose";
pub const MODEL: &str = "<module>@train.py;_call_impl@torch/nn/modules/module.py=mine.Net";

#[derive(Default)]
pub struct Job {
    pub builder: Builder,
    /// Each thread's clock.
    clocks: Vec<u64>,
}

impl Job {
    pub fn new() -> Self {
        let mut builder = Builder::default();
        builder.profile.runs.push(Run { frequency: 99, ..Run::default() });
        builder.event(Event::cpu());
        Self { builder, clocks: Vec::new() }
    }

    pub fn profile(&mut self) -> &mut Profile {
        &mut self.builder.profile
    }

    pub fn fact(&mut self, key: &str, value: &str) {
        self.profile().runs[RunId(0)].facts.insert(key.into(), value.into());
    }

    /// The main thread of a new process.
    pub fn process(&mut self, parent: Option<ThreadId>) -> ThreadId {
        let pid = 100 + self.clocks.len() as u32;
        let parent = parent.map(|thread| self.process_of(thread));
        let process = self.profile().processes.push(Process { pid, parent, ..Process::default() });
        self.add_thread(process, None)
    }

    pub fn thread(&mut self, creator: ThreadId) -> ThreadId {
        let process = self.process_of(creator);
        self.add_thread(process, Some(creator))
    }

    pub fn process_of(&self, thread: ThreadId) -> ProcessId {
        self.builder.profile.threads[thread].process
    }

    fn add_thread(&mut self, process: ProcessId, creator: Option<ThreadId>) -> ThreadId {
        let tid = 100 + self.clocks.len() as u32;
        self.clocks.push(0);
        self.profile().threads.push(Thread { process, tid, creator, ..Thread::default() })
    }

    pub fn run(&mut self, thread: ThreadId, milliseconds: u64, stack: &str) -> &mut Sample {
        self.clocks[thread.0 as usize] += milliseconds * MS;
        self.sample(thread, Event::cpu(), milliseconds * MS, stack)
    }

    pub fn wait(&mut self, thread: ThreadId, milliseconds: u64, wait: Wait, stack: &str) {
        self.sample(thread, Event::wait(wait), milliseconds * MS, stack);
        self.clocks[thread.0 as usize] += milliseconds * MS;
    }

    /// The milliseconds on `thread`'s clock.
    pub fn now(&self, thread: ThreadId) -> u64 {
        self.clocks[thread.0 as usize] / MS
    }

    /// A loader or an optimizer that the probe hooked in `thread`'s process.
    pub fn hooked(&mut self, thread: ThreadId, kind: &str, numbers: &[(&str, i64)]) -> MarkedId {
        let numbers = numbers.iter().map(|&(key, value)| (key.to_owned(), value)).collect();
        let marked =
            Marked { process: self.process_of(thread), kind: kind.into(), numbers, ..Marked::default() };
        self.profile().marked.push(marked)
    }

    /// Marks a call of `source`, in which `thread` does `call`. Epochs and batches are numbered as the probe does.
    pub fn mark(&mut self, thread: ThreadId, source: MarkedId, kind: MarkKind, call: impl FnOnce(&mut Self)) {
        let start = self.clocks[thread.0 as usize];
        call(self);
        let (end, marks) = (self.clocks[thread.0 as usize], &mut self.builder.profile.marks);
        let (epoch, number) =
            marks.iter().rfind(|mark| mark.source == source).map_or((0, 0), |last| match kind {
                MarkKind::EpochStart => (last.epoch + 1, 0),
                _ => (last.epoch, if last.kind == kind { last.number + 1 } else { 0 }),
            });
        marks.push(Mark {
            start,
            end,
            inside: end - start,
            thread,
            source,
            kind,
            epoch,
            number,
            calls: 1,
            ..Mark::default()
        });
    }

    pub fn sample(&mut self, thread: ThreadId, event: Event, weight: u64, text: &str) -> &mut Sample {
        let frames: Vec<_> = text.split(';').map(|frame| self.frame(frame)).collect();
        let (stack, event) = (self.builder.stack(frames), self.builder.event(event));
        let python = if text.contains('@') { PythonRead::Verified } else { PythonRead::None };
        let time = self.clocks[thread.0 as usize];
        let samples = &mut self.builder.profile.samples;
        samples.push(Sample { time, weight, thread, stack, event, python, ..Sample::default() });
        samples.last_mut().unwrap()
    }

    fn frame(&mut self, text: &str) -> FrameId {
        if let Some(name) = text.strip_prefix("k:") {
            return self.builder.named_frame(FrameKind::Kernel, name);
        }
        let Some((name, rest)) = text.split_once('@') else {
            let (name, path) = text.split_once('!').unwrap_or((text, "job"));
            let library = Some(self.builder.library(Library { path: path.into(), ..Library::default() }));
            let function =
                self.builder.function(Function { library, ..Function::named(FrameKind::Native, name) });
            return self.builder.frame(Frame::of(function));
        };
        let cut = |text: &str, mark| match text.split_once(mark) {
            Some((before, after)) => (before.to_owned(), Some(after.to_owned())),
            None => (text.to_owned(), None),
        };
        let (rest, position) = cut(rest, '#');
        let (rest, class) = cut(&rest, '=');
        let (file, line) = cut(&rest, '+');
        let receiver = class.map(|class| {
            let mut names = class.split('<').map(str::to_owned);
            let own = names.next().unwrap();
            let (module, name) = own.rsplit_once('.').unwrap();
            self.builder.class(Class { name: name.into(), module: module.into(), bases: names.collect() })
        });
        let function = self.builder.function(Function {
            file,
            first_line: 10,
            generator: name.starts_with('*'),
            ..Function::named(FrameKind::Python, name.trim_start_matches('*'))
        });
        let line = 10 + line.map_or(0, |line| line.parse().unwrap());
        self.builder.frame(Frame {
            receiver,
            line,
            position: position.map(|at| at.parse().unwrap()),
            ..Frame::of(function)
        })
    }

    pub fn attribute(&self) -> Attribution {
        attribute(&self.builder.profile, &Rules::builtin(), &Options::default())
    }
}

/// The name of each sample's row.
pub fn rows(attribution: &Attribution) -> Vec<&str> {
    attribution.labels.iter().map(|label| attribution.rows[label.row].name.as_str()).collect()
}

/// The row of one stack.
pub fn row_of(rules: &Rules, stack: &str) -> String {
    let mut job = Job::new();
    let thread = job.process(None);
    job.run(thread, 10, stack);
    rows(&attribute(job.profile(), rules, &Options::default()))[0].to_owned()
}
