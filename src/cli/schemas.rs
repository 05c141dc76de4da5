//! `weir schemas` registers the Avro schemas of the public events.

use std::io::Write;

use anyhow::Result;

use super::connection::Connection;
use super::output::table;
use crate::codec::Registry;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Register the schema of each topic that can carry Avro, under TOPIC-value
    Register(Connection),
}

pub async fn run(Command::Register(connection): Command) -> Result<()> {
    let mut resolved = connection.resolve(&[])?;
    resolved.registry.outputs.clear();
    let registered =
        Registry::new(&resolved.registry, &resolved.prefix, tokio::runtime::Handle::current())?
            .register_all()
            .await?;
    let rows = registered.into_iter().map(|(subject, id)| [subject, id.to_string()]);
    Ok(writeln!(std::io::stdout(), "{}", table(["SUBJECT", "ID"], rows).unwrap_or_default())?)
}
