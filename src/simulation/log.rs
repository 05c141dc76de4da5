//! The simulation's model of Kafka, as the real event loop of a *shard* uses it. A shard is a state
//! machine on one partition of a *journal*, an internal topic of inputs, and its *owner* is the
//! node that runs it.
//!
//! The log only records what the loop writes. [`super::shard`] then carries out those actions in
//! their order, and may crash the owner between any two.

use std::cell::RefCell;
use std::ops::{ControlFlow, Range};
use std::time::Duration;

use anyhow::Result;

use super::kafka::{Address, Kafka, StateLog};
use crate::domain::delivery::Work;
use crate::domain::machine::StateChange;
use crate::domain::moves::MoveJob;
use crate::events::{Millis, Topic};
use crate::runtime::batch::{Batch, Output, ShardMessage};
use crate::runtime::shard::{Content, NextOffsets, Record, ShardId, ShardLog};

/// All that Kafka keeps of a shard from one owner to the next.
pub struct Committed {
    pub id: ShardId,
    pub state: StateLog,
    pub offsets: NextOffsets,
}

/// A place in the shard's journal and in the payloads topic, which holds dead letters and alarms.
#[derive(Clone, Copy, Debug, Default)]
pub struct Offsets {
    pub journal: usize,
    pub payloads: usize,
}

/// An owner's Kafka consumer.
#[derive(Default)]
pub struct Consumer {
    pub position: Offsets,
    reads_payloads: bool,
}

/// Something that the loop has asked Kafka or Redis to do.
pub enum Action {
    Commit(Transaction),
    Send(ShardMessage),
    /// Puts the calls for letters and alarms on the work queue in Redis.
    Enqueue(Vec<Work>),
    /// Runs a step of a skip or a seek.
    Run(Box<MoveJob>),
}

pub struct Transaction {
    pub outputs: Vec<Output>,
    pub state: Vec<StateChange>,
    pub offsets: NextOffsets,
}

/// Kafka as one owner sees it at one instant.
pub struct SimulatedLog<'a> {
    pub kafka: &'a Kafka,
    pub committed: &'a Committed,
    pub consumer: &'a mut Consumer,
    /// The time by the owner's clock.
    pub now: Millis,
    /// How far the owner gets to read.
    pub end: Offsets,
    /// A key whose records a restore does not get. Only `Flaw::ShortRestore`, a bug that is
    /// planted to test the simulation's checks, sets it.
    pub missed_key: Option<&'a str>,
    pub actions: &'a RefCell<Vec<Action>>,
}

impl SimulatedLog<'_> {
    fn journal(&self) -> Address {
        (self.committed.id.journal(), self.committed.id.partition)
    }
}

impl ShardLog for SimulatedLog<'_> {
    /// A restore passes on only the last value of each key within one buffer. This one holds only a
    /// few records, so that state machines also get keys more than once.
    const RESTORE_BUFFER_BYTES: usize = 512;

    fn now(&self) -> Millis {
        self.now
    }

    fn uptime(&self) -> Duration {
        Duration::from_millis(self.now as u64)
    }

    fn topic_name(&self, topic: Topic) -> String {
        topic.to_string()
    }

    fn read_state(
        &mut self,
        mut visit: impl FnMut(&str, Option<&[u8]>) -> Result<()>,
    ) -> Result<()> {
        let records = self.committed.state.records();
        records
            .filter(|(key, _)| Some(*key) != self.missed_key)
            .try_for_each(|(key, value)| visit(key, value))
    }

    fn unread_offsets(&mut self, topic: Topic) -> Result<Range<i64>> {
        let next = self.committed.offsets;
        Ok(match topic {
            Topic::Payloads => next.payloads.unwrap_or(0)..self.kafka.payloads.len() as i64,
            _ => next.journal..self.kafka.journals[&self.journal()].len() as i64,
        })
    }

    fn assign(&mut self, topic: Topic, offset: i64) -> Result<()> {
        if topic == Topic::Payloads {
            self.consumer.position.payloads = offset as usize;
            self.consumer.reads_payloads = true;
        } else {
            self.consumer.position.journal = offset as usize;
        }
        Ok(())
    }

    fn position(&self, topic: Topic) -> Result<Option<i64>> {
        let Offsets { journal, payloads } = self.consumer.position;
        Ok(Some(if topic == Topic::Payloads { payloads } else { journal } as i64))
    }

    fn read(
        &mut self,
        _: Option<Millis>,
        mut visit: impl FnMut(Record, Millis) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let (journal, consumer) = (self.journal(), &mut *self.consumer);
        loop {
            let position = &mut consumer.position;
            let (topic, next, key, value) = if position.journal < self.end.journal {
                let value = &self.kafka.journals[&journal][position.journal];
                (journal.0, &mut position.journal, "", value)
            } else if consumer.reads_payloads && position.payloads < self.end.payloads {
                let (key, value) = &self.kafka.payloads[position.payloads];
                let value = value.as_ref().expect("a payload is deleted before it is read");
                (Topic::Payloads, &mut position.payloads, key.as_str(), value)
            } else {
                return Ok(());
            };
            let (offset, key) = (*next as i64, key.as_bytes());
            let record = Record { topic, offset, key, content: Content::Encoded(Some(value)) };
            *next += 1;
            if visit(record, self.now)?.is_break() {
                return Ok(());
            }
        }
    }

    fn reread_payloads(
        &mut self,
        from: i64,
        mut visit: impl FnMut(Record) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        for (offset, (key, value)) in (from..).zip(&self.kafka.payloads[from as usize..]) {
            let (key, content) = (key.as_bytes(), Content::Encoded(value.as_deref()));
            if visit(Record { topic: Topic::Payloads, offset, key, content })?.is_break() {
                break;
            }
        }
        Ok(())
    }

    fn commit(&mut self, batch: &mut Batch, offsets: NextOffsets) -> Result<()> {
        let (outputs, state) =
            (std::mem::take(&mut batch.outputs), std::mem::take(&mut batch.state_changes));
        self.actions.borrow_mut().push(Action::Commit(Transaction { outputs, state, offsets }));
        Ok(())
    }

    fn send(&mut self, message: ShardMessage) {
        self.actions.borrow_mut().push(Action::Send(message));
    }
}
