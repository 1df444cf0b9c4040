//! The file header, program headers and section headers, copied into plain values.

use std::ops::Range;

use object::read::elf::{FileHeader, NoteIterator, ProgramHeader, SectionHeader as _};
use object::{LittleEndian as LE, elf};

use super::Error;
use crate::raw::{c_string, hex};

type Header = elf::FileHeader64<LE>;

/// Section names are cut here, so that a damaged table cannot make each of them as long as the file.
const MAX_SECTION_NAME: usize = 512;

/// A loadable segment.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Segment {
    /// Its file address.
    pub address: u64,
    /// Where it starts in the file.
    pub offset: u64,
    /// Its bytes in the file.
    pub file_size: u64,
    /// Its bytes in memory.
    pub memory_size: u64,
    /// Whether it holds code.
    pub executable: bool,
    /// Whether it may be written.
    pub writable: bool,
}

/// Where a section is, and what it holds.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SectionHeader {
    /// Its name.
    pub name: String,
    /// Its file address, or zero.
    pub address: u64,
    /// Its size: as stored if it is compressed, in memory if the file does not hold it.
    pub size: u64,
    /// Whether it takes up a part of the process's address space.
    pub loaded: bool,
    /// Whether it holds code.
    pub executable: bool,
    pub(crate) offset: u64,
    pub(crate) kind: elf::SectionType,
    pub(crate) link: usize,
    pub(crate) compressed: bool,
}

impl SectionHeader {
    /// Its place in the file, or `None` for the likes of `.bss`.
    pub fn file_range(&self) -> Option<Range<u64>> {
        let stored = !matches!(self.kind, elf::SHT_NOBITS | elf::SHT_NULL);
        stored.then(|| self.offset..self.offset.saturating_add(self.size))
    }

    /// Its file addresses.
    pub fn addresses(&self) -> Range<u64> {
        self.address..self.address.saturating_add(self.size)
    }
}

#[derive(Debug, Default)]
pub(crate) struct Headers {
    pub entry: u64,
    /// Whether this is an object file, whose symbols count from the start of their section.
    pub relocatable: bool,
    /// Where the file header, the program headers and the section headers are.
    pub tables: [Range<u64>; 3],
    pub build_id: String,
    pub segments: Vec<Segment>,
    pub sections: Vec<SectionHeader>,
    /// The file ranges of `PT_DYNAMIC` and, with its address, `PT_GNU_EH_FRAME`.
    pub dynamic: Range<u64>,
    pub eh_frame_hdr: Option<(u64, Range<u64>)>,
}

impl Headers {
    pub fn parse(data: &[u8]) -> Result<Self, Error> {
        match data {
            [0x7f, b'E', b'L', b'F', 2, 1, ..] => {}
            [0x7f, b'E', b'L', b'F', _, _, ..] => return Err(Error::Unsupported),
            _ => return Err(Error::NotElf),
        }
        let header = Header::parse(data).map_err(|_| Error::Damaged("file header"))?;
        let programs = header.program_headers(LE, data).map_err(|_| Error::Damaged("program headers"))?;
        let sections = header.section_headers(LE, data).unwrap_or_default();
        let names = header.shstrndx(LE, data).ok().and_then(|index| sections.get(index as usize));
        let names = names.and_then(|section| section.data(LE, data).ok()).unwrap_or_default();

        let segment_notes = programs.iter().filter_map(|program| program.notes(LE, data).ok()?);
        let section_notes = sections.iter().filter_map(|section| section.notes(LE, data).ok()?);
        let section_count = sections.len().max(header.e_shnum(LE).into());
        let table =
            |start: u64, count: usize, size: usize| start..start.saturating_add((count * size) as u64);
        let mut headers = Self {
            entry: header.e_entry(LE),
            relocatable: header.e_type(LE) == elf::ET_REL,
            tables: [
                table(0, 1, size_of::<Header>()),
                table(header.e_phoff(LE), programs.len(), size_of::<elf::ProgramHeader64<LE>>()),
                table(header.e_shoff(LE), section_count, size_of::<elf::SectionHeader64<LE>>()),
            ],
            build_id: segment_notes.chain(section_notes).find_map(build_id).unwrap_or_default(),
            sections: sections.iter().map(|header| section(header, names)).collect(),
            ..Self::default()
        };
        programs.iter().for_each(|program| headers.add_program(program));
        Ok(headers)
    }

    fn add_program(&mut self, program: &elf::ProgramHeader64<LE>) {
        let (offset, file_size) = program.file_range(LE);
        let range = offset..offset.saturating_add(file_size);
        let address = program.p_vaddr(LE);
        match program.p_type(LE) {
            elf::PT_LOAD => self.segments.push(Segment {
                address,
                offset,
                file_size,
                memory_size: program.p_memsz(LE),
                executable: program.p_flags(LE).contains(elf::PF_X),
                writable: program.p_flags(LE).contains(elf::PF_W),
            }),
            elf::PT_DYNAMIC => self.dynamic = range,
            elf::PT_GNU_EH_FRAME => self.eh_frame_hdr = Some((address, range)),
            _ => {}
        }
    }
}

fn section(header: &elf::SectionHeader64<LE>, names: &[u8]) -> SectionHeader {
    let name = names.get(header.sh_name(LE) as usize..).unwrap_or_default();
    let name = &name[..name.len().min(MAX_SECTION_NAME)];
    let (kind, flags) = (header.sh_type(LE), header.sh_flags(LE));
    // `.tbss` has an address, but only describes each thread's own block.
    let per_thread = kind == elf::SHT_NOBITS && flags.contains(elf::SHF_TLS);
    SectionHeader {
        name: String::from_utf8_lossy(c_string(name, 0).unwrap_or(name)).into_owned(),
        address: header.sh_addr(LE),
        size: header.sh_size(LE),
        loaded: flags.contains(elf::SHF_ALLOC) && !per_thread,
        executable: flags.contains(elf::SHF_EXECINSTR),
        offset: header.sh_offset(LE),
        kind,
        link: header.sh_link(LE) as usize,
        compressed: flags.contains(elf::SHF_COMPRESSED),
    }
}

fn build_id(notes: NoteIterator<'_, Header>) -> Option<String> {
    notes
        .map_while(Result::ok)
        .find(|note| note.name() == elf::ELF_NOTE_GNU && note.n_type(LE) == elf::NT_GNU_BUILD_ID)
        .map(|note| hex(note.desc()))
}
