//! Attribution and diagnosis of profiles that are written out by hand.

mod analyses;
mod diagnosis;
mod job;
mod lending;
mod robustness;
mod rows;
mod rules;
