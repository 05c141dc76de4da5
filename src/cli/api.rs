//! Asking a running Weir.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use serde::de::DeserializeOwned;
use url::Url;

use super::wording::hint;
use crate::domain::view::ServiceView;

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Missing(String);

#[derive(clap::Args)]
pub struct Api {
    /// Where Weir listens [default: WEIR_LISTEN, or 127.0.0.1:8470]
    #[arg(long, env = "WEIR_URL")]
    url: Option<String>,
}

impl Api {
    /// An unknown name is refused with the nearest known one.
    pub async fn service(&self, name: &str) -> Result<ServiceView> {
        let error = match self.get(&["services", name], &[]).await {
            Err(error) if error.is::<Missing>() => error,
            answer => return answer,
        };
        let all: Vec<ServiceView> = self.get(&["services"], &[]).await?;
        bail!("{error}{}", hint(name, all.iter().map(|service| service.name.as_str())))
    }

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
            let detail = problem["detail"]
                .as_str()
                .map_or_else(|| format!("{base} answered {status}"), super::table::plain);
            let is_missing = status == reqwest::StatusCode::NOT_FOUND;
            return Err(if is_missing { Missing(detail).into() } else { anyhow!(detail) });
        }
        response.json().await.with_context(|| format!("{base} did not answer as Weir does"))
    }
}
