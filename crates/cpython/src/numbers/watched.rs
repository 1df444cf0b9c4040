//! One watched object: a read of it, and what is known of it.

use feedscope_profile::keys::number::{BATCHES, OUTSTANDING, PERSISTENT};
use feedscope_profile::watch::{Path, Watch};

use super::news::{Change, News};
use super::values::Values;
use crate::memory::Extent;

/// What tells an object from an earlier one at its address.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Marks {
    pub kind: u64,
    pub identity: u64,
    pub serial: i64,
}

/// One read of an object. Its numbers are in the rule's order, and `None` where absent or not read.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum State {
    Dead,
    /// It is being set up, or was changed during the read.
    Unready,
    Alive(Marks, Vec<Option<Vec<i64>>>),
}

impl State {
    pub fn read(values: &mut Values, rule: &Watch, (object, kind): (u64, u64), all: bool) -> Self {
        if values.live_type(object) != Some(kind) {
            return Self::Dead;
        }
        let identity =
            if rule.identity.is_empty() { Some(kind) } else { values.object(object, &rule.identity) };
        let serial =
            if rule.serial.is_empty() { Some(vec![0]) } else { values.numbers(object, &rule.serial) };
        let (Some(identity), Some(&[serial])) = (identity, serial.as_deref()) else { return Self::Unready };
        let number = |(name, paths): &(String, Vec<Path>)| {
            (all || name == BATCHES || name == OUTSTANDING).then(|| values.numbers(object, paths))?
        };
        Self::Alive(Marks { kind, identity, serial }, rule.numbers.iter().map(number).collect())
    }
}

#[derive(Debug)]
pub(super) struct Watched {
    pub address: u64,
    pub rule: usize,
    pub tid: u32,
    pub instance: u16,
    /// Whether its rule names a count of batches. Without one it has only settings.
    pub is_counter: bool,
    pub marks: Marks,
    pub numbers: Vec<Option<Vec<i64>>>,
    /// What the last read of the count alone, and of all numbers, looked at.
    pub hints: [Vec<Extent>; 2],
    pub counted: u64,
    pub read_all: u64,
}

/// Where `rule` has the number `name`.
pub(super) fn place(rule: &Watch, name: &str) -> Option<usize> {
    rule.numbers.iter().position(|(known, _)| known == name)
}

pub(super) fn number(rule: &Watch, numbers: &[Option<Vec<i64>>], name: &str) -> Option<i64> {
    numbers[place(rule, name)?].as_ref()?.first().copied()
}

impl Watched {
    /// Whether `marks` and `numbers` are of this very object. Only a persistent one starts counting again.
    pub fn is_same(&self, rule: &Watch, marks: Marks, numbers: &[Option<Vec<i64>>]) -> bool {
        let fell = number(rule, numbers, BATCHES)
            .is_some_and(|now| Some(now) < number(rule, &self.numbers, BATCHES));
        marks == self.marks && (!fell || number(rule, &self.numbers, PERSISTENT) > Some(0))
    }

    pub fn is_as_known(&self, state: &State) -> bool {
        let State::Alive(marks, numbers) = state else { return false };
        *marks == self.marks
            && numbers.iter().zip(&self.numbers).all(|(new, old)| new.is_none() || new == old)
    }

    /// Takes over the numbers that were read, and tells of the values that are new.
    pub fn update(&mut self, rule: &Watch, numbers: Vec<Option<Vec<i64>>>, time: u64, news: &mut Vec<News>) {
        for (((name, _), old), new) in rule.numbers.iter().zip(&mut self.numbers).zip(numbers) {
            let Some(new) = new else { continue };
            for &value in new.iter().filter(|value| old.as_ref().is_none_or(|old| !old.contains(value))) {
                let change = Change::Number(name.clone(), value);
                news.push(News { time, tid: self.tid, object: self.address, is_nested: rule.nested, change });
            }
            *old = Some(new);
        }
    }
}
