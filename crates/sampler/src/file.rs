//! The files that the job has mapped.

use std::ffi::OsString;
use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use bytes::Bytes;

use crate::proc::Mapping;

/// Maps all of `file`, read-only.
pub fn map_file(file: &File) -> io::Result<Bytes> {
    // SAFETY: the bytes change only if somebody rewrites a library in place, which installers avoid
    // because it crashes every process that runs it. All parsers treat them as untrusted.
    let map = unsafe { memmap2::Mmap::map(file) }?;
    Ok(Bytes::from_owner(map))
}

/// Opens the very file behind `mapping`, even if its path now leads elsewhere.
pub fn open_mapped(pid: u32, mapping: &Mapping) -> Option<File> {
    let mut in_root = OsString::from(format!("/proc/{pid}/root"));
    in_root.push(&mapping.path);
    // The link in map_files is right by construction, but following it needs a capability.
    let exact = format!("/proc/{pid}/map_files/{:x}-{:x}", mapping.start, mapping.end);
    let named =
        [PathBuf::from(in_root), mapping.path.clone(), format!("/proc/{pid}/exe").into(), exact.into()];
    // Devices are not compared: on overlayfs and btrfs, stat and the mapping report different ones.
    let is_it = |file: &File| file.metadata().is_ok_and(|found| found.ino() == mapping.inode);
    let descriptors = || std::fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    let mut candidates =
        named.into_iter().chain(std::iter::once_with(descriptors).flatten().map(|fd| fd.path()));
    candidates.find_map(|path| open_regular(&path).filter(is_it))
}

/// Opens `path` only if it is a regular file: opening a device or a pipe has effects.
fn open_regular(path: &Path) -> Option<File> {
    path.metadata().ok().filter(|found| found.is_file())?;
    OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(path).ok()
}
