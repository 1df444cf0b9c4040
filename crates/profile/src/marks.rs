//! What the probe reports from inside the job: when batches were asked for and came, and when optimizers stepped.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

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
    /// Those in which the GPU is known to have had queued work.
    pub gpu_busy: u64,
    /// Those in which it is known to have had none. Both are zero for a call in which that was not measured.
    pub gpu_idle: u64,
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

/// Sums the calls that begin in the same `period` of so many nanoseconds. Counts and times stay exact.
///
/// These stay apart: a call that lasts a quarter of the period, the first of an epoch, and those on either side of
/// lost marks. Sums of different kinds or sources overlap on their thread.
pub fn sum_marks(marks: &mut Vec<Mark>, period: u64) {
    let period = period.max(1);
    let stays_apart = |mark: &Mark| mark.calls == 1 && (mark.number == 0 || mark.inside >= period / 4);
    let (mut kept, mut last) = (0, FxHashMap::default());
    for at in 0..marks.len() {
        let mark = marks[at];
        let key = (mark.thread, mark.source, mark.kind);
        let goes_on = |sum: &&mut Mark| {
            (sum.epoch, sum.number.checked_add(sum.calls.into())) == (mark.epoch, Some(mark.number))
                && sum.start / period == mark.start / period
                && sum.end <= mark.start
                && (sum.items == 0) == (mark.items == 0)
                && sum.calls.checked_add(mark.calls).is_some()
                && !(stays_apart(sum) || stays_apart(&mark))
        };
        match last.get(&key).map(|&sum: &usize| &mut marks[sum]).filter(goes_on) {
            Some(sum) => {
                (sum.end, sum.calls) = (mark.end, sum.calls + mark.calls);
                sum.inside = sum.inside.saturating_add(mark.inside);
                sum.gpu_busy = sum.gpu_busy.saturating_add(mark.gpu_busy);
                sum.gpu_idle = sum.gpu_idle.saturating_add(mark.gpu_idle);
                sum.items = sum.items.saturating_add(mark.items);
            }
            None => {
                last.insert(key, kept);
                marks[kept] = mark;
                kept += 1;
            }
        }
    }
    marks.truncate(kept);
}
