//! What functions, libraries, processes and threads are called, and how names match across builds.

use std::sync::LazyLock;

use feedscope_attribute::Attribution;
use feedscope_profile::{FrameKind, Function, ProcessId, Profile, ThreadId, keys};
use regex::Regex;

/// How functions are named.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Naming {
    /// Without template arguments and parameters.
    #[default]
    Short,
    /// Whole demangled names.
    Full,
    /// Short, and without what differs between two builds of the same code.
    Portable,
}

impl Naming {
    pub(crate) fn function(self, function: &Function) -> String {
        match self {
            Self::Full if !function.full_name.is_empty() => function.full_name.clone(),
            Self::Portable if function.kind == FrameKind::Native => portable_function(&function.name),
            _ => function.name.clone(),
        }
    }

    /// The library that holds `function`, or a word in brackets.
    pub(crate) fn library(self, profile: &Profile, function: &Function) -> String {
        match (function.kind, function.library.map(|id| profile.libraries[id].name())) {
            (FrameKind::Python, _) => "[python]".into(),
            (FrameKind::Kernel, _) => Function::KERNEL.into(),
            (_, Some(name)) if self == Self::Portable => portable_library(name),
            (_, Some(name)) => name.into(),
            (_, None) => NO_LIBRARY.into(),
        }
    }

    /// What tells `function` from others of its name: a Python file, or a library.
    pub(crate) fn home(self, profile: &Profile, function: &Function) -> String {
        match function.kind {
            FrameKind::Python if self == Self::Full => function.file.clone(),
            FrameKind::Python => file_name(&function.file).into(),
            FrameKind::Native if function.library.is_none() => String::new(),
            FrameKind::Marker => String::new(),
            _ => self.library(profile, function),
        }
    }
}

const NO_LIBRARY: &str = "[no library]";

/// The last component of `path`, or the last two where the last says nothing.
pub(crate) fn file_name(path: &str) -> &str {
    let mut slashes = path.rmatch_indices('/').map(|(at, _)| at + 1);
    let start = slashes.nth(usize::from(path.ends_with("/__init__.py")));
    &path[start.unwrap_or(0)..]
}

/// The top-level package or module that has the Python `file`.
pub(crate) fn package(file: &str) -> &str {
    let parts: Vec<_> = file.split('/').collect();
    let is_home = |part: &&str| part.ends_with("-packages") || part.starts_with("python3");
    let name = parts.iter().rposition(is_home).and_then(|at| parts.get(at + 1)).or(parts.last());
    name.map_or("", |name| name.trim_end_matches(".py"))
}

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the pattern is valid")
}

/// Drops the hashes that auditwheel adds, ABI tags and versions.
pub(crate) fn portable_library(name: &str) -> String {
    static BUILD: LazyLock<Regex> = LazyLock::new(|| pattern(r"(-[0-9a-f]{8})+\b|\.cpython-[^.]*|\.abi3"));
    static VERSION: LazyLock<Regex> = LazyLock::new(|| pattern(r"(-r?\d[\w.]*)?\.so(\.\d+)*$"));
    static PYTHON: LazyLock<Regex> = LazyLock::new(|| pattern(r"^(lib)?python3[.\d]*t?(\.so)?$"));
    let name = VERSION.replace(&BUILD.replace_all(name, ""), ".so").into_owned();
    if PYTHON.is_match(&name) { "python".into() } else { name }
}

/// Drops the suffixes of a compiler's clones, and the hash in `library+0xSTART`.
fn portable_function(name: &str) -> String {
    static CLONE: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r"( \[clone [^\]]*\]|\.(cold|part|isra|constprop|lto_priv|llvm|localalias)(\.\d+)?)+$")
    });
    match name.rsplit_once("+0x") {
        Some((library, start)) => format!("{}+0x{start}", portable_library(library)),
        None => CLONE.replace(name, "").into_owned(),
    }
}

/// The rank of `process` or of its nearest ancestor that has one.
pub(crate) fn rank(profile: &Profile, process: ProcessId) -> Option<u32> {
    std::iter::successors(Some(process), |&id| profile.processes[id].parent)
        .find_map(|id| profile.processes[id].facts.get(keys::process::RANK)?.parse().ok())
}

/// Names processes and threads, with their rank and host where those tell them apart.
pub(crate) struct Tasks<'a> {
    profile: &'a Profile,
    attribution: &'a Attribution,
    many_hosts: bool,
}

impl<'a> Tasks<'a> {
    pub fn new(profile: &'a Profile, attribution: &'a Attribution) -> Self {
        let first = profile.runs.values().next().map(|run| &run.host);
        Self { profile, attribution, many_hosts: profile.runs.values().any(|run| Some(&run.host) != first) }
    }

    /// Such as `rank 1 worker 4711`.
    pub fn process(&self, id: ProcessId) -> String {
        self.placed(id, self.attribution.process_role(id), self.profile.processes[id].pid.to_string())
    }

    /// Such as `feeder 4711/4713`. A main thread is named as its process is.
    pub fn thread(&self, id: ThreadId) -> String {
        let (thread, pid) = (&self.profile.threads[id], self.profile.process_of(id).pid);
        match thread.tid == pid {
            true => self.process(thread.process),
            false => self.placed(
                thread.process,
                self.attribution.roles[id].name(),
                format!("{pid}/{}", thread.tid),
            ),
        }
    }

    fn placed(&self, process: ProcessId, role: &str, number: String) -> String {
        let rank = rank(self.profile, process).map_or(String::new(), |rank| format!("rank {rank} "));
        let host = &self.profile.runs[self.profile.processes[process].run].host;
        let host = if self.many_hosts { format!(" on {host}") } else { String::new() };
        format!("{rank}{role} {number}{host}")
    }
}

/// A command line without the directories of its absolute paths.
pub(crate) fn command(words: &[String]) -> String {
    let short = words
        .iter()
        .map(|word| if word.starts_with('/') { file_name(word.trim_end_matches('/')) } else { word });
    short.collect::<Vec<_>>().join(" ")
}

/// What was recorded: the first command line, and how many recordings there are if several.
pub(crate) fn subject(profile: &Profile) -> String {
    let command = command(profile.runs.values().next().map_or(&[][..], |run| &run.command));
    let command = crate::text::shorten(&command, 70);
    match profile.runs.len() {
        0 | 1 => command.into_owned(),
        many => format!("{command} ({many} recordings)"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn libraries_match_across_wheels_and_versions() {
        for (name, portable) in [
            ("libjpeg-8a13c6e0.so.62.4.0", "libjpeg.so"),
            ("libgomp-a34b3233-1f2e3d4c.so.1", "libgomp.so"),
            ("libopenblasp-r0-59ffcd50.3.15.so", "libopenblasp.so"),
            ("_imaging.cpython-311-x86_64-linux-gnu.so", "_imaging.so"),
            ("cv2.abi3.so", "cv2.so"),
            ("libc-2.28.so", "libc.so"),
            ("libc.so.6", "libc.so"),
            ("libc10.so", "libc10.so"),
            ("libpython3.12.so.1.0", "python"),
            ("python3.11", "python"),
        ] {
            assert_eq!(portable_library(name), portable);
        }
    }

    #[test]
    fn functions_match_across_compilers() {
        assert_eq!(portable_function("rgb2hsv.constprop.0.isra.3"), "rgb2hsv");
        assert_eq!(portable_function("at::add [clone .cold]"), "at::add");
        assert_eq!(portable_function("libjpeg-8a13c6e0.so.62+0x4f00"), "libjpeg.so+0x4f00");
    }

    #[test]
    fn packages_keep_their_name() {
        assert_eq!(file_name("/a/torch/__init__.py"), "torch/__init__.py");
        assert_eq!(file_name("/a/PIL/Image.py"), "Image.py");
        assert_eq!(file_name("<string>"), "<string>");
    }
}
