//! Follows the job's processes and threads without the kernel's records, and tells of their forks and execs.
//!
//! Ids are handed out in order, so each round asks only about those that are new. All of `/proc` is listed when
//! there are too many of them, and now and then in case one was missed.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::sync::Arc;

use feedscope_sampler::clock;
use feedscope_sampler::proc::NewestId;
use rustc_hash::{FxBuildHasher, FxHashSet};

use super::thread::{Round, Watched};
use crate::MS;
use crate::item::{Item, What};
use crate::shared::Shared;
use crate::target::Target;

/// The most new ids that one round asks about.
const MOST_NEW: u32 = 32;
/// The least time between listings when one is needed, and when none seems to be.
const LIST_EVERY: [u64; 2] = [50 * MS, 2000 * MS];
/// Listings come more rarely still if they would take more than one part in this many of the time.
const LIST_SHARE: [u64; 2] = [100, 2000];

/// One poller's part of the job's processes.
#[derive(Debug, Clone, Copy)]
pub struct Shard {
    pub index: u32,
    pub count: u32,
}

impl Shard {
    fn has(self, pid: u32) -> bool {
        (FxBuildHasher.hash_one(pid) % u64::from(self.count)) as u32 == self.index
    }
}

#[derive(Default)]
pub struct Process {
    pub threads: BTreeMap<u32, Watched>,
    layout: Option<(u64, u64)>,
    /// How much code it had when its mappings were last read.
    code: u64,
    /// Its CPU clock when its parked threads last had a look, plus what the others have run since.
    pub explained: u64,
    pub sweep_due: u64,
}

impl Process {
    /// Tells of new code, if a thread's status has just shown this much, and of an exec if one `is_suspected`.
    pub fn follow(&mut self, pid: u32, code: Option<u64>, is_suspected: bool, round: &mut Round) {
        let has_new_code = code.is_some_and(|code| std::mem::replace(&mut self.code, code) != code);
        let Some(&tid) = self.threads.keys().next().filter(|_| has_new_code || is_suspected) else { return };
        let (time, stat) = (round.now, round.shared.host.thread(tid));
        let exec = stat.filter(|stat| stat.layout.is_some() && stat.layout != self.layout);
        if let Some(stat) = exec {
            self.layout = stat.layout;
            // The tracker does this too, but a little later.
            round.shared.interpreters.remove(pid);
            // Another thread may have taken over the pid, with its own clocks.
            if self.threads.len() > 1 {
                std::mem::take(&mut self.threads).values_mut().for_each(|thread| thread.settle(round));
                self.rediscover(pid, round);
            }
            round.items.push(Item { time, pid, tid: pid, what: What::Exec { name: stat.name } });
            round.items.push(Item { time, pid, tid: pid, what: What::Stale });
        } else if has_new_code {
            round.items.push(Item { time, pid, tid, what: What::Stale });
        }
    }

    fn rediscover(&mut self, pid: u32, round: &Round) {
        let watch = |tid| Some((tid, Watched::new(pid, tid, round, tid != pid)?));
        self.threads = round.shared.host.threads(pid).into_iter().filter_map(watch).collect();
    }
}

pub struct Tree {
    shared: Arc<Shared>,
    target: Target,
    shard: Shard,
    /// The processes of this shard.
    pub processes: BTreeMap<u32, Process>,
    /// Those of all shards.
    members: FxHashSet<u32>,
    newest: NewestId,
    /// The last id that has been asked about.
    asked: Option<u32>,
    /// When the last listing began, and how long it took.
    listed: Option<(u64, u64)>,
    needs_listing: bool,
}

impl Tree {
    pub fn new(shared: Arc<Shared>, target: Target, shard: Shard) -> Self {
        let (processes, members, newest) = Default::default();
        Self {
            shared,
            target,
            shard,
            processes,
            members,
            newest,
            asked: None,
            listed: None,
            needs_listing: false,
        }
    }

    /// Whether the job is still a copy of us that waits to execute its command.
    pub fn is_held(&self) -> bool {
        let Target::Held(pid) = self.target else { return false };
        let layout = |pid| self.shared.host.process(pid)?.layout;
        layout(pid).is_some_and(|own| Some(own) == layout(std::process::id()))
    }

    /// Adds the processes and threads that are new.
    pub fn update(&mut self, round: &mut Round) {
        let newest = self.newest.read();
        match std::mem::replace(&mut self.asked, newest).zip(newest) {
            Some((asked, newest)) if newest.wrapping_sub(asked) <= MOST_NEW => {
                (asked + 1..=newest).for_each(|id| self.ask(id, round))
            }
            _ => self.needs_listing = true,
        }
        let urgency = usize::from(!self.needs_listing);
        let is_due = |(began, took): (u64, u64)| {
            round.now >= began + LIST_EVERY[urgency].max(LIST_SHARE[urgency] * took)
        };
        if self.listed.is_none_or(is_due) {
            let own_cpu = clock::thread_cpu();
            self.list(round);
            self.listed = Some((round.now, clock::thread_cpu() - own_cpu));
            self.needs_listing = false;
        }
    }

    pub fn thread(&mut self, pid: u32, tid: u32) -> Option<&mut Watched> {
        self.processes.get_mut(&pid)?.threads.get_mut(&tid)
    }

    /// Adds the process or thread `id`, if it is the job's.
    pub fn ask(&mut self, id: u32, round: &mut Round) {
        let Ok(status) = self.shared.host.status(id) else { return };
        let [pid, parent] = ["Tgid", "PPid"].map(|name| status.number(name).unwrap_or(0) as u32);
        let is_wrapped = parent == std::process::id() && !matches!(self.target, Target::Process(_));
        if pid == id && pid != std::process::id() && (is_wrapped || self.members.contains(&parent)) {
            self.add_process(pid, round);
        } else if pid == id {
            self.members.remove(&pid);
        } else {
            self.add_thread(pid, id, round);
        }
    }

    fn list(&mut self, round: &mut Round) {
        // Orphans leave the tree, but not the job.
        self.members.retain(|&pid| self.shared.host.is_alive(pid));
        for pid in self.target.processes(&*self.shared.host) {
            self.add_process(pid, round);
        }
        for pid in self.processes.keys().copied().collect::<Vec<_>>() {
            self.add_threads(pid, round);
            self.processes.entry(pid).and_modify(|process| process.follow(pid, None, true, round));
        }
    }

    /// Forgets the processes that have ended. One can seem to, while a thread other than its first executes a program.
    pub fn prune(&mut self, round: &Round) {
        self.processes.retain(|&pid, process| {
            if !process.threads.is_empty() {
                return true;
            }
            process.rediscover(pid, round);
            !process.threads.is_empty() || round.shared.host.is_alive(pid)
        });
    }

    /// Whether what is found now was born during the recording.
    fn finds_new(&self) -> bool {
        self.listed.is_some() || matches!(self.target, Target::Held(_))
    }

    fn add_process(&mut self, pid: u32, round: &mut Round) {
        self.members.insert(pid);
        if !self.shard.has(pid) || self.processes.contains_key(&pid) {
            return;
        }
        let Some(stat) = self.shared.host.process(pid).filter(|stat| !stat.has_exited()) else { return };
        let mut layout = stat.layout;
        if self.finds_new() && self.members.contains(&stat.parent) {
            let what = What::Fork { pid, tid: pid, shares_clock: false };
            round.items.push(Item { time: round.now, pid: stat.parent, tid: stat.parent, what });
            // If the two differ, it has executed a program since.
            layout = self.shared.host.process(stat.parent).and_then(|parent| parent.layout);
            if layout == stat.layout {
                self.shared.interpreters.inherit(stat.parent, pid);
            }
        }
        let main = Watched::new(pid, pid, round, self.finds_new());
        let code = main.as_ref().map(|thread| thread.status.code);
        let threads = main.into_iter().map(|thread| (pid, thread)).collect();
        let process = self.processes.entry(pid).or_insert(Process { layout, threads, ..Process::default() });
        process.follow(pid, code, true, round);
    }

    fn add_threads(&mut self, pid: u32, round: &mut Round) {
        self.shared.host.threads(pid).into_iter().for_each(|tid| self.add_thread(pid, tid, round));
    }

    fn add_thread(&mut self, pid: u32, tid: u32, round: &mut Round) {
        let is_new = self.finds_new();
        let Some(process) = self.processes.get_mut(&pid).filter(|it| !it.threads.contains_key(&tid)) else {
            return;
        };
        let Some(thread) = Watched::new(pid, tid, round, is_new) else { return };
        if is_new && process.threads.contains_key(&pid) {
            let what = What::Fork { pid, tid, shares_clock: false };
            round.items.push(Item { time: round.now, pid, tid: pid, what });
        }
        round.items.push(thread.item(round.now, What::Name { tid, name: thread.status.name.clone() }));
        process.threads.insert(tid, thread);
    }
}
