//! Helpers for the tasks that copy input events one by one into a *journal*, an internal topic.
//! Each partition of a journal feeds one *shard*, a state machine.

use std::time::Duration;

use super::watermarks::Watermarks;
use crate::domain::journal::{Entry, Event};
use crate::domain::machine::Position;
use crate::domain::routing::route;
use crate::events::{Invalid, Millis, Topic};
use crate::kafka::topics::Shards;
use crate::runtime::outbox::Outbox;

/// The longest that a batch is filled while records keep coming.
pub const MAX_BATCH_TIME: Duration = Duration::from_millis(20);

/// Parses an event, and adds it to the journal of each shard that must get it.
pub fn journal_event(
    from: Position,
    at: Millis,
    text: &str,
    Shards { control, delivery }: Shards,
    outbox: &mut Outbox,
) -> Result<(), Invalid> {
    route(from.0, text, false, (control, delivery), |journal, shard, event| {
        outbox.journal(journal, shard, &Entry { at, from: Some(from), event })
    })
}

/// Returns the entries that say up to what time each partition of `inputs` has been read.
pub fn watermark_entries(watermarks: &Watermarks, inputs: &[Topic]) -> Vec<Entry> {
    let wanted = watermarks.inputs.iter().filter(|it| inputs.contains(&it.input)).cloned();
    wanted.map(|it| Entry::observed(watermarks.tick, Event::InputWatermark(Box::new(it)))).collect()
}
