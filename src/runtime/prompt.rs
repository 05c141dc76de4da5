//! The prompt lane: the inputs that must not wait. Each event becomes a journal entry or a rejection.

use std::collections::BTreeMap;

use anyhow::Result;

use super::lease::{Fatal, Lease};
use super::outbox::Outbox;
use crate::domain::journal::{self, Entry, Event, FLEET, Position, Unreadable};
use crate::events::{Invalid, Millis, Topic, parse_event, split_record};
use crate::kafka::Record;

pub const INPUTS: [Topic; 4] =
    [Topic::Overrides, Topic::Registrations, Topic::Heartbeats, Topic::Config];

pub struct Prompt<'a> {
    lease: &'a Lease,
    outbox: Outbox<'a>,
    taken: BTreeMap<Topic, u64>,
}

impl<'a> Prompt<'a> {
    pub fn new(lease: &'a Lease) -> Self {
        Self { lease, outbox: Outbox::new(&lease.context), taken: BTreeMap::new() }
    }

    pub fn take(&mut self, from: Position, at: Millis, record: &[u8]) -> Result<()> {
        if from.0 == Topic::Config {
            return self.take_settings(from, at, record);
        }
        let events = split_record(record).unwrap_or_else(|error| {
            self.outbox.reject(from, at, &error, record);
            Vec::new()
        });
        for text in events {
            match decode(from.0, text) {
                Ok(event) => {
                    self.outbox.journal(FLEET, &Entry { at, from: Some(from), event });
                    *self.taken.entry(from.0).or_default() += 1;
                }
                Err(error) => self.outbox.reject(from, at, &error, text.as_bytes()),
            }
        }
        Ok(())
    }

    fn take_settings(&mut self, from: Position, at: Millis, record: &[u8]) -> Result<()> {
        match journal::open(record) {
            Ok(settings) => self
                .outbox
                .journal(FLEET, &Entry { at, from: Some(from), event: Event::Configure(settings) }),
            Err(error @ Unreadable::Newer(_)) => {
                return Err(
                    Fatal(format!("cannot read the journaled configuration: {error}")).into()
                );
            }
            Err(error) => self.outbox.reject(from, at, &Invalid::new(error.to_string()), record),
        }
        Ok(())
    }

    pub fn drain(&mut self) -> Vec<Record> {
        self.outbox.drain()
    }

    pub fn committed(&mut self) {
        self.outbox.committed();
        for (topic, count) in std::mem::take(&mut self.taken) {
            metrics::counter!("weir_events_total", "topic" => topic.as_str()).increment(count);
        }
    }

    pub fn report(&self, through: Millis) {
        self.lease.context.tell(FLEET, Entry::observed(through, Event::Progress));
    }
}

fn decode(topic: Topic, text: &str) -> Result<Event, Invalid> {
    match topic {
        Topic::Registrations => parse_event(text).map(Box::new).map(Event::Registration),
        Topic::Overrides => parse_event(text).map(Box::new).map(Event::Override),
        _ => parse_event(text).map(Event::Heartbeat),
    }
}
