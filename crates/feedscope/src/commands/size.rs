//! `feedscope size`: what a library's bytes are spent on, and how many of them run.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use feedscope_symbols::{Elf, Part, Sizes};
use feedscope_views::Naming;
use feedscope_views::size::{Binary, By, Change, Hot, Listing, Rank, Sheet, Size};

use super::output;
use super::reading::{Attributing, Selecting};
use super::table::Writing;

/// Show a library's size by section and symbol, compare two, or show how much of one runs
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  feedscope size libtorch_cpu.so                     the largest sections and symbols
  feedscope size old.so new.so                       what grew
  feedscope size libtorch_cpu.so run                 the bytes of it that each transform runs
  feedscope size run --transform Resize --by symbol  the functions of one transform, in any library")]
#[command(mut_arg("limit", |limit| limit.visible_alias("top").default_value("20")))]
pub struct Args {
    /// One ELF file, or an old and a new one; a recording's directory selects the code that ran
    #[arg(required = true, value_name = "FILE|DIR")]
    paths: Vec<PathBuf>,
    /// What the rows are [default: symbol, in a table after section; with a recording, transform]
    #[arg(long, value_enum)]
    by: Option<Rows>,
    /// How to write it; JSON and CSV hold every row
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    writing: Writing,
    /// Which size ranks a file's rows [default: the larger]
    #[arg(long, value_enum)]
    sort: Option<Sort>,
    /// Keep template arguments and parameters, so that each instance is a row
    #[arg(long)]
    full_names: bool,
    #[command(flatten)]
    selecting: Selecting,
    #[command(flatten)]
    attributing: Attributing,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Rows {
    Section,
    Symbol,
    Transform,
}

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
enum Format {
    #[default]
    Table,
    Json,
    Csv,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Sort {
    File,
    Vm,
}

/// Runs the command.
pub fn run(args: Args) -> Result<ExitCode> {
    let (recordings, files): (Vec<_>, Vec<_>) = args.paths.iter().cloned().partition(|path| path.is_dir());
    let text = if recordings.is_empty() { args.whole(&files)? } else { args.hot(&files, &recordings)? };
    args.writing.deliver(&text)?;
    Ok(ExitCode::SUCCESS)
}

impl Args {
    fn whole(&self, files: &[PathBuf]) -> Result<String> {
        ensure!(files.len() <= 2, "give one file, or an old and a new one to compare");
        ensure!(
            self.selecting.selection().describe().is_empty(),
            "a selection needs a recording: give its directory too"
        );
        let tables: &[By] = match self.by {
            None if self.format == Format::Table => &[By::Section, By::Symbol],
            None | Some(Rows::Symbol) => &[By::Symbol],
            Some(Rows::Section) => &[By::Section],
            Some(Rows::Transform) => bail!("--by transform needs a recording: give its directory too"),
        };
        let rank = self.sort.map_or(Rank::Larger, |sort| match sort {
            Sort::File => Rank::File,
            Sort::Vm => Rank::Vm,
        });
        let measured = files.iter().map(|path| Ok(measure(path)?.1)).collect::<Result<Vec<_>>>()?;
        let name = |index: usize| files[index].display().to_string();
        for index in
            (0..files.len()).filter(|&index| measured[index].is_stripped() && tables.contains(&By::Symbol))
        {
            output::note(&format!("{} is stripped: only its exported symbols have rows", name(index)));
        }
        let table = |&by: &By| match &measured[..] {
            [old, new] => self.render(&Change::new(
                [0, 1].map(name),
                by,
                [old, new].map(|side| self.rows(side, by)),
                rank,
            )),
            only => self.render(&Listing::new(name(0), by, self.rows(&only[0], by), rank)),
        };
        Ok(tables.iter().map(table).collect::<Result<Vec<_>>>()?.join("\n"))
    }

    fn hot(&self, files: &[PathBuf], recordings: &[PathBuf]) -> Result<String> {
        ensure!(files.len() <= 1, "give one file with a recording, or none for all of its libraries");
        ensure!(
            self.sort.is_none(),
            "--sort does not apply to a recording, whose rows are ranked by CPU time"
        );
        let by = match self.by {
            None | Some(Rows::Transform) => By::Transform,
            Some(Rows::Symbol) => By::Symbol,
            Some(Rows::Section) => bail!("a recording knows no sections: use --by transform or --by symbol"),
        };
        let binary = |path: &PathBuf| -> Result<Binary> {
            let (elf, sizes) = measure(path)?;
            // The job saw the file under its real name, not that of a link to it.
            let path = path.canonicalize()?.display().to_string();
            Ok(Binary { path, build_id: elf.build_id().into(), code_bytes: sizes.code_bytes() })
        };
        let file = files.first().map(binary).transpose()?;
        let opened = self.attributing.open(recordings, &self.selecting.period)?;
        opened.warn();
        let naming = if self.full_names { Naming::Full } else { Naming::Short };
        self.render(&Hot::new(&opened.select(&self.selecting)?, file, by, naming)?)
    }

    fn rows(&self, sizes: &Sizes, by: By) -> Vec<Size> {
        let parts = if by == By::Section { sizes.by_section() } else { sizes.by_symbol(self.full_names) };
        let size = |Part { name, file, vm, symbols }| Size { name, file_bytes: file, vm_bytes: vm, symbols };
        parts.into_iter().map(size).collect()
    }

    fn render(&self, sheet: &impl Sheet) -> Result<String> {
        Ok(match self.format {
            Format::Table => sheet.text(self.writing.style(self.full_names)),
            Format::Json => sheet.json()?,
            Format::Csv => sheet.csv()?,
        })
    }
}

fn measure(path: &Path) -> Result<(Elf, Sizes)> {
    let read = || -> Result<_> {
        let data = map(path)?;
        ensure!(!data.starts_with(b"!<arch>"), "it is an archive; give one of its members, or a linked file");
        let elf = Elf::parse(data)?;
        let sizes = Sizes::new(&elf, &path.canonicalize()?, &|debug| map(debug).ok())?;
        Ok((elf, sizes))
    };
    read().with_context(|| format!("cannot measure {}", path.display()))
}

fn map(path: &Path) -> Result<Bytes> {
    ensure!(path.metadata()?.is_file(), "it is not a regular file");
    Ok(feedscope_sampler::map_file(&File::open(path)?)?)
}
