//! `/tmp/perf-PID.map`: one line of `START SIZE NAME` per function.

use bytes::Bytes;

use super::functions::{Functions, JitFunction};
use crate::raw::parse_hex;

/// A longer line is skipped.
const MAX_LINE: usize = 64 << 10;

/// A perf map that is read as it grows.
#[derive(Debug, Clone, Default)]
pub struct PerfMap {
    functions: Functions,
    unfinished: Vec<u8>,
    fed: u64,
}

impl PerfMap {
    /// How many bytes have been fed: the file offset to read on from.
    pub fn offset(&self) -> u64 {
        self.fed
    }

    /// Takes the file's next bytes, which may end anywhere. A line counts once its newline has come.
    pub fn feed(&mut self, bytes: &[u8]) {
        self.fed += bytes.len() as u64;
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            let room = MAX_LINE - self.unfinished.len();
            self.unfinished.extend(&piece[..piece.len().min(room)]);
            if piece.ends_with(b"\n") {
                if let Some(function) = self.unfinished.strip_suffix(b"\n").and_then(parse_line) {
                    self.functions.insert(function);
                }
                self.unfinished.clear();
            }
        }
    }

    /// The latest function that includes `address`.
    pub fn function_at(&self, address: u64) -> Option<&JitFunction> {
        self.functions.at(address)
    }
}

fn parse_line(line: &[u8]) -> Option<JitFunction> {
    let (start, rest) = number(line)?;
    let (size, name) = number(rest)?;
    let name = Some(name.trim_ascii()).filter(|name| !name.is_empty())?;
    Some(JitFunction { start, size, raw_name: Bytes::copy_from_slice(name), code: Bytes::new() })
}

fn number(text: &[u8]) -> Option<(u64, &[u8])> {
    let text = text.trim_ascii_start();
    let (digits, rest) = text.split_at(text.iter().position(u8::is_ascii_whitespace)?);
    Some((parse_hex(digits)?, rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(map: &PerfMap, address: u64) -> Option<&[u8]> {
        map.function_at(address).map(|function| &function.raw_name[..])
    }

    #[test]
    fn reads_the_same_however_the_file_is_cut() {
        let text = b"1000 20 py::f:/a b.py\nnonsense\n0x2000 0x10 gemm\r\n3000 10 unfinis";
        for step in 1..text.len() {
            let mut map = PerfMap::default();
            text.chunks(step).for_each(|piece| map.feed(piece));
            assert_eq!(name(&map, 0x101f), Some(&b"py::f:/a b.py"[..]));
            assert_eq!(name(&map, 0x2000), Some(&b"gemm"[..]));
            assert_eq!((name(&map, 0x1020), name(&map, 0x3000)), (None, None));
            assert_eq!(map.offset(), text.len() as u64);
        }
    }

    #[test]
    fn a_later_entry_evicts_all_that_it_overlaps() {
        let mut map = PerfMap::default();
        map.feed(
            b"1000 100 a\n1100 100 b\n1200 100 c\n10f0 20 new\nffffffffffffffff 10 wraps\n1200 0 empty\n",
        );
        let names = [0x1000, 0x1100, 0x1180, 0x1200].map(|address| name(&map, address));
        assert_eq!(names, [None, Some(&b"new"[..]), None, Some(&b"c"[..])]);
    }

    #[test]
    fn an_endless_line_is_skipped() {
        let mut map = PerfMap::default();
        map.feed(&[b"1000 10 ", &vec![b'x'; 2 * MAX_LINE][..], b"\n2000 10 next\n"].concat());
        assert_eq!((name(&map, 0x1000), name(&map, 0x2000)), (None, Some(&b"next"[..])));
    }
}
