//! Finds call frame information, and reads function bounds out of it.

use std::ops::Range;

use gimli::{BaseAddresses, EhFrame, EhFrameHdr, LittleEndian, UnwindSection};

use super::{Elf, Section};

/// Version 1, a 4-byte pointer, a 4-byte count and 4-byte offsets: what every linker writes.
const USUAL_INDEX: [u8; 4] = [1, 0x1b, 0x03, 0x3b];

impl Elf {
    /// `.eh_frame_hdr`, also in a file without section headers.
    pub fn eh_frame_hdr(&self) -> Option<Section> {
        let from_segment = || {
            let (address, range) = self.headers.eh_frame_hdr.clone()?;
            let data = self.range(range).filter(|data| !data.is_empty())?;
            Some(Section { address, data: self.data.slice_ref(data) })
        };
        from_segment().or_else(|| self.section(".eh_frame_hdr"))
    }

    /// `.eh_frame`. In a file without section headers its size is unknown, and the bytes run on to the end
    /// of its segment.
    pub fn eh_frame(&self) -> Option<Section> {
        self.section(".eh_frame").or_else(|| {
            let index = self.eh_frame_hdr()?;
            let bases = BaseAddresses::default().set_eh_frame_hdr(index.address);
            let parsed = EhFrameHdr::new(&index.data, LittleEndian).parse(&bases, 8).ok()?;
            let address = parsed.eh_frame_ptr().direct().ok()?;
            Some(Section { address, data: self.data.slice_ref(self.bytes_at(address)?) })
        })
    }

    /// The addresses of the indexed FDE that covers `address`.
    pub fn fde_at(&self, address: u64) -> Option<Range<u64>> {
        let (_, entry) = self.index_neighbours(address)?.0?;
        let frames = self.eh_frame()?;
        let bases = BaseAddresses::default().set_eh_frame(frames.address);
        let offset = gimli::EhFrameOffset(entry.checked_sub(frames.address)? as usize);
        let section = EhFrame::new(&frames.data, LittleEndian);
        let fde = section.fde_from_offset(&bases, offset, EhFrame::cie_from_offset).ok()?;
        Some(fde.initial_address()..fde.end_address()).filter(|range| range.contains(&address))
    }

    /// The start of the first indexed FDE after `address`.
    pub(crate) fn next_fde(&self, address: u64) -> Option<u64> {
        self.index_neighbours(address)?.1
    }

    /// The index's last entry at or before `address`, as a start and an FDE's address, and the next start.
    fn index_neighbours(&self, address: u64) -> Option<Neighbours> {
        let index = self.eh_frame_hdr()?;
        let (count, table) = index.data.strip_prefix(&USUAL_INDEX)?.get(4..)?.split_first_chunk()?;
        let (entries, _) = table.as_chunks::<4>().0.as_chunks::<2>();
        let entries = entries.get(..u32::from_le_bytes(*count) as usize)?;
        let absolute = |field: [u8; 4]| index.address.wrapping_add_signed(i32::from_le_bytes(field).into());
        let (before, after) =
            entries.split_at(entries.partition_point(|entry| absolute(entry[0]) <= address));
        Some((
            before.last().map(|&[start, fde]| (absolute(start), absolute(fde))),
            after.first().map(|entry| absolute(entry[0])),
        ))
    }
}

type Neighbours = (Option<(u64, u64)>, Option<u64>);
