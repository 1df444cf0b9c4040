//! What the sampled instruction says: its vector width, and whether the thread is busy-waiting.

use feedscope_profile::Isa;
use iced_x86::{Decoder, DecoderOptions, EncodingKind, FlowControl, Instruction, Mnemonic, OpKind};

use crate::module::Code;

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
