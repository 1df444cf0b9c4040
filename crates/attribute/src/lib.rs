//! Which row, role and phase each sample has. It says nothing about speed.
//!
//! Everything here is a pure function of a [`Profile`](feedscope_profile::Profile). Frameworks are
//! [`Rules`] in data files. [`attribute`] labels every sample.
//! The costly work is done once per stack node, never per sample.

mod attribution;
mod breakdown;
mod context;
mod errands;
mod gpu;
mod handed;
mod infer;
mod input;
mod label;
mod names;
mod operators;
mod pools;
mod position;
mod roles;
mod rules;
mod settings;
mod stack_facts;
mod tags;
mod thresholds;
mod trainers;
mod truncated;
mod user_code;

pub use attribution::{Attribution, Options, attribute};
pub use breakdown::{Breakdown, breakdown};
pub use gpu::{Chore, GpuCall};
pub use infer::fault_event;
pub use input::{InputLine, Loop, ModelLine, Sign, hull};
pub use label::{Basis, Errand, Label, Phase, Purpose, Row, RowId, TimeKind, Waiting};
pub use operators::{Operator, operator_name, operators};
pub use position::{Exemption, Position};
pub use roles::Role;
pub use rules::{Cause, During, Rules, RulesError, Traits};
pub use settings::{Framework, OwnSync, Setting};
pub use stack_facts::LoaderKind;
pub use thresholds::EXACT_WAIT;
