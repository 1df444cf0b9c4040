//! Events to sample beside the clock, by perf's names.

use perf_event_open_sys::bindings::*;

/// One event, sampled once every `period` occurrences.
///
/// The period is fixed: one that adapts lags behind a bursty event and charges the wrong step.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Counter {
    /// Its usual name.
    pub name: String,
    /// Occurrences per sample.
    pub period: u64,
    pub(super) kind: u32,
    pub(super) config: u64,
}

/// Names (the usual one first), type, code, and occurrences per second in code that is full of them.
type Known = (&'static [&'static str], u32, u32, u64);

const fn cache(level: u32, result: u32) -> u32 {
    level | PERF_COUNT_HW_CACHE_OP_READ << 8 | result << 16
}

const ACCESS: u32 = PERF_COUNT_HW_CACHE_RESULT_ACCESS;
const MISS: u32 = PERF_COUNT_HW_CACHE_RESULT_MISS;
const RAW_RATE: u64 = 200_000_000;

#[rustfmt::skip]
const KNOWN: &[Known] = &[
    (&["cycles", "cpu-cycles"], PERF_TYPE_HARDWARE, PERF_COUNT_HW_CPU_CYCLES, 3_000_000_000),
    (&["instructions"], PERF_TYPE_HARDWARE, PERF_COUNT_HW_INSTRUCTIONS, 6_000_000_000),
    (&["ref-cycles"], PERF_TYPE_HARDWARE, PERF_COUNT_HW_REF_CPU_CYCLES, 3_000_000_000),
    (&["cache-references"], PERF_TYPE_HARDWARE, PERF_COUNT_HW_CACHE_REFERENCES, 100_000_000),
    (&["cache-misses"], PERF_TYPE_HARDWARE, PERF_COUNT_HW_CACHE_MISSES, 20_000_000),
    (&["branches", "branch-instructions"], PERF_TYPE_HARDWARE, PERF_COUNT_HW_BRANCH_INSTRUCTIONS, 1_000_000_000),
    (&["branch-misses"], PERF_TYPE_HARDWARE, PERF_COUNT_HW_BRANCH_MISSES, 20_000_000),
    (&["stalled-cycles-frontend", "idle-cycles-frontend"], PERF_TYPE_HARDWARE, PERF_COUNT_HW_STALLED_CYCLES_FRONTEND, 1_000_000_000),
    (&["stalled-cycles-backend", "idle-cycles-backend"], PERF_TYPE_HARDWARE, PERF_COUNT_HW_STALLED_CYCLES_BACKEND, 1_000_000_000),
    (&["L1-dcache-loads"], PERF_TYPE_HW_CACHE, cache(PERF_COUNT_HW_CACHE_L1D, ACCESS), 2_000_000_000),
    (&["L1-dcache-load-misses"], PERF_TYPE_HW_CACHE, cache(PERF_COUNT_HW_CACHE_L1D, MISS), 100_000_000),
    (&["L1-icache-load-misses"], PERF_TYPE_HW_CACHE, cache(PERF_COUNT_HW_CACHE_L1I, MISS), 50_000_000),
    (&["LLC-loads"], PERF_TYPE_HW_CACHE, cache(PERF_COUNT_HW_CACHE_LL, ACCESS), 50_000_000),
    (&["LLC-load-misses"], PERF_TYPE_HW_CACHE, cache(PERF_COUNT_HW_CACHE_LL, MISS), 10_000_000),
    (&["dTLB-load-misses"], PERF_TYPE_HW_CACHE, cache(PERF_COUNT_HW_CACHE_DTLB, MISS), 10_000_000),
    (&["iTLB-load-misses"], PERF_TYPE_HW_CACHE, cache(PERF_COUNT_HW_CACHE_ITLB, MISS), 5_000_000),
    (&["page-faults", "faults"], PERF_TYPE_SOFTWARE, PERF_COUNT_SW_PAGE_FAULTS, 50_000),
    (&["minor-faults"], PERF_TYPE_SOFTWARE, PERF_COUNT_SW_PAGE_FAULTS_MIN, 50_000),
    (&["major-faults"], PERF_TYPE_SOFTWARE, PERF_COUNT_SW_PAGE_FAULTS_MAJ, 1_000),
];

impl Counter {
    pub(super) fn clock(period: u64) -> Self {
        Self { name: "cpu".into(), period, kind: PERF_TYPE_SOFTWARE, config: PERF_COUNT_SW_CPU_CLOCK.into() }
    }

    /// Every name that [`Counter::parse`] knows, raw codes aside.
    pub fn names() -> impl Iterator<Item = &'static str> {
        KNOWN.iter().flat_map(|known| known.0).copied()
    }

    /// Parses a name or a raw code such as `r01c2`, with an optional `/period=N/`. Without one, busy
    /// code yields about `frequency` samples a second.
    pub fn parse(text: &str, frequency: u32) -> Option<Self> {
        let (name, period) = match text.split_once("/period=") {
            Some((name, period)) => {
                (name, Some(period.trim_end_matches('/').parse().ok().filter(|n| *n > 0)?))
            }
            None => (text, None),
        };
        let (name, kind, config, rate) = match KNOWN
            .iter()
            .find(|known| known.0.iter().any(|alias| alias.eq_ignore_ascii_case(name)))
        {
            Some(&(names, kind, config, rate)) => (names[0], kind, config.into(), rate),
            None => (name, PERF_TYPE_RAW, u64::from_str_radix(name.strip_prefix('r')?, 16).ok()?, RAW_RATE),
        };
        // A prime period cannot fall into step with a loop.
        let is_prime = |n: &u64| (2..=n.isqrt()).all(|divisor| !n.is_multiple_of(divisor));
        let period = period.or_else(|| ((rate / u64::from(frequency.max(1))).max(1)..).find(is_prime))?;
        Some(Self { name: name.to_owned(), period, kind, config })
    }

    /// Whether it needs the CPU's performance monitoring unit.
    pub fn is_hardware(&self) -> bool {
        self.kind != PERF_TYPE_SOFTWARE
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_aliases_raw_codes_and_periods_parse() {
        let parse = |text| Counter::parse(text, 99).map(|c| (c.name, c.kind, c.config, c.period));
        assert_eq!(parse("faults"), Some(("page-faults".into(), PERF_TYPE_SOFTWARE, 2, 509)));
        assert_eq!(parse("r01c2/period=7/"), Some(("r01c2".into(), PERF_TYPE_RAW, 0x1c2, 7)));
        assert_eq!(parse("llc-load-misses").map(|counter| counter.2), Some(0x10002));
        assert_eq!([parse("cycle"), parse("rxyz"), parse("cycles/period=0/")], [None, None, None]);
    }
}
