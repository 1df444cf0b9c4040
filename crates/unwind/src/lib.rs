//! Native stack walking for x86-64.
//!
//! [`Unwinder::walk`] takes a thread's [`Registers`], the bytes of its stack and its [`AddressSpace`].
//! It always gives frames, and the [`End`] that says why there are no more. The crate does no IO: a
//! [`Module`] is made from sections and [`Code`] that the caller has already mapped.

mod analysis;
mod calls;
mod cfi;
mod code;
mod extent;
mod frame;
mod guess;
mod instruction;
mod module;
mod registers;
mod rule;
mod sites;
mod stack;
mod walk;

pub use code::{Code, Section, Sections};
pub use frame::{End, Frame};
pub use instruction::{SampledInstruction, classify};
pub use module::{AddressSpace, Module, Region};
pub use registers::{Register, Registers};
pub use walk::Unwinder;
