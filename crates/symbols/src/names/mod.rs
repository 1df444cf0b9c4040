//! Names that a person can read.

mod kernels;
mod name;
mod path;
mod rust;
mod skim;

use std::borrow::Cow;
use std::fmt::{self, Write};

use cpp_demangle::{DemangleOptions, ParseOptions};

pub use name::Name;
use path::Path;

/// Substitutions let a name of a few hundred bytes spell out to gigabytes. Longer ones are not demangled.
const MAX_DEMANGLED: usize = 256 << 10;
/// ATen's lambdas nest deeper than the demangler's default allows.
const MAX_NESTING: u32 = 256;

/// What compilers append, after a dot, to the name of a copy or a part of a function.
const CLONES: [&str; 12] = [
    "cold",
    "part",
    "isra",
    "constprop",
    "lto_priv",
    "localalias",
    "llvm",
    "__uniq",
    "clone",
    "specialized",
    "__part",
    "_omp_fn",
];

/// What the Itanium ABI's special names stand for, and whether a type follows rather than a name.
const SPECIAL: [(&str, &str, bool); 7] = [
    ("_ZTV", "vtable for ", true),
    ("_ZTT", "VTT for ", true),
    ("_ZTI", "typeinfo for ", true),
    ("_ZTS", "typeinfo name for ", true),
    ("_ZGV", "guard variable for ", false),
    ("_ZTH", "TLS init function for ", false),
    ("_ZTW", "TLS wrapper function for ", false),
];

impl Name {
    /// The name of a symbol, mangled or not.
    pub fn of(raw: &[u8]) -> Self {
        let raw = text(raw);
        let parts = Parts::of(&raw);
        let Self { short, full } = Self::of_stem(parts.stem);
        Self::new(parts.finish(short), [&full, parts.clones, parts.stub].concat())
    }

    /// [`Name::short`] alone, which is several times quicker for most C++ names.
    pub fn short_of(raw: &[u8]) -> String {
        let raw = text(raw);
        let parts = Parts::of(&raw);
        let (label, subject) = special(parts.stem);
        // The subject of a vtable or a type's information is a type, which is spelled as a name is.
        let encoding = subject.strip_prefix("_Z").or(Some(subject.as_ref()).filter(|_| !label.is_empty()));
        let skimmed = encoding
            .and_then(skim::plain)
            .filter(|name| !kernels::is_carrier(name) && !rust::is_hashed(name));
        parts.finish(skimmed.map_or_else(|| Self::of_stem(parts.stem).short, |name| [label, &name].concat()))
    }

    /// The name of a C++ function that another tool has demangled. Any other text stays as it is.
    pub fn of_demangled(text: &str) -> Self {
        Self::new(shorten(text).unwrap_or_else(|| text.to_owned()), text.to_owned())
    }

    /// `library+0xSTART`, for a function that has no symbol.
    pub fn unnamed(library: &str, start: u64) -> Self {
        Self { short: format!("{library}+{start:#x}"), full: String::new() }
    }

    fn new(short: String, full: String) -> Self {
        Self { full: if full == short { String::new() } else { full }, short }
    }

    /// Here `full` is never left empty.
    fn of_stem(stem: &str) -> Self {
        if let Some(name) = rust::demangle(stem) {
            return name;
        }
        if let Some(function) = vector_variant(stem) {
            let Self { short, full } = Self::of_stem(function);
            return Self {
                short: short + " [vector]",
                full: format!("{full} [vector {}]", &stem[4..stem.len() - function.len() - 1]),
            };
        }
        if !stem.starts_with("_Z") {
            // DWARF gives a function without linkage only a plain name, with its template arguments.
            let short = stem.ends_with('>').then(|| shorten(stem)).flatten();
            return Self { short: short.unwrap_or_else(|| stem.to_owned()), full: stem.to_owned() };
        }
        let (label, subject) = special(stem);
        let full = demangle(&subject);
        let short = full.as_deref().and_then(shorten).unwrap_or_else(|| match &full {
            Some(_) if subject.trim_start_matches('P').starts_with('F') => "a function type".into(),
            _ => skim::approximate(&subject),
        });
        Self {
            short: format!("{label}{short}"),
            full: full.map_or_else(|| stem.to_owned(), |full| format!("{label}{full}")),
        }
    }
}

/// Checking first is several times quicker than the lossy conversion alone.
fn text(raw: &[u8]) -> Cow<'_, str> {
    str::from_utf8(raw).map_or_else(|_| String::from_utf8_lossy(raw), Cow::Borrowed)
}

/// A symbol's name, and what was appended to it after it was mangled.
struct Parts<'a> {
    stem: &'a str,
    /// Such as `.isra.0.cold`.
    clones: &'a str,
    /// `@plt`, or empty.
    stub: &'a str,
}

impl<'a> Parts<'a> {
    fn of(raw: &'a str) -> Self {
        let (name, stub) = raw.split_at(raw.strip_suffix("@plt").unwrap_or(raw).len());
        let is_cpp = name.starts_with("_Z") && !name.contains('$') && !name.contains("..");
        let starts_clone = |&dot: &usize| {
            let word = name[dot + 1..].split('.').next().unwrap_or_default();
            dot > 0 && (is_cpp || CLONES.contains(&word))
        };
        // A name with spaces or slashes comes from a JIT compiler, and a dot in it is just a dot.
        let dot = name
            .match_indices('.')
            .map(|(dot, _)| dot)
            .find(starts_clone)
            .filter(|_| !name.contains([' ', '/']));
        let (stem, clones) = name.split_at(dot.unwrap_or(name.len()));
        Self { stem, clones, stub }
    }

    /// An OpenMP region runs under its own function and on other threads, so it keeps a mark.
    fn finish(&self, mut short: String) -> String {
        if self.clones.contains("._omp_fn") && !short.ends_with(kernels::PARALLEL) {
            short += kernels::PARALLEL;
        }
        short + self.stub
    }
}

/// The function of which `_ZGVdN8v_expf` is a SIMD version, as libmvec and Sleef name theirs.
fn vector_variant(mangled: &str) -> Option<&str> {
    let variant =
        mangled.strip_prefix("_ZGV")?.strip_prefix(['b', 'c', 'd', 'e'])?.strip_prefix(['N', 'M'])?;
    Some(variant.split_once('_')?.1).filter(|function| !function.starts_with("_ZGV"))
}

/// Splits a name such as that of a vtable or a thunk into words and the mangled name of its subject.
fn special(mangled: &str) -> (&'static str, Cow<'_, str>) {
    for (prefix, label, is_type) in SPECIAL {
        if let Some(subject) = mangled.strip_prefix(prefix) {
            return (label, if is_type { subject.into() } else { format!("_Z{subject}").into() });
        }
    }
    // A thunk's one or two offsets each end in an underscore.
    let thunk = |prefix, offsets| mangled.strip_prefix(prefix)?.splitn(offsets + 1, '_').nth(offsets);
    match thunk("_ZTh", 1).or_else(|| thunk("_ZTv", 2)) {
        Some(target) => ("thunk to ", format!("_Z{target}").into()),
        None => ("", mangled.into()),
    }
}

fn demangle(mangled: &str) -> Option<String> {
    let parsing = ParseOptions::default().recursion_limit(MAX_NESTING);
    let symbol = cpp_demangle::Symbol::new_with_options(mangled.as_bytes(), &parsing).ok()?;
    let mut text = Bounded(String::new());
    symbol.structured_demangle(&mut text, &DemangleOptions::new().recursion_limit(MAX_NESTING)).ok()?;
    Some(text.0)
}

fn shorten(demangled: &str) -> Option<String> {
    let path = Path::parse(demangled)?;
    Some(kernels::dig(&path, demangled).unwrap_or_else(|| path.to_string()))
}

struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.0.len() + text.len() > MAX_DEMANGLED { Err(fmt::Error) } else { self.0.write_str(text) }
    }
}
