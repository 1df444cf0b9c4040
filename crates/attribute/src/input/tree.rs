//! The tree of Python calls, and what one thread did under each line of it.

use std::collections::BTreeMap;
use std::ops::Range;

use feedscope_profile::{
    EventKind, FrameId, FrameKind, FunctionId, Profile, Sample, StackId, Table, Wait, WalkEnd,
};
use rustc_hash::FxHashMap;

use crate::context::Context;
use crate::roles::Seen;
use crate::rules::GpuRule;
use crate::tags::Tags;
use crate::thresholds::{EXACT_WAIT, MOST};
use crate::{Phase, Purpose, RowId, Traits, Waiting, names};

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
    lines: Vec<Line>,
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
                let line = Line { caller, function: frame.function, number: frame.line, frame: node.frame };
                Some(*known.entry((caller, frame.function, frame.line)).or_insert_with(|| {
                    tree.lines.push(line);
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
    pub fn outwards(&self, line: LineId) -> impl Iterator<Item = LineId> + use<'_> {
        std::iter::successors(Some(line), |&id| self.line(id).caller)
    }

    /// The lines that a thread enters when it moves `from` one line `to` another, innermost first.
    pub fn entered(&self, from: Option<LineId>, to: LineId) -> impl Iterator<Item = LineId> + use<'_> {
        let stays: Vec<_> = from.into_iter().flat_map(|from| self.outwards(from)).collect();
        self.outwards(to).take_while(move |id| !stays.contains(id))
    }
}

/// The nanoseconds that a thread spent under one line, and the parts of them that show each sign.
#[derive(Debug, Clone, Default)]
pub(crate) struct LineTime {
    pub total: f64,
    pub model: f64,
    /// The part of that for which there is only the name of a function around it.
    guessed: f64,
    /// In a tensor library, or where no native frame shows that it is not.
    tensors: f64,
    /// In a part of the model that has weights.
    pub layers: f64,
    /// In a backward pass or an optimizer that the line calls.
    pub training: f64,
    /// In the backward pass alone.
    pub backward: f64,
    /// Whether it was seen to compile a step for JAX or TensorFlow, whose backward pass no stack shows.
    pub compiles_a_step: bool,
    /// Saving or logging.
    pub chores: f64,
    /// Asleep, which makes no data.
    pub asleep: f64,
    /// Blocked on a lock, a pipe or a peer, with no Python frame to say what for.
    pub blocked: f64,
    /// On a lock in a native function that is called from outside the framework, as JAX's `block_until_ready` is.
    pub locked: f64,
    /// Waiting on a queue, a future or a pipe, with none of the user's plain functions in between.
    pub receiving: f64,
    /// Likewise in a loader that a rule knows.
    pub ruled: f64,
    /// In such a loader, whatever lies in between.
    pub reaches_rule: f64,
    /// In a generator or a `__next__` that the line resumes.
    pub resuming: f64,
    /// The same without a library's generators, which serve for much else, such as a progress bar or a model's parameters.
    pub iterating: f64,
    /// Decoding or transforming data.
    pub data: f64,
    /// In a function with a getter's name that the line calls.
    pub getter: f64,
    /// How often the thread came to this line from another, or blocked on it anew.
    pub visits: u64,
    /// From its first sample to its last.
    pub span: Range<u64>,
}

impl LineTime {
    /// Whether it may be a part of the model that is written with plain operations on tensors.
    pub fn works_on_tensors(&self) -> bool {
        self.tensors > MOST * self.total
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum State {
    Busy { has_native_frames: bool },
    Asleep,
    Blocked(Wait),
}

/// How often a thread moved from one line to another, and when it first did.
pub(crate) type Moves = FxHashMap<(Option<LineId>, LineId), (u64, u64)>;

/// One thread's samples, summed by stack, and its moves from one line to another.
#[derive(Debug, Default)]
pub(crate) struct Visits {
    stacks: FxHashMap<(StackId, State), (f64, Range<u64>)>,
    pub moves: Moves,
    /// Blocks that followed one on the same line.
    repeats: FxHashMap<LineId, u64>,
    last: Option<LineId>,
    last_block_end: u64,
}

/// The shortest range that holds both.
pub fn hull(one: &Range<u64>, other: &Range<u64>) -> Range<u64> {
    one.start.min(other.start)..one.end.max(other.end)
}

impl Visits {
    pub fn add(&mut self, profile: &Profile, context: &Context, tree: &CallTree, sample: &Sample) {
        let event = profile.events[sample.event].kind;
        let state = match event {
            EventKind::Counter => return,
            EventKind::Wait(Wait::Sleep) => State::Asleep,
            EventKind::Wait(wait @ (Wait::Lock | Wait::Peer | Wait::Io)) => State::Blocked(wait),
            _ => State::Busy { has_native_frames: sample.end != WalkEnd::NotWalked },
        };
        let aside = context.phase == Phase::None && [RowId::START_UP, RowId::SHUTDOWN].contains(&context.row);
        let Some(line) = tree.innermost[sample.stack].filter(|_| !aside || context.compiling) else { return };
        let is_busy = matches!(state, State::Busy { .. });
        let end = sample.time.saturating_add(if is_busy { 0 } else { sample.weight });
        let (time, span) = self.stacks.entry((sample.stack, state)).or_insert((0.0, sample.time..end));
        *time += sample.weight as f64;
        // Short waits are summed under an old stack, which says where time goes but not when.
        if event != EventKind::Cpu && sample.weight < EXACT_WAIT {
            *self.repeats.entry(line).or_default() += u64::from(matches!(state, State::Blocked(_)));
            return;
        }
        *span = hull(span, &(sample.time..end));
        if self.last != Some(line) {
            self.moves.entry((self.last.replace(line), line)).or_insert((0, sample.time)).0 += 1;
        } else if !is_busy && sample.time != self.last_block_end {
            *self.repeats.entry(line).or_default() += 1;
        }
        self.last_block_end = if is_busy { self.last_block_end } else { end };
    }

    pub fn by_line(
        &self,
        profile: &Profile,
        tags: &Tags,
        contexts: &Table<StackId, Context>,
        tree: &CallTree,
        seen: &Seen,
    ) -> BTreeMap<LineId, LineTime> {
        let mut lines = BTreeMap::<LineId, LineTime>::new();
        let mut stacks: Vec<_> = self.stacks.iter().collect();
        stacks.sort_unstable_by_key(|(key, _)| *key);
        // A function with the name of a step may get its own batch, or hold the whole loop. Its name must do only where
        // nothing else shows the model, and it is right where the batches are known to come from elsewhere.
        let doubts_names =
            !seen.takes_batches && stacks.iter().any(|((stack, _), _)| contexts[*stack].is_surely_model);
        for (&(stack, state), (time, span)) in stacks {
            let context = &contexts[stack];
            let is_only = |traits: Traits| context.traits & (traits | Traits::STEP) == traits;
            let part = |holds: bool| if holds { *time } else { 0.0 };
            // Where steps are asynchronous, compiling may be all that the trainer is seen to do for the model.
            let in_model = context.row == RowId::MODEL || context.compiling;
            let is_guess = doubts_names && !context.is_surely_model && !context.compiling;
            let is_at_the_line = context.python == context.users;
            let is_blind = is_at_the_line
                && matches!(state, State::Busy { has_native_frames: false } | State::Blocked(Wait::Lock));
            let on_tensors = !context.handles_data && (is_blind || !context.is_plain);
            let is_direct = context.waiting.is_none()
                && context.python.is_some_and(|frame| !tags.frames[frame].traits.contains(Traits::TENSORS));
            let is_blocked = matches!(state, State::Blocked(_)) && context.waiting.is_none();
            let mut below = Below {
                in_loader: context.phase != Phase::None,
                receiving: context.waiting == Some(Waiting::Receive),
                ..Below::default()
            };
            for id in tree.innermost[stack].into_iter().flat_map(|line| tree.outwards(line)) {
                // An event loop resumes coroutines, and takes nothing from them.
                if tags.frames[tree.line(id).frame].traits.contains(Traits::EVENT_LOOP) {
                    (below.ruled, below.resuming, below.iterating) = (false, false, false);
                }
                let line = lines.entry(id).or_insert(LineTime { span: span.clone(), ..LineTime::default() });
                line.total += time;
                // JAX cuts a batch out of an array, or converts one for a loader, with the calls that run a model.
                let is_for_data = is_only(Traits::INDEXING)
                    || ((below.iterating || below.resuming) && is_only(Traits::LIGHT));
                let takes = is_guess && (below.resuming || below.iterating || below.receiving);
                let is_models = in_model && !is_for_data && !takes;
                line.model += part(is_models);
                line.guessed += part(is_models && is_guess);
                line.tensors += part(on_tensors && !below.resuming);
                line.layers += part(context.traits.contains(Traits::LAYER));
                line.training += part(below.training);
                line.backward += part(below.backward);
                line.compiles_a_step |= context.compiling && context.traits.contains(Traits::STEP);
                line.chores += part(below.chore);
                line.asleep += part(state == State::Asleep && !below.reaches_rule);
                line.blocked += part(is_blocked && !below.users);
                line.locked += part(state == State::Blocked(Wait::Lock) && (is_at_the_line || is_direct));
                line.receiving += part(below.receiving);
                line.ruled += part(below.ruled);
                line.reaches_rule += part(below.reaches_rule);
                line.resuming += part(below.resuming);
                line.iterating += part(below.iterating);
                line.data += part(context.makes_data());
                line.getter += part(below.getter);
                line.span = hull(&line.span, span);
                below.leave(profile, tags, tree.line(id));
            }
        }
        for line in lines.values_mut().filter(|line| !line.works_on_tensors()) {
            line.model -= line.guessed;
        }
        let entries = self
            .moves
            .iter()
            .flat_map(|(&(from, to), (count, _))| tree.entered(from, to).map(move |id| (id, count)));
        for (id, count) in entries.chain(self.repeats.iter().map(|(&id, count)| (id, count))) {
            lines.entry(id).or_default().visits += count;
        }
        lines
    }
}

/// What the frames below a line show, on the way outwards from a sample's innermost.
#[derive(Default)]
struct Below {
    /// The sample deals with a loader, and does not merely trace its calls.
    in_loader: bool,
    ruled: bool,
    reaches_rule: bool,
    receiving: bool,
    resuming: bool,
    iterating: bool,
    getter: bool,
    training: bool,
    backward: bool,
    chore: bool,
    /// One of them is the user's own.
    users: bool,
}

impl Below {
    fn leave(&mut self, profile: &Profile, tags: &Tags, line: &Line) {
        let (function, tag) = (&profile.functions[line.function], &tags.frames[line.frame]);
        let (iterator, users) = (names::is_iterator(function), tags.users[line.function]);
        let asks =
            self.in_loader && matches!(tag.phase, Some(Phase::Batch | Phase::Starting | Phase::Stopping));
        self.ruled = asks || (self.ruled && (iterator || !users));
        self.reaches_rule |= asks;
        self.training |= tag.purpose == Some(Purpose::Training);
        self.backward |= tag.backward;
        self.chore |= matches!(tag.gpu, Some(GpuRule::Chore(_)));
        self.receiving &= iterator || !users;
        self.resuming = iterator && !names::is_comprehension(function);
        self.iterating = (self.resuming && (users || !function.generator)) || (self.iterating && iterator);
        (self.getter, self.users) = (tag.traits.contains(Traits::GETTER), self.users || users);
    }
}
