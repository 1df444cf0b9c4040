//! The bulky parts of a chunk, column by column and as differences, which compress far better than
//! rows do. Like [`rows`](super::rows), these layouts never change once released.

use std::mem::replace;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::rows::{Batch, Isa, MarkKind, PythonRead, SpanKind, WalkEnd};
use crate::{
    EventId, FrameId, Mark, MarkedId, NameId, ObjectId, Reading, Sample, Span, StackId, StackNode, ThreadId,
};

/// Integers as multiples of the largest power of ten that divides them all.
#[derive(Debug, Default, Serialize, Deserialize)]
struct Scaled {
    scale: i64,
    values: Vec<i64>,
}

impl Scaled {
    fn new(values: impl Iterator<Item = u64>) -> Self {
        let mut values: Vec<i64> = values.map(|value| value as i64).collect();
        let divides = |scale: &i64| values.iter().all(|value| value % scale == 0);
        let scale = [1_000_000, 100_000, 10_000, 1000, 100, 10].into_iter().find(divides).unwrap_or(1);
        values.iter_mut().for_each(|value| *value /= scale);
        Self { scale, values }
    }

    fn get(&self, index: usize) -> Option<u64> {
        Some(self.values.get(index)?.wrapping_mul(self.scale) as u64)
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct StackColumns {
    /// How many nodes back the parent is, or zero for none.
    distances: Vec<u32>,
    /// The difference from the frame of the node before.
    frames: Vec<i32>,
}

impl StackColumns {
    /// Encodes `nodes`, the first of which has the index `first`.
    pub fn encode(first: usize, nodes: &[StackNode]) -> Self {
        let mut columns = Self::default();
        let mut frame = 0u32;
        for (index, node) in (first as u32..).zip(nodes) {
            columns.distances.push(node.parent.map_or(0, |parent| index - parent.0));
            columns.frames.push(node.frame.0.wrapping_sub(frame) as i32);
            frame = node.frame.0;
        }
        columns
    }

    pub fn decode(self, first: usize) -> Option<Vec<StackNode>> {
        let mut frame = 0u32;
        let rows = (first as u32..).zip(self.distances).zip(self.frames);
        rows.map(|((index, distance), step)| {
            frame = frame.wrapping_add(step as u32);
            let parent = (distance > 0).then_some(StackId(index.checked_sub(distance)?));
            Some(StackNode { parent, frame: FrameId(frame) })
        })
        .collect()
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct SampleColumns {
    /// The difference from the sample before.
    times: Scaled,
    weights: Scaled,
    stacks: Vec<StackId>,
    threads: Vec<ThreadId>,
    events: Vec<EventId>,
    ends: Vec<WalkEnd>,
    reads: Vec<PythonRead>,
    isas: Vec<Isa>,
    spinning: Vec<bool>,
}

impl SampleColumns {
    pub fn encode(samples: &[Sample]) -> Self {
        let mut time = 0;
        Self {
            times: Scaled::new(samples.iter().map(|s| s.time.wrapping_sub(replace(&mut time, s.time)))),
            weights: Scaled::new(samples.iter().map(|s| s.weight)),
            stacks: samples.iter().map(|s| s.stack).collect(),
            threads: samples.iter().map(|s| s.thread).collect(),
            events: samples.iter().map(|s| s.event).collect(),
            ends: samples.iter().map(|s| s.end.into()).collect(),
            reads: samples.iter().map(|s| s.python.into()).collect(),
            isas: samples.iter().map(|s| s.isa.into()).collect(),
            spinning: samples.iter().map(|s| s.spinning).collect(),
        }
    }

    /// Appends to `samples`, since a buffer for each chunk costs fresh pages and a copy.
    pub fn decode_onto(self, samples: &mut Vec<Sample>) -> Option<()> {
        let mut time = 0u64;
        samples.reserve(self.stacks.len());
        for (index, &stack) in self.stacks.iter().enumerate() {
            time = time.wrapping_add(self.times.get(index)?);
            samples.push(Sample {
                time,
                weight: self.weights.get(index)?,
                thread: *self.threads.get(index)?,
                stack,
                event: *self.events.get(index)?,
                end: self.ends.get(index)?.clone().into(),
                python: self.reads.get(index)?.clone().into(),
                isa: self.isas.get(index)?.clone().into(),
                spinning: *self.spinning.get(index)?,
                extra: 0,
            });
        }
        Some(())
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct SpanColumns {
    /// The distance from the end of the span before: small, since a thread's steps follow each other.
    gaps: Scaled,
    durations: Scaled,
    threads: Vec<ThreadId>,
    kinds: Vec<SpanKind>,
    names: Vec<NameId>,
    batches: Vec<Option<Box<Batch>>>,
}

impl SpanColumns {
    pub fn encode(spans: &[Span]) -> Self {
        let mut end = 0;
        let gap = |s: &Span| s.start.wrapping_sub(replace(&mut end, s.start.wrapping_add(s.duration)));
        Self {
            gaps: Scaled::new(spans.iter().map(gap)),
            durations: Scaled::new(spans.iter().map(|s| s.duration)),
            threads: spans.iter().map(|s| s.thread).collect(),
            kinds: spans.iter().map(|s| s.kind.into()).collect(),
            names: spans.iter().map(|s| s.name).collect(),
            batches: spans.iter().map(|s| s.batch.clone().map(|batch| Box::new((*batch).into()))).collect(),
        }
    }

    pub fn decode(self) -> Option<Vec<Span>> {
        let mut end = 0u64;
        let decode = |(index, batch): (usize, Option<Box<Batch>>)| {
            let batch = batch.map(|batch| Box::new((*batch).into()));
            let start = end.wrapping_add(self.gaps.get(index)?);
            let duration = self.durations.get(index)?;
            end = start.wrapping_add(duration);
            let (thread, kind) = (*self.threads.get(index)?, self.kinds.get(index)?.clone().into());
            Some(Span { start, duration, thread, kind, name: *self.names.get(index)?, batch, extra: 0 })
        };
        self.batches.into_iter().enumerate().map(decode).collect()
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct ReadingColumns {
    /// The difference from the reading before.
    times: Scaled,
    objects: Vec<ObjectId>,
    names: Vec<NameId>,
    /// The difference from the reading before, which is most often of the same count.
    values: Vec<i64>,
}

impl ReadingColumns {
    pub fn encode(readings: &[Reading]) -> Self {
        let (mut time, mut value) = (0, 0);
        Self {
            times: Scaled::new(readings.iter().map(|r| r.time.wrapping_sub(replace(&mut time, r.time)))),
            objects: readings.iter().map(|r| r.object).collect(),
            names: readings.iter().map(|r| r.name).collect(),
            values: readings.iter().map(|r| r.value.wrapping_sub(replace(&mut value, r.value))).collect(),
        }
    }

    pub fn decode(self) -> Option<Vec<Reading>> {
        let (mut time, mut value) = (0u64, 0i64);
        let decode = |(index, &object)| {
            time = time.wrapping_add(self.times.get(index)?);
            value = value.wrapping_add(*self.values.get(index)?);
            Some(Reading { time, object, name: *self.names.get(index)?, value })
        };
        self.objects.iter().enumerate().map(decode).collect()
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct MarkColumns {
    /// The distance from the end of the mark before.
    gaps: Scaled,
    durations: Scaled,
    /// The part of the duration that is not inside the calls: zero unless several were summed.
    between: Scaled,
    threads: Vec<ThreadId>,
    sources: Vec<MarkedId>,
    kinds: Vec<MarkKind>,
    epochs: Vec<u32>,
    /// The difference from the number that follows the last mark of the same source and kind.
    jumps: Vec<i64>,
    calls: Vec<u32>,
    items: Vec<u64>,
}

impl MarkColumns {
    pub fn encode(marks: &[Mark]) -> Self {
        let (mut end, mut next) = (0, FxHashMap::default());
        let duration = |mark: &Mark| mark.end.wrapping_sub(mark.start);
        let jump = |mark: &Mark| {
            let expected = next.insert((mark.source, mark.kind), mark.number.wrapping_add(mark.calls.into()));
            mark.number.wrapping_sub(expected.unwrap_or(0)) as i64
        };
        Self {
            gaps: Scaled::new(marks.iter().map(|mark| mark.start.wrapping_sub(replace(&mut end, mark.end)))),
            durations: Scaled::new(marks.iter().map(duration)),
            between: Scaled::new(marks.iter().map(|mark| duration(mark).wrapping_sub(mark.inside))),
            threads: marks.iter().map(|mark| mark.thread).collect(),
            sources: marks.iter().map(|mark| mark.source).collect(),
            kinds: marks.iter().map(|mark| mark.kind.into()).collect(),
            epochs: marks.iter().map(|mark| mark.epoch).collect(),
            jumps: marks.iter().map(jump).collect(),
            calls: marks.iter().map(|mark| mark.calls).collect(),
            items: marks.iter().map(|mark| mark.items).collect(),
        }
    }

    /// `None` if a mark ends before it starts, spends longer inside than it lasts, or stands for no call.
    pub fn decode(self, gpu: &GapColumns) -> Option<Vec<Mark>> {
        let (mut end, mut next) = (0u64, FxHashMap::<_, u64>::default());
        let decode = |(index, &thread)| {
            let (start, duration) = (end.wrapping_add(self.gaps.get(index)?), self.durations.get(index)?);
            end = start.checked_add(duration)?;
            let inside = duration.checked_sub(self.between.get(index)?)?;
            let kind: crate::MarkKind = self.kinds.get(index)?.clone().into();
            let (source, calls) = (*self.sources.get(index)?, *self.calls.get(index)?);
            let expected = next.entry((source, kind)).or_default();
            let number = expected.wrapping_add(*self.jumps.get(index)? as u64);
            *expected = number.checked_add(calls.into()).filter(|_| calls > 0)?;
            let (epoch, items) = (*self.epochs.get(index)?, *self.items.get(index)?);
            let (gpu_busy, gpu_idle) = gpu.get(index)?;
            Some(Mark {
                start,
                end,
                inside,
                gpu_busy,
                gpu_idle,
                thread,
                source,
                kind,
                epoch,
                number,
                calls,
                items,
            })
        };
        self.threads.iter().enumerate().map(decode).collect()
    }
}

/// What the GPU did in each of a chunk's marks.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct GapColumns(Option<[Scaled; 2]>);

impl GapColumns {
    /// `None` if it was measured in none of them.
    pub fn encode(marks: &[Mark]) -> Option<Self> {
        let column = |part: fn(&Mark) -> u64| Scaled::new(marks.iter().map(part));
        let is_measured = marks.iter().any(|mark| mark.gpu_busy > 0 || mark.gpu_idle > 0);
        is_measured.then(|| Self(Some([column(|mark| mark.gpu_busy), column(|mark| mark.gpu_idle)])))
    }

    fn get(&self, index: usize) -> Option<(u64, u64)> {
        self.0.as_ref().map_or(Some((0, 0)), |[busy, idle]| busy.get(index).zip(idle.get(index)))
    }
}
