//! The four views of stacks, as the frames that graphs and exports show.

use feedscope_attribute::{Label, RowId};
use feedscope_profile::{
    EventId, EventKind, FrameId, FrameKind, Function, ProcessId, Sample, StackId, Table, ThreadId, Wait,
};
use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::metric::{Metric, Sum, is_imported};
use crate::names::{self, Naming};
use crate::{Error, Scope};

/// What the stacks of a graph or an export are made of.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum View {
    /// The row's name, then the frames from the transform's entry down.
    #[default]
    Transforms,
    /// The process's role, then the whole stack.
    Calls,
    /// Native and kernel frames only.
    Native,
    /// The thread's role, then where it is off the CPU and why.
    Waiting,
}

/// How stacks are shown.
#[derive(Debug, Clone, Default)]
pub struct Drawing {
    /// What they are made of.
    pub view: View,
    /// The event that gives them their weight, if not the view's usual one.
    pub event: Option<String>,
    /// How functions are named.
    pub naming: Naming,
    /// Whether the frames of the interpreter and the dispatcher are kept.
    pub plumbing: bool,
    /// Whether frames are told apart by source line.
    pub lines: bool,
}

impl Drawing {
    /// The metric to draw, of which `scope` is then known to have samples.
    pub(crate) fn metric(&self, scope: &Scope) -> Result<Metric, Error> {
        let usual = (self.view == View::Waiting).then_some(Metric::WAIT);
        let metric = Metric::choose(scope.profile, self.event.as_deref().or(usual))?;
        if self.view == View::Waiting && !metric.is_wait() {
            let message =
                format!("the waiting view shows waits, and {} is not one: drop --event", metric.name);
            return Err(Error::Unsupported(message));
        }
        scope.require_samples(&metric)?;
        let profile = scope.profile;
        let is_native = |function: &Function| function.kind == FrameKind::Native;
        if self.view == View::Native && !profile.functions.values().any(is_native) {
            let message = "the recording has Python frames only, so no native view: use --view calls";
            return Err(Error::Unsupported(message.into()));
        }
        Ok(metric)
    }
}

/// What a shown frame stands for, which decides its colour.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Kind {
    Transform,
    Python,
    Native,
    /// A native frame that was found by a guess.
    Guessed,
    Kernel,
    /// Why a thread was off the CPU.
    Wait,
    /// A role, a row that is no preprocessing, or a marker.
    Other,
}

/// One frame as it is shown.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Shown {
    pub label: String,
    /// The label without its file and its marks.
    pub name: String,
    pub kind: Kind,
    /// The library of native code, or the file of Python code.
    pub home: String,
    pub file: String,
    pub line: u32,
}

/// An entry of [`Painter::shown`].
pub(crate) type ShownId = u32;

/// The ending of the label of a frame that was found by a guess.
const GUESS: &str = " [guess]";

/// All that decides a sample's shown stack.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Path {
    first: Option<ShownId>,
    framing: Label,
    stack: StackId,
    last: Option<ShownId>,
}

impl Path {
    /// The stack that it is drawn under, if any, and its own.
    pub fn stacks(&self) -> impl Iterator<Item = StackId> {
        self.framing.under.into_iter().chain([self.stack])
    }
}

/// The distinct frames that have been shown.
#[derive(Debug, Default)]
pub(crate) struct Palette {
    pub frames: Vec<Shown>,
    known: FxHashMap<Shown, ShownId>,
}

impl Palette {
    pub fn intern(&mut self, shown: Shown) -> ShownId {
        *self.known.entry(shown).or_insert_with_key(|shown| {
            self.frames.push(shown.clone());
            self.frames.len() as ShownId - 1
        })
    }

    pub fn marker(&mut self, label: &str, kind: Kind) -> ShownId {
        self.intern(Shown {
            label: label.into(),
            name: label.into(),
            kind,
            home: String::new(),
            file: String::new(),
            line: 0,
        })
    }
}

impl std::ops::Index<ShownId> for Palette {
    type Output = Shown;
    fn index(&self, id: ShownId) -> &Shown {
        &self.frames[id as usize]
    }
}

/// Turns samples into shown stacks.
pub(crate) struct Painter<'a> {
    scope: &'a Scope<'a>,
    drawing: &'a Drawing,
    pub palette: Palette,
    /// Another profiler's stacks have no rows or roles, and are drawn as they came.
    foreign: bool,
    frames: Table<FrameId, Option<ShownId>>,
    rows: Table<RowId, ShownId>,
    processes: Table<ProcessId, ShownId>,
    threads: Table<ThreadId, ShownId>,
    waits: Table<EventId, Option<ShownId>>,
}

impl<'a> Painter<'a> {
    /// Frames are added to `palette`, so that two recordings can share one.
    pub fn new(scope: &'a Scope<'a>, drawing: &'a Drawing, mut palette: Palette) -> Self {
        let (profile, attribution) = (scope.profile, scope.attribution);
        let row_kind = |preprocessing| if preprocessing { Kind::Transform } else { Kind::Other };
        let process_roles = profile.processes.iter().map(|(id, _)| attribution.process_role(id));
        Self {
            scope,
            drawing,
            foreign: is_imported(profile),
            frames: profile.frames.map(|_| None),
            rows: attribution.rows.map(|row| palette.marker(&row.name, row_kind(row.preprocessing))),
            processes: process_roles.map(|role| palette.marker(role, Kind::Other)).collect(),
            threads: attribution.roles.map(|role| palette.marker(role.name(), Kind::Other)),
            waits: profile.events.map(|event| match event.kind {
                EventKind::Wait(wait) => Some(palette.marker(wait_label(wait), Kind::Wait)),
                _ => None,
            }),
            palette,
        }
    }

    pub fn path(&self, sample: &Sample, label: &Label) -> Path {
        let whole = Path {
            first: None,
            framing: Label::default(),
            stack: sample.stack,
            last: self.waits[sample.event],
        };
        match self.drawing.view {
            _ if self.foreign => whole,
            View::Transforms => {
                Path { first: Some(self.rows[label.row]), framing: framing(label, true), ..whole }
            }
            View::Calls => {
                let process = self.scope.profile.threads[sample.thread].process;
                Path { first: Some(self.processes[process]), framing: framing(label, false), ..whole }
            }
            View::Native => whole,
            View::Waiting => Path { first: Some(self.threads[sample.thread]), ..whole },
        }
    }

    /// The selected samples of `metric`, summed by path.
    pub fn sums(&self, metric: &Metric) -> Vec<(Path, Sum)> {
        self.scope.sum_by(metric, |sample, label| self.path(sample, label))
    }

    /// The shown frames of `path`, outermost first. There is always at least one.
    pub fn draw(&mut self, path: Path) -> Vec<ShownId> {
        let profile = self.scope.profile;
        let native = self.drawing.view == View::Native;
        let frames = path.framing.tower(profile, path.stack);
        let mut shown = Vec::with_capacity(frames.len() + 2);
        shown.extend(path.first);
        for (depth, &frame) in frames.iter().enumerate() {
            let function = profile.frames[frame].function;
            // The innermost frame stays, so that self time is drawn where the tables put it.
            let folds = !self.drawing.plumbing && !self.foreign && depth + 1 < frames.len();
            let hidden = match native {
                true => profile.functions[function].kind == FrameKind::Python,
                false => folds && self.scope.attribution.is_plumbing(function),
            };
            if !hidden {
                shown.push(self.show(frame));
            }
        }
        if native && shown.first().is_none_or(|&id| self.palette[id].kind == Kind::Kernel) {
            shown.insert(0, self.palette.marker("[no native stack]", Kind::Other));
        }
        shown.extend(path.last);
        shown
    }

    fn show(&mut self, id: FrameId) -> ShownId {
        if let Some(known) = self.frames[id] {
            return known;
        }
        let (profile, naming) = (self.scope.profile, self.drawing.naming);
        let (frame, function) = (&profile.frames[id], profile.function_of(id));
        let (name, home) = (naming.function(function), naming.home(profile, function));
        let line = if self.drawing.lines { frame.line } else { 0 };
        let place = match line {
            0 if function.kind == FrameKind::Python && !home.is_empty() => format!(" ({home})"),
            0 => String::new(),
            _ => format!(" ({}:{line})", names::file_name(&function.file)),
        };
        let (kind, mark) = match function.kind {
            FrameKind::Native if frame.method.is_guess() => (Kind::Guessed, GUESS),
            FrameKind::Native => (Kind::Native, ""),
            FrameKind::Python => (Kind::Python, ""),
            FrameKind::Kernel => (Kind::Kernel, ""),
            FrameKind::Marker => (Kind::Other, ""),
        };
        let (file, line) = match naming {
            Naming::Portable => (String::new(), line),
            _ => (function.file.clone(), if line > 0 { line } else { function.first_line }),
        };
        let shown = self.palette.intern(Shown {
            label: format!("{name}{place}{mark}"),
            name,
            kind,
            home,
            file,
            line,
        });
        self.frames[id] = Some(shown);
        shown
    }
}

/// What `label` says about a sample's frames, and nothing else, so that equal stacks sum together.
/// They start at the row's entry if `from_entry`.
pub(crate) fn framing(label: &Label, from_entry: bool) -> Label {
    let entry = if from_entry { label.entry } else { 0 };
    Label { under: label.under, skip: label.skip, entry, ..Label::default() }
}

fn wait_label(wait: Wait) -> &'static str {
    match wait {
        Wait::Core => "[waiting for a core]",
        Wait::Io => "[blocked on IO]",
        Wait::Gil => "[waiting for the GIL]",
        Wait::Lock => "[blocked on a lock]",
        Wait::Peer => "[blocked on another process]",
        Wait::Sleep => "[asleep]",
        Wait::Unknown => "[blocked]",
    }
}
