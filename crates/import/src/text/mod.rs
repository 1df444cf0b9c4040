//! The one place that reads input: encodings, line endings, limits and numbers.

mod number;
mod records;

use std::io::{self, BufRead, BufReader, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
pub(crate) use number::{Timestamps, integer};
pub(crate) use records::{Record, Records, split_roughly};

use crate::draft::Draft;
use crate::error::{Problem, Result};
use crate::limit;

/// How much of a file's start is looked at to recognise it.
const HEAD_BYTES: u64 = 256 << 10;

/// A stream whose start has been read ahead.
pub(crate) struct Input<'a> {
    head: Vec<u8>,
    rest: Box<dyn Read + 'a>,
}

impl<'a> Input<'a> {
    pub fn new(reader: impl Read + 'a) -> Result<Self> {
        let mut reader = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(reader);
        let mut head = Vec::new();
        reader.by_ref().take(HEAD_BYTES).read_to_end(&mut head)?;
        Ok(Self { head, rest: Box::new(reader) })
    }

    pub fn head(&self) -> &[u8] {
        &self.head
    }

    pub fn into_reader(self) -> impl Read + 'a {
        io::Cursor::new(self.head).chain(self.rest)
    }

    pub fn lines(self) -> Lines<'a> {
        let reader = BufReader::with_capacity(64 << 10, Box::new(self.into_reader()) as Box<dyn Read>);
        Lines { reader, line: String::new(), number: 0, bytes: 0, first_invalid: None, open_number: None }
    }
}

/// Lines that end in LF, CRLF or CR.
pub(crate) struct Lines<'a> {
    reader: BufReader<Box<dyn Read + 'a>>,
    line: String,
    number: u64,
    bytes: u64,
    first_invalid: Option<u64>,
    /// The last line, if the file ends within a number.
    open_number: Option<u64>,
}

impl Lines<'_> {
    /// The next line's number and text.
    pub fn next(&mut self) -> Result<Option<(u64, &str)>> {
        let mut line = std::mem::take(&mut self.line).into_bytes();
        line.clear();
        self.number += 1;
        if !self.read_into(&mut line).map_err(|problem| problem.at(self.number))? {
            return Ok(None);
        }
        self.bytes += line.len() as u64 + 1;
        if self.bytes > limit::FILE_BYTES {
            return Err(Problem::too_large(limit::FILE_BYTES));
        }
        self.line = String::from_utf8(line).unwrap_or_else(|error| {
            self.first_invalid.get_or_insert(self.number);
            String::from_utf8_lossy(error.as_bytes()).into_owned()
        });
        // Joining files leaves a byte-order mark in the middle, and DOS editors leave a Ctrl-Z at the end.
        Ok(Some((self.number, self.line.trim_start_matches('\u{feff}').trim_end_matches('\x1a'))))
    }

    /// Calls `read` with each line that is not blank, trimmed, and gives its error the line's number.
    pub fn each(
        &mut self,
        draft: &mut Draft,
        mut read: impl FnMut(&str, &mut Draft) -> Result<()>,
    ) -> Result<()> {
        while let Some((number, line)) = self.next()? {
            if !line.trim().is_empty() {
                read(line.trim(), draft).map_err(|problem| problem.at(number))?;
            }
        }
        self.warn_of_encoding(draft);
        Ok(())
    }

    /// For formats whose lines end in a number, and that have no total to check it by.
    pub fn warn_of_cut(&self, draft: &mut Draft) {
        if let Some(line) = self.open_number {
            draft.warn(format!(
                "The file ends within line {line}, with no line break. If it was cut off there, its last number is \
                 too small."
            ));
        }
    }

    pub fn warn_of_encoding(&self, draft: &mut Draft) {
        if let Some(line) = self.first_invalid {
            draft.warn(format!(
                "The file is not valid UTF-8, first in line {line}: names show \u{fffd} for such bytes."
            ));
        }
    }

    fn read_into(&mut self, line: &mut Vec<u8>) -> Result<bool> {
        loop {
            let buffer = self.reader.fill_buf()?;
            if buffer.is_empty() {
                if line.last().is_some_and(u8::is_ascii_digit) {
                    self.open_number = Some(self.number);
                }
                return Ok(!line.is_empty());
            }
            let length = buffer.iter().position(|byte| matches!(byte, b'\n' | b'\r')).unwrap_or(buffer.len());
            let ending = buffer.get(length).copied();
            line.extend(&buffer[..length]);
            check_length(line.len())?;
            self.reader.consume(length + usize::from(ending.is_some()));
            if ending == Some(b'\r') && self.reader.fill_buf()?.starts_with(b"\n") {
                self.reader.consume(1);
            }
            if ending.is_some() {
                return Ok(true);
            }
        }
    }
}

fn check_length(bytes: usize) -> Result<()> {
    if bytes > limit::LINE_BYTES {
        return Err(Problem::new(format!(
            "the line is longer than the limit of {} MiB",
            limit::LINE_BYTES >> 20
        )));
    }
    Ok(())
}
