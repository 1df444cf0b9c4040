//! The predictions that the page's what-if panel looks up. The script has no model of its own.

use serde_json::{Value, json};

use crate::Scope;
use crate::report::Report;
use crate::text::plain;
use crate::words::predictions;

/// Null without a loader, and only the reason where the recording cannot answer.
pub(super) fn table(scope: &Scope, report: &Report) -> Value {
    let diagnosis = &report.diagnosis;
    let Ok(loader) = diagnosis.loader(None) else { return Value::Null };
    let choices = match diagnosis.choices() {
        Ok(choices) => choices,
        Err(refusal) => {
            return json!({"refusal": predictions::refusal(scope.attribution, diagnosis, None, &refusal).to_string()});
        }
    };
    let mut limits: Vec<_> = choices.outcomes.iter().map(|(_, limit)| *limit).collect();
    limits.sort_unstable();
    limits.dedup();
    let outcome = |(speedup, limit): &(f64, _)| {
        ((speedup * 1e3).round() / 1e3, limits.partition_point(|it| it < limit))
    };
    let scale = |(row, factor)| (plain(&scope.attribution.rows[row].name).into_owned(), factor);
    json!({
        "loader": plain(&loader.name),
        "now": loader.times.workers,
        "rate": diagnosis.times.batches_per_second,
        "workers": choices.workers,
        "cores": choices.cores,
        "scales": choices.scales.iter().map(|it| it.map::<(String, f64), _>(scale)).collect::<Vec<_>>(),
        "limits": limits.iter().map(|limit| predictions::limit(*limit)).collect::<Vec<_>>(),
        "outcomes": choices.outcomes.iter().map(outcome).collect::<Vec<_>>(),
    })
}
