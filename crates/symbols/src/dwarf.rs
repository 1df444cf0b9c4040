//! Inlined frames and source lines, at a bounded cost.

use std::convert::Infallible;

use bytes::Bytes;
use gimli::{EndianSlice, LittleEndian, SectionId};
use object::read::CompressionFormat;
use rustc_hash::FxHashSet;

use crate::Elf;
use crate::elf::MAX_INFLATED;

/// The largest `.debug_info` whose units we list.
const MAX_INFO: u64 = 512 << 20;
/// How many bytes of compilation units one file may have parsed. Their tables stay in memory.
const MAX_PARSED: usize = 48 << 20;
const MAX_INLINE_DEPTH: usize = 64;

/// The sections that addr2line reads. Location lists, which are large, are not among them.
const SECTIONS: [SectionId; 10] = [
    SectionId::DebugAbbrev,
    SectionId::DebugAddr,
    SectionId::DebugAranges,
    SectionId::DebugInfo,
    SectionId::DebugLine,
    SectionId::DebugLineStr,
    SectionId::DebugRanges,
    SectionId::DebugRngLists,
    SectionId::DebugStr,
    SectionId::DebugStrOffsets,
];

/// A function that is active at an address, and its place in the source.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct SourceFrame {
    /// Its raw name, for [`Name::of`](crate::Name::of). Empty where DWARF has none.
    pub name: Vec<u8>,
    /// The source file, or empty.
    pub file: String,
    /// The line, or zero.
    pub line: u32,
}

type Context<'a> = addr2line::Context<EndianSlice<'a, LittleEndian>>;
type Sections = gimli::DwarfSections<Bytes>;

self_cell::self_cell!(
    struct Parsed {
        owner: (Sections, Option<Sections>),
        #[not_covariant]
        dependent: Context,
    }
);

/// One file's DWARF. Each compilation unit is parsed when an address first falls into it.
pub(crate) struct Dwarf {
    parsed: Parsed,
    units: FxHashSet<usize>,
    parsed_bytes: usize,
}

impl Dwarf {
    /// Whether `elf` has DWARF at all.
    pub fn is_in(elf: &Elf) -> bool {
        elf.stored(".debug_info").is_some()
    }

    /// Whether the DWARF of `elf` is too large to be read.
    pub fn is_too_large(elf: &Elf) -> bool {
        let stored = SECTIONS.iter().filter_map(|id| Some(elf.stored(id.name())?.1));
        let compressed = stored.filter(|data| data.format != CompressionFormat::None);
        compressed.fold(0, |sum, data| data.uncompressed_size.saturating_add(sum)) > MAX_INFLATED
            || elf.stored(".debug_info").is_some_and(|(_, data)| data.uncompressed_size > MAX_INFO)
    }

    pub fn load(elf: &Elf, supplement: Option<&Elf>) -> Option<Self> {
        let parsed = Parsed::try_new((sections(elf), supplement.map(sections)), |(main, supplement)| {
            let dwarf =
                main.borrow_with_sup(supplement.as_ref(), |data| EndianSlice::new(data, LittleEndian));
            Context::from_dwarf(dwarf)
        });
        Some(Self { parsed: parsed.ok()?, units: FxHashSet::default(), parsed_bytes: 0 })
    }

    /// Whether the budget for parsing is spent, so that look-ups give nothing any more.
    pub fn is_spent(&self) -> bool {
        self.parsed_bytes > MAX_PARSED
    }

    /// The functions at `address`, outermost first.
    pub fn frames_at(&mut self, address: u64) -> Option<Vec<SourceFrame>> {
        // addr2line looks up the range from `address` to the next one.
        if self.is_spent() || address == u64::MAX {
            return None;
        }
        self.parsed.with_dependent(|_, context| {
            let unit = context.find_dwarf_and_unit(address).skip_all_loads()?;
            if self.units.insert(unit.header.offset().0) {
                self.parsed_bytes = self.parsed_bytes.saturating_add(unit.header.unit_length());
            }
            let mut found = context.find_frames(address).skip_all_loads().ok()?;
            let mut frames = Vec::new();
            while let Some(frame) = found.next().ok()? {
                let location = frame.location.as_ref();
                frames.push(SourceFrame {
                    name: frame.function.map(|function| function.name.to_vec()).unwrap_or_default(),
                    file: location.and_then(|location| location.file).unwrap_or_default().to_owned(),
                    line: location.and_then(|location| location.line).unwrap_or(0),
                });
            }
            frames.reverse();
            frames.truncate(MAX_INLINE_DEPTH);
            Some(frames)
        })
    }
}

fn sections(elf: &Elf) -> Sections {
    let Ok(sections) = Sections::load(|id| {
        let section = SECTIONS.contains(&id).then(|| elf.section(id.name())).flatten();
        Ok::<_, Infallible>(section.unwrap_or_default().data)
    });
    sections
}
