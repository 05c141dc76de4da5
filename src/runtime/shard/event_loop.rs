//! Takes over a shard, and then repeats one step: read a batch, run the timers, commit.
//!
//! The driver is the state machine, the log is Kafka with the clock, and the sidecar does the work
//! outside transactions.

use std::ops::ControlFlow;
use std::time::Duration;

use anyhow::Result;
use serde::de::DeserializeOwned;

use super::driver::ShardDriver;
use super::id::ShardId;
use super::log::{Content, NextOffsets, Record, ShardLog};
use super::restore::{OWNERSHIP_KEY, restore};
use super::sidecar::{NextStep, Sidecar};
use crate::domain::machine::{self, Position, StateChange, Unreadable};
use crate::events::{Invalid, Millis, Rejected, Topic};
use crate::runtime::batch::{Batch, Output};
use crate::runtime::task::Fatal;

/// Entries that cause no output and no state change, such as most heartbeats, need no transaction.
/// Their offset is committed this much later.
const OFFSET_COMMIT_INTERVAL: Duration = Duration::from_secs(5);
/// After a takeover, a delivery shard reads its backlog for up to this long before it runs any
/// timer. An attempt would otherwise time out although its report is in the journal.
const MAX_CATCH_UP: Duration = Duration::from_secs(1);
/// The wait that [`NextStep::Soon`] asks for.
const SHORT_WAIT: Millis = 2;

/// A shard in the memory of its owner.
pub struct Shard<D: ?Sized> {
    id: ShardId,
    driver: Box<D>,
    epoch: i64,
    /// The latest time that the driver has been given. It never steps back.
    now: Millis,
    /// The effects since the last commit.
    batch: Batch,
    next: NextOffsets,
    committed: NextOffsets,
    /// The log's uptime at the last commit.
    committed_at: Duration,
    is_reading_payloads: bool,
    catch_up: Option<CatchUp>,
    next_step: NextStep,
    /// The full names of the journal and the payloads topic, for error messages.
    journal_name: String,
    payloads_name: String,
}

/// The time after a takeover in which a delivery shard reads its backlog and runs no timers.
struct CatchUp {
    /// Where the journal ended at the takeover.
    end_offset: i64,
    /// The log's uptime at which the timers start anyway.
    deadline: Duration,
}

impl<D: ShardDriver + ?Sized> Shard<D> {
    /// Restores a new `driver`, commits a new epoch and starts the driver. That commit fails for a
    /// former owner, so on success this node owns the shard.
    pub fn take_over(id: ShardId, mut driver: Box<D>, log: &mut impl ShardLog) -> Result<Self> {
        let ownership = restore(id, &mut *driver, log)?;
        let backlog = log.unread_offsets(id.journal())?;
        let payloads = driver.payload_consumer().map(|_| log.unread_offsets(Topic::Payloads));
        let payloads = payloads.transpose()?.map(|unread| unread.start);
        let next = NextOffsets { journal: backlog.start, payloads };
        log.assign(id.journal(), next.journal)?;

        let mut batch = Batch::default();
        let value = Some(machine::encode(&ownership));
        batch.state_changes.push(StateChange { key: OWNERSHIP_KEY.into(), value });
        log.commit(&mut batch, next)?;

        let now = log.now();
        driver.start(now);
        let catch_up = CatchUp { end_offset: backlog.end, deadline: log.uptime() + MAX_CATCH_UP };
        let mut shard = Self {
            id,
            driver,
            epoch: ownership.epoch,
            now,
            batch,
            next,
            committed: next,
            committed_at: log.uptime(),
            is_reading_payloads: false,
            catch_up: id.is_delivery().then_some(catch_up),
            next_step: NextStep::soon_if(id.is_delivery()),
            journal_name: log.topic_name(id.journal()),
            payloads_name: log.topic_name(Topic::Payloads),
        };
        shard.regulate_payloads(log)?;
        Ok(shard)
    }

    /// Returns the number that fences this owner's writes to Redis.
    pub fn epoch(&self) -> i64 {
        self.epoch
    }

    /// Returns the latest time that the driver has been given.
    pub fn now(&self) -> Millis {
        self.now
    }

    /// Returns the time at which the driver's next timer is due.
    pub fn next_timer(&self) -> Option<Millis> {
        self.driver.next_timer()
    }

    /// Takes one step of the loop, and returns how soon the next should follow. After an error the
    /// shard must be dropped, because its memory may be ahead of Kafka.
    pub fn step(
        &mut self,
        log: &mut impl ShardLog,
        sidecar: &mut impl Sidecar<D>,
    ) -> Result<NextStep> {
        self.read(log, sidecar)?;
        self.next_step = match self.is_catching_up(log)? {
            true => NextStep::Soon,
            false => self.tick_and_commit(log, sidecar)?,
        };
        Ok(self.next_step)
    }

    /// The first half of a step: waits for records until a timer is due, and applies one batch.
    pub fn read(&mut self, log: &mut impl ShardLog, sidecar: &mut impl Sidecar<D>) -> Result<()> {
        let soon = (self.next_step == NextStep::Soon).then(|| log.now() + SHORT_WAIT);
        let deadline = self.next_timer().into_iter().chain(soon).min();
        log.read(deadline, |record, now| {
            self.now = self.now.max(now);
            if record.topic == Topic::Payloads {
                return self.apply_payload(record);
            }
            self.apply_entries(record, sidecar).map(ControlFlow::Continue)
        })?;
        self.regulate_payloads(log)
    }

    /// The second half of a step: runs the timers and commits the batch. Nothing in the batch
    /// reaches another shard, a dispatcher or a reader of views before that commit.
    pub fn tick_and_commit(
        &mut self,
        log: &mut impl ShardLog,
        sidecar: &mut impl Sidecar<D>,
    ) -> Result<NextStep> {
        self.now = self.now.max(log.now());
        let before = sidecar.before_tick(&mut *self.driver, self.now)?;
        let mut batch = std::mem::take(&mut self.batch);
        self.driver.tick(self.now, &mut batch);

        let are_offsets_due = self.next != self.committed
            && log.uptime() >= self.committed_at + OFFSET_COMMIT_INTERVAL;
        if are_offsets_due || !batch.outputs.is_empty() || !batch.state_changes.is_empty() {
            log.commit(&mut batch, self.next)?;
            (self.committed, self.committed_at) = (self.next, log.uptime());
        }

        batch.messages.drain(..).for_each(|message| log.send(message));
        let after = sidecar.after_commit(&mut *self.driver, batch, self.now)?;
        self.regulate_payloads(log)?;
        Ok(before.max(after))
    }

    fn is_catching_up(&mut self, log: &impl ShardLog) -> Result<bool> {
        if let Some(CatchUp { end_offset, deadline }) = self.catch_up {
            let position = log.position(self.id.journal())?.unwrap_or(self.next.journal);
            if position >= end_offset || log.uptime() >= deadline {
                self.catch_up = None;
            }
        }
        Ok(self.catch_up.is_some())
    }

    fn apply_entries(&mut self, record: Record, sidecar: &mut impl Sidecar<D>) -> Result<()> {
        let Record { topic, offset, content } = record;
        let entries = match content {
            Content::Decoded(entries) => entries,
            Content::Encoded(value) => {
                self.decode(topic, offset, value.unwrap_or_default())?.unwrap_or_default()
            }
        };
        for entry in entries.into_iter().filter(|entry| sidecar.admits(entry)) {
            self.driver.apply(entry, self.now, &mut self.batch);
        }
        self.next.journal = offset + 1;
        Ok(())
    }

    /// Gives the driver a letter from the payloads topic. It ends the batch once the shard has no
    /// room for another.
    fn apply_payload(&mut self, record: Record) -> Result<ControlFlow<()>> {
        let Record { topic, offset, content } = record;
        // The consumer may still hand over records that it fetched before it was unassigned.
        if !self.is_reading_payloads || Some(offset) < self.next.payloads {
            return Ok(ControlFlow::Continue(()));
        }
        let arrival = match content {
            Content::Encoded(Some(value)) => self.decode(topic, offset, value)?,
            _ => None,
        };
        self.next.payloads = Some(offset + 1);
        let Some(consumer) = self.driver.payload_consumer() else {
            return Ok(ControlFlow::Continue(()));
        };
        if let Some(arrival) = arrival {
            consumer.arrive(offset, arrival, self.now, &mut self.batch);
        }
        Ok(if consumer.has_room() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
    }

    /// Reads the payloads topic only while the shard has room, and tells the driver the offset up
    /// to which that topic has been read.
    fn regulate_payloads(&mut self, log: &mut impl ShardLog) -> Result<()> {
        let (Some(consumer), Some(next)) = (self.driver.payload_consumer(), self.next.payloads)
        else {
            return Ok(());
        };
        let has_room = consumer.has_room();
        match (std::mem::replace(&mut self.is_reading_payloads, has_room), has_room) {
            (false, true) => log.assign(Topic::Payloads, next)?,
            (true, false) => log.unassign(Topic::Payloads)?,
            (true, true) if consumer.needs_position() => {
                consumer.advance_to(log.position(Topic::Payloads)?.unwrap_or(0).max(next));
            }
            _ => {}
        }
        Ok(())
    }

    /// Returns `None` for a garbled record, which is rejected. A record of a newer storage format
    /// is [`Fatal`].
    fn decode<T: DeserializeOwned>(
        &mut self,
        topic: Topic,
        offset: i64,
        value: &[u8],
    ) -> Result<Option<T>> {
        match machine::decode(value) {
            Ok(content) => Ok(Some(content)),
            Err(error @ Unreadable::Newer(_)) => {
                let name =
                    if topic == Topic::Payloads { &self.payloads_name } else { &self.journal_name };
                Err(Fatal(format!("cannot read offset {offset} of {name}: {error}")).into())
            }
            Err(error) => {
                self.batch.outputs.push(Output::Rejected {
                    from: Position(topic, self.id.partition, offset),
                    at: self.now,
                    error: Invalid::new(error.to_string()),
                    value: Rejected::excerpt(value),
                });
                Ok(None)
            }
        }
    }
}
