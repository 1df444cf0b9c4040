//! Tells whether a costly step runs before the crop or resize that would have made it cheap.

use feedscope_profile::{FrameKind, StackId};

use super::Examination;
use super::measure::Test;
use crate::heaviest;
use crate::usage::{Entry, Slot};

impl Examination<'_> {
    /// The step that shrinks the data after the step that passes `test`: later in the same container, or on
    /// a later line of the same function.
    pub(super) fn later_shrink(&self, test: Test) -> Option<String> {
        let (profile, usage) = (self.profile, &self.loader.usage);
        let (costly, _) =
            heaviest(usage.select(test).filter_map(|(entry, time)| Some((entry.python_stack()?, time))))?;
        let python = |stack: StackId| {
            let frames = profile.frames_of(stack).into_iter().map(|id| profile.frames[id]);
            frames
                .filter(|frame| profile.functions[frame.function].kind == FrameKind::Python)
                .collect::<Vec<_>>()
        };
        let shrinker = |stack: StackId| {
            profile.frames_of(stack).into_iter().find(|&frame| self.attribution.shrinks(frame))
        };
        if shrinker(costly).is_some() {
            return None;
        }
        let before = python(costly);
        let follows = |(entry, time): (&Entry, f64)| {
            let (stack, after) = entry.python_stack().map(|stack| (stack, python(stack)))?;
            let shrink = shrinker(stack)?;
            let (a, b) = before
                .iter()
                .zip(&after)
                .find(|(a, b)| (a.function, a.line, a.position) != (b.function, b.line, b.position))?;
            let later = match (a.position, b.position) {
                (Some(a), Some(b)) if a != b => b > a,
                _ => a.function == b.function && self.attribution.is_users(a.function) && b.line > a.line,
            };
            let class = profile.frames[shrink]
                .receiver
                .map(|class| &profile.classes[class].name)
                .filter(|name| *name == self.row_name(entry));
            later.then(|| (class.unwrap_or(&profile.function_of(shrink).name).clone(), time))
        };
        heaviest(usage.select(|entry| entry.slot == Slot::Make).filter_map(follows)).map(|(name, _)| name)
    }
}
