//! A walk over arbitrary code, CFI, registers and stack.
#![no_main]

use feedscope_unwind::{AddressSpace, Module, Region, Registers, Section, Sections, Unwinder};

const CODE: u64 = 0x1_0000;
const STACK: u64 = 0x7000_0000;

struct Space(Module);

impl AddressSpace for Space {
    fn region(&self, address: u64) -> Option<Region<'_>> {
        let (file, anonymous) = (CODE..2 * CODE, 2 * CODE..3 * CODE);
        let regions = [(file, Some(&self.0)), (anonymous, None)];
        let (range, module) = regions.into_iter().find(|(range, _)| range.contains(&address))?;
        Some(Region { range, module, bias: 0 })
    }
}

/// Two bytes make a word. Random words would point neither to code nor to the stack.
fn word(&[kind, value]: &[u8; 2]) -> u64 {
    let value = u64::from(value);
    [CODE + value, STACK + 8 * value, 2 * CODE + value, value, !value][usize::from(kind % 5)]
}

/// An `.eh_frame` whose one FDE covers the first 128 bytes of code with `instructions`.
fn one_fde(instructions: &[u8]) -> Vec<u8> {
    // No augmentation; the CFA is rsp + 8 and the return address lies below it.
    let cie = [14, 0, 0, 0, 0, 0, 0, 0, 1, 0, 1, 0x78, 16, 0x0c, 7, 8, 0x90, 1];
    let (length, back_to_cie) = (20 + instructions.len() as u32, cie.len() as u32 + 4);
    let bounds = [CODE, 128].map(u64::to_le_bytes);
    [&cie[..], &length.to_le_bytes(), &back_to_cie.to_le_bytes(), bounds.as_flattened(), instructions]
        .concat()
}

type Input<'a> = (u8, [[u8; 2]; 17], &'a [u8], &'a [u8], &'a [u8], &'a [u8]);

libfuzzer_sys::fuzz_target!(|input: Input<'_>| {
    let (mode, registers, code, cfi, header, stack) = input;
    let section = |address, bytes: Vec<u8>| Section { address, bytes: bytes.into() };
    let module = match mode % 4 {
        0 => Module::jit_function(CODE, code.to_vec().into()),
        kind => {
            let sections = Sections {
                eh_frame: Some(section(0x100, if kind == 1 { cfi.to_vec() } else { one_fde(cfi) })),
                eh_frame_hdr: Some(section(0, header.to_vec())),
                debug_frame: (kind == 3).then(|| header.to_vec().into()),
                entry: CODE + 128,
            };
            Module::new(sections, section(CODE, code.to_vec()))
        }
    };
    let mut values = registers.each_ref().map(word);
    (values[7], values[8]) = (if mode >= 240 { values[7] } else { STACK }, CODE + u64::from(registers[8][1]));
    module.instruction(values[8]);
    module.likely_bounds(values[8]);

    let stack: Vec<_> = stack.as_chunks().0.iter().map(word).flat_map(u64::to_le_bytes).collect();
    let (space, mut unwinder) = (Space(module), Unwinder::default());
    let [cold, warm] = [(); 2].map(|()| {
        let mut frames = Vec::new();
        let end = unwinder.walk(&space, &Registers::from_perf(&values), &stack, &mut frames);
        (frames, end)
    });
    assert_eq!(cold, warm);
    assert!((1..=4096).contains(&cold.0.len()));
    assert!(cold.0.iter().all(|frame| space.region(frame.address).is_some()));
});
