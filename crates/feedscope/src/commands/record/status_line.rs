//! One line at the bottom of the terminal, outside the region in which the job's output scrolls.

use std::io::Write;

use feedscope_sampler::process::foreground_terminal;

const SAVE: &str = "\x1b7";
const RESTORE: &str = "\x1b8";
const ERASE: &str = "\x1b[2K";

#[derive(Default)]
pub struct StatusLine {
    /// The row that is reserved.
    row: Option<u16>,
}

fn write(text: &str) {
    let _ = std::io::stderr().write_all(text.as_bytes());
}

fn usable_terminal() -> Option<(u16, u16)> {
    let capable = std::env::var_os("TERM").is_some_and(|name| name != "dumb" && !name.is_empty());
    foreground_terminal().filter(|&(rows, columns)| capable && rows > 2 && columns > 1)
}

impl StatusLine {
    pub fn is_possible(&self) -> bool {
        usable_terminal().is_some()
    }

    /// Shows `text`, or takes the line away if there is none.
    pub fn show(&mut self, text: &str) {
        let Some((rows, columns)) = usable_terminal().filter(|_| !text.is_empty()) else {
            return self.hide();
        };
        if self.row != Some(rows) {
            self.hide();
            // Moving down and up again scrolls the screen if the cursor is in the last row.
            write(&format!("\x1bD\x1bM{SAVE}\x1b[1;{}r{RESTORE}", rows - 1));
            self.row = Some(rows);
        }
        let printable = |c: char| {
            if c.is_ascii_graphic() {
                c
            } else if c.is_ascii() {
                ' '
            } else {
                '?'
            }
        };
        let text: String = text.chars().map(printable).take(usize::from(columns) - 1).collect();
        write(&format!("{SAVE}\x1b[{rows};1H\x1b[m{ERASE}{text}{RESTORE}"));
    }

    /// Gives the row back.
    pub fn hide(&mut self) {
        if let Some(row) = self.row.take() {
            write(&format!("{SAVE}\x1b[r\x1b[{row};1H{ERASE}{RESTORE}"));
        }
    }
}

impl Drop for StatusLine {
    fn drop(&mut self) {
        self.hide();
    }
}
