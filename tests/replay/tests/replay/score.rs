//! Compares walks with a capture's shadow stacks.

use std::fmt;

use feedscope_profile::Method;
use feedscope_replay::{Capture, Process, Sample};
use feedscope_unwind::{End, Frame, Registers, Unwinder};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    /// Every true caller was found.
    Right,
    /// The walk ended early or left callers out, but made none up.
    Incomplete,
    /// It has a frame that is no true caller.
    Invented,
}

pub struct Outcome {
    pub function: String,
    pub library: String,
    pub verdict: Verdict,
    pub end: End,
    /// How the leaf's caller was found.
    pub method: Option<Method>,
    pub guessed: bool,
    description: String,
}

pub struct Score(pub Vec<Outcome>);

impl Score {
    pub fn of(capture: &Capture, process: &Process) -> Self {
        Self::with_registers(capture, process, Sample::registers)
    }

    pub fn with_registers(capture: &Capture, process: &Process, registers: fn(&Sample) -> Registers) -> Self {
        let (mut unwinder, mut frames) = (Unwinder::default(), Vec::new());
        // The code that turns stepping on moves the stack pointer behind the compiler's back.
        let samples =
            capture.samples().filter(|sample| process.library(sample.registers().ip()) != "capture.so");
        let outcomes = samples.map(|sample| {
            let end = unwinder.walk(process, &registers(&sample), &sample.stack, &mut frames);
            let verdict = judge(&frames, &sample);
            let leaf = frames[0].address;
            let wrong = verdict != Verdict::Right || end != End::Root;
            Outcome {
                function: process.function(leaf),
                library: process.library(leaf).to_owned(),
                verdict,
                end,
                method: frames.get(1).map(|caller| caller.method),
                guessed: frames.iter().any(|frame| frame.method.is_guess()),
                description: if wrong { describe(process, &frames, &sample.truth) } else { String::new() },
            }
        });
        Self(outcomes.collect())
    }

    pub fn count(&self, wanted: impl Fn(&Outcome) -> bool) -> usize {
        self.0.iter().filter(|outcome| wanted(outcome)).count()
    }

    /// Fails unless at most `share` of the samples are `bad`.
    #[track_caller]
    pub fn assert_at_most(&self, share: f64, bad: impl Fn(&Outcome) -> bool) {
        assert!(!self.0.is_empty(), "nothing was captured");
        let found: Vec<_> = self.0.iter().filter(|outcome| bad(outcome)).collect();
        let examples: String =
            found.iter().step_by(found.len() / 12 + 1).map(|outcome| format!("\n{outcome}")).collect();
        assert!(
            found.len() as f64 <= share * self.0.len() as f64,
            "{} of {}:{examples}",
            found.len(),
            self.0.len()
        );
    }

    /// Fails unless every walk has all its true callers and goes on to a root.
    #[track_caller]
    pub fn assert_perfect(&self) {
        self.assert_at_most(0.0, |outcome| !outcome.is_perfect());
    }

    /// How the callers of the samples in `function` were found. There must be some.
    #[track_caller]
    pub fn methods(&self, function: &str) -> Vec<Method> {
        let inside = self.0.iter().filter(|outcome| outcome.function == function);
        let methods: Vec<_> = inside.filter_map(|outcome| outcome.method).collect();
        assert!(!methods.is_empty(), "no sample in {function}");
        methods
    }
}

impl Outcome {
    pub fn is_perfect(&self) -> bool {
        self.verdict == Verdict::Right && self.end == End::Root
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:?}, {:?}, in {}: {}", self.verdict, self.end, self.function, self.description)
    }
}

/// The truth covers the inner frames only: the calls made since stepping began.
fn judge(frames: &[Frame], sample: &Sample) -> Verdict {
    let found = |frame: &Frame| frame.address.wrapping_add(1);
    if frames[1..].iter().map(found).take(sample.truth.len()).eq(sample.truth.iter().copied()) {
        return Verdict::Right;
    }
    let mut left = sample.truth.iter();
    let mut inner = frames[1..].iter().filter(|frame| frame.sp <= sample.truth_top);
    if inner.all(|frame| left.any(|&caller| caller == found(frame))) {
        Verdict::Incomplete
    } else {
        Verdict::Invented
    }
}

/// Where a walk first leaves the truth, or else where it ends.
fn describe(process: &Process, frames: &[Frame], truth: &[u64]) -> String {
    let place = |address: u64| {
        let bias = process.binary(address).map_or(0, |(_, bias)| bias);
        format!("{}+{:#x}", process.library(address), address - bias)
    };
    let agreed =
        frames[1..].iter().zip(truth).take_while(|&(frame, &caller)| frame.address + 1 == caller).count();
    match truth.get(agreed) {
        Some(&caller) => {
            let found =
                frames[agreed + 1..].iter().take(6).map(|frame| (place(frame.address + 1), frame.method));
            let found: Vec<_> = found.collect();
            format!(
                "frame {agreed} at {} returns to {}, not {found:?}",
                place(frames[agreed].address),
                place(caller)
            )
        }
        None => format!("ends at {}", place(frames[frames.len() - 1].address)),
    }
}
