//! Folded stacks: one line of `outer;inner count` per stack.

use feedscope_profile::{FrameId, FrameKind, Function, StackId, Unit};
use feedscope_symbols::Name;
use rustc_hash::FxHashMap;

use crate::Options;
use crate::draft::{Draft, add_to, check_depth, check_records};
use crate::error::{Problem, Result, quote};
use crate::text::{Input, integer};

/// Any sampled profile has rare stacks. Where even they count this much, the counts are not samples.
const LEAST_PERIOD: u64 = 10_000;
/// Rounding to whole counts may move this share of the total.
const ROUNDING: f64 = 0.01;
/// So many lines above the stacks may be a title.
const TITLE_LINES: usize = 5;

pub(crate) fn is_stack(line: &str) -> bool {
    let count = line.rsplit_once(char::is_whitespace).map(|(_, count)| count);
    !is_comment(line) && count.is_some_and(|count| count.parse::<f64>().is_ok_and(f64::is_finite))
}

fn is_comment(line: &str) -> bool {
    line == "#" || line.starts_with("# ")
}

/// A line's count. Other tools write fractions too.
#[derive(Clone, Copy)]
struct Count {
    whole: u64,
    fraction: f64,
}

impl Count {
    fn parse(text: &str) -> Result<Self> {
        let parts =
            text.split_once('.').filter(|(_, decimals)| decimals.bytes().all(|it| it.is_ascii_digit()));
        let (whole, decimals) = parts.unwrap_or((text, ""));
        let fraction = format!("0.{decimals}").parse().unwrap_or(0.0);
        Ok(Self { whole: if whole.is_empty() { 0 } else { integer("count", whole)? }, fraction })
    }

    fn times(self, scale: u64) -> u64 {
        self.whole.saturating_mul(scale).saturating_add((self.fraction * scale as f64).round() as u64)
    }
}

/// The lines that have been read.
#[derive(Default)]
struct Stacks {
    frames: FxHashMap<String, FrameId>,
    counts: Vec<(StackId, Count)>,
    total: u64,
    /// How many have a second number before their count.
    two_counts: usize,
}

impl Stacks {
    fn add(&mut self, line: &str, draft: &mut Draft) -> Result<()> {
        let (names, count) = split(line)?;
        let count = Count::parse(count)?;
        add_to(&mut self.total, count.whole)?;
        let names = names.split(';').filter(|name| !name.is_empty());
        check_depth(names.clone().count())?;
        let frame = |name: &str| match self.frames.get(name) {
            Some(&known) => known,
            None => *self.frames.entry(name.to_owned()).or_insert(frame(name, draft)),
        };
        let path: Vec<_> = names.clone().map(frame).collect();
        self.counts.push((draft.builder.stack(path), count));
        self.two_counts += usize::from(names.clone().next_back().is_some_and(is_stack));
        check_records(self.counts.len() + draft.builder.profile.stacks.len())
    }

    /// Adds the samples. Fractions are rounded, in thousandths if whole units would move the shares.
    fn finish(&self, (name, unit): (&str, Unit), draft: &mut Draft) -> Result<()> {
        let rounding: f64 = self.counts.iter().map(|(_, it)| it.fraction.min(1.0 - it.fraction)).sum();
        let is_coarse = unit == Unit::Count && rounding > ROUNDING * self.total as f64;
        let (name, scale) = if is_coarse { ("thousandths", 1000) } else { (name, 1) };
        if rounding > 0.0 {
            let precision = if is_coarse { "thousandths" } else { "whole numbers" };
            draft.warn(format!("Counts with a point are read as fractions, and rounded to {precision}."));
        }
        let (event, thread) = (draft.event(name, unit), draft.thread(0, 0));
        self.counts
            .iter()
            .try_for_each(|&(stack, count)| draft.add(event, thread, 0, stack, count.times(scale)))
    }
}

/// A line's frames and its count.
fn split(line: &str) -> Result<(&str, &str)> {
    // py-spy writes a bare count for the samples in which no Python code ran.
    let (names, count) = line.rsplit_once(char::is_whitespace).unwrap_or(("", line));
    if !count.contains(|c: char| c.is_ascii_digit()) {
        return Err(Problem::new(format!("{} does not end in a space and a count", quote(line))));
    }
    Ok((names.trim_end(), count))
}

/// Whether `line` could be words for people, as in `Experiment 2024`, rather than a function's name.
fn reads_as_title(line: &str) -> bool {
    let words = split(line).map_or(line, |(names, _)| names);
    let is_prose = words.starts_with(char::is_uppercase) || words.contains(' ');
    is_prose && !words.contains([';', '(', '<', '[', '_']) && !words.contains("::")
}

pub(crate) fn read(input: Input, options: &Options, draft: &mut Draft) -> Result<()> {
    let (mut stacks, mut lines) = (Stacks::default(), input.lines());
    // Whether these are titles or stacks of one frame shows only once the others are known.
    let mut leading = Vec::new();
    lines.each(draft, |line, draft| match () {
        _ if is_comment(line) => Ok(()),
        _ if stacks.counts.is_empty() && leading.len() < TITLE_LINES && reads_as_title(line) => {
            leading.push(line.to_owned());
            Ok(())
        }
        _ => stacks.add(line, draft),
    })?;
    lines.warn_of_cut(draft);
    let has_calls = draft.builder.profile.stacks.values().any(|node| node.parent.is_some());
    for line in leading {
        if is_stack(&line) && (!has_calls || stacks.frames.contains_key(split(&line)?.0)) {
            stacks.add(&line, draft)?;
        } else {
            draft.warn(format!(
                "The line {} is taken for a title, and left out. If it is a stack, move it to the end.",
                quote(&line)
            ));
        }
    }
    let lines = stacks.counts.len();
    if lines > 1 && stacks.two_counts == lines {
        draft.warn(
            "Every line ends in two numbers, as in a differential file. The first was read as part of a name: \
             import each profile by itself and compare them with `feedscope diff`.",
        );
    }
    let least = stacks.counts.iter().map(|(_, count)| count.whole).filter(|&whole| whole > 0).min();
    if let Some(least @ LEAST_PERIOD..) = least.filter(|_| options.unit.is_none() && lines > 3) {
        draft.warn(format!(
            "The smallest count is {least}, so the counts may be periods, not samples, and their sampling \
             error larger than shown. For perf's CPU clock and feedscope's own export, use --unit nanoseconds."
        ));
    }
    let unit = options.unit.unwrap_or(Unit::Count);
    let name = match unit {
        Unit::Count => "samples",
        Unit::Nanoseconds => "time",
        Unit::Bytes => "bytes",
    };
    stacks.finish((name, unit), draft)
}

/// Reads the stacks that a collapser has just written, in the event with this name and unit.
pub(crate) fn read_collapsed(text: &str, event: (&str, Unit), draft: &mut Draft) -> Result<()> {
    let mut stacks = Stacks::default();
    text.lines().try_for_each(|line| stacks.add(line, draft))?;
    stacks.finish(event, draft)
}

/// perf's folders mark a kernel frame with `_[k]`. py-spy writes `name (file:line)` and `name (library)`.
fn frame(text: &str, draft: &mut Draft) -> FrameId {
    if let Some(name) = text.strip_suffix("_[k]") {
        return draft.frame(Function::named(FrameKind::Kernel, name), 0);
    }
    let Some((name, place)) = text.strip_suffix(')').and_then(|text| text.rsplit_once(" (")) else {
        return draft.frame(native(text), 0);
    };
    let numbered = place.rsplit_once(':').and_then(|(file, line)| Some((file, line.parse().ok()?)));
    let (file, line) = numbered.unwrap_or((place, 0));
    if file.ends_with(".py") || file.starts_with('<') && file.ends_with('>') {
        draft.python_frame(name, file, line)
    } else if file.ends_with(".so") || file.contains(".so.") || file == "[vdso]" {
        let library = draft.library(file);
        draft.frame(Function { library, ..native(name) }, line)
    } else if numbered.is_some() {
        draft.frame(Function { file: file.into(), ..native(name) }, line)
    } else {
        draft.frame(native(text), 0)
    }
}

fn native(text: &str) -> Function {
    let is_cpp = text.contains("::") && text.contains(['<', '(']);
    let Name { short, full } = match text {
        _ if text.starts_with("_Z") || text.starts_with("_R") => Name::of(text.as_bytes()),
        _ if is_cpp => Name::of_demangled(text),
        _ => Name { short: text.into(), full: String::new() },
    };
    Function { full_name: full, ..Function::named(FrameKind::Native, short) }
}
