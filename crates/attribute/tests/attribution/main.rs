//! The attribution of profiles that are written out as text.

mod analyses;
mod lending;
mod rows;
mod rules;
