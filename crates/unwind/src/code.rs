//! The bytes that the caller lends us: a file's code, and the sections that describe its frames.

use std::ops::Range;

use bytes::Bytes;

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
pub(crate) struct OneFunction(pub Section);

impl Code for OneFunction {
    fn bytes(&self, address: u64) -> &[u8] {
        self.0.bytes(address)
    }

    fn function(&self, address: u64) -> Option<Range<u64>> {
        let bounds = self.0.address..self.0.address.saturating_add(self.0.bytes.len() as u64);
        bounds.contains(&address).then_some(bounds)
    }
}
