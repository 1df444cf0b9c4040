//! Divides a clock's time among the looks that found its thread in that state.
//!
//! A look stands for the time between two rounds. That is fair but noisy, and wrong if rounds are missed or come
//! at favoured moments. Giving each look what the clock has gained instead would be exact in sum, but would
//! charge whatever follows an unseen stretch. So a look gets its due plus a part of what is still owed.

use crate::MS;

/// Weights are multiples of this, which makes them small on disk.
const STEP: i64 = MS as i64 / 20;
/// A look settles this part of the difference between the clock and all earlier looks.
const SETTLED: i64 = 4;
/// The same for a sample at a tick. Ticks are fair, and what is owed at one depends on how long ago its thread woke.
const SETTLED_AT_A_TICK: i64 = 32;
/// At most this many looks' time stays owed, since a thread that ends takes it along.
const CREDIT: i64 = 2;

#[derive(Debug, Clone, Copy, Default)]
pub struct Account {
    paid: u64,
}

impl Account {
    /// Owes nothing of a clock that shows `total`.
    pub fn new(total: u64) -> Self {
        Self { paid: total }
    }

    pub fn owed(&self, total: u64) -> u64 {
        total.saturating_sub(self.paid)
    }

    /// The weight of a look that by itself stands for `due`. Rounds are `pace` apart.
    pub fn pay(&mut self, total: u64, due: u64, pace: u64) -> u64 {
        self.settle(total, due, pace, SETTLED)
    }

    /// The same for a sample that a thread took of itself at a tick.
    pub fn pay_at_a_tick(&mut self, total: u64, due: u64, pace: u64) -> u64 {
        self.settle(total, due, pace, SETTLED_AT_A_TICK)
    }

    fn settle(&mut self, total: u64, due: u64, pace: u64, parts: i64) -> u64 {
        let (owed, due) = (total.wrapping_sub(self.paid) as i64, due as i64);
        let weight = (due + (owed - due) / parts).max(owed - CREDIT * pace as i64);
        self.book(((weight + STEP / 2) / STEP * STEP).max(0) as u64)
    }

    /// Notes that `weight` has been recorded, and returns it.
    pub fn book(&mut self, weight: u64) -> u64 {
        self.paid += weight;
        weight
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sparse_looks_still_add_up_to_the_clock() {
        let mut account = Account::new(7);
        let paid: u64 = (1..=100).map(|look| account.pay(7 + look * 45 * MS, 10 * MS, 10 * MS)).sum();
        assert_eq!(paid, (4500 - 20) * MS);
    }

    #[test]
    fn looks_that_favour_a_state_get_no_more_than_its_clock() {
        let mut account = Account::default();
        let paid: u64 = (1..=1000).map(|look| account.pay(look * MS, 10 * MS, 10 * MS)).sum();
        assert!((1000 * MS..1030 * MS).contains(&paid), "{paid}");
    }

    #[test]
    fn a_clock_that_lags_in_one_step_hardly_moves_the_shares() {
        let (mut account, mut steps) = (Account::default(), [0, 0]);
        for look in 1..=1000 {
            let step = look as usize % 2;
            steps[step] += account.pay(look * 10 * MS - step as u64 * 2 * MS, 10 * MS, 10 * MS) / STEP as u64;
        }
        // Each look's own gain would make them 12 to 8.
        assert!(steps[0] * 100 < steps[1] * 108, "{steps:?}");
    }
}
