//! The flags of `weir init`, its request to Kafka, and the writing of the file.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::starter::{dead_letter_topics, starter};
use crate::api::wording::pluralize;
use crate::cli::connection::{Connection, Resolved};
use crate::cli::output::sanitize;
use crate::domain::shell::quoted;
use crate::kafka::admin::Admin;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  weir init
  weir init staging.toml --brokers kafka:9092 --prefix staging
  weir init -

It only reads from Kafka, and writes no password into the file.")]
pub struct Args {
    /// The file to write, or - to print it [default: that of --config, or weir.toml]
    file: Option<PathBuf>,
    /// Replace the file if it exists
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    connection: Connection,
}

pub fn run(Args { file, force, mut connection }: Args) -> Result<()> {
    let path = file.or(connection.config.clone()).unwrap_or("weir.toml".into());
    let (name, is_printed) = (sanitize(&path.display().to_string()), path == Path::new("-"));
    ensure!(
        force || is_printed || !path.exists(),
        "{name} exists: name another file, or replace it with --force"
    );
    // `--config` may name the file that is yet to be written.
    connection.config.take_if(|config| *config == path && !path.exists());
    let Resolved { cluster, prefix, .. } = connection.resolve(&[])?;
    let admin = Admin::new(&cluster)?;
    // Connecting and signing in to a distant cluster can use up the time of the first request.
    let metadata = admin.cluster_metadata().or_else(|_| admin.cluster_metadata());
    let metadata = metadata.with_context(|| {
        format!("cannot list the topics at {} (see --brokers, and weir doctor)", cluster.brokers)
    })?;
    let topics = Vec::from_iter(metadata.partitions.keys().map(String::as_str));
    let text = starter(&cluster, &prefix, &topics);
    if is_printed {
        return Ok(std::io::stdout().write_all(text.as_bytes())?);
    }
    let file = if force { File::create(&path) } else { File::create_new(&path) };
    file.and_then(|mut file| file.write_all(text.as_bytes()))
        .with_context(|| format!("cannot write {name}"))?;
    let found = dead_letter_topics(&topics, &prefix).len();
    Ok(writeln!(
        std::io::stdout(),
        "Wrote {name}: {}, a stall alert, and pause and autoscale policies in dry_run.\n\
         Read it, and then start Weir:\n  weir run --config {}",
        pluralize(found, "dead-letter topic", "dead-letter topics"),
        quoted(&name)
    )?)
}
