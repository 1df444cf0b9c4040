//! The ranked table with all that goes with it, as text, JSON and CSV.

mod counters;
mod detail;
mod quality;
mod row;
mod table;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use feedscope_profile::Profile;
use feedscope_profile::keys::fact;
pub use quality::Quality;
pub(crate) use quality::is_timed;
use row::Context;
pub use row::{Inclusive, Part, Row, Split, Task};
use serde::Serialize;

use crate::group::{By, Group, Grouping};
use crate::metric::Metric;
use crate::names::{self, Naming};
use crate::units::seconds;
use crate::{Error, SCHEMA, Scope, sheet, text, units};

/// Which table to make.
#[derive(Debug, Clone, Default)]
pub struct Question {
    /// What the rows are, if not the recording's usual table.
    pub by: Option<By>,
    /// The event, if not the main one.
    pub event: Option<String>,
    /// How functions are named.
    pub naming: Naming,
    /// Whether to rank by the weight with callees.
    pub inclusive: bool,
}

/// A table and its context. It serialises to the JSON that `docs/reports.md` describes.
#[derive(Debug, Serialize)]
pub struct Report {
    schema: u32,
    by: By,
    event: String,
    unit: &'static str,
    selection: String,
    /// Every row, in the order of the table.
    pub rows: Vec<Row>,
    /// The sum of the rows that are preprocessing, in a table of transforms.
    pub preprocessing: Option<Row>,
    /// The sum of all rows.
    pub total: Row,
    /// The instruction-set paths that libraries chose, with CPU seconds by transform.
    dispatch: BTreeMap<String, BTreeMap<String, f64>>,
    /// How far to trust the recording.
    pub quality: Quality,
    recordings: Vec<Recording>,
    #[serde(skip)]
    metric: Metric,
    #[serde(skip)]
    counters: Vec<Metric>,
    #[serde(skip)]
    one_transform: bool,
    #[serde(skip)]
    subject: String,
    #[serde(skip)]
    wall_seconds: f64,
}

#[derive(Debug, Serialize)]
struct Recording {
    command: Vec<String>,
    host: String,
    start_unix_seconds: f64,
    wall_seconds: f64,
    frequency: u32,
    cpu_model: Option<String>,
    cpu_vectors: Vec<String>,
}

impl Report {
    /// Sums `scope` into the table that `question` asks for.
    pub fn new(scope: &Scope, question: &Question) -> Result<Self, Error> {
        let profile = scope.profile;
        let metric = Metric::choose(profile, question.event.as_deref())?;
        scope.require_samples(&metric)?;
        let by = question.by.unwrap_or(By::usual(profile));
        let counters = counters::others(profile, &metric);

        let mut grouping = Grouping::new(scope, &metric, by, question.naming);
        if by == By::Function {
            grouping.include_callers(&metric);
        }
        counters.iter().for_each(|counter| grouping.count(counter));
        let mut groups = grouping.finish();
        if question.inclusive {
            groups.sort_by_key(|group| Reverse(group.inclusive));
        }

        let total = Group::sum("Total", &groups);
        let pipeline = groups.iter().filter(|group| by == By::Transform && group.is_preprocessing(scope));
        let pipeline = Group::sum("Preprocessing", pipeline);
        let context = Context {
            scope,
            metric: &metric,
            counters: &counters,
            by,
            total: total.own,
            preprocessing: pipeline.own.weight,
        };
        Ok(Self {
            schema: SCHEMA,
            by,
            event: metric.name.clone(),
            unit: units::name(metric.unit),
            selection: scope.description(),
            rows: groups.iter().map(|group| context.row(group)).collect(),
            preprocessing: (by == By::Transform).then(|| context.figures(&pipeline)),
            total: context.figures(&total),
            dispatch: if metric.is_cpu() { dispatch(scope, &metric) } else { BTreeMap::new() },
            quality: Quality::new(profile, scope.attribution),
            recordings: recordings(profile),
            subject: names::subject(profile),
            wall_seconds: seconds(scope.period().end - scope.period().start),
            one_transform: total.rows.len() == 1,
            counters,
            metric,
        })
    }

    /// The report as JSON, with every row.
    pub fn json(&self) -> Result<String, Error> {
        Ok(text::json(self)?)
    }

    /// Every row as CSV.
    pub fn csv(&self) -> Result<String, Error> {
        Ok(sheet::csv(&self.rows)?)
    }
}

fn recordings(profile: &Profile) -> Vec<Recording> {
    let describe = |run: &feedscope_profile::Run| Recording {
        command: run.command.clone(),
        host: run.host.clone(),
        start_unix_seconds: seconds(profile.origin_unix_ns.saturating_add(run.start)),
        wall_seconds: seconds(run.end.saturating_sub(run.start)),
        frequency: run.frequency,
        cpu_model: run.facts.get(fact::CPU_MODEL).cloned(),
        cpu_vectors: run
            .facts
            .get(fact::CPU_VECTORS)
            .iter()
            .flat_map(|list| list.split_whitespace())
            .map(String::from)
            .collect(),
    };
    profile.runs.values().map(describe).collect()
}

/// A sample's path is that of its innermost frame which names one.
fn dispatch(scope: &Scope, metric: &Metric) -> BTreeMap<String, BTreeMap<String, f64>> {
    let mut paths = feedscope_profile::Table::default();
    for node in scope.profile.stacks.values() {
        let inherited = node.parent.and_then(|parent: feedscope_profile::StackId| paths[parent]);
        paths.push(scope.attribution.dispatch_path(node.frame).or(inherited));
    }
    let mut rows = BTreeMap::<String, BTreeMap<String, f64>>::new();
    for ((row, path), sum) in scope.sum_by(metric, |sample, label| (label.row, paths[sample.stack])) {
        if let Some(path) = path {
            let name = scope.attribution.rows[row].name.clone();
            rows.entry(name).or_default().insert(path.to_owned(), seconds(sum.weight));
        }
    }
    rows
}
