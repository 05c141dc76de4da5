//! The schema registry as the rest of Weir uses it. All waiting and retrying happens in the
//! background.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use anyhow::{Result, anyhow};
use tokio::runtime::Handle;

use super::client::Client;
use super::encoder::Encoder;
use super::foreign::ForeignDecoder;
use super::frame::Decoder;
use super::options::RegistryOptions;
use super::resolver::Resolver;
use super::schema_key::SchemaKey;
use super::schemas::{INPUTS, OUTPUTS, subject};
use crate::events::Topic;

pub struct Registry {
    resolver: Arc<Resolver>,
    outputs: Vec<Output>,
    prefix: String,
}

/// A topic that is written as Avro.
struct Output {
    topic: Topic,
    encoder: Encoder,
    /// The schema's id, which is set once the registry has accepted the schema.
    id: Arc<OnceLock<u32>>,
}

impl Registry {
    pub fn new(options: &RegistryOptions, prefix: &str, tokio: Handle) -> Result<Arc<Self>> {
        options.validate()?;
        let client = Client::new(options, prefix)?;
        let resolver = Arc::new(Resolver::new(client, tokio));
        let mut outputs = Vec::new();
        for (topic, schema) in OUTPUTS.into_iter().filter(|(t, _)| options.outputs.contains(t)) {
            let encoder = Encoder::new(schema)?;
            let id = resolver.register(subject(topic, prefix), schema)?;
            outputs.push(Output { topic, encoder, id });
        }
        Ok(Arc::new(Self { resolver, outputs, prefix: prefix.to_owned() }))
    }

    /// Creates a decoder. Each thread that reads records needs its own.
    pub fn decoder(&self) -> Decoder {
        Decoder::new(self.resolver.clone())
    }

    /// Creates a decoder for a service's own records, which asks for no schema after `deadline`.
    pub fn foreign_decoder(&self, deadline: Instant) -> ForeignDecoder {
        ForeignDecoder::new(self.resolver.clone(), deadline)
    }

    /// Returns whether a record that waits for the schema `key` should be read again. The schema
    /// may turn out to be still missing.
    pub fn should_read_again(&self, key: &SchemaKey) -> bool {
        self.resolver.is_ready_for(key)
    }

    /// Returns false while `topic` is configured as Avro and its schema has no id yet.
    pub fn can_encode(&self, topic: Topic) -> bool {
        self.output(topic).is_none_or(|output| output.id.get().is_some())
    }

    /// Encodes an event's JSON as Confluent-framed Avro. The JSON is returned unchanged if `topic`
    /// is JSON or its schema has no id yet.
    pub fn encode(&self, topic: Topic, json: Vec<u8>) -> Vec<u8> {
        let Some(output) = self.output(topic) else { return json };
        let Some(&id) = output.id.get() else { return json };
        output.encoder.encode(id, &json).unwrap_or_else(|error| {
            tracing::error!(%topic, "an event does not fit its Avro schema and stays JSON: {error:#}");
            json
        })
    }

    /// Registers the schema of every topic that can carry Avro, and returns each subject with its
    /// id.
    pub async fn register_all(&self) -> Result<Vec<(String, u32)>> {
        let client = self.resolver.client()?;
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

    /// Returns the registry's URL if it answers like a registry. This registers nothing.
    pub async fn check(&self) -> Result<String> {
        let client = self.resolver.client()?;
        let unusable = |cause| anyhow!("cannot use the schema registry at {}: {cause}", client.url);
        client.check_serves_ids().await.map_err(unusable)?;
        Ok(client.url.clone())
    }

    fn output(&self, topic: Topic) -> Option<&Output> {
        self.outputs.iter().find(|output| output.topic == topic)
    }
}
