//! The library that the kernel maps into every process. It has no file.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use super::Elf;

impl Elf {
    /// A copy of this process's vdso, which every 64-bit process on the machine shares.
    pub fn vdso() -> Option<Self> {
        let maps = fs::read("/proc/self/maps").ok()?;
        let maps = String::from_utf8_lossy(&maps);
        let line = maps.lines().find(|line| line.ends_with(" [vdso]"))?;
        let (start, end) = line.split(' ').next()?.split_once('-')?;
        let (start, end) = (u64::from_str_radix(start, 16).ok()?, u64::from_str_radix(end, 16).ok()?);
        let mut image = vec![0; end.checked_sub(start)? as usize];
        File::open("/proc/self/mem").ok()?.read_exact_at(&mut image, start).ok()?;
        Self::parse(image.into()).ok()
    }
}
