//! perf events: one ring per CPU, into which the events of all of the job's threads write.

mod attr;
mod config;
mod counter;
mod events;
mod keeper;
mod record;
mod ring;
mod switches;

pub use attr::{has_hardware_counters, probe, probe_counter, separate_clock};
pub use config::{Access, Config};
pub use counter::Counter;
pub use events::{EventIds, Events};
pub use record::{Body, Record, Sample, parse};
pub use ring::{FULL_RING, Ring, fair_share, plan_rings};
pub use switches::{Switched, Switches};
