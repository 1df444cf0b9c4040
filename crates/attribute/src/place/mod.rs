//! Reads each stack from its outermost frame inwards, and says where in a pipeline it ends.
//!
//! A node's [`Place`] follows from its parent's and its own frame, so the tree takes one pass.

mod rows;
mod zone;

use feedscope_profile::{FrameId, FrameKind, Profile, Source, StackId, Table, keys};

pub(crate) use self::rows::{Nesting, NestingId, RowBook};
pub(crate) use self::zone::Zone;
use crate::rules::{Loop, Shape};
use crate::tags::{RuleIndex, Tag, Tags};
use crate::{Phase, RowId, TimeKind};

/// What is known at one stack node.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Place {
    pub row: RowId,
    /// A native frame began the row.
    pub native_row: bool,
    /// The depth at which the row began.
    pub entry: u16,
    /// The number of frames up to and including this one.
    pub depth: u16,
    /// The depth at which this process's own frames begin.
    pub own: u16,
    pub zone: Zone,
    /// The containers and transforms that led here.
    pub nesting: NestingId,
    pub role: Option<Loop>,
    pub phase: Phase,
    pub kind: TimeKind,
    /// The stack ends in a loop that yields the CPU, or in its system call.
    pub yields: bool,
    /// The stack starts in this pool's thread loop.
    pub pool: Option<RuleIndex>,
    /// The innermost Python frame that is no helper.
    pub python: Option<FrameId>,
    /// The number of outermost frames that are system code, such as `clone` and `start_thread`.
    pub root: u16,
}

/// The place of every stack node.
pub(crate) fn places(profile: &Profile, tags: &Tags, book: &mut RowBook) -> Table<StackId, Place> {
    let mut places = Table::<StackId, Place>::default();
    for node in profile.stacks.values() {
        let mut place = node.parent.map_or_else(Place::default, |parent| places[parent]);
        let language = profile.function_of(node.frame).kind;
        let caller = match language {
            FrameKind::Python => place.python,
            _ => node.parent.map(|parent| profile.stacks[parent].frame),
        };
        let tag = tags.called_by(node.frame, caller);
        place.enter_loop(&tag);
        let shape = zone::enter(&mut place, node.frame, &tag, profile, tags, book);
        place.enter_phase(&tag, shape);
        place.enter_pool(&tag, tags, language);
        place.enter_time(&tag, language);
        if language == FrameKind::Python && shape != Some(Shape::Helper) {
            place.python = Some(node.frame);
        }
        place.depth = place.depth.saturating_add(1);
        places.push(place);
    }
    places
}

/// An imported trace has no code to apply rules to: the outermost frame of each stack names its row.
/// Returns the rows that are operators of a model rather than steps of a loader.
pub(crate) fn name_imported_steps(
    profile: &Profile,
    places: &mut Table<StackId, Place>,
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
            (places[sample.stack].row, places[sample.stack].entry) = (row, 0);
            if !matches!(&profile.runs[run].source, Source::Import(format) if format == "lotus-trace") {
                operators.push(row);
            }
        }
    }
    operators
}

impl Place {
    /// A forked worker keeps the trainer's frames, which say nothing about it.
    fn enter_loop(&mut self, tag: &Tag) {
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

    /// A library alone marks a pool thread only at the root, since any thread may call into it.
    fn enter_pool(&mut self, tag: &Tag, tags: &Tags, language: FrameKind) {
        let at_root = self.root == self.depth;
        if self.pool.is_none() && self.python.is_none() && self.role.is_none() {
            self.pool = tag.pool.filter(|&rule| at_root || !tags.rule(rule).frame.symbol.is_empty());
        }
        self.root =
            self.root.saturating_add(u16::from(at_root && tag.system && language == FrameKind::Native));
    }

    fn enter_time(&mut self, tag: &Tag, language: FrameKind) {
        use TimeKind::{Allocation, Copy, Interpreter, Kernel, Native, PageFault, Spin};
        let in_kernel = language == FrameKind::Kernel;
        self.yields = tag.yields || (self.yields && (in_kernel || tag.system));
        self.kind = match (language, self.kind, tag.time) {
            (FrameKind::Python, ..) => Interpreter,
            (FrameKind::Marker, ..) => TimeKind::Unknown,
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
