//! What the walker needs to know of a file, and of the process that maps it.

use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering};

use bytes::Bytes;

use crate::calls::TailCalls;
use crate::cfi::Cfi;
use crate::code::{Code, OneFunction, Section, Sections};
use crate::extent::function_around;
use crate::instruction::{SampledInstruction, classify};

/// One file's code and CFI. Make it once and share it among processes: rules are cached by module.
pub struct Module {
    pub(crate) id: u32,
    pub(crate) cfi: Cfi,
    pub(crate) code: Box<dyn Code>,
    pub(crate) entry: u64,
    pub(crate) tail_calls: TailCalls,
}

impl Module {
    /// A mapped file or the vdso. Nothing is parsed until a walk needs it.
    pub fn new(sections: Sections, code: impl Code + 'static) -> Self {
        static NEXT_ID: AtomicU32 = AtomicU32::new(0);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        Self {
            id,
            entry: sections.entry,
            cfi: Cfi::new(sections),
            code: Box::new(code),
            tail_calls: TailCalls::default(),
        }
    }

    /// One function that a JIT compiler emitted at `address`. Its bias is zero.
    pub fn jit_function(address: u64, bytes: Bytes) -> Self {
        Self::new(Sections::default(), OneFunction(Section { address, bytes }))
    }

    /// A piece of anonymous executable memory in which no function's bounds are known. Its bias is zero.
    pub fn jit_memory(address: u64, bytes: Bytes) -> Self {
        Self::new(Sections::default(), Section { address, bytes })
    }

    /// The bounds of the FDE that covers a file address: a function's extent in a stripped file.
    pub fn fde_bounds(&self, address: u64) -> Option<Range<u64>> {
        self.cfi.bounds(address)
    }

    /// The likely bounds of the function at a file address that no FDE covers, such as assembly in a
    /// stripped file. This decodes all the code since the last FDE, so keep the result.
    pub fn likely_bounds(&self, address: u64) -> Option<Range<u64>> {
        function_around(&*self.code, self.cfi.end_before(address)?, address)
    }

    /// The bounds of the function at a file address, by its FDE or else its symbol.
    pub(crate) fn bounds(&self, address: u64) -> Option<Range<u64>> {
        self.fde_bounds(address).or_else(|| self.code.function(address))
    }

    /// Decodes the instruction at a file address.
    pub fn instruction(&self, address: u64) -> SampledInstruction {
        classify(&*self.code, address)
    }
}

/// A stretch of executable memory in a process.
#[derive(Clone)]
pub struct Region<'a> {
    /// The process addresses for all of which this answer holds.
    pub range: Range<u64>,
    /// Its code, or `None` for anonymous memory or a file that could not be read.
    pub module: Option<&'a Module>,
    /// A process address minus this, wrapping, is the module's file address.
    pub bias: u64,
}

/// A process's executable memory at the time of a sample.
pub trait AddressSpace {
    /// The region that holds `address`, or `None` where nothing executable is mapped.
    fn region(&self, address: u64) -> Option<Region<'_>>;
}
