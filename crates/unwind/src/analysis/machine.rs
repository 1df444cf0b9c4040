//! A processor that follows only what unwinding needs: copies of registers and offsets from them.

use iced_x86::{Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind};

use crate::registers::Register::{self, Rbp, Rsp};

/// No prologue saves more words than this; the rest are a function's own variables.
const MAX_SLOTS: usize = 48;

/// A value that is not known as a number, but can be told from others.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Symbol {
    /// What a register held when the run began.
    Initial(Register),
    /// The stack pointer after the instruction at this address aligned it or moved it by a variable.
    Moved(u32),
    /// The stack pointer at this address, where paths meet with different ones.
    Joined(u32),
    /// What the word at `Machine::loads[index]` held when the run began.
    Loaded(u32),
}

/// A symbol plus an offset.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Term {
    pub symbol: Symbol,
    pub offset: i64,
}

impl Term {
    pub fn of(symbol: Symbol) -> Self {
        Self { symbol, offset: 0 }
    }

    pub fn initial(register: Register) -> Self {
        Self::of(Symbol::Initial(register))
    }

    pub fn plus(self, offset: i64) -> Self {
        Self { offset: self.offset.wrapping_add(offset), ..self }
    }

    /// How far this lies above `other`, if that can be told.
    pub fn above(self, other: Self) -> Option<i64> {
        (self.symbol == other.symbol).then(|| self.offset.wrapping_sub(other.offset))
    }
}

/// A word that the code has stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Slot {
    pub address: Term,
    pub value: Term,
}

/// What is known before an instruction.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct State {
    pub sp: Term,
    registers: [Option<Term>; 16],
    pub slots: Vec<Slot>,
}

impl State {
    pub fn initial() -> Self {
        let registers = Register::ALL.map(|register| (register != Rsp).then(|| Term::initial(register)));
        Self { sp: Term::initial(Rsp), registers, slots: Vec::new() }
    }

    pub fn get(&self, register: Register) -> Option<Term> {
        if register == Rsp { Some(self.sp) } else { self.registers[register as usize] }
    }

    fn set(&mut self, register: Register, value: Option<Term>, instruction: &Instruction) {
        match register {
            Rsp => self.sp = value.unwrap_or(Term::of(Symbol::Moved(instruction.ip32()))),
            _ => self.registers[register as usize] = value,
        }
    }

    fn overwrite(&mut self, address: Term, size: usize) {
        let overlaps =
            |slot: &Slot| slot.address.above(address).is_some_and(|by| -8 < by && by < size as i64);
        self.slots.retain(|slot| !overlaps(slot));
    }

    /// Keeps only what also holds in `other`, where two paths meet. Tells whether anything was lost.
    pub fn meet(&mut self, other: &Self, address: u64) -> bool {
        let before = (self.sp, self.registers, self.slots.len());
        if self.sp != other.sp {
            self.sp = Term::of(Symbol::Joined(address as u32));
        }
        for (ours, theirs) in self.registers.iter_mut().zip(&other.registers) {
            ours.take_if(|ours| Some(*ours) != *theirs);
        }
        self.slots.retain(|slot| other.slots.contains(slot));
        before != (self.sp, self.registers, self.slots.len())
    }
}

/// Applies instructions to states.
pub(super) struct Machine {
    info: InstructionInfoFactory,
    /// The addresses behind [`Symbol::Loaded`]. `None` at a function's start, where nothing that
    /// unwinding needs is in memory yet.
    loads: Option<Vec<Term>>,
}

impl Machine {
    pub fn at_function_start() -> Self {
        Self { info: InstructionInfoFactory::new(), loads: None }
    }

    pub fn inside_function() -> Self {
        Self { info: InstructionInfoFactory::new(), loads: Some(Vec::new()) }
    }

    /// The address that a [`Symbol::Loaded`] came from.
    pub fn loaded_from(&self, index: u32) -> Option<Term> {
        self.loads.as_ref()?.get(index as usize).copied()
    }

    /// Runs one instruction. A call is taken to return, and to keep to the ABI.
    pub fn execute(&mut self, state: &mut State, instruction: &Instruction) {
        let target = register_operand(instruction, 0);
        match (instruction.mnemonic(), target) {
            (Mnemonic::Call, _) => {
                for register in Register::ALL {
                    if register != Rsp && !Register::CALLEE_SAVED.contains(&register) {
                        state.set(register, None, instruction);
                    }
                }
            }
            (Mnemonic::Ret, _) => {}
            (Mnemonic::Push, _) if instruction.stack_pointer_increment() == -8 => {
                let value = self.read(state, instruction, 0);
                state.sp = state.sp.plus(-8);
                self.store(state, state.sp, value);
            }
            (Mnemonic::Pop, Some(register)) => self.pop(state, register, instruction),
            (Mnemonic::Leave, _) => {
                state.set(Rsp, state.get(Rbp), instruction);
                self.pop(state, Rbp, instruction);
            }
            (Mnemonic::Mov, Some(register)) => {
                let value = self.read(state, instruction, 1);
                state.set(register, value, instruction);
            }
            (Mnemonic::Mov, None) if instruction.code() == iced_x86::Code::Mov_rm64_r64 => {
                let value = self.read(state, instruction, 1);
                if let Some(address) = address(state, instruction) {
                    self.store(state, address, value);
                }
            }
            (Mnemonic::Lea, Some(register)) => state.set(register, address(state, instruction), instruction),
            (mnemonic @ (Mnemonic::Add | Mnemonic::Sub), Some(register)) => {
                let sign = if mnemonic == Mnemonic::Add { 1 } else { -1 };
                let by = instruction.try_immediate(1).ok().map(|by| sign * by as i64);
                state.set(register, state.get(register).zip(by).map(|(term, by)| term.plus(by)), instruction);
            }
            (Mnemonic::And, Some(register)) => {
                // Code may align another register, save through it, and only then make it the stack pointer.
                let aligned = state.get(register).map(|_| Term::of(Symbol::Moved(instruction.ip32())));
                state.set(register, aligned, instruction);
            }
            _ => self.forget_outputs(state, instruction),
        }
    }

    fn read(&mut self, state: &State, instruction: &Instruction, operand: u32) -> Option<Term> {
        match instruction.op_kind(operand) {
            OpKind::Memory => self.load(state, address(state, instruction)?),
            _ => state.get(register_operand(instruction, operand)?),
        }
    }

    fn load(&mut self, state: &State, address: Term) -> Option<Term> {
        if let Some(slot) = state.slots.iter().find(|slot| slot.address == address) {
            return Some(slot.value);
        }
        let loads = self.loads.as_mut()?;
        loads.push(address);
        Some(Term::of(Symbol::Loaded(loads.len() as u32 - 1)))
    }

    fn store(&self, state: &mut State, address: Term, value: Option<Term>) {
        state.overwrite(address, 8);
        let is_argument = |term: Term| match term.symbol {
            Symbol::Initial(register) => register != Rsp && !Register::CALLEE_SAVED.contains(&register),
            _ => false,
        };
        let matters = |value: &Term| self.loads.is_some() || !is_argument(*value) && !is_argument(address);
        if let Some(value) = value.filter(matters)
            && state.slots.len() < MAX_SLOTS
        {
            state.slots.push(Slot { address, value });
        }
    }

    fn pop(&mut self, state: &mut State, register: Register, instruction: &Instruction) {
        let value = self.load(state, state.sp);
        state.overwrite(state.sp, 8);
        state.sp = state.sp.plus(8);
        state.set(register, value, instruction);
    }

    fn forget_outputs(&mut self, state: &mut State, instruction: &Instruction) {
        use OpAccess::{CondWrite, ReadCondWrite, ReadWrite, Write};
        let writes = |access| matches!(access, Write | CondWrite | ReadWrite | ReadCondWrite);
        let info = self.info.info(instruction);
        if instruction.op0_kind() == OpKind::Memory
            && writes(info.op0_access())
            && let Some(address) = address(state, instruction)
        {
            state.overwrite(address, instruction.memory_size().size());
        }
        let pushed = instruction.stack_pointer_increment();
        let sp = (pushed != 0).then(|| state.sp.plus(pushed.into()));
        for used in info.used_registers().iter().filter(|used| writes(used.access())) {
            if let Some(register) = general(used.register().full_register()) {
                state.set(register, sp.filter(|_| register == Rsp), instruction);
            }
        }
    }
}

/// The address of the memory operand.
fn address(state: &State, instruction: &Instruction) -> Option<Term> {
    let none = iced_x86::Register::None;
    if instruction.memory_index() != none || instruction.segment_prefix() != none {
        return None;
    }
    Some(state.get(general(instruction.memory_base())?)?.plus(instruction.memory_displacement64() as i64))
}

/// The operand, if it is a whole general register.
fn register_operand(instruction: &Instruction, operand: u32) -> Option<Register> {
    (instruction.op_kind(operand) == OpKind::Register).then(|| general(instruction.op_register(operand)))?
}

fn general(register: iced_x86::Register) -> Option<Register> {
    use Register::*;
    const ENCODED: [Register; 16] =
        [Rax, Rcx, Rdx, Rbx, Rsp, Rbp, Rsi, Rdi, R8, R9, R10, R11, R12, R13, R14, R15];
    ENCODED.get((register as usize).wrapping_sub(iced_x86::Register::RAX as usize)).copied()
}
