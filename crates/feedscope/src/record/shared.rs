//! The little that the recorder's threads share beside their channels.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{OnceLock, PoisonError, RwLock};
use std::thread::Thread;

use crossbeam_channel::{Sender, TrySendError};
use rustc_hash::FxHashMap;

use super::MS;
use super::item::{Item, What};
use super::python::Interpreters;

/// For how long after a change to the job's tree or code more are expected.
const STIRRED_FOR: u64 = 500 * MS;

#[derive(Default)]
pub struct Shared {
    pub interpreters: Interpreters,
    /// How far up each thread's stack goes, as the tracker's walks found out.
    pub stack_ends: Table<u64>,
    /// The job's live processes.
    pub processes: Table<()>,
    /// The job's live threads.
    pub threads: Table<()>,
    pub tracker: OnceLock<Thread>,
    stirred_until: AtomicU64,
    /// Records that a full channel dropped.
    pub dropped: AtomicU64,
    pub stopping: AtomicBool,
}

/// Values by pid or thread id, read far more often than written.
pub struct Table<T>(RwLock<FxHashMap<u32, T>>);

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self(RwLock::default())
    }
}

impl<T: Clone> Table<T> {
    pub fn get(&self, id: u32) -> Option<T> {
        self.0.read().unwrap_or_else(PoisonError::into_inner).get(&id).cloned()
    }

    pub fn ids(&self) -> Vec<u32> {
        self.0.read().unwrap_or_else(PoisonError::into_inner).keys().copied().collect()
    }

    pub fn set(&self, id: u32, value: T) {
        self.0.write().unwrap_or_else(PoisonError::into_inner).insert(id, value);
    }

    pub fn remove(&self, id: u32) {
        self.0.write().unwrap_or_else(PoisonError::into_inner).remove(&id);
    }
}

impl Shared {
    /// Sends `items` if there is room, and otherwise counts them as lost: the job is never held up.
    pub fn offer(&self, channel: &Sender<Vec<Item>>, items: Vec<Item>) {
        if items.is_empty() {
            return;
        }
        let stirs = |item: &&Item| {
            matches!(item.what, What::Exec { .. } | What::Fork { .. } | What::Map(_) | What::Stale)
        };
        if let Some(item) = items.iter().rfind(stirs) {
            self.stir(item.time);
        }
        if let Err(TrySendError::Full(items)) = channel.try_send(items) {
            let count = |item: &Item| if let What::Lost(count) = item.what { count } else { 1 };
            self.dropped.fetch_add(items.iter().map(count).sum(), Ordering::Relaxed);
        }
    }

    /// Hurries the tracker: files must be opened before they go, and interpreters found before their samples.
    pub fn stir(&self, time: u64) {
        if self.stirred_until.fetch_max(time + STIRRED_FOR, Ordering::Relaxed) < time {
            self.tracker.get().inspect(|tracker| tracker.unpark());
        }
    }

    pub fn is_stirred(&self, time: u64) -> bool {
        time < self.stirred_until.load(Ordering::Relaxed)
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::Acquire)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_channel_drops_and_counts() {
        let (shared, (sender, receiver)) = (Shared::default(), crossbeam_channel::bounded(1));
        let item = |what| Item { time: 0, pid: 1, tid: 1, what };
        shared.offer(&sender, vec![item(What::Exit)]);
        shared.offer(&sender, vec![item(What::SwitchIn), item(What::Lost(5))]);
        assert_eq!((receiver.len(), shared.dropped.load(Ordering::Relaxed)), (1, 6));
    }
}
