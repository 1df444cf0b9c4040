//! Reads a rules file, and says on which line it is wrong.

use std::ops::Range;

use feedscope_profile::hook::Hook;
use feedscope_profile::watch::Watch;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::cause::{Cause, OF_CAUSES, cause};
use super::pattern::{Matcher, Pattern};
use super::{KINDS, Kind, NUMBERS, PROBE, Rule, Shape, Traits};
use crate::Phase;

const MAX_BYTES: usize = 1 << 20;
const MAX_RULES: usize = 2000;
const TESTS: [&str; 6] = ["class", "function", "file", "symbol", "library", "first_lines"];
const SETTINGS: [&str; 10] =
    ["caller", "name", "in_pipeline", "whole", "compiled", "owned", "streams", "setting", "stages", "thread"];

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
pub(super) type Fault = (usize, String);
pub(super) type Value<'a> = Spanned<DeValue<'a>>;
/// What reads one `[[numbers]]` table, and one `[[probe]]` table.
type Readers = (fn(&Value) -> Result<Watch, Fault>, fn(&Value) -> Result<Hook, Fault>);
type Parsed = (Vec<Rule>, Vec<Watch>, Vec<Hook>);

pub(super) fn fault<T>(span: Range<usize>, message: impl Into<String>) -> Result<T, Fault> {
    Err((span.start, message.into()))
}

pub(super) fn file(name: &str, bytes: &[u8], readers: Readers) -> Result<Parsed, RulesError> {
    // Editors write UTF-8 or UTF-16, and any line ending.
    let (text, _, is_spoilt) = encoding_rs::UTF_8.decode(&bytes[..bytes.len().min(MAX_BYTES)]);
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let read = match text.find(char::REPLACEMENT_CHARACTER).filter(|_| is_spoilt) {
        _ if bytes.len() > MAX_BYTES => {
            fault(0..0, "a rules file may hold at most 1 MiB; is this the right file?")
        }
        Some(at) => fault(at..at, "this is not valid UTF-8; save the file as UTF-8"),
        None => rules(&text, readers),
    };
    read.map_err(|(offset, message)| RulesError {
        file: name.to_owned(),
        line: line_at(&text, offset),
        message,
    })
}

fn line_at(text: &str, offset: usize) -> usize {
    1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count()
}

fn rules(text: &str, (numbers, probe): Readers) -> Result<Parsed, Fault> {
    let document = DeTable::parse(text).map_err(|error| {
        (error.span().map_or(0, |span| span.start), format!("this is not valid TOML: {}", error.message()))
    })?;
    let (mut rules, mut watches, mut hooks) = (Vec::new(), Vec::new(), Vec::new());
    for (key, value) in document.get_ref() {
        let name = key.get_ref().as_ref();
        if name == NUMBERS {
            watches = one_or_many(value).iter().map(numbers).collect::<Result<_, _>>()?;
            continue;
        }
        if name == PROBE {
            hooks = one_or_many(value).iter().map(probe).collect::<Result<_, _>>()?;
            continue;
        }
        let Some(rank) = KINDS.iter().position(|(known, _)| *known == name) else {
            return fault(
                key.span(),
                unknown("kind of rule", name, KINDS.iter().map(|(name, _)| *name).chain([NUMBERS, PROBE])),
            );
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
            let earlier = rules.iter().filter_map(|(_, rule): &(_, Rule)| rule.cause.as_deref());
            let rule = rule(KINDS[rank], keys, table.span(), earlier)?;
            rules.push((rank, Rule { line: line_at(text, table.span().start), ..rule }));
        }
    }
    if rules.is_empty() && watches.is_empty() && hooks.is_empty() {
        return fault(0..0, "there are no rules here; start one with a line such as [[transform]]");
    }
    rules.sort_by_key(|(rank, _)| *rank);
    Ok((rules.into_iter().map(|(_, rule)| rule).collect(), watches, hooks))
}

pub(super) fn one_or_many<'a, 'i>(value: &'a Value<'i>) -> &'a [Value<'i>] {
    match value.get_ref() {
        DeValue::Array(items) => items,
        _ => std::slice::from_ref(value),
    }
}

pub(super) fn unknown<'a>(what: &str, name: &str, known: impl Iterator<Item = &'a str>) -> String {
    let known: Vec<_> = known.collect();
    let distance = |other: &&&str| strsim::damerau_levenshtein(&name.to_lowercase(), other);
    match known.iter().min_by_key(distance).filter(|nearest| distance(nearest) <= 2) {
        Some(nearest) => format!("{name:?} is no {what}; did you mean {nearest:?}?"),
        None => format!("{name:?} is no {what}; use one of {}", known.join(", ")),
    }
}

/// `earlier` has the causes that the file has described so far.
fn rule<'a>(
    (table, kind): (&str, Kind),
    keys: &DeTable,
    span: Range<usize>,
    earlier: impl Iterator<Item = &'a Cause>,
) -> Result<Rule, Fault> {
    let mut rule = Rule {
        kind,
        line: 0,
        file: None,
        frame: Matcher::default(),
        caller: None,
        name: None,
        in_pipeline: false,
        whole: false,
        compiled: false,
        owned: false,
        streams: false,
        setting: None,
        stages: false,
        threads: Vec::new(),
        cause: (kind == Kind::Cause).then(|| cause(keys, span.clone(), earlier).map(Box::new)).transpose()?,
    };
    let asks = kind == Kind::Phase(Phase::Batch);
    let needs_name =
        matches!(kind, Kind::Shape(Shape::Stage | Shape::Fetch) | Kind::Pool | Kind::Dispatch | Kind::Reader);
    let takes_name = needs_name
        || asks
        || kind == Kind::Trait(Traits::GRAPH)
        || matches!(kind, Kind::Shape(Shape::Transform | Shape::Dataset | Shape::Container | Shape::Op));
    for (key, value) in keys {
        match key.get_ref().as_ref() {
            "caller" if matches!(kind, Kind::Shape(_) | Kind::Phase(_) | Kind::Waiting(_) | Kind::Cause) => {
                rule.caller = Some(caller(value)?)
            }
            "name" if takes_name => rule.name = Some(text(value)?.to_owned()),
            "in_pipeline" if matches!(kind, Kind::Shape(_)) => rule.in_pipeline = flag(value)?,
            "whole" if kind == Kind::Shape(Shape::Transform) => rule.whole = flag(value)?,
            "compiled" if kind == Kind::Shape(Shape::Model) => rule.compiled = flag(value)?,
            "owned" if kind == Kind::Pool => rule.owned = flag(value)?,
            "streams" if asks || kind == Kind::Shape(Shape::Fetch) => rule.streams = flag(value)?,
            "setting" if asks || kind == Kind::Pool => rule.setting = Some(text(value)?.to_owned()),
            "stages" if asks => rule.stages = flag(value)?,
            "thread" if matches!(kind, Kind::Trait(Traits::DEVICE | Traits::EXECUTOR)) => {
                let names = one_or_many(value).iter().map(|name| text(name).map(Pattern::new));
                rule.threads = names.collect::<Result<_, _>>()?;
            }
            name if kind == Kind::Cause && OF_CAUSES.contains(&name) => {}
            name if SETTINGS.contains(&name) || OF_CAUSES.contains(&name) => {
                return fault(key.span(), format!("{name:?} has no meaning in [[{table}]]; remove it"));
            }
            name if TESTS.contains(&name) => test(&mut rule.frame, name, value)?,
            name => {
                let own = OF_CAUSES.into_iter().filter(|_| kind == Kind::Cause);
                return fault(
                    key.span(),
                    unknown("key of a rule", name, TESTS.into_iter().chain(SETTINGS).chain(own)),
                );
            }
        }
    }
    if needs_name && rule.name.is_none() {
        return fault(span, format!("[[{table}]] needs a name, such as name = \"Mine\""));
    }
    check(&rule.frame, rule.caller.is_some() || !rule.threads.is_empty(), span)?;
    Ok(rule)
}

pub(super) fn count(value: &Value) -> Result<u32, Fault> {
    let number = value.get_ref().as_integer().and_then(|n| u32::from_str_radix(n.as_str(), n.radix()).ok());
    number.ok_or((value.span().start, "expected a count, such as 2".into()))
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

pub(super) fn test(matcher: &mut Matcher, key: &str, value: &Value) -> Result<(), Fault> {
    let patterns = match key {
        "class" => &mut matcher.class,
        "function" => &mut matcher.function,
        "file" => &mut matcher.file,
        "symbol" => &mut matcher.symbol,
        "library" => &mut matcher.library,
        _ => {
            matcher.first_lines = Some(count(value)?);
            return Ok(());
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
pub(super) fn text<'a>(value: &'a Value) -> Result<&'a str, Fault> {
    match value.get_ref().as_str().map(str::trim) {
        Some("") => fault(value.span(), "this text is empty"),
        Some(text) => Ok(text),
        None => fault(value.span(), "expected text in quotes"),
    }
}

pub(super) fn flag(value: &Value) -> Result<bool, Fault> {
    value.get_ref().as_bool().ok_or((value.span().start, "expected true or false, without quotes".into()))
}
