//! What a generator holds, whether it runs or is suspended.

use super::values::Values;
use crate::objects;

/// Slots of a generator's frame that are looked at.
const MAX_SLOTS: u64 = 256;

impl Values<'_, '_> {
    pub fn is_generator(&mut self, object: u64) -> bool {
        self.class(object).is_some_and(|class| class.module == "builtins" && class.name == "generator")
    }

    /// The generator that runs `frame`.
    pub fn generator_of(&mut self, frame: u64) -> Option<u64> {
        match self.types.layout.frame_generator {
            Some(offset) => self.view.word(frame, offset).ok(),
            None => frame.checked_sub(self.types.layout.generator_frame),
        }
    }

    /// The frame and the code of a generator that has not finished. A finished one's slots are stale.
    fn frame_of(&mut self, object: u64) -> Option<(u64, u64)> {
        let layout = self.types.layout;
        self.is_generator(object).then_some(())?;
        let frame = match layout.generator_state.zip(layout.generator_finished) {
            Some((state, finished)) => {
                let state = self.view.get(object + state, 1).ok()?.byte(0);
                (u64::from(state) != finished).then_some(object + layout.generator_frame)?
            }
            None => self.view.word(object, layout.generator_frame).ok().filter(|&frame| frame != 0)?,
        };
        Some((frame, layout.untag(self.view.word(frame, layout.frame_code).ok()?)))
    }

    /// Only a running generator has a caller.
    pub fn is_suspended(&mut self, generator: u64) -> Option<bool> {
        let (frame, _) = self.frame_of(generator)?;
        Some(self.view.word(frame, self.types.layout.frame_previous).ok()? == 0)
    }

    /// The name and the file of its function.
    pub fn function_of(&mut self, generator: u64) -> Option<(String, String)> {
        let (layout, (_, code)) = (self.types.layout, self.frame_of(generator)?);
        let mut text = |offset| {
            let string = self.view.word(code, offset).ok()?;
            Some(objects::string(self.view, layout, string).ok()?.0)
        };
        text(layout.code_name).zip(text(layout.code_file))
    }

    /// The value of its local variable `name`.
    pub fn local(&mut self, generator: u64, name: &str) -> Option<u64> {
        let (layout, (frame, code)) = (self.types.layout, self.frame_of(generator)?);
        let names = self.view.word(code, layout.code_local_names).ok()?;
        let names = self.items(names)?;
        let index = self.index_of(name, names.into_iter())? as u64;
        let slot = self.view.word(frame, layout.frame_locals + 8 * index).ok()?;
        Some(layout.untag(slot)).filter(|&value| value != 0)
    }

    /// Its local variables and its value stack, whose slots above the top are stale.
    pub fn slots(&mut self, generator: u64) -> Option<Vec<u64>> {
        let (layout, (frame, code)) = (self.types.layout, self.frame_of(generator)?);
        let code = self.view.get(code, layout.code_size()).ok()?;
        // Before 3.11 cells lie between the locals and the value stack, and are not counted among either.
        let cells = if layout.code_cells.is_some() { 8 } else { 0 };
        let count = u64::from(code.int(layout.code_locals)) + cells + u64::from(code.int(layout.code_stack));
        let slots = self.view.get(frame + layout.frame_locals, 8 * count.min(MAX_SLOTS)).ok()?;
        Some(slots.words().map(|slot| layout.untag(slot)).collect())
    }

    /// The unfinished generators among the slots of `object`, if it is a generator itself.
    pub fn held_generators(&mut self, object: u64) -> Vec<u64> {
        let mut slots = self.slots(object).unwrap_or_default();
        slots.retain(|&slot| slot != 0);
        slots.iter().for_each(|&slot| self.view.want(slot, self.types.layout.object_body));
        self.view.fetch();
        let kind = self.live_type(object);
        slots.retain(|&slot| self.live_type(slot) == kind && self.frame_of(slot).is_some());
        slots
    }
}
