//! Integers, and the ways in which a spreadsheet spoils them.

use crate::error::{Problem, Result, quote};

const USE_THE_ORIGINAL: &str = "Import the file as the tool wrote it";

/// A count, size or time. Differences of two of them fit an `i64`.
pub(crate) fn integer(what: &str, text: &str) -> Result<u64> {
    let is_digits = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    // `12.0` is certain, but `12.000` may be twelve thousand. A larger float has lost digits.
    let whole = text
        .strip_suffix(".0")
        .or(text.strip_suffix(".00"))
        .filter(|whole| whole.len() <= 15)
        .unwrap_or(text);
    if is_digits(whole) {
        let value = whole.parse::<i64>().map(i64::unsigned_abs);
        return value.map_err(|_| Problem::new(format!("the {what} {} is too large", quote(text))));
    }
    let is_numeric = text.starts_with(|c: char| c.is_ascii_digit())
        && text.chars().all(|c| c.is_ascii_digit() || c.is_whitespace() || ".,'eE+".contains(c));
    Err(Problem::new(match text {
        "" => format!("the {what} is missing"),
        _ if is_numeric => format!(
            "the {what} {} is not a plain whole number; a spreadsheet may have rounded or reformatted it. \
             {USE_THE_ORIGINAL}",
            quote(text)
        ),
        _ => format!("the {what} {} is not a whole number of zero or more", quote(text)),
    }))
}

/// Watches a file's times. A spreadsheet keeps 15 of their 19 digits, and writes zeros for the rest.
#[derive(Default)]
pub(crate) struct Timestamps {
    count: usize,
    any_exact: bool,
    first_line: u64,
}

impl Timestamps {
    /// So many round times in a row are no accident, even from a clock that counts microseconds.
    const ENOUGH: usize = 5;

    pub fn parse(&mut self, text: &str, line: u64) -> Result<u64> {
        let time = integer("time", text)?;
        self.any_exact |= time < 10_u64.pow(18) || !time.is_multiple_of(10_000) && !time.is_multiple_of(256);
        self.first_line = if self.count == 0 { line } else { self.first_line };
        self.count += 1;
        Ok(time)
    }

    pub fn check(&self) -> Result<()> {
        if self.any_exact || self.count < Self::ENOUGH {
            return Ok(());
        }
        let cause =
            format!("every time has been rounded, as a spreadsheet does to long numbers. {USE_THE_ORIGINAL}");
        Err(Problem::new(cause).at(self.first_line))
    }
}
