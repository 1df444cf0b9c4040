//! The cache of what is known about each code address that a walk has met.

use std::ops::Range;

use feedscope_profile::Method;
use rustc_hash::FxHashMap;

use crate::analysis::{epilogue, prologue};
use crate::calls::{call_before, is_entry_stub};
use crate::cfi::{Context, Row};
use crate::frame::End;
use crate::module::Module;
use crate::registers::Registers;
use crate::rule::{Compact, Rule};
use crate::stack::Stack;

/// With this many sites the cache takes about 10 MB, and starts again. A PyTorch job meets some 30,000.
const MAX_SITES: usize = 200_000;

/// A code address in a module, and how a frame came to be there.
#[derive(Clone, Copy)]
pub(crate) struct CodePoint<'a> {
    pub module: &'a Module,
    /// The file address to look up.
    pub address: u64,
    /// Whether that is a return address minus one.
    pub in_call: bool,
}

/// The way from an address to its caller.
#[derive(Debug, Clone, Copy)]
enum Step {
    Compact(Compact),
    General(u32),
    End(End),
}

/// All that a walk needs to know of one point in the code.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Site {
    step: Step,
    /// How the step finds the caller.
    pub method: Method,
    /// False for a supposed return address that follows no call.
    pub credible: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Source {
    Best,
    Prologue,
    Epilogue,
}

#[derive(Default)]
pub(crate) struct Sites {
    /// By address, and by module, source and `in_call` in one word.
    sites: FxHashMap<(u64, u64), Site>,
    general: Vec<Rule>,
    /// By module and start address.
    functions: FxHashMap<(u32, u64), prologue::Table>,
    context: Box<Context>,
}

impl Sites {
    /// Keeps the cache bounded. No [`Site`] may be held across this.
    pub fn trim(&mut self) {
        if self.sites.len() > MAX_SITES {
            *self = Self::default();
        }
    }

    /// The step by CFI, or by analysis where there is no CFI to trust.
    #[inline]
    pub fn best(&mut self, point: CodePoint) -> Site {
        self.site(point, Source::Best)
    }

    /// The steps by analysis alone, for when the best one led nowhere.
    pub fn second_opinions(&mut self, point: CodePoint) -> [Site; 2] {
        [self.site(point, Source::Prologue), self.site(point, Source::Epilogue)]
    }

    /// Turns `registers` into the caller's, and tells whether that caller made a call.
    #[inline]
    pub fn apply(&self, site: &Site, registers: &mut Registers, stack: Stack) -> Result<bool, End> {
        match &site.step {
            Step::Compact(rule) => rule.apply(registers, stack).map(|()| true),
            Step::General(index) => {
                let rule = &self.general[*index as usize];
                rule.apply(registers, stack).map(|()| !rule.signal)
            }
            Step::End(end) => Err(*end),
        }
    }

    #[inline]
    fn site(&mut self, point: CodePoint, source: Source) -> Site {
        let key = (
            point.address,
            u64::from(point.module.id) << 3 | (source as u64) << 1 | u64::from(point.in_call),
        );
        if let Some(site) = self.sites.get(&key) {
            return *site;
        }
        let site = self.study(point, source);
        self.sites.insert(key, site);
        site
    }

    #[cold]
    fn study(&mut self, point: CodePoint, source: Source) -> Site {
        let analysed = |rule: Option<Rule>| (rule.ok_or(End::NoCfi), Method::Prologue);
        let (rule, method) = match source {
            Source::Best => self.best_rule(point),
            Source::Prologue => analysed(self.by_prologue(point, point.module.bounds(point.address))),
            Source::Epilogue => analysed(by_epilogue(point)),
        };
        let code = &*point.module.code;
        // The kernel, not a call, leaves the address of the signal trampoline on the stack.
        let credible = !point.in_call
            || rule.as_ref().is_ok_and(|rule| rule.signal)
            || code.bytes(point.address).is_empty()
            || call_before(code, point.address.wrapping_add(1)).is_some();
        let step = rule.map_or_else(Step::End, |rule| {
            rule.compact().map(Step::Compact).unwrap_or_else(|| {
                self.general.push(rule);
                Step::General(self.general.len() as u32 - 1)
            })
        });
        Site { step, method, credible }
    }

    fn best_rule(&mut self, point: CodePoint) -> (Result<Rule, End>, Method) {
        let CodePoint { module, address, .. } = point;
        let (claimed, bounds) = match module.cfi.row(address, &mut self.context) {
            Row::Rule(rule) => return (Ok(rule), Method::Exact),
            Row::Root => return (Err(End::Root), Method::Exact),
            Row::Missing if is_entry_stub(module, address) => return (Err(End::Root), Method::Exact),
            Row::Unchanging(rule) if rule.signal => return (Ok(rule), Method::Exact),
            Row::Unchanging(rule) => (Ok(rule), module.fde_bounds(address)),
            Row::Missing => (Err(End::NoCfi), module.code.function(address)),
            Row::Corrupt => (Err(End::BadCfi), module.code.function(address)),
        };
        match self.by_prologue(point, bounds).or_else(|| by_epilogue(point)) {
            Some(found) if claimed.as_ref() != Ok(&found) => (Ok(found), Method::Prologue),
            _ => (claimed, Method::Exact),
        }
    }

    fn by_prologue(&mut self, point: CodePoint, bounds: Option<Range<u64>>) -> Option<Rule> {
        let bounds = bounds?;
        let table = self.functions.entry((point.module.id, bounds.start));
        table
            .or_insert_with(|| prologue::Table::new(&*point.module.code, bounds))
            .rule(point.address)
            .cloned()
    }
}

fn by_epilogue(point: CodePoint) -> Option<Rule> {
    epilogue::rule(&*point.module.code, point.address.wrapping_add(point.in_call.into()), point.in_call)
}
