//! CSV records with their line numbers, under any usual delimiter.

use super::{Input, Lines, check_length};
use crate::draft::Draft;
use crate::error::{Problem, Result};

const DELIMITERS: [char; 4] = [',', ';', '\t', '|'];

/// The cells of a line under the delimiter that it has most of. Enough to recognise a file.
pub(crate) fn split_roughly(line: &str) -> (char, Vec<&str>) {
    let delimiter = DELIMITERS.into_iter().rev().max_by_key(|&c| line.matches(c).count()).unwrap_or(',');
    (delimiter, line.split(delimiter).map(|cell| cell.trim().trim_matches('"')).collect())
}

/// One row.
pub(crate) struct Record<'a> {
    pub line: u64,
    pub cells: Vec<&'a str>,
}

pub(crate) struct Records<'a> {
    lines: Lines<'a>,
    parser: csv_core::Reader,
}

impl<'a> Records<'a> {
    /// Takes the delimiter from the first line that `is_typical` accepts.
    pub fn new(input: Input<'a>, is_typical: fn(&str) -> bool) -> Self {
        let head = String::from_utf8_lossy(input.head());
        let typical = head.split(['\n', '\r']).find(|line| is_typical(line));
        let delimiter = typical.map_or(',', |line| split_roughly(line).0);
        Self {
            parser: csv_core::ReaderBuilder::new().delimiter(delimiter as u8).build(),
            lines: input.lines(),
        }
    }

    /// Calls `read` with each row that has content and is no comment, and gives its error the row's line.
    pub fn each(
        mut self,
        draft: &mut Draft,
        mut read: impl FnMut(Record, &mut Draft) -> Result<()>,
    ) -> Result<()> {
        let (mut text, mut unquoted, mut ends) = (String::new(), Vec::new(), Vec::new());
        while let Some(line) = self.next_record(&mut text)? {
            unquoted.resize(text.len(), 0);
            ends.resize(text.len(), 0);
            self.parser.reset();
            let (_, _, _, count) = self.parser.read_record(text.as_bytes(), &mut unquoted, &mut ends);
            let starts = std::iter::once(&0).chain(&ends);
            let cell = |(&start, &end)| str::from_utf8(&unquoted[start..end]).unwrap_or_default().trim();
            let cells: Vec<_> = starts.zip(&ends[..count]).map(cell).collect();
            if count == 0 && !text.trim().is_empty() {
                return Err(Problem::new("a quote in this row is not closed").at(line));
            }
            if cells.iter().any(|cell| !cell.is_empty()) {
                read(Record { line, cells }, draft).map_err(|problem| problem.at(line))?;
            }
        }
        self.lines.warn_of_encoding(draft);
        self.lines.warn_of_cut(draft);
        Ok(())
    }

    /// Joins lines until their quotes pair up, and returns the number of the first.
    fn next_record(&mut self, text: &mut String) -> Result<Option<u64>> {
        text.clear();
        let (mut first, mut quoted) = (None, false);
        while let Some((number, line)) = self.lines.next()? {
            // Excel's `sep=;` line says what the other lines show.
            if !quoted && (line.starts_with('#') || line.starts_with("sep=")) {
                continue;
            }
            let first = *first.get_or_insert(number);
            text.extend([line, "\n"]);
            check_length(text.len()).map_err(|problem| problem.at(first))?;
            quoted ^= line.matches('"').count() % 2 == 1;
            if !quoted {
                return Ok(Some(first));
            }
        }
        first.map_or(Ok(None), |line| Err(Problem::new("a quote in this row is not closed").at(line)))
    }
}
