//! Decides whether a snapshot shows a hang. It does if a trainer waits, and its wait leads to something stuck.

use feedscope_attribute::{Exemption, Role, Waiting};
use feedscope_profile::RunId;
use feedscope_profile::trouble::{Call, Certainty, Standstill};

use super::chain::Chain;
use super::waiter::{Job, Waiter, is_like, together};
use super::{Actor, Awaited, Facts, Hang, Health, Incident, Kind, Link, Overview, Stuck, ranks};
use crate::thresholds::{LONGEST_BATCH, SHORTEST_HANG, UNUSUAL};
use crate::{Site, seconds};

/// What a trainer does.
#[derive(Clone, Copy, PartialEq)]
enum Stand {
    Excused(Health),
    /// It asks for a batch.
    Asks,
    /// It waits for the other ranks.
    Synchronises,
    /// It is blocked in its own loop.
    Blocked,
}

impl<'a> Job<'a> {
    fn stand(&self, trainer: &Waiter) -> Stand {
        let Waiter { at, thread, process, .. } = trainer;
        let (is_counted, progress) = (trainer.standstill.steps_are_counted, process.member.progress);
        let has_loader = progress.is_some_and(|progress| progress.has_loader);
        let is_distributed =
            self.trainers().any(|other| other.process.member.rank.is_some() || other.at.collective.is_some());
        let waits_natively =
            thread.call == Call::Lock && at.waiting.is_none() && (at.in_model || thread.library.is_some());
        // With a GPU, a thread that waits for a collective's result spins.
        let synchronises = match process.has_gpu {
            true => {
                at.collective.is_some()
                    || waits_natively
                    || (thread.call == Call::Running && trainer.changing.is_none())
            }
            false => !trainer.process_is_busy() && (at.collective.is_some() || waits_natively),
        };
        // Without a count, only its own variables and wakings tell that it has had a batch.
        let has_moved = !is_counted
            && !has_loader
            && !trainer.is_still()
            && (thread.globals_changed || (trainer.waits_for_others() && !thread.is_timed));
        let main_works = self.main_of(trainer).is_some_and(|main| !main.is(trainer) && main.is_busy());
        Stand::Excused(match at.exemption {
            _ if thread.call == Call::Stopped => Health::Stopped,
            _ if process.advanced && !is_counted => Health::Stepping,
            Some(Exemption::Compile) => Health::Compiling,
            _ if has_moved || main_works => Health::Working,
            _ if at.asks() && (is_counted || trainer.unchanged.asks()) => return Stand::Asks,
            _ if is_distributed && synchronises && trainer.stays() => return Stand::Synchronises,
            Some(Exemption::Checkpoint) => Health::Saving,
            Some(_) => Health::Working,
            None if at.in_model || at.asks() || trainer.is_busy() => Health::Working,
            None if at.waiting == Some(Waiting::Receive)
                && !has_loader
                && at.users.is_some()
                && !at.is_outside_run =>
            {
                return Stand::Asks;
            }
            None if thread.call == Call::Sleep || !trainer.is_still() => Health::Working,
            None if at.users.is_some() || at.waiting.is_some() => return Stand::Blocked,
            None => Health::Working,
        })
    }

    /// The link of `waiter`, which says so if it waits for the other ranks in a call that no rule names.
    fn link_with_peers(&self, waiter: &Waiter) -> Link {
        let link = self.link(waiter);
        let is_unnamed =
            waiter.is_trainer && waiter.at.collective.is_none() && self.stand(waiter) == Stand::Synchronises;
        Link { awaited: if is_unnamed { Awaited::Ranks(None) } else { link.awaited.clone() }, ..link }
    }

    /// What keeps the whole job from hanging, whatever its threads wait for.
    fn excuse(&self) -> Option<Health> {
        let is_stopped = self.trainers().any(|trainer| trainer.thread.call == Call::Stopped);
        let prompt = self.waiters.iter().any(Waiter::is_at_prompt).then_some(Health::Prompt);
        prompt.or(is_stopped.then_some(Health::Stopped))
    }

    /// Outside its loader a trainer may wait long for good reasons, so more is asked of the evidence.
    fn explain_blocked<'j>(&'j self, trainer: &'j Waiter<'a>) -> Option<Chain<'j, 'a>> {
        let chain = self.explain(trainer, 0)?;
        let is_waiting = |waiter: &&Waiter| waiter.is_still() && waiter.thread.call != Call::Sleep;
        let others_work = self.trainers().any(|other| matches!(self.stand(other), Stand::Excused(_)));
        let has_loader = trainer.process.member.progress.is_some_and(|progress| progress.has_loader);
        let certainty = match chain.cause {
            Stuck::InheritedLock | Stuck::InheritedPool | Stuck::Gone(Some(_)) => chain.certainty,
            _ if others_work || trainer.process_is_busy() || !chain.waiters.iter().all(is_waiting) => {
                return None;
            }
            // With no loader, what it reads is probably its data.
            Stuck::Io if !has_loader && !trainer.at.is_outside_run => Certainty::Likely,
            _ if trainer.thread.is_timed => return None,
            Stuck::Io | Stuck::Gone(None) => Certainty::Doubtful,
            Stuck::Lock if trainer.thread.library.is_none() && trainer.thread.call == Call::Lock => {
                Certainty::Likely
            }
            Stuck::Lock => Certainty::Doubtful,
            _ => return None,
        };
        Some(Chain { certainty, ..chain })
    }

    /// For how many seconds before the snapshot's end `trainer` had had no batch, if anything tells.
    fn quiet_seconds(&self, trainer: &Waiter, stuck: &Waiter) -> Option<f64> {
        if trainer.standstill.steps_are_counted {
            return Some(seconds(trainer.standstill.seen_after));
        }
        // A loader sends a worker new indices for each batch that it hands out, and that wakes a feeder.
        let feeders =
            self.waiters.iter().filter(|waiter| waiter.is_beside(trainer) && waiter.at.role == Role::Feeder);
        let fed = feeders
            .map(|feeder| feeder.asleep().unwrap_or(0.0))
            .reduce(f64::min)
            .filter(|_| trainer.at.asks());
        fed.or(trainer.asleep()).or(stuck.asleep())
    }

    /// Whether `quiet` seconds without a batch are far more than this epoch's batches have taken. That is all the
    /// history there is where steps were not counted.
    fn is_unusual(&self, trainer: &Waiter, quiet: f64) -> bool {
        let workers = self.waiters.iter().filter(|waiter| {
            waiter.run == trainer.run
                && waiter.at.role == Role::Worker
                && self.is_below(waiter.pid(), trainer)
        });
        let ages: Vec<_> = workers.map(|worker| worker.process.age).collect();
        let age = seconds(ages.iter().copied().min().unwrap_or(trainer.process.age));
        let batches = trainer.process.member.progress.map_or(0, |progress| progress.in_epoch);
        let usual = if batches > 0 { (age - quiet) * ages.len().max(1) as f64 / batches as f64 } else { 0.0 };
        quiet >= (UNUSUAL * usual).clamp(SHORTEST_HANG, LONGEST_BATCH)
    }

    /// A trainer that waits in its training, the thread that is stuck and their hang, or else why there is none.
    fn in_training<'j>(&'j self) -> Result<(&'j Waiter<'a>, &'j Waiter<'a>, Hang), Health> {
        let stands: Vec<_> = self.trainers().map(|trainer| (trainer, self.stand(trainer))).collect();
        let health = |(_, stand): &(_, Stand)| {
            if let Stand::Excused(health) = stand { *health } else { Health::Working }
        };
        let health = stands.iter().map(health).max().unwrap_or(Health::NoTrainer);
        let explain = |&(trainer, stand): &(&'j Waiter<'a>, Stand)| match stand {
            Stand::Asks => self.explain(trainer, 0),
            Stand::Blocked => self.explain_blocked(trainer),
            _ => None,
        };
        let chains: Vec<_> = stands.iter().filter_map(explain).collect();
        let peers: Vec<_> = stands
            .iter()
            .filter(|(_, stand)| *stand == Stand::Synchronises)
            .map(|(trainer, _)| *trainer)
            .collect();
        let waiting = together(peers.iter().map(|peer| self.link_with_peers(peer)));
        Ok(match chains.iter().max_by_key(|chain| (chain.certainty, chain.weight())) {
            Some(chain) => (chain.waiters[0], chain.stuck, self.of_chain(chain, &chains, waiting)),
            None if peers.len() == stands.len() && !peers.is_empty() => {
                (peers[0], peers[0], ranks::hang(self, &peers, waiting))
            }
            None => return Err(health),
        })
    }

    /// The hang with a trainer that waits in it, or else why there is none.
    fn hang<'j>(&'j self) -> Result<(&'j Waiter<'a>, Hang), Health> {
        self.excuse().map_or(Ok(()), Err)?;
        let (trainer, stuck, hang) = self.unfinished_exit().map_or_else(|| self.in_training(), Ok)?;
        let known = self.quiet_seconds(trainer, stuck);
        let quiet = known.unwrap_or(0.0).max(seconds(trainer.standstill.snapshot.length));
        // One call that runs through all looks may have done so for hours.
        let is_unusual =
            if known.is_some() { self.is_unusual(trainer, quiet) } else { quiet >= SHORTEST_HANG };
        let is_exact = trainer.standstill.steps_are_counted;
        if !(is_exact || hang.certainty == Certainty::Certain || is_unusual) {
            return Err(Health::Waiting);
        }
        let (usual, went_on) = (trainer.standstill.usual.map(seconds), trainer.standstill.went_on);
        Ok((trainer, Hang { seconds: quiet, is_exact, usual, went_on, ..hang }))
    }

    /// `all` has every trainer's chain, and `waiting` the ranks that wait for these.
    fn of_chain(&self, chain: &Chain<'_, 'a>, all: &[Chain<'_, 'a>], waiting: Vec<Link>) -> Hang {
        let place = |waiter: &Waiter| {
            let mut link = self.link(waiter);
            // Whatever runs the user's code for a trainer that waits is its worker.
            if link.actors[0].role == "other" && waiter.at.users.is_some() {
                link.actors[0].role = "worker";
            }
            let is_users =
                |frame: &_| self.facts.attribution.is_users(self.facts.profile.frames[*frame].function);
            // The loop is in the outermost call that changes, not in what that happened to be calling.
            let looping = waiter.changing.filter(is_users).or(waiter.unchanged.users);
            if let Some(frame) = looping.filter(|_| {
                chain.cause == Stuck::Loop && !waiter.waits_for_others() && waiter.thread.stack.is_some()
            }) {
                (link.actors[0].site, link.actors[0].function) =
                    (Some(Site::of(self.facts.profile, frame)), Some(self.facts.name(frame)));
            }
            link
        };
        let with_likes = |&waiter: &&Waiter| {
            let mut link = place(waiter);
            let is_involved = |other: &&Waiter| match other.is_trainer {
                true => all.iter().any(|chain| {
                    chain.waiters[0].is(other) && chain.stuck.is(other) == waiter.is(chain.stuck)
                }),
                false => {
                    other.is_worker()
                        && other.is_busy() == waiter.is_busy()
                        && self.explain(other, 1).is_some()
                }
            };
            let others = self.waiters.iter().filter(|other| !other.is(waiter)).filter(is_involved).map(place);
            let likes: Vec<_> =
                others.filter(|other| is_like(other, &link)).flat_map(|other| other.actors).collect();
            link.actors.extend(likes);
            link
        };
        let culprit = match &chain.cause {
            Stuck::Gone(Some(death)) => death.actor.clone(),
            _ => place(chain.stuck).actors.remove(0),
        };
        let links = waiting.into_iter().chain(chain.waiters.iter().map(with_likes)).collect();
        Hang::new(chain.cause.clone(), chain.certainty, links, culprit)
    }
}

impl Hang {
    /// One whose times are still to be filled in.
    pub(super) fn new(cause: Stuck, certainty: Certainty, chain: Vec<Link>, culprit: Actor) -> Self {
        let (seconds, is_exact, usual, went_on, ranks, unseen_ranks) = Default::default();
        Self { cause, certainty, seconds, is_exact, usual, went_on, chain, culprit, ranks, unseen_ranks }
    }
}

pub(super) fn find(facts: Facts) -> Vec<Incident> {
    let end = |&(run, start, standstill): &(RunId, u64, &Standstill)| {
        standstill.length.map_or(facts.profile.runs[run].end, |length| start.saturating_add(length))
    };
    let mut standstills: Vec<_> = facts.standstills().collect();
    standstills.sort_by_key(|(_, start, _)| *start);
    // The recordings of a job's nodes each have a part of the same standstill.
    let mut groups = Vec::<Vec<_>>::new();
    for standstill in standstills {
        let has_ranks = |(_, _, one): &(_, _, &Standstill)| {
            one.snapshot.processes.iter().any(|process| process.member.rank.is_some())
        };
        let joins = |group: &&mut Vec<(RunId, u64, &Standstill)>| {
            has_ranks(&standstill)
                && group.iter().all(|other| has_ranks(other) && other.0 != standstill.0)
                && group.iter().any(|other| end(other) >= standstill.1)
        };
        match groups.iter_mut().rfind(joins) {
            Some(group) => group.push(standstill),
            None => groups.push(vec![standstill]),
        }
    }
    let incident = |group: &Vec<_>| {
        let job = Job::new(facts, group);
        let (trainer, hang) = job.hang().ok()?;
        let seen = trainer.since.saturating_add(trainer.standstill.seen_after);
        let later = seconds(end(&(trainer.run, trainer.since, trainer.standstill)).saturating_sub(seen));
        let start =
            if hang.is_exact { trainer.since } else { seen.saturating_sub((hang.seconds * 1e9) as u64) };
        Some(Incident { start, kind: Kind::Hang(Hang { seconds: hang.seconds + later, ..hang }) })
    };
    groups.iter().filter_map(incident).collect()
}

pub(super) fn overview(facts: Facts) -> Option<Overview> {
    let first = facts.standstills().next()?;
    let job = Job::new(facts, &[first]);
    let mut threads = together(job.waiters.iter().map(|waiter| job.link_with_peers(waiter)));
    let place =
        |link: &Link| ["trainer", "worker"].iter().position(|role| *role == link.actors[0].role).unwrap_or(2);
    threads.sort_by_key(|link| (place(link), link.frames.is_empty(), link.actors[0].site.is_none()));
    Some(Overview {
        seconds: seconds(first.2.snapshot.length),
        health: job.hang().err().unwrap_or(Health::Waiting),
        threads,
    })
}
