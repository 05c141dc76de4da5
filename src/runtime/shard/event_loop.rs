//! Takes over a shard, and then repeats one step: read a batch, run the timers, commit.
//!
//! A *shard* is a state machine that reads one partition of a *journal*, an internal topic of
//! inputs. One node owns it at a time. Here the *driver* is the state machine, the *log* is Kafka
//! with the clock, and the *sidecar* does the work outside transactions. A *delivery shard* is one
//! that holds dead letters or alarms, whose bodies it reads from the payloads topic.

use std::ops::ControlFlow;
use std::time::Duration;

use anyhow::Result;

use super::driver::ShardDriver;
use super::id::ShardId;
use super::log::{Content, NextOffsets, Record, ShardLog};
use super::payloads::PayloadReaders;
use super::restore::{OWNERSHIP_KEY, restore};
use super::sidecar::{NextStep, Sidecar};
use super::unreadable::reject_or_stop;
use crate::domain::journal::{Entry, Event};
use crate::domain::machine::{self, Position, StateChange};
use crate::domain::pack::decode_entries;
use crate::events::{Millis, Topic};
use crate::runtime::batch::Batch;

/// Entries that cause no output and no state change, such as most heartbeats, need no transaction.
/// Their offset is committed this much later.
const OFFSET_COMMIT_INTERVAL: Duration = Duration::from_secs(5);
/// After a takeover, a delivery shard reads its backlog for up to this long before it runs any
/// timer. A delivery attempt would otherwise time out although its result is in the journal.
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
    /// Whether the journal's writer has asked for a commit, which tells it that it may send more.
    is_commit_requested: bool,
    /// `None` for a shard that does not read the payloads topic.
    payloads: Option<PayloadReaders>,
    catch_up: Option<CatchUp>,
    next_step: NextStep,
    /// The full name of the journal, for error messages.
    journal_name: String,
}

/// The time after a takeover in which a delivery shard reads its backlog and runs no timers.
struct CatchUp {
    /// Where the journal ended at the takeover.
    end_offset: i64,
    /// The log's uptime at which the timers start anyway.
    deadline: Duration,
}

impl<D: ShardDriver + ?Sized> Shard<D> {
    /// Restores a new `driver`, commits a new *epoch*, which numbers the shard's owners, and starts
    /// the driver. That commit fails for a former owner, so on success this node owns the shard.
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
        if let Some(next) = payloads {
            log.assign(Topic::Payloads, next)?;
        }
        Ok(Self {
            id,
            driver,
            epoch: ownership.epoch,
            now,
            batch,
            next,
            committed: next,
            committed_at: log.uptime(),
            is_commit_requested: false,
            payloads: payloads.map(|next| {
                PayloadReaders::new(log.topic_name(Topic::Payloads), id.partition, next)
            }),
            catch_up: id.is_delivery().then_some(catch_up),
            next_step: NextStep::soon_if(id.is_delivery()),
            journal_name: log.topic_name(id.journal()),
        })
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
            if record.topic == Topic::Payloads
                && let Some((readers, consumer)) =
                    self.payloads.as_mut().zip(self.driver.payload_consumer())
            {
                return readers.accept(record, consumer, self.now, &mut self.batch);
            }
            self.apply_entries(record, sidecar).map(ControlFlow::Continue)
        })?;
        if let Some((readers, consumer)) =
            self.payloads.as_mut().zip(self.driver.payload_consumer())
        {
            self.now = self.now.max(log.now());
            // A second reader goes back for the overflow of tenants that have room again.
            readers.reread(log, consumer, self.now, &mut self.batch)?;
            readers.end_batch(log, consumer)?;
            consumer.overflow().flush(&mut self.batch.state_changes);
            self.next.payloads = Some(readers.next_offset());
        }
        Ok(())
    }

    /// The second half of a step: runs the timers and commits the batch. Nothing in the batch
    /// reaches another shard or Redis before that commit.
    pub fn tick_and_commit(
        &mut self,
        log: &mut impl ShardLog,
        sidecar: &mut impl Sidecar<D>,
    ) -> Result<NextStep> {
        self.now = self.now.max(log.now());
        let before = sidecar.before_tick(&mut *self.driver, self.now)?;
        let mut batch = std::mem::take(&mut self.batch);
        self.driver.tick(self.now, &mut batch);

        let are_offsets_due = std::mem::take(&mut self.is_commit_requested)
            || (self.next != self.committed
                && log.uptime() >= self.committed_at + OFFSET_COMMIT_INTERVAL);
        if are_offsets_due || !batch.outputs.is_empty() || !batch.state_changes.is_empty() {
            log.commit(&mut batch, self.next)?;
            (self.committed, self.committed_at) = (self.next, log.uptime());
        }

        batch.messages.drain(..).for_each(|message| log.send(message));
        let after = sidecar.after_commit(&mut *self.driver, batch, self.now)?;
        let is_rereading = (self.payloads.as_mut().zip(self.driver.payload_consumer()))
            .is_some_and(|(readers, consumer)| readers.plan_turn(consumer, self.now));
        Ok(before.max(after).max(NextStep::soon_if(is_rereading)))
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
        let Record { topic, offset, content, .. } = record;
        // A garbled record is reported and skipped. One in a newer Weir's format stops the node.
        let entries: Vec<Entry> = match content {
            Content::Decoded(entries) => entries,
            Content::Encoded(value) => {
                let (value, from) =
                    (value.unwrap_or_default(), Position(topic, self.id.partition, offset));
                decode_entries(value).or_else(|error| {
                    reject_or_stop(
                        error,
                        &self.journal_name,
                        from,
                        value,
                        self.now,
                        &mut self.batch,
                    )
                    .map(|()| Vec::new())
                })?
            }
        };
        for entry in entries.into_iter().filter(|entry| sidecar.admits(entry)) {
            self.is_commit_requested |= matches!(entry.event, Event::CommitRequest);
            self.driver.apply(entry, self.now, &mut self.batch);
        }
        self.next.journal = offset + 1;
        Ok(())
    }
}
