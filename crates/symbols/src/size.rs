//! What a file's bytes are spent on. Every byte is counted exactly once.

use std::num::NonZero;
use std::ops::Range;
use std::path::Path;

use object::{LittleEndian as LE, elf};
use rustc_hash::FxHashMap;

use crate::debug_file::{self, OpenFile};
use crate::elf::{RawSymbol, RawSymbols};
use crate::{Elf, Error, Name};

const HEADERS: &str = "[ELF headers]";
const PADDING: &str = "[padding]";
/// Fewer names than this are not worth a thread.
const NAMES_PER_THREAD: usize = 4096;

/// A section, or all symbols of one name.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Part {
    /// What it is called. A name in brackets stands for bytes that have none.
    pub name: String,
    /// Its bytes in the file.
    pub file: u64,
    /// Its bytes in a process's address space.
    pub vm: u64,
    /// How many symbols it has.
    pub symbols: u64,
}

/// A section, or a segment of a file without section headers.
struct Region {
    part: Part,
    addresses: Range<u64>,
    executable: bool,
}

/// The bytes of one symbol that no earlier symbol has.
struct Claim<'a> {
    region: usize,
    name: &'a [u8],
    bytes: u64,
}

/// A file's sections and symbols, which add up to its size on disk and in memory.
pub struct Sizes {
    relocatable: bool,
    /// By section index.
    regions: Vec<Region>,
    /// The headers and the gaps.
    rest: [Part; 2],
    tables: Vec<RawSymbols>,
    stripped: bool,
}

impl Sizes {
    /// Measures `elf`, which lies at `path`. `open` is asked for a stripped file's debug file.
    pub fn new(elf: &Elf, path: &Path, open: OpenFile) -> Result<Self, Error> {
        let length = elf.data().len() as u64;
        if elf.headers.tables.iter().any(|table| !table.is_empty() && table.end > length) {
            return Err(Error::Damaged("section headers"));
        }
        let regions = if elf.section_headers().is_empty() { segments(elf)? } else { sections(elf)? };
        let rest = rest(elf, &regions).ok_or(Error::Damaged("sections, which overlap,"))?;
        let separate = elf.symtab().is_none().then(|| debug_file::separate(elf, path, open)).flatten();
        let full = debug_file::full_symbols(elf, separate.as_ref().map(|(debug, _)| debug));
        let stripped = full.is_none();
        let tables = full.map(|(_, table)| table).into_iter().chain(elf.dynsym()).collect();
        Ok(Self { relocatable: elf.headers.relocatable, regions, rest, tables, stripped })
    }

    /// Whether only exported symbols are known.
    pub fn is_stripped(&self) -> bool {
        self.stripped
    }

    /// The bytes of machine code.
    pub fn code_bytes(&self) -> u64 {
        self.regions.iter().filter(|region| region.executable).map(|region| region.part.file).sum()
    }

    /// One part per section name, with the headers and the padding.
    pub fn by_section(&self) -> Vec<Part> {
        merge(self.regions.iter().map(|region| &region.part).chain(&self.rest).cloned())
    }

    /// One part per short or full name, and one for what no symbol covers of each section.
    pub fn by_symbol(&self, full_names: bool) -> Vec<Part> {
        let claims = self.claims();
        let mut left: Vec<_> = self.regions.iter().map(|region| region.part.clone()).collect();
        let mut parts = Vec::with_capacity(claims.len());
        for (claim, name) in claims.iter().zip(names(&claims, full_names)) {
            let left = &mut left[claim.region];
            let (file, vm) = (claim.bytes.min(left.file), claim.bytes.min(left.vm));
            (left.file, left.vm) = (left.file - file, left.vm - vm);
            parts.push(Part { name, file, vm, symbols: 1 });
        }
        let left = left.into_iter().map(|part| Part { name: format!("[section {}]", part.name), ..part });
        merge(parts.into_iter().chain(left).chain(self.rest.clone()))
    }

    /// Aliases count once, and a symbol inside another counts for the outer one.
    fn claims(&self) -> Vec<Claim<'_>> {
        let mut by_address: Vec<_> =
            (0..self.regions.len()).filter(|&at| self.regions[at].part.vm > 0).collect();
        by_address.sort_by_key(|&at| self.regions[at].addresses.start);
        let symbols =
            self.tables.iter().flat_map(|table| table.entries().iter().map(move |symbol| (table, symbol)));
        let mut placed: Vec<_> = symbols
            .filter_map(|(table, symbol)| Some((self.extent(symbol, &by_address)?, table, symbol)))
            .collect();
        placed.sort_unstable_by_key(|&((region, start, end), ..)| (region, start, std::cmp::Reverse(end)));

        let mut covered = (0, 0);
        let claims = placed.chunk_by(|a, b| a.0 == b.0).filter_map(|aliases| {
            let (region, start, end) = aliases[0].0;
            let start = covered.max((region, start)).1;
            covered = covered.max((region, end));
            let name = aliases.iter().map(|(_, table, symbol)| table.alias(symbol)).min()?.name;
            (end > start).then(|| Claim { region, name, bytes: end - start })
        });
        claims.collect()
    }

    /// The region of a symbol that has a size, and its first and last address there.
    fn extent(&self, symbol: &RawSymbol, by_address: &[usize]) -> Option<(usize, u64, u64)> {
        let (start, size, section) =
            (symbol.st_value.get(LE), symbol.st_size.get(LE), symbol.st_shndx.get(LE));
        // A thread-local variable's value is no address.
        let has_address = symbol.st_type() != elf::STT_TLS || self.relocatable;
        if size == 0 || !has_address || matches!(section, elf::SHN_UNDEF | elf::SHN_ABS | elf::SHN_COMMON) {
            return None;
        }
        // A debug file may number its sections differently, so the address decides where there is one.
        let region = match self.relocatable {
            true => usize::from(section.0),
            false => *by_address
                [..by_address.partition_point(|&at| self.regions[at].addresses.start <= start)]
                .last()?,
        };
        let addresses = self
            .regions
            .get(region)
            .map(|region| &region.addresses)
            .filter(|range| range.contains(&start))?;
        Some((region, start, start.saturating_add(size).min(addresses.end)))
    }
}

fn sections(elf: &Elf) -> Result<Vec<Region>, Error> {
    let regions = elf.section_headers().iter().map(|section| {
        let file = match section.file_range() {
            Some(range) if !range.is_empty() => {
                elf.raw(section).ok_or(Error::Damaged("sections"))?.len() as u64
            }
            _ => 0,
        };
        let vm = if section.loaded { section.size } else { 0 };
        let part = Part { name: section.name.clone(), file, vm, symbols: 0 };
        Ok(Region { part, addresses: section.addresses(), executable: section.executable })
    });
    regions.collect()
}

fn segments(elf: &Elf) -> Result<Vec<Region>, Error> {
    let regions = elf.segments().iter().enumerate().map(|(number, segment)| {
        if segment.offset.saturating_add(segment.file_size) > elf.data().len() as u64 {
            return Err(Error::Damaged("segments"));
        }
        let headers = loaded_headers(elf, segment);
        let (file, vm) =
            (segment.file_size.saturating_sub(headers), segment.memory_size.saturating_sub(headers));
        let addresses = segment.address..segment.address.saturating_add(segment.memory_size);
        let part = Part { name: format!("LOAD {number}"), file, vm, symbols: 0 };
        Ok(Region { part, addresses, executable: segment.executable })
    });
    regions.collect()
}

/// How many bytes of the headers `segment` maps.
fn loaded_headers(elf: &Elf, segment: &crate::Segment) -> u64 {
    let end = segment.offset.saturating_add(segment.file_size);
    let overlap = |table: &Range<u64>| table.end.min(end).saturating_sub(table.start.max(segment.offset));
    elf.headers.tables.iter().map(overlap).sum()
}

/// What lies outside `regions`, or `None` if they add up to more than there is.
fn rest(elf: &Elf, regions: &[Region]) -> Option<[Part; 2]> {
    let sum = |sizes: &mut dyn Iterator<Item = u64>| {
        let sum: u128 = sizes.map(u128::from).sum();
        i64::try_from(sum).ok().map(i64::unsigned_abs)
    };
    let headers = Part {
        name: HEADERS.into(),
        file: sum(&mut elf.headers.tables.iter().map(|table| table.end - table.start))?,
        vm: sum(&mut elf.segments().iter().map(|segment| loaded_headers(elf, segment)))?,
        symbols: 0,
    };
    let parts = || regions.iter().map(|region| &region.part).chain([&headers]);
    let file = (elf.data().len() as u64).checked_sub(sum(&mut parts().map(|part| part.file))?)?;
    let mapped = sum(&mut elf.segments().iter().map(|segment| segment.memory_size))?;
    let vm = mapped.saturating_sub(sum(&mut parts().map(|part| part.vm))?);
    Some([headers, Part { name: PADDING.into(), file, vm, symbols: 0 }])
}

/// Demangling is nearly all of the work, so it runs on every core.
fn names(claims: &[Claim], full: bool) -> Vec<String> {
    let name = |claim: &Claim| match full.then(|| Name::of(claim.name)) {
        Some(Name { short, full }) if full.is_empty() => short,
        Some(name) => name.full,
        None => Name::short_of(claim.name),
    };
    let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
    let threads = cores.min(claims.len() / NAMES_PER_THREAD + 1);
    // Costly names stand together, so the threads take turns rather than stretches.
    let mut shares: Vec<_> = std::thread::scope(|scope| {
        let share = |first| claims.iter().skip(first).step_by(threads).map(name).collect::<Vec<_>>();
        let start = |first| std::thread::Builder::new().spawn_scoped(scope, move || share(first));
        let started: Vec<_> = (0..threads).map(start).collect();
        let finish =
            |(first, started): (usize, std::io::Result<std::thread::ScopedJoinHandle<_>>)| match started {
                Ok(handle) => handle.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
                Err(_) => share(first),
            };
        started.into_iter().enumerate().map(finish).map(Vec::into_iter).collect()
    });
    (0..claims.len()).filter_map(|index| shares[index % threads].next()).collect()
}

/// Adds up parts of one name, and drops the empty ones.
fn merge(parts: impl Iterator<Item = Part>) -> Vec<Part> {
    let mut sums = FxHashMap::<String, [u64; 3]>::default();
    for part in parts.filter(|part| part.file > 0 || part.vm > 0) {
        let [file, vm, symbols] = sums.entry(part.name).or_default();
        (*file, *vm, *symbols) = (*file + part.file, *vm + part.vm, *symbols + part.symbols);
    }
    sums.into_iter().map(|(name, [file, vm, symbols])| Part { name, file, vm, symbols }).collect()
}
