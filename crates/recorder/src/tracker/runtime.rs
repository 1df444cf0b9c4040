//! Holds a thread's samples against the time that it was on a CPU.
//!
//! The kernel counts a period for each thread and CPU apart. A thread that wanders over many CPUs leaves part of a
//! period on each, and a light one may never complete any. Its switch records still give its time.

use crate::MS;

/// So many periods may be outstanding without any sample making up for them, as is usual on a few CPUs.
const CREDIT: u64 = 2;
/// Less than this is not worth a sample without a stack.
const LEAST: u64 = 30 * MS;
/// Unless the thread has ended with less than this. A transform may start a thread or a program for each item, and then
/// much of their time is in no sample.
const SHORT_LIVED: u64 = 10 * LEAST;
/// A thread that has had no sample for this long gets one without a stack.
const PATIENCE: u64 = 30_000 * MS;

#[derive(Debug, Default)]
pub struct Runtime {
    on_cpu_since: Option<u64>,
    /// Its time on a CPU.
    ran: u64,
    /// The same, less the weights of its samples.
    owed: i64,
    /// The weight given beyond whole periods, for which samples may yet come.
    advanced: u64,
    /// When it was first seen, or last had a sample.
    paid_at: Option<u64>,
}

impl Runtime {
    pub fn switch_in(&mut self, time: u64) {
        self.on_cpu_since = Some(time);
        self.paid_at.get_or_insert(time);
    }

    pub fn switch_out(&mut self, time: u64) {
        let ran = self.on_cpu_since.take().map_or(0, |since| time.saturating_sub(since));
        (self.ran, self.owed) = (self.ran + ran, self.owed + ran as i64);
    }

    /// The weight of a sample that by itself stands for `period`.
    pub fn weigh(&mut self, time: u64, period: u64) -> u64 {
        if self.on_cpu_since.is_some_and(|since| since < time) {
            self.switch_out(time);
            self.switch_in(time);
        }
        let left = self.owed - period as i64;
        let more = (left.max(0) as u64).saturating_sub(CREDIT * period) / MS * MS;
        let less = ((-left).max(0) as u64).min(self.advanced).min(period / 10 * 9) / MS * MS;
        self.advanced = self.advanced + more - less;
        // Switch records show a little less time than the clock does, which must not add up to a debt.
        self.owed = (left - more as i64 + less as i64).max(-(self.advanced as i64));
        self.paid_at = Some(time);
        period + more - less
    }

    /// The time for a sample without a stack: all that is owed at the `end`, or after long without a sample.
    pub fn unsampled(&mut self, now: u64, end: bool) -> Option<u64> {
        // A source says that it has ended only well after its last record, so a thread that was on a CPU then
        // has not run until `now`.
        self.on_cpu_since.take_if(|_| end);
        let is_due = end || self.paid_at.is_some_and(|time| now > time + PATIENCE);
        is_due.then(|| self.pay(now, LEAST))?
    }

    /// The same as the thread exits. `is_started` says that another thread of the job has started it.
    pub fn exit(&mut self, now: u64, is_started: bool) -> Option<u64> {
        self.switch_out(now);
        self.pay(now, if is_started && self.ran < SHORT_LIVED { MS } else { LEAST })
    }

    fn pay(&mut self, now: u64, least: u64) -> Option<u64> {
        let weight = Some(self.owed.max(0) as u64 / MS * MS).filter(|&owed| owed >= least)?;
        (self.owed, self.advanced, self.paid_at) =
            (self.owed - weight as i64, self.advanced + weight, Some(now));
        Some(weight)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The weights of a thread that runs for 3 ms at a time, `turns` times, on one of `cpus` after another.
    fn weights(cpus: u64, turns: u64) -> Vec<u64> {
        let (mut runtime, mut clocks, mut weights) = (Runtime::default(), vec![0; cpus as usize], Vec::new());
        for turn in 0..turns {
            let (start, clock) = (turn * 5 * MS, &mut clocks[(turn % cpus) as usize]);
            runtime.switch_in(start);
            *clock += 3 * MS;
            if *clock >= 10 * MS {
                *clock -= 10 * MS;
                weights.push(runtime.weigh(start + 3 * MS - *clock, 10 * MS));
            }
            runtime.switch_out(start + 3 * MS);
        }
        weights.extend(runtime.unsampled(turns * 5 * MS, true));
        weights
    }

    #[test]
    fn a_thread_that_runs_as_sampling_ends_is_not_charged_for_the_winding_up() {
        let mut runtime = Runtime::default();
        runtime.switch_in(0);
        assert_eq!(runtime.weigh(10 * MS, 10 * MS), 10 * MS);
        assert_eq!(runtime.unsampled(90 * MS, true), None);
        assert_eq!(runtime.weigh(500 * MS, 10 * MS), 10 * MS);
    }

    #[test]
    fn a_thread_keeps_its_time_however_soon_it_exits() {
        for (samples, left) in [(0, Some(4 * MS)), (2, Some(4 * MS)), (50, None)] {
            let mut runtime = Runtime::default();
            runtime.switch_in(0);
            (1..=samples).for_each(|sample| _ = runtime.weigh(sample * 10 * MS, 10 * MS));
            assert_eq!(runtime.exit((samples * 10 + 4) * MS, true), left, "{samples}");
        }
    }

    #[test]
    fn a_thread_keeps_its_time_however_many_cpus_it_visits() {
        assert_eq!(weights(2, 1000), [10 * MS; 300]);
        assert_eq!(weights(128, 300), [900 * MS]);
        for turns in [500, 3000] {
            let total: u64 = weights(128, turns).iter().sum();
            assert!(total.abs_diff(turns * 3 * MS) <= 130 * MS, "{turns}: {total}");
        }
    }
}
