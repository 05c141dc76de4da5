//! Probes Redis with a `PING` on a new connection.

use percent_encoding::percent_decode_str;
use redis::{AsyncConnectionConfig, Client, ErrorKind, RedisResult};
use url::Url;

use super::outcome::ProbeOutcome;

pub async fn ping(url: &Url) -> Result<ProbeOutcome, ProbeOutcome> {
    let client = Client::open(url.as_str()).map_err(ProbeOutcome::unknown)?;
    let Err(error) = send_ping(&client).await else { return Ok(ProbeOutcome::up()) };
    if error.kind() == ErrorKind::AuthenticationFailed
        || matches!(error.code(), Some("NOAUTH" | "NOPERM" | "WRONGPASS"))
    {
        return Err(ProbeOutcome::unknown(
            "Redis refuses the credentials; check user and password",
        ));
    }
    let mut failure = ProbeOutcome::failed(&error);
    // Redis repeats the arguments of a command that it does not know, and those may include the
    // password.
    if let (Some(detail), Some(password)) = (&mut failure.detail, url.password()) {
        *detail = detail.replace(&*percent_decode_str(password).decode_utf8_lossy(), "***");
    }
    Err(failure)
}

async fn send_ping(client: &Client) -> RedisResult<()> {
    // The crate's default timeouts could be shorter than the dependency's.
    let config =
        AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
    let mut connection = client.get_multiplexed_async_connection_with_config(&config).await?;
    redis::cmd("PING").exec_async(&mut connection).await
}
