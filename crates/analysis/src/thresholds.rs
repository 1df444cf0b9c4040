//! Every number by which the analysis decides, each with its reason. Shares are of a whole that the reason names.

// General

/// A trainer that loses less of its time to input is well fed: no cure could then gain much more than the noise.
pub const STARVED: f64 = 0.10;
/// A part of this size is the bulk of its whole.
pub const MOST: f64 = 0.5;
/// A part of this size is worth a look.
pub const NOTABLE: f64 = 0.10;
/// Fewer events than this cannot be told from chance.
pub const FEW: usize = 5;
/// A run of fewer seconds has too few samples to judge.
pub const SHORTEST_RUN: f64 = 0.5;

// The timeline

/// A system call within so many nanoseconds of a wait is mostly part of the same call.
pub const SOON: u64 = 2_500_000;
/// The end of a wait is known to within so many nanoseconds.
pub const WAKING: u64 = 200_000;
/// Waits that are no more nanoseconds apart are one: a thread that polls wakes for less.
pub const SAME_WAIT: u64 = 1_000_000;
/// A polled wait of this many seconds is one wait, and not the sum of several that the poller could not tell apart.
pub const PLACED_WAIT: f64 = 0.25;
/// A loader that was seen being asked this often was seen within about 5% of either end of its run.
pub const OFTEN_SEEN: usize = 20;
/// A framework that looks at its data, for shapes or as a sanity check, takes at most so many batches.
pub const PEEK: u64 = 2;
/// Compiling within so many first steps is start-up. Later it is part of the run.
pub const WARM_UP: usize = 3;
/// A model's first steps take up to this many times as long as later ones. Before them it may have run on other data.
pub const FIRST_STEPS: f64 = 2.0;
/// Samples in a loader may exceed its marks by this share of the run through their own error.
pub const UNMARKED: f64 = 0.03;
/// A device with no sample for this many nanoseconds has run out of work, even at the lowest rate of sampling.
pub const DEVICE_IDLE: u64 = 100_000_000;
/// With fewer reads of its count in each epoch, whole epochs may pass unread.
pub const READS_IN_AN_EPOCH: f64 = 3.0;
/// The share of its batches that a count may miss at the ends of epochs. Rates without marks are good to 5%.
pub const UNREAD: f64 = 0.05;
/// The count of a loader that another thread asks is read only five times a second. Over so many seconds, that
/// makes an error of under 3%.
pub const SELDOM_READ: f64 = 8.0;
/// For this share of the run, a loader behind another thread may be filling the queue between them.
pub const QUEUE_FILLING: f64 = 0.2;
/// Over so many batches, the counts of two loaders that are drawn at random differ by about five.
pub const PACE_BATCHES: u64 = 12;
/// A backward pass has its own batch if getting one before it takes this part of the most before any.
pub const OWN_BATCH: f64 = 0.25;
/// Arrivals give the rate by themselves if they span this share of the run. Else a stall lies at one end.
pub const BETWEEN_ARRIVALS: f64 = 0.75;
/// So many seconds of a run may lack samples merely because the last of them had not yet fallen due.
pub const UNSAMPLED: f64 = 0.05;

// Clearing the loader

/// A smaller share of the run is not named as a reason for doubt, unless there is no larger one.
pub const MENTIONED: f64 = 0.03;
/// A line that is seen to sleep this often for one batch polls. Without perf events, a look sees one sleep of several.
pub const SLEEPS_OF_POLLING: u64 = 2;
/// This share of the model's time may lie outside the run. Warming up and a last evaluation take less.
pub const UNCOVERED: f64 = 0.3;
/// The share of its time by which a rank must differ from the median of the others. Noise gives a third of it.
pub const STRAGGLING: f64 = 0.15;

// Workers

/// A thread that does less than this part of the busiest one's work is not at work.
pub const WORKING: f64 = 0.1;
/// Only where the busiest worker works for this share of the time does another's idling show that it has no data.
pub const HAS_DATA: f64 = 0.2;
/// A known loader's workers count as if they had worked for this much more of the run, so that idle ones still lead.
pub const KNOWN_WORKERS: f64 = 0.05;
/// A worker that has no data ends at once, up to this many nanoseconds before the first batch.
pub const BORN_BEFORE: u64 = 1_000_000_000;
/// A stage that is busy for this share of its time is full. The rest goes on handing it its next item.
pub const STAGE_FULL: f64 = 0.7;
/// A larger number of workers is a damaged reading.
pub const MOST_WORKERS: usize = 4096;
/// A worker that is ready answers within this many seconds, even if it must first get its GIL and a core.
pub const LONGEST_HAND_OVER: f64 = 0.015;
/// A hand-over blocks the trainer for at most this many times the work that both sides do in it.
pub const WAIT_PER_PASSING: f64 = 2.0;

// Stalls and changes of speed

/// So many of the longest waits are listed, however usual they are.
pub const LISTED_STALLS: usize = 10;
/// A wait of fewer seconds has too few samples to show its cause.
pub const SHORTEST_LISTED: f64 = 0.02;
/// A wait stands out if it lasts this many seconds, which the scheduler alone does not cause,
pub const SHORTEST_STALL: f64 = 0.1;
/// and this many usual steps.
pub const STALL_STEPS: f64 = 3.0;
/// The most waits that are looked into, which bounds the time for a run of days.
pub const MOST_STALLS: usize = 5000;
/// A thread that worked for less of a wait is not what it was for.
pub const AWAITED: f64 = 0.3;
/// So many stalls alike are a pattern.
pub const RECURRING: usize = 3;
/// They are regular if most gaps between them are within this part of the median.
pub const REGULAR: f64 = 0.25;
/// To find changes of speed, the run is cut into at most so many slices,
pub const SLICES: f64 = 60.0;
/// each of at least this many seconds
pub const SLICE_SECONDS: f64 = 0.25;
/// and batches, so that one batch more or less is no change.
pub const SLICE_BATCHES: f64 = 6.0;
/// Without a count a slice lasts this many seconds, which gives its share of waiting enough samples.
pub const UNCOUNTED_SLICE: f64 = 1.0;
/// A speed must last this many slices.
pub const LASTING: usize = 4;
/// A smaller ratio of two speeds is no change: shared machines drift by that much.
pub const SHIFT: f64 = 1.25;
/// This share of each side's slices must be nearer to its own speed than to the other's.
pub const CONSISTENT: f64 = 0.85;
/// Several speeds must leave no more than this part of the scatter around a single one.
pub const LEVELS_EXPLAIN: f64 = 0.6;

// The model

/// A resource that is in use for this share of the time is saturated. Hand-overs take the rest.
pub const FULL: f64 = 0.88;
/// Workers that are busy for less of the time while the trainer starves are kept from working.
pub const IDLE_WORKERS: f64 = 0.75;
/// A burst of so few seconds runs at once, since the scheduler favours a thread that has slept.
pub const BURST: f64 = 0.003;
/// Playing more batches only repeats the steady state.
pub const MOST_BATCHES: usize = 240;
/// A model that misses the job's time by more than this share gives no prediction, and no finding its gain.
pub const MISFIT: f64 = 0.2;
/// What a second hyperthread adds to a core, on the decoding and resampling that loaders do.
pub const SIBLING_YIELD: f64 = 0.25;
/// The share of their time for which even the busiest workers wait for their next indices.
pub const HANDING_OUT: f64 = 0.01;
/// The cores that are assumed of a recording that does not say.
pub const MANY_CORES: f64 = 1024.0;
/// The seconds that receiving a batch costs the trainer, where the recording has no workers to tell: one small
/// tensor through shared memory.
pub const RECEIVING: f64 = 0.001;
/// Likewise what sending it costs a worker.
pub const SENDING: f64 = 0.002;
/// Likewise what forking and joining one worker costs the trainer.
pub const FORKING: f64 = 0.02;
/// Likewise how long a worker takes to get going.
pub const LAUNCH: f64 = 0.02;
/// Only a trainer that waits for this share of its time shows how fast its workers can go.
pub const WAITS_AT_ALL: f64 = 0.05;
/// The range in which the spread of batches' costs is fitted. At its end one batch in a hundred costs ten times the mean.
pub const UNEVENNESS: (f64, f64) = (0.0, 3.0);
/// The range in which the workers' measured cost may be corrected. Beyond it the model is wrong, not the samples.
pub const WORK_FACTOR: (f64, f64) = (0.75, 1.35);
/// The batches that an epoch is cut into where they were not counted: enough for its ends not to matter.
pub const UNCOUNTED_BATCHES: f64 = 200.0;
/// So many timed batches show how their costs spread.
pub const TIMED_BATCHES: usize = 8;
/// A single worker that takes this many times as long as the step keeps the trainer waiting for every batch.
pub const ALWAYS_WAITS: f64 = 1.3;
/// The spread of costs among batches of one size, and the least that a batch costs as a part of the mean.
pub const EVEN: f64 = 0.05;
/// Threads that wait for the GIL for this part of their CPU time always keep it held.
pub const GIL_QUEUE: f64 = 0.15;
/// Otherwise it is held for this many times their time in the interpreter, since short native calls keep it.
pub const GIL_BEYOND_BYTECODE: f64 = 1.3;
/// A thread holds a step up for this many times its time in the interpreter. A loop of small operations has a third of
/// its time there, and passes the GIL back and forth so often that none of it overlaps the step.
pub const GIL_BESIDE_A_STEP: f64 = 3.0;
/// Other programs crowd a job that leaves this part of its cores unused, yet queues for this part of its CPU time.
pub const CROWDED: f64 = 0.2;
/// More timed batches than this are never played.
pub const MOST_TIMED: usize = 4096;
/// But each worker makes at least so many, or the start would never end.
pub const ROUNDS_OF_WORKERS: usize = 8;
/// So many short epochs are played, each with other batches, and their mean is taken.
pub const MOST_EPOCHS: usize = 24;
/// The first and the last of so many parts of an epoch show its start and its end, not its steady state.
pub const EDGE: usize = 6;

// Predictions

/// What the model leaves out even where it fits, as a part of the speedup.
pub const LEEWAY: f64 = 0.03;
/// The same for each doubling or halving of the throughput.
pub const LEEWAY_PER_DOUBLING: f64 = 0.035;
/// By how much work may slow down, at worst, when it keeps two cores or more busy.
pub const CONTENTION: f64 = 0.12;
/// Ranks keep in step, so the worst fed set the pace. So many of them are solved.
pub const MOST_RANKS: usize = 8;
/// The counts that are tried. They thin out as one worker more matters less.
pub const WORKER_COUNTS: [usize; 19] =
    [0, 1, 2, 3, 4, 6, 8, 10, 12, 16, 20, 24, 32, 48, 64, 96, 128, 192, 256];
/// A smaller gain from more workers is the solver's own noise.
pub const ANY_GAIN: f64 = 1.005;
/// No more workers are advised than would keep each core busy this many times over. Beyond that they could gain only by
/// crowding other threads out.
pub const CROWDING: f64 = 2.0;
/// Workers cost memory, so twice as many must gain this much,
pub const PER_DOUBLING: f64 = 0.05;
/// and the advised count gives up between these shares of the most that workers can gain.
pub const MAY_LOSE: (f64, f64) = (0.03, 0.08);
/// At each end of a range: the factor on what was fitted, and that on what was assumed, which is far less sure.
pub const EXTREMES: [(f64, f64); 2] = [(0.5, 0.3), (1.6, 4.0)];
/// The spread of costs that even batches may turn out to have with more workers.
pub const HIDDEN_UNEVENNESS: f64 = 0.2;
/// At the low end, a guessed share of time under the GIL is multiplied by this.
pub const LESS_GIL: f64 = 0.7;

// Findings

/// A smaller speedup is not worth a change.
pub const WORTHWHILE: f64 = 1.07;
/// A step that takes this share of the loader's work dominates it.
pub const DOMINANT: f64 = 1.0 / 3.0;
/// Waiting or overhead of this share of the loader's work is worth removing.
pub const LARGE: f64 = 0.25;
/// What is left of a cost for which no cure is known: its gain is given as if it were halved.
pub const HALF: f64 = 0.5;
/// What is left of a cost that its cure all but ends.
pub const LITTLE: f64 = 0.02;
/// A batch of a few small tensors is passed on with fewer CPU seconds than this.
pub const FEW_TENSORS: f64 = 0.002;
/// A sampler that takes this share of the time between epochs is their cost, together with freeing its indices.
pub const SAMPLERS_TURN: f64 = 0.3;
/// Epochs with fewer batches than this, on average, have one each.
pub const ONE_BATCH: f64 = 1.5;
/// Passing batches is about their bytes if copying takes this share of it. With small tensors it is far less.
pub const COPYING: f64 = 0.4;
/// What is left of passing batches, or of page faults, after their cure, as measured on the test jobs.
pub const A_TENTH: f64 = 0.1;
/// A line or a pool with less than this share of a cost has only stray samples of it.
pub const STRAY: f64 = 0.02;
/// Processes are advised instead of one thread only if they gain this many times as much, since they need more code.
pub const WORTH_PROCESSES: f64 = 1.2;
/// More workers are promised a gain only if it is this much at the low end of their range.
pub const LEAST_GAIN: f64 = 1.02;
/// Short of that, first workers are worth a trial if they are likely to gain this much, which a short one can show.
pub const WORTH_TRYING: f64 = 1.2;
/// One figure is clearly above another at this ratio, given the model's error.
pub const CLEARLY_MORE: f64 = 1.1;
/// Batches whose costs spread by this much hold each other up. Those of one size spread by a tenth or less.
pub const UNEVEN: f64 = 0.3;
/// How many times deeper a queue is advised, which hides a batch that is several times as slow. Twice over if that gains
/// clearly more.
pub const DEEPER: usize = 4;
/// No queue is advised that holds more tensors. A process may usually have 1,024 files open.
pub const QUEUED_TENSORS: u64 = 800;

/// So many lines of the user's code are listed.
pub const LISTED_LINES: usize = 5;
/// Tensors of fewer bytes cost more for being passed at all than for their size.
pub const SMALL_TENSOR: u64 = 256 << 10;
/// What is left of the bytes of pictures that are sent as bytes rather than as floats.
pub const A_QUARTER: f64 = 0.25;

// Needless work

/// One amount is far more than another at this ratio. A wider type or a header explains less.
pub const FAR_MORE: f64 = 4.0;
/// An epoch that waits less than this part of the first one's waits has a cache already.
pub const CACHED: f64 = 1.0 / 3.0;
/// Reading a pickled item from the page cache takes so many seconds,
pub const CACHE_SECONDS: f64 = 0.0002;
/// and its bytes come at this rate.
pub const CACHE_BYTES_PER_SECOND: f64 = 5e8;
/// Fewer batches without a step may be a framework's look at the data, or fill a queue.
pub const SKIPPED: u64 = 16;
/// A batch had no step if the trainer spent less than this part of a step's time on it.
pub const NO_STEP: f64 = 0.05;
/// A function with this share of some CPU time has an inner loop, rather than being one of many that a call passes.
pub const HOT: f64 = 0.08;
/// The fixed cost of a call is spread over at least so many stacks. A parser or a decoder has fewer.
pub const MANY_PATHS: f64 = 20.0;
/// No library's fixed cost for a call is more seconds than this,
pub const CALL_SECONDS: f64 = 0.003;
/// and an item of fewer bytes than this is read and copied in a small part of it.
pub const SMALL_ITEM: f64 = 32_768.0;
/// One call for a batch of fewer items saves too little.
pub const LEAST_BATCH: f64 = 8.0;
/// What is left of calls for each item once they are one call for a batch, at most, as measured on the test jobs.
pub const BATCHED: f64 = 0.25;
/// Python code that takes so many seconds for one item has a loop in it.
pub const LOOP_SECONDS: f64 = 0.0005;
/// What is left of a loop over elements once it works on whole arrays, likewise.
pub const WHOLE_ARRAYS: f64 = 0.1;

// The GPU

/// A model that launches for less of its time than this does its work on the CPU.
pub const LAUNCHING: f64 = 0.05;
/// The seconds in a stretch. Shorter ones would suffer from the driver's lag and from few samples.
pub const STRETCH: f64 = 1.0;
/// At a low rate a stretch goes on until it has this many of the trainer's samples.
pub const STRETCH_SAMPLES: usize = 30;
/// A GPU that is busy for this share of the time has a full queue, so that launches wait.
pub const FULL_QUEUE: f64 = 0.9;
/// A GPU that idles for data for less of the time is never kept waiting: the driver's figures are no finer.
pub const NO_IDLING: f64 = 0.02;

// Memory

/// Fewer readings than this cannot tell growth from a jump.
pub const LEAST_READINGS: usize = 6;
/// The seconds between two readings, at least.
pub const READ_EVERY: f64 = 0.25;
/// Less growth than this, in bytes, is within the play of allocators.
pub const LEAST_GROWTH: f64 = 8e6;
/// Faulting in this many times its peak makes a process that does not grow a churner.
pub const CHURN: u64 = 2;
/// The first of so many parts of a process's life is left out, since caches and allocators fill then.
pub const WARMING: u64 = 5;
/// The last of so many parts of the readings is left out, since nothing later shows whether it was only a peak.
pub const TAIL: usize = 8;
/// A single step of this part of the whole rise is an allocation, not growth.
pub const JUMP: f64 = 0.45;
/// Growth goes on if its second half has this part of the rise,
pub const LATE_RISE: f64 = 0.25;
/// and its first half this part.
pub const EARLY_RISE: f64 = 0.1;
/// Code that faults in less than a process grew by fits this many times worse than code that faults in more.
pub const TOO_FEW_FAULTS: f64 = 3.0;

// Incidents

/// A thread or process that uses this share of a core is at work. Polling and heartbeats take far less.
pub(crate) const AT_WORK: f64 = 0.05;
/// A wait with a timeout wakes at most so often a second. Data that flows wakes its reader oftener.
pub(crate) const POLLS: f64 = 2.0;
/// Where steps were not counted, a wait is a hang from this many times the epoch's mean wait on,
pub(crate) const UNUSUAL: f64 = 3.0;
/// but not before the seconds of a whole look,
pub(crate) const SHORTEST_HANG: f64 = 1.9;
/// and always after so many, since workers that outlive their epochs make the mean too long.
pub(crate) const LONGEST_BATCH: f64 = 30.0;
/// Endings within so many nanoseconds of each other have one cause: a signal to the whole group.
pub(crate) const AT_ONCE: u64 = 500_000_000;
/// What fails within so many nanoseconds of a death follows from it. torchrun gives its ranks half of that to end.
pub(crate) const AFTERMATH: u64 = 60_000_000_000;
/// Levels are read a few times a second, so one that ran out was last seen at only about this share.
pub(crate) const NEARLY_FULL: f64 = 0.7;
/// Advice fills memory and `/dev/shm` to this share at most, since workers grow.
pub(crate) const SAFELY_FULL: f64 = 0.85;
