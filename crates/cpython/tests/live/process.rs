//! A child process as the crate sees it: its memory and its mapped files.

use std::cell::Cell;
use std::fs;
use std::io::IoSliceMut;
use std::ops::Range;

use feedscope_cpython::{Image, Memory};
use feedscope_symbols::Elf;
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;

/// A process's memory, and what reading it has cost.
pub struct Remote {
    pub pid: u32,
    /// Calls and pieces.
    pub cost: Cell<(usize, usize)>,
}

impl Remote {
    pub fn new(pid: u32) -> Self {
        Self { pid, cost: Cell::default() }
    }
}

impl Memory for Remote {
    fn read(&self, address: u64, buffer: &mut [u8]) -> bool {
        self.read_many(&mut [(address, buffer)]) == 1
    }

    fn read_many(&self, pieces: &mut [(u64, &mut [u8])]) -> usize {
        self.cost.update(|(calls, before)| (calls + 1, before + pieces.len()));
        let remote: Vec<_> =
            pieces.iter().map(|(at, buffer)| RemoteIoVec { base: *at as usize, len: buffer.len() }).collect();
        let mut local: Vec<_> = pieces.iter_mut().map(|(_, buffer)| IoSliceMut::new(buffer)).collect();
        let mut left = process_vm_readv(Pid::from_raw(self.pid as i32), &mut local, &remote).unwrap_or(0);
        remote.iter().map_while(|piece| left.checked_sub(piece.len).map(|rest| left = rest)).count()
    }
}

/// A mapped file, which can pretend to have lost its symbols or its section headers.
#[derive(Clone)]
pub struct Mapped {
    pub path: String,
    pub has_symbols: bool,
    pub has_sections: bool,
    elf: Elf,
    bias: u64,
}

impl Mapped {
    /// The files that `pid` runs code from.
    pub fn all(pid: u32) -> Vec<Self> {
        let parse = |line: &str| {
            let fields: Vec<_> = line.split_whitespace().collect();
            let path = fields.get(5).filter(|_| fields[1].contains('x'))?.to_string();
            let elf = Elf::parse(fs::read(&path).ok()?.into()).ok()?;
            let hex = |text| u64::from_str_radix(text, 16).unwrap();
            let bias = elf.load_bias(hex(fields[0].split_once('-')?.0), hex(fields[2]), true)?;
            Some(Self { path, has_symbols: true, has_sections: true, elf, bias })
        };
        fs::read_to_string(format!("/proc/{pid}/maps")).unwrap().lines().filter_map(parse).collect()
    }
}

impl Image for Mapped {
    fn path(&self) -> &str {
        &self.path
    }

    fn symbol(&self, name: &str) -> Option<u64> {
        Some(self.elf.exported_address(name).filter(|_| self.has_symbols)? + self.bias)
    }

    fn section(&self, name: &str) -> Option<Range<u64>> {
        let section = self.elf.section_header(name).filter(|_| self.has_sections)?.addresses();
        Some(section.start + self.bias..section.end + self.bias)
    }

    fn writable(&self) -> Vec<Range<u64>> {
        let segments = self.elf.segments().iter().filter(|segment| segment.writable);
        segments
            .map(|segment| segment.address + self.bias..segment.address + self.bias + segment.memory_size)
            .collect()
    }
}
