//! `feedscope import`: another tool's file as a recording.

use std::io::BufWriter;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use feedscope_import::Options;
use feedscope_profile::recording::Writer;
use feedscope_profile::{Profile, Source, Unit};
use feedscope_views::units::{amount, count};

use super::output;
use crate::destination::Destination;

/// Turn another tool's file into a recording for report, flame, diff and export
#[derive(clap::Args)]
#[command(after_help = "\
The format is recognised by content: folded stacks, the output of perf script, callgrind.out,
PyTorch's instruction counts, LotusTrace logs, or an msMemScope dump.

Examples:
  feedscope import py-spy.folded -o run                          folded stacks
  perf script | feedscope import - -o run                        perf's samples
  feedscope import counts.json --select before --denoise -o old  one run of a count list
  feedscope import lotus-logs/ -o run                            the trainer's and every worker's log")]
pub struct Args {
    /// The file, a directory of LotusTrace logs, or - for standard input
    file: PathBuf,
    /// The new recording's directory, new or empty [default: the next free feedscope-N]
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// The run to take from a count list, or the prefix of the LotusTrace logs
    #[arg(long, value_name = "NAME")]
    select: Option<String>,
    /// Leave out CPython's dictionary look-ups, whose instruction counts vary from run to run
    #[arg(long)]
    denoise: bool,
    /// Keep build folders and objects in the names of a count list
    #[arg(long)]
    raw_names: bool,
    /// What the counts of folded stacks are [default: samples]
    #[arg(long, value_enum)]
    unit: Option<Counts>,
    /// Replace the recording that DIR holds
    #[arg(long)]
    overwrite: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Counts {
    Samples,
    Nanoseconds,
    Bytes,
}

/// Runs the command.
pub fn run(args: Args) -> Result<ExitCode> {
    let unit = args.unit.map(|counts| match counts {
        Counts::Samples => Unit::Count,
        Counts::Nanoseconds => Unit::Nanoseconds,
        Counts::Bytes => Unit::Bytes,
    });
    let options = Options { select: args.select, denoise: args.denoise, raw_names: args.raw_names, unit };
    let (mut destination, file) = Destination::create(args.output.as_deref(), args.overwrite)?;
    let mut profile = match args.file == Path::new("-") {
        true => {
            feedscope_import::from_reader(Path::new("standard input"), std::io::stdin().lock(), &options)?
        }
        false => feedscope_import::from_path(&args.file, &options)?,
    };
    let run = profile.runs.values().next().cloned().unwrap_or_default();
    let contents = contents(&profile);
    let written = Writer::new(BufWriter::new(file)).and_then(|mut writer| writer.flush(&mut profile));
    written.with_context(|| destination.cannot_write())?;
    destination.keep()?;
    for warning in &run.warnings {
        output::note(&format!("warning: {warning}"));
    }
    let format = if let Source::Import(format) = &run.source { format.as_str() } else { "" };
    output::note(&format!(
        "imported {contents} ({format}); see `feedscope report {}`",
        destination.dir().display()
    ));
    Ok(ExitCode::SUCCESS)
}

/// The main event's total, or the number of spans where there are any: a figure to check the import by.
fn contents(profile: &Profile) -> String {
    let Some(main) = profile.main_event().filter(|_| profile.spans.is_empty()) else {
        return format!("{} spans", count(profile.spans.len() as u64));
    };
    let total =
        profile.samples.iter().filter(|sample| sample.event == main).map(|sample| sample.weight).sum();
    match &profile.events[main] {
        event if event.unit == Unit::Count => format!("{} {}", count(total), event.name),
        event => amount(event.unit, total),
    }
}
