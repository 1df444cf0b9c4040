//! Watches the objects that rules name, and tells when their numbers change.
//!
//! We hold no reference to them, so each read first checks that the object is alive and still the same
//! one. The job may run meanwhile: a change counts only if a second read finds it too.

mod search;
mod values;

use std::collections::BTreeMap;
use std::sync::Arc;

use feedscope_profile::keys::number::{BATCH_SIZE, BATCHES, OUTSTANDING, PERSISTENT, PREFETCH, WORKERS};
use feedscope_profile::watch::{Path, Watch};
use rustc_hash::FxHashMap;

use self::values::{Names, Values};
use crate::heap::Heap;
use crate::memory::{Extent, Scratch, View, digest};
use crate::seen::Seen;
use crate::{Class, Frame, Memory, Shared};

const MS: u64 = 1_000_000;
/// However often a thread is sampled, the count of an object that it is not inside is read no oftener.
const COUNT_EVERY: u64 = 2 * MS;
/// How often all numbers are read. Until an epoch's first batch the object is still being set up.
const ALL_EVERY: u64 = 200 * MS;
const ALL_EVERY_AT_FIRST: u64 = 20 * MS;
/// Searches are this far apart after an object has gone or run dry, and then ever further.
const SEARCH_EVERY: std::ops::Range<u64> = 50 * MS..3200 * MS;
/// Live objects that are watched in one process.
const MAX_WATCHED: usize = 64;
/// Entries that the tables of classes and identities may hold.
const MAX_KNOWN: usize = u16::MAX as usize;

/// Something learnt about a watched object.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct News {
    /// The time that the caller gave.
    pub time: u64,
    /// The thread that uses the object, in the job's own pid namespace.
    pub tid: u32,
    /// The object's address. It stands for the object that was last [found](Change::Found) there.
    pub object: u64,
    /// What is new.
    pub change: Change,
}

/// What is new about a watched object.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Change {
    /// The object itself.
    Found {
        /// Its class.
        class: Arc<Shared<Class>>,
        /// The ordinal of its identity in this process.
        instance: u16,
        /// The names that the rule asks for.
        texts: BTreeMap<String, String>,
    },
    /// Another thread uses it now.
    Moved,
    /// A number has a new value.
    Number(String, i64),
}

/// The job's memory and what reading it takes.
pub(crate) struct Access<'a> {
    pub memory: &'a dyn Memory,
    pub scratch: &'a mut Scratch,
    pub heap: &'a mut Heap,
    pub now: u64,
}

impl Access<'_> {
    /// Runs `read` on a fresh view, in which what it read the last time is fetched at once.
    fn read<T>(
        &mut self,
        names: &mut Names,
        hints: &mut Vec<Extent>,
        read: impl FnOnce(&mut Values) -> T,
    ) -> T {
        let mut view = View::new(self.memory, self.scratch);
        view.want_all(hints);
        view.fetch();
        view.watch(hints, |view| read(&mut Values { view, types: self.heap.types(), names }))
    }
}

/// What tells an object from an earlier one at its address.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Marks {
    kind: u64,
    identity: u64,
    serial: i64,
}

/// One read of an object. Its numbers are in the rule's order, and `None` where absent or not read.
#[derive(Debug, Clone, PartialEq, Eq)]
enum State {
    Dead,
    /// It is being set up, or was changed during the read.
    Unready,
    Alive(Marks, Vec<Option<Vec<i64>>>),
}

impl State {
    fn read(values: &mut Values, rule: &Watch, (object, kind): (u64, u64), all: bool) -> Self {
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
struct Watched {
    address: u64,
    rule: usize,
    tid: u32,
    instance: u16,
    marks: Marks,
    numbers: Vec<Option<Vec<i64>>>,
    /// What the last read of the count alone, and of all numbers, looked at.
    hints: [Vec<Extent>; 2],
    counted: u64,
    read_all: u64,
}

fn number(rule: &Watch, numbers: &[Option<Vec<i64>>], name: &str) -> Option<i64> {
    let index = rule.numbers.iter().position(|(known, _)| known == name)?;
    numbers[index].as_ref()?.first().copied()
}

impl Watched {
    /// Whether `marks` and `numbers` are of this very object. Only a persistent one starts counting again.
    fn is_same(&self, rule: &Watch, marks: Marks, numbers: &[Option<Vec<i64>>]) -> bool {
        let fell = number(rule, numbers, BATCHES)
            .is_some_and(|now| Some(now) < number(rule, &self.numbers, BATCHES));
        marks == self.marks && (!fell || number(rule, &self.numbers, PERSISTENT) > Some(0))
    }

    fn is_as_known(&self, state: &State) -> bool {
        let State::Alive(marks, numbers) = state else { return false };
        *marks == self.marks
            && numbers.iter().zip(&self.numbers).all(|(new, old)| new.is_none() || new == old)
    }

    /// Takes over the numbers that were read, and tells of the values that are new.
    fn update(&mut self, rule: &Watch, numbers: Vec<Option<Vec<i64>>>, time: u64, news: &mut Vec<News>) {
        for (((name, _), old), new) in rule.numbers.iter().zip(&mut self.numbers).zip(numbers) {
            let Some(new) = new else { continue };
            for &value in new.iter().filter(|value| old.as_ref().is_none_or(|old| !old.contains(value))) {
                let change = Change::Number(name.clone(), value);
                news.push(News { time, tid: self.tid, object: self.address, change });
            }
            *old = Some(new);
        }
    }
}

/// The watched objects of one process.
#[derive(Debug, Default)]
pub(crate) struct Watcher {
    rules: Arc<[Watch]>,
    /// Whether the process is a fork of one that we know, and so holds copies of its objects.
    is_fork: bool,
    /// The rule of each class, by its id.
    rule_of: FxHashMap<u64, Option<usize>>,
    names: Names,
    watched: Vec<Watched>,
    instances: FxHashMap<u64, u16>,
    search_due: u64,
    search_pause: u64,
    pub news: Vec<News>,
}

impl Watcher {
    pub fn new(rules: Arc<[Watch]>) -> Self {
        Self { rules, ..Self::default() }
    }

    pub fn fork(&self) -> Self {
        Self { is_fork: true, search_pause: SEARCH_EVERY.end, ..Self::new(self.rules.clone()) }
    }

    /// Reads the objects that `tid` is inside or has used, and gives `frames` their instances.
    pub fn sampled(&mut self, access: &mut Access, tid: u32, frames: &mut [Frame]) {
        let own = self.first_own(frames.iter());
        let mut last = (0, None);
        for frame in &mut frames[own..] {
            let Some(class) = frame.receiver.clone().filter(|class| self.rule(class).is_some()) else {
                continue;
            };
            if last.0 != frame.object {
                last = (frame.object, self.meet(access, tid, frame.object, &class));
            }
            frame.instance = last.1;
            if frame.code.name.ends_with("__next__") {
                self.hand_over(frame.object, tid, access.now);
            }
        }
        let now = access.now;
        self.refresh_where(access, |watched| watched.tid == tid && now >= watched.counted + COUNT_EVERY);
    }

    /// Reads the objects that have not been read for a while, and now and then searches `threads` for more.
    pub fn poll<'a>(&mut self, access: &mut Access, threads: impl Iterator<Item = (u32, &'a [Seen])>) {
        let now = access.now;
        self.refresh_where(access, |watched| now >= watched.read_all + ALL_EVERY);
        if self.search_due == 0 && self.is_fork {
            self.search_due = now + self.search_pause;
        }
        if now < self.search_due || self.rules.is_empty() {
            return;
        }
        let mut is_searched = false;
        for (tid, frames) in threads {
            let own = &frames[self.first_own(frames.iter().map(|seen| &seen.frame))..];
            let held = access.read(&mut self.names, &mut Vec::new(), |values| search::held_by(values, own));
            for (object, class) in held {
                if self.index_of(object).is_none() {
                    self.meet(access, tid, object, &class);
                }
            }
            is_searched = true;
        }
        // Just after an attach no thread has been read yet.
        if !is_searched {
            return;
        }
        self.search_pause = (2 * self.search_pause).clamp(SEARCH_EVERY.start, SEARCH_EVERY.end);
        self.search_due = now + self.search_pause;
    }

    /// Where the process's own frames start. Those before are its parent's, copied by a fork, and so
    /// are the objects in them.
    fn first_own<'a>(&self, frames: impl Iterator<Item = &'a Frame>) -> usize {
        let mut first = 0;
        for (index, frame) in frames.enumerate() {
            // A child that has not started its work yet looks like a parent that is forking one.
            let is_starting = self.is_fork && first == 0 && frame.code.forks_a_child;
            if frame.code.starts_a_child || is_starting {
                first = index + 1;
            }
        }
        first
    }

    fn rule(&mut self, class: &Shared<Class>) -> Option<usize> {
        if self.rule_of.len() >= MAX_KNOWN {
            self.rule_of.clear();
        }
        *self
            .rule_of
            .entry(class.id())
            .or_insert_with(|| self.rules.iter().position(|rule| (rule.class)(class)))
    }

    fn index_of(&self, address: u64) -> Option<usize> {
        self.watched.iter().position(|watched| watched.address == address)
    }

    fn hand_over(&mut self, object: u64, tid: u32, time: u64) {
        if let Some(watched) = self.watched.iter_mut().find(|it| it.address == object && it.tid != tid) {
            watched.tid = tid;
            self.news.push(News { time, tid, object, change: Change::Moved });
        }
    }

    /// Reads an object that `tid` holds, known or not, and gives its instance.
    fn meet(
        &mut self,
        access: &mut Access,
        tid: u32,
        object: u64,
        class: &Arc<Shared<Class>>,
    ) -> Option<u16> {
        let rule = self.rule(class)?;
        if let Some(index) = self.index_of(object) {
            if self.refresh(access, index) {
                return Some(self.watched[index].instance);
            }
            // If it is still watched, it could not be read just now.
            self.index_of(object).is_none().then_some(())?;
        }
        self.adopt(access, tid, object, rule)
    }

    fn adopt(&mut self, access: &mut Access, tid: u32, object: u64, index: usize) -> Option<u16> {
        let (rules, time, mut hints) = (self.rules.clone(), access.now, Vec::new());
        let rule = rules.get(index).filter(|_| self.watched.len() < MAX_WATCHED)?;
        let mut read = || {
            access.read(&mut self.names, &mut hints, |values| {
                let (kind, class) = (values.live_type(object)?, values.class(object)?);
                let State::Alive(marks, numbers) = State::read(values, rule, (object, kind), true) else {
                    return None;
                };
                let text =
                    |(key, paths): &(String, Vec<Path>)| Some((key.clone(), values.text(object, paths)?));
                Some((class, marks, numbers, rule.texts.iter().filter_map(text).collect::<BTreeMap<_, _>>()))
            })
        };
        let first = read()?;
        let (class, marks, numbers, texts) = read().filter(|second| *second == first)?;
        self.rule(&class).filter(|&rule| rule == index)?;
        // The texts and settings tell apart most identities that had one address in turn.
        let is_setting = |name: &str| [WORKERS, BATCH_SIZE, PREFETCH].contains(&name);
        let settings: Vec<_> =
            rule.numbers.iter().zip(&numbers).filter(|(it, _)| is_setting(&it.0)).map(|it| it.1).collect();
        let (identity, next) = (digest((index, marks.identity, &texts, settings)), self.instances.len());
        let instance = match next {
            ..MAX_KNOWN => *self.instances.entry(identity).or_insert(next as u16),
            _ => self.instances.get(&identity).copied().unwrap_or(u16::MAX),
        };
        self.news.push(News { time, tid, object, change: Change::Found { class, instance, texts } });
        let mut watched = Watched {
            address: object,
            rule: index,
            tid,
            instance,
            marks,
            numbers: vec![None; numbers.len()],
            hints: [Vec::new(), hints],
            counted: time,
            read_all: time,
        };
        watched.update(rule, numbers, time, &mut self.news);
        self.watched.push(watched);
        Some(instance)
    }

    fn refresh_where(&mut self, access: &mut Access, is_due: impl Fn(&Watched) -> bool) {
        for index in (0..self.watched.len()).rev() {
            let Watched { address, tid, rule, .. } = self.watched[index];
            // The next epoch's iterator often takes the place of the last.
            if is_due(&self.watched[index])
                && !self.refresh(access, index)
                && self.index_of(address).is_none()
            {
                self.adopt(access, tid, address, rule);
            }
        }
    }

    /// Reads a watched object, and says whether it is surely still there. One that has gone is dropped.
    fn refresh(&mut self, access: &mut Access, index: usize) -> bool {
        let (watched, now) = (&mut self.watched[index], access.now);
        let rule = &self.rules[watched.rule];
        let is_starting = number(rule, &watched.numbers, BATCHES).is_none_or(|batches| batches == 0);
        let all = now >= watched.read_all + if is_starting { ALL_EVERY_AT_FIRST } else { ALL_EVERY };
        let mut read = |watched: &mut Watched, all: bool| {
            let object = (watched.address, watched.marks.kind);
            (watched.counted, watched.read_all) = (now, if all { now } else { watched.read_all });
            let hints = &mut watched.hints[usize::from(all)];
            access.read(&mut self.names, hints, |values| State::read(values, rule, object, all))
        };
        let mut first = read(watched, all);
        if watched.is_as_known(&first) {
            return true;
        }
        // By its first batch an object is complete, and a short epoch may give no later chance.
        if is_starting && !all {
            first = read(watched, true);
        }
        match (first, read(watched, all || is_starting)) {
            (State::Alive(before, first), State::Alive(marks, second)) if before == marks => {
                let agreed = first
                    .into_iter()
                    .zip(second)
                    .map(|(first, second)| first.filter(|it| Some(it) == second.as_ref()));
                let numbers: Vec<_> = agreed.collect();
                if watched.is_same(rule, marks, &numbers) {
                    let was_drained = number(rule, &watched.numbers, OUTSTANDING) == Some(0);
                    // A persistent iterator outlives its epoch, and another loader often takes its turn then.
                    if !was_drained && number(rule, &numbers, OUTSTANDING) == Some(0) {
                        (self.search_due, self.search_pause) = (now, 0);
                    }
                    watched.update(rule, numbers, now, &mut self.news);
                    return true;
                }
            }
            (_, State::Dead) => {}
            _ => return false,
        }
        self.watched.remove(index);
        (self.search_due, self.search_pause) = (now, 0);
        false
    }
}
