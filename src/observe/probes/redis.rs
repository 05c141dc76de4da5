//! Redis: `PING` on a new connection.

use percent_encoding::percent_decode_str;
use redis::{AsyncConnectionConfig, Client, ErrorKind, RedisResult};
use url::Url;

use super::outcome::Outcome;

pub async fn ping(url: &Url) -> Result<Outcome, Outcome> {
    let client = Client::open(url.as_str()).map_err(Outcome::unknown)?;
    let Err(error) = send_ping(&client).await else { return Ok(Outcome::up()) };
    if error.kind() == ErrorKind::AuthenticationFailed
        || matches!(error.code(), Some("NOAUTH" | "NOPERM" | "WRONGPASS"))
    {
        return Err(Outcome::unknown("Redis refuses the credentials; check user and password"));
    }
    let mut failure = Outcome::failed(&error);
    // Redis repeats the arguments of a command that it does not know.
    if let (Some(detail), Some(password)) = (&mut failure.detail, url.password()) {
        *detail = detail.replace(&*percent_decode_str(password).decode_utf8_lossy(), "***");
    }
    Err(failure)
}

async fn send_ping(client: &Client) -> RedisResult<()> {
    // The crate's own timeouts would cut the dependency's short.
    let config =
        AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
    let mut connection = client.get_multiplexed_async_connection_with_config(&config).await?;
    redis::cmd("PING").exec_async(&mut connection).await
}
