//! The cache of what is known about each code address that a walk has met.

use rustc_hash::FxHashMap;

use crate::cfi::{Context, Row};
use crate::module::Module;
use crate::registers::Registers;
use crate::rule::{Compact, Rule};
use crate::stack::Stack;
use crate::walk::End;

/// The way from an address to its caller.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Step {
    Compact(Compact),
    General(u32),
    End(End),
}

#[derive(Default)]
pub(crate) struct Sites {
    steps: FxHashMap<(u32, u64), Step>,
    general: Vec<Rule>,
    context: Box<Context>,
}

impl Sites {
    pub fn step(&mut self, module: &Module, address: u64) -> Step {
        *self.steps.entry((module.id, address)).or_insert_with(|| {
            match module.cfi.row(address, &mut self.context) {
                Row::Missing if address.wrapping_sub(module.entry) < 64 => Step::End(End::Root),
                Row::Missing => Step::End(End::NoCfi),
                Row::Corrupt => Step::End(End::BadCfi),
                Row::Root => Step::End(End::Root),
                Row::Rule(rule) | Row::Unchanging(rule) => {
                    rule.compact().map(Step::Compact).unwrap_or_else(|| {
                        self.general.push(rule);
                        Step::General(self.general.len() as u32 - 1)
                    })
                }
            }
        })
    }

    /// Turns `registers` into the caller's, and tells whether a signal interrupted that caller.
    pub fn apply(&self, step: Step, registers: &mut Registers, stack: Stack) -> Result<bool, End> {
        match step {
            Step::Compact(rule) => rule.apply(registers, stack).map(|()| false),
            Step::General(index) => {
                let rule = &self.general[index as usize];
                rule.apply(registers, stack).map(|()| rule.signal)
            }
            Step::End(end) => Err(end),
        }
    }
}
