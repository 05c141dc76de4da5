//! Which shard gets what the prompt lane reads.

use super::alarms::alarm_id;
use super::delivery::{alarm_shard, letter_shard};
use super::journal::{self, Event, FLEET};
use crate::events::{Alarm, AttemptResult, Invalid, Override, Topic, parse_event};

/// Reads one event of `input`, and gives it to `send` with its journal and its shard. `control` and
/// `delivery` are how many shards the two journals have.
pub fn route(
    input: Topic,
    text: &str,
    (control, delivery): (i32, i32),
    mut send: impl FnMut(Topic, i32, Event),
) -> Result<(), Invalid> {
    match input {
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
            let shard = letter_shard(&result.service, delivery);
            send(Topic::DeliveryJournal, shard, Event::Report(result.into()));
        }
        Topic::Alarms => {
            let alarm: Alarm = parse_event(text)?;
            let shard = alarm_shard(&alarm_id(&alarm), delivery);
            send(Topic::DeliveryJournal, shard, Event::Alarm(Box::new(alarm)));
        }
        _ => {
            let settings = journal::decode(text.as_bytes())
                .map_err(|error| Invalid::new(error.to_string()))?;
            let event = Event::Configure(settings);
            (0..control).for_each(|shard| send(Topic::Journal, shard, event.clone()));
        }
    }
    Ok(())
}

/// The shards that are told how far the prompt lane has read, each with its journal.
pub fn awaiting_progress(delivery: i32) -> impl Iterator<Item = (Topic, i32)> {
    let deliveries = (0..delivery).map(|shard| (Topic::DeliveryJournal, shard));
    [(Topic::Journal, FLEET)].into_iter().chain(deliveries)
}
