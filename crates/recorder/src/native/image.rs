//! One mapped file, shared by every process that maps it.

use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use feedscope_sampler::map_file;
use feedscope_symbols::{Elf, SymbolTable};
use feedscope_unwind::{Code, Module, Section, Sections};

use super::jit_code::Piece;

/// Something that holds native code: a file, anonymous memory, or a copy of a piece of the job's memory.
pub struct Image {
    /// Its index among all images.
    pub id: u32,
    /// Its path as the job sees it, or a name such as `[jit]`.
    pub path: PathBuf,
    /// `None` for anonymous memory and for a file that could not be read.
    pub content: Option<Arc<Content>>,
    /// `None` where we have none of its code.
    pub module: Option<Module>,
    /// What it is, if it was copied from a process's memory.
    pub(super) piece: Option<Piece>,
}

/// An ELF file whose symbols load when they are first needed.
pub struct Content {
    /// The file.
    pub elf: Elf,
    path: PathBuf,
    /// The root directory of a process that maps it. Its debug files are looked for there first.
    root: PathBuf,
    symbols: OnceLock<SymbolTable>,
}

impl Content {
    /// Its symbols. The first call loads them.
    pub fn symbols(&self) -> &SymbolTable {
        let map = |path: &Path| -> Option<Bytes> {
            map_file(&File::open(path.is_file().then_some(path)?).ok()?).ok()
        };
        let open = |path: &Path| {
            let in_job = self.root.join(path.strip_prefix("/").ok()?);
            let found = map(&in_job).or_else(|| map(path));
            log::debug!("debug file {path:?}: {}", if found.is_some() { "opened" } else { "not there" });
            found
        };
        self.symbols.get_or_init(|| SymbolTable::build(&self.elf, &self.path, &open))
    }
}

struct CodeOf(Arc<Content>);

impl Code for CodeOf {
    fn bytes(&self, address: u64) -> &[u8] {
        self.0.elf.bytes_at(address).unwrap_or_default()
    }

    fn function(&self, address: u64) -> Option<Range<u64>> {
        let symbol = self.0.symbols().function_at(address).filter(|symbol| !symbol.is_fragment())?;
        Some(symbol.start..symbol.start.saturating_add(symbol.size))
    }
}

impl Image {
    /// The image of `elf`, which is mapped from `path` by a process whose root directory is `root`.
    pub fn new(id: u32, path: PathBuf, root: PathBuf, elf: Option<Elf>) -> Self {
        let loaded = elf.map(|elf| {
            let section =
                |found: feedscope_symbols::Section| Section { address: found.address, bytes: found.data };
            let sections = Sections {
                eh_frame: elf.eh_frame().map(section),
                eh_frame_hdr: elf.eh_frame_hdr().map(section),
                debug_frame: elf.section(".debug_frame").map(|found| found.data),
                entry: elf.entry(),
            };
            let content = Arc::new(Content { elf, path: path.clone(), root, symbols: OnceLock::new() });
            (content.clone(), Module::new(sections, CodeOf(content)))
        });
        let (content, module) = loaded.unzip();
        Self { id, path, content, module, piece: None }
    }

    /// The image of code that was copied from a mapping of `path`. Its addresses are the process's.
    pub(super) fn of_piece(id: u32, path: PathBuf, piece: Piece) -> Self {
        let make = if piece.name.is_some() { Module::jit_function } else { Module::jit_memory };
        let module = (!piece.bytes.is_empty()).then(|| make(piece.range.start, piece.bytes.clone()));
        Self { id, path, content: None, module, piece: Some(piece) }
    }

    /// Its ELF file.
    pub fn elf(&self) -> Option<&Elf> {
        self.content.as_ref().map(|content| &content.elf)
    }
}
