//! Functions and classes, kept once however many processes run them.

use std::borrow::Borrow;
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use feedscope_profile::Class;
use rustc_hash::FxHashSet;

use crate::lines::LineTable;

/// Below this many entries, those that nobody uses are not worth looking for.
const MIN_SWEEP: usize = 4096;

/// What a code object says about itself.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Code {
    /// The qualified name from 3.11 on, the bare name before.
    pub name: String,
    /// The source file.
    pub file: String,
    /// The line on which it starts.
    pub first_line: u32,
    /// Whether it is a generator or a coroutine.
    pub generator: bool,
    /// Whether it is where a child of `multiprocessing` begins its own work.
    pub starts_a_child: bool,
    /// Whether it is where `multiprocessing` forks, and so is on the stacks of both parent and child.
    pub forks_a_child: bool,
    pub(crate) lines: LineTable,
}

/// An entry of a [`Catalog`].
#[derive(Debug, PartialEq, Eq)]
pub struct Shared<T> {
    id: u64,
    value: T,
}

impl<T> Shared<T> {
    /// A key for caches. The catalog never gives it to another value of the same type.
    pub fn id(&self) -> u64 {
        self.id
    }
}

impl<T> Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

/// The functions and classes of all of a job's interpreters. Clones are handles to the same one.
#[derive(Debug, Clone, Default)]
pub struct Catalog {
    codes: Arc<Mutex<Pool<Code>>>,
    classes: Arc<Mutex<Pool<Class>>>,
}

impl Catalog {
    pub(crate) fn code(&self, code: Code) -> Arc<Shared<Code>> {
        lock(&self.codes).intern(code)
    }

    pub(crate) fn class(&self, class: Class) -> Arc<Shared<Class>> {
        lock(&self.classes).intern(class)
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[derive(Debug)]
struct Pool<T> {
    entries: FxHashSet<ByValue<T>>,
    next_id: u64,
    sweep_at: usize,
}

impl<T> Default for Pool<T> {
    fn default() -> Self {
        Self { entries: FxHashSet::default(), next_id: 0, sweep_at: MIN_SWEEP }
    }
}

impl<T: Eq + Hash> Pool<T> {
    fn intern(&mut self, value: T) -> Arc<Shared<T>> {
        if let Some(known) = self.entries.get(&value) {
            return known.0.clone();
        }
        // A job that generates code without end must not fill our memory.
        if self.entries.len() >= self.sweep_at {
            self.entries.retain(|entry| Arc::strong_count(&entry.0) > 1);
            self.sweep_at = MIN_SWEEP.max(2 * self.entries.len());
        }
        let entry = Arc::new(Shared { id: self.next_id, value });
        self.next_id += 1;
        self.entries.insert(ByValue(entry.clone()));
        entry
    }
}

/// Lets a set find an entry by its value alone.
#[derive(Debug)]
struct ByValue<T>(Arc<Shared<T>>);

impl<T> Borrow<T> for ByValue<T> {
    fn borrow(&self) -> &T {
        &self.0.value
    }
}

impl<T: Hash> Hash for ByValue<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.value.hash(state);
    }
}

impl<T: PartialEq> PartialEq for ByValue<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0.value == other.0.value
    }
}

impl<T: Eq> Eq for ByValue<T> {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unused_entries_go_and_their_ids_stay_retired() {
        let mut pool = Pool::default();
        let kept = pool.intern(0);
        let ids: FxHashSet<u64> = (1..=5 * MIN_SWEEP).map(|value| pool.intern(value).id()).collect();
        assert_eq!(ids.len(), 5 * MIN_SWEEP);
        assert!(pool.entries.len() <= MIN_SWEEP);
        assert_eq!(pool.intern(0).id(), kept.id());
    }
}
