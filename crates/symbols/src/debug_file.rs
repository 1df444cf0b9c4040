//! Finds the symbols and DWARF that were split off a file.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bytes::Bytes;

use crate::Elf;
use crate::elf::{MAX_INFLATED, RawSymbols};
use crate::raw::{c_string, hex};

/// Opens a path as the job would see it.
pub type OpenFile<'a> = &'a dyn Fn(&Path) -> Option<Bytes>;

const DEBUG_ROOT: &str = "/usr/lib/debug";

/// The separate debug file of `elf`, which lies at `path`. One from another build is never returned.
pub(crate) fn separate(elf: &Elf, path: &Path, open: OpenFile) -> Option<(Elf, PathBuf)> {
    by_build_id(elf.build_id(), open).or_else(|| by_link(elf, path, open))
}

fn by_build_id(id: &str, open: OpenFile) -> Option<(Elf, PathBuf)> {
    let (folder, rest) = id.split_at_checked(2)?;
    let path = PathBuf::from(format!("{DEBUG_ROOT}/.build-id/{folder}/{rest}.debug"));
    let found = Elf::parse(open(&path)?).ok()?;
    (found.build_id() == id).then_some((found, path))
}

fn by_link(elf: &Elf, path: &Path, open: OpenFile) -> Option<(Elf, PathBuf)> {
    let link = elf.section(".gnu_debuglink")?.data;
    let name = OsStr::from_bytes(c_string(&link, 0)?);
    let checksum = u32::from_le_bytes(*link.last_chunk()?);
    let folder = path.parent()?;
    let mirrored = Path::new(DEBUG_ROOT).join(folder.strip_prefix("/").unwrap_or(folder));
    let candidates = [folder.join(name), folder.join(".debug").join(name), mirrored.join(name)];
    candidates.into_iter().filter(|candidate| candidate != path).find_map(|candidate| {
        let found = Elf::parse(open(&candidate)?).ok()?;
        // The checksum reads the whole file, so build ids decide where both files have one.
        let same_build = match (elf.build_id(), found.build_id()) {
            ("", _) | (_, "") => crc32fast::hash(found.data()) == checksum,
            (ours, theirs) => ours == theirs,
        };
        same_build.then_some((found, candidate))
    })
}

/// The file into which `dwz` moved the DWARF that `debug` shares with others.
pub(crate) fn supplement(debug: &Elf, path: &Path, open: OpenFile) -> Option<Elf> {
    let link = debug.section(".gnu_debugaltlink")?.data;
    let name = c_string(&link, 0)?;
    let id = hex(&link[name.len() + 1..]);
    let named = || Elf::parse(open(&path.parent()?.join(OsStr::from_bytes(name)))?).ok();
    named().filter(|found| found.build_id() == id).or_else(|| Some(by_build_id(&id, open)?.0))
}

/// The symbol table that has the functions which are not exported, with the file that holds it.
pub(crate) fn full_symbols(elf: &Elf, separate: Option<&Elf>) -> Option<(Elf, RawSymbols)> {
    let with_table = |file: &Elf| Some((file.clone(), file.symtab()?));
    separate.and_then(with_table).or_else(|| with_table(elf)).or_else(|| with_table(&embedded(elf)?))
}

/// MiniDebugInfo: an xz-compressed ELF file with the symbols that are not exported.
fn embedded(elf: &Elf) -> Option<Elf> {
    let packed = elf.section(".gnu_debugdata")?.data;
    let mut plain = Bounded(Vec::new());
    lzma_rs::xz_decompress(&mut &packed[..], &mut plain).ok()?;
    Elf::parse(plain.0.into()).ok()
}

struct Bounded(Vec<u8>);

impl Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if (self.0.len() + bytes.len()) as u64 > MAX_INFLATED {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
