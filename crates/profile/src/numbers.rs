//! Numbers read from the job's own objects, such as a loader's count of batches.

use std::collections::BTreeMap;

use crate::{ClassId, NameId, ObjectId, ThreadId};

/// An object of the job that a rule asks to watch. One that reuses a dead one's address is a new entry.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Object {
    /// The thread that used it.
    pub thread: ThreadId,
    /// Its class.
    pub class: ClassId,
    /// What it belongs to, counted from zero in its process: all iterators of one loader have the same.
    pub instance: u16,
    /// When it was first seen, which may be well after it was made.
    pub found: u64,
    /// The names of classes that the rule asks for, by [`keys::text`](crate::keys::text).
    pub texts: BTreeMap<String, String>,
}

/// A number of an [`Object`], when it was first seen to have this value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Reading {
    /// When.
    pub time: u64,
    /// Whose.
    pub object: ObjectId,
    /// Which number, by [`keys::number`](crate::keys::number) or a user's rule.
    pub name: NameId,
    /// Its value.
    pub value: i64,
}
