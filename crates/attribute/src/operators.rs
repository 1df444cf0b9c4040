//! Names ATen's operators from native frames.
//!
//! Every call of an operator passes through `at::_ops::NAME_OVERLOAD::call`, which is also where
//! `torch.profiler` starts its clock.

use std::collections::BTreeMap;

use feedscope_profile::{EventId, FrameKind, Profile, StackId, Table};
use rustc_hash::FxHashMap;

use crate::{Attribution, Basis, RowId, names};

/// The structs of `at::_ops` whose operator the general rule of [`operator_name`] gets wrong.
const IRREGULAR: &str = include_str!("../rules/operators.txt");

/// Words of which lower-case overload names are made.
const OVERLOAD_WORDS: [&str; 16] = [
    "out",
    "grad_input",
    "int",
    "dim",
    "dims",
    "vec",
    "x_scalar",
    "n_scalar",
    "dtype",
    "tensor_lr",
    "generator",
    "periodic",
    "correction",
    "self_scalar",
    "other_scalar",
    "output",
];

/// The time of one operator in one row and direction, in the event's unit.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Operator {
    /// Such as `aten::addmm`.
    pub name: String,
    /// The row that called it.
    pub row: RowId,
    /// Whether the autograd engine did.
    pub backward: bool,
    /// Its weight without that of the operators which it calls.
    pub own: u64,
    /// Its weight with theirs.
    pub inclusive: u64,
    /// The number of samples behind `own`.
    pub samples: u64,
}

/// The operator that a native function dispatches, such as `aten::div` for `at::_ops::div_Tensor::call`.
pub fn operator_name(function: &str) -> Option<String> {
    if function.starts_with("aten::") {
        return Some(function.to_owned());
    }
    let (name, _) = names::symbol(function).strip_prefix("at::_ops::")?.split_once("::")?;
    let irregular = IRREGULAR.lines().find_map(|line| {
        let mut words = line.split(' ');
        let operator = words.next()?;
        let overload = name.strip_prefix(operator).filter(|rest| rest.is_empty() || rest.starts_with('_'))?;
        words.any(|word| word == if overload.is_empty() { "-" } else { &overload[1..] }).then_some(operator)
    });
    Some(format!("aten::{}", irregular.unwrap_or_else(|| without_overload(name))))
}

fn without_overload(name: &str) -> &str {
    let capital =
        name.match_indices('_').find(|(at, _)| name[at + 1..].starts_with(|c: char| c.is_ascii_uppercase()));
    let mut name = capital.map_or(name, |(at, _)| &name[..at]);
    while let Some(rest) = OVERLOAD_WORDS.iter().find_map(|word| name.strip_suffix(word)?.strip_suffix('_')) {
        name = rest;
    }
    name
}

/// The operators on one stack.
#[derive(Debug, Clone, Copy, Default)]
struct Path {
    /// The node of the innermost one.
    innermost: Option<StackId>,
    backward: bool,
}

/// The operators in the `selected` samples of `event`, greatest own weight first.
pub fn operators(
    profile: &Profile,
    attribution: &Attribution,
    event: EventId,
    selected: &dyn Fn(usize) -> bool,
) -> Vec<Operator> {
    let names = profile
        .functions
        .map(|function| operator_name(&function.name).filter(|_| function.kind != FrameKind::Python));
    let name_at = |node: StackId| names[profile.frames[profile.stacks[node].frame].function].as_deref();
    let mut paths = Table::<StackId, Path>::default();
    for (id, node) in profile.stacks.iter() {
        let outer = node.parent.map_or_else(Path::default, |parent| paths[parent]);
        let backward = outer.backward || attribution.tags[node.frame].backward;
        paths.push(Path { innermost: name_at(id).map(|_| id).or(outer.innermost), backward });
    }

    // A pool thread's own frames may hold operators too, inside those of its starter.
    let mut groups = FxHashMap::<_, (u64, u64)>::default();
    for (index, (sample, label)) in profile.samples.iter().zip(&attribution.labels).enumerate() {
        let own = if label.basis == Basis::Inferred && label.under.is_some() {
            Path::default()
        } else {
            paths[sample.stack]
        };
        let under = label.under.map_or_else(Path::default, |under| paths[under]);
        if sample.event == event && own.innermost.or(under.innermost).is_some() && selected(index) {
            let key = (label.row, own.backward || under.backward, [own.innermost, under.innermost]);
            let (weight, samples) = groups.entry(key).or_default();
            (*weight, *samples) = (weight.saturating_add(sample.weight), *samples + 1);
        }
    }

    let mut operators = BTreeMap::<_, Operator>::new();
    for ((row, backward, innermost), (weight, samples)) in groups {
        let outwards = |node: Option<StackId>| {
            std::iter::successors(node, |&id| paths[profile.stacks[id].parent?].innermost)
        };
        let mut counted = Vec::new();
        for name in innermost.into_iter().flat_map(outwards).filter_map(name_at) {
            if counted.contains(&name) {
                continue;
            }
            let empty =
                || Operator { name: name.to_owned(), row, backward, own: 0, inclusive: 0, samples: 0 };
            let operator = operators.entry((name, backward, row)).or_insert_with(empty);
            operator.inclusive = operator.inclusive.saturating_add(weight);
            if counted.is_empty() {
                operator.own = operator.own.saturating_add(weight);
                operator.samples += samples;
            }
            counted.push(name);
        }
    }
    let mut operators: Vec<_> = operators.into_values().collect();
    operators.sort_by_key(|operator| std::cmp::Reverse(operator.own));
    operators
}
