//! The functions of one file, by address.

mod index;
mod plt;
mod python;
mod symbol;

use std::path::Path;
use std::sync::{Mutex, OnceLock};

use crate::Elf;
use crate::debug_file::{self, OpenFile};
use crate::dwarf::{Dwarf, SourceFrame};
use index::Index;
use python::Methods;
pub use symbol::Symbol;

/// Names and source lines for one file's code.
pub struct SymbolTable {
    elf: Elf,
    index: Index,
    methods: Methods,
    /// The file that has the DWARF, and its `dwz` supplement.
    dwarf_files: Option<(Elf, Option<Elf>)>,
    dwarf_too_large: bool,
    dwarf: OnceLock<Option<Mutex<Dwarf>>>,
}

impl SymbolTable {
    /// Indexes the functions of `elf`, which the job sees at `path`. `open` is asked for separate debug
    /// files, and is not kept. No name is read until it is looked up.
    pub fn build(elf: &Elf, path: &Path, open: OpenFile) -> Self {
        let complete = elf.symtab().is_some() && Dwarf::is_in(elf);
        let separate = if complete { None } else { debug_file::separate(elf, path, open) };
        let full = debug_file::full_symbols(elf, separate.as_ref().map(|(debug, _)| debug));

        let with_dwarf = [Some((elf.clone(), path.to_owned())), separate];
        let with_dwarf = with_dwarf.into_iter().flatten().find(|(file, _)| Dwarf::is_in(file));
        let dwarf_too_large = with_dwarf.as_ref().is_some_and(|(file, _)| Dwarf::is_too_large(file));
        let dwarf_files = with_dwarf.filter(|_| !dwarf_too_large).map(|(file, path)| {
            let supplement = debug_file::supplement(&file, &path, open);
            (file, supplement.filter(|supplement| !Dwarf::is_too_large(supplement)))
        });
        let methods = if full.is_some() { Methods::default() } else { Methods::find(elf, path) };
        let index = Index::build(elf, full);
        Self { elf: elf.clone(), index, methods, dwarf_files, dwarf_too_large, dwarf: OnceLock::new() }
    }

    /// The function or PLT stub whose bytes include `address`. A neighbour's name is never offered: without
    /// a symbol, name the code after its FDE with [`crate::Name::unnamed`].
    pub fn function_at(&self, address: u64) -> Option<Symbol<'_>> {
        let stub = || plt::stub_at(&self.elf, &self.index, address);
        self.index.lookup(address).or_else(stub).or_else(|| self.methods.function_at(&self.elf, address))
    }

    /// Every function in address order, each under the best of its names. PLT stubs are left out.
    pub fn functions(&self) -> impl Iterator<Item = Symbol<'_>> {
        self.index.functions()
    }

    /// Whether [`Self::source_frames`] has DWARF to read.
    pub fn has_dwarf(&self) -> bool {
        self.dwarf_files.is_some()
    }

    /// Decompresses the DWARF and lists its units now, so that the first [`Self::source_frames`] is quick.
    pub fn load_dwarf(&self) {
        self.dwarf();
    }

    /// What DWARF says is running at `address`: first the function itself, then each one inlined into the
    /// one before. Empty without DWARF. Pass a return address less one.
    pub fn source_frames(&self, address: u64) -> Vec<SourceFrame> {
        self.dwarf().and_then(|dwarf| dwarf.lock().ok()?.frames_at(address)).unwrap_or_default()
    }

    /// Whether inlined frames and lines were left out, because reading them would have cost too much.
    pub fn skipped_dwarf(&self) -> bool {
        let loaded = self.dwarf.get().and_then(Option::as_ref);
        self.dwarf_too_large || loaded.is_some_and(|dwarf| dwarf.lock().is_ok_and(|dwarf| dwarf.is_spent()))
    }

    fn dwarf(&self) -> Option<&Mutex<Dwarf>> {
        let (file, supplement) = self.dwarf_files.as_ref()?;
        self.dwarf.get_or_init(|| Dwarf::load(file, supplement.as_ref()).map(Mutex::new)).as_ref()
    }
}
