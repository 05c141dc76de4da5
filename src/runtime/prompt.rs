//! The prompt lane: the inputs that must not wait. Each event becomes one journal entry.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::ingest::{Lane, Payload, Supply};
use super::lease::Lease;
use super::outbox::Outbox;
use crate::domain::alarms::alarm_id;
use crate::domain::delivery::{alarm_shard, letter_shard, letter_shards};
use crate::domain::journal::{self, Entry, Event, FLEET, Position};
use crate::events::{Alarm, AttemptResult, Invalid, Millis, Override, Topic, parse_event};
use crate::kafka::Reader;
use crate::kafka::topics::Shards;

/// The least time from one batch to the next if that has only beats and registrations. A large fleet
/// would otherwise keep a transaction open at all times, and each override would wait for one.
const ROUTINE_GAP: Duration = Duration::from_millis(100);

pub struct Prompt<'a> {
    lease: &'a Lease,
    shards: Shards,
    is_urgent: bool,
    closed_at: Instant,
}

impl<'a> Prompt<'a> {
    pub fn new(lease: &'a Lease, shards: Shards) -> Self {
        Self { lease, shards, is_urgent: false, closed_at: Instant::now() }
    }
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
    const BATCH: Duration = Duration::from_millis(20);

    fn take(
        &mut self,
        from: Position,
        at: Millis,
        payload: Payload,
        outbox: &mut Outbox,
    ) -> Result<(), Invalid> {
        self.is_urgent |= !matches!(from.0, Topic::Heartbeats | Topic::Registrations);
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

    fn time_left(&self, age: Duration, supply: Supply) -> Duration {
        let gap = if self.is_urgent { Duration::ZERO } else { ROUTINE_GAP };
        supply.eagerly(Self::BATCH, age).max(gap.saturating_sub(self.closed_at.elapsed()))
    }

    fn close(&mut self, _: &mut Outbox) -> Result<()> {
        (self.is_urgent, self.closed_at) = (false, Instant::now());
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
