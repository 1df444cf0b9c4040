//! The page's flame graphs and hot source lines.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use feedscope_profile::{FrameId, FrameKind, StackId, Table};
use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::metric::Metric;
use crate::names::file_name;
use crate::report::{Report, Row};
use crate::stacks::{Drawing, Kind, View};
use crate::text::plain;
use crate::tree::Tree;
use crate::{By, Scope, flame, units};

/// About the most frames in one graph.
const MOST_NODES: usize = 40_000;

#[derive(Serialize)]
pub(super) struct Graph {
    title: String,
    unit: &'static str,
    /// Whether its first frames are the table's rows.
    towers: bool,
    /// Label, kind and home.
    frames: Vec<(String, Kind, String)>,
    /// Depth, frame and weight of each node, depth first.
    nodes: Vec<(usize, usize, u64)>,
}

/// The report's own event, then waiting and the other counters, as far as they have stacks.
pub(super) fn all(scope: &Scope, report: &Report) -> Vec<Graph> {
    if flame::require_callers(scope).is_err() {
        return Vec::new();
    }
    let counters = report.total.counters.keys().map(String::as_str);
    let events =
        [report.metric.name.as_str()].into_iter().chain((!report.metric.is_wait()).then_some(Metric::WAIT));
    events.chain(counters).filter_map(|event| graph(scope, event, event == report.metric.name)).collect()
}

fn graph(scope: &Scope, event: &str, is_main: bool) -> Option<Graph> {
    let view = if event == Metric::WAIT && !is_main { View::Waiting } else { View::Transforms };
    let drawing = Drawing { view, event: Some(event.into()), ..Drawing::default() };
    let metric = drawing.metric(scope).ok()?;
    let tree = Tree::new(scope, &drawing, &metric);
    // Each tower can be shown alone, so each keeps detail in proportion to itself.
    let mut coarser =
        [2000, 500, 100, 20].into_iter().map(|finest| tree.place(|_, tower| tower / finest, |_| usize::MAX));
    let placed =
        coarser.find(|placed| placed.len() <= MOST_NODES).unwrap_or_else(|| flame::place(&tree, true));

    let (mut frames, mut numbers) = (Vec::new(), FxHashMap::default());
    let mut number = |node: usize| {
        *numbers.entry(tree.nodes[node].frame).or_insert_with(|| {
            let shown = tree.shown(node);
            frames.push((plain(&shown.label).into_owned(), shown.kind, plain(&shown.home).into_owned()));
            frames.len() - 1
        })
    };
    let nodes = placed
        .iter()
        .map(|place| (place.depth, number(place.node), tree.nodes[place.node].total.weight))
        .collect();
    let towers = view == View::Transforms && By::usual(scope.profile) == By::Transform;
    Some(Graph {
        title: plain(metric.title()).into_owned(),
        unit: units::name(metric.unit),
        towers,
        frames,
        nodes,
    })
}

/// For each of `rows`, the lines on which most of its weight falls: a sample counts for its innermost
/// Python line, or for its innermost native one where it has no Python.
pub(super) fn hot_lines(scope: &Scope, report: &Report, rows: &[Row]) -> Vec<Vec<(String, u64)>> {
    const LINES: usize = 8;
    let profile = scope.profile;
    let mut innermost = Table::<StackId, Option<FrameId>>::default();
    let is_python = |frame| profile.function_of(frame).kind == FrameKind::Python;
    for node in profile.stacks.values() {
        let outer = node.parent.and_then(|parent| innermost[parent]);
        let counts =
            profile.frames[node.frame].line > 0 && (is_python(node.frame) || !outer.is_some_and(is_python));
        innermost.push(if counts { Some(node.frame) } else { outer });
    }
    let mut lines = BTreeMap::<&str, BTreeMap<String, u64>>::new();
    let sums = scope.sum_by(&report.metric, |sample, label| {
        (label.row, label.under.and_then(|under| innermost[under]).or(innermost[sample.stack]))
    });
    for ((row, frame), sum) in sums {
        let Some(frame) = frame else { continue };
        let function = profile.function_of(frame);
        let place = format!("{}:{} {}", file_name(&function.file), profile.frames[frame].line, function.name);
        let weight = lines
            .entry(&scope.attribution.rows[row].name)
            .or_default()
            .entry(plain(&place).into_owned())
            .or_default();
        *weight = weight.saturating_add(sum.weight);
    }
    let hottest = |row: &Row| {
        let mut lines: Vec<_> = lines.remove(row.name.as_str()).into_iter().flatten().collect();
        lines.sort_by_key(|(_, weight)| Reverse(*weight));
        lines.truncate(LINES);
        lines
    };
    rows.iter().map(hottest).collect()
}
