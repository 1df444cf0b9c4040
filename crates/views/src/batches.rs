//! Tells which spans are about the same batch.

use feedscope_profile::{ProcessId, Profile, Span, SpanKind, Table};

/// One batch of one trainer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct BatchKey {
    pub trainer: ProcessId,
    pub loader: u32,
    pub epoch: u32,
    pub number: u64,
}

/// For each process, the one that takes the batches it makes.
pub(crate) struct Trainers(Table<ProcessId, ProcessId>);

impl Trainers {
    /// A trainer is the nearest ancestor that took a batch, or else the first in the same recording.
    pub fn new(profile: &Profile) -> Self {
        let mut takes = profile.processes.map(|_| false);
        for span in
            profile.spans.iter().filter(|span| matches!(span.kind, SpanKind::Wait | SpanKind::Consume))
        {
            takes[profile.threads[span.thread].process] = true;
        }
        let mut firsts = profile.runs.map(|_| None);
        for (id, process) in profile.processes.iter().filter(|(id, _)| takes[*id]) {
            firsts[process.run].get_or_insert(id);
        }
        let trainers = profile.processes.iter().map(|(id, process)| {
            let mut line = std::iter::successors(Some(id), |&id| profile.processes[id].parent);
            line.find(|&id| takes[id]).or(firsts[process.run]).unwrap_or(id)
        });
        Self(trainers.collect())
    }

    pub fn knows(&self, process: ProcessId) -> bool {
        self.0.get(process).is_some()
    }

    pub fn key(&self, profile: &Profile, span: &Span) -> Option<BatchKey> {
        let batch = span.batch.as_ref()?;
        let trainer = *self.0.get(profile.threads[span.thread].process)?;
        Some(BatchKey { trainer, loader: batch.loader, epoch: batch.epoch, number: batch.number })
    }
}
