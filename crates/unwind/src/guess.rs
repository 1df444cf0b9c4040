//! The last resorts: a frame pointer, and a scan of the stack for a return address.
//!
//! A stack is littered with the return addresses of calls that have long returned, so each guess must
//! follow a call that could have led to the callee, and so must the frames just above it.

use feedscope_profile::Method;

use crate::calls::{Fit, fit};
use crate::frame::{Cursor, Frame};
use crate::module::AddressSpace;
use crate::registers::{Register, Registers};
use crate::stack::Stack;

/// How far above the stack pointer to scan.
const MAX_SCAN_BYTES: u64 = 64 << 10;

/// How many words that point to code a scan looks at, and how many of them it tries.
const MAX_CODE_POINTERS: usize = 128;
const MAX_CANDIDATES: usize = 16;

/// How many calls above a guess must fit too.
const CHECKED_CALLS: usize = 8;

/// What a scan takes from a walk's budget.
pub(crate) const COST: usize = 256;

/// The frames that may have called `callee`, the likeliest first.
///
/// Where `callee` is itself the fruit of a guess, only a call of that very function will do: a second
/// scan would otherwise lead from any stale frame back to the true ones.
pub(crate) fn candidates(
    space: &impl AddressSpace,
    callee: &Cursor,
    guessed: bool,
    stack: Stack,
) -> Vec<Cursor> {
    let Some(callee_region) = space.region(callee.address()) else { return Vec::new() };
    let strict = guessed && callee_region.module.is_some();
    let candidate = |slot: u64, method: Method| {
        let (ip, sp) = (stack.word(slot)?, slot.checked_add(8)?);
        let fit = fit(&space.region(ip.wrapping_sub(1))?, ip, &callee_region, callee.address());
        // Only a compiler that sees the callee may call it with the stack unaligned.
        (fit == Fit::Certain || fit == Fit::Possible && sp % 16 == 0 && !strict)
            .then(|| (fit, Cursor { registers: Registers::new(ip, sp), in_call: true, method }))
    };
    let sp = callee.registers.sp();
    let by_frame_pointer = callee.registers.get(Register::Rbp).filter(|&rbp| rbp >= sp).and_then(|rbp| {
        let (fit, mut caller) = candidate(rbp.checked_add(8)?, Method::FramePointer)?;
        caller.registers.set(Register::Rbp, stack.word(rbp)?);
        Some((fit, caller))
    });
    let slots = (sp.saturating_add(7) & !7..sp.saturating_add(MAX_SCAN_BYTES))
        .step_by(8)
        .take_while(|&slot| stack.word(slot).is_some());
    let points_to_code = |slot: &u64| stack.word(*slot).is_some_and(|word| space.region(word).is_some());
    let by_scan = slots
        .filter(points_to_code)
        .take(MAX_CODE_POINTERS)
        .filter_map(|slot| candidate(slot, Method::Scan))
        .take(MAX_CANDIDATES);
    let mut found: Vec<_> = by_frame_pointer.into_iter().chain(by_scan).collect();
    found.sort_by_key(|&(fit, _)| fit);
    found.into_iter().map(|(_, caller)| caller).collect()
}

/// Whether the frames from a guessed one to the root could have called each other.
pub(crate) fn holds(space: &impl AddressSpace, frames: &[Frame]) -> bool {
    let fits = |pair: &[Frame]| {
        let (callee, caller) = (pair[0].address, pair[1].address);
        space.region(caller).zip(space.region(callee)).is_some_and(|(caller_region, callee_region)| {
            fit(&caller_region, caller.wrapping_add(1), &callee_region, callee) != Fit::Impossible
        })
    };
    // A root alone has been checked against nothing: a copy of its address may lie anywhere.
    frames.len() > 1 && frames.windows(2).take(CHECKED_CALLS).all(fits)
}
