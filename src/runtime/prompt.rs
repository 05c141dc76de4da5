//! The prompt lane: the inputs that must not wait. Each event becomes one journal entry.

use std::time::Duration;

use anyhow::Result;

use super::ingest::{Lane, Payload};
use super::lease::Lease;
use super::outbox::Outbox;
use crate::domain::alarms::alarm_id;
use crate::domain::delivery::{alarm_shard, letter_shard, letter_shards};
use crate::domain::journal::{self, Entry, Event, FLEET, Position};
use crate::events::{Alarm, AttemptResult, Invalid, Millis, Override, Topic, parse_event};
use crate::kafka::Reader;
use crate::kafka::topics::Shards;

/// The longest that a batch is filled while records keep coming.
const BATCH: Duration = Duration::from_millis(20);

pub struct Prompt<'a> {
    pub lease: &'a Lease,
    pub shards: Shards,
}

impl Lane for Prompt<'_> {
    const INPUTS: &'static [Topic] = &[
        Topic::Overrides,
        Topic::Registrations,
        Topic::Heartbeats,
        Topic::Results,
        Topic::Alarms,
        Topic::Config,
    ];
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
        let (text, Shards { control, delivery }) = (&*payload.json()?, self.shards);
        let mut send = |journal, shard, event| {
            outbox.journal(journal, shard, &Entry { at, from: Some(from), event })
        };
        match from.0 {
            Topic::Registrations => {
                send(Topic::Journal, FLEET, Event::Registration(Box::new(parse_event(text)?)))
            }
            Topic::Heartbeats => send(Topic::Journal, FLEET, Event::Heartbeat(parse_event(text)?)),
            Topic::Overrides => {
                let order: Override = parse_event(text)?;
                let (journal, shard) = match &order.service {
                    Some(service) if order.command.is_for_letters() => {
                        (Topic::DeliveryJournal, letter_shard(service, delivery))
                    }
                    _ => (Topic::Journal, FLEET),
                };
                send(journal, shard, Event::Override(Box::new(order)));
            }
            Topic::Results => {
                let result: AttemptResult = parse_event(text)?;
                send(
                    Topic::DeliveryJournal,
                    letter_shard(&result.service, delivery),
                    Event::Report(result.into()),
                );
            }
            Topic::Alarms => {
                let alarm: Alarm = parse_event(text)?;
                send(
                    Topic::DeliveryJournal,
                    alarm_shard(&alarm_id(&alarm), delivery),
                    Event::Alarm(Box::new(alarm)),
                );
            }
            _ => {
                let settings = journal::open(text.as_bytes())
                    .map_err(|error| Invalid::new(error.to_string()))?;
                let event = Event::Configure(settings);
                (0..control).for_each(|shard| send(Topic::Journal, shard, event.clone()));
            }
        }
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
        let deliveries =
            letter_shards(self.shards.delivery).map(|shard| (Topic::DeliveryJournal, shard));
        for (journal, shard) in [(Topic::Journal, FLEET)].into_iter().chain(deliveries) {
            self.lease.context.tell(journal, shard, Entry::observed(through, Event::Progress));
        }
        Ok(())
    }
}
