//! A process's mappings.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

/// One executable mapping.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Mapping {
    /// Its first address.
    pub start: u64,
    /// The address after its last.
    pub end: u64,
    /// The offset of `start` in the file.
    pub offset: u64,
    /// The file's device, as major and minor number.
    pub device: (u32, u32),
    /// The file's inode; zero for anonymous memory.
    pub inode: u64,
    /// The path in the job's mount namespace, a name such as `[vdso]`, or empty.
    pub path: PathBuf,
}

impl Mapping {
    pub(crate) fn path_from(bytes: &[u8]) -> PathBuf {
        let path = bytes.strip_suffix(b" (deleted)").unwrap_or(bytes);
        OsStr::from_bytes(if path == b"//anon" { b"" } else { path }).into()
    }
}

/// The executable mappings of `pid`.
pub fn maps(pid: u32) -> io::Result<Vec<Mapping>> {
    let text = std::fs::read(format!("/proc/{pid}/maps"))?;
    Ok(text.split(|&byte| byte == b'\n').filter_map(parse).collect())
}

/// Our own mapping that begins at `start`, executable or not.
pub(crate) fn own_mapping(start: u64) -> Option<Mapping> {
    let (text, range) = (std::fs::read("/proc/self/maps").ok()?, format!("{start:08x}-"));
    let line = text.split(|&byte| byte == b'\n').find(|line| line.starts_with(range.as_bytes()))?;
    parse_with(line, 'r')
}

fn parse(line: &[u8]) -> Option<Mapping> {
    parse_with(line, 'x')
}

fn parse_with(line: &[u8], permission: char) -> Option<Mapping> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut word = || str::from_utf8(fields.next()?).ok();
    let hex = |digits| u64::from_str_radix(digits, 16).ok();
    let (start, end) = word()?.split_once('-')?;
    word().filter(|permissions| permissions.contains(permission))?;
    let (offset, (major, minor), inode) = (word()?, word()?.split_once(':')?, word()?);
    Some(Mapping {
        start: hex(start)?,
        end: hex(end)?,
        offset: hex(offset)?,
        device: (hex(major)? as u32, hex(minor)? as u32),
        inode: inode.parse().ok()?,
        path: Mapping::path_from(fields.next().unwrap_or_default().trim_ascii_start()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_keep_spaces_and_odd_bytes_and_lose_the_deleted_mark() {
        let mapping = parse(b"1000-3000 r-xp 00002000 fe:01 42      /a b/\xff.so (deleted)").unwrap();
        assert_eq!(mapping.path.as_os_str().as_bytes(), b"/a b/\xff.so");
        assert_eq!(
            (mapping.end, mapping.offset, mapping.device, mapping.inode),
            (0x3000, 0x2000, (254, 1), 42)
        );
        assert_eq!(parse(b"1000-3000 rwxp 00000000 00:00 0 ").unwrap().path, PathBuf::new());
        assert_eq!(parse(b"1000-3000 rw-p 00000000 00:00 0 "), None);
    }
}
