//! Every instruction of small programs, whose frames have all the shapes that trip unwinders.

use feedscope_profile::Method;
use feedscope_replay::{Knowledge, Process, Workshop};
use feedscope_unwind::Registers;

use crate::score::{Score, Verdict};

fn run(sources_and_flags: &[&str], arguments: &[&str]) -> Workshop {
    let workshop = Workshop::default();
    workshop.build(sources_and_flags);
    workshop.run(&[&["./program"], arguments].concat());
    workshop
}

fn score(workshop: &Workshop, knowledge: Knowledge) -> Score {
    let capture = workshop.capture();
    Score::of(&capture, &Process::new(&capture, knowledge))
}

fn compiled(flags: &[&str]) -> Score {
    score(&run(&[&["compiled.c", "-Wl,-z,lazy"], flags].concat(), &[]), Knowledge::All)
}

fn kernels(arguments: &[&str], knowledge: Knowledge) -> Score {
    score(&run(&["-O2", "kernels.c", "assembly.S"], arguments), knowledge)
}

#[track_caller]
fn assert_all(methods: Vec<Method>, expected: Method) {
    assert!(methods.iter().all(|&method| method == expected), "{methods:?}");
}

#[test]
fn every_instruction_of_compiled_code_has_its_true_callers() {
    for flags in [&["-O0"][..], &["-O2"], &["-O2", "-no-pie", "-fstack-clash-protection", "-fcf-protection"]]
    {
        let score = compiled(flags);
        score.assert_perfect();
        assert_eq!(score.count(|outcome| outcome.guessed), 0);
        for function in
            ["saves_registers", "large_array", "variable_frame", "jump_table", "compare", "finish"]
        {
            assert_all(score.methods(function), Method::Exact);
        }
        for library in ["[vdso]", "ld-linux-x86-64.so.2", "libc.so.6"] {
            assert!(score.count(|outcome| outcome.library == library) > 10, "{library}");
        }
    }
}

#[test]
fn fdes_are_found_without_a_header_and_in_debug_frame() {
    for flags in [&["-O2", "-Wl,--no-eh-frame-hdr"][..], &["-O2", "-g", "-fno-asynchronous-unwind-tables"]] {
        let score = compiled(flags);
        score.assert_perfect();
        assert_all(score.methods("saves_registers"), Method::Exact);
    }
}

#[test]
fn a_plt_without_cfi_is_analysed() {
    // This one instruction of the first stub cannot be told from a tail call, and takes a guess.
    let score = compiled(&["-O2", "-Wl,--no-ld-generated-unwind-info"]);
    score.assert_perfect();
    assert!(score.count(|outcome| outcome.guessed) <= 1);
}

#[test]
fn compiled_code_without_cfi_is_analysed() {
    for optimisation in ["-O0", "-O2"] {
        let score = compiled(&[optimisation, "-fno-asynchronous-unwind-tables"]);
        score.assert_perfect();
        for function in ["saves_registers", "large_array", "variable_frame", "realigned", "ends_in_call"] {
            assert_all(score.methods(function), Method::Prologue);
        }
    }
}

#[test]
fn a_stripped_program_without_cfi_gets_no_invented_caller() {
    let score = compiled(&["-O2", "-s", "-fno-asynchronous-unwind-tables"]);
    score.assert_at_most(0.0, |outcome| outcome.verdict == Verdict::Invented);
    score.assert_at_most(0.05, |outcome| !outcome.is_perfect());
}

#[test]
fn the_instruction_and_stack_pointers_alone_are_enough() {
    let workshop = run(&["compiled.c", "-O2"], &[]);
    let capture = workshop.capture();
    let score = Score::with_registers(&capture, &Process::new(&capture, Knowledge::All), |sample| {
        Registers::new(sample.registers().ip(), sample.registers().sp())
    });
    score.assert_perfect();
}

#[test]
fn assembly_without_cfi_or_with_wrong_cfi_has_its_true_callers() {
    let score = kernels(&[], Knowledge::All);
    score.assert_perfect();
    for function in ["saves_with_moves", "keeps_stack_pointer_in_frame", "pops_stack_pointer", "chained"] {
        assert_all(score.methods(function), Method::Prologue);
    }
    for function in ["empty_cfi", "wrong_offset", "unsaid_frame_pointer"] {
        assert!(score.methods(function).contains(&Method::Prologue), "{function}");
    }
    assert!(score.methods("opaque").contains(&Method::Scan));
}

#[test]
fn jit_code_without_bounds_is_analysed_forward() {
    let score = kernels(&["jit"], Knowledge::All);
    score.assert_perfect();
    let methods = score.methods("[jit]");
    let guesses = methods.iter().filter(|method| method.is_guess()).count();
    assert!(methods.len() > 100 && guesses <= 5, "only `opaque` needs a guess: {methods:?}");
}

#[test]
fn guesses_pass_over_stale_return_addresses() {
    let score = kernels(&["jit"], Knowledge::NoJitCode);
    score.assert_at_most(0.0, |outcome| outcome.verdict == Verdict::Invented);
    let methods = score.methods("[jit]");
    assert!(methods.contains(&Method::FramePointer) && methods.contains(&Method::Scan));
    score.assert_perfect();
}
