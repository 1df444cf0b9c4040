//! The formats that can be imported, and the options that apply to each.

use crate::Options;
use crate::error::{Problem, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Format {
    Folded,
    PerfScript,
    Callgrind,
    Counts,
    Lotus,
    Memscope,
}

impl Format {
    /// The name that the recording keeps.
    pub fn name(self) -> &'static str {
        match self {
            Self::Folded => "folded",
            Self::PerfScript => "perf-script",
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
