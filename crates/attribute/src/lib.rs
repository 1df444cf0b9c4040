//! Thread roles, transforms, pools and findings.
//!
//! Everything here is a pure function of a [`Profile`](feedscope_profile::Profile). Frameworks are
//! [`Rules`] in data files. [`attribute`] labels every sample, and the analyses read those labels.
//! The costly work is done once per stack node, never per sample.

mod attribution;
mod infer;
mod label;
mod names;
mod place;
mod pools;
mod roles;
mod rules;
mod tags;

pub use attribution::{Attribution, Options, attribute};
pub use label::{Basis, Label, Phase, Row, RowId, TimeKind};
pub use roles::Role;
pub use rules::{Rules, RulesError};
