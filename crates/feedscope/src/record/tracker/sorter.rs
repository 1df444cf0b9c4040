//! Puts the items of all readers in order of time.

use crate::record::item::Item;

#[derive(Default)]
pub struct Sorter {
    held: Vec<Item>,
}

impl Sorter {
    pub fn add(&mut self, items: Vec<Item>) {
        self.held.extend(items);
    }

    /// The items up to `time`, oldest first. Items of one moment keep the order in which they came.
    pub fn release(&mut self, time: u64) -> Vec<Item> {
        // The batches are sorted runs already, which this sort merges cheaply.
        self.held.sort_by_key(|item| item.time);
        let later = self.held.split_off(self.held.partition_point(|item| item.time <= time));
        std::mem::replace(&mut self.held, later)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::item::What;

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
