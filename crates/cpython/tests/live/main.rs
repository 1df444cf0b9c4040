//! Reads real interpreters and compares the result with what they say about themselves.
//!
//! `cargo xtask test` lists them in `FEEDSCOPE_PYTHONS`; without it, `python3` stands alone.

mod corruption;
mod cost;
mod discovery;
mod frames;
mod headers;
mod job;
mod numbers;
mod process;
