//! Which numbers to read from the job's objects: what rules say, in the form that a recorder takes.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use crate::Class;

/// What a rule can tell objects by.
#[derive(Debug, Clone, Copy)]
pub enum Kind<'a> {
    /// An instance of this class.
    Instance(&'a Class),
    /// A generator. Its local variables are its attributes.
    Generator {
        /// The name of its function.
        function: &'a str,
        /// That function's file.
        file: &'a str,
    },
}

/// Whether objects of a kind are meant.
pub type Test = Arc<dyn Fn(Kind) -> bool + Send + Sync>;

/// Objects of some kinds, and what to read from them. Each list of paths holds alternatives,
/// of which the first that leads somewhere counts.
#[derive(Clone)]
pub struct Watch {
    /// Which objects are watched.
    pub applies: Test,
    /// Whether they also serve inside workers and other loaders, where they yield items rather than batches.
    /// Then only the outermost is watched, and only if it has a batch size.
    pub nested: bool,
    /// The stages that hand batches on whole. One that has no batch size has that of its sources.
    pub through: Test,
    /// Each leads from such a stage to some of its sources. A generator's are the generators that it holds.
    pub sources: Vec<Path>,
    /// Leads to the object that all iterators of one loader share.
    pub identity: Vec<Path>,
    /// Leads to a number that differs from one object to the next, and never changes. It is not stored.
    pub serial: Vec<Path>,
    /// The numbers, by name.
    pub numbers: Vec<(String, Vec<Path>)>,
    /// The names of classes, by key.
    pub texts: Vec<(String, Vec<Path>)>,
}

impl fmt::Debug for Watch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Watch").field("identity", &self.identity).finish_non_exhaustive()
    }
}

/// A way from an object to a value, such as `a.b`, `a[].b` or `len(a)`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Path {
    /// From the watched object on.
    pub steps: Vec<Step>,
    /// What is taken of the objects that they lead to.
    pub take: Take,
}

/// One step of a [`Path`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Step {
    /// To the instance attribute of this name.
    Attribute(String),
    /// To each item of a list or tuple.
    Each,
}

/// What a [`Path`] takes at its end.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Take {
    /// The object itself.
    Value,
    /// The length of a list, tuple or dictionary.
    Length,
    /// The sum of the numbers, or of the items of a list or tuple.
    Sum,
    /// A generator's count that rises after each `yield`, and so is one behind while the generator is suspended.
    Yielded,
    /// The name of its class; of a function, the function's own.
    Class,
}

impl FromStr for Path {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (take, inner) = match text.strip_suffix(')').and_then(|call| call.split_once('(')) {
            None => (Take::Value, text),
            Some(("len", inner)) => (Take::Length, inner),
            Some(("sum", inner)) => (Take::Sum, inner),
            Some(("yielded", inner)) => (Take::Yielded, inner),
            Some(("class", inner)) => (Take::Class, inner),
            Some((other, _)) => {
                return Err(format!("{other}() cannot be called; use len(), sum(), yielded() or class()"));
            }
        };
        let mut steps = Vec::new();
        for part in inner.split('.') {
            let name = part.trim_end_matches("[]");
            let is_name = name.chars().all(|c| c == '_' || c.is_alphanumeric());
            if !is_name || name.chars().next().is_none_or(char::is_numeric) {
                return Err(format!(
                    "{text:?} is no path; write one like a.b, a[].b, len(a), sum(a) or class(a)"
                ));
            }
            steps.push(Step::Attribute(name.to_owned()));
            steps.extend(std::iter::repeat_n(Step::Each, (part.len() - name.len()) / 2));
        }
        Ok(Self { steps, take })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_parse_and_expressions_do_not() {
        let steps = vec![Step::Attribute("a".into()), Step::Each, Step::Attribute("_b2".into())];
        assert_eq!("sum(a[]._b2)".parse(), Ok(Path { steps, take: Take::Sum }));
        for text in ["", "a.", "a[0]", "a b", "2a", "[]", "max(a)", "a.b()", "len(len(a))", "len(a"] {
            assert!(text.parse::<Path>().is_err(), "{text}");
        }
    }
}
