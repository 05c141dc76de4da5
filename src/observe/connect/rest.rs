//! The requests to one Kafka Connect worker.
//!
//! A worker's error messages may quote a connector's config, with its passwords. So a failure is
//! described by its status alone.

use std::time::Duration;

use reqwest::{Method, RequestBuilder, StatusCode, redirect};
use serde_json::json;
use url::Url;

use crate::domain::connect::{
    CALL_TIMEOUT, CallFailure, Change, ConnectWorker, RunState, Sink, parse_listing,
};
use crate::domain::delivery::Secret;
use crate::tls_files::TlsClient;

const LIST_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_LISTING_BYTES: usize = 32 << 20;

pub struct Rest {
    pub worker: ConnectWorker,
    client: TlsClient,
}

impl Rest {
    pub fn new(worker: ConnectWorker) -> Self {
        let client = TlsClient::new("connect", worker.tls(), || {
            reqwest::Client::builder().no_proxy().redirect(redirect::Policy::none())
        });
        Self { worker, client }
    }

    /// Returns the cluster's sink connectors. The worker answers from its memory, also during a
    /// rebalance.
    pub async fn list(&self) -> Result<Vec<Sink>, String> {
        let request = self.request(Method::GET, &[])?.timeout(LIST_TIMEOUT);
        let request = request.query(&[("expand", "status"), ("expand", "info")]);
        let mut response = request.send().await.map_err(root_cause)?;
        if !response.status().is_success() {
            return Err(describe(response.status(), "check the url"));
        }
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(root_cause)? {
            body.extend_from_slice(&chunk);
            if body.len() > MAX_LISTING_BYTES {
                return Err(format!("its answer has over {} MiB", MAX_LISTING_BYTES >> 20));
            }
        }
        parse_listing(&body)
    }

    pub async fn change(&self, connector: &str, change: &Change) -> Result<(), CallFailure> {
        let (verb, hint) = match change {
            Change::State(RunState::Running) => ("resume", "see the worker's log"),
            Change::State(RunState::Paused) => ("pause", "see the worker's log"),
            Change::State(RunState::Stopped) => ("stop", "that needs Kafka Connect 3.5"),
            Change::TasksMax(_) => ("scale", "that needs Kafka Connect 3.8 and a valid config"),
        };
        let failure = |cause, is_refusal| CallFailure {
            cause: format!("Weir cannot {verb} the connector: {cause}"),
            is_refusal,
        };
        let request = match change {
            Change::State(_) => self.request(Method::PUT, &[connector, verb]),
            // The worker merges a patch into the config, so no other key can be overwritten.
            Change::TasksMax(value) => (self.request(Method::PATCH, &[connector, "config"]))
                .map(|request| request.json(&json!({"tasks.max": value}))),
        };
        let request = request.map_err(|cause| failure(cause, false))?.timeout(CALL_TIMEOUT);
        let status = request.send().await.map_err(|it| failure(root_cause(it), false))?.status();
        if status.is_success() {
            return Ok(());
        }
        let hint = match status {
            StatusCode::BAD_REQUEST if connector.contains(['/', '%', '\\']) => {
                "the worker takes no URL with this name, so rename the connector"
            }
            _ => hint,
        };
        let is_refusal = status.is_client_error() && status != StatusCode::CONFLICT;
        Err(failure(describe(status, hint), is_refusal))
    }

    /// Begins a request for a path under `/connectors`. Each of `segments` is percent-encoded.
    fn request(&self, method: Method, segments: &[&str]) -> Result<RequestBuilder, String> {
        let ConnectWorker { url, username, password, .. } = &self.worker;
        let mut url = Url::parse(url).map_err(|error| error.to_string())?;
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().push("connectors").extend(segments);
        }
        let request = self.client.get().map_err(|error| format!("{error:#}"))?.request(method, url);
        Ok(match username {
            Some(user) => request.basic_auth(user, password.as_ref().map(Secret::text)),
            None => request,
        })
    }
}

/// Describes a status that is no success. `hint` is for one that says the request is at fault.
fn describe(status: StatusCode, hint: &str) -> String {
    let hint = match status.as_u16() {
        300..=399 => "redirects are not followed, so give the final url",
        401 | 403 => "check username and password in [[connect]]",
        409 => "the cluster is rebalancing",
        500.. => "see the worker's log",
        _ => hint,
    };
    format!("HTTP {} ({hint})", status.as_u16())
}

fn root_cause(error: reqwest::Error) -> String {
    anyhow::Error::new(error.without_url()).root_cause().to_string()
}
