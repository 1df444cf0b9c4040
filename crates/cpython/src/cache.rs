//! What one process has at which address, and how to tell that it is still there.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use rustc_hash::FxHashMap;

use crate::Result;
use crate::memory::{Extent, View, digest};

/// The entries of one generation. A cache holds two.
const GENERATION: usize = 2048;

/// A bounded map from addresses, whose older generation a forked child shares with its parent.
#[derive(Debug)]
pub(crate) struct Cache<T> {
    young: FxHashMap<u64, T>,
    old: Arc<FxHashMap<u64, T>>,
}

impl<T> Default for Cache<T> {
    fn default() -> Self {
        Self { young: FxHashMap::default(), old: Arc::default() }
    }
}

impl<T: Clone> Cache<T> {
    pub fn get(&self, address: u64) -> Option<&T> {
        self.young.get(&address).or_else(|| self.old.get(&address))
    }

    pub fn insert(&mut self, address: u64, value: T) {
        if self.young.len() >= GENERATION {
            self.old = Arc::new(std::mem::take(&mut self.young));
        }
        self.young.insert(address, value);
    }

    /// The child's cache. From here on the two learn separately, since their heaps part ways.
    pub fn fork(&mut self) -> Self {
        // A few entries are cheaper to copy than the old generation is to rebuild.
        if self.young.len() > GENERATION / 32 {
            let mut merged = std::mem::take(&mut self.young);
            for (&address, value) in self.old.iter().take(GENERATION.saturating_sub(merged.len())) {
                merged.entry(address).or_insert_with(|| value.clone());
            }
            self.old = Arc::new(merged);
        }
        Self { young: self.young.clone(), old: self.old.clone() }
    }
}

/// Says when something cached must be checked against the job's memory.
///
/// Each check costs about a microsecond, and what a job frees is nearly always young. So an entry is
/// checked at each of its first uses, and after those now and then. If that ever finds a change, its
/// owner stops trusting: a process can have at most `CHECK_EVERY` reads wrong in this way.
#[derive(Debug, Default)]
pub(crate) struct Trust(AtomicU32);

impl Trust {
    pub const PROVEN_AFTER: u32 = 16;
    pub const CHECK_EVERY: u32 = 32;

    pub fn is_proven(&self) -> bool {
        self.0.load(Ordering::Relaxed) >= Self::PROVEN_AFTER
    }

    pub fn is_due(&self) -> bool {
        Self::is_due_after(self.0.load(Ordering::Relaxed))
    }

    pub fn is_due_after(uses: u32) -> bool {
        uses < Self::PROVEN_AFTER || uses.is_multiple_of(Self::CHECK_EVERY)
    }

    /// Counts a use. Forked processes share the count, and a lost update does no harm.
    pub fn count(&self) {
        self.0.store(self.0.load(Ordering::Relaxed).wrapping_add(1), Ordering::Relaxed);
    }
}

/// The contents behind an object's pointers. When an object is freed and its like is made, the allocator
/// readily hands out all the same addresses again, so that only these differ.
#[derive(Debug, Clone)]
pub(crate) struct Witness {
    extents: Box<[Extent]>,
    digest: u64,
}

impl Witness {
    /// How much of one string or table is compared.
    const LIMIT: u64 = 256;

    pub fn take(view: &mut View, extents: impl IntoIterator<Item = Extent>) -> Result<Self> {
        let clip = |extent: Extent| Extent { end: extent.end.min(extent.start + Self::LIMIT), ..extent };
        let extents: Box<[_]> = extents.into_iter().map(clip).collect();
        Ok(Self { digest: Self::digest(view, &extents)?, extents })
    }

    pub fn want(&self, view: &mut View) {
        view.want_all(&self.extents);
    }

    pub fn holds(&self, view: &mut View) -> bool {
        self.want(view);
        view.fetch();
        Self::digest(view, &self.extents) == Ok(self.digest)
    }

    fn digest(view: &mut View, extents: &[Extent]) -> Result<u64> {
        extents.iter().try_fold(0, |sum, at| Ok(digest((sum, view.get(at.start, at.end - at.start)?.0))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_child_shares_the_past_but_not_the_future() {
        let mut parent = Cache::default();
        (0..500).for_each(|address| parent.insert(address, "before"));
        let (mut child, sibling) = (parent.fork(), parent.fork());
        child.insert(7, "after");
        assert!(Arc::ptr_eq(&child.old, &sibling.old) && sibling.young.is_empty());
        assert_eq!(
            [&parent, &child, &sibling].map(|cache| cache.get(7)),
            [&"before", &"after", &"before"].map(Some)
        );
    }

    #[test]
    fn it_stays_bounded() {
        let mut cache = Cache::default();
        (0..10 * GENERATION as u64).for_each(|address| cache.insert(address, ()));
        assert!(cache.young.len() + cache.old.len() <= 2 * GENERATION);
    }
}
