//! What a letter shard needs from outside: new letters, their payloads, control topics, and who reads a topic.

use std::sync::mpsc::{Receiver, Sender, TryRecvError, channel};

use anyhow::{Result, bail};
use rdkafka::Message;

use super::control_topics::TopicChecker;
use super::deliveries::Tenant;
use super::drivers::dead_letters::LetterDriver;
use super::payloads::Fetcher;
use super::shard::{self, Input};
use super::task::Task;
use crate::api::view::Table;
use crate::domain::dead_letters::{Key, Letters, TopicReaders};
use crate::domain::journal::{Entry, Event};
use crate::events::{Millis, Payload, Topic};
use crate::kafka::{Reader, admin};
use crate::runtime::batch::{Batch, ShardLogic};

/// One payload, or `None` when all that were asked for have come.
type Fetched = Result<Option<(Key, Option<Payload>)>>;

pub struct Mailroom<'a> {
    task: &'a Task,
    reader: &'a Reader,
    topic: String,
    /// The next offset of the payloads topic, and whether that is being read.
    next: i64,
    is_reading: bool,
    asked: Sender<Vec<Key>>,
    fetched: Receiver<Fetched>,
    is_fetching: bool,
    /// Whether the payloads under way are read for their errors, and not for attempts.
    is_backfill: bool,
    topic_checker: TopicChecker,
    /// The first shard removes old payloads from the shared control topic for as long as this lives.
    _sweeper: Option<Sender<()>>,
}

impl<'a> Mailroom<'a> {
    pub fn open(task: &'a Task, reader: &'a Reader) -> Result<Self> {
        let (context, slot) = (task.context.clone(), task.number);
        let topic = context.topic(Topic::Payloads);
        let next = super::offsets::start_offset(
            task,
            reader,
            Topic::Payloads,
            slot,
            &context.kafka.admin.offset_range(&topic, slot)?,
        )?;
        let topic_checker = TopicChecker::spawn(context.clone(), slot)?;
        let sweeper =
            (slot == 0).then(|| super::shared_retries::spawn(context.clone())).transpose()?;
        let ((asked, wishes), (answers, fetched)) = (channel::<Vec<Key>>(), channel());
        std::thread::Builder::new().name(format!("payloads-{slot}")).spawn(move || {
            let mut fetcher = Fetcher::new(&context.kafka, slot);
            for keys in wishes {
                let found = |key, arrival: Option<crate::domain::dead_letters::Arrival>| {
                    answers
                        .send(Ok(Some((key, arrival.and_then(|arrival| arrival.letter)))))
                        .is_ok()
                };
                answers.send(fetcher.fetch(&keys, found).map(|()| None)).ok();
            }
        })?;
        Ok(Self {
            task,
            reader,
            topic,
            next,
            is_reading: false,
            asked,
            fetched,
            is_fetching: false,
            is_backfill: false,
            topic_checker,
            _sweeper: sweeper,
        })
    }

    /// Gives the payloads that have come to `letters`, and asks for the next. Returns whether the
    /// shard should call again soon.
    fn fetch_payloads(&mut self, letters: &mut Letters, now: Millis) -> Result<bool> {
        while self.is_fetching {
            match self.fetched.try_recv() {
                Ok(Ok(Some((key, payload)))) if self.is_backfill => {
                    letters.backfill_error(key, payload)
                }
                Ok(Ok(Some((key, payload)))) => letters.cache_payload(key, payload),
                Ok(end) => {
                    end.err().into_iter().for_each(|error| {
                        tracing::debug!("payloads are asked for again: {error:#}")
                    });
                    self.is_fetching = false;
                    // What has come is yet to be used.
                    return Ok(true);
                }
                Err(TryRecvError::Empty) => return Ok(true),
                Err(TryRecvError::Disconnected) => bail!("the reader of payloads has ended"),
            }
        }
        let mut wanted = letters.wanted_payloads(now);
        self.is_backfill = wanted.is_empty();
        if self.is_backfill {
            wanted = letters.letters_to_backfill();
        }
        self.is_fetching = !wanted.is_empty() && self.asked.send(wanted).is_ok();
        Ok(self.is_fetching)
    }

    fn readers(&self) -> TopicReaders {
        let (context, task) = (&self.task.context, self.task);
        let is_cancelled = || !task.is_assigned();
        let admin = admin::Admin::for_groups(&context.kafka.cluster, "weir-readers", &is_cancelled)
            .with_long_timeout();
        let names = match admin.list_groups() {
            Ok(names) => names,
            Err(fault) => return TopicReaders { fault: Some(fault), ..TopicReaders::default() },
        };
        let addresses: Vec<_> = names.iter().map(|(name, _)| (name.as_str(), None)).collect();
        let mut readers = TopicReaders::default();
        for ((group, _), commits) in addresses.iter().zip(admin.commits(&addresses)) {
            match commits {
                Ok(commits) => {
                    for topic in commits.into_keys() {
                        readers.groups.entry(topic).or_default().insert((*group).to_owned());
                    }
                }
                Err(fault) => readers.fault = Some(fault),
            }
        }
        readers
    }
}

impl Tenant for Mailroom<'_> {
    type ShardLogic = LetterDriver;
    const TABLE: Table = Table::LetterShard;

    fn take(
        &mut self,
        letters: &mut LetterDriver,
        input: Input,
        now: Millis,
        effects: &mut Batch,
    ) -> Result<bool> {
        match input {
            Input::Entry(entry) => {
                letters.apply(entry, now, effects);
                if letters.machine().wants_readers() {
                    let readers = Event::TopicReaders(Box::new(self.readers()));
                    letters.apply(Entry::observed(now, readers), now, effects);
                }
            }
            // It was fetched before the partition was given up.
            Input::Other(record) if !self.is_reading || record.offset() < self.next => {}
            Input::Other(record) => {
                if record.payload().is_some()
                    && let Some(arrival) = shard::open(record, Topic::Payloads, now, effects)?
                {
                    letters.arrive(record.offset(), arrival, now, effects);
                }
                self.next = record.offset() + 1;
            }
        }
        Ok(letters.machine().has_room() || !self.is_reading)
    }

    fn attend(&mut self, driver: &mut LetterDriver, now: Millis) -> Result<bool> {
        let letters = driver.machine_mut();
        let was_reading = std::mem::replace(&mut self.is_reading, letters.has_room());
        match (was_reading, self.is_reading) {
            (false, true) => self.reader.add(&self.topic, self.task.number, self.next)?,
            (true, false) => self.reader.remove(&self.topic, self.task.number)?,
            _ => {}
        }
        if was_reading && self.is_reading && letters.awaits_payloads() {
            // Only the reader knows of the transaction markers that it has passed.
            let position = self.reader.positions()?.remove(&(self.topic.clone(), self.task.number));
            letters.advance_watermark(position.unwrap_or(0).max(self.next));
        }
        let is_checking = self.topic_checker.poll(letters, now)?;
        Ok(self.fetch_payloads(letters, now)? || is_checking)
    }

    fn position(&self) -> Option<(Topic, i64)> {
        Some((Topic::Payloads, self.next))
    }
}
