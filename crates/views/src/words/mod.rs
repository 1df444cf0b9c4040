//! Every sentence about a job. The analysis gives numbers and ids, and these files put them into words.

pub(crate) mod advice;
pub(crate) mod columns;
pub(crate) mod findings;
mod gpu;
pub(crate) mod incidents;
pub(crate) mod loader_advice;
pub(crate) mod needless;
pub(crate) mod predictions;
pub(crate) mod trial;
pub(crate) mod verdict;

use feedscope_analysis::Loader;
use feedscope_attribute::{Attribution, Row, RowId};

/// What is said in place of a gain where `predict` would refuse.
const UNKNOWN_GAIN: &str = "This recording cannot tell what that would gain.";

/// A share in whole per cent, which rounds neither to nothing nor to everything.
pub(crate) fn share(fraction: f64) -> String {
    match fraction * 100.0 {
        value if value > 0.0 && value < 0.5 => "under 1%".into(),
        value if (99.5..100.0).contains(&value) => "over 99%".into(),
        value => format!("{value:.0}%"),
    }
}

/// A number with about three digits that count.
pub(crate) fn figure(value: f64) -> String {
    match value {
        99.95.. => crate::units::count(value.round() as u64),
        9.995.. => format!("{value:.1}"),
        _ => format!("{value:.2}"),
    }
}

/// New throughput over old.
pub(crate) fn times(speedup: f64) -> String {
    format!("{}×", figure(speedup))
}

/// The same for a gain that is only predicted.
pub(crate) fn roughly(speedup: f64) -> String {
    if speedup < 9.95 { format!("{speedup:.1}×") } else { format!("{speedup:.0}×") }
}

/// How fast a job would be that is shorter by the share `gain`, unless next to nothing of it would be left.
pub(crate) fn ceiling(gain: Option<f64>) -> Option<String> {
    gain.filter(|gain| *gain < 0.999).map(|gain| roughly(1.0 / (1.0 - gain)))
}

pub(crate) fn counted(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// A number of CPUs, which a quota or sharing may make a fraction.
pub(crate) fn cores(count: f64) -> String {
    if count.fract() == 0.0 { counted(count as usize, "core") } else { format!("{count:.1} cores") }
}

/// A row as the subject of a sentence, by the name that it has in the table.
pub(crate) fn row_name(attribution: &Attribution, row: RowId) -> &str {
    match attribution.rows[row].name.as_str() {
        Row::LOADER => "the Loader row (reading and decoding)",
        Row::TRANSFER => "the Transfer row (passing batches)",
        _ if row == RowId::OTHER => "code outside any transform",
        name => name,
    }
}

/// The argument that sets `loader`'s number of workers, where a rule knows one.
pub(crate) fn worker_setting(loader: &Loader) -> Option<&str> {
    loader.owner.kind.as_ref()?.setting.as_deref()
}
