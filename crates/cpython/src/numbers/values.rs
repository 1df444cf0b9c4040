//! Follows a rule's paths through the job's objects. It reads memory alone, so a property or any other
//! attribute that takes code to get is simply absent.

use std::sync::Arc;

use feedscope_profile::watch::{Kind, Path, Step, Take, Watch};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::classes::Types;
use crate::memory::View;
use crate::{Class, Shared, objects};

// Flags of a type.
const INLINE_VALUES: u64 = 1 << 2;
const MANAGED_DICT: u64 = 1 << 4;
const INT: u64 = 1 << 24;
const LIST: u64 = 1 << 25;
const TUPLE: u64 = 1 << 26;
const DICT: u64 = 1 << 29;
const TYPE: u64 = 1 << 31;

const DIGIT_BITS: u32 = 30;
/// Digits enough for any 64-bit integer.
const MAX_DIGITS: u64 = 3;
/// Stages that are looked through for a batch size. Each worker may add a few.
const MAX_STAGES: usize = 512;

/// Where the interned strings that name attributes lie, so that a key is known by its address.
pub(super) type Names = FxHashMap<String, u64>;

/// The first of `rules` that applies to objects of `kind`.
pub(super) fn first_for(kind: Kind, rules: &[Watch]) -> Option<usize> {
    rules.iter().position(|rule| (rule.applies)(kind))
}

/// Reads values from one view of the job's memory.
pub(super) struct Values<'a, 'm> {
    pub view: &'a mut View<'m>,
    pub types: Types<'a>,
    pub names: &'a mut Names,
}

impl Values<'_, '_> {
    /// The address of the type of `object`, unless the object has been freed.
    pub fn live_type(&mut self, object: u64) -> Option<u64> {
        let layout = self.types.layout;
        let header = self.view.get(object, layout.object_body).ok()?;
        // The lowest two bits of the shared count are flags.
        let shared = layout.object_shared_count.map_or(0, |offset| header.word(offset) as i64 >> 2);
        (header.int(layout.object_count) != 0 || shared > 0).then(|| header.word(layout.object_type))
    }

    fn flags(&mut self, object: u64) -> Option<u64> {
        let kind = self.live_type(object)?;
        self.view.word(kind, self.types.layout.type_flags).ok()
    }

    /// The class of `object`, which may be any garbage.
    pub fn class(&mut self, object: u64) -> Option<Arc<Shared<Class>>> {
        let kind = self.live_type(object)?;
        if !self.types.classes.knows(kind) && self.flags(kind)? & TYPE == 0 {
            return None;
        }
        self.types.classes.resolve(self.view, self.types.layout, self.types.catalog, kind).ok()
    }

    /// The first of `rules` that applies to `object`.
    pub fn rule(&mut self, object: u64, rules: &[Watch]) -> Option<usize> {
        self.with_kind(object, |kind| first_for(kind, rules))?
    }

    /// What `test` says of the kind of `object`.
    fn with_kind<T>(&mut self, object: u64, test: impl FnOnce(Kind) -> T) -> Option<T> {
        if !self.is_generator(object) {
            return Some(test(Kind::Instance(&*self.class(object)?)));
        }
        let (function, file) = self.function_of(object)?;
        Some(test(Kind::Generator { function: &function, file: &file }))
    }

    /// The size of the batches that `object` yields: that of the nearest of its sources that have one by
    /// `paths`. There is none if those differ, or if a stage on the way may change it.
    pub fn batch_size(&mut self, object: u64, rule: &Watch, paths: &[Path]) -> Option<i64> {
        let (mut open, mut visited, mut size) = (vec![object], FxHashSet::from_iter([object]), None);
        while let Some(stage) = open.pop() {
            if let Some(&[own]) = self.numbers(stage, paths).as_deref() {
                (*size.get_or_insert(own) == own).then_some(())?;
                continue;
            }
            let passes_on = self.with_kind(stage, &*rule.through)?;
            let mut sources = self.held_generators(stage);
            for path in &rule.sources {
                sources.extend(self.follow(stage, &path.steps).unwrap_or_default());
            }
            if !passes_on || sources.is_empty() || visited.len() > MAX_STAGES {
                return None;
            }
            open.extend(sources.into_iter().filter(|&source| visited.insert(source)));
        }
        size
    }

    /// The one object that the first usable of `paths` leads to.
    pub fn object(&mut self, from: u64, paths: &[Path]) -> Option<u64> {
        paths.iter().find_map(|path| self.follow(from, &path.steps)?.pop())
    }

    /// The numbers that the first usable of `paths` gives.
    pub fn numbers(&mut self, from: u64, paths: &[Path]) -> Option<Vec<i64>> {
        paths.iter().find_map(|path| {
            let ends = self.follow(from, &path.steps)?;
            match path.take {
                Take::Value => ends.into_iter().map(|end| self.integer(end)).collect(),
                Take::Length => ends.into_iter().map(|end| self.length(end)).collect(),
                Take::Sum => Some(vec![self.sum(ends)?]),
                Take::Yielded => {
                    let behind = i64::from(self.is_suspended(from)?);
                    ends.into_iter().map(|end| self.integer(end)?.checked_add(behind)).collect()
                }
                Take::Class => None,
            }
        })
    }

    /// The name that the first usable of `paths` gives.
    pub fn text(&mut self, from: u64, paths: &[Path]) -> Option<String> {
        let layout = self.types.layout;
        let object = self.object(from, paths)?;
        let class = self.class(object)?;
        if (class.module.as_str(), class.name.as_str()) != ("builtins", "function") {
            return Some(class.name.clone());
        }
        let code = self.view.word(object, layout.function_code).ok()?;
        let name = self.view.word(code, layout.code_name).ok()?;
        Some(objects::string(self.view, layout, name).ok()?.0)
    }

    fn follow(&mut self, from: u64, steps: &[Step]) -> Option<Vec<u64>> {
        steps.iter().try_fold(vec![from], |reached, step| {
            let mut next = Vec::new();
            for object in reached {
                match step {
                    Step::Attribute(name) => next.push(self.attribute(object, name)?),
                    Step::Each => next.extend(self.items(object)?),
                }
                if next.len() as u64 > objects::MAX_ITEMS {
                    return None;
                }
            }
            Some(next)
        })
    }

    fn sum(&mut self, ends: Vec<u64>) -> Option<i64> {
        let terms = match ends[..] {
            [only] => self.items(only).unwrap_or(ends),
            _ => ends,
        };
        terms.into_iter().try_fold(0i64, |sum, term| sum.checked_add(self.integer(term)?))
    }

    pub fn length(&mut self, object: u64) -> Option<i64> {
        self.flags(object).filter(|flags| flags & (LIST | TUPLE | DICT) != 0)?;
        self.view.word(object, self.types.layout.object_body).ok()?.try_into().ok()
    }

    /// All the items of a list or tuple; none rather than some of a very long one.
    pub fn items(&mut self, object: u64) -> Option<Vec<u64>> {
        self.length(object).filter(|&length| length as u64 <= objects::MAX_ITEMS)?;
        let items = match self.flags(object)? & (LIST | TUPLE) {
            LIST => objects::list(self.view, self.types.layout, object),
            TUPLE => objects::tuple(self.view, self.types.layout, object),
            _ => return None,
        };
        objects::pointers(self.view, items.ok()?).ok()
    }

    /// An `int` or `bool` that fits 64 bits.
    fn integer(&mut self, object: u64) -> Option<i64> {
        let layout = self.types.layout;
        self.flags(object).filter(|flags| flags & INT != 0)?;
        let size = self.view.word(object, layout.object_body).ok()?;
        let (count, is_negative) = match layout.int_size_shift {
            Some(shift) => (size >> shift, size & 3 == 2),
            None => ((size as i64).unsigned_abs(), (size as i64) < 0),
        };
        let count = Some(count).filter(|&count| count <= MAX_DIGITS)?;
        let digits = self.view.get(object + layout.object_body + 8, 4 * count).ok()?;
        let value =
            (0..count).rev().fold(0, |value, at| value << DIGIT_BITS | i128::from(digits.int(4 * at)));
        (if is_negative { -value } else { value }).try_into().ok()
    }

    fn attribute(&mut self, object: u64, name: &str) -> Option<u64> {
        let layout = self.types.layout;
        let Some((keys, values)) = self.attributes(object) else { return self.local(object, name) };
        let entries = objects::entries(self.view, layout, keys).ok()?;
        let index = self.index_of(name, entries.iter().map(|entry| entry.key))?;
        let value = match values {
            0 => entries[index].value,
            _ => self.view.word(values, layout.values_items + 8 * index as u64).ok()?,
        };
        (value != 0).then_some(value)
    }

    /// Which of the strings at `keys` is `name`.
    pub fn index_of(&mut self, name: &str, keys: impl Iterator<Item = u64> + Clone) -> Option<usize> {
        let layout = self.types.layout;
        let known = self.names.get(name).and_then(|&known| keys.clone().position(|key| key == known));
        known.or_else(|| {
            keys.clone().for_each(|key| self.view.want(key, layout.string_ascii + name.len() as u64));
            self.view.fetch();
            let (index, key) = keys.enumerate().find(|&(_, key)| {
                self.view.word(key, layout.object_body) == Ok(name.chars().count() as u64)
                    && objects::string(self.view, layout, key).is_ok_and(|(text, _)| text == name)
            })?;
            self.names.insert(name.to_owned(), key);
            Some(index)
        })
    }

    /// The table of the names of an instance's attributes, and the array of their values. Instances of
    /// one class share the table while they can. The array is zero where the table holds the values.
    fn attributes(&mut self, object: u64) -> Option<(u64, u64)> {
        let layout = self.types.layout;
        let (kind, flags) = (self.live_type(object)?, self.flags(object)?);
        let mut word = |address, offset| self.view.word(address, offset).ok();
        let dict = match layout.managed_dict.filter(|_| flags & MANAGED_DICT != 0) {
            Some(before) => word(object - before, 0)?,
            None => word(kind, layout.type_dict_offset)
                .filter(|&offset| offset as i64 > 0)
                .and_then(|offset| word(object, offset))?,
        };
        let values = match (dict, layout.managed_values) {
            (0, Some(before)) => word(object - before, 0)?,
            (0, None) if flags & INLINE_VALUES != 0 => {
                object.checked_add(word(kind, layout.type_instance_size)?)?
            }
            (0, None) => return None,
            // 3.12 keeps both in one word, and marks the array by subtracting one.
            (marked, _) if marked & 1 == 1 => marked.checked_add(1)?,
            (dict, _) => return Some((word(dict, layout.dict_keys)?, word(dict, layout.dict_values)?)),
        };
        Some((word(kind, layout.type_shared_keys?)?, values))
    }
}
