//! Opens a recording, up to any damage.

use std::io;
use std::path::Path;

use zstd::stream::raw::{Decoder, InBuffer, Operation, OutBuffer};

use super::chunk::{Chunk, MAX_BYTES};
use super::{DATA_FILE, Error, HEADER_BYTES, MAGIC, VERSION, header};
use crate::{Profile, RunId};

/// Reads the recording at `path`: its directory, or the data file itself.
pub fn open(path: &Path) -> Result<Profile, Error> {
    let file = if path.is_dir() { path.join(DATA_FILE) } else { path.to_owned() };
    // Reading a pipe or a device to its end could take for ever.
    let read = file.metadata().and_then(|found| match found.is_file() {
        true => std::fs::read(&file),
        false => Err(io::ErrorKind::NotFound.into()),
    });
    match read {
        Ok(bytes) => decode(path, &bytes),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Err(Error::NotARecording(path.to_owned())),
        Err(error) => Err(Error::Io { path: file, error }),
    }
}

/// Decodes the bytes of a data file. `path` names it in messages.
pub fn decode(path: &Path, bytes: &[u8]) -> Result<Profile, Error> {
    let mut rest = after_header(path, bytes)?;
    let mut decoder = Decoder::new().map_err(|error| Error::Io { path: path.to_owned(), error })?;
    let mut profile = Profile::default();
    while !rest.is_empty() {
        let Some(next) = read_chunk(rest, &mut decoder, &mut profile) else { break };
        rest = next;
    }
    if profile.runs.is_empty() {
        return Err(Error::Damaged(path.to_owned()));
    }
    let run = &mut profile.runs[RunId(0)];
    let seconds = run.end.saturating_sub(run.start) as f64 / 1e9;
    let path = path.display();
    if !rest.is_empty() {
        let at = bytes.len() - rest.len();
        run.warn(format!(
            "{path} is damaged or cut off at byte {at}; only its first {seconds:.1} s are shown."
        ));
    } else if !run.finished {
        run.warn(format!(
            "{path} was not closed (the recorder still runs, was killed or ran out of disk); it holds {seconds:.1} s."
        ));
    }
    Ok(profile)
}

fn after_header<'a>(path: &Path, bytes: &'a [u8]) -> Result<&'a [u8], Error> {
    let path = path.to_owned();
    if !bytes.starts_with(MAGIC) && !MAGIC.starts_with(bytes) {
        return Err(Error::NotARecording(path));
    }
    let version =
        bytes.get(MAGIC.len()..).and_then(<[u8]>::first_chunk).map_or(0, |v| u32::from_le_bytes(*v));
    match version {
        _ if version == 0 || !bytes.starts_with(&header(version)) => Err(Error::Damaged(path)),
        1..=VERSION => Ok(&bytes[HEADER_BYTES..]),
        _ => Err(Error::Newer { path, version }),
    }
}

/// Applies the chunk at the start of `bytes` and returns what follows it.
fn read_chunk<'a>(bytes: &'a [u8], decoder: &mut Decoder, profile: &mut Profile) -> Option<&'a [u8]> {
    let (length, bytes) = bytes.split_first_chunk()?;
    let (checksum, bytes) = bytes.split_first_chunk()?;
    let (packed, rest) = bytes.split_at_checked(u32::from_le_bytes(*length) as usize)?;
    if crc32fast::hash(packed) != u32::from_le_bytes(*checksum) {
        return None;
    }
    postcard::from_bytes::<Chunk>(&inflate(packed, decoder)?).ok()?.apply(profile)?;
    Some(rest)
}

fn inflate(packed: &[u8], decoder: &mut Decoder) -> Option<Vec<u8>> {
    let mut input = InBuffer::around(packed);
    let mut plain = Vec::new();
    while plain.len() < MAX_BYTES {
        plain.reserve(plain.len().max(4096));
        let filled = plain.len();
        decoder.run(&mut input, &mut OutBuffer::around_pos(&mut plain, filled)).ok()?;
        if input.pos() == packed.len() && plain.len() < plain.capacity() {
            return Some(plain);
        }
    }
    None
}
