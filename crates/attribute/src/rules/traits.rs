//! What rules can say of a frame with a plain yes.

bitflags::bitflags! {
    /// Some of the things that a frame can be.
    #[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
    pub struct Traits: u32 {
        /// The frame from which an executor's or a pool's worker calls what was submitted.
        const TASK = 1 << 0;
        /// A library's code for decoding or transforming data.
        const DATA = 1 << 1;
        /// A library that computes on arrays, and is no model's framework.
        const ARRAYS = 1 << 2;
        /// Any code of a library that models compute with.
        const TENSORS = 1 << 3;
        /// A part of a model that has weights.
        const LAYER = 1 << 4;
        /// Adds to a tensor in place, as an update of weights does.
        const IN_PLACE = 1 << 5;
        /// The taking of a lock that processes share.
        const SHARED_LOCK = 1 << 6;
        /// Reads the time.
        const CLOCK = 1 << 7;
        /// A function whose name says that it gets a batch.
        const GETTER = 1 << 8;
        /// A step that makes its data smaller.
        const SHRINKS = 1 << 9;
        /// A transform that draws random numbers.
        const RANDOM = 1 << 10;
        /// A transform that draws none, unless it is `RANDOM` too.
        const FIXED = 1 << 11;
        /// A dataset that keeps the results of its first transforms.
        const CACHE = 1 << 12;
        /// A call of a graph, which may get its own batches.
        const GRAPH = 1 << 13;
        /// Code of the threads to which a framework hands the model's step.
        const DEVICE = 1 << 14;
        /// Runs an op of a graph on the CPU, be that the model's graph or a loader's.
        const EXECUTOR = 1 << 15;
        /// Code that only a model's step runs, be it traced or not.
        const STEP = 1 << 16;
        /// An operation that gives the threads of a device next to no work.
        const LIGHT = 1 << 17;
        /// Takes a part of a device's array, which is no work of the model's.
        const INDEXING = 1 << 18;
        /// Resumes coroutines, and waits while all of them do.
        const EVENT_LOOP = 1 << 19;
        /// Code of a library that hands work to threads of its own, which run the step too and do not survive a fork.
        const RUNTIME = 1 << 20;
    }
}
