//! Watches the objects that rules name, and tells when their numbers change.
//!
//! We hold no reference to them, so each read first checks that the object is alive and still the same
//! one. The job may run meanwhile: a change counts only if a second read finds it too.

mod generators;
mod news;
mod search;
mod values;
mod watched;

use std::collections::BTreeMap;
use std::sync::Arc;

use feedscope_profile::keys::number::{BATCH_SIZE, BATCHES, OUTSTANDING, PREFETCH, WORKERS};
use feedscope_profile::watch::{Kind, Path, Watch};
use rustc_hash::FxHashMap;

pub use self::news::{Change, News};
use self::values::{Names, Values, first_for};
use self::watched::{State, Watched, number, place};
use crate::heap::Heap;
use crate::memory::{Extent, Scratch, View, digest};
use crate::seen::Seen;
use crate::{Frame, Memory};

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

/// The watched objects of one process.
#[derive(Debug, Default)]
pub(crate) struct Watcher {
    rules: Arc<[Watch]>,
    /// Whether the process is a fork of one that we know, and so holds copies of its objects.
    is_fork: bool,
    /// Whether it is known to hold no trainer.
    pub is_worker: bool,
    /// The rule of each class and of each generator's code, by whether it is code and by its id.
    rule_of: FxHashMap<(bool, u64), Option<usize>>,
    /// Nested objects that had no batch size, and when they may be tried again.
    refused: FxHashMap<u64, u64>,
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
        Self {
            is_fork: true,
            is_worker: true,
            search_pause: SEARCH_EVERY.end,
            ..Self::new(self.rules.clone())
        }
    }

    /// Reads the objects that `tid` is inside or has used, and gives `frames` their instances.
    pub fn sampled(&mut self, access: &mut Access, tid: u32, frames: &mut [Frame]) {
        let own = self.first_own(frames.iter());
        let mut last = None;
        for frame in &mut frames[own..] {
            let Some((rule, is_generator)) = self.rule(frame) else { continue };
            let is_inner = last.is_some();
            let last = last.get_or_insert((0, None));
            if self.rules[rule].nested && (is_inner || self.is_worker) {
                continue;
            }
            let object = match is_generator {
                true => access.read(&mut self.names, &mut Vec::new(), |it| it.generator_of(frame.address)),
                false => Some(frame.object),
            };
            let Some(object) = object else { continue };
            if last.0 != object {
                *last = (object, self.meet(access, tid, object, rule));
            }
            frame.instance = last.1;
            if is_generator || frame.code.name.ends_with("__next__") {
                self.hand_over(object, tid, access.now);
            }
        }
        let now = access.now;
        self.refresh_where(access, |it| it.is_counter && it.tid == tid && now >= it.counted + COUNT_EVERY);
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
            let search = |values: &mut Values| search::held_by(values, own, &self.rules);
            let held = access.read(&mut self.names, &mut Vec::new(), search);
            let skips_nested = self.is_worker || own.iter().any(|seen| self.rule(&seen.frame).is_some());
            for (object, rule) in held {
                if self.index_of(object).is_none() && !(skips_nested && self.rules[rule].nested) {
                    self.adopt(access, tid, object, rule);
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

    /// The rule for the object that `frame` is inside, and whether that is the frame's own generator.
    fn rule(&mut self, frame: &Frame) -> Option<(usize, bool)> {
        if self.rule_of.len() >= MAX_KNOWN {
            self.rule_of.clear();
        }
        let code = &frame.code;
        let generator = Kind::Generator { function: &code.name, file: &code.file };
        let kinds = [
            code.generator.then(|| ((true, code.id()), generator)),
            frame.receiver.as_ref().map(|class| ((false, class.id()), Kind::Instance(class))),
        ];
        kinds.into_iter().flatten().find_map(|(key, kind)| {
            let rule = *self.rule_of.entry(key).or_insert_with(|| first_for(kind, &self.rules));
            Some((rule?, key.0))
        })
    }

    fn index_of(&self, address: u64) -> Option<usize> {
        self.watched.iter().position(|watched| watched.address == address)
    }

    fn hand_over(&mut self, object: u64, tid: u32, time: u64) {
        if let Some(watched) = self.watched.iter_mut().find(|it| it.address == object && it.tid != tid) {
            watched.tid = tid;
            let is_nested = self.rules[watched.rule].nested;
            self.news.push(News { time, tid, object, is_nested, change: Change::Moved });
        }
    }

    /// Reads an object that `tid` holds, known or not, and gives its instance.
    fn meet(&mut self, access: &mut Access, tid: u32, object: u64, rule: usize) -> Option<u16> {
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
        self.refused.retain(|_, until| time < *until);
        if self.refused.contains_key(&object) {
            return None;
        }
        let mut read = || {
            access.read(&mut self.names, &mut hints, |values| {
                let (kind, class) = (values.live_type(object)?, values.class(object)?);
                values.rule(object, &rules).filter(|&rule| rule == index)?;
                let State::Alive(marks, numbers) = State::read(values, rule, (object, kind), true) else {
                    return None;
                };
                let text =
                    |(key, paths): &(String, Vec<Path>)| Some((key.clone(), values.text(object, paths)?));
                Some((class, marks, numbers, rule.texts.iter().filter_map(text).collect::<BTreeMap<_, _>>()))
            })
        };
        let first = read()?;
        let (class, marks, mut numbers, texts) = read().filter(|second| *second == first)?;
        if let Some(at) = place(rule, BATCH_SIZE).filter(|&at| numbers[at].is_none()) {
            let size = |values: &mut Values| values.batch_size(object, rule, &rule.numbers[at].1);
            numbers[at] = access.read(&mut self.names, &mut Vec::new(), size).map(|size| vec![size]);
            if rule.nested && numbers[at].is_none() {
                self.refused.insert(object, time + ALL_EVERY);
                return None;
            }
        }
        // The texts and settings tell apart most identities that had one address in turn.
        let is_setting = |name: &str| [WORKERS, BATCH_SIZE, PREFETCH].contains(&name);
        let settings: Vec<_> =
            rule.numbers.iter().zip(&numbers).filter(|(it, _)| is_setting(&it.0)).map(|it| it.1).collect();
        let (identity, next) = (digest((index, marks.identity, &texts, settings)), self.instances.len());
        let instance = match next {
            ..MAX_KNOWN => *self.instances.entry(identity).or_insert(next as u16),
            _ => self.instances.get(&identity).copied().unwrap_or(u16::MAX),
        };
        let change = Change::Found { class, instance, texts };
        self.news.push(News { time, tid, object, is_nested: rule.nested, change });
        let mut watched = Watched {
            address: object,
            rule: index,
            tid,
            instance,
            is_counter: place(rule, BATCHES).is_some(),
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
        let is_starting =
            watched.is_counter && number(rule, &watched.numbers, BATCHES).is_none_or(|batches| batches == 0);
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
