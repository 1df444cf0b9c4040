//! Generated functions, by address.

use std::collections::BTreeMap;

use bytes::Bytes;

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
pub(super) struct Functions(pub BTreeMap<u64, JitFunction>);

impl Functions {
    /// Adds `function`. Whatever it overlaps has been freed.
    pub fn insert(&mut self, function: JitFunction) {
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

    pub fn at(&self, address: u64) -> Option<&JitFunction> {
        let (start, function) = self.0.range(..=address).next_back()?;
        (address - start < function.size).then_some(function)
    }
}
