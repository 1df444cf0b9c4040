//! A map by pid or thread id that several of our threads use.

use std::sync::{PoisonError, RwLock};

use rustc_hash::FxHashMap;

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

    pub fn remove(&self, id: u32) -> Option<T> {
        self.0.write().unwrap_or_else(PoisonError::into_inner).remove(&id)
    }
}
