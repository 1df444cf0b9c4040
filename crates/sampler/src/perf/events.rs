//! The events on a job's threads.

use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::sync::{Arc, RwLock};

use nix::errno::Errno;
use perf_event_open_sys::bindings::perf_event_attr;
use perf_event_open_sys::ioctls;
use rustc_hash::FxHashMap;

use super::keeper::Keeper;
use super::{Config, Ring, attr};

/// Tells readers what the event with a record's id samples.
#[derive(Debug, Clone, Default)]
pub struct EventIds(Arc<RwLock<Ids>>);

#[derive(Debug, Default)]
struct Ids {
    counters: FxHashMap<u64, usize>,
    /// The first id of each period of the clock, and that period. The kernel's ids only grow.
    periods: Vec<(u64, u64)>,
}

impl EventIds {
    /// The index in [`Config::counters`] of the event `id`; `None` for the clock.
    pub fn counter(&self, id: u64) -> Option<usize> {
        self.0.read().ok()?.counters.get(&id).copied()
    }

    /// The period of the clock `id`.
    pub fn period(&self, id: u64) -> Option<u64> {
        self.0.read().ok()?.periods.iter().rfind(|(first, _)| *first <= id).map(|(_, period)| *period)
    }
}

/// One event to open.
#[derive(Clone)]
struct Order {
    attr: perf_event_attr,
    tid: u32,
    cpu: u32,
    ring: RawFd,
    counter: Option<usize>,
    period: u64,
    ids: EventIds,
}

impl Order {
    fn open(self) -> nix::Result<(usize, OwnedFd)> {
        let fd = attr::open(self.attr, self.tid, Some(self.cpu))?;
        let mut id = 0;
        // SAFETY: the request writes one u64.
        Errno::result(unsafe { ioctls::ID(fd.as_raw_fd(), &mut id) })?;
        match (self.counter, self.ids.0.write()) {
            (Some(counter), Ok(mut ids)) => _ = ids.counters.insert(id, counter),
            (None, Ok(mut ids)) if ids.periods.last().is_none_or(|last| last.1 != self.period) => {
                ids.periods.push((id, self.period))
            }
            _ => {}
        }
        attr::redirect(&fd, self.ring)?;
        Ok((self.counter.map_or(0, |index| index + 1), fd))
    }
}

/// The open events. Each covers its thread and everything that the thread creates later.
pub struct Events {
    config: Config,
    rings: Vec<(u32, RawFd)>,
    keepers: Vec<Keeper>,
    ids: EventIds,
}

impl Events {
    /// Events that will write into `rings`, which must stay open while more are added.
    pub fn new(config: Config, rings: &[Ring]) -> Self {
        let rings = rings.iter().map(|ring| (ring.cpu, ring.as_fd().as_raw_fd())).collect();
        Self { config, rings, keepers: Vec::new(), ids: EventIds::default() }
    }

    /// Events like these for the same rings, but with another `period`. An open event's period cannot be changed
    /// for the threads that have inherited it.
    pub fn with_period(&self, period: u64) -> Self {
        let config = Config { period, ..self.config.clone() };
        Self { config, rings: self.rings.clone(), keepers: Vec::new(), ids: self.ids.clone() }
    }

    /// What readers need to tell the events apart.
    pub fn ids(&self) -> EventIds {
        self.ids.clone()
    }

    /// Starts sampling the thread `tid`: now, or `on_exec`.
    pub fn cover(&mut self, tid: u32, on_exec: bool) -> nix::Result<()> {
        let counters = self.config.counters.iter().enumerate();
        let events = std::iter::once((None, attr::clock(&self.config, on_exec))).chain(
            counters.map(|(index, counter)| (Some(index), attr::sampling(counter, &self.config, on_exec))),
        );
        let mut orders = Vec::new();
        for (counter, attr) in events {
            let period = self.config.period;
            let order = |&(cpu, ring)| Order { attr, tid, cpu, ring, counter, period, ids: self.ids.clone() };
            orders.extend(self.rings.iter().map(order));
        }
        let mut full = self.keepers.is_empty();
        while !orders.is_empty() {
            if full {
                self.keepers.push(Keeper::new()?);
            }
            let opens = orders.clone().into_iter().map(|order| Box::new(|| order.open()) as _).collect();
            let results = self.keepers[self.keepers.len() - 1].open(opens);
            let stuck = full && results.iter().all(Result::is_err);
            let mut left = Vec::new();
            for (order, result) in orders.into_iter().zip(results) {
                match result {
                    Err(Errno::EMFILE) if !stuck => left.push(order),
                    result => result?,
                }
            }
            (orders, full) = (left, true);
        }
        Ok(())
    }

    /// Stops sampling. Returns for each counter the share of the time in which it had the hardware.
    pub fn close(self) -> Vec<f64> {
        let mut running = vec![0u64; self.config.counters.len() + 1];
        for (total, time) in self.keepers.into_iter().flat_map(Keeper::close) {
            running[total] += time;
        }
        running[1..]
            .iter()
            .map(|&time| if running[0] == 0 { 1.0 } else { time as f64 / running[0] as f64 })
            .collect()
    }
}
