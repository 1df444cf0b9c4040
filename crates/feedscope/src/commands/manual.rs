//! `feedscope completions` and `feedscope man`, both derived from the command line's definition.

use std::process::ExitCode;

use anyhow::Result;
use clap::Command;
use clap_mangen::Man;

use super::output;

/// Print a completion script for a shell
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  feedscope completions bash > ~/.local/share/bash-completion/completions/feedscope
  feedscope completions fish > ~/.config/fish/completions/feedscope.fish")]
pub struct Completions {
    /// The shell
    shell: clap_complete::Shell,
}

/// Print the manual page, with every command
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  feedscope man | man -l -
  feedscope man > ~/.local/share/man/man1/feedscope.1")]
pub struct Page {}

/// Prints the completion script of `cli`.
pub fn completions(args: Completions, mut cli: Command) -> Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut cli, "feedscope", &mut script);
    output::print(&script)?;
    Ok(ExitCode::SUCCESS)
}

/// Prints one page for `cli`, with a section per command.
pub fn page(cli: Command) -> Result<ExitCode> {
    let mut cli = cli.disable_help_subcommand(true);
    cli.build();
    let mut page = Vec::new();
    let top = Man::new(cli.clone());
    top.render_title(&mut page)?;
    top.render_name_section(&mut page)?;
    top.render_synopsis_section(&mut page)?;
    top.render_description_section(&mut page)?;
    for command in cli.get_subcommands().filter(|command| !command.is_hide_set()) {
        page.extend(section(command)?.into_bytes());
    }
    output::print(&page)?;
    Ok(ExitCode::SUCCESS)
}

/// A command's own page with its sections one level down, and its examples line by line.
fn section(command: &Command) -> Result<String> {
    let (man, mut body) = (Man::new(command.clone()), Vec::new());
    man.render_synopsis_section(&mut body)?;
    man.render_description_section(&mut body)?;
    man.render_options_section(&mut body)?;
    let body = String::from_utf8(body)?.replace("\n.SH ", "\n.SS ");
    let examples = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    let examples: String = examples
        .lines()
        .map(|line| format!("\\&{}\n", line.replace('\\', "\\e").replace('-', "\\-")))
        .collect();
    Ok(format!(".SH \"FEEDSCOPE {}\"\n{body}.PP\n.nf\n{examples}.fi\n", command.get_name().to_uppercase()))
}
