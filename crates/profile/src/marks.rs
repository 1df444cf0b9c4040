//! What the probe reports from inside the job: when batches were asked for and came, and when optimizers stepped.

use std::collections::BTreeMap;

use crate::{MarkedId, ProcessId, ThreadId};

/// A loader or an optimizer of the job. All iterators of one loader have the same entry.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Marked {
    /// The process that uses it.
    pub process: ProcessId,
    /// What the rule that hooked it calls its kind, such as `DataLoader` or `tf.data`.
    pub kind: String,
    /// Its settings, by [`keys::number`](crate::keys::number).
    pub numbers: BTreeMap<String, i64>,
    /// The names of its parts, by [`keys::text`](crate::keys::text).
    pub texts: BTreeMap<String, String>,
}

/// Which call a [`Mark`] timed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum MarkKind {
    /// A loader was asked for an iterator, which may start its workers.
    EpochStart,
    /// A loader was asked for a batch, and gave one.
    #[default]
    Batch,
    /// A loader was asked for a batch and had none left, which may stop its workers.
    EpochEnd,
    /// A loader was asked for a batch and raised an error, or the process ended first.
    Failure,
    /// An optimizer stepped, or a framework that hides its optimizer ended a training step.
    Optimizer,
    /// A backward pass ended.
    Backward,
}

/// One call, or several in a row of the same kind, source and epoch that were summed to save room.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Mark {
    /// When the first call began.
    pub start: u64,
    /// When the last call returned.
    pub end: u64,
    /// The nanoseconds spent inside the calls: `end - start` unless several were summed.
    pub inside: u64,
    /// Who called.
    pub thread: ThreadId,
    /// The loader or optimizer.
    pub source: MarkedId,
    /// Which call.
    pub kind: MarkKind,
    /// Which pass over the loader, counted from zero. Zero for an optimizer.
    pub epoch: u32,
    /// How many calls of this kind came before it in the epoch. A jump shows that marks were lost.
    pub number: u64,
    /// How many calls it stands for.
    pub calls: u32,
    /// The items in its batches, or zero where that is not known.
    pub items: u64,
}
