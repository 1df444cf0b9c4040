//! Finds the FDE for an address and turns its row into a [`Rule`].

use std::ops::Range;
use std::sync::OnceLock;

use bytes::Bytes;
use gimli::{
    BaseAddresses, CallFrameInstruction, CfaRule, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, EndianSlice,
    LittleEndian, RegisterRule, UnwindExpression, UnwindSection,
};

use crate::code::Sections;
use crate::registers::Register;
use crate::rule::{Rule, Value};

type Slice<'a> = EndianSlice<'a, LittleEndian>;
type Fde<'a> = gimli::FrameDescriptionEntry<Slice<'a>>;

/// gimli's working memory, which is large enough to be worth reusing.
pub(crate) type Context = gimli::UnwindContext<usize>;

/// What the CFI says about one address.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Row {
    /// No FDE covers it.
    Missing,
    /// The FDE cannot be read.
    Corrupt,
    /// There is no caller: this is `_start` or `clone`.
    Root,
    /// The way to the caller.
    Rule(Rule),
    /// The rule of an FDE that never changes it. That is true of a leaf function, and false of assembly
    /// that has nothing but `.cfi_startproc` and `.cfi_endproc`, as OpenBLAS's kernels do.
    Unchanging(Rule),
}

/// The start address and section offset of each FDE, in order of address.
type Index = Vec<(u64, usize)>;

/// One file's call frame information.
pub(crate) struct Cfi {
    sections: Sections,
    bases: BaseAddresses,
    eh_frame_index: OnceLock<Index>,
    debug_frame_index: OnceLock<Index>,
}

impl Cfi {
    pub fn new(sections: Sections) -> Self {
        let mut bases = BaseAddresses::default();
        bases.eh_frame.section = sections.eh_frame.as_ref().map(|section| section.address);
        if let Some(header) = &sections.eh_frame_hdr {
            bases = bases.set_eh_frame_hdr(header.address);
        }
        Self { sections, bases, eh_frame_index: OnceLock::new(), debug_frame_index: OnceLock::new() }
    }

    /// The addresses of the FDE that covers `address`.
    pub fn bounds(&self, address: u64) -> Option<Range<u64>> {
        let fde = self.eh_frame_fde(address).ok().flatten().or_else(|| self.debug_frame_fde(address))?;
        Some(fde.initial_address()..fde.end_address())
    }

    /// Where the last FDE before `address` ends.
    pub fn end_before(&self, address: u64) -> Option<u64> {
        Some(self.nearest_fde(address).ok()??.end_address()).filter(|&end| end <= address)
    }

    pub fn row(&self, address: u64, context: &mut Context) -> Row {
        let found = self.eh_frame_fde(address);
        let row = if let (Ok(Some(fde)), Some(section)) = (&found, &self.sections.eh_frame) {
            self.read_row(&eh_frame(&section.bytes), &section.bytes, fde, address, context)
        } else if let (Some(fde), Some(bytes)) = (self.debug_frame_fde(address), &self.sections.debug_frame) {
            self.read_row(&debug_frame(bytes), bytes, &fde, address, context)
        } else {
            found.ok().map(|_| Row::Missing)
        };
        row.unwrap_or(Row::Corrupt)
    }

    fn eh_frame_fde(&self, address: u64) -> gimli::Result<Option<Fde<'_>>> {
        // An address may lie in a hole between two FDEs.
        Ok(self.nearest_fde(address)?.filter(|fde| fde.contains(address)))
    }

    fn nearest_fde(&self, address: u64) -> gimli::Result<Option<Fde<'_>>> {
        let Some(section) = &self.sections.eh_frame else { return Ok(None) };
        let frames = eh_frame(&section.bytes);
        let offset = self
            .offset_from_header(address, section.address)
            .or_else(|| nearest(self.eh_frame_index.get_or_init(|| index(&frames, &self.bases)), address));
        let Some(offset) = offset else { return Ok(None) };
        frames.fde_from_offset(&self.bases, offset.into(), EhFrame::cie_from_offset).map(Some)
    }

    /// `None` if the header is missing or has no usable table.
    fn offset_from_header(&self, address: u64, eh_frame_address: u64) -> Option<usize> {
        let bytes = &self.sections.eh_frame_hdr.as_ref()?.bytes;
        let header = EhFrameHdr::new(bytes, LittleEndian).parse(&self.bases, 8).ok()?;
        let table = header.table()?;
        // gimli multiplies the count by the size of an entry without checking it.
        if table.iter(&self.bases).size_hint().1? > bytes.len() {
            return None;
        }
        let pointer = table.lookup(address, &self.bases).ok()?.direct().ok()?;
        pointer.checked_sub(eh_frame_address)?.try_into().ok()
    }

    fn debug_frame_fde(&self, address: u64) -> Option<Fde<'_>> {
        let frames = debug_frame(self.sections.debug_frame.as_ref()?);
        let offset = nearest(self.debug_frame_index.get_or_init(|| index(&frames, &self.bases)), address)?;
        let fde = frames.fde_from_offset(&self.bases, offset.into(), DebugFrame::cie_from_offset).ok()?;
        fde.contains(address).then_some(fde)
    }

    fn read_row<'a>(
        &self,
        frames: &impl UnwindSection<Slice<'a>>,
        bytes: &Bytes,
        fde: &Fde<'a>,
        address: u64,
        context: &mut Context,
    ) -> Option<Row> {
        let row = fde.unwind_info_for_address(frames, &self.bases, context, address).ok()?;
        let cfa = match row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => {
                Value::Register(Register::from_dwarf(*register)?, *offset)
            }
            CfaRule::Expression(found) => expression(bytes, found)?,
        };
        let signal = fde.is_signal_trampoline();
        let mut return_address = None;
        let mut registers = Vec::new();
        for (number, rule) in row.registers() {
            if *number == fde.cie().return_address_register() {
                if *rule == RegisterRule::Undefined {
                    return Some(Row::Root);
                }
                return_address = value(bytes, rule);
            } else if let Some(register) = Register::from_dwarf(*number)
                && *rule != RegisterRule::SameValue
                && (Register::CALLEE_SAVED.contains(&register) || signal && register != Register::Rsp)
            {
                registers.push((register, value(bytes, rule)?));
            }
        }
        let rule = Rule { cfa, return_address: return_address?, registers, signal };
        let mut instructions = fde.instructions(frames, &self.bases);
        let unchanging = std::iter::from_fn(|| instructions.next().ok().flatten())
            .all(|instruction| instruction == CallFrameInstruction::Nop);
        Some(if unchanging { Row::Unchanging(rule) } else { Row::Rule(rule) })
    }
}

fn eh_frame(bytes: &[u8]) -> EhFrame<Slice<'_>> {
    let mut section = EhFrame::new(bytes, LittleEndian);
    section.set_address_size(8);
    section
}

fn debug_frame(bytes: &[u8]) -> DebugFrame<Slice<'_>> {
    let mut section = DebugFrame::new(bytes, LittleEndian);
    section.set_address_size(8);
    section
}

/// Lists a section's FDEs, as far as it can be read.
fn index<'a, S: UnwindSection<Slice<'a>>>(frames: &S, bases: &BaseAddresses) -> Index {
    let mut index = Vec::new();
    let mut entries = frames.entries(bases);
    while let Ok(Some(entry)) = entries.next() {
        // The linker leaves the FDEs of discarded functions at address zero.
        if let CieOrFde::Fde(partial) = entry
            && let Ok(fde) = partial.parse(S::cie_from_offset)
            && fde.initial_address() != 0
            && fde.len() != 0
        {
            index.push((fde.initial_address(), fde.offset()));
        }
    }
    index.sort_unstable();
    index.shrink_to_fit();
    index
}

fn nearest(index: &Index, address: u64) -> Option<usize> {
    index[..index.partition_point(|&(start, _)| start <= address)].last().map(|&(_, offset)| offset)
}

fn expression(section: &Bytes, found: &UnwindExpression<usize>) -> Option<Value> {
    let bytes = section.get(found.offset..)?.get(..found.length)?;
    Some(Value::Expression(section.slice_ref(bytes)))
}

fn value(section: &Bytes, rule: &RegisterRule<usize>) -> Option<Value> {
    Some(match rule {
        RegisterRule::Undefined => Value::Unknown,
        RegisterRule::Offset(offset) => Value::Cfa(*offset).load(),
        RegisterRule::ValOffset(offset) => Value::Cfa(*offset),
        RegisterRule::Register(other) => {
            // Assembly may park a register in a vector register, which samples do not hold.
            Register::from_dwarf(*other).map_or(Value::Unknown, |other| Value::Register(other, 0))
        }
        RegisterRule::Expression(found) => expression(section, found)?.load(),
        RegisterRule::ValExpression(found) => expression(section, found)?,
        _ => return None,
    })
}
