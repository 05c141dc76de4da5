//! Puts what happened to one service into one order, and words each entry.
//!
//! The entries come from the health topic and the decisions topic. Those are searched by their
//! records' timestamps, which say when a record was written. An entry's own time is usually a
//! little earlier.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::history::{HOUR, History, MINUTE, Peaks};
use super::scope::Scope;
use super::wording::{decision_actor, decision_label, dry_run_suffix, signal_values, timestamp};
use crate::events::{
    Decision, DecisionKind, DecisionSource, DependencyName, GroupName, Health, HealthKind,
    HealthStatus, Invalid, Millis, QueueName, TimeRange,
};

/// An entry whose time is further than this from its record's timestamp is listed at the timestamp.
/// That happens when Weir catches up after an outage.
pub const MAX_DELAY: Millis = 5 * MINUTE;

/// An entry's time, the rank of its topic, its partition and its offset. It serves as a cursor.
pub type EntryKey = (Millis, u8, i32, i64);

#[derive(Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct TimelineQuery {
    /// The middle of a range of one hour: a time, or a duration back from now such as `2h`.
    pub at: Option<String>,
    /// The start of the range, in the same form as `at`. The default is an hour before its end.
    pub since: Option<String>,
    /// The end of the range, in the same form as `at`. The default is now.
    pub until: Option<String>,
    /// The most entries to return, from 1 to 1000. The default is 100.
    pub limit: Option<usize>,
    /// The `next` of the previous page. Repeat the same range with it.
    pub cursor: Option<String>,
}

impl TimelineQuery {
    pub fn range(&self, now: Millis) -> Result<TimeRange, Invalid> {
        let bounds = TimeRange::bounds(self.since.as_deref(), self.until.as_deref(), now)?;
        let (from, to) = match (&self.at, bounds) {
            (Some(at), [None, None]) => {
                let at = TimeRange::bound(at, now).map_err(|error| error.at("at"))?;
                (at - HOUR / 2, at.saturating_add(HOUR / 2).min(now))
            }
            (Some(_), _) => return Err(Invalid::new("give at, or else since and until")),
            (None, [since, until]) => {
                let to = until.unwrap_or(now).min(now);
                (since.unwrap_or(to - HOUR), to)
            }
        };
        if from >= to {
            return Err(Invalid::new(format!("the range lies after now, {}", timestamp(now))));
        }
        Ok(TimeRange { from, to })
    }
}

string_enum! {
    /// What an entry of a timeline is about.
    pub enum EntryKind as "kind" {
        Health = "health",
        Deploy = "deploy",
        Decision = "decision",
        Override = "override",
        Alert = "alert",
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct TimelineEntry {
    pub at: Millis,
    /// The record's topic, partition and offset, such as `health:0:17`.
    pub position: String,
    pub kind: EntryKind,
    /// What happened, such as `down` or `scale to 4`.
    pub label: String,
    /// What it happened to, such as `instance orders-1`.
    pub target: String,
    /// Who did it, such as `rule db-down`. A change of health and a deploy have none.
    pub actor: Option<String>,
    /// The reason and the details, in words.
    pub text: String,
    pub queue: Option<QueueName>,
    /// The highest lag in the entry's step of the history: its queue's, or else the sum of all.
    pub lag: Option<u64>,
}

/// The extremes of one queue over the whole range.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct QueuePeaks {
    pub name: String,
    pub lag: Option<u64>,
    /// The start of the first step with that lag.
    pub lag_at: Option<Millis>,
    pub age_ms: Option<u64>,
    pub consumers: Option<u64>,
    pub fewest_consumers: Option<u64>,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Timeline {
    pub from: Millis,
    pub to: Millis,
    /// The oldest come first.
    pub entries: Vec<TimelineEntry>,
    /// The cursor of the next page. A page may have one although it is short or empty.
    pub next: Option<String>,
    /// The queues that have a history in the range.
    pub queues: Vec<QueuePeaks>,
    /// Whether everything is still kept for the whole range.
    pub complete: bool,
    /// Sentences that say what is missing, and why.
    pub notes: Vec<String>,
}

impl Timeline {
    /// Takes the lag from the history of each queue, by the queue's name.
    pub fn add_lag(&mut self, histories: &BTreeMap<String, History>) {
        for entry in &mut self.entries {
            let is_own = |name: &str| entry.queue.as_deref().is_none_or(|queue| queue == name);
            let own = histories.iter().filter(|(name, _)| is_own(name));
            let lags = own.filter_map(|(_, history)| history.lag[history.index_of(entry.at)?]);
            entry.lag = lags.reduce(u64::saturating_add);
        }
        for (name, history) in histories {
            let steps = (0..history.at.len()).map(|index| history.peaks(index));
            let peaks = steps.fold(Peaks::default(), Peaks::merge);
            let Peaks { lag, age_ms, consumers, fewest_consumers } = peaks;
            let highest = history.lag.iter().position(|one| one.is_some() && *one == lag);
            let (name, lag_at) = (name.clone(), highest.map(|index| history.at[index]));
            let queue = QueuePeaks { name, lag, lag_at, age_ms, consumers, fewest_consumers };
            self.queues.extend((peaks != Peaks::default()).then_some(queue));
        }
    }

    /// Adds a note if the range begins before `kept_from`. `what` is in the plural.
    pub fn note_retention(&mut self, what: &str, kept_from: Millis) {
        if self.from < kept_from {
            self.complete = false;
            self.notes.push(format!("{what} are kept only from {}.", timestamp(kept_from)));
        }
    }
}

/// A service, with what else belongs in its timeline.
#[derive(Default)]
pub struct Involved {
    pub service: String,
    pub groups: BTreeSet<GroupName>,
    /// Weir may probe these itself, and then publishes their health without a service.
    pub dependencies: BTreeSet<DependencyName>,
    /// What the caller's token may see, and the groups within that if it is limited.
    pub scope: Scope,
    pub scope_groups: BTreeSet<GroupName>,
}

impl Involved {
    /// Returns false for the key of a record that is about another service, which then need not be
    /// decoded. A key is a service or a probed dependency.
    pub fn may_match(&self, key: Option<&[u8]>) -> bool {
        let is_own = |key: &str| {
            key == self.service || self.dependencies.contains(key) || self.groups.contains(key)
        };
        key.is_none_or(|key| str::from_utf8(key).is_ok_and(is_own))
    }

    pub fn health_entry(&self, health: Health) -> Option<TimelineEntry> {
        let is_own = match (&health.service, &health.dependency) {
            (Some(service), _) => service.as_str() == self.service,
            (None, dependency) => self.dependencies.contains(dependency.as_ref()?),
        };
        if !is_own || health.kind == HealthKind::Window {
            return None;
        }
        let Health { kind, status, previous, reason, at, .. } = health;
        let is_unready = status == HealthStatus::Up && health.ready == Some(false);
        let label = if is_unready { "unready".into() } else { status.to_string() };
        let (kind, label, text) = match kind {
            HealthKind::Deploy => (EntryKind::Deploy, "deploy".into(), reason),
            _ if previous == status || previous == HealthStatus::Unknown => {
                (EntryKind::Health, label, reason)
            }
            _ => (EntryKind::Health, label, format!("{reason} (was {previous})")),
        };
        let target = (named("queue", health.queue.as_deref()))
            .or(named("dependency", health.dependency.as_deref()))
            .or(named("instance", health.instance.as_deref().filter(|_| kind == EntryKind::Health)))
            .unwrap_or("the service".into());
        let (position, actor, lag) = Default::default();
        Some(TimelineEntry {
            at,
            position,
            kind,
            label,
            target,
            actor,
            text,
            queue: health.queue,
            lag,
        })
    }

    pub fn decision_entry(&self, decision: Decision) -> Option<TimelineEntry> {
        use DecisionKind::{Alert, Clear, Configure, DisableRule, EnableRule};
        use DecisionKind::{Freeze, Resolve, Unfreeze};
        let (is_own, whole) = match (&decision.service, &decision.group, &decision.command) {
            (Some(service), ..) => (service.as_str() == self.service, "the service"),
            (None, Some(group), _) => (self.groups.contains(group), ""),
            (.., Freeze | Unfreeze | Clear | DisableRule | EnableRule | Configure) => {
                (true, "the fleet")
            }
            _ => return None,
        };
        let decision = self.scope.redact(decision);
        let kind = match &decision.command {
            _ if !is_own || !self.scope.has_decision(&decision, &self.scope_groups) => return None,
            Alert | Resolve => EntryKind::Alert,
            command if decision.source == DecisionSource::Override && !command.is_follow_up() => {
                EntryKind::Override
            }
            _ => EntryKind::Decision,
        };
        let target = (named("queue", decision.queue.as_deref()))
            .or(named("group", decision.group.as_deref()))
            .or(named("rule", decision.rule.as_deref()))
            .unwrap_or(whole.into());
        let mut details = signal_values(&decision.signals);
        details.extend(decision.previous_consumers.map(|total| format!("was {total}")));
        details.extend(decision.expires_at.map(|at| format!("until {}", timestamp(at))));
        let details = (!details.is_empty()).then(|| format!(" ({})", details.join(", ")));
        Some(TimelineEntry {
            at: decision.at,
            position: String::new(),
            kind,
            label: decision_label(&decision) + dry_run_suffix(decision.dry_run),
            target,
            actor: Some(decision_actor(&decision)),
            text: format!("{}{}", decision.reason, details.unwrap_or_default()),
            queue: decision.queue,
            lag: None,
        })
    }
}

fn named(kind: &str, name: Option<&str>) -> Option<String> {
    name.map(|name| format!("{kind} {name}"))
}

/// Collects the first entries of a range from several partitions, which are read one by one.
pub struct TimelinePage {
    entries: BTreeMap<EntryKey, TimelineEntry>,
    limit: usize,
    start: EntryKey,
    /// The key at which this page ends. It moves back when the page is full or the search is cut
    /// short, and the next page then starts there.
    end: EntryKey,
    has_next: bool,
}

impl TimelinePage {
    pub fn new(range: TimeRange, cursor: Option<EntryKey>, limit: usize) -> Self {
        let [start, end] = [range.from, range.to].map(|at| (at, 0, 0, 0));
        let start = cursor.map_or(start, |cursor| cursor.max(start));
        Self { entries: BTreeMap::new(), limit, start, end, has_next: false }
    }

    /// Returns the earliest timestamp that a record of this page can have.
    pub fn first_timestamp(&self) -> Millis {
        self.start.0 - MAX_DELAY
    }

    /// Returns whether the records from this timestamp on are all too late for the page.
    pub fn ends_before(&self, written_at: Millis) -> bool {
        written_at - MAX_DELAY > self.end.0
    }

    /// Adds an entry. `record` is its key, with the record's timestamp for the time.
    pub fn add(&mut self, record: EntryKey, mut entry: TimelineEntry) {
        let (written_at, topic, partition, offset) = record;
        if written_at.abs_diff(entry.at) > MAX_DELAY.unsigned_abs() {
            entry.text += &format!("; it happened at {}", timestamp(entry.at));
            entry.at = written_at;
        }
        let key = (entry.at, topic, partition, offset);
        if (self.start..self.end).contains(&key) {
            self.entries.insert(key, entry);
        }
        if self.entries.len() > self.limit
            && let Some((last, _)) = self.entries.pop_last()
        {
            (self.end, self.has_next) = (last, true);
        }
    }

    /// Ends the page so that it needs no record after this timestamp. It does nothing if the page
    /// would then cover no time, so each page gets further than the one before.
    pub fn cut_short(&mut self, written_at: Millis) {
        let end = (written_at - MAX_DELAY - 1, 0, 0, 0);
        if self.start < end && end < self.end {
            self.entries.retain(|key, _| *key < end);
            (self.end, self.has_next) = (end, true);
        }
    }

    /// Returns the entries, and the key at which the next page starts.
    pub fn finish(self) -> (Vec<TimelineEntry>, Option<EntryKey>) {
        (self.entries.into_values().collect(), self.has_next.then_some(self.end))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const NOW: Millis = 1_766_620_800_000;
    const LAST_HOUR: TimeRange = TimeRange { from: NOW - HOUR, to: NOW };

    fn orders() -> Involved {
        Involved {
            service: "orders".into(),
            groups: ["g".parse().unwrap()].into(),
            dependencies: ["db".parse().unwrap()].into(),
            ..Involved::default()
        }
    }

    fn line(entry: Option<TimelineEntry>) -> String {
        entry.map_or(String::new(), |TimelineEntry { kind, label, target, text, .. }| {
            format!("{kind}|{label}|{target}|{text}")
        })
    }

    fn entry(at: Millis) -> TimelineEntry {
        let decision = Decision { service: "orders".parse().ok(), at, ..Decision::default() };
        orders().decision_entry(decision).unwrap()
    }

    #[test]
    fn a_service_has_its_own_decisions_its_groups_alerts_and_the_fleets_switches() {
        let line = |mut fields: Value| {
            fields["reason"] = "why".into();
            line(orders().decision_entry(serde_json::from_value(fields).unwrap()))
        };
        for (fields, expected) in [
            (
                json!({"service": "orders", "command": "pause", "source": "override"}),
                "override|pause|the service|why",
            ),
            (
                json!({"service": "orders", "command": "applied", "source": "override"}),
                "decision|applied|the service|why",
            ),
            (
                json!({"group": "g", "command": "alert", "signals": {"lag": 7}}),
                "alert|alert|group g|why (lag = 7)",
            ),
            (json!({"command": "freeze", "source": "override"}), "override|freeze|the fleet|why"),
            (json!({"group": "other", "command": "alert"}), ""),
            (json!({"service": "other", "command": "freeze"}), ""),
            (json!({"command": "alert", "limit": "services"}), ""),
        ] {
            assert_eq!(line(fields), expected);
        }
    }

    #[test]
    fn a_limited_token_gets_no_alert_of_a_group_that_is_not_its_own() {
        let limited = Involved { scope: Scope::new("orders".parse().ok()), ..orders() };
        let alert = Decision { group: "g".parse().ok(), ..Decision::default() };
        assert!(limited.decision_entry(alert.clone()).is_none());
        let owner = Involved { scope_groups: limited.groups.clone(), ..limited };
        assert!(owner.decision_entry(alert).is_some());
    }

    #[test]
    fn a_service_has_its_changes_of_health_and_those_of_its_probed_dependencies() {
        let line = |kind: &str, mut fields: Value| {
            for (key, value) in [("kind", kind), ("status", "down"), ("previous", "up")] {
                fields[key] = value.into();
            }
            (fields["reason"], fields["at"]) = ("why".into(), NOW.into());
            line(orders().health_entry(serde_json::from_value(fields).unwrap()))
        };
        let instance = || json!({"service": "orders", "instance": "a"});
        assert_eq!(line("instance", instance()), "health|down|instance a|why (was up)");
        assert_eq!(line("deploy", instance()), "deploy|deploy|the service|why");
        let probed = line("dependency", json!({"dependency": "db"}));
        assert_eq!(probed, "health|down|dependency db|why (was up)");
        assert_eq!(line("dependency", json!({"dependency": "db", "service": "other"})), "");
        assert_eq!(line("dependency", json!({"dependency": "orders"})), "");
        assert_eq!(line("window", json!({"service": "orders"})), "");
    }

    #[test]
    fn pages_give_each_entry_once_and_in_order_even_if_they_are_cut_short() {
        // Each topic has three records for every second minute, whose own times run backwards.
        let record = |offset: i64| (NOW - 2 * HOUR + offset / 3 * 2 * MINUTE, offset % 3);
        for (limit, budget) in [(1, 999), (7, 999), (999, 5)] {
            let (mut times, mut cursor, mut pages) = (Vec::new(), None, 0);
            while pages == 0 || cursor.is_some() {
                let mut page = TimelinePage::new(LAST_HOUR, cursor, limit);
                for topic in 0..2 {
                    let first = page.first_timestamp();
                    let offsets = (0..300).filter(|offset| record(*offset).0 >= first);
                    for (count, offset) in offsets.enumerate() {
                        let (written_at, delay) = record(offset);
                        if count > budget {
                            page.cut_short(written_at);
                        }
                        if page.ends_before(written_at) {
                            break;
                        }
                        page.add((written_at, topic, 0, offset), entry(written_at - delay));
                    }
                }
                let (entries, next) = page.finish();
                times.extend(entries.iter().map(|entry| entry.at));
                (cursor, pages) = (next, pages + 1);
            }
            let all = (0..600).map(|index| record(index / 2)).map(|(at, delay)| at - delay);
            let mut expected = Vec::from_iter(all.filter(|at| (NOW - HOUR..NOW).contains(at)));
            expected.sort_unstable();
            assert_eq!(times, expected);
            assert!(pages > 5);
        }
    }

    #[test]
    fn what_weir_learned_late_is_listed_when_it_did_with_its_own_time() {
        let mut page = TimelinePage::new(LAST_HOUR, None, 9);
        page.add((NOW - MINUTE, 0, 0, 0), entry(NOW - 3 * HOUR));
        let (entries, _) = page.finish();
        assert_eq!(entries[0].at, NOW - MINUTE);
        assert_eq!(entries[0].text, "; it happened at 2025-12-24T21:00:00.000Z");
    }

    #[test]
    fn an_entry_has_the_lag_of_its_queue_or_of_all() {
        let history = |text| {
            let mut history = History::over([Some(NOW - 2 * HOUR), None], NOW);
            history.add(text, NOW - HOUR, MINUTE);
            history
        };
        // Each step is `LAG,AGE,CONSUMERS;`, with the fewest consumers as a fourth figure.
        let histories = [("a", "1,,2;9,5,2,1;"), ("b", "20;"), ("idle", "")];
        let histories = histories.map(|(name, text)| (name.to_owned(), history(text)));
        let of_queue = TimelineEntry { queue: "a".parse().ok(), ..entry(NOW - HOUR) };
        let entries = vec![entry(NOW - HOUR), of_queue, entry(NOW - 1)];
        let mut timeline = Timeline { entries, ..Timeline::default() };
        timeline.add_lag(&histories.into());
        let lags = Vec::from_iter(timeline.entries.iter().map(|entry| entry.lag));
        assert_eq!((lags, timeline.queues.len()), (vec![Some(21), Some(1), None], 2));
        assert_eq!(
            json!(timeline.queues[0]),
            json!({"name": "a", "lag": 9, "lagAt": NOW - HOUR + MINUTE, "ageMs": 5,
                "consumers": 2, "fewestConsumers": 1})
        );
    }

    #[test]
    fn a_range_is_the_hour_around_a_time_and_never_reaches_past_now() {
        let range = |query: Value| {
            let range = serde_json::from_value::<TimelineQuery>(query).unwrap().range(NOW).ok()?;
            Some([range.from, range.to].map(|at| (NOW - at) / MINUTE))
        };
        assert_eq!(range(json!({})), Some([60, 0]));
        assert_eq!(range(json!({"at": "2h"})), Some([150, 90]));
        assert_eq!(range(json!({"at": "10m"})), Some([40, 0]));
        assert_eq!(range(json!({"until": "1h"})), Some([120, 60]));
        assert_eq!(range(json!({"at": "2h", "since": "3h"})), None);
        assert_eq!(range(json!({"at": Millis::MAX.to_string()})), None);
    }
}
