//! perf events, rings, launch, attach, /proc and remote reads.
