//! Turns one thread's switches, and the looks that readers took at it, into waits.
//!
//! Switch records time every wait exactly, but only a look tells what it was for. Long waits always get
//! one. Short ones get one by chance, in proportion to their length, so the time of those that did not
//! is shared among the next that do.

use feedscope_profile::Wait;

use crate::record::MS;
use crate::record::reader::LOOK_EVERY;

/// A wait this long cannot go unseen.
const ALWAYS_SEEN: u64 = LOOK_EVERY + 5 * MS;
/// The first piece of a wait that goes on is recorded after this long; later pieces double.
const FIRST_PIECE: u64 = 1000 * MS;
/// Sampled waits are rounded to this, which makes them smaller on disk. The rest is carried.
const STEP: u64 = MS / 10;

/// A wait to record. `S` is the thread's stack.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Waited<S> {
    pub start: u64,
    pub length: u64,
    pub wait: Wait,
    pub stack: Option<S>,
}

#[derive(Debug)]
struct Off<S> {
    since: u64,
    /// The end of what has been recorded of it.
    recorded: u64,
    preempted: bool,
    seen: Option<(Wait, S)>,
}

#[derive(Debug)]
pub struct Waits<S> {
    off: Option<Off<S>>,
    /// When the thread last got a CPU.
    pub last_in: Option<u64>,
    unseen: u64,
    core: u64,
}

impl<S> Default for Waits<S> {
    fn default() -> Self {
        Self { off: None, last_in: None, unseen: 0, core: 0 }
    }
}

/// Takes the whole steps out of `time`.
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
        if length >= ALWAYS_SEEN {
            return Some(off.piece(time));
        }
        self.unseen += length;
        let (wait, stack) = off.seen?;
        // A wait that is seen one time in n stands for n of its like, and for no more: else the longer
        // waits would collect the time of shorter ones elsewhere. Twice that lets a backlog drain.
        let mut share = self.unseen.min(length + 2 * LOOK_EVERY.saturating_sub(length));
        let length = take_steps(&mut share);
        self.unseen -= length;
        (length > 0).then(|| Waited { start: time.saturating_sub(length), length, wait, stack: Some(stack) })
    }

    /// The time spent waiting for a core since the last call, once it reaches `least`.
    pub fn take_core(&mut self, least: u64) -> u64 {
        if self.core >= least { take_steps(&mut self.core) } else { 0 }
    }

    /// The next piece of a wait that goes on, if one is due. A parked thread costs ever fewer of them.
    pub fn progress(&mut self, now: u64) -> Option<Waited<S>> {
        let off = self.off.as_mut().filter(|off| !off.preempted)?;
        (now.saturating_sub(off.recorded) >= FIRST_PIECE.max(off.recorded - off.since))
            .then(|| off.piece(now))
    }

    /// All that is left when the thread or the recording ends.
    pub fn finish(&mut self, time: u64) -> Vec<Waited<S>> {
        let open = self.switch_in(time);
        let rest = [(Wait::Unknown, take_steps(&mut self.unseen)), (Wait::Core, self.take_core(0))];
        let unplaced = |(wait, length): (Wait, u64)| Waited {
            start: time.saturating_sub(length),
            length,
            wait,
            stack: None,
        };
        open.into_iter().chain(rest.into_iter().filter(|(_, length)| *length > 0).map(unplaced)).collect()
    }
}

impl<S: Clone> Off<S> {
    fn piece(&mut self, end: u64) -> Waited<S> {
        let start = self.recorded;
        self.recorded = end.max(start);
        let (wait, stack) =
            self.seen.clone().map_or((Wait::Unknown, None), |(wait, stack)| (wait, Some(stack)));
        Waited { start, length: self.recorded - start, wait, stack }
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
        let mut pieces: Vec<_> = (1..=3600).filter_map(|second| waits.progress(second * 1000 * MS)).collect();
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
