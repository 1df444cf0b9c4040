//! Corrupt CFI, code and stacks end a walk with a reason: no panic, no loop.

use feedscope_replay::{Binary, Knowledge, Process, Sample, Workshop};
use feedscope_unwind::{AddressSpace, End, Frame, Module, Region, Registers, Section, Unwinder};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed, TestRunner};

/// A process in which one file's module has been swapped.
struct Swapped<'a> {
    process: &'a Process,
    bias: u64,
    module: Module,
}

impl AddressSpace for Swapped<'_> {
    fn region(&self, address: u64) -> Option<Region<'_>> {
        let region = self.process.region(address)?;
        Some(if region.bias == self.bias { Region { module: Some(&self.module), ..region } } else { region })
    }
}

struct Subject {
    _files: Workshop,
    process: Process,
    /// Those in the program's own code, but for the ones under its large array.
    samples: Vec<Sample>,
}

impl Subject {
    fn new() -> Self {
        let workshop = Workshop::default();
        workshop.build(&["-O2", "compiled.c"]);
        workshop.run(&["./program"]);
        let capture = workshop.capture();
        let process = Process::new(&capture, Knowledge::All);
        let own = |sample: &Sample| {
            process.library(sample.registers().ip()) == "program" && sample.stack.len() < 50_000
        };
        Self { samples: capture.samples().filter(own).collect(), process, _files: workshop }
    }

    fn program(&self) -> (&Binary, u64) {
        self.process.binary(self.samples[0].registers().ip()).unwrap()
    }

    fn sample_in(&self, function: &str) -> &Sample {
        self.samples.iter().find(|sample| self.process.function(sample.registers().ip()) == function).unwrap()
    }
}

fn runner() -> TestRunner {
    TestRunner::new(Config {
        cases: 300,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })
}

fn walk(space: &impl AddressSpace, registers: &Registers, stack: &[u8]) -> (Vec<Frame>, End) {
    let mut frames = Vec::new();
    let end = Unwinder::default().walk(space, registers, stack, &mut frames);
    assert_eq!(frames[0].address, registers.ip());
    assert!(frames.len() <= 4096 && frames[1..].iter().all(|frame| space.region(frame.address).is_some()));
    (frames, end)
}

fn damaged(bytes: &[u8], damage: &[(Index, u8)]) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for (at, byte) in damage {
        *at.get_mut(&mut bytes) = *byte;
    }
    bytes
}

#[test]
fn damaged_cfi_and_code_never_panic_or_loop() {
    let subject = Subject::new();
    let (program, bias) = subject.program();
    let text = program.elf.section(".text").unwrap();
    let damage = || vec(any::<(Index, u8)>(), 0..24);
    let result =
        runner().run(&(damage(), damage(), damage(), any::<Index>()), |(frames, header, code, cut)| {
            let mut sections = program.sections();
            for (section, damage) in [(&mut sections.eh_frame, frames), (&mut sections.eh_frame_hdr, header)]
            {
                let section = section.as_mut().unwrap();
                section.bytes = damaged(&section.bytes, &damage[..damage.len() / 4]).into();
                section.bytes.truncate(cut.index(8 * section.bytes.len()));
            }
            let code = Section { address: text.address, bytes: damaged(&text.data, &code).into() };
            let space = Swapped { process: &subject.process, bias, module: Module::new(sections, code) };
            for sample in subject.samples.iter().skip(cut.index(16)).step_by(16) {
                walk(&space, &sample.registers(), &sample.stack);
                space.module.likely_bounds(sample.registers().ip() - bias);
            }
            Ok(())
        });
    result.unwrap();
}

#[test]
fn stacks_of_shuffled_words_never_panic_or_loop() {
    let subject = Subject::new();
    let moves = vec(any::<(Index, Index)>(), 1..200);
    let result = runner().run(&(any::<Index>(), moves), |(which, moves)| {
        let sample = which.get(&subject.samples);
        let mut words = sample.stack.as_chunks::<8>().0.to_vec();
        let near = words.len().min(128);
        for (from, to) in moves {
            words[to.index(near)] = words[from.index(near)];
        }
        walk(&subject.process, &sample.registers(), words.as_flattened());
        Ok(())
    });
    result.unwrap();
}

#[test]
fn each_failure_has_its_own_reason() {
    let subject = Subject::new();
    let (process, sample) = (&subject.process, subject.sample_in("realigned"));
    let (registers, size) = (sample.registers(), sample.stack.len());
    let ending = |registers: &Registers, stack: &[u8]| {
        let (frames, end) = walk(process, registers, stack);
        (frames.len(), end)
    };
    assert_eq!(ending(&registers, &sample.stack).1, End::Root);
    assert_eq!(ending(&registers, &[]), (1, End::OutOfStack));
    assert_eq!(ending(&registers, &sample.stack[..8]), (2, End::OutOfStack));
    assert_eq!(ending(&registers, &vec![0xaa; size]), (1, End::NoMapping));
    assert_eq!(ending(&Registers::new(16, registers.sp()), &sample.stack), (1, End::NoMapping));
    let follows_no_call = (registers.ip() + 1).to_le_bytes();
    assert_eq!(ending(&registers, &follows_no_call.repeat(64)), (1, End::BadFrame));
    let recursion = subject.sample_in("realigned").truth[1].to_le_bytes();
    assert_eq!(ending(&registers, &recursion.repeat(100_000)), (4096, End::TooDeep));
}

#[test]
fn unreadable_cfi_is_made_up_for_by_analysis_or_else_reported() {
    let subject = Subject::new();
    let ((program, bias), sample) = (subject.program(), subject.sample_in("saves_registers"));
    let mut sections = program.sections();
    let frames = sections.eh_frame.as_mut().unwrap();
    frames.bytes = vec![0xee; frames.bytes.len()].into();
    let swapped = |module| Swapped { process: &subject.process, bias, module };
    let with_code = swapped(Module::new(sections.clone(), program.clone()));
    let (found, _) = walk(&with_code, &sample.registers(), &sample.stack);
    assert!(
        found[1..].iter().map(|frame| frame.address + 1).take(2).eq(sample.truth.iter().copied().take(2))
    );
    let without_code = swapped(Module::new(sections, Section::default()));
    assert_eq!(walk(&without_code, &sample.registers(), &sample.stack[..8]).1, End::BadCfi);
}
