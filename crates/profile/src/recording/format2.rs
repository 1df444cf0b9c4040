//! Format 2: numbered chunks of tagged sections. To store something new, add a tag.

use std::cmp::Ordering;
use std::io;
use std::ops::Range;

use rustc_hash::FxHashMap;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::chunk::{Chunk, Fault, Tables, Timeline};
use super::columns::{GapColumns, MarkColumns, ReadingColumns, SampleColumns, SpanColumns};
use super::rows::{self, convert, convert_indexed};
use super::stream::{Deflater, Inflater};
use crate::ThreadId;

/// What a section holds. A released tag keeps its meaning and layout for good.
mod tag {
    // Among the tables.
    pub const ORIGIN: u32 = 1;
    pub const RUNS: u32 = 2;
    pub const PROCESSES: u32 = 3;
    pub const THREADS: u32 = 4;
    pub const EVENTS: u32 = 5;
    pub const NAMES: u32 = 6;
    pub const LIBRARIES: u32 = 7;
    pub const FUNCTIONS: u32 = 8;
    pub const CLASSES: u32 = 9;
    pub const FRAMES: u32 = 10;
    pub const STACKS: u32 = 11;
    pub const OBJECTS: u32 = 12;
    /// Which of this chunk's functions are generators.
    pub const GENERATORS: u32 = 13;
    /// Which of this chunk's frames have an instance, and that.
    pub const INSTANCES: u32 = 14;
    pub const GPUS: u32 = 20;
    pub const MARKED: u32 = 21;
    /// Each row is JSON.
    pub const TROUBLES: u32 = 22;
    /// When this chunk's GPUs were shared.
    pub const GPU_SHARING: u32 = 30;

    // In the timeline.
    pub const SAMPLES: u32 = 64;
    pub const SPANS: u32 = 65;
    pub const GAUGES: u32 = 66;
    pub const READINGS: u32 = 67;
    pub const GPU_ACTIVITY: u32 = 72;
    pub const MARKS: u32 = 73;
    pub const GPU_GAPS: u32 = 74;
}

/// The timeline's stream starts anew after this many plain bytes. A reader that wants a window
/// inflates at most so much before it, and a stream so long has little more to learn.
const STREAM_BYTES: usize = 1 << 20;
const MILLISECOND: u64 = 1_000_000;

/// The uncompressed start of a chunk. The tables' piece follows, and then the timeline's.
#[derive(Debug, Serialize, Deserialize)]
struct Head {
    /// Counted from zero.
    number: u64,
    /// The end of the first run so far.
    end: u64,
    /// A start and a length in milliseconds that cover all of this chunk's timeline.
    covers: Option<(u64, u64)>,
    /// Whether the timeline's piece starts a stream, and so needs none of those before it.
    fresh: bool,
    table_bytes: usize,
}

/// Sections one after the other, each a tag, a length and that many bytes.
#[derive(Default)]
struct Sections(Vec<u8>);

impl Sections {
    fn put(&mut self, tag: u32, content: Option<impl Serialize>) -> postcard::Result<()> {
        if let Some(content) = content {
            self.0 =
                postcard::to_extend(&(tag, postcard::to_stdvec(&content)?), std::mem::take(&mut self.0))?;
        }
        Ok(())
    }

    fn put_rows<T: Serialize>(&mut self, tag: u32, rows: Vec<T>) -> postcard::Result<()> {
        self.put(tag, Some(rows).filter(|rows| !rows.is_empty()))
    }

    /// The content of the section `wanted`: the default if there is none, and `None` for damage.
    fn get<T: DeserializeOwned + Default>(&self, wanted: u32) -> Option<T> {
        let mut rest = self.0.as_slice();
        while !rest.is_empty() {
            let ((tag, content), next) = postcard::take_from_bytes::<(u32, &[u8])>(rest).ok()?;
            if tag == wanted {
                return postcard::from_bytes(content).ok();
            }
            rest = next;
        }
        Some(T::default())
    }
}

fn write_tables(tables: Tables) -> postcard::Result<Sections> {
    let generators = (0u32..).zip(&tables.functions).filter_map(|(index, f)| f.generator.then_some(index));
    let instances = (0u32..).zip(&tables.frames).filter_map(|(index, frame)| Some((index, frame.instance?)));
    let mut out = Sections::default();
    out.put_rows(tag::GENERATORS, generators.collect())?;
    out.put_rows(tag::INSTANCES, instances.collect())?;
    out.put_rows(tag::GPU_SHARING, tables.gpus.iter().map(|(_, gpu)| &gpu.shared_during).collect())?;
    out.put(tag::ORIGIN, tables.origin_unix_ns.map(Some))?;
    out.put_rows(tag::RUNS, convert_indexed::<_, rows::Run>(tables.runs))?;
    out.put_rows(tag::PROCESSES, convert_indexed::<_, rows::Process>(tables.processes))?;
    out.put_rows(tag::THREADS, convert_indexed::<_, rows::Thread>(tables.threads))?;
    out.put_rows(tag::OBJECTS, convert_indexed::<_, rows::Object>(tables.objects))?;
    out.put_rows(tag::GPUS, convert_indexed::<_, rows::Gpu>(tables.gpus))?;
    out.put_rows(tag::MARKED, convert_indexed::<_, rows::Marked>(tables.marked))?;
    let as_json = |(index, row): &(u32, _)| (*index, serde_json::to_string(row).unwrap_or_default());
    out.put_rows(tag::TROUBLES, tables.troubles.iter().map(as_json).collect())?;
    out.put_rows(tag::EVENTS, convert::<_, rows::Event>(tables.events))?;
    out.put_rows(tag::NAMES, tables.names)?;
    out.put_rows(tag::LIBRARIES, convert::<_, rows::Library>(tables.libraries))?;
    out.put_rows(tag::FUNCTIONS, convert::<_, rows::Function>(tables.functions))?;
    out.put_rows(tag::CLASSES, convert::<_, rows::Class>(tables.classes))?;
    out.put_rows(tag::FRAMES, convert::<_, rows::Frame>(tables.frames))?;
    out.put(tag::STACKS, tables.stacks.map(Some))?;
    Ok(out)
}

fn read_tables(from: &Sections) -> Option<Tables> {
    let of_json = |(index, text): (u32, String)| (index, serde_json::from_str(&text).unwrap_or_default());
    let mut tables = Tables {
        origin_unix_ns: from.get(tag::ORIGIN)?,
        runs: convert_indexed::<rows::Run, _>(from.get(tag::RUNS)?),
        processes: convert_indexed::<rows::Process, _>(from.get(tag::PROCESSES)?),
        threads: convert_indexed::<rows::Thread, _>(from.get(tag::THREADS)?),
        objects: convert_indexed::<rows::Object, _>(from.get(tag::OBJECTS)?),
        gpus: convert_indexed::<rows::Gpu, _>(from.get(tag::GPUS)?),
        marked: convert_indexed::<rows::Marked, _>(from.get(tag::MARKED)?),
        troubles: from.get::<Vec<_>>(tag::TROUBLES)?.into_iter().map(of_json).collect(),
        events: convert::<rows::Event, _>(from.get(tag::EVENTS)?),
        names: from.get(tag::NAMES)?,
        libraries: convert::<rows::Library, _>(from.get(tag::LIBRARIES)?),
        functions: convert::<rows::Function, _>(from.get(tag::FUNCTIONS)?),
        classes: convert::<rows::Class, _>(from.get(tag::CLASSES)?),
        frames: convert::<rows::Frame, _>(from.get(tag::FRAMES)?),
        stacks: from.get(tag::STACKS)?,
    };
    for index in from.get::<Vec<u32>>(tag::GENERATORS)? {
        tables.functions.get_mut(index as usize)?.generator = true;
    }
    for (index, instance) in from.get::<Vec<(u32, u16)>>(tag::INSTANCES)? {
        tables.frames.get_mut(index as usize)?.instance = Some(instance);
    }
    for ((_, gpu), times) in tables.gpus.iter_mut().zip(from.get::<Vec<_>>(tag::GPU_SHARING)?) {
        gpu.shared_during = times;
    }
    Some(tables)
}

fn write_timeline(
    &Timeline { samples, spans, gauges, readings, gpu_activity, marks, .. }: &Timeline,
) -> postcard::Result<Sections> {
    let mut out = Sections::default();
    out.put(tag::SAMPLES, (!samples.is_empty()).then(|| SampleColumns::encode(samples)))?;
    out.put(tag::SPANS, (!spans.is_empty()).then(|| SpanColumns::encode(spans)))?;
    out.put_rows(tag::GAUGES, convert::<_, rows::Gauge>(gauges.to_vec()))?;
    out.put(tag::READINGS, (!readings.is_empty()).then(|| ReadingColumns::encode(readings)))?;
    out.put_rows(tag::GPU_ACTIVITY, convert::<_, rows::GpuActivity>(gpu_activity.to_vec()))?;
    out.put(tag::MARKS, (!marks.is_empty()).then(|| MarkColumns::encode(marks)))?;
    out.put(tag::GPU_GAPS, GapColumns::encode(marks))?;
    Ok(out)
}

fn read_chunk(end: u64, tables: Tables, timeline: &Sections) -> Option<Chunk> {
    Some(Chunk {
        samples: timeline.get(tag::SAMPLES)?,
        spans: timeline.get::<SpanColumns>(tag::SPANS)?.decode()?,
        gauges: convert::<rows::Gauge, _>(timeline.get(tag::GAUGES)?),
        gpu_activity: convert::<rows::GpuActivity, _>(timeline.get(tag::GPU_ACTIVITY)?),
        marks: timeline.get::<MarkColumns>(tag::MARKS)?.decode(&timeline.get(tag::GPU_GAPS)?)?,
        ..read_readings(end, tables, timeline)?
    })
}

fn read_readings(end: u64, tables: Tables, timeline: &Sections) -> Option<Chunk> {
    Some(Chunk {
        end,
        tables,
        readings: timeline.get::<ReadingColumns>(tag::READINGS)?.decode()?,
        ..Chunk::default()
    })
}

pub(super) struct Encoder {
    number: u64,
    tables: Deflater,
    timeline: Deflater,
    /// The plain bytes in the timeline's present stream.
    streamed: usize,
}

impl Encoder {
    pub fn new() -> io::Result<Self> {
        Ok(Self { number: 0, tables: Deflater::new()?, timeline: Deflater::new()?, streamed: 0 })
    }

    /// The body of the next chunk.
    pub fn encode(&mut self, end: u64, tables: Tables, timeline: &Timeline) -> io::Result<Vec<u8>> {
        if self.streamed >= STREAM_BYTES {
            (self.timeline, self.streamed) = (Deflater::new()?, 0);
        }
        let tables = self.tables.deflate(&write_tables(tables).map_err(io::Error::other)?.0)?;
        let covers = timeline.range().map(|(from, to)| (from / MILLISECOND, to.div_ceil(MILLISECOND)));
        let head = Head {
            number: self.number,
            end,
            covers: covers.map(|(from, to)| (from, to - from)),
            fresh: self.streamed == 0,
            table_bytes: tables.len(),
        };
        let Sections(plain) = write_timeline(timeline).map_err(io::Error::other)?;
        self.number += 1;
        self.streamed += plain.len();
        let head = postcard::to_stdvec(&head).map_err(io::Error::other)?;
        Ok([head, tables, self.timeline.deflate(&plain)?].concat())
    }
}

pub(super) struct Reader {
    number: u64,
    tables: Inflater,
    timeline: Inflater,
    /// The pieces of the timeline's present stream that were passed over. A later one cannot be had without them.
    skipped: Vec<u8>,
    /// Whether the last chunk brought a watched object, whose settings are in it or in the next.
    awaits_settings: bool,
    /// When each thread's latest mark began.
    last_marks: FxHashMap<ThreadId, u64>,
}

impl Reader {
    pub fn new(tables: Inflater, timeline: Inflater) -> Self {
        Self {
            number: 0,
            tables,
            timeline,
            skipped: Vec::new(),
            awaits_settings: false,
            last_marks: FxHashMap::default(),
        }
    }

    /// Decodes the body of the next chunk. Of a timeline outside `wanted`, only settings are kept for certain.
    pub fn read(&mut self, body: &[u8], wanted: &Range<u64>) -> Result<Chunk, Fault> {
        let (head, pieces) = postcard::take_from_bytes::<Head>(body).map_err(|_| Fault::Damaged)?;
        match head.number.cmp(&self.number) {
            Ordering::Less => Err(Fault::Repeated),
            Ordering::Equal => self.inflate(&head, pieces, wanted).ok_or(Fault::Damaged),
            Ordering::Greater => Err(Fault::AfterGap),
        }
    }

    fn inflate(&mut self, head: &Head, pieces: &[u8], wanted: &Range<u64>) -> Option<Chunk> {
        self.number += 1;
        if head.fresh {
            self.timeline.restart()?;
            self.skipped.clear();
        }
        let (tables, timeline) = pieces.split_at_checked(head.table_bytes)?;
        let tables = read_tables(&Sections(self.tables.inflate(tables)?))?;
        let is_wanted = head.covers.is_none_or(|(start, length)| {
            start <= wanted.end / MILLISECOND && start.saturating_add(length) >= wanted.start / MILLISECOND
        });
        let is_known = |(_, object): &(u32, crate::Object)| object.found < wanted.end;
        let has_settings = std::mem::replace(&mut self.awaits_settings, tables.objects.iter().any(is_known));
        if !(is_wanted || has_settings || self.awaits_settings) {
            self.skipped.extend(timeline);
            return Some(Chunk { end: head.end, tables, ..Chunk::default() });
        }
        self.timeline.inflate(&std::mem::take(&mut self.skipped))?;
        let read = if is_wanted { read_chunk } else { read_readings };
        let chunk = read(head.end, tables, &Sections(self.timeline.inflate(timeline)?))?;
        let is_in_order = chunk
            .marks
            .iter()
            .all(|mark| self.last_marks.insert(mark.thread, mark.start) <= Some(mark.start));
        is_in_order.then_some(chunk)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Event, Profile, Sample, Table, Wait};

    #[test]
    fn a_section_of_a_later_release_is_passed_over() {
        let mut sections = Sections::default();
        sections.put_rows(9999, vec!["unheard of"]).unwrap();
        sections.put_rows(tag::NAMES, vec!["known"]).unwrap();
        assert_eq!(read_tables(&sections).unwrap().names, ["known"]);
    }

    #[test]
    fn a_fresh_chunks_timeline_is_read_without_those_before_it() {
        let events: Table<_, _> = [Event::wait(Wait::Io)].into_iter().collect();
        let (mut encoder, mut bodies) = (Encoder::new().unwrap(), Vec::new());
        let mut samples = Vec::new();
        for second in 0..3u64 {
            let sample = |index: u64| Sample {
                time: second * 1_000_000_000 + index,
                weight: 2_000_000,
                ..Sample::default()
            };
            samples = (1..70_000).map(sample).collect();
            let timeline = Timeline {
                events: &events,
                samples: &samples,
                spans: &[],
                gauges: &[],
                readings: &[],
                gpu_activity: &[],
                marks: &[],
            };
            bodies.push(encoder.encode(0, Tables::default(), &timeline).unwrap());
        }
        let heads: Vec<Head> = bodies.iter().map(|body| postcard::from_bytes(body).unwrap()).collect();
        assert_eq!(heads.iter().map(|head| head.fresh).collect::<Vec<_>>(), [true, false, true]);
        assert_eq!(heads[2].covers, Some((2000, 3)));
        let mut reader =
            Reader { number: 2, ..Reader::new(Inflater::new().unwrap(), Inflater::new().unwrap()) };
        let mut read = Profile::default();
        reader.read(&bodies[2], &(0..u64::MAX)).ok().unwrap().samples.decode_onto(&mut read.samples).unwrap();
        assert_eq!(read.samples, samples);
    }
}
