//! The command line, and the wiring of the recorder's threads. Only this crate prints or exits.
//!
//! It is a library so that the benchmarks can reach the recorder; it is no public interface.

pub mod cli;
mod commands;
mod destination;
pub mod record;
mod trace;
