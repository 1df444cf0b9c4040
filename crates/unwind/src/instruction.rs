//! What the sampled instruction says: its vector width, and whether the thread is busy-waiting.

use feedscope_profile::Isa;
use iced_x86::{Decoder, DecoderOptions, EncodingKind, FlowControl, Instruction, Mnemonic, OpKind};

use crate::code::Code;

/// The longest loop, in instructions, that counts as a busy wait. libgomp's have 6 to 8.
const MAX_SPIN_LOOP: usize = 16;

/// What decoding tells of a sampled address.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct SampledInstruction {
    /// The vector width.
    pub isa: Isa,
    /// Whether the address is in a short loop around `pause` that calls nothing.
    pub spinning: bool,
}

/// Decodes the instruction at a file address, and the loop around it.
pub fn classify(code: &dyn Code, address: u64) -> SampledInstruction {
    let Some(sampled) = decode(code, address) else { return SampledInstruction::default() };
    // Scalar code copies and clears whole vector registers too, so let what follows decide.
    let following = |previous: &Instruction| decode(code, previous.next_ip());
    let telling = std::iter::successors(Some(sampled), following).take(4).find(|found| !is_neutral(found));
    SampledInstruction { isa: isa(&telling.unwrap_or(sampled)), spinning: spins(code, address) }
}

/// The instruction at a file address, if there is a valid one.
pub(crate) fn decode(code: &dyn Code, address: u64) -> Option<Instruction> {
    let instruction = Decoder::with_ip(64, code.bytes(address), address, DecoderOptions::NONE).decode();
    (!instruction.is_invalid()).then_some(instruction)
}

/// Where control goes after an instruction. Code puts `hlt` where it must never arrive.
pub(crate) fn flow(instruction: &Instruction) -> FlowControl {
    match instruction.mnemonic() {
        Mnemonic::Hlt => FlowControl::Exception,
        Mnemonic::Syscall => FlowControl::Next,
        _ => instruction.flow_control(),
    }
}

fn registers(instruction: &Instruction) -> impl Iterator<Item = iced_x86::Register> {
    (0..instruction.op_count())
        .filter(|&operand| instruction.op_kind(operand) == OpKind::Register)
        .map(|operand| instruction.op_register(operand))
}

/// Whether it only copies or clears an xmm register.
fn is_neutral(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    let only_xmm = registers(instruction).filter(|register| register.is_xmm()).count();
    only_xmm == instruction.op_count() as usize
        && match instruction.mnemonic() {
            Movaps | Movapd | Vmovaps | Vmovapd => true,
            Pxor | Xorps | Xorpd => instruction.op0_register() == instruction.op1_register(),
            Vpxor | Vxorps | Vxorpd => instruction.op1_register() == instruction.op2_register(),
            _ => false,
        }
}

fn isa(instruction: &Instruction) -> Isa {
    let uses = |kind: fn(iced_x86::Register) -> bool| registers(instruction).any(kind);
    if uses(|register| register.is_tmm()) {
        return Isa::Amx;
    }
    if uses(|register| register.is_zmm()) {
        return Isa::Avx512;
    }
    let narrow = uses(|register| register.is_xmm() || register.is_mm());
    if !narrow && uses(|register| register.is_k()) {
        return Isa::Avx512;
    }
    let packed = uses(|register| register.is_ymm()) || narrow && !has_one_lane(instruction);
    match instruction.encoding() {
        _ if !packed => Isa::Scalar,
        EncodingKind::EVEX => Isa::Avx512,
        EncodingKind::VEX | EncodingKind::XOP => Isa::Avx,
        _ => Isa::Sse,
    }
}

/// Whether an instruction on xmm registers works on a single value, as `addss` and `movq` do.
fn has_one_lane(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    // The decoder gives the size of the memory form for the register form too.
    let operand = instruction.memory_size();
    let spreads = instruction.is_broadcast()
        || instruction.is_vsib()
        || matches!(
            instruction.mnemonic(),
            Vbroadcastss | Vpbroadcastb | Vpbroadcastw | Vpbroadcastd | Vpbroadcastq | Movddup | Vmovddup
        );
    (1..=8).contains(&operand.size()) && !operand.is_packed() && !spreads
}

/// Whether a short path leads from `address` through a `pause` and back.
fn spins(code: &dyn Code, address: u64) -> bool {
    let mut seen = vec![(address, false)];
    let mut done = 0;
    for _ in 0..MAX_SPIN_LOOP {
        for index in std::mem::replace(&mut done, seen.len())..seen.len() {
            let (at, paused) = seen[index];
            let Some(instruction) = decode(code, at) else { continue };
            let paused = paused || instruction.mnemonic() == Mnemonic::Pause;
            let (next, target) = (instruction.next_ip(), instruction.near_branch_target());
            let successors = match instruction.flow_control() {
                FlowControl::Next => [Some(next), None],
                FlowControl::ConditionalBranch => [Some(next), Some(target)],
                FlowControl::UnconditionalBranch => [Some(target), None],
                _ => [None, None],
            };
            for successor in successors.into_iter().flatten() {
                if successor == address && paused {
                    return true;
                }
                if !seen.contains(&(successor, paused)) {
                    seen.push((successor, paused));
                }
            }
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Section;

    fn at(hex: &str, offset: u64) -> SampledInstruction {
        let bytes: Vec<_> = hex.split(' ').map(|byte| u8::from_str_radix(byte, 16).unwrap()).collect();
        classify(&Section { address: 0x1000, bytes: bytes.into() }, 0x1000 + offset)
    }

    #[test]
    fn the_width_is_that_of_the_work_and_not_of_the_register() {
        for (hex, text, isa) in [
            ("48 01 d8", "add rax, rbx", Isa::Scalar),
            ("f3 0f 58 c1", "addss xmm0, xmm1", Isa::Scalar),
            ("c5 fb 59 07", "vmulsd xmm0, xmm0, [rdi]", Isa::Scalar),
            ("62 e1 7e 08 58 c1", "vaddss xmm16, xmm0, xmm1", Isa::Scalar),
            ("66 48 0f 6e c0", "movq xmm0, rax", Isa::Scalar),
            ("f2 0f 2a c0", "cvtsi2sd xmm0, eax", Isa::Scalar),
            ("0f 28 c1 f3 0f 58 c1", "movaps xmm0, xmm1; addss", Isa::Scalar),
            ("66 0f ef c0 0f 58 c1", "pxor xmm0, xmm0; addps", Isa::Sse),
            ("66 0f 38 39 c1", "pminsd xmm0, xmm1", Isa::Sse),
            ("0f 10 07", "movups xmm0, [rdi]", Isa::Sse),
            ("c5 f8 58 c1", "vaddps xmm0, xmm0, xmm1", Isa::Avx),
            ("c4 e2 7d 18 07", "vbroadcastss ymm0, [rdi]", Isa::Avx),
            ("62 f2 75 48 b8 c2", "vfmadd231ps zmm0, zmm1, zmm2", Isa::Avx512),
            ("62 e1 fe 28 6f 06", "vmovdqu64 ymm16, [rsi]", Isa::Avx512),
            ("c5 f8 92 c8", "kmovw k1, eax", Isa::Avx512),
            ("c4 e2 6a 5c c1", "tdpbf16ps tmm0, tmm1, tmm2", Isa::Amx),
            ("62 f2", "half an instruction", Isa::Unknown),
        ] {
            assert_eq!(at(hex, 0).isa, isa, "{text}");
        }
    }

    #[test]
    fn spinning_is_a_short_loop_through_pause() {
        // nop; again: pause; mov eax, [rdi]; test eax, eax; jz again; ret
        let spin = "90 f3 90 8b 07 85 c0 74 f8 c3";
        assert_eq!(
            [0, 1, 3, 5, 7, 9].map(|offset| at(spin, offset).spinning),
            [false, true, true, true, true, false]
        );
        assert!(!at(&spin.replace("f3 90", "ff c1"), 3).spinning, "a loop without a pause");
        assert!(!at(&spin.replace("8b 07", "ff d3"), 1).spinning, "a loop that calls");
    }
}
