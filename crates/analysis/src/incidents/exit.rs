//! A process that waits at its exit for a thread or a child that never ends.

use feedscope_attribute::{Role, Waiting};
use feedscope_profile::trouble::{Call, Certainty};

use super::waiter::{Job, Waiter, together};
use super::{Hang, Stuck};

impl<'a> Job<'a> {
    /// That hang, with the trainer that waits and the thread that it most likely waits for.
    pub(super) fn unfinished_exit<'j>(&'j self) -> Option<(&'j Waiter<'a>, &'j Waiter<'a>, Hang)> {
        let is_ending = |main: &&Waiter| {
            main.is_main() && main.at.is_ending && main.is_quiet() && main.waits_for_others()
        };
        self.waiters.iter().filter(is_ending).find_map(|main| self.held_back(main))
    }

    fn held_back<'j>(&'j self, main: &'j Waiter<'a>) -> Option<(&'j Waiter<'a>, &'j Waiter<'a>, Hang)> {
        // A producer that has ended waits with good reason for its last items to be taken, unless its trainer waits for it.
        let is_producer = main.at.is_child && main.process.member.progress.is_none();
        let joins = |trainer: &&Waiter| {
            trainer.thread.call == Call::Child
                && trainer.is_still()
                && trainer.process.member.pid == main.process.member.parent
        };
        let trainer = if is_producer {
            self.trainers().filter(|trainer| trainer.run == main.run).find(joins)?
        } else {
            main
        };
        let others: Vec<_> = self.around(main).collect();
        if main.process.advanced
            || others.iter().any(|other| other.is_busy() || other.at.asks() || other.at.exemption.is_some())
        {
            return None;
        }
        // Nothing shows which are daemons. So none that Python could be waiting for may be getting anywhere.
        let has_children = main.thread.call == Call::Child;
        let awaited = others.into_iter().filter(|other| {
            other.thread.stack.is_some()
                && if has_children {
                    other.at.is_child && !other.is_beside(main)
                } else {
                    other.is_beside(main)
                }
        });
        let mut stuck = Vec::new();
        for other in awaited {
            let (is_queued, is_users) = (other.is_queued(), other.at.users.is_some());
            let has_no_end =
                other.at.waiting.is_some() && other.is_quiet() && (is_queued || !other.thread.is_timed);
            match () {
                _ if has_no_end && (is_users || other.at.waiting == Some(Waiting::HandOver)) => {
                    stuck.push(other)
                }
                _ if is_users || (matches!(other.thread.call, Call::Io(_)) && !is_queued) => return None,
                _ => {}
            }
        }
        stuck.sort_by_key(|other| {
            (other.at.role == Role::Feeder, other.at.waiting != Some(Waiting::HandOver))
        });
        let culprit = *stuck.first()?;
        let link = |waiter: &Waiter| {
            let mut link = self.link(waiter);
            link.actors[0].role = match waiter.at.role {
                _ if waiter.is(trainer) => "trainer",
                Role::Feeder => "feeder",
                _ => "worker",
            };
            link
        };
        let chain = together([trainer].into_iter().chain(is_producer.then_some(main)).chain(stuck).map(link));
        Some((
            trainer,
            culprit,
            Hang::new(Stuck::Exit, Certainty::Likely, chain, link(culprit).actors.remove(0)),
        ))
    }
}
