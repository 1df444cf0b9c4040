//! Holds more descriptors than one table may.
//!
//! Attaching takes an event per thread and CPU, which soon passes `ulimit -n`. That limit is per
//! descriptor table, so each keeper is a thread with a table of its own.

use std::os::fd::OwnedFd;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::JoinHandle;

use nix::errno::Errno;
use nix::sched::{CloneFlags, unshare};

/// Opens a descriptor, and says which of the totals it counts toward.
type Open = Box<dyn FnOnce() -> nix::Result<(usize, OwnedFd)> + Send>;

pub(super) struct Keeper {
    orders: Sender<Vec<Open>>,
    results: Receiver<Vec<nix::Result<()>>>,
    thread: JoinHandle<Vec<(usize, u64)>>,
}

impl Keeper {
    /// A keeper that can use the descriptors that are open now.
    pub fn new() -> nix::Result<Self> {
        let ((orders, ordered), (answer, results)) = (channel::<Vec<Open>>(), channel());
        let keep = move || {
            // Where a sandbox refuses this, the keeper shares our table and its limit.
            let _ = unshare(CloneFlags::CLONE_FILES);
            let mut kept = Vec::new();
            for order in ordered {
                let _ = answer.send(order.into_iter().map(|open| open().map(|fd| kept.push(fd))).collect());
            }
            kept.into_iter().map(|(total, fd)| (total, time_running(&fd))).collect()
        };
        let thread =
            std::thread::Builder::new().name("keeper".into()).spawn(keep).map_err(|_| Errno::EAGAIN)?;
        Ok(Self { orders, results, thread })
    }

    /// Runs each of `opens` and keeps what it opened.
    pub fn open(&self, opens: Vec<Open>) -> Vec<nix::Result<()>> {
        let count = opens.len();
        let answer = self.orders.send(opens).ok().and_then(|()| self.results.recv().ok());
        answer.unwrap_or_else(|| vec![Err(Errno::EIO); count])
    }

    /// Closes every event, and returns for how long each was counting.
    pub fn close(self) -> Vec<(usize, u64)> {
        drop(self.orders);
        self.thread.join().unwrap_or_default()
    }
}

fn time_running(event: &OwnedFd) -> u64 {
    let mut count_and_time = [[0; 8]; 2];
    let read = nix::unistd::read(event, count_and_time.as_flattened_mut());
    read.map_or(0, |_| u64::from_le_bytes(count_and_time[1]))
}
