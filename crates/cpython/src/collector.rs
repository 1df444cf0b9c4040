//! Whether a thread is running the garbage collector.
//!
//! The interpreter has a flag for a collection, but before 3.15 none for the thread that runs it. That
//! is taken to be the one which runs Python at the time.

use crate::memory::{Extent, View};
use crate::threads::State;
use crate::walk::Link;
use crate::{Layout, Result};

/// The bit of a thread's status that is set while it holds the GIL.
const ACTIVE: u32 = 1 << 4;
// Values of a thread's attachment.
const ATTACHED: u32 = 1;
const SUSPENDED: u32 = 2;

/// Where the flag lies. It is all that most reads need.
pub(crate) fn flag(layout: &Layout, state: State) -> Result<Extent> {
    Extent::new(state.interpreter.saturating_add(layout.interpreter_gc + layout.gc_collecting), 4)
}

/// Whether the thread of `state`, whose frames are `links`, is collecting.
pub(crate) fn is_run_by(
    view: &mut View,
    layout: &Layout,
    runtime: u64,
    state: State,
    links: &[Link],
) -> Result<bool> {
    if view.get(flag(layout, state)?.start, 4)?.int(0) == 0 {
        return Ok(false);
    }
    let int = |view: &mut View, state: u64, offset| Ok(view.get(state.saturating_add(offset), 4)?.int(0));
    if let Some(offset) = layout.gc_frame {
        let frame = view.word(state.interpreter, layout.interpreter_gc + offset)?;
        return Ok(links.iter().any(|link| link.address == frame || link.anchor == Some(frame)));
    }
    // Without a GIL many threads run Python, but the collector suspends all others for most of its work.
    if let Some(offset) = layout.thread_attachment {
        let (previous, next) = (view.word(state.address, 0)?, view.word(state.address, layout.thread_next)?);
        let neighbour = previous.max(next);
        let is_alone = neighbour == 0 || int(view, neighbour, offset)? == SUSPENDED;
        return Ok(is_alone && int(view, state.address, offset)? == ATTACHED);
    }
    match (layout.runtime_holder, layout.thread_status) {
        (Some(offset), _) => Ok(view.word(runtime, offset)? == state.address),
        (_, Some(offset)) => Ok(int(view, state.address, offset)? & ACTIVE != 0),
        _ => Ok(false),
    }
}
