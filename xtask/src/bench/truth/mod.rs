//! Verdicts, predictions and findings against jobs that time themselves. Each prints a Markdown table.

mod field;
mod findings;
mod gpu;
mod lab;
mod loaders;
mod predict;
mod trials;

use anyhow::Result;

use self::lab::{Lab, Options};

#[derive(clap::Subcommand)]
pub enum Benchmark {
    /// The verdict on each kind of loader, against the job's own clock
    Loaders(Options),
    /// The verdict on other people's training code, and on jobs whose shape misleads
    Field(Options),
    /// Predictions, against the change really made
    Predict(Options),
    /// `feedscope try`, against the change really made, a full grid and the verdict
    Try(Box<trials::Args>),
    /// Each finding where it must fire and where it must not, and the gain of its advice
    Findings(Options),
    /// A GPU's idle share and its cause, against torch.profiler. It needs an NVIDIA GPU
    Gpu(gpu::Args),
}

impl Benchmark {
    pub fn measure(&self) -> Result<()> {
        match self {
            Self::Loaders(options) => loaders::measure(&Lab::new("loaders", options)?),
            Self::Field(options) => field::measure(options),
            Self::Predict(options) => predict::measure(&Lab::new("changes", options)?),
            Self::Try(args) => trials::measure(args),
            Self::Findings(options) => findings::measure(&Lab::new("causes", options)?),
            Self::Gpu(args) => gpu::measure(args),
        }
    }
}

/// A cell of a table, and whether it meets its target if it has one.
struct Cell {
    text: String,
    met: Option<bool>,
}

impl Cell {
    fn plain(text: impl ToString) -> Self {
        Self { text: text.to_string(), met: None }
    }

    fn judged(text: impl ToString, met: bool) -> Self {
        Self { text: text.to_string(), met: Some(met) }
    }

    /// A value that must be exactly `real`.
    fn compared(found: impl ToString, real: impl ToString) -> Self {
        let (found, real) = (found.to_string(), real.to_string());
        if found == real {
            Self::judged(found, true)
        } else {
            Self::judged(format!("{found}, not {real}"), false)
        }
    }

    /// An error that may be `limit` either way. One that could not be computed is a miss.
    fn error(error: Option<f64>, limit: f64, unit: &str) -> Self {
        match error {
            Some(error) => Self::judged(format!("{error:+.1}{unit}"), error.abs() <= limit),
            None => Self::judged("none", false),
        }
    }
}

/// A Markdown table that is printed row by row, since each takes seconds. Misses are bold.
struct Table {
    columns: &'static [&'static str],
    /// For each column, how many cells met their target and how many had one.
    scores: Vec<(usize, usize)>,
    failed: usize,
}

impl Table {
    fn new(columns: &'static [&'static str]) -> Self {
        println!("| {} |\n|{}", columns.join(" | "), "---|".repeat(columns.len()));
        Self { columns, scores: vec![(0, 0); columns.len()], failed: 0 }
    }

    /// Prints `title` and `cells`. A job that failed gets a row too, so that the others still run.
    fn row(&mut self, title: &str, cells: Result<Vec<Cell>>) {
        let cells = cells.unwrap_or_else(|error| {
            eprintln!("{title}: {error:#}");
            self.failed += 1;
            vec![Cell::plain("**failed**")]
        });
        let mut line = format!("| {title} |");
        for (Cell { text, met }, score) in cells.into_iter().zip(&mut self.scores[1..]) {
            *score = (score.0 + usize::from(met == Some(true)), score.1 + usize::from(met.is_some()));
            line += &if met == Some(false) { format!(" **{text}** |") } else { format!(" {text} |") };
        }
        println!("{line}");
    }

    /// Prints each column's score, and fails if a row did.
    fn finish(self) -> Result<()> {
        println!();
        for (column, (met, of)) in self.columns.iter().zip(self.scores).filter(|(_, score)| score.1 > 0) {
            super::figure(column, format!("{met} of {of}"), Some(("all", met == of)));
        }
        anyhow::ensure!(self.failed == 0, "{} rows could not be measured", self.failed);
        Ok(())
    }
}

/// By how many percent `found` is above `truth`.
fn percent_off(found: Option<f64>, truth: f64) -> Option<f64> {
    found.map(|found| 100.0 * (found / truth - 1.0))
}

fn times(factor: Option<f64>) -> String {
    factor.map_or("none".to_owned(), |factor| format!("{factor:.2}×"))
}
