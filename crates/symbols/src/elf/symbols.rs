//! Symbol tables as the file stores them, and looking a name up without an index.

use bytes::Bytes;
use object::read::elf::{GnuHashTable, HashTable};
use object::{LittleEndian as LE, elf};

use super::Elf;
use crate::raw::{c_string, records};

pub(crate) type RawSymbol = elf::Sym64<LE>;

/// One symbol table with its strings.
#[derive(Clone, Default)]
pub(crate) struct RawSymbols {
    entries: Bytes,
    strings: Bytes,
}

/// One of the names of an address. The least is the one that a programmer would have written: `malloc`,
/// not `__libc_malloc` or `__GI___malloc`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Alias<'a> {
    /// An indirect function's address is that of its resolver, which has a name of its own.
    indirect: bool,
    local: bool,
    outdated: bool,
    underscores: usize,
    weak: bool,
    /// glibc's `__memcpy_avx_unaligned` and kin are its `__memmove_…`, the name that other profilers show.
    memcpy: bool,
    length: usize,
    pub name: &'a [u8],
}

impl RawSymbols {
    pub fn entries(&self) -> &[RawSymbol] {
        records(&self.entries)
    }

    pub fn name(&self, symbol: &RawSymbol) -> &[u8] {
        c_string(&self.strings, symbol.st_name.get(LE) as usize).unwrap_or_default()
    }

    pub fn alias(&self, symbol: &RawSymbol) -> Alias<'_> {
        // `.symtab` spells a versioned symbol `memcpy@@GLIBC_2.14`, and an outdated one with one `@`.
        let spelled = self.name(symbol);
        let (name, version) =
            spelled.split_at(spelled.iter().position(|&b| b == b'@').unwrap_or(spelled.len()));
        Alias {
            indirect: symbol.st_type() == elf::STT_GNU_IFUNC,
            local: symbol.st_bind() == elf::STB_LOCAL,
            outdated: !version.is_empty() && !version.starts_with(b"@@"),
            underscores: name.iter().take_while(|&&byte| byte == b'_').count(),
            weak: symbol.st_bind() == elf::STB_WEAK,
            memcpy: name.starts_with(b"__memcpy_"),
            length: name.len(),
            name,
        }
    }

    fn defines(&self, symbol: &RawSymbol, name: &[u8]) -> bool {
        let rest = self.strings.get(symbol.st_name.get(LE) as usize..).and_then(|s| s.strip_prefix(name));
        symbol.st_shndx.get(LE) != elf::SHN_UNDEF && matches!(rest, Some([0, ..]))
    }

    fn search(&self, name: &[u8]) -> Option<&RawSymbol> {
        self.entries().iter().find(|symbol| self.defines(symbol, name))
    }
}

impl Elf {
    /// The file address of the function or variable that this file defines as `name`.
    ///
    /// An exported name costs one hash look-up. Any other costs a pass over `.symtab`.
    pub fn symbol_address(&self, name: &str) -> Option<u64> {
        self.exported_address(name).or_else(|| Some(self.symtab()?.search(name.as_bytes())?.st_value.get(LE)))
    }

    /// The file address of the function or variable that this file exports as `name`.
    pub fn exported_address(&self, name: &str) -> Option<u64> {
        let (symbols, name) = (self.dynsym()?, name.as_bytes());
        let symbol = match self.dynamic_bytes(elf::DT_GNU_HASH) {
            Some(table) => gnu_hash_chain(table, name)?
                .map_while(|index| symbols.entries().get(index))
                .find(|symbol| symbols.defines(symbol, name)),
            None => symbols.search(name),
        };
        Some(symbol?.st_value.get(LE))
    }

    pub(crate) fn symtab(&self) -> Option<RawSymbols> {
        self.symbol_section(elf::SHT_SYMTAB)
    }

    pub(crate) fn dynsym(&self) -> Option<RawSymbols> {
        self.symbol_section(elf::SHT_DYNSYM).or_else(|| self.dynamic_symbols())
    }

    fn symbol_section(&self, kind: elf::SectionType) -> Option<RawSymbols> {
        let sections = self.section_headers();
        let section = sections.iter().find(|section| section.kind == kind)?;
        Some(self.raw_symbols(self.raw(section)?, self.raw(sections.get(section.link)?)?))
    }

    /// The dynamic symbols as the loader finds them. Only a hash table knows how many there are.
    fn dynamic_symbols(&self) -> Option<RawSymbols> {
        type Header = elf::FileHeader64<LE>;
        let count = match self.dynamic_bytes(elf::DT_GNU_HASH) {
            Some(table) => GnuHashTable::<Header>::parse(LE, table).ok()?.symbol_table_length(LE)?,
            None => {
                HashTable::<Header>::parse(LE, self.dynamic_bytes(elf::DT_HASH)?).ok()?.symbol_table_length()
            }
        };
        let entries = self.dynamic_bytes(elf::DT_SYMTAB)?.get(..count as usize * size_of::<RawSymbol>())?;
        Some(self.raw_symbols(entries, self.dynamic_bytes(elf::DT_STRTAB)?))
    }

    fn raw_symbols(&self, entries: &[u8], strings: &[u8]) -> RawSymbols {
        RawSymbols { entries: self.data.slice_ref(entries), strings: self.data.slice_ref(strings) }
    }

    /// The bytes that an entry of the dynamic section points to.
    fn dynamic_bytes(&self, tag: elf::DynamicTag) -> Option<&[u8]> {
        let entries = records::<elf::Dyn64<LE>>(self.range(self.headers.dynamic.clone())?);
        let mut entries = entries.iter().take_while(|entry| entry.d_tag.get(LE) != elf::DT_NULL);
        self.bytes_at(entries.find(|entry| entry.d_tag.get(LE) == tag)?.d_val.get(LE))
    }
}

/// The indices of the symbols in `name`'s bucket. `object` offers this only with section headers.
fn gnu_hash_chain<'a>(table: &'a [u8], name: &[u8]) -> Option<impl Iterator<Item = usize> + use<'a>> {
    let words = table.as_chunks::<4>().0;
    let word = |index: usize| words.get(index).map(|word| u32::from_le_bytes(*word) as usize);
    let (bucket_count, first_hashed, bloom_count) = (word(0)?, word(1)?, word(2)?);
    let buckets = 4 + 2 * bloom_count;
    let first = word(buckets + (elf::gnu_hash(name) as usize).checked_rem(bucket_count)?)?;
    let chain = words.get(buckets + bucket_count + first.checked_sub(first_hashed)?..)?;
    let last = chain.iter().position(|word| word[0] & 1 == 1)?;
    Some(first..=first + last)
}
