//! Which frame starts which row: the outermost transform that is no container.

use feedscope_profile::{Frame, FrameId, FrameKind, Function, FunctionId, Profile};
use rustc_hash::FxHashMap;

use super::{Context, Nesting, RowBook};
use crate::rules::{Duty, Kind, Rule, Shape};
use crate::tags::{RuleIndex, Tag, Tags};
use crate::{Phase, RowId, Traits, names};

/// What the frames so far make of the next one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Zone {
    /// Not in a pipeline: only what a rule names gets a row.
    #[default]
    Outside,
    /// In a loader's fetch: what is no dataset gets the row of this rule.
    Fetch(RuleIndex),
    /// In a dataset, or one of a chain of generators: what it calls is a step.
    Dataset,
    /// In a loader that is made of plain functions: the user's innermost one is the step.
    Free,
    /// In a container of this language: what it calls is a step.
    Container(FrameKind),
    /// In a wrapper of this language: what it calls gives the name.
    Wrapper(FrameKind),
    /// In a plain function under a dataset. It may be mere glue around a pipeline.
    Glue,
    /// In a step that no rule names. A container inside would make it one too.
    Guess,
    /// In a transform. Only a stage or an import takes time away from it.
    Step,
    /// In a stage, or a transform that keeps its stages.
    Whole,
    /// In the constructor of a transform, outside any pipeline, or in the model's compiler.
    Constructor,
}

/// One frame being entered.
struct Entry<'a> {
    context: &'a mut Context,
    book: &'a mut RowBook,
    profile: &'a Profile,
    frame: &'a Frame,
    function: &'a Function,
    /// Whether it is the user's own code.
    users: bool,
}

/// Moves `context` into `frame`, and returns the shape that the frame has there. `draws` has the last
/// line on which each function resumes an iterator.
pub(super) fn enter(
    context: &mut Context,
    frame: FrameId,
    tag: &Tag,
    profile: &Profile,
    tags: &Tags,
    draws: &FxHashMap<FunctionId, u32>,
    book: &mut RowBook,
) -> Option<Shape> {
    let index = if context.zone == Zone::Outside { tag.outside } else { tag.inside };
    let function = profile.function_of(frame);
    let frame = &profile.frames[frame];
    let mut entry = Entry { context, book, profile, frame, function, users: tags.users[frame.function] };
    match index.map(|index| (index, tags.rule(index))) {
        Some((index, rule @ Rule { kind: Kind::Shape(shape), .. })) => {
            entry.known(*shape, rule, index);
            Some(*shape)
        }
        _ if tag.system || tag.phase == Some(Phase::Batch) => None,
        _ => {
            entry.unknown(tag, tags, draws);
            None
        }
    }
}

impl Entry<'_> {
    fn known(&mut self, shape: Shape, rule: &Rule, index: RuleIndex) {
        use Zone::{
            Constructor, Container, Dataset, Fetch, Free, Glue, Guess, Outside, Step, Whole, Wrapper,
        };
        let step = if rule.whole { Whole } else { Step };
        let is_object = matches!(shape, Shape::Wrapper | Shape::Container | Shape::Transform);
        match (shape, self.context.zone) {
            (Shape::Model, Constructor) if rule.compiled => {
                self.start(RowId::MODEL, Outside);
                self.context.compiling = false;
            }
            (Shape::Helper, _) | (_, Constructor) => {}
            (Shape::StartUp, _) => self.start(RowId::START_UP, Outside),
            (Shape::Compile, Outside) => {
                self.start(RowId::START_UP, Constructor);
                self.context.compiling = true;
            }
            // One line may get a batch and then compile the step.
            (Shape::Compile, _) => self.context.compiling = true,
            (Shape::Shutdown, _) => self.start(RowId::SHUTDOWN, Outside),
            (_, Whole) => {}
            (Shape::Stage, _) => {
                let row = self.book.row(&self.name(rule));
                self.start(row, Whole);
            }
            // In the trainer's step an op is no step of a pipeline. On a native thread it may be either.
            (Shape::Op, zone)
                if zone == Free
                    || (zone == Dataset && self.context.native_row)
                    || (zone == Outside && self.context.python.is_none()) =>
            {
                self.step(&self.name(rule), Step);
                self.context.loose_op = zone == Outside;
            }
            (Shape::Op, _) => {}
            // Importing the model's modules does not run it.
            (Shape::Model, _) if self.context.row == RowId::START_UP && rule.frame.function.is_empty() => {}
            (Shape::Model, Outside) => self.start(RowId::MODEL, Outside),
            (Shape::Model, _) => {}
            (_, Outside) if is_object && names::is_constructor(self.function) => {
                self.start(RowId::START_UP, Constructor);
            }
            (_, Dataset | Free | Glue) if is_object && names::is_constructor(self.function) => {
                self.step(&self.name(rule), Step);
            }
            (Shape::Fetch, Outside | Dataset | Free | Glue | Fetch(_)) => {
                self.start(RowId::OTHER, Fetch(index))
            }
            (Shape::Dataset, Outside | Dataset | Free | Glue | Fetch(_)) => {
                let row = self.book.row(&self.name(rule));
                self.start(row, Dataset);
            }
            (Shape::Fetch | Shape::Dataset, Container(_) | Wrapper(_) | Guess | Step) => {}
            (_, Step) | (Shape::Transform | Shape::Wrapper, Guess) | (Shape::Wrapper, Wrapper(_)) => {
                self.nest(&self.name(rule));
            }
            (Shape::Container, _) => {
                let name = self.name(rule);
                self.nest(&name);
                let row = self.book.row(&name);
                self.start(row, Container(self.function.kind));
            }
            (Shape::Wrapper, _) => self.step(&self.name(rule), Wrapper(self.function.kind)),
            (Shape::Transform, _) => self.step(&self.name(rule), step),
        }
    }

    fn unknown(&mut self, tag: &Tag, tags: &Tags, draws: &FxHashMap<FunctionId, u32>) {
        let language = self.function.kind;
        let is_python = language == FrameKind::Python;
        let in_pipeline = matches!(self.context.zone, Zone::Dataset | Zone::Container(_) | Zone::Wrapper(_));
        match self.context.zone {
            // Without receivers, as in other tools' files, only the callee can name the step.
            _ if is_python && self.frame.receiver.is_none() && names::is_module_call(self.function) => {}
            // A lambda mostly gives another function its arguments, and that one has a name.
            zone if self.users && !names::is_detail(self.function) && self.is_called_by_rows_lambda() => {
                self.step(&self.callee(), zone);
            }
            // A library's stage that waits for another is idle. In a DataLoader's worker it waits for its helpers.
            Zone::Dataset if tag.waiting.is_some() && !self.users => {
                match self.context.library_row && self.context.role != Some(Duty::Worker) {
                    true => self.start(RowId::OTHER, Zone::Free),
                    false => self.context.zone = Zone::Glue,
                }
            }
            Zone::Dataset if names::is_iterator(self.function) => self.link(Zone::Dataset),
            Zone::Glue if self.users && self.function.generator => self.link(Zone::Dataset),
            // A function that the user hands to a library is a step, however the library calls it.
            Zone::Glue | Zone::Guess if self.users && self.context.library_row => self.dataset_step(),
            Zone::Free if self.users => self.free_step(tags),
            Zone::Free if tag.traits.contains(Traits::DATA) && self.context.row == RowId::OTHER => {
                self.link(Zone::Free)
            }
            Zone::Fetch(rule) if is_python && tags.rule(rule).streams && !self.follows_drawing(draws) => {
                self.link(if self.function.generator { Zone::Dataset } else { Zone::Free });
            }
            _ if is_python && in_pipeline && names::is_call(self.function) && self.class().is_none() => {
                self.step(&self.callee(), Zone::Wrapper(language));
            }
            Zone::Fetch(rule) if is_python => {
                let row = self.book.row(tags.rule(rule).name.as_deref().unwrap_or_default());
                self.start(row, Zone::Glue);
            }
            Zone::Dataset if is_python => self.dataset_step(),
            Zone::Container(own) if own == language => self.step(&self.callee(), Zone::Guess),
            Zone::Wrapper(own) if own == language => self.step(&self.callee(), Zone::Step),
            _ => {}
        }
    }

    fn is_called_by_rows_lambda(&self) -> bool {
        let caller = self.context.python.map(|caller| self.profile.function_of(caller));
        caller.is_some_and(|caller| names::bare(caller) == names::LAMBDA)
            && self.book.name(self.context.row).starts_with(names::LAMBDA)
            && !names::bare(self.function).starts_with('<')
    }

    fn dataset_step(&mut self) {
        self.step(&self.callee(), if names::is_call(self.function) { Zone::Guess } else { Zone::Glue });
    }

    /// Gives the frame a row for its own time, and leaves what it calls to `zone`.
    fn link(&mut self, zone: Zone) {
        let row = self.book.row(&names::link(self.profile, self.frame));
        self.start(row, zone);
    }

    fn free_step(&mut self, tags: &Tags) {
        let in_step = self.context.row != RowId::OTHER;
        let called_by_user =
            self.context.python.is_some_and(|caller| tags.users[self.profile.frames[caller].function]);
        match () {
            _ if in_step && called_by_user && names::is_detail(self.function) => {}
            _ if in_step && names::is_call(self.function) => self.dataset_step(),
            _ => self.link(Zone::Free),
        }
    }

    /// Whether the caller has come past the lines on which it draws items from an iterator.
    fn follows_drawing(&self, draws: &FxHashMap<FunctionId, u32>) -> bool {
        let caller = self.context.python.map(|caller| &self.profile.frames[caller]);
        caller.is_some_and(|caller| draws.get(&caller.function).is_some_and(|&last| caller.line > last))
    }

    /// The name of a frame that `rule` matched.
    fn name(&self, rule: &Rule) -> String {
        if let Some(name) = &rule.name {
            return name.clone();
        }
        if self.function.kind != FrameKind::Python {
            let symbol = names::symbol(&self.function.name);
            let pattern = rule.frame.symbol.iter().find(|pattern| pattern.matches(symbol));
            let name = names::native(symbol, pattern.and_then(|pattern| pattern.first_star()));
            let is_op = matches!(rule.kind, Kind::Shape(Shape::Op | Shape::Dataset));
            return if is_op {
                name.trim_end_matches("Base").trim_end_matches("Op").to_owned()
            } else {
                name
            };
        }
        let is_method = !rule.frame.class.is_empty() || names::bare(self.function).starts_with("__");
        self.class().filter(|_| is_method).unwrap_or_else(|| self.callee())
    }

    fn callee(&self) -> String {
        names::callee(self.profile, self.frame)
    }

    fn class(&self) -> Option<String> {
        names::class(self.profile, self.frame)
    }

    fn nest(&mut self, name: &str) {
        self.context.nesting = self.book.nest(Nesting {
            parent: self.context.nesting,
            name: name.to_owned(),
            position: self.frame.position,
            entered: self.frame.function,
        });
    }

    fn step(&mut self, name: &str, zone: Zone) {
        self.nest(name);
        let row = self.book.step(name, self.context.nesting);
        self.start(row, zone);
    }

    fn start(&mut self, row: RowId, zone: Zone) {
        if self.context.row != row {
            (self.context.row, self.context.entry) = (row, self.context.depth);
            (self.context.library_row, self.context.loose_op) = (!self.users, false);
            self.context.native_row = self.function.kind != FrameKind::Python;
        }
        self.context.zone = zone;
    }
}
