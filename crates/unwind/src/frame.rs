//! The frames that a walk finds, and why it finds no more.

use feedscope_profile::Method;

use crate::registers::Registers;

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

/// A frame with its registers.
#[derive(Clone, Copy)]
pub(crate) struct Cursor {
    pub registers: Registers,
    /// Whether the instruction pointer is a return address.
    pub in_call: bool,
    pub method: Method,
}

impl Cursor {
    pub fn address(&self) -> u64 {
        self.registers.ip.wrapping_sub(self.in_call.into())
    }

    pub fn frame(&self) -> Frame {
        let sp = self.registers.sp();
        Frame { address: self.address(), sp, cfa: sp, method: self.method }
    }
}
