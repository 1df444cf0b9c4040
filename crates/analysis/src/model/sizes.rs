//! What a model's batches cost, one after another: as the trainer's waits show, or else spread at random.

use super::{Costs, Model, Observed};
use crate::ratio;
use crate::thresholds::{
    ALWAYS_WAITS, EVEN, IDLE_WORKERS, LONGEST_HAND_OVER, RECURRING, TIMED_BATCHES, WAITS_AT_ALL,
};
use crate::usage::Slot;

/// Costs that spread by `deviation` around 1, log-normally, in an order that is always the same.
pub(crate) fn spread_sizes(deviation: f64) -> Vec<f64> {
    const COUNT: u64 = 241;
    let sigma = (1.0 + deviation * deviation).ln().sqrt();
    let size = |rank: u64| {
        // The logistic distribution's quantiles are close to the normal one's, and have a closed form.
        let share = (rank as f64 + 0.5) / COUNT as f64;
        (sigma * (share / (1.0 - share)).ln() / 1.81).exp()
    };
    // Cubing and multiplying modulo a prime mixes the ranks well enough.
    let mut ranks: Vec<u64> = (0..COUNT).collect();
    ranks.sort_by_key(|rank| (rank + 7).pow(3) * 2_654_435_761 % 4_294_967_291);
    normalised(ranks.into_iter().map(size).collect())
}

fn normalised(sizes: Vec<f64>) -> Vec<f64> {
    let mean = sizes.iter().sum::<f64>() / sizes.len() as f64;
    sizes.into_iter().map(|size| (size / mean).max(1e-3)).collect()
}

impl Observed<'_> {
    /// With one maker and a trainer that always waits, the time between batches shows what each cost.
    pub(super) fn timed_sizes(&self, costs: &Costs) -> Option<Vec<f64>> {
        let (own, make) =
            (costs.step_cpu + costs.step_blocked + costs.serial_cpu, costs.make_cpu + costs.make_blocked);
        let shown = self.intervals.len() >= TIMED_BATCHES
            && make > 0.0
            && (self.workers == 0 || (self.workers == 1 && make > ALWAYS_WAITS * own));
        let overlapped = if self.workers == 0 { own } else { 0.0 };
        shown.then(|| {
            normalised(self.intervals.iter().map(|(gap, _)| (gap - overlapped).max(EVEN * make)).collect())
        })
    }

    /// Workers that often rest, yet all work whenever the trainer waits, have their slow batches at the same times, as
    /// when each opens its next shard. The waits show what those cost.
    pub(super) fn sizes_of_joint_stalls(&self, model: &Model) -> Option<Vec<f64>> {
        let (costs, intervals, workers) = (&model.costs, self.intervals, model.workers);
        let waited = self.usage.total(|entry| entry.slot == Slot::Wait);
        let are_joint = self.busy >= IDLE_WORKERS && 1.0 - self.idle_share() < IDLE_WORKERS;
        (model.in_turn && workers > 0 && are_joint && waited >= WAITS_AT_ALL * self.seconds).then_some(())?;
        let was_awaited =
            |at: usize| intervals[at].1 > costs.serial_cpu + costs.serial_blocked + LONGEST_HAND_OVER;
        let mut known = vec![None; intervals.len()];
        for at in (0..intervals.len()).filter(|&at| was_awaited(at)) {
            // Its worker began it when it had finished its last, or when the queue had room.
            let earlier = (0..at).rev().take(model.prefetch * workers - 1);
            let queued = earlier.take_while(|&other| (at - other) % workers > 0 || !was_awaited(other));
            let cost: f64 = queued.chain([at]).map(|each| intervals[each].0).sum();
            let together = if known[at].is_some() { 1 } else { workers };
            known[at..].iter_mut().take(together).for_each(|size| *size = Some(cost));
        }
        let (count, seconds) = (known.iter().flatten().count(), known.iter().flatten().sum::<f64>());
        let make = costs.make_cpu + costs.make_blocked;
        let rest = ratio(make * known.len() as f64 - seconds, (known.len() - count) as f64).max(EVEN * make);
        (count >= RECURRING * workers)
            .then(|| normalised(known.iter().map(|cost| cost.unwrap_or(rest)).collect()))
    }
}
