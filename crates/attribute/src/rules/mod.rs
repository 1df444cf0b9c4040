//! Rules: what frames mean. All knowledge of frameworks is in the files under `rules/`.

mod cause;
mod numbers;
mod parse;
mod pattern;
mod probe;
mod traits;

pub use cause::{Cause, During};
use feedscope_profile::hook::Hook;
use feedscope_profile::watch::Watch;
pub use parse::RulesError;
pub(crate) use pattern::{Matcher, Pattern};
pub use traits::Traits;

use crate::{Errand, Exemption, Phase, Purpose, TimeKind, Waiting};

/// Later files win.
const BUILTIN: &[(&str, &str)] = &[
    ("numbers.toml", include_str!("../../rules/numbers.toml")),
    ("probe.toml", include_str!("../../rules/probe.toml")),
    ("native.toml", include_str!("../../rules/native.toml")),
    ("python.toml", include_str!("../../rules/python.toml")),
    ("pytorch.toml", include_str!("../../rules/pytorch.toml")),
    ("frameworks.toml", include_str!("../../rules/frameworks.toml")),
    ("decoders.toml", include_str!("../../rules/decoders.toml")),
    ("loaders.toml", include_str!("../../rules/loaders.toml")),
    ("libraries.toml", include_str!("../../rules/libraries.toml")),
    ("incidents.toml", include_str!("../../rules/incidents.toml")),
    ("gpu.toml", include_str!("../../rules/gpu.toml")),
    ("chores.toml", include_str!("../../rules/chores.toml")),
    ("needless.toml", include_str!("../../rules/needless.toml")),
    ("causes.toml", include_str!("../../rules/causes.toml")),
];

/// A frame's part in a pipeline.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Shape {
    Stage,
    StartUp,
    /// Tracing and compiling the model, which calls its layers without running it.
    Compile,
    Shutdown,
    Wrapper,
    Container,
    Transform,
    Fetch,
    Dataset,
    Model,
    Helper,
    /// An operation of a framework that serves both models and pipelines.
    Op,
}

/// A loop that gives a thread its role.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Duty {
    /// The start of a child process: the frames before it are its parent's.
    Process,
    Worker,
    Feeder,
    PinMemory,
}

/// A frame's part in dealing with a GPU.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum GpuRule {
    Launch,
    Copy,
    Wait,
    /// It gives memory back, for which it waits until the GPU is done.
    Free,
    /// A wait under it is for a copy.
    Transfer,
    /// A copy or a wait under it is for a result.
    Result,
    Collective,
    /// Any other code of the runtime's or the driver's.
    Runtime,
    /// The GPU's idle time under it is named for this chore.
    Chore(crate::Chore),
}

/// What a rule says of the frames that it matches.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Trait(Traits),
    Shape(Shape),
    Duty(Duty),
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
    /// Code that only training, or only evaluation, runs.
    Purpose(Purpose),
    Waiting(Waiting),
    Errand(Errand),
    Exemption(Exemption),
    /// Files that are not the user's.
    Library,
    /// Code that reads files of some format.
    Reader,
    Cause,
    Gpu(GpuRule),
}

/// The tables of a rules file. Where two of one file's rules disagree, the earlier kind wins.
const KINDS: &[(&str, Kind)] = &[
    ("stage", Kind::Shape(Shape::Stage)),
    ("start-up", Kind::Shape(Shape::StartUp)),
    ("compile", Kind::Shape(Shape::Compile)),
    ("shutdown", Kind::Shape(Shape::Shutdown)),
    ("wrapper", Kind::Shape(Shape::Wrapper)),
    ("container", Kind::Shape(Shape::Container)),
    ("transform", Kind::Shape(Shape::Transform)),
    ("fetch", Kind::Shape(Shape::Fetch)),
    ("dataset", Kind::Shape(Shape::Dataset)),
    ("model", Kind::Shape(Shape::Model)),
    ("helper", Kind::Shape(Shape::Helper)),
    ("op", Kind::Shape(Shape::Op)),
    ("process", Kind::Duty(Duty::Process)),
    ("worker", Kind::Duty(Duty::Worker)),
    ("feeder", Kind::Duty(Duty::Feeder)),
    ("pin-memory", Kind::Duty(Duty::PinMemory)),
    ("epoch-start", Kind::Phase(Phase::Starting)),
    ("epoch-end", Kind::Phase(Phase::Stopping)),
    ("next-batch", Kind::Phase(Phase::Batch)),
    ("idle", Kind::Phase(Phase::Idle)),
    ("receive", Kind::Waiting(Waiting::Receive)),
    ("hand-over", Kind::Waiting(Waiting::HandOver)),
    ("pause", Kind::Waiting(Waiting::Pause)),
    ("program", Kind::Errand(Errand::Program)),
    ("storage", Kind::Errand(Errand::Reading)),
    ("checkpoint", Kind::Exemption(Exemption::Checkpoint)),
    ("debugger", Kind::Exemption(Exemption::Debugger)),
    ("launcher", Kind::Exemption(Exemption::Launcher)),
    ("task", Kind::Trait(Traits::TASK)),
    ("data", Kind::Trait(Traits::DATA)),
    ("arrays", Kind::Trait(Traits::ARRAYS)),
    ("tensors", Kind::Trait(Traits::TENSORS)),
    ("layer", Kind::Trait(Traits::LAYER)),
    ("in-place", Kind::Trait(Traits::IN_PLACE)),
    ("shared-lock", Kind::Trait(Traits::SHARED_LOCK)),
    ("clock", Kind::Trait(Traits::CLOCK)),
    ("event-loop", Kind::Trait(Traits::EVENT_LOOP)),
    ("getter", Kind::Trait(Traits::GETTER)),
    ("library", Kind::Library),
    ("shrink", Kind::Trait(Traits::SHRINKS)),
    ("reader", Kind::Reader),
    ("random", Kind::Trait(Traits::RANDOM)),
    ("fixed", Kind::Trait(Traits::FIXED)),
    ("cache", Kind::Trait(Traits::CACHE)),
    ("cause", Kind::Cause),
    ("garbage-collection", Kind::Time(TimeKind::Gc)),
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
    ("training", Kind::Purpose(Purpose::Training)),
    ("evaluation", Kind::Purpose(Purpose::Evaluation)),
    ("step", Kind::Trait(Traits::STEP)),
    ("light", Kind::Trait(Traits::LIGHT)),
    ("indexing", Kind::Trait(Traits::INDEXING)),
    ("runtime", Kind::Trait(Traits::RUNTIME)),
    ("graph", Kind::Trait(Traits::GRAPH)),
    ("device", Kind::Trait(Traits::DEVICE)),
    ("executor", Kind::Trait(Traits::EXECUTOR)),
    ("gpu-launch", Kind::Gpu(GpuRule::Launch)),
    ("gpu-copy", Kind::Gpu(GpuRule::Copy)),
    ("gpu-wait", Kind::Gpu(GpuRule::Wait)),
    ("gpu-free", Kind::Gpu(GpuRule::Free)),
    ("gpu-transfer", Kind::Gpu(GpuRule::Transfer)),
    ("gpu-result", Kind::Gpu(GpuRule::Result)),
    ("collective", Kind::Gpu(GpuRule::Collective)),
    ("gpu-runtime", Kind::Gpu(GpuRule::Runtime)),
    ("saving", Kind::Gpu(GpuRule::Chore(crate::Chore::Checkpoint))),
    ("logging", Kind::Gpu(GpuRule::Chore(crate::Chore::Logging))),
];

/// The table that is about objects, not frames.
const NUMBERS: &str = "numbers";
/// The table that says what the probe hooks.
const PROBE: &str = "probe";

/// One table of a rules file.
#[derive(Debug, Clone)]
pub(crate) struct Rule {
    pub kind: Kind,
    /// The file that has it, if that is a user's, and the line in it.
    pub file: Option<String>,
    pub line: usize,
    pub frame: Matcher,
    /// Tests on the nearest calling frame of the same language, helpers aside.
    pub caller: Option<Matcher>,
    pub name: Option<String>,
    /// It holds only under a dataset or a container.
    pub in_pipeline: bool,
    /// A transform keeps the stages inside it.
    pub whole: bool,
    /// The model runs here, although a compiler's frame has called it.
    pub compiled: bool,
    /// A pool serves only the thread that created it.
    pub owned: bool,
    /// A fetch draws its items from any generator or function; a loader is a stream that workers must split.
    pub streams: bool,
    /// What to set to give a pool one thread, or a loader more workers.
    pub setting: Option<String>,
    /// Each stage of a loader has that setting for itself.
    pub stages: bool,
    /// The names of a device's threads.
    pub threads: Vec<Pattern>,
    pub cause: Option<Box<Cause>>,
}

/// The built-in rules and any that users added, strongest first.
#[derive(Debug, Clone)]
pub struct Rules {
    pub(crate) list: Vec<Rule>,
    watches: Vec<Watch>,
    hooks: Vec<Hook>,
}

impl Rules {
    /// The rules that ship with feedscope.
    pub fn builtin() -> Self {
        let mut rules = Self { list: Vec::new(), watches: Vec::new(), hooks: Vec::new() };
        for (name, text) in BUILTIN {
            rules.add_file(name, text.as_bytes()).expect("the built-in rules are valid");
        }
        rules.list.iter_mut().for_each(|rule| rule.file = None);
        rules
    }

    /// Adds the rules in `text`, which win over all earlier ones. `name` is for messages.
    pub fn add_file(&mut self, name: &str, text: &[u8]) -> Result<(), RulesError> {
        let (rules, watches, hooks) = parse::file(name, text, (numbers::rule, probe::rule))?;
        self.list.splice(..0, rules.into_iter().map(|rule| Rule { file: Some(name.to_owned()), ..rule }));
        self.watches.splice(..0, watches);
        self.hooks.splice(..0, hooks);
        Ok(())
    }

    /// The `[[numbers]]` rules, which are for the recorder.
    pub fn watches(&self) -> &[Watch] {
        &self.watches
    }

    /// The `[[probe]]` rules, which are for the recorder too.
    pub fn hooks(&self) -> &[Hook] {
        &self.hooks
    }
}
