//! Makes the call that retries a dead letter or delivers an alarm: an HTTP request, or a record on
//! a topic that is not Weir's own.
//!
//! The settings *in force*, which all nodes read from Kafka, name each target of letters and each
//! receiver of alarms, but hold only digests of its URL and none of its secrets. Those come from
//! this node's config file, if that describes the same destination.

use std::sync::Arc;
use std::time::Duration;

use super::handles::Handles;
use super::http;
use super::publisher::Publisher;
use super::receiver_call::call_receiver;
use crate::domain::delivery::{
    Call, CallResult, Message, Notification, Origin, Receiver, Secret, Target,
};
use crate::events::{Millis, Notice, Request, mask};

/// `Ok` holds the result of a call that was made, and `Err` that of a call that could not be made.
type Attempted = Result<CallResult, CallResult>;

pub struct Caller {
    /// The node's connections, clock, settings and secrets.
    handles: Arc<Handles>,
    client: reqwest::Client,
    publisher: Publisher,
}

impl Caller {
    /// Creates a caller with producers of its own, which connect only if they are used. Callers may
    /// share `client`, because a call never waits for another's connection.
    pub fn new(handles: Arc<Handles>, client: reqwest::Client) -> Self {
        let publisher = Publisher::new(&handles.kafka.cluster, &handles.kafka.prefix);
        Self { client, publisher, handles }
    }

    /// Makes the call and returns its result. It returns `None` for a retry command that was
    /// written, because the instance that runs the command reports the result.
    pub async fn call(&self, call: Call, timeout: Millis) -> Option<CallResult> {
        let timeout = Duration::from_millis(timeout as u64);
        let attempted = match call {
            Call::Command(record) => {
                return Some(self.publisher.send_command(record).await).filter(|result| !result.ok);
            }
            Call::Publish(record) => Ok(self.publisher.send(record, timeout).await),
            // If the record is too large with Weir's headers, it keeps only its first
            // `own_headers`.
            Call::PublishLarge { record, own_headers } => {
                Ok(self.publisher.send_large(record, own_headers, timeout).await)
            }
            Call::Http { target, request } => self.retry_letter(&target, request, timeout).await,
            Call::Alarm { receiver, notice, notification } => {
                self.send_alarm(&receiver, notice, notification, timeout).await
            }
        };
        Some(attempted.unwrap_or_else(|not_made| not_made))
    }

    async fn retry_letter(&self, target: &str, request: Request, timeout: Duration) -> Attempted {
        let target = self.target(target)?;
        let letter_secrets = Vec::from_iter(request.credentials().map(str::to_owned));
        let request = http::letter_request(&self.client, &target, request)?;
        let secrets = target.url.iter().chain(target.headers.values());
        let result = http::send(request, timeout, &Vec::from_iter(secrets)).await;
        // A target that refuses a key may quote it in its response.
        let masked = |error| mask::known(error, letter_secrets.iter().map(String::as_str));
        let error = result.error.as_deref().map(masked);
        Ok(CallResult { error, ..result })
    }

    async fn send_alarm(
        &self,
        receiver: &str,
        notice: Notice,
        notification: Option<Arc<Notification>>,
        timeout: Duration,
    ) -> Attempted {
        let (receiver, handles) = (self.receiver(receiver)?, &self.handles);
        let has_link = notification.is_some() || !receiver.is_standard();
        let console = has_link.then(|| handles.settings()?.notifications.console()).flatten();
        let origin = Origin {
            console: console.as_deref().unwrap_or(&handles.console_url),
            installation: &handles.kafka.prefix,
            now: handles.clock.now(),
        };
        let message = Message { notice, notification, origin };
        Ok(call_receiver(&self.client, &self.publisher, receiver, message, timeout).await)
    }

    /// Returns the target in force, with its secrets.
    fn target(&self, name: &str) -> Result<Target, CallResult> {
        let settings = self.handles.settings();
        let in_force = settings.as_ref().and_then(|settings| settings.letters.target.get(name));
        // A refusal parks the letter, because no retry can work with this configuration.
        let in_force = in_force.ok_or_else(|| {
            CallResult::refusal(format!("there is no [dead_letters.target.{name}]"))
        })?;
        let local = self.handles.credentials.target(name).filter(|local| {
            has_same_digest(&local.url, &in_force.url)
                && local.headers.keys().eq(in_force.headers.keys())
        });
        let needs_no_secret = in_force.headers.is_empty() && is_usable(&in_force.url);
        local.or_else(|| needs_no_secret.then(|| in_force.clone())).ok_or_else(|| no_secrets(name))
    }

    /// Returns the receiver in force, with its secrets.
    fn receiver(&self, name: &str) -> Result<Receiver, CallResult> {
        let settings = self.handles.settings();
        let in_force = settings.as_ref().and_then(|settings| settings.alarms.receiver(name));
        let in_force =
            in_force.ok_or_else(|| CallResult::unsent(format!("there is no receiver {name}")))?;
        let local = self.handles.credentials.receiver(name).filter(|local| {
            has_same_digest(&local.url, &in_force.url)
                && has_same_digest(&local.template, &in_force.template)
                && local.format == in_force.format
                && local.topic == in_force.topic
                && local.secret.is_some() == in_force.secret.is_some()
                && local.headers.keys().eq(in_force.headers.keys())
        });
        let secrets = [&in_force.secret, &in_force.template, &in_force.routing_key];
        let needs_no_secret = secrets.iter().all(|secret| secret.is_none())
            && in_force.headers.is_empty()
            && is_usable(&in_force.url);
        local.or_else(|| needs_no_secret.then(|| in_force.clone())).ok_or_else(|| no_secrets(name))
    }
}

fn has_same_digest(local: &Option<Secret>, in_force: &Option<Secret>) -> bool {
    local.as_ref().map(Secret::digest) == in_force.as_ref().map(Secret::digest)
}

/// Returns false if only a digest of the URL was stored in Kafka. Version 1 of the storage format
/// has the URL itself.
fn is_usable(url: &Option<Secret>) -> bool {
    url.as_ref().is_none_or(|url| !url.text().is_empty())
}

fn no_secrets(name: &str) -> CallResult {
    CallResult::unsent(format!(
        "a node of Weir lacks the credentials for {name}: its config file needs the url and secrets in force"
    ))
}
