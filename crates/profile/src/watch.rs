//! Which numbers to read from the job's objects: what rules say, in the form that a recorder takes.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use crate::Class;

/// The objects of some classes, and what to read from them. Each list of paths holds alternatives,
/// of which the first that leads somewhere counts.
#[derive(Clone)]
pub struct Watch {
    /// Whether objects of a class are watched.
    pub class: Arc<dyn Fn(&Class) -> bool + Send + Sync>,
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
            Some(("class", inner)) => (Take::Class, inner),
            Some((other, _)) => {
                return Err(format!("{other}() cannot be called; use len(), sum() or class()"));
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
