//! Taking in the records of dead-letter topics that others write.
//!
//! Such a topic may be missing, forbidden, or deleted at any time. So each has a reader of its own,
//! and joins a transaction only when it has just given a record.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use rdkafka::error::KafkaError;
use rdkafka::{Message, Offset, TopicPartitionList};

use super::letters::LetterIngest;
use super::run::Ingest;
use crate::connection_status::ConnectionStatus;
use crate::domain::dead_letters::{SourceRecord, adopt};
use crate::domain::delivery::Source;
use crate::events::Topic;
use crate::kafka::admin::{self, AdminResult, TopicLayout};
use crate::kafka::{Reader, headers};
use crate::runtime::checkpoint::AdoptedOffsets;
use crate::runtime::context::Context;
use crate::runtime::membership::{self, TaskGroup};
use crate::runtime::offsets;
use crate::runtime::outbox::Outbox;
use crate::runtime::task::{Role, Task};

const IDLE: Duration = Duration::from_millis(100);
/// How often the configuration and the topics are looked at.
const SURVEY_EVERY: Duration = Duration::from_secs(1);
/// The most that one source adds to a transaction.
const RUN: u64 = 2_000;
const RUN_BYTES: usize = 4 << 20;

/// Joins no group, and makes no client, until there is a source.
pub fn adopt_topics(context: &Arc<Context>, shards: i32) -> Result<()> {
    while context.settings().is_none_or(|settings| settings.letters.source.is_empty()) {
        if !context.sleep_unless_stopped(SURVEY_EVERY / 2) {
            return Ok(());
        }
    }
    let work = move |task: &Task| Adoption::new(task, shards)?.run();
    membership::run(context, &TaskGroup { role: Role::Adoption, tasks: 1, work: Arc::new(work) })
}

struct Adoption<'a> {
    task: &'a Task,
    intake: LetterIngest<'a>,
    outbox: Outbox<'a>,
    /// As committed. One that is no longer a source stays, in case it becomes one again.
    places: BTreeMap<String, AdoptedOffsets>,
    feeds: Vec<Feed>,
}

struct Feed {
    source: Source,
    trouble: ConnectionStatus,
    reading: Option<(Reader, AdoptedOffsets)>,
}

impl<'a> Adoption<'a> {
    fn new(task: &'a Task, shards: i32) -> Result<Self> {
        let (intake, outbox) = (LetterIngest::new(task, shards)?, Outbox::new(&task.context));
        Ok(Self {
            task,
            intake,
            outbox,
            places: task.previous_checkpoint()?.map(|it| it.adopted.clone()).unwrap_or_default(),
            feeds: Vec::new(),
        })
    }

    fn run(mut self) -> Result<()> {
        let task = self.task;
        let is_cancelled = || !task.is_assigned();
        let admin =
            admin::Admin::for_groups(&task.context.kafka.cluster, "weir-sources", &is_cancelled)
                .with_long_timeout();
        let mut next_survey = Instant::now();
        while task.is_assigned() {
            if Instant::now() >= next_survey {
                self.survey(&admin)?;
                next_survey = Instant::now() + SURVEY_EVERY;
            }
            if !self.take_batch()? {
                std::thread::sleep(IDLE);
            }
        }
        Ok(())
    }

    /// Brings the readers in line with the configuration and with the cluster.
    fn survey(&mut self, admin: &admin::Admin) -> Result<()> {
        let (task, settings) = (self.task, self.task.settings()?);
        let sources = &settings.letters.source;
        self.feeds.retain(|feed| sources.contains(&feed.source));
        for source in sources {
            if self.feeds.iter().all(|feed| feed.source != *source) {
                let trouble =
                    ConnectionStatus::new(format!("the dead-letter topic {}", source.topic));
                self.feeds.push(Feed { source: source.clone(), trouble, reading: None });
            }
        }
        let names: Vec<_> = self.feeds.iter().map(|feed| &*feed.source.topic).collect();
        let layouts = admin.topic_layouts(&names);
        // An outage of all Kafka has its own line in the log.
        let is_able = || task.is_assigned() && task.context.kafka.status.check().is_ok();
        for (feed, layout) in self.feeds.iter_mut().zip(layouts).take_while(|_| is_able()) {
            if let Err(cause) = feed.follow(task, layout, self.places.get(&feed.source.topic)) {
                feed.reading = None;
                feed.trouble.failed(format_args!("{cause:#}"));
            }
        }
        Ok(())
    }

    /// Commits what the readers have at hand, and says whether there was any.
    fn take_batch(&mut self) -> Result<bool> {
        let context = &self.task.context;
        let (mut offsets, mut counts) = (TopicPartitionList::new(), Vec::new());
        for feed in &mut self.feeds {
            let count = feed.take_run(context, &mut self.intake, &mut self.outbox)?;
            let Some((_, place)) = feed.reading.as_ref().filter(|_| count > 0) else { continue };
            let topic = &feed.source.topic;
            for (partition, next) in (0..).zip(&place.next) {
                offsets.add_partition_offset(topic, partition, Offset::Offset(*next))?;
            }
            self.places.insert(topic.clone(), place.clone());
            counts.push((topic.clone(), count));
        }
        if counts.is_empty() {
            return Ok(false);
        }
        self.intake.close(&mut self.outbox)?;
        self.task.commit_adopted(self.outbox.drain(), &offsets, self.places.clone())?;
        self.outbox.committed();
        for (topic, count) in counts {
            metrics::counter!("weir_adopted_total", "topic" => topic).increment(count);
        }
        Ok(true)
    }
}

impl Feed {
    /// Starts a new reader unless the topic is still the one that is being read.
    fn follow(
        &mut self,
        task: &Task,
        layout: AdminResult<TopicLayout>,
        saved: Option<&AdoptedOffsets>,
    ) -> Result<()> {
        let topic = &self.source.topic;
        if Topic::is_own(topic, &task.context.kafka.prefix) {
            bail!("it is one of Weir's own topics; take it out of [[dead_letters.source]]");
        }
        let layout = layout.map_err(|cause| match cause.contains("Unknown topic") {
            true => anyhow!("it does not exist, and Weir does not create it"),
            false => anyhow!(cause),
        })?;
        if self.reading.as_ref().is_some_and(|(_, place)| place.covers(layout)) {
            return Ok(());
        }
        let reader = task.reader(&[])?;
        let place = offsets::adopted_start_offsets(task, &reader, topic, layout, saved)?;
        for (partition, next) in (0..).zip(&place.next) {
            reader.add(topic, partition, *next)?;
        }
        self.reading = Some((reader, place));
        self.trouble.worked();
        Ok(())
    }

    /// Gives the number of letters.
    fn take_run(
        &mut self,
        context: &Context,
        intake: &mut LetterIngest,
        outbox: &mut Outbox,
    ) -> Result<u64> {
        let Some((reader, place)) = &mut self.reading else { return Ok(0) };
        let (mut count, most_bytes) = (0, outbox.bytes() + RUN_BYTES);
        while count < RUN && outbox.bytes() < most_bytes {
            let record = match reader.poll(Duration::ZERO) {
                Ok(Some(record)) => record,
                Ok(None) => break,
                // Weir may see the topic but not read it. librdkafka keeps asking.
                Err(error)
                    if matches!(error.downcast_ref(), Some(KafkaError::MessageConsumption(_))) =>
                {
                    self.trouble.failed("Weir has no permission to read it");
                    break;
                }
                Err(error) => return Err(error),
            };
            self.trouble.worked();
            let (partition, offset) = (record.partition(), record.offset());
            let timestamp = record.timestamp().to_millis();
            let [key, value] = [record.key(), record.payload()].map(|bytes| bytes.map(Vec::from));
            let foreign = SourceRecord {
                partition,
                offset,
                timestamp,
                key,
                value,
                headers: headers(&record),
            };
            // Frameworks copy the failed record's timestamp, which may be past any deadline.
            let now = context.clock.now();
            let source = (&*self.source.topic, partition, offset, timestamp.unwrap_or(now));
            intake.admit(adopt(&self.source, foreign), None, source, now, outbox);
            place.next[partition as usize] = offset + 1;
            count += 1;
        }
        Ok(count)
    }
}
