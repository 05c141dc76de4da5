//! Acts as the Weir client of Kafka Connect's sink connectors. From each *listing* of a cluster's
//! connectors it makes their registrations and heartbeats, and the calls that bring them to their
//! desired state. So the rest of Weir treats a connector like any other service.
//!
//! A *worker* is the URL of a `[[connect]]` entry. *Holds* are the settings of a connector that Weir
//! has changed, with the values to return to. They commit before the calls that they cover are made.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::effect::Effect;
use super::message::Message;
use super::services::Services;
use super::state_key::StateKey;
use super::watermarks::Route;
use crate::domain::connect::{
    self, Calls, ConnectCall, ConnectJob, ConnectReport, ConnectWorker, Holds, INSTANCE, QUEUE,
    Sink, Wish,
};
use crate::domain::delivery::cut;
use crate::events::{Millis, ServiceName, limits};

/// An older listing is ignored, such as one that has waited while Weir was down.
const MAX_LISTING_AGE: Millis = 10_000;
/// A connector has been deleted once the listings have lacked it for this long. A worker that is
/// starting may list none.
const DELETED_AFTER: Millis = 5_000;
/// How long the holds of a connector outlast it, in case it is listed again.
const KEEP_HOLDS: Millis = 86_400_000;

/// What is stored of a connector, under the name of its service.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ConnectorRecord {
    worker: String,
    name: String,
    holds: Holds,
}

#[derive(Default)]
struct Connector {
    record: ConnectorRecord,
    calls: Calls,
    /// The generation, or sequence number, of the last control record that was seen in effect.
    applied: Option<u64>,
    /// The generation for which a listing has last been asked.
    requested: u64,
    /// The address of the worker that runs it, and when a listing has last shown that.
    seen: Option<(String, Millis)>,
    /// For each other `[[connect]]` URL, since when it has listed this name on another worker.
    namesakes: BTreeMap<String, Millis>,
    missing_since: Option<Millis>,
    has_left: bool,
}

#[derive(Default)]
pub struct Connectors {
    by_service: BTreeMap<ServiceName, Connector>,
    /// For each worker whose last listing has failed, a sentence that says why.
    problems: BTreeMap<String, String>,
}

/// The parts of the state of all services that the connectors read and change.
pub struct Surroundings<'a> {
    pub workers: &'a [ConnectWorker],
    pub services: &'a mut Services,
    pub effects: &'a mut Vec<Effect>,
}

impl Surroundings<'_> {
    fn has_worker(&self, url: &str) -> bool {
        self.workers.iter().any(|worker| worker.url == url)
    }
}

impl Connectors {
    pub fn restore(records: BTreeMap<ServiceName, ConnectorRecord>) -> Self {
        let restore = |(name, record)| (name, Connector { record, ..Connector::default() });
        Self { by_service: records.into_iter().map(restore).collect(), ..Self::default() }
    }

    /// Returns a sentence for each cluster whose connectors cannot be listed.
    pub fn problems(&self) -> impl Iterator<Item = &str> {
        self.problems.values().map(String::as_str)
    }

    /// Takes a report that was made at `at`, and returns the connectors' messages.
    pub fn record(
        &mut self,
        report: ConnectReport,
        (at, now): (Millis, Millis),
        around: &mut Surroundings,
    ) -> Vec<Message> {
        match report {
            ConnectReport::Listing { worker, sinks } => {
                self.problems.remove(&worker);
                if around.has_worker(&worker) && now - at <= MAX_LISTING_AGE {
                    return self.record_listing(&worker, &sinks, at, around);
                }
            }
            ConnectReport::Unreachable { worker, cause } => {
                let cause = format!("Weir cannot use Kafka Connect at {worker}: {cause}");
                for (name, _) in self.of_worker(&worker).filter(|(_, it)| !it.has_left) {
                    around.services.update(name, |service| {
                        service.membership_mut().set_unreachable(INSTANCE, &cause)
                    });
                }
                self.problems.insert(worker, cause);
            }
            ConnectReport::Answer { call, failure } => {
                let mut all = self.of_worker(&call.worker);
                if let Some((_, it)) = all.find(|(_, it)| it.record.name == call.connector) {
                    it.calls.record_answer(&call.change, failure, at);
                }
            }
        }
        Vec::new()
    }

    /// Lets go of the connectors that have been deleted or whose worker has left the configuration,
    /// and returns their last heartbeats.
    pub fn advance(&mut self, now: Millis, around: &mut Surroundings) -> Vec<Message> {
        self.problems.retain(|worker, _| around.has_worker(worker));
        let mut messages = Vec::new();
        self.by_service.retain(|name, connector| {
            if !around.has_worker(&connector.record.worker) {
                connector.missing_since.get_or_insert(now);
            }
            let missing_for = connector.missing_since.map_or(0, |since| now - since);
            if missing_for < DELETED_AFTER {
                return true;
            }
            let instances = around.services.get(name).map(|it| it.membership().instances());
            if !std::mem::replace(&mut connector.has_left, true)
                && instances.is_some_and(|all| all.contains_key(INSTANCE))
            {
                messages.push(Message::Heartbeat(connect::last_heartbeat(name), Route::Any));
            }
            let stays = !connector.record.holds.is_empty() && missing_for < KEEP_HOLDS;
            around.effects.extend((!stays).then(|| StateKey::Connector(name.clone()).delete()));
            stays
        });
        messages
    }

    /// Asks for a listing at once for each of the `changed` services that has a new control record.
    pub fn flush(
        &mut self,
        changed: &BTreeSet<ServiceName>,
        services: &Services,
        effects: &mut Vec<Effect>,
    ) {
        for name in changed {
            let Some(connector) = self.by_service.get_mut(name) else { continue };
            let generation = services.get(name).map_or(0, |it| it.desired().generation());
            if std::mem::replace(&mut connector.requested, generation) != generation {
                let worker = connector.record.worker.clone();
                effects.push(Effect::CallConnect(ConnectJob::List { worker }));
            }
        }
    }

    fn of_worker(&mut self, url: &str) -> impl Iterator<Item = (&ServiceName, &mut Connector)> {
        self.by_service.iter_mut().filter(move |(_, it)| it.record.worker == url)
    }

    fn record_listing(
        &mut self,
        worker: &str,
        sinks: &[Sink],
        at: Millis,
        around: &mut Surroundings,
    ) -> Vec<Message> {
        let mut known = BTreeMap::new();
        for (service, connector) in self.of_worker(worker) {
            // The listing takes this back for each connector that it has.
            connector.missing_since.get_or_insert(at);
            known.insert(connector.record.name.clone(), service.clone());
        }
        let mut messages = Vec::new();
        for sink in sinks {
            let name = known.remove(&sink.name).or_else(|| self.name(worker, sink, at, around));
            let Some(name) = name else { continue };
            let connector = self.by_service.entry(name.clone()).or_default();
            messages.extend(connector.follow(&name, worker, sink, at, around));
        }
        messages
    }

    /// Chooses the service for a connector that is new to this worker: its own name, or else
    /// `NAME@HOST:PORT`. It returns `None` for one that Weir may already know by another worker.
    fn name(
        &mut self,
        worker: &str,
        sink: &Sink,
        at: Millis,
        around: &Surroundings,
    ) -> Option<ServiceName> {
        let namesakes = self.by_service.iter_mut().filter(|(_, it)| it.record.name == sink.name);
        for (service, known) in namesakes {
            // The cluster's URL has changed, or the connector has moved to another cluster.
            if known.has_left || !around.has_worker(&known.record.worker) {
                return Some(service.clone());
            }
            if !known.differs_from(worker, sink, at) {
                return None;
            }
        }
        let address = worker.split_once("://").map_or(worker, |(_, address)| address);
        let [name, address] = [&*sink.name, address].map(|it| cut(it, limits::NAME_BYTES / 2));
        let names = [sink.name.clone(), format!("{name}@{address}")];
        names.iter().filter_map(|name| name.parse::<ServiceName>().ok()).find(|name| {
            !self.by_service.contains_key(name) && !is_an_application(name, around.services)
        })
    }
}

/// Returns whether a service of this name has queues or instances that are not a connector's.
fn is_an_application(name: &str, services: &Services) -> bool {
    services.get(name).is_some_and(|service| {
        service.metadata().queues().keys().any(|queue| queue.as_str() != QUEUE)
            || service.membership().instances().keys().any(|id| id.as_str() != INSTANCE)
    })
}

impl Connector {
    /// Returns whether `sink`, which has this connector's name, is proven to be in another cluster.
    /// It is once both are listed on different workers for longer than a rebalance explains.
    fn differs_from(&mut self, worker: &str, sink: &Sink, at: Millis) -> bool {
        match &self.seen {
            Some((worker_id, seen_at)) if *worker_id != sink.worker_id => {
                *seen_at > *self.namesakes.entry(worker.into()).or_insert(at) + 1_000
            }
            _ => {
                self.namesakes.remove(worker);
                false
            }
        }
    }

    /// Makes the calls that are due, and returns the connector's registration and heartbeat.
    fn follow(
        &mut self,
        service: &ServiceName,
        worker: &str,
        sink: &Sink,
        at: Millis,
        around: &mut Surroundings,
    ) -> [Message; 2] {
        (self.missing_since, self.has_left) = (None, false);
        self.seen = Some((sink.worker_id.clone(), at));
        let control = around.services.get(service).and_then(|it| it.desired().control());
        let wish = control.map_or_else(Wish::default, |control| Wish {
            is_paused: control.pauses(QUEUE),
            tasks: control.share(QUEUE, INSTANCE),
        });
        let mut holds = self.record.holds.clone();
        for change in holds.reconcile(&mut self.calls, sink, wish, at) {
            let call = ConnectCall { worker: worker.into(), connector: sink.name.clone(), change };
            around.effects.push(Effect::CallConnect(ConnectJob::Call(call)));
        }
        if connect::is_in_effect(sink, wish, &holds) {
            self.applied = control.map(|control| control.generation);
        }
        let mut heartbeat = connect::heartbeat(service, sink, wish, &holds, &self.calls);
        heartbeat.generation = self.applied;
        let record = ConnectorRecord { worker: worker.into(), name: sink.name.clone(), holds };
        if record != self.record {
            around.effects.push(StateKey::Connector(service.clone()).store(Some(&record)));
            self.record = record;
        }
        let registration = Box::new(connect::registration(service, worker, sink));
        [Message::Registration(registration), Message::Heartbeat(heartbeat, Route::Any)]
    }
}
