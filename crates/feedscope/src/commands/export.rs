//! `feedscope export`: the formats of other tools.

use std::io::IsTerminal;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use feedscope_views::{Scope, export};

use super::output;
use super::reading::{Attributing, Selecting, Stacking};

/// Write recordings in another tool's format
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  feedscope export run --format folded --view calls > stacks.txt
  feedscope export run --format pprof -o cpu.pb.gz
  feedscope export run --format perfetto -o trace.json
  feedscope export run --format lotus-trace -o logs")]
pub struct Args {
    /// Recordings; several are merged
    #[arg(required = true, value_name = "DIR")]
    recordings: Vec<PathBuf>,
    /// The format to write
    #[arg(long, value_enum)]
    format: Format,
    /// Write to PATH instead of standard output; for lotus-trace, a directory
    #[arg(short, long, value_name = "PATH")]
    output: Option<PathBuf>,
    #[command(flatten)]
    stacking: Stacking,
    #[command(flatten)]
    selecting: Selecting,
    #[command(flatten)]
    attributing: Attributing,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    /// One stack a line; time is in nanoseconds
    Folded,
    /// A gzipped protocol buffer for pprof, Pyroscope and Parca
    Pprof,
    /// JSON for speedscope
    Speedscope,
    /// A timeline in Chrome's trace format
    Perfetto,
    /// Lotus's map from transforms to native functions
    LotusMap,
    /// LotusTrace's log files; needs `record --trace`
    LotusTrace,
}

/// Runs the command.
pub fn run(args: Args) -> Result<ExitCode> {
    let (drawing, destination) = (args.stacking.drawing(), args.output.as_deref());
    let has_stacks = matches!(args.format, Format::Folded | Format::Pprof | Format::Speedscope);
    ensure!(
        has_stacks || drawing.view == Default::default(),
        "--view applies to the formats that hold stacks: folded, pprof and speedscope"
    );
    ensure!(
        has_stacks || args.format == Format::LotusMap || drawing.event.is_none(),
        "--event does not apply to a timeline"
    );
    ensure!(
        args.format != Format::Pprof || destination.is_some() || !std::io::stdout().is_terminal(),
        "pprof's format is binary: give -o FILE, or redirect the output"
    );
    let opened = args.attributing.open(&args.recordings)?;
    let scope = opened.select(&args.selecting)?;
    let deliver = |bytes: &[u8]| output::deliver(destination, bytes);
    match args.format {
        Format::Folded => deliver(export::folded(&scope, &drawing)?.as_bytes()),
        Format::Pprof => deliver(&export::pprof(&scope, &drawing)?),
        Format::Speedscope => deliver(export::speedscope(&scope, &drawing)?.as_bytes()),
        Format::Perfetto => deliver(export::perfetto(&scope)?.as_bytes()),
        Format::LotusMap => {
            deliver(export::lotus_map(&scope, drawing.event.as_deref(), drawing.naming)?.as_bytes())
        }
        Format::LotusTrace => lotus_logs(&scope, destination),
    }?;
    opened.warn();
    Ok(ExitCode::SUCCESS)
}

fn lotus_logs(scope: &Scope, directory: Option<&Path>) -> Result<()> {
    let logs = export::lotus_trace(scope)?;
    let directory = directory.context("lotus-trace is one file per process: give a directory with -o DIR")?;
    let cannot = || format!("cannot use {} as a directory", directory.display());
    ensure!(!directory.is_symlink(), "{}: it is a symlink", cannot());
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(directory).with_context(cannot)?;
    // Lotus reads every log in a directory, so another run's would be taken for this one's.
    for entry in directory.read_dir().with_context(cannot)? {
        let name = entry?.file_name().to_string_lossy().into_owned();
        let stale = name.starts_with("lotustrace_log_") && logs.iter().all(|(own, _)| *own != name);
        ensure!(
            !stale,
            "{} holds the logs of another run: give a new or empty directory",
            directory.display()
        );
    }
    logs.iter().try_for_each(|(name, log)| output::save(&directory.join(name), log.as_bytes()))
}
