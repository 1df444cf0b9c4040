//! Analysis and decoding on the bytes of the installed libtorch, whether or not this CPU could run them.
//!
//! Run with `--nocapture` to see the figures.

use std::path::Path;

use feedscope_profile::{Isa, Method};
use feedscope_replay::{Binary, Workshop, skip, torch_python};
use feedscope_symbols::Symbol;
use feedscope_unwind::{
    AddressSpace, Frame, Module, Region, Register, Registers, Section, Sections, Unwinder,
};
use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic};

/// The made-up stack. Each of its words, and each register, points to `ROOT`.
const STACK: u64 = 1 << 40;

/// Both a place on that stack and the return address of a made-up `_start`.
const ROOT: u64 = STACK + (256 << 10);

/// A library under a made-up stack, on which any rule leads straight to a root.
struct Bench {
    library: Module,
    root: Module,
    stack: Vec<u8>,
}

impl Bench {
    fn new(library: Module) -> Self {
        let call_rax_then_hlt = Section { address: ROOT - 2, bytes: vec![0xff, 0xd0, 0xf4].into() };
        let root = Module::new(Sections { entry: ROOT - 2, ..Sections::default() }, call_rax_then_hlt);
        Self { library, root, stack: ROOT.to_le_bytes().repeat(64 << 10) }
    }

    /// The caller of the code at `address`, unless that takes a guess.
    fn caller(&self, unwinder: &mut Unwinder, address: u64, known: &[Register]) -> Option<Frame> {
        let mut registers = Registers::new(address, STACK);
        known.iter().filter(|&&known| known != Register::Rsp).for_each(|&known| registers.set(known, ROOT));
        let mut frames = Vec::new();
        unwinder.walk(self, &registers, &self.stack, &mut frames);
        frames.get(1).copied().filter(|caller| !caller.method.is_guess())
    }
}

impl AddressSpace for Bench {
    fn region(&self, address: u64) -> Option<Region<'_>> {
        let (range, module) =
            if address < STACK { (0..STACK, &self.library) } else { (STACK..u64::MAX, &self.root) };
        Some(Region { range, module: Some(module), bias: 0 })
    }
}

fn torch_library(name: &str) -> Option<Binary> {
    let find = "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])";
    let package = Workshop::default().run(&[&torch_python()?, "-c", find]);
    Some(Binary::open(&Path::new(package.trim()).join("lib").join(name)))
}

/// A function's instructions, without its padding.
fn instructions<'a>(binary: &'a Binary, function: &Symbol) -> impl Iterator<Item = Instruction> + use<'a> {
    let bytes = &binary.elf.bytes_at(function.start).unwrap()[..function.size as usize];
    let decoder = Decoder::with_ip(64, bytes, function.start, DecoderOptions::NONE);
    decoder.into_iter().filter(|found| !matches!(found.mnemonic(), Mnemonic::Nop | Mnemonic::Int3))
}

/// Up to some `count` addresses, spread over a function.
fn probes(binary: &Binary, function: &Symbol, count: usize) -> Vec<u64> {
    let all: Vec<_> = instructions(binary, function).map(|found| found.ip()).collect();
    all.iter().copied().step_by(all.len() / count + 1).collect()
}

#[test]
fn mkl_functions_without_an_fde_can_be_analysed() {
    let Some(torch) = torch_library("libtorch_cpu.so") else { return skip("PyTorch") };
    let bench = Bench::new(Module::new(torch.sections(), torch.clone()));
    let mut unwinder = Unwinder::default();
    let (mut functions, mut addresses, mut missed_addresses, mut missed) = (0, 0, 0, Vec::new());
    // The AVX10 kernels use APX instructions, which the decoder does not know.
    let mut undecodable = 0;
    let without_fde =
        torch.symbols.functions().filter(|found| bench.library.fde_bounds(found.start).is_none());
    for function in without_fde.filter(|found| found.name().short.starts_with("mkl_")) {
        if function.name().short.contains("_avx10_") {
            undecodable += 1;
            continue;
        }
        let probes = probes(&torch, &function, 32);
        let misses: Vec<_> =
            probes.iter().filter(|&&at| bench.caller(&mut unwinder, at, &Register::ALL).is_none()).collect();
        functions += 1;
        addresses += probes.len();
        missed_addresses += misses.len();
        missed.extend(misses.first().map(|at| {
            format!("{} {:#x} at {at:#x} ({})", function.name().short, function.start, misses.len())
        }));
    }
    println!(
        "{} of {functions} functions analysed at every probe, {undecodable} for AVX10 left out",
        functions - missed.len()
    );
    println!("{missed_addresses} of {addresses} probes missed: {missed:#?}");
    assert!(functions > 1000 && missed.len() * 100 <= functions, "{} of {functions}", missed.len());
}

#[test]
fn analysis_agrees_with_the_compilers_cfi() {
    let Some(torch) = torch_library("libtorch_cpu.so") else { return skip("PyTorch") };
    let with_cfi = Bench::new(Module::new(torch.sections(), torch.clone()));
    let without = Bench::new(Module::new(Sections::default(), torch.clone()));
    let mut unwinder = Unwinder::default();
    let (mut agreed, mut silent, mut differed) = (0, 0, Vec::new());
    for function in torch.symbols.functions().filter(|found| !found.is_fragment()).step_by(40) {
        for address in probes(&torch, &function, 16) {
            // With no other register known, both can answer only where the CFA is an offset from rsp.
            let truth = with_cfi.caller(&mut unwinder, address, &[]);
            let Some(truth) = truth.filter(|caller| caller.method == Method::Exact) else { continue };
            match without.caller(&mut unwinder, address, &[]) {
                Some(found) if found.sp == truth.sp => agreed += 1,
                Some(found) => differed.push(format!(
                    "{address:#x} in {:#x} {:.50}: {} for {}",
                    function.start,
                    function.name().short,
                    found.sp - STACK,
                    truth.sp - STACK
                )),
                None => silent += 1,
            }
        }
    }
    println!(
        "agreed at {agreed} addresses, said nothing at {silent}, differed at {}: {differed:#?}",
        differed.len()
    );
    assert!(agreed > 30_000 && silent * 10 < agreed && differed.len() * 1000 < agreed);
}

#[test]
fn real_kernels_have_the_vector_width_of_their_names() {
    let Some(torch) = torch_library("libtorch_cpu.so") else { return skip("PyTorch") };
    let module = Module::new(Sections::default(), torch.clone());
    for (name, expected) in [
        ("mkl_blas_avx512_sgemm_kernel_0", Isa::Avx512),
        ("mkl_blas_avx2_sgemm_kernel_0", Isa::Avx),
        ("mkl_blas_def_sgemm_kernel0_0_brc", Isa::Sse),
    ] {
        let function = torch.symbols.function_at(torch.elf.symbol_address(name).expect(name)).unwrap();
        let widths: Vec<_> =
            instructions(&torch, &function).map(|found| module.instruction(found.ip()).isa).collect();
        let share = widths.iter().filter(|&&isa| isa == expected).count() as f64 / widths.len() as f64;
        assert!(share > 0.4 && widths.iter().max() == Some(&expected), "{name}: {share}");
    }
}

#[test]
fn libgomp_spins_where_it_pauses_and_hardly_anywhere_else() {
    let Some(gomp) = torch_library("libgomp.so.1") else { return skip("PyTorch") };
    let text = gomp.elf.section(".text").unwrap();
    let module = Module::jit_memory(text.address, text.data.clone());
    let all: Vec<_> =
        Decoder::with_ip(64, &text.data, text.address, DecoderOptions::NONE).into_iter().collect();
    let pauses: Vec<_> = all.iter().filter(|found| found.mnemonic() == Mnemonic::Pause).collect();
    // A sample lands on the instruction after the slow one.
    let spinning = |address| module.instruction(address).spinning;
    assert!(pauses.len() > 3 && pauses.iter().all(|pause| spinning(pause.ip()) && spinning(pause.next_ip())));
    assert!(all.iter().filter(|found| spinning(found.ip())).count() <= 20 * pauses.len());
}
