//! The tree of Python calls, and what one thread did under each line of it.

use std::collections::BTreeMap;
use std::ops::Range;

use feedscope_profile::{EventKind, FrameId, FrameKind, FunctionId, Profile, Sample, StackId, Table, Wait};
use rustc_hash::FxHashMap;

use crate::context::Context;
use crate::tags::Tags;
use crate::{Phase, RowId, Waiting, names};

/// An index into [`CallTree::lines`]. A line's callers have smaller ones.
pub(crate) type LineId = u32;

/// One line of a function, as reached through certain lines of its callers.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Line {
    pub caller: Option<LineId>,
    pub function: FunctionId,
    pub number: u32,
    /// One of the frames that stand on it.
    pub frame: FrameId,
}

/// All stacks without their native frames, and without what a child process inherited.
#[derive(Debug, Default)]
pub(crate) struct CallTree {
    pub lines: Vec<Line>,
    /// The innermost line of each stack.
    pub innermost: Table<StackId, Option<LineId>>,
}

impl CallTree {
    pub fn new(profile: &Profile, tags: &Tags) -> Self {
        let mut tree = Self::default();
        let mut known = FxHashMap::default();
        for node in profile.stacks.values() {
            let outer = node.parent.and_then(|parent| tree.innermost[parent]);
            let frame = &profile.frames[node.frame];
            let line = if profile.functions[frame.function].kind == FrameKind::Python {
                let caller = outer.filter(|_| tags.frames[node.frame].role.is_none());
                Some(*known.entry((caller, frame.function, frame.line)).or_insert_with(|| {
                    tree.lines.push(Line {
                        caller,
                        function: frame.function,
                        number: frame.line,
                        frame: node.frame,
                    });
                    tree.lines.len() as LineId - 1
                }))
            } else {
                outer
            };
            tree.innermost.push(line);
        }
        tree
    }

    pub fn line(&self, id: LineId) -> &Line {
        &self.lines[id as usize]
    }

    /// `line` and its callers, innermost first.
    pub fn outwards(&self, line: LineId) -> impl Iterator<Item = LineId> {
        std::iter::successors(Some(line), |&id| self.line(id).caller)
    }
}

/// Nanoseconds that a thread spent under one line, and the parts of them that show each sign.
#[derive(Debug, Clone, Default)]
pub(crate) struct Usage {
    pub total: f64,
    pub model: f64,
    pub asleep: f64,
    /// Blocked on a lock, a pipe or a peer, with no Python frame to say what for.
    pub blocked: f64,
    pub receiving: f64,
    /// Under a loader that a rule knows, or under iterators that wrap one.
    pub ruled: f64,
    /// Under such a loader, by whatever calls.
    pub reaches_rule: f64,
    pub iterating: f64,
    pub data: f64,
    pub named: f64,
    /// In a function of the user's.
    pub delegated: f64,
    /// How often the frame came to this line from another, or blocked on it anew.
    pub visits: u64,
    /// From its first sample to its last.
    pub span: Option<Range<u64>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum State {
    Busy,
    Asleep,
    Blocked,
}

/// One thread's samples, summed by stack, and its moves from one line to another.
#[derive(Debug, Default)]
pub(crate) struct Visits {
    stacks: FxHashMap<(StackId, State), (f64, Range<u64>)>,
    moves: FxHashMap<(Option<LineId>, LineId), u64>,
    /// Blocks that followed one on the same line.
    repeats: FxHashMap<LineId, u64>,
    last: Option<LineId>,
    last_block_end: u64,
}

impl Visits {
    pub fn add(
        &mut self,
        profile: &Profile,
        contexts: &Table<StackId, Context>,
        tree: &CallTree,
        sample: &Sample,
    ) {
        let context = &contexts[sample.stack];
        let state = match profile.events[sample.event].kind {
            EventKind::Counter => return,
            EventKind::Wait(Wait::Sleep) => State::Asleep,
            EventKind::Wait(Wait::Lock | Wait::Peer | Wait::Io) => State::Blocked,
            _ => State::Busy,
        };
        let aside = context.phase == Phase::None && [RowId::START_UP, RowId::SHUTDOWN].contains(&context.row);
        let Some(line) = tree.innermost[sample.stack].filter(|_| !aside) else { return };
        let end = sample.time.saturating_add(if state == State::Busy { 0 } else { sample.weight });
        let (time, span) = self.stacks.entry((sample.stack, state)).or_insert((0.0, sample.time..end));
        *time += sample.weight as f64;
        *span = span.start.min(sample.time)..span.end.max(end);
        if self.last != Some(line) {
            *self.moves.entry((self.last.replace(line), line)).or_default() += 1;
        } else if state != State::Busy && sample.time != self.last_block_end {
            *self.repeats.entry(line).or_default() += 1;
        }
        self.last_block_end = if state == State::Busy { self.last_block_end } else { end };
    }

    pub fn by_line(
        self,
        profile: &Profile,
        tags: &Tags,
        contexts: &Table<StackId, Context>,
        tree: &CallTree,
    ) -> BTreeMap<LineId, Usage> {
        let mut lines = BTreeMap::<LineId, Usage>::new();
        let mut stacks: Vec<_> = self.stacks.into_iter().collect();
        stacks.sort_unstable_by_key(|(key, _)| *key);
        for ((stack, state), (time, span)) in stacks {
            let context = &contexts[stack];
            let part = |holds: bool| if holds { time } else { 0.0 };
            let mut below = Below::default();
            for id in tree.innermost[stack].into_iter().flat_map(|line| tree.outwards(line)) {
                let usage = lines.entry(id).or_default();
                usage.total += time;
                usage.model += part(context.row == RowId::MODEL);
                usage.asleep += part(state == State::Asleep && !below.reaches_rule);
                usage.blocked += part(state == State::Blocked && context.waiting.is_none());
                usage.receiving += part(context.waiting == Some(Waiting::Receive));
                usage.ruled += part(below.ruled);
                usage.reaches_rule += part(below.reaches_rule);
                usage.iterating += part(below.iterating);
                usage.data += part(context.handles_data);
                usage.named += part(below.named);
                usage.delegated += part(below.users);
                let known = usage.span.take().unwrap_or(span.clone());
                usage.span = Some(known.start.min(span.start)..known.end.max(span.end));
                below.leave(profile, tags, tree.line(id));
            }
        }
        for ((from, to), count) in self.moves {
            let stays: Vec<_> = from.into_iter().flat_map(|from| tree.outwards(from)).collect();
            for id in tree.outwards(to).take_while(|id| !stays.contains(id)) {
                lines.entry(id).or_default().visits += count;
            }
        }
        for (id, count) in self.repeats {
            lines.entry(id).or_default().visits += count;
        }
        lines
    }
}

/// What the frames below a line show, on the way outwards from a sample's innermost.
#[derive(Default)]
struct Below {
    ruled: bool,
    reaches_rule: bool,
    iterating: bool,
    named: bool,
    users: bool,
}

impl Below {
    fn leave(&mut self, profile: &Profile, tags: &Tags, line: &Line) {
        let (function, tag) = (&profile.functions[line.function], &tags.frames[line.frame]);
        let (iterator, users) = (names::is_iterator(function), tags.users[line.function]);
        let asks = matches!(tag.phase, Some(Phase::Batch | Phase::Starting | Phase::Stopping));
        self.ruled = asks || (self.ruled && (iterator || !users));
        self.reaches_rule |= asks;
        // Libraries use generators for much else, such as context managers and a model's parameters.
        let tells = iterator && !names::is_comprehension(function) && (users || !function.generator);
        self.iterating = tells || (self.iterating && (iterator || users));
        (self.named, self.users) = (tag.getter, users);
    }
}
