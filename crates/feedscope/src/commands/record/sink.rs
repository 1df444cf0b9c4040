//! Writes the profile to its data file, and keeps the text of the status line.

use std::fs::File;
use std::io;
use std::sync::{Arc, Mutex, PoisonError};

use feedscope_profile::keys::counter;
use feedscope_profile::recording::Writer;
use feedscope_profile::{Builder, EventKind, Profile};
use feedscope_recorder::Sink;

/// The latest status line.
#[derive(Clone, Default)]
pub struct Status(Arc<Mutex<String>>);

impl Status {
    pub fn get(&self) -> String {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn set(&self, text: String) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = text;
    }
}

pub struct FileSink {
    writer: Writer<File>,
    status: Status,
    samples: usize,
    /// The time of the flush before.
    last: u64,
}

impl FileSink {
    pub fn new(file: File, status: Status) -> io::Result<Self> {
        Ok(Self { writer: Writer::new(file)?, status, samples: 0, last: 0 })
    }

    fn describe(&mut self, profile: &Profile) -> String {
        let now = profile.runs.values().map(|run| run.end).max().unwrap_or(0);
        let cpu = profile.samples.iter().filter(|sample| profile.events[sample.event].kind == EventKind::Cpu);
        let (count, weight) = cpu.fold((0, 0), |(count, weight), sample| (count + 1, weight + sample.weight));
        self.samples += count;
        let cores = weight as f64 / now.saturating_sub(std::mem::replace(&mut self.last, now)).max(1) as f64;
        let processes = profile.processes.values().filter(|process| process.end.is_none()).count();
        format!(
            "feedscope: {} s, {} samples, {} lost, {processes} process{}, {cores:.1} cores busy",
            now / 1_000_000_000,
            self.samples,
            profile.counter(counter::LOST),
            if processes == 1 { "" } else { "es" },
        )
    }
}

impl Sink for FileSink {
    fn flush(&mut self, builder: &mut Builder, _origin: u64) -> io::Result<()> {
        let text = self.describe(&builder.profile);
        self.status.set(text);
        self.writer.flush(&mut builder.profile)
    }
}
