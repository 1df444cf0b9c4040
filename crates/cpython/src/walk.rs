//! Follows a thread's chain of frames, and groups them by the native call that evaluates them.

use crate::layout::{Calls, Lines};
use crate::memory::{Bytes, PAGE, View};
use crate::threads::{State, Top};
use crate::{Failure, Layout, Result};

/// Frames that are followed. Python's default limit on recursion is 1,000.
const MAX_DEPTH: usize = 16_384;
/// The lowest owner that means the interpreter itself: its entry frames, which have no code.
const OWNED_BY_INTERPRETER: u8 = 3;

/// A frame as it lies in memory, before anything that it points at is read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Link {
    pub address: u64,
    pub code: u64,
    pub globals: u64,
    /// A pointer to the instruction, or before 3.11 its distance in bytes from the first.
    pub instruction: u64,
    /// Which thread-local copy of the bytecode that is in.
    pub copy: u32,
    /// The object in the first local slot.
    pub first: u64,
    pub entry: bool,
    pub anchor: Option<u64>,
}

impl Link {
    fn parse(layout: &Layout, address: u64, frame: Bytes) -> Self {
        let index = || u64::try_from(frame.int(layout.frame_instruction) as i32).unwrap_or(0);
        let instruction = match layout.lines {
            Lines::Lnotab => index(),
            Lines::Ranges => 2 * index(),
            Lines::Locations => frame.word(layout.frame_instruction),
        };
        Self {
            address,
            code: layout.untag(frame.word(layout.frame_code)),
            globals: frame.word(layout.frame_globals),
            instruction,
            copy: layout.frame_copy.map_or(0, |offset| frame.int(offset)),
            first: layout.untag(frame.word(layout.frame_locals)),
            entry: false,
            anchor: None,
        }
    }

    /// The first `count` of the frame's locals and value stack.
    pub fn slots<'v>(&self, view: &'v mut View, layout: &Layout, count: u32) -> Result<Bytes<'v>> {
        view.get(self.address + layout.frame_locals, 8 * u64::from(count))
    }
}

/// How much around a frame is worth reading with it. From 3.11 on its neighbours lie next to it.
fn margin(layout: &Layout) -> u64 {
    if layout.calls == Calls::OneFrameEach { 128 } else { PAGE }
}

/// The frames from `top` outwards, outermost first.
pub(crate) fn walk(view: &mut View, layout: &Layout, state: State, top: Top) -> Result<Vec<Link>> {
    let mut links: Vec<Link> = Vec::with_capacity(48);
    let mut grouped = 0;
    follow(top.frame, |address| {
        let frame = view.get_around(address, layout.frame_locals + 8, margin(layout))?;
        let mark = layout.frame_entry.map_or(1, |offset| frame.byte(offset));
        match layout.calls {
            Calls::EntryFrame if mark >= OWNED_BY_INTERPRETER => {
                close_group(&mut links[grouped..], address);
                grouped = links.len();
            }
            Calls::EntryFrame => links.push(Link::parse(layout, address, frame)),
            _ => links.push(Link { entry: mark != 0, ..Link::parse(layout, address, frame) }),
        }
        Ok(frame.word(layout.frame_previous))
    })?;
    links.reverse();
    if let Some(previous) = layout.cframe_previous {
        anchor_to_cframes(&mut links, &cframes(view, state, top.cframe, previous)?);
    }
    Ok(links)
}

fn close_group(innermost_first: &mut [Link], entry_frame: u64) {
    innermost_first.iter_mut().for_each(|link| link.anchor = Some(entry_frame));
    if let Some(outermost) = innermost_first.last_mut() {
        outermost.entry = true;
    }
}

/// The `_PyCFrame`s on the C stack, innermost first.
fn cframes(view: &mut View, state: State, innermost: u64, previous: u64) -> Result<Vec<u64>> {
    let mut cframes = Vec::with_capacity(32);
    follow(innermost, |address| {
        // The chain's root is a member of the thread state.
        if address.wrapping_sub(state.address) < 512 {
            return Ok(0);
        }
        let next = view.get_around(address.saturating_add(previous), 8, PAGE)?.word(0);
        cframes.push(address);
        Ok(next)
    })?;
    Ok(cframes)
}

/// Pairs from the outside in: a call that is just starting or ending may be in one chain only.
fn anchor_to_cframes(links: &mut [Link], innermost_first: &[u64]) {
    for (group, &cframe) in links.chunk_by_mut(|_, next| !next.entry).zip(innermost_first.iter().rev()) {
        group.iter_mut().for_each(|link| link.anchor = Some(cframe));
    }
}

/// Calls `next` along a chain until it gives zero. Brent's method notices a loop early.
fn follow(mut address: u64, mut next: impl FnMut(u64) -> Result<u64>) -> Result<()> {
    let mut landmark = 0;
    for step in 1..=MAX_DEPTH {
        if address == 0 {
            return Ok(());
        }
        if address == landmark {
            break;
        }
        if step.is_power_of_two() {
            landmark = address;
        }
        address = next(address)?;
    }
    Err(Failure::TooDeep)
}
