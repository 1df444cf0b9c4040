//! perf events: one ring per CPU, into which the events of all of the job's threads write.

mod attr;
mod counter;
mod events;
mod keeper;
mod record;
mod ring;

pub use attr::{Access, has_hardware_counters, probe, probe_counter, separate_clock};
pub use counter::Counter;
pub use events::{Config, CounterIds, Events};
pub use record::{Body, Record, Sample, parse};
pub use ring::{Ring, plan_rings};
