//! Adds the collected spans to the profile, just before each flush.

use std::io;

use feedscope_profile::keys::{counter, fact};
use feedscope_profile::{Builder, Process, Profile, RunId, Span, SpanKind, Thread, ThreadId};
use rustc_hash::FxHashMap;

use super::collector::Collector;
use super::ring::{Logged, Writer};
use crate::sink::Sink;

/// Times are rounded to this, which saves two bytes a span.
const TIME_STEP: u64 = 1000;
/// Spans of one thread that may wait for the sampler to report that thread.
const MAX_WAITING: usize = 1 << 20;

const NOTHING_TRACED: &str = "--trace saw no batch. It needs a torch DataLoader, in a Python that reads \
    PYTHONPATH: one started without -I, -E or -S, by a launcher that adds to that variable rather than replaces it.";

/// One writer's spans on their way into the profile.
#[derive(Default)]
struct Track {
    thread: Option<ThreadId>,
    waiting: Vec<Logged>,
    has_ended: bool,
}

pub(super) struct TraceSink {
    collector: Collector,
    tracks: FxHashMap<Writer, Track>,
    has_traced: bool,
    next: Box<dyn Sink>,
}

impl TraceSink {
    pub fn new(collector: Collector, next: Box<dyn Sink>) -> Self {
        Self { collector, tracks: FxHashMap::default(), has_traced: false, next }
    }

    fn collect(&mut self, profile: &mut Profile) {
        let run = &mut profile.runs[RunId(0)];
        run.facts.entry(fact::TRACE.to_owned()).or_default();
        let reports =
            if run.finished { self.collector.finish() } else { self.collector.reports.try_iter().collect() };
        let mut lost = 0u64;
        for report in reports {
            report.warnings.into_iter().for_each(|warning| run.warn(warning));
            for (writer, drained) in report.drained {
                let track = self.tracks.entry(writer).or_default();
                let kept = drained.spans.len().min(MAX_WAITING - track.waiting.len());
                lost = lost.saturating_add(drained.lost).saturating_add((drained.spans.len() - kept) as u64);
                track.waiting.extend(drained.spans.into_iter().take(kept));
                track.has_ended = drained.is_last;
                self.has_traced = true;
            }
        }
        run.count(counter::LOST_SPANS, lost);
        if run.finished && !self.has_traced {
            run.warn(NOTHING_TRACED);
        }
    }
}

impl Sink for TraceSink {
    fn flush(&mut self, builder: &mut Builder, origin: u64) -> io::Result<()> {
        self.collect(&mut builder.profile);
        let is_last = builder.profile.runs[RunId(0)].finished;
        self.tracks.retain(|writer, track| {
            let profile = &mut builder.profile;
            track.thread = track.thread.or_else(|| find_thread(profile, writer, origin));
            // The tracker hands out thread ids, so we add none while it runs. At the end we add those that
            // it never saw: the timer can miss a short-lived thread.
            let Some(thread) = track.thread.or_else(|| is_last.then(|| add_thread(profile, writer))) else {
                return true;
            };
            for logged in track.waiting.drain(..).filter(|logged| logged.start >= origin) {
                add_span(builder, thread, logged, origin);
            }
            !track.has_ended
        });
        self.next.flush(builder, origin)
    }
}

/// The thread that had the writer's id when the ring was made.
fn find_thread(profile: &Profile, writer: &Writer, origin: u64) -> Option<ThreadId> {
    let time = writer.since.saturating_sub(origin);
    let is_writer = |thread: &Thread| thread.tid == writer.tid && thread.end.is_none_or(|end| end >= time);
    profile.threads.iter().find(|(_, thread)| is_writer(thread)).map(|(id, _)| id)
}

fn add_thread(profile: &mut Profile, writer: &Writer) -> ThreadId {
    let known = profile
        .processes
        .iter()
        .filter(|(_, process)| process.pid == writer.pid)
        .map(|(id, _)| id)
        .next_back();
    let process =
        known.unwrap_or_else(|| profile.processes.push(Process { pid: writer.pid, ..Process::default() }));
    profile.threads.push(Thread { process, tid: writer.tid, ..Thread::default() })
}

fn add_span(builder: &mut Builder, thread: ThreadId, logged: Logged, origin: u64) {
    let Logged { kind, name, start, end, batch } = logged;
    // Both ends are rounded, not the length, so that spans nest as they did.
    let [start, end] = [start, end].map(|time| (time - origin) / TIME_STEP * TIME_STEP);
    let name = builder.name(name.as_deref().unwrap_or("Batch"));
    let span = Span { start, duration: end - start, thread, kind, name, batch, extra: 0 };
    let taken = (kind == SpanKind::Wait).then(|| {
        let mut taken = Span { start: end, duration: 0, kind: SpanKind::Consume, ..span.clone() };
        taken.batch.iter_mut().for_each(|batch| batch.out_of_order = false);
        taken
    });
    builder.profile.spans.extend([span].into_iter().chain(taken));
}
