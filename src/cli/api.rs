//! Asking a running Weir.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use serde::de::DeserializeOwned;
use url::Url;

#[derive(clap::Args)]
pub struct Api {
    /// Where Weir listens [default: WEIR_LISTEN, or 127.0.0.1:8470]
    #[arg(long, env = "WEIR_URL")]
    url: Option<String>,
}

impl Api {
    /// `path` holds the segments after `/api/v1`, as plain text.
    pub async fn get<T: DeserializeOwned>(
        &self,
        path: &[&str],
        query: &[(&str, String)],
    ) -> Result<T> {
        let base = self
            .url
            .clone()
            .or_else(|| std::env::var("WEIR_LISTEN").ok())
            .unwrap_or_else(|| "127.0.0.1:8470".into());
        let base = if base.contains("://") { base } else { format!("http://{base}") };
        let mut url = Url::parse(&base).with_context(|| format!("{base:?} is no URL"))?;
        url.path_segments_mut()
            .map_err(|()| anyhow!("{base:?} is no HTTP URL"))?
            .pop_if_empty()
            .extend(["api", "v1"])
            .extend(path);
        let request = reqwest::Client::new().get(url).query(query).timeout(Duration::from_secs(30));
        let unreachable = |error| {
            anyhow!(
                "cannot reach Weir at {base} (see --url): {}",
                anyhow::Error::from(error).root_cause()
            )
        };
        let response = request.send().await.map_err(unreachable)?;
        let status = response.status();
        if !status.is_success() {
            let problem: serde_json::Value = response.json().await.unwrap_or_default();
            bail!(
                "{}",
                problem["detail"]
                    .as_str()
                    .map_or_else(|| format!("{base} answered {status}"), super::table::plain)
            );
        }
        response.json().await.with_context(|| format!("{base} did not answer as Weir does"))
    }
}
