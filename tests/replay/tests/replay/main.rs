//! The unwinder against the calls that really ran, against gdb, and against damaged input.

mod damage;
mod debugger;
mod libraries;
mod score;
mod shapes;
mod survey;
