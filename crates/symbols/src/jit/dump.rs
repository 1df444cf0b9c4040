//! `jit-PID.dump`: binary records that hold each function's name and code.

use bytes::Bytes;

use super::functions::{Functions, JitFunction};
use crate::raw::c_string;

const MAGIC: u32 = 0x4a69_5444;
const FILE_HEADER: usize = 40;
const RECORD_HEADER: usize = 16;
const CODE_LOAD: u32 = 0;
const CODE_MOVE: u32 = 1;
/// A record that claims to be longer is damage.
const MAX_RECORD: usize = 64 << 20;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum State {
    #[default]
    Header,
    Records,
    Damaged,
}

/// A jitdump file that is read as it grows.
#[derive(Debug, Clone, Default)]
pub struct JitDump {
    functions: Functions,
    unfinished: Vec<u8>,
    fed: u64,
    state: State,
}

impl JitDump {
    /// How many bytes have been fed: the file offset to read on from.
    pub fn offset(&self) -> u64 {
        self.fed
    }

    /// Whether reading has stopped at something that is no record. What came before it still counts.
    pub fn is_damaged(&self) -> bool {
        self.state == State::Damaged
    }

    /// Takes the file's next bytes, which may end anywhere.
    pub fn feed(&mut self, bytes: &[u8]) {
        self.fed += bytes.len() as u64;
        let mut pending = std::mem::take(&mut self.unfinished);
        pending.extend(bytes);
        let mut used = 0;
        while let Some(length) = self.take(&pending[used..]) {
            used += length;
        }
        if !self.is_damaged() {
            pending.drain(..used);
            self.unfinished = pending;
        }
    }

    /// The latest function that includes `address`.
    pub fn function_at(&self, address: u64) -> Option<&JitFunction> {
        self.functions.at(address)
    }

    /// Reads the header or record at the start of `data` if it is all there, and returns its length.
    fn take(&mut self, data: &[u8]) -> Option<usize> {
        let first = u32_at(data, 0)?;
        let (length, least, known) = match self.state {
            State::Header => (u32_at(data, 8)? as usize, FILE_HEADER, first == MAGIC),
            State::Records => (u32_at(data, 4)? as usize, RECORD_HEADER, true),
            State::Damaged => return None,
        };
        if !known || !(least..=MAX_RECORD).contains(&length) {
            self.state = State::Damaged;
            return None;
        }
        let body = data.get(RECORD_HEADER..length)?;
        let function = match (self.state, first) {
            (State::Records, CODE_LOAD) => loaded(body),
            (State::Records, CODE_MOVE) => self.moved(body),
            _ => None,
        };
        function.into_iter().for_each(|function| self.functions.insert(function));
        self.state = State::Records;
        Some(length)
    }

    /// The body is pid, tid, vma, old address, new address, size and index.
    fn moved(&mut self, body: &[u8]) -> Option<JitFunction> {
        let (old, start) = (u64_at(body, 16)?, u64_at(body, 24)?);
        Some(JitFunction { start, ..self.functions.0.remove(&old)? })
    }
}

/// The body is pid, tid, vma, address, size, index, the name and the code.
fn loaded(body: &[u8]) -> Option<JitFunction> {
    let (start, size) = (u64_at(body, 16)?, u64_at(body, 24)?);
    let name = c_string(body, 40)?;
    let code = body[40 + name.len() + 1..].get(..size as usize).unwrap_or_default();
    Some(JitFunction {
        start,
        size,
        raw_name: Bytes::copy_from_slice(name),
        code: Bytes::copy_from_slice(code),
    })
}

fn u32_at(data: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*data.get(offset..)?.first_chunk()?))
}

fn u64_at(data: &[u8], offset: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*data.get(offset..)?.first_chunk()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn header() -> Vec<u8> {
        [MAGIC, 1, 40, 62, 0, 7, 0, 0, 0, 0].map(u32::to_le_bytes).concat()
    }

    fn record(kind: u32, fields: &[u64], tail: &[u8]) -> Vec<u8> {
        let body: Vec<u8> =
            fields.iter().flat_map(|field| field.to_le_bytes()).chain(tail.iter().copied()).collect();
        [[kind, (RECORD_HEADER + body.len()) as u32, 0, 0].map(u32::to_le_bytes).concat(), body].concat()
    }

    fn load(start: u64, name: &str, code: &[u8]) -> Vec<u8> {
        record(CODE_LOAD, &[7, start, start, code.len() as u64, 0], &[name.as_bytes(), b"\0", code].concat())
    }

    #[test]
    fn follows_loads_and_moves_however_the_file_is_cut() {
        let file = [
            header(),
            load(0x1000, "old", &[0x90; 8]),
            record(4, &[1, 2, 3], b"unwinding information"),
            load(0x1004, "conv", &[0x55, 0xc3]),
            load(0x2000, "moves", &[0xc3]),
            record(CODE_MOVE, &[7, 0x3000, 0x2000, 0x3000, 1, 0], b""),
        ]
        .concat();
        for step in 1..=file.len() {
            let mut dump = JitDump::default();
            file.chunks(step).for_each(|piece| dump.feed(piece));
            let conv = dump.function_at(0x1005).unwrap();
            assert_eq!((&conv.raw_name[..], &conv.code[..]), (&b"conv"[..], &[0x55, 0xc3][..]));
            assert_eq!((dump.function_at(0x1000), dump.function_at(0x2000)), (None, None));
            assert_eq!(dump.function_at(0x3000).unwrap().raw_name, "moves");
            assert!(!dump.is_damaged());
        }
    }

    #[test]
    fn damage_stops_the_reading_and_keeps_what_came_before() {
        let mut dump = JitDump::default();
        dump.feed(
            &[header(), load(0x1000, "kept", &[0xc3]), vec![0; 16], load(0x2000, "lost", &[0xc3])].concat(),
        );
        assert!(dump.is_damaged());
        assert!(dump.function_at(0x1000).is_some() && dump.function_at(0x2000).is_none());

        let mut other = JitDump::default();
        other.feed(b"this is some other file altogether");
        assert!(other.is_damaged());
    }
}
