//! Names for generated code, from the files that JIT compilers append to while they run.

mod dump;
mod perf_map;

use std::collections::BTreeMap;

use bytes::Bytes;

pub use dump::JitDump;
pub use perf_map::PerfMap;

/// A generated function.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct JitFunction {
    /// Its address in the process.
    pub start: u64,
    /// Its length in bytes.
    pub size: u64,
    /// Its name, for [`Name::of`](crate::Name::of).
    pub raw_name: Bytes,
    /// Its machine code. Empty from a perf map, which has none.
    pub code: Bytes,
}

/// Functions that do not overlap.
#[derive(Debug, Clone, Default)]
struct Functions(BTreeMap<u64, JitFunction>);

impl Functions {
    /// Adds `function`. Whatever it overlaps has been freed.
    fn insert(&mut self, function: JitFunction) {
        let Some(end) = function.start.checked_add(function.size).filter(|_| function.size > 0) else {
            return;
        };
        while let Some((&start, last)) = self.0.range(..end).next_back()
            && start + last.size > function.start
        {
            self.0.remove(&start);
        }
        self.0.insert(function.start, function);
    }

    fn at(&self, address: u64) -> Option<&JitFunction> {
        let (start, function) = self.0.range(..=address).next_back()?;
        (address - start < function.size).then_some(function)
    }
}

/// A hexadecimal number, with or without `0x`.
pub(crate) fn parse_hex(text: &[u8]) -> Option<u64> {
    u64::from_str_radix(str::from_utf8(text.strip_prefix(b"0x").unwrap_or(text)).ok()?, 16).ok()
}
