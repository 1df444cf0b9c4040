//! The recorder: readers, the tracker and the attributor, and the channels between them.
//!
//! ```text
//! one reader per CPU ─ Item ─▶ tracker (orders, unwinds, verifies) ─ Fact ─▶ attributor ─▶ sink
//! ```

mod attributor;
mod fact;
mod item;
mod monitor;
pub mod native;
mod plan;
mod python;
mod reader;
mod session;
mod shared;
mod timer;
mod tracker;

pub use attributor::Sink;
pub use plan::{Options, Plan};
pub use session::{Session, Target};
pub use tracker::launch_facts::RANK_VARIABLES;

/// A millisecond in nanoseconds.
const MS: u64 = 1_000_000;
