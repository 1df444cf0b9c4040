//! What a loader's batches hold, and how much is read to make them.

use std::collections::{BTreeMap, BTreeSet};

use feedscope_profile::Marked;
use feedscope_profile::keys::{gauge, number, text};
use serde::Serialize;

use crate::usage::Booking;
use crate::workers::Part;
use crate::{Times, length, ratio};

/// What the probe saw in a loader's batches. Sizes are means for one batch.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Contents {
    /// The size of its arrays, numbers and texts.
    pub bytes: u64,
    /// The same with all the memory of which its tensors are views. That is what a worker sends.
    pub storage_bytes: u64,
    /// How much the processes that make batches read from files and pipes.
    pub read_bytes: Option<u64>,
    /// How many arrays it has.
    pub arrays: u64,
    /// The largest arrays of the first batch, as in `uint8[4,3,64,64]*8 int64[8]`.
    pub layout: String,
    /// How many items of the first epoch were followed, if all of them came again unchanged.
    pub repeated_items: Option<u64>,
}

impl Contents {
    pub(crate) fn of(marked: &Marked) -> Option<Self> {
        let count = |key| u64::try_from(*marked.numbers.get(key)?).ok();
        Some(Self {
            bytes: count(number::BATCH_BYTES).filter(|bytes| *bytes > 0)?,
            storage_bytes: count(number::STORAGE_BYTES)?,
            read_bytes: None,
            arrays: count(number::BATCH_ARRAYS)?,
            layout: marked.texts.get(text::BATCH_LAYOUT)?.clone(),
            repeated_items: count(number::REPEATED_ITEMS).filter(|items| *items > 0),
        })
    }

    /// Whether its largest array could be pictures in colour, as 32-bit floats.
    pub fn has_float_pictures(&self) -> bool {
        let shape = self.layout.strip_prefix("float32[").and_then(|rest| rest.split(']').next());
        let shape: Vec<_> = shape.unwrap_or_default().split(',').collect();
        matches!(shape[..], [.., "3", _, _] | [_, .., _, "3"])
    }
}

/// The bytes that the loader's workers, or else the trainer, read for each batch.
pub(crate) fn read_bytes(booking: &Booking, times: &Times) -> Option<u64> {
    let (profile, timeline) = (booking.subject.profile, booking.timeline);
    let workers = booking.workers.parts.iter().filter(|(_, part)| **part == Part::Worker);
    let mut makers: BTreeSet<_> = workers.map(|(thread, _)| profile.threads[*thread].process).collect();
    if makers.is_empty() {
        makers.insert(profile.threads[timeline.thread].process);
    }
    // Only within an epoch do they make batches, rather than import modules or save checkpoints.
    let epochs = &timeline.loaders[booking.loader].epochs;
    // Linux adds what a program has read, such as its own libraries, to the count of the parent that collects it.
    let ends: BTreeSet<_> =
        profile.processes.values().filter_map(|child| child.parent.zip(child.end)).collect();
    let (mut last, mut spells) = (BTreeMap::new(), Vec::new());
    for reading in &profile.gauges {
        if makers.contains(&reading.process)
            && timeline.run.contains(&reading.time)
            && profile.names[reading.name] == gauge::READ
            && let Some((since, before)) = last.insert(reading.process, (reading.time, reading.value))
            && let Some(epoch) = epochs.get(epochs.partition_point(|epoch| epoch.steady.end < reading.time))
            && epoch.steady.start <= since
            && ends
                .range((reading.process, since.min(reading.time))..(reading.process, reading.time))
                .next()
                .is_none()
        {
            spells.push((reading.value.saturating_sub(before) as f64, length(&(since..reading.time))));
        }
    }
    let rate = |spells: &[(f64, f64)]| {
        ratio(spells.iter().map(|(bytes, _)| bytes).sum(), spells.iter().map(|(_, seconds)| seconds).sum())
    };
    // What is read only once, as by a worker that starts late, is in one half.
    let (early, late) = spells.split_at(spells.len() / 2);
    let processes = booking.workers.main.as_ref().map_or(1, |stage| stage.processes.max(1));
    let batches = ratio(times.batches_per_second? * times.run_seconds, times.steady_seconds);
    (!early.is_empty() && batches > 0.0)
        .then(|| (rate(early).min(rate(late)) * processes as f64 / batches) as u64)
}
