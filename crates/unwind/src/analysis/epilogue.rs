//! Follows one path from an address to a return, and notes where that path takes the caller's registers from.

use std::collections::VecDeque;

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic};
use rustc_hash::FxHashSet;

use super::machine::{Machine, State, Symbol, Term};
use crate::code::Code;
use crate::instruction::flow;
use crate::registers::Register;
use crate::rule::{Rule, Value};

/// Instructions to run before giving up.
const BUDGET: usize = 50_000;

/// No epilogue goes through more pointers than this to find a register.
const MAX_LOADS: usize = 3;

struct Path {
    address: u64,
    state: State,
    /// The stack pointer at the last call.
    call: Option<Term>,
    /// Whether nothing has run since that call.
    after_call: bool,
}

impl Path {
    /// The stack is aligned at every call. If it is not, the path has run on into the next function.
    fn is_aligned(&self, sp: Term) -> bool {
        self.call.and_then(|call| sp.above(call)).is_none_or(|distance| distance % 16 == 0)
    }
}

/// The rule for a thread that goes on at `address`, where `after_call` says that a call returns to.
pub(crate) fn rule(code: &dyn Code, address: u64, after_call: bool) -> Option<Rule> {
    let state = State::initial();
    let first = Path { address, call: after_call.then_some(state.sp), after_call, state };
    let mut search = Search {
        code,
        machine: Machine::inside_function(),
        open: VecDeque::from([first]),
        seen: FxHashSet::default(),
        budget: BUDGET,
    };
    while let Some(path) = search.open.pop_front().filter(|_| search.budget > 0) {
        if let Some(rule) = search.follow(path) {
            return Some(rule);
        }
    }
    None
}

/// A depth-first search that tries paths through a call last, since the call may never return.
struct Search<'a> {
    code: &'a dyn Code,
    machine: Machine,
    open: VecDeque<Path>,
    /// The branches and calls already taken.
    seen: FxHashSet<u64>,
    budget: usize,
}

impl Search<'_> {
    /// Runs a path to its next branch.
    fn follow(&mut self, mut path: Path) -> Option<Rule> {
        let mut pushed_link_map = false;
        for instruction in
            Decoder::with_ip(64, self.code.bytes(path.address), path.address, DecoderOptions::NONE)
        {
            self.budget = self.budget.checked_sub(1)?;
            if std::mem::take(&mut path.after_call) && self.never_returns(&instruction) {
                return None;
            }
            self.machine.execute(&mut path.state, &instruction);
            match flow(&instruction) {
                FlowControl::Next | FlowControl::XbeginXabortXend => {}

                FlowControl::Return => return self.conclude(&path),
                // A jump through the GOT is a tail call. The PLT's first entry leaves two words for the resolver.
                FlowControl::IndirectBranch if instruction.is_ip_rel_memory_operand() => {
                    path.state.sp = path.state.sp.plus(if pushed_link_map { 16 } else { 0 });
                    return self.conclude(&path);
                }
                _ => {
                    self.branch(path, &instruction);
                    return None;
                }
            }
            pushed_link_map =
                instruction.mnemonic() == Mnemonic::Push && instruction.is_ip_rel_memory_operand();
        }
        None
    }

    /// Whether the call before `next` is the last of its function.
    fn never_returns(&self, next: &Instruction) -> bool {
        match self.code.function(next.ip().wrapping_sub(1)) {
            Some(function) => !function.contains(&next.ip()),
            None => matches!(next.mnemonic(), Mnemonic::Nop | Mnemonic::Endbr64),
        }
    }

    fn branch(&mut self, path: Path, instruction: &Instruction) {
        if !self.seen.insert(instruction.ip()) {
            return;
        }
        let (next, target) = (instruction.next_ip(), instruction.near_branch_target());
        match instruction.flow_control() {
            FlowControl::UnconditionalBranch => self.open.push_front(Path { address: target, ..path }),
            FlowControl::ConditionalBranch => {
                // The higher address first: it leaves loops and skips their bodies.
                self.open.push_front(Path { address: next.min(target), state: path.state.clone(), ..path });
                self.open.push_front(Path { address: next.max(target), ..path });
            }
            FlowControl::Call | FlowControl::IndirectCall if path.is_aligned(path.state.sp) => {
                self.open.push_back(Path {
                    address: next,
                    call: Some(path.state.sp),
                    after_call: true,
                    ..path
                });
            }
            _ => {}
        }
    }

    fn conclude(&self, path: &Path) -> Option<Rule> {
        let cfa = path.state.sp.plus(8);
        if !path.is_aligned(cfa) {
            return None;
        }
        let cfa_value = self.value(cfa, None, MAX_LOADS)?;
        if matches!(cfa_value, Value::Register(Register::Rsp, ..8)) {
            return None;
        }
        let moved = Register::CALLEE_SAVED.into_iter().filter_map(|register| {
            let term = path.state.get(register);
            let value = term.and_then(|term| self.value(term, Some(cfa), MAX_LOADS));
            (term != Some(Term::initial(register))).then(|| (register, value.unwrap_or(Value::Unknown)))
        });
        Some(Rule::after_call(cfa_value, moved.collect()))
    }

    /// A term as a way to compute it where the search began.
    fn value(&self, term: Term, cfa: Option<Term>, loads: usize) -> Option<Value> {
        if let Some(offset) = cfa.and_then(|cfa| term.above(cfa)) {
            return Some(Value::Cfa(offset));
        }
        match term.symbol {
            Symbol::Initial(register) => Some(Value::Register(register, term.offset)),
            Symbol::Loaded(index) => {
                let address = self.value(self.machine.loaded_from(index)?, cfa, loads.checked_sub(1)?)?;
                Some(Value::Load(Box::new(address), term.offset))
            }
            Symbol::Moved(_) | Symbol::Joined(_) => None,
        }
    }
}
