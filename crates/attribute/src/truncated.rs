//! Mends the rows of samples whose native walk broke off.
//!
//! Most rows come from Python frames, which survive. One that a native frame starts, as `cv2.imread`
//! starts `Loader`, is lost with that frame. Whole stacks from the same Python line show what it was.

use feedscope_profile::{EventKind, FrameId, FrameKind, Profile, Sample, StackId, WalkEnd};
use rustc_hash::FxHashMap;

use crate::thresholds::AGREEING;
use crate::{Attribution, Basis, RowId};

/// The whole stacks that go on into native code from one Python line.
#[derive(Default)]
struct Line {
    samples: u64,
    /// The first row that a native frame started, the node of that frame, and its samples.
    started: Option<(RowId, StackId, u64)>,
}

fn innermost_python(profile: &Profile, stack: StackId) -> Option<StackId> {
    profile.nodes(stack).find(|&id| profile.function_of(profile.stacks[id].frame).kind == FrameKind::Python)
}

pub(crate) fn mend(profile: &Profile, attribution: &mut Attribution) {
    let line_of = |attribution: &Attribution, sample: &Sample| attribution.contexts[sample.stack].python;
    let broken = profile.samples.iter().filter(|sample| sample.end == WalkEnd::Truncated);
    let mut lines: FxHashMap<FrameId, Line> =
        broken.filter_map(|sample| Some((line_of(attribution, sample)?, Line::default()))).collect();
    if lines.is_empty() {
        return;
    }
    for sample in &profile.samples {
        let context = &attribution.contexts[sample.stack];
        let counts = sample.end == WalkEnd::Root && profile.events[sample.event].kind == EventKind::Cpu;
        let Some(line) = context.python.filter(|_| counts).and_then(|frame| lines.get_mut(&frame)) else {
            continue;
        };
        if attribution.tags[profile.stacks[sample.stack].frame].plumbing {
            continue;
        }
        line.samples += 1;
        match &mut line.started {
            Some((row, _, samples)) => *samples += u64::from(*row == context.row),
            None if context.native_row => {
                let entry = profile
                    .nodes(sample.stack)
                    .find(|&id| attribution.contexts[id].depth <= context.entry.saturating_add(1));
                line.started = entry.map(|entry| (context.row, entry, 1));
            }
            None => {}
        }
    }
    for (index, sample) in
        profile.samples.iter().enumerate().filter(|(_, sample)| sample.end == WalkEnd::Truncated)
    {
        let Some(line) = line_of(attribution, sample).and_then(|frame| lines.get(&frame)) else { continue };
        if let Some((row, entry, samples)) = line.started
            && 10 * samples >= AGREEING * line.samples
            && row != attribution.labels[index].row
            && let Some(python) = innermost_python(profile, sample.stack)
        {
            attribution.borrow(index, entry, attribution.contexts[python].depth, Basis::Inferred);
        }
    }
}
