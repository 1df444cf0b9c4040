//! Selection: which part of a recording a view shows.

use std::hash::Hash;
use std::ops::Range;

use feedscope_analysis::{Subject, run_extent};
use feedscope_attribute::{Attribution, Label, Role, RowId};
use feedscope_profile::{
    EventKind, Function, FunctionId, Gauge, Profile, Run, Sample, Span, SpanKind, StackId, Table, Thread,
    ThreadId,
};
use regex::Regex;
use rustc_hash::FxHashMap;

use crate::metric::{Metric, Sum};
use crate::units::seconds;
use crate::{Error, names};

/// What the user asked to see. Lists are alternatives, and fields all apply.
#[derive(Debug, Clone, Default)]
pub struct Selection {
    /// Seconds after the start of the recording at which the window opens.
    pub from: Option<f64>,
    /// Seconds after the start of the recording at which it closes.
    pub to: Option<f64>,
    /// Process ids or roles.
    pub processes: Vec<String>,
    /// Ranks of a distributed job.
    pub ranks: Vec<u32>,
    /// Thread ids, names or roles.
    pub threads: Vec<String>,
    /// Names of rows.
    pub transforms: Vec<String>,
    /// Keeps stacks through a function of exactly this name.
    pub function: Option<String>,
    /// Keeps stacks with a matching function, library, file or transform.
    pub focus: Option<Regex>,
    /// Drops stacks with a matching function, library, file or transform.
    pub ignore: Option<Regex>,
}

impl Selection {
    /// The selection in the words of the command line, or nothing.
    pub fn describe(&self) -> Vec<String> {
        fn flags<T: ToString>(name: &str, values: impl IntoIterator<Item = T>) -> Vec<String> {
            values.into_iter().map(|value| format!("--{name} {}", value.to_string())).collect()
        }
        [
            flags("from", self.from),
            flags("to", self.to),
            flags("process", &self.processes),
            flags("rank", &self.ranks),
            flags("thread", &self.threads),
            flags("transform", &self.transforms),
            flags("function", &self.function),
            flags("focus", &self.focus),
            flags("ignore", &self.ignore),
        ]
        .concat()
    }
}

/// A test of whole stacks, worked out once per stack and row.
#[derive(Debug, Clone)]
struct CodeTest {
    stacks: Table<StackId, bool>,
    rows: Table<RowId, bool>,
    /// Whether a match keeps the sample, or drops it.
    keeps: bool,
}

impl CodeTest {
    fn passes(&self, sample: &Sample, label: &Label) -> bool {
        let under = label.under.is_some_and(|stack| self.stacks[stack]);
        (self.stacks[sample.stack] || under || self.rows[label.row]) == self.keeps
    }
}

/// The selected part of an attributed profile: the input of every view.
#[derive(Debug, Clone)]
pub struct Scope<'a> {
    /// The whole profile.
    pub profile: &'a Profile,
    /// Its attribution.
    pub attribution: &'a Attribution,
    /// The selected time. Without a limit it also takes samples just outside the runs.
    pub(crate) window: Range<u64>,
    /// The part of it whose samples count, if that is only the trainers' run.
    run: Option<Range<u64>>,
    threads: Table<ThreadId, bool>,
    rows: Table<RowId, bool>,
    code: Vec<CodeTest>,
    flags: Vec<String>,
    transforms: Vec<String>,
}

impl<'a> Scope<'a> {
    /// Everything.
    pub fn whole(profile: &'a Profile, attribution: &'a Attribution) -> Self {
        Self {
            profile,
            attribution,
            window: 0..u64::MAX,
            run: None,
            threads: profile.threads.map(|_| true),
            rows: attribution.rows.map(|_| true),
            code: Vec::new(),
            flags: Vec::new(),
            transforms: Vec::new(),
        }
    }

    /// What `selection` picks. Fails on a name, id or time that the recording does not have.
    pub fn new(
        profile: &'a Profile,
        attribution: &'a Attribution,
        selection: &Selection,
    ) -> Result<Self, Error> {
        let scope = Self::unchecked(profile, attribution, selection)?;
        scope.check_code(selection)?;
        Ok(scope)
    }

    /// The same selection in an old and a new recording, of which one may lack the named code.
    pub fn pair(
        sides: [(&'a Profile, &'a Attribution); 2],
        selection: &Selection,
    ) -> Result<[Self; 2], Error> {
        let [old, new] = sides.map(|(profile, attribution)| Self::unchecked(profile, attribution, selection));
        let blame =
            |side: &'static str| move |error| Error::Unsupported(format!("{side} recording: {error}"));
        let (old, new) = (old.map_err(blame("old"))?, new.map_err(blame("new"))?);
        old.check_code(selection).or_else(|_| new.check_code(selection))?;
        Ok([old, new])
    }

    /// What `selection` picks, even if the recording lacks the code that it names.
    pub fn unchecked(
        profile: &'a Profile,
        attribution: &'a Attribution,
        selection: &Selection,
    ) -> Result<Self, Error> {
        let transforms = selection.transforms.clone();
        let rows = attribution.rows.map(|row| transforms.is_empty() || transforms.contains(&row.name));
        let mut scope =
            Self { flags: selection.describe(), transforms, rows, ..Self::whole(profile, attribution) };
        scope.select_time(selection)?;
        scope.select_threads(selection)?;
        scope.select_code(selection);
        Ok(scope)
    }

    fn select_time(&mut self, selection: &Selection) -> Result<(), Error> {
        let whole = self.period();
        let at = |offset: f64| whole.start.saturating_add((offset * 1e9) as u64);
        self.window = selection.from.map_or(0, at)..selection.to.map_or(u64::MAX, at);
        if self.window.is_empty() {
            return Err(Error::NothingSelected("--to must be later than --from".into()));
        }
        if selection.from.is_some() && self.window.start > whole.end {
            let length = seconds(whole.end - whole.start);
            return Err(Error::NothingSelected(format!("the recording is only {length:.1} s long")));
        }
        Ok(())
    }

    fn select_threads(&mut self, selection: &Selection) -> Result<(), Error> {
        let (profile, attribution) = (self.profile, self.attribution);
        let ranks: Vec<_> = selection.ranks.iter().map(u32::to_string).collect();
        self.keep_threads("rank", &ranks, |id| {
            names::rank(profile, profile.threads[id].process).iter().map(u32::to_string).collect()
        })?;
        self.keep_threads("process", &selection.processes, |id| {
            let role = attribution.process_role(profile.threads[id].process);
            vec![profile.process_of(id).pid.to_string(), role.to_owned()]
        })?;
        self.keep_threads("thread", &selection.threads, |id| {
            let thread = &profile.threads[id];
            vec![thread.tid.to_string(), thread.name.clone(), attribution.roles[id].name().to_string()]
        })
    }

    /// Keeps the threads that answer to one of `wanted`.
    fn keep_threads(
        &mut self,
        what: &'static str,
        wanted: &[String],
        aliases: impl Fn(ThreadId) -> Vec<String>,
    ) -> Result<(), Error> {
        if wanted.is_empty() {
            return Ok(());
        }
        let all: Vec<_> = self.profile.threads.iter().map(|(id, _)| (id, aliases(id))).collect();
        let valid = || all.iter().flat_map(|(_, aliases)| aliases).filter(|alias| !alias.is_empty());
        if let Some(missing) = wanted.iter().find(|name| !valid().any(|alias| alias == *name)) {
            return Err(Error::unknown(what, missing, valid()));
        }
        for (id, aliases) in &all {
            self.threads[*id] &= aliases.iter().any(|alias| wanted.contains(alias));
        }
        Ok(())
    }

    /// Fails on a function or transform that the recording does not have.
    fn check_code(&self, selection: &Selection) -> Result<(), Error> {
        let functions = || self.profile.functions.values();
        if let Some(name) =
            selection.function.as_ref().filter(|name| !functions().any(|f| is_called(f, name)))
        {
            return Err(Error::unknown("function", name, functions().map(|function| &function.name)));
        }
        let wanted = &selection.transforms;
        if wanted.is_empty() {
            return Ok(());
        }
        let mut used = self.attribution.rows.map(|_| false);
        self.attribution.labels.iter().for_each(|label| used[label.row] = true);
        let sampled = self.attribution.rows.iter().filter(|(id, _)| used[*id]).map(|(_, row)| &row.name);
        let mut traced = self.profile.names.map(|_| false);
        self.profile.spans.iter().for_each(|span| traced[span.name] |= span.kind == SpanKind::Step);
        let traced = self.profile.names.iter().filter(|(id, _)| traced[*id]).map(|(_, name)| name);
        let valid: Vec<_> = sampled.chain(traced).collect();
        if let Some(missing) = wanted.iter().find(|name| !valid.contains(name)) {
            return Err(Error::unknown("transform", missing, valid));
        }
        Ok(())
    }

    fn select_code(&mut self, selection: &Selection) {
        let profile = self.profile;
        if let Some(name) = &selection.function {
            let named = profile.functions.map(|function| is_called(function, name));
            let rows = self.attribution.rows.map(|_| false);
            self.code.push(CodeTest { stacks: stacks_through(profile, &named), rows, keeps: true });
        }
        for (pattern, keeps) in [(&selection.focus, true), (&selection.ignore, false)] {
            let Some(pattern) = pattern else { continue };
            let matches = |function: &Function| {
                let library = function.library.map_or("", |id| profile.libraries[id].name());
                [&function.name, &function.full_name, &function.file, library]
                    .iter()
                    .any(|text| !text.is_empty() && pattern.is_match(text))
            };
            let stacks = stacks_through(profile, &profile.functions.map(matches));
            let rows = self.attribution.rows.map(|row| pattern.is_match(&row.name));
            self.code.push(CodeTest { stacks, rows, keeps });
        }
    }

    /// This scope with only the samples of the trainers' run, unless that leaves none, or a time or the start-up was selected.
    /// Traced calls, memory and the diagnosis are not narrowed.
    pub fn in_the_run(self) -> Self {
        let is_whole = !self.flags.iter().any(|flag| flag.starts_with("--from") || flag.starts_with("--to"));
        let is_whole = is_whole
            && !(self.names_transforms() && (self.rows[RowId::START_UP] || self.rows[RowId::SHUTDOWN]));
        let run = is_whole.then(|| run_extent(self.subject())).flatten();
        let narrowed = Self { run, ..self.clone() };
        let has_samples = |metric: Metric| narrowed.samples(&metric).next().is_some();
        if Metric::choose(self.profile, None).is_ok_and(has_samples) { narrowed } else { self }
    }

    /// This scope as it was before [`Scope::in_the_run`] narrowed it, if that did.
    pub(crate) fn widened(&self) -> Option<Self> {
        self.run.is_some().then(|| Self { run: None, ..self.clone() })
    }

    /// The part of [`Scope::period`] whose samples count.
    pub(crate) fn sampled_period(&self) -> Range<u64> {
        let (period, sampled) = (self.period(), self.sampled());
        let start = period.start.max(sampled.start);
        start..period.end.min(sampled.end).max(start)
    }

    fn sampled(&self) -> &Range<u64> {
        self.run.as_ref().unwrap_or(&self.window)
    }

    /// This scope without the rows that are no preprocessing.
    pub(crate) fn preprocessing_only(&self) -> Self {
        let rows = self.attribution.rows.iter().map(|(id, row)| self.rows[id] && row.preprocessing).collect();
        Self { rows, ..self.clone() }
    }

    /// This scope without the threads that only serve others, such as a queue's feeder. They mostly idle.
    pub(crate) fn without_helpers(&self) -> Self {
        let leads = |(id, _): (ThreadId, &Thread)| {
            self.threads[id]
                && (self.profile.is_main(id)
                    || matches!(self.attribution.roles[id], Role::Trainer | Role::Worker))
        };
        Self { threads: self.profile.threads.iter().map(leads).collect(), ..self.clone() }
    }

    /// The same threads and time, whatever they run.
    pub(crate) fn all_code(&self) -> Self {
        let whole = Self::whole(self.profile, self.attribution);
        Self {
            window: self.window.clone(),
            run: self.run.clone(),
            threads: self.threads.clone(),
            flags: self.flags.clone(),
            ..whole
        }
    }

    /// The selected time and threads, as the analysis takes them.
    pub(crate) fn subject(&self) -> Subject<'_> {
        let Self { profile, attribution, window, threads, .. } = self;
        Subject { profile, attribution, window, threads }
    }

    /// The selection in the words of the command line; empty if everything is selected.
    pub(crate) fn description(&self) -> String {
        self.flags.join(" ")
    }

    /// Whether transforms were chosen by name.
    pub(crate) fn names_transforms(&self) -> bool {
        !self.transforms.is_empty()
    }

    /// Whether the selection looks at stacks, which spans and gauges do not have.
    pub(crate) fn tests_code(&self) -> bool {
        !self.code.is_empty()
    }

    /// The selected part of the time that was recorded.
    pub(crate) fn period(&self) -> Range<u64> {
        let runs = || self.profile.runs.values();
        let start = runs().map(|run| run.start).min().unwrap_or(0).max(self.window.start);
        start..runs().map(|run| run.end).max().unwrap_or(0).min(self.window.end).max(start)
    }

    /// Whether a sample at `time` counts.
    pub(crate) fn covers(&self, time: u64) -> bool {
        self.sampled().contains(&time)
    }

    /// Whether the selection is a stretch of time without CPU samples, in which threads were seen to wait.
    pub(crate) fn only_waits(&self, metric: &Metric) -> bool {
        let is_window =
            self.window != (0..u64::MAX) || self.profile.runs.values().any(|run| run.counted.is_some());
        let waits = || {
            Metric::choose(self.profile, Some(Metric::WAIT))
                .is_ok_and(|it| self.samples(&it).next().is_some())
        };
        metric.is_cpu() && is_window && !self.tests_code() && !self.names_transforms() && waits()
    }

    /// This scope within `window`, in Unix nanoseconds, whatever time was selected before.
    pub fn during(self, window: &Range<u64>) -> Self {
        let origin = self.profile.origin_unix_ns;
        Self { window: window.start.saturating_sub(origin)..window.end.saturating_sub(origin), ..self }
    }

    /// This scope as `--from` and `--to` would narrow it to `window`.
    pub(crate) fn within(&self, window: Range<u64>) -> Self {
        Self { window, run: None, ..self.clone() }
    }

    /// The options that made this scope, each with its value.
    pub(crate) fn options(&self) -> impl Iterator<Item = (&str, &str)> {
        self.flags.iter().filter_map(|flag| flag.split_once(' '))
    }

    /// The selected part of the time that was recorded, in Unix nanoseconds, and what of it may have samples.
    pub fn unix_times(&self) -> [Range<u64>; 2] {
        let unix = |time: u64| time.saturating_add(self.profile.origin_unix_ns);
        [self.period(), self.window.clone()].map(|span| unix(span.start)..unix(span.end))
    }

    /// Whether `thread` is selected at `time`, whatever it runs.
    pub(crate) fn sees(&self, thread: ThreadId, time: u64) -> bool {
        self.threads[thread] && self.window.contains(&time)
    }

    /// The selected spans, in the recording's order.
    pub(crate) fn spans(&self) -> impl Iterator<Item = &'a Span> {
        self.profile.spans.iter().filter(|span| self.keeps_span(span))
    }

    /// The readings of the selected processes in the selected time.
    pub(crate) fn gauges(&self) -> impl Iterator<Item = &'a Gauge> {
        let everyone = self.threads.values().all(|&kept| kept);
        let mut processes = self.profile.processes.map(|_| everyone);
        self.profile.threads.iter().for_each(|(id, thread)| processes[thread.process] |= self.threads[id]);
        self.profile
            .memory_gauges()
            .filter(move |gauge| processes[gauge.process] && self.window.contains(&gauge.time))
    }

    /// Whether `span` is selected. A choice of transforms leaves the batches in place.
    pub(crate) fn keeps_span(&self, span: &Span) -> bool {
        let named = || self.transforms.contains(&self.profile.names[span.name]);
        self.sees(span.thread, span.start)
            && (span.kind != SpanKind::Step || !self.names_transforms() || named())
    }

    /// Whether the sample at `index` is selected, whatever its event.
    pub(crate) fn keeps(&self, index: usize) -> bool {
        let (sample, label) = (&self.profile.samples[index], &self.attribution.labels[index]);
        self.covers(sample.time) && self.keeps_at_any_time(sample, label)
    }

    fn keeps_at_any_time(&self, sample: &Sample, label: &Label) -> bool {
        self.threads[sample.thread]
            && self.rows[label.row]
            && self.code.iter().all(|test| test.passes(sample, label))
    }

    /// The selected samples of `metric` with their weights. Waits are cut at the window's ends.
    pub(crate) fn samples(&self, metric: &Metric) -> impl Iterator<Item = (&'a Sample, &'a Label, u64)> {
        let all = self.profile.samples.iter().zip(&self.attribution.labels);
        all.filter(|(sample, label)| metric.covers(sample.event) && self.keeps_at_any_time(sample, label))
            .filter_map(|(sample, label)| Some((sample, label, self.weight_in_window(sample)?)))
    }

    fn weight_in_window(&self, sample: &Sample) -> Option<u64> {
        if !matches!(self.profile.events[sample.event].kind, EventKind::Wait(_)) {
            return self.covers(sample.time).then_some(sample.weight);
        }
        let end = sample.time.saturating_add(sample.weight).min(self.sampled().end);
        end.checked_sub(sample.time.max(self.sampled().start)).filter(|&weight| weight > 0)
    }

    /// Sums the selected samples by `key`, in the order in which keys first occur. Views do their
    /// work per key, which keeps them linear in the number of samples.
    pub(crate) fn sum_by<K: Hash + Eq + Copy>(
        &self,
        metric: &Metric,
        key: impl Fn(&Sample, &Label) -> K,
    ) -> Vec<(K, Sum)> {
        let mut places = FxHashMap::<K, u32>::default();
        let mut sums: Vec<(K, Sum)> = Vec::new();
        for (sample, label, weight) in self.samples(metric) {
            let place = *places.entry(key(sample, label)).or_insert_with_key(|key| {
                sums.push((*key, Sum::default()));
                sums.len() as u32 - 1
            });
            let samples = 1 + u64::from(sample.extra);
            sums[place as usize].1 +=
                Sum { samples, weight, variance: metric.variance(weight) / samples as f64 };
        }
        sums
    }

    /// Fails, saying why, unless some sample of `metric` is selected.
    pub(crate) fn require_samples(&self, metric: &Metric) -> Result<(), Error> {
        if self.samples(metric).any(|(_, _, weight)| weight > 0) {
            return Ok(());
        }
        let recorded =
            self.profile.samples.iter().any(|sample| metric.covers(sample.event) && sample.weight > 0);
        Err(match recorded {
            true => {
                Error::NothingSelected(format!("no {} sample passes {}", metric.name, self.description()))
            }
            false if crate::metric::is_imported(self.profile) && self.profile.samples.is_empty() => {
                Error::Unsupported(
                    "the imported file holds spans but no stacks: use `feedscope report` or \
                     `feedscope export --format perfetto`"
                        .into(),
                )
            }
            false if self.profile.runs.values().any(Run::is_broken) => Error::BrokenOff(
                self.profile.runs.values().flat_map(|run| run.warnings.last()).cloned().collect(),
            ),
            false if metric.is_cpu() => Error::NoSamples,
            false => Error::Unsupported(format!("the recording has no samples of {}", metric.name)),
        })
    }
}

fn is_called(function: &Function, name: &str) -> bool {
    function.name == name || (!name.is_empty() && function.full_name == name)
}

/// For each stack, whether one of its frames is in a `marked` function.
fn stacks_through(profile: &Profile, marked: &Table<FunctionId, bool>) -> Table<StackId, bool> {
    let mut found = Table::<StackId, bool>::default();
    for node in profile.stacks.values() {
        found.push(marked[profile.frames[node.frame].function] || node.parent.is_some_and(|id| found[id]));
    }
    found
}
