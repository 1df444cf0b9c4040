//! The two forms of a name.

/// A function's readable name.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Name {
    /// Without template arguments, parameters or clone suffixes. Never mangled.
    pub short: String,
    /// The whole demangled name, or empty where it equals `short`. Where demangling fails, the raw name.
    pub full: String,
}
