//! What a graph's script needs so that a search matches what `--focus` would keep.
//!
//! `--focus` looks at the function, file and library of every frame of a stack. A graph draws only some of
//! those frames: not the callers above a transform, the interpreter's own, or the very narrow ones. So each
//! drawn frame also lists the names that its samples have and the graph does not show.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use feedscope_profile::FrameKind;
use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::Scope;
use crate::stacks::{Kind, Shown};
use crate::text::plain;
use crate::tree::{Placed, Tree};

/// Reads an [`Index`]. The page and the SVG share it.
pub(crate) const SCRIPT: &str = include_str!("search.js");

/// With more links than this, the lightest stacks are searched by their drawn frames alone.
const MOST_LINKS: usize = 20_000;
const MOST_STACKS: usize = 20_000;

#[derive(Debug, Default, Serialize)]
pub(crate) struct Index {
    /// The names of functions, files and libraries.
    terms: Vec<String>,
    /// The terms of each distinct drawn frame.
    frames: Vec<Vec<u32>>,
    /// Sets of terms, each an earlier set and one more term. They count from 1, and 0 is the empty set.
    links: Vec<(u32, u32)>,
    /// For each placed node its frame, then pairs of a set and the thousandths of its own weight that have it.
    nodes: Vec<Vec<u32>>,
    #[serde(skip)]
    known: FxHashMap<String, u32>,
}

impl Index {
    /// Without a `scope`, as for a comparison, only the drawn frames are searched.
    pub fn new(scope: Option<&Scope>, tree: &Tree, placed: &[Placed]) -> Self {
        let (mut index, mut frames) = (Self::default(), FxHashMap::default());
        for place in placed {
            let frame = *frames
                .entry(tree.nodes[place.node].frame)
                .or_insert_with(|| index.frame(tree.shown(place.node)));
            index.nodes.push(vec![frame]);
        }
        scope.inspect(|scope| index.add_hidden(scope, tree, placed));
        index
    }

    fn term(&mut self, text: &str) -> u32 {
        *self.known.entry(text.into()).or_insert_with(|| {
            self.terms.push(plain(text).into_owned());
            self.terms.len() as u32 - 1
        })
    }

    fn frame(&mut self, shown: &Shown) -> u32 {
        let library = if shown.kind == Kind::Python && !shown.file.is_empty() { "" } else { &shown.home };
        let terms = [&shown.name, &shown.file, library]
            .into_iter()
            .filter(|it| !it.is_empty())
            .map(|it| self.term(it))
            .collect();
        self.frames.push(terms);
        self.frames.len() as u32 - 1
    }

    fn add_hidden(&mut self, scope: &Scope, tree: &Tree, placed: &[Placed]) {
        let (profile, holders) = (scope.profile, tree.holders(placed));
        let mut heaviest: Vec<_> = tree.leaves.iter().collect();
        heaviest.sort_by_key(|leaf| Reverse(leaf.weight));
        let (mut functions, mut links) = (FxHashMap::default(), FxHashMap::default());
        let mut parts = BTreeMap::<(usize, u32), u64>::new();
        for leaf in heaviest.into_iter().take(MOST_STACKS) {
            let Some(holder) = holders[leaf.node].filter(|_| self.links.len() < MOST_LINKS) else { continue };
            let drawn =
                std::iter::successors(Some(holder), |&at| holders[tree.nodes[placed[at].node].parent]);
            let mut seen: rustc_hash::FxHashSet<u32> =
                drawn.flat_map(|at| &self.frames[self.nodes[at][0] as usize]).copied().collect();
            let mut set = 0;
            for frame in leaf.path.stacks().flat_map(|stack| profile.frames_of(stack)) {
                let terms: &Vec<u32> = functions.entry(profile.frames[frame].function).or_insert_with(|| {
                    let function = profile.function_of(frame);
                    let library = function
                        .library
                        .filter(|_| function.kind != FrameKind::Python)
                        .map_or("", |id| profile.libraries[id].name());
                    [&function.name, &function.file, library]
                        .into_iter()
                        .filter(|it| !it.is_empty())
                        .map(|it| self.term(it))
                        .collect()
                });
                for &term in terms.iter().filter(|term| seen.insert(**term)) {
                    set = *links.entry((set, term)).or_insert_with_key(|link| {
                        self.links.push(*link);
                        self.links.len() as u32
                    });
                }
            }
            let part = parts.entry((holder, set)).or_default();
            *part = part.saturating_add(leaf.weight);
        }
        for ((holder, set), weight) in parts.into_iter().filter(|((_, set), _)| *set > 0) {
            let thousandths = (1000.0 * crate::units::fraction(weight, placed[holder].own)).round() as u32;
            self.nodes[holder].extend([set, thousandths]);
        }
    }
}
