//! Findings about a GPU that idles for another reason than data.

use std::collections::BTreeSet;

use feedscope_attribute::{Chore, GpuCall, Row, RowId, TimeKind};

use super::{Examination, Finding, Topic};
use crate::gpu::{Idle, call_of};
use crate::model::Change;
use crate::ratio;
use crate::thresholds::{HALF, LAUNCHING, MOST, NOTABLE};
use crate::timeline::Activity;
use crate::usage::{Entry, Slot};

/// What keeps a GPU idle in the trainer's own step.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum GpuTopic {
    /// Kernels end sooner than the trainer can launch the next.
    LaunchBound,
    /// Copies go through the driver's staging buffer.
    PageableCopies,
    /// The trainer waits for copies of pinned memory.
    BlockingCopies,
    /// The trainer waits for results, and the queue runs empty.
    SyncEveryStep,
    /// The trainer gives memory back, which waits likewise.
    FreesMemory,
}

impl GpuTopic {
    pub(super) fn id(self) -> &'static str {
        match self {
            Self::LaunchBound => "launch-bound",
            Self::PageableCopies => "pageable-copies",
            Self::BlockingCopies => "blocking-copies",
            Self::SyncEveryStep => "sync-every-step",
            Self::FreesMemory => "frees-gpu-memory",
        }
    }
}

type Test<'a> = &'a dyn Fn(&Entry) -> bool;

impl Examination<'_> {
    pub(super) fn on_the_gpu(&self) -> Vec<Finding> {
        let Some(idle) = self.loader.gpu.filter(|gpu| 1.0 - gpu.busy >= NOTABLE) else { return Vec::new() };
        let waits = [(GpuTopic::SyncEveryStep, GpuCall::Wait), (GpuTopic::FreesMemory, GpuCall::Free)];
        let [syncs, frees] = waits.map(|(topic, call)| self.waits(topic, call, idle));
        [self.copies(idle), syncs, frees, self.launches(idle)].into_iter().flatten().collect()
    }

    fn share_of(&self, test: Test) -> f64 {
        ratio(self.loader.usage.total(test), self.loader.times.run_seconds)
    }

    fn is_in(&self, entry: &Entry, calls: &[GpuCall]) -> bool {
        // A checkpoint has to copy and wait.
        let saves = entry
            .python_stack()
            .is_some_and(|stack| self.attribution.chore(stack) == Some(Chore::Checkpoint));
        !saves && call_of(self.attribution, entry).is_some_and(|call| calls.contains(&call))
    }

    /// A finding about the entries that pass `test`. Its cure saves the share `cured` of the trainer's time,
    /// and no cure more than `most`. It also rids the trainer of the entries that pass `is_relieved`.
    fn idling(
        &self,
        topic: GpuTopic,
        test: Test,
        is_relieved: Test,
        cured: f64,
        most: f64,
    ) -> Option<Finding> {
        let share = Some(self.share_of(test)).filter(|share| *share > 0.0)?;
        let saving = |saved: f64| {
            let cut = |entry: &Entry| match test(entry) {
                true => (saved / share).min(1.0),
                false => f64::from(u8::from(is_relieved(entry))),
            };
            self.finding(Topic::Gpu(topic), share, &Change { cut: Some(&cut), ..self.change() })
        };
        Some(Finding {
            max_gain: saving(most).max_gain,
            site: self.site(test),
            python: self.python_function(test),
            ..saving(cured)
        })
    }

    /// What the trainer is rid of, beside its `copies`, once its loader pins. A thread then receives the batches in its
    /// place, and takes the page faults on their shared memory. Without privileges those show only as kernel time on
    /// the copy's line.
    fn relief_by_pinning(&self, copies: Test) -> impl Fn(&Entry) -> bool {
        let line = |entry: &Entry| self.attribution.python_frame(entry.python_stack()?);
        let lines: BTreeSet<_> = self.loader.usage.select(copies).map(|(entry, _)| line(entry)).collect();
        move |entry| match entry.slot {
            Slot::Serial => self.row_name(entry) != Row::SAMPLER,
            Slot::Step => {
                matches!(entry.kind, TimeKind::Kernel | TimeKind::PageFault) && lines.contains(&line(entry))
            }
            _ => false,
        }
    }

    fn copies(&self, idle: Idle) -> Option<Finding> {
        let [staged, blocked] = [GpuCall::Copy, GpuCall::BlockingCopy]
            .map(|call| self.share_of(&|entry| self.is_in(entry, &[call])));
        let (topic, cured) = if staged >= blocked {
            (GpuTopic::PageableCopies, HALF)
        } else {
            (GpuTopic::BlockingCopies, 1.0)
        };
        let test = |entry: &Entry| self.is_in(entry, &[GpuCall::Copy, GpuCall::BlockingCopy]);
        // A second stream is for the loop's own copy. Keras makes its copies in its loader and in its loss.
        let is_librarys =
            |stack| self.attribution.is_in_framework(stack) || self.attribution.loader_kind(stack).is_some();
        let elsewhere = self.share_of(&|entry| test(entry) && entry.python_stack().is_some_and(is_librarys));
        if topic == GpuTopic::BlockingCopies && elsewhere > MOST * (staged + blocked) {
            return None;
        }
        let begins_to_pin = topic == GpuTopic::PageableCopies
            && self.loader.times.workers > 0
            && self.loader.settings.as_ref().is_some_and(|settings| settings.pin_memory == Some(false));
        let relief = begins_to_pin.then(|| self.relief_by_pinning(&test));
        let is_relieved = |entry: &Entry| relief.as_ref().is_some_and(|relief| relief(entry));
        self.idling(topic, &test, &is_relieved, cured * idle.for_copies, idle.for_copies)
    }

    /// Without the wait the trainer's work overlaps the GPU's, and the slower of the two sets the pace. A
    /// copy or a checkpoint still stands between two steps' kernels.
    fn waits(&self, topic: GpuTopic, call: GpuCall, idle: Idle) -> Option<Finding> {
        let overlap = (1.0 - idle.busy - idle.for_copies - idle.in_checkpoints).max(0.0);
        self.idling(topic, &|entry| self.is_in(entry, &[call]), &|_| false, overlap, overlap)
    }

    fn launches(&self, idle: Idle) -> Option<Finding> {
        let drives = |entry: &Entry| match call_of(self.attribution, entry) {
            Some(GpuCall::Other) | None => entry.slot == Slot::Step && entry.row == RowId::MODEL,
            Some(call) => call == GpuCall::Launch,
        };
        let in_model = self.share_of(&drives);
        let runs = |entry: &Entry| drives(entry) && entry.activity == Activity::Running;
        let unseen = self.share_of(&|entry| runs(entry) && entry.kind == TimeKind::Unknown);
        let is_bound = if unseen > MOST * self.share_of(&runs) {
            // Without native frames, launches and waits look like the rest of the model. The GPU's figures must tell.
            idle.busy >= LAUNCHING * in_model && idle.in_model >= MOST * in_model
        } else {
            // Where the trainer waits for the GPU as long, it can keep ahead of it.
            let calls = [GpuCall::Wait, GpuCall::Free, GpuCall::Collective];
            let launching = self.diagnosis.trainers.first()?.gpu.as_ref()?.split.launching;
            launching >= LAUNCHING * in_model
                && idle.in_model >= self.share_of(&|entry| self.is_in(entry, &calls))
        };
        (is_bound && idle.in_model >= NOTABLE).then_some(())?;
        self.idling(
            GpuTopic::LaunchBound,
            &drives,
            &|_| false,
            idle.in_model.min(HALF * in_model),
            idle.in_model,
        )
    }
}
