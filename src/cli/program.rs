//! Parses the command line, runs the command, and turns its error into an exit code.

use std::io::Write;
use std::process::ExitCode;
use std::sync::Arc;

use clap::{CommandFactory, Parser, Subcommand};

use super::exit::Exit;
use super::{
    alarms, backtest, check, decisions, doctor, explain, forward, groups, init, letters, metrics,
    notify, output, overrides, peek, rules, run, schemas, status, timeline, topics,
};
use crate::domain::fleet::policy::Policy;

/// A control plane for services that consume from Kafka.
#[derive(Parser)]
#[command(
    name = "weir",
    version,
    after_help = "Examples:
  weir doctor
  weir init
  weir run --config weir.toml
  weir status
  weir explain orders
  weir pause orders --for 30m --reason 'db upgrade' --wait"
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a node. Any number of nodes share the work.
    #[command(after_help = "Examples:
  weir run
  weir run --brokers kafka:9092 --redis-url redis://redis:6379 --config weir.toml")]
    Run(run::Args),
    /// Consume for a service in any language, and POST each record to it. This needs only Kafka.
    #[command(after_help = "Examples:
  weir forward --service orders --queue new-orders --topic orders.new --to http://127.0.0.1:8080/orders
  weir forward --service mail --queue out --topic mail --to 127.0.0.1:3000 --consumers 4 --dead-letter-after 5")]
    Forward(Box<forward::Args>),
    /// Look at the cluster, and write a first config file for it.
    Init(init::Args),
    /// Check Kafka, topics, permissions, Redis and the registry, and say how to fix each problem.
    Doctor(doctor::Args),
    /// Show the worst consumer groups and the services, or one service in detail.
    #[command(after_help = "Examples:
  weir status
  weir status orders --json")]
    Status(status::Args),
    /// Say why a service is in its state, and how to undo that.
    #[command(after_help = "Examples:
  weir explain orders
  weir explain --group reports")]
    Explain(explain::Args),
    /// List what happened to a service: health changes, deploys, decisions, overrides and alerts.
    Timeline(timeline::Args),
    #[command(flatten)]
    Override(Box<overrides::Command>),
    /// List the rules: what each selects, and where it fires.
    Rules(rules::Args),
    /// List what Weir decided and why, newest first.
    Decisions(decisions::Decisions),
    /// List the input records that were not valid, newest first.
    Rejected(decisions::Rejections),
    /// Show the lag of the watched consumer groups, or the partitions of one.
    Groups(groups::Args),
    /// Show the records at a consumer group's commits, stuck partitions first.
    Peek(peek::Args),
    /// Show business metrics, or trace single events.
    #[command(after_help = "Examples:
  weir metrics --since 1h
  weir metrics Order.Ackn
  weir metrics trace --correlation c-9")]
    Metrics(Box<metrics::Args>),
    /// List, show, replay and discard dead letters.
    #[command(
        subcommand,
        after_help = "Examples:
  weir letters list --group
  weir letters replay accounts --status 503 --dry-run"
    )]
    Letters(Box<letters::Command>),
    /// Show alarms and their receivers.
    Alarms(Box<alarms::Args>),
    /// Test a receiver of notifications.
    #[command(
        subcommand,
        after_help = "Examples:
  weir notify test chat
  weir notify test chat --config weir.toml"
    )]
    Notify(Box<notify::Command>),
    /// Validate a config file, and say what its selectors match in a running Weir.
    #[command(after_help = "Examples:
  weir check weir.toml --strict
  weir check weir.toml --url 127.0.0.1:8470

It asks a running Weir only if --url, WEIR_URL or WEIR_LISTEN names one.")]
    Check(check::Args),
    /// Print the topics that Weir needs, to create them without Weir. This needs no server.
    #[command(after_help = "Examples:
  weir topics
  weir topics --config weir.toml --service orders --format commands > create-topics.sh
  weir topics --format strimzi --cluster my-cluster | kubectl apply -f -")]
    Topics(topics::Args),
    /// List what another config file would have decided differently.
    #[command(after_help = "Examples:
  weir backtest --config new.toml --since 6h --service orders")]
    Backtest(backtest::Args),
    /// Register the Avro schemas of the public events.
    #[command(
        subcommand,
        after_help = "Examples:
  weir schemas register --registry-url http://127.0.0.1:8085"
    )]
    Schemas(schemas::Command),
    /// Print the script that completes Weir's commands in a shell.
    #[command(after_help = "Examples:
  weir completions bash > ~/.local/share/bash-completion/completions/weir
  weir completions fish > ~/.config/fish/completions/weir.fish")]
    Completions {
        /// The shell to print the script for
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
}

/// Returns the definition of the command line.
pub fn command() -> clap::Command {
    Cli::command()
}

/// Prints a completion script. It is buffered first, since the generator panics on a closed pipe.
fn completions(shell: clap_complete::Shell) -> anyhow::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command(), "weir", &mut script);
    Ok(std::io::stdout().write_all(&script)?)
}

/// Runs the `weir` program, with these policies, which are rules written in Rust, in addition to
/// the rules of its config file.
///
/// Every node should have the same policies. A node that lacks one releases whatever that policy
/// had paused or scaled.
pub fn main_with(policies: Vec<Arc<dyn Policy>>) -> ExitCode {
    // If librdkafka initialised OpenSSL, its state would be freed at exit while threads still use
    // it.
    openssl::init();
    let command = Cli::parse().command;
    let mut runtime = match command {
        // Its consumers have threads of their own, and it runs beside every instance of a service.
        Command::Forward(_) => tokio::runtime::Builder::new_current_thread(),
        _ => tokio::runtime::Builder::new_multi_thread(),
    };
    let outcome = runtime.enable_all().build().map_err(Into::into).and_then(|tokio| {
        let outcome = tokio.block_on(async {
            match command {
                Command::Run(args) => run::run(args, policies).await,
                Command::Forward(args) => forward::run(*args, &policies).await,
                Command::Status(args) => status::run(args).await,
                Command::Explain(args) => explain::run(args).await,
                Command::Timeline(args) => timeline::run(args).await,
                Command::Doctor(args) => doctor::run(args, &policies).await,
                Command::Override(command) => overrides::run(*command).await,
                Command::Decisions(args) => decisions::decisions(args).await,
                Command::Rejected(args) => decisions::rejected(args).await,
                Command::Rules(args) => rules::run(args).await,
                Command::Groups(args) => groups::run(args).await,
                Command::Peek(args) => peek::run(args).await,
                Command::Completions { shell } => completions(shell),
                Command::Check(args) => check::run(args, &policies).await,
                Command::Init(args) => init::run(args),
                Command::Topics(args) => topics::run(args, &policies),
                Command::Backtest(args) => backtest::run(args, policies),
                Command::Metrics(args) => metrics::run(*args).await,
                Command::Letters(command) => letters::run(*command).await,
                Command::Alarms(args) => alarms::run(*args).await,
                Command::Notify(command) => notify::run(*command).await,
                Command::Schemas(command) => schemas::run(command).await,
            }
        });
        // A thread may still be waiting for a broker that is gone.
        tokio.shutdown_background();
        outcome
    });
    // A closed pipe, as in `weir status | head`, is not a failure.
    match outcome {
        Err(error)
            if error
                .downcast_ref::<std::io::Error>()
                .is_none_or(|error| error.kind() != std::io::ErrorKind::BrokenPipe) =>
        {
            let lines: Vec<_> = format!("{error:#}").lines().map(output::sanitize).collect();
            eprintln!("weir: {}", lines.join("\n"));
            error.downcast_ref().map_or(ExitCode::FAILURE, |Exit(code, _)| (*code).into())
        }
        _ => ExitCode::SUCCESS,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_has_examples_and_each_of_them_parses() {
        fn examples(command: &clap::Command) -> Vec<String> {
            let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
            let own = help.lines().filter(|line| line.starts_with("  weir ")).map(Into::into);
            own.chain(command.get_subcommands().flat_map(examples)).collect()
        }
        let cli = Cli::command();
        cli.get_subcommands().for_each(|one| assert!(!examples(one).is_empty(), "{one}"));
        for line in examples(&cli) {
            // This splits an example as a shell would: every second part lies within single quotes.
            let parts = line.split(['>', '|']).next().unwrap().split('\'').enumerate();
            let words = parts.flat_map(|(index, part)| match index % 2 {
                0 => part.split_whitespace().collect(),
                _ => vec![part],
            });
            Cli::try_parse_from(words).map(drop).unwrap_or_else(|error| panic!("{line}: {error}"));
        }
    }
}
