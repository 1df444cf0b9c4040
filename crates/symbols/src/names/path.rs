//! Takes a demangled C++ name apart: `ret a::b<T>::f(int) const::{lambda()#1}::operator()() const`.

use std::fmt;

pub(super) const LAMBDA: &str = "{lambda}";
const ANONYMOUS: &str = "(anonymous namespace)";

/// Longest first, so that `<<` is not taken for `<`.
const OPERATORS: [&str; 39] = [
    "<=>", "<<=", ">>=", "->*", "()", "[]", "<<", ">>", "<=", ">=", "==", "!=", "&&", "||", "++", "--", "->",
    "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "<", ">", "+", "-", "*", "/", "%", "&", "|", "^", "~",
    "!", "=", ",",
];

/// One step of a qualified name.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Step<'a> {
    pub name: &'a str,
    /// What stands between its angle brackets.
    pub arguments: &'a str,
}

/// A qualified name without its return type, parameters and anonymous namespaces.
#[derive(Debug, Default)]
pub(super) struct Path<'a> {
    pub steps: Vec<Step<'a>>,
}

impl<'a> Path<'a> {
    /// `None` if `text` is no name, or its brackets do not match.
    pub fn parse(text: &'a str) -> Option<Self> {
        let mut path = Self::default();
        let mut rest = text;
        loop {
            let (step, is_function) = step(&mut rest)?;
            if step.name != ANONYMOUS {
                path.steps.push(step);
            }
            if let Some(next) = without_qualifiers(rest).strip_prefix("::") {
                rest = next;
                continue;
            }
            let next = without_qualifiers(rest).trim_start();
            if next.is_empty() || (is_function && next.starts_with('[')) {
                return Some(path).filter(|path| !path.steps.is_empty());
            }
            if is_function || next.len() == rest.len() {
                return None;
            }
            // So far this was the return type.
            path.steps.clear();
            rest = without_declarator(next)?;
        }
    }

    /// The function in which this path's lambda is written, if it is or lies in one.
    pub fn lambda_owner(&self) -> Option<Self> {
        let lambda = self.steps.iter().position(|step| step.name == LAMBDA).filter(|&at| at > 0)?;
        Some(Self { steps: self.steps[..lambda].to_vec() })
    }

    /// The template arguments of all steps that are names themselves.
    pub fn arguments(&self) -> impl Iterator<Item = Self> + '_ {
        self.steps.iter().flat_map(|step| split_arguments(step.arguments)).filter_map(Self::parse)
    }
}

/// Nested lambdas and their call operators become one `{lambda}`.
impl fmt::Display for Path<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut previous = "";
        for step in &self.steps {
            if previous == LAMBDA && matches!(step.name, LAMBDA | "operator()") {
                continue;
            }
            write!(f, "{}{}", if previous.is_empty() { "" } else { "::" }, step.name)?;
            previous = step.name;
        }
        Ok(())
    }
}

/// Takes one step off `rest`, and tells whether it has parameters.
fn step<'a>(rest: &mut &'a str) -> Option<(Step<'a>, bool)> {
    let (name, mut after) = rest.split_at(name_length(rest).filter(|&length| length > 0)?);
    let mut step = Step {
        name: if name.trim_start_matches('~').starts_with("{lambda") { LAMBDA } else { name },
        arguments: "",
    };
    while after.starts_with("[abi:") {
        after = group(after)?.1;
    }
    if name == "decltype" {
        *rest = group(after.trim_start())?.1;
        return Some((step, false));
    }
    if let Some(list) = Some(after.strip_prefix(' ').unwrap_or(after)).filter(|list| list.starts_with('<')) {
        (step.arguments, after) = group(list)?;
    }
    let is_function = after.starts_with('(');
    *rest = if is_function { without_qualifiers(group(after)?.1) } else { after };
    Some((step, is_function))
}

fn name_length(text: &str) -> Option<usize> {
    if text.starts_with(ANONYMOUS) || text.starts_with('{') || text.starts_with("~{") {
        return Some(text.len() - group(text.trim_start_matches('~'))?.1.len());
    }
    let word = text.find(|c: char| !(c.is_alphanumeric() || "_~$.".contains(c))).unwrap_or(text.len());
    let rest = &text[word..];
    if &text[..word] != "operator" {
        return Some(word);
    }
    // Not a symbol: `operator new[]`, or a conversion such as `operator unsigned long`.
    let words = || rest.find(['(', '<']).unwrap_or(rest.len());
    Some(word + operator_length(rest).unwrap_or_else(words))
}

/// The length of the operator that `text` starts with.
fn operator_length(text: &str) -> Option<usize> {
    // `operator<<T>` is `<` with a template argument.
    let is_less = text.strip_prefix("<<").is_some_and(|rest| rest.starts_with(|c: char| c.is_alphabetic()));
    if is_less {
        Some(1)
    } else {
        OPERATORS.iter().find(|symbol| text.starts_with(**symbol)).map(|s| s.len())
    }
}

/// Skips the `(*)(int)` of a return type that points to a function.
fn without_declarator(text: &str) -> Option<&str> {
    text.strip_prefix("(*)").map_or(Some(text), |parameters| Some(group(parameters)?.1.trim_start()))
}

fn without_qualifiers(mut text: &str) -> &str {
    let is_whole = |rest: &&str| !rest.starts_with(|c: char| c.is_alphanumeric() || c == '_');
    loop {
        let word = [" const", " volatile", " restrict"]
            .iter()
            .find_map(|word| text.strip_prefix(word).filter(is_whole));
        match word.or_else(|| text.trim_start().strip_prefix(['*', '&'])) {
            Some(rest) => text = rest,
            None => return text,
        }
    }
}

/// What stands inside the bracket that `text` starts with, and what follows it.
fn group(text: &str) -> Option<(&str, &str)> {
    let inner = text.strip_prefix(['<', '(', '{', '['])?;
    let end = find_outside_brackets(inner, |byte| matches!(byte, b'>' | b')' | b'}' | b']'))?;
    Some((&inner[..end], &inner[end + 1..]))
}

fn split_arguments(mut list: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let end = find_outside_brackets(list, |byte| byte == b',').unwrap_or(list.len());
        let argument = list[..end].trim();
        list = list.get(end + 1..).unwrap_or_default();
        (end > 0).then_some(argument)
    })
}

/// The first `wanted` byte that no bracket encloses. Inside other brackets, `<` and `>` may be comparisons
/// and do not count.
fn find_outside_brackets(text: &str, wanted: impl Fn(u8) -> bool) -> Option<usize> {
    let bytes = text.as_bytes();
    let (mut round, mut angle, mut at) = (0_usize, 0_usize, 0);
    while let Some(&byte) = bytes.get(at) {
        match byte {
            b'(' | b'{' | b'[' => round += 1,
            b')' | b'}' | b']' if round > 0 => round -= 1,
            _ if round > 0 => {}
            b'<' | b'>' | b'-' | b',' if bytes[..at].ends_with(b"operator") => {
                at += operator_length(&text[at..]).map_or(0, |length| length - 1);
            }
            b'<' | b'>' if is_comparison(bytes, at) => at += usize::from(bytes.get(at + 1) == Some(&byte)),
            b'<' => angle += 1,
            b'>' if angle > 0 => angle -= 1,
            _ if (angle == 0 || b")}]".contains(&byte)) && wanted(byte) => return Some(at),
            _ => {}
        }
        at += 1;
    }
    None
}

/// Demanglers write the operands of an expression in parentheses, as in `(N)<(4)`, and `->` as it is.
fn is_comparison(bytes: &[u8], at: usize) -> bool {
    let (before, after) = (&bytes[..at], &bytes[at + 1..]);
    match bytes[at] {
        b'<' => (before.ends_with(b")") && !before.ends_with(b"operator()")) || after.starts_with(b"="),
        _ => before.ends_with(b"-") || after.starts_with(b"="),
    }
}
