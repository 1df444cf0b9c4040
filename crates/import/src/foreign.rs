//! Files that cannot be imported, and what to do with them instead.

use crate::error::{Problem, Result};

/// The first bytes of each kind of file, and the advice for it.
const FOREIGN: [(&[u8], &str); 8] = [
    (b"\x1f\x8b", "it is compressed with gzip; decompress it first"),
    (b"\x28\xb5\x2f\xfd", "it is compressed with zstd; decompress it first"),
    (b"\xfd7zXZ", "it is compressed with xz; decompress it first"),
    (b"PK\x03\x04", "it is a zip archive or a spreadsheet; import the tool's own text file"),
    (b"PERFILE2", "it is perf's binary file; import its text: perf script -i FILE | feedscope import -"),
    (b"\x7fELF", "it is a program or library; `feedscope size` reads those"),
    (b"SQLite format 3", "it is an SQLite database; have msMemScope write CSV"),
    (b"feedscope\0", "it is a recording already; give its directory to `feedscope report`"),
];

/// Fails if a file that starts with `head` is not text.
pub(crate) fn refuse(head: &[u8]) -> Result<()> {
    match FOREIGN.iter().find(|(magic, _)| head.starts_with(magic)) {
        Some((_, advice)) => Err(Problem::new(*advice)),
        None if head.iter().take(512).any(|&byte| byte == 0) => {
            Err(Problem::new("it is binary, or UTF-16 without a byte-order mark; save it as UTF-8"))
        }
        None => Ok(()),
    }
}
