//! LotusTrace logs: one file per process, with rows of `name,start,duration` in nanoseconds.

use std::path::{Path, PathBuf};

use feedscope_profile::{Batch, FrameKind, NameId, Profile, Span, SpanKind, ThreadId, Unit};
use rustc_hash::FxHashMap;

use crate::draft::{Draft, check_records};
use crate::error::{Problem, Result, quote, select};
use crate::format::Format;
use crate::text::{Input, Record, Records, Timestamps, integer, split_roughly};
use crate::{Error, Options, foreign};

/// The duration that Lotus gives to a wait for a batch that had arrived out of order.
const OUT_OF_ORDER: u64 = 1000;
const BATCH_KINDS: [(&str, SpanKind); 3] = [
    ("BatchPreprocessed", SpanKind::Preprocess),
    ("BatchWait", SpanKind::Wait),
    ("BatchConsumed", SpanKind::Consume),
];

pub(crate) fn is_record(line: &str) -> bool {
    let is_number = |cell: &str| cell.starts_with(|c: char| c.is_ascii_digit());
    let (_, cells) = split_roughly(line);
    matches!(cells[..], [name, start, duration, ..] if name.starts_with('S') && is_number(start) && is_number(duration))
        && !cells[1].contains(|c: char| c.is_alphabetic() && !"eE".contains(c))
}

/// What a log's name says: `PREFIX_main_pid_PID` or `PREFIX_worker_pid_PID`.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Log {
    prefix: String,
    is_worker: bool,
    pid: u32,
    path: PathBuf,
}

impl Log {
    fn named(path: &Path) -> Option<Self> {
        let (rest, pid) = path.file_name()?.to_str()?.rsplit_once("_pid_")?;
        let pid = pid.strip_suffix(".csv").or(pid.strip_suffix(".txt")).unwrap_or(pid).parse().ok()?;
        let (prefix, is_worker) = match rest.strip_suffix("worker") {
            Some(prefix) => (prefix, true),
            None => (rest.strip_suffix("main")?, false),
        };
        Some(Self { prefix: prefix.trim_end_matches('_').into(), is_worker, pid, path: path.into() })
    }
}

pub(crate) fn read_file(input: Input, path: &Path, options: &Options, draft: &mut Draft) -> Result<()> {
    let log = Log::named(path);
    select(&[log.as_ref().map_or("", |log| &log.prefix)], options.select.as_deref())?;
    let pid = log.as_ref().map_or(0, |log| log.pid);
    let thread = draft.thread(pid, pid);
    read_log(input, thread, draft)?;
    if log.is_some() {
        draft.warn(
            "This is the log of one process. Import its directory to get the trainer and every worker.",
        );
    }
    finish(draft)
}

pub(crate) fn read_directory(path: &Path, options: &Options) -> std::result::Result<Profile, Error> {
    let logs = list(path, options).map_err(|problem| problem.in_file(path))?;
    let mut draft = Draft::new(Format::Lotus, path);
    let trainers: Vec<_> =
        logs.iter().filter(|log| !log.is_worker).map(|log| draft.process(log.pid)).collect();
    if trainers.len() > 1 {
        draft.warn(
            "The logs do not say which of several trainers a worker served, so batches are not matched up.",
        );
    }
    for log in &logs {
        let (process, thread) = (draft.process(log.pid), draft.thread(log.pid, log.pid));
        if let [trainer] = trainers[..]
            && process != trainer
        {
            draft.builder.profile.processes[process].parent = Some(trainer);
        }
        let input = crate::open(&log.path)?;
        let read = foreign::refuse(input.head()).and_then(|()| read_log(input, thread, &mut draft));
        read.map_err(|problem| problem.in_file(&log.path))?;
    }
    finish(&mut draft).and_then(|()| draft.finish()).map_err(|problem| problem.in_file(path))
}

/// The logs of one run, the trainer's first.
fn list(directory: &Path, options: &Options) -> Result<Vec<Log>> {
    let mut logs = Vec::new();
    for entry in directory.read_dir()? {
        logs.extend(Log::named(&entry?.path()).filter(|log| log.path.is_file()));
    }
    logs.sort();
    let mut prefixes: Vec<_> = logs.iter().map(|log| log.prefix.as_str()).collect();
    prefixes.dedup();
    if prefixes.is_empty() {
        return Err(Problem::new(
            "it is a directory without LotusTrace logs, which are named PREFIX_main_pid_N and \
             PREFIX_worker_pid_N. For any other format, give the file",
        ));
    }
    let prefix = select(&prefixes, options.select.as_deref())?.to_owned();
    logs.retain(|log| log.prefix == prefix);
    match logs.windows(2).find(|pair| (pair[0].pid, pair[0].is_worker) == (pair[1].pid, pair[1].is_worker)) {
        Some(pair) => Err(Problem::new(format!("it has two logs of process {}; remove one", pair[0].pid))),
        None => Ok(logs),
    }
}

/// Adds one log's spans, with their times still counted from 1970.
fn read_log(input: Input, thread: ThreadId, draft: &mut Draft) -> Result<()> {
    let mut times = Timestamps::default();
    Records::new(input, is_record).each(draft, |Record { line, cells }, draft| {
        let used = cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1);
        let [name, start, duration] = cells[..used] else {
            return Err(Problem::new(format!(
                "a row has the three fields name,start,duration, and this one has {used}"
            )));
        };
        if name.eq_ignore_ascii_case("name") {
            return Ok(());
        }
        let (start, duration) = (times.parse(start, line)?, integer("duration", duration)?);
        let span = span(name, start, duration, thread, draft)?;
        draft.builder.profile.spans.extend(span);
        check_records(draft.builder.profile.spans.len())
    })?;
    times.check()
}

fn span(
    record: &str,
    start: u64,
    duration: u64,
    thread: ThreadId,
    draft: &mut Draft,
) -> Result<Option<Span>> {
    let name = record.strip_prefix('S').filter(|name| !name.is_empty()).ok_or_else(|| {
        Problem::new(format!("{} is not a LotusTrace record, whose name starts with S", quote(record)))
    })?;
    let mut span = Span {
        start,
        duration,
        thread,
        kind: SpanKind::Step,
        name: NameId::default(),
        batch: None,
        extra: 0,
    };
    let Some((name, number)) = name.rsplit_once('_').filter(|_| name.starts_with("Batch")) else {
        span.kind = if name == "Transform" { SpanKind::Item } else { SpanKind::Step };
        return Ok(Some(Span { name: draft.builder.name(name), ..span }));
    };
    let Some(&(_, kind)) = BATCH_KINDS.iter().find(|(known, _)| *known == name) else {
        draft.warn(format!("Records named {} are left out.", quote(&format!("S{name}_N"))));
        return Ok(None);
    };
    let out_of_order = kind == SpanKind::Wait && duration == OUT_OF_ORDER;
    let batch = Batch { number: integer("batch number", number)?, out_of_order, ..Batch::default() };
    let duration = if out_of_order || kind == SpanKind::Consume { 0 } else { duration };
    Ok(Some(Span { kind, duration, name: draft.builder.name(name), batch: Some(batch.into()), ..span }))
}

/// Puts the spans in order, tells epochs apart, and adds a sample for each step.
fn finish(draft: &mut Draft) -> Result<()> {
    let mut spans = std::mem::take(&mut draft.builder.profile.spans);
    spans.sort_by_key(|span| (span.start, span.thread, span.kind, span.duration));
    let repeats = spans.windows(2).filter(|pair| pair[0] == pair[1]).count();
    if repeats > 0 {
        draft.warn(format!("{repeats} rows repeat another to the nanosecond, and are counted again."));
    }
    let origin = spans.first().map_or(0, |span| span.start);
    let event = draft.event("time", Unit::Nanoseconds);
    let mut stacks = FxHashMap::default();
    // Batch numbers start again with each epoch.
    let mut seen = FxHashMap::<_, u32>::default();
    for span in &mut spans {
        span.start -= origin;
        draft.run().end = draft.run().end.max(span.start + span.duration);
        let profile = &draft.builder.profile;
        if let Some(batch) = &mut span.batch {
            let process = profile.threads[span.thread].process;
            let trainer = profile.processes[process].parent.unwrap_or(process);
            let count = seen.entry((trainer, span.kind, batch.number)).or_default();
            batch.epoch = std::mem::replace(count, *count + 1);
        } else if span.kind == SpanKind::Step {
            let stack = *stacks.entry(span.name).or_insert_with(|| {
                let name = draft.builder.profile.names[span.name].clone();
                let frame = draft.builder.named_frame(FrameKind::Marker, &name);
                draft.builder.push(None, frame)
            });
            draft.add(event, span.thread, span.start, stack, span.duration)?;
        }
    }
    draft.builder.profile.origin_unix_ns = origin;
    draft.builder.profile.spans = spans;
    Ok(())
}
