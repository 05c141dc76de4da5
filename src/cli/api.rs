//! Asking a running Weir.

use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use reqwest::{Client, RequestBuilder, Response};
use serde::Serialize;
use serde::de::DeserializeOwned;
use url::Url;

use super::wording::hint;
use crate::domain::view::ServiceView;

static CLIENT: LazyLock<Client> = LazyLock::new(Client::new);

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

    /// `None` where Weir has no such thing.
    pub async fn find<T: DeserializeOwned>(&self, path: &[&str]) -> Result<Option<T>> {
        match self.get(path, &[]).await {
            Err(error) if error.is::<Missing>() => Ok(None),
            answer => answer.map(Some),
        }
    }

    pub async fn get<T: DeserializeOwned>(
        &self,
        path: &[&str],
        query: &[(&str, String)],
    ) -> Result<T> {
        self.ask(path, &query).await
    }

    pub async fn ask<T: DeserializeOwned>(
        &self,
        path: &[&str],
        query: &impl Serialize,
    ) -> Result<T> {
        let response = self.send(path, |url| CLIENT.get(url).query(query)).await?;
        let base = response.url().origin().ascii_serialization();
        response.json().await.with_context(|| format!("{base} did not answer as Weir does"))
    }

    /// Resolves once Kafka has the event.
    pub async fn post(&self, route: &str, event: &impl Serialize) -> Result<()> {
        self.send(&[route], |url| CLIENT.post(url).json(event)).await.map(drop)
    }

    /// `path` holds the segments after `/api/v1`, as plain text.
    async fn send(
        &self,
        path: &[&str],
        request: impl FnOnce(Url) -> RequestBuilder,
    ) -> Result<Response> {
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
        let request = request(url).timeout(Duration::from_secs(30));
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
        Ok(response)
    }
}
