//! Throughput and time lost, old against new.

use feedscope_analysis::{Times, diagnose};

use crate::Scope;
use crate::words::{counted, figure, share, times};

/// How fast the trainers of two recordings went.
pub(super) struct Pace(pub [Times; 2]);

impl Pace {
    pub fn new(scopes: [&Scope; 2]) -> Self {
        Self(scopes.map(|scope| diagnose(scope.subject()).times))
    }

    /// Both throughputs, with their unit. Items come first, since the batch size may have changed.
    fn rates(&self) -> Option<([f64; 2], &'static str)> {
        let both =
            |of: fn(&Times) -> Option<f64>| Some([of(&self.0[0]).filter(|old| *old > 0.0)?, of(&self.0[1])?]);
        let items = both(|it| it.items_per_second).map(|rates| (rates, "items"));
        items.or_else(|| Some((both(|it| it.batches_per_second)?, "batches")))
    }

    pub fn speedup(&self) -> Option<f64> {
        self.rates().map(|([old, new], _)| new / old)
    }

    /// Nothing unless both recordings have a trainer with a loader.
    pub fn sentences(&self) -> Option<String> {
        let [old, new] = &self.0;
        let lost =
            format!("Time lost to input went from {} to {}", share(old.lost_share?), share(new.lost_share?));
        let workers = match old.workers == new.workers {
            true => String::new(),
            false => format!(", with {} instead of {}", counted(new.workers, "worker"), old.workers),
        };
        Some(match self.rates() {
            Some(([old, new], unit)) => format!(
                "The new run is {} as fast: {} {unit} a second, against {}. {lost}{workers}.",
                times(new / old),
                figure(new),
                figure(old)
            ),
            None => format!(
                "{lost}{workers}. Batches could not be counted in both runs, so throughput is unknown."
            ),
        })
    }
}
