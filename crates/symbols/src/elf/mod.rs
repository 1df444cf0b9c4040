//! An ELF file's headers, and the bytes that they point to.

mod error;
mod frames;
mod headers;
mod symbols;
mod vdso;

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use object::read::{CompressedData, CompressionFormat};
use object::{LittleEndian as LE, elf};

pub use error::Error;
use headers::Headers;
pub use headers::{SectionHeader, Segment};
pub(crate) use symbols::{Alias, RawSymbol, RawSymbols};

const PAGE: u64 = 4096;
/// The most that one compressed section may inflate to.
pub(crate) const MAX_INFLATED: u64 = 64 << 20;

/// A section's content.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Section {
    /// Its file address, or zero if it is not loaded.
    pub address: u64,
    /// Its bytes, decompressed if need be.
    pub data: Bytes,
}

/// A 64-bit little-endian ELF file. Opening reads only its headers, and clones share them.
#[derive(Clone)]
pub struct Elf {
    data: Bytes,
    pub(crate) headers: Arc<Headers>,
}

impl std::fmt::Debug for Elf {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Elf").field("bytes", &self.data.len()).finish_non_exhaustive()
    }
}

impl Elf {
    /// Reads the headers. A file whose section headers are gone still opens, as the loader would open it.
    pub fn parse(data: Bytes) -> Result<Self, Error> {
        let headers = Arc::new(Headers::parse(&data)?);
        Ok(Self { data, headers })
    }

    /// The whole file.
    pub fn data(&self) -> &Bytes {
        &self.data
    }

    /// The file address of the entry point, or zero.
    pub fn entry(&self) -> u64 {
        self.headers.entry
    }

    /// The GNU build id in hexadecimal, or empty.
    pub fn build_id(&self) -> &str {
        &self.headers.build_id
    }

    /// The loadable segments.
    pub fn segments(&self) -> &[Segment] {
        &self.headers.segments
    }

    /// The section headers, by index. Empty if the file has none.
    pub fn section_headers(&self) -> &[SectionHeader] {
        &self.headers.sections
    }

    /// The header of the first section called `name`.
    pub fn section_header(&self, name: &str) -> Option<&SectionHeader> {
        self.headers.sections.iter().find(|section| section.name == name)
    }

    /// The content of the first section called `name`, if the file holds it.
    pub fn section(&self, name: &str) -> Option<Section> {
        let (address, stored) = self.stored(name)?;
        let data = match stored.format {
            CompressionFormat::None => self.data.slice_ref(stored.data),
            _ if stored.uncompressed_size > MAX_INFLATED => return None,
            _ => stored.decompress().ok()?.into_owned().into(),
        };
        Some(Section { address, data })
    }

    /// What to add to a file address to get a process's address, given a mapping of this file at `start`
    /// from file offset `offset`. Add and subtract it with wrapping.
    ///
    /// lld packs several segments into one page of the file, so the offset alone does not tell which of
    /// them a mapping shows: `executable` does.
    pub fn load_bias(&self, start: u64, offset: u64, executable: bool) -> Option<u64> {
        let first_page = |segment: &Segment| segment.offset & !(PAGE - 1);
        let segment = self
            .segments()
            .iter()
            .filter(|s| (first_page(s)..s.offset.saturating_add(s.file_size)).contains(&offset))
            .min_by_key(|s| (s.executable != executable, first_page(s) != offset))?;
        Some(start.wrapping_sub(offset).wrapping_sub(segment.address.wrapping_sub(segment.offset)))
    }

    /// The file's bytes from `address` to the end of its segment.
    pub fn bytes_at(&self, address: u64) -> Option<&[u8]> {
        self.segments().iter().find_map(|segment| {
            let inside = address.checked_sub(segment.address).filter(|&n| n < segment.file_size)?;
            let end = segment.offset.saturating_add(segment.file_size).min(self.data.len() as u64);
            self.range(segment.offset.checked_add(inside)?..end)
        })
    }

    fn range(&self, range: Range<u64>) -> Option<&[u8]> {
        self.data.get(range.start as usize..range.end as usize)
    }

    /// A section's bytes as the file stores them.
    pub(crate) fn raw(&self, section: &SectionHeader) -> Option<&[u8]> {
        self.range(section.file_range()?)
    }

    /// A section's address and bytes, with the way that they are compressed.
    pub(crate) fn stored(&self, name: &str) -> Option<(u64, CompressedData<'_>)> {
        let Some(header) = self.section_header(name) else { return self.stored_as_zdebug(name) };
        let raw = self.raw(header)?;
        if !header.compressed {
            return Some((header.address, CompressedData::none(raw)));
        }
        let (prefix, data) = object::pod::from_bytes::<elf::CompressionHeader64<LE>>(raw).ok()?;
        let format = match prefix.ch_type.get(LE) {
            elf::ELFCOMPRESS_ZLIB => CompressionFormat::Zlib,
            elf::ELFCOMPRESS_ZSTD => CompressionFormat::Zstandard,
            _ => return None,
        };
        Some((header.address, CompressedData { format, data, uncompressed_size: prefix.ch_size.get(LE) }))
    }

    /// Older GNU tools rename a section that they compress from `.debug_x` to `.zdebug_x`.
    fn stored_as_zdebug(&self, name: &str) -> Option<(u64, CompressedData<'_>)> {
        let header = self.section_header(&format!(".zdebug_{}", name.strip_prefix(".debug_")?))?;
        let (size, data) = self.raw(header)?.strip_prefix(b"ZLIB")?.split_first_chunk()?;
        let uncompressed_size = u64::from_be_bytes(*size);
        Some((0, CompressedData { format: CompressionFormat::Zlib, data, uncompressed_size }))
    }
}
