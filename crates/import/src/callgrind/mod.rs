//! Instruction counts per function: Callgrind's own files, and the lists that PyTorch makes of them.
//!
//! Callgrind knows who calls whom, but no whole stacks, and any stack drawn from it would be a guess. So
//! each function is one frame, with its own count in one event and its inclusive count in another.

mod counts;
mod profile;

use feedscope_profile::{EventId, Unit, keys};

pub(crate) use counts::read as read_counts;
pub(crate) use profile::{is_header, read as read_profile};

use crate::draft::Draft;

/// The events for a function's own count of `name`, and for its count with its callees'.
fn events(name: &str, draft: &mut Draft) -> [EventId; 2] {
    ["", keys::event::INCLUSIVE].map(|suffix| draft.event(&format!("{name}{suffix}"), Unit::Count))
}

/// Whether `file:function` is one of CPython's dictionary look-ups, whose cost depends on the hash seed.
/// They are `lookdict_unicode*` up to Python 3.10, and `unicodekeys_lookup_unicode` since.
fn is_noise(name: &str) -> bool {
    name.contains("dictobject.c:lookdict_unicode") || name.contains("dictobject.c:unicodekeys_lookup_unicode")
}
