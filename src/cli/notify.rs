//! `weir notify test` sends a sample alert and its end to one receiver, and prints the answers.

use anyhow::{Result, bail};

use super::api_client::ApiClient;
use super::connection::{Connection, Resolved};
use super::output::{print, sanitize};
use super::server_flags::{DEFAULT_LISTEN, console_url};
use crate::api::responses::ReceiverTest;
use crate::api::wording::failure;
use crate::dispatch::send_sample;
use crate::domain::delivery::Origin;
use crate::events::ReceiverName;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Send a sample alert and then its end, and say what the receiver answered. With a config
    /// file, this command sends them itself; without one, the running Weir does.
    Test {
        /// The name of the receiver
        receiver: ReceiverName,
        #[command(flatten)]
        connection: Connection,
        #[command(flatten)]
        api: ApiClient,
    },
}

pub async fn run(Command::Test { receiver: name, connection, api }: Command) -> Result<()> {
    let Resolved { file, process, cluster, prefix, .. } = connection.resolve(&[])?;
    let results = if let Some(config) = file {
        let console = config.settings.notifications.console().unwrap_or_else(|| {
            console_url(process.listen.unwrap_or(DEFAULT_LISTEN), &config.access)
        });
        let now = jiff::Timestamp::now().as_millisecond();
        let origin = Origin { console: &console, installation: &prefix, now };
        send_sample(config.alarms.known_receiver(&name)?, &cluster, origin).await?
    } else {
        api.ask::<ReceiverTest>(&["receivers", &name, "test"]).await?.results
    };
    for (result, what) in results.iter().zip(["the sample alert", "its end"]) {
        if !result.ok {
            let cause = failure(result.status, &result.exception, &result.error);
            bail!("{name} did not take {what}: {cause}");
        }
        let answer = result.status.map_or("it is on the topic".into(), |it| format!("HTTP {it}"));
        print([Some(sanitize(&format!("{name} took {what}: {answer}")))])?;
    }
    Ok(())
}
