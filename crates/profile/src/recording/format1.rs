//! Format 1, which is only read: each chunk is one fixed struct, and all continue one zstd stream.

use serde::Deserialize;

use super::chunk::{Chunk, Tables};
use super::columns::{SampleColumns, SpanColumns, StackColumns};
use super::rows::{self, convert, convert_indexed};
use super::stream::Inflater;

#[derive(Deserialize)]
struct Stored {
    origin_unix_ns: Option<u64>,
    end: u64,
    runs: Vec<(u32, rows::Run)>,
    processes: Vec<(u32, rows::Process)>,
    threads: Vec<(u32, rows::Thread)>,
    events: Vec<rows::Event>,
    names: Vec<String>,
    libraries: Vec<rows::Library>,
    functions: Vec<rows::Function>,
    classes: Vec<rows::Class>,
    frames: Vec<rows::Frame>,
    stacks: StackColumns,
    samples: SampleColumns,
    spans: SpanColumns,
    gauges: Vec<rows::Gauge>,
}

pub(super) fn read(body: &[u8], stream: &mut Inflater) -> Option<Chunk> {
    let stored: Stored = postcard::from_bytes(&stream.inflate(body)?).ok()?;
    Some(Chunk {
        end: stored.end,
        tables: Tables {
            origin_unix_ns: stored.origin_unix_ns,
            runs: convert_indexed(stored.runs),
            processes: convert_indexed(stored.processes),
            threads: convert_indexed(stored.threads),
            events: convert(stored.events),
            names: stored.names,
            libraries: convert(stored.libraries),
            functions: convert(stored.functions),
            classes: convert(stored.classes),
            frames: convert(stored.frames),
            stacks: Some(stored.stacks),
            ..Tables::default()
        },
        samples: stored.samples,
        spans: stored.spans.decode()?,
        gauges: convert(stored.gauges),
        ..Chunk::default()
    })
}
