//! The prompt lane: the inputs that must not wait. Each event becomes one journal entry.

use std::time::Duration;

use anyhow::Result;

use super::ingest::{Lane, Payload};
use super::lease::Lease;
use super::outbox::Outbox;
use crate::domain::journal::{self, Entry, Event, FLEET, Position};
use crate::events::{Invalid, Millis, Topic, parse_event};
use crate::kafka::Reader;

/// The longest that a batch is filled while records keep coming.
const BATCH: Duration = Duration::from_millis(20);

pub struct Prompt<'a> {
    pub lease: &'a Lease,
    pub shards: i32,
}

impl Lane for Prompt<'_> {
    const INPUTS: &'static [Topic] =
        &[Topic::Overrides, Topic::Registrations, Topic::Heartbeats, Topic::Config];
    const READER: &'static [(&'static str, &'static str)] = Reader::PROMPT;

    fn reads(&self, _: i32) -> bool {
        true
    }

    fn take(
        &mut self,
        from: Position,
        at: Millis,
        payload: Payload,
        outbox: &mut Outbox,
    ) -> Result<(), Invalid> {
        let decoded;
        let text = match payload {
            Payload::Json(text) => text,
            Payload::Avro(datum) => {
                decoded = datum.json()?;
                &decoded
            }
        };
        let event = match from.0 {
            Topic::Registrations => Event::Registration(Box::new(parse_event(text)?)),
            Topic::Overrides => Event::Override(Box::new(parse_event(text)?)),
            Topic::Heartbeats => Event::Heartbeat(parse_event(text)?),
            _ => Event::Configure(
                journal::open(text.as_bytes()).map_err(|error| Invalid::new(error.to_string()))?,
            ),
        };
        let shards = if from.0 == Topic::Config { 0..self.shards } else { FLEET..FLEET + 1 };
        let entry = Entry { at, from: Some(from), event };
        shards.for_each(|shard| outbox.journal(shard, &entry));
        Ok(())
    }

    fn is_full(&self) -> bool {
        false
    }

    fn is_due(&self, age: Duration, is_dry: bool) -> bool {
        is_dry || age >= BATCH
    }

    fn close(&mut self, _: &mut Outbox) -> Result<()> {
        Ok(())
    }

    fn report(&mut self, through: Millis) -> Result<()> {
        self.lease.context.tell(FLEET, Entry::observed(through, Event::Progress));
        Ok(())
    }
}
