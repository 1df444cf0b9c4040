//! Reads a rules file, and says on which line it is wrong.

use std::borrow::Cow;
use std::ops::Range;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::pattern::{Matcher, Pattern};
use super::{KINDS, Kind, Rule, Shape};

const MAX_BYTES: usize = 1 << 20;
const MAX_RULES: usize = 2000;
const TESTS: [&str; 6] = ["class", "function", "file", "symbol", "library", "first_lines"];
const SETTINGS: [&str; 5] = ["caller", "name", "in_pipeline", "whole", "owned"];

/// A fault in a rules file.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{file}, line {line}: {message}")]
pub struct RulesError {
    /// The file's name.
    pub file: String,
    /// The line, counted from one.
    pub line: usize,
    /// What is wrong, and how to mend it.
    pub message: String,
}

/// A message about the text at a byte offset.
type Fault = (usize, String);
type Value<'a> = Spanned<DeValue<'a>>;

fn fault<T>(span: Range<usize>, message: impl Into<String>) -> Result<T, Fault> {
    Err((span.start, message.into()))
}

pub(super) fn file(name: &str, bytes: &[u8]) -> Result<Vec<Rule>, RulesError> {
    let error = |text: &[u8], (offset, message): Fault| RulesError {
        file: name.to_owned(),
        line: 1 + text.iter().take(offset).filter(|&&byte| byte == b'\n').count(),
        message,
    };
    let text = decode(bytes).map_err(|fault| error(bytes, fault))?;
    rules(&text).map_err(|fault| error(text.as_bytes(), fault))
}

/// Accepts what editors write: UTF-8, or UTF-16 with its byte-order mark, and any line ending.
fn decode(bytes: &[u8]) -> Result<String, Fault> {
    if bytes.len() > MAX_BYTES {
        return fault(0..0, "a rules file may hold at most 1 MiB; is this the right file?");
    }
    let wide = |units: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, rest) = units.as_chunks();
        let units: Vec<_> = pairs.iter().copied().map(unit).collect();
        let text = String::from_utf16(&units).ok().filter(|_| rest.is_empty());
        text.map(Cow::Owned).ok_or((0, "this is not valid UTF-16; save the file as UTF-8".to_owned()))
    };
    let text = match bytes {
        [0xff, 0xfe, units @ ..] => wide(units, u16::from_le_bytes)?,
        [0xfe, 0xff, units @ ..] => wide(units, u16::from_be_bytes)?,
        _ => Cow::Borrowed(str::from_utf8(bytes).map_err(|error| {
            (error.valid_up_to(), "this is not valid UTF-8; save the file as UTF-8".to_owned())
        })?),
    };
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

fn rules(text: &str) -> Result<Vec<Rule>, Fault> {
    let document = DeTable::parse(text).map_err(|error| {
        (error.span().map_or(0, |span| span.start), format!("this is not valid TOML: {}", error.message()))
    })?;
    let mut rules = Vec::new();
    for (key, value) in document.get_ref() {
        let name = key.get_ref().as_ref();
        let Some(rank) = KINDS.iter().position(|(known, _)| *known == name) else {
            return fault(key.span(), unknown("kind of rule", name, KINDS.iter().map(|(name, _)| *name)));
        };
        for table in one_or_many(value) {
            let DeValue::Table(keys) = table.get_ref() else {
                return fault(table.span(), format!("start each rule with the line [[{name}]]"));
            };
            if rules.len() == MAX_RULES {
                return fault(
                    table.span(),
                    format!("a file may hold at most {MAX_RULES} rules; use lists or `*`"),
                );
            }
            rules.push((rank, rule(KINDS[rank], keys, table.span())?));
        }
    }
    if rules.is_empty() {
        return fault(0..0, "there are no rules here; start one with a line such as [[transform]]");
    }
    rules.sort_by_key(|(rank, _)| *rank);
    Ok(rules.into_iter().map(|(_, rule)| rule).collect())
}

fn one_or_many<'a, 'i>(value: &'a Value<'i>) -> &'a [Value<'i>] {
    match value.get_ref() {
        DeValue::Array(items) => items,
        _ => std::slice::from_ref(value),
    }
}

fn unknown<'a>(what: &str, name: &str, known: impl Iterator<Item = &'a str>) -> String {
    let known: Vec<_> = known.collect();
    let distance = |other: &&&str| strsim::damerau_levenshtein(&name.to_lowercase(), other);
    match known.iter().min_by_key(distance).filter(|nearest| distance(nearest) <= 2) {
        Some(nearest) => format!("{name:?} is no {what}; did you mean {nearest:?}?"),
        None => format!("{name:?} is no {what}; use one of {}", known.join(", ")),
    }
}

fn rule((table, kind): (&str, Kind), keys: &DeTable, span: Range<usize>) -> Result<Rule, Fault> {
    let frame = Matcher::default();
    let mut rule =
        Rule { kind, frame, caller: None, name: None, in_pipeline: false, whole: false, owned: false };
    let needs_name = matches!(kind, Kind::Shape(Shape::Stage | Shape::Fetch) | Kind::Pool | Kind::Dispatch);
    let takes_name =
        needs_name || matches!(kind, Kind::Shape(Shape::Transform | Shape::Dataset | Shape::Container));
    for (key, value) in keys {
        match key.get_ref().as_ref() {
            "caller" if matches!(kind, Kind::Shape(_) | Kind::Phase(_)) => rule.caller = Some(caller(value)?),
            "name" if takes_name => rule.name = Some(text(value)?.to_owned()),
            "in_pipeline" if matches!(kind, Kind::Shape(_)) => rule.in_pipeline = flag(value)?,
            "whole" if kind == Kind::Shape(Shape::Transform) => rule.whole = flag(value)?,
            "owned" if kind == Kind::Pool => rule.owned = flag(value)?,
            name if SETTINGS.contains(&name) => {
                return fault(key.span(), format!("{name:?} has no meaning in [[{table}]]; remove it"));
            }
            name if TESTS.contains(&name) => test(&mut rule.frame, name, value)?,
            name => {
                return fault(key.span(), unknown("key of a rule", name, TESTS.into_iter().chain(SETTINGS)));
            }
        }
    }
    if needs_name && rule.name.is_none() {
        return fault(span, format!("[[{table}]] needs a name, such as name = \"Mine\""));
    }
    check(&rule.frame, rule.caller.is_some(), span)?;
    Ok(rule)
}

fn caller(value: &Value) -> Result<Matcher, Fault> {
    let DeValue::Table(keys) = value.get_ref() else {
        return fault(value.span(), "a caller is a table, such as caller = { function = \"fetch\" }");
    };
    let mut matcher = Matcher::default();
    for (key, value) in keys {
        match key.get_ref().as_ref() {
            name if TESTS.contains(&name) => test(&mut matcher, name, value)?,
            name => return fault(key.span(), unknown("key of a caller", name, TESTS.into_iter())),
        }
    }
    check(&matcher, false, value.span())?;
    Ok(matcher)
}

fn check(matcher: &Matcher, may_be_empty: bool, span: Range<usize>) -> Result<(), Fault> {
    match (matcher.is_python(), matcher.is_native()) {
        (true, true) => fault(
            span,
            "no frame is both Python (class, function, file) and native (symbol, library); make two rules",
        ),
        (false, false) if !may_be_empty => {
            fault(span, "say which frames this is about, with class, function, file, symbol or library")
        }
        _ => Ok(()),
    }
}

fn test(matcher: &mut Matcher, key: &str, value: &Value) -> Result<(), Fault> {
    let patterns = match key {
        "class" => &mut matcher.class,
        "function" => &mut matcher.function,
        "file" => &mut matcher.file,
        "symbol" => &mut matcher.symbol,
        "library" => &mut matcher.library,
        _ => {
            let number = value.get_ref().as_integer();
            matcher.first_lines = number.and_then(|n| u32::from_str_radix(n.as_str(), n.radix()).ok());
            return matcher
                .first_lines
                .map(drop)
                .ok_or((value.span().start, "expected a count of lines".into()));
        }
    };
    for item in one_or_many(value) {
        let pattern = text(item)?;
        if key == "symbol" && pattern.split("operator").next().is_some_and(|name| name.contains(['<', '('])) {
            return fault(item.span(), "symbols are matched without <…> and (…); leave those out");
        }
        patterns.push(Pattern::new(pattern));
    }
    if patterns.is_empty() { fault(value.span(), "an empty list matches nothing; remove it") } else { Ok(()) }
}

/// No name begins or ends with a space, so a stray one is dropped rather than left never to match.
fn text<'a>(value: &'a Value) -> Result<&'a str, Fault> {
    match value.get_ref().as_str().map(str::trim) {
        Some("") => fault(value.span(), "this text is empty"),
        Some(text) => Ok(text),
        None => fault(value.span(), "expected text in quotes"),
    }
}

fn flag(value: &Value) -> Result<bool, Fault> {
    value.get_ref().as_bool().ok_or((value.span().start, "expected true or false, without quotes".into()))
}
