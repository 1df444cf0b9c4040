//! Reads each stack from its outermost frame inwards, and says where in a pipeline it ends.
//!
//! A node's [`Context`] follows from its parent's and its own frame, so the tree takes one pass.

pub(crate) mod makers;
mod rows;
mod zone;

use feedscope_profile::{FrameId, FrameKind, Function, FunctionId, Profile, Source, StackId, Table, keys};
use rustc_hash::{FxHashMap, FxHashSet};

pub(crate) use self::rows::{Nesting, NestingId, RowBook};
pub(crate) use self::zone::Zone;
use crate::rules::{Duty, GpuRule, Shape};
use crate::tags::{RuleIndex, Tag, Tags};
use crate::{Errand, Phase, Purpose, RowId, TimeKind, Traits, Waiting, names};

/// What is known at one stack node.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Context {
    pub row: RowId,
    /// A native frame began the row.
    pub native_row: bool,
    /// A frame that is not the user's began it.
    pub library_row: bool,
    /// It has its row only for being under a line that gets batches. A wait there may be for somebody else's work.
    pub presumed_row: bool,
    /// An op began it on a native thread, which may as well work for the model.
    pub loose_op: bool,
    /// The depth at which the row began.
    pub entry: u16,
    /// The number of frames up to and including this one.
    pub depth: u16,
    /// The depth at which this process's own frames begin.
    pub own: u16,
    pub zone: Zone,
    /// The containers and transforms that led here.
    pub nesting: NestingId,
    pub role: Option<Duty>,
    pub phase: Phase,
    /// Those of all its frames.
    pub traits: Traits,
    pub kind: TimeKind,
    /// The stack ends in a loop that yields the CPU, or in its system call.
    pub yields: bool,
    /// The stack starts in this pool's thread loop.
    pub pool: Option<RuleIndex>,
    /// The innermost Python frame that is no helper.
    pub python: Option<FrameId>,
    /// The innermost frame that is some rule's `caller`, if no Python frame lies further in.
    caller: Option<FrameId>,
    /// The innermost frame of the user's own code.
    pub users: Option<FrameId>,
    /// The number of outermost frames that are system code, such as `clone` and `start_thread`.
    pub root: u16,
    /// What a block here would be for.
    pub waiting: Option<Waiting>,
    /// It decodes or transforms data, whether or not that has a row. A model may too, as when it tokenises its input.
    pub handles_data: bool,
    /// Whether it waits for a GPU, which the runtime does by spinning.
    pub awaits_gpu: bool,
    /// It is in the model's framework, and no code of the user's lies further in.
    pub in_framework: bool,
    /// More than a function's name, such as `train_step`, says that it runs the model.
    pub is_surely_model: bool,
    /// It computes with NumPy or the like, which the user's code has called.
    pub on_arrays: bool,
    /// It is in the user's code, or in what that calls, with no tensor library further in.
    pub is_plain: bool,
    pub errand: Option<Errand>,
    /// It is inside the call with which a known loader has its dataset make items.
    pub fetches: bool,
    /// It is in the user's function with which workers that no rule knows begin.
    pub working: bool,
    /// The node of the frame that asks for a batch.
    pub ask: Option<StackId>,
    /// The outermost rule that names the loader which is asked.
    pub loader: Option<RuleIndex>,
    /// Which loader that is in its process, where its numbers were read.
    pub instance: Option<u16>,
    /// What the model is run for here, where a frame says so.
    pub purpose: Option<Purpose>,
    /// It traces or compiles the model.
    pub compiling: bool,
    /// The node that has called for that.
    pub compiled_from: Option<StackId>,
    /// The random transform that it traces into a training step.
    pub compiled_transform: Option<FrameId>,
    /// A device's thread has called back into Python, as for `jax.debug.print`.
    pub called_back: bool,
    /// The known cause of slowness that this very frame is.
    pub cause: Option<RuleIndex>,
}

/// Lines of Python functions at which a pipeline or a part of the model starts that no rule needs to know.
#[derive(Debug, Default)]
pub(crate) struct Starts {
    /// A trainer gets a batch with what it calls here.
    pub asking: FxHashSet<(FunctionId, u32)>,
    /// A trainer gets a batch by calling these functions, from lines that run the model too.
    pub getters: FxHashSet<FunctionId>,
    /// The lines that do either in a trainer with no known loader that waits for no workers, and whether they compute the batch
    /// themselves rather than ask for it.
    pub making: FxHashMap<(FunctionId, u32), bool>,
    /// A worker begins its work here.
    pub working: FxHashSet<(FunctionId, u32)>,
    /// A trainer computes its loss here.
    pub losses: FxHashSet<(FunctionId, u32)>,
}

impl Starts {
    pub fn is_empty(&self) -> bool {
        self.asking.is_empty() && self.getters.is_empty() && self.working.is_empty() && self.losses.is_empty()
    }
}

/// The context of every stack node.
pub(crate) fn of_stacks(
    profile: &Profile,
    tags: &Tags,
    starts: &Starts,
    book: &mut RowBook,
) -> Table<StackId, Context> {
    let draws = last_drawing_lines(profile);
    let mut contexts = Table::<StackId, Context>::default();
    for (id, node) in profile.stacks.iter() {
        let mut context = node.parent.map_or_else(Context::default, |parent| contexts[parent]);
        let (frame, function) = (&profile.frames[node.frame], profile.function_of(node.frame));
        let language = function.kind;
        let caller = match language {
            FrameKind::Python => context.python,
            _ => node.parent.map(|parent| profile.stacks[parent].frame),
        };
        let mut tag = tags.called_by(node.frame, caller);
        // A loader's call that is only traced into a graph gets no batch.
        tag.phase = tag.phase.filter(|_| !context.compiling);
        let users = tags.users[frame.function];
        context.enter_duty(&tag);
        context.traits |= tag.traits;
        if context.zone == Zone::Outside && starts.working.contains(&(frame.function, frame.line)) {
            (context.zone, context.phase, context.working) = (Zone::Free, Phase::Fetch, users);
        }
        context.enter_loader(
            &Tag::default(),
            node.parent.unwrap_or(id),
            None,
            starts.getters.contains(&frame.function),
        );
        // The inner workings of a known loader are no part of the generator or the dataset around it.
        if tag.phase == Some(Phase::Batch) && matches!(context.zone, Zone::Free | Zone::Dataset | Zone::Glue)
        {
            (context.zone, context.row, context.entry) = (Zone::Free, RowId::OTHER, context.depth);
        }
        let shape = zone::enter(&mut context, node.frame, &tag, profile, tags, &draws, book);
        let is_outside = context.zone == Zone::Outside && context.row == RowId::OTHER;
        if is_outside && starts.losses.contains(&(frame.function, frame.line)) {
            (context.row, context.entry) = (RowId::MODEL, context.depth);
        }
        context.enter_phase(&tag, shape);
        context.ask = context.ask.or(node.parent.filter(|_| tag.phase == Some(Phase::Batch)));
        context.enter_loader(&tag, id, frame.instance, starts.asking.contains(&(frame.function, frame.line)));
        context.enter_pool(&tag, tags, language);
        context.enter_time(&tag, function);
        context.enter_wait(&tag, users);
        context.handles_data = (context.handles_data
            || tag.traits.contains(Traits::DATA)
            || (book.is_data_work(context.row) && !context.loose_op))
            && context.row != RowId::START_UP
            && shape != Some(Shape::Model);
        context.in_framework = !users && (context.in_framework || shape == Some(Shape::Model));
        context.is_surely_model |= shape == Some(Shape::Model)
            && tag.outside.is_some_and(|rule| !tags.rule(rule).frame.is_name_only());
        context.on_arrays =
            !users && !context.in_framework && (context.on_arrays || tag.traits.contains(Traits::ARRAYS));
        context.is_plain =
            users || (context.is_plain && !tag.traits.contains(Traits::TENSORS) && !context.in_framework);
        context.awaits_gpu |= matches!(tag.gpu, Some(GpuRule::Wait | GpuRule::Result));
        context.errand = context.errand.or(tag.errand);
        context.fetches |= shape == Some(Shape::Fetch);
        // A framework that calls a loader or the user's code does none of their work.
        if users || shape == Some(Shape::Fetch) {
            context.traits.remove(Traits::RUNTIME);
        }
        // What lies between two entry points of a native library depends on how it was built.
        context.cause = tag.cause.or(tags.called_by(node.frame, context.caller).cause);
        let outer = context.caller.filter(|_| language != FrameKind::Python);
        context.caller = tag.calls.then_some(node.frame).or(outer);
        context.purpose = tag.purpose.or(context.purpose);
        context.compiled_from = context.compiled_from.or(node.parent).filter(|_| context.compiling);
        if context.compiling && context.purpose == Some(Purpose::Training) && shape == Some(Shape::Transform)
        {
            context.compiled_transform =
                context.compiled_transform.or(tag.traits.contains(Traits::RANDOM).then_some(node.frame));
        }
        context.called_back |= context.traits.contains(Traits::DEVICE)
            && context.python.is_none()
            && language == FrameKind::Python;
        if language == FrameKind::Python && shape != Some(Shape::Helper) {
            context.python = Some(node.frame);
        }
        context.users = if users { Some(node.frame) } else { context.users };
        context.depth = context.depth.saturating_add(1);
        contexts.push(context);
    }
    contexts
}

/// For each Python function, the last of its lines that was seen to resume an iterator.
fn last_drawing_lines(profile: &Profile) -> FxHashMap<FunctionId, u32> {
    let mut lines = FxHashMap::<FunctionId, u32>::default();
    for node in profile.stacks.values().filter(|node| names::is_iterator(profile.function_of(node.frame))) {
        let mut callers = node.parent.into_iter().flat_map(|parent| profile.walk(parent));
        if let Some(caller) = callers.find(|&frame| profile.function_of(frame).kind == FrameKind::Python) {
            let last = lines.entry(profile.frames[caller].function).or_default();
            *last = profile.frames[caller].line.max(*last);
        }
    }
    lines
}

/// An imported trace has no code to apply rules to: the outermost frame of each stack names its row.
/// Returns the rows that are operators of a model rather than steps of a loader.
pub(crate) fn name_imported_steps(
    profile: &Profile,
    contexts: &mut Table<StackId, Context>,
    book: &mut RowBook,
) -> Vec<RowId> {
    let named = profile.runs.map(|run| run.facts.contains_key(keys::fact::STEPS));
    let mut operators = Vec::new();
    if !named.values().any(|&named| named) {
        return operators;
    }
    let mut done = profile.stacks.map(|_| false);
    for sample in &profile.samples {
        let run = profile.process_of(sample.thread).run;
        if named[run] && !std::mem::replace(&mut done[sample.stack], true) {
            let row = book.row(&profile.function_of(profile.frames_of(sample.stack)[0]).name);
            (contexts[sample.stack].row, contexts[sample.stack].entry) = (row, 0);
            if !matches!(&profile.runs[run].source, Source::Import(format) if format == "lotus-trace") {
                operators.push(row);
            }
        }
    }
    operators
}

impl Context {
    /// Whether it handles data outside the model, as a loader does.
    pub fn makes_data(&self) -> bool {
        self.handles_data && self.row != RowId::MODEL
    }

    /// Whether a block here is a wait for another thread of the pipeline, and so that thread's cost.
    pub fn idles(&self) -> bool {
        self.waiting.is_some() && self.errand.is_none()
    }

    /// A forked worker keeps the trainer's frames, which say nothing about it.
    fn enter_duty(&mut self, tag: &Tag) {
        if tag.role.is_some() {
            let depth = self.depth;
            *self = Self { depth, entry: depth, own: depth, role: tag.role, ..Self::default() };
        }
    }

    fn enter_phase(&mut self, tag: &Tag, shape: Option<Shape>) {
        self.phase = match (self.phase, tag.phase) {
            (Phase::None, None) if shape == Some(Shape::Fetch) => Phase::Fetch,
            (Phase::None, Some(phase)) => phase,
            // A loader that wraps another starts and stops it while it is asked for a batch.
            (Phase::Batch | Phase::Starting, Some(phase @ (Phase::Starting | Phase::Stopping))) => phase,
            (phase, _) => phase,
        };
    }

    /// `asks` says that the frame is a trainer's loop, on the line that gets a batch.
    fn enter_loader(&mut self, tag: &Tag, node: StackId, instance: Option<u16>, asks: bool) {
        if asks && self.phase == Phase::None {
            (self.phase, self.ask) = (Phase::Batch, Some(node));
            if self.zone == Zone::Outside {
                (self.zone, self.row, self.entry) = (Zone::Free, RowId::OTHER, self.depth);
            }
        }

        self.loader = self.loader.or(tag.loader);
        self.instance = self.instance.or(instance);
    }

    /// The user's code and submitted tasks are work, also under a frame that otherwise only waits.
    fn enter_wait(&mut self, tag: &Tag, users: bool) {
        self.waiting = match (self.waiting, tag.waiting) {
            _ if users || tag.traits.contains(Traits::TASK) => tag.waiting,
            (None | Some(Waiting::Pause), Some(inner)) => Some(inner),
            (outer, _) => outer,
        };
    }

    /// A library alone marks a pool thread only at the root, since any thread may call into it.
    fn enter_pool(&mut self, tag: &Tag, tags: &Tags, language: FrameKind) {
        let at_root = self.root == self.depth;
        if self.pool.is_none() && self.python.is_none() && self.role.is_none() {
            self.pool = tag.pool.filter(|&rule| at_root || !tags.rule(rule).frame.symbol.is_empty());
        }
        self.root =
            self.root.saturating_add(u16::from(at_root && tag.system && language == FrameKind::Native));
    }

    fn enter_time(&mut self, tag: &Tag, function: &Function) {
        let language = function.kind;
        use TimeKind::{Allocation, Copy, Gc, Interpreter, Kernel, Native, PageFault, Spin};
        let in_call = language == FrameKind::Kernel || function.name == Function::AT_CALL;
        self.yields = tag.yields || (self.yields && (in_call || tag.system));
        self.kind = match (language, self.kind, tag.time) {
            (FrameKind::Python, ..) => Interpreter,
            (_, Gc, _) | (_, _, Some(Gc)) => Gc,
            (FrameKind::Marker, ..) if !self.yields => TimeKind::Unknown,
            (_, PageFault, _) | (_, _, Some(PageFault)) => PageFault,
            _ if self.yields => Spin,
            (_, Allocation, None | Some(Copy | Interpreter)) => Allocation,
            (FrameKind::Kernel, _, Some(Allocation)) => Allocation,
            (FrameKind::Kernel, ..) => Kernel,
            (_, _, Some(kind)) => kind,
            (_, Copy, None) => Copy,
            (_, _, None) => Native,
        };
    }
}
