//! Statistics of traced spans: each step's calls, and each batch's making, wait and delay.

use std::collections::BTreeMap;

use feedscope_profile::{ProcessId, Profile, Span, SpanKind, Table};
use serde::Serialize;

use crate::seconds;

/// The distribution of some durations, in seconds. Percentiles are interpolated, as NumPy's are.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Spread {
    /// How many there are.
    pub calls: usize,
    /// Their sum.
    pub total: f64,
    /// Their mean.
    pub mean: f64,
    /// The 50th percentile.
    pub median: f64,
    /// The 90th percentile.
    pub p90: f64,
    /// The 99th percentile.
    pub p99: f64,
    /// The sample standard deviation, or zero for a single call.
    pub deviation: f64,
    /// The shortest.
    pub min: f64,
    /// The longest.
    pub max: f64,
}

impl Spread {
    /// The same for `calls` of which these are a fair sample.
    fn scaled(self, calls: usize) -> Self {
        if calls == self.calls { self } else { Self { calls, total: self.mean * calls as f64, ..self } }
    }

    /// The spread of durations in nanoseconds, if there are any.
    pub fn of(mut durations: Vec<u64>) -> Option<Self> {
        durations.sort_unstable();
        let last = durations.len().checked_sub(1)?;
        let percentile = |share: f64| {
            let at = share * last as f64;
            let (low, high) =
                (seconds(durations[at.floor() as usize]), seconds(durations[at.ceil() as usize]));
            low + (high - low) * at.fract()
        };
        let total = durations.iter().map(|&duration| u128::from(duration)).sum::<u128>() as f64 / 1e9;
        let mean = total / durations.len() as f64;
        let squares: f64 = durations.iter().map(|&duration| (seconds(duration) - mean).powi(2)).sum();
        Some(Self {
            calls: durations.len(),
            total,
            mean,
            median: percentile(0.5),
            p90: percentile(0.9),
            p99: percentile(0.99),
            deviation: (squares / last.max(1) as f64).sqrt(),
            min: percentile(0.0),
            max: percentile(1.0),
        })
    }
}

/// The calls of one step.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Step {
    /// Its row's name.
    pub name: String,
    /// How long its calls took.
    #[serde(flatten)]
    pub durations: Spread,
}

/// What was traced of one batch. A part is `None` where its span is missing.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct BatchRecord {
    /// The process that made it, or else the one that took it.
    pub pid: u32,
    /// Which of its trainer's loaders made it.
    pub loader: u32,
    /// The pass over that loader.
    pub epoch: u32,
    /// Its number within the pass.
    pub number: u64,
    /// When its first span began.
    pub start_ns: u64,
    /// How long it took to make.
    pub preprocess_ns: Option<u64>,
    /// How long the trainer waited for it.
    pub wait_ns: Option<u64>,
    /// How long it lay finished before the trainer took it.
    pub delay_ns: Option<u64>,
    /// Whether it arrived ahead of an earlier one.
    pub out_of_order: bool,
    /// Its dataset indices, where they are known.
    pub indices: Vec<u64>,
}

/// What a trace says.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct SpanStatistics {
    /// Each step, greatest total first.
    pub steps: Vec<Step>,
    /// The time to make a batch.
    pub batch_time: Option<Spread>,
    /// The trainer's waits for batches.
    pub waits: Option<Spread>,
    /// The times for which finished batches lay unused.
    pub delays: Option<Spread>,
    /// How many batches arrived ahead of an earlier one.
    pub out_of_order: usize,
    /// Every batch, by trainer, loader, epoch and number.
    pub batches: Vec<BatchRecord>,
}

impl SpanStatistics {
    /// The `count` batches that took longest to make, slowest first.
    pub fn slowest(&self, count: usize) -> Vec<&BatchRecord> {
        let mut made: Vec<_> = self.batches.iter().filter(|batch| batch.preprocess_ns.is_some()).collect();
        made.sort_by_key(|batch| std::cmp::Reverse(batch.preprocess_ns));
        made.truncate(count);
        made
    }
}

/// The statistics of the `selected` spans.
pub fn span_statistics(profile: &Profile, selected: &dyn Fn(&Span) -> bool) -> SpanStatistics {
    let (mut durations, mut calls) = (profile.names.map(|_| Vec::new()), profile.names.map(|_| 0));
    for span in profile.spans.iter().filter(|span| span.kind == SpanKind::Step && selected(span)) {
        durations[span.name].push(span.duration);
        calls[span.name] += 1 + span.extra as usize;
    }
    let step = |(id, name): (_, &String)| {
        Some(Step {
            name: name.clone(),
            durations: Spread::of(std::mem::take(&mut durations[id]))?.scaled(calls[id]),
        })
    };
    let mut steps: Vec<_> = profile.names.iter().filter_map(step).collect();
    steps.sort_by(|a, b| b.durations.total.total_cmp(&a.durations.total));
    let batches = batches(profile, selected);
    let spread = |kind: SpanKind, part: fn(&BatchRecord) -> Option<u64>| {
        let spread = Spread::of(batches.iter().filter_map(part).collect())?;
        let left_out =
            profile.spans.iter().filter(|span| span.extra > 0 && span.kind == kind && selected(span));
        Some(spread.scaled(spread.calls + left_out.map(|span| span.extra as usize).sum::<usize>()))
    };
    SpanStatistics {
        steps,
        batch_time: spread(SpanKind::Preprocess, |batch| batch.preprocess_ns),
        waits: spread(SpanKind::Wait, |batch| batch.wait_ns),
        delays: spread(SpanKind::Consume, |batch| batch.delay_ns),
        out_of_order: batches.iter().filter(|batch| batch.out_of_order).count(),
        batches,
    }
}

/// For each process, the nearest among it and its ancestors that takes batches.
fn takers(profile: &Profile) -> Table<ProcessId, Option<ProcessId>> {
    let mut takers = profile.processes.map(|_| None);
    for span in profile.spans.iter().filter(|span| matches!(span.kind, SpanKind::Wait | SpanKind::Consume)) {
        let process = profile.threads[span.thread].process;
        takers[process] = Some(process);
    }
    for (id, process) in profile.processes.iter() {
        takers[id] = takers[id].or(process.parent.and_then(|parent| takers[parent]));
    }
    takers
}

fn batches(profile: &Profile, selected: &dyn Fn(&Span) -> bool) -> Vec<BatchRecord> {
    let takers = takers(profile);
    let mut batches = BTreeMap::<_, Vec<&Span>>::new();
    for span in profile.spans.iter().filter(|span| selected(span)) {
        let Some(batch) = &span.batch else { continue };
        let process = profile.threads[span.thread].process;
        let key = (profile.processes[process].run, takers[process], batch.loader, batch.epoch, batch.number);
        batches.entry(key).or_default().push(span);
    }
    let record = |((_, _, loader, epoch, number), spans): (_, Vec<&Span>)| {
        let find = |kind| spans.iter().copied().find(|span| span.kind == kind);
        let (made, waited) = (find(SpanKind::Preprocess), find(SpanKind::Wait));
        let delay = |(made, taken): (&Span, &Span)| {
            taken.start.saturating_sub(made.start.saturating_add(made.duration))
        };
        BatchRecord {
            pid: profile.process_of(made.unwrap_or(spans[0]).thread).pid,
            loader,
            epoch,
            number,
            start_ns: spans.iter().map(|span| span.start).min().unwrap_or(0),
            preprocess_ns: made.map(|span| span.duration),
            wait_ns: waited.map(|span| span.duration),
            delay_ns: made.zip(find(SpanKind::Consume)).map(delay),
            out_of_order: spans
                .iter()
                .any(|span| span.batch.as_ref().is_some_and(|batch| batch.out_of_order)),
            indices: made
                .and_then(|span| span.batch.as_ref())
                .map(|batch| batch.indices.clone())
                .unwrap_or_default(),
        }
    };
    batches.into_iter().map(record).collect()
}
