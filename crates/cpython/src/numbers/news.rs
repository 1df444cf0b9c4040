//! What the watcher tells of the objects that it watches.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::{Class, Shared};

/// Something learnt about a watched object.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct News {
    /// The time that the caller gave.
    pub time: u64,
    /// The thread that uses the object, in the job's own pid namespace.
    pub tid: u32,
    /// The object's address. It stands for the object that was last [found](Change::Found) there.
    pub object: u64,
    /// Whether its rule calls it nested, so that using it is no sign of a trainer.
    pub is_nested: bool,
    /// What is new.
    pub change: Change,
}

/// What is new about a watched object.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Change {
    /// The object itself.
    Found {
        /// Its class.
        class: Arc<Shared<Class>>,
        /// The ordinal of its identity in this process.
        instance: u16,
        /// The names that the rule asks for.
        texts: BTreeMap<String, String>,
    },
    /// Another thread uses it now.
    Moved,
    /// A number has a new value.
    Number(String, i64),
}
