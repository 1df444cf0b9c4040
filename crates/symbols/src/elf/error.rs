//! Files that cannot be read.

/// Why a file cannot be read as ELF.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// It does not start with the ELF magic.
    #[error("it is not an ELF file")]
    NotElf,
    /// It is 32-bit or big-endian.
    #[error("it is not a 64-bit little-endian ELF file")]
    Unsupported,
    /// A header lies outside the file.
    #[error("it is cut off or damaged: its {0} cannot be read")]
    Damaged(&'static str),
}
