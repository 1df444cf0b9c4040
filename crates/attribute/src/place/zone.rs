//! Which frame starts which row: the outermost transform that is no container.

use feedscope_profile::{Frame, FrameId, FrameKind, Function, Profile};

use super::{Nesting, Place, RowBook};
use crate::rules::{Kind, Rule, Shape};
use crate::tags::{RuleIndex, Tag, Tags};
use crate::{RowId, names};

/// What the frames so far make of the next one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Zone {
    /// Not in a pipeline: only what a rule names gets a row.
    #[default]
    Outside,
    /// In a loader's fetch: what is no dataset gets the row of this rule.
    Fetch(RuleIndex),
    /// In a dataset: what it calls is a step.
    Dataset,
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
    /// In the constructor of a transform, outside any pipeline.
    Constructor,
}

/// One frame being entered.
struct Entry<'a> {
    place: &'a mut Place,
    book: &'a mut RowBook,
    profile: &'a Profile,
    frame: &'a Frame,
    function: &'a Function,
}

/// Moves `place` into `frame`, and returns the shape that the frame has there.
pub(super) fn enter(
    place: &mut Place,
    frame: FrameId,
    tag: &Tag,
    profile: &Profile,
    tags: &Tags,
    book: &mut RowBook,
) -> Option<Shape> {
    let index = if place.zone == Zone::Outside { tag.outside } else { tag.inside };
    let function = profile.function_of(frame);
    let mut entry = Entry { place, book, profile, frame: &profile.frames[frame], function };
    match index.map(|index| (index, tags.rule(index))) {
        Some((index, rule @ Rule { kind: Kind::Shape(shape), .. })) => {
            entry.known(*shape, rule, index);
            Some(*shape)
        }
        _ if tag.system => None,
        _ => {
            entry.unknown(tags);
            None
        }
    }
}

impl Entry<'_> {
    fn known(&mut self, shape: Shape, rule: &Rule, index: RuleIndex) {
        use Zone::{Constructor, Container, Dataset, Fetch, Glue, Guess, Outside, Step, Whole, Wrapper};
        let step = if rule.whole { Whole } else { Step };
        let is_object = matches!(shape, Shape::Wrapper | Shape::Container | Shape::Transform);
        match (shape, self.place.zone) {
            (Shape::Helper, _) | (_, Constructor) => {}
            (Shape::StartUp, _) => self.start(RowId::START_UP, Outside),
            (_, Whole) => {}
            (Shape::Stage, _) => {
                let row = self.book.row(&self.name(rule));
                self.start(row, Whole);
            }
            // Importing the model's modules does not run it.
            (Shape::Model, _) if self.place.row == RowId::START_UP && rule.frame.function.is_empty() => {}
            (Shape::Model, _) => self.start(RowId::MODEL, Outside),
            (_, Outside) if is_object && names::is_constructor(self.function) => {
                self.start(RowId::START_UP, Constructor);
            }
            (_, Dataset | Glue) if is_object && names::is_constructor(self.function) => {
                self.step(&self.name(rule), Step);
            }
            (Shape::Fetch, Outside | Dataset | Glue | Fetch(_)) => self.start(RowId::OTHER, Fetch(index)),
            (Shape::Dataset, Outside | Dataset | Glue | Fetch(_)) => {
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

    fn unknown(&mut self, tags: &Tags) {
        let language = self.function.kind;
        let is_python = language == FrameKind::Python;
        let in_pipeline = matches!(self.place.zone, Zone::Dataset | Zone::Container(_) | Zone::Wrapper(_));
        match self.place.zone {
            // Without receivers, as in other tools' files, only the callee can name the step.
            _ if is_python && self.frame.receiver.is_none() && names::is_module_call(self.function) => {}
            _ if is_python && in_pipeline && names::is_call(self.function) && self.class().is_none() => {
                self.step(&self.callee(), Zone::Wrapper(language));
            }
            Zone::Fetch(rule) if is_python => {
                let row = self.book.row(tags.rule(rule).name.as_deref().unwrap_or_default());
                self.start(row, Zone::Glue);
            }
            Zone::Dataset if is_python => {
                let zone = if names::is_call(self.function) { Zone::Guess } else { Zone::Glue };
                self.step(&self.callee(), zone);
            }
            Zone::Container(own) if own == language => self.step(&self.callee(), Zone::Guess),
            Zone::Wrapper(own) if own == language => self.step(&self.callee(), Zone::Step),
            _ => {}
        }
    }

    /// The name of a frame that `rule` matched.
    fn name(&self, rule: &Rule) -> String {
        if let Some(name) = &rule.name {
            return name.clone();
        }
        if self.function.kind != FrameKind::Python {
            let symbol = names::symbol(&self.function.name);
            let pattern = rule.frame.symbol.iter().find(|pattern| pattern.matches(symbol));
            return names::native(symbol, pattern.and_then(|pattern| pattern.first_star()));
        }
        let is_method = !rule.frame.class.is_empty() || names::bare(self.function).starts_with("__");
        self.class().filter(|_| is_method).unwrap_or_else(|| self.callee())
    }

    /// The name of something that was called: an object's class, or else the function.
    fn callee(&self) -> String {
        if self.function.kind != FrameKind::Python {
            return names::native(&self.function.name, None);
        }
        let class = self.class().filter(|_| names::is_call(self.function));
        class.unwrap_or_else(|| names::python_function(self.function, self.frame.line))
    }

    fn class(&self) -> Option<String> {
        match self.frame.receiver {
            Some(class) => Some(self.profile.classes[class].name.clone()),
            None => names::defining_class(self.function).map(|class| class.name),
        }
    }

    fn nest(&mut self, name: &str) {
        self.place.nesting = self.book.nest(Nesting {
            parent: self.place.nesting,
            name: name.to_owned(),
            position: self.frame.position,
            entered: self.frame.function,
        });
    }

    fn step(&mut self, name: &str, zone: Zone) {
        self.nest(name);
        let row = self.book.step(name, self.place.nesting);
        self.start(row, zone);
    }

    fn start(&mut self, row: RowId, zone: Zone) {
        if self.place.row != row {
            (self.place.row, self.place.entry) = (row, self.place.depth);
            self.place.native_row = self.function.kind != FrameKind::Python;
        }
        self.place.zone = zone;
    }
}
