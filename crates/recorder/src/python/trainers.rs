//! Which threads may be trainers. That is only decided when a recording is read, but the waits of those
//! that could be are worth recording one by one.

use feedscope_cpython::Frame;

use crate::table::Table;

/// Enough for the ranks of one machine, their launcher, and a thread that prefetches for each of most.
const MAX_CHOSEN: usize = 16;

/// Why a thread may be a trainer, the best reason first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Claim {
    /// It uses a watched object, such as a loader's iterator.
    Owner,
    /// It is the main thread of a program.
    Main,
    /// It is the main thread of a process that `multiprocessing` has spawned: a rank, or a worker.
    Child,
}

impl Claim {
    /// The claim of a process's main thread, by its `frames`. A child that `multiprocessing` has forked is
    /// taken for a worker. `is_fork` says that we saw the process being forked.
    pub fn of_main_thread(frames: &[Frame], is_fork: bool) -> Option<Self> {
        let start = frames.iter().rposition(|frame| frame.code.starts_a_child);
        let forks = |frames: &[Frame]| frames.iter().any(|frame| frame.code.forks_a_child);
        match start {
            Some(start) => (!forks(&frames[..start])).then_some(Self::Child),
            None => (!(is_fork && forks(frames))).then_some(Self::Main),
        }
    }
}

/// A thread that may be a trainer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Candidate {
    pub claim: Claim,
    pub pid: u32,
    pub tid: u32,
}

#[derive(Default)]
pub struct Trainers(Table<Candidate>);

impl Trainers {
    /// Replaces the claim of a thread. An owner stays one, since it has no iterator between two epochs.
    pub fn propose(&self, pid: u32, tid: u32, claim: Option<Claim>) {
        match (self.0.get(tid).map(|known| known.claim), claim) {
            (known, _) if known == claim || known == Some(Claim::Owner) => {}
            (_, Some(claim)) => self.0.set(tid, Candidate { claim, pid, tid }),
            (_, None) => self.withdraw(tid),
        }
    }

    pub fn is_candidate(&self, tid: u32) -> bool {
        self.0.get(tid).is_some()
    }

    pub fn withdraw(&self, tid: u32) {
        self.0.remove(tid);
    }

    /// The likeliest few. Where a loader is known, the children of `multiprocessing` are its workers.
    pub fn chosen(&self) -> Vec<Candidate> {
        let mut all: Vec<_> = self.0.ids().into_iter().filter_map(|tid| self.0.get(tid)).collect();
        all.sort_unstable();
        let has_owner = all.first().is_some_and(|first| first.claim == Claim::Owner);
        all.retain(|candidate| !(has_owner && candidate.claim == Claim::Child));
        all.truncate(MAX_CHOSEN);
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_late_owner_is_chosen_before_a_crowd_and_displaces_children() {
        let trainers = Trainers::default();
        let chosen = || trainers.chosen().iter().map(|it| it.tid).collect::<Vec<_>>();
        trainers.propose(1, 1, Some(Claim::Main));
        (2..100).for_each(|pid| trainers.propose(pid, pid, Some(Claim::Child)));
        assert_eq!(chosen(), (1..=16).collect::<Vec<_>>());
        trainers.propose(99, 99, Some(Claim::Owner));
        trainers.propose(99, 99, None);
        assert_eq!(chosen(), [99, 1]);
    }
}
