//! Reads the dump's rows, finding its columns by name.

use feedscope_profile::{FrameId, FrameKind, Function};

use super::pools::{Block, Key};
use super::{Action, Row};
use crate::draft::{Draft, check_depth, check_records};
use crate::error::{Problem, Result, quote};
use crate::text::{Input, Record, Records, Timestamps, integer, split_roughly};

const REQUIRED: [&str; 7] =
    ["Event", "Event Type", "Name", "Timestamp(ns)", "Process Id", "Thread Id", "Attr"];
const OPTIONAL: [&str; 4] = ["ID", "Device Id", "Ptr", "Call Stack(Python)"];
/// Events that say nothing about operators' times or pools' levels.
const IGNORED: [&str; 5] = ["SYSTEM", "ACCESS", "KERNEL_LAUNCH", "SNAPSHOT", "MSTX"];

/// Whether two headings differ only in case, spaces and punctuation.
fn same_heading(a: &str, b: &str) -> bool {
    let letters =
        |text| str::bytes(text).filter(u8::is_ascii_alphanumeric).map(|byte| byte.to_ascii_lowercase());
    letters(a).eq(letters(b))
}

fn are_headings(cells: &[&str]) -> bool {
    REQUIRED.iter().filter(|name| cells.iter().any(|cell| same_heading(cell, name))).count() >= 4
}

pub(crate) fn is_header(line: &str) -> bool {
    are_headings(&split_roughly(line).1)
}

struct Columns {
    required: [usize; REQUIRED.len()],
    optional: [Option<usize>; OPTIONAL.len()],
    count: usize,
}

impl Columns {
    fn new(cells: &[&str]) -> Result<Self> {
        let find = |name: &str| {
            let mut found = (0..cells.len()).filter(|&index| same_heading(cells[index], name));
            match (found.next(), found.next()) {
                (first, None) => Ok(first),
                _ => Err(Problem::new(format!("the header has two columns {}", quote(name)))),
            }
        };
        let mut columns =
            Self { required: Default::default(), optional: Default::default(), count: cells.len() };
        for (column, name) in columns.required.iter_mut().zip(REQUIRED) {
            *column = find(name)?
                .ok_or_else(|| Problem::new(format!("the header has no column {}", quote(name))))?;
        }
        for (column, name) in columns.optional.iter_mut().zip(OPTIONAL) {
            *column = find(name)?;
        }
        Ok(columns)
    }
}

pub(super) fn read(input: Input, draft: &mut Draft) -> Result<Vec<Row>> {
    let (mut rows, mut columns, mut times) = (Vec::new(), None::<Columns>, Timestamps::default());
    Records::new(input, is_header).each(draft, |record, draft| {
        let may_be_header = columns.as_ref().is_none_or(|columns| {
            record.cells.get(columns.required[0]).is_some_and(|event| same_heading(event, REQUIRED[0]))
        });
        if may_be_header && are_headings(&record.cells) {
            columns = Some(Columns::new(&record.cells)?);
        } else if let Some(columns) = &columns {
            rows.push(row(&record, columns, &mut times, draft)?);
        }
        check_records(rows.len())
    })?;
    times.check()?;
    Ok(rows)
}

fn row(record: &Record, columns: &Columns, times: &mut Timestamps, draft: &mut Draft) -> Result<Row> {
    if record.cells.iter().skip(columns.count).any(|cell| !cell.is_empty()) {
        return Err(Problem::new(
            "the row has more fields than the header; is a cell with a delimiter not quoted?",
        ));
    }
    let cell =
        |column: usize| record.cells.get(column).copied().filter(|cell| *cell != "N/A").unwrap_or_default();
    let [event, kind, name, time, pid, tid, attributes] = columns.required.map(cell);
    let [id, device, pointer, python] = columns.optional.map(|column| column.map_or("", cell));
    let time = times.parse(time, record.line)?;
    let thread = draft.thread(task("process id", pid)?, task("thread id", tid)?);
    let (event, upper_kind) = (event.to_ascii_uppercase(), kind.to_ascii_uppercase());
    let action = match (event.as_str(), upper_kind.rsplit('_').next().unwrap_or_default()) {
        ("OP_LAUNCH", "START") => Action::Enter(operator(name, draft)?),
        ("OP_LAUNCH", "END") => Action::Leave(operator(name, draft)?),
        ("MSTX", "START") => Action::RangeStart(name == "step start"),
        ("MSTX", "END") => Action::RangeEnd,
        ("MALLOC", _) => {
            let python = python_stack(python, draft)?;
            Action::Allocate(Box::new(Block { python, ..block(kind, device, pointer, attributes)? }))
        }
        ("FREE", _) => Action::Free(Box::new(block(kind, device, pointer, attributes)?)),
        ("", _) => return Err(Problem::new("the event is missing")),
        _ if IGNORED.contains(&event.as_str()) => Action::Other,
        _ => {
            draft.warn(format!(
                "Rows of the unknown event {} are left out.",
                quote(&format!("{event} {kind}"))
            ));
            Action::Other
        }
    };
    Ok(Row { line: record.line, time, id: integer("ID", id).unwrap_or(0), thread, action })
}

fn task(what: &str, text: &str) -> Result<u32> {
    let number = integer(what, text)?;
    u32::try_from(number).map_err(|_| Problem::new(format!("the {what} {number} is too large")))
}

/// `torch._ops.aten.addmm.default` is `aten::addmm` everywhere else.
fn operator(name: &str, draft: &mut Draft) -> Result<FrameId> {
    if name.is_empty() {
        return Err(Problem::new("the operator's name is missing"));
    }
    let mut parts = name.strip_prefix("torch._ops.").unwrap_or_default().split('.');
    let function = match (parts.next(), parts.next()) {
        (Some(space), Some(operator)) => Function {
            full_name: name.into(),
            ..Function::named(FrameKind::Native, format!("{space}::{operator}"))
        },
        _ => Function::named(FrameKind::Native, name),
    };
    Ok(draft.frame(function, 0))
}

/// The attributes look like `{allocation_id:4,size:512,used:2048}`.
fn block(pool: &str, device: &str, pointer: &str, attributes: &str) -> Result<Block> {
    let inner = attributes.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).ok_or_else(|| {
        Problem::new(format!(
            "the Attr cell {} is not in braces; is it cut off, or not quoted?",
            quote(attributes)
        ))
    })?;
    let pairs = inner.split(',').filter_map(|pair| pair.split_once(':'));
    let text = |key: &str| pairs.clone().find(|(name, _)| name.trim() == key).map(|(_, value)| value.trim());
    let number = |key| text(key).map(|value| integer(key, value)).transpose();
    let address = || u64::from_str_radix(text("addr").unwrap_or(pointer).strip_prefix("0x")?, 16).ok();
    let key = number("allocation_id")?.map(Key::Id).or_else(|| address().map(Key::Address));
    if pool.is_empty() {
        return Err(Problem::new("the pool is missing from Event Type"));
    }
    Ok(Block {
        pool: pool.into(),
        device: device.into(),
        key: key.ok_or_else(|| Problem::new("the block has neither an allocation_id nor an address"))?,
        size: number("size")?,
        used: number("used")?,
        python: Vec::new(),
    })
}

/// Lines of `file(line): function`, innermost first.
fn python_stack(text: &str, draft: &mut Draft) -> Result<Vec<FrameId>> {
    check_depth(text.lines().count())?;
    let frames = text.lines().rev().filter_map(|line| {
        let (place, function) = line.rsplit_once("): ")?;
        let (file, number) = place.rsplit_once('(')?;
        Some(draft.python_frame(function.trim(), file, number.parse().ok()?))
    });
    Ok(frames.collect())
}
