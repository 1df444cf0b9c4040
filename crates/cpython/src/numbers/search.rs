//! Finds the objects that a thread's frames hold. A trainer that is well fed is seldom caught inside
//! its iterator, but the loop's frame holds that all the while, if perhaps behind a few wrappers.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::values::Values;
use crate::layout::Calls;
use crate::seen::Seen;
use crate::{Class, Shared, objects};

/// Wrappers that are looked through, as in `enumerate(tqdm(islice(accelerate's generator)))`.
const LEVELS: usize = 7;
/// Objects that one search of one thread looks at.
const MAX_OBJECTS: usize = 2048;
/// Slots of a generator's frame that are looked at.
const MAX_SLOTS: u64 = 256;
/// Built-in types that keep what they wrap in one of their first two members, as those of `itertools` do.
const WRAPPERS: [&str; 5] = ["cell", "enumerate", "filter", "map", "zip"];

/// The live objects in the locals and value stacks of `frames` and in the globals of the outermost,
/// and in the iterators and generators among them.
///
/// The thread may be running, and slots above the top of a value stack are stale. Both can only lead
/// to something that is no live object, which is left out.
pub(super) fn held_by(values: &mut Values, frames: &[Seen]) -> Vec<(u64, Arc<Shared<Class>>)> {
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
    for _ in 0..LEVELS {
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
            let inside = match (class.module.as_str(), class.name.as_str()) {
                ("builtins", "generator") => generator_slots(values, object),
                // `zip` and `map` keep their iterators in a tuple.
                ("builtins", "tuple") if is_wrapped => values.items(object),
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
            found.push((object, class));
        }
    }
    found
}

fn generator_slots(values: &mut Values, generator: u64) -> Option<Vec<u64>> {
    let (layout, view) = (values.types.layout, &mut *values.view);
    let frame = match layout.calls {
        Calls::OneFrameEach => view.word(generator, layout.generator_frame).ok()?,
        _ => generator + layout.generator_frame,
    };
    let code = layout.untag(view.word(frame, layout.frame_code).ok()?);
    let code = view.get(code, layout.code_size()).ok()?;
    // Before 3.11 cells lie between the locals and the value stack, and are not counted among either.
    let cells = if layout.code_cells.is_some() { 8 } else { 0 };
    let count = u64::from(code.int(layout.code_locals)) + cells + u64::from(code.int(layout.code_stack));
    let slots = view.get(frame + layout.frame_locals, 8 * count.min(MAX_SLOTS)).ok()?;
    Some(slots.words().map(|slot| layout.untag(slot)).collect())
}
