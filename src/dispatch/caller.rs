//! Making a job's call, with what this copy's file says of the other side.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::publish::Publisher;
use super::{http, webhook};
use crate::domain::delivery::{Call, CallResult, Receiver, Secret, Target};
use crate::domain::journal::to_json;
use crate::domain::probe::http_url;
use crate::events::{Header, KafkaRecord, Millis, Notice, Request, mask};
use crate::runtime::Context;

pub struct Caller {
    context: Arc<Context>,
    client: reqwest::Client,
    publisher: Publisher,
}

impl Caller {
    pub fn new(context: Arc<Context>) -> Result<Self> {
        Ok(Self { client: http::client()?, publisher: Publisher::new(context.clone()), context })
    }

    /// `None` where somebody else reports.
    pub async fn call(&self, call: Call, timeout: Millis) -> Option<CallResult> {
        let timeout = Duration::from_millis(timeout as u64);
        let answer = match call {
            Call::Command(record) => {
                return Some(self.publisher.send_command(record).await).filter(|answer| !answer.ok);
            }
            Call::Publish(record) => Ok(self.publisher.send(record, timeout).await),
            Call::PublishLarge { record, own_headers } => {
                Ok(self.publisher.send_large(record, own_headers, timeout).await)
            }
            Call::Http { target, request } => self.retry(&target, request, timeout).await,
            Call::Alarm { receiver, notice } => self.deliver(&receiver, &notice, timeout).await,
        };
        Some(answer.unwrap_or_else(|answer| answer))
    }

    async fn retry(
        &self,
        name: &str,
        request: Request,
        timeout: Duration,
    ) -> Result<CallResult, CallResult> {
        let target = self.target(name)?;
        let own = Vec::from_iter(request.credentials().map(str::to_owned));
        let request = http::letter(&self.client, &target, request)?;
        let secrets = target.url.iter().chain(target.headers.values());
        let answer = http::send(request, timeout, &Vec::from_iter(secrets)).await;
        // A target that refuses a key may quote it.
        let error =
            answer.error.as_deref().map(|error| mask::known(error, own.iter().map(String::as_str)));
        Ok(CallResult { error, ..answer })
    }

    async fn deliver(
        &self,
        name: &str,
        notice: &Notice,
        timeout: Duration,
    ) -> Result<CallResult, CallResult> {
        let (receiver, body) = (self.receiver(name)?, to_json(notice));
        let headers =
            webhook::headers(&receiver, &notice.alarm_id, self.context.clock.now(), &body);
        Ok(match &receiver.url {
            Some(url) => {
                let request = self.client.post(http_url(url.text()).map_err(CallResult::unsent)?);
                let request = request.header("content-type", "application/json").body(body);
                let request = headers
                    .into_iter()
                    .fold(request, |request, (name, value)| request.header(name, value));
                let secrets = receiver.headers.values().chain([url]);
                http::send(request, timeout, &Vec::from_iter(secrets)).await
            }
            None => {
                let headers = headers
                    .into_iter()
                    .map(|(key, value)| Header { key, value: Some(value.into()) })
                    .collect();
                let key = Some(notice.sender_id.as_bytes().to_vec());
                let record = KafkaRecord {
                    topic: receiver.topic,
                    key,
                    value: Some(body),
                    headers,
                    ..KafkaRecord::default()
                };
                self.publisher.send(record, timeout).await
            }
        })
    }

    fn target(&self, name: &str) -> Result<Target, CallResult> {
        let settings = self.context.settings();
        let journaled = settings.as_ref().and_then(|settings| settings.letters.target.get(name));
        let journaled = journaled.ok_or_else(|| {
            CallResult::refusal(format!("there is no [dead_letters.target.{name}]"))
        })?;
        let file = self.context.file.borrow();
        let own = file.as_ref().and_then(|file| file.letters.target.get(name)).filter(|own| {
            is_same_url(&own.url, &journaled.url) && own.headers.keys().eq(journaled.headers.keys())
        });
        own.or((journaled.headers.is_empty() && is_known(&journaled.url)).then_some(journaled))
            .cloned()
            .ok_or_else(|| no_credentials(name))
    }

    fn receiver(&self, name: &str) -> Result<Receiver, CallResult> {
        let settings = self.context.settings();
        let journaled = settings.as_ref().and_then(|settings| settings.alarms.receiver(name));
        let journaled =
            journaled.ok_or_else(|| CallResult::unsent(format!("there is no receiver {name}")))?;
        let file = self.context.file.borrow();
        let own = file
            .as_ref()
            .and_then(|file| file.alarms.receiver(name))
            .filter(|own| is_same_url(&own.url, &journaled.url) && own.topic == journaled.topic)
            .filter(|own| {
                own.secret.is_some() == journaled.secret.is_some()
                    && own.headers.keys().eq(journaled.headers.keys())
            });
        let is_open =
            journaled.secret.is_none() && journaled.headers.is_empty() && is_known(&journaled.url);
        own.or(is_open.then_some(journaled)).cloned().ok_or_else(|| no_credentials(name))
    }
}

fn is_same_url(own: &Option<Secret>, journaled: &Option<Secret>) -> bool {
    own.as_ref().map(Secret::digest) == journaled.as_ref().map(Secret::digest)
}

/// Whether a journaled URL can be used as it is. Format 1 stored it as text.
fn is_known(url: &Option<Secret>) -> bool {
    url.as_ref().is_none_or(|url| !url.text().is_empty())
}

/// Secrets are not journaled, so each copy needs them in its own file.
fn no_credentials(name: &str) -> CallResult {
    CallResult::unsent(format!(
        "a copy of Weir lacks the credentials for {name}: its config file needs the url and secrets in force"
    ))
}
