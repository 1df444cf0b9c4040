//! The arguments of the commands that print a table.

use std::path::PathBuf;

use anyhow::Result;
use clap::ValueEnum;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use feedscope_views::{By, Style};

use super::output;

/// Where a table goes, and how long it may be.
#[derive(clap::Args)]
pub struct Writing {
    /// Write to FILE instead of standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The most rows in a table; 0 lists all
    #[arg(short = 'n', long, value_name = "N", default_value_t = 30)]
    limit: usize,
}

impl Writing {
    /// The look of the table. A `wide` one does not cut long names.
    pub fn style(&self, wide: bool) -> Style {
        output::style(self.output.as_deref(), self.limit, wide)
    }

    /// Writes the result where the user asked for it.
    pub fn deliver(&self, text: &str) -> Result<()> {
        output::deliver(self.output.as_deref(), text.as_bytes())
    }
}

/// What the rows of a recording's table are.
#[derive(clap::Args)]
pub struct Grouping {
    /// What the rows are [default: transform; function for imported stacks]
    #[arg(long, value_enum)]
    by: Option<Rows>,
}

impl Grouping {
    /// The user's choice, as views take it.
    pub fn by(&self) -> Option<By> {
        self.by.map(|rows| match rows {
            Rows::Transform => By::Transform,
            Rows::Function => By::Function,
            Rows::Library => By::Library,
            Rows::Operator => By::Operator,
            Rows::Process => By::Process,
            Rows::Thread => By::Thread,
            Rows::Line => By::Line,
        })
    }

    /// Narrows `--by` to the rows that have the same names in two recordings, as ids do not.
    pub fn comparable(by: clap::Arg) -> clap::Arg {
        let rows = [Rows::Transform, Rows::Function, Rows::Library, Rows::Operator];
        let names = PossibleValuesParser::new(rows.iter().filter_map(Rows::to_possible_value));
        by.value_parser(names.try_map(|name| Rows::from_str(&name, false)))
    }
}

#[derive(Clone, Copy, ValueEnum)]
enum Rows {
    Transform,
    Function,
    Library,
    Operator,
    Process,
    Thread,
    Line,
}
