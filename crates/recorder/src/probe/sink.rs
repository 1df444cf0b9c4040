//! Adds the collected marks, spans and facts to the profile, just before each flush.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use feedscope_profile::keys::{counter, fact, process};
use feedscope_profile::{
    Builder, Mark, Marked, MarkedId, Process, ProcessId, Profile, RunId, Span, SpanKind, Thread, ThreadId,
    sum_marks,
};
use rustc_hash::FxHashMap;
use serde::Deserialize;

use super::collector::Collector;
use super::ring::{Logged, Writer};
use crate::ranks::Reported;
use crate::sink::Sink;

/// Times are rounded to this, which saves two bytes a span.
const TIME_STEP: u64 = 1000;
/// Spans or marks of one thread that may wait for the sampler to report that thread.
const MAX_WAITING: usize = 1 << 20;
/// A thread with more marks than this in one flush most likely takes single items. They are stored as sums
/// over [`FLOOD_PERIOD`].
const FLOOD: usize = 2000;
const FLOOD_PERIOD: u64 = 10_000_000;

const NOTHING_TRACED: &str = "--trace saw no batch. It needs a torch DataLoader, in a Python that reads \
    PYTHONPATH: one started without -I, -E or -S, by a launcher that adds to that variable rather than replaces it.";

/// A loader or an optimizer, as the job describes it.
#[derive(Deserialize)]
struct Described {
    /// Stays the same when the rest changes.
    serial: u64,
    kind: String,
    numbers: BTreeMap<String, i64>,
    texts: BTreeMap<String, String>,
}

/// One writer's records on their way into the profile.
#[derive(Default)]
struct Track {
    thread: Option<ThreadId>,
    spans: Vec<Logged>,
    marks: Vec<(Arc<str>, Mark)>,
    facts: Vec<Arc<str>>,
    has_ended: bool,
}

/// Gives marks their ids.
#[derive(Default)]
struct Marks {
    by_serial: FxHashMap<(ProcessId, u64), MarkedId>,
    /// When each thread's last mark ended.
    ends: FxHashMap<ThreadId, u64>,
}

pub(super) struct ProbeSink {
    collector: Collector,
    /// In the order in which the rings were made: a thread that runs a new program has a second one.
    tracks: BTreeMap<Writer, Track>,
    marks: Marks,
    ranks: Reported,
    traces: bool,
    has_traced: bool,
    next: Box<dyn Sink>,
}

/// Appends what fits of `new` to `waiting`, and returns how many did not.
fn keep<T>(waiting: &mut Vec<T>, new: Vec<T>) -> u64 {
    let dropped = new.len().saturating_sub(MAX_WAITING - waiting.len());
    waiting.extend(new.into_iter().take(MAX_WAITING - waiting.len()));
    dropped as u64
}

impl ProbeSink {
    pub fn new(collector: Collector, traces: bool, next: Box<dyn Sink>) -> Self {
        let (tracks, marks, ranks) = Default::default();
        Self { collector, tracks, marks, ranks, traces, has_traced: false, next }
    }

    fn collect(&mut self, profile: &mut Profile) {
        let run = &mut profile.runs[RunId(0)];
        run.facts.entry(fact::PROBE.to_owned()).or_default();
        let reports =
            if run.finished { self.collector.finish() } else { self.collector.reports.try_iter().collect() };
        let (mut lost_spans, mut lost_marks) = (0u64, 0u64);
        for report in reports {
            report.warnings.into_iter().for_each(|warning| run.warn(warning));
            for (writer, drained) in report.drained {
                let track = self.tracks.entry(writer).or_default();
                self.has_traced |= !drained.spans.is_empty();
                lost_spans = lost_spans
                    .saturating_add(drained.lost_spans)
                    .saturating_add(keep(&mut track.spans, drained.spans));
                lost_marks = lost_marks
                    .saturating_add(drained.lost_marks)
                    .saturating_add(keep(&mut track.marks, drained.marks));
                keep(&mut track.facts, drained.facts);
                track.has_ended = drained.is_last;
            }
        }
        run.count(counter::LOST_MARKS, lost_marks);
        if self.traces {
            run.facts.entry(fact::TRACE.to_owned()).or_default();
            run.count(counter::LOST_SPANS, lost_spans);
            if run.finished && !self.has_traced {
                run.warn(NOTHING_TRACED);
            }
        }
    }
}

impl Sink for ProbeSink {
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
            for facts in track.facts.drain(..) {
                add_facts(profile, profile.threads[thread].process, &facts, &mut self.ranks);
            }
            self.marks.add(profile, thread, std::mem::take(&mut track.marks), origin);
            for logged in track.spans.drain(..).filter(|logged| logged.start >= origin) {
                add_span(builder, thread, logged, origin);
            }
            !track.has_ended
        });
        self.ranks.apply(&mut builder.profile.processes);
        self.next.flush(builder, origin)
    }
}

impl Marks {
    fn add(&mut self, profile: &mut Profile, thread: ThreadId, logged: Vec<(Arc<str>, Mark)>, origin: u64) {
        let process = profile.threads[thread].process;
        let (mut marks, mut sources) = (Vec::with_capacity(logged.len()), FxHashMap::default());
        for (text, mark) in logged.iter().filter(|(_, mark)| mark.start >= origin) {
            let source = *sources.entry(text.as_ptr()).or_insert_with(|| self.source(profile, process, text));
            let Some(source) = source else { continue };
            // An optimizer's step may run a closure with a backward pass in it. Then it counts from that one's end.
            let last_end = self.ends.entry(thread).or_default();
            let [start, end] =
                [mark.start, mark.end].map(|time| ((time - origin) / TIME_STEP * TIME_STEP).max(*last_end));
            *last_end = end;
            let [gpu_busy, gpu_idle] =
                [mark.gpu_busy, mark.gpu_idle].map(|time| time / TIME_STEP * TIME_STEP);
            marks.push(Mark { start, end, inside: end - start, gpu_busy, gpu_idle, thread, source, ..*mark });
        }
        if marks.len() > FLOOD {
            sum_marks(&mut marks, FLOOD_PERIOD);
        }
        profile.marks.extend(marks);
    }

    /// The entry that `text` describes, brought up to date.
    fn source(&mut self, profile: &mut Profile, process: ProcessId, text: &str) -> Option<MarkedId> {
        let Described { serial, kind, numbers, texts } = serde_json::from_str(text).ok()?;
        let id = *self
            .by_serial
            .entry((process, serial))
            .or_insert_with(|| profile.marked.push(Marked::default()));
        profile.marked[id] = Marked { process, kind, numbers, texts };
        Some(id)
    }
}

fn add_facts(profile: &mut Profile, id: ProcessId, text: &str, ranks: &mut Reported) {
    let facts: BTreeMap<String, String> = serde_json::from_str(text).unwrap_or_default();
    let number = |key| facts.get(key)?.parse().ok();
    if let Some((rank, world_size)) = number(process::RANK).zip(number(process::WORLD_SIZE)) {
        ranks.insert(id, rank, world_size);
    }
    if let Some(class) = facts.get(process::EXCEPTION) {
        profile.processes[id].facts.insert(process::EXCEPTION.to_owned(), class.clone());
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
