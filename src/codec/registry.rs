//! The registry as the runtime sees it: all waiting and retrying happens in the background.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::cache::{Answer, Cache};
use super::client::{Client, Failure};
use super::options::SET_THE_URL;
use super::output::Encoder;
use super::schemas::{INPUTS, OUTPUTS, subject};
use super::{Decoder, RegistryOptions, SchemaKey};
use crate::connection_status::ConnectionStatus;
use crate::events::{Invalid, Topic};

const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(5);

pub struct Registry {
    link: Option<Arc<Link>>,
    outputs: Vec<Arc<Output>>,
    prefix: String,
    tokio: Handle,
    dropped: CancellationToken,
}

/// What the background tasks share.
struct Link {
    client: Client,
    trouble: ConnectionStatus,
    cache: Cache,
}

struct Output {
    topic: Topic,
    encoder: Encoder,
    id: OnceLock<u32>,
}

impl Registry {
    pub fn new(options: &RegistryOptions, prefix: &str, tokio: Handle) -> Result<Arc<Self>> {
        options.validate()?;
        let link = options.endpoint()?.map(Client::new).transpose()?.map(|client| {
            let trouble = ConnectionStatus::new(format!("the schema registry at {}", client.url));
            Arc::new(Link { client, trouble, cache: Cache::default() })
        });
        let dropped = CancellationToken::new();
        let mut registry =
            Self { link, outputs: Vec::new(), prefix: prefix.to_owned(), tokio, dropped };
        for (topic, schema) in OUTPUTS.into_iter().filter(|(t, _)| options.outputs.contains(t)) {
            let output =
                Arc::new(Output { topic, encoder: Encoder::new(schema)?, id: OnceLock::new() });
            registry.outputs.push(output.clone());
            let (link, subject) = (registry.link()?.clone(), subject(topic, prefix));
            registry.spawn(async move {
                let id = link.insist(|| link.client.register(&subject, schema)).await;
                output.id.get_or_init(|| id);
            });
        }
        Ok(Arc::new(registry))
    }

    /// One for each thread that reads records.
    pub fn decoder(self: &Arc<Self>) -> Decoder {
        Decoder::new(self.clone())
    }

    /// Whether it is time to read a record again that was held for `key`. It may be held again.
    pub fn has_answer(&self, key: &SchemaKey) -> bool {
        self.link.as_ref().is_none_or(|link| link.cache.is_worth_a_try(key))
    }

    /// False while `topic` is to be Avro and its schema has no id yet.
    pub fn can_encode(&self, topic: Topic) -> bool {
        self.output(topic).is_none_or(|output| output.id.get().is_some())
    }

    /// An event's canonical JSON as framed Avro, or unchanged if `topic` is JSON or has no id yet.
    pub fn encode(&self, topic: Topic, json: Vec<u8>) -> Vec<u8> {
        let Some(output) = self.output(topic) else { return json };
        let Some(&id) = output.id.get() else { return json };
        output.encoder.encode(id, &json).unwrap_or_else(|error| {
            tracing::error!(%topic, "an event does not fit its Avro schema and stays JSON: {error:#}");
            json
        })
    }

    /// Registers the schema of every topic that can carry Avro, and gives each subject with its id.
    pub async fn register_all(&self) -> Result<Vec<(String, u32)>> {
        let client = &self.link()?.client;
        let mut ids = Vec::new();
        for (topic, schema) in INPUTS.into_iter().chain(OUTPUTS) {
            let subject = subject(topic, &self.prefix);
            let id = client.register(&subject, schema).await.map_err(|cause| {
                anyhow!("cannot use the schema registry at {}: {cause}", client.url)
            })?;
            ids.push((subject, id));
        }
        Ok(ids)
    }

    /// Its URL, if it answers as a registry does. This registers nothing.
    pub async fn check(&self) -> Result<String> {
        let client = &self.link()?.client;
        let unusable = |cause| anyhow!("cannot use the schema registry at {}: {cause}", client.url);
        client.serves_ids().await.map_err(unusable)?;
        Ok(client.url.clone())
    }

    pub(super) fn look_up(&self, key: SchemaKey) -> Option<Answer> {
        let Some(link) = &self.link else {
            let cause = format!("the record is Avro, and Weir has no registry: {SET_THE_URL}");
            return Some(Err(Invalid::new(cause)));
        };
        link.cache.get(key, || self.spawn(link.clone().answer(key)))
    }

    fn link(&self) -> Result<&Arc<Link>> {
        self.link.as_ref().with_context(|| format!("no schema registry is given: {SET_THE_URL}"))
    }

    fn output(&self, topic: Topic) -> Option<&Arc<Output>> {
        self.outputs.iter().find(|output| output.topic == topic)
    }

    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tokio.spawn(self.dropped.clone().run_until_cancelled_owned(task));
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        self.dropped.cancel();
    }
}

impl Link {
    async fn answer(self: Arc<Self>, key: SchemaKey) {
        let ask = || async {
            match self.client.fetch(key).await {
                Ok(writer) => Ok(Ok(writer)),
                Err(Failure::Refused(cause)) => Ok(Err(cause.at(&key.to_string()))),
                Err(Failure::Unanswered(cause)) => Err(format!("fetching {key}: {cause}")),
            }
        };
        self.cache.put(key, self.insist(ask).await);
    }

    async fn insist<T, F: Future<Output = Result<T, String>>>(&self, call: impl Fn() -> F) -> T {
        let mut pause = FIRST_RETRY;
        loop {
            match call().await {
                Ok(value) => {
                    self.trouble.worked();
                    return value;
                }
                Err(cause) => self.trouble.failed(cause),
            }
            tokio::time::sleep(pause).await;
            pause = LONGEST_RETRY.min(pause * 2);
        }
    }
}
