//! Gives rows to a trainer's making of batches where neither a rule nor a function of the user's names it.
//!
//! Without a row it would count as the overhead of a loader, and such a trainer has none.

use feedscope_profile::{Profile, StackId, Table};

use super::{Context, RowBook, Starts, Zone};
use crate::tags::Tags;
use crate::{RowId, Traits, names};

/// What makes the batch, as far as a stack has shown.
#[derive(Clone, Copy)]
struct Maker {
    row: RowId,
    /// The depth at which the row begins.
    entry: u16,
    /// No library has been called yet.
    is_the_line: bool,
}

/// The row is that of the library's function which the line calls, or else of the line itself.
pub(crate) fn name(
    profile: &Profile,
    tags: &Tags,
    starts: &Starts,
    contexts: &mut Table<StackId, Context>,
    book: &mut RowBook,
) {
    if starts.making.is_empty() {
        return;
    }
    let mut makers = Table::<StackId, Option<Maker>>::default();
    for (id, node) in profile.stacks.iter() {
        let (frame, function) = (&profile.frames[node.frame], profile.function_of(node.frame));
        let (context, outer) = (&mut contexts[id], node.parent.and_then(|parent| makers[parent]));
        let entry = context.depth.saturating_sub(1);
        let maker = match (outer, starts.making.get(&(frame.function, frame.line))) {
            (None, Some(&computes)) => {
                let row = if computes { book.row(&names::line(function, frame.line)) } else { RowId::OTHER };
                Some(Maker { row, entry, is_the_line: true })
            }
            // What the line does with arrays is its own work.
            (Some(outer), _)
                if tags.frames[node.frame].traits.intersects(Traits::ARRAYS | Traits::TENSORS) =>
            {
                Some(Maker { is_the_line: false, ..outer })
            }
            // An iterator around another, such as a progress bar, keeps only its own time.
            (Some(outer), _)
                if context.python == Some(node.frame)
                    && !names::is_comprehension(function)
                    && (outer.is_the_line || names::is_iterator(function)) =>
            {
                Some(Maker { row: book.row(&names::link(profile, frame)), entry, is_the_line: false })
            }
            _ => outer,
        };
        if let Some(maker) = maker.filter(|_| (context.zone, context.row) == (Zone::Free, RowId::OTHER)) {
            (context.row, context.entry, context.presumed_row) = (maker.row, maker.entry, true);
        }
        makers.push(maker);
    }
}
