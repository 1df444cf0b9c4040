//! Folded stacks: `outer;inner weight`, one stack a line.

use crate::stacks::Drawing;
use crate::tree::Tree;
use crate::{Error, Scope, text};

/// The stacks of `scope`, sorted, with weights in the event's own unit: nanoseconds for time.
pub fn folded(scope: &Scope, drawing: &Drawing) -> Result<String, Error> {
    let tree = Tree::new(scope, drawing, &drawing.metric(scope)?);
    let labels: Vec<_> = tree.palette.frames.iter().map(|shown| text::folded(&shown.label)).collect();
    let mut stacks = Vec::new();
    tree.each_stack(&tree.place_all(), |stack, weight| {
        let frames: Vec<_> =
            stack.iter().map(|&node| labels[tree.nodes[node].frame as usize].as_str()).collect();
        stacks.push((frames.join(";"), weight));
    });
    stacks.sort_unstable();
    // Functions of one name in two libraries are one frame in this format.
    let lines = stacks.chunk_by(|a, b| a.0 == b.0).map(|same| {
        let weight = same.iter().map(|(_, weight)| *weight).fold(0, u64::saturating_add);
        format!("{} {weight}\n", same[0].0)
    });
    Ok(lines.collect())
}
