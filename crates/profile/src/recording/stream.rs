//! What every format has in common: checksummed chunks, and zstd streams that run across them, so
//! that a small chunk still compresses against those before it.

use std::io::{self, Read, Write};

use zstd::stream::raw::{Decoder, InBuffer, Operation, OutBuffer};

/// No honest chunk is larger: the writer splits the timeline well below this.
const MAX_BYTES: usize = 1 << 30;

/// `body` behind its length and checksum.
pub(super) fn frame(body: &[u8]) -> io::Result<Vec<u8>> {
    let length = u32::try_from(body.len()).map_err(io::Error::other)?;
    Ok([&length.to_le_bytes()[..], &crc32fast::hash(body).to_le_bytes(), body].concat())
}

/// Reads the body of the next chunk into `body`, and says whether it is whole.
pub(super) fn unframe(input: &mut impl Read, body: &mut Vec<u8>) -> io::Result<bool> {
    body.clear();
    input.take(8).read_to_end(body)?;
    let &[length, checksum] = body.as_chunks().0 else { return Ok(false) };
    let [length, checksum] = [length, checksum].map(u32::from_le_bytes);
    body.clear();
    input.take(length.into()).read_to_end(body)?;
    Ok(body.len() == length as usize && crc32fast::hash(body) == checksum)
}

pub(super) struct Deflater(zstd::stream::write::Encoder<'static, Vec<u8>>);

impl Deflater {
    pub fn new() -> io::Result<Self> {
        zstd::stream::write::Encoder::new(Vec::new(), 6).map(Self)
    }

    /// The next piece of the stream, from which all of `plain` can be had.
    pub fn deflate(&mut self, plain: &[u8]) -> io::Result<Vec<u8>> {
        if !plain.is_empty() {
            self.0.write_all(plain)?;
            self.0.flush()?;
        }
        Ok(std::mem::take(self.0.get_mut()))
    }
}

pub(super) struct Inflater(Decoder<'static>);

impl Inflater {
    pub fn new() -> io::Result<Self> {
        Decoder::new().map(Self)
    }

    /// Expects the start of a new stream.
    pub fn restart(&mut self) -> Option<()> {
        self.0.reinit().ok()
    }

    /// What the next piece of the stream holds.
    pub fn inflate(&mut self, packed: &[u8]) -> Option<Vec<u8>> {
        let mut input = InBuffer::around(packed);
        let mut plain = Vec::new();
        // zstd takes many calls in a row that have nothing to do for a fault.
        if packed.is_empty() {
            return Some(plain);
        }
        while plain.len() < MAX_BYTES {
            plain.reserve(plain.len().max(4096));
            let filled = plain.len();
            self.0.run(&mut input, &mut OutBuffer::around_pos(&mut plain, filled)).ok()?;
            if input.pos() == packed.len() && plain.len() < plain.capacity() {
                return Some(plain);
            }
        }
        None
    }
}
