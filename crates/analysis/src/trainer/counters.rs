//! What loaders say of themselves: their settings and their counts of batches, read or traced.

use std::collections::BTreeMap;

use feedscope_profile::keys::{number, text};
use feedscope_profile::{Profile, SpanKind, ThreadId};
use serde::Serialize;

/// A loader's real settings, under the names that its constructor gives them. What was not read is `None`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[allow(missing_docs, reason = "the names are DataLoader's")]
pub struct Settings {
    pub num_workers: Option<i64>,
    pub batch_size: Option<i64>,
    pub prefetch_factor: Option<i64>,
    pub pin_memory: Option<bool>,
    pub persistent_workers: Option<bool>,
    /// `None` also where the job's PyTorch is too old to have it.
    pub in_order: Option<bool>,
    pub dataset: Option<String>,
    pub sampler: Option<String>,
}

/// One iterator of a loader.
#[derive(Debug, Clone, Default)]
pub(crate) struct Watched {
    /// The thread that used it.
    pub thread: ThreadId,
    /// Its loader's number in its process.
    pub instance: u16,
    pub settings: Option<Settings>,
    /// When its count of batches was seen to change, and to what. It falls back at a new epoch.
    pub counts: Vec<(u64, i64)>,
    /// Likewise, the batches that workers have been asked for and that are still to come.
    pub outstanding: Vec<(u64, i64)>,
    pub active_workers: Vec<(u64, i64)>,
    pub worker_pids: Vec<u32>,
}

/// Every iterator whose count was read, in the order in which they were found, or else those that were traced.
/// After them come those that have only a batch size.
pub(crate) fn watched(profile: &Profile) -> Vec<Watched> {
    let mut all = profile.objects.map(|object| Watched {
        thread: object.thread,
        instance: object.instance,
        settings: Some(Settings {
            dataset: object.texts.get(text::DATASET).cloned(),
            sampler: object.texts.get(text::SAMPLER).cloned(),
            ..Settings::default()
        }),
        ..Watched::default()
    });
    for reading in &profile.readings {
        let (it, value) = (&mut all[reading.object], reading.value);
        let settings = it.settings.get_or_insert_default();
        match profile.names[reading.name].as_str() {
            number::BATCHES => it.counts.push((reading.time, value)),
            number::OUTSTANDING => it.outstanding.push((reading.time, value)),
            number::ACTIVE_WORKERS => it.active_workers.push((reading.time, value)),
            number::WORKER_PID => it.worker_pids.extend(u32::try_from(value)),
            number::WORKERS => settings.num_workers = Some(value),
            number::BATCH_SIZE => settings.batch_size = Some(value),
            number::PREFETCH => settings.prefetch_factor = Some(value),
            number::PIN_MEMORY => settings.pin_memory = Some(value != 0),
            number::PERSISTENT => settings.persistent_workers = Some(value != 0),
            number::IN_ORDER => settings.in_order = Some(value != 0),
            _ => {}
        }
    }
    let (mut counted, uncounted): (Vec<_>, Vec<_>) =
        all.values().cloned().partition(|it| !it.counts.is_empty());
    counted.iter_mut().for_each(|it| it.counts.sort_by_key(|(time, _)| *time));
    counted.iter_mut().for_each(super::unread::add_unread_epochs);
    counted.sort_by_key(|it| it.counts[0].0);
    if counted.is_empty() {
        counted = traced(profile);
    }
    counted.extend(uncounted.into_iter().filter(|it| it.batch_size().is_some()));
    counted
}

impl Watched {
    /// Its counts, cut wherever they fall back: one slice for each pass over the loader.
    pub(super) fn passes(&self) -> impl Iterator<Item = &[(u64, i64)]> {
        self.counts.chunk_by(|before, after| after.1 >= before.1)
    }

    fn batch_size(&self) -> Option<i64> {
        self.settings.as_ref()?.batch_size
    }
}

/// The settings of `iterators`, if they agree on the batch size.
pub(super) fn agreed<'a>(mut iterators: impl Iterator<Item = &'a Watched>) -> Option<Settings> {
    let first = iterators.next()?;
    first.settings.clone().filter(|_| iterators.all(|it| it.batch_size() == first.batch_size()))
}

fn traced(profile: &Profile) -> Vec<Watched> {
    let mut passes = BTreeMap::<_, Vec<(u64, u64, u32)>>::new();
    for span in profile.spans.iter().filter(|span| span.kind == SpanKind::Wait) {
        let (loader, epoch) = span.batch.as_ref().map_or((0, 0), |batch| (batch.loader, batch.epoch));
        passes.entry((span.thread, loader, epoch)).or_default().push((
            span.start,
            span.start.saturating_add(span.duration),
            span.extra,
        ));
    }
    let pass = |((thread, loader, _), mut waits): ((ThreadId, u32, u32), Vec<_>)| {
        waits.sort_unstable_by_key(|&(_, end, _): &(u64, u64, u32)| end);
        let ends = waits.iter().scan(1, |next, &(_, end, extra)| {
            Some((end, std::mem::replace(next, *next + 1 + i64::from(extra))))
        });
        let counts = [(waits[0].0, 0)].into_iter().chain(ends).collect();
        Watched { thread, instance: loader as u16, counts, ..Watched::default() }
    };
    let mut all: Vec<_> = passes.into_iter().map(pass).collect();
    all.sort_by_key(|it| it.counts[0].0);
    all
}
