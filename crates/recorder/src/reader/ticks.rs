//! Follows each thread's sampling clock on one CPU, to catch the ticks that the kernel drops.
//!
//! Without privileges a tick that falls in the kernel leaves no record. But the clock runs exactly while
//! its thread is on the CPU, so the switch records tell when each tick is due. The reader wakes just
//! after that moment: if no sample came, the thread was in the kernel, and its Python frames say on whose behalf.

use rustc_hash::FxHashMap;

/// How long after a tick is due the reader wakes. It covers the switch back to the thread.
const MARGIN: u64 = 20_000;
/// How far one sample moves the estimate of [`Ticks::slip`].
const SLIP_STEP: u64 = 500;
/// The upper bound of that estimate.
const MAX_SLIP: u64 = 50_000;
/// A thread that was preempted longer ago than this has moved to another CPU.
const MOVED_AFTER: u64 = 50_000_000;

/// A tick that came without a sample.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Dropped {
    pub pid: u32,
    pub tid: u32,
    pub time: u64,
}

#[derive(Debug)]
struct Clock {
    /// The running time until the next tick, as of the last switch.
    left: u64,
    /// Whether the last tick was reported as dropped.
    was_dropped: bool,
}

/// The thread on the CPU, and the time of its next tick.
#[derive(Debug, Clone, Copy)]
struct Running {
    pid: u32,
    tid: u32,
    due: u64,
}

#[derive(Debug)]
pub struct Ticks {
    period: u64,
    /// How long a clock runs per turn on the CPU beyond what the switch records show: they are written
    /// after it starts and before it stops. In a virtual machine this is tens of microseconds, enough to
    /// carry a read into the next step, so it is learnt from the real samples.
    slip: u64,
    clocks: FxHashMap<u32, Clock>,
    running: Option<Running>,
    /// Threads that want this CPU back, and when they lost it; the latest last.
    preempted: Vec<(u32, u64)>,
    /// Found so far, for the reader to take.
    pub dropped: Vec<Dropped>,
}

impl Ticks {
    pub fn new(period: u64) -> Self {
        Self {
            period,
            slip: 0,
            clocks: FxHashMap::default(),
            running: None,
            preempted: Vec::new(),
            dropped: Vec::new(),
        }
    }

    fn clock(&mut self, tid: u32) -> &mut Clock {
        self.clocks.entry(tid).or_insert(Clock { left: self.period, was_dropped: false })
    }

    /// Reports the ticks of `tid` that were due by `time`, and returns when its next is.
    fn advance(&mut self, tid: u32, time: u64) -> Option<u64> {
        let Running { pid, mut due, .. } = self.running.take().filter(|running| running.tid == tid)?;
        while due <= time {
            self.dropped.push(Dropped { pid, tid, time: due });
            self.clock(tid).was_dropped = true;
            due += self.period;
        }
        Some(due)
    }

    pub fn switch_in(&mut self, pid: u32, tid: u32, time: u64) {
        self.preempted.retain(|&(other, _)| other != tid);
        let left = self.clock(tid).left;
        self.running = Some(Running { pid, tid, due: time + left });
    }

    pub fn switch_out(&mut self, tid: u32, time: u64, preempted: bool) {
        if let Some(due) = self.advance(tid, time) {
            self.clock(tid).left = (due - time).saturating_sub(self.slip).max(1);
        }
        if preempted {
            self.preempted.push((tid, time));
        }
    }

    /// Sets the clock by a real sample. Returns whether we were early, and reported this very tick as dropped.
    pub fn sample(&mut self, pid: u32, tid: u32, time: u64) -> bool {
        let half = self.period / 2;
        let due = self.advance(tid, time.saturating_sub(half));
        // Stepping by the error's sign alone finds the median, which a stalled virtual CPU cannot upset.
        self.slip = match due.filter(|due| due.abs_diff(time) < half) {
            Some(due) if due > time => (self.slip + SLIP_STEP).min(MAX_SLIP),
            Some(_) => self.slip.saturating_sub(SLIP_STEP),
            None => self.slip,
        };
        let was_dropped = std::mem::take(&mut self.clock(tid).was_dropped);
        self.running = Some(Running { pid, tid, due: time + self.period });
        was_dropped && due.is_some_and(|due| due > time + half)
    }

    pub fn exit(&mut self, tid: u32, time: u64) {
        self.advance(tid, time);
        self.forget(tid);
    }

    /// Drops the clock of a thread id that has gone or is reused.
    pub fn forget(&mut self, tid: u32) {
        self.clocks.remove(&tid);
    }

    /// Drops the clocks of threads that ended on other CPUs.
    pub fn keep_only(&mut self, is_live: impl Fn(u32) -> bool) {
        self.clocks.retain(|&tid, _| is_live(tid));
    }

    /// After lost records, nothing is known of who runs.
    pub fn lose_track(&mut self) {
        self.running = None;
    }

    /// How long the reader may sleep without missing a tick of the threads that it knows to want this CPU.
    pub fn sleep(&mut self, now: u64) -> Option<u64> {
        self.preempted.retain(|&(_, since)| now < since + MOVED_AFTER);
        let mut lefts = self.preempted.iter().rev().filter_map(|(tid, _)| Some(self.clocks.get(tid)?.left));
        // The thread preempted last will most likely run next, so its tick is met exactly. For the others
        // we sleep an eighth of a period at least, since waking for each would cost too much.
        let next = lefts.next()?;
        Some(lefts.map(|left| left.max(self.period / 8)).fold(next, u64::min) + MARGIN)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    fn times(ticks: &mut Ticks) -> Vec<(u32, u64)> {
        ticks.dropped.drain(..).map(|tick| (tick.tid, tick.time / MS)).collect()
    }

    #[test]
    fn a_clock_runs_only_while_its_thread_does() {
        let mut ticks = Ticks::new(10 * MS);
        ticks.switch_in(1, 1, 0);
        ticks.switch_out(1, 6 * MS, true);
        assert_eq!(ticks.sleep(6 * MS), Some(4 * MS + MARGIN));
        ticks.switch_in(1, 2, 6 * MS);
        ticks.switch_out(2, 31 * MS, false);
        ticks.switch_in(1, 1, 40 * MS);
        ticks.exit(1, 45 * MS);
        assert_eq!(times(&mut ticks), [(2, 16), (2, 26), (1, 44)]);
    }

    #[test]
    fn a_sample_a_little_early_or_late_drops_nothing() {
        let mut ticks = Ticks::new(10 * MS);
        ticks.switch_in(1, 1, 0);
        assert!(![11, 20, 41].into_iter().any(|ms| ticks.sample(1, 1, ms * MS)));
        assert_eq!(times(&mut ticks), [(1, 30)]);
    }

    #[test]
    fn the_time_that_switch_records_miss_is_learnt() {
        let (mut ticks, slip) = (Ticks::new(10 * MS), 20_000);
        let mut now = 0;
        for _ in 0..100 {
            ticks.sample(1, 1, now);
            ticks.switch_out(1, now, true);
            ticks.switch_in(1, 1, now + MS);
            now += 11 * MS - slip;
        }
        assert!(ticks.slip.abs_diff(slip) <= SLIP_STEP && ticks.dropped.is_empty(), "{ticks:?}");
    }

    #[test]
    fn a_tick_that_was_reported_too_soon_is_not_counted_twice() {
        let mut ticks = Ticks::new(10 * MS);
        ticks.switch_in(1, 1, 0);
        ticks.switch_out(1, 10 * MS, true);
        ticks.switch_in(1, 1, 11 * MS);
        assert!(ticks.sample(1, 1, 12 * MS));
        assert_eq!(times(&mut ticks), [(1, 10)]);
    }
}
