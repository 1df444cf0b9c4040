//! Checks on return addresses: is there a call before it, and could that call have led to the callee?

use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use iced_x86::{Decoder, DecoderOptions, FlowControl, Mnemonic};
use rustc_hash::FxHashMap;

use crate::code::Code;
use crate::instruction::{decode, flow};
use crate::module::{Module, Region};

/// How far into a function to look for a tail call, and how long a function without bounds may be.
const MAX_FUNCTION: u64 = 64 << 10;

/// How many tail calls may lie between a call and the function that it led to.
const MAX_TAIL_CALLS: usize = 2;

/// The instruction before a return address.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Call {
    /// A call of this file address.
    Direct(u64),
    /// A call through a register or memory.
    Indirect,
}

/// The call that ends at the file address `end`.
pub(crate) fn call_before(code: &dyn Code, end: u64) -> Option<Call> {
    // Instructions cannot be decoded backward, so try each length that a call can have.
    [5, 2, 3, 6, 7, 4, 8].into_iter().find_map(|length| {
        let found = decode(code, end.checked_sub(length)?).filter(|found| found.next_ip() == end)?;
        let target = found.near_branch_target();
        match found.is_call_near() {
            true => (!code.bytes(target).is_empty()).then_some(Call::Direct(target)),
            false => found.is_call_near_indirect().then_some(Call::Indirect),
        }
    })
}

/// How well a call fits the frame below it, best first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Fit {
    /// It calls that very function.
    Certain,
    /// It goes through a pointer, the PLT or a tail call.
    Possible,
    /// It is no call, or it calls something else.
    Impossible,
}

/// Judges whether the call before `return_address` could have led to `callee`. Both are process addresses.
pub(crate) fn fit(caller: &Region, return_address: u64, callee_region: &Region, callee: u64) -> Fit {
    let Some(module) = caller.module else { return Fit::Impossible };
    let target = match call_before(&*module.code, return_address.wrapping_sub(caller.bias)) {
        None => return Fit::Impossible,
        Some(Call::Indirect) => return Fit::Possible,
        Some(Call::Direct(target)) => target,
    };
    let callee = callee.wrapping_sub(caller.bias);
    let same_file = callee_region.module.is_some_and(|other| other.id == module.id);
    let bounds = same_file.then(|| module.bounds(callee)).flatten();
    if bounds.as_ref().is_some_and(|bounds| bounds.contains(&target)) {
        return Fit::Certain;
    }
    let both_unnamed = same_file && bounds.is_none() && module.bounds(target).is_none();
    if both_unnamed && callee.wrapping_sub(target) < MAX_FUNCTION || jumps_on(module, target, bounds.as_ref())
    {
        Fit::Possible
    } else {
        Fit::Impossible
    }
}

/// Where the code at each called address can go on to. Finding that out decodes whole functions, and a job whose
/// stacks all need a scan would ask for it thousands of times in each sample.
#[derive(Default)]
pub(crate) struct TailCalls(Mutex<FxHashMap<u64, Option<Vec<u64>>>>);

/// Whether the code at `start` can reach `callee` by tail calls, or by a pointer.
fn jumps_on(module: &Module, start: u64, callee: Option<&Range<u64>>) -> bool {
    let mut known = module.tail_calls.0.lock().unwrap_or_else(PoisonError::into_inner);
    let reached = known.entry(start).or_insert_with(|| reached_from(module, start, MAX_TAIL_CALLS));
    reached.as_ref().is_none_or(|all| callee.is_some_and(|callee| all.iter().any(|it| callee.contains(it))))
}

/// `start`, and the addresses that at most `jumps` tail calls lead to from there. None if a pointer may lead anywhere.
fn reached_from(module: &Module, start: u64, jumps: usize) -> Option<Vec<u64>> {
    const MAX_EXITS: usize = 8;
    if is_plt_stub(&*module.code, start) {
        return None;
    }
    let mut reached = vec![start];
    let Some(own) = module.bounds(start).filter(|_| jumps > 0) else { return Some(reached) };
    let length = own.end.saturating_sub(start).min(MAX_FUNCTION) as usize;
    let bytes = module.code.bytes(start);
    let decoder = Decoder::with_ip(64, &bytes[..length.min(bytes.len())], start, DecoderOptions::NONE);
    let exits = decoder.into_iter().filter(|found| match found.flow_control() {
        FlowControl::ConditionalBranch | FlowControl::UnconditionalBranch => {
            !own.contains(&found.near_branch_target())
        }
        other => other == FlowControl::IndirectBranch,
    });
    for exit in exits.take(MAX_EXITS) {
        if exit.is_jmp_near_indirect() {
            return None;
        }
        reached.extend(reached_from(module, exit.near_branch_target(), jumps - 1)?);
    }
    Some(reached)
}

fn is_plt_stub(code: &dyn Code, address: u64) -> bool {
    let first = decode(code, address).and_then(|first| match first.mnemonic() {
        Mnemonic::Endbr64 => decode(code, first.next_ip()),
        _ => Some(first),
    });
    first.is_some_and(|first| first.is_jmp_near_indirect())
}

/// Whether `address` is in the straight run of calls at a program's entry point.
///
/// The entry point alone proves nothing: older linkers give every library the start of its `.text`.
pub(crate) fn is_entry_stub(module: &Module, address: u64) -> bool {
    const MAX_LENGTH: u64 = 128;
    if module.entry == 0 || address.wrapping_sub(module.entry) >= MAX_LENGTH {
        return false;
    }
    let decoder = Decoder::with_ip(64, module.code.bytes(module.entry), module.entry, DecoderOptions::NONE);
    let mut calls = false;
    for instruction in decoder.into_iter().take(MAX_LENGTH as usize) {
        match flow(&instruction) {
            FlowControl::Next => {}
            FlowControl::Call | FlowControl::IndirectCall => calls = true,
            FlowControl::IndirectBranch | FlowControl::Exception => {
                return calls && address < instruction.next_ip();
            }
            _ => break,
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;
    use crate::code::Sections;

    static READS: AtomicUsize = AtomicUsize::new(0);

    /// Functions of four bytes each. The first three jump to the next, and the last jumps through a register.
    struct Chain;

    impl Code for Chain {
        fn bytes(&self, address: u64) -> &[u8] {
            READS.fetch_add(1, Ordering::Relaxed);
            let code = b"\x90\x90\xeb\0\x90\x90\xeb\0\x90\x90\xeb\0\x90\x90\x90\xc3\x90\x90\xff\xe0";
            code.get(address as usize..).unwrap_or_default()
        }

        fn function(&self, address: u64) -> Option<Range<u64>> {
            Some(address & !3..(address & !3) + 4)
        }
    }

    #[test]
    fn a_function_is_searched_for_tail_calls_once_whatever_the_callee() {
        let module = Module::new(Sections::default(), Chain);
        assert!(jumps_on(&module, 0, Some(&(4..8))));
        let reads = READS.load(Ordering::Relaxed);
        assert!(jumps_on(&module, 0, Some(&(8..12))));
        assert!(!jumps_on(&module, 0, Some(&(12..16))));
        assert!(!jumps_on(&module, 0, None));
        assert_eq!(READS.load(Ordering::Relaxed), reads);
        assert!(jumps_on(&module, 16, None));
    }
}
