//! Turns one thread's switches, and the looks that readers took at it, into waits.
//!
//! Switch records time every wait exactly, but only a look, a read of the blocked thread's frames and
//! system call, tells what it was for. Looks come every few tens of milliseconds, so a long wait always
//! gets one and a short wait only by chance. Short waits are therefore sorted into classes by length, and
//! the time of those that no look saw goes to the next of their class that a look does see. Without
//! classes, the shortest waits, which a look almost never catches, would be charged to longer ones.
//!
//! A thread that the [wait reader](crate::reader::waits) follows gets a look at every block but the very
//! shortest. Its blocks are recorded as they happened, and neither lend time nor borrow it.

use feedscope_profile::Wait;

use crate::MS;
use crate::reader::{LOOK_EVERY, LOOK_SWAY};

/// A wait this long cannot go unseen.
const ALWAYS_SEEN: u64 = LOOK_EVERY + LOOK_SWAY + 4 * MS;
/// The same for a thread that is followed.
const SEEN_IF_FOLLOWED: u64 = 2 * MS;
/// The first piece of a wait that goes on is recorded after this long; later pieces double.
const FIRST_PIECE: u64 = 1000 * MS;
/// Sampled waits are rounded to this, which makes them smaller on disk. The rest is carried.
const STEP: u64 = MS / 10;

/// Short waits fall into classes whose lengths double from here.
const SHORTEST: u64 = MS / 4;
const CLASSES: usize = 12;
/// Once a class has this much unseen time, that time is recorded as a wait of unknown kind.
const OVERDUE: u64 = 10 * LOOK_EVERY;

/// A wait to record. `S` is the thread's stack.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Waited<S> {
    pub start: u64,
    pub length: u64,
    pub wait: Wait,
    pub stack: Option<S>,
}

/// The stretch off the CPU that a thread is in.
#[derive(Debug)]
struct Off<S> {
    since: u64,
    /// The end of what has been recorded of it.
    recorded: u64,
    preempted: bool,
    seen: Option<(Wait, S)>,
}

/// The short waits of about one length.
#[derive(Debug)]
struct Class<S> {
    /// Their time that has not been recorded.
    unseen: u64,
    /// When the last one ended.
    end: u64,
    /// In a followed thread: the last one that was seen, and how much unseen time has followed it.
    last_seen: Option<((Wait, S), u64)>,
}

impl<S> Default for Class<S> {
    fn default() -> Self {
        Self { unseen: 0, end: 0, last_seen: None }
    }
}

impl<S: Clone> Class<S> {
    /// Records the very short waits of a followed thread a millisecond or so at a time, so that their sum
    /// is never taken for one block. There is no waiting for the next look, so the last stands for them,
    /// but for no more than `patience` of their time.
    fn trickle(&mut self, length: u64, seen: Option<(Wait, S)>, patience: u64) -> Option<Waited<S>> {
        let earlier = self.last_seen.take().map(|(seen, since)| (seen, since + length));
        self.last_seen = seen.map(|seen| (seen, 0)).or(earlier.filter(|(_, since)| *since <= patience));
        (self.unseen >= MS)
            .then(|| self.take(SEEN_IF_FOLLOWED - STEP, self.last_seen.clone().map(|(seen, _)| seen)))?
    }

    /// Records up to `most` of the unseen time as what a look has `seen`.
    fn take(&mut self, most: u64, seen: Option<(Wait, S)>) -> Option<Waited<S>> {
        let length = take_steps(&mut self.unseen.min(most));
        self.unseen -= length;
        (length > 0).then(|| Waited::new(self.end.saturating_sub(length), length, seen))
    }
}

impl<S> Waited<S> {
    fn new(start: u64, length: u64, seen: Option<(Wait, S)>) -> Self {
        let (wait, stack) = seen.unzip();
        Self { start, length, wait: wait.unwrap_or(Wait::Unknown), stack }
    }
}

#[derive(Debug)]
pub struct Waits<S> {
    off: Option<Off<S>>,
    /// When the thread last got a CPU.
    pub last_in: Option<u64>,
    /// Whether each of its blocks of [`SEEN_IF_FOLLOWED`] or more gets a look.
    pub is_followed: bool,
    /// How much rarer than at first the readers' looks are.
    pub ease: u64,
    short: [Class<S>; CLASSES],
    /// Time spent waiting for a core that has not been recorded.
    core: u64,
}

impl<S> Default for Waits<S> {
    fn default() -> Self {
        Self { off: None, last_in: None, is_followed: false, ease: 1, short: Default::default(), core: 0 }
    }
}

/// Takes the largest multiple of [`STEP`] out of `time`.
fn take_steps(time: &mut u64) -> u64 {
    let steps = *time - *time % STEP;
    *time -= steps;
    steps
}

impl<S: Clone> Waits<S> {
    /// The thread was there before sampling began: it counts as blocked until it shows otherwise.
    pub fn found(&mut self, time: u64) {
        if self.last_in.is_none() && self.off.is_none() {
            self.switch_out(time, false);
        }
    }

    /// The thread is on a CPU, whether or not we saw it get there.
    pub fn running(&mut self) {
        if self.last_in.is_none() && self.off.as_ref().is_some_and(|off| !off.preempted) {
            self.off = None;
        }
    }

    pub fn switch_out(&mut self, time: u64, preempted: bool) {
        self.off = Some(Off { since: time, recorded: time, preempted, seen: None });
    }

    /// Takes a look that began at `since`, if the thread has been blocked from before then until now.
    pub fn look(&mut self, since: u64, wait: Wait, stack: S) -> bool {
        let off = self.off.as_mut().filter(|off| !off.preempted && off.since <= since);
        off.map(|off| off.seen.get_or_insert((wait, stack))).is_some()
    }

    pub fn switch_in(&mut self, time: u64) -> Option<Waited<S>> {
        self.last_in = Some(time);
        let mut off = self.off.take()?;
        let length = time.saturating_sub(off.since);
        if off.preempted {
            self.core += length;
            return None;
        }
        let always_seen = ALWAYS_SEEN * self.ease;
        if length >= if self.is_followed { SEEN_IF_FOLLOWED } else { always_seen } {
            return Some(off.piece(time));
        }
        let class = (length / SHORTEST).checked_ilog2().map_or(0, |doublings| doublings as usize + 1);
        let class = &mut self.short[class.min(CLASSES - 1)];
        (class.unseen, class.end) = (class.unseen + length, time);
        let patience = if length < SHORTEST { LOOK_EVERY } else { OVERDUE } * self.ease;
        if self.is_followed {
            return class.trickle(length, off.seen, patience);
        }
        if off.seen.is_none() {
            return (class.unseen >= patience).then(|| class.take(u64::MAX, None))?;
        }
        // A wait of this length is seen about once in `ALWAYS_SEEN / length` times, so it stands for about
        // `ALWAYS_SEEN` of its class. Taking more would give it the time of other waits in the class.
        // The cap is about three times that, so that a backlog left by chance can drain.
        class.take(length + 3 * always_seen.saturating_sub(length), off.seen)
    }

    /// The time spent waiting for a core since the last call, once it reaches `least`.
    pub fn take_core(&mut self, least: u64) -> u64 {
        if self.core >= least { take_steps(&mut self.core) } else { 0 }
    }

    /// The next piece of a wait that goes on, if one is due. A parked thread costs ever fewer of them,
    /// until they are of the `longest` length.
    pub fn progress(&mut self, now: u64, longest: u64) -> Option<Waited<S>> {
        let off = self.off.as_mut().filter(|off| !off.preempted)?;
        (now.saturating_sub(off.recorded) >= FIRST_PIECE.max(off.recorded - off.since).min(longest))
            .then(|| off.piece(now))
    }

    /// All that is left when the thread or the recording ends.
    pub fn finish(&mut self, time: u64) -> Vec<Waited<S>> {
        let open = self.switch_in(time);
        let length = self.take_core(0);
        let core = Waited { start: time.saturating_sub(length), length, wait: Wait::Core, stack: None };
        let short = self.short.iter_mut().filter_map(|class| class.take(u64::MAX, None));
        open.into_iter().chain(short).chain((length > 0).then_some(core)).collect()
    }
}

impl<S: Clone> Off<S> {
    fn piece(&mut self, end: u64) -> Waited<S> {
        let start = self.recorded;
        self.recorded = end.max(start);
        Waited::new(start, self.recorded - start, self.seen.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unseen_short_waits_join_the_next_seen_one_and_never_a_long_one() {
        let mut waits = Waits::default();
        let mut block = |from: u64, to: u64, seen: Option<&'static str>| {
            waits.switch_out(from * MS, false);
            seen.map(|stack| waits.look(from * MS, Wait::Peer, stack));
            waits.switch_in(to * MS).map(|waited| (waited.length / MS, waited.stack))
        };
        assert_eq!(block(0, 2, None), None);
        assert_eq!(block(10, 110, Some("long")), Some((100, Some("long"))));
        assert_eq!(block(120, 123, Some("short")), Some((5, Some("short"))));
        assert_eq!(block(200, 300, None), Some((100, None)));
    }

    #[test]
    fn long_and_short_waits_in_turn_keep_their_own_time() {
        let (mut waits, mut totals) = (Waits::default(), [0, 0]);
        let mut now = 0;
        for (kind, length) in [(0, 35), (1, 5), (1, 5), (1, 5), (1, 5)].into_iter().cycle().take(5000) {
            waits.switch_out(now, false);
            if now.next_multiple_of(LOOK_EVERY) < now + length * MS {
                waits.look(now, Wait::Peer, kind);
            }
            now += length * MS;
            waits.switch_in(now).inspect(|waited| totals[kind] += waited.length / MS);
            now += MS + now % 7;
        }
        assert!(totals[0].abs_diff(35_000) < 1500 && totals[1].abs_diff(20_000) < 1500, "{totals:?}");
    }

    #[test]
    fn waits_too_short_for_a_look_lend_no_time_to_longer_ones() {
        let (mut waits, mut recorded) = (Waits::default(), Vec::new());
        for now in (0..1000).map(|round| round * 5 * MS) {
            waits.switch_out(now, false);
            (now % LOOK_EVERY < 3 * MS).then(|| waits.look(now, Wait::Sleep, ()));
            recorded.extend(waits.switch_in(now + 3 * MS));
            waits.switch_out(now + 4 * MS, false);
            recorded.extend(waits.switch_in(now + 4 * MS + MS / 5));
        }
        recorded.extend(waits.finish(9000 * MS));
        let total = |wait| recorded.iter().filter(|it| it.wait == wait).map(|it| it.length).sum::<u64>();
        assert_eq!([Wait::Sleep, Wait::Unknown].map(total), [3000 * MS, 200 * MS]);
        assert!(recorded.iter().all(|it| it.start + it.length <= 5000 * MS));
    }

    #[test]
    fn a_followed_threads_blocks_stay_apart_and_its_shortest_waits_never_pass_for_one() {
        let (mut waits, mut recorded) = (Waits { is_followed: true, ..Waits::default() }, Vec::new());
        for now in (0..100).map(|round| round * 10 * MS) {
            waits.switch_out(now, false);
            (now > 0).then(|| waits.look(now + MS, Wait::Peer, now));
            recorded.extend(waits.switch_in(now + 3 * MS + 7));
            waits.switch_out(now + 4 * MS, false);
            recorded.extend(waits.switch_in(now + 4 * MS + MS / 5));
        }
        let (blocks, rest): (Vec<_>, Vec<_>) = recorded.into_iter().partition(|it| it.length >= 2 * MS);
        let block = |start| Waited::new(start, 3 * MS + 7, (start > 0).then_some((Wait::Peer, start)));
        assert_eq!(blocks, (0..100).map(|round| block(round * 10 * MS)).collect::<Vec<_>>());
        assert_eq!(rest.iter().map(|it| it.length).sum::<u64>(), 20 * MS);
    }

    #[test]
    fn a_look_that_began_before_the_thread_blocked_is_refused() {
        let mut waits = Waits::default();
        waits.switch_out(10, false);
        assert!(!waits.look(9, Wait::Io, "stale"));
        assert!(waits.look(11, Wait::Io, "fresh"));
    }

    #[test]
    fn an_hour_parked_takes_few_pieces_that_add_up() {
        let mut waits = Waits::<()>::default();
        waits.found(0);
        let mut pieces: Vec<_> =
            (1..=3600).filter_map(|second| waits.progress(second * 1000 * MS, u64::MAX)).collect();
        pieces.extend(waits.finish(3_600_000 * MS));
        assert_eq!((pieces.len(), pieces.iter().map(|piece| piece.length).sum()), (13, 3_600_000 * MS));
    }

    #[test]
    fn preemptions_add_up_to_a_wait_for_a_core() {
        let mut waits = Waits::<()>::default();
        for start in [0, 10, 20] {
            assert_eq!(waits.take_core(10 * MS), 0);
            waits.switch_out(start * MS, true);
            assert_eq!(waits.switch_in((start + 4) * MS), None);
        }
        assert_eq!(waits.take_core(10 * MS), 12 * MS);
    }
}
