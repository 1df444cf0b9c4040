//! CSV, derived from the JSON rows so that the two cannot disagree.

use std::io;

use serde::Serialize;
use serde_json::{Map, Value};

use crate::text::cell;

/// One line per row. A nested object becomes columns named `outer.inner`; lists are left out.
pub(crate) fn csv<T: Serialize>(rows: &[T]) -> io::Result<String> {
    let mut flat_rows = Vec::with_capacity(rows.len());
    let mut columns = Map::from_iter([("name".to_owned(), Value::Null)]);
    for row in rows {
        let mut flat = Map::new();
        flatten("", serde_json::to_value(row)?, &mut flat);
        for key in flat.keys() {
            if !columns.contains_key(key) {
                columns.insert(key.clone(), Value::Null);
            }
        }
        flat_rows.push(flat);
    }
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(columns.keys().map(|key| cell(key)))?;
    for row in &flat_rows {
        writer.write_record(columns.keys().map(|key| match row.get(key) {
            None | Some(Value::Null) => String::new(),
            Some(Value::String(text)) => cell(text),
            Some(other) => other.to_string(),
        }))?;
    }
    String::from_utf8(writer.into_inner().map_err(io::Error::other)?).map_err(io::Error::other)
}

fn flatten(path: &str, value: Value, into: &mut Map<String, Value>) {
    match value {
        Value::Object(fields) => {
            for (key, field) in fields {
                flatten(&if path.is_empty() { key } else { format!("{path}.{key}") }, field, into);
            }
        }
        Value::Array(_) => {}
        scalar => _ = into.insert(path.to_owned(), scalar),
    }
}
