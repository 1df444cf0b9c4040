//! Lets a system call finish that each stop would make start again.
//!
//! Some calls undo their work when they are interrupted: `fallocate` on tmpfs before Linux 6.11, or `poll` on many
//! descriptors. One that takes longer than the time between two stops would never end.

/// For how long one thread gets no stop. Its times are those of the thread's CPU clock.
#[derive(Debug, Default)]
pub struct Backoff {
    /// Whether the last stop interrupted a call.
    interrupted: bool,
    pause: u64,
    until: u64,
}

impl Backoff {
    pub fn allows_stop(&self, clock: u64) -> bool {
        clock >= self.until
    }

    /// Notes a stop, which may have `interrupted` a call. Rounds are `pace` apart.
    ///
    /// One interruption is chance. From the second in a row the pause doubles, so a call ends within a few
    /// times its own length.
    pub fn note_stop(&mut self, interrupted: bool, clock: u64, pace: u64) {
        let is_repeat = std::mem::replace(&mut self.interrupted, interrupted) && interrupted;
        self.pause = if is_repeat { self.pause.max(pace).saturating_mul(2) } else { 0 };
        self.until = clock.saturating_add(self.pause);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_that_loses_its_work_at_each_stop_ends_within_a_few_times_its_length() {
        const PACE: u64 = 10;
        for length in [5, 11, 25, 170, 1000, 123_456] {
            let (mut backoff, mut began) = (Backoff::default(), 0);
            let ends = (1..length).map(|round| round * PACE).find_map(|clock| {
                if clock >= began + length {
                    return Some(began + length);
                }
                if backoff.allows_stop(clock) {
                    backoff.note_stop(true, clock, PACE);
                    began = clock;
                }
                None
            });
            assert!(ends.is_some_and(|end| end <= 3 * length), "{length}: {ends:?}");
        }
    }

    #[test]
    fn stops_that_seldom_interrupt_a_call_are_not_held_back() {
        let mut backoff = Backoff::default();
        for clock in 0..100 {
            backoff.note_stop(clock % 2 == 0, clock, 10);
            assert!(backoff.allows_stop(clock));
        }
    }
}
