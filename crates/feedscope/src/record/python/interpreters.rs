//! The interpreters of the job's processes, as readers use them.

use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use feedscope_cpython::{Catalog, Interpreter, Memory};
use feedscope_sampler::{Remote, proc};
use rustc_hash::FxHashMap;

use super::Reading;
use crate::record::shared::Table;

/// A process's memory, as the interpreter's reader wants it.
pub(super) struct JobMemory<'a>(pub Remote, pub StackCopy<'a>);

/// Where the kernel's copy of a sampled stack starts, and its bytes. Empty by default.
pub type StackCopy<'a> = (u64, &'a [u8]);

impl Memory for JobMemory<'_> {
    fn stack_copy(&self) -> StackCopy<'_> {
        self.1
    }

    fn read(&self, address: u64, buffer: &mut [u8]) -> bool {
        self.0.read(address, buffer).is_ok()
    }

    fn read_many(&self, pieces: &mut [(u64, &mut [u8])]) -> usize {
        let mut left = Some(self.0.read_pieces(pieces).unwrap_or(0));
        let mut is_filled = |length| {
            left = left.and_then(|left| left.checked_sub(length));
            left.is_some()
        };
        pieces.iter().take_while(|(_, buffer)| is_filled(buffer.len())).count()
    }
}

/// Thread ids get reused, so what they stand for in another pid namespace is forgotten after this long.
const INNER_IDS_KEPT: Duration = Duration::from_secs(10);

#[derive(Default)]
struct InnerIds {
    known: FxHashMap<u32, u32>,
    since: Option<Instant>,
}

impl InnerIds {
    fn of(&mut self, tid: u32) -> u32 {
        if self.since.is_none_or(|since| since.elapsed() > INNER_IDS_KEPT) {
            *self = Self { known: FxHashMap::default(), since: Some(Instant::now()) };
        }
        *self.known.entry(tid).or_insert_with(|| proc::inner_id(tid))
    }
}

struct Running {
    interpreter: Interpreter,
    /// The ids by which threads know themselves; `None` if the process shares our pid namespace.
    inner_ids: Option<InnerIds>,
}

struct Entry {
    running: Mutex<Running>,
    /// The interpreter's static data, in which the GIL is the only lock that threads wait on.
    data: Vec<Range<u64>>,
}

#[derive(Default)]
pub struct Interpreters {
    by_pid: Table<Arc<Entry>>,
    pub(super) catalog: Catalog,
}

impl Interpreters {
    pub(super) fn insert(&self, pid: u32, interpreter: Interpreter, data: Vec<Range<u64>>) {
        let inner_ids = (proc::inner_id(pid) != pid).then(InnerIds::default);
        self.by_pid
            .set(pid, Arc::new(Entry { running: Mutex::new(Running { interpreter, inner_ids }), data }));
    }

    /// Gives a forked `child` its parent's interpreter, unless it has one.
    pub fn inherit(&self, parent: u32, child: u32) {
        if let (Some(entry), false) = (self.by_pid.get(parent), self.has(child)) {
            let interpreter = entry.running.lock().unwrap_or_else(PoisonError::into_inner).interpreter.fork();
            self.insert(child, interpreter, entry.data.clone());
        }
    }

    pub fn remove(&self, pid: u32) {
        self.by_pid.remove(pid);
    }

    pub fn has(&self, pid: u32) -> bool {
        self.by_pid.get(pid).is_some()
    }

    /// Whether the futex at `address` in `pid` is the global interpreter lock.
    pub fn is_gil(&self, pid: u32, address: u64) -> bool {
        self.by_pid.get(pid).is_some_and(|entry| entry.data.iter().any(|range| range.contains(&address)))
    }

    /// Reads the frames of the thread `tid` of `pid`.
    pub fn read(&self, pid: u32, tid: u32) -> Reading {
        self.read_sampled(pid, tid, StackCopy::default())
    }

    /// The same for a thread that has just been sampled, which saves reading its C stack again.
    pub fn read_sampled(&self, pid: u32, tid: u32, stack: StackCopy) -> Reading {
        let Some(entry) = self.by_pid.get(pid) else { return Reading::Unknown };
        let Running { interpreter, inner_ids } =
            &mut *entry.running.lock().unwrap_or_else(PoisonError::into_inner);
        let inner = inner_ids.as_mut().map_or(tid, |ids| ids.of(tid));
        match interpreter.read(&JobMemory(Remote::new(tid), stack), inner) {
            Ok(frames) if frames.is_empty() => Reading::NoFrames,
            Ok(frames) => Reading::Frames(frames.into()),
            Err(failure) => Reading::Failed(failure.name()),
        }
    }
}
