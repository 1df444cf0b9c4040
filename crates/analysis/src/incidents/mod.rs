//! Hangs and deaths, from the watchdog's snapshots and from how processes ended.

mod chain;
mod deaths;
mod exit;
mod hangs;
mod ranks;
mod waiter;

use feedscope_attribute::Attribution;
use feedscope_profile::trouble::{Call, Certainty, Ending, How, Level, Member, Resource, Standstill, What};
use feedscope_profile::{FrameId, Profile, RunId};

use crate::{Site, Subject};

/// A hang or a death.
#[derive(Debug, Clone, PartialEq)]
pub struct Incident {
    /// When it began.
    pub start: u64,
    /// Which.
    pub kind: Kind,
}

impl Incident {
    fn end(&self) -> u64 {
        let seconds = if let Kind::Hang(hang) = &self.kind { hang.seconds } else { 0.0 };
        self.start.saturating_add((seconds * 1e9) as u64)
    }

    /// Whether it is a hang after which the job did not go on.
    pub fn is_lasting_hang(&self) -> bool {
        matches!(&self.kind, Kind::Hang(hang) if !hang.went_on)
    }
}

/// The two kinds of [`Incident`].
#[derive(Debug, Clone, PartialEq)]
#[allow(missing_docs)]
#[expect(clippy::large_enum_variant, reason = "a recording has only a few incidents")]
pub enum Kind {
    Hang(Hang),
    Death(Box<Death>),
}

/// A thread or a process, and the line that it is at.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Actor {
    /// The recording that saw it.
    pub run: RunId,
    /// Its process.
    pub member: Member,
    /// Its id and name, unless it is the main thread.
    pub thread: Option<(u32, String)>,
    /// `trainer`, `worker`, `feeder`, `pin-memory` or `other`.
    pub role: &'static str,
    /// The user's line.
    pub site: Option<Site>,
    /// The function that has that line.
    pub function: Option<String>,
    /// The library's innermost function, if that line has called one.
    pub callee: Option<String>,
}

/// What a thread waits for, as far as its frames say.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Awaited {
    /// A batch of its loader's.
    Batch,
    /// The other ranks, in the named collective if it is one.
    Ranks(Option<String>),
    /// Something from a queue, a future or a pipe.
    Result,
    /// Work to do.
    Work,
    /// Room in a queue.
    Room,
    /// Only its call tells.
    Unknown,
}

/// A thread of a snapshot, and those that are just like it.
#[derive(Debug, Clone, PartialEq)]
pub struct Link {
    /// Never empty.
    pub actors: Vec<Actor>,
    /// What they wait for, unless they run.
    pub awaited: Awaited,
    /// What they are in.
    pub call: Call,
    /// The native library that waits.
    pub library: Option<String>,
    /// The seconds for which the first has not run, if it never did while it was looked at.
    pub asleep: Option<f64>,
    /// Their frames, each a function and its place, outermost first.
    pub frames: Vec<(String, Site)>,
}

/// A job that makes no step, and why.
#[derive(Debug, Clone, PartialEq)]
pub struct Hang {
    /// What is wrong.
    pub cause: Stuck,
    /// How sure it is that the job will not go on.
    pub certainty: Certainty,
    /// How long it lasted, or has so far. Where steps were not counted it may be more.
    pub seconds: f64,
    /// Whether steps were counted.
    pub is_exact: bool,
    /// The seconds that a step took before.
    pub usual: Option<f64>,
    /// Whether the job went on afterwards.
    pub went_on: bool,
    /// Each waits for the next. It is never empty, and begins with a trainer.
    pub chain: Vec<Link>,
    /// Whom to look at: the thread that is really stuck, or the process that is missing.
    pub culprit: Actor,
    /// The ranks, where they wait for each other.
    pub ranks: Vec<RankState>,
    /// How many more ranks the job has.
    pub unseen_ranks: u32,
}

/// The causes of a [`Hang`].
#[derive(Debug, Clone, PartialEq)]
pub enum Stuck {
    /// A forked process waits for a lock that none of its threads can release.
    InheritedLock,
    /// It waits for a pool of threads that the fork has not copied.
    InheritedPool,
    /// A signal has stopped a worker.
    Stopped,
    /// A read or a write does not return.
    Io,
    /// One call runs on and on.
    Loop,
    /// One call sleeps.
    Sleep,
    /// A lock is never released.
    Lock,
    /// A process waits at its exit for a thread or a child that does not end.
    Exit,
    /// Nobody is making what the trainer waits for, and perhaps this is why.
    Gone(Option<Box<Death>>),
    /// A known loader's workers all wait for work, so its batch was lost on the way.
    LostBatch {
        /// The bytes in `/dev/shm`, through which batches go.
        shm: Option<Level>,
        /// Whether that is nearly full.
        is_full: bool,
        /// As [`Death::queue`].
        queue: Option<[u64; 3]>,
    },
    /// A rank has run out of batches before the others.
    UnevenRanks,
    /// The ranks are in different collectives.
    MismatchedCollectives,
    /// A rank has ended.
    RankGone,
    /// All ranks that were seen are in the same collective.
    Collective,
}

/// How far one rank had got.
#[derive(Debug, Clone, PartialEq)]
pub struct RankState {
    /// Its trainer.
    pub actor: Actor,
    /// Whether its loader ran out while another's had more.
    pub ran_out: bool,
    /// How it ended, if it has.
    pub ended: Option<How>,
}

/// A process or a thread that ended badly.
#[derive(Debug, Clone, PartialEq)]
pub struct Death {
    /// Who, and where it was last known to be.
    pub actor: Actor,
    /// How.
    pub ending: Ending,
    /// What it is known to have run out of.
    pub lacked: Option<Resource>,
    /// How many more ended the same way just then.
    pub others: usize,
    /// Its loader's workers, the batches that each is asked for ahead, and the items in a batch.
    pub queue: Option<[u64; 3]>,
    /// A rank that had left it alone, for want of batches.
    pub left_by: Option<Member>,
}

/// What a look at a live job found, apart from any incident.
#[derive(Debug, Clone, PartialEq)]
pub struct Overview {
    /// For how many seconds it was looked at.
    pub seconds: f64,
    /// What its trainers do.
    pub health: Health,
    /// Every thread, with those that are alike together. Trainers come first.
    pub threads: Vec<Link>,
}

/// Why a job that was looked at does not hang.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Health {
    /// No thread of it runs the user's Python code.
    NoTrainer,
    /// Its trainer is at work, or waits for something that is.
    Working,
    /// It waits for a batch, for no longer so far than its batches have taken.
    Waiting,
    /// Batches come.
    Stepping,
    /// It compiles its model.
    Compiling,
    /// It writes a checkpoint.
    Saving,
    /// It waits for the user, or a debugger has it.
    Prompt,
    /// A signal has stopped it.
    Stopped,
}

/// What everything here is worked out from.
#[derive(Clone, Copy)]
struct Facts<'a> {
    profile: &'a Profile,
    attribution: &'a Attribution,
}

/// An ending, with its recording and time.
type Ended<'a> = (RunId, u64, &'a Ending);

impl<'a> Facts<'a> {
    fn endings(self) -> impl Iterator<Item = Ended<'a>> {
        self.profile.troubles.values().filter_map(|trouble| match &trouble.what {
            What::Ending(ending) => Some((trouble.run, trouble.time, &**ending)),
            _ => None,
        })
    }

    fn standstills(self) -> impl Iterator<Item = (RunId, u64, &'a Standstill)> {
        self.profile.troubles.values().filter_map(|trouble| match &trouble.what {
            What::Standstill(standstill) => Some((trouble.run, trouble.time, standstill)),
            _ => None,
        })
    }

    fn name(self, frame: FrameId) -> String {
        self.profile.function_of(frame).name.clone()
    }

    /// `actor` at the user's frame `users` of a stack whose innermost frame is `innermost`.
    fn placed(self, actor: Actor, users: Option<FrameId>, innermost: Option<FrameId>) -> Actor {
        Actor {
            site: users.map(|frame| Site::of(self.profile, frame)),
            function: users.map(|frame| self.name(frame)),
            callee: innermost
                .filter(|&frame| !self.attribution.is_users(self.profile.frames[frame].function))
                .map(|frame| self.name(frame)),
            ..actor
        }
    }
}

/// The hangs and deaths of a recording, the earliest first. A death comes before the hang that it causes.
pub fn incidents(profile: &Profile, attribution: &Attribution) -> Vec<Incident> {
    let facts = Facts { profile, attribution };
    let mut all = hangs::find(facts);
    all.splice(..0, deaths::find(facts, &all.clone()));
    let is_caused =
        |incident: &Incident| matches!(&incident.kind, Kind::Hang(Hang { cause: Stuck::Gone(Some(_)), .. }));
    all.sort_by_key(|incident| (is_caused(incident), incident.start));
    all
}

/// Those that lie in the selected time, if only in part.
pub(crate) fn within(subject: Subject) -> Vec<Incident> {
    let mut all = incidents(subject.profile, subject.attribution);
    all.retain(|incident| incident.start < subject.window.end && incident.end() >= subject.window.start);
    all
}

/// Until when the job hung in its training, if it never went on.
pub(crate) fn hung_until(subject: Subject) -> Option<u64> {
    let hangs = hangs::find(Facts { profile: subject.profile, attribution: subject.attribution });
    let had_ended = |hang: &Incident| matches!(hang.kind, Kind::Hang(Hang { cause: Stuck::Exit, .. }));
    hangs.iter().filter(|hang| hang.is_lasting_hang() && !had_ended(hang)).map(Incident::end).max()
}

/// What the first snapshot of `profile` shows.
pub fn overview(profile: &Profile, attribution: &Attribution) -> Option<Overview> {
    hangs::overview(Facts { profile, attribution })
}
