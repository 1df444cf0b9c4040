//! Names the stubs through which a file calls other files. They have no symbols.

use std::borrow::Cow;

use object::{LittleEndian as LE, elf};

use super::Symbol;
use super::index::Index;
use crate::Elf;
use crate::raw::records;

const ENDBR64: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];
const BND: &[u8] = &[0xf2];

type Relocation = elf::Rela64<LE>;

/// The stub at `address`, as `target@plt`.
pub(super) fn stub_at<'a>(elf: &Elf, index: &Index, address: u64) -> Option<Symbol<'a>> {
    let sections =
        [".plt", ".plt.sec", ".plt.got", ".iplt"].into_iter().filter_map(|name| elf.section_header(name));
    let section = sections.into_iter().find(|section| section.addresses().contains(&address))?;
    let code = elf.raw(section)?;
    // A stub that is a jump and a two-byte no-op takes 8 bytes, any other 16.
    let size = if matches!(code, [0xff, 0x25, _, _, _, _, 0x66, 0x90, ..]) { 8 } else { 16 };
    let offset = (address - section.address) / size * size;
    let start = section.address + offset;
    let relocation = relocation_of(elf, start, code.get(offset as usize..)?)?;
    let name = match relocation.r_sym(LE, false) {
        0 => index.indirect_function(relocation.r_addend.get(LE) as u64)?.raw_name,
        symbol => Cow::Borrowed(index.exported.name(index.exported.entries().get(symbol as usize)?)),
    };
    Some(Symbol { start, size, raw_name: Cow::Owned([&name, &b"@plt"[..]].concat()) })
}

/// The relocation that fills in the target of the stub whose `code` starts at `start`.
fn relocation_of<'a>(elf: &'a Elf, start: u64, code: &[u8]) -> Option<&'a Relocation> {
    let table =
        |name| elf.section_header(name).and_then(|s| elf.raw(s)).map_or(&[][..], records::<Relocation>);
    let rest = code.strip_prefix(ENDBR64).unwrap_or(code);
    let rest = rest.strip_prefix(BND).unwrap_or(rest);
    match *rest {
        // jmp *slot(%rip)
        [0xff, 0x25, a, b, c, d, ..] => {
            let next = start.wrapping_add((code.len() - rest.len() + 6) as u64);
            let slot = next.wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into());
            table(".rela.plt").iter().chain(table(".rela.dyn")).find(|entry| entry.r_offset.get(LE) == slot)
        }
        // push $number: the half of a stub that binds lazily, where the jump is in `.plt.sec`.
        [0x68, a, b, c, d, ..] => table(".rela.plt").get(u32::from_le_bytes([a, b, c, d]) as usize),
        _ => None,
    }
}
