//! Where an interpreter keeps what we read: the table in `layouts.toml`, resolved and checked.

use std::sync::LazyLock;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use toml::{Table, Value};

use crate::Version;

static LAYOUTS: LazyLock<Table> =
    LazyLock::new(|| include_str!("layouts.toml").parse().expect("the built-in layouts are valid TOML"));

/// No member that we read lies further than this into its structure.
const MAX_OFFSET: u64 = 1 << 20;
/// The same for the structures that are read whole.
const MAX_HEADER: u64 = 1024;

/// How Python frames map to native evaluation calls.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Calls {
    /// Each frame has a call of its own.
    OneFrameEach,
    /// The first frame of a call has a flag.
    EntryFlag,
    /// Each call links a frame without code into the chain, which lives on its C stack.
    EntryFrame,
}

/// The format of line tables.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Lines {
    /// Pairs of steps to where the next line starts. Frames count instructions in bytes.
    Lnotab,
    /// Pairs of a length and a line step. Frames count instructions in code units.
    Ranges,
    /// Variable-length entries with columns. Frames point at their instruction.
    Locations,
}

/// The format of a dictionary's keys.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Dicts {
    /// The header holds the table's size, and every entry a hash.
    Sized,
    /// The header holds logarithms, and entries with string keys hold no hash.
    Logarithmic,
}

/// The offsets of the members that we read, by structure. Absent ones are not in that version.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Layout {
    pub(crate) calls: Calls,
    pub(crate) lines: Lines,
    pub(crate) dicts: Dicts,
    /// Whether the low two bits of a frame's references are a tag.
    #[serde(default)]
    pub(crate) tagged: bool,

    pub(crate) runtime_interpreters: u64,
    pub(crate) interpreter_next: u64,
    pub(crate) interpreter_threads: u64,
    /// The state of the thread that holds the GIL, in versions that keep it in the runtime.
    pub(crate) runtime_holder: Option<u64>,

    /// The garbage collector's state within the interpreter's, and two of its members.
    pub(crate) interpreter_gc: u64,
    pub(crate) gc_collecting: u64,
    /// The frame that set the running collection off.
    pub(crate) gc_frame: Option<u64>,

    pub(crate) thread_next: u64,
    pub(crate) thread_interpreter: u64,
    /// The innermost frame, unless the innermost `_PyCFrame` holds it.
    pub(crate) thread_frame: Option<u64>,
    pub(crate) thread_cframe: Option<u64>,
    pub(crate) thread_pthread: u64,
    pub(crate) thread_tid: Option<u64>,
    /// A number that grows with each new thread state of an interpreter.
    pub(crate) thread_serial: u64,
    /// Flags, one of which says whether the thread is running Python.
    pub(crate) thread_status: Option<u64>,
    /// In free-threaded builds: whether the thread is running Python, or is suspended by another.
    pub(crate) thread_attachment: Option<u64>,

    pub(crate) cframe_frame: Option<u64>,
    /// Given only where the chain of `_PyCFrame`s is what anchors frames to the C stack.
    pub(crate) cframe_previous: Option<u64>,

    pub(crate) frame_previous: u64,
    pub(crate) frame_code: u64,
    pub(crate) frame_globals: u64,
    pub(crate) frame_instruction: u64,
    /// The byte that marks an entry: a flag, or the frame's owner.
    pub(crate) frame_entry: Option<u64>,
    /// Which thread-local copy of the bytecode the frame runs.
    pub(crate) frame_copy: Option<u64>,
    pub(crate) frame_locals: u64,
    /// The generator that owns the frame, in versions in which the frame is no part of it.
    pub(crate) frame_generator: Option<u64>,

    pub(crate) code_flags: u64,
    pub(crate) code_arguments: u64,
    pub(crate) code_locals: u64,
    pub(crate) code_local_names: u64,
    pub(crate) code_stack: u64,
    pub(crate) code_first_line: u64,
    pub(crate) code_file: u64,
    /// The qualified name where there is one.
    pub(crate) code_name: u64,
    pub(crate) code_lines: u64,
    /// A number that no other code object has, or zero.
    pub(crate) code_version: Option<u64>,
    pub(crate) code_first_traceable: Option<u64>,
    pub(crate) code_instructions: Option<u64>,
    pub(crate) code_copies: Option<u64>,
    /// The names of the cells, in versions that move a captured argument out of its slot.
    pub(crate) code_cells: Option<u64>,
    pub(crate) code_cell_arguments: Option<u64>,

    pub(crate) function_code: u64,
    /// A generator's frame, or before 3.11 a pointer to it.
    pub(crate) generator_frame: u64,
    /// The byte with its state, and that byte's value once it has finished. Before 3.11 it then has no frame.
    pub(crate) generator_state: Option<u64>,
    pub(crate) generator_finished: Option<u64>,

    /// The reference count; in free-threaded builds the owning thread's, beside that of all others.
    pub(crate) object_count: u64,
    pub(crate) object_shared_count: Option<u64>,
    pub(crate) object_type: u64,
    /// The end of an object's header, where a size, a length or a cell's content follows.
    pub(crate) object_body: u64,
    pub(crate) type_name: u64,
    pub(crate) type_flags: u64,
    pub(crate) type_dict: u64,
    pub(crate) type_mro: u64,
    pub(crate) type_version: u64,
    pub(crate) type_instance_size: u64,
    pub(crate) type_dict_offset: u64,
    /// The table of attribute names that a class's instances share until they get a dictionary.
    pub(crate) type_shared_keys: Option<u64>,
    /// How far *before* an instance the pointer to its dictionary lies, and in 3.11 that to its values.
    pub(crate) managed_dict: Option<u64>,
    pub(crate) managed_values: Option<u64>,
    /// Where the pointers start in an instance's array of values.
    pub(crate) values_items: u64,
    /// From 3.12 on, the number of bits for the sign and for flags below an integer's count of digits.
    pub(crate) int_size_shift: Option<u64>,
    pub(crate) string_state: u64,
    /// The lowest bit of a string's character width. The compact and ASCII flags follow it.
    pub(crate) string_kind_bit: u64,
    pub(crate) string_ascii: u64,
    pub(crate) string_compact: u64,
    pub(crate) bytes_data: u64,
    pub(crate) tuple_items: u64,
    pub(crate) list_items: u64,
    pub(crate) dict_keys: u64,
    pub(crate) dict_values: u64,
}

impl Layout {
    /// The layout of `version`, given the words that follow the header of its `_Py_DebugOffsets`.
    /// `None` for a version that we do not know, and for offsets that contradict each other.
    pub(crate) fn of(version: Version, words: &[u64]) -> Option<Self> {
        let suffix = if version.free_threaded { "t" } else { "" };
        let mut fields = inherited(&format!("{}.{}{suffix}", version.major, version.minor))?;
        let published = match fields.remove("published") {
            Some(groups) => published(groups.as_array()?, words)?,
            None => FxHashMap::default(),
        };
        let resolve = |(name, value): (&String, &Value)| {
            let value = match name.as_str() {
                "calls" | "lines" | "dicts" | "tagged" => value.clone(),
                _ => Value::Integer(offset(value, &fields, &published)? as i64),
            };
            Some((name.clone(), value))
        };
        let layout: Self = fields.iter().map(resolve).collect::<Option<Table>>()?.try_into().ok()?;
        (!version.preview && layout.is_consistent()).then_some(layout)
    }

    fn is_consistent(&self) -> bool {
        let frame = [self.frame_previous, self.frame_code, self.frame_instruction];
        self.object_type + 8 == self.object_body
            && self.string_state == self.object_body + 16
            && self.string_state < self.string_ascii
            && self.string_ascii < self.string_compact
            && self.string_kind_bit < 24
            && frame.iter().all(|offset| offset + 8 <= self.frame_locals)
            && self.thread_frame.is_some() != self.thread_cframe.and(self.cframe_frame).is_some()
            && self.frame_entry.is_some() == (self.calls != Calls::OneFrameEach)
            && self.code_instructions.is_some() == (self.lines == Lines::Locations)
            && [
                self.frame_locals,
                self.thread_size(),
                self.code_size(),
                self.type_size(),
                self.string_compact,
            ]
            .iter()
            .all(|&size| size <= MAX_HEADER)
    }

    /// How much of a thread state we read.
    pub(crate) fn thread_size(&self) -> u64 {
        self.thread_serial.max(self.thread_pthread + 8) + 8
    }

    /// How much of a code object we read.
    pub(crate) fn code_size(&self) -> u64 {
        self.code_instructions.unwrap_or(self.code_lines + 8)
    }

    /// How much of a type we read.
    pub(crate) fn type_size(&self) -> u64 {
        self.type_version + 4
    }

    /// The object that a frame's slot refers to, or zero for none and for an unboxed integer.
    pub(crate) fn untag(&self, reference: u64) -> u64 {
        match self.tagged {
            true if self.is_unboxed(reference) => 0,
            true => reference & !3,
            false => reference,
        }
    }

    pub(crate) fn is_unboxed(&self, reference: u64) -> bool {
        self.tagged && reference & 3 == 3
    }
}

/// The table `name`, with what it takes from those that it is like.
fn inherited(name: &str) -> Option<Table> {
    let mut own = LAYOUTS.get(name)?.as_table()?.clone();
    let Some(like) = own.remove("like") else { return Some(own) };
    let mut fields = inherited(like.as_str()?)?;
    fields.extend(own);
    Some(fields)
}

/// Names the published words. A member outside its structure shows that they are in another order.
fn published(groups: &[Value], words: &[u64]) -> Option<FxHashMap<String, u64>> {
    let mut words = words.iter().copied();
    let mut named = FxHashMap::default();
    for group in groups {
        let (structure, members) = group.as_str()?.split_once(':')?;
        let mut size = u64::MAX;
        for member in members.split_whitespace() {
            let word = words.next().filter(|&word| word <= size)?;
            if member == "size" {
                size = word;
            }
            named.insert(format!("{structure}.{member}"), word);
        }
    }
    Some(named)
}

fn offset(value: &Value, fields: &Table, published: &FxHashMap<String, u64>) -> Option<u64> {
    let Value::String(text) = value else { return value.as_integer()?.try_into().ok() };
    let (name, distance) = text.split_at(text.find(['+', '-']).unwrap_or(text.len()));
    let base = published.get(name).copied().or_else(|| offset(fields.get(name)?, fields, published))?;
    let distance = if distance.is_empty() { 0 } else { distance.parse().ok()? };
    base.checked_add_signed(distance).filter(|&offset| offset < MAX_OFFSET)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fixed_layouts_resolve() {
        for minor in 9..=12 {
            assert!(Layout::of(Version::series(3, minor), &[]).is_some(), "3.{minor}");
        }
    }

    #[test]
    fn other_versions_have_none() {
        let preview = Version { preview: true, ..Version::series(3, 12) };
        for version in [Version::series(2, 7), Version::series(3, 8), Version::series(3, 99), preview] {
            assert_eq!(Layout::of(version, &[]), None, "{version}");
        }
    }

    #[test]
    fn senseless_published_offsets_are_refused() {
        let rising: Vec<u64> = (0..200).collect();
        for words in [&[][..], &[0; 200], &[64; 200], &[u64::MAX; 200], &rising] {
            assert_eq!(Layout::of(Version::series(3, 13), words), None);
        }
    }
}
