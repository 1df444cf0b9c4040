//! The way from a source's threads to the tracker.
//!
//! Each thread sends its items through a [`Feed`] of its own, and says up to what time it has sent
//! everything. The tracker takes items only up to the earliest of those times, and so gets them in order.
//! Feeds may open and close during a run.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use crossbeam_channel::{Receiver, Sender, TrySendError, bounded};

use crate::item::{Item, What};
use crate::shared::Shared;

/// The time that a closed feed has reached.
const CLOSED: u64 = u64::MAX;

/// The channel that all feeds share, and how far each has got.
pub struct Feeds {
    pub shared: Arc<Shared>,
    sender: Sender<Vec<Item>>,
    reached: Mutex<Vec<Arc<AtomicU64>>>,
}

impl Feeds {
    /// Makes a channel with room for `batches`. The receiver is the tracker's.
    pub fn new(shared: Arc<Shared>, batches: usize) -> (Arc<Self>, Receiver<Vec<Item>>) {
        let (sender, receiver) = bounded(batches);
        (Arc::new(Self { shared, sender, reached: Mutex::default() }), receiver)
    }

    /// Opens a feed. It holds the tracker back until it reports progress or is dropped, so a source
    /// opens all its feeds before it sends through any.
    pub fn open(self: &Arc<Self>) -> Feed {
        let reached = Arc::new(AtomicU64::new(0));
        self.reached.lock().unwrap_or_else(PoisonError::into_inner).push(reached.clone());
        Feed { feeds: self.clone(), reached }
    }

    /// The time up to which every feed has sent everything; `None` if no feed is open.
    pub fn reached(&self) -> Option<u64> {
        let mut open = self.reached.lock().unwrap_or_else(PoisonError::into_inner);
        open.retain(|time| time.load(Ordering::Acquire) != CLOSED);
        open.iter().map(|time| time.load(Ordering::Acquire)).filter(|&time| time != CLOSED).min()
    }

    /// Sends `items` if there is room, and otherwise counts them as lost: the job is never held up.
    pub fn offer(&self, items: Vec<Item>) {
        if items.is_empty() {
            return;
        }
        let changes_the_job = |item: &&Item| {
            matches!(item.what, What::Exec { .. } | What::Fork { .. } | What::Map(_) | What::Stale)
        };
        if let Some(item) = items.iter().rfind(changes_the_job) {
            self.shared.hurry_tracker(item.time);
        }
        if let Err(TrySendError::Full(items)) = self.sender.try_send(items) {
            let count = |item: &Item| if let What::Lost(count) = item.what { count } else { 1 };
            self.shared.dropped.fetch_add(items.iter().map(count).sum(), Ordering::Relaxed);
        }
    }

    /// Sends `items`, waiting for room. Only for callers that no thread of the job waits behind.
    pub fn send(&self, items: Vec<Item>) {
        let _ = self.sender.send(items);
    }
}

/// One thread's way to the tracker. Dropping it says that nothing more will come.
pub struct Feed {
    feeds: Arc<Feeds>,
    reached: Arc<AtomicU64>,
}

impl Feed {
    /// [Offers](Feeds::offer) `items`, which complete all that happened up to `time`.
    pub fn advance(&self, items: Vec<Item>, time: u64) {
        self.feeds.offer(items);
        self.reached.store(time, Ordering::Release);
    }

    /// [Sends](Feeds::send) the last items.
    pub fn close(self, items: Vec<Item>) {
        self.feeds.send(items);
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        self.reached.store(CLOSED, Ordering::Release);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::ThisMachine;

    fn feeds(batches: usize) -> (Arc<Feeds>, Receiver<Vec<Item>>) {
        Feeds::new(Arc::new(Shared::new(Arc::new(ThisMachine))), batches)
    }

    #[test]
    fn a_full_channel_drops_and_counts() {
        let (feeds, receiver) = feeds(1);
        let item = |what| Item { time: 0, pid: 1, tid: 1, what };
        feeds.offer(vec![item(What::Exit)]);
        feeds.offer(vec![item(What::SwitchIn), item(What::Lost(5))]);
        assert_eq!((receiver.len(), feeds.shared.dropped.load(Ordering::Relaxed)), (1, 6));
    }

    #[test]
    fn the_slowest_open_feed_sets_the_pace() {
        let (feeds, _receiver) = feeds(1);
        let (fast, slow) = (feeds.open(), feeds.open());
        fast.advance(Vec::new(), 9);
        assert_eq!(feeds.reached(), Some(0));
        slow.advance(Vec::new(), 4);
        assert_eq!(feeds.reached(), Some(4));
        drop(slow);
        assert_eq!(feeds.reached(), Some(9));
        drop(fast);
        assert_eq!(feeds.reached(), None);
    }
}
