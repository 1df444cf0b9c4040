//! Every number by which attribution decides, each with its reason.

// Lines that get batches

/// A part of this size is the bulk of its whole.
pub const MOST: f64 = 0.5;
/// A trainer's wait of this many nanoseconds has a sample of its own. Shorter ones are summed.
pub const EXACT_WAIT: u64 = 2_000_000;
/// A line that is entered this often is in a loop. Set-up code may return to a line once or twice.
pub const OFTEN: u64 = 4;
/// The model's share of a line up to which it is a stray sample, as when a tensor is freed there.
pub const STRAY_MODEL: f64 = 0.02;
/// The share of a line that must be a loader or a wait. The rest may be freeing the old batch.
pub const WAITING_SIGN: f64 = 0.2;
/// The share of a line that must be in a library for data. The rest may be NumPy, which serves everybody.
pub const DATA_SIGN: f64 = 0.1;
/// The share of its loop that a line with no other sign must take. Moving a batch to the device takes less.
pub const LEADING: f64 = 0.1;
/// The share of its thread's time that a loop must last, where no model shows that it trains. Set-up has loops too.
pub const LOOP_SHARE: f64 = 0.2;

// Workers that no rule knows

/// The share of its CPU time for which a thread must handle data to be a worker on that evidence alone.
pub const WORKER_DATA: f64 = 0.05;
/// Without it, a worker is busy for this share of its trainer's time. Monitors and heartbeats are far below.
pub const WORKER_BUSY: f64 = 0.1;
/// Tasks that wait for the model's results for more than this share of their time make no batches. A progress bar's do.
pub const FOLLOWS_MODEL: f64 = 0.5;
/// A sample of this many nanoseconds is of a thread that is parked, not of one at work.
pub const PARKED: u64 = 1_000_000_000;

// Pool threads

/// How many frames, from the first that two stacks share, tell one kind of work from another.
pub const CHAIN: usize = 4;
/// A starter's sample this many nanoseconds away is preferred to a more similar one farther off.
pub const NEAR: u64 = 1_000_000_000;
/// Another thread seen at the same work this near in time could have started it too.
pub const RIVAL: u64 = 100_000_000;
/// So many samples on either side are searched for such a thread.
pub const RIVALS: usize = 4;
/// A wait this near in time is taken to be at the same moment, since short waits are stored as sums.
pub const JUST_THEN: u64 = 10_000_000;

// Samples with missing frames

/// The least that a line must fault, per second of its kernel time, for that time to be page faults. A fault
/// takes from 0.25 to a few microseconds.
pub const FAULTS_PER_SECOND: u128 = 100_000;
/// Of every ten whole stacks from a line, so many must have one row for its broken stacks to get that row.
pub const AGREEING: u64 = 9;
