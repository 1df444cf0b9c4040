//! One named function.

use std::borrow::Cow;

use crate::Name;

/// A stretch of machine code that has a name.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Symbol<'a> {
    /// Its first file address.
    pub start: u64,
    /// Its length in bytes.
    pub size: u64,
    /// Its name as the file spells it.
    pub raw_name: Cow<'a, [u8]>,
}

impl Symbol<'_> {
    /// Its readable name. This demangles, so keep the result.
    pub fn name(&self) -> Name {
        Name::of(&self.raw_name)
    }

    /// Whether this is a `.cold` part, which is jumped to with its function's frame already set up.
    pub fn is_fragment(&self) -> bool {
        self.raw_name.split(|&byte| byte == b'.').skip(1).any(|suffix| suffix == b"cold")
    }
}
