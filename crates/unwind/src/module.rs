//! What the walker needs to know of a file, and of the process that maps it.

use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering};

use bytes::Bytes;

use crate::cfi::Cfi;
use crate::extent::function_around;
use crate::instruction::{SampledInstruction, classify};

/// A section's bytes, and the address that the file gives them.
#[derive(Debug, Clone, Default)]
pub struct Section {
    /// The file address of the first byte.
    pub address: u64,
    /// The contents.
    pub bytes: Bytes,
}

/// The parts of an ELF file that describe its frames. Any may be missing.
#[derive(Debug, Clone, Default)]
pub struct Sections {
    /// `.eh_frame`.
    pub eh_frame: Option<Section>,
    /// `.eh_frame_hdr`. Without it, the first lookup builds an index.
    pub eh_frame_hdr: Option<Section>,
    /// `.debug_frame`, decompressed.
    pub debug_frame: Option<Bytes>,
    /// The ELF header's entry point, or zero. The dynamic loader's has no CFI to mark it as a root.
    pub entry: u64,
}

/// A file's machine code. All addresses are file addresses: those that its symbols use.
pub trait Code: Send + Sync {
    /// The bytes from `address` to the end of its segment, or none.
    fn bytes(&self, address: u64) -> &[u8];

    /// The bounds of the function symbol that covers `address`. Asked only where CFI falls short.
    fn function(&self, address: u64) -> Option<Range<u64>>;
}

/// Bytes without symbols.
impl Code for Section {
    fn bytes(&self, address: u64) -> &[u8] {
        let offset = address.checked_sub(self.address).and_then(|offset| usize::try_from(offset).ok());
        offset.and_then(|offset| self.bytes.get(offset..)).unwrap_or_default()
    }

    fn function(&self, _address: u64) -> Option<Range<u64>> {
        None
    }
}

/// Bytes that are exactly one function.
struct OneFunction(Section);

impl Code for OneFunction {
    fn bytes(&self, address: u64) -> &[u8] {
        self.0.bytes(address)
    }

    fn function(&self, address: u64) -> Option<Range<u64>> {
        let bounds = self.0.address..self.0.address.saturating_add(self.0.bytes.len() as u64);
        bounds.contains(&address).then_some(bounds)
    }
}

/// One file's code and CFI. Make it once and share it among processes: rules are cached by module.
pub struct Module {
    pub(crate) id: u32,
    pub(crate) cfi: Cfi,
    pub(crate) code: Box<dyn Code>,
    pub(crate) entry: u64,
}

impl Module {
    /// A mapped file or the vdso. Nothing is parsed until a walk needs it.
    pub fn new(sections: Sections, code: impl Code + 'static) -> Self {
        static NEXT_ID: AtomicU32 = AtomicU32::new(0);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        Self { id, entry: sections.entry, cfi: Cfi::new(sections), code: Box::new(code) }
    }

    /// One function that a JIT compiler emitted at `address`. Its bias is zero.
    pub fn jit_function(address: u64, bytes: Bytes) -> Self {
        Self::new(Sections::default(), OneFunction(Section { address, bytes }))
    }

    /// A piece of anonymous executable memory in which no function's bounds are known. Its bias is zero.
    pub fn jit_memory(address: u64, bytes: Bytes) -> Self {
        Self::new(Sections::default(), Section { address, bytes })
    }

    /// The bounds of the FDE that covers a file address: a function's extent in a stripped file.
    pub fn fde_bounds(&self, address: u64) -> Option<Range<u64>> {
        self.cfi.bounds(address)
    }

    /// The likely bounds of the function at a file address that no FDE covers, such as assembly in a
    /// stripped file. This decodes all the code since the last FDE, so keep the result.
    pub fn likely_bounds(&self, address: u64) -> Option<Range<u64>> {
        function_around(&*self.code, self.cfi.end_before(address)?, address)
    }

    /// The bounds of the function at a file address, by its FDE or else its symbol.
    pub(crate) fn bounds(&self, address: u64) -> Option<Range<u64>> {
        self.fde_bounds(address).or_else(|| self.code.function(address))
    }

    /// Decodes the instruction at a file address.
    pub fn instruction(&self, address: u64) -> SampledInstruction {
        classify(&*self.code, address)
    }
}

/// A stretch of executable memory in a process.
#[derive(Clone)]
pub struct Region<'a> {
    /// The process addresses for all of which this answer holds.
    pub range: Range<u64>,
    /// Its code, or `None` for anonymous memory or a file that could not be read.
    pub module: Option<&'a Module>,
    /// A process address minus this, wrapping, is the module's file address.
    pub bias: u64,
}

/// A process's executable memory at the time of a sample.
pub trait AddressSpace {
    /// The region that holds `address`, or `None` where nothing executable is mapped.
    fn region(&self, address: u64) -> Option<Region<'_>>;
}
