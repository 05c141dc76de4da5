//! `weir notify test` sends a sample alert and its end to one receiver of the config file.

use anyhow::{Context, Result, bail};

use super::connection::{Connection, Resolved};
use super::output::{print, sanitize};
use super::server_flags::{DEFAULT_LISTEN, console_url};
use crate::api::wording::failure;
use crate::dispatch::{Publisher, call_receiver, client};
use crate::domain::delivery::{Origin, samples};
use crate::events::ReceiverName;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Send a sample alert and then its end from this machine, and say what the receiver answered.
    Test {
        /// The name of a receiver in the config file
        receiver: ReceiverName,
        #[command(flatten)]
        connection: Connection,
    },
}

pub async fn run(Command::Test { receiver: name, connection }: Command) -> Result<()> {
    let Resolved { file, process, cluster, prefix, .. } = connection.resolve(&[])?;
    let config =
        file.context("name the file that has the receiver, with --config or WEIR_CONFIG")?;
    config.alarms.check_receivers(std::slice::from_ref(&name))?;
    let receiver = config.alarms.receiver(&name).context("the receiver is not configured")?;
    let console =
        config.settings.notifications.console().unwrap_or_else(|| {
            console_url(process.listen.unwrap_or(DEFAULT_LISTEN), &config.access)
        });
    let now = jiff::Timestamp::now().as_millisecond();
    let origin = Origin { console: &console, installation: &prefix, now };
    let (client, publisher) = (client()?, Publisher::new(&cluster, &prefix));
    for (message, what) in samples(origin, 1).into_iter().zip(["the sample alert", "its end"]) {
        let timeout = receiver.timeout.duration();
        let result = call_receiver(&client, &publisher, receiver.clone(), message, timeout).await;
        if !result.ok {
            let cause = failure(result.status, &result.exception, &result.error);
            bail!("{name} did not take {what}: {cause}");
        }
        let answer =
            result.status.map_or("it is on the topic".into(), |code| format!("HTTP {code}"));
        print([Some(sanitize(&format!("{name} took {what}: {answer}")))])?;
    }
    Ok(())
}
