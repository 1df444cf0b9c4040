//! Pairs the starts and ends of operators into spans.

use feedscope_profile::{FrameId, Span, SpanKind, StackId, ThreadId, Unit};
use rustc_hash::FxHashMap;

use crate::draft::{Draft, check_depth};
use crate::error::Result;

struct Open {
    frame: FrameId,
    stack: StackId,
    start: u64,
    /// The time of the operators that it has called.
    inner: u64,
}

#[derive(Default)]
pub(super) struct Operators {
    open: FxHashMap<ThreadId, Vec<Open>>,
    unpaired: usize,
}

impl Operators {
    /// The operators that `thread` is in.
    pub fn running(&self, thread: ThreadId) -> Option<StackId> {
        Some(self.open.get(&thread)?.last()?.stack)
    }

    pub fn enter(&mut self, thread: ThreadId, start: u64, frame: FrameId, draft: &mut Draft) -> Result<()> {
        let stack = draft.builder.push(self.running(thread), frame);
        let open = self.open.entry(thread).or_default();
        open.push(Open { frame, stack, start, inner: 0 });
        check_depth(open.len())
    }

    /// Adds the operator's span, and a sample of the time that it spent outside other operators.
    pub fn leave(&mut self, thread: ThreadId, end: u64, frame: FrameId, draft: &mut Draft) -> Result<()> {
        let open = self.open.entry(thread).or_default();
        let Some(at) = open.iter().rposition(|operator| operator.frame == frame) else {
            self.unpaired += 1;
            return Ok(());
        };
        let Open { stack, start, .. } = open[at];
        self.unpaired += open.len() - at - 1;
        let inner: u64 = open.drain(at..).map(|operator| operator.inner).sum();
        let duration = end - start;
        if let Some(caller) = open.last_mut() {
            caller.inner += duration;
        }
        let name = draft.builder.profile.function_of(frame).name.clone();
        let name = draft.builder.name(&name);
        draft.builder.profile.spans.push(Span {
            start,
            duration,
            thread,
            kind: SpanKind::Operator,
            name,
            batch: None,
            extra: 0,
        });
        let event = draft.event("time", Unit::Nanoseconds);
        draft.add(event, thread, start, stack, duration - inner)
    }

    pub fn finish(self, draft: &mut Draft) {
        let unpaired = self.unpaired + self.open.values().map(Vec::len).sum::<usize>();
        if unpaired > 0 {
            draft.warn(format!("Operators that have only a start or only an end are left out: {unpaired}."));
        }
    }
}
