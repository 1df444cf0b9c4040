//! Shown stacks merged into a tree.

use feedscope_profile::Sample;
use rustc_hash::FxHashMap;

use crate::Scope;
use crate::metric::{Metric, Sum};
use crate::stacks::{Drawing, Kind, Painter, Palette, Path, Shown, ShownId};

/// One frame on top of its parent's.
#[derive(Debug, Clone, Default)]
pub(crate) struct Node {
    pub frame: ShownId,
    /// What was sampled here and above.
    pub total: Sum,
    /// The same in the recording that this one is compared with.
    pub before: Sum,
    pub parent: usize,
    children: Vec<usize>,
}

/// The node at which the samples of one path end.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Leaf {
    pub path: Path,
    pub node: usize,
    pub weight: u64,
}

/// A node at its place in a graph.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Placed {
    pub node: usize,
    /// Zero for the first frame of a stack.
    pub depth: usize,
    /// The weight that none of its placed children has.
    pub own: u64,
    /// Whether frames above it were left out for their depth.
    pub cut: bool,
}

#[derive(Debug)]
pub(crate) struct Tree {
    pub palette: Palette,
    /// The root, which stands for everything, comes first.
    pub nodes: Vec<Node>,
    pub leaves: Vec<Leaf>,
    edges: FxHashMap<(u32, ShownId), u32>,
}

impl Tree {
    pub fn new(scope: &Scope, drawing: &Drawing, metric: &Metric) -> Self {
        let mut tree = Self {
            palette: Palette::default(),
            nodes: vec![Node::default()],
            leaves: Vec::new(),
            edges: Default::default(),
        };
        tree.add(scope, drawing, metric, |node| &mut node.total);
        tree
    }

    /// Adds the samples of `scope` to the sum that `side` picks.
    pub fn add(
        &mut self,
        scope: &Scope,
        drawing: &Drawing,
        metric: &Metric,
        side: fn(&mut Node) -> &mut Sum,
    ) {
        let mut painter = Painter::new(scope, drawing, std::mem::take(&mut self.palette));
        for (path, sum) in painter.sums(metric) {
            let mut at = 0;
            *side(&mut self.nodes[at]) += sum;
            for frame in painter.draw(path) {
                at = self.child(at, frame);
                *side(&mut self.nodes[at]) += sum;
            }
            self.leaves.push(Leaf { path, node: at, weight: sum.weight });
        }
        self.palette = painter.palette;
    }

    /// Calls `visit` with each of the samples that made this tree, its weight and the node at which it ends.
    pub fn each_sample(
        &mut self,
        scope: &Scope,
        drawing: &Drawing,
        metric: &Metric,
        mut visit: impl FnMut(&Sample, u64, usize),
    ) {
        let painter = Painter::new(scope, drawing, std::mem::take(&mut self.palette));
        let ends: FxHashMap<_, _> = self.leaves.iter().map(|leaf| (leaf.path, leaf.node)).collect();
        for (sample, label, weight) in scope.samples(metric) {
            visit(sample, weight, ends[&painter.path(sample, label)]);
        }
        self.palette = painter.palette;
    }

    /// For each node, the index in `placed` of the one that has its weight: itself, or else its nearest caller.
    pub fn holders(&self, placed: &[Placed]) -> Vec<Option<usize>> {
        let mut holders = vec![None; self.nodes.len()];
        placed.iter().enumerate().for_each(|(at, place)| holders[place.node] = Some(at));
        // A parent comes before its children.
        for (node, it) in self.nodes.iter().enumerate().skip(1) {
            holders[node] = holders[node].or(holders[it.parent]);
        }
        holders
    }

    fn child(&mut self, parent: usize, frame: ShownId) -> usize {
        *self.edges.entry((parent as u32, frame)).or_insert_with(|| {
            let child = self.nodes.len();
            self.nodes.push(Node { frame, parent, ..Node::default() });
            self.nodes[parent].children.push(child);
            child as u32
        }) as usize
    }

    pub fn shown(&self, node: usize) -> &Shown {
        &self.palette[self.nodes[node].frame]
    }

    pub fn total(&self) -> u64 {
        self.nodes[0].total.weight
    }

    /// The nodes depth first: transforms before the rest, and the heaviest first.
    ///
    /// `floor` gives the least weight that a node needs in a tower of a given kind and weight, and
    /// `height` the most frames in it. What is left out stays in the weight of its caller.
    pub fn place(&self, floor: impl Fn(Kind, u64) -> u64, height: impl Fn(Kind) -> usize) -> Vec<Placed> {
        let mut placed = Vec::new();
        for tower in self.children(0, 1) {
            let base = &self.nodes[tower];
            let kind = self.palette[base.frame].kind;
            let (floor, height) = (floor(kind, base.total.weight).max(1), height(kind));
            let mut pending = vec![(tower, 0)];
            while let Some((node, depth)) = pending.pop() {
                let mut children = self.children(node, floor);
                let cut = depth + 1 >= height && !children.is_empty();
                if cut {
                    children.clear();
                }
                let weight = |node: &usize| self.nodes[*node].total.weight;
                let own = children.iter().map(weight).fold(weight(&node), u64::saturating_sub);
                placed.push(Placed { node, depth, own, cut });
                pending.extend(children.into_iter().rev().map(|child| (child, depth + 1)));
            }
        }
        placed
    }

    fn children(&self, parent: usize, floor: u64) -> Vec<usize> {
        let heavy = |child: &usize| self.nodes[*child].total.weight >= floor;
        let mut children: Vec<_> = self.nodes[parent].children.iter().copied().filter(heavy).collect();
        children.sort_by_key(|&child| {
            let (node, shown) = (&self.nodes[child], &self.palette[self.nodes[child].frame]);
            (shown.kind != Kind::Transform, std::cmp::Reverse(node.total.weight), &shown.label)
        });
        children
    }

    /// Calls `visit` with the stack and own weight of each placed node that has one.
    pub fn each_stack(&self, placed: &[Placed], mut visit: impl FnMut(&[usize], u64)) {
        let mut stack = Vec::new();
        for place in placed {
            stack.truncate(place.depth);
            stack.push(place.node);
            if place.own > 0 {
                visit(&stack, place.own);
            }
        }
    }

    /// Every node, with nothing left out.
    pub fn place_all(&self) -> Vec<Placed> {
        self.place(|_, _| 1, |_| usize::MAX)
    }
}
