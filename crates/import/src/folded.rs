//! Folded stacks: one line of `outer;inner count` per stack.

use feedscope_profile::{FrameId, FrameKind, Function, Unit};
use feedscope_symbols::Name;
use rustc_hash::FxHashMap;

use crate::Options;
use crate::draft::{Draft, check_depth};
use crate::error::{Problem, Result, quote};
use crate::text::{Input, integer};

/// Any sampled profile has rare stacks. Where even they count this much, the counts are not samples.
const LEAST_PERIOD: u64 = 10_000;

pub(crate) fn is_stack(line: &str) -> bool {
    let count = line.rsplit_once(char::is_whitespace).map(|(_, count)| count);
    !is_comment(line) && count.is_some_and(|count| count.parse::<f64>().is_ok_and(f64::is_finite))
}

fn is_comment(line: &str) -> bool {
    line == "#" || line.starts_with("# ")
}

pub(crate) fn read(input: Input, options: &Options, draft: &mut Draft) -> Result<()> {
    let unit = options.unit.unwrap_or(Unit::Count);
    let name = match unit {
        Unit::Count => "samples",
        Unit::Nanoseconds => "time",
        Unit::Bytes => "bytes",
    };
    let (event, thread) = (draft.event(name, unit), draft.thread(0, 0));
    let mut frames = FxHashMap::<String, FrameId>::default();
    let (mut stacks, mut two_counts, mut least) = (0, 0, u64::MAX);
    input.lines().each(draft, |line, draft| {
        if is_comment(line) {
            return Ok(());
        }
        // py-spy writes a bare count for the samples in which no Python code ran.
        let (names, count) = line.rsplit_once(char::is_whitespace).unwrap_or(("", line));
        if !count.contains(|c: char| c.is_ascii_digit()) {
            return Err(Problem::new(format!("{} does not end in a space and a count", quote(line))));
        }
        let count = integer("count", count)?;
        let names = names.trim_end().split(';').filter(|name| !name.is_empty());
        check_depth(names.clone().count())?;
        let frame = |name: &str| match frames.get(name) {
            Some(&known) => known,
            None => *frames.entry(name.to_owned()).or_insert(frame(name, draft)),
        };
        let path: Vec<_> = names.clone().map(frame).collect();
        let stack = draft.builder.stack(path);
        stacks += 1;
        two_counts += usize::from(names.clone().next_back().is_some_and(is_stack));
        least = if count > 0 { least.min(count) } else { least };
        draft.add(event, thread, 0, stack, count)
    })?;
    if stacks > 1 && two_counts == stacks {
        draft.warn(
            "Every line ends in two numbers, as in a differential file. The first was read as part of a name: \
             import each profile by itself and compare them with `feedscope diff`.",
        );
    }
    if options.unit.is_none() && stacks > 3 && (LEAST_PERIOD..u64::MAX).contains(&least) {
        draft.warn(format!(
            "The smallest count is {least}, so the counts may be periods, not samples, and their sampling \
             error larger than shown. For perf's CPU clock and feedscope's own export, use --unit nanoseconds."
        ));
    }
    Ok(())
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
