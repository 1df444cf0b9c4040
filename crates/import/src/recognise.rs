//! Recognises a file's format by its first bytes.

use crate::error::{Problem, Result};
use crate::format::Format;
use crate::{callgrind, folded, foreign, lotus, memscope, perf_script};

pub(crate) fn format_of(head: &[u8]) -> Result<Format> {
    foreign::refuse(head)?;
    let head = String::from_utf8_lossy(head);
    let lines = || head.split(['\n', '\r']).map(str::trim).filter(|line| !line.is_empty()).take(100);
    if lines().next().is_none() {
        return Err(Problem::new("it is empty"));
    }
    let format = if is_json(&head) {
        Format::Counts
    } else if lines().any(callgrind::is_header) {
        Format::Callgrind
    } else if lines().any(memscope::is_header) {
        Format::Memscope
    } else if perf_script::is_output(&head) {
        Format::PerfScript
    } else if lines().any(lotus::is_record) {
        Format::Lotus
    } else if lines().any(folded::is_stack) || lines().nth(1).is_none() && head.matches(';').nth(99).is_some()
    {
        Format::Folded
    } else {
        return Err(Problem::new(
            "it is none of the known formats: folded stacks (`a;b;c 12`), the output of `perf script`, \
             callgrind.out, PyTorch instruction counts in JSON, LotusTrace logs, or an msMemScope dump in CSV",
        ));
    };
    Ok(format)
}

/// Folded stacks may start with a bracket too, as in `[unknown];main 3`.
fn is_json(head: &str) -> bool {
    let inside = head.trim_start().strip_prefix(['{', '[']);
    inside.is_some_and(|inside| inside.trim_start().starts_with(['"', '{', '}', ']']))
}
