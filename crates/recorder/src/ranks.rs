//! Numbers the ranks that the job starts for itself.
//!
//! `torch.multiprocessing.spawn` tells its children nothing through their environment. Lightning gives its
//! children a `LOCAL_RANK`, and is the first rank itself. Left alone, all would have no rank, or share the one
//! that Slurm gave to their task. Such siblings are a team: all the ranks of one node.

use std::collections::BTreeMap;

use feedscope_cpython::Frame;
use feedscope_profile::keys::process::{ENV, PYTHON, RANK, WORLD_SIZE};
use feedscope_profile::{Process, ProcessId, Table};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::tracker::launch_facts::{LOCAL_RANK, NODE_RANK};

/// The functions, and their files, under which a launcher's children run. They are born in rank order.
const SPAWNED_UNDER: [(&str, &str); 1] = [("_wrap", "torch/multiprocessing/spawn.py")];

/// What a process's environment says.
#[derive(Debug, Clone, Copy, Default)]
struct Given {
    rank: Option<u32>,
    local: Option<u32>,
    node: Option<u32>,
}

#[derive(Default)]
pub struct Ranks {
    given: FxHashMap<ProcessId, Given>,
    /// The processes that were seen under [`SPAWNED_UNDER`]. A rank's forked workers are among them.
    spawned: FxHashSet<ProcessId>,
    /// Whether any process has a local rank.
    has_local: bool,
    is_stale: bool,
}

/// The members of each launcher's team, with their local ranks.
type Teams = BTreeMap<ProcessId, Vec<(ProcessId, u32)>>;

impl Ranks {
    /// Takes a new or changed process, with the facts of its own environment.
    pub fn meet(&mut self, id: ProcessId, process: &Process) {
        let number = |key: &str| process.facts.get(key)?.parse().ok();
        let [local, node] = [LOCAL_RANK, NODE_RANK].map(|name| number(&format!("{ENV}{name}")));
        self.given.insert(id, Given { rank: number(RANK), local, node });
        self.has_local |= local.is_some();
        self.is_stale |= self.has_local || !self.spawned.is_empty();
    }

    /// Takes the Python frames of one of its threads.
    pub fn see(&mut self, id: ProcessId, frames: &[Frame]) {
        let spawns = |frame: &Frame| {
            SPAWNED_UNDER
                .iter()
                .any(|(name, file)| frame.code.name == *name && frame.code.file.ends_with(file))
        };
        if !self.spawned.contains(&id) && frames.iter().any(spawns) {
            self.spawned.insert(id);
            self.is_stale = true;
        }
    }

    /// Gives each member of a team, and its descendants, a rank of its own.
    pub fn number(&mut self, processes: &mut Table<ProcessId, Process>) {
        if !std::mem::take(&mut self.is_stale) {
            return;
        }
        let mut ranks = FxHashMap::default();
        for (launcher, team) in self.teams(processes) {
            let size = team.iter().map(|(_, local)| local.saturating_add(1)).max().unwrap_or(0);
            let node = team.iter().find_map(|&(id, _)| self.given(id).node).or(self.given(launcher).rank);
            let first = node.unwrap_or(0).saturating_mul(size);
            ranks.extend(
                team.iter().filter(|_| size > 1).map(|&(id, local)| (id, first.saturating_add(local))),
            );
        }
        // Parents come before their children.
        for (id, parent) in processes.iter().map(|(id, process)| (id, process.parent)).collect::<Vec<_>>() {
            if let Some(&inherited) = parent.and_then(|parent| ranks.get(&parent)) {
                ranks.entry(id).or_insert(inherited);
            }
            let given = self.given(id);
            let on_first_node = given.local.filter(|_| given.node.unwrap_or(0) == 0);
            match ranks.get(&id).copied().or(given.rank).or(on_first_node) {
                Some(rank) => processes[id].facts.insert(RANK.to_owned(), rank.to_string()),
                None => processes[id].facts.remove(RANK),
            };
        }
    }

    fn given(&self, id: ProcessId) -> Given {
        self.given.get(&id).copied().unwrap_or_default()
    }

    fn teams(&self, processes: &Table<ProcessId, Process>) -> Teams {
        let (mut spawned, mut told) = (Teams::new(), Teams::new());
        for (id, process) in processes.iter() {
            let Some(parent) = process.parent else { continue };
            let (own, parents) = (self.given(id), self.given(parent));
            if own.rank != parents.rank {
                // A launcher such as torchrun has given it a true rank.
            } else if self.spawned.contains(&id) && !self.spawned.contains(&parent) {
                let team = spawned.entry(parent).or_default();
                // A launcher may start one team after another.
                let has_ended = |(other, _): &(ProcessId, u32)| {
                    processes[*other].end.zip(process.start).is_some_and(|(end, start)| end <= start)
                };
                let local = team.last().filter(|last| !has_ended(last)).map_or(0, |(_, local)| local + 1);
                team.push((id, local));
            } else if let Some(local) = own.local.filter(|_| parents.local.is_none())
                && processes[parent].facts.contains_key(PYTHON)
            {
                told.entry(parent).or_default().push((id, local));
            }
        }
        for (&launcher, team) in &mut told {
            if team.iter().all(|(_, local)| *local > 0) {
                team.push((launcher, 0));
            }
        }
        told.extend(spawned);
        told
    }
}

/// The ranks and world sizes that frameworks have reported to the probe. They win over all of the above.
#[derive(Default)]
pub struct Reported(FxHashMap<ProcessId, (u32, u32)>);

impl Reported {
    pub fn insert(&mut self, id: ProcessId, rank: u32, world_size: u32) {
        self.0.insert(id, (rank, world_size));
    }

    /// Gives each process what was reported by it or by its nearest ancestor.
    pub fn apply(&self, processes: &mut Table<ProcessId, Process>) {
        if self.0.is_empty() {
            return;
        }
        let mut places = self.0.clone();
        // Parents come before their children.
        for (id, parent) in processes.iter().map(|(id, process)| (id, process.parent)).collect::<Vec<_>>() {
            let Some(&(rank, world_size)) = places.get(&id).or_else(|| places.get(&parent?)) else {
                continue;
            };
            places.insert(id, (rank, world_size));
            let facts = [(RANK, rank), (WORLD_SIZE, world_size)];
            processes[id].facts.extend(facts.map(|(key, value)| (key.to_owned(), value.to_string())));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    type Facts<'a> = &'a [(&'a str, u32)];

    /// The ranks of Python processes that have these parents and facts.
    fn ranks(job: &[(Option<u32>, Facts)]) -> Vec<String> {
        let (mut ranks, mut processes) = (Ranks::default(), Table::default());
        for (parent, facts) in job {
            let facts =
                facts.iter().chain(&[(PYTHON, 3)]).map(|(key, value)| (key.to_string(), value.to_string()));
            let process =
                Process { parent: parent.map(ProcessId), facts: facts.collect(), ..Process::default() };
            ranks.meet(processes.push(process.clone()), &process);
        }
        ranks.number(&mut processes);
        processes.values().map(|process| process.facts.get(RANK).cloned().unwrap_or_default()).collect()
    }

    #[test]
    fn lightnings_launcher_is_the_first_rank_of_its_node() {
        let child = |local| [(RANK, 0), ("env:LOCAL_RANK", local), ("env:NODE_RANK", 2)];
        let (slurm, second, third) = ([(RANK, 0)], child(1), child(2));
        let job: [(_, &[_]); 5] =
            [(None, &slurm), (Some(0), &second), (Some(0), &third), (Some(0), &slurm), (Some(2), &third)];
        assert_eq!(ranks(&job), ["6", "7", "8", "6", "8"]);
        assert_eq!(ranks(&[(None, &[]), (Some(0), &[("env:LOCAL_RANK", 1)])]), ["0", "1"]);
    }

    #[test]
    fn true_ranks_are_left_alone() {
        let child = |rank| [(RANK, rank), ("env:LOCAL_RANK", rank % 2)];
        assert_eq!(
            ranks(&[(None, &[(RANK, 0)]), (Some(0), &child(0)), (Some(0), &child(1))]),
            ["0", "0", "1"]
        );
        assert_eq!(ranks(&[(None, &[]), (Some(0), &child(6)), (Some(0), &child(7))]), ["", "6", "7"]);
        assert_eq!(ranks(&[(None, &child(5)), (Some(0), &child(5))]), ["5", "5"]);
    }
}
