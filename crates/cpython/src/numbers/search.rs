//! Finds the objects that a thread's frames hold. A trainer that is well fed is seldom caught inside
//! its iterator, but the loop's frame holds that all the while, if perhaps behind a few wrappers.

use feedscope_profile::watch::Watch;
use rustc_hash::FxHashSet;

use super::values::Values;
use crate::objects;
use crate::seen::Seen;

/// Wrappers that are looked through, as in `enumerate(tqdm(islice(accelerate's generator)))`.
const LEVELS: usize = 7;
/// Objects that one search of one thread looks at.
const MAX_OBJECTS: usize = 2048;
/// A variable may hold an iterator for each of several tasks. A longer list or dictionary is data.
const MAX_ITERATORS: i64 = 16;
/// Built-in types that keep what they wrap in one of their first two members, as those of `itertools` do.
const WRAPPERS: [&str; 5] = ["cell", "enumerate", "filter", "map", "zip"];

/// The objects that `rules` name, each with its rule, in the locals and value stacks of `frames`, in the
/// globals of the outermost, and in the other iterators, generators and short collections among them.
///
/// The thread may be running, and slots above the top of a value stack are stale. Both can only lead
/// to something that is no live object, which is left out.
pub(super) fn held_by(values: &mut Values, frames: &[Seen], rules: &[Watch]) -> Vec<(u64, usize)> {
    let layout = values.types.layout;
    let mut level = Vec::new();
    for seen in frames {
        values.view.want(seen.link.address + layout.frame_locals, 8 * u64::from(seen.shape.slots));
    }
    values.view.fetch();
    for seen in frames {
        let slots = seen.link.slots(values.view, layout, seen.shape.slots);
        level.extend(slots.iter().flat_map(|slots| slots.words()).map(|slot| (layout.untag(slot), false)));
    }
    if let Some(script) = frames.first().filter(|seen| seen.frame.code.name == "<module>") {
        let globals = objects::dict(values.view, layout, script.link.globals).unwrap_or_default();
        level.extend(globals.iter().map(|item| (item.value, false)));
    }
    let (mut visited, mut found) = (FxHashSet::default(), Vec::new());
    for depth in 0..LEVELS {
        level.retain(|&(object, _)| object != 0 && visited.len() < MAX_OBJECTS && visited.insert(object));
        level.iter().for_each(|&(object, _)| values.view.want(object, layout.object_body));
        values.view.fetch();
        for &(object, _) in &level {
            let kind = values.live_type(object).unwrap_or(0);
            values.types.classes.want(values.view, layout, kind);
        }
        values.view.fetch();
        for (object, is_wrapped) in std::mem::take(&mut level) {
            let Some(class) = values.class(object) else { continue };
            if let Some(rule) = values.rule(object, rules) {
                found.push((object, rule));
                continue;
            }
            let inside = match (class.module.as_str(), class.name.as_str()) {
                ("builtins", "generator") => values.slots(object),
                // `zip` and `map` keep their iterators in a tuple.
                ("builtins", "tuple") if is_wrapped => values.items(object),
                ("builtins", "list" | "tuple") if depth == 0 && is_short(values, object) => {
                    values.items(object)
                }
                ("builtins", "dict") if depth == 0 && is_short(values, object) => {
                    let items = objects::dict(values.view, layout, object).ok();
                    items.map(|items| items.iter().map(|item| item.value).collect())
                }
                ("builtins", name) if !WRAPPERS.contains(&name) => None,
                ("builtins" | "itertools", _) => {
                    let members = values.view.get(object + layout.object_body, 16);
                    level.extend(
                        members.iter().flat_map(|members| members.words()).map(|member| (member, true)),
                    );
                    None
                }
                _ => None,
            };
            level.extend(inside.into_iter().flatten().map(|object| (object, false)));
        }
    }
    found
}

fn is_short(values: &mut Values, collection: u64) -> bool {
    values.length(collection).is_some_and(|length| length <= MAX_ITERATORS)
}
