//! Tracks the services' own control topics. Each carries *retry commands*, which tell an instance
//! to retry a dead letter. A tombstone deletes a letter's command once it is parked or settled.
//!
//! Commands and their tombstones are written in the shard's transaction, and a record that the
//! broker refuses would fail that transaction for every service. So the shard writes to a topic
//! only after the runtime has created and checked it. Until then letters are held, and tombstones
//! wait in the stored state.

use std::collections::{BTreeMap, BTreeSet};

use super::effect::{Effect, StateKey};
use super::hold::Hold;
use crate::domain::delivery::MAX_BATCH;
use crate::domain::machine::to_json;
use crate::events::{Invalid, Millis, Retry, ServiceName};

/// How often a topic that is in use is checked again.
const CHECK_INTERVAL: Millis = 5_000;
/// How often a topic that was unwritable is tried again.
const RETRY_INTERVAL: Millis = 2_000;
/// A topic counts as in use for this long after the last letter that needed it.
const IDLE_TIMEOUT: Millis = 60_000;
/// What a command's key and Kafka's framing add to its value, at most.
const RECORD_OVERHEAD_BYTES: usize = 1_024;

/// What a check has found out about one service's control topic.
#[derive(Clone, Debug, PartialEq)]
pub enum TopicAccess {
    /// Weir can write records of up to `max_bytes` to the topic.
    Writable {
        max_bytes: usize,
    },
    Unwritable(TopicFault),
}

/// Why Weir cannot create or write a topic, and what an operator can do about it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TopicFault {
    pub reason: String,
    pub cure: &'static str,
}

struct Check {
    access: TopicAccess,
    /// When the topic is to be checked again.
    due_at: Millis,
    /// When a letter or a tombstone last needed the topic.
    needed_at: Millis,
}

#[derive(Default)]
pub struct ControlTopics {
    /// The checks are not stored, so a new owner checks every topic again.
    checks: BTreeMap<ServiceName, Check>,
    /// The ids of the letters whose tombstones wait for their topic.
    pending: BTreeMap<ServiceName, BTreeSet<Box<str>>>,
    /// The entries of `pending` that have come or gone since the state was last stored.
    changed: BTreeSet<(ServiceName, Box<str>)>,
}

impl ControlTopics {
    fn access(&self, service: &str) -> Option<&TopicAccess> {
        self.checks.get(service).map(|check| &check.access)
    }

    fn is_writable(&self, service: &str) -> bool {
        matches!(self.access(service), Some(TopicAccess::Writable { .. }))
    }

    pub fn fault(&self, service: &str) -> Option<&TopicFault> {
        match self.access(service)? {
            TopicAccess::Unwritable(fault) => Some(fault),
            TopicAccess::Writable { .. } => None,
        }
    }

    /// Returns why no command may be written to the service's topic, or `None` if one may.
    pub fn hold(&self, service: &str) -> Option<Hold> {
        match self.access(service) {
            None => Some(Hold::Unknown),
            Some(TopicAccess::Unwritable(_)) => Some(Hold::NoControlTopic),
            Some(TopicAccess::Writable { .. }) => None,
        }
    }

    /// Writes a command, unless it is larger than its topic allows.
    pub fn publish_command(
        &mut self,
        retry: Retry,
        effects: &mut Vec<Effect>,
    ) -> Result<(), Invalid> {
        let bytes = to_json(&retry).len() + RECORD_OVERHEAD_BYTES;
        if let Some(TopicAccess::Writable { max_bytes }) = self.access(&retry.service)
            && bytes > *max_bytes
        {
            return Err(Invalid::new(format!(
                "the service's control topic takes {max_bytes} bytes, and the command needs {bytes}: raise the topic's max.message.bytes, and replay the letter"
            )));
        }
        // A tombstone from before a replay must not follow this command, which has the same key.
        if self.is_pending(&retry.service, &retry.id) {
            self.set_pending(&retry.service, &retry.id, false);
        }
        effects.push(Effect::PublishCommand(Box::new(retry)));
        Ok(())
    }

    /// Writes the tombstone of a letter's commands, at once or when the topic is writable.
    pub fn delete_command(&mut self, service: &ServiceName, id: &str, effects: &mut Vec<Effect>) {
        let is_writable = self.is_writable(service);
        if is_writable {
            effects.push(Effect::DeleteCommand {
                service: service.clone(),
                key: Retry::key(service, id),
            });
        }
        // A tombstone is pending exactly while its topic is not writable.
        if self.is_pending(service, id) == is_writable {
            self.set_pending(service, id, !is_writable);
        }
    }

    fn is_pending(&self, service: &str, id: &str) -> bool {
        self.pending.get(service).is_some_and(|ids| ids.contains(id))
    }

    fn set_pending(&mut self, service: &ServiceName, id: &str, is_pending: bool) {
        self.restore(service, id, is_pending);
        self.changed.insert((service.clone(), id.into()));
    }

    /// Restores from the state topic whether a letter's tombstone is still to be written.
    pub fn restore(&mut self, service: &ServiceName, id: &str, is_pending: bool) {
        let ids = self.pending.entry(service.clone()).or_default();
        if is_pending {
            ids.insert(id.into());
        } else if ids.remove(id) || ids.is_empty() {
            self.pending.retain(|_, ids| !ids.is_empty());
        }
    }

    /// Writes the tombstones whose topics have become writable. Returns whether more may be ready.
    pub fn write_pending_tombstones(&mut self, effects: &mut Vec<Effect>) -> bool {
        let ready: Vec<_> = (self.pending.iter())
            .filter(|(service, _)| self.is_writable(service))
            .flat_map(|(service, ids)| ids.iter().map(|id| (service.clone(), id.clone())))
            .take(MAX_BATCH)
            .collect();
        ready.iter().for_each(|(service, id)| self.delete_command(service, id, effects));
        ready.len() == MAX_BATCH
    }

    /// Returns the services whose topics are due for a check. `with_letters` are the services that
    /// have commands to send.
    pub fn due_checks<'a>(
        &mut self,
        with_letters: impl Iterator<Item = &'a ServiceName>,
        now: Millis,
    ) -> Vec<ServiceName> {
        let mut needed: BTreeSet<&ServiceName> = with_letters.collect();
        needed.extend(self.pending.keys());
        let mut due = Vec::new();
        for service in needed {
            match self.checks.get_mut(service) {
                Some(check) => check.needed_at = now,
                None => due.push(service.clone()),
            }
        }
        self.checks.retain(|_, check| now - check.needed_at < IDLE_TIMEOUT);
        let stale = self.checks.iter().filter(|(_, check)| check.due_at <= now);
        due.extend(stale.map(|(service, _)| service.clone()));
        due
    }

    pub fn record_check(&mut self, service: ServiceName, access: TopicAccess, now: Millis) {
        let needed_at = self.checks.get(&service).map_or(now, |check| check.needed_at);
        let is_writable = matches!(access, TopicAccess::Writable { .. });
        let due_at = now + if is_writable { CHECK_INTERVAL } else { RETRY_INTERVAL };
        self.checks.insert(service, Check { access, due_at, needed_at });
    }

    pub fn flush(&mut self, effects: &mut Vec<Effect>) {
        for (service, id) in std::mem::take(&mut self.changed) {
            let value = self.is_pending(&service, &id).then_some(&true);
            effects.push(Effect::store(StateKey::Tombstone(service, id), value));
        }
    }
}
