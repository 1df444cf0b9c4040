//! Writes the profile to its data file, and keeps the text of the status line.

use std::io::{self, Write};
use std::sync::{Arc, Mutex, PoisonError};

use feedscope_profile::keys::counter;
use feedscope_profile::recording::Writer;
use feedscope_profile::{Builder, EventKind, Profile, RunId};
use feedscope_recorder::Sink;

use super::backlog::Backlog;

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

pub struct FileSink<W> {
    writer: Writer<Backlog<W>>,
    /// Once so many bytes wait for room on the disk, samples are dropped.
    most_waiting: usize,
    status: Status,
    samples: usize,
    /// The time of the flush before.
    last: u64,
}

impl<W: Write> FileSink<W> {
    pub fn new(file: W, most_waiting: usize, status: Status) -> io::Result<Self> {
        let mut writer = Writer::new(Backlog::new(file))?;
        // A disk that is full already is better told before the job starts.
        writer.get_mut().flush()?;
        writer.get_mut().expect_empty()?;
        Ok(Self { writer, most_waiting, status, samples: 0, last: 0 })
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

impl<W: Write + Send> Sink for FileSink<W> {
    fn flush(&mut self, builder: &mut Builder, _origin: u64) -> io::Result<()> {
        let (profile, since) = (&mut builder.profile, self.last);
        let mut text = self.describe(profile);
        let (run, backlog) = (&mut profile.runs[RunId(0)], self.writer.get_mut());
        let (now, is_last) = (run.end, run.finished);
        if backlog.waiting_bytes() > 0 {
            run.count(counter::DISK_FULL_NS, now.saturating_sub(since));
            text += "; the disk is full";
        }
        self.status.set(text);
        backlog.flush()?;
        if backlog.waiting_bytes() > self.most_waiting && !is_last {
            // New processes, functions and stacks stay in the profile, and go into the next chunk.
            // Samples can take a while to get here, so the gap may begin before the last flush.
            let cpu =
                profile.samples.iter().filter(|sample| profile.events[sample.event].kind == EventKind::Cpu);
            run.add_gap(cpu.map(|sample| sample.time).fold(since, u64::min)..now);
            profile.keep_time(&(now..u64::MAX));
            return Ok(());
        }
        self.writer.flush(profile)?;
        if is_last { self.writer.get_mut().expect_empty() } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;
    use std::path::Path;

    use feedscope_profile::{Event, Process, Run, Sample, Thread, recording};

    use super::super::backlog::Unwritten;
    use super::*;

    const SECOND: u64 = 1_000_000_000;

    /// A disk's content, and how many bytes it has room for.
    #[derive(Clone, Default)]
    struct Disk(Arc<Mutex<(Vec<u8>, usize)>>);

    impl Write for Disk {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            let (content, room) = &mut *self.0.lock().unwrap();
            match bytes.len().min(*room - content.len()) {
                0 => Err(io::ErrorKind::QuotaExceeded.into()),
                count => content.write(&bytes[..count]),
            }
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    /// Records 30 seconds with one sample each, in a new thread. The disk fills in the middle of a chunk.
    fn record(full: Range<u64>, most_waiting: usize) -> Profile {
        let disk = Disk(Arc::new(Mutex::new((Vec::new(), usize::MAX))));
        let mut sink = FileSink::new(disk.clone(), most_waiting, Status::default()).unwrap();
        let mut builder = Builder::default();
        builder.profile.runs.push(Run::default());
        let process = builder.profile.processes.push(Process::default());
        let (event, stack) = (builder.event(Event::cpu()), builder.stack([]));
        let mut rest = Vec::new();
        for second in 1..=30 {
            let mut state = disk.0.lock().unwrap();
            state.1 = if full.contains(&second) { state.1.min(state.0.len() + 11) } else { usize::MAX };
            drop(state);
            let profile = &mut builder.profile;
            let thread = profile.threads.push(Thread { process, ..Thread::default() });
            profile.samples.push(Sample {
                time: second * SECOND - 1,
                weight: 1,
                thread,
                stack,
                event,
                ..Sample::default()
            });
            (profile.runs[RunId(0)].end, profile.runs[RunId(0)].finished) = (second * SECOND, second == 30);
            if let Err(error) = sink.flush(&mut builder, 0) {
                rest = error.downcast::<Unwritten>().unwrap().bytes;
            }
            assert!(sink.writer.get_mut().waiting_bytes() < most_waiting + 200);
        }
        assert_eq!(rest.is_empty(), !full.contains(&30));
        recording::decode(Path::new("run"), &[&disk.0.lock().unwrap().0[..], &rest].concat()).unwrap()
    }

    #[test]
    fn nothing_is_lost_while_the_backlog_has_room() {
        for full in [10..20, 20..31] {
            let profile = record(full, 1 << 20);
            let run = &profile.runs[RunId(0)];
            assert!(run.finished && run.gaps().is_empty() && run.warnings.is_empty(), "{run:?}");
            assert_eq!((profile.samples.len(), profile.counter(counter::DISK_FULL_NS)), (30, 10 * SECOND));
        }
    }

    #[test]
    fn beyond_that_exactly_the_samples_of_the_gap_are_missing() {
        let profile = record(10..20, 200);
        let [gap] = &profile.runs[RunId(0)].gaps()[..] else { panic!("{:?}", profile.runs) };
        assert!(gap.start > 10 * SECOND && gap.end == 19 * SECOND, "{gap:?}");
        let expected: Vec<_> =
            (1..=30).map(|second| second * SECOND - 1).filter(|time| !gap.contains(time)).collect();
        assert_eq!(profile.samples.iter().map(|sample| sample.time).collect::<Vec<_>>(), expected);
        assert_eq!(profile.threads.len(), 30);
    }
}
