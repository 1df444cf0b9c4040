//! Follows each memory pool's blocks and level.
//!
//! A framework's pool lies inside the driver's blocks, so pools are never added: each has its own gauge
//! and its own events.

use std::collections::BTreeMap;

use feedscope_profile::{FrameId, FrameKind, Gauge, NameId, ProcessId, StackId, ThreadId, Unit, keys};
use rustc_hash::FxHashMap;

use super::{Action, Row};
use crate::draft::{Draft, add_to};
use crate::error::{Problem, Result};

const NO_OPERATOR: &str = "[no operator]";
/// Stands for the blocks that a pool's own count includes, but that were allocated before the dump began.
const EARLIER: &str = "[before the trace]";

/// What tells a block from the others. Addresses are reused, so they serve only in dumps without ids.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Key {
    Id(u64),
    Address(u64),
}

/// What a row says about a block.
pub(super) struct Block {
    pub pool: String,
    pub device: String,
    pub key: Key,
    pub size: Option<u64>,
    /// The pool's own count of bytes in use after this row.
    pub used: Option<u64>,
    pub python: Vec<FrameId>,
}

/// One block from allocation to release.
struct Life {
    pool: NameId,
    thread: ThreadId,
    time: u64,
    stack: StackId,
    size: u64,
    born: Moment,
    freed: Option<Moment>,
}

#[derive(Clone, Copy)]
struct Moment {
    /// The number of allocations and releases so far.
    order: u64,
    /// The number of training steps that the process has ended.
    steps: u64,
}

#[derive(Default)]
struct Level {
    /// The sum of the blocks that we saw allocated.
    seen: u64,
    peak: Option<Peak>,
}

#[derive(Clone, Copy)]
struct Peak {
    bytes: u64,
    unseen: u64,
    order: u64,
    time: u64,
    thread: ThreadId,
}

#[derive(Default)]
pub(super) struct Pools<'a> {
    many_devices: bool,
    lives: Vec<Life>,
    alive: FxHashMap<(ProcessId, &'a str, Key), usize>,
    levels: BTreeMap<(ProcessId, NameId), Level>,
    steps: FxHashMap<ProcessId, u64>,
    order: u64,
    unknown_frees: usize,
}

impl<'a> Pools<'a> {
    pub fn new(rows: &[Row]) -> Self {
        let mut devices = rows.iter().filter_map(|row| match &row.action {
            Action::Allocate(block) => block.device.parse::<u32>().ok(),
            _ => None,
        });
        let first = devices.next();
        Self { many_devices: devices.any(|device| Some(device) != first), ..Self::default() }
    }

    pub fn allocate(
        &mut self,
        thread: ThreadId,
        time: u64,
        block: &'a Block,
        operators: Option<StackId>,
        draft: &mut Draft,
    ) -> Result<()> {
        let process = draft.builder.profile.threads[thread].process;
        let size = block.size.ok_or_else(|| Problem::new("the Attr cell has no size"))?;
        if self.alive.insert((process, &block.pool, block.key), self.lives.len()).is_some() {
            return Err(Problem::new(
                "this block is allocated again before it is freed; is the row repeated?",
            ));
        }
        let top = operators.unwrap_or_else(|| marker(NO_OPERATOR, draft));
        let stack = block.python.iter().fold(top, |stack, &frame| draft.builder.push(Some(stack), frame));
        let (pool, born) = (self.name(block, draft), self.tick(process));
        self.lives.push(Life { pool, thread, time, stack, size, born, freed: None });
        add_to(&mut self.levels.entry((process, pool)).or_default().seen, size)?;
        self.read_level(thread, time, pool, block.used, draft);
        Ok(())
    }

    pub fn free(&mut self, thread: ThreadId, time: u64, block: &'a Block, draft: &mut Draft) -> Result<()> {
        let process = draft.builder.profile.threads[thread].process;
        let now = self.tick(process);
        let pool = match self.alive.remove(&(process, block.pool.as_str(), block.key)) {
            Some(index) => {
                let life = &mut self.lives[index];
                life.freed = Some(now);
                self.levels.entry((process, life.pool)).or_default().seen -= life.size;
                life.pool
            }
            None => {
                self.unknown_frees += 1;
                self.name(block, draft)
            }
        };
        self.read_level(thread, time, pool, block.used, draft);
        Ok(())
    }

    pub fn end_step(&mut self, process: ProcessId) {
        *self.steps.entry(process).or_default() += 1;
    }

    /// Adds a sample per block to each event that it belongs to.
    pub fn finish(self, draft: &mut Draft) -> Result<()> {
        for life in &self.lives {
            let process = draft.builder.profile.threads[life.thread].process;
            let peak = self.levels[&(process, life.pool)].peak.map_or(0, |peak| peak.order);
            let last_step =
                life.freed.map_or(self.steps.get(&process).copied().unwrap_or(0), |freed| freed.steps);
            let events = [
                (keys::event::ALLOCATED, true),
                (
                    keys::event::PEAK,
                    life.born.order <= peak && life.freed.is_none_or(|freed| freed.order > peak),
                ),
                (keys::event::UNFREED, life.freed.is_none()),
                // The first step sets up what is meant to stay.
                (keys::event::LEAKED, life.born.steps > 0 && last_step >= life.born.steps + 2),
            ];
            for (prefix, belongs) in events {
                // Without three steps no block can be a leak, and an empty event would say that none is.
                if prefix != keys::event::LEAKED || self.steps.get(&process).is_some_and(|&steps| steps >= 3)
                {
                    let event = event(prefix, life.pool, draft);
                    draft.add(
                        event,
                        life.thread,
                        life.time,
                        life.stack,
                        if belongs { life.size } else { 0 },
                    )?;
                }
            }
        }
        for (&(_, pool), level) in &self.levels {
            if let Some(peak) = level.peak.filter(|peak| peak.unseen > 0) {
                let (event, stack) = (event(keys::event::PEAK, pool, draft), marker(EARLIER, draft));
                draft.add(event, peak.thread, peak.time, stack, peak.unseen)?;
            }
        }
        if self.unknown_frees > 0 {
            draft.warn(format!(
                "Blocks that the dump frees but never allocates: {}. Only a pool that reports its own use \
                 has them in its level.",
                self.unknown_frees
            ));
        }
        Ok(())
    }

    fn tick(&mut self, process: ProcessId) -> Moment {
        self.order += 1;
        Moment { order: self.order, steps: self.steps.get(&process).copied().unwrap_or(0) }
    }

    fn name(&self, block: &Block, draft: &mut Draft) -> NameId {
        match self.many_devices && !block.device.is_empty() {
            true => draft.builder.name(&format!("{}@{}", block.pool, block.device)),
            false => draft.builder.name(&block.pool),
        }
    }

    /// The pool's own count is the better one: it knows the blocks from before the dump began.
    fn read_level(
        &mut self,
        thread: ThreadId,
        time: u64,
        name: NameId,
        used: Option<u64>,
        draft: &mut Draft,
    ) {
        let process = draft.builder.profile.threads[thread].process;
        let level = self.levels.entry((process, name)).or_default();
        let bytes = used.unwrap_or(level.seen);
        if level.peak.is_none_or(|peak| bytes > peak.bytes) {
            level.peak = Some(Peak {
                bytes,
                unseen: bytes.saturating_sub(level.seen),
                order: self.order,
                time,
                thread,
            });
        }
        draft.builder.profile.gauges.push(Gauge { time, process, name, value: bytes });
    }
}

fn event(prefix: &str, pool: NameId, draft: &mut Draft) -> feedscope_profile::EventId {
    let name = format!("{prefix}{}", draft.builder.profile.names[pool]);
    draft.event(&name, Unit::Bytes)
}

fn marker(name: &str, draft: &mut Draft) -> StackId {
    let frame = draft.builder.named_frame(FrameKind::Marker, name);
    draft.builder.push(None, frame)
}
