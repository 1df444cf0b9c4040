//! Tests that run the `feedscope` binary on live programs.

#[macro_use]
pub mod support;

mod accuracy;
mod attribution;
mod bad_input;
mod durability;
mod harm;
mod import;
mod names;
mod python;
mod refusals;
mod size;
mod terminal;
mod trace;
mod tree;
mod unwinding;
mod views;
