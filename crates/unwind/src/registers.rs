//! The general registers of one frame, each known or not.

/// A general register, numbered as DWARF numbers it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
#[rustfmt::skip]
pub enum Register { Rax, Rdx, Rcx, Rbx, Rsi, Rdi, Rbp, Rsp, R8, R9, R10, R11, R12, R13, R14, R15 }

use Register::*;

impl Register {
    /// All of them, in DWARF's order.
    pub const ALL: [Self; 16] =
        [Rax, Rdx, Rcx, Rbx, Rsi, Rdi, Rbp, Rsp, R8, R9, R10, R11, R12, R13, R14, R15];

    /// Those that a function must hand back as it got them, the stack pointer aside.
    pub(crate) const CALLEE_SAVED: [Self; 6] = [Rbx, Rbp, R12, R13, R14, R15];

    pub(crate) fn from_dwarf(register: gimli::Register) -> Option<Self> {
        Self::ALL.get(usize::from(register.0)).copied()
    }

    const fn bit(self) -> u16 {
        1 << self as u16
    }
}

/// A thread's registers. The instruction and stack pointers are always known.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Registers {
    pub(crate) ip: u64,
    values: [u64; 16],
    known: u16,
}

impl Registers {
    /// The `sample_regs_user` mask whose values [`Registers::from_perf`] takes.
    pub const PERF_MASK: u64 = 0x00ff_01ff;

    /// Only the instruction and stack pointers, which is all that `/proc` tells of a blocked thread.
    pub fn new(ip: u64, sp: u64) -> Self {
        let mut registers = Self { ip, values: [0; 16], known: 0 };
        registers.set(Rsp, sp);
        registers
    }

    /// The full set in perf's order: ax, bx, cx, dx, si, di, bp, sp, ip, then r8 to r15.
    pub fn from_perf(values: &[u64; 17]) -> Self {
        let [ax, bx, cx, dx, si, di, bp, sp, ip, r8, r9, r10, r11, r12, r13, r14, r15] = *values;
        let values = [ax, dx, cx, bx, si, di, bp, sp, r8, r9, r10, r11, r12, r13, r14, r15];
        Self { ip, values, known: u16::MAX }
    }

    /// The instruction pointer.
    pub fn ip(&self) -> u64 {
        self.ip
    }

    /// The stack pointer.
    pub fn sp(&self) -> u64 {
        self.values[Rsp as usize]
    }

    /// The register's value, if it is known.
    #[inline]
    pub fn get(&self, register: Register) -> Option<u64> {
        (self.known & register.bit() != 0).then_some(self.values[register as usize])
    }

    /// Makes a register known.
    #[inline]
    pub fn set(&mut self, register: Register, value: u64) {
        self.values[register as usize] = value;
        self.known |= register.bit();
    }

    #[inline]
    pub(crate) fn forget(&mut self, register: Register) {
        self.known &= !register.bit();
    }

    /// Moves to a caller, where only the callee-saved registers still mean anything.
    #[inline]
    pub(crate) fn return_to(&mut self, ip: u64, sp: u64) {
        self.known &= Rbx.bit() | Rbp.bit() | R12.bit() | R13.bit() | R14.bit() | R15.bit();
        self.ip = ip;
        self.set(Rsp, sp);
    }
}
