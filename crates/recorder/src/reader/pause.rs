//! What the reader fetches from a thread while that thread stands still.

use feedscope_profile::Wait;
use feedscope_sampler::proc::{Activity, Blocked};

use crate::item::{Capture, Item, What};
use crate::python::{PythonStack, Reading};
use crate::shared::Shared;

/// How much of each end of the kernel's copy is compared with the live stack.
const COMPARED: usize = 256;
/// How much more is fetched of a stack whose end no walk has found yet.
const UNKNOWN_DEPTH: u64 = 256 << 10;
/// The usual limit on a stack's size.
pub const DEEPEST: u64 = 8 << 20;

/// How many bytes above `sp` the stack of `tid` has, if a walk has found its end.
pub fn known_depth(shared: &Shared, tid: u32, sp: u64) -> Option<u64> {
    shared.stack_ends.get(tid)?.checked_sub(sp).filter(|depth| *depth <= DEEPEST)
}

/// Fetches the stack beyond the kernel's copy. Returns whether its top still equals the copy.
pub fn complete_stack(shared: &Shared, tid: u32, capture: &mut Capture) -> bool {
    let (Some(sp), copied) = (capture.registers.map(|registers| registers.sp()), capture.stack.len()) else {
        return true;
    };
    let overlap = COMPARED.min(copied);
    let mut top = [0; COMPARED];
    let mut rest = Vec::new();
    if capture.stack_cut {
        let depth = known_depth(shared, tid, sp).unwrap_or(copied as u64 + UNKNOWN_DEPTH);
        rest = vec![0; (depth as usize).saturating_sub(copied) + overlap];
    }
    let pieces =
        &mut [(sp, &mut top[..overlap]), (sp.wrapping_add((copied - overlap) as u64), &mut rest[..])];
    let read = shared.host.read_memory(tid, pieces);
    rest.truncate(read.saturating_sub(overlap));
    // The fetch began with the last bytes of the kernel's copy. If those are unchanged, the outer frames
    // beyond them are too, even if the thread has moved on in its inner ones.
    if let Some(beyond) = rest.strip_prefix(&capture.stack[copied - overlap..]) {
        capture.stack.extend_from_slice(beyond);
    }
    read >= overlap && top[..overlap] == capture.stack[..overlap]
}

/// The kind of wait that `activity` is, for a thread of `pid`.
pub fn wait_of(shared: &Shared, pid: u32, activity: Activity) -> Wait {
    match activity {
        Activity::Runnable => Wait::Core,
        Activity::Blocked(Blocked::File) => Wait::Io,
        Activity::Blocked(Blocked::Futex(address)) if shared.interpreters.is_gil(pid, address) => Wait::Gil,
        Activity::Blocked(Blocked::Futex(_)) => Wait::Lock,
        Activity::Blocked(Blocked::Peer) => Wait::Peer,
        Activity::Blocked(Blocked::Sleep) => Wait::Sleep,
        Activity::Blocked(Blocked::Other) => Wait::Unknown,
    }
}

/// What is recorded of a blocked thread. A library's thread that is about to call Python has no frames yet, but its
/// wait for the GIL counts.
pub fn blocked_in(wait: Wait, reading: Reading) -> Option<(Wait, PythonStack)> {
    match reading {
        Reading::Frames(python) => Some((wait, python)),
        Reading::NoFrames if wait == Wait::Gil => Some((wait, PythonStack::default())),
        _ => None,
    }
}

/// Looks at a thread that is thought to be blocked. The tracker checks that it was.
pub fn look_at_blocked(shared: &Shared, pid: u32, tid: u32) -> Option<Item> {
    let since = shared.host.now();
    let reading @ (Reading::Frames(_) | Reading::NoFrames) = shared.interpreters.read(pid, tid) else {
        return None;
    };
    let (wait, python) = blocked_in(wait_of(shared, pid, shared.host.activity(tid)?), reading)?;
    Some(Item { time: shared.host.now(), pid, tid, what: What::Off { since, wait, python } })
}
