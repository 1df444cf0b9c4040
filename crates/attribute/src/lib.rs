//! Thread roles, transforms, pools and findings.
//!
//! Everything here is a pure function of a [`Profile`](feedscope_profile::Profile). Frameworks are
//! [`Rules`] in data files. [`attribute`] labels every sample, and the analyses read those labels.
//! The costly work is done once per stack node, never per sample.

mod attribution;
mod breakdown;
mod diagnosis;
mod infer;
mod label;
mod memory;
mod names;
mod operators;
mod place;
mod pools;
mod release;
mod roles;
mod rules;
mod spans;
mod tags;
mod truncated;

pub use attribution::{Attribution, Options, attribute};
pub use breakdown::{Breakdown, breakdown};
pub use diagnosis::{
    Diagnosis, Finding, Loader, PoolUse, Rank, RowTime, Straggler, ThreadTime, WallTime, diagnose,
};
pub use label::{Basis, Label, Phase, Row, RowId, TimeKind};
pub use memory::{Culprit, Memory, Pattern, ProcessMemory, memory};
pub use operators::{Operator, operator_name, operators};
pub use roles::Role;
pub use rules::{Rules, RulesError};
pub use spans::{BatchRecord, SpanStatistics, Spread, Step, span_statistics};

fn seconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1e9
}

/// `part / whole`, or zero of nothing.
fn ratio(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { part / whole } else { 0.0 }
}

/// A sum that weights from a damaged or imported file cannot overflow.
fn sum(values: impl Iterator<Item = u64>) -> u64 {
    values.fold(0, u64::saturating_add)
}
