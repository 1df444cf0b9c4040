//! Patterns with `*`, and the tests on a frame that a rule makes of them.

use feedscope_profile::{Class, FrameKind, Function};

use crate::names::{self, INSTALLED};

/// Where an environment keeps Python's own library.
const STANDARD: [&str; 2] = ["/lib/python3", "/lib64/python3"];

/// Text in which `*` stands for any run of characters.
#[derive(Debug, Clone)]
pub(crate) struct Pattern {
    /// The literal parts between the stars. Never empty.
    parts: Vec<String>,
}

impl Pattern {
    pub fn new(text: &str) -> Self {
        Self { parts: text.split('*').map(str::to_owned).collect() }
    }

    pub fn matches(&self, text: &str) -> bool {
        let Some(mut rest) = text.strip_prefix(self.parts[0].as_str()) else { return false };
        let Some((last, middle)) = self.parts[1..].split_last() else { return rest.is_empty() };
        for part in middle {
            let Some(at) = rest.find(part.as_str()) else { return false };
            rest = &rest[at + part.len()..];
        }
        rest.ends_with(last.as_str())
    }

    /// A quick test that rules out most texts before each of their ends is tried.
    fn may_end(&self, text: &str) -> bool {
        text.ends_with(self.parts[self.parts.len() - 1].as_str())
    }

    /// Whether it matches the dotted name `text`, or its last parts.
    fn matches_end(&self, text: &str) -> bool {
        self.may_end(text)
            && (self.matches(text) || text.match_indices('.').any(|(at, _)| self.matches(&text[at + 1..])))
    }

    /// What precedes the shortest end of `path` that it matches.
    ///
    /// Environments are often named after a library, so `torch/*` must not match all of `envs/torch/lib/python3.12`.
    /// An end reaches out of an environment's library only if the pattern names that, or starts at the root.
    pub fn before_end<'a>(&self, path: &'a str) -> Option<&'a str> {
        if !self.may_end(path) {
            return None;
        }
        let starts = path.rmatch_indices('/').map(|(at, _)| at + 1).chain([0]);
        let (before, end) = starts.map(|at| path.split_at(at)).find(|(_, end)| self.matches(end))?;
        let names = |dir: &str| self.parts.iter().any(|part| part.contains(dir));
        let is_in_library = STANDARD.iter().chain(&INSTALLED).any(|dir| end.contains(dir));
        let is_meant = end.starts_with('/') || names("python3") || names("-packages");
        (!is_in_library || is_meant).then_some(before)
    }

    /// Where the first star begins, unless there is none or it comes first.
    pub fn first_star(&self) -> Option<usize> {
        (self.parts.len() > 1 && !self.parts[0].is_empty()).then(|| self.parts[0].len())
    }
}

/// Tests that a frame must all pass. Each is a list of alternatives, and an empty one always passes.
#[derive(Debug, Clone, Default)]
pub(crate) struct Matcher {
    pub class: Vec<Pattern>,
    pub function: Vec<Pattern>,
    pub file: Vec<Pattern>,
    pub symbol: Vec<Pattern>,
    pub library: Vec<Pattern>,
    /// The frame must be at most this many lines below its `def`.
    pub first_lines: Option<u32>,
}

fn passes(patterns: &[Pattern], test: impl Fn(&Pattern) -> bool) -> bool {
    patterns.is_empty() || patterns.iter().any(test)
}

impl Matcher {
    pub fn is_native(&self) -> bool {
        !(self.symbol.is_empty() && self.library.is_empty())
    }

    pub fn is_python(&self) -> bool {
        !(self.class.is_empty() && self.function.is_empty() && self.file.is_empty())
    }

    /// Whether it takes any Python function of some name, whoever wrote that.
    pub fn is_name_only(&self) -> bool {
        !self.function.is_empty() && self.class.is_empty() && self.file.is_empty()
    }

    /// The tests that depend on the function alone. `library` is its file's name.
    pub fn matches_function(&self, function: &Function, library: &str) -> bool {
        match function.kind {
            FrameKind::Marker if function.name != Function::COLLECTING => false,
            FrameKind::Python => !self.is_native() && self.matches_code(&function.name, &function.file),
            FrameKind::Native | FrameKind::Kernel | FrameKind::Marker => {
                self.is_native()
                    && passes(&self.library, |pattern| pattern.matches(library))
                    && passes(&self.symbol, |pattern| pattern.matches(names::symbol(&function.name)))
            }
        }
    }

    /// Whether the Python function `name` in `file` passes.
    pub fn matches_code(&self, name: &str, file: &str) -> bool {
        passes(&self.function, |pattern| pattern.matches_end(name))
            && passes(&self.file, |pattern| pattern.before_end(file).is_some())
    }

    /// Whether `class` or one of its bases passes.
    pub fn matches_class(&self, class: &Class) -> bool {
        let own = format!("{}.{}", class.module, class.name);
        passes(&self.class, |pattern| {
            std::iter::once(&own).chain(&class.bases).any(|name| pattern.matches_end(name))
        })
    }

    pub fn matches_line(&self, function: &Function, line: u32) -> bool {
        self.first_lines.is_none_or(|lines| {
            function.first_line != 0
                && line.checked_sub(function.first_line).is_some_and(|below| below <= lines)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stars_match_any_run_and_nothing_else_is_special() {
        for (pattern, text, expected) in [
            ("abc", "abc", true),
            ("abc", "abcd", false),
            ("a*", "a", true),
            ("a*a", "a", false),
            ("*b*b", "abb", true),
            ("*b*b", "ab", false),
            ("a.c", "abc", false),
            ("é*ü", "éxü", true),
        ] {
            assert_eq!(Pattern::new(pattern).matches(text), expected, "{pattern} on {text}");
        }
    }

    #[test]
    fn an_end_starts_at_a_separator() {
        assert!(Pattern::new("Compose").matches_end("mine.Compose"));
        assert!(!Pattern::new("Compose").matches_end("mine.DeCompose"));
        assert_eq!(Pattern::new("PIL/*.py").before_end("/env/PIL/Image.py"), Some("/env/"));
    }

    #[test]
    fn an_environments_name_is_no_package() {
        for (pattern, file, expected) in [
            ("torch/*", "site-packages/yaml/parser.py", false),
            ("torch/*", "json/decoder.py", false),
            ("torch/*", "site-packages/torch/_tensor.py", true),
            ("torch/*/site-packages/yaml/*", "site-packages/yaml/parser.py", true),
            ("/envs/torch/*", "site-packages/yaml/parser.py", true),
        ] {
            let path = format!("/envs/torch/lib/python3.12/{file}");
            assert_eq!(Pattern::new(pattern).before_end(&path).is_some(), expected, "{pattern} on {file}");
        }
    }
}
