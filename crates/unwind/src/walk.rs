//! The walk from a sample's registers to the root of its stack.

use feedscope_profile::Method;

use crate::frame::{Cursor, End, Frame};
use crate::guess;
use crate::module::{AddressSpace, Region};
use crate::registers::Registers;
use crate::sites::{CodePoint, Site, Sites};
use crate::stack::Stack;

/// More frames than this are a loop, or a recursion that no graph could show.
const MAX_FRAMES: usize = 4096;

/// The steps that one sample may take, over all its attempts.
const BUDGET: usize = 4 * MAX_FRAMES;

/// How many times one stack may need a second opinion or a guess.
const MAX_REPAIRS: usize = 64;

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
        self.sites.trim();
        frames.clear();
        let stack = Stack { start: registers.sp(), bytes: stack };
        let leaf = Cursor { registers: *registers, in_call: false, method: Method::Exact };
        let end =
            Walk { sites: &mut self.sites, space, stack, frames, budget: BUDGET }.run(&leaf, MAX_REPAIRS);
        if frames.is_empty() {
            frames.push(leaf.frame());
        }
        let mut cfa = frames[frames.len() - 1].sp;
        for frame in frames.iter_mut().rev() {
            frame.cfa = std::mem::replace(&mut cfa, frame.sp);
        }
        end
    }
}

/// Where `cursor` is in the code of `region`, if we have that code.
fn code_point<'a>(cursor: &Cursor, region: &Region<'a>) -> Option<CodePoint<'a>> {
    let address = cursor.address().wrapping_sub(region.bias);
    Some(CodePoint { module: region.module?, address, in_call: cursor.in_call })
}

/// One sample's walk.
struct Walk<'a, S> {
    sites: &'a mut Sites,
    space: &'a S,
    stack: Stack<'a>,
    frames: &'a mut Vec<Frame>,
    budget: usize,
}

impl<S: AddressSpace> Walk<'_, S> {
    /// Appends the frames from `start` outward. Where the rules fail, it tries other ways, and keeps
    /// what one of them finds only if that goes on to a root.
    fn run(&mut self, start: &Cursor, repairs: usize) -> End {
        let first = self.frames.len();
        let end = self.follow(&mut start.clone(), MAX_FRAMES);
        if matches!(end, End::Root | End::TooDeep) || self.frames.len() == first || repairs == 0 {
            return end;
        }
        // Failure is rare, so the registers of the last frame are found again rather than kept at each step.
        let last = self.frames.len() - 1;
        let sure = self.frames.split_off(first);
        let mut stuck = *start;
        self.follow(&mut stuck, last);
        // Assembly with wrong CFI is nearly always the leaf, and the damage may show only frames later.
        let suspects = [(last, &stuck), (first, start)];
        for (index, cursor) in suspects.into_iter().take(if first == 0 && last > 0 { 2 } else { 1 }) {
            self.restore(first, &sure[..=index - first]);
            if self.ask_again(cursor, repairs - 1) {
                return End::Root;
            }
        }
        self.restore(first, &sure);
        if end != End::OutOfStack && self.guess(&stuck, repairs - 1) { End::Root } else { end }
    }

    fn restore(&mut self, first: usize, frames: &[Frame]) {
        self.frames.truncate(first);
        self.frames.extend_from_slice(frames);
    }

    /// Follows each frame's best rule until it fails or there are `limit` frames.
    fn follow(&mut self, cursor: &mut Cursor, limit: usize) -> End {
        let mut region = Region { range: 0..0, module: None, bias: 0 };
        while self.frames.len() < limit {
            if !region.range.contains(&cursor.address()) {
                let Some(found) = self.space.region(cursor.address()) else { return End::NoMapping };
                region = found;
            }
            let Some(point) = code_point(cursor, &region) else {
                self.frames.push(cursor.frame());
                return End::NoCode;
            };
            let site = self.sites.best(point);
            if !site.credible {
                return End::BadFrame;
            }
            self.frames.push(cursor.frame());
            if let Err(end) = self.step(&site, cursor) {
                return end;
            }
        }
        End::TooDeep
    }

    #[inline]
    fn step(&mut self, site: &Site, cursor: &mut Cursor) -> Result<(), End> {
        self.budget = self.budget.saturating_sub(1);
        cursor.in_call = self.sites.apply(site, &mut cursor.registers, self.stack)?;
        cursor.method = site.method;
        Ok(())
    }

    /// Tries analysis on the last frame, whatever its CFI says.
    fn ask_again(&mut self, callee: &Cursor, repairs: usize) -> bool {
        let Some(point) = self.space.region(callee.address()).and_then(|region| code_point(callee, &region))
        else {
            return false;
        };
        let best = self.sites.best(point);
        let mut tried = vec![];
        for (index, site) in [best].into_iter().chain(self.sites.second_opinions(point)).enumerate() {
            let mut caller = *callee;
            if self.step(&site, &mut caller).is_err() || tried.contains(&caller.registers) {
                continue;
            }
            tried.push(caller.registers);
            if index > 0 && self.attempt(&caller, repairs) {
                return true;
            }
        }
        false
    }

    fn guess(&mut self, callee: &Cursor, repairs: usize) -> bool {
        let callee_index = self.frames.len() - 1;
        if self.budget == 0 {
            return false;
        }
        self.budget = self.budget.saturating_sub(guess::COST);
        let guessed = self.frames.iter().any(|frame| frame.method.is_guess());
        for caller in guess::candidates(self.space, callee, guessed, self.stack) {
            if self.attempt(&caller, repairs) && guess::holds(self.space, &self.frames[callee_index + 1..]) {
                return true;
            }
            self.frames.truncate(callee_index + 1);
        }
        false
    }

    /// Appends the frames from `caller` outward if they reach a root.
    fn attempt(&mut self, caller: &Cursor, repairs: usize) -> bool {
        let before = self.frames.len();
        let reached = self.budget > 0 && self.run(caller, repairs) == End::Root;
        if !reached {
            self.frames.truncate(before);
        }
        reached
    }
}
