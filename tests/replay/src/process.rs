//! A captured process as the unwinder's address space.

use std::cell::OnceCell;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use feedscope_symbols::{Elf, SymbolTable};
use feedscope_unwind::{AddressSpace, Code, Module, Region, Section, Sections};

use crate::{Capture, Mapping};

/// An ELF file with its symbols.
#[derive(Clone)]
pub struct Binary {
    /// The file.
    pub elf: Elf,
    /// Its functions.
    pub symbols: Arc<SymbolTable>,
}

impl Binary {
    /// Reads a file, but none of its separate debug files.
    pub fn open(path: &Path) -> Self {
        let elf = Elf::parse(read(path)).unwrap();
        Self { symbols: Arc::new(SymbolTable::build(&elf, path, &|_| None)), elf }
    }

    /// Its call frame information.
    pub fn sections(&self) -> Sections {
        let convert =
            |found: feedscope_symbols::Section| Section { address: found.address, bytes: found.data };
        Sections {
            eh_frame: self.elf.eh_frame().map(convert),
            eh_frame_hdr: self.elf.eh_frame_hdr().map(convert),
            debug_frame: self.elf.section(".debug_frame").map(|found| found.data),
            entry: self.elf.entry(),
        }
    }
}

impl Code for Binary {
    fn bytes(&self, address: u64) -> &[u8] {
        self.elf.bytes_at(address).unwrap_or_default()
    }

    fn function(&self, address: u64) -> Option<Range<u64>> {
        let symbol = self.symbols.function_at(address).filter(|symbol| !symbol.is_fragment())?;
        Some(symbol.start..symbol.start + symbol.size)
    }
}

/// What the unwinder is told of a process. Withholding CFI turns all compiled code into a test of analysis.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Knowledge {
    /// All there is.
    All,
    /// All but the bytes of anonymous memory.
    NoJitCode,
    /// Code and symbols.
    NoCfi,
}

struct Loaded {
    binary: Option<Binary>,
    module: Option<Module>,
    bias: u64,
}

/// A capture's address space. Files are read when a walk first reaches them.
pub struct Process {
    mappings: Vec<(Mapping, OnceCell<Loaded>)>,
    knowledge: Knowledge,
}

impl Process {
    /// The process of `capture`.
    pub fn new(capture: &Capture, knowledge: Knowledge) -> Self {
        Self {
            mappings: capture.mappings.iter().map(|found| (found.clone(), OnceCell::new())).collect(),
            knowledge,
        }
    }

    /// The name of the file mapped at `address`, or `[jit]`.
    pub fn library(&self, address: u64) -> &str {
        let name = self.find(address).map_or("[unmapped]", |(mapping, _)| &mapping.name);
        name.rsplit('/').next().filter(|name| !name.is_empty()).unwrap_or("[jit]")
    }

    /// The name of the function at `address`, or else of its library.
    pub fn function(&self, address: u64) -> String {
        let symbol =
            self.binary(address).and_then(|(binary, bias)| binary.symbols.function_at(address - bias));
        symbol.map_or_else(|| self.library(address).to_owned(), |symbol| symbol.name().short)
    }

    /// The file mapped at `address`, and its bias.
    pub fn binary(&self, address: u64) -> Option<(&Binary, u64)> {
        let (_, loaded) = self.find(address)?;
        Some((loaded.binary.as_ref()?, loaded.bias))
    }

    fn find(&self, address: u64) -> Option<(&Mapping, &Loaded)> {
        let index = self.mappings.partition_point(|(mapping, _)| mapping.range.end <= address);
        let (mapping, loaded) =
            self.mappings.get(index).filter(|(found, _)| found.range.contains(&address))?;
        Some((mapping, loaded.get_or_init(|| self.load(mapping))))
    }

    fn load(&self, mapping: &Mapping) -> Loaded {
        if mapping.name.is_empty() {
            let module = Module::jit_memory(mapping.range.start, read(&mapping.file));
            return Loaded {
                binary: None,
                module: (self.knowledge != Knowledge::NoJitCode).then_some(module),
                bias: 0,
            };
        }
        let binary = Binary::open(&mapping.file);
        let entry_only = Sections { entry: binary.elf.entry(), ..Sections::default() };
        let module = match self.knowledge {
            Knowledge::All | Knowledge::NoJitCode => Module::new(binary.sections(), binary.clone()),
            Knowledge::NoCfi => Module::new(entry_only, binary.clone()),
        };
        let bias = binary.elf.load_bias(mapping.range.start, mapping.offset, true).unwrap();
        Loaded { binary: Some(binary), module: Some(module), bias }
    }
}

impl AddressSpace for Process {
    fn region(&self, address: u64) -> Option<Region<'_>> {
        let (mapping, loaded) = self.find(address)?;
        Some(Region { range: mapping.range.clone(), module: loaded.module.as_ref(), bias: loaded.bias })
    }
}

fn read(path: &Path) -> Bytes {
    let mapped = std::fs::File::open(path).and_then(|file| feedscope_sampler::map_file(&file));
    mapped.unwrap_or_else(|error| panic!("cannot read {}: {error}", path.display()))
}
