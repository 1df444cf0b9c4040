//! The text of `perf script`, which inferno folds into stacks.

use std::io::{self, BufReader, Read};

use feedscope_profile::Unit;
use inferno::collapse::Collapse;
use inferno::collapse::perf::{Folder, Options};
use percent_encoding::{AsciiSet, percent_decode, utf8_percent_encode};

use crate::draft::Draft;
use crate::error::{Problem, Result, quote};
use crate::folded;
use crate::text::{Input, Lines};

/// What the first line of a sample says: `COMMAND PID [CPU] TIME: [PERIOD] EVENT: …`.
struct Heading<'a> {
    event: &'a str,
    has_period: bool,
}

fn heading(line: &str) -> Option<Heading<'_>> {
    let is_number = |word: &str| word.parse::<u64>().is_ok();
    let is_time = |word: &str| {
        let parts = word.strip_suffix(':').and_then(|time| time.split_once('.'));
        parts.is_some_and(|(seconds, fraction)| is_number(seconds) && is_number(fraction))
    };
    let mut words = line.split_whitespace().skip(2).skip_while(|word| !is_time(word)).skip(1).peekable();
    let has_period = words.next_if(|word| is_number(word)).is_some();
    Some(Heading { event: words.next()?.strip_suffix(':')?, has_period })
}

fn headings(text: &str) -> impl Iterator<Item = Heading<'_>> {
    text.split(['\n', '\r']).filter(|line| !line.starts_with('#')).filter_map(heading)
}

pub(crate) fn is_output(head: &str) -> bool {
    let mut lines = head.split(['\n', '\r']).filter(|line| !line.trim().is_empty() && !line.starts_with('#'));
    lines.by_ref().take(10).any(|line| heading(line).is_some())
}

/// `text` as ASCII, since inferno cuts names at byte offsets and panics inside a longer character.
fn escaped(text: &str) -> String {
    const ESCAPE: &AsciiSet = &AsciiSet::EMPTY.add(b'%');
    utf8_percent_encode(text, ESCAPE).to_string()
}

/// A file's lines, escaped, with one kind of ending and within the limits, and a blank line after the last.
struct Cleaned<'a> {
    lines: Lines<'a>,
    line: io::Cursor<String>,
    has_ended: bool,
    problem: Option<Problem>,
}

impl Read for Cleaned<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.line.position() == self.line.get_ref().len() as u64 && !self.has_ended {
            let next = self.lines.next().unwrap_or_else(|problem| {
                self.problem = Some(problem);
                None
            });
            self.has_ended = next.is_none();
            self.line = io::Cursor::new(escaped(next.map_or("", |(_, line)| line)) + "\n");
        }
        self.line.read(buffer)
    }
}

pub(crate) fn read(input: Input, draft: &mut Draft) -> Result<()> {
    let head = String::from_utf8_lossy(input.head()).into_owned();
    let first = headings(&head).next().ok_or_else(|| Problem::new("it holds no sample"))?;
    if let Some(other) = headings(&head).find(|other| other.event != first.event) {
        draft.warn(format!(
            "Only the first event, {}, is read. For {}, use `perf script --per-event-dump`.",
            quote(first.event),
            quote(other.event)
        ));
    }
    let event = match first.event.split([':', '/']).next().unwrap_or_default() {
        _ if !first.has_period => ("samples", Unit::Count),
        "cpu-clock" | "task-clock" => ("time", Unit::Nanoseconds),
        _ => (first.event, Unit::Count),
    };
    let mut options = Options::default();
    (options.annotate_kernel, options.nthreads) = (true, 1);
    options.event_filter = first.event.split(':').next().map(escaped);
    let mut cleaned =
        Cleaned { lines: input.lines(), line: Default::default(), has_ended: false, problem: None };
    let mut stacks = Vec::new();
    Folder::from(options).collapse(BufReader::new(&mut cleaned), &mut stacks)?;
    cleaned.lines.warn_of_encoding(draft);
    cleaned.problem.map_or(Ok(()), Err)?;
    folded::read_collapsed(&percent_decode(&stacks).decode_utf8_lossy(), event, draft)
}
