//! A tiny ring that follows one thread from CPU to CPU, and is readable when the thread leaves one.
//!
//! A CPU's ring wakes its reader for samples only. This one holds nothing but bare switch records of
//! 8 bytes, in and out by turns, and the kernel signals it at the third and at every second after
//! that. If those are the switches out, all is well. If they are the switches in, a woken thread that
//! preempts the watched one would wake itself without end: the ring is then [out of
//! step](Switched::in_step). A pause in which an even number of switches are dropped mends that, since
//! the kernel ends it with a record of 24 bytes.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use nix::errno::Errno;
use perf_event_open_sys::bindings::*;
use perf_event_open_sys::ioctls;

use super::attr;
use super::ring::Buffer;

/// The size of a switch record.
const RECORD: u32 = 8;
const RING_BYTES: usize = 4096;

/// The switches of one thread.
#[derive(Debug)]
pub struct Switches {
    ring: Buffer,
    /// All that has been written, in units of a switch record.
    written: usize,
}

/// What a thread has done since its ring was last read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Switched {
    /// How often it got or left a CPU.
    pub count: usize,
    /// Whether it blocked at the last of those.
    pub blocked: bool,
    /// Whether the ring is signalled when the thread leaves a CPU, and not when it gets one.
    pub in_step: bool,
}

impl Switches {
    /// Starts following the thread `tid`. Its ring signals a hang-up once the thread has ended.
    pub fn follow(tid: u32) -> nix::Result<Self> {
        Ok(Self {
            ring: Buffer::map(attr::open(attr::switches(2 * RECORD), tid, None)?, RING_BYTES)?,
            written: 0,
        })
    }

    /// Empties the ring. `None` if it held no switch.
    pub fn read(&mut self) -> Option<Switched> {
        let (mut switched, mut count) = (None, 0);
        self.ring.drain(|record| {
            let Some(&[a, b, c, d, low, high, ..]) = record.first_chunk::<8>() else { return };
            self.written += record.len() / RECORD as usize;
            if u32::from_le_bytes([a, b, c, d]) == PERF_RECORD_SWITCH {
                let misc = u32::from(u16::from_le_bytes([low, high]));
                let is_out = misc & PERF_RECORD_MISC_SWITCH_OUT != 0;
                let blocked = is_out && misc & PERF_RECORD_MISC_SWITCH_OUT_PREEMPT == 0;
                count += 1;
                switched = Some(Switched { count, blocked, in_step: is_out == (self.written % 2 == 1) });
            }
        });
        switched
    }

    /// Makes the kernel drop the records and send no signal, or ends that.
    pub fn pause(&self, paused: bool) -> nix::Result<()> {
        // SAFETY: the request takes a number by value.
        Errno::result(unsafe { ioctls::PAUSE_OUTPUT(self.as_fd().as_raw_fd(), paused.into()) }).map(drop)
    }
}

impl AsFd for Switches {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.ring.fd.as_fd()
    }
}
