//! msMemScope's CSV dump: operators and allocations, as rows in no order.

mod operators;
mod pools;
mod rows;

use feedscope_profile::{FrameId, ThreadId};

use crate::draft::Draft;
use crate::error::Result;
use crate::text::Input;
use operators::Operators;
use pools::{Block, Pools};
pub(crate) use rows::is_header;

/// One row that matters.
struct Row {
    line: u64,
    time: u64,
    /// The tool's own sequence number, which orders rows of equal time.
    id: u64,
    thread: ThreadId,
    action: Action,
}

enum Action {
    Enter(FrameId),
    Leave(FrameId),
    Allocate(Box<Block>),
    Free(Box<Block>),
    /// The start of a marked range, and whether that is a training step.
    RangeStart(bool),
    RangeEnd,
    Other,
}

pub(crate) fn read(input: Input, draft: &mut Draft) -> Result<()> {
    let mut rows = rows::read(input, draft)?;
    rows.sort_by_key(|row| (row.time, row.id));
    let origin = rows.first().map_or(0, |row| row.time);
    draft.builder.profile.origin_unix_ns = origin;
    draft.run().end = rows.last().map_or(0, |row| row.time - origin);

    let mut operators = Operators::default();
    let mut pools = Pools::new(&rows);
    let mut ranges = Vec::new();
    for row in &rows {
        let (time, thread) = (row.time - origin, row.thread);
        let done = match &row.action {
            Action::Enter(frame) => operators.enter(thread, time, *frame, draft),
            Action::Leave(frame) => operators.leave(thread, time, *frame, draft),
            Action::Allocate(block) => pools.allocate(thread, time, block, operators.running(thread), draft),
            Action::Free(block) => pools.free(thread, time, block, draft),
            Action::RangeStart(is_step) => {
                ranges.push((thread, *is_step));
                Ok(())
            }
            Action::RangeEnd => {
                let open = ranges.iter().rposition(|range| range.0 == thread).map(|at| ranges.remove(at));
                if open.is_some_and(|(_, is_step)| is_step) {
                    pools.end_step(draft.builder.profile.threads[thread].process);
                }
                Ok(())
            }
            Action::Other => Ok(()),
        };
        done.and_then(|()| crate::draft::check_depth(ranges.len()))
            .map_err(|problem| problem.at(row.line))?;
    }
    operators.finish(draft);
    pools.finish(draft)
}
