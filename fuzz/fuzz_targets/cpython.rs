//! The memory of an interpreter of each version.
#![no_main]

use std::ops::Range;

use feedscope_cpython::{Catalog, Discovery, Image, Memory, discover};

const HEAP: u64 = 0x10_0000;
const HEAP_BYTES: u64 = 0x4_0000;
/// Where `Py_Version` lies.
const VERSION: u64 = 0x1000;

/// The input, repeated all over the heap.
struct Job {
    minor: u8,
    heap: Vec<u8>,
}

impl Job {
    /// Three bytes make a word. Most random words would be neither a pointer nor a small number.
    fn new(minor: u8, free_threaded: bool, input: &[u8]) -> Self {
        let word = |&[kind, low, high]: &[u8; 3]| match (kind % 4, u64::from(u16::from_le_bytes([low, high])))
        {
            (0, value) => value,
            (1, value) => value << (kind / 4),
            (2, value) => !value,
            (_, value) => HEAP + value * 8 % HEAP_BYTES,
        };
        // From 3.13 on the runtime starts with a cookie, and the offsets that follow come from the input.
        let published = [u64::from_le_bytes(*b"xdebugpy"), version_word(minor), free_threaded.into()];
        let words = published.into_iter().filter(|_| minor >= 13).chain(input.as_chunks().0.iter().map(word));
        Self { minor, heap: words.chain([0]).flat_map(u64::to_le_bytes).collect() }
    }
}

fn version_word(minor: u8) -> u64 {
    u32::from_be_bytes([3, minor, 0, 0xf0]).into()
}

impl Memory for Job {
    fn read(&self, address: u64, buffer: &mut [u8]) -> bool {
        if address == VERSION && buffer.len() == 8 {
            buffer.copy_from_slice(&version_word(self.minor).to_le_bytes());
            return true;
        }
        let offset = address.wrapping_sub(HEAP);
        if offset.saturating_add(buffer.len() as u64) > HEAP_BYTES {
            return false;
        }
        let (mut from, mut rest) = (offset as usize % self.heap.len(), buffer);
        while let Some(part) =
            rest.split_off_mut(..rest.len().min(self.heap.len() - from)).filter(|part| !part.is_empty())
        {
            part.copy_from_slice(&self.heap[from..][..part.len()]);
            from = 0;
        }
        true
    }
}

impl Image for Job {
    fn path(&self) -> &str {
        "python"
    }

    fn symbol(&self, name: &str) -> Option<u64> {
        match name {
            "_PyRuntime" => Some(HEAP),
            "Py_Version" => Some(VERSION),
            _ => None,
        }
    }

    fn section(&self, _name: &str) -> Option<Range<u64>> {
        None
    }

    fn writable(&self) -> Vec<Range<u64>> {
        Vec::new()
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [version, change, heap @ ..] = input else { return };
    let mut job = Job::new(9 + version % 7, *version >= 128, heap);
    let Discovery::Found(mut interpreter) = discover(&job, &job, &Catalog::default()) else { return };
    let _ = interpreter.read(&job, 1);
    // Later reads rely on what the first has cached, while the job's memory moves on.
    let at = usize::from(*change) * 8 % job.heap.len();
    job.heap[at] ^= 8;
    let _ = interpreter.read(&job, 1);
    let _ = interpreter.fork().read(&job, 2);
});
