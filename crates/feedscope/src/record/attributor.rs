//! The attributor: names frames, builds the profile, and hands it to a sink every second.

use std::io;
use std::time::Duration;

use crossbeam_channel::{Receiver, TryRecvError};
use feedscope_profile::{
    Builder, Event, EventId, FrameId, FrameKind, Function, Gauge, Id, ProcessId, Run, RunId, Sample, Table,
    Wait, WalkEnd,
};
use feedscope_sampler::clock;
use rustc_hash::FxHashMap;

use super::fact::{Fact, Measure, Observation};
use super::item::Kernel;
use super::{MS, native, python};

const ROUND: Duration = Duration::from_millis(250);
const FLUSH_EVERY: u64 = 1000 * MS;
/// Sample times are rounded to this, which saves two bytes a sample.
const TIME_STEP: u64 = 10_000;

/// Takes the growing profile once a second, and a last time with its run marked as finished.
pub trait Sink: Send {
    /// Does what it likes with the timeline, but only appends to the tables. `origin` is the
    /// profile's time zero on the monotonic clock. An error ends the session.
    fn flush(&mut self, builder: &mut Builder, origin: u64) -> io::Result<()>;
}

pub struct Attributor {
    builder: Builder,
    origin: u64,
    counters: Vec<String>,
    events: FxHashMap<Measure, EventId>,
    by_pid: FxHashMap<u32, ProcessId>,
    native: native::Namer,
    python: python::Namer,
    frames: Vec<FrameId>,
}

fn upsert<I: Id, T>(table: &mut Table<I, T>, id: I, row: T) {
    match table.get(id) {
        Some(_) => table[id] = row,
        None => _ = table.push(row),
    }
}

impl Attributor {
    /// An attributor whose time zero is now.
    pub fn new(run: Run, counters: Vec<String>) -> Self {
        let mut builder = Builder::default();
        builder.profile.origin_unix_ns = clock::unix();
        builder.profile.runs.push(run);
        let mut this = Self {
            builder,
            origin: clock::now(),
            counters,
            events: FxHashMap::default(),
            by_pid: FxHashMap::default(),
            native: native::Namer::default(),
            python: python::Namer::default(),
            frames: Vec::new(),
        };
        for measure in std::iter::once(Measure::Cpu).chain((0..this.counters.len()).map(Measure::Counter)) {
            this.event(measure);
        }
        this
    }

    /// Works until every sender has gone, or the sink fails.
    pub fn run(mut self, facts: &Receiver<Vec<Fact>>, sink: &mut dyn Sink) -> io::Result<()> {
        let mut flush_due = 0;
        loop {
            let received = facts.try_recv();
            let finished = matches!(received, Err(TryRecvError::Disconnected));
            let idle = received.is_err();
            received.into_iter().flatten().for_each(|fact| self.take(fact));
            let now = clock::now();
            if finished || now >= flush_due {
                for warning in self.native.take_warnings() {
                    self.run_mut().warn(warning);
                }
                (self.run_mut().end, self.run_mut().finished) = (self.relative(now), finished);
                sink.flush(&mut self.builder, self.origin)?;
                flush_due = now + FLUSH_EVERY;
            }
            if finished {
                return Ok(());
            } else if idle {
                std::thread::park_timeout(ROUND);
            }
        }
    }

    fn run_mut(&mut self) -> &mut Run {
        &mut self.builder.profile.runs[RunId(0)]
    }

    fn relative(&self, time: u64) -> u64 {
        time.saturating_sub(self.origin) / TIME_STEP * TIME_STEP
    }

    fn event(&mut self, measure: Measure) -> EventId {
        *self.events.entry(measure).or_insert_with(|| {
            self.builder.event(match measure {
                Measure::Cpu => Event::cpu(),
                Measure::Counter(index) => Event::counter(&self.counters[index]),
                Measure::Wait(wait) => Event::wait(wait),
            })
        })
    }

    fn take(&mut self, fact: Fact) {
        match fact {
            Fact::Sample(observation) => self.sample(&observation),
            Fact::Image(image) => self.native.add(image),
            Fact::Process(id, mut process) => {
                [process.start, process.end] =
                    [process.start, process.end].map(|time| Some(self.relative(time?)));
                // The monitor's facts never pass through the tracker.
                let known = self.builder.profile.processes.get(id).into_iter().flat_map(|old| &old.facts);
                for (key, value) in known {
                    process.facts.entry(key.clone()).or_insert_with(|| value.clone());
                }
                self.by_pid.insert(process.pid, id);
                upsert(&mut self.builder.profile.processes, id, process);
            }
            Fact::Thread(id, mut thread) => {
                [thread.start, thread.end] =
                    [thread.start, thread.end].map(|time| Some(self.relative(time?)));
                upsert(&mut self.builder.profile.threads, id, thread);
            }
            Fact::Gauge { time, pid, name, value } => {
                let Some(&process) = self.by_pid.get(&pid) else { return };
                let gauge =
                    Gauge { time: self.relative(time), process, name: self.builder.name(name), value };
                self.builder.profile.gauges.push(gauge);
            }
            Fact::About { pid, key, value } => {
                let Some(&process) = self.by_pid.get(&pid) else { return };
                self.builder.profile.processes[process].facts.insert(key.to_owned(), value);
            }
            Fact::Count(key, amount) => self.run_mut().count(&key, amount),
            Fact::Total(key, total) => _ = self.run_mut().counters.insert(key.to_owned(), total),
            Fact::Warning(warning) => self.run_mut().warn(warning),
        }
    }

    fn sample(&mut self, seen: &Observation) {
        self.name_frames(seen);
        let leaf =
            seen.native.last().filter(|_| seen.kernel.is_absent()).map(|leaf| self.native.instruction(leaf));
        let (isa, spinning) = leaf.unwrap_or_default();
        let is_wait = matches!(seen.measure, Measure::Wait(_));
        let sample = Sample {
            time: self.relative(seen.time),
            weight: if is_wait { (seen.weight + TIME_STEP / 2) / TIME_STEP * TIME_STEP } else { seen.weight },
            thread: seen.thread,
            stack: self.builder.stack(self.frames.iter().copied()),
            event: self.event(seen.measure),
            end: seen.end,
            python: seen.read,
            isa,
            spinning,
        };
        if seen.core_wait > 0 {
            let (weight, event) = (seen.core_wait, self.event(Measure::Wait(Wait::Core)));
            self.builder.profile.samples.push(Sample {
                time: sample.time.saturating_sub(weight),
                weight,
                event,
                ..sample
            });
        }
        self.builder.profile.samples.push(sample);
    }

    /// Fills `self.frames` with the whole merged stack, outermost first.
    fn name_frames(&mut self, seen: &Observation) {
        let Self { builder, native, python, frames, .. } = self;
        frames.clear();
        if seen.end == WalkEnd::Truncated {
            frames.push(builder.named_frame(FrameKind::Marker, Function::TRUNCATED));
        }
        let mut named = 0;
        for (index, frame) in seen.python.iter().flat_map(|stack| stack.iter()).enumerate() {
            let depth =
                seen.depths.get(index).map_or(0, |&depth| usize::from(depth)).clamp(named, seen.native.len());
            native.name(builder, &seen.native[named..depth], frames);
            frames.extend(python.name(builder, frame));
            named = depth;
        }
        native.name(builder, &seen.native[named..], frames);
        match &seen.kernel {
            Kernel::Frames(addresses) => native.name_kernel(builder, addresses, frames),
            Kernel::Hidden => frames.push(builder.named_frame(FrameKind::Kernel, Function::KERNEL)),
        }
    }
}
