//! Reads the *adopted* topics: the dead-letter topics of other frameworks that the entries of
//! `[[dead_letters.source]]` select, and those of Kafka Connect's sink connectors.
//!
//! One reader serves all of them. A topic may be missing, forbidden or deleted at any time, and
//! finding where to start in it can wait long for a broker. So one other thread, the *opener*, does
//! that while the other topics are read.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use rdkafka::Message;
use rdkafka::error::KafkaError;

use crate::connection_status::ConnectionStatus;
use crate::domain::connect::DeadLetterTopics;
use crate::domain::dead_letters::SourceRecord;
use crate::domain::delivery::{LetterSettings, Source};
use crate::events::Topic;
use crate::kafka::admin::{Admin, AdminResult, Operation, TopicLayout, is_missing};
use crate::kafka::{Reader, headers};
use crate::runtime::checkpoint::AdoptedOffsets;
use crate::runtime::offsets;
use crate::runtime::task::Task;

/// How often the cluster's topics are listed, if a source has a pattern.
const LIST_INTERVAL: Duration = Duration::from_secs(3);
/// The most topics that patterns and connectors add. Each transaction stores the offsets of all adopted topics.
const MAX_MATCHES: usize = 1_000;

/// A topic for the opener, with its offsets in the checkpoint.
type OpenRequest = (String, TopicLayout, Option<AdoptedOffsets>);

pub struct AdoptedTopics<'a> {
    task: &'a Task,
    reader: Reader,
    pub topics: BTreeMap<String, AdoptedTopic>,
    /// The cluster's topics as last listed, and when that was.
    listed: BTreeSet<String>,
    listed_at: Option<Instant>,
    has_too_many: bool,
    requests: mpsc::Sender<OpenRequest>,
    opened: mpsc::Receiver<(String, Result<AdoptedOffsets>)>,
    /// The topics that the opener has yet to answer for.
    opening: BTreeSet<String>,
    /// Whether the reader has met a topic that it may not read. Its error does not say which.
    was_forbidden: bool,
}

pub struct AdoptedTopic {
    pub source: Source,
    status: ConnectionStatus,
    /// The next offsets to adopt. It is `None` while the topic is not being read.
    pub position: Option<AdoptedOffsets>,
    /// The records that have been read, and wait until their service is known. Their partitions are
    /// paused.
    pub held: Vec<SourceRecord>,
}

impl<'a> AdoptedTopics<'a> {
    pub fn new(task: &'a Task) -> Result<Self> {
        let (requests, to_open) = mpsc::channel::<OpenRequest>();
        let (answers, opened) = mpsc::channel();
        let (context, commits) = (task.context.clone(), task.reader(&[])?);
        // The opener ends once `self` is dropped, which closes both channels.
        std::thread::Builder::new().name("adopt".into()).spawn(move || {
            for (topic, layout, saved) in to_open {
                let (admin, saved) = (&context.kafka.admin, saved.as_ref());
                let start = offsets::adopted_start_offsets(admin, &commits, &topic, layout, saved);
                if answers.send((topic, start)).is_err() {
                    break;
                }
            }
        })?;
        Ok(Self {
            task,
            reader: task.reader(&[])?,
            topics: BTreeMap::new(),
            listed: BTreeSet::new(),
            listed_at: None,
            has_too_many: false,
            requests,
            opened,
            opening: BTreeSet::new(),
            was_forbidden: false,
        })
    }

    /// Starts and stops reading topics to match the configuration and the cluster. Every record that
    /// has been adopted must be committed, with its offset in `checkpoint`.
    pub fn refresh(
        &mut self,
        admin: &Admin,
        of_connectors: &DeadLetterTopics,
        checkpoint: &mut BTreeMap<String, AdoptedOffsets>,
    ) -> Result<()> {
        let (task, reading_before) = (self.task, self.reading().count());
        self.select(admin, &task.settings()?.letters, of_connectors);
        let names: Vec<_> = self.topics.keys().map(String::as_str).collect();
        let layouts = admin.topic_layouts(&names);
        // An outage of the whole cluster is logged once elsewhere, and not again for each topic.
        let can_connect = || task.is_assigned() && task.context.kafka.status.check().is_ok();
        for ((name, topic), layout) in
            self.topics.iter_mut().zip(layouts).take_while(|_| can_connect())
        {
            match usable(name, layout, &task.context.kafka.prefix) {
                Ok(layout) if topic.position.as_ref().is_some_and(|it| it.covers(layout)) => {}
                Ok(layout) => {
                    topic.position = None;
                    if self.opening.insert(name.clone()) {
                        let request = (name.clone(), layout, checkpoint.get(name).cloned());
                        self.requests.send(request).map_err(|_| anyhow!("the opener is gone"))?;
                    }
                }
                Err(cause) => {
                    topic.position = None;
                    topic.status.failed(cause);
                }
            }
        }
        if self.reading().count() < reading_before {
            self.replace_reader()?;
        }
        if std::mem::take(&mut self.was_forbidden) {
            self.report_forbidden(admin);
        }
        // Topics that come and go under a pattern must not grow the checkpoint for ever.
        if checkpoint.len() > 2 * MAX_MATCHES {
            checkpoint.retain(|name, _| self.topics.contains_key(name));
        }
        Ok(())
    }

    fn reading(&self) -> impl Iterator<Item = (&String, &AdoptedOffsets)> {
        self.topics.iter().filter_map(|(name, topic)| Some((name, topic.position.as_ref()?)))
    }

    /// Makes `topics` those that the sources select. A topic that moves to another source keeps its
    /// position.
    fn select(
        &mut self,
        admin: &Admin,
        settings: &LetterSettings,
        of_connectors: &DeadLetterTopics,
    ) {
        let has_pattern = settings.source.iter().any(Source::has_pattern);
        if has_pattern && self.listed_at.is_none_or(|at| at.elapsed() >= LIST_INTERVAL) {
            // After a failure the last list stands.
            if let Ok(metadata) = admin.cluster_metadata() {
                self.listed = metadata.partitions.into_keys().collect();
            }
            self.listed_at = Some(Instant::now());
        }
        let prefix = &self.task.context.kafka.prefix;
        let mut matches: Vec<_> = (self.listed.iter().map(String::as_str))
            .filter(|name| settings.source_of(name).is_some())
            .chain(of_connectors.names())
            .filter(|name| !Topic::is_own(name, prefix))
            .collect();
        matches.sort_unstable();
        matches.dedup();
        let count = matches.len();
        if count > MAX_MATCHES && !self.has_too_many {
            tracing::warn!(
                "[[dead_letters.source]] and [[connect]] give {count} dead-letter topics, of which Weir reads {MAX_MATCHES}; narrow the patterns"
            );
        }
        self.has_too_many = count > MAX_MATCHES;
        matches.sort_by_key(|name| !self.topics.contains_key(*name));
        matches.truncate(MAX_MATCHES);
        let named = settings.source.iter().flat_map(|source| source.topic.names());
        let mut earlier = std::mem::take(&mut self.topics);
        for name in BTreeSet::from_iter(named.chain(matches)) {
            let of_connector = || of_connectors.contains(name).then(Source::default);
            let Some(source) = settings.source_of(name).cloned().or_else(of_connector) else {
                continue;
            };
            let topic = match earlier.remove(name) {
                Some(topic) => AdoptedTopic { source, ..topic },
                None => {
                    let status = ConnectionStatus::new(format!("the dead-letter topic {name}"));
                    AdoptedTopic { source, status, position: None, held: Vec::new() }
                }
            };
            self.topics.insert(name.to_owned(), topic);
        }
    }

    /// Reads the remaining topics with a new reader. The old one could still return records of a
    /// topic that has been dropped, and remembers the leader epochs of one that has been recreated.
    fn replace_reader(&mut self) -> Result<()> {
        self.reader = self.task.reader(&[])?;
        self.topics.values_mut().for_each(|topic| topic.held.clear());
        self.reading().try_for_each(|(name, position)| assign(&self.reader, name, position))
    }

    /// Logs the topics that the ACLs let Weir describe but not read. librdkafka keeps trying them.
    fn report_forbidden(&self, admin: &Admin) {
        let names: Vec<_> = self.reading().map(|(name, _)| name.as_str()).collect();
        for (name, rights) in names.iter().zip(admin.topic_rights(&names)) {
            if rights.ok().flatten().is_some_and(|rights| !rights.contains(&Operation::Read)) {
                self.topics[*name].status.failed("Weir has no permission to read it");
            }
        }
    }

    /// Starts to read the topics for which the opener has found the first offsets.
    pub fn start_opened(&mut self) -> Result<()> {
        for (name, start) in self.opened.try_iter() {
            self.opening.remove(&name);
            let Some(topic) = self.topics.get_mut(&name) else { continue };
            match start {
                Ok(position) => {
                    assign(&self.reader, &name, &position)?;
                    topic.position = Some(position);
                    topic.status.worked();
                }
                Err(cause) => topic.status.failed(format_args!("{cause:#}")),
            }
        }
        Ok(())
    }

    /// Returns a record that has been fetched, with the name of its topic.
    pub fn poll(&mut self) -> Result<Option<(String, SourceRecord)>> {
        let record = match self.reader.poll(Duration::ZERO) {
            Ok(Some(record)) => record,
            Ok(None) => return Ok(None),
            Err(error)
                if matches!(error.downcast_ref(), Some(KafkaError::MessageConsumption(_))) =>
            {
                self.was_forbidden = true;
                return Ok(None);
            }
            Err(error) => return Err(error),
        };
        if let Some(topic) = self.topics.get(record.topic()) {
            topic.status.worked();
        }
        let [key, value] = [record.key(), record.payload()].map(|bytes| bytes.map(Vec::from));
        let read = SourceRecord {
            partition: record.partition(),
            offset: record.offset(),
            timestamp: record.timestamp().to_millis(),
            key,
            value,
            headers: headers(&record),
        };
        Ok(Some((record.topic().to_owned(), read)))
    }

    /// Keeps a record for later, and pauses its partition.
    pub fn hold(&mut self, name: &str, record: SourceRecord) -> Result<()> {
        self.reader.pause(name, record.partition)?;
        if let Some(topic) = self.topics.get_mut(name) {
            topic.held.push(record);
        }
        Ok(())
    }

    /// Returns a topic's held records, and resumes their partitions.
    pub fn release(&mut self, name: &str) -> Result<Vec<SourceRecord>> {
        let held = self.topics.get_mut(name).map(|topic| std::mem::take(&mut topic.held));
        let held = held.unwrap_or_default();
        held.iter().try_for_each(|record| self.reader.resume(name, record.partition))?;
        Ok(held)
    }
}

fn assign(reader: &Reader, name: &str, position: &AdoptedOffsets) -> Result<()> {
    (0..).zip(&position.next).try_for_each(|(partition, next)| reader.add(name, partition, *next))
}

/// Returns a topic's layout, or why the topic cannot be read.
fn usable(name: &str, layout: AdminResult<TopicLayout>, prefix: &str) -> AdminResult<TopicLayout> {
    if Topic::is_own(name, prefix) {
        return Err("it is one of Weir's own topics; take it out of [[dead_letters.source]]".into());
    }
    layout.map_err(|cause| match is_missing(&cause) {
        true => "it does not exist, and Weir does not create it".into(),
        false => cause,
    })
}
