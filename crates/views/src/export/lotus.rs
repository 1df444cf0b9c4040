//! The files of Lotus: its map from transforms to native functions, and its trace logs.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::Write;

use feedscope_profile::{FrameKind, ProcessId, Profile, Span, SpanKind};
use serde_json::json;

use crate::metric::Metric;
use crate::names::Naming;
use crate::{Error, Scope, text};

/// The duration that Lotus writes for an instant, and for the wait for a batch that came early.
const MARK: u64 = 1000;

/// Each transform's innermost native functions, the costliest first, and the shared ones inverted.
pub fn lotus_map(scope: &Scope, event: Option<&str>, naming: Naming) -> Result<String, Error> {
    let profile = scope.profile;
    let metric = Metric::choose(profile, event)?;
    scope.require_samples(&metric)?;
    let mut weights = BTreeMap::<&str, BTreeMap<String, u64>>::new();
    for ((row, stack), sum) in scope.sum_by(&metric, |sample, label| (label.row, sample.stack)) {
        let row = &scope.attribution.rows[row];
        if !row.preprocessing && !scope.names_transforms() {
            continue;
        }
        let functions = weights.entry(&row.name).or_default();
        let is_native = |frame: &_| profile.function_of(*frame).kind == FrameKind::Native;
        if let Some(leaf) = profile.walk(stack).find(is_native).map(|frame| profile.function_of(frame)) {
            let name =
                format!("{}|{}", naming.function(leaf).replace('|', "¦"), naming.library(profile, leaf));
            let weight = functions.entry(name).or_default();
            *weight = weight.saturating_add(sum.weight);
        }
    }
    if weights.values().all(BTreeMap::is_empty) {
        let message = "no sample has both a transform and native frames, so there is no map; \
                       `feedscope report` shows what the recording holds";
        return Err(Error::Unsupported(message.into()));
    }
    let mut users = BTreeMap::<&str, Vec<&str>>::new();
    let mut map = BTreeMap::new();
    for (&transform, functions) in &weights {
        let mut names: Vec<_> = functions.keys().collect();
        names.sort_by_key(|name| Reverse(functions[*name]));
        names.iter().for_each(|name| users.entry(name).or_default().push(transform));
        map.insert(transform, names);
    }
    users.retain(|_, transforms| transforms.len() > 1);
    Ok(text::json(&json!({"op_to_func": map, "common_funcs_to_op": users}))?)
}

/// The names and contents of the log files, one per process.
///
/// Lotus knows a batch by its number alone, so the batches of all epochs and loaders are numbered on.
pub fn lotus_trace(scope: &Scope) -> Result<Vec<(String, String)>, Error> {
    super::require_spans(scope)?;
    let profile = scope.profile;
    let numbers = Numbering::new(profile);
    let mut logs = BTreeMap::<(&str, u32), String>::new();
    let mut spans: Vec<_> = scope.spans().collect();
    spans.sort_by_key(|span| span.start);
    for span in spans {
        let early = span.batch.as_ref().is_some_and(|batch| batch.out_of_order);
        let batch = |name| format!("SBatch{name}_{}", numbers.of(profile, span));
        let (side, name, duration) = match span.kind {
            SpanKind::Step => ("worker", format!("S{}", field(&profile.names[span.name])), span.duration),
            SpanKind::Item => ("worker", "STransform".into(), span.duration),
            SpanKind::Preprocess => ("worker", batch("Preprocessed"), span.duration),
            SpanKind::Wait if early => ("main", batch("Wait"), MARK),
            SpanKind::Wait => {
                ("main", batch("Wait"), span.duration.saturating_add((span.duration == MARK).into()))
            }
            SpanKind::Consume => ("main", batch("Consumed"), MARK),
            SpanKind::Operator => continue,
        };
        let log = logs.entry((side, profile.process_of(span.thread).pid)).or_default();
        _ = writeln!(log, "{name},{},{duration}", profile.origin_unix_ns.saturating_add(span.start));
    }
    if logs.is_empty() {
        return Err(Error::Unsupported(
            "the recording has operator spans only, and Lotus has no such record".into(),
        ));
    }
    Ok(logs.into_iter().map(|((side, pid), log)| (format!("lotustrace_log_{side}_pid_{pid}"), log)).collect())
}

/// Lotus's scripts split lines at commas and know no quoting.
fn field(name: &str) -> String {
    text::plain(name).replace([',', '"'], "_")
}

/// The number of the first batch of each trainer's loaders and epochs.
struct Numbering {
    trainers: crate::batches::Trainers,
    firsts: BTreeMap<(ProcessId, u32, u32), u64>,
}

impl Numbering {
    fn new(profile: &Profile) -> Self {
        let trainers = crate::batches::Trainers::new(profile);
        let mut firsts = BTreeMap::new();
        for key in profile.spans.iter().filter_map(|span| trainers.key(profile, span)) {
            let count: &mut u64 = firsts.entry((key.trainer, key.loader, key.epoch)).or_default();
            *count = key.number.saturating_add(1).max(*count);
        }
        let mut next = 0_u64;
        for count in firsts.values_mut() {
            (*count, next) = (next, next.saturating_add(*count));
        }
        Self { trainers, firsts }
    }

    fn of(&self, profile: &Profile, span: &Span) -> u64 {
        let key = self.trainers.key(profile, span);
        key.map_or(0, |key| self.firsts[&(key.trainer, key.loader, key.epoch)].saturating_add(key.number))
    }
}
