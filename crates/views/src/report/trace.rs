//! The part of a report that traced spans give.

use feedscope_analysis::{BatchRecord, Spread, Step, span_statistics};
use serde::Serialize;

use crate::Scope;

/// Statistics of calls and batches. Times are in seconds unless their key says otherwise.
#[derive(Debug, Serialize)]
pub(crate) struct Trace {
    pub steps: Vec<Step>,
    pub batch_time: Option<Spread>,
    pub waits: Option<Spread>,
    pub delays: Option<Spread>,
    pub out_of_order: usize,
    /// The ten that took longest to make, with their dataset indices.
    pub slowest_batches: Vec<BatchRecord>,
    /// Every batch. Their indices, which would dwarf the report, are in the Perfetto export.
    pub batches: Vec<BatchRecord>,
}

impl Trace {
    /// Nothing if no call or batch is selected. Spans have no stacks, so a test of stacks selects none.
    pub fn new(scope: &Scope) -> Option<Self> {
        let all = span_statistics(scope.profile, &|span| !scope.tests_code() && scope.keeps_span(span));
        (!all.steps.is_empty() || !all.batches.is_empty()).then(|| Self {
            slowest_batches: all.slowest(10).into_iter().cloned().collect(),
            batches: all
                .batches
                .into_iter()
                .map(|batch| BatchRecord { indices: Vec::new(), ..batch })
                .collect(),
            steps: all.steps,
            batch_time: all.batch_time,
            waits: all.waits,
            delays: all.delays,
            out_of_order: all.out_of_order,
        })
    }

    pub fn calls(&self, name: &str) -> Option<u64> {
        self.steps.iter().find(|step| step.name == name).map(|step| step.durations.calls as u64)
    }
}
