//! Rules for code without CFI, found by running its instructions on symbols in place of numbers.
//!
//! [`prologue`] runs a function from its start and is done once for all its addresses. [`epilogue`]
//! runs from one address to a return, so it needs no symbol and also covers the targets of jump tables.

pub(crate) mod epilogue;
mod machine;
pub(crate) mod prologue;
