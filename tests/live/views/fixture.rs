//! Recordings made to order, shaped as those of a DataLoader with one trainer and one worker.

use std::fs::{self, File};

use feedscope_profile::recording::{DATA_FILE, Writer};
use feedscope_profile::*;

use crate::support::{Recording, Scratch};

pub const MS: u64 = 1_000_000;
pub const TRAINER: ThreadId = ThreadId(0);
pub const WORKER: ThreadId = ThreadId(1);

pub struct Fixture {
    pub builder: Builder,
    /// Each thread's clock.
    pub clocks: [u64; 2],
}

impl Fixture {
    pub fn new() -> Self {
        let mut builder = Builder::default();
        let profile = &mut builder.profile;
        profile.origin_unix_ns = 1_700_000_000_000_000_000;
        let command = vec!["python".into(), "train.py".into()];
        profile.runs.push(Run {
            host: "node".into(),
            command,
            frequency: 99,
            finished: true,
            ..Run::default()
        });
        for (pid, parent) in [(100, None), (101, Some(ProcessId(0)))] {
            let process = profile.processes.push(Process { pid, parent, ..Process::default() });
            profile.threads.push(Thread { process, tid: pid, name: "python".into(), ..Thread::default() });
        }
        builder.event(Event::cpu());
        Self { builder, clocks: [0; 2] }
    }

    /// Three transforms that share `memcpy`, and imports that outweigh them. Weights are unequal.
    pub fn loader() -> Self {
        let mut it = Self::new();
        it.step("Resize", "resample", 100, 3 * MS + 1);
        it.step("Resize", "memcpy", 10, 10 * MS);
        it.step("Flip", "memcpy", 200, MS + 7);
        it.step("Normalize", "divide", 20, 5 * MS);
        let import = it.python("_find_and_load", "<frozen importlib._bootstrap>", None);
        let frames = [it.native("_start"), import, it.native("unmarshal")];
        it.run(TRAINER, &frames, 50, 20 * MS);
        it
    }

    /// Transforms with these numbers of 10 ms samples.
    pub fn steps(steps: &[(&str, u64)]) -> Self {
        let mut it = Self::new();
        steps.iter().for_each(|&(name, samples)| it.step(name, &format!("{name}_kernel"), samples, 10 * MS));
        it
    }

    pub fn facts(&mut self) -> &mut Run {
        &mut self.builder.profile.runs[RunId(0)]
    }

    pub fn native(&mut self, name: &str) -> FrameId {
        let library =
            Some(self.builder.library(Library { path: "/lib/libimaging.so".into(), ..Library::default() }));
        let full_name = format!("{name}<float>(int)");
        let function = self.builder.function(Function {
            library,
            full_name,
            ..Function::named(FrameKind::Native, name)
        });
        self.builder.frame(Frame::of(function))
    }

    pub fn python(&mut self, name: &str, file: &str, class: Option<&str>) -> FrameId {
        let function =
            self.builder.function(Function { file: file.into(), ..Function::named(FrameKind::Python, name) });
        let receiver = class.map(|name| self.builder.class(Class { name: name.into(), ..Class::default() }));
        self.builder.frame(Frame { receiver, line: 7, ..Frame::of(function) })
    }

    /// The stack of a worker inside `transform`, in the native function `kernel`.
    pub fn inside(&mut self, transform: &str, kernel: &str) -> Vec<FrameId> {
        vec![
            self.native("_start"),
            self.python("_worker_loop", "/torch/utils/data/_utils/worker.py", None),
            self.python("fetch", "/torch/utils/data/_utils/fetch.py", Some("_MapDatasetFetcher")),
            self.python("__getitem__", "/train.py", Some("Photos")),
            self.python("__call__", "/compose.py", Some("Compose")),
            self.python("__call__", "/steps.py", Some(transform)),
            self.native("_PyObject_MakeTpCall"),
            self.native(kernel),
        ]
    }

    pub fn step(&mut self, transform: &str, kernel: &str, samples: u64, weight: u64) {
        let frames = self.inside(transform, kernel);
        self.run(WORKER, &frames, samples, weight);
    }

    pub fn run(&mut self, thread: ThreadId, frames: &[FrameId], samples: u64, weight: u64) {
        let stack = self.builder.stack(frames.iter().copied());
        for _ in 0..samples {
            let clock = &mut self.clocks[thread.index()];
            *clock += weight;
            let (time, python) = (*clock, PythonRead::Verified);
            self.samples().push(Sample {
                time,
                weight,
                thread,
                stack,
                python,
                isa: Isa::Scalar,
                ..Sample::default()
            });
        }
    }

    pub fn samples(&mut self) -> &mut Vec<Sample> {
        &mut self.builder.profile.samples
    }

    /// One sample of `event` inside `transform`, at time zero.
    pub fn count(&mut self, event: Event, transform: &str, weight: u64) {
        let frames = self.inside(transform, "resample");
        let (stack, event) = (self.builder.stack(frames), self.builder.event(event));
        self.samples().push(Sample { weight, thread: WORKER, stack, event, ..Sample::default() });
    }

    /// The trainer is blocked on its worker for `weight`, and then runs its model for `busy`.
    pub fn await_batch(&mut self, weight: u64, busy: u64) {
        let next = self.python("__next__", "/torch/utils/data/dataloader.py", None);
        let (stack, event) = (self.builder.stack([next]), self.builder.event(Event::wait(Wait::Peer)));
        let time = self.clocks[0];
        self.samples().push(Sample {
            time,
            weight,
            thread: TRAINER,
            stack,
            event,
            end: WalkEnd::NotWalked,
            ..Sample::default()
        });
        self.clocks[0] += weight;
        let model = self.python("_call_impl", "/torch/nn/modules/module.py", None);
        self.run(TRAINER, &[model], 1, busy);
    }

    pub fn span(
        &mut self,
        thread: ThreadId,
        kind: SpanKind,
        name: &str,
        time: (u64, u64),
        batch: Option<Batch>,
    ) {
        let (name, batch) = (self.builder.name(name), batch.map(Box::new));
        self.builder.profile.spans.push(Span {
            start: time.0,
            duration: time.1,
            thread,
            kind,
            name,
            batch,
            extra: 0,
        });
    }

    /// Traces `batches` in each of two epochs. Each takes 10 ms, and holds two items of one `step` call.
    pub fn trace(&mut self, step: &str, batches: u64) {
        for index in 0..2 * batches {
            let (start, number) = (index * 12 * MS, index % batches);
            let batch = Batch { epoch: (index / batches) as u32, number, ..Batch::default() };
            for (item, length) in [(0, MS), (1, 3 * MS)] {
                self.span(WORKER, SpanKind::Item, "", (start + item * 5 * MS, 4 * MS), None);
                self.span(WORKER, SpanKind::Step, step, (start + item * 5 * MS, length), None);
            }
            let made = Batch { indices: vec![2 * number, 2 * number + 1], ..batch.clone() };
            self.span(WORKER, SpanKind::Preprocess, "", (start, 10 * MS + index), Some(made));
            self.span(
                TRAINER,
                SpanKind::Wait,
                "",
                (start, 11 * MS),
                Some(Batch { out_of_order: index == 1, ..batch.clone() }),
            );
            self.span(TRAINER, SpanKind::Consume, "", (start + 11 * MS, 0), Some(batch));
        }
    }

    pub fn save<'a>(mut self, scratch: &'a Scratch, name: &str) -> Recording<'a> {
        self.facts().end = self.clocks[0].max(self.clocks[1]);
        fs::create_dir(scratch.path(name)).unwrap();
        let file = File::create(scratch.path(name).join(DATA_FILE)).unwrap();
        Writer::new(file).unwrap().flush(&mut self.builder.profile).unwrap();
        scratch.recording(name)
    }
}

/// Names that have broken other profilers' outputs.
pub const HOSTILE: [&str; 10] = [
    "a;b",
    "step 12",
    "two\nlines",
    "R&D <lambda>",
    "</script><img src=x onerror=alert(1)><!--",
    "\x1b[31mred\u{9b}2J",
    "bad\u{fffd}\u{ffff}\0bytes",
    "=cmd|' /C calc'!A0",
    "# \"quoted\", n1_[k]",
    "画像 (1) ]]>",
];

/// A traced recording in which transforms, functions, the command and a warning have those names.
pub fn hostile() -> Fixture {
    let mut it = Fixture::new();
    for (name, samples) in HOSTILE.iter().zip(20..) {
        it.step(name, name, samples, MS + samples);
        it.span(WORKER, SpanKind::Step, name, (samples * MS, MS), None);
    }
    it.builder.profile.threads[WORKER].name = HOSTILE.concat();
    it.facts().command = HOSTILE.iter().skip(3).map(|name| name.to_string()).collect();
    it.facts().warn(HOSTILE.concat());
    it
}
