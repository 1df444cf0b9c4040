//! The events on a job's threads.

use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::sync::{Arc, RwLock};

use nix::errno::Errno;
use perf_event_open_sys::bindings::perf_event_attr;
use perf_event_open_sys::ioctls;
use rustc_hash::FxHashMap;

use super::keeper::Keeper;
use super::{Access, Counter, Ring, attr};

/// What to sample.
#[derive(Debug, Clone)]
pub struct Config {
    /// Nanoseconds of CPU time per sample.
    pub period: u64,
    /// Further events.
    pub counters: Vec<Counter>,
    /// Whether to sample the kernel.
    pub access: Access,
    /// How much stack the kernel copies per sample: a multiple of 8.
    pub stack_bytes: u32,
}

/// Tells readers which counter a record's id belongs to.
#[derive(Debug, Clone, Default)]
pub struct CounterIds(Arc<RwLock<FxHashMap<u64, usize>>>);

impl CounterIds {
    /// The index in [`Config::counters`] of the event `id`; `None` for the clock.
    pub fn get(&self, id: u64) -> Option<usize> {
        self.0.read().ok()?.get(&id).copied()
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
    ids: CounterIds,
}

impl Order {
    fn open(self) -> nix::Result<(usize, OwnedFd)> {
        let fd = attr::open(self.attr, self.tid, Some(self.cpu))?;
        if let (Some(counter), Ok(mut ids)) = (self.counter, self.ids.0.write()) {
            let mut id = 0;
            // SAFETY: the request writes one u64.
            Errno::result(unsafe { ioctls::ID(fd.as_raw_fd(), &mut id) })?;
            ids.insert(id, counter);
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
    ids: CounterIds,
}

impl Events {
    /// Events that will write into `rings`, which must stay open while more are added.
    pub fn new(config: Config, rings: &[Ring]) -> Self {
        let rings = rings.iter().map(|ring| (ring.cpu, ring.as_fd().as_raw_fd())).collect();
        Self { config, rings, keepers: Vec::new(), ids: CounterIds::default() }
    }

    /// What readers need to tell the counters apart.
    pub fn counter_ids(&self) -> CounterIds {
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
            let order = |&(cpu, ring)| Order { attr, tid, cpu, ring, counter, ids: self.ids.clone() };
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
