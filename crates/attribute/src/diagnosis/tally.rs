//! Adds up a trainer's time in getting batches, with a fair part of what could not be placed.

use feedscope_profile::{EventKind, Profile, Sample, Wait, WalkEnd};

use crate::ratio;

/// What a thread did for the time of one sample.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    Running,
    /// Running with no native stack, as in the kernel without privileges.
    Hidden,
    Queued,
    Blocked,
}

impl State {
    pub fn of(profile: &Profile, sample: &Sample) -> Self {
        match profile.events[sample.event].kind {
            EventKind::Wait(Wait::Core) => Self::Queued,
            EventKind::Wait(_) => Self::Blocked,
            _ if sample.end == WalkEnd::NotWalked => Self::Hidden,
            _ => Self::Running,
        }
    }
}

/// Nanoseconds in one state.
#[derive(Debug, Clone, Copy, Default)]
struct Split {
    getting: f64,
    other: f64,
    missed: f64,
}

#[derive(Debug, Default)]
pub(super) struct Tally([Split; 4]);

impl Tally {
    /// `getting` is `None` where it is not known whether the time went on getting a batch.
    pub fn add(&mut self, state: State, getting: Option<bool>, nanoseconds: u64) {
        let split = &mut self.0[state as usize];
        *match getting {
            Some(true) => &mut split.getting,
            Some(false) => &mut split.other,
            None => &mut split.missed,
        } += nanoseconds as f64;
    }

    /// Left out, what was missed would make the trainer look better fed. It goes as the running time
    /// that was seen: the waits that no look sees are very short ones amid running.
    pub fn getting(&self) -> u64 {
        let [running, hidden, queued, blocked] = self.0;
        let on_cpu = running.getting + hidden.getting;
        let of_running = ratio(on_cpu, on_cpu + running.other + hidden.other);
        // A tick in the kernel is missed mostly just after a wait, as the thread takes what it waited for.
        let of_hidden = of_running.max(ratio(blocked.getting, blocked.getting + blocked.other));
        let missed =
            (running.missed + queued.missed + blocked.missed) * of_running + hidden.missed * of_hidden;
        (on_cpu + queued.getting + blocked.getting + missed) as u64
    }
}
