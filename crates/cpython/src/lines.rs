//! The three formats of line table, decoded into one.

use crate::layout::Lines;

/// The lines of a code object's instructions.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct LineTable {
    /// Where each run of instructions ends, in bytes, and its line or zero.
    runs: Box<[(u32, u32)]>,
}

impl LineTable {
    /// Decodes as much of `table` as makes sense.
    pub fn decode(format: Lines, table: &[u8], first_line: u32) -> Self {
        let mut runs = Runs { runs: Vec::new(), end: 0, line: first_line.into() };
        match format {
            Lines::Lnotab => lnotab(table, &mut runs),
            Lines::Ranges => ranges(table, &mut runs),
            Lines::Locations => locations(table, &mut runs),
        }
        Self { runs: runs.runs.into() }
    }

    /// The line of the instruction `offset` bytes into the code, or zero.
    pub fn line(&self, offset: u64) -> u32 {
        let run = self.runs.partition_point(|&(end, _)| u64::from(end) <= offset);
        self.runs.get(run).map_or(0, |&(_, line)| line)
    }
}

struct Runs {
    runs: Vec<(u32, u32)>,
    end: u32,
    line: i64,
}

impl Runs {
    /// Adds `length` bytes of instructions, on the current line if they have one.
    fn push(&mut self, length: u32, has_line: bool) {
        let line = if has_line { u32::try_from(self.line).unwrap_or(0) } else { 0 };
        self.end = self.end.saturating_add(length);
        match self.runs.last_mut() {
            _ if length == 0 => {}
            Some(last) if last.1 == line => last.0 = self.end,
            _ => self.runs.push((self.end, line)),
        }
    }
}

fn lnotab(table: &[u8], runs: &mut Runs) {
    for &[length, step] in table.as_chunks().0 {
        runs.push(length.into(), true);
        runs.line += i64::from(step as i8);
    }
    runs.push(u32::MAX, true);
}

fn ranges(table: &[u8], runs: &mut Runs) {
    const NO_LINE: u8 = 0x80;
    for &[length, step] in table.as_chunks().0 {
        if step != NO_LINE {
            runs.line += i64::from(step as i8);
        }
        runs.push(length.into(), step != NO_LINE);
    }
}

fn locations(table: &[u8], runs: &mut Runs) {
    // Only an entry's first byte has its top bit set, so the columns need no decoding.
    for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
        let (form, units) = (entry[0] >> 3 & 15, (entry[0] & 7) + 1);
        runs.line += match form {
            10..=12 => i64::from(form - 10),
            13 | 14 => signed_varint(&entry[1..]),
            _ => 0,
        };
        runs.push(2 * u32::from(units), form != 15);
    }
}

/// Six bits a byte, lowest first; the seventh says that more follow. The sign is the lowest bit.
fn signed_varint(bytes: &[u8]) -> i64 {
    let mut value = 0;
    for (index, byte) in bytes.iter().take(6).enumerate() {
        value |= i64::from(byte & 63) << (6 * index);
        if byte & 64 == 0 {
            break;
        }
    }
    if value & 1 == 1 { -(value >> 1) } else { value >> 1 }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines(format: Lines, table: &[u8], offsets: &[u64]) -> Vec<u32> {
        let table = LineTable::decode(format, table, 10);
        offsets.iter().map(|&offset| table.line(offset)).collect()
    }

    #[test]
    fn lnotab_steps_forward_and_back() {
        let table = [0, 1, 6, 127, 0, 73, 4, 0xff];
        assert_eq!(lines(Lines::Lnotab, &table, &[0, 4, 6, 8, 10, 999]), [11, 11, 211, 211, 210, 210]);
    }

    #[test]
    fn ranges_can_have_no_line() {
        let table = [4, 1, 2, 0x80, 0, 127, 2, 3];
        assert_eq!(lines(Lines::Ranges, &table, &[0, 2, 4, 6, 8]), [11, 11, 0, 141, 0]);
    }

    #[test]
    fn locations_in_every_form() {
        let short = [0x80, 0x00];
        let next_line = [0x80 | 11 << 3 | 1, 4, 9];
        let none = [0x80 | 15 << 3];
        let long_jump = [0x80 | 14 << 3, 64 | 8, 3, 0, 1, 1];
        let back = [0x80 | 13 << 3, 5];
        let table = [&short[..], &next_line, &none, &long_jump, &back].concat();
        assert_eq!(lines(Lines::Locations, &table, &[0, 2, 4, 6, 8, 10, 12]), [10, 11, 11, 0, 111, 109, 0]);
    }
}
