//! The keys of facts, counters, gauges and readings. They are stored in recordings: add, but never rename.

/// Keys of [`Run::facts`](crate::Run::facts).
pub mod fact {
    /// The version of feedscope that recorded.
    pub const VERSION: &str = "version";
    /// `wrap` or `attach`.
    pub const MODE: &str = "mode";
    /// The number of online CPUs.
    pub const CPUS: &str = "cpus";
    /// The number of hyperthreads that share a core: 1 without them.
    pub const SIBLINGS: &str = "siblings";
    /// The CPU's model name.
    pub const CPU_MODEL: &str = "cpu_model";
    /// The vector extensions that the CPU offers, of `sse avx avx2 avx512 amx`, space-separated.
    pub const CPU_VECTORS: &str = "cpu_vectors";
    /// The job's cgroup CPU quota in cores, as a decimal. Absent without a quota.
    pub const CPU_QUOTA: &str = "cpu_quota";
    /// `frames` where kernel stacks were sampled, `filled` where `[kernel]` leaves stand for them.
    pub const KERNEL: &str = "kernel";
    /// Present when the job was given the probe. It may still have marked nothing.
    pub const PROBE: &str = "probe";
    /// Present when recorded with `--trace`.
    pub const TRACE: &str = "trace";
    /// Present when recorded with `--memory`.
    pub const MEMORY: &str = "memory";
    /// Present in an import of counts per function: each stack is one frame, and callers are unknown.
    pub const FLAT: &str = "flat";
    /// Present in an import of traced spans: the outermost frame of each stack names its row.
    pub const STEPS: &str = "steps";
    /// If the rate fell during the run: its last, in samples a second.
    pub const LOWEST_FREQUENCY: &str = "lowest_frequency";
    /// Present if each longer wait of a trainer has a sample of its own.
    pub const EXACT_WAITS: &str = "exact_waits";
    /// The times of which nothing could be stored, as `from-to` in nanoseconds since the run's start, space-separated.
    pub const GAPS: &str = "gaps";
    /// The most bytes of memory that could not be freed, and the limit of the job's cgroup or machine, as `used/limit`.
    pub const MEMORY_LEVEL: &str = "memory_level";
    /// The same for `/dev/shm`.
    pub const SHM_LEVEL: &str = "shm_level";
    /// Prefix of the length and checksum of a source file, followed by the checksum of its path.
    pub const SOURCE: &str = "source:";
}

/// Parts of the names of imported [`Event`](crate::Event)s.
pub mod event {
    /// Suffix of the event that holds a flat event's counts with callees included. They do not add up.
    pub const INCLUSIVE: &str = ":inclusive";
    /// Prefix of the bytes that were allocated in a pool, followed by the name of the pool's gauge.
    pub const ALLOCATED: &str = "allocated:";
    /// The same for the blocks that were alive at the pool's peak.
    pub const PEAK: &str = "peak:";
    /// The same for the blocks that were never freed.
    pub const UNFREED: &str = "unfreed:";
    /// The same for the blocks that were alive at the end of two steps in a row.
    pub const LEAKED: &str = "leaked:";
}

/// Keys of [`Run::counters`](crate::Run::counters).
pub mod counter {
    /// Records that the kernel or a full channel dropped.
    pub const LOST: &str = "lost";
    /// Threads of the recorder that crashed. What they would have recorded is in no count.
    pub const CRASHED: &str = "crashed";
    /// For how long the recording's disk was full.
    pub const DISK_FULL_NS: &str = "disk_full_ns";
    /// Times that the kernel throttled sampling.
    pub const THROTTLED: &str = "throttled";
    /// Times that the waits of a thread which may be a trainer were left to sampling for a second.
    pub const SAMPLED_WAITS: &str = "sampled_waits";
    /// Traced spans that were dropped.
    pub const LOST_SPANS: &str = "lost_spans";
    /// Marks that the probe had no room for.
    pub const LOST_MARKS: &str = "lost_marks";
    /// The job's CPU time by the operating system's own accounting.
    pub const OS_CPU_NS: &str = "os_cpu_ns";
    /// Time that the CPUs which the job may use stood idle, summed over them.
    pub const IDLE_NS: &str = "idle_ns";
    /// Wall time for which the job's cgroup was throttled.
    pub const CGROUP_THROTTLED_NS: &str = "cgroup_throttled_ns";
    /// The recorder's own CPU time.
    pub const OWN_CPU_NS: &str = "own_cpu_ns";
    /// The recorder's own peak memory, mapped files aside.
    pub const OWN_MEMORY_BYTES: &str = "own_memory_bytes";
    /// CPU samples whose Python frames were read from a running thread. They are kept, but may be wrong.
    pub const UNCHECKED: &str = "unchecked";
    /// Prefix of the counts of truncated walks, followed by the reason.
    pub const TRUNCATED: &str = "truncated:";
    /// Prefix of the counts of unverified Python reads, followed by the reason.
    pub const UNVERIFIED: &str = "unverified:";
}

/// Keys of [`Process::facts`](crate::Process::facts).
pub mod process {
    /// The interpreter's version, such as `3.12.1`.
    pub const PYTHON: &str = "python";
    /// The global rank of it or an ancestor: the framework's if it has a [`WORLD_SIZE`], or else a launcher's.
    pub const RANK: &str = "rank";
    /// The number of ranks, as its framework told the probe.
    pub const WORLD_SIZE: &str = "world_size";
    /// The class of the uncaught exception that ended it.
    pub const EXCEPTION: &str = "exception";
    /// The bytes that it alone had written when that was last read. Only children of a trainer have it.
    pub const PRIVATE_BYTES: &str = "private_bytes";
    /// The number of CPUs in its affinity mask when last looked at.
    pub const AFFINITY: &str = "affinity";
    /// Those CPUs, as a list such as `0-3,8`.
    pub const CPU_LIST: &str = "cpu_list";
    /// Prefix of the thread-pool and allocator variables that it started with, followed by the name.
    pub const ENV: &str = "env:";
}

/// Names of [`Gauge`](crate::Gauge)s.
pub mod gauge {
    /// Bytes that it has read from files and pipes so far, without those that it maps. This one is no memory.
    pub const READ: &str = "read";
    /// Bytes that this process alone has written: what its exit would free.
    pub const PRIVATE: &str = "private";
    /// Resident anonymous bytes, shared with a parent or not. Copy-on-write leaves this level.
    pub const ANONYMOUS: &str = "anonymous";
}

/// Names of the [`Reading`](crate::Reading)s of a loader's iterator. A flag is 0 or 1, and a number
/// that is `None` or missing in the job has no reading.
pub mod number {
    /// Batches handed out in this epoch. It falls back when a new epoch reuses the iterator.
    pub const BATCHES: &str = "batches";
    /// Workers that the loader was asked for.
    pub const WORKERS: &str = "workers";
    /// Batches that each worker is asked for ahead.
    pub const PREFETCH: &str = "prefetch";
    /// Whether batches are copied to pinned memory.
    pub const PIN_MEMORY: &str = "pin_memory";
    /// Whether the workers outlive an epoch.
    pub const PERSISTENT: &str = "persistent";
    /// Whether batches are handed out in the order in which they were asked for.
    pub const IN_ORDER: &str = "in_order";
    /// Items in a batch.
    pub const BATCH_SIZE: &str = "batch_size";
    /// Whether each rank gets only a part of such a batch.
    pub const SPLIT: &str = "split";
    /// How many such parts there are.
    pub const SPLIT_AMONG: &str = "split_among";
    /// Whether the dataset is iterated rather than indexed. Only the probe gives it.
    pub const STREAM: &str = "stream";
    /// Whether the loader's process is daemonic, and so may start no workers. Only the probe gives it.
    pub const DAEMONIC: &str = "daemonic";
    /// How many batches and steps each mark stands for, where a framework runs several in one call.
    pub const BATCHES_PER_MARK: &str = "batches_per_mark";
    /// The mean size of a batch. Only the probe gives this and the next three.
    pub const BATCH_BYTES: &str = "batch_bytes";
    /// The same with all the memory of which its tensors are views.
    pub const STORAGE_BYTES: &str = "storage_bytes";
    /// The mean number of arrays in a batch.
    pub const BATCH_ARRAYS: &str = "batch_arrays";
    /// How many items of the first epoch were followed, if all of them came again unchanged. Else zero.
    pub const REPEATED_ITEMS: &str = "repeated_items";
    /// Workers that have not run out of data or been shut down.
    pub const ACTIVE_WORKERS: &str = "active_workers";
    /// One reading for each worker: its pid, as the job sees it.
    pub const WORKER_PID: &str = "worker_pid";
    /// The batches that workers have been asked for, and that have not arrived.
    pub const OUTSTANDING: &str = "outstanding";
}

/// Keys of [`Object::texts`](crate::Object::texts). Each value is the name of a class.
pub mod text {
    /// The loader's dataset.
    pub const DATASET: &str = "dataset";
    /// What picks its items.
    pub const SAMPLER: &str = "sampler";
    /// What joins them into a batch: the function's name, or a callable object's class.
    pub const COLLATE: &str = "collate";
    /// No class, but the largest arrays of the first batch, as in `uint8[4,3,64,64]*8 int64[8]`.
    pub const BATCH_LAYOUT: &str = "batch_layout";
}
