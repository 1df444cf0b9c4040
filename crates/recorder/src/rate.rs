//! When the default rate falls.
//!
//! Most of a sample's cost is waking a reader with cold caches, so only a lower rate makes a long run cheap.

use crate::MS;

/// One rate, and how much rarer looks at blocked threads and the recorder's other rounds are at it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Level {
    pub frequency: u32,
    pub ease: u64,
}

/// The last stays high enough for a thread to complete a period before it moves on to another CPU.
const LEVELS: [Level; 3] =
    [Level { frequency: 33, ease: 2 }, Level { frequency: 11, ease: 4 }, Level { frequency: 5, ease: 8 }];

impl Level {
    pub fn period(self) -> u64 {
        1000 / u64::from(self.frequency) * MS
    }
}

pub struct Schedule {
    /// The least wall time of each level. The job must also have used most of that in CPU time.
    step: u64,
    reached: usize,
}

impl Schedule {
    pub fn new(step: u64) -> Self {
        Self { step, reached: 0 }
    }

    /// The next level, if its time has come after so much `wall` and `cpu` time.
    pub fn next(&mut self, wall: u64, cpu: u64) -> Option<Level> {
        let due = self.step.saturating_mul(self.reached as u64 + 1);
        let level = LEVELS.get(self.reached).filter(|_| wall >= due && cpu >= due / 10 * 9)?;
        self.reached += 1;
        Some(*level)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_busy_job_is_at_the_last_level_in_its_fourth_minute_and_a_light_one_later() {
        let changes = |cores: f64| {
            let mut schedule = Schedule::new(55);
            let change = |second: u64| {
                Some((second, schedule.next(second, (second as f64 * cores) as u64)?.frequency))
            };
            (0..1000).filter_map(change).collect::<Vec<_>>()
        };
        assert_eq!(changes(128.0), [(55, 33), (110, 11), (165, 5)]);
        assert_eq!(changes(1.0), changes(128.0));
        assert_eq!(changes(0.1), [(450, 33), (990, 11)]);
    }
}
