//! The words for a hang.

use std::collections::BTreeMap;

use feedscope_analysis::incidents::{Actor, Hang, Link, RankState, Stuck};
use feedscope_profile::Profile;
use feedscope_profile::trouble::{Call, Channel, Fate, How, Io, Level};

use super::{
    CURES, Words, awaited, called, capital, cure, fate, in_flight, listed, making, of_death, place, shm_cure,
    size, state, transfer, who,
};
use crate::units::{count, duration};
use crate::words::counted;

fn link_sentence(profile: &Profile, link: &Link) -> String {
    let (first, many) = (&link.actors[0], link.actors.len() > 1);
    let verb = if many { "are" } else { "is" };
    let what = awaited(link).map_or(String::new(), |what| format!(" for {what}"));
    let task = first.member.task.as_ref().and_then(making).filter(|_| first.thread.is_none());
    let subject = if many { capital(called(first)) } else { "It".into() };
    let task = task.map_or(String::new(), |task| format!(" {subject} is making {task}."));
    let is_unnamed = |actor: &Actor| called(actor) == "a worker";
    let all = match many && link.actors.iter().all(is_unnamed) {
        true => {
            let pids = listed(link.actors.iter().map(|actor| actor.member.pid.to_string()));
            format!("{} (pids {pids})", counted(link.actors.len(), "worker"))
        }
        false => listed(link.actors.iter().map(|actor| who(profile, actor))),
    };
    capital(format!("{all} {verb} {}{what}{}.{task}", state(link), place(first)))
}

fn rank_counts(ranks: &[RankState]) -> Option<String> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for RankState { actor, .. } in ranks {
        if let Some((progress, rank)) = actor.member.progress.zip(actor.member.rank) {
            groups.entry(progress.batches).or_default().push(rank.to_string());
        }
    }
    let part = |(batches, ranks): (u64, Vec<String>)| {
        format!(
            "{} by rank{} {}",
            count(batches),
            if ranks.len() > 1 { "s" } else { "" },
            listed(ranks.into_iter())
        )
    };
    let parts: Vec<_> = groups.into_iter().rev().map(part).collect();
    (!parts.is_empty()).then(|| format!("Batches taken: {}.", parts.join("; ")))
}

pub(crate) fn of_hang(profile: &Profile, hang: &Hang) -> Words {
    let (culprit, length) = (called(&hang.culprit), duration(hang.seconds));
    let usual =
        hang.usual.map_or(String::new(), |usual| format!(", where one had come every {}", duration(usual)));
    let least = if hang.is_exact { "" } else { "at least " };
    let after = if hang.went_on { " Then the job went on." } else { "" };
    let mut sentences = vec![format!("No step came for {least}{length}{usual}.{after}")];
    sentences.extend(hang.chain.iter().map(|link| link_sentence(profile, link)));
    let mut say = |text: &str| sentences.push(text.to_owned());
    let stuck = hang.chain.iter().rfind(|link| link.actors[0].member.pid == hang.culprit.member.pid);
    let (id, title, advice) = match &hang.cause {
        Stuck::InheritedLock => {
            say(
                "That process was forked, and has no other thread that could release the lock. Most likely a thread of its parent held the lock at the fork.",
            );
            (
                "fork-lock",
                format!("{culprit} waits for a lock that it inherited through fork"),
                cure("fork_lock"),
            )
        }
        Stuck::InheritedPool => {
            let is_openmp =
                stuck.and_then(|link| link.library.as_ref()).is_some_and(|name| name.contains("omp"));
            say(
                "That process was forked, and a fork copies no other thread. So the threads that it waits for do not exist in it.",
            );
            (
                "fork-pool",
                format!("{culprit} waits for a thread pool that it inherited through fork"),
                cure(if is_openmp { "fork_openmp" } else { "fork_pool" }),
            )
        }
        Stuck::Stopped => {
            let advice = CURES["stopped"].with(&[("pid", &hang.culprit.member.pid.to_string())]);
            ("stopped-worker", format!("a signal has stopped {culprit}"), advice)
        }
        Stuck::Io => {
            let io = if let Some(Call::Io(io)) = stuck.map(|link| &link.call) {
                io.clone()
            } else {
                Io::default()
            };
            let name = match io.channel {
                Channel::Socket => "socket",
                Channel::Pipe => "pipe",
                Channel::File | Channel::Terminal => "file",
            };
            let id = if io.writes { "blocked-write" } else { "blocked-read" };
            (id, format!("{culprit} is in {} that does not return", transfer(&io)), cure(name))
        }
        Stuck::Loop => {
            say("It was not blocked for good while it was looked at, and yet that call never returned.");
            ("endless-loop", format!("{culprit} loops in one call that does not end"), cure("endless_item"))
        }
        Stuck::Sleep => {
            ("long-sleep", format!("{culprit} sleeps in the middle of a batch"), cure("endless_item"))
        }
        Stuck::Lock => ("deadlock", format!("{culprit} waits for a lock that is not released"), cure("lock")),
        Stuck::Exit => {
            say(
                "A Python process exits only when its threads and children have ended, daemons aside, and its queues have sent all their items.",
            );
            ("unfinished-exit", format!("{culprit} keeps a process from exiting"), cure("unfinished_exit"))
        }
        Stuck::Gone(None) => {
            say("No worker is making anything: any that are left wait for work themselves.");
            ("worker-gone", "the trainer waits for a worker that is gone".into(), cure("gone"))
        }
        Stuck::LostBatch { shm, is_full, queue } => {
            say("Its workers all wait for work, so they have made that batch, and it was lost on its way.");
            if let Some(Level { used, limit }) = shm {
                say(&format!(
                    "Batches go through /dev/shm, which holds {} and has {} in use.",
                    size(*limit),
                    size(*used)
                ));
            }
            queue.iter().for_each(|queue| say(&in_flight(*queue)));
            match is_full {
                true => ("shm-full", "a batch was lost, and /dev/shm is nearly full".into(), shm_cure(*shm)),
                false => (
                    "lost-batch",
                    "a batch was lost on its way from a worker".into(),
                    cure("lost_batch").then(shm_cure(*shm)),
                ),
            }
        }
        Stuck::Gone(Some(death)) => {
            let words = of_death(profile, death);
            words.sentences.iter().for_each(|sentence| say(sentence));
            match death
                .lacked
                .filter(|_| matches!(death.ending.how, How::Exception { fate: Fate::Dropped, .. }))
            {
                Some(_) => (words.id, format!("a batch was lost, because {}", words.title), words.advice),
                None => ("worker-gone", "the trainer waits for a worker that is gone".into(), cure("gone")),
            }
        }
        Stuck::UnevenRanks => {
            ("uneven-ranks", format!("{culprit} ran out of batches before the others"), cure("uneven_ranks"))
        }
        Stuck::MismatchedCollectives => (
            "mismatched-collectives",
            "the ranks are in different collectives".into(),
            cure("mismatched_collectives"),
        ),
        Stuck::RankGone => {
            ("rank-gone", format!("the ranks wait for {culprit}, which is gone"), cure("rank_gone"))
        }
        Stuck::Collective if hang.unseen_ranks > 0 => (
            "waiting-for-ranks",
            "these ranks wait for others that were not seen".into(),
            cure("unseen_ranks"),
        ),
        Stuck::Collective => {
            ("stuck-collective", "all ranks are in a collective that does not end".into(), cure("collective"))
        }
    };
    for RankState { actor, ran_out, ended } in &hang.ranks {
        sentences
            .extend(ended.as_ref().map(|how| capital(format!("{} {}.", who(profile, actor), fate(how)))));
        sentences.extend(
            ran_out
                .then(|| format!("The loader of {} has run out of batches.", called(actor)))
                .filter(|_| *actor == hang.culprit),
        );
    }
    sentences.extend(rank_counts(&hang.ranks));
    sentences.extend(
        (hang.unseen_ranks > 0)
            .then(|| format!("The job has {} elsewhere.", counted(hang.unseen_ranks as usize, "more rank"))),
    );
    Words { id, title, sentences, advice }
}
