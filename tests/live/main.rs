//! Tests that run the `feedscope` binary on live programs.

#[macro_use]
pub mod support;

mod import;
mod names;
mod python;
mod size;
mod trace;
mod views;
