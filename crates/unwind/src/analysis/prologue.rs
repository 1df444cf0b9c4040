//! Follows every path from a function's start, and notes where the caller's registers are at each address.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic};

use super::machine::{Machine, Slot, State, Term};
use crate::code::Code;
use crate::instruction::flow;
use crate::registers::Register::{self, *};
use crate::rule::{Rule, Value};

/// Instructions to run before giving up. MKL's largest kernels need a third of this.
const BUDGET: usize = 600_000;

/// The rules of one function, each from its address to the next one's.
#[derive(Default)]
pub(crate) struct Table(Vec<(u64, Option<Rule>)>);

impl Table {
    /// Analyses the function at `bounds`. The table is empty if it does not behave like one.
    pub fn new(code: &dyn Code, bounds: Range<u64>) -> Self {
        let bytes = code.bytes(bounds.start);
        let length = usize::try_from(bounds.end.saturating_sub(bounds.start)).unwrap_or(usize::MAX);
        let mut flow = Flow {
            bytes: &bytes[..length.min(bytes.len())],
            start: bounds.start,
            machine: Machine::at_function_start(),
            blocks: BTreeMap::new(),
            targets: BTreeSet::new(),
            pending: BTreeSet::new(),
            after_calls: BTreeMap::new(),
            budget: BUDGET,
        };
        flow.solve().and_then(|()| flow.table()).unwrap_or_default()
    }

    /// The rule for the instruction that holds `address`, if a path from the start reaches it.
    pub fn rule(&self, address: u64) -> Option<&Rule> {
        self.0[..self.0.partition_point(|(start, _)| *start <= address)].last()?.1.as_ref()
    }

    fn note(&mut self, address: u64, rule: Option<Rule>) {
        while self.0.pop_if(|(last, _)| *last >= address).is_some() {}
        if self.0.last().is_none_or(|(_, last)| *last != rule) {
            self.0.push((address, rule));
        }
    }
}

/// A forward data-flow analysis over basic blocks.
struct Flow<'a> {
    bytes: &'a [u8],
    start: u64,
    machine: Machine,
    /// What holds at the start of each block on all paths seen so far.
    blocks: BTreeMap<u64, State>,
    /// Where blocks start.
    targets: BTreeSet<u64>,
    pending: BTreeSet<u64>,
    /// Edges from a call to a block that jumps reach too. They wait, since the call may never return.
    after_calls: BTreeMap<u64, State>,
    budget: usize,
}

impl<'a> Flow<'a> {
    fn instructions(&self, from: u64) -> impl Iterator<Item = Instruction> + use<'a> {
        let bytes = usize::try_from(from.wrapping_sub(self.start)).ok().and_then(|at| self.bytes.get(at..));
        Decoder::with_ip(64, bytes.unwrap_or_default(), from, DecoderOptions::NONE).into_iter()
    }

    /// Finds the starts of blocks. Only paths are followed, because assembly keeps tables among its code.
    fn find_targets(&mut self) -> Option<()> {
        let mut seen = vec![false; self.bytes.len()];
        let mut open = vec![self.start];
        while let Some(from) = open.pop() {
            self.targets.insert(from);
            for instruction in self.instructions(from) {
                if std::mem::replace(&mut seen[instruction.ip().wrapping_sub(self.start) as usize], true) {
                    break;
                }
                self.budget = self.budget.checked_sub(1)?;
                open.extend(self.jump_target(&instruction));
                if !continues(&instruction) {
                    break;
                }
            }
        }
        Some(())
    }

    fn jump_target(&self, instruction: &Instruction) -> Option<u64> {
        let target = instruction.near_branch_target();
        matches!(
            instruction.flow_control(),
            FlowControl::ConditionalBranch | FlowControl::UnconditionalBranch
        )
        .then_some(target)
        .filter(|target| target.wrapping_sub(self.start) < self.bytes.len() as u64)
    }

    fn solve(&mut self) -> Option<()> {
        self.find_targets()?;
        self.reach(self.start, &State::initial());
        loop {
            if let Some(start) = self.pending.pop_first() {
                self.run_block(start)?;
            } else if let Some((target, state)) = self.after_calls.pop_first() {
                if self.blocks.get(&target).is_none_or(|known| known.sp == state.sp) {
                    self.reach(target, &state);
                }
            } else {
                return Some(());
            }
        }
    }

    fn reach(&mut self, target: u64, state: &State) {
        let changed = match self.blocks.get_mut(&target) {
            Some(known) => known.meet(state, target),
            None => self.blocks.insert(target, state.clone()).is_none(),
        };
        if changed {
            self.pending.insert(target);
        }
    }

    /// The instructions from `start` to the next block or the end of the path.
    fn block(&self, start: u64) -> impl Iterator<Item = Instruction> + use<'a> {
        let next = self.targets.range(start..).nth(1).copied().unwrap_or(u64::MAX);
        let mut open = true;
        self.instructions(start).take_while(move |instruction| {
            instruction.ip() < next && std::mem::replace(&mut open, continues(instruction))
        })
    }

    fn run_block(&mut self, start: u64) -> Option<()> {
        let mut state = self.blocks.get(&start)?.clone();
        let (mut next, mut after_call) = (None, false);
        for instruction in self.block(start) {
            self.budget = self.budget.checked_sub(1)?;
            self.machine.execute(&mut state, &instruction);
            if let Some(target) = self.jump_target(&instruction) {
                self.reach(target, &state);
            }
            let mnemonic = instruction.mnemonic();
            after_call = mnemonic == Mnemonic::Call || after_call && mnemonic == Mnemonic::Nop;
            next = continues(&instruction).then_some(instruction.next_ip());
        }
        match next.filter(|next| self.targets.contains(next)) {
            Some(next) if after_call => drop(self.after_calls.insert(next, state)),
            Some(next) => self.reach(next, &state),
            None => {}
        }
        Some(())
    }

    fn table(&mut self) -> Option<Table> {
        let mut table = Table::default();
        for (start, mut state) in std::mem::take(&mut self.blocks) {
            let mut current = CallerStorage::of(&state);
            table.note(start, current.map(CallerStorage::rule));
            let mut end = start;
            for instruction in self.block(start) {
                // A return from any other depth shows that the symbol is a label inside a function.
                let depth = state.sp.above(Term::initial(Rsp));
                if instruction.flow_control() == FlowControl::Return && depth.is_some_and(|depth| depth != 0)
                {
                    return None;
                }
                self.machine.execute(&mut state, &instruction);
                end = instruction.next_ip();
                let stored = CallerStorage::of(&state);
                if stored != std::mem::replace(&mut current, stored) {
                    table.note(end, stored.map(CallerStorage::rule));
                }
            }
            table.note(end, None);
        }
        table.0.shrink_to_fit();
        Some(table)
    }
}

/// Whether the next instruction can run after this one.
fn continues(instruction: &Instruction) -> bool {
    use FlowControl::*;
    matches!(flow(instruction), Next | ConditionalBranch | Call | IndirectCall | XbeginXabortXend)
}

/// The registers to find things through, from the most to the least likely to be known in a caller.
const BASES: [Register; 16] = [Rsp, Rbp, Rbx, R12, R13, R14, R15, Rax, Rcx, Rdx, Rsi, Rdi, R8, R9, R10, R11];

/// Where a value can be found.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Storage {
    /// It is a register plus an offset.
    Register(Register, i64),
    /// It is the word at a register plus an offset, plus another.
    Memory(Register, i64, i64),
    /// It is the word at this offset from the CFA.
    Frame(i64),
}

/// A [`Rule`] that is cheap to make and compare for each instruction.
#[derive(Clone, Copy, PartialEq, Eq)]
struct CallerStorage {
    cfa: Storage,
    saved: [Option<Storage>; 6],
}

impl CallerStorage {
    fn of(state: &State) -> Option<Self> {
        let cfa = Term::initial(Rsp).plus(8);
        if state.sp.above(cfa).is_some_and(|above| above >= 0) {
            return None;
        }
        let saved = Register::CALLEE_SAVED.map(|register| {
            let wanted = Term::initial(register);
            if state.get(register) == Some(wanted) {
                return Some(Storage::Register(register, 0));
            }
            let in_frame = state
                .slots
                .iter()
                .filter(|slot| slot.value == wanted)
                .find_map(|slot| slot.address.above(cfa));
            in_frame.map(Storage::Frame).or_else(|| find(state, wanted))
        });
        Some(Self { cfa: find(state, cfa)?, saved })
    }

    fn rule(self) -> Rule {
        let value = |storage| match storage {
            Storage::Register(register, offset) => Value::Register(register, offset),
            Storage::Memory(base, at, offset) => Value::Load(Box::new(Value::Register(base, at)), offset),
            Storage::Frame(offset) => Value::Cfa(offset).load(),
        };
        let moved = Register::CALLEE_SAVED
            .into_iter()
            .zip(self.saved)
            .filter(|&(register, storage)| storage != Some(Storage::Register(register, 0)))
            .map(|(register, storage)| (register, storage.map_or(Value::Unknown, value)));
        Rule::after_call(value(self.cfa), moved.collect())
    }
}

fn find(state: &State, wanted: Term) -> Option<Storage> {
    BASES.into_iter().find_map(|base| {
        let held = state.get(base)?;
        wanted.above(held).map(|offset| Storage::Register(base, offset)).or_else(|| {
            let through = |slot: &Slot| {
                Some(Storage::Memory(
                    base,
                    slot.address.above(held).filter(|&at| base != Rsp || at >= 0)?,
                    wanted.above(slot.value)?,
                ))
            };
            state.slots.iter().find_map(through)
        })
    })
}
