//! The command line.

mod alarms;
mod api;
mod backtest;
mod check;
mod connection;
mod doubts;
mod explain;
mod letters;
mod logging;
mod metrics;
mod paging;
mod range;
mod run;
mod scan;
mod schemas;
mod status;
mod table;
mod trace;
mod wording;

use std::process::ExitCode;
use std::sync::Arc;

use clap::{Parser, Subcommand};

use crate::domain::policy::Policy;

/// A control plane for services that consume from Kafka.
#[derive(Parser)]
#[command(name = "weir", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the processor. Any number of copies share the work.
    Run(run::Args),
    /// Show the fleet, or one service in detail.
    Status(status::Args),
    /// Say why a service is in its state, and how to undo that.
    Explain(explain::Args),
    /// Validate a config file, with no server.
    Check(check::Args),
    /// List what another config file would have decided differently.
    Backtest(backtest::Args),
    /// Show business metrics, or trace single events.
    Metrics(Box<metrics::Args>),
    /// List, show, replay and discard dead letters.
    #[command(subcommand)]
    Letters(Box<letters::Command>),
    /// Show alarms and their receivers.
    Alarms(Box<alarms::Args>),
    /// Publish the Avro schemas of the public events.
    #[command(subcommand)]
    Schemas(schemas::Command),
}

/// An error that a script can tell from others by its exit code.
#[derive(Debug, thiserror::Error)]
#[error("{1}")]
struct Exit(u8, String);

impl Exit {
    /// With the code that clap gives to a wrong command line.
    fn usage(cause: impl ToString) -> anyhow::Error {
        Self(2, cause.to_string()).into()
    }
}

/// The `weir` program, with these policies beside the rules of its config file.
///
/// Every copy should run the same policies: one that lacks a policy lets go of what it wanted.
pub fn main_with(policies: Vec<Arc<dyn Policy>>) -> ExitCode {
    // Left to librdkafka, OpenSSL would free its state at exit, under threads that still use it.
    openssl_sys::init();
    let command = Cli::parse().command;
    let outcome = tokio::runtime::Runtime::new().map_err(Into::into).and_then(|tokio| {
        let outcome = tokio.block_on(async {
            match command {
                Command::Run(args) => run::run(args, policies).await,
                Command::Status(args) => status::run(args).await,
                Command::Explain(args) => explain::run(args).await,
                Command::Check(args) => check::run(args, &policies),
                Command::Backtest(args) => backtest::run(args, policies),
                Command::Metrics(args) => metrics::run(*args).await,
                Command::Letters(command) => letters::run(*command).await,
                Command::Alarms(args) => alarms::run(*args).await,
                Command::Schemas(command) => schemas::run(command).await,
            }
        });
        // A thread may still be waiting for a broker that is gone.
        tokio.shutdown_background();
        outcome
    });
    match outcome {
        Err(error)
            if error
                .downcast_ref::<std::io::Error>()
                .is_none_or(|error| error.kind() != std::io::ErrorKind::BrokenPipe) =>
        {
            let lines: Vec<_> = format!("{error:#}").lines().map(table::plain).collect();
            eprintln!("weir: {}", lines.join("\n"));
            error.downcast_ref().map_or(ExitCode::FAILURE, |Exit(code, _)| (*code).into())
        }
        _ => ExitCode::SUCCESS,
    }
}
