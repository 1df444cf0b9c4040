//! Matches the rules against every frame, once.

use feedscope_profile::{
    ClassId, Frame, FrameId, FrameKind, FunctionId, MarkKind, Profile, StackId, StackNode, Table,
};

use crate::rules::{Duty, GpuRule, Kind, Matcher, Rule, Rules, Shape};
use crate::user_code::{self, Owner};
use crate::{Errand, Exemption, Phase, Purpose, TimeKind, Traits, Waiting, names};

/// An index into the rules, strongest first.
pub(crate) type RuleIndex = u32;

/// What the rules say of one frame: the strongest of each group.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Tag {
    /// Its shape under a dataset or a container.
    pub inside: Option<RuleIndex>,
    /// Its shape anywhere else.
    pub outside: Option<RuleIndex>,
    pub traits: Traits,
    pub pool: Option<RuleIndex>,
    pub dispatch: Option<RuleIndex>,
    /// The rule that names the loader which this frame asks.
    pub loader: Option<RuleIndex>,
    pub cause: Option<RuleIndex>,
    pub waiting: Option<Waiting>,
    pub errand: Option<Errand>,
    pub exemption: Option<Exemption>,
    pub reader: Option<RuleIndex>,
    pub role: Option<Duty>,
    pub phase: Option<Phase>,
    pub time: Option<TimeKind>,
    pub yields: bool,
    pub system: bool,
    pub plumbing: bool,
    pub backward: bool,
    pub purpose: Option<Purpose>,
    pub gpu: Option<GpuRule>,
    /// Some rule depends on having this frame as the caller.
    pub calls: bool,
}

impl Tag {
    fn add(&mut self, index: RuleIndex, rule: &Rule) {
        let strongest = |slot: &mut Option<RuleIndex>| *slot = Some(slot.map_or(index, |old| old.min(index)));
        match rule.kind {
            Kind::Shape(shape) => {
                if shape != Shape::Model || rule.compiled {
                    strongest(&mut self.inside);
                }
                if !rule.in_pipeline {
                    strongest(&mut self.outside);
                }
            }
            Kind::Trait(one) => self.traits |= one,
            Kind::Pool => strongest(&mut self.pool),
            Kind::Dispatch => strongest(&mut self.dispatch),
            Kind::Duty(role) => self.role = self.role.or(Some(role)),
            Kind::Phase(phase) => {
                self.phase = self.phase.or(Some(phase));
                if rule.name.is_some() {
                    strongest(&mut self.loader);
                }
            }
            Kind::Cause => strongest(&mut self.cause),
            Kind::Waiting(waiting) => self.waiting = self.waiting.or(Some(waiting)),
            Kind::Exemption(exemption) => self.exemption = self.exemption.or(Some(exemption)),
            Kind::Errand(errand) => self.errand = self.errand.or(Some(errand)),
            Kind::Reader => strongest(&mut self.reader),
            Kind::Library => {}
            Kind::Time(kind) => self.time = self.time.or(Some(kind)),
            Kind::Yield if self.time.is_none() => (self.time, self.yields) = (Some(TimeKind::Spin), true),
            Kind::Yield => {}
            Kind::System => self.system = true,
            Kind::Plumbing => self.plumbing = true,
            Kind::Gpu(part) => self.gpu = self.gpu.or(Some(part)),
            Kind::Backward => (self.backward, self.purpose) = (true, Some(Purpose::Training)),
            Kind::Purpose(purpose) => self.purpose = self.purpose.or(Some(purpose)),
        }
    }
}

/// The tags of all frames.
pub(crate) struct Tags<'a> {
    profile: &'a Profile,
    rules: &'a Rules,
    /// The rules that have a `caller`.
    conditional: Vec<RuleIndex>,
    /// Whether the threads of JAX or TensorFlow may be running the model.
    pub has_device: bool,
    pub frames: Table<FrameId, Tag>,
    /// Whether each function is the user's own.
    pub users: Table<FunctionId, bool>,
    pub owners: Table<FunctionId, Owner<'a>>,
}

impl<'a> Tags<'a> {
    pub fn new(profile: &'a Profile, rules: &'a Rules) -> Self {
        let select = |test: &dyn Fn(&Rule) -> bool| -> Vec<RuleIndex> {
            (0..).zip(&rules.list).filter(|(_, rule)| test(rule)).map(|(index, _)| index).collect()
        };
        let conditional = select(&|rule| rule.caller.is_some());
        let owners = user_code::find(profile, rules);
        let mut tags = Self {
            profile,
            rules,
            conditional,
            has_device: true,
            frames: Table::default(),
            users: owners.map(|owner| *owner == Owner::User),
            owners,
        };
        let by_function: Table<FunctionId, _> = profile.functions.map(|function| {
            let library = function.library.map_or("", |id| profile.libraries[id].name());
            select(&|rule| {
                rule.caller.is_none()
                    && rule.kind != Kind::Library
                    && rule.threads.is_empty()
                    && rule.frame.matches_function(function, library)
            })
        });
        let by_class: Table<ClassId, _> =
            profile.classes.map(|class| select(&|rule| rule.frame.matches_class(class)));
        tags.frames = profile.frames.map(|frame| {
            let mut tag = Tag::default();
            for &index in &by_function[frame.function] {
                let matcher = &tags.rule(index).frame;
                let class = match frame.receiver {
                    Some(class) => by_class[class].binary_search(&index).is_ok(),
                    None => tags.matches_class(matcher, frame),
                };
                if class && matcher.matches_line(&profile.functions[frame.function], frame.line) {
                    tag.add(index, tags.rule(index));
                }
            }
            tag.calls = tags.rules_under(frame).next().is_some();
            tag
        });
        if tags.trains_outside_the_runtime() {
            tags.has_device = false;
            tags.frames = tags.frames.map(|&tag| tags.without_a_device(tag));
        }
        tags
    }

    /// Whether PyTorch trains the model, so that any calls of JAX are for something else, such as a simulator of its data.
    fn trains_outside_the_runtime(&self) -> bool {
        let backward = self.frames.values().any(|tag| tag.backward)
            || self.profile.marks.iter().any(|mark| mark.kind == MarkKind::Backward);
        // Importing JAX runs its code for gradients too.
        let mut importing = Table::<StackId, bool>::default();
        let mut is_their_step = |node: &StackNode| {
            let tag = &self.frames[node.frame];
            let imports = tag.outside.is_some_and(|rule| self.rule(rule).kind == Kind::Shape(Shape::StartUp));
            let id = importing.push(imports || node.parent.is_some_and(|parent| importing[parent]));
            !importing[id] && tag.traits.contains(Traits::RUNTIME | Traits::STEP)
        };
        backward && !self.profile.stacks.values().any(&mut is_their_step)
    }

    /// `tag` where the runtime's calls and threads are not the model's.
    fn without_a_device(&self, mut tag: Tag) -> Tag {
        if tag.traits.contains(Traits::RUNTIME) {
            tag.traits.remove(Traits::DEVICE | Traits::GRAPH);
            let is_other = |&rule: &RuleIndex| {
                !matches!(self.rule(rule).kind, Kind::Shape(Shape::Model | Shape::Compile))
            };
            (tag.inside, tag.outside) = (tag.inside.filter(is_other), tag.outside.filter(is_other));
        }
        tag
    }

    pub fn rule(&self, index: RuleIndex) -> &'a Rule {
        &self.rules.list[index as usize]
    }

    /// Whether a rule of this `kind` has `name` among its threads.
    pub fn names_thread(&self, kind: Traits, name: &str) -> bool {
        let rules = self.rules.list.iter().filter(|rule| rule.kind == Kind::Trait(kind));
        rules.flat_map(|rule| &rule.threads).any(|pattern| pattern.matches(name))
    }

    /// The tag of `frame` when `caller` calls it.
    pub fn called_by(&self, frame: FrameId, caller: Option<FrameId>) -> Tag {
        let mut tag = self.frames[frame];
        let Some(caller) = caller.filter(|&caller| self.frames[caller].calls) else { return tag };
        let helper = tag.inside.is_some_and(|index| self.rule(index).kind == Kind::Shape(Shape::Helper));
        for index in self.rules_under(&self.profile.frames[caller]) {
            let rule = self.rule(index);
            // A rule that takes whatever is called must not stop at a comprehension on the way.
            let takes_all = !rule.frame.is_python() && !rule.frame.is_native();
            if !(helper && takes_all) && self.matches(&rule.frame, &self.profile.frames[frame]) {
                tag.add(index, rule);
            }
        }
        tag
    }

    /// The file and line of each rule of the user's that no stack matches.
    pub fn unused(&self) -> Vec<(String, usize)> {
        let frames = |matcher: &Matcher| {
            let takes_all = !matcher.is_python() && !matcher.is_native();
            self.profile.frames.map(|frame| takes_all || self.matches(matcher, frame))
        };
        let is_used = |rule: &Rule| {
            let own = frames(&rule.frame);
            let Some(callers) = rule.caller.as_ref().map(frames) else { return own.values().any(|&it| it) };
            let mut has_caller = Table::<StackId, bool>::default();
            self.profile.stacks.values().any(|node| {
                let is_under = node.parent.is_some_and(|parent| has_caller[parent]);
                has_caller.push(is_under || callers[node.frame]);
                is_under && own[node.frame]
            })
        };
        let users = self.rules.list.iter().filter_map(|rule| Some((rule.file.clone()?, rule)));
        let mut unused: Vec<_> =
            users.filter(|(_, it)| !is_used(it)).map(|(file, it)| (file, it.line)).collect();
        unused.sort();
        unused
    }

    fn rules_under(&self, caller: &Frame) -> impl Iterator<Item = RuleIndex> {
        self.conditional.iter().copied().filter(move |&index| {
            self.rule(index).caller.as_ref().is_some_and(|matcher| self.matches(matcher, caller))
        })
    }

    fn matches(&self, matcher: &Matcher, frame: &Frame) -> bool {
        let function = &self.profile.functions[frame.function];
        if matcher.is_native() == (function.kind == FrameKind::Python) {
            return false;
        }
        matcher
            .matches_function(function, function.library.map_or("", |id| self.profile.libraries[id].name()))
            && matcher.matches_line(function, frame.line)
            && self.matches_class(matcher, frame)
    }

    fn matches_class(&self, matcher: &Matcher, frame: &Frame) -> bool {
        matcher.class.is_empty()
            || match frame.receiver {
                Some(class) => matcher.matches_class(&self.profile.classes[class]),
                None => names::defining_class(&self.profile.functions[frame.function])
                    .is_some_and(|class| matcher.matches_class(&class)),
            }
    }
}
