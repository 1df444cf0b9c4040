//! The count lists of `torch.utils.benchmark`: JSON with keys `RUN_exclusive` and `RUN_inclusive`, and rows
//! of `COUNT FILE:FUNCTION [OBJECT]`.

use std::fmt;
use std::io::Read;

use feedscope_profile::{FrameKind, Function};
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::Value;

use crate::draft::{Draft, add_to};
use crate::error::{Problem, Result, quote, select};
use crate::text::{Input, integer};
use crate::{Options, limit};

const KINDS: [&str; 2] = ["_exclusive", "_inclusive"];

/// Where PyTorch cuts a path to make it the same in every build, and what stays of the marker.
const ROOTS: [(&str, usize); 4] = [("build/../", 0), ("/build/aten/", 1), ("/Python/", 1), ("/Objects/", 1)];

pub(crate) fn read(input: Input, options: &Options, draft: &mut Draft) -> Result<()> {
    let lists = lists(input)?;
    let run = choose(&lists, options.select.as_deref())?;
    draft.run().command.push(run.to_owned());
    let (events, thread) = (super::events("Ir", draft), draft.thread(0, 0));
    for (kind, event) in KINDS.into_iter().zip(events) {
        let key = format!("{run}{kind}");
        let Some((_, list)) = lists.iter().find(|(name, _)| *name == key) else {
            if kind == KINDS[0] {
                return Err(Problem::new(format!(
                    "it has no list {}, and inclusive counts alone have no total",
                    quote(&key)
                )));
            }
            draft.warn(format!("The file has no list {}, so inclusive counts are unknown.", quote(&key)));
            continue;
        };
        let rows = rows(&key, list)?;
        for &(count, text) in own_rows(&key, &rows, draft)? {
            if !(options.denoise && super::is_noise(text)) {
                let function = function(text, options, draft);
                let frame = draft.frame(function, 0);
                let stack = draft.builder.push(None, frame);
                draft.add(event, thread, 0, stack, count)?;
            }
        }
    }
    Ok(())
}

/// The file's keys and values in order. A map would hide a key that occurs twice.
fn lists(input: Input) -> Result<Vec<(String, Value)>> {
    struct Entries;
    impl<'de> Visitor<'de> for Entries {
        type Value = Vec<(String, Value)>;

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("an object with the keys RUN_exclusive and RUN_inclusive")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> std::result::Result<Self::Value, A::Error> {
            std::iter::from_fn(|| map.next_entry().transpose()).collect()
        }
    }

    let mut text = Vec::new();
    input.into_reader().take(limit::JSON_BYTES + 1).read_to_end(&mut text)?;
    if text.len() as u64 > limit::JSON_BYTES {
        return Err(Problem::too_large(limit::JSON_BYTES));
    }
    let mut json = serde_json::Deserializer::from_slice(&text);
    let entries = json.deserialize_map(Entries).and_then(|entries| json.end().map(|()| entries));
    entries.map_err(|error| Problem::new(format!("it is not the JSON of a count list: {error}")))
}

fn run_of(key: &str) -> Option<&str> {
    KINDS.iter().find_map(|kind| key.strip_suffix(kind))
}

fn choose<'a>(lists: &'a [(String, Value)], wanted: Option<&str>) -> Result<&'a str> {
    let mut keys: Vec<_> = lists.iter().map(|(key, _)| key.as_str()).collect();
    keys.sort_unstable();
    if let Some(pair) = keys.windows(2).find(|pair| pair[0] == pair[1]) {
        return Err(Problem::new(format!("the key {} occurs twice", quote(pair[0]))));
    }
    let mut runs: Vec<_> = keys.iter().filter_map(|key| run_of(key)).collect();
    runs.sort_unstable();
    runs.dedup();
    if runs.is_empty() {
        return Err(Problem::new(match keys.contains(&"op_to_func") {
            true => "it is a Lotus mapping, which has no weights to import",
            false => "it is JSON, but has no key that ends in `_exclusive`, as PyTorch's count lists do",
        }));
    }
    select(&runs, wanted.map(|name| run_of(name).filter(|_| !runs.contains(&name)).unwrap_or(name)))
}

fn rows<'a>(key: &str, list: &'a Value) -> Result<Vec<(u64, &'a str)>> {
    let row = |value: &'a Value| match (value.as_str(), value.as_array().map(Vec::as_slice)) {
        (Some(text), _) => {
            let (count, name) = text.trim().split_once(char::is_whitespace)?;
            Some((integer("count", count).ok()?, name.trim()))
        }
        // What `json.dump` makes of PyTorch's own `FunctionCount` tuples.
        (_, Some([count, name])) => Some((count.as_u64()?, name.as_str()?)),
        _ => None,
    };
    let values = list.as_array().ok_or_else(|| Problem::new(format!("{} is not a list", quote(key))))?;
    let rows = values.iter().zip(1..).map(|(value, number)| {
        row(value).ok_or_else(|| {
            let (key, value) = (quote(key), quote(&value.to_string()));
            Problem::new(format!("row {number} of {key} is {value}, not a whole count, a space and a name"))
        })
    });
    rows.collect()
}

/// PyTorch sorts a list by falling count. Where the counts jump up just once, a second list begins.
fn own_rows<'a, 'b>(
    key: &str,
    rows: &'a [(u64, &'b str)],
    draft: &mut Draft,
) -> Result<&'a [(u64, &'b str)]> {
    let stretches: Vec<_> = rows.chunk_by(|a, b| a.0 >= b.0).collect();
    match stretches[..] {
        [own, other] if own.len() > 1 && other.len() > 1 && other[0].0 > own[0].0 => {
            let mut left_out = 0;
            other.iter().try_for_each(|row| add_to(&mut left_out, row.0))?;
            draft.warn(format!(
                "The counts of {} stop falling after row {}, where another list seems to be spliced on. \
                 The {} rows from there on, which add up to {left_out}, are left out.",
                quote(key),
                own.len(),
                other.len()
            ));
            return Ok(own);
        }
        [first, _, ..] => draft.warn(format!(
            "The counts of {} stop falling after row {}, so the list is not as PyTorch wrote it. \
             All of its rows are counted.",
            quote(key),
            first.len()
        )),
        _ => {}
    }
    Ok(rows)
}

/// A row is named `FILE:FUNCTION`, as in PyTorch: code inlined from another file is a row of its own.
fn function(text: &str, options: &Options, draft: &mut Draft) -> Function {
    let split = text.strip_suffix(']').and_then(|text| text.split_once(" ["));
    let (name, object) = split.filter(|(_, object)| !object.is_empty()).unwrap_or((text, ""));
    match options.raw_names {
        true => Function { library: draft.library(object), ..Function::named(FrameKind::Native, name) },
        false => Function::named(FrameKind::Native, standardise(name)),
    }
}

fn standardise(name: &str) -> &str {
    ROOTS.iter().fold(name, |name, (root, skip)| name.rfind(root).map_or(name, |at| &name[at + skip..]))
}
