//! The list of commands.

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Find out whether your data loader starves training, which transform costs what, and what to change.
#[derive(Parser)]
#[command(name = "feedscope", version, max_term_width = 110)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {}

impl Cli {
    /// Runs the chosen command.
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self.command {}
    }
}
