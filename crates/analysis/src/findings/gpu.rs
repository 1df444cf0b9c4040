//! Findings about a GPU that idles for another reason than data.

use feedscope_attribute::{GpuCall, RowId};

use super::{Examination, Finding, Topic};
use crate::gpu::{Idle, call_of};
use crate::model::Change;
use crate::ratio;
use crate::thresholds::{HALF, LAUNCHING, NOTABLE};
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
}

impl GpuTopic {
    pub(super) fn id(self) -> &'static str {
        match self {
            Self::LaunchBound => "launch-bound",
            Self::PageableCopies => "pageable-copies",
            Self::BlockingCopies => "blocking-copies",
            Self::SyncEveryStep => "sync-every-step",
        }
    }
}

type Test<'a> = &'a dyn Fn(&Entry) -> bool;

impl Examination<'_> {
    pub(super) fn on_the_gpu(&self) -> Vec<Finding> {
        let Some(idle) = self.loader.gpu.filter(|gpu| 1.0 - gpu.busy >= NOTABLE) else { return Vec::new() };
        [self.copies(idle), self.syncs(idle), self.launches(idle)].into_iter().flatten().collect()
    }

    fn share_of(&self, test: Test) -> f64 {
        ratio(self.loader.usage.total(test), self.loader.times.run_seconds)
    }

    fn is_in(&self, entry: &Entry, calls: &[GpuCall]) -> bool {
        call_of(self.attribution, entry).is_some_and(|call| calls.contains(&call))
    }

    /// A finding about the entries that pass `test`. Its cure saves the share `cured` of the trainer's time,
    /// and no cure more than `most`.
    fn idling(&self, topic: GpuTopic, test: Test, cured: f64, most: f64) -> Option<Finding> {
        let share = Some(self.share_of(test)).filter(|share| *share > 0.0)?;
        let saving = |saved: f64| {
            let cut = |entry: &Entry| if test(entry) { (saved / share).min(1.0) } else { 0.0 };
            self.finding(Topic::Gpu(topic), share, &Change { cut: Some(&cut), ..self.change() })
        };
        Some(Finding { max_gain: saving(most).max_gain, site: self.site(test), ..saving(cured) })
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
        self.idling(topic, &test, cured * idle.for_copies, idle.for_copies)
    }

    /// Without the wait the trainer's work overlaps the GPU's, and the slower of the two sets the pace. A
    /// copy still stands between two steps' kernels.
    fn syncs(&self, idle: Idle) -> Option<Finding> {
        let overlap = (1.0 - idle.busy - idle.for_copies).max(0.0);
        self.idling(GpuTopic::SyncEveryStep, &|entry| self.is_in(entry, &[GpuCall::Wait]), overlap, overlap)
    }

    fn launches(&self, idle: Idle) -> Option<Finding> {
        let drives = |entry: &Entry| match call_of(self.attribution, entry) {
            Some(call) => matches!(call, GpuCall::Launch | GpuCall::Other),
            None => entry.slot == Slot::Step && entry.row == RowId::MODEL,
        };
        let in_model = self.share_of(&drives);
        let elsewhere = self.share_of(&|entry| {
            entry.slot == Slot::Step && !drives(entry) && call_of(self.attribution, entry).is_none()
        });
        // What nothing else can explain. Where the trainer waits for the GPU as long, it can keep ahead of it.
        let left = 1.0 - idle.busy - idle.for_data - idle.for_copies - elsewhere;
        let waiting = self.share_of(&|entry| self.is_in(entry, &[GpuCall::Wait, GpuCall::Collective]));
        let launching = self.diagnosis.trainers.first()?.gpu.as_ref()?.split.launching;
        (left >= NOTABLE.max(waiting) && launching >= LAUNCHING * in_model).then_some(())?;
        self.idling(GpuTopic::LaunchBound, &drives, left.min(HALF * in_model), left)
    }
}
