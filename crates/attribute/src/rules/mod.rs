//! Rules: what frames mean. All knowledge of frameworks is in the files under `rules/`.

mod parse;
mod pattern;

pub use parse::RulesError;
pub(crate) use pattern::Matcher;

use crate::{Phase, TimeKind};

const BUILTIN: [(&str, &str); 3] = [
    ("native.toml", include_str!("../../rules/native.toml")),
    ("loader.toml", include_str!("../../rules/loader.toml")),
    ("libraries.toml", include_str!("../../rules/libraries.toml")),
];

/// A frame's part in a pipeline.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Shape {
    Stage,
    StartUp,
    Wrapper,
    Container,
    Transform,
    Fetch,
    Dataset,
    Model,
    Helper,
}

/// A loop that gives a thread its role.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Loop {
    /// The start of a child process: the frames before it are its parent's.
    Process,
    Worker,
    Feeder,
    PinMemory,
}

/// What a rule says of the frames that it matches.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Shape(Shape),
    Loop(Loop),
    Phase(Phase),
    Time(TimeKind),
    /// A busy wait that spends most of its time in the kernel.
    Yield,
    Pool,
    /// Code that starts threads or serves everybody, and so tells nothing of whose work it is.
    System,
    Plumbing,
    /// Code for one instruction set, among which a library chooses.
    Dispatch,
    Backward,
}

/// The tables of a rules file. Where two of one file's rules disagree, the earlier kind wins.
const KINDS: [(&str, Kind); 29] = [
    ("stage", Kind::Shape(Shape::Stage)),
    ("start-up", Kind::Shape(Shape::StartUp)),
    ("wrapper", Kind::Shape(Shape::Wrapper)),
    ("container", Kind::Shape(Shape::Container)),
    ("transform", Kind::Shape(Shape::Transform)),
    ("fetch", Kind::Shape(Shape::Fetch)),
    ("dataset", Kind::Shape(Shape::Dataset)),
    ("model", Kind::Shape(Shape::Model)),
    ("helper", Kind::Shape(Shape::Helper)),
    ("process", Kind::Loop(Loop::Process)),
    ("worker", Kind::Loop(Loop::Worker)),
    ("feeder", Kind::Loop(Loop::Feeder)),
    ("pin-memory", Kind::Loop(Loop::PinMemory)),
    ("epoch-start", Kind::Phase(Phase::Starting)),
    ("epoch-end", Kind::Phase(Phase::Stopping)),
    ("next-batch", Kind::Phase(Phase::Batch)),
    ("idle", Kind::Phase(Phase::Idle)),
    ("page-fault", Kind::Time(TimeKind::PageFault)),
    ("allocation", Kind::Time(TimeKind::Allocation)),
    ("copy", Kind::Time(TimeKind::Copy)),
    ("yield", Kind::Yield),
    ("spin", Kind::Time(TimeKind::Spin)),
    ("interpreter", Kind::Time(TimeKind::Interpreter)),
    ("compute", Kind::Time(TimeKind::Native)),
    ("pool", Kind::Pool),
    ("system", Kind::System),
    ("plumbing", Kind::Plumbing),
    ("dispatch", Kind::Dispatch),
    ("backward", Kind::Backward),
];

/// One table of a rules file.
#[derive(Debug, Clone)]
pub(crate) struct Rule {
    pub kind: Kind,
    pub frame: Matcher,
    /// Tests on the nearest calling frame of the same language, helpers aside.
    pub caller: Option<Matcher>,
    pub name: Option<String>,
    /// It holds only under a dataset or a container.
    pub in_pipeline: bool,
    /// A transform keeps the stages inside it.
    pub whole: bool,
    /// A pool serves only the thread that created it.
    pub owned: bool,
}

/// The built-in rules and any that users added, strongest first.
#[derive(Debug, Clone)]
pub struct Rules {
    pub(crate) list: Vec<Rule>,
}

impl Rules {
    /// The rules that ship with feedscope.
    pub fn builtin() -> Self {
        let mut rules = Self { list: Vec::new() };
        for (name, text) in BUILTIN {
            rules.add_file(name, text.as_bytes()).expect("the built-in rules are valid");
        }
        rules
    }

    /// Adds the rules in `text`, which win over all earlier ones. `name` is for messages.
    pub fn add_file(&mut self, name: &str, text: &[u8]) -> Result<(), RulesError> {
        self.list.splice(..0, parse::file(name, text)?);
        Ok(())
    }
}
