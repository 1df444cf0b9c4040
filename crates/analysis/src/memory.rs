//! Tells a leak from churn, and from the copy-on-write growth of forked workers.
//!
//! All three fault pages in. Churn gives them back, so no level rises. Copy-on-write turns shared
//! pages into private ones, so only the private level does. A leak raises the anonymous level too.

use std::collections::BTreeMap;
use std::ops::Range;

use feedscope_attribute::{Attribution, RowId, fault_event};
use feedscope_profile::keys::gauge;
use feedscope_profile::{FrameId, ProcessId, Profile, SpanKind, StackId, Table};
use serde::Serialize;

use crate::thresholds::{
    CHURN, EARLY_RISE, JUMP, LATE_RISE, LEAST_GROWTH, LEAST_READINGS, MOST, READ_EVERY, TAIL, TOO_FEW_FAULTS,
    WARMING,
};
use crate::{Subject, ratio, seconds, sum};

const PAGE: u64 = 4096;

/// How a process's memory behaved once it had warmed up.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Pattern {
    /// It stayed level.
    Steady,
    /// It stayed level, but was given back and faulted in again and again.
    Churn,
    /// It grew steadily.
    Leak,
    /// Pages shared with the parent became private steadily.
    CopyOnWrite,
    /// There were too few readings to tell.
    TooShort,
}

impl Pattern {
    /// A short lower-case name.
    pub fn name(self) -> &'static str {
        match self {
            Self::Steady => "steady",
            Self::Churn => "churn",
            Self::Leak => "leak",
            Self::CopyOnWrite => "copy-on-write",
            Self::TooShort => "too short to tell",
        }
    }
}

/// The code whose page faults best explain a pattern.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Culprit {
    /// Its row's name.
    pub row: String,
    /// Its innermost Python frames, or native ones where it has none, outermost first.
    pub place: String,
    /// Its stack with the most faults.
    #[serde(skip)]
    pub stack: StackId,
}

/// The memory of one process.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct ProcessMemory {
    /// The process.
    #[serde(skip)]
    pub process: ProcessId,
    /// Its pid.
    pub pid: u32,
    /// Its role.
    pub role: String,
    /// The highest reading of its private memory.
    pub peak_bytes: u64,
    /// Its page faults, at 4 KiB each.
    pub faulted_bytes: u64,
    /// How it behaved.
    pub pattern: Pattern,
    /// Its steady growth, or zero.
    pub growth_bytes_per_minute: f64,
    /// The same for each batch that it made, where batches were traced.
    pub growth_bytes_per_batch: Option<f64>,
    /// What grew or churned.
    pub culprit: Option<Culprit>,
    /// For how long it must be recorded at work, where there were too few readings.
    pub needs_seconds: Option<f64>,
}

/// What `record --memory` shows.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Memory {
    /// Every process whose memory was read.
    pub processes: Vec<ProcessMemory>,
}

/// The facts about one process.
#[derive(Default)]
struct Facts {
    private: Vec<(u64, u64)>,
    anonymous: Vec<(u64, u64)>,
    /// Indices of its page-fault samples.
    faults: Vec<usize>,
    /// When it was seen at all.
    seen: Option<Range<u64>>,
    /// When it was seen preprocessing or running the model.
    working: Option<Range<u64>>,
    /// When it was last seen importing.
    imported: u64,
    batches: Vec<u64>,
}

/// The memory of each process, over the time of its selected samples.
pub(crate) fn memory(subject: Subject) -> Memory {
    let Subject { profile, attribution, .. } = subject;
    if profile.memory_gauges().next().is_none() {
        return Memory::default();
    }
    let facts = facts(subject);
    Memory {
        processes: facts.iter().filter_map(|(id, facts)| judge(profile, attribution, id, facts)).collect(),
    }
}

fn facts(subject: Subject) -> Table<ProcessId, Facts> {
    let Subject { profile, attribution, .. } = subject;
    let widen = |range: &mut Option<Range<u64>>, time: u64| {
        *range = Some(range.as_ref().map_or(time..time, |range| range.start.min(time)..range.end.max(time)));
    };
    let mut all = profile.processes.map(|_| Facts::default());
    let fault = fault_event(profile);
    let mut whole = true;
    for (index, (sample, label)) in profile.samples.iter().zip(&attribution.labels).enumerate() {
        if !subject.sees(sample) {
            whole = false;
            continue;
        }
        let facts = &mut all[profile.threads[sample.thread].process];
        widen(&mut facts.seen, sample.time);
        if attribution.rows[label.row].preprocessing || label.row == RowId::MODEL {
            widen(&mut facts.working, sample.time);
        } else if label.row == RowId::START_UP {
            facts.imported = facts.imported.max(sample.time);
        }
        facts.faults.extend((Some(sample.event) == fault).then_some(index));
    }
    for reading in &profile.gauges {
        let facts = &mut all[reading.process];
        if whole || facts.seen.as_ref().is_some_and(|seen| seen.contains(&reading.time)) {
            match profile.names[reading.name].as_str() {
                gauge::PRIVATE => facts.private.push((reading.time, reading.value)),
                gauge::ANONYMOUS => facts.anonymous.push((reading.time, reading.value)),
                _ => {}
            }
        }
    }
    for span in profile.spans.iter().filter(|span| span.kind == SpanKind::Preprocess) {
        all[profile.threads[span.thread].process].batches.push(span.start);
    }
    all
}

fn judge(
    profile: &Profile,
    attribution: &Attribution,
    process: ProcessId,
    facts: &Facts,
) -> Option<ProcessMemory> {
    let peak_bytes = facts.private.iter().map(|&(_, value)| value).max()?;
    let last = facts.private.iter().map(|&(time, _)| time).max()?;
    let first = facts.private.iter().map(|&(time, _)| time).min()?;
    let active = facts.working.clone().unwrap_or(facts.imported.max(first)..last);
    // Caches and allocators fill at first.
    let window = active.start + active.end.saturating_sub(active.start) / WARMING..active.end;
    let length = seconds(window.end.saturating_sub(window.start));
    let faulted = |within: &dyn Fn(u64) -> bool| {
        let faults = facts.faults.iter().map(|&index| &profile.samples[index]);
        sum(faults.filter(|sample| within(sample.time)).map(|sample| sample.weight)).saturating_mul(PAGE)
    };
    let (pattern, rate) =
        match (growth(&facts.private, &window), growth(&facts.anonymous, &window).unwrap_or(0.0)) {
            (None, _) => (Pattern::TooShort, 0.0),
            (Some(private), anonymous) if anonymous > 0.0 && anonymous >= MOST * private => {
                (Pattern::Leak, anonymous)
            }
            (Some(private), _) if private > 0.0 => (Pattern::CopyOnWrite, private),
            _ if faulted(&|time| window.contains(&time)) / CHURN > peak_bytes => (Pattern::Churn, 0.0),
            _ => (Pattern::Steady, 0.0),
        };
    let batches = facts.batches.iter().filter(|time| window.contains(time)).count();
    Some(ProcessMemory {
        process,
        pid: profile.processes[process].pid,
        role: attribution.process_role(process).to_owned(),
        peak_bytes,
        faulted_bytes: faulted(&|_| true),
        pattern,
        growth_bytes_per_minute: 60.0 * rate,
        growth_bytes_per_batch: (batches > 0).then(|| rate * length / batches as f64),
        needs_seconds: (pattern == Pattern::TooShort).then(|| {
            let between = ratio(seconds(last - first), facts.private.len() as f64 - 1.0).max(READ_EVERY);
            // The first fifth is left out, and a reading may fall just outside each end.
            ((1.0 + 1.0 / (WARMING - 1) as f64) * between * (LEAST_READINGS + 2) as f64).ceil()
        }),
        culprit: match pattern {
            Pattern::Steady | Pattern::TooShort => None,
            _ => culprit(profile, attribution, &facts.faults, &window, rate * length),
        },
    })
}

/// Bytes a second by which the floor of `readings` rises steadily, or zero. `None` if they are too few.
fn growth(readings: &[(u64, u64)], window: &Range<u64>) -> Option<f64> {
    let mut floor: Vec<_> = readings.iter().copied().filter(|(time, _)| window.contains(time)).collect();
    if floor.len() < LEAST_READINGS {
        return None;
    }
    floor.sort_unstable();
    // The floor is the lowest level still to come, which leaves out buffers that are freed again.
    // Of the last readings we cannot know that.
    for at in (1..floor.len()).rev() {
        if floor[at].1 < floor[at - 1].1 {
            floor[at - 1] = floor[at];
        }
    }
    floor.truncate(floor.len() - floor.len().div_ceil(TAIL));
    let (first, middle, last) = (floor[0], floor[floor.len() / 2], floor[floor.len() - 1]);
    let rise = (last.1 - first.1) as f64;
    let no_jump = floor.windows(2).all(|pair| ((pair[1].1 - pair[0].1) as f64) < JUMP * rise);
    let goes_on =
        (last.1 - middle.1) as f64 >= LATE_RISE * rise && (middle.1 - first.1) as f64 >= EARLY_RISE * rise;
    Some(if rise >= LEAST_GROWTH && no_jump && goes_on {
        ratio(rise, seconds(last.0 - first.0))
    } else {
        0.0
    })
}

/// The line whose faults come nearest to `grown` bytes; with no growth, the one with the most.
///
/// The line with the most faults is often an innocent churner beside the leak.
fn culprit(
    profile: &Profile,
    attribution: &Attribution,
    faults: &[usize],
    window: &Range<u64>,
    grown: f64,
) -> Option<Culprit> {
    let mut lines = BTreeMap::<(RowId, FrameId), BTreeMap<StackId, f64>>::new();
    for &index in faults.iter().filter(|&&index| window.contains(&profile.samples[index].time)) {
        let (sample, label) = (&profile.samples[index], &attribution.labels[index]);
        let stack = label.under.unwrap_or(sample.stack);
        let line = attribution.python_frame(stack).or_else(|| telling(profile, attribution, stack).next());
        let stacks = lines.entry((label.row, line.unwrap_or(profile.stacks[stack].frame))).or_default();
        *stacks.entry(stack).or_default() += sample.weight as f64 * PAGE as f64;
    }
    let misfit = |stacks: &BTreeMap<StackId, f64>| {
        let bytes: f64 = stacks.values().sum();
        // Too few faults explain growth worse than too many.
        if grown > 0.0 { (bytes / grown).ln().max(TOO_FEW_FAULTS * (grown / bytes).ln()) } else { -bytes }
    };
    let ((row, _), stacks) = lines.iter().min_by(|a, b| misfit(a.1).total_cmp(&misfit(b.1)))?;
    let (&stack, _) = stacks.iter().max_by(|a, b| a.1.total_cmp(b.1))?;
    let mut frames: Vec<_> =
        telling(profile, attribution, stack).take(3).map(|frame| describe(profile, frame)).collect();
    frames.reverse();
    Some(Culprit { row: attribution.rows[*row].name.clone(), place: frames.join(" > "), stack })
}

/// The Python frames of `stack`, or if it has none its own native ones, innermost first.
fn telling<'a>(
    profile: &'a Profile,
    attribution: &'a Attribution,
    stack: StackId,
) -> impl Iterator<Item = FrameId> + 'a {
    use feedscope_profile::FrameKind::{Native, Python};
    let language = if attribution.python_frame(stack).is_some() { Python } else { Native };
    profile.walk(stack).filter(move |&frame| {
        profile.function_of(frame).kind == language && !attribution.is_incidental(frame)
    })
}

fn describe(profile: &Profile, frame: FrameId) -> String {
    let (function, line) = (profile.function_of(frame), profile.frames[frame].line);
    match Some(function.file_name()).filter(|file| !file.is_empty() && line != 0) {
        Some(file) => format!("{} ({file}:{line})", function.name),
        None => function.name.clone(),
    }
}
