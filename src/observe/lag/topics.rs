//! Caches the partitions, id and retention of each topic that the lag poller watches. Entries age
//! in *sweeps*, each of which is one pass over the watched groups.

use std::collections::{BTreeMap, BTreeSet};

use super::schedule::{FORBIDDEN_SWEEPS, SLOW_REFRESH_SWEEPS};
use crate::kafka::admin::{Admin, AdminResult, Retention, TopicLayout, is_forbidden};

/// The number of sweeps after which a topic's retention is read again.
const RETENTION_REFRESH_SWEEPS: u64 = 60;

pub struct Topic {
    /// The topic's id and partitions. They are read again every `SLOW_REFRESH_SWEEPS`.
    pub layout: TopicLayout,
    pub retention: Retention,
    /// The sweep in which `layout` is read again.
    layout_due: u64,
    /// The sweep in which `retention` is read again.
    retention_due: u64,
}

#[derive(Default)]
pub struct TopicCache {
    topics: BTreeMap<String, AdminResult<Topic>>,
}

/// Returns whether `name` has the length and the characters that Kafka allows in a topic's name.
fn is_legal(name: &str) -> bool {
    (1..=249).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

impl TopicCache {
    pub fn get(&self, topic: &str) -> Result<&Topic, &str> {
        match self.topics.get(topic) {
            Some(known) => known.as_ref().map_err(String::as_str),
            None => Err("this is no legal name for a topic"),
        }
    }

    /// Makes the next sweep look up the topic again.
    pub fn invalidate(&mut self, topic: &str) {
        if let Some(Ok(topic)) = self.topics.get_mut(topic) {
            topic.layout_due = 0;
        }
    }

    /// Drops all but the `wanted` topics, and reads the metadata that is due.
    pub fn refresh(&mut self, admin: &Admin, wanted: &BTreeSet<&str>, sweep: u64) {
        self.topics.retain(|name, _| wanted.contains(name.as_str()));
        let due: Vec<_> = (wanted.iter().copied())
            .filter(|name| {
                is_legal(name)
                    && match self.get(name) {
                        Ok(topic) => sweep >= topic.layout_due,
                        Err(cause) => {
                            !is_forbidden(cause) || sweep.is_multiple_of(FORBIDDEN_SWEEPS)
                        }
                    }
            })
            .collect();
        for (name, layout) in due.iter().zip(admin.topic_layouts(&due)) {
            let old = self.topics.remove(*name).and_then(Result::ok);
            let topic = layout.map(|layout| {
                let same = old.filter(|old| old.layout.id == layout.id);
                let (retention, retention_due) =
                    same.map(|old| (old.retention, old.retention_due)).unwrap_or_default();
                Topic { layout, retention, layout_due: sweep + SLOW_REFRESH_SWEEPS, retention_due }
            });
            self.topics.insert((*name).to_owned(), topic);
        }

        let known =
            self.topics.iter_mut().filter_map(|(name, topic)| Some((name, topic.as_mut().ok()?)));
        let (names, due): (Vec<_>, Vec<_>) = known
            .filter(|(_, topic)| sweep >= topic.retention_due)
            .map(|(name, topic)| (name.as_str(), topic))
            .unzip();
        for (topic, retention) in due.into_iter().zip(admin.retentions(&names)) {
            topic.retention_due = sweep
                + match &retention {
                    Ok(_) => RETENTION_REFRESH_SWEEPS,
                    Err(cause) if is_forbidden(cause) => FORBIDDEN_SWEEPS,
                    Err(_) => SLOW_REFRESH_SWEEPS,
                };
            topic.retention = retention.unwrap_or(topic.retention);
        }
    }
}
