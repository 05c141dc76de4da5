//! The subcommands of `weir letters`.

use anyhow::Result;

use super::{bulk, edit, export, import, list, show};
use crate::events;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the letters that are parked or waiting, or count them by error
    #[command(after_help = "Examples:
  weir letters list --group
  weir letters list --id pay-17
  weir letters list accounts --state parked --status 503 --since 2h
  weir letters list accounts --error 'gateway busy' --limit 5000 --json")]
    List(list::Args),
    /// Show one letter with its attempts
    #[command(after_help = "Examples:
  weir letters show accounts pay-17
  weir letters show accounts pay-17 --payload")]
    Show(show::Args),
    /// Give parked letters a new round of attempts; waiting ones too, if chosen by id or state
    #[command(after_help = bulk::help("replay"))]
    Replay(bulk::Args),
    /// Delete letters for good, whether parked or waiting
    #[command(after_help = bulk::help("discard"))]
    Discard(bulk::Args),
    /// Change a letter's payload and replay it, keeping the original
    #[command(after_help = edit::HELP)]
    Edit(edit::Args),
    /// Write letters to standard output as JSON Lines
    #[command(after_help = export::HELP)]
    Export(export::Args),
    /// Read exported letters back in, as parked letters
    #[command(after_help = import::HELP)]
    Import(import::Args),
}

pub async fn run(command: Command) -> Result<()> {
    match command {
        Command::List(args) => list::run(args).await,
        Command::Show(args) => show::run(args).await,
        Command::Replay(args) => bulk::run(events::Command::Replay, args).await,
        Command::Discard(args) => bulk::run(events::Command::Discard, args).await,
        Command::Edit(args) => edit::run(args).await,
        Command::Export(args) => export::run(args).await,
        Command::Import(args) => import::run(args).await,
    }
}
