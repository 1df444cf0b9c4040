//! `callgrind.out.PID`, in the format of Valgrind's manual. Cachegrind's files are a subset of it.

use feedscope_profile::{FrameKind, Function};
use rustc_hash::FxHashMap;

use crate::Options;
use crate::draft::{Draft, add_to, check_records};
use crate::error::{Problem, Result, quote};
use crate::text::{Input, integer};

/// Callgrind has 20 events at most.
const MAX_EVENTS: usize = 256;

pub(crate) fn is_header(line: &str) -> bool {
    line == "# callgrind format" || line.starts_with("events:") && !line.contains(';')
}

pub(crate) fn read(input: Input, options: &Options, draft: &mut Draft) -> Result<()> {
    let mut parser = Parser { positions: 1, ..Parser::default() };
    let mut lines = input.lines();
    lines.each(draft, |line, _| parser.line(line))?;
    if parser.stated_total.is_none() {
        lines.warn_of_cut(draft);
    }
    parser.check(draft)?;
    parser.write(options, draft)
}

/// Names that a file gives once, as `(7) name`, and then repeats as `(7)`.
#[derive(Default)]
struct Abbreviations(FxHashMap<u64, String>);

impl Abbreviations {
    fn expand(&mut self, text: &str) -> Result<String> {
        let split = text.strip_prefix('(').and_then(|rest| rest.split_once(')'));
        let Some((id, name)) = split.and_then(|(id, name)| Some((id.parse().ok()?, name.trim()))) else {
            return Ok(text.to_owned());
        };
        if !name.is_empty() {
            self.0.insert(id, name.to_owned());
        }
        self.0
            .get(&id)
            .cloned()
            .ok_or_else(|| Problem::new(format!("the name ({id}) is used but never given")))
    }

    /// The same for objects and callees, which Callgrind itself may leave without a name.
    fn expand_or_keep(&mut self, text: &str) -> String {
        self.expand(text).unwrap_or_else(|_| text.to_owned())
    }
}

/// What tells one function from another: its name alone does not.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct FunctionKey {
    object: String,
    file: String,
    function: String,
}

/// One function's counts, by event.
struct Costs {
    key: FunctionKey,
    own: Vec<u64>,
    calls: Vec<u64>,
}

/// What the next line of numbers stands for.
#[derive(Clone, Copy, Default, PartialEq)]
enum Next {
    #[default]
    Own,
    Call,
    /// A function's call of itself, whose cost its own lines hold already.
    Recursion,
}

#[derive(Default)]
struct Parser {
    events: Vec<String>,
    positions: usize,
    pid: u32,
    objects: Abbreviations,
    files: Abbreviations,
    names: Abbreviations,
    here: FunctionKey,
    callee: String,
    callee_object: Option<String>,
    next: Next,
    functions: Vec<Costs>,
    known: FxHashMap<FunctionKey, usize>,
    current: Option<usize>,
    /// The sum of each event, and what the `totals:` lines say of the first.
    sums: Vec<u64>,
    stated_total: Option<u64>,
    promises_total: bool,
}

impl Parser {
    fn line(&mut self, line: &str) -> Result<()> {
        if line.starts_with(|c: char| c.is_ascii_digit() || "+-*".contains(c)) {
            return self.costs(line);
        }
        let (key, rest) = line.split_at(line.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(line.len()));
        match rest.split_at_checked(1) {
            _ if line.starts_with('#') => Ok(()),
            _ if self.next != Next::Own => {
                Err(Problem::new("the `calls=` line before this one has no cost line"))
            }
            Some(("=", value)) => self.position(key, value.trim()),
            Some((":", value)) => self.header(key, value.trim()),
            _ => Err(Problem::new(format!("{} is not a line of a Callgrind file", quote(line)))),
        }
    }

    fn header(&mut self, key: &str, value: &str) -> Result<()> {
        let words = value.split_whitespace();
        match key {
            "events" if words.clone().count() > MAX_EVENTS => {
                return Err(Problem::new(format!("it has more than the limit of {MAX_EVENTS} events")));
            }
            "events" if self.events.is_empty() => {
                self.events = words.map(String::from).collect();
                self.sums = vec![0; self.events.len()];
            }
            "events" if !words.clone().eq(&self.events) => {
                return Err(Problem::new(
                    "this part counts other events than the first; import each by itself",
                ));
            }
            "positions" => self.positions = words.count(),
            "pid" => self.pid = value.parse().unwrap_or(0),
            "creator" => self.promises_total = value.starts_with("callgrind-"),
            "totals" => {
                add_to(self.stated_total.get_or_insert(0), number(words.into_iter().next().unwrap_or("0"))?)?
            }
            _ => {}
        }
        Ok(())
    }

    fn position(&mut self, key: &str, value: &str) -> Result<()> {
        match key {
            "ob" => self.here.object = self.objects.expand_or_keep(value),
            // Code that was inlined from another file still counts for the function that holds it.
            "fl" | "fi" | "fe" => self.here.file = self.files.expand(value)?,
            "fn" => {
                self.here.function = self.names.expand(value)?;
                self.enter()?;
            }
            "cob" => self.callee_object = Some(self.objects.expand_or_keep(value)),
            "cfn" => self.callee = self.names.expand_or_keep(value),
            "cfi" | "cfl" | "jfi" => _ = self.files.expand_or_keep(value),
            "jfn" | "frfn" => _ = self.names.expand_or_keep(value),
            "calls" => {
                let same_object = self.callee_object.take().is_none_or(|object| object == self.here.object);
                self.next = if same_object && self.callee == self.here.function {
                    Next::Recursion
                } else {
                    Next::Call
                };
            }
            "jump" | "jcnd" | "rec" => {}
            _ => return Err(Problem::new(format!("{} is not a key of a Callgrind file", quote(key)))),
        }
        Ok(())
    }

    fn enter(&mut self) -> Result<()> {
        if self.events.is_empty() {
            return Err(Problem::new("a function comes before the `events:` line"));
        }
        let index = *self.known.entry(self.here.clone()).or_insert(self.functions.len());
        if index == self.functions.len() {
            let zeros = vec![0; self.events.len()];
            self.functions.push(Costs { key: self.here.clone(), own: zeros.clone(), calls: zeros });
        }
        self.current = Some(index);
        check_records(self.functions.len() * self.events.len())
    }

    fn costs(&mut self, line: &str) -> Result<()> {
        let current = self.current.ok_or_else(|| Problem::new("counts come before the first `fn=` line"))?;
        let (costs, next) = (&mut self.functions[current], std::mem::take(&mut self.next));
        for (event, word) in line.split_whitespace().skip(self.positions).enumerate() {
            if event >= self.events.len() {
                return Err(Problem::new("the line has more counts than the `events:` line has names"));
            }
            let count = number(word)?;
            match next {
                Next::Own => {
                    add_to(&mut costs.own[event], count)?;
                    add_to(&mut self.sums[event], count)?;
                }
                Next::Call => costs.calls[event] = costs.calls[event].saturating_add(count),
                Next::Recursion => {}
            }
        }
        Ok(())
    }

    fn check(&self, draft: &mut Draft) -> Result<()> {
        let (Some(event), Some(&sum)) = (self.events.first(), self.sums.first()) else {
            return Err(Problem::new("it has no `events:` line"));
        };
        match self.stated_total {
            Some(total) if total != sum => draft.warn(format!(
                "The file's counts of {event} add up to {sum}, but its `totals:` line says {total}: \
                 it has been edited or damaged."
            )),
            None if self.promises_total => {
                draft.warn("The file has no `totals:` line, so it is cut off and its counts are too low.");
            }
            _ => {}
        }
        Ok(())
    }

    fn write(self, options: &Options, draft: &mut Draft) -> Result<()> {
        let events: Vec<_> = self.events.iter().map(|name| super::events(name, draft)).collect();
        let thread = draft.thread(self.pid, self.pid);
        for Costs { key, own, calls } in &self.functions {
            if options.denoise && super::is_noise(&format!("{}:{}", key.file, key.function)) {
                continue;
            }
            let known = |name: &'_ str| if name == "???" { String::new() } else { name.to_owned() };
            let library = draft.library(&known(&key.object));
            let function = Function::named(FrameKind::Native, &key.function);
            let frame = draft.frame(Function { file: known(&key.file), library, ..function }, 0);
            let stack = draft.builder.push(None, frame);
            for (event, [own_event, inclusive_event]) in events.iter().enumerate() {
                // Functions that call each other in a circle count the same work again on every round.
                let inclusive = own[event].saturating_add(calls[event]).min(self.sums[event]);
                draft.add(*own_event, thread, 0, stack, own[event])?;
                draft.add(*inclusive_event, thread, 0, stack, inclusive)?;
            }
        }
        Ok(())
    }
}

fn number(word: &str) -> Result<u64> {
    match word.strip_prefix("0x").and_then(|digits| u64::from_str_radix(digits, 16).ok()) {
        Some(value) => Ok(value),
        None if word == "." => Ok(0),
        None => integer("count", word),
    }
}
