//! A timeline in Chrome's trace format, which Perfetto opens.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use feedscope_profile::{Id, ProcessId, Profile, Span, SpanKind, ThreadId};
use serde_json::{Value, json};

use crate::batches::{BatchKey, Trainers};
use crate::metric::{Metric, is_imported};
use crate::names::Tasks;
use crate::{Error, Scope, text};

/// An instant is drawn this long, in nanoseconds, since an arrow can end only on a slice.
const INSTANT: u64 = 1000;

/// An interval on one thread.
struct Slice<'a> {
    start: u64,
    end: u64,
    name: &'a str,
    span: Option<&'a Span>,
    /// The CPU time of the samples that an untraced slice is made of.
    cpu: u64,
}

/// Traced spans with an arrow from each batch's making to its use, and memory as counters. An
/// untraced recording gives the stretches in which consecutive samples fell in the same row.
pub fn perfetto(scope: &Scope) -> Result<String, Error> {
    let profile = scope.profile;
    let traced = !profile.spans.is_empty();
    let threads = if traced { traced_slices(scope)? } else { sampled_slices(scope)? };
    let mut trace = Trace::new(scope);
    for (thread, slices) in threads {
        trace.thread(thread, slices);
    }
    trace.arrows();
    trace.counters();
    let events = trace.events.iter().map(text::compact_json).collect::<Result<Vec<_>, _>>()?;
    let about = json!({"origin_unix_ns": profile.origin_unix_ns.to_string(), "traced": traced});
    Ok(format!(
        "{{\"displayTimeUnit\":\"ms\",\"otherData\":{about},\"traceEvents\":[\n{}\n]}}\n",
        events.join(",\n")
    ))
}

type Threads<'a> = BTreeMap<ThreadId, Vec<Slice<'a>>>;

fn traced_slices<'a>(scope: &Scope<'a>) -> Result<Threads<'a>, Error> {
    super::require_spans(scope)?;
    let mut threads = Threads::new();
    for span in scope.spans() {
        let (name, duration) = match span.kind {
            SpanKind::Step | SpanKind::Operator => (scope.profile.names[span.name].as_str(), span.duration),
            SpanKind::Item => ("transform item", span.duration),
            SpanKind::Preprocess => ("make batch", span.duration),
            SpanKind::Wait => ("wait for batch", span.duration),
            SpanKind::Consume => ("use batch", INSTANT),
        };
        let end = span.start.saturating_add(duration.max(1));
        threads.entry(span.thread).or_default().push(Slice {
            start: span.start,
            end,
            name,
            span: Some(span),
            cpu: 0,
        });
    }
    Ok(threads)
}

fn sampled_slices<'a>(scope: &Scope<'a>) -> Result<Threads<'a>, Error> {
    if is_imported(scope.profile) {
        let message = "the imported file has no times, so it has no timeline: try --format speedscope";
        return Err(Error::Unsupported(message.into()));
    }
    let metric = Metric::choose(scope.profile, None)?;
    scope.require_samples(&metric)?;
    let mut threads = Threads::new();
    for (sample, label, cpu) in scope.samples(&metric) {
        let name = &scope.attribution.rows[label.row].name;
        let slice = Slice { start: sample.time.saturating_sub(cpu), end: sample.time, name, span: None, cpu };
        threads.entry(sample.thread).or_default().push(slice);
    }
    for slices in threads.values_mut() {
        slices.sort_by_key(|slice| slice.end);
        slices.dedup_by(|next, last| {
            let joins = next.name == last.name && next.start <= last.end.saturating_add(next.cpu / 4);
            if joins {
                (last.end, last.cpu) = (next.end, last.cpu.saturating_add(next.cpu));
            }
            next.start = next.start.max(last.end);
            joins
        });
    }
    Ok(threads)
}

/// Sorts `slices` and gives each the first lane in which it nests: Perfetto drops one that does not.
fn lanes(slices: &mut [Slice]) -> Vec<usize> {
    slices.sort_by_key(|slice| (slice.start, Reverse(slice.end)));
    let mut open: Vec<Vec<u64>> = Vec::new();
    let mut lane_of = |slice: &Slice| {
        let fits = |ends: &mut Vec<u64>| {
            while ends.pop_if(|end| *end <= slice.start).is_some() {}
            ends.last().is_none_or(|&end| slice.end <= end)
        };
        let lane = open.iter_mut().position(fits).unwrap_or(open.len());
        open.resize_with(open.len().max(lane + 1), Vec::new);
        open[lane].push(slice.end);
        lane
    };
    slices.iter().map(&mut lane_of).collect()
}

fn microseconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1e3
}

/// Where an arrow starts or ends.
#[derive(Clone, Copy)]
struct Anchor {
    pid: u64,
    tid: u64,
    time: u64,
}

struct Trace<'a> {
    scope: &'a Scope<'a>,
    tasks: Tasks<'a>,
    trainers: Trainers,
    events: Vec<Value>,
    pids: BTreeMap<ProcessId, u64>,
    taken_pids: BTreeSet<u64>,
    taken_tids: BTreeSet<u64>,
    arrows: BTreeMap<BatchKey, [Option<Anchor>; 2]>,
}

/// `wanted`, unless another host, a reused id or another lane has taken it.
fn free_id(taken: &mut BTreeSet<u64>, wanted: u32) -> u64 {
    /// Above every id that Linux gives out.
    const SPARE: u64 = 1 << 22;
    let spare = taken.last().map_or(SPARE, |last| SPARE.max(last + 1));
    let id = if wanted == 0 || taken.contains(&wanted.into()) { spare } else { wanted.into() };
    taken.insert(id);
    id
}

impl<'a> Trace<'a> {
    fn new(scope: &'a Scope<'a>) -> Self {
        Self {
            scope,
            tasks: Tasks::new(scope.profile, scope.attribution),
            trainers: Trainers::new(scope.profile),
            events: Vec::new(),
            pids: BTreeMap::new(),
            taken_pids: BTreeSet::new(),
            taken_tids: BTreeSet::new(),
            arrows: BTreeMap::new(),
        }
    }

    fn pid(&mut self, process: ProcessId) -> u64 {
        *self.pids.entry(process).or_insert_with(|| {
            let pid = free_id(&mut self.taken_pids, self.scope.profile.processes[process].pid);
            let name = self.tasks.process(process);
            self.events.push(json!({"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}}));
            let order = json!({"sort_index": process.index()});
            self.events.push(json!({"ph": "M", "name": "process_sort_index", "pid": pid, "args": order}));
            pid
        })
    }

    fn thread(&mut self, id: ThreadId, mut slices: Vec<Slice>) {
        let profile = self.scope.profile;
        let pid = self.pid(profile.threads[id].process);
        let mut tids = Vec::new();
        for (lane, slice) in lanes(&mut slices).into_iter().zip(&slices) {
            if lane == tids.len() {
                let tid = free_id(&mut self.taken_tids, profile.threads[id].tid);
                let name = self.tasks.thread(id) + if lane > 0 { " (overlapping)" } else { "" };
                self.events.push(
                    json!({"ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": {"name": name}}),
                );
                tids.push(tid);
            }
            self.slice(profile, slice, Anchor { pid, tid: tids[lane], time: slice.start });
        }
    }

    fn slice(&mut self, profile: &Profile, slice: &Slice, at: Anchor) {
        let (ts, dur) = (microseconds(slice.start), microseconds(slice.end - slice.start));
        let mut event = json!({"ph": "X", "name": text::plain(slice.name), "pid": at.pid, "tid": at.tid, "ts": ts, "dur": dur});
        let Some(span) = slice.span else {
            (event["cat"], event["args"]) = (json!("sampled"), json!({"cpu_ns": slice.cpu}));
            return self.events.push(event);
        };
        event["cat"] = json!(if span.batch.is_some() { "batch" } else { "call" });
        if let Some((batch, key)) = span.batch.as_ref().zip(self.trainers.key(profile, span)) {
            event["name"] = json!(format!("{} {}", slice.name, batch.number));
            event["args"] = json!({"loader": batch.loader, "epoch": batch.epoch, "batch": batch.number});
            let ends = self.arrows.entry(key).or_default();
            match span.kind {
                SpanKind::Preprocess => {
                    event["args"]["indices"] =
                        json!(batch.indices.iter().map(u64::to_string).collect::<Vec<_>>().join(" "));
                    ends[0] = Some(at);
                }
                SpanKind::Consume => ends[1] = Some(at),
                _ => event["args"]["out_of_order"] = json!(batch.out_of_order),
            }
        }
        self.events.push(event);
    }

    fn arrows(&mut self) {
        let whole = self.arrows.values().filter_map(|&[made, used]| made.zip(used));
        for (id, (made, used)) in whole.enumerate() {
            for (phase, at) in [("s", made), ("f", used)] {
                self.events.push(json!({
                    "ph": phase, "bp": "e", "cat": "batch", "name": "batch", "id": id + 1,
                    "pid": at.pid, "tid": at.tid, "ts": microseconds(at.time),
                }));
            }
        }
    }

    fn counters(&mut self) {
        let scope = self.scope;
        for gauge in scope.gauges() {
            let (pid, name) = (self.pid(gauge.process), text::plain(&scope.profile.names[gauge.name]));
            let ts = microseconds(gauge.time);
            self.events
                .push(json!({"ph": "C", "name": name, "pid": pid, "ts": ts, "args": {"bytes": gauge.value}}));
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn slices_in_one_lane_nest(spans in prop::collection::vec((0..50_u64, 1..30_u64), 0..30)) {
            let slice = |&(start, length): &(u64, u64)| Slice { start, end: start + length, name: "", span: None, cpu: 0 };
            let mut slices: Vec<_> = spans.iter().map(slice).collect();
            let placed: Vec<_> = lanes(&mut slices).into_iter().zip(&slices).collect();
            for (index, (lane, earlier)) in placed.iter().enumerate() {
                for (_, later) in placed[index + 1..].iter().filter(|(other, _)| other == lane) {
                    prop_assert!(later.start >= earlier.end || later.end <= earlier.end);
                }
            }
        }
    }
}
