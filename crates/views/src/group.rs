//! Sums the selected samples into the rows of a table.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use feedscope_attribute::{Label, Operator, RowId, TimeKind, operators};
use feedscope_profile::{FrameId, FunctionId, Id, Isa, ProcessId, Profile, Sample, Table, ThreadId, keys};
use rustc_hash::FxHashMap;

use crate::Scope;
use crate::metric::{Metric, Sum, has_fact, is_imported};
use crate::names::{Naming, Tasks};
use crate::stacks::framing;

/// What a table has a row for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum By {
    /// Transforms, the loader's stages, and in brackets what is no preprocessing.
    Transform,
    /// Python, native and kernel functions.
    Function,
    /// The libraries of the innermost frames.
    Library,
    /// ATen's operators, forward apart from backward.
    Operator,
    /// Processes.
    Process,
    /// Threads.
    Thread,
    /// The lines of the user's own code, each with the library code below it.
    Line,
}

impl By {
    /// The table that suits `profile`: another profiler's stacks seldom name transforms.
    pub fn usual(profile: &Profile) -> Self {
        if is_imported(profile) && !has_fact(profile, keys::fact::STEPS) {
            Self::Function
        } else {
            Self::Transform
        }
    }

    /// Whether rows have an inclusive weight beside their own.
    pub fn has_callees(self) -> bool {
        matches!(self, Self::Function | Self::Operator)
    }

    pub(crate) fn heading(self) -> &'static str {
        match self {
            Self::Transform => "Transform",
            Self::Function => "Function",
            Self::Library => "Library",
            Self::Operator => "Operator",
            Self::Process => "Process",
            Self::Thread => "Thread",
            Self::Line => "Line",
        }
    }
}

/// What tells one row from another, also between recordings.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Identity {
    pub name: String,
    /// A function's library or file, an operator's direction, or a line's function.
    pub home: String,
    /// Two processes or threads may have one name.
    pub task: Option<(ProcessId, Option<ThreadId>)>,
}

impl Identity {
    pub fn named(name: impl Into<String>) -> Self {
        Self { name: name.into(), ..Self::default() }
    }
}

const NO_OPERATOR: &str = "[no operator]";
const NO_LINE: (u32, &str) = (u32::MAX, "[library code only]");

/// The vector widths, in the order of [`Group::vectors`], with their keys in JSON.
pub(crate) const VECTORS: [(Isa, &str); 6] = [
    (Isa::Scalar, "scalar"),
    (Isa::Sse, "sse"),
    (Isa::Avx, "avx"),
    (Isa::Avx512, "avx512"),
    (Isa::Amx, "amx"),
    (Isa::Unknown, "unknown"),
];

/// The samples of one row.
#[derive(Debug, Clone, Default)]
pub(crate) struct Group {
    pub identity: Identity,
    pub own: Sum,
    /// For functions: the weight of the stacks that hold it.
    pub inclusive: Option<u64>,
    pub kinds: [u64; TimeKind::ALL.len()],
    pub vectors: [u64; VECTORS.len()],
    /// Other events' weights, by name.
    pub counters: BTreeMap<String, u64>,
    /// Its own weight under each transform.
    pub rows: BTreeMap<RowId, u64>,
}

impl Group {
    /// `parts` as one row called `name`.
    pub fn sum<'a>(name: &str, parts: impl IntoIterator<Item = &'a Group>) -> Self {
        let mut whole = Self { identity: Identity::named(name), ..Self::default() };
        for part in parts {
            whole.own += part.own;
            whole.kinds.iter_mut().zip(part.kinds).for_each(|(total, weight)| add(total, weight));
            whole.vectors.iter_mut().zip(part.vectors).for_each(|(total, weight)| add(total, weight));
            part.counters
                .iter()
                .for_each(|(name, &weight)| add(whole.counters.entry(name.clone()).or_default(), weight));
            part.rows.iter().for_each(|(&row, &weight)| add(whole.rows.entry(row).or_default(), weight));
        }
        whole
    }

    pub fn spin(&self) -> u64 {
        self.kinds[TimeKind::Spin as usize]
    }

    /// For a row of a table of transforms.
    pub fn is_preprocessing(&self, scope: &Scope) -> bool {
        let rows = &scope.attribution.rows;
        match self.rows.keys().next() {
            Some(&row) => rows[row].preprocessing,
            // A traced step may be too short for any sample.
            None => {
                scope.attribution.row_named(&self.identity.name).is_none_or(|row| rows[row].preprocessing)
            }
        }
    }
}

fn add(total: &mut u64, weight: u64) {
    *total = total.saturating_add(weight);
}

/// The rows of one table, while they are summed.
pub(crate) struct Grouping<'a> {
    scope: &'a Scope<'a>,
    by: By,
    naming: Naming,
    tasks: Tasks<'a>,
    groups: Vec<Group>,
    by_identity: FxHashMap<Identity, usize>,
    by_subject: FxHashMap<u32, usize>,
}

impl<'a> Grouping<'a> {
    /// Sums the own weights of `metric`.
    pub fn new(scope: &'a Scope<'a>, metric: &Metric, by: By, naming: Naming) -> Self {
        let mut grouping = Self {
            scope,
            by,
            naming,
            tasks: Tasks::new(scope.profile, scope.attribution),
            groups: Vec::new(),
            by_identity: FxHashMap::default(),
            by_subject: FxHashMap::default(),
        };
        if by == By::Operator {
            grouping.sum_operators(metric);
            return grouping;
        }
        let sums = scope.sum_by(metric, |sample, label| {
            (grouping.subject(sample, label), label.row, label.kind, sample.isa)
        });
        for ((subject, row, kind, isa), sum) in sums {
            let place = grouping.place(subject);
            let group = &mut grouping.groups[place];
            group.own += sum;
            add(group.rows.entry(row).or_default(), sum.weight);
            add(&mut group.kinds[kind as usize], sum.weight);
            if let Some(place) = VECTORS.iter().position(|&(other, _)| other == isa) {
                add(&mut group.vectors[place], sum.weight);
            }
        }
        grouping
    }

    /// What is in no operator gets a row of its own, so that the rows add up to the whole.
    fn sum_operators(&mut self, metric: &Metric) {
        let scope = self.scope;
        let spins = |index: usize| scope.attribution.labels[index].kind == TimeKind::Spin;
        let events = || scope.profile.events.iter().map(|(id, _)| id).filter(|&id| metric.covers(id));
        let find = |selected: &dyn Fn(usize) -> bool| {
            events()
                .flat_map(|event| operators(scope.profile, scope.attribution, event, selected))
                .collect::<Vec<_>>()
        };
        let identity = |operator: &Operator| Identity {
            home: if operator.backward { "backward" } else { "forward" }.into(),
            ..Identity::named(&operator.name)
        };
        let whole = Grouping::new(scope, metric, By::Transform, self.naming).groups;
        let mut rest = Group { vectors: Default::default(), ..Group::sum(NO_OPERATOR, &whole) };
        let take = |total: &mut u64, part: u64| *total = total.saturating_sub(part);
        for operator in find(&|index| scope.keeps(index)) {
            let (samples, weight) = (operator.samples, operator.own);
            let variance = metric.variance(weight / samples.max(1)) * samples as f64;
            let place = self.place_of(identity(&operator));
            let group = &mut self.groups[place];
            group.own += Sum { samples, weight, variance };
            add(group.inclusive.get_or_insert(0), operator.inclusive);
            add(group.rows.entry(operator.row).or_default(), weight);
            take(&mut rest.own.samples, samples);
            take(&mut rest.own.weight, weight);
            take(rest.rows.entry(operator.row).or_default(), weight);
            rest.own.variance = (rest.own.variance - variance).max(0.0);
        }
        for operator in find(&|index| spins(index) && scope.keeps(index)) {
            let place = self.place_of(identity(&operator));
            add(&mut self.groups[place].kinds[TimeKind::Spin as usize], operator.own);
            take(&mut rest.kinds[TimeKind::Spin as usize], operator.own);
        }
        if rest.own.samples > 0 {
            let place = self.place_of(rest.identity.clone());
            self.groups[place] = rest;
        }
    }

    /// The id of the row, function, process, thread or frame that a sample counts for.
    fn subject(&self, sample: &Sample, label: &Label) -> u32 {
        let profile = self.scope.profile;
        match self.by {
            By::Transform | By::Operator => label.row.index() as u32,
            By::Function | By::Library => profile.frames[profile.stacks[sample.stack].frame].function.0,
            By::Process => profile.threads[sample.thread].process.0,
            By::Thread => sample.thread.0,
            By::Line => {
                let frame = self.scope.attribution.users_frame(label.under.unwrap_or(sample.stack));
                frame.map_or(NO_LINE.0, |frame| frame.0)
            }
        }
    }

    fn identity(&self, subject: u32) -> Identity {
        let (profile, naming) = (self.scope.profile, self.naming);
        let function = || &profile.functions[FunctionId(subject)];
        let named = |name: String| Identity::named(name);
        match self.by {
            By::Transform | By::Operator => {
                named(self.scope.attribution.rows[RowId::new(subject as usize)].name.clone())
            }
            By::Function => {
                Identity { home: naming.home(profile, function()), ..named(naming.function(function())) }
            }
            By::Library => named(naming.library(profile, function())),
            By::Line if subject == NO_LINE.0 => Identity::named(NO_LINE.1),
            By::Line => {
                let frame = &profile.frames[FrameId(subject)];
                let function = &profile.functions[frame.function];
                let name = format!("{}:{}", naming.home(profile, function), frame.line);
                Identity { home: naming.function(function), ..named(name) }
            }
            By::Process => {
                let process = ProcessId(subject);
                Identity { task: Some((process, None)), ..named(self.tasks.process(process)) }
            }
            By::Thread => {
                let thread = ThreadId(subject);
                Identity {
                    task: Some((profile.threads[thread].process, Some(thread))),
                    ..named(self.tasks.thread(thread))
                }
            }
        }
    }

    fn place(&mut self, subject: u32) -> usize {
        if let Some(&place) = self.by_subject.get(&subject) {
            return place;
        }
        let place = self.place_of(self.identity(subject));
        self.by_subject.insert(subject, place);
        place
    }

    /// The place of the row of `identity`, which is added if it is new.
    pub fn place_of(&mut self, identity: Identity) -> usize {
        *self.by_identity.entry(identity).or_insert_with_key(|identity| {
            self.groups.push(Group { identity: identity.clone(), ..Group::default() });
            self.groups.len() - 1
        })
    }

    /// Adds each function's inclusive weight. Under a chosen transform, callers start at its entry.
    pub fn include_callers(&mut self, metric: &Metric) {
        let scope = self.scope;
        if has_fact(scope.profile, keys::fact::FLAT) {
            return self.include_counted(metric);
        }
        let sums =
            scope.sum_by(metric, |sample, label| (framing(label, scope.names_transforms()), sample.stack));
        let mut places: Table<FunctionId, Option<usize>> = scope.profile.functions.map(|_| None);
        // A recursive function counts once per stack.
        let mut last_stack = Vec::new();
        for (number, ((label, stack), sum)) in sums.into_iter().enumerate() {
            for frame in label.tower(scope.profile, stack) {
                let function = scope.profile.frames[frame].function;
                let place = *places[function].get_or_insert_with(|| self.place(function.0));
                last_stack.resize(self.groups.len(), None);
                if last_stack[place].replace(number) != Some(number) {
                    add(self.groups[place].inclusive.get_or_insert(0), sum.weight);
                }
            }
        }
    }

    /// Adds the weights of another event to each row.
    pub fn count(&mut self, counter: &Metric) {
        for group in Grouping::new(self.scope, counter, self.by, self.naming).groups {
            let place = self.place_of(group.identity);
            self.groups[place].counters.insert(counter.name.clone(), group.own.weight);
        }
    }

    /// A flat list has no stacks, but may bring its own inclusive counts.
    fn include_counted(&mut self, metric: &Metric) {
        let name = format!("{}{}", metric.name, keys::event::INCLUSIVE);
        let Ok(counted) = Metric::choose(self.scope.profile, Some(&name)) else { return };
        for group in Grouping::new(self.scope, &counted, self.by, self.naming).groups {
            let place = self.place_of(group.identity);
            self.groups[place].inclusive = Some(group.own.weight);
        }
    }

    /// The rows, the heaviest first. In a table of transforms, preprocessing comes before the rest.
    pub fn finish(mut self) -> Vec<Group> {
        let mut groups = std::mem::take(&mut self.groups);
        let last = |group: &Group| match self.by {
            By::Transform => !group.is_preprocessing(self.scope),
            By::Operator => group.inclusive.is_none(),
            By::Line => group.identity.name == NO_LINE.1,
            _ => false,
        };
        groups.sort_by(|a, b| {
            let rank = |group: &Group| (last(group), Reverse(group.own.weight), Reverse(group.inclusive));
            rank(a).cmp(&rank(b)).then_with(|| a.identity.cmp(&b.identity))
        });
        groups
    }
}
