//! Recognises a file by its first bytes.

use crate::error::{Problem, Result};
use crate::{Options, callgrind, folded, lotus, memscope};

/// Files that people bring, with what to do instead.
const FOREIGN: [(&[u8], &str); 10] = [
    (b"\xff\xfe", "it is UTF-16 text; save it as UTF-8"),
    (b"\xfe\xff", "it is UTF-16 text; save it as UTF-8"),
    (b"\x1f\x8b", "it is compressed with gzip; decompress it first"),
    (b"\x28\xb5\x2f\xfd", "it is compressed with zstd; decompress it first"),
    (b"\xfd7zXZ", "it is compressed with xz; decompress it first"),
    (b"PK\x03\x04", "it is a zip archive or a spreadsheet; import the tool's own text file"),
    (
        b"PERFILE2",
        "it is perf's binary file; fold it first: perf script | inferno-collapse-perf > out.folded",
    ),
    (b"\x7fELF", "it is a program or library; `feedscope size` reads those"),
    (b"SQLite format 3", "it is an SQLite database; have msMemScope write CSV"),
    (b"feedscope\0", "it is a recording already; give its directory to `feedscope report`"),
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Format {
    Folded,
    Callgrind,
    Counts,
    Lotus,
    Memscope,
}

impl Format {
    pub fn of(head: &[u8]) -> Result<Self> {
        refuse_foreign(head)?;
        let head = String::from_utf8_lossy(head);
        let lines = || head.split(['\n', '\r']).map(str::trim).filter(|line| !line.is_empty()).take(100);
        if lines().next().is_none() {
            return Err(Problem::new("it is empty"));
        }
        let format = if is_json(&head) {
            Self::Counts
        } else if lines().any(callgrind::is_header) {
            Self::Callgrind
        } else if lines().any(memscope::is_header) {
            Self::Memscope
        } else if lines().any(lotus::is_record) {
            Self::Lotus
        } else if lines().any(folded::is_stack)
            || lines().nth(1).is_none() && head.matches(';').nth(99).is_some()
        {
            Self::Folded
        } else {
            return Err(Problem::new(
                "it is none of the known formats: folded stacks (`a;b;c 12`), callgrind.out, PyTorch \
                 instruction counts in JSON, LotusTrace logs, or an msMemScope dump in CSV",
            ));
        };
        Ok(format)
    }

    /// The name that the recording keeps.
    pub fn name(self) -> &'static str {
        match self {
            Self::Folded => "folded",
            Self::Callgrind => "callgrind",
            Self::Counts => "pytorch-counts",
            Self::Lotus => "lotus-trace",
            Self::Memscope => "memscope",
        }
    }

    /// Refuses an option that would do nothing.
    pub fn accepts(self, options: &Options) -> Result<()> {
        let useless = [
            ("--select", options.select.is_some() && !matches!(self, Self::Counts | Self::Lotus)),
            ("--denoise", options.denoise && !matches!(self, Self::Counts | Self::Callgrind)),
            ("--unit", options.unit.is_some() && self != Self::Folded),
            ("--raw-names", options.raw_names && self != Self::Counts),
        ];
        match useless.iter().find(|(_, useless)| *useless) {
            Some((flag, _)) => {
                Err(Problem::new(format!("{flag} does not apply to the {} format", self.name())))
            }
            None => Ok(()),
        }
    }
}

pub(crate) fn refuse_foreign(head: &[u8]) -> Result<()> {
    match FOREIGN.iter().find(|(magic, _)| head.starts_with(magic)) {
        Some((_, advice)) => Err(Problem::new(*advice)),
        None if head.iter().take(512).any(|&byte| byte == 0) => {
            Err(Problem::new("it is binary, or UTF-16 text; only UTF-8 text can be imported"))
        }
        None => Ok(()),
    }
}

/// Folded stacks may start with a bracket too, as in `[unknown];main 3`.
fn is_json(head: &str) -> bool {
    let inside = head.trim_start().strip_prefix(['{', '[']);
    inside.is_some_and(|inside| inside.trim_start().starts_with(['"', '{', '}', ']']))
}
