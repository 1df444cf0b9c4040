//! How to get from a frame's registers to its caller's, whether CFI or analysis said so.

use bytes::Bytes;
use gimli::{EndianSlice, EvaluationResult, LittleEndian};

use crate::frame::End;
use crate::registers::{Register, Registers};
use crate::stack::Stack;

/// A way to compute a word from a frame's registers and the stack.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Value {
    /// It is lost.
    Unknown,
    /// A register plus an offset.
    Register(Register, i64),
    /// The CFA plus an offset.
    Cfa(i64),
    /// The word at an address, plus an offset.
    Load(Box<Value>, i64),
    /// The result of a DWARF expression.
    Expression(Bytes),
}

impl Value {
    /// The word at this address.
    pub fn load(self) -> Self {
        Self::Load(Box::new(self), 0)
    }

    fn evaluate(&self, registers: &Registers, cfa: Option<u64>, stack: Stack) -> Result<u64, End> {
        match self {
            Self::Unknown => Err(End::UnknownRegister),
            Self::Register(register, offset) => {
                Ok(registers.get(*register).ok_or(End::UnknownRegister)?.wrapping_add_signed(*offset))
            }
            Self::Cfa(offset) => Ok(cfa.ok_or(End::BadCfi)?.wrapping_add_signed(*offset)),
            Self::Load(address, offset) => {
                let address = address.evaluate(registers, cfa, stack)?;
                Ok(stack.word(address).ok_or(End::OutOfStack)?.wrapping_add_signed(*offset))
            }
            Self::Expression(bytes) => evaluate_dwarf(bytes, registers, cfa, stack),
        }
    }
}

/// Any rule at all.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Rule {
    /// The canonical frame address: the caller's stack pointer.
    pub cfa: Value,
    pub return_address: Value,
    /// The caller's registers. Callee-saved ones that are not listed keep their value.
    pub registers: Vec<(Register, Value)>,
    /// The kernel made this frame for a signal, so the caller was interrupted and made no call.
    pub signal: bool,
}

impl Rule {
    /// The rule of a frame whose return address lies where `call` put it.
    pub fn after_call(cfa: Value, registers: Vec<(Register, Value)>) -> Self {
        Self { cfa, return_address: Value::Cfa(-8).load(), registers, signal: false }
    }

    /// Turns `registers` into the caller's. On failure they stay as they were.
    pub fn apply(&self, registers: &mut Registers, stack: Stack) -> Result<(), End> {
        let callee = *registers;
        let cfa = self.cfa.evaluate(&callee, None, stack)?;
        // A handler may run on another stack, above or below the interrupted one.
        if cfa < callee.sp() && !self.signal {
            return Err(End::BadFrame);
        }
        let ip = self.return_address.evaluate(&callee, Some(cfa), stack)?;
        // The stack pointer may stand still only where the return address is in a register, as in vfork.
        if cfa == callee.sp() && ip == callee.ip {
            return Err(End::BadFrame);
        }
        registers.return_to(ip, cfa);
        for (register, value) in &self.registers {
            let popped =
                |slot: &Value| slot.evaluate(&callee, Some(cfa), stack).is_ok_and(|slot| slot < callee.sp());
            match (value.evaluate(&callee, Some(cfa), stack), value) {
                (Ok(value), _) => registers.set(*register, value),
                (Err(_), Value::Load(slot, _)) if popped(slot) => {}
                (Err(_), _) => registers.forget(*register),
            }
        }
        Ok(())
    }

    /// The same rule in a few bytes, if it has the usual shape.
    pub fn compact(&self) -> Option<Compact> {
        let Value::Register(base, offset) = self.cfa else { return None };
        let slot_of = |value: &Value| match value {
            Value::Load(slot, 0) => match **slot {
                Value::Cfa(offset) if offset % 8 == 0 => u8::try_from(offset / -8).ok().filter(|&n| n > 0),
                _ => None,
            },
            _ => None,
        };
        if self.signal || slot_of(&self.return_address) != Some(1) {
            return None;
        }
        let mut slots = [0; 6];
        for (register, value) in &self.registers {
            slots[Register::CALLEE_SAVED.iter().position(|saved| saved == register)?] = slot_of(value)?;
        }
        Some(Compact { base, offset: offset.try_into().ok()?, slots })
    }
}

/// The usual rule: the CFA is a register plus an offset, and all that was saved lies just below it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Compact {
    base: Register,
    offset: i32,
    /// For each callee-saved register, how many words below the CFA it lies, or zero if it is untouched.
    slots: [u8; 6],
}

impl Compact {
    /// As [`Rule::apply`].
    #[inline]
    pub fn apply(&self, registers: &mut Registers, stack: Stack) -> Result<(), End> {
        let base = registers.get(self.base).ok_or(End::UnknownRegister)?;
        let cfa = base.wrapping_add_signed(self.offset.into());
        if cfa <= registers.sp() {
            return Err(End::BadFrame);
        }
        let ip = stack.word(cfa.wrapping_sub(8)).ok_or(End::OutOfStack)?;
        for (register, slot) in Register::CALLEE_SAVED.into_iter().zip(self.slots) {
            // In an epilogue the CFI still names slots that were popped and now lie below the copy.
            // Their registers already hold the caller's values.
            if slot != 0
                && let Some(value) = stack.word(cfa.wrapping_sub(8 * u64::from(slot)))
            {
                registers.set(register, value);
            }
        }
        registers.return_to(ip, cfa);
        Ok(())
    }
}

/// Room for an evaluation that allocates nothing.
struct Inline;

impl<R: gimli::Reader> gimli::EvaluationStorage<R> for Inline {
    type Stack = [gimli::Value; 16];
    type ExpressionStack = [(R, R); 0];
    type Result = [gimli::Piece<R>; 1];
}

/// Evaluates a DWARF expression. That of a register starts with the CFA on its stack.
fn evaluate_dwarf(bytes: &[u8], registers: &Registers, cfa: Option<u64>, stack: Stack) -> Result<u64, End> {
    const MAX_OPERATIONS: u32 = 100;
    let encoding = gimli::Encoding { address_size: 8, format: gimli::Format::Dwarf32, version: 4 };
    let mut evaluation =
        gimli::Evaluation::<_, Inline>::new_in(EndianSlice::new(bytes, LittleEndian), encoding);
    evaluation.set_max_iterations(MAX_OPERATIONS);
    if let Some(cfa) = cfa {
        evaluation.set_initial_value(cfa);
    }
    let mut state = evaluation.evaluate();
    loop {
        state = match state.map_err(|_| End::BadCfi)? {
            EvaluationResult::Complete => break,
            EvaluationResult::RequiresMemory { address, size: size @ 1..=8, .. } => {
                let word = stack.word(address).ok_or(End::OutOfStack)?;
                evaluation.resume_with_memory(gimli::Value::Generic(word & u64::MAX >> (64 - 8 * size)))
            }
            EvaluationResult::RequiresRegister { register, .. } => {
                // A PLT's expression asks how far into its stub the instruction pointer is.
                let value = match Register::from_dwarf(register) {
                    Some(register) => registers.get(register),
                    None => (register == gimli::X86_64::RA).then_some(registers.ip),
                };
                evaluation.resume_with_register(gimli::Value::Generic(value.ok_or(End::UnknownRegister)?))
            }
            _ => return Err(End::BadCfi),
        };
    }
    match evaluation.as_result() {
        [gimli::Piece { location: gimli::Location::Address { address }, .. }] => Ok(*address),
        _ => Err(End::BadCfi),
    }
}
