//! Puts Python frames among the native frames that evaluate them.
//!
//! One native call of the evaluator runs a group of Python frames, whose outermost is marked `entry`.
//! From 3.10 on that frame has an anchor, an address in the call's C stack frame. In 3.9 it has none, so
//! groups and calls are paired by their order.

use feedscope_cpython::Frame;
use feedscope_unwind::Frame as NativeFrame;

use super::Discovery;

/// For each of `python`, how many of `native` (innermost first) are outside it.
///
/// Frames whose evaluation call the native walk did not reach come before all native ones.
pub fn depths(python: &[Frame], native: &[NativeFrame], process: &Discovery) -> Vec<u16> {
    let mut depths = vec![0; python.len()];
    let is_evaluator =
        |frame: &NativeFrame| process.evaluator.iter().any(|part| part.contains(&frame.address));
    // The innermost call may be just starting or ending, with no Python frame. Pairing by order skips it.
    let is_spare = native.iter().filter(|frame| is_evaluator(frame)).count() > python.len();
    let spare = native.iter().position(is_evaluator).filter(|_| is_spare);
    // From the inside out, since a truncated walk lacks the outer calls.
    let (mut searched, mut group_end) = (spare.map_or(0, |spare| spare + 1), python.len());
    for (index, entry) in python.iter().enumerate().rev().filter(|(_, frame)| frame.entry) {
        let evaluates = |frame: &NativeFrame| match entry.anchor {
            Some(anchor) => anchor < frame.cfa,
            None => is_evaluator(frame),
        };
        let Some(found) = native[searched..].iter().position(evaluates) else { break };
        depths[index..group_end].fill((native.len() - searched - found) as u16);
        (searched, group_end) = (searched + found + usize::from(entry.anchor.is_none()), index);
    }
    depths
}
