//! The walk from a sample's registers to the root of its stack.

use feedscope_profile::Method;

use crate::module::AddressSpace;
use crate::registers::Registers;
use crate::sites::Sites;
use crate::stack::Stack;

/// More frames than this are a loop, or a recursion that no graph could show.
const MAX_FRAMES: usize = 4096;

/// One native frame.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Frame {
    /// The process address to name it by: the instruction pointer of the leaf or of a frame that a signal
    /// interrupted, and otherwise the return address minus one, which lies in the call.
    pub address: u64,
    /// The lowest address of the frame's part of the stack.
    pub sp: u64,
    /// The end of that part: the caller's `sp`. In the outermost frame it equals `sp`.
    pub cfa: u64,
    /// How the frame was found from its callee.
    pub method: Method,
}

/// Why a walk has no more frames.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum End {
    /// It reached the start of the process or thread.
    Root,
    /// The next frame lies beyond the bytes given.
    OutOfStack,
    /// The instruction pointer or a return address is in no executable mapping.
    NoMapping,
    /// The code is anonymous or in a file that could not be read, and no guess held.
    NoCode,
    /// The code has no CFI, and neither analysis nor a guess found its caller.
    NoCfi,
    /// The CFI is corrupt.
    BadCfi,
    /// The rule needs a register whose value is not known.
    UnknownRegister,
    /// The rule led down the stack, or to an address that follows no call.
    BadFrame,
    /// There are more than 4,096 frames.
    TooDeep,
}

impl End {
    /// The name under which it is counted.
    pub fn name(self) -> &'static str {
        match self {
            Self::Root => "root",
            Self::OutOfStack => "out_of_stack",
            Self::NoMapping => "no_mapping",
            Self::NoCode => "no_code",
            Self::NoCfi => "no_cfi",
            Self::BadCfi => "bad_cfi",
            Self::UnknownRegister => "unknown_register",
            Self::BadFrame => "bad_frame",
            Self::TooDeep => "too_deep",
        }
    }
}

/// Walks stacks, and caches what it learns of each module. One serves all processes.
#[derive(Default)]
pub struct Unwinder {
    sites: Sites,
}

impl Unwinder {
    /// Replaces `frames` with those of one sample, the leaf first. There is always at least the leaf.
    ///
    /// `stack` holds the bytes from the stack pointer upward.
    pub fn walk(
        &mut self,
        space: &impl AddressSpace,
        registers: &Registers,
        stack: &[u8],
        frames: &mut Vec<Frame>,
    ) -> End {
        let stack = Stack { start: registers.sp(), bytes: stack };
        let mut registers = *registers;
        let mut address = registers.ip;
        frames.clear();
        while frames.len() < MAX_FRAMES {
            let region = space.region(address);
            let sp = registers.sp();
            if region.is_some() || frames.is_empty() {
                frames.push(Frame { address, sp, cfa: sp, method: Method::Exact });
            }
            let Some(region) = region else { return End::NoMapping };
            let Some(module) = region.module else { return End::NoCode };
            let step = self.sites.step(module, address.wrapping_sub(region.bias));
            match self.sites.apply(step, &mut registers, stack) {
                Ok(interrupted) => address = registers.ip.wrapping_sub(u64::from(!interrupted)),
                Err(end) => return end,
            }
            if let Some(frame) = frames.last_mut() {
                frame.cfa = registers.sp();
            }
        }
        End::TooDeep
    }
}
