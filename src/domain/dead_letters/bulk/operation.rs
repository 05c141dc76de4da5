//! One bulk operation, which is a replay or a discard of dead letters, and how far it has come.
//!
//! A dry run only counts the letters. It returns a *token*, a [`Selection`], with which the real
//! request takes only those letters. For that, each dry run closes a numbered *revision*, and each
//! letter records the revision in which it last changed.
//!
//! An operation may include its service's *overflow*, the letters that wait in Kafka for room. It
//! then follows the overflow's *cursor*, the offset of the first of them, and takes those letters
//! as they come in. A cursor and a letter's *key* are both offsets on `weir.payloads`.

use std::collections::BTreeSet;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::readers::{ReplayTopics, TopicReaders};
use super::selection::{SelectedOverflow, Selection, check_count, check_routes};
use super::selector::{RouteCounts, Selector, Tally};
use crate::domain::dead_letters::letter::{Key, Kind, Letter};
use crate::domain::dead_letters::routes::Destination;
use crate::domain::dead_letters::store::{KindEntry, LetterStore};
use crate::domain::delivery::{Consumers, Cursor, Overflow, RateLimiter};
use crate::domain::machine::Position;
use crate::events::{
    Command, Decision, DecisionKind, DecisionSource, Invalid, Millis, Override, Span,
};

/// An operation scans the letters in the order of their arrival: once to count them, and once to
/// take them. It is stored, so a node that takes the letters over finishes it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BulkOperation {
    #[serde(rename = "order")]
    request: Override,
    /// The last revision whose letters are taken, for a dry run and for a request with its token.
    #[serde(default)]
    revision: Option<u64>,
    /// The keys of the letters that the request names by id.
    named: Option<BTreeSet<Key>>,
    /// Whether Weir started the replay itself, for a new version of the target.
    is_automatic: bool,
    started_at: Millis,
    /// The keys that are still to be scanned. This is empty for a dry run.
    #[serde(rename = "left")]
    remaining: Range<Key>,
    selected: u64,
    done: u64,
    /// What the sender should know, such as which of the named letters are left out.
    #[serde(default)]
    notes: Vec<String>,
    /// The topics whose consumer groups must be looked up before a dry run is answered. Those
    /// groups, or *readers*, would see the records that a replay writes to the topics.
    #[serde(default, skip_serializing_if = "ReplayTopics::is_empty")]
    awaited_topics: ReplayTopics,
    /// `None` once the letters are counted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    counting: Option<Counting>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    overflow: Option<SelectedOverflow>,
    /// The service's queues as they were when a replay began to count. The routes of its Kafka
    /// records follow from these, so they do not change halfway.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    consumers: Option<Consumers>,
    /// Whether a replay cannot count until it has `consumers`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    awaits_consumers: bool,
    #[serde(default)]
    routes: RouteCounts,
    /// Whether the operation has scanned all that has come in, and waits for more of the overflow.
    #[serde(skip)]
    is_caught_up: bool,
    #[serde(skip)]
    limiter: RateLimiter,
}

/// How far the first scan has come. Counting many letters takes several transactions.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Counting {
    remaining: Range<Key>,
    tally: Tally,
    /// The count in the request's token.
    confirmed: Option<u64>,
    /// How many of those go to a topic, according to the token.
    #[serde(default)]
    confirmed_to_topic: u64,
    /// Where the request was read, in case it must be rejected.
    from: Option<Position>,
}

/// Who has ordered an operation, and how that limits its letters.
#[derive(Clone, Copy)]
pub(super) enum Trigger {
    /// Weir replays parked letters, because their target is a service that runs a new version.
    NewVersion,
    /// An operator's request without a token. A dry run has the revision that it has closed.
    Request { from: Option<Position>, revision: Option<u64> },
    /// An operator's request with the token of a dry run.
    Confirmation { from: Option<Position>, dry_run: Selection },
}

impl BulkOperation {
    /// Creates an operation that has yet to count its letters.
    pub(super) fn new(
        request: Override,
        trigger: Trigger,
        store: &LetterStore,
        waiting: &Overflow,
        now: Millis,
    ) -> Self {
        let service = request.service.as_deref().unwrap_or_default();
        // Letters behind a cursor that services share have no count, so they cannot be selected.
        let covering = waiting.covering(service);
        let cursor = waiting.get(service).filter(|cursor| cursor.is_counted());
        let named = (request.letters.as_ref())
            .map(|ids| ids.iter().filter_map(|id| store.find(service, id)).collect());
        let present = request.includes_overflow().then(|| SelectedOverflow::new(cursor));
        let (from, revision, confirmed, overflow) = match trigger {
            Trigger::NewVersion => (None, None, None, None),
            Trigger::Request { from, revision } => (from, revision, None, present),
            Trigger::Confirmation { from, dry_run } => {
                (from, Some(dry_run.revision), Some(dry_run.count), dry_run.overflow)
            }
        };
        // Letters from the overflow can come in later with keys below the store's last.
        let stored_end = store.range(..).next_back().map_or(0, |(key, _)| key + 1);
        let stored_end = covering.map_or(stored_end, |cursor| stored_end.min(cursor.next));
        let included = overflow.map(SelectedOverflow::keys).filter(|keys| !keys.is_empty());
        let Range { start: stored_end, end } = included.unwrap_or(stored_end..stored_end);
        let left_out = match cursor {
            Some(Cursor { count, .. }) => overflow.is_none().then(|| {
                format!("{count} more wait in Kafka for room, and need the option overflow")
            }),
            None => covering.map(|_| {
                "more may wait in Kafka among a flood of service names, and are left out".into()
            }),
        };
        let confirmed_to_topic =
            if let Trigger::Confirmation { dry_run, .. } = trigger { dry_run.to_topic } else { 0 };
        // The letters of a pooled kind may hold records too.
        let may_route = |(kind, entry): (&Kind, &KindEntry)| {
            kind.service.as_str() == service
                && entry.waiting + entry.parked > 0
                && (kind.pooled || (!kind.has_caller() && entry.policy.is_route_open))
        };
        let awaits_consumers = request.command == Command::Replay
            && !matches!(trigger, Trigger::NewVersion)
            && store.kinds().any(may_route);
        let mut limiter = RateLimiter::default();
        limiter.restart(now);
        Self {
            remaining: if request.dry_run == Some(true) { 0..0 } else { 0..end },
            notes: Vec::from_iter(left_out),
            request,
            revision,
            named,
            is_automatic: matches!(trigger, Trigger::NewVersion),
            started_at: now,
            selected: 0,
            done: 0,
            awaited_topics: ReplayTopics::new(),
            counting: Some(Counting {
                remaining: 0..stored_end,
                tally: Tally::default(),
                confirmed,
                confirmed_to_topic,
                from,
            }),
            overflow,
            consumers: None,
            awaits_consumers,
            routes: RouteCounts::default(),
            is_caught_up: false,
            limiter,
        }
    }

    pub(super) fn service(&self) -> &str {
        self.request.service.as_deref().unwrap_or_default()
    }

    pub(super) fn is_automatic(&self) -> bool {
        self.is_automatic
    }

    pub fn request(&self) -> &Override {
        &self.request
    }

    pub fn started_at(&self) -> Millis {
        self.started_at
    }

    /// Returns how many letters matched at the start.
    pub fn selected(&self) -> u64 {
        self.selected
    }

    /// Returns how many letters have been replayed or discarded.
    pub fn done(&self) -> u64 {
        self.done
    }

    /// Returns the token for the letters that a dry run has counted.
    pub fn token(&self) -> Option<String> {
        let revision = self.revision.filter(|_| self.is_dry_run())?;
        let counts = (self.selected, self.routes.to_topic);
        Some(Selection::new(&self.request, revision, counts, self.overflow).to_string())
    }

    fn is_dry_run(&self) -> bool {
        self.request.dry_run == Some(true)
    }

    pub(super) fn is_finished(&self) -> bool {
        self.remaining.is_empty()
    }

    pub(super) fn awaits_readers(&self) -> bool {
        !self.awaited_topics.is_empty()
    }

    pub(super) fn add_readers(&mut self, readers: &TopicReaders) {
        self.notes.extend(readers.notes(std::mem::take(&mut self.awaited_topics)));
    }

    pub(super) fn awaits_consumers(&self) -> bool {
        self.awaits_consumers
    }

    pub(super) fn set_consumers(&mut self, consumers: Consumers) {
        (self.consumers, self.awaits_consumers) = (Some(consumers), false);
    }

    /// Returns where an operator's replay takes the Kafka records of a kind. Weir's own replays
    /// leave each letter on its way.
    pub(super) fn destination(&self, kind: &Kind, store: &LetterStore) -> Option<Destination> {
        if self.is_automatic || kind.has_caller() {
            return None;
        }
        // A policy's own mode shows only without the route of an earlier replay.
        let policy = store.policy(&Kind { route: None, ..kind.clone() });
        // Records from the overflow can come to a replay that had no need of the queues. The
        // scheduler then finds the consumer of an adopted or skipped one.
        if self.consumers.is_none() && policy.is_route_open && !self.request.asks_for_topic() {
            return None;
        }
        let unknown = Consumers { has_client: true, ..Consumers::default() };
        let consumers = self.consumers.as_ref().unwrap_or(&unknown);
        Destination::choose(kind, &policy, consumers, self.request.asks_for_topic())
    }

    pub(super) fn is_counting(&self) -> bool {
        self.counting.is_some()
    }

    /// Counts among up to `max_scan` more letters, and changes none of them. If the request's token
    /// turns out not to fit, it returns why, and where the request was read.
    pub(super) fn count(
        &mut self,
        store: &LetterStore,
        max_scan: usize,
    ) -> Result<(), (Invalid, Option<Position>)> {
        let Some(mut counting) = self.counting.take_if(|_| !self.awaits_consumers) else {
            return Ok(());
        };
        let selector =
            Selector::new(store, &self.request, self.revision, self.started_at, self.is_automatic);
        let mut candidates = candidates(&self.named, counting.remaining.clone(), store);
        let scanned = candidates.by_ref().take(max_scan).map(|(_, letter)| letter);
        selector.count(scanned, |kind| self.destination(kind, store), &mut counting.tally);
        if let Some((next, _)) = candidates.next() {
            counting.remaining.start = next;
            self.counting = Some(counting);
            return Ok(());
        }
        let Counting { tally, confirmed, confirmed_to_topic, from, .. } = counting;
        self.notes.splice(..0, selector.notes(&tally));
        self.selected = tally.selected.saturating_add(self.overflow.unwrap_or_default().count);
        (self.awaited_topics, self.routes) = (tally.replay_topics, tally.routes);
        let Some(counted) = confirmed else { return Ok(()) };
        check_count(counted, self.selected).map_err(|error| (error, from))?;
        check_routes((counted, confirmed_to_topic), (self.selected, self.routes.to_topic))
            .map_err(|error| (error, from))?;
        if let changed @ 1.. = counted - self.selected {
            self.notes
                .push(format!("left out as changed since the dry run: {changed} of {counted}"));
        }
        Ok(())
    }

    /// Returns when the request's rate allows the next letter, or `None` while there is none.
    pub(super) fn next_start(&self) -> Option<Millis> {
        (!self.is_caught_up).then(|| self.limiter.next_start())
    }

    /// Returns whether the letters at `cursor` must stay in Kafka until the operation has caught up.
    /// If they came in sooner, they would be attempted while they wait for their discard.
    pub(super) fn holds_back(&self, cursor: &Cursor) -> bool {
        self.overflow.is_some() && cursor.next < self.remaining.end && !self.is_caught_up
    }

    /// Ends an operation that waits for more of the overflow, if none can come in because parked
    /// letters fill all the room that the service may use.
    pub(super) fn end_if_stuck(&mut self, store: &LetterStore) {
        let (usage, service) = (store.unsettled(), self.service());
        if self.is_caught_up && !usage.has_room(service) && usage.is_all_parked(service) {
            self.remaining.start = self.remaining.end;
            self.notes.push("the rest wait in Kafka, since parked letters leave no room".into());
        }
    }

    /// Looks at up to `max_scan` letters, returns up to `limit` of them to act on, and counts those
    /// as done. `cursor` is that of the service's overflow.
    pub(super) fn next_batch(
        &mut self,
        store: &LetterStore,
        cursor: Option<&Cursor>,
        (limit, max_scan): (usize, usize),
        now: Millis,
    ) -> Vec<Key> {
        let stored =
            Selector::new(store, &self.request, self.revision, self.started_at, self.is_automatic);
        let incoming = Selector::for_overflow(store, &self.request);
        let overflow_keys = self.overflow.unwrap_or_default().keys();
        let Range { start, end } = self.remaining;
        let cursor = cursor.filter(|_| !overflow_keys.is_empty());
        let arrived_end = cursor.map_or(end, |cursor| cursor.next.clamp(start, end));
        let (mut keys, mut next) = (Vec::new(), arrived_end);
        for (scanned, (key, letter)) in
            candidates(&self.named, start..arrived_end, store).enumerate()
        {
            // A letter from the overflow is left out if it was attempted or replayed after it came.
            let is_taken = match overflow_keys.contains(&key) {
                true => letter.is_untouched() && incoming.takes(letter),
                false => stored.takes(letter),
            };
            let must_wait = keys.len() >= limit || self.limiter.next_start() > now;
            if scanned >= max_scan || (is_taken && must_wait) {
                next = key;
                break;
            }
            if is_taken {
                keys.push(key);
                if let Some(rate) = self.request.rate {
                    self.limiter.record_start(rate, Span::default(), now);
                }
            }
        }
        self.remaining.start = next;
        self.is_caught_up = next == arrived_end && next < end;
        self.done += keys.len() as u64;
        keys
    }

    /// Returns the decision that answers the request.
    pub(super) fn started_decision(&self, now: Millis) -> Decision {
        let command = self.request.command;
        let why = self.request.reason.clone().unwrap_or_else(|| format!("{command} ordered"));
        let count: String = match self.selected {
            0 => "no effect: no letter is selected".into(),
            selected if self.is_dry_run() => format!("dry run: it would {command} {selected}"),
            selected => format!("{selected} selected"),
        };
        let count = count + &self.describe_overflow();
        Decision {
            changed: self.selected > 0 && !self.is_dry_run(),
            dry_run: self.is_dry_run(),
            selection: self.token(),
            ..self.decision(command.into(), self.with_notes(&format!("{why}; {count}")), now)
        }
    }

    /// Says how many of the selected letters wait in Kafka, as a clause to follow their count.
    fn describe_overflow(&self) -> String {
        let condition = match (self.request.command, &self.request.filter) {
            (Command::Discard, None) => "",
            (Command::Discard, Some(_)) => " if they match",
            (_, None) => " if they are parked",
            (_, Some(_)) => " if they match and are parked",
        };
        match self.overflow.unwrap_or_default().count {
            0 => String::new(),
            count => {
                format!(", of which {count} wait in Kafka and are taken on arrival{condition}")
            }
        }
    }

    /// Returns the decision that reports the end of the operation.
    pub(super) fn finished_decision(&self, now: Millis) -> Decision {
        let verb = if self.request.command == Command::Replay { "replayed" } else { "discarded" };
        let reason = format!("{verb} {} of {} selected", self.done, self.selected);
        self.decision(DecisionKind::Applied, reason, now)
    }

    pub(super) fn with_notes(&self, reason: &str) -> String {
        self.notes.iter().fold(reason.to_owned(), |text, note| text + "; " + note)
    }

    fn decision(&self, command: DecisionKind, reason: String, now: Millis) -> Decision {
        let mut counts = vec![("selected", self.selected), ("done", self.done)];
        if self.routes != RouteCounts::default() {
            counts.push(("toConsumer", self.routes.to_consumer));
            counts.push(("toTopic", self.routes.to_topic));
        }
        Decision {
            service: self.request.service.clone(),
            command,
            source: if self.is_automatic {
                DecisionSource::Default
            } else {
                DecisionSource::Override
            },
            reason,
            signals: counts.into_iter().map(|(name, count)| (name.into(), count.into())).collect(),
            override_id: self.request.id.clone(),
            by: self.request.by.clone(),
            at: now,
            ..Decision::default()
        }
    }
}

/// Returns the named letters in a range of keys, or all letters in it if none are named.
fn candidates<'a>(
    named: &'a Option<BTreeSet<Key>>,
    keys: Range<Key>,
    store: &'a LetterStore,
) -> Box<dyn Iterator<Item = (Key, &'a Letter)> + 'a> {
    match named {
        Some(named) => Box::new(named.range(keys).filter_map(|key| Some((*key, store.get(*key)?)))),
        None => Box::new(store.range(keys)),
    }
}
