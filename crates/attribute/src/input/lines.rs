//! Chooses, among one thread's lines, those that get batches.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use feedscope_profile::FunctionId;

use super::step::Passes;
use super::tree::{CallTree, Line, LineId, LineTime, Moves, hull};
use super::{InputLine, Loop, ModelLine, Sign};
use crate::Traits;
use crate::roles::Seen;
use crate::tags::Tags;
use crate::thresholds::{DATA_SIGN, LEADING, LOOP_SHARE, MOST, OFTEN, STRAY_MODEL, WAITING_SIGN};
use crate::user_code::Owner;

/// One thread's lines.
pub(super) struct Lines<'a> {
    pub calls: &'a Calls,
    pub times: &'a BTreeMap<LineId, LineTime>,
    pub moves: &'a Moves,
    pub tree: &'a CallTree,
    pub tags: &'a Tags<'a>,
    pub seen: &'a Seen,
    pub named: Option<(FunctionId, u32)>,
    /// When the threads to which its process hands steps were last seen to work.
    pub device_end: Option<u64>,
    /// Whether all that the job's threads pass each other are results of tasks, none of which handles data.
    pub has_plain_tasks: bool,
}

/// A call of a function: the line that made it, and the function.
pub(super) type Call = (Option<LineId>, FunctionId);

/// The time under the user's functions, and under those that a library calls of its own.
#[derive(Default)]
pub(super) struct Calls {
    totals: BTreeMap<Call, f64>,
    /// Each function's time awake, wherever it is called.
    awake: BTreeMap<FunctionId, f64>,
}

impl Calls {
    pub fn new(times: &BTreeMap<LineId, LineTime>, tree: &CallTree, tags: &Tags) -> Self {
        let mut calls = Self::default();
        let lines = times.iter().map(|(&id, time)| (tree.line(id), time));
        let is_own = |line: &Line| {
            let owner = tags.owners[line.function];
            owner == Owner::User
                || line.caller.is_some_and(|caller| tags.owners[tree.line(caller).function] == owner)
        };
        for (line, time) in lines.filter(|(line, _)| is_own(line)) {
            *calls.totals.entry((line.caller, line.function)).or_default() += time.total;
            *calls.awake.entry(line.function).or_default() += time.total - time.asleep;
        }
        calls
    }
}

/// The lines of one call that run the model.
pub(super) struct ModelLines {
    /// Whether any trains again and again, and the number of the last such line, or else of the last of all. An evaluation
    /// further down does not make a checkpoint or a metric come before the model.
    last: (bool, u32),
    span: Range<u64>,
}

struct Candidate {
    id: LineId,
    sign: Sign,
    getter: Option<FunctionId>,
    /// The innermost calling line under which the model runs too.
    home: Option<LineId>,
    span: Range<u64>,
}

impl Sign {
    /// Lines of one rank stand side by side in a loop. Those of a lower rank are part of its step.
    fn rank(self) -> Self {
        match self {
            Self::Receives => Self::Iterator,
            Self::Blocks | Self::Data => Self::Leads,
            _ => self,
        }
    }
}

impl Lines<'_> {
    pub fn judge(&self) -> Loop {
        let mut models = BTreeMap::<Call, ModelLines>::new();
        for (&id, time) in self.times.iter().filter(|(id, _)| self.runs_model(**id)) {
            // Handing a step over is too quick to be sampled, so the model may be seen only where it is warmed up.
            let end = time.span.end.max(self.device_end.unwrap_or(0));
            // A line that only warms the model up stands above the loop.
            let trains = (time.backward > 0.0 || time.compiles_a_step) && time.visits >= OFTEN;
            let lines = ModelLines { last: (false, 0), span: time.span.start..end };
            let lines = models.entry(self.call(id)).or_insert(lines);
            (lines.last, lines.span) =
                (lines.last.max((trains, self.tree.line(id).number)), hull(&lines.span, &time.span));
        }
        let arguments = self.arguments();
        let leads = |id: LineId| {
            let before = |lines: &ModelLines| self.tree.line(id).number < lines.last.1;
            let placed = models.get(&self.call(id)).map_or(arguments.contains(&self.call(id)), before);
            !self.runs_model(id) && placed && self.times[&id].chores <= MOST * self.times[&id].total
        };
        let (passes, trains_from) = (Passes::new(self), self.start_of_training());
        let mut chosen = self.candidates(&models, trains_from, &|id| leads(id) && !passes.may_be_forward(id));
        let outranked: Vec<_> = chosen.iter().map(|one| self.is_outranked(one, &chosen)).collect();
        let mut outranked = outranked.into_iter();
        chosen.retain(|_| outranked.next() == Some(false));
        self.add_other_call_sites(&mut chosen, &arguments);

        let inputs: BTreeSet<_> = chosen.iter().map(|candidate| candidate.id).collect();
        let loops: BTreeSet<_> = inputs.iter().map(|&id| self.call(id)).collect();
        // With no model to go by, any other line of a loop could be the real getter. Beside a known loader, it is the step.
        let known = self.seen.takes_batches || chosen.iter().any(|candidate| candidate.sign >= Sign::Rule);
        let is_beside_a_guess = |id: LineId| !known && loops.contains(&self.call(id));
        let is_suspect = |id: LineId| match models.is_empty() {
            true => is_beside_a_guess(id),
            // A library's loop has much to do before the model, which matters only where it makes its own batches.
            false => leads(id) && (self.is_users(id) || self.resumes(id) || is_beside_a_guess(id)),
        };
        let others = self.times.keys().copied().filter(|id| !inputs.contains(id));
        let (losses, others): (Vec<_>, Vec<_>) = others.partition(|&id| passes.is_loss(id));
        let suspects = others.into_iter().filter(|&id| is_suspect(id));
        let place = |id: LineId| (self.tree.line(id).function, self.tree.line(id).number);
        let input = |Candidate { id, sign, getter, span, .. }: Candidate| {
            let ((function, line), time) = (place(id), &self.times[&id]);
            InputLine { function, line, sign, getter, span, waits: time.receiving + time.blocked > 0.0 }
        };
        let losses: Vec<_> = losses.into_iter().map(place).collect();
        let mut model = self.model_lines();
        model.extend(losses.iter().map(|&line| (line, ModelLine::Step)));
        Loop {
            suspects: suspects.map(place).collect(),
            model,
            losses,
            inputs: chosen.into_iter().map(input).collect(),
            function: self.longest_loop(&models),
            trains_from,
        }
    }

    pub fn call(&self, id: LineId) -> Call {
        (self.tree.line(id).caller, self.tree.line(id).function)
    }

    pub fn is_users(&self, id: LineId) -> bool {
        self.tags.users[self.tree.line(id).function]
    }

    pub fn runs_model(&self, id: LineId) -> bool {
        // A line that hands a step over may wait for it far longer.
        let time = &self.times[&id];
        time.model > STRAY_MODEL * (time.total - self.device_end.map_or(0.0, |_| time.locked))
    }

    /// Whether most of the line's time is in an iterator that it resumes.
    fn resumes(&self, id: LineId) -> bool {
        self.times[&id].resuming > MOST * self.times[&id].total
    }

    pub fn is_under(&self, id: Option<LineId>, outer: Option<LineId>) -> bool {
        outer.is_none() || id.is_some_and(|id| self.tree.outwards(id).any(|line| Some(line) == outer))
    }

    /// Whether a line of the user's that runs the model makes this call.
    fn is_on_models_line(&self, (caller, _): Call) -> bool {
        caller.is_some_and(|caller| self.is_users(caller) && self.runs_model(caller))
    }

    /// The calls that a line makes before it runs the model, as in `model(draw())`. Those are where the thread is
    /// first seen when it comes to the line, and not where it is last seen.
    fn arguments(&self) -> BTreeSet<Call> {
        let mut balance = BTreeMap::<Call, i64>::new();
        for (&(from, to), &(count, _)) in self.moves {
            for (one, other, sign) in [(from, Some(to), 1), (Some(to), from, -1)] {
                let calls =
                    other.into_iter().flat_map(|other| self.tree.entered(one, other)).map(|id| self.call(id));
                let mut calls: Vec<_> = calls.collect();
                // The outermost is a call that both ends are in, or one that the same line makes.
                calls.pop();
                calls.into_iter().for_each(|call| *balance.entry(call).or_default() += sign * count as i64);
            }
        }
        let leads = |(call, balance): &(Call, i64)| *balance >= OFTEN as i64 && self.is_on_models_line(*call);
        balance.into_iter().filter(leads).map(|(call, _)| call).collect()
    }

    /// The strongest sign that the line shows. `leads` says that it stands before the model in its function.
    fn sign(&self, id: LineId, leads: bool, has_model: bool) -> Option<Sign> {
        let (line, time) = (self.tree.line(id), &self.times[&id]);
        let has = |part: f64, least: f64| part > 0.0 && part >= least * time.total;
        let (repeats, placed) = (time.visits >= OFTEN, leads || (!has_model && self.is_users(id)));
        let around = match self.is_users(id) {
            true => line.caller.map_or(self.seen.total, |caller| self.times[&caller].total),
            // Any of a library's functions may have a line before the model, and be a tiny part of the loop.
            false => (time.span.end - time.span.start) as f64,
        };
        Some(match () {
            _ if self.named == Some((line.function, line.number)) => Sign::Named,
            // Its caller may go on to the model in the same line, and it may pad with the model's own functions.
            _ if line
                .caller
                .is_some_and(|caller| self.runs_model(caller) && self.times[&caller].visits >= OFTEN)
                && self.tags.frames[line.frame].traits.contains(Traits::GETTER) =>
            {
                Sign::Getter
            }
            _ if self.runs_model(id) => return None,
            _ if has(time.getter, MOST) && repeats => Sign::Getter,
            // Freeing the old batch happens on the same line, and may take longer than getting the new one.
            _ if has(time.ruled, WAITING_SIGN) && !has(time.asleep, MOST) => Sign::Rule,
            _ if time.reaches_rule > 0.0 && has(time.iterating, MOST) => Sign::Rule,
            _ if time.reaches_rule > 0.0 || !(has_model || self.is_users(id)) => return None,
            _ if has(time.receiving, WAITING_SIGN) && repeats => Sign::Receives,
            _ if has(time.iterating, MOST) && repeats => Sign::Iterator,
            _ if has(time.data, DATA_SIGN) && repeats && placed => Sign::Data,
            // This comes before the waits, which count only if workers were seen: a pipe or a server may feed the line.
            _ if leads && repeats && self.with_other_call_sites(id) >= LEADING * around => Sign::Leads,
            _ if has(time.blocked, WAITING_SIGN) && repeats && placed => Sign::Blocks,
            _ if has(time.receiving + time.blocked, WAITING_SIGN) => Sign::FirstWait,
            _ => return None,
        })
    }

    /// The one of those [`Calls`] that takes most of the time of the line `id`.
    fn main_callee(&self, id: LineId) -> Option<FunctionId> {
        let mut called =
            self.calls.totals.range((Some(id), FunctionId(0))..=(Some(id), FunctionId(u32::MAX)));
        called.find(|(_, time)| **time >= MOST * self.times[&id].total).map(|((_, function), _)| *function)
    }

    /// The time awake under `id`, or that of its main callee wherever that is called.
    fn with_other_call_sites(&self, id: LineId) -> f64 {
        let anywhere = self.main_callee(id).map_or(0.0, |function| self.calls.awake[&function]);
        anywhere.max(self.times[&id].total - self.times[&id].asleep)
    }

    /// The lines that show a sign and take turns with a step. What lies under one belongs to it, unless it ranks higher.
    fn candidates(
        &self,
        models: &BTreeMap<Call, ModelLines>,
        trains_from: u64,
        leads: &dyn Fn(LineId) -> bool,
    ) -> Vec<Candidate> {
        let mut found = BTreeMap::<LineId, Candidate>::new();
        let other_work = self.times.iter().filter(|(_, time)| time.data < DATA_SIGN * time.total);
        let with_a_step: BTreeSet<_> = other_work.map(|(&id, _)| self.call(id)).collect();
        let around_loops = self.around_loops();
        // Callers come first.
        for &id in self.times.keys() {
            let Some(sign) = self.sign(id, leads(id), !models.is_empty()) else { continue };
            if sign == Sign::Rule && around_loops.contains(&id) {
                continue;
            }
            let model = self.tree.outwards(id).find_map(|line| Some((line, models.get(&self.call(line))?)));
            // Below the step, a wait for such tasks is more likely for a metric or a checkpoint than for the next batch.
            let trains = |line| models.get(&self.call(line)).is_some_and(|model| model.last.0);
            if self.has_plain_tasks
                && matches!(sign, Sign::Receives | Sign::FirstWait)
                && model.is_some_and(|(line, model)| self.tree.line(line).number > model.last.1)
                && self.tree.outwards(id).any(trains)
            {
                continue;
            }
            // A function that only handles data is a transform or a worker, and no trainer's loop.
            if sign == Sign::Data && models.is_empty() && !with_a_step.contains(&self.call(id)) {
                continue;
            }
            // Inside a library's loader, one line may open the iterator and another make the batches.
            let is_detail = sign == Sign::Iterator && !self.is_users(id);
            let covers = |outer: &Candidate| {
                outer.sign >= Sign::Iterator.min(sign)
                    || (outer.sign == Sign::Leads && self.resumes(outer.id))
                    || (is_detail && outer.sign == Sign::Data)
            };
            if sign != Sign::Named && self.tree.outwards(id).any(|line| found.get(&line).is_some_and(covers))
            {
                continue;
            }
            let span = self.loop_span(id);
            let takes_turns = match (&span, model.map(|(_, model)| model)) {
                _ if sign >= Sign::Rule => true,
                (None, _) => false,
                // Such a loop prepares the data, as a pool of processes may.
                (Some(span), _) if span.end < trains_from => false,
                (Some(span), Some(model)) if sign > Sign::FirstWait => {
                    span.start.max(model.span.start) < self.times[&id].span.end.min(model.span.end)
                }
                (Some(_), Some(model)) if self.times[&id].span.start > model.span.start => false,
                (Some(span), _) => (span.end - span.start) as f64 >= LOOP_SHARE * self.seen.total,
            };
            if takes_turns {
                let home = self.tree.outwards(id).skip(1).find(|&line| self.runs_model(line));
                let span = span.unwrap_or(self.times[&id].span.clone());
                found.insert(id, Candidate { id, sign, getter: None, home, span });
            }
        }
        found.into_values().collect()
    }

    /// Whether a better line feeds the same model: one of a higher rank, or of the same rank and nearer to it.
    fn is_outranked(&self, one: &Candidate, all: &[Candidate]) -> bool {
        let beats = |other: &Candidate| {
            let (inner, outer) = (self.is_under(other.home, one.home), self.is_under(one.home, other.home));
            let nearer = match one.sign {
                // What waited before the last such line only set the loop up.
                Sign::FirstWait => (other.span.start, other.id) > (one.span.start, one.id),
                _ => !outer,
            };
            (inner || outer) && (other.sign.rank(), nearer) > (one.sign.rank(), false)
        };
        match one.sign {
            Sign::Named | Sign::Rule => false,
            Sign::Getter => all.iter().any(|other| other.sign == Sign::Named),
            // The probe or a rule has found the loader, although no line may show it.
            _ if self.seen.takes_batches && (one.sign < Sign::Iterator || !self.is_users(one.id)) => true,
            _ => all.iter().any(beats),
        }
    }

    /// A function that gets batches at one of the `chosen` lines does so wherever it is called.
    fn add_other_call_sites(&self, chosen: &mut Vec<Candidate>, arguments: &BTreeSet<Call>) {
        let mut getters = BTreeMap::<FunctionId, Sign>::new();
        // A line inside such a function gives way to the lines that call it.
        chosen.retain(|one| {
            let is_inside = arguments.contains(&self.call(one.id))
                || self.tags.frames[self.tree.line(one.id).frame].traits.contains(Traits::GETTER);
            let function = if is_inside { Some(self.call(one.id).1) } else { self.main_callee(one.id) };
            getters.extend(function.filter(|_| one.sign != Sign::Rule).map(|function| (function, one.sign)));
            !is_inside || one.sign >= Sign::Rule
        });
        for &(caller, function) in self.calls.totals.keys() {
            let Some((id, &sign)) = caller.zip(getters.get(&function)) else { continue };
            if !chosen.iter().any(|one| self.is_under(Some(id), Some(one.id))) {
                let getter = self.runs_model(id).then_some(function);
                chosen.push(Candidate { id, sign, getter, home: None, span: self.times[&id].span.clone() });
            }
        }
    }
}
