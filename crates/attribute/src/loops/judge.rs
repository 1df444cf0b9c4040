//! Decides which of one thread's frames are loops that take batches.

use std::collections::BTreeMap;
use std::ops::Range;

use feedscope_profile::{FunctionId, Profile, ThreadId};

use super::tree::{CallTree, LineId, Usage};
use super::{Doubt, Found, Loop, Obstacle, Sign};
use crate::names;
use crate::tags::Tags;

/// A line that is entered this often is in a loop.
const OFTEN: u64 = 4;
/// A stray sample of the model, as when a tensor is freed, does not make a line the step.
const STRAY: f64 = 0.02;

/// What says that the rest of a loop is a training step, weakest first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum StepSign {
    None,
    /// It does something else than getting data.
    Busy,
    /// It sleeps, as a stand-in for a GPU does.
    Asleep,
    Model,
}

/// A frame's lines, each with its number.
type Lines<'a> = Vec<(u32, Option<LineId>, &'a Usage)>;

struct Judge<'a> {
    thread: ThreadId,
    tags: &'a Tags<'a>,
    profile: &'a Profile,
    named: Option<(FunctionId, u32)>,
}

/// What was found in a frame and under it.
#[derive(Default)]
struct Verdict {
    /// Each with its time.
    loops: Vec<(Loop, f64)>,
    /// The frame that looks most like a training loop, with its time.
    doubt: Option<(Doubt, f64)>,
}

impl Verdict {
    fn absorb(&mut self, other: Self) {
        self.loops.extend(other.loops);
        let rank = |(doubt, time): &(Doubt, f64)| (doubt.step, *time as u64);
        self.doubt = [self.doubt, other.doubt].into_iter().flatten().max_by_key(rank);
    }
}

pub(super) fn thread(
    thread: ThreadId,
    lines: &BTreeMap<LineId, Usage>,
    tree: &CallTree,
    tags: &Tags,
    profile: &Profile,
    named: Option<(FunctionId, u32)>,
    found: &mut Found,
) {
    let judge = Judge { thread, tags, profile, named };
    let mut frames = BTreeMap::<(Option<LineId>, FunctionId), Lines>::new();
    for (&id, usage) in lines {
        let line = tree.line(id);
        frames.entry((line.caller, line.function)).or_default().push((line.number, Some(id), usage));
    }
    // Callees come after their callers, so going backwards judges them first.
    let mut under = BTreeMap::<Option<LineId>, Verdict>::new();
    for ((caller, function), lines) in frames.into_iter().rev() {
        let inner =
            lines.iter().map(|(number, id, _)| (*number, under.remove(id).unwrap_or_default())).collect();
        let verdict = judge.frame(function, lines, inner);
        under.entry(caller).or_default().absorb(verdict);
    }
    let Verdict { mut loops, doubt } = under.remove(&None).unwrap_or_default();
    let whole: f64 =
        lines.iter().filter(|(id, _)| tree.line(**id).caller.is_none()).map(|(_, it)| it.total).sum();
    let best_step = loops.iter().map(|(it, _)| it.step).chain(doubt.map(|(doubt, _)| doubt.step)).max();
    let best_sign = loops.iter().map(|(it, _)| it.sign).max();
    let longest = loops.iter().map(|(_, time)| *time).fold(0.0, f64::max);
    // Preparing data and writing results have loops too. They lack the step that training has.
    loops.retain(|(it, time)| match it.sign {
        Sign::Named => true,
        _ if best_sign == Some(Sign::Named) => it.sign == Sign::Rule,
        Sign::Rule => true,
        Sign::Leads if best_sign > Some(Sign::Leads) => false,
        _ if it.sign < Sign::Iterator && *time < 0.1 * longest => false,
        _ if it.step == StepSign::Busy => {
            best_step == Some(it.step) && best_sign < Some(Sign::Rule) && *time >= 0.3 * whole
        }
        _ => best_step == Some(it.step),
    });
    if loops.is_empty() {
        found.doubts.extend(doubt.filter(|(_, time)| *time >= 0.2 * whole).map(|(doubt, ..)| doubt));
    }
    found.loops.extend(loops.into_iter().map(|(it, _)| it));
}

fn sign(usage: &Usage) -> Option<Sign> {
    let most = |part: f64, least: f64| part > 0.0 && part >= least * usage.total;
    match () {
        _ if usage.model > STRAY * usage.total => None,
        // Dropping the old batch happens on the same line, and may take longer than getting the new.
        _ if most(usage.ruled, 0.2) && usage.asleep <= 0.5 * usage.total => Some(Sign::Rule),
        _ if most(usage.reaches_rule, 0.9) => Some(Sign::Rule),
        _ if usage.reaches_rule > 0.0 && !most(usage.iterating, 0.9) => None,
        _ if usage.reaches_rule > 0.0 => Some(Sign::Rule),
        _ if most(usage.receiving, 0.3) => Some(Sign::Receives),
        _ if most(usage.iterating, 0.5) => Some(Sign::Iterator),
        _ if most(usage.data, 0.1) => Some(Sign::Data),
        _ if most(usage.named, 0.5) => Some(Sign::Name),
        _ if most(usage.blocked, 0.3) => Some(Sign::Blocks),
        _ => None,
    }
}

fn step_sign(usage: &Usage) -> StepSign {
    match () {
        _ if usage.model > STRAY * usage.total => StepSign::Model,
        _ if usage.asleep > 0.5 * usage.total && usage.visits >= OFTEN / 2 => StepSign::Asleep,
        _ if usage.visits >= OFTEN / 2 => StepSign::Busy,
        _ => StepSign::None,
    }
}

/// Whether a line that ran during `span` can have fed a step that ran during `step`.
fn feeds(span: &Range<u64>, step: &Range<u64>) -> bool {
    let slack = (step.end - step.start) / 10;
    span.start <= step.end && span.end.saturating_add(slack) >= step.start
}

impl Judge<'_> {
    /// Judges one frame, given what was found under each of its lines.
    fn frame(&self, function: FunctionId, mut lines: Lines, inner: Vec<(u32, Verdict)>) -> Verdict {
        lines.sort_by(|a, b| b.2.total.total_cmp(&a.2.total));
        let time: f64 = lines.iter().map(|(_, _, usage)| usage.total).sum();
        let own = match self.named.filter(|&(named, _)| named == function) {
            Some((_, line)) => Ok(self.as_named(function, line, &lines)),
            None => self.as_loop(function, &lines),
        };
        let mut verdict = Verdict::default();
        match own {
            Ok(mut own) => {
                for (line, mut under) in inner {
                    let asks = own.asks.contains(&line);
                    // What the step does to a batch that it is given is no loader.
                    if !asks && own.sign >= Sign::Iterator {
                        under
                            .loops
                            .retain(|(inner, _)| inner.sign == Sign::Name || inner.sign >= Sign::Iterator);
                    }
                    if !asks || under.loops.iter().any(|(inner, _)| self.prevails(inner, &own)) {
                        own.asks.retain(|&ask| ask != line);
                        verdict.absorb(under);
                    }
                }
                // Beside an inner loop that runs the step, this one only counts epochs.
                let outranked = |(inner, _): &(Loop, f64)| {
                    own.sign < Sign::Rule && inner.sign > Sign::Leads && inner.step >= own.step
                };
                if !own.asks.is_empty() && !verdict.loops.iter().any(outranked) {
                    verdict.loops.push((own, time));
                }
            }
            Err(obstacle) => {
                inner.into_iter().for_each(|(_, under)| verdict.absorb(under));
                let turning =
                    || lines.iter().map(|(_, _, usage)| *usage).filter(|usage| usage.visits >= OFTEN);
                let step = turning().map(step_sign).max().filter(|_| self.tags.users[function]);
                let repeated: f64 = turning().map(|usage| usage.total).sum();
                // An outer frame has more time, so of two loops with the same step it is the one shown.
                let doubt =
                    step.map(|step| (Doubt { thread: self.thread, function, obstacle, step }, repeated));
                verdict.absorb(Verdict { loops: Vec::new(), doubt });
            }
        }
        verdict
    }

    /// Whether `inner`, which runs under the line of `outer` that seems to get batches, is the real loop.
    fn prevails(&self, inner: &Loop, outer: &Loop) -> bool {
        let function = &self.profile.functions[inner.function];
        match inner.sign {
            Sign::Named => true,
            _ if outer.sign == Sign::Named => false,
            // A loader's own code also takes items from iterators, and sleeps for its storage.
            _ if names::is_iterator(function) => inner.step > outer.step.max(StepSign::Busy),
            Sign::Leads => false,
            _ if inner.step > outer.step => true,
            Sign::Rule if inner.step > StepSign::Busy => true,
            Sign::Rule | Sign::Receives | Sign::Iterator => {
                inner.step == outer.step && outer.sign != Sign::Name
            }
            _ => false,
        }
    }

    fn as_named(&self, function: FunctionId, line: u32, lines: &Lines) -> Loop {
        let step = lines.iter().filter(|it| it.0 != line).map(|it| step_sign(it.2)).max();
        Loop {
            thread: self.thread,
            function,
            asks: vec![line],
            sign: Sign::Named,
            step: step.unwrap_or(StepSign::None),
            receives: lines.iter().all(|it| it.0 != line || it.2.receiving + it.2.blocked > 0.0),
            needs_workers: false,
        }
    }

    /// The loop whose costliest call of the user's own code before the model takes turns with the model.
    fn leading(&self, function: FunctionId, lines: &Lines) -> Option<Loop> {
        let turning = || lines.iter().filter(|it| it.2.visits >= OFTEN);
        let model = turning().filter(|it| step_sign(it.2) == StepSign::Model).map(|it| it.0).min()?;
        let whole: f64 = turning().map(|it| it.2.total).sum();
        let (line, ..) = turning().find(|(line, _, usage)| {
            *line < model
                && usage.total >= 0.15 * whole
                && usage.delegated > 0.9 * usage.total
                && step_sign(usage) == StepSign::Busy
        })?;
        let (thread, asks, step) = (self.thread, vec![*line], StepSign::Model);
        self.tags.users[function].then_some(Loop {
            thread,
            function,
            asks,
            sign: Sign::Leads,
            step,
            receives: false,
            needs_workers: false,
        })
    }

    fn as_loop(&self, function: FunctionId, lines: &Lines) -> Result<Loop, Obstacle> {
        let recurs = |usage: &Usage, sign| match sign {
            Sign::Rule | Sign::Receives | Sign::Blocks => true,
            Sign::Iterator => usage.visits >= OFTEN / 2,
            _ => usage.visits >= OFTEN,
        };
        let signed = || lines.iter().filter_map(|&(line, _, usage)| Some((line, usage, sign(usage)?)));
        let strongest = signed().filter(|it| recurs(it.1, it.2)).map(|it| it.2).max();
        // With a line that takes from an iterator, one that transforms data is part of the step.
        let least = match strongest {
            Some(Sign::Iterator | Sign::Receives) => Sign::Iterator,
            Some(Sign::Data) => Sign::Name,
            Some(sign) => sign,
            None if signed().any(|it| it.1.visits >= OFTEN / 2) => return Err(Obstacle::Thin),
            None => return self.leading(function, lines).ok_or(Obstacle::NoSign),
        };
        let mut asks: Vec<_> = signed().filter(|it| it.2 >= least && recurs(it.1, it.2)).collect();
        let others = lines.iter().filter(|(line, ..)| asks.iter().all(|ask| ask.0 != *line));
        // What has ended before the first batch is asked for only sets the loop up.
        let first_ask = asks.iter().filter_map(|it| Some(it.1.span.as_ref()?.start)).min();
        let others =
            others.filter(|it| it.2.span.as_ref().map(|span| span.end) >= first_ask || it.2.visits >= OFTEN);
        let main = others.map(|it| it.2).max_by_key(|usage| (step_sign(usage), usage.total as u64));
        let step = main.map_or(StepSign::None, step_sign);
        if least != Sign::Rule {
            let span = main.filter(|_| step != StepSign::None).and_then(|usage| usage.span.as_ref());
            let span = span.ok_or(Obstacle::NoStep)?;
            asks.retain(|it| it.1.span.as_ref().is_some_and(|own| feeds(own, span)));
            // Of several lines that wait, those that did so once only prepare the loop or wind it up.
            if asks.iter().any(|it| it.1.visits >= OFTEN) {
                asks.retain(|it| it.1.visits >= OFTEN / 2);
            } else if least == Sign::Blocks {
                asks.retain(|it| it.1.span.as_ref().is_some_and(|own| own.start <= span.start));
                asks = asks
                    .into_iter()
                    .max_by_key(|it| it.1.span.as_ref().map(|own| own.start))
                    .into_iter()
                    .collect();
            } else if asks.iter().any(|it| it.2 == Sign::Receives) {
                asks.retain(|it| {
                    it.1.span.as_ref().is_some_and(|own| own.start <= span.start.midpoint(span.end))
                });
            }
        }
        let sign = asks.iter().map(|it| it.2).max().ok_or(Obstacle::NoSign)?;
        let any = |part: fn(&Usage) -> f64| asks.iter().any(|it| part(it.1) > 0.0);
        let receives = any(|usage| usage.receiving + usage.blocked);
        let needs_workers = match sign {
            Sign::Rule => false,
            _ if step < StepSign::Model && !self.tags.users[function] => return Err(Obstacle::Thin),
            Sign::Blocks if asks.len() > 1 => return Err(Obstacle::Thin),
            Sign::Blocks => true,
            // Any program has loops over generators.
            _ if step == StepSign::Busy && !any(|usage| usage.data + usage.named) => true,
            Sign::Receives => asks.iter().all(|it| it.1.visits < OFTEN),
            _ => false,
        };
        let asks = asks.into_iter().map(|it| it.0).collect();
        Ok(Loop { thread: self.thread, function, asks, sign, step, receives, needs_workers })
    }
}
