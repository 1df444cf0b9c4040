//! Reads of another process's memory. They neither stop it nor signal it.

use std::fs::File;
use std::io::{self, IoSliceMut};
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, Ordering};

use nix::errno::Errno;
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;

/// The most pieces that one system call takes.
const IOV_MAX: usize = 1024;

/// Set once `/proc/PID/mem` has worked where a seccomp filter refused the system call.
static USE_PROC: AtomicBool = AtomicBool::new(false);

/// The memory of one process.
#[derive(Debug, Clone, Copy)]
pub struct Remote {
    tid: u32,
}

impl Remote {
    /// The memory of the process that the thread `tid` is in.
    pub fn new(tid: u32) -> Self {
        Self { tid }
    }

    /// Fills `buffer` from `address`.
    pub fn read(&self, address: u64, buffer: &mut [u8]) -> io::Result<()> {
        let wanted = buffer.len();
        match self.read_pieces(&mut [(address, buffer)])? == wanted {
            true => Ok(()),
            false => Err(Errno::EFAULT.into()),
        }
    }

    /// Fills the buffers in order up to the first unreadable byte, and returns how many bytes it read.
    pub fn read_pieces(&self, pieces: &mut [(u64, &mut [u8])]) -> io::Result<usize> {
        if USE_PROC.load(Ordering::Relaxed) {
            return self.through_proc(pieces);
        }
        match self.directly(pieces) {
            Err(refusal @ (Errno::EPERM | Errno::ENOSYS)) => {
                let read = self.through_proc(pieces).map_err(|_| refusal)?;
                USE_PROC.store(true, Ordering::Relaxed);
                Ok(read)
            }
            result => Ok(result?),
        }
    }

    fn directly(&self, pieces: &mut [(u64, &mut [u8])]) -> nix::Result<usize> {
        let mut total = 0;
        for batch in pieces.chunks_mut(IOV_MAX) {
            let remote: Vec<_> = batch
                .iter()
                .map(|(base, buffer)| RemoteIoVec { base: *base as usize, len: buffer.len() })
                .collect();
            let mut local: Vec<_> = batch.iter_mut().map(|(_, buffer)| IoSliceMut::new(buffer)).collect();
            let read = match process_vm_readv(Pid::from_raw(self.tid as i32), &mut local, &remote) {
                Err(Errno::EFAULT) => 0,
                result => result?,
            };
            total += read;
            if read < remote.iter().map(|piece| piece.len).sum() {
                break;
            }
        }
        Ok(total)
    }

    fn through_proc(&self, pieces: &mut [(u64, &mut [u8])]) -> io::Result<usize> {
        let memory = File::open(format!("/proc/{}/mem", self.tid))?;
        let mut total = 0;
        for (address, buffer) in pieces {
            let read = memory.read_at(buffer, *address).unwrap_or(0);
            total += read;
            if read < buffer.len() {
                break;
            }
        }
        Ok(total)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_ways_stop_at_the_first_unreadable_piece() {
        let (remote, source) = (Remote::new(std::process::id()), *b"feedscope");
        let address = source.as_ptr() as u64;
        for direct in [true, false] {
            let (mut first, mut hole, mut last) = ([0; 4], [0; 4], [0; 4]);
            let pieces = &mut [(address, &mut first[..]), (8, &mut hole[..]), (address, &mut last[..])];
            let read =
                if direct { remote.directly(pieces).unwrap() } else { remote.through_proc(pieces).unwrap() };
            assert_eq!((read, &first, last), (4, b"feed", [0; 4]));
        }
        assert!(remote.read(8, &mut [0]).is_err());
    }
}
