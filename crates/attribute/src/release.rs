//! Counts dropping the old batch as part of getting the next.
//!
//! `for batch in loader` unmaps the old batch just after `__next__` has returned. That can take a tenth of
//! a trainer's time, and the trainer's own clock counts it as waiting.

use feedscope_profile::{EventKind, FrameKind, Profile, Wait};

use crate::{Attribution, Phase, TimeKind, names};

pub(crate) fn mark(profile: &Profile, attribution: &mut Attribution) {
    let places = &attribution.places;
    let mut asks = profile.frames.map(|_| false);
    for (id, node) in profile.stacks.iter() {
        let before = node.parent.filter(|&parent| places[parent].phase == Phase::None);
        let Some(before) = before.filter(|_| places[id].phase == Phase::Batch) else { continue };
        // Progress bars and the like stand between the loop and the loader.
        for frame in
            profile.walk(before).filter(|&frame| profile.function_of(frame).kind == FrameKind::Python)
        {
            asks[frame] = true;
            if !matches!(names::bare(profile.function_of(frame)), "__iter__" | "__next__") {
                break;
            }
        }
    }
    for (sample, label) in profile.samples.iter().zip(&mut attribution.labels) {
        if label.phase == Phase::None
            && matches!(label.kind, TimeKind::Allocation | TimeKind::Kernel)
            && matches!(profile.events[sample.event].kind, EventKind::Cpu | EventKind::Wait(Wait::Core))
            && places[sample.stack].python.is_some_and(|frame| asks[frame])
        {
            label.phase = Phase::Batch;
        }
    }
}
