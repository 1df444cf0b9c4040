//! One CPU's ring buffer.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::{MmapOptions, MmapRaw};
use nix::errno::Errno;
use nix::sys::prctl;
use nix::sys::resource::{Resource, getrlimit};
use perf_event_open_sys::bindings::perf_event_mmap_page;

use super::attr;
use crate::barrier::Barrier;
use crate::machine::kernel_setting;

const PAGE: usize = 4096;
const SMALLEST: usize = 2 * PAGE;

/// A ring, which belongs to an idle event on our own thread.
///
/// Were it the job's, its descriptor would signal a hang-up for ever once that task had exited.
#[derive(Debug)]
pub struct Ring {
    /// The CPU whose records it holds.
    pub cpu: u32,
    buffer: Buffer,
}

/// The memory into which an event writes its records.
#[derive(Debug)]
pub(super) struct Buffer {
    pub fd: OwnedFd,
    map: MmapRaw,
    /// Holds a record that wraps around the ring's end.
    joined: Vec<u8>,
}

/// A ring of this size is enough at any usual rate. Every user may lock it, and a page, for each CPU.
pub const FULL_RING: usize = 512 << 10;

/// Makes one ring per CPU with `make`, all of the largest size for which locked memory suffices. Together
/// they take no more than `share` bytes, unless they are as small as they can be.
pub fn plan_rings<R>(
    cpus: &[u32],
    share: usize,
    mut make: impl FnMut(u32, usize) -> nix::Result<R>,
) -> Result<Vec<R>, Barrier> {
    // Small machines can afford more.
    let mut bytes = ((4 << 20) / cpus.len().max(1)).next_power_of_two().clamp(FULL_RING, 2 << 20);
    while bytes > SMALLEST && (bytes + PAGE) * cpus.len() > share {
        bytes /= 2;
    }
    loop {
        match cpus.iter().map(|&cpu| make(cpu, bytes)).collect() {
            Ok(rings) => return Ok(rings),
            Err(Errno::EPERM | Errno::ENOMEM) if bytes > SMALLEST => bytes /= 2,
            Err(Errno::EPERM | Errno::ENOMEM) => return Err(Barrier::LockedMemory),
            Err(errno) => return Err(Barrier::Other(errno)),
        }
    }
}

/// How many bytes of rings one of `recorders` should take, so that the last to start gets as much as the
/// first. The kernel's allowance is per user, and only what goes beyond it counts against `ulimit -l`.
pub fn fair_share(recorders: usize, online_cpus: usize) -> usize {
    if recorders <= 1 || nix::unistd::geteuid().is_root() {
        return usize::MAX;
    }
    let per_cpu = kernel_setting("perf_event_mlock_kb").map_or(FULL_RING + PAGE, |kib| (kib as usize) << 10);
    let own = getrlimit(Resource::RLIMIT_MEMLOCK).map_or(0, |(soft, _)| soft as usize);
    share_of(per_cpu.saturating_mul(online_cpus), own, recorders)
}

/// The allowance is used up first, so an early recorder leaves none of it, whatever its own limit is. Either
/// each gets by on its part of the allowance, or each on its own limit.
fn share_of(allowance: usize, own_limit: usize, recorders: usize) -> usize {
    (allowance / recorders).max(own_limit)
}

impl Ring {
    /// A ring of `bytes`, a power of two. The calling thread must outlive it.
    pub fn new(cpu: u32, bytes: usize) -> nix::Result<Self> {
        Ok(Self { cpu, buffer: Buffer::map(attr::open(attr::dummy(), 0, Some(cpu))?, bytes)? })
    }

    /// How many bytes it holds.
    pub fn capacity(&self) -> usize {
        self.buffer.capacity()
    }

    /// Hands each waiting record to `visit`, header included, then frees their room. After a full
    /// ring, one record of our own process may come.
    pub fn drain(&mut self, visit: impl FnMut(&[u8])) {
        if self.buffer.drain(visit) > self.capacity() / 4 * 3 {
            let _ = self.provoke_loss_record();
        }
    }

    /// The kernel reports a loss only with the ring's next record, which never comes if the job has left
    /// this CPU. So the calling thread, which is on it, writes one by renaming itself.
    fn provoke_loss_record(&self) -> nix::Result<()> {
        let event = attr::open(attr::renames(), 0, Some(self.cpu))?;
        attr::redirect(&event, self.buffer.fd.as_raw_fd())?;
        prctl::set_name(&prctl::get_name()?)
    }
}

impl Buffer {
    pub fn map(fd: OwnedFd, bytes: usize) -> nix::Result<Self> {
        let map = MmapOptions::new().len(PAGE + bytes).map_raw(fd.as_raw_fd());
        let map = map.map_err(|error| Errno::from_raw(error.raw_os_error().unwrap_or(libc::ENOMEM)))?;
        Ok(Self { fd, map, joined: Vec::new() })
    }

    fn capacity(&self) -> usize {
        self.map.len() - PAGE
    }

    /// Hands each waiting record to `visit`, frees their room, and returns how many bytes they took.
    pub fn drain(&mut self, mut visit: impl FnMut(&[u8])) -> usize {
        let (page, capacity) = (self.map.as_mut_ptr().cast::<perf_event_mmap_page>(), self.capacity());
        // SAFETY: the mapping starts with this structure, whose two aligned words the kernel and we
        // access only atomically.
        let (head, tail) = unsafe {
            (AtomicU64::from_ptr(&raw mut (*page).data_head), AtomicU64::from_ptr(&raw mut (*page).data_tail))
        };
        let (end, start) = (head.load(Ordering::Acquire), tail.load(Ordering::Relaxed));
        let (offset, length) = (start as usize % capacity, (end.wrapping_sub(start) as usize).min(capacity));
        let before_wrap = length.min(capacity - offset);
        // SAFETY: both parts lie in the data area between tail and head, which the kernel leaves alone
        // until the tail moves below.
        let (first, second) = unsafe {
            let data = self.map.as_ptr().add(PAGE);
            (
                std::slice::from_raw_parts(data.add(offset), before_wrap),
                std::slice::from_raw_parts(data, length - before_wrap),
            )
        };
        split_records(first, second, &mut self.joined, &mut visit);
        tail.store(end, Ordering::Release);
        length
    }
}

impl AsFd for Ring {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.buffer.fd.as_fd()
    }
}

/// Visits the records in `first` followed by `second`. Sizes are multiples of 8, so no header wraps.
fn split_records<'a>(
    mut first: &'a [u8],
    mut second: &'a [u8],
    joined: &mut Vec<u8>,
    visit: &mut impl FnMut(&[u8]),
) {
    loop {
        if first.is_empty() {
            first = std::mem::take(&mut second);
        }
        let Some(&[.., low, high]) = first.first_chunk::<8>() else { return };
        let size = usize::from(u16::from_le_bytes([low, high])).max(8);
        if let Some((record, rest)) = first.split_at_checked(size) {
            visit(record);
            first = rest;
        } else {
            let Some((end, rest)) = second.split_at_checked(size - first.len()) else { return };
            joined.clear();
            joined.extend_from_slice(first);
            joined.extend_from_slice(end);
            visit(joined);
            (first, second) = (rest, &[]);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_survive_a_wrap_at_any_word() {
        let records: Vec<Vec<u8>> = [8u8, 40, 16, 24]
            .iter()
            .map(|&size| [&[size, 0, 0, 0, 0, 0, size, 0][..], &vec![size; usize::from(size) - 8]].concat())
            .collect();
        let bytes = records.concat();
        for wrap in (0..=bytes.len()).step_by(8) {
            let mut seen = Vec::new();
            split_records(&bytes[..wrap], &bytes[wrap..], &mut Vec::new(), &mut |record| {
                seen.push(record.to_vec())
            });
            assert_eq!(seen, records);
        }
    }

    #[test]
    fn rings_shrink_until_256_of_them_fit() {
        let cpus: Vec<u32> = (0..256).map(|cpu| cpu * 2).collect();
        let within = |limit: usize| {
            let make = |cpu: u32, bytes| match (cpu as usize / 2 + 1) * (bytes + PAGE) <= limit {
                true => Ok(bytes),
                false => Err(Errno::EPERM),
            };
            plan_rings(&cpus, usize::MAX, make).map(|rings| (rings.len(), rings[0]))
        };
        assert_eq!(within(256 * (516 << 10)), Ok((256, 512 << 10)));
        assert_eq!(within(8 << 20), Ok((256, 16 << 10)));
        assert_eq!(within(64 << 10), Err(Barrier::LockedMemory));
    }

    #[test]
    fn eight_recorders_of_one_user_get_equal_rings() {
        let (cpus, allowance): (Vec<u32>, _) = ((0..64).collect(), 64 * (516 << 10));
        for (own_limit, expected) in [(64 << 10, 32 << 10), (8 << 20, 64 << 10), (usize::MAX, 512 << 10)] {
            let mut left = allowance;
            for _ in 0..8 {
                let make = |cpu: u32, bytes| {
                    let fits = (cpu as usize + 1) * (bytes + PAGE) <= own_limit.saturating_add(left);
                    fits.then_some(bytes).ok_or(Errno::EPERM)
                };
                let rings = plan_rings(&cpus, share_of(allowance, own_limit, 8), make).unwrap();
                assert_eq!(rings[0], expected);
                left = left.saturating_sub(64 * (rings[0] + PAGE));
            }
        }
    }
}
