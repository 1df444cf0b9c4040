//! Guesses a function's bounds where it has neither a symbol nor an FDE, so that it can have one name.

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, FlowControl, Mnemonic};

use crate::code::Code;
use crate::instruction::flow;

/// How far to decode from the last known boundary.
const MAX_DISTANCE: u64 = 1 << 20;

/// An unconditional jump further ahead than this is taken for a tail call.
const MAX_INNER_JUMP: u64 = 16 << 10;

/// The function around `address`, found by decoding from `boundary`, where an earlier one ends.
///
/// A function ends at a return or jump beyond which none of its branches leads.
pub(crate) fn function_around(code: &dyn Code, boundary: u64, address: u64) -> Option<Range<u64>> {
    address.checked_sub(boundary).filter(|&distance| distance < MAX_DISTANCE)?;
    let bytes = code.bytes(boundary);
    let bytes = &bytes[..bytes.len().min(2 * MAX_DISTANCE as usize)];
    let (mut start, mut furthest) = (None, 0);
    for instruction in Decoder::with_ip(64, bytes, boundary, DecoderOptions::NONE) {
        let (ip, next, target) = (instruction.ip(), instruction.next_ip(), instruction.near_branch_target());
        if start.is_none()
            && next <= address
            && matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Int3)
        {
            continue;
        }
        let first = *start.get_or_insert(ip);
        let flow = flow(&instruction);
        let inner_jump = flow == FlowControl::UnconditionalBranch && target.wrapping_sub(ip) < MAX_INNER_JUMP;
        // Assemblers jump over long padding, to the very start of the next function.
        if flow == FlowControl::ConditionalBranch || inner_jump && ip != first {
            furthest = furthest.max(target);
        }
        let stops =
            matches!(flow, FlowControl::Return | FlowControl::UnconditionalBranch | FlowControl::Exception);
        if stops && next > furthest {
            if next > address {
                return Some(first..next);
            }
            start = None;
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Section;

    #[test]
    fn an_early_return_does_not_end_a_function() {
        // nop | je +1; ret; inc eax; ret | int3 | push rbx; pop rbx; ret
        let bytes = vec![0x90, 0x74, 0x01, 0xc3, 0xff, 0xc0, 0xc3, 0xcc, 0x53, 0x5b, 0xc3];
        let code = Section { address: 100, bytes: bytes.into() };
        let found = [101, 103, 104, 106, 108, 110, 111].map(|address| function_around(&code, 100, address));
        let (first, second) = (Some(101..107), Some(108..111));
        assert_eq!(found, [first.clone(), first.clone(), first.clone(), first, second.clone(), second, None]);
    }
}
