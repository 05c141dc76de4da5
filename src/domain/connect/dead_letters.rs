//! The dead-letter topics of sink connectors, and which connector has written a record on one.

use std::collections::BTreeMap;

use super::sink::Sink;
use crate::events::Header;

const CONNECTOR_HEADER: &str = "__connect.errors.connector.name";

/// The connectors that write to each topic. Several may share one.
#[derive(Debug, Default)]
pub struct DeadLetterTopics(BTreeMap<String, Vec<Sink>>);

impl DeadLetterTopics {
    pub fn new<'a>(sinks: impl IntoIterator<Item = &'a Sink>) -> Self {
        let mut by_topic = BTreeMap::<String, Vec<Sink>>::new();
        for sink in sinks {
            let Some(topic) = &sink.dead_letter_topic else { continue };
            let writers = by_topic.entry(topic.clone()).or_default();
            // Two `[[connect]]` entries may lead to the same cluster.
            if writers.iter().all(|it| (&it.name, &it.group) != (&sink.name, &sink.group)) {
                writers.push(sink.clone());
            }
        }
        Self(by_topic)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    pub fn contains(&self, topic: &str) -> bool {
        self.0.contains_key(topic)
    }

    /// Returns the connector that has written a record with these headers, unless that is in doubt.
    pub fn writer(&self, topic: &str, headers: &[Header]) -> Option<&Sink> {
        let writers = self.0.get(topic)?;
        let header = headers.iter().rev().find(|header| header.key == CONNECTOR_HEADER);
        let could_be = |sink: &&Sink| match header.and_then(|header| header.value.as_deref()) {
            Some(name) => sink.name.as_bytes() == name,
            // A lone connector may have written the record before it got its headers.
            None => !sink.has_context_headers || writers.len() == 1,
        };
        let mut candidates = writers.iter().filter(could_be);
        candidates.next().filter(|_| candidates.next().is_none())
    }
}
