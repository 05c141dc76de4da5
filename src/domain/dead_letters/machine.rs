//! The state machine of one *shard* of dead letters: a partition of `weir.delivery-journal`, with
//! the letters of some services. It routes inputs and timers to its parts.
//!
//! The runtime applies some inputs, calls `tick`, and commits the effects in one Kafka transaction.
//! The shard sends its counts, a *reading*, to the *fleet shard*, which tracks all services. That
//! answers with *conditions*: which services are paused or live, and which dependencies are down.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::json;

use super::arrival::Arrival;
use super::backfill::{ErrorBackfill, recover_error};
use super::budget::ShardBudget;
use super::bulk::BulkRunner;
use super::capacity::CapacityReporter;
use super::control_topics::{ControlTopics, TopicAccess, TopicFault, TopicRequest};
use super::dedup::IdExpiry;
use super::effect::{Effect, StateKey};
use super::figures::{AttemptCounters, Reporter};
use super::input::Input;
use super::intake::Intake;
use super::known_services;
use super::label_wait::LabelWait;
use super::letter::Key;
use super::pace::Pace;
use super::payload_cache::PayloadCache;
use super::readiness::Readiness;
use super::replacement::route_replays;
use super::results::ResultHandler;
use super::scheduler::Scheduler;
use super::store::{BacklogId, LetterStore};
use super::target_limit::TargetLimitReporter;
use super::targets::Targets;
use super::transitions::Transitions;
use super::versions::TargetVersions;
use crate::domain::delivery::Overflow;
use crate::domain::machine::{Entry, Machine, Unreadable, decode, to_json};
use crate::domain::settings::Settings;
use crate::domain::watermark::Watermark;
use crate::events::{Millis, Payload, Rejected, ServiceName};

/// The dead letters of one partition of the delivery journal.
///
/// Beside that journal, the shard depends on `weir.payloads`, on the services' control topics, and
/// on the work queue in Redis. The runtime does their I/O, and passes the results in through the
/// methods outside the [`Machine`] trait.
pub struct Letters {
    shard: i32,
    /// The number of partitions of the delivery journal.
    shards: i32,
    started_at: Millis,

    // These parts keep records on the state topic.
    store: LetterStore,
    /// Runs the *bulk operations*, which are replays and discards.
    bulk: BulkRunner,
    /// The deployed versions of each target. A new one can trigger a replay of its parked letters.
    versions: TargetVersions,
    /// Each service's *control topic*, on which its instances get the commands to retry letters.
    control_topics: ControlTopics,
    /// The letters that wait in Kafka for room. The runtime changes and stores this.
    overflow: Overflow,

    // These parts start empty whenever a node takes the shard over.
    /// Decides from the conditions whether a *backlog*, the waiting letters of one service, target
    /// and queue, may be attempted.
    readiness: Readiness,
    /// The breakers, and the limits on each target's attempts.
    targets: Targets,
    /// Reports the services whose letters name too many different targets, queues or errors.
    target_limit: TargetLimitReporter,
    payloads: PayloadCache,
    /// Recovers from the payloads the error texts that storage format 1 did not keep.
    backfill: ErrorBackfill,
    /// Forgets the ids of old settled letters, which are kept to recognise duplicates.
    id_expiry: IdExpiry,
    counters: AttemptCounters,
    reporter: Reporter,
    capacity: CapacityReporter,
    intake_pace: Pace,
    label_wait: LabelWait,
    /// The edited and imported letters that are replayed on arrival, until their route is chosen.
    unrouted: BTreeSet<Key>,
    /// The broker time up to which the reports of attempts have been read.
    watermark: Watermark,
    /// Like `watermark`, without the reports of instances, which a stuck partition can hold back.
    tick: Watermark,
    timers: Timers,
}

/// When each kind of timed work is next due, as of the last tick.
#[derive(Default)]
struct Timers {
    /// A replay or a discard may take its next letter.
    bulk: Option<Millis>,
    /// Overdue letters, old ids or pending tombstones did not fit into the last tick.
    cleanup: Option<Millis>,
    /// A letter may start an attempt.
    attempt: Option<Millis>,
    /// The fleet shard gets the next reading.
    reading: Option<Millis>,
}

/// Borrows the parts that a change of state touches. A method would borrow the whole machine.
macro_rules! transitions {
    ($machine:ident, $now:expr, $effects:expr) => {
        Transitions {
            store: &mut $machine.store,
            control_topics: &mut $machine.control_topics,
            counters: &mut $machine.counters,
            effects: $effects,
            now: $now,
        }
    };
}

impl Machine for Letters {
    type Input = Input;
    type Effect = Effect;

    fn restore(&mut self, key: &str, value: Option<&[u8]>) -> Result<(), Unreadable> {
        match serde_json::from_str(key)? {
            StateKey::Letter(key) => self.store.restore(key, value.map(decode).transpose()?),
            StateKey::Bulk(number) => self.bulk.restore(number, value.map(decode).transpose()?),
            // The revision is a counter that tells which letters have changed since a dry run.
            StateKey::Revision => {
                self.store.restore_revision(value.map(decode).transpose()?.unwrap_or_default())
            }
            StateKey::Versions => {
                self.versions.restore(value.map(decode).transpose()?.unwrap_or_default())
            }
            StateKey::Labels => {
                self.store.restore_labels(value.map(decode).transpose()?.unwrap_or_default())
            }
            // Only storage format 1 has this record, while its alert for a full shard is raised.
            StateKey::FullAlert => self.capacity.restore_shard_alert(value.is_some()),
            // This letter's retry command has yet to be deleted from its control topic.
            StateKey::Tombstone(service, id) => {
                self.control_topics.restore(&service, &id, value.is_some())
            }
        }
        Ok(())
    }

    fn start(&mut self, now: Millis) {
        self.started_at = now;
        (self.watermark, self.tick) = (Watermark::starting(now), Watermark::starting(now));
        self.store.finish_restore();
        let replays = self.store.range(..).filter(|(_, letter)| letter.replays_on_arrival);
        self.unrouted = replays.map(|(key, _)| key).collect();
        self.payloads.set_capacity(self.store.budget().cache);
        self.reporter.start(&self.store, now);
    }

    fn apply(&mut self, entry: Entry<Input>, now: Millis, effects: &mut Vec<Effect>) {
        let Entry { at, from, event } = entry;
        let letters = &mut transitions!(self, now, effects);
        let mut rejection = None;
        match event {
            Input::Report { service, id, attempt, result } => {
                let mut results = ResultHandler {
                    letters,
                    readiness: &self.readiness,
                    targets: &mut self.targets,
                };
                if let Err(error) = results.apply_report(&service, &id, attempt, &result) {
                    let report =
                        json!({"id": id, "service": service, "attempt": attempt, "ok": result.ok});
                    rejection = Some((error, to_json(&report)));
                }
            }
            Input::Override(request) => {
                let error = self.bulk.submit(&request, from, &self.overflow, letters).err();
                rejection = error.map(|error| (error, to_json(&request)));
            }
            Input::TopicReaders(readers) => self.bulk.apply_readers(&readers, letters),
            // Entries from before the takeover are too old to act on. Unread results may follow old
            // conditions, and unread duplicates may follow an old watermark.
            Input::Conditions(_) | Input::LetterWatermark { .. } if at < self.started_at => {}
            Input::Conditions(mut conditions) => {
                // The fleet shard may get new policies later than this shard does.
                let labels = conditions.labels.take();
                if labels.is_some() || !letters.store.settings().selects_by_labels() {
                    self.label_wait.has_labels = labels.is_some();
                    letters.store.set_labels(labels.unwrap_or_default(), letters.effects);
                }
                // The fleet shard names the services that it knows, so that a flood of made-up
                // names cannot take their room.
                let known = conditions.known.take();
                known_services::apply(known.as_ref(), letters.store, &mut self.overflow, now);
                self.reporter.set_known(known);
                for (target, version) in self.versions.observe(&conditions.versions, letters.store)
                {
                    self.bulk.replay_for_version(&target, &version, &self.overflow, letters);
                }
                self.targets.budgets.set_rates(&conditions.budgets, now);
                self.readiness.set_conditions(*conditions, at);
            }
            // Every letter up to the time `at` lies before this offset of the payloads topic.
            Input::LetterWatermark { payloads_end } => {
                self.id_expiry.expect_payloads(at, payloads_end)
            }
            Input::Watermark => {
                self.watermark.advance(at, now);
                self.tick.advance(at, now);
            }
            Input::Tick => {
                self.tick.advance(at, now);
            }
            Input::Configure(settings, memory) => {
                let budget = ShardBudget::new(&memory, self.shards);
                if *settings != **self.store.settings() || budget != self.store.budget() {
                    if settings.policy != self.store.settings().policy {
                        self.label_wait.has_labels = false;
                        self.reporter.expedite();
                    }
                    self.store.configure(settings.into(), budget);
                    self.payloads.set_capacity(budget.cache);
                }
            }
        }
        if let (Some((error, value)), Some(from)) = (rejection, from) {
            effects.push(Effect::Reject { from, at, error, value: Rejected::excerpt(&value) });
        }
    }

    fn tick(&mut self, now: Millis, effects: &mut Vec<Effect>) {
        self.label_wait.now = now;
        let has_deadlines = !self.label_wait.holds_all(&self.store);
        let letters = &mut transitions!(self, now, effects);
        let (readiness, targets) = (&self.readiness, &mut self.targets);
        ResultHandler { letters, readiness, targets }.expire_attempts(&self.watermark, &self.tick);
        route_replays(&mut self.unrouted, readiness, letters);
        self.bulk.apply_consumers(readiness, now);
        self.timers.bulk = self.bulk.advance(&self.overflow, letters);
        // While a watermark is behind, an overdue letter's success may still be on its way.
        let mut has_more = letters.park_overdue(|backlog| {
            let watermark = if backlog.needs_instance { &self.watermark } else { &self.tick };
            has_deadlines && watermark.is_current(now)
        });
        has_more |= self.id_expiry.evict(
            letters.store,
            &self.overflow,
            self.watermark.time(),
            letters.effects,
        );
        has_more |= letters.control_topics.write_pending_tombstones(letters.effects);
        self.timers.cleanup = has_more.then_some(now);
        let (shard, payloads) = (self.shard, &mut self.payloads);
        self.timers.attempt =
            Scheduler { shard, letters, readiness, targets, payloads }.start_attempts();

        self.report(now, effects);
        self.store.flush(effects);
        self.bulk.flush(effects);
        self.control_topics.flush(effects);
        self.versions.flush(effects);
    }

    fn next_timer(&self) -> Option<Millis> {
        let Timers { bulk, cleanup, attempt, reading } = self.timers;
        [bulk, cleanup, attempt, reading, self.intake_pace.next_timer()].into_iter().flatten().min()
    }
}

impl Letters {
    /// Creates the machine for one of the `shards` partitions of the delivery journal.
    pub fn new(shard: i32, shards: i32, settings: &Settings) -> Self {
        // Partitions count in pairs below: the even one holds letters, and the odd one alarms.
        let budget = ShardBudget::new(&settings.memory, shards);
        Self {
            shard,
            shards,
            started_at: 0,
            store: LetterStore::new(Arc::new(settings.letters.clone()), budget),
            bulk: BulkRunner::default(),
            versions: TargetVersions::default(),
            control_topics: ControlTopics::default(),
            overflow: Overflow::default(),
            readiness: Readiness::default(),
            targets: Targets::new(shards as u32 / 2),
            target_limit: TargetLimitReporter::default(),
            payloads: PayloadCache::default(),
            backfill: ErrorBackfill::default(),
            id_expiry: IdExpiry::default(),
            counters: AttemptCounters::default(),
            reporter: Reporter::new(shard, shards / 2 * 2),
            capacity: CapacityReporter::default(),
            intake_pace: Pace::default(),
            label_wait: LabelWait::default(),
            unrouted: BTreeSet::new(),
            watermark: Watermark::default(),
            tick: Watermark::default(),
            timers: Timers::default(),
        }
    }

    /// Reports the services that have no room, and sends a reading if one is due.
    fn report(&mut self, now: Millis, effects: &mut Vec<Effect>) {
        let has_room_changed = self.capacity.update(&self.store, &self.overflow, now, effects);
        // The news is that a replay or a discard has started or ended.
        if self.bulk.take_news() || has_room_changed {
            self.reporter.expedite();
        }
        self.timers.reading = self.reporter.due_at(&self.store).filter(|due| *due > now);
        if self.timers.reading.is_none() {
            // These groups are the kinds and the backlogs of letters.
            self.store.drop_empty_groups();
            self.targets.drop_unused(&self.store, now);
            self.target_limit.report(&self.store, now, effects);
            let mut reading = self.reporter.next_reading(
                &self.store,
                &self.readiness,
                &self.overflow,
                &mut self.counters,
                now,
            );
            for service in self.bulk.awaited_services() {
                reading.interests.entry(service.clone()).or_default();
            }
            reading.budgeted = self.targets.budgets.loads(&self.store, now);
            effects.push(Effect::SendReading(Box::new(reading)));
        }
    }

    pub fn shard(&self) -> i32 {
        self.shard
    }

    pub fn store(&self) -> &LetterStore {
        &self.store
    }

    pub fn bulk_operations(&self) -> &BulkRunner {
        &self.bulk
    }

    /// Returns whether any service's new letters wait in Kafka because it has no room.
    pub fn is_full(&self) -> bool {
        self.capacity.is_full()
    }

    /// Returns whether the fleet shard has said that it knows this service. It says that only while
    /// very many services have letters.
    pub fn is_in_fleet(&self, service: &str) -> bool {
        self.reporter.is_known(service)
    }

    pub fn overflow_mut(&mut self) -> &mut Overflow {
        &mut self.overflow
    }

    /// Returns whether the breaker that all services share is open for the system that these
    /// letters call.
    pub fn is_shared_breaker_open(&self, id: &BacklogId) -> bool {
        self.targets.breakers.is_shared_open(id)
    }

    /// Returns why Weir cannot write to a service's control topic, if the last check found that.
    pub fn control_topic_fault(&self, service: &str) -> Option<&TopicFault> {
        self.control_topics.fault(service)
    }

    /// Returns the name of the cursor behind which the service's next letter is to wait for room.
    /// A *cursor* is the offset from which an overflow is read later. Services may share one.
    pub fn cursor_for<'a>(&self, service: &'a str) -> Cow<'a, str> {
        self.overflow.owner_for(service, || known_services::standing(service, &self.store))
    }

    /// Returns whether the shard can take another letter of this service, or of those that share the
    /// cursor with this name. While it cannot, their new letters wait on the payloads topic.
    /// A replay or a discard also holds them back there until it has caught up with them.
    pub fn has_room(&self, service: &str) -> bool {
        self.store.unsettled().has_room(service)
            && self.intake_pace.allowance(service) > 0
            && !self.label_wait.holds(service, &self.store, &self.overflow)
            && !self.overflow.get(service).is_some_and(|next| self.bulk.holds_back(service, next))
    }

    /// Records whether letters change faster than their rows, which the API lists, are written to
    /// Redis. While they do, each service's arrivals, replays and discards are paced. Call this
    /// before each tick.
    pub fn set_rows_behind(&mut self, are_behind: bool, now: Millis) {
        self.intake_pace.update(are_behind, now);
        self.bulk.pace_mut().update(are_behind, now);
    }

    /// Takes the record at the offset `key` of the shard's partition of the payloads topic.
    pub fn arrive(&mut self, key: Key, arrival: Arrival, now: Millis, effects: &mut Vec<Effect>) {
        self.intake_pace.record(&arrival.head.kind.service, 1);
        self.unrouted.extend((arrival.replay == Some(true)).then_some(key));
        let letters = transitions!(self, now, effects);
        Intake { shard: self.shard, letters, payloads: &mut self.payloads }.accept(key, arrival);
    }

    /// Returns whether [`advance_watermark`](Self::advance_watermark) could have an effect.
    pub fn awaits_payloads(&self) -> bool {
        self.id_expiry.awaits_payloads()
    }

    /// Records that every letter before the offset `next` of the payloads topic has arrived, or
    /// waits there for room.
    pub fn advance_watermark(&mut self, next: Key) {
        self.id_expiry.advance(next);
    }

    /// Returns the offsets of the payloads to fetch. The caller gives each of them to
    /// [`cache_payload`](Self::cache_payload) before it asks again.
    pub fn wanted_payloads(&mut self, now: Millis) -> Vec<Key> {
        self.payloads.plan_fetch(&self.store, now)
    }

    /// Takes a fetched payload. `None` means that the record is no longer on the topic.
    pub fn cache_payload(&mut self, key: Key, payload: Option<Payload>) {
        self.payloads.insert(key, payload);
    }

    /// Returns the offsets of the next payloads to give to
    /// [`backfill_error`](Self::backfill_error).
    pub fn letters_to_backfill(&mut self) -> Vec<Key> {
        self.backfill.next_batch(&self.store)
    }

    pub fn backfill_error(&mut self, key: Key, payload: Option<Payload>) {
        recover_error(&mut self.store, key, payload);
    }

    /// Returns the services whose control topics are to be created or checked. The caller gives
    /// each result to [`set_topic_access`](Self::set_topic_access) before it asks again.
    pub fn control_topics_to_check(&mut self, now: Millis) -> Vec<TopicRequest> {
        // A topic is not created for a service that has no instance to read it.
        let with_reader = |service: &ServiceName| {
            let conditions = self.readiness.service(service, now)?;
            // A service is established once such an instance has been live for a minute.
            let is_established = conditions.is_established;
            (!conditions.retry_readers.is_empty())
                .then(|| TopicRequest { service: service.clone(), is_established })
        };
        let backlogs = self.store.schedule().backlogs().keys();
        let services = backlogs.filter(|id| id.uses_service_topic()).map(|id| &id.service);
        self.control_topics.due_checks(services.filter_map(with_reader), now)
    }

    pub fn set_topic_access(&mut self, service: ServiceName, access: TopicAccess, now: Millis) {
        self.control_topics.record_check(service, access, now);
    }

    /// Returns whether the dry run of a replay waits for an [`Input::TopicReaders`], which lists
    /// the consumer groups that read a topic.
    pub fn wants_readers(&self) -> bool {
        self.bulk.awaits_readers()
    }

    /// Records whether the work queue takes jobs. Each time that it comes up, it may have lost any
    /// job, so the running ones are queued again where that is safe.
    pub fn set_work_queue_up(&mut self, is_up: bool, now: Millis) {
        self.readiness.set_work_queue_up(is_up);
        if is_up {
            // Requeueing has no effects of its own. The next tick stores the changed letters.
            let mut effects = Vec::new();
            let letters = &mut transitions!(self, now, &mut effects);
            let (readiness, targets) = (&self.readiness, &mut self.targets);
            ResultHandler { letters, readiness, targets }.requeue_jobs();
        }
    }
}
