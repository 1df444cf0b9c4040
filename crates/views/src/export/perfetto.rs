//! A timeline in Chrome's trace format, which Perfetto opens.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use feedscope_profile::{Id, ProcessId, Profile, Span, SpanKind, ThreadId};
use serde_json::{Value, json};

use crate::batches::{BatchKey, Trainers};
use crate::metric::{Metric, is_imported};
use crate::names::Tasks;
use crate::{Error, Scope, gpu_lanes, text};

/// An instant is drawn this long, in nanoseconds, since an arrow can end only on a slice.
const INSTANT: u64 = 1000;
/// Two intervals of a GPU that are further apart than this have unknown time between them.
const GAP: u64 = 1_000_000;
/// So many batches may wait for the other end of their arrow.
const OPEN_ARROWS: usize = 100_000;

/// An interval on one thread.
struct Slice<'a> {
    start: u64,
    end: u64,
    name: &'a str,
    span: Option<&'a Span>,
    /// The CPU time of the samples that an untraced slice is made of.
    cpu: u64,
}

/// Writes traced spans with an arrow from each batch's making to its use, and memory as counters. An
/// untraced recording gives the stretches in which consecutive samples fell in the same row.
///
/// It takes the recording one stretch of time after another, and keeps only what is still open.
pub struct Perfetto<W> {
    out: W,
    is_first: bool,
    traced: bool,
    trainers: Trainers,
    pids: BTreeMap<ProcessId, u64>,
    tracks: BTreeMap<ThreadId, Track>,
    taken_pids: BTreeSet<u64>,
    taken_tids: BTreeSet<u64>,
    /// The batches of which only the making or only the use has been seen.
    arrows: BTreeMap<BatchKey, [Option<Anchor>; 2]>,
    arrow_count: u64,
}

/// One thread's lanes.
#[derive(Default)]
struct Track {
    tids: Vec<u64>,
    /// In each lane, the ends of the slices that are open.
    open: Vec<Vec<u64>>,
    /// Where its last sampled slice ends.
    end: u64,
}

type Threads<'a> = BTreeMap<ThreadId, Vec<Slice<'a>>>;

fn traced_slices<'a>(scope: &Scope<'a>) -> Threads<'a> {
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
    threads
}

fn sampled_slices<'a>(scope: &Scope<'a>) -> Result<Threads<'a>, Error> {
    let metric = Metric::choose(scope.profile, None)?;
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
fn lanes(slices: &mut [Slice], open: &mut Vec<Vec<u64>>) -> Vec<usize> {
    slices.sort_by_key(|slice| (slice.start, Reverse(slice.end)));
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

/// `wanted`, unless another host, a reused id or another lane has taken it.
fn free_id(taken: &mut BTreeSet<u64>, wanted: u32) -> u64 {
    /// Above every id that Linux gives out.
    const SPARE: u64 = 1 << 22;
    let spare = taken.last().map_or(SPARE, |last| SPARE.max(last + 1));
    let id = if wanted == 0 || taken.contains(&wanted.into()) { spare } else { wanted.into() };
    taken.insert(id);
    id
}

impl<W: Write> Perfetto<W> {
    /// Starts the export of all of `whole`, whose samples may be summed.
    pub fn new(whole: &Scope, mut out: W) -> Result<Self, Error> {
        let profile = whole.profile;
        let traced = !profile.spans.is_empty();
        if traced {
            super::require_spans(whole)?;
        } else if is_imported(profile) {
            let message = "the imported file has no times, so it has no timeline: try --format speedscope";
            return Err(Error::Unsupported(message.into()));
        } else {
            whole.require_samples(&Metric::choose(profile, None)?)?;
        }
        let about = json!({"origin_unix_ns": profile.origin_unix_ns.to_string(), "traced": traced});
        writeln!(out, "{{\"displayTimeUnit\":\"ms\",\"otherData\":{about},\"traceEvents\":[")?;
        let (pids, tracks, taken_pids, taken_tids, arrows) = Default::default();
        let trainers = Trainers::new(profile);
        let mut this = Self {
            out,
            is_first: true,
            traced,
            trainers,
            pids,
            tracks,
            taken_pids,
            taken_tids,
            arrows,
            arrow_count: 0,
        };
        this.counters(whole)?;
        this.gpus(whole)?;
        Ok(this)
    }

    /// Writes the next stretch of time.
    pub fn add(&mut self, scope: &Scope) -> Result<(), Error> {
        let threads = if self.traced { traced_slices(scope) } else { sampled_slices(scope)? };
        // A recording that is still being written may have gained processes meanwhile.
        for (thread, slices) in threads {
            if self.trainers.knows(scope.profile.threads[thread].process) {
                self.thread(scope, thread, slices)?;
            }
        }
        while self.arrows.len() > OPEN_ARROWS {
            self.arrows.pop_first();
        }
        Ok(())
    }

    /// Ends the file.
    pub fn finish(mut self) -> Result<(), Error> {
        Ok(self.out.write_all(b"\n]}\n")?)
    }

    fn write(&mut self, event: Value) -> io::Result<()> {
        let separator = if std::mem::take(&mut self.is_first) { "" } else { ",\n" };
        write!(self.out, "{separator}{}", text::compact_json(&event)?)
    }

    fn pid(&mut self, scope: &Scope, process: ProcessId) -> io::Result<u64> {
        if let Some(&pid) = self.pids.get(&process) {
            return Ok(pid);
        }
        let pid = free_id(&mut self.taken_pids, scope.profile.processes[process].pid);
        self.pids.insert(process, pid);
        let name = Tasks::new(scope.profile, scope.attribution).process(process);
        self.write(json!({"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}}))?;
        let order = json!({"sort_index": process.index()});
        self.write(json!({"ph": "M", "name": "process_sort_index", "pid": pid, "args": order}))?;
        Ok(pid)
    }

    fn thread(&mut self, scope: &Scope, id: ThreadId, mut slices: Vec<Slice>) -> io::Result<()> {
        let profile = scope.profile;
        let pid = self.pid(scope, profile.threads[id].process)?;
        let mut track = self.tracks.remove(&id).unwrap_or_default();
        if let Some(first) = slices.first_mut().filter(|_| !self.traced) {
            first.start = first.start.max(track.end).min(first.end);
        }
        for (lane, slice) in lanes(&mut slices, &mut track.open).into_iter().zip(&slices) {
            if lane == track.tids.len() {
                let tid = free_id(&mut self.taken_tids, profile.threads[id].tid);
                let name = Tasks::new(profile, scope.attribution).thread(id)
                    + if lane > 0 { " (overlapping)" } else { "" };
                self.write(
                    json!({"ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": {"name": name}}),
                )?;
                track.tids.push(tid);
            }
            self.slice(profile, slice, Anchor { pid, tid: track.tids[lane], time: slice.start })?;
            track.end = slice.end;
        }
        self.tracks.insert(id, track);
        Ok(())
    }

    fn slice(&mut self, profile: &Profile, slice: &Slice, at: Anchor) -> io::Result<()> {
        let (ts, dur) = (microseconds(slice.start), microseconds(slice.end - slice.start));
        let mut event = json!({"ph": "X", "name": text::plain(slice.name), "pid": at.pid, "tid": at.tid, "ts": ts, "dur": dur});
        let Some(span) = slice.span else {
            (event["cat"], event["args"]) = (json!("sampled"), json!({"cpu_ns": slice.cpu}));
            return self.write(event);
        };
        event["cat"] = json!(if span.batch.is_some() { "batch" } else { "call" });
        let Some((batch, key)) = span.batch.as_ref().zip(self.trainers.key(profile, span)) else {
            return self.write(event);
        };
        event["name"] = json!(format!("{} {}", slice.name, batch.number));
        event["args"] = json!({"loader": batch.loader, "epoch": batch.epoch, "batch": batch.number});
        match span.kind {
            SpanKind::Preprocess => {
                event["args"]["indices"] =
                    json!(batch.indices.iter().map(u64::to_string).collect::<Vec<_>>().join(" "));
                self.write(event).and_then(|()| self.arrow(key, 0, at))
            }
            SpanKind::Consume => self.write(event).and_then(|()| self.arrow(key, 1, at)),
            _ => {
                event["args"]["out_of_order"] = json!(batch.out_of_order);
                self.write(event)
            }
        }
    }

    /// Notes one `end` of a batch's arrow, and draws it once both are known.
    fn arrow(&mut self, key: BatchKey, end: usize, at: Anchor) -> io::Result<()> {
        let ends = self.arrows.entry(key).or_default();
        ends[end] = Some(at);
        let [Some(made), Some(used)] = *ends else { return Ok(()) };
        self.arrows.remove(&key);
        self.arrow_count += 1;
        [("s", made), ("f", used)].into_iter().try_for_each(|(phase, at)| {
            self.write(json!({
                "ph": phase, "bp": "e", "cat": "batch", "name": "batch", "id": self.arrow_count,
                "pid": at.pid, "tid": at.tid, "ts": microseconds(at.time),
            }))
        })
    }

    fn counters(&mut self, scope: &Scope) -> io::Result<()> {
        scope.gauges().try_for_each(|gauge| {
            let (pid, name) =
                (self.pid(scope, gauge.process)?, text::plain(&scope.profile.names[gauge.name]));
            let ts = microseconds(gauge.time);
            self.write(json!({"ph": "C", "name": name, "pid": pid, "ts": ts, "args": {"bytes": gauge.value}}))
        })
    }

    /// A counter holds its value until the next, so time without a figure is drawn below zero.
    fn gpus(&mut self, scope: &Scope) -> io::Result<()> {
        for lane in gpu_lanes::of(scope) {
            let pid = self.pid(scope, lane.process)?;
            for (at, it) in lane.activity.iter().enumerate() {
                let gap =
                    lane.activity.get(at + 1).is_none_or(|next| next.start > it.end.saturating_add(GAP));
                let levels = [(it.start, (100.0 * it.busy).round() as i32)].into_iter();
                for (time, level) in levels.chain(gap.then_some((it.end, -1))) {
                    let (ts, args) = (microseconds(time), json!({"busy %": level}));
                    self.write(json!({"ph": "C", "name": lane.name, "pid": pid, "ts": ts, "args": args}))?;
                }
            }
        }
        Ok(())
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
            let placed: Vec<_> = lanes(&mut slices, &mut Vec::new()).into_iter().zip(&slices).collect();
            for (index, (lane, earlier)) in placed.iter().enumerate() {
                for (_, later) in placed[index + 1..].iter().filter(|(other, _)| other == lane) {
                    prop_assert!(later.start >= earlier.end || later.end <= earlier.end);
                }
            }
        }
    }
}
