//! Copies code out of a process's memory: what a JIT compiler made, or a file that we could not open.

use std::ops::Range;

use bytes::Bytes;
use feedscope_symbols::JitFunction;

use crate::host::Host;

const PAGE: u64 = 4096;
/// How far to either side of an address code of unknown extent is copied.
const REACH: u64 = 128 << 10;
/// How much of a copy is compared with the process's memory.
const COMPARED: u64 = 512;
/// No more of one named function is copied.
const MAX_FUNCTION: u64 = 1 << 20;

/// Some code, as it was just after a sample.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Piece {
    /// Its process addresses.
    pub range: Range<u64>,
    /// The name of the function, if the piece is exactly one.
    pub name: Option<Bytes>,
    /// Empty if it could not be read.
    pub bytes: Bytes,
}

impl Piece {
    /// A function that a perf map or a jitdump names.
    pub fn of_function(host: &dyn Host, pid: u32, function: JitFunction) -> Self {
        let range = function.start..function.start.saturating_add(function.size);
        let bytes = match function.code.is_empty() {
            true => read(host, pid, range.start, function.size.min(MAX_FUNCTION)).into(),
            false => function.code,
        };
        Self { range, name: Some(function.raw_name), bytes }
    }

    /// Whether this is the piece of `function`.
    pub fn is(&self, function: &JitFunction) -> bool {
        self.name.as_ref() == Some(&function.raw_name)
            && self.range == (function.start..function.start.saturating_add(function.size))
    }

    /// Whether the process now has other code around `address`.
    pub fn is_stale(&self, host: &dyn Host, pid: u32, address: u64) -> bool {
        let start = address.saturating_sub(COMPARED / 2).max(self.range.start);
        let ours = self.bytes.get((start - self.range.start) as usize..).unwrap_or_default();
        !ours.starts_with(&read(host, pid, start, COMPARED.min(ours.len() as u64)))
    }

    /// The pages around `address` that hold anything. JIT compilers map far more than they fill.
    pub fn around(host: &dyn Host, pid: u32, address: u64, mapped: &Range<u64>) -> Option<Self> {
        let page = address / PAGE * PAGE;
        let start = page.saturating_sub(REACH).max(mapped.start);
        let bytes = read(host, pid, start, page.saturating_add(REACH).min(mapped.end).checked_sub(start)?);
        let used = used_pages(&bytes, usize::try_from(address - start).ok()?)?;
        let range = start + used.start as u64..start + used.end as u64;
        Some(Self { range, name: None, bytes: Bytes::copy_from_slice(&bytes[used]) })
    }
}

fn read(host: &dyn Host, pid: u32, address: u64, length: u64) -> Vec<u8> {
    let mut bytes = vec![0; length as usize];
    let length = host.read_memory(pid, &mut [(address, &mut bytes)]);
    bytes.truncate(length);
    bytes
}

/// The run of pages around `offset` of which none is all zero.
fn used_pages(bytes: &[u8], offset: usize) -> Option<Range<usize>> {
    let size = PAGE as usize;
    let is_used = |page: &&[u8]| page.iter().any(|&byte| byte != 0);
    let (before, after) = bytes.split_at_checked(offset / size * size)?;
    let start = before.len() - before.rchunks(size).take_while(is_used).map(<[u8]>::len).sum::<usize>();
    let end = before.len() + after.chunks(size).take_while(is_used).map(<[u8]>::len).sum::<usize>();
    (offset < end).then_some(start..end)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_piece_ends_at_the_first_empty_page_on_either_side() {
        let mut bytes = vec![0; 6 * 4096];
        for page in [0, 2, 3, 5] {
            bytes[page * 4096 + 7] = 0xc3;
        }
        assert_eq!(used_pages(&bytes, 3 * 4096 + 100), Some(2 * 4096..4 * 4096));
        assert_eq!(used_pages(&bytes, 4096), None);
        assert_eq!(used_pages(&bytes, 9 * 4096), None);
    }
}
