//! The files of Lotus: its map from transforms to native functions, and its trace logs.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::Write;

use feedscope_profile::{FrameKind, Function, ProcessId, Profile, Span, SpanKind};
use serde_json::json;

use crate::batches::{BatchKey, Trainers};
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
                format!("{}|{}", vtune_name(leaf, naming).replace('|', "¦"), naming.library(profile, leaf));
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

/// Lotus looks for our names within VTune's, which are whole demangled names. So this is the longest part of
/// the short name that is in the whole one, without what we have added or left out.
fn vtune_name(function: &Function, naming: Naming) -> String {
    if let Some((_, start)) = function.name.rsplit_once("+0x") {
        return format!("func@0x{start}");
    }
    let name = naming.function(function);
    let parts: Vec<_> = name.split(" [").next().unwrap_or_default().split("::").collect();
    let runs = (0..parts.len()).flat_map(|from| (from..parts.len()).map(move |to| from..=to));
    let is_found = |run: &String| function.full_name.is_empty() || function.full_name.contains(run);
    let last = parts[parts.len() - 1];
    // A namespace alone would match all that is in it, so the function's own name comes first.
    let best = runs
        .map(|run| parts[run].join("::"))
        .filter(is_found)
        .max_by_key(|run| (run.ends_with(last), run.len()));
    best.unwrap_or_else(|| function.full_name.clone())
}

/// Makes the log files, one per process, from one stretch of time after another.
///
/// Lotus knows a batch by its number alone, so the batches of all epochs and loaders are numbered on.
pub struct LotusTrace {
    trainers: Trainers,
    /// The number of the first batch of each trainer's loaders and epochs.
    firsts: BTreeMap<(ProcessId, u32, u32), u64>,
}

impl LotusTrace {
    /// For all of `whole`, whose spans may be thinned out.
    pub fn new(whole: &Scope) -> Result<Self, Error> {
        super::require_spans(whole)?;
        if whole.spans().all(|span| span.kind == SpanKind::Operator) {
            return Err(Error::Unsupported(
                "the recording has operator spans only, and Lotus has no such record".into(),
            ));
        }
        let (profile, trainers) = (whole.profile, Trainers::new(whole.profile));
        // Each epoch gets room for the batches that may follow its last span that was kept.
        let reach =
            profile.spans.iter().filter(|it| it.kind == SpanKind::Wait).map(|it| it.extra).max().unwrap_or(0);
        let mut firsts = BTreeMap::new();
        for key in profile.spans.iter().filter_map(|span| trainers.key(profile, span)) {
            let count: &mut u64 = firsts.entry((key.trainer, key.loader, key.epoch)).or_default();
            *count = key.number.saturating_add(1 + u64::from(reach)).max(*count);
        }
        let mut next = 0_u64;
        for count in firsts.values_mut() {
            (*count, next) = (next, next.saturating_add(*count));
        }
        Ok(Self { trainers, firsts })
    }

    fn number(&self, profile: &Profile, span: &Span) -> u64 {
        let number = |key: BatchKey| {
            Some(self.firsts.get(&(key.trainer, key.loader, key.epoch))?.saturating_add(key.number))
        };
        self.trainers.key(profile, span).and_then(number).unwrap_or(0)
    }

    /// The names of the files that `scope` adds lines to, and those lines.
    pub fn lines(&self, scope: &Scope) -> Vec<(String, String)> {
        let profile = scope.profile;
        let mut logs = BTreeMap::<(&str, u32), String>::new();
        let mut spans: Vec<_> = scope.spans().collect();
        spans.sort_by_key(|span| span.start);
        for span in spans {
            let early = span.batch.as_ref().is_some_and(|batch| batch.out_of_order);
            let batch = |name| format!("SBatch{name}_{}", self.number(profile, span));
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
        logs.into_iter().map(|((side, pid), log)| (format!("lotustrace_log_{side}_pid_{pid}"), log)).collect()
    }
}

/// Lotus's scripts split lines at commas and know no quoting.
fn field(name: &str) -> String {
    text::plain(name).replace([',', '"'], "_")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_parts_of_vtunes() {
        for (short, full, exported) in [
            ("jpeg_idct_islow", "", "jpeg_idct_islow"),
            ("libjpeg.so.62+0x4f00", "", "func@0x4f00"),
            ("c10::impl::lookup", "c10::impl::lookup(int) const", "c10::impl::lookup"),
            ("at::Loop::run_all", "void at::Loop<float>::run_all<2>(int)", "run_all"),
            (
                "at::native::div_kernel [loop]",
                "void c10::function_ref<void ()>::callback_fn<at::native::(anonymous namespace)::div_kernel(int)>(long)",
                "div_kernel",
            ),
        ] {
            let function = Function { full_name: full.into(), ..Function::named(FrameKind::Native, short) };
            assert_eq!(vtune_name(&function, Naming::Short), exported);
        }
    }
}
