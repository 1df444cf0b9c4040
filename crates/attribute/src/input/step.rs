//! Finds where the step begins and ends among the lines that run the model's framework.
//!
//! A framework's modules and functions also augment data. So the step is taken to begin with the first layer that has
//! weights, and to end with the update.

use std::collections::BTreeMap;

use feedscope_profile::FunctionId;

use super::lines::{Call, Lines};
use super::tree::{LineId, LineTime};
use crate::Purpose;
use crate::thresholds::STRAY_MODEL;

/// What a line has the model's framework do.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum ModelLine {
    /// It may run before the first layer or after the update, and so be making data.
    Outside,
    /// It is part of the step, as a loss is, or of a model whose layers are not known.
    Step,
    /// It runs layers. Whatever else it computes may be their input.
    Layers,
}

/// The lines of one call, by their numbers.
#[derive(Default)]
struct Body {
    /// Those that run layers or train.
    step: Vec<u32>,
    has_layers: bool,
    trains: bool,
    /// Whether any of its time is not the model's, which shows that the model has not called it.
    calls_the_model: bool,
}

/// Where the forward and backward passes stand. No frame shows that plain operations on tensors are part of the first.
pub(super) struct Passes<'a> {
    lines: &'a Lines<'a>,
    /// The lines of each call that run layers or a backward pass, by their numbers.
    order: BTreeMap<(Call, u32), &'a LineTime>,
    has_backward: bool,
}

impl<'a> Passes<'a> {
    pub fn new(lines: &'a Lines<'a>) -> Self {
        let passes = lines.times.iter().filter(|(_, time)| time.layers + time.backward > 0.0);
        Self {
            lines,
            order: passes.map(|(&id, time)| ((lines.call(id), lines.tree.line(id).number), time)).collect(),
            has_backward: lines.times.values().any(|time| time.backward > 0.0),
        }
    }

    /// Whether a forward pass has begun at the line, and the next such line of its call.
    fn around(&self, id: LineId) -> (bool, Option<&LineTime>) {
        let (call, number) = (self.lines.call(id), self.lines.tree.line(id).number);
        let before = self.order.range((call, 0)..(call, number)).next_back();
        let after = self.order.range((call, number)..=(call, u32::MAX)).next();
        (before.is_some_and(|(_, time)| time.backward == 0.0), after.map(|(_, time)| *time))
    }

    /// Whether no layer runs between the line and the backward pass, and it follows layers or works on tensors. It may then
    /// be a loss, or a model that is written without layers.
    pub fn may_be_forward(&self, id: LineId) -> bool {
        let (has_begun, next) = self.around(id);
        self.has_backward
            && next.is_none_or(|time| time.layers == 0.0)
            && (has_begun || self.lines.times[&id].works_on_tensors())
    }

    /// Whether it is a line of the user's that works on tensors between the last layers and the backward pass.
    pub fn is_loss(&self, id: LineId) -> bool {
        let (has_begun, next) = self.around(id);
        has_begun
            && next.is_some_and(|time| time.layers == 0.0)
            && self.lines.times[&id].works_on_tensors()
            && self.lines.is_users(id)
            && !self.lines.runs_model(id)
    }
}

impl Lines<'_> {
    pub(super) fn model_lines(&self) -> BTreeMap<(FunctionId, u32), ModelLine> {
        let has_layers = |id: LineId| self.times[&id].layers > STRAY_MODEL * self.times[&id].total;
        let mut bodies = BTreeMap::<Call, Body>::new();
        for (&id, time) in self.times {
            let (body, trains) = (bodies.entry(self.call(id)).or_default(), time.training > 0.0);
            body.step.extend((has_layers(id) || trains).then_some(self.tree.line(id).number));
            body.has_layers |= has_layers(id);
            body.trains |= trains;
            body.calls_the_model |= time.model < time.total;
        }
        bodies.values_mut().for_each(|body| body.step.sort_unstable());
        let place = |id: LineId| (&bodies[&self.call(id)], Some(self.tree.line(id).number));
        let has_begun = |id: LineId| {
            let (body, number) = place(id);
            body.has_layers && !body.calls_the_model && body.step.first().copied() < number
        };
        // An optimizer that is given a closure runs the model first, and then makes the update.
        let is_update = |id: LineId| {
            let trains =
                |line| self.tags.frames[self.tree.line(line).frame].purpose == Some(Purpose::Training);
            !self.is_users(id) && self.tree.outwards(id).any(trains)
        };
        let mut lines = BTreeMap::new();
        let is_judged =
            |id: LineId| if self.is_users(id) { self.runs_model(id) } else { place(id).0.has_layers };
        for &id in self.times.keys().filter(|&&id| is_judged(id)) {
            let (body, number) = place(id);
            let callers = || self.tree.outwards(id).skip(1);
            let is_outside = match body.has_layers {
                true => {
                    number < body.step.first().copied()
                        || (body.trains && number > body.step.last().copied() && !is_update(id))
                }
                // One line may run both this and the layers, as a container or a hook does. Their order is not known.
                false => callers().find(|&caller| self.is_users(caller)).is_some_and(has_layers),
            };
            let kind = match () {
                _ if has_layers(id) => ModelLine::Layers,
                _ if is_outside && !callers().any(has_begun) => ModelLine::Outside,
                _ => ModelLine::Step,
            };
            // A function that several layers share is part of the step, although the first calls it too.
            let known = lines.entry((self.tree.line(id).function, self.tree.line(id).number)).or_insert(kind);
            *known = kind.max(*known);
        }
        lines
    }
}
