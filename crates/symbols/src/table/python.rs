//! Names the functions of a stripped Python extension from its `PyMethodDef` tables.
//!
//! OpenCV's wheel has no symbols, so nothing else tells `cv2.imread` from `cv2.resize`.

use std::borrow::Cow;
use std::path::Path;

use object::{LittleEndian as LE, elf};
use rustc_hash::FxHashMap;

use super::Symbol;
use crate::Elf;
use crate::raw::{c_string, records};

/// `METH_VARARGS`, `METH_NOARGS`, `METH_O` and `METH_FASTCALL`: a method has exactly one of them.
const CONVENTIONS: u64 = 0x8d;
const ALL_FLAGS: u64 = 0x2ff;
const MAX_NAME: usize = 128;

/// Methods by their start. One function under several names has none.
#[derive(Default)]
pub(super) struct Methods(FxHashMap<u64, Option<String>>);

impl Methods {
    /// Empty unless `elf` is the extension module that `path` suggests.
    pub fn find(elf: &Elf, path: &Path) -> Self {
        let mut methods = Self::default();
        let module = path.file_name().and_then(|name| name.to_str()?.split('.').next()).unwrap_or_default();
        let relocations = elf.section_header(".rela.dyn").and_then(|section| elf.raw(section));
        let (Some(_), Some(relocations)) = (elf.exported_address(&format!("PyInit_{module}")), relocations)
        else {
            return methods;
        };
        for (start, name) in
            records(relocations).windows(2).filter_map(|pair| method(elf, &pair[0], &pair[1]))
        {
            let name = Some(format!("{module}.{name}"));
            let known = methods.0.entry(start).or_insert_with(|| name.clone());
            if *known != name {
                *known = None;
            }
        }
        methods
    }

    pub fn function_at(&self, elf: &Elf, address: u64) -> Option<Symbol<'_>> {
        let fde = (!self.0.is_empty()).then(|| elf.fde_at(address))??;
        let name = self.0.get(&fde.start)?.as_ref()?;
        Some(Symbol { start: fde.start, size: fde.end - fde.start, raw_name: Cow::Borrowed(name.as_bytes()) })
    }
}

/// An entry is a pointer to a name, a pointer to a function, and flags. The loader fills in the pointers.
fn method<'a>(elf: &'a Elf, first: &elf::Rela64<LE>, second: &elf::Rela64<LE>) -> Option<(u64, &'a str)> {
    let entry = first.r_offset.get(LE);
    let target = |relocation: &elf::Rela64<LE>| {
        (relocation.r_type(LE, false) == elf::R_X86_64_RELATIVE).then(|| relocation.r_addend.get(LE) as u64)
    };
    let (name, function) = (target(first)?, target(second)?);
    let flags = u64::from_le_bytes(*elf.bytes_at(entry.checked_add(16)?)?.first_chunk()?);
    if second.r_offset.get(LE) != entry + 8
        || flags & !ALL_FLAGS != 0
        || (flags & CONVENTIONS).count_ones() != 1
    {
        return None;
    }
    let text = elf.bytes_at(name)?;
    let name = str::from_utf8(c_string(&text[..text.len().min(MAX_NAME)], 0)?).ok()?;
    let is_identifier = !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || c == '_');
    (is_identifier && elf.fde_at(function)?.start == function).then_some((function, name))
}
