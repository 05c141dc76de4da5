//! Sets up logging to standard error.

use std::io::IsTerminal;

use tracing_subscriber::EnvFilter;

/// The flags of the commands that keep running.
#[derive(clap::Args)]
pub struct LogFlags {
    /// The format of the log
    #[arg(long, env = "WEIR_LOG_FORMAT", default_value = "text", ignore_case = true)]
    log_format: Format,
    /// How much to log, such as debug or info,librdkafka=debug
    #[arg(long, env = "WEIR_LOG", default_value = "info")]
    log: String,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

pub fn start(flags: &LogFlags) -> anyhow::Result<()> {
    let log = tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::try_new(&flags.log)?)
        .with_writer(std::io::stderr)
        .with_target(false);
    match flags.log_format {
        Format::Text => log.with_ansi(std::io::stderr().is_terminal()).try_init(),
        Format::Json => log.json().flatten_event(true).try_init(),
    }
    .map_err(anyhow::Error::from_boxed)
}
