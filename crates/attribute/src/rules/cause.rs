//! The `[[cause]]` table: a known cause of slowness, with its cure.

use std::ops::Range;

use toml::de::{DeTable, DeValue};

use super::parse::{Fault, Value, count, fault, flag, one_or_many, text, unknown};

/// The words that a cause's texts may hold in braces.
const PLACEHOLDERS: [&str; 8] =
    ["share", "whole", "row", "where", "caller", "function", "workers", "batch_size"];
/// The keys that only a cause has.
pub(super) const OF_CAUSES: [&str; 15] = [
    "id",
    "title",
    "advice_for_streams",
    "evidence",
    "advice",
    "remains",
    "provided",
    "leaves_copying",
    "during",
    "cures",
    "row",
    "float_pictures",
    "least_batch_size",
    "least_item_seconds",
    "most_item_seconds",
];
const PARTS: [(&str, During); 3] =
    [("loading", During::Loading), ("step", During::Step), ("either", During::Either)];

/// In which part of the job a cause counts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum During {
    /// In making or getting batches, the start of an epoch included.
    #[default]
    Loading,
    /// In the trainer's own step.
    Step,
    /// In both, each by itself.
    Either,
}

/// What a rule says of a cause, beside the frames by which it shows.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Cause {
    /// The finding's stable name. Several tables may share one.
    pub id: String,
    /// What to do, in a few words.
    pub title: Option<String>,
    /// What was seen, with placeholders in braces.
    pub evidence: String,
    /// What to type, likewise.
    pub advice: String,
    /// What to type instead where the dataset has no indices.
    pub advice_for_streams: Option<String>,
    /// The part of its time that the cure leaves.
    pub remains: f64,
    /// What must hold for the cure to gain that much, and no recording shows.
    pub provided: Option<String>,
    /// The cure moves as many bytes, so the time that this takes is no part of the cause.
    pub leaves_copying: bool,
    /// Where it counts.
    pub during: During,
    /// The names of further rows whose time the cure removes too.
    pub cures: Vec<String>,
    /// The names of the rows in which alone it counts, if any are given.
    pub rows: Vec<String>,
    /// It is no fault of batches that are known to hold anything but pictures as floats.
    pub float_pictures: bool,
    /// The least number of items in a batch with which it is a fault.
    pub least_batch_size: u32,
    /// It is a fault only if it takes at least this long for each item.
    pub least_item_seconds: Option<f64>,
    /// It is a fault only if it is known to take at most this long for each item.
    pub most_item_seconds: Option<f64>,
}

/// Reads a table's own keys. One that repeats the `id` of an `earlier` starts from the settings of the first.
pub(super) fn cause<'a>(
    keys: &DeTable,
    span: Range<usize>,
    mut earlier: impl Iterator<Item = &'a Cause>,
) -> Result<Cause, Fault> {
    let Some((_, id)) = keys.iter().find(|(key, _)| key.get_ref() == "id") else {
        return fault(span, "[[cause]] needs an id, such as id = \"slow-lookup\"");
    };
    let id = text(id)?;
    let fresh = || Cause { id: id.to_owned(), ..Cause::default() };
    let mut cause = earlier.find(|cause| cause.id == id).map_or_else(fresh, Cause::clone);
    // The condition is that of one cure.
    cause.provided.take_if(|_| keys.iter().any(|(key, _)| key.get_ref() == "advice"));
    for (key, value) in keys {
        match key.get_ref().as_ref() {
            "title" => cause.title = Some(text(value)?.to_owned()),
            "advice_for_streams" => cause.advice_for_streams = Some(template(value)?),
            "evidence" => cause.evidence = template(value)?,
            "advice" => cause.advice = template(value)?,
            "remains" => cause.remains = number(value, 1.0, "a number from 0 to below 1, such as 0.25")?,
            "provided" => cause.provided = Some(text(value)?.to_owned()),
            "leaves_copying" => cause.leaves_copying = flag(value)?,
            "during" => cause.during = part(value)?,
            "cures" => cause.cures = texts(value)?,
            "row" => cause.rows = texts(value)?,
            "float_pictures" => cause.float_pictures = flag(value)?,
            "least_batch_size" => cause.least_batch_size = count(value)?,
            "least_item_seconds" => cause.least_item_seconds = Some(seconds(value)?),
            "most_item_seconds" => cause.most_item_seconds = Some(seconds(value)?),
            _ => {}
        }
    }
    if cause.advice.is_empty() || cause.evidence.is_empty() {
        return fault(
            span,
            "[[cause]] needs evidence and advice: a sentence on what was seen, and one on what to change",
        );
    }
    Ok(cause)
}

/// Text in which a lower-case word in braces must be a placeholder. Other braces are code.
fn template(value: &Value) -> Result<String, Fault> {
    let text = text(value)?;
    let words = text.split('{').skip(1).filter_map(|rest| Some(rest.split_once('}')?.0));
    let is_word = |word: &&str| word.len() > 1 && word.chars().all(|c| c.is_ascii_lowercase() || c == '_');
    match words.filter(is_word).find(|word| !PLACEHOLDERS.contains(word)) {
        Some(word) => fault(value.span(), unknown("placeholder", word, PLACEHOLDERS.into_iter())),
        None => Ok(text.to_owned()),
    }
}

fn part(value: &Value) -> Result<During, Fault> {
    let name = text(value)?;
    match PARTS.iter().find(|(known, _)| *known == name) {
        Some(&(_, part)) => Ok(part),
        None => fault(value.span(), unknown("part of a job", name, PARTS.iter().map(|(name, _)| *name))),
    }
}

fn texts(value: &Value) -> Result<Vec<String>, Fault> {
    one_or_many(value).iter().map(|item| text(item).map(str::to_owned)).collect()
}

fn seconds(value: &Value) -> Result<f64, Fault> {
    number(value, f64::INFINITY, "a number of seconds, such as 0.001")
}

fn number(value: &Value, below: f64, expected: &str) -> Result<f64, Fault> {
    let number = match value.get_ref() {
        DeValue::Float(number) => number.as_str().parse().ok(),
        _ => count(value).ok().map(f64::from),
    };
    number
        .filter(|number| (0.0..below).contains(number))
        .ok_or((value.span().start, format!("expected {expected}")))
}
