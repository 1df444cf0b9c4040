//! What each row's CPU time is made of.

use std::collections::BTreeMap;

use feedscope_profile::{EventKind, Profile, StackId, Table};
use rustc_hash::FxHashMap;

use crate::{Attribution, Basis, RowId, TimeKind};

/// Nanoseconds of one row's CPU time, cut in several ways.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Breakdown {
    /// By kind of time, indexed by `TimeKind as usize`.
    pub kinds: [u64; TimeKind::ALL.len()],
    /// By the width of the sampled instruction, indexed by `Isa as usize`.
    pub vectors: [u64; 6],
    /// By the code that a library chose for this CPU, such as `MKL AVX-512`; greatest first.
    pub paths: Vec<(String, u64)>,
    /// By containers and inner transforms, such as `Compose > RandomApply > Resize`; greatest first.
    pub nestings: Vec<(String, u64)>,
    /// The part whose row was inferred.
    pub inferred: u64,
    /// The part that ran on pool threads.
    pub pooled: u64,
    /// The part of that which another thread could have started.
    pub ambiguous: u64,
}

fn add(total: &mut u64, weight: u64) {
    *total = total.saturating_add(weight);
}

/// The breakdown of every row, over the CPU samples whose index is `selected`.
pub fn breakdown(
    profile: &Profile,
    attribution: &Attribution,
    selected: &dyn Fn(usize) -> bool,
) -> Table<RowId, Breakdown> {
    let mut paths = Table::<StackId, Option<&str>>::default();
    for node in profile.stacks.values() {
        paths.push(attribution.dispatch_path(node.frame).or(node.parent.and_then(|parent| paths[parent])));
    }
    let mut rows = attribution.rows.map(|_| Breakdown::default());
    let mut by_path = BTreeMap::<(RowId, &str), u64>::new();
    let mut by_nesting = FxHashMap::<_, (StackId, u64)>::default();
    for (index, (sample, label)) in profile.samples.iter().zip(&attribution.labels).enumerate() {
        if profile.events[sample.event].kind != EventKind::Cpu || !selected(index) {
            continue;
        }
        let (row, weight) = (&mut rows[label.row], sample.weight);
        add(&mut row.kinds[label.kind as usize], weight);
        add(&mut row.vectors[sample.isa as usize], weight);
        add(&mut row.inferred, weight * u64::from(label.basis == Basis::Inferred));
        add(&mut row.pooled, weight * u64::from(matches!(label.basis, Basis::Pool | Basis::AmbiguousPool)));
        add(&mut row.ambiguous, weight * u64::from(label.basis == Basis::AmbiguousPool));
        if let Some(path) = paths[sample.stack] {
            add(by_path.entry((label.row, path)).or_default(), weight);
        }
        let stack = label.under.unwrap_or(sample.stack);
        add(
            &mut by_nesting.entry((label.row, attribution.contexts[stack].nesting)).or_insert((stack, 0)).1,
            weight,
        );
    }
    let mut nestings = BTreeMap::<(RowId, String), u64>::new();
    for ((row, _), (stack, weight)) in by_nesting {
        add(nestings.entry((row, attribution.nesting(stack).join(" > "))).or_default(), weight);
    }
    for ((row, path), weight) in greatest_first(by_path) {
        rows[row].paths.push((path.to_owned(), weight));
    }
    for ((row, nesting), weight) in greatest_first(nestings).filter(|((_, nesting), _)| !nesting.is_empty()) {
        rows[row].nestings.push((nesting, weight));
    }
    rows
}

fn greatest_first<K>(totals: BTreeMap<K, u64>) -> impl Iterator<Item = (K, u64)> {
    let mut totals: Vec<_> = totals.into_iter().collect();
    totals.sort_by_key(|(_, weight)| std::cmp::Reverse(*weight));
    totals.into_iter()
}
