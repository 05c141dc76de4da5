//! *Adopts* the records of the dead-letter topics that other frameworks write: it turns them into
//! Weir's own dead letters.
//!
//! Such a topic may be deleted at any time, so its offsets are part of a transaction only if it has
//! just given a record.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use rdkafka::{Offset, TopicPartitionList};

use super::adopted_topics::{AdoptedTopic, AdoptedTopics};
use super::connect_topics::ConnectTopics;
use super::kind::Ingest;
use super::letters::LetterIngest;
use super::owner_lookup::OwnerLookup;
use crate::domain::connect::Sink;
use crate::domain::dead_letters::{SourceRecord, adopt, adopt_from_sink, failure_site, sink_site};
use crate::events::Millis;
use crate::kafka::admin::Admin;
use crate::runtime::checkpoint::AdoptedOffsets;
use crate::runtime::context::Context;
use crate::runtime::outbox::Outbox;
use crate::runtime::task::Task;

const IDLE_POLL: Duration = Duration::from_millis(100);
/// How often the configured topics are compared with those in the cluster.
const REFRESH_INTERVAL: Duration = Duration::from_secs(1);
/// The most that one transaction takes. The reader fetches a little of each partition in turn, so a
/// large topic cannot starve the others.
const MAX_RECORDS: usize = 2_000;
const MAX_BYTES: usize = 4 << 20;

/// Returns whether the settings in force name any topic to adopt.
pub fn has_topics_to_adopt(context: &Context) -> bool {
    context.settings().is_some_and(|settings| {
        !settings.letters.source.is_empty() || settings.connect.iter().any(|it| it.dead_letters)
    })
}

/// Runs until the task is revoked or fails. `shards` is the partition count of the topic that stores
/// dead letters and alarms.
pub fn adopt_topics(task: &Task, shards: i32) -> Result<()> {
    Adoption::new(task, shards)?.run()
}

struct Adoption<'a> {
    task: &'a Task,
    /// Turns each letter into records for the shard that will store it.
    letters: LetterIngest<'a>,
    /// The records of the next transaction.
    outbox: Outbox<'a>,
    /// How many records each topic has in that transaction.
    counts: BTreeMap<String, u64>,
    /// The committed offsets by topic. A topic that is no longer configured stays, in case it
    /// returns.
    checkpoint: BTreeMap<String, AdoptedOffsets>,
    sources: AdoptedTopics<'a>,
    connect: ConnectTopics,
    /// Finds the service of a record whose source names none.
    lookup: OwnerLookup,
}

impl<'a> Adoption<'a> {
    fn new(task: &'a Task, shards: i32) -> Result<Self> {
        let (letters, outbox) = (LetterIngest::new(task, shards)?, Outbox::new(&task.context));
        Ok(Self {
            task,
            letters,
            outbox,
            counts: BTreeMap::new(),
            checkpoint: task
                .previous_checkpoint()?
                .map(|it| it.adopted.clone())
                .unwrap_or_default(),
            sources: AdoptedTopics::new(task)?,
            connect: ConnectTopics::new(&task.context),
            lookup: OwnerLookup::new(task.context.clock.now()),
        })
    }

    fn run(mut self) -> Result<()> {
        let task = self.task;
        let is_cancelled = || !task.is_assigned();
        let admin = Admin::for_groups(&task.context.kafka.cluster, "weir-sources", &is_cancelled)
            .with_long_timeout();
        let mut next_refresh = Instant::now();
        while task.is_assigned() {
            if Instant::now() >= next_refresh {
                self.connect.refresh(&task.context);
                self.sources.refresh(&admin, &self.connect.topics, &mut self.checkpoint)?;
                self.lookup.refresh(&task.context);
                self.adopt_held()?;
                next_refresh = Instant::now() + REFRESH_INTERVAL;
            }
            // This rewrites the checkpoint now and then, so that the task's next owner finds it
            // near the end of the `bookmarks` topic.
            task.refresh_bookmarks()?;
            self.sources.start_opened()?;
            self.adopt_fetched()?;
            if !self.commit_batch()? {
                std::thread::sleep(IDLE_POLL);
            }
        }
        Ok(())
    }

    /// Adopts the held records of each topic, once the service of all of them is known.
    fn adopt_held(&mut self) -> Result<()> {
        let (now, mut ready) = (self.task.context.clock.now(), Vec::new());
        for (name, topic) in self.sources.topics.iter().filter(|(_, it)| !it.held.is_empty()) {
            let is_ready = |record: &SourceRecord| {
                let sink = self.connect.topics.writer(name, &record.headers);
                has_service(&mut self.lookup, name, topic, (record, sink), now)
            };
            if topic.held.iter().all(is_ready) {
                ready.push(name.clone());
            }
        }
        for name in ready {
            for record in self.sources.release(&name)? {
                self.adopt(&name, record);
            }
        }
        Ok(())
    }

    /// Adopts the records that the reader has at hand, or holds them until their service is known.
    fn adopt_fetched(&mut self) -> Result<()> {
        for _ in 0..MAX_RECORDS {
            let Some((name, record)) = self.sources.poll()? else { break };
            let Some(topic) = self.sources.topics.get(&name) else { continue };
            let now = self.task.context.clock.now();
            let read = (&record, self.connect.topics.writer(&name, &record.headers));
            // A record may not overtake a held one, whose offset it would commit.
            if topic.held.is_empty() && has_service(&mut self.lookup, &name, topic, read, now) {
                self.adopt(&name, record);
            } else {
                self.sources.hold(&name, record)?;
            }
            if self.outbox.bytes() >= MAX_BYTES {
                break;
            }
        }
        Ok(())
    }

    /// Adds a record's letter to the transaction.
    fn adopt(&mut self, name: &str, record: SourceRecord) {
        let Some(AdoptedTopic { source, position: Some(position), .. }) =
            self.sources.topics.get_mut(name)
        else {
            return;
        };
        // A letter's deadlines count from now. Frameworks copy the failed record's timestamp,
        // which may already be past them.
        let now = self.task.context.clock.now();
        let from = (name, record.partition, record.offset, record.timestamp.unwrap_or(now));
        position.next[record.partition as usize] = record.offset + 1;
        let letter = match self.connect.topics.writer(name, &record.headers) {
            Some(sink) => adopt_from_sink(name, source, &self.lookup.owners, record, sink),
            None => adopt(name, source, &self.lookup.owners, record),
        };
        // `None` says that the letter did not come from one of Weir's own input topics.
        self.letters.admit(letter, None, from, now, &mut self.outbox);
        *self.counts.entry(name.to_owned()).or_default() += 1;
    }

    /// Commits the records that have been adopted, and returns whether there were any.
    fn commit_batch(&mut self) -> Result<bool> {
        if self.counts.is_empty() {
            return Ok(false);
        }
        let mut offsets = TopicPartitionList::new();
        for name in self.counts.keys() {
            let Some(position) = &self.sources.topics[name].position else { continue };
            for (partition, next) in (0..).zip(&position.next) {
                offsets.add_partition_offset(name, partition, Offset::Offset(*next))?;
            }
            self.checkpoint.insert(name.clone(), position.clone());
        }
        self.letters.end_batch(&mut self.outbox)?;
        self.task.commit_adopted(self.outbox.drain(), &offsets, self.checkpoint.clone())?;
        self.outbox.committed();
        for (topic, count) in std::mem::take(&mut self.counts) {
            metrics::counter!("weir_adopted_total", "topic" => topic).increment(count);
        }
        Ok(true)
    }
}

/// Returns whether it is known which service a record of the topic `name` belongs to. The record
/// comes with the Kafka Connect connector that has written it, if that is known.
fn has_service(
    lookup: &mut OwnerLookup,
    name: &str,
    topic: &AdoptedTopic,
    (record, sink): (&SourceRecord, Option<&Sink>),
    now: Millis,
) -> bool {
    let site =
        || sink.map_or_else(|| failure_site(name, &topic.source, &record.headers), sink_site);
    topic.source.service.is_some() || lookup.is_settled(name, &site(), now)
}
