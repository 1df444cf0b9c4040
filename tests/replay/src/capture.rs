//! Reads what `programs/capture.c` wrote.

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use feedscope_unwind::Registers;

/// As in `capture.c`.
const MAX_STACK: usize = 1 << 20;

/// An executable mapping.
#[derive(Debug, Clone)]
pub struct Mapping {
    /// Its process addresses.
    pub range: Range<u64>,
    /// Its offset in the file.
    pub offset: u64,
    /// The mapped file's path, `[vdso]`, or nothing for anonymous memory.
    pub name: String,
    /// The file that holds its bytes.
    pub file: PathBuf,
}

/// One moment of a thread.
#[derive(Debug, Clone)]
pub struct Sample {
    /// In perf's order.
    pub perf_registers: [u64; 17],
    /// From the stack pointer to the top.
    pub stack: Vec<u8>,
    /// The return addresses of the calls that were seen to run and have not returned, innermost first.
    pub truth: Vec<u64>,
    /// The stack pointer of the outermost of those callers. Nothing is known of the frames above.
    pub truth_top: u64,
}

impl Sample {
    /// All of its registers.
    pub fn registers(&self) -> Registers {
        Registers::from_perf(&self.perf_registers)
    }
}

/// A process's mappings and samples.
pub struct Capture {
    /// In order of address.
    pub mappings: Vec<Mapping>,
    samples: Vec<u8>,
}

impl Capture {
    pub(crate) fn read(directory: &Path) -> Self {
        let hex = |text| u64::from_str_radix(text, 16).unwrap();
        let maps = fs::read_to_string(directory.join("maps")).unwrap();
        let mappings = maps.lines().map(|line| {
            let fields: Vec<_> = line.splitn(6, ' ').collect();
            let (start, end) = fields[0].split_once('-').unwrap();
            let name = fields[5].trim().to_owned();
            let dumped = directory.join(format!("memory-{:x}", hex(start)));
            let file = if dumped.exists() { dumped } else { name.clone().into() };
            Mapping { range: hex(start)..hex(end), offset: hex(fields[2]), name, file }
        });
        Self { mappings: mappings.collect(), samples: fs::read(directory.join("samples")).unwrap() }
    }

    /// The samples, in the order taken.
    pub fn samples(&self) -> impl Iterator<Item = Sample> {
        let mut rest = &self.samples[..];
        let mut mirror = vec![0; MAX_STACK];
        std::iter::from_fn(move || {
            let head = words(rest.split_off(..21 * 8)?);
            let [calls, size, changed] = [17, 18, 19].map(|index| head[index] as usize);
            let mut truth = words(rest.split_off(..calls * 8)?);
            truth.reverse();
            let stack = &mut mirror[MAX_STACK - size..];
            stack[..changed].copy_from_slice(rest.split_off(..changed)?);
            Some(Sample {
                perf_registers: *head.first_chunk()?,
                stack: stack.to_vec(),
                truth,
                truth_top: head[20] + 8,
            })
        })
    }
}

fn words(bytes: &[u8]) -> Vec<u64> {
    bytes.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word)).collect()
}
