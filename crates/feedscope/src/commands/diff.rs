//! `feedscope diff`: what changed between two recordings.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use feedscope_views::diff::{Basis, Diff, Question};
use feedscope_views::{By, Scope};

use super::output;
use super::reading::{Attributing, Selecting, ViewName, non_negative};

/// The exit status when the gate trips. 1 is any other failure, and 2 a wrong command line.
const REGRESSION: u8 = 3;

/// Compare two recordings
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  feedscope diff before after                                    which transforms changed
  feedscope diff before after --transform Loader --by function   and in which kernels
  feedscope diff before after --format svg -o diff.svg           a differential flame graph
  feedscope diff main branch --fail-above 20                     a CI gate")]
pub struct Args {
    /// The recording before the change
    old: PathBuf,
    /// The recording after it
    new: PathBuf,
    /// What the rows are [default: transform; function for imported stacks]
    #[arg(long, value_enum)]
    by: Option<Rows>,
    /// How to write it; svg is a differential flame graph
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// Write to FILE instead of standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Exit with status 3 if a row grew by more than PERCENT, beyond sampling noise
    #[arg(long, value_name = "PERCENT", value_parser = |text: &str| non_negative(text.trim_end_matches('%')))]
    fail_above: Option<f64>,
    /// How runs of different length are compared [default: the best that the recordings allow]
    #[arg(long, value_enum)]
    basis: Option<BasisName>,
    /// Also compare what is no preprocessing, such as the model and start-up
    #[arg(long)]
    all: bool,
    /// Compare this event: a recorded counter, `wait`, or one kind such as `wait:io`
    #[arg(short, long, value_name = "EVENT")]
    event: Option<String>,
    /// The most rows in a table; 0 lists all
    #[arg(short = 'n', long, value_name = "N", default_value_t = 30)]
    limit: usize,
    /// What the graph's stacks are made of
    #[arg(long, value_enum, default_value_t)]
    view: ViewName,
    #[command(flatten)]
    selecting: Selecting,
    #[command(flatten)]
    attributing: Attributing,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Rows {
    Transform,
    Function,
    Library,
    Operator,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Format {
    #[default]
    Table,
    Json,
    Csv,
    Svg,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum BasisName {
    /// Per item; both runs must be traced
    Item,
    /// Scaled so that the transforms which did not change cost the same
    Steady,
    /// Scaled to the same total
    Share,
    /// Per second of wall time
    Second,
    /// As recorded, for runs that did the same work
    Total,
}

impl Args {
    fn question(&self) -> Question {
        let by = self.by.map(|rows| match rows {
            Rows::Transform => By::Transform,
            Rows::Function => By::Function,
            Rows::Library => By::Library,
            Rows::Operator => By::Operator,
        });
        let basis = self.basis.map(|name| match name {
            BasisName::Item => Basis::Item,
            BasisName::Steady => Basis::Steady,
            BasisName::Share => Basis::Share,
            BasisName::Second => Basis::Second,
            BasisName::Total => Basis::Total,
        });
        let waiting = self.view == ViewName::Waiting;
        let event = self.event.clone().or(waiting.then(|| "wait".into()));
        Question { by, basis, event, all: self.all || waiting }
    }
}

/// Runs the command.
pub fn run(args: Args) -> Result<ExitCode> {
    let old = args.attributing.open(std::slice::from_ref(&args.old))?;
    let new = args.attributing.open(std::slice::from_ref(&args.new))?;
    let sides = [&old, &new].map(|opened| (&opened.profile, &opened.attribution));
    let [old, new] = Scope::pair(sides, &args.selecting.selection())?;
    let diff = Diff::new(&old, &new, &args.question())?;
    let destination = args.output.as_deref();
    let text = match args.format {
        Format::Table => diff.table(output::style(destination, args.limit, false)),
        Format::Json => diff.json()?,
        Format::Csv => diff.csv()?,
        Format::Svg => diff.flame(args.view.into())?,
    };
    output::deliver(destination, text.as_bytes())?;
    if matches!(args.format, Format::Csv | Format::Svg) {
        diff.notes().for_each(|note| output::note(note));
    }
    let Some(percent) = args.fail_above else { return Ok(ExitCode::SUCCESS) };
    let regressions = diff.regressions(percent / 100.0);
    for row in &regressions {
        output::note(&format!("{} is above the gate of {percent}%: {}", row.name, row.describe()));
    }
    Ok(if regressions.is_empty() { ExitCode::SUCCESS } else { ExitCode::from(REGRESSION) })
}
