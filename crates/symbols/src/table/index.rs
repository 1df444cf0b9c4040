//! Function bounds, sorted. Names stay in the file until they are asked for.

use std::borrow::Cow;

use object::{LittleEndian as LE, elf};

use super::Symbol;
use crate::Elf;
use crate::elf::{Alias, RawSymbol, RawSymbols};

/// Marks an [`Entry::symbol`] that counts in the exported table.
const EXPORTED: u32 = 1 << 31;
/// How many functions back a look-up searches for one that encloses those after it.
const MAX_NESTED: usize = 16;

#[derive(Clone, Copy)]
struct Entry {
    start: u64,
    size: u32,
    symbol: u32,
}

impl Entry {
    fn end(&self) -> u64 {
        self.start.saturating_add(self.size.into())
    }
}

pub(super) struct Index {
    /// `.symtab`, from the file itself or its debug information. Empty in a stripped file.
    full: RawSymbols,
    pub exported: RawSymbols,
    /// Sorted by start. Aliases stand side by side.
    entries: Vec<Entry>,
}

impl Index {
    /// `full` is a complete symbol table, with the file whose sections it refers to.
    pub fn build(elf: &Elf, full: Option<(Elf, RawSymbols)>) -> Self {
        let (owner, full) = full.unwrap_or_else(|| (elf.clone(), RawSymbols::default()));
        let exported = elf.dynsym().unwrap_or_default();
        let mut entries: Vec<_> = code(&owner, &full, 0).chain(code(elf, &exported, EXPORTED)).collect();
        entries.sort_unstable_by_key(|entry| entry.start);
        let mut index = Self { full, exported, entries };
        index.bound_assembly(elf);
        index.entries.shrink_to_fit();
        index
    }

    pub fn lookup(&self, address: u64) -> Option<Symbol<'_>> {
        let before = &self.entries[..self.entries.partition_point(|entry| entry.start <= address)];
        let mut groups = before.chunk_by(|a, b| a.start == b.start).rev().take(MAX_NESTED);
        groups.find_map(|aliases| self.best(aliases.iter().filter(|entry| address < entry.end())))
    }

    pub fn functions(&self) -> impl Iterator<Item = Symbol<'_>> {
        self.entries.chunk_by(|a, b| a.start == b.start).filter_map(|aliases| self.best(aliases.iter()))
    }

    /// The name of the indirect function whose resolver is at `address`.
    pub fn indirect_function(&self, address: u64) -> Option<Symbol<'_>> {
        let from = &self.entries[self.entries.partition_point(|entry| entry.start < address)..];
        let aliases = from.iter().take_while(|entry| entry.start == address);
        self.best(aliases.filter(|entry| self.raw(entry).1.st_type() == elf::STT_GNU_IFUNC))
    }

    fn raw(&self, entry: &Entry) -> (&RawSymbols, &RawSymbol) {
        let table = if entry.symbol & EXPORTED == 0 { &self.full } else { &self.exported };
        (table, &table.entries()[(entry.symbol & !EXPORTED) as usize])
    }

    fn best<'a>(&self, aliases: impl Iterator<Item = &'a Entry>) -> Option<Symbol<'_>> {
        let named = aliases.map(|entry| {
            let (table, symbol) = self.raw(entry);
            (table.alias(symbol), entry)
        });
        let (Alias { name, .. }, entry) =
            named.filter(|(alias, _)| !alias.name.is_empty()).min_by_key(|&(alias, _)| alias)?;
        Some(Symbol { start: entry.start, size: entry.size.into(), raw_name: Cow::Borrowed(name) })
    }

    /// Gives each assembly function that declares no size an end, and drops the labels inside functions.
    fn bound_assembly(&mut self, elf: &Elf) {
        let mut entries = std::mem::take(&mut self.entries);
        // The end of the sized functions so far, and the unsized one that still looks for its end.
        let mut covered = 0;
        let mut open: Option<&mut [Entry]> = None;
        for group in entries.chunk_by_mut(|a, b| a.start == b.start) {
            let start = group[0].start;
            let end = group.iter().map(Entry::end).max().unwrap_or(start);
            let sized = end > start;
            if !sized && (start < covered || !self.starts_function(elf, group, open.as_deref())) {
                continue;
            }
            if let Some(previous) = open.take() {
                self.close(elf, previous, start);
            }
            covered = covered.max(end);
            open = (!sized).then_some(group);
        }
        if let Some(last) = open {
            self.close(elf, last, u64::MAX);
        }
        entries.retain(|entry| entry.size > 0);
        self.entries = entries;
    }

    fn is_declared(&self, entry: &Entry) -> bool {
        let symbol = self.raw(entry).1;
        symbol.st_type() != elf::STT_NOTYPE || symbol.st_bind() != elf::STB_LOCAL
    }

    /// MKL's kernels are global symbols without type or size, full of local labels such as `LM_LOOPgas_1`.
    /// libjpeg-turbo's can be local themselves, with labels such as `jsimd_h2v1_upsample_avx2.rowloop`.
    fn starts_function(&self, elf: &Elf, group: &[Entry], open: Option<&[Entry]>) -> bool {
        let start = group[0].start;
        if group.iter().any(|entry| self.is_declared(entry)) {
            return true;
        }
        if let Some(fde) = elf.fde_at(start) {
            return fde.start == start;
        }
        let is_label = |entry: &Entry| {
            let (table, symbol) = self.raw(entry);
            let name = table.name(symbol);
            name.contains(&b'.') || matches!(name, [b'L', b'A'..=b'Z' | b'0'..=b'9' | b'_', ..])
        };
        !open.is_some_and(|open| open.iter().any(|entry| self.is_declared(entry)))
            && !group.iter().all(is_label)
    }

    /// Ends an unsized function with its FDE, or else where anything else is known to begin.
    fn close(&self, elf: &Elf, aliases: &mut [Entry], next_symbol: u64) {
        let start = aliases[0].start;
        let end = match elf.fde_at(start) {
            Some(fde) => fde.end,
            // In a stripped file any number of nameless functions may follow.
            None if self.full.entries().is_empty() => start,
            None => {
                let mut sections = elf.section_headers().iter().filter(|section| section.executable);
                let section = sections.find(|section| section.addresses().contains(&start));
                section.map_or(start, |s| s.addresses().end).min(elf.next_fde(start).unwrap_or(u64::MAX))
            }
        };
        let size = u32::try_from(end.min(next_symbol).saturating_sub(start)).unwrap_or(0);
        aliases.iter_mut().for_each(|entry| entry.size = size);
    }
}

/// The symbols of `table` that stand for code.
fn code<'a>(owner: &'a Elf, table: &'a RawSymbols, mark: u32) -> impl Iterator<Item = Entry> + 'a {
    table.entries().iter().zip(0..EXPORTED).filter_map(move |(symbol, index)| {
        let section = symbol.st_shndx.get(LE);
        let is_code = match symbol.st_type() {
            elf::STT_FUNC | elf::STT_GNU_IFUNC => section != elf::SHN_UNDEF,
            elf::STT_NOTYPE => {
                owner.section_headers().get(usize::from(section.0)).is_some_and(|s| s.executable)
            }
            _ => false,
        };
        let size = u32::try_from(symbol.st_size.get(LE)).ok()?;
        is_code.then(|| Entry { start: symbol.st_value.get(LE), size, symbol: index | mark })
    })
}
