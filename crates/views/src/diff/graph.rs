//! The differential flame graph.

use super::{Diff, deviations};
use crate::Error;
use crate::flame::{self, Canvas, Rgb};
use crate::metric::Sum;
use crate::names::Naming;
use crate::stacks::{Drawing, View};
use crate::tree::{Node, Tree};

const SAME: Rgb = [222, 224, 228];
const MORE: Rgb = [240, 110, 100];
const LESS: Rgb = [100, 160, 240];

impl Diff<'_> {
    /// A graph of both runs, red where the new one costs more and blue where it costs less.
    ///
    /// A frame is as wide as its two costs together, so code that is gone is still there to see.
    pub fn flame(&self, view: View) -> Result<String, Error> {
        self.scopes.iter().try_for_each(flame::require_callers)?;
        let drawing = Drawing { view, naming: Naming::Portable, ..Drawing::default() };
        let mut tree = Tree::new(&self.scopes[1], &drawing, &self.metrics[1]);
        tree.add(&self.scopes[0], &drawing, &self.metrics[0], |node| &mut node.before);
        let deviations = deviations(
            tree.nodes.iter().filter(|node| node.total.samples + node.before.samples >= 10).count(),
        );
        let sums: Vec<[Sum; 2]> = tree.nodes.iter().map(|node| [node.before, node.total]).collect();
        self.widen(&mut tree);

        let change = |node: usize| self.footing.compare(sums[node], self.metrics[0].unit, deviations);
        let per = self.footing.per.map_or(String::new(), |per| format!(" per {per}"));
        let canvas = Canvas {
            title: format!("Change in {}{per}; widths are old and new together", self.metrics[0].title()),
            legend: vec![("costs more", MORE), ("costs less", LESS), ("within noise", SAME)],
            placed: &flame::place(&tree, view == View::Transforms),
            scope: None,
            tree: &tree,
        };
        canvas.draw(
            |node| match change(node) {
                change if change.is_real() => {
                    let strength = 0.35 + 0.65 * change.delta.abs() / change.old.max(change.new);
                    let full = if change.delta > 0.0 { MORE } else { LESS };
                    full.map(|channel| (255.0 - (255.0 - f64::from(channel)) * strength) as u8)
                }
                _ => SAME,
            },
            |node| {
                let change = change(node);
                let mark = if change.is_real() { "" } else { ", within noise" };
                format!(
                    "{} to {}{per}, {}{mark}",
                    self.amount(change.old),
                    self.amount(change.new),
                    change.describe()
                )
            },
        )
    }

    /// Gives each node the width of both runs. Rounding down keeps callees within their callers.
    fn widen(&self, tree: &mut Tree) {
        let [old, new] = self.footing.scales;
        let whole = |node: &Node| node.before.weight as f64 * old + node.total.weight as f64 * new;
        let grain = 1e12 / whole(&tree.nodes[0]);
        for node in &mut tree.nodes {
            node.total.weight = (whole(node) * grain) as u64;
        }
    }
}
