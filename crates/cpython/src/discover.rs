//! Finds the interpreter in a mapped file, and its version.

use std::ops::Range;

use crate::{Catalog, Interpreter, Layout, Memory, Version};

/// What `_PyRuntime` starts with from 3.13 on.
const COOKIE: &[u8; 8] = b"xdebugpy";
/// The words of `_Py_DebugOffsets` that we read: more than any version needs.
const PUBLISHED_WORDS: usize = 160;
/// How much of one segment is searched. An interpreter's data takes under 3 MB.
const SEARCH_LIMIT: u64 = 8 << 20;
const SEARCH_STEP: u64 = 64 << 10;
/// Longer than what is searched for, so that a match may cross from one step into the next.
const SEARCH_OVERLAP: u64 = 32;

/// An executable or library as one process maps it. All addresses are the process's.
pub trait Image {
    /// The path as the job saw it.
    fn path(&self) -> &str;
    /// The address of a function or variable that this file defines, not one that it imports.
    fn symbol(&self, name: &str) -> Option<u64>;
    /// The addresses of a section.
    fn section(&self, name: &str) -> Option<Range<u64>>;
    /// The addresses of the writable segments, their zero-filled ends included.
    fn writable(&self) -> Vec<Range<u64>>;
}

/// What a mapped file turned out to be.
#[derive(Debug)]
pub enum Discovery {
    /// An interpreter that we can read.
    Found(Box<Interpreter>),
    /// Something else. There is no need to ask about this file again.
    NotPython,
    /// An interpreter that is not loaded or started far enough. Ask again later.
    NotReady,
    /// An interpreter that we cannot read.
    Unsupported(Unsupported),
}

/// An interpreter of a version or build that we do not know. Its text is a warning for the user.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error(
    "{path} is {}, whose frames cannot be read: its stacks are native only. \
     Releases of CPython 3.9 to 3.15 are supported.",
    .version.map_or("an unknown version of Python".into(), |version| format!("Python {version}"))
)]
pub struct Unsupported {
    /// The file.
    pub path: String,
    /// Its version, if we could tell.
    pub version: Option<Version>,
}

/// Looks for an interpreter in `image`. It will keep its functions and classes in `catalog`.
pub fn discover(image: &dyn Image, memory: &dyn Memory, catalog: &Catalog) -> Discovery {
    let unsupported = |version| Discovery::Unsupported(Unsupported { path: image.path().into(), version });
    let Some(runtime) = find_runtime(image, memory) else {
        // Before 3.7 there is no runtime structure.
        return match image.symbol("Py_GetVersion").and(image.symbol("PyCode_Type")) {
            Some(_) => unsupported(find_banner(image, memory)),
            None => Discovery::NotPython,
        };
    };
    let mut bytes = [0; PUBLISHED_WORDS * 8];
    if !memory.read(runtime, &mut bytes) {
        return Discovery::NotReady;
    }
    let words: Vec<u64> = bytes.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word)).collect();
    let version = match published_version(&bytes) {
        Some(version) => Some(version),
        None if !has_started(&words) => return Discovery::NotReady,
        None => unpublished_version(image, memory),
    };
    let Some(version) = version else { return Discovery::NotReady };
    match Layout::of(version, &words[3..]) {
        Some(layout) => {
            Discovery::Found(Box::new(Interpreter::new(version, layout, runtime, catalog.clone())))
        }
        None => unsupported(Some(version)),
    }
}

fn find_runtime(image: &dyn Image, memory: &dyn Memory) -> Option<u64> {
    let named = image.symbol("_PyRuntime").or_else(|| Some(image.section(".PyRuntime")?.start));
    named.or_else(|| {
        // A job maps hundreds of libraries: search only where an interpreter is likely to be.
        let name = image.path().rsplit('/').next()?;
        let likely = name.starts_with("libpython") || !name.contains(".so");
        likely.then(|| search(image, memory, |address, bytes| published_version(bytes).map(|_| address)))?
    })
}

fn published_version(bytes: &[u8]) -> Option<Version> {
    let [version, free_threaded, ..] = bytes.strip_prefix(COOKIE)?.as_chunks().0 else { return None };
    let version = Version::from_hex(u64::from_le_bytes(*version))?;
    Some(Version { free_threaded: *free_threaded != [0; 8], ..version })
}

/// Whether a runtime of 3.7 to 3.12 has a lock and an interpreter, which all keep in these words.
fn has_started(runtime: &[u64]) -> bool {
    runtime[1..7].iter().filter(|&&word| word != 0).count() >= 2
}

fn unpublished_version(image: &dyn Image, memory: &dyn Memory) -> Option<Version> {
    if let Some(address) = image.symbol("Py_Version") {
        let mut hex = [0; 8];
        let version =
            memory.read(address, &mut hex).then(|| Version::from_hex(u64::from_le_bytes(hex)))??;
        // Later versions have the cookie: without it the loader has not mapped their data yet.
        return ((version.major, version.minor) < (3, 13) || version.preview).then_some(version);
    }
    find_banner(image, memory).or_else(|| {
        let newest_first =
            [("Py_NewRef", 10), ("PyFrame_GetBack", 9), ("PyConfig_Read", 8), ("PyContext_New", 7)];
        let (_, minor) = newest_first.into_iter().find(|(name, _)| image.symbol(name).is_some())?;
        Some(Version::series(3, minor))
    })
}

/// The text of `sys.version`, which the interpreter formats into a static buffer as it starts.
fn find_banner(image: &dyn Image, memory: &dyn Memory) -> Option<Version> {
    search(image, memory, |_, bytes| {
        matches!(bytes, [b'2' | b'3', b'.', ..]).then(|| Version::from_banner(bytes))?
    })
}

/// Offers `test` the bytes at each aligned address of the writable segments, until it finds something.
fn search<T>(image: &dyn Image, memory: &dyn Memory, test: impl Fn(u64, &[u8]) -> Option<T>) -> Option<T> {
    let mut buffer = vec![0; (SEARCH_STEP + SEARCH_OVERLAP) as usize];
    image.writable().into_iter().find_map(|segment| {
        let end = segment.end.min(segment.start.saturating_add(SEARCH_LIMIT));
        (segment.start.checked_next_multiple_of(8)?..end).step_by(SEARCH_STEP as usize).find_map(|start| {
            let bytes = &mut buffer[..(end - start).min(SEARCH_STEP + SEARCH_OVERLAP) as usize];
            memory.read(start, bytes).then_some(())?;
            (0..bytes.len()).step_by(8).find_map(|at| test(start + at as u64, &bytes[at..]))
        })
    })
}
