//! Remembers which types of business events have recently met a limit of their *shard*, the state
//! machine that aggregates them, and words the reports from which Weir raises alerts.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::series::Series;
use crate::domain::limits::{Limit, LimitReport, REPORT_INTERVAL, Tenant};
use crate::events::{EventType, Millis};

/// The most event types that are remembered for one cause, and how many of those are reported.
const MAX_REMEMBERED: usize = 200;
const MAX_REPORTED: usize = 20;

/// What a shard has done because of a limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    PublishedEarly,
    /// A published window, which was kept for the API and for rules, was evicted early.
    DroppedKeptWindow,
    /// The events of a new type were published at once, and not kept.
    LeftOutEventType,
    /// An owner type is the sort of entity that an event happened to, such as `Order`.
    LeftOutOwnerType,
    /// A step is a named, timed part of a business event.
    RefusedSteps,
}

struct Hits {
    count: u64,
    last_at: Millis,
    /// The latest series that met the limit.
    series: Series,
}

#[derive(Default)]
pub struct LimitLog {
    /// Left-out event types are probably ids, so they share one entry with no event type.
    causes: BTreeMap<Cause, BTreeMap<Option<EventType>, Hits>>,
    next_report: Millis,
}

impl LimitLog {
    pub fn note(&mut self, cause: Cause, series: &Series, now: Millis) {
        let tenants = self.causes.entry(cause).or_default();
        let tenant = (cause != Cause::LeftOutEventType).then(|| series.event_type.clone());
        if tenants.len() < MAX_REMEMBERED || tenants.contains_key(&tenant) {
            let count = 1 + tenants.get(&tenant).map_or(0, |hits| hits.count);
            tenants.insert(tenant, Hits { count, last_at: now, series: series.clone() });
        }
    }

    /// Returns the reports that are due. A limit may be met only once in each window, so a report
    /// is repeated for `window_size` after the last time.
    pub fn reports(&mut self, window_size: Millis, now: Millis) -> Vec<LimitReport> {
        if now < self.next_report || self.causes.is_empty() {
            return Vec::new();
        }
        self.next_report = now + REPORT_INTERVAL;
        let mut reports = Vec::new();
        self.causes.retain(|cause, tenants| {
            let mut worst: Vec<_> = tenants.values().collect();
            worst.sort_by_key(|hits| Reverse(hits.count));
            reports.extend(worst.iter().take(MAX_REPORTED).map(|it| report(*cause, &it.series)));
            tenants.retain(|_, hits| now - hits.last_at < window_size);
            !tenants.is_empty()
        });
        reports
    }
}

fn report(cause: Cause, Series { event_type, owner_type }: &Series) -> LimitReport {
    let (limit, problem, cure) = match cause {
        Cause::PublishedEarly => (
            Limit::Windows,
            format!(
                "{event_type} has the most open windows in a full shard, so they are published early and in several parts"
            ),
            "send fewer owner types or steps, or raise metrics.max_open_windows and memory.limit",
        ),
        Cause::DroppedKeptWindow => (
            Limit::Windows,
            format!(
                "the kept windows of {event_type} take the most memory in a full shard, so its oldest leave the API and rules before metrics.keep"
            ),
            "send fewer owner types or steps, lower metrics.keep, or raise memory.limit",
        ),
        Cause::LeftOutEventType => (
            Limit::EventTypes,
            format!(
                "a shard has no room for new event types such as {event_type}, so their events go only to the topic of windows, and not to the API or to rules"
            ),
            "stop sending ids as eventType, or raise metrics.max_event_types; a type that a rule or an objective names always has room",
        ),
        Cause::LeftOutOwnerType => (
            Limit::EventTypes,
            format!(
                "{event_type} has no room for new owner types such as {}, so their events go only to the topic of windows, and not to the API or to rules",
                owner_type.as_deref().unwrap_or_default()
            ),
            "stop sending ids as ownerType, or raise metrics.max_event_types",
        ),
        Cause::RefusedSteps => (
            Limit::Steps,
            format!(
                "{event_type} has too many different steps in a window, so events are rejected"
            ),
            "stop sending ids as the names of steps",
        ),
    };
    let tenant = match cause {
        Cause::LeftOutEventType => Tenant::Everyone,
        _ => Tenant::EventType(event_type.to_string()),
    };
    LimitReport { limit, tenant, problem, cure: cure.into() }
}
