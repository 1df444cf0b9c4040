//! The keys of facts, counters and gauges. They are stored in recordings: add, but never rename.

/// Keys of [`Run::facts`](crate::Run::facts).
pub mod fact {
    /// The version of feedscope that recorded.
    pub const VERSION: &str = "version";
    /// `wrap` or `attach`.
    pub const MODE: &str = "mode";
    /// The number of online CPUs.
    pub const CPUS: &str = "cpus";
    /// The CPU's model name.
    pub const CPU_MODEL: &str = "cpu_model";
    /// The vector extensions that the CPU offers, of `sse avx avx2 avx512 amx`, space-separated.
    pub const CPU_VECTORS: &str = "cpu_vectors";
    /// The job's cgroup CPU quota in cores, as a decimal. Absent without a quota.
    pub const CPU_QUOTA: &str = "cpu_quota";
    /// `frames` where kernel stacks were sampled, `filled` where `[kernel]` leaves stand for them.
    pub const KERNEL: &str = "kernel";
    /// Present when recorded with `--trace`.
    pub const TRACE: &str = "trace";
    /// Present when recorded with `--memory`.
    pub const MEMORY: &str = "memory";
    /// Present in an import of counts per function: each stack is one frame, and callers are unknown.
    pub const FLAT: &str = "flat";
    /// Present in an import of traced spans: the outermost frame of each stack names its row.
    pub const STEPS: &str = "steps";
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
    /// Times that the kernel throttled sampling.
    pub const THROTTLED: &str = "throttled";
    /// Traced spans that were dropped.
    pub const LOST_SPANS: &str = "lost_spans";
    /// The job's CPU time by the operating system's own accounting.
    pub const OS_CPU_NS: &str = "os_cpu_ns";
    /// Time that the CPUs which the job may use stood idle, summed over them.
    pub const IDLE_NS: &str = "idle_ns";
    /// Time for which the job's cgroup was throttled.
    pub const CGROUP_THROTTLED_NS: &str = "cgroup_throttled_ns";
    /// The recorder's own CPU time.
    pub const OWN_CPU_NS: &str = "own_cpu_ns";
    /// The recorder's own peak memory, mapped files aside.
    pub const OWN_MEMORY_BYTES: &str = "own_memory_bytes";
    /// Prefix of the counts of truncated walks, followed by the reason.
    pub const TRUNCATED: &str = "truncated:";
    /// Prefix of the counts of unverified Python reads, followed by the reason.
    pub const UNVERIFIED: &str = "unverified:";
}

/// Keys of [`Process::facts`](crate::Process::facts).
pub mod process {
    /// The interpreter's version, such as `3.12.1`.
    pub const PYTHON: &str = "python";
    /// The global rank that a launcher gave it or an ancestor.
    pub const RANK: &str = "rank";
    /// The number of CPUs in its affinity mask when last looked at.
    pub const AFFINITY: &str = "affinity";
    /// Prefix of the thread-pool and allocator variables that it started with, followed by the name.
    pub const ENV: &str = "env:";
}

/// Names of [`Gauge`](crate::Gauge)s.
pub mod gauge {
    /// Bytes that this process alone has written: what its exit would free.
    pub const PRIVATE: &str = "private";
    /// Resident anonymous bytes, shared with a parent or not. Copy-on-write leaves this level.
    pub const ANONYMOUS: &str = "anonymous";
}
