//! Tells whether a costly transform runs before the crop or resize that would have made it cheap.

use feedscope_attribute::Traits;
use feedscope_profile::{FrameKind, StackId};

use super::Examination;
use super::measure::Test;
use crate::heaviest;
use crate::usage::{Entry, Slot};

impl Examination<'_> {
    /// Whether `one` runs before `other`: earlier in the same container, or on an earlier line of the same function.
    pub(super) fn precedes(&self, one: StackId, other: StackId) -> bool {
        let profile = self.profile;
        let python = |stack: StackId| {
            let frames = profile.frames_of(stack).into_iter().map(|id| profile.frames[id]);
            frames.filter(|frame| profile.functions[frame.function].kind == FrameKind::Python)
        };
        let mut pairs = python(one).zip(python(other));
        let parting =
            pairs.find(|(a, b)| (a.function, a.line, a.position) != (b.function, b.line, b.position));
        parting.is_some_and(|(a, b)| match (a.position, b.position) {
            (Some(a), Some(b)) if a != b => b > a,
            _ => a.function == b.function && self.attribution.is_users(a.function) && b.line > a.line,
        })
    }

    /// The transform that shrinks the data after the one that passes `test`.
    pub(super) fn later_shrink(&self, test: Test) -> Option<String> {
        let (profile, usage) = (self.profile, &self.loader.usage);
        let (costly, _) =
            heaviest(usage.select(test).filter_map(|(entry, time)| Some((entry.python_stack()?, time))))?;
        let shrinker = |stack: StackId| {
            profile
                .frames_of(stack)
                .into_iter()
                .find(|&frame| self.attribution.frame_is(frame, Traits::SHRINKS))
        };
        if shrinker(costly).is_some() {
            return None;
        }
        let follows = |(entry, time): (&Entry, f64)| {
            let stack = entry.python_stack()?;
            let shrink = shrinker(stack).filter(|_| self.precedes(costly, stack))?;
            let class = profile.frames[shrink]
                .receiver
                .map(|class| &profile.classes[class].name)
                .filter(|name| *name == self.row_name(entry));
            Some((class.unwrap_or(&profile.function_of(shrink).name).clone(), time))
        };
        heaviest(usage.select(|entry| entry.slot == Slot::Make).filter_map(follows)).map(|(name, _)| name)
    }
}
