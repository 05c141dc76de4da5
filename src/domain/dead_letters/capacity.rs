//! Reports the services whose new dead letters wait in Kafka, because the service has used up its
//! part of the room in a *shard*, the state machine that holds the letters of several services.
//! Those letters are a service's *overflow*. A flood of look-alike names is reported as one family.
//!
//! A *cursor* marks and counts an overflow. Its owner is a service, a family, or the `Rest`: the
//! services that got no other cursor because there were too many.

use super::effect::{Effect, StateKey};
use super::store::LetterStore;
use crate::domain::delivery::{Cursor, CursorOwner, Overflow};
use crate::domain::limits::{Limit, LimitReport, REPORT_INTERVAL, Tenant};
use crate::domain::shell::quoted;
use crate::events::{Decision, DecisionKind, DecisionSource, Millis};

/// The most services that one round of reports names.
const MAX_REPORTS: usize = 20;
/// A service that has had an overflow for this long is reported even at a moment when it has room.
const LASTING_OVERFLOW: Millis = 10_000;

#[derive(Default)]
pub struct CapacityReporter {
    /// Whether the last reports named any service.
    is_full: bool,
    reported_at: Millis,
    /// Whether the stored state has a raised alert for the whole shard, which only version 1 of
    /// Weir's storage format has.
    has_shard_alert: bool,
}

impl CapacityReporter {
    pub fn restore_shard_alert(&mut self, is_raised: bool) {
        self.has_shard_alert = is_raised;
    }

    pub fn is_full(&self) -> bool {
        self.is_full
    }

    /// Sends the reports that are due. Returns whether [`is_full`](Self::is_full) has changed.
    pub fn update(
        &mut self,
        store: &LetterStore,
        overflow: &Overflow,
        now: Millis,
        effects: &mut Vec<Effect>,
    ) -> bool {
        if std::mem::take(&mut self.has_shard_alert) {
            resolve_shard_alert(now, effects);
        }
        if self.is_full && !overflow.is_empty() && now - self.reported_at < REPORT_INTERVAL {
            return false;
        }
        let is_at_limit = |(service, cursor): &(&str, &Cursor)| {
            // A cursor is not `counted` while a shared cursor's count has some of its letters.
            let is_lasting = cursor.is_counted() && now - cursor.since >= LASTING_OVERFLOW;
            cursor.count > 0 && (is_lasting || !store.unsettled().has_room(service))
        };
        let worst = overflow.largest(overflow.len()).into_iter().filter(is_at_limit);
        let reports: Vec<_> = worst
            .take(MAX_REPORTS)
            .map(|(service, it)| report(CursorOwner::parse(service), it, store))
            .collect();
        let was_full = std::mem::replace(&mut self.is_full, !reports.is_empty());
        self.reported_at = now;
        effects.extend(reports.into_iter().map(Effect::ReportLimit));
        was_full != self.is_full
    }
}

fn report(owner: CursorOwner, cursor: &Cursor, store: &LetterStore) -> LimitReport {
    let (usage, waiting) = (store.unsettled(), cursor.count);
    let held = if owner == CursorOwner::Rest { usage.total() } else { usage.held_by(owner) };
    let (stored, max) = (held.letters, usage.capacity());
    // The limit of which the tenant holds the larger part is the one that it has met.
    let is_memory = held.bytes as f64 / max.bytes as f64 > stored as f64 / max.letters as f64;
    let setting = if is_memory { "memory.limit" } else { "dead_letters.max_letters" };
    let figures = format!("with {stored} stored and {waiting} waiting in Kafka");
    let cure_for_names = || {
        format!(
            "give each service one fixed name; to make room, replay or discard the stored letters of those names, or raise {setting}; a service that is listed as a [[service]] in the config file has room of its own"
        )
    };
    let (tenant, problem, cure) = match owner {
        CursorOwner::Tenant(service) => (
            Tenant::Service(service.to_owned()),
            format!("{service} has used its share of the room for dead letters, {figures}"),
            cure(service, setting),
        ),
        CursorOwner::Family(family) => (
            Tenant::Family(family.to_owned()),
            format!(
                "the services named like {family} have used one share of the room for dead letters, {figures}"
            ),
            cure_for_names(),
        ),
        CursorOwner::Rest => (
            Tenant::Everyone,
            format!(
                "so many service names have dead letters that those without heartbeats have no room, {figures}"
            ),
            cure_for_names(),
        ),
    };
    LimitReport { limit: Limit::Letters, tenant, problem, cure }
}

/// Returns the commands that make room for a service, and the setting that would give it more.
fn cure(service: &str, setting: &str) -> String {
    let name = quoted(service);
    // A name that starts with a dash would be read as a flag, unless it follows `--`.
    let arguments = if service.starts_with('-') {
        format!("--all --overflow -- {name}")
    } else {
        format!("{name} --all --overflow")
    };
    format!(
        "run weir letters replay {arguments} or weir letters discard {arguments} to make room, or raise {setting}"
    )
}

fn resolve_shard_alert(now: Millis, effects: &mut Vec<Effect>) {
    effects.push(Effect::PublishDecision(Box::new(Decision {
        command: DecisionKind::Resolve,
        source: DecisionSource::Default,
        changed: true,
        reason: "the alert for dead_letters.max_letters gives way to one for each service that has no room".into(),
        at: now,
        ..Decision::default()
    })));
    effects.push(Effect::store(StateKey::FullAlert, None::<&bool>));
}

#[cfg(test)]
mod tests {
    use super::cure;

    #[test]
    fn the_cure_gives_whole_commands_for_any_name() {
        for (service, arguments) in [
            ("hog", "hog --all --overflow"),
            ("a $hog", "'a $hog' --all --overflow"),
            ("-hog", "--all --overflow -- -hog"),
        ] {
            let text = cure(service, "memory.limit");
            for verb in ["replay", "discard"] {
                assert!(text.contains(&format!("weir letters {verb} {arguments} ")), "{text}");
            }
        }
    }
}
