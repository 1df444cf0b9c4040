//! One flush of a recording: what is new since the one before.

use serde::{Deserialize, Serialize};

use super::columns::{SampleColumns, SpanColumns, StackColumns};
use crate::{Class, Event, Frame, Function, Gauge, Id, Library, Process, Profile, Run, Table, Thread};

/// No honest chunk is larger: the writer splits the timeline and the tables well below this.
pub(super) const MAX_BYTES: usize = 1 << 30;

/// Serialised with postcard, which has no field names: any change here, or in a type that this
/// holds, other than a new last variant of an enum, needs a new format version.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Chunk {
    pub origin_unix_ns: Option<u64>,
    /// The end of the first run. It changes with every flush, unlike the rest of the run.
    pub end: u64,
    pub runs: Vec<(u32, Run)>,
    pub processes: Vec<(u32, Process)>,
    pub threads: Vec<(u32, Thread)>,
    pub events: Vec<Event>,
    pub names: Vec<String>,
    pub libraries: Vec<Library>,
    pub functions: Vec<Function>,
    pub classes: Vec<Class>,
    pub frames: Vec<Frame>,
    pub stacks: StackColumns,
    pub samples: SampleColumns,
    pub spans: SpanColumns,
    pub gauges: Vec<Gauge>,
}

fn has<I: Id, T>(table: &Table<I, T>, id: I) -> bool {
    id.index() < table.len()
}

fn upsert<I: Id, T>(table: &mut Table<I, T>, index: u32, row: T, valid: bool) -> Option<()> {
    match (index as usize).cmp(&table.len()) {
        _ if !valid => return None,
        std::cmp::Ordering::Less => table[I::new(index as usize)] = row,
        std::cmp::Ordering::Equal => _ = table.push(row),
        std::cmp::Ordering::Greater => return None,
    }
    Some(())
}

fn append<I: Id, T>(table: &mut Table<I, T>, rows: Vec<T>, valid: impl Fn(&T) -> bool) -> Option<()> {
    rows.into_iter().try_for_each(|row| valid(&row).then(|| _ = table.push(row)))
}

impl Chunk {
    /// Adds the chunk to `to`. Stops with `None` at the first entry that refers to nothing, so the
    /// profile's ids stay valid whatever the file holds.
    pub fn apply(self, to: &mut Profile) -> Option<()> {
        to.origin_unix_ns = self.origin_unix_ns.unwrap_or(to.origin_unix_ns);
        for (index, run) in self.runs {
            upsert(&mut to.runs, index, run, true)?;
        }
        if !to.runs.is_empty() {
            to.runs[Id::new(0)].end = self.end;
        }
        for (index, process) in self.processes {
            let valid = has(&to.runs, process.run) && process.parent.is_none_or(|id| id.0 < index);
            upsert(&mut to.processes, index, process, valid)?;
        }
        for (index, thread) in self.threads {
            let valid = has(&to.processes, thread.process) && thread.creator.is_none_or(|id| id.0 < index);
            upsert(&mut to.threads, index, thread, valid)?;
        }
        append(&mut to.events, self.events, |_| true)?;
        append(&mut to.names, self.names, |_| true)?;
        append(&mut to.libraries, self.libraries, |_| true)?;
        append(&mut to.classes, self.classes, |_| true)?;
        append(&mut to.functions, self.functions, |f| f.library.is_none_or(|id| has(&to.libraries, id)))?;
        append(&mut to.frames, self.frames, |frame| {
            has(&to.functions, frame.function) && frame.receiver.is_none_or(|id| has(&to.classes, id))
        })?;
        let nodes = self.stacks.decode(to.stacks.len())?;
        append(&mut to.stacks, nodes, |node| has(&to.frames, node.frame))?;

        let (spans, known) = (self.spans.decode()?, to.samples.len());
        let valid = self.samples.decode_onto(&mut to.samples).is_some()
            && to.samples[known..]
                .iter()
                .all(|s| has(&to.threads, s.thread) && has(&to.stacks, s.stack) && has(&to.events, s.event))
            && spans.iter().all(|span| has(&to.threads, span.thread) && has(&to.names, span.name))
            && self.gauges.iter().all(|g| has(&to.processes, g.process) && has(&to.names, g.name));
        if !valid {
            to.samples.truncate(known);
            return None;
        }
        to.spans.extend(spans);
        to.gauges.extend(self.gauges);
        Some(())
    }
}
