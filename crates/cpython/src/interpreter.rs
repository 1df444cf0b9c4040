//! One process's interpreter, and the read of one thread's frames.
//!
//! The thread stands still meanwhile, so the read goes level by level, one batch each: the chain of
//! frames, guessed from the last read; their code objects and receivers; the receivers' types.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::classes::{Builtin, Classes};
use crate::codes::{Codes, Shape};
use crate::memory::{Extent, Scratch, View, coalesce, digest};
use crate::position::{Caller, Positions, REACH, Types};
use crate::threads::{State, Threads};
use crate::walk::{self, Link};
use crate::{Catalog, Frame, Layout, Memory, Result, Version};

/// An outer frame counts as settled once it and all its callers, locals included, have been the same in
/// this many reads. What it points at is then checked only by thorough reads.
const SETTLED_AFTER: u32 = 8;
/// One read in this many is thorough.
const THOROUGH_EVERY: u64 = 16;
/// The innermost frames never count as settled.
const RESTLESS_FRAMES: usize = 6;
/// Threads whose last read is remembered.
const MAX_REMEMBERED: usize = 256;
/// How much deeper or shallower than the last stack the first batch allows for, in bytes.
const SLACK: u64 = 768;

/// A running CPython in one process.
#[derive(Debug)]
pub struct Interpreter {
    version: Version,
    runtime: u64,
    threads: Threads,
    last_reads: FxHashMap<u32, LastRead>,
    scratch: Scratch,
    heap: Heap,
}

/// What is known about the process's objects.
#[derive(Debug)]
struct Heap {
    layout: Arc<Layout>,
    catalog: Catalog,
    codes: Codes,
    classes: Classes,
    positions: Positions,
}

#[derive(Debug, Default)]
struct LastRead {
    /// Where the chain of frames lay.
    hints: Vec<Extent>,
    frames: Vec<Seen>,
    count: u64,
}

/// A frame and what it was read from.
#[derive(Debug)]
struct Seen {
    link: Link,
    shape: Shape,
    frame: Frame,
    /// Whether Python itself would show it.
    visible: bool,
    /// The first argument's address, or zero.
    receiver: u64,
    /// A digest of the frame's slots.
    slots: u64,
    /// In how many reads in a row it and its callers were the same.
    age: u32,
    /// Whether it was taken over from the last read unchecked.
    settled: bool,
}

impl Interpreter {
    pub(crate) fn new(version: Version, layout: Layout, runtime: u64, catalog: Catalog) -> Self {
        let (codes, classes, positions) = Default::default();
        Self::with_heap(
            version,
            runtime,
            Heap { layout: Arc::new(layout), catalog, codes, classes, positions },
        )
    }

    fn with_heap(version: Version, runtime: u64, heap: Heap) -> Self {
        let (threads, last_reads, scratch) = Default::default();
        Self { version, runtime, threads, last_reads, scratch, heap }
    }

    /// Its version.
    pub fn version(&self) -> Version {
        self.version
    }

    /// The offsets by which it is read.
    pub fn layout(&self) -> &Layout {
        &self.heap.layout
    }

    /// The interpreter of a child that this process has forked. The two share what is cached so far.
    pub fn fork(&mut self) -> Self {
        let Heap { layout, catalog, codes, classes, .. } = &mut self.heap;
        let (layout, catalog, positions) = (layout.clone(), catalog.clone(), Positions::default());
        let heap = Heap { layout, catalog, codes: codes.fork(), classes: classes.fork(), positions };
        Self::with_heap(self.version, self.runtime, heap)
    }

    /// The frames of a thread, outermost first; none if it runs no Python. `tid` is its id in the job's
    /// own pid namespace. They are right only if the thread did not run during the read.
    pub fn read(&mut self, memory: &dyn Memory, tid: u32) -> Result<Vec<Frame>> {
        let mut last = self.last_reads.remove(&tid).unwrap_or_default();
        let (layout, view) = (&*self.heap.layout, &mut View::new(memory, &mut self.scratch));
        view.want_all(&last.hints);
        view.fetch();
        let mut links = chain(view, layout, self.threads.known(tid), &mut last.hints)?;
        if links.is_empty() {
            let state = self.threads.look(view, layout, self.runtime, tid)?;
            links = chain(view, layout, state, &mut last.hints)?;
        }
        if links.is_empty() {
            return Ok(Vec::new());
        }
        last.count += 1;
        let thorough = last.count.is_multiple_of(THOROUGH_EVERY) || self.heap.codes.recycles;
        last.frames = self.heap.resolve(view, &links, last.frames, thorough)?;
        last.widen_hints(&self.heap.layout);
        let frames = visible(&last.frames);
        if self.last_reads.len() >= MAX_REMEMBERED {
            self.last_reads.clear();
        }
        self.last_reads.insert(tid, last);
        Ok(frames)
    }
}

/// The chain of frames of `state`. Leaves in `hints` where it lay.
fn chain(
    view: &mut View,
    layout: &Layout,
    state: Option<State>,
    hints: &mut Vec<Extent>,
) -> Result<Vec<Link>> {
    let Some(state) = state else { return Ok(Vec::new()) };
    view.watch(hints, |view| match state.top(view, layout) {
        Some(top) => walk::walk(view, layout, state, top),
        None => Ok(Vec::new()),
    })
}

impl LastRead {
    /// Makes the hints cover the frames' slots too, and a somewhat different stack.
    fn widen_hints(&mut self, layout: &Layout) {
        let slots = |seen: &Seen| {
            Extent::new(seen.link.address + layout.frame_locals, 8 * u64::from(seen.shape.slots))
        };
        self.hints.extend(self.frames.iter().flat_map(slots));
        let slack = walk::margin(layout).min(SLACK);
        self.hints.iter_mut().for_each(|extent| *extent = extent.widened(slack));
        coalesce(&mut self.hints);
    }
}

/// The frames that Python would show. A hidden one passes the start of its native call on.
fn visible(seen: &[Seen]) -> Vec<Frame> {
    let mut entry = false;
    let mut frames = Vec::with_capacity(seen.len());
    for seen in seen {
        entry |= seen.link.entry;
        if seen.visible {
            frames.push(Frame { entry: std::mem::take(&mut entry), ..seen.frame.clone() });
        }
    }
    frames
}

impl Heap {
    fn resolve(
        &mut self,
        view: &mut View,
        links: &[Link],
        mut before: Vec<Seen>,
        thorough: bool,
    ) -> Result<Vec<Seen>> {
        let unchanged = |(seen, link): &(&Seen, &Link)| {
            seen.link == **link && self.digest_slots(view, link, seen.shape) == seen.slots
        };
        before.truncate(before.iter().zip(links).take_while(unchanged).count());
        for (depth, seen) in before.iter_mut().enumerate() {
            seen.age = seen.age.saturating_add(1);
            let may_change =
                seen.shape.is_call || seen.shape.short_lived || depth + RESTLESS_FRAMES >= links.len();
            seen.settled = seen.age >= SETTLED_AFTER && !may_change && !thorough;
        }
        for (depth, link) in links.iter().enumerate() {
            if before.get(depth).is_none_or(|seen| !seen.settled) {
                let shape = self.codes.want(view, &self.layout, link.code, thorough);
                if shape.is_some_and(|shape| shape.receiver_slot == Some(0)) {
                    view.want(link.first, self.layout.object_body + 8);
                }
            }
        }
        view.fetch();

        let mut before = before.into_iter();
        let mut frames = Vec::with_capacity(links.len());
        for link in links {
            frames.push(match before.next() {
                Some(seen) if seen.settled => seen,
                seen => Seen { age: seen.map_or(0, |seen| seen.age), ..self.frame(view, link, thorough)? },
            });
        }
        self.add_receivers(view, &mut frames);
        Ok(frames)
    }

    fn digest_slots(&self, view: &mut View, link: &Link, shape: Shape) -> u64 {
        link.slots(view, &self.layout, shape.slots).map_or(0, |slots| digest(slots.0))
    }

    /// Reads a frame up to the address of its receiver.
    fn frame(&mut self, view: &mut View, link: &Link, thorough: bool) -> Result<Seen> {
        let (code, shape) = self.codes.resolve(view, &self.layout, &self.catalog, link.code, thorough)?;
        let offset = self.codes.offset(view, &self.layout, link, shape)?;
        let receiver = match shape.receiver_slot.filter(|_| offset.is_some()) {
            Some(0) => link.first,
            Some(slot) => view.word(link.address, self.layout.frame_locals + 8 * u64::from(slot))?,
            None => 0,
        };
        let line = offset.map_or(0, |offset| code.lines.line(offset));
        let frame =
            Frame { code, line, receiver: None, position: None, entry: link.entry, anchor: link.anchor };
        let slots = self.digest_slots(view, link, shape);
        Ok(Seen {
            link: *link,
            shape,
            frame,
            visible: offset.is_some(),
            receiver,
            slots,
            age: 0,
            settled: false,
        })
    }

    /// Adds classes and positions. A receiver that cannot be read is left out and the frame kept: the
    /// interpreter may be between freeing an argument and storing the next.
    fn add_receivers(&mut self, view: &mut View, frames: &mut [Seen]) {
        let layout = self.layout.clone();
        let fresh = |seen: &&mut Seen| !seen.settled && seen.receiver != 0;
        frames.iter_mut().filter(fresh).for_each(|seen| view.want(seen.receiver, layout.object_body + 8));
        view.fetch();
        for seen in frames.iter_mut().filter(fresh) {
            let kind = view.word(seen.receiver, layout.object_type).unwrap_or(0);
            if self.classes.builtin(view, &layout, &self.catalog, kind) == Some(Builtin::Cell) {
                seen.receiver = view.word(seen.receiver, layout.object_body).unwrap_or(0);
                view.want(seen.receiver, layout.object_body);
            }
        }
        view.fetch();
        for seen in frames.iter_mut().filter(fresh) {
            let kind = view.word(seen.receiver, layout.object_type).unwrap_or(0);
            self.classes.want(view, &layout, kind);
        }
        let calls = calls(frames);
        calls.iter().for_each(|(_, callers)| self.positions.want(view, callers));
        view.fetch();
        for seen in frames.iter_mut().filter(fresh) {
            let kind = view.word(seen.receiver, layout.object_type);
            seen.frame.receiver =
                kind.and_then(|kind| self.classes.resolve(view, &layout, &self.catalog, kind)).ok();
        }
        let types = &mut Types { layout: &layout, catalog: &self.catalog, classes: &mut self.classes };
        for (depth, callers) in calls {
            let receiver = frames[depth].receiver;
            let position = self.positions.find(view, types, &callers, receiver);
            let same_object = frames[depth..].iter_mut().filter(|seen| seen.receiver == receiver);
            same_object.for_each(|seen| seen.frame.position = position);
        }
    }
}

/// The depth at which each called object is first entered, with that frame's callers, nearest first.
fn calls(frames: &[Seen]) -> Vec<(usize, Vec<Caller>)> {
    /// Only the outer objects are steps of a pipeline; a deep model would cost much and tell little.
    const MAX_CALLS: usize = 8;
    let mut calls: Vec<(usize, Vec<Caller>)> = Vec::new();
    for (depth, seen) in
        frames.iter().enumerate().filter(|(_, seen)| seen.shape.is_call && seen.receiver != 0)
    {
        if calls.len() < MAX_CALLS && calls.iter().all(|(outer, _)| frames[*outer].receiver != seen.receiver)
        {
            let callers = frames[..depth].iter().rev().take(REACH);
            calls.push((
                depth,
                callers.map(|seen| Caller { link: seen.link, slots: seen.shape.slots }).collect(),
            ));
        }
    }
    calls
}
