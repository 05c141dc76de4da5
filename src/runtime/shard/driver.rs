//! What the shard loop needs of a state machine.

use crate::api::row::Row;
use crate::domain::dead_letters::Arrival;
use crate::domain::journal::Entry;
use crate::domain::machine::Unreadable;
use crate::events::Millis;
use crate::runtime::batch::Batch;

/// A state machine, adapted to take journal entries and to fill a [`Batch`]. A driver does no I/O.
pub trait ShardDriver {
    /// Takes back one record of the state topic. `None` is a tombstone.
    ///
    /// Keys come in any order. A key may come more than once, and its last value counts.
    fn restore(&mut self, key: &str, value: Option<&[u8]>) -> Result<(), Unreadable>;

    /// Prepares the restored state for use. It is called once, after the last `restore`.
    fn start(&mut self, now: Millis);

    /// Applies one journal entry. An entry that is not an input of this machine is ignored.
    fn apply(&mut self, entry: Entry, now: Millis, batch: &mut Batch);

    /// Runs the timers that are due, and adds to `batch` all that has changed since the last call.
    /// The loop calls it before every commit.
    fn tick(&mut self, now: Millis, batch: &mut Batch);

    /// Returns the time at which `tick` has work to do even if no entry comes.
    fn next_timer(&self) -> Option<Millis>;

    /// Returns the part that reads the payloads topic. Only a letter shard has one.
    fn payload_consumer(&mut self) -> Option<&mut dyn PayloadConsumer> {
        None
    }
}

/// The driver of a letter or alarm shard. Its attempts go through the work queue, and it has a
/// table in Redis with one row for each letter or alarm.
pub trait DeliveryDriver: ShardDriver {
    /// Notes whether the work queue takes jobs. Whenever the queue has come up it may have lost any
    /// job, so the driver then queues its open attempts again.
    fn set_work_queue_up(&mut self, is_up: bool, now: Millis);

    /// Returns up to `count` rows from `cursor`, which starts at 0, and the next cursor if more
    /// follow.
    fn rows(&self, cursor: i64, count: usize) -> (Vec<Row>, Option<i64>);
}

/// A letter shard's second input, beside its journal: the new letters on its partition of the
/// payloads topic.
pub trait PayloadConsumer {
    /// Returns whether the shard can hold another letter. While it cannot, the loop stops reading
    /// the payloads topic and the letters wait there. The journal is always read.
    fn has_room(&self) -> bool;

    /// Takes the letter at `offset`. Offsets rise, and each comes once.
    fn arrive(&mut self, offset: i64, arrival: Arrival, now: Millis, batch: &mut Batch);

    /// Returns whether [`advance_to`](Self::advance_to) could have an effect. The loop looks up the
    /// consumer's position only then.
    fn needs_position(&self) -> bool;

    /// Notes that every letter before the offset `next` has arrived.
    fn advance_to(&mut self, next: i64);
}
