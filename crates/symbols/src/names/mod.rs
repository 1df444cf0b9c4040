//! Names that a person can read.

/// A function's readable name.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Name {
    /// Without template arguments, parameters or clone suffixes. Never mangled.
    pub short: String,
    /// The whole demangled name, or empty where it equals `short`.
    pub full: String,
}

impl Name {
    /// The name of a symbol, mangled or not.
    pub fn of(raw: &[u8]) -> Self {
        let raw = String::from_utf8_lossy(raw);
        let options = cpp_demangle::DemangleOptions::new().no_params().no_return_type();
        let Ok(symbol) = cpp_demangle::Symbol::new(raw.as_bytes()) else {
            return Self { short: raw.into_owned(), full: String::new() };
        };
        match (raw.starts_with("_Z"), symbol.demangle_with_options(&options), symbol.demangle()) {
            (true, Ok(short), Ok(full)) => Self { short, full },
            _ => Self { short: raw.to_string(), full: String::new() },
        }
    }

    /// `library+0xSTART`, for a function that has no symbol.
    pub fn unnamed(library: &str, start: u64) -> Self {
        Self { short: format!("{library}+{start:#x}"), full: String::new() }
    }
}
