//! speedscope's own JSON format.

use feedscope_profile::Unit;
use serde_json::{Value, json};

use crate::stacks::{Drawing, Shown};
use crate::tree::Tree;
use crate::{Error, Scope, names, text};

/// The stacks of `scope` as one sampled profile, the heaviest first.
pub fn speedscope(scope: &Scope, drawing: &Drawing) -> Result<String, Error> {
    let metric = drawing.metric(scope)?;
    let tree = Tree::new(scope, drawing, &metric);
    let (mut samples, mut weights) = (Vec::new(), Vec::new());
    tree.each_stack(&tree.place_all(), |stack, weight| {
        samples.push(stack.iter().map(|&node| tree.nodes[node].frame).collect::<Vec<_>>());
        weights.push(weight);
    });
    let name = format!("{}: {}", metric.title(), names::subject(scope.profile));
    let document = json!({
        "$schema": "https://www.speedscope.app/file-format-schema.json",
        "exporter": concat!("feedscope@", env!("CARGO_PKG_VERSION")),
        "name": name,
        "activeProfileIndex": 0,
        "shared": {"frames": tree.palette.frames.iter().map(frame).collect::<Vec<_>>()},
        "profiles": [{
            "type": "sampled",
            "name": name,
            "unit": if metric.unit == Unit::Count { "none" } else { crate::units::name(metric.unit) },
            "startValue": 0,
            "endValue": tree.total(),
            "samples": samples,
            "weights": weights,
        }],
    });
    Ok(text::compact_json(&document)? + "\n")
}

fn frame(shown: &Shown) -> Value {
    let mut frame = json!({"name": text::plain(&shown.label)});
    if let Some(file) = [&shown.file, &shown.home].into_iter().find(|file| !file.is_empty()) {
        frame["file"] = json!(text::plain(file));
    }
    if shown.line > 0 {
        frame["line"] = json!(shown.line);
    }
    frame
}
