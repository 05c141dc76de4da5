//! One partition of a journal: taking it over, reading it, and committing what came of that.

use std::time::{Duration, Instant};

use anyhow::Result;
use rdkafka::Message;
use rdkafka::message::BorrowedMessage;
use serde::{Deserialize, Serialize};

use super::outbox::Outbox;
use super::task::{Fatal, Task};
use crate::api::view::Table;
use crate::domain::journal::{self, Entry, Position, Unreadable};
use crate::events::{Invalid, Millis, Rejected, Topic};
use crate::kafka::{Reader, Record};
use crate::runtime::batch::{Batch, Output};
use crate::store::ShardTables;

const IDLE_POLL: Millis = 250;
/// The longest that entries are applied before their effects are committed.
const BATCH: Duration = Duration::from_millis(20);
/// Entries that changed only soft state need no transaction. Their offset follows this much later.
const LAZY_COMMIT: Duration = Duration::from_secs(5);

/// The runtime's own record among the machine's on the state topic.
#[derive(Serialize, Deserialize)]
struct Ownership {
    /// Grows with each owner. Redis refuses writes from an earlier one.
    epoch: i64,
    shards: i32,
}

const OWNERSHIP: &str = "\"ownership\"";

/// A journal, and the topic that holds its shards' state.
#[derive(Clone, Copy)]
pub struct Family {
    pub journal: Topic,
    pub state: Topic,
    /// Begins a shard's name, in the log and in labels.
    pub name: &'static str,
}

pub enum Input<'a> {
    Entry(Entry),
    /// From another topic that the caller has added to the reader.
    Other(&'a BorrowedMessage<'a>),
}

pub struct Shard<'a> {
    task: &'a Task,
    family: Family,
    journal: String,
    reader: &'a Reader,
    outbox: Outbox<'a>,
    board: Option<ShardTables>,
    pub epoch: i64,
    /// The next offset of the journal, and where it ended at the takeover.
    next: i64,
    backlog_end: i64,
    committed: (Vec<(Topic, i32, i64)>, Instant),
    now: Millis,
}

impl<'a> Shard<'a> {
    /// Gives each stored record to `load`, and returns once a commit has shown that it is the owner.
    pub fn take_over(
        task: &'a Task,
        family: Family,
        shards: i32,
        reader: &'a Reader,
        mut load: impl FnMut(&str, Option<&[u8]>) -> Result<(), Unreadable>,
    ) -> Result<Self> {
        let (context, slot) = (&task.context, task.number);
        let (state, journal) = (context.topic(family.state), context.topic(family.journal));
        let mut last = Ownership { epoch: 0, shards };
        reader.read_range(
            &state,
            slot,
            context.kafka.admin.offset_range(&state, slot)?,
            || task.is_assigned(),
            |key, value| {
                let loaded = match value {
                    Some(value) if key == OWNERSHIP => {
                        journal::decode(value).map(|found| last = found)
                    }
                    value => load(key, value),
                };
                Ok(loaded.map_err(|error| unreadable(task, family, key, error))?)
            },
        )?;
        reader.remove(&state, slot)?;
        if last.shards != shards {
            let cause =
                format!("{state} has {shards} partitions and was written for {}", last.shards);
            return Err(Fatal(format!(
                "{cause}: the count cannot change, so start anew under another prefix"
            ))
            .into());
        }

        let extent = context.kafka.admin.offset_range(&journal, slot)?;
        let next = super::offsets::start_offset(task, reader, family.journal, slot, &extent)?;
        reader.add(&journal, slot, next)?;
        // The clock keeps epochs rising even if Kafka was wiped and Redis was not.
        let now = context.clock.now();
        let epoch = now.max(last.epoch + 1);
        let (outbox, committed) = (Outbox::new(context), (Vec::new(), Instant::now()));
        let mut shard = Self {
            task,
            family,
            journal,
            reader,
            outbox,
            board: None,
            epoch,
            next,
            backlog_end: extent.end,
            committed,
            now,
        };
        shard.store(OWNERSHIP.into(), Some(journal::encode(&Ownership { epoch, shards })));
        shard.commit(&mut Batch::default(), None)?;
        Ok(shard)
    }

    /// For when the machine has started.
    pub fn announce(&self, since: Instant) {
        let (name, took) = (self.name(), since.elapsed());
        tracing::info!("took over shard {name} in {} ms", took.as_millis());
        metrics::gauge!("weir_restore_duration_seconds", "shard" => name).set(took);
    }

    fn name(&self) -> String {
        format!("{}{}", self.family.name, self.task.number)
    }

    pub fn tick(&mut self) -> Millis {
        self.now = self.now.max(self.task.context.clock.now());
        self.now
    }

    /// Whether entries from before the takeover are still to be read.
    pub fn has_backlog(&self) -> Result<bool> {
        // Only the reader knows of the transaction markers that it has passed.
        let position =
            self.reader.positions()?.get(&(self.journal.clone(), self.task.number)).copied();
        Ok(position.unwrap_or(self.next) < self.backlog_end)
    }

    /// Waits for records until `due` at the latest, and hands over those that have come. `take`
    /// says whether it has room for another that is no entry.
    pub fn read(
        &mut self,
        due: Option<Millis>,
        effects: &mut Batch,
        mut take: impl FnMut(Input, Millis, &mut Batch) -> Result<bool>,
    ) -> Result<()> {
        let now = self.tick();
        let mut wait = due.map_or(IDLE_POLL, |due| (due - now).clamp(0, IDLE_POLL));
        let (reader, mut first_at) = (self.reader, None);
        while let Some(record) =
            reader.poll(Duration::from_millis(std::mem::take(&mut wait) as u64))?
        {
            let (now, mut wants_more) = (self.tick(), true);
            if record.topic() == self.journal {
                for entry in open::<Vec<Entry>>(&record, self.family.journal, now, effects)?
                    .into_iter()
                    .flatten()
                {
                    take(Input::Entry(entry), now, effects)?;
                }
                self.next = record.offset() + 1;
                self.task.context.clock.note_append_time(crate::kafka::append_time(&record));
            } else {
                wants_more = take(Input::Other(&record), now, effects)?;
            }
            if !wants_more || first_at.get_or_insert_with(Instant::now).elapsed() >= BATCH {
                break;
            }
        }
        Ok(())
    }

    fn store(&mut self, key: String, value: Option<Vec<u8>>) {
        self.outbox.push(Record {
            topic: self.family.state,
            service: None,
            partition: Some(self.task.number),
            key: Some(key),
            value,
        });
    }

    /// Commits outputs and state with the journal's offset and that of `other`, and then tells the
    /// other shards.
    pub fn commit(&mut self, effects: &mut Batch, other: Option<(Topic, i64)>) -> Result<()> {
        effects.outputs.iter().for_each(log);
        effects.outputs.drain(..).for_each(|output| self.outbox.publish(output));
        effects.stored.drain(..).for_each(|(key, value)| self.store(key, value));
        let read = [(self.family.journal, self.next)].into_iter().chain(other);
        let next: Vec<_> = read.map(|(topic, next)| (topic, self.task.number, next)).collect();
        if !self.outbox.is_empty()
            || (next != self.committed.0 && self.committed.1.elapsed() >= LAZY_COMMIT)
        {
            self.task.commit(self.outbox.drain(), next.clone())?;
            self.outbox.committed();
            self.committed = (next, Instant::now());
        }
        let context = &self.task.context;
        effects
            .told
            .drain(..)
            .for_each(|(shard, entry)| context.kafka.send_to_shard(Topic::Journal, shard, entry));
        effects.briefed.drain(..).for_each(|(shard, entry)| {
            context.kafka.send_to_shard(Topic::DeliveryJournal, shard, entry)
        });
        Ok(())
    }

    pub fn show(&mut self, tables: &[Table], effects: &mut Batch) {
        let (context, views) = (&self.task.context, std::mem::take(&mut effects.views));
        match &self.board {
            Some(board) => board.update(views),
            None => {
                self.board = Some(context.store.open_tables(
                    self.task.number,
                    tables,
                    views,
                    self.epoch,
                    &context.tokio,
                ))
            }
        }
    }

    pub fn hand_back(self) {
        tracing::info!("handed back shard {}", self.name());
    }
}

pub fn unreadable(task: &Task, family: Family, key: &str, error: Unreadable) -> Fatal {
    Fatal(format!(
        "cannot restore {key} from {} partition {}: {error}",
        task.context.topic(family.state),
        task.number
    ))
}

/// `None` for a garbled record, which is rejected.
pub fn open<T: serde::de::DeserializeOwned>(
    record: &BorrowedMessage,
    topic: Topic,
    now: Millis,
    effects: &mut Batch,
) -> Result<Option<T>> {
    let value = record.payload().unwrap_or_default();
    match journal::decode(value) {
        Ok(content) => Ok(Some(content)),
        Err(error @ Unreadable::Newer(_)) => Err(Fatal(format!(
            "cannot read offset {} of {}: {error}",
            record.offset(),
            record.topic()
        ))
        .into()),
        Err(error) => {
            effects.outputs.push(Output::Rejected {
                from: Position(topic, record.partition(), record.offset()),
                at: now,
                error: Invalid::new(error.to_string()),
                value: Rejected::excerpt(value),
            });
            Ok(None)
        }
    }
}

fn log(output: &Output) {
    if let Output::Decision(decision) = output {
        let (service, queue) = (decision.service.as_deref(), decision.queue.as_deref());
        tracing::info!(
            service,
            queue,
            source = decision.source.to_string(),
            reason = decision.reason,
            "{}",
            decision.command
        );
    }
}
