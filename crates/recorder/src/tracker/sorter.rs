//! Puts the items of all feeds in order of time.

use crate::item::{Item, What};

/// While a feed holds the others back, their items may take this many bytes. Then they go on without it.
const MOST_BYTES: usize = 64 << 20;

#[derive(Default)]
pub struct Sorter {
    held: Vec<Item>,
    bytes: usize,
    /// The time up to which items have gone on without waiting for every feed.
    forced: u64,
    lost: u64,
}

fn bytes(item: &Item) -> usize {
    size_of::<Item>() + if let What::Sample(capture) = &item.what { capture.stack.len() + 256 } else { 0 }
}

impl Sorter {
    /// Samples and switches whose time has gone by are lost. Changes to the job are better late than never.
    pub fn add(&mut self, items: Vec<Item>) {
        for item in items {
            if item.time < self.forced
                && matches!(item.what, What::Sample(_) | What::SwitchIn | What::SwitchOut { .. })
            {
                self.lost += 1;
            } else {
                self.bytes += bytes(&item);
                self.held.push(item);
            }
        }
    }

    /// How many items were lost since the last call.
    pub fn take_lost(&mut self) -> u64 {
        std::mem::take(&mut self.lost)
    }

    /// The items up to `time`, oldest first. Items of one moment keep the order in which they came.
    pub fn release(&mut self, time: u64) -> Vec<Item> {
        // The batches are sorted runs already, which this sort merges cheaply.
        self.held.sort_by_key(|item| item.time);
        let mut count = 0;
        while let Some(item) =
            self.held.get(count).filter(|item| item.time <= time || self.bytes > MOST_BYTES)
        {
            self.forced = if item.time > time { item.time } else { self.forced };
            (self.bytes, count) = (self.bytes - bytes(item), count + 1);
        }
        let later = self.held.split_off(count);
        std::mem::replace(&mut self.held, later)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_feed_that_is_stuck_costs_its_items_and_not_all_memory() {
        let (mut sorter, room) = (Sorter::default(), MOST_BYTES / size_of::<Item>());
        let item = |time: usize| Item { time: time as u64, pid: 1, tid: 1, what: What::SwitchIn };
        sorter.add((1..=room + 10).map(item).collect());
        assert_eq!(sorter.release(0).len(), 10);
        sorter.add(vec![item(5), Item { what: What::Exit, ..item(6) }]);
        assert_eq!((sorter.take_lost(), sorter.held.len()), (1, room + 1));
    }

    #[test]
    fn items_wait_for_the_slowest_reader() {
        let batch = |times: &[u64], tid| {
            times.iter().map(|&time| Item { time, pid: 1, tid, what: What::Exit }).collect()
        };
        let order = |items: Vec<Item>| items.iter().map(|item| (item.time, item.tid)).collect::<Vec<_>>();
        let mut sorter = Sorter::default();
        sorter.add(batch(&[1, 5, 9], 1));
        assert_eq!(order(sorter.release(2)), [(1, 1)]);
        sorter.add(batch(&[3, 5], 2));
        assert_eq!(order(sorter.release(u64::MAX)), [(3, 2), (5, 1), (5, 2), (9, 1)]);
    }
}
