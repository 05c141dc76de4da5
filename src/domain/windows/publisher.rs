//! Publishes the windows of business metrics: when they are due, or early to make room.
//!
//! A window's on-time events are published as its *part 0*, and late events as further parts. So an
//! event that comes after its window was published early is still counted.
//!
//! A window is *due* once every input partition that is not stuck has been read past the window's
//! end plus a *grace period*. An event that reached the broker after that period is *late*. Each
//! window belongs to a *series*: an event type, or its events about one type of entity.
//!
//! A `Step` lends out the shard's state while it handles one input or runs its timers. Its
//! `horizon` says what the watermarks mean for the windows: those that end by `due_until` are due.

use super::aggregate::Aggregate;
use super::closed::Part;
use super::effect::Effect;
use super::limit_log::Cause;
use super::open::OpenKey;
use super::series::WindowId;
use super::step::Step;
use crate::events::Millis;

/// The most due windows that one transaction publishes. Very many close at once after a long
/// catch-up, and a transaction keeps several copies of each in memory until it commits.
const MAX_BATCH: usize = 200;

#[derive(Default)]
pub struct Publisher {
    is_behind: bool,
}

impl Publisher {
    /// Returns whether the last batch was full, so that more windows may be due.
    pub fn is_behind(&self) -> bool {
        self.is_behind
    }

    pub fn publish_due(&mut self, step: &mut Step) {
        // A window of late events stays open for the grace period, to collect more of them.
        let late_opened_by = step.now - step.settings.grace.millis();
        let published = (0..MAX_BATCH).take_while(|_| publish_next(late_opened_by, step)).count();
        self.is_behind = published == MAX_BATCH;
    }
}

/// Publishes windows until there is room for more events of the window `id`, and returns the open
/// window for those.
pub fn make_room_for(id: &WindowId, late: bool, step: &mut Step) -> OpenKey {
    let capacity = step.budget.for_open_windows();
    loop {
        let key = step.store.key_for(id, late);
        let Some(victim) = step.store.open().victim_for(&key, capacity) else { return key };
        // Windows that are due, or late ones that only wait for more late events, lose nothing by
        // going first.
        if !publish_next(Millis::MAX, step) {
            step.limits.note(Cause::PublishedEarly, &victim.id.series, step.now);
            publish_open(&victim, step);
        }
    }
}

/// Publishes late events whose window is too old to be kept. Such a window takes no memory and is
/// not stored, so a backfill displaces nothing.
pub fn publish_expired(id: &WindowId, aggregate: &Aggregate, step: &mut Step) {
    // The limiter caps the number of series that the shard tracks.
    let (limiter, now) = (&mut step.store.limiter, step.now);
    if limiter.has_room_for(&id.series, step.settings.max_event_types) {
        limiter.update(&id.series, |usage| usage.count_events(aggregate.count, now));
        step.effects.push(Effect::EventsAdded { series: id.series.clone() });
    }
    publish(id, true, aggregate, step);
}

/// Publishes events of a series that has no room in the shard. They go out at once as a late part,
/// since the shard could not remember that it has published part 0.
pub fn publish_left_out(id: &WindowId, aggregate: &Aggregate, step: &mut Step) {
    let has_owner_type = id.series.owner_type.is_some();
    let cause = if has_owner_type { Cause::LeftOutOwnerType } else { Cause::LeftOutEventType };
    step.limits.note(cause, &id.series, step.now);
    // A window that was published early outlasts its series, and numbers its own parts.
    if step.store.closed.get(id).is_some() {
        return publish(id, true, aggregate, step);
    }
    let number = step.store.closed.number_unkept_part(id);
    let window = Box::new(aggregate.to_published(id, number));
    step.effects.push(Effect::PublishWindow { window });
}

/// Publishes the next window that is due. Returns whether there was one.
fn publish_next(late_opened_by: Millis, step: &mut Step) -> bool {
    let due = step.store.next_due(step.horizon.due_until, late_opened_by);
    due.map(|key| publish_open(&key, step)).is_some()
}

fn publish_open(key: &OpenKey, step: &mut Step) {
    let Some(aggregate) = step.store.take_open(key) else { return };
    publish(&key.id, key.late, &aggregate, step);
    // Readings are the cached figures of the last minutes, which rules read.
    step.readings.invalidate(&key.id);
}

fn publish(id: &WindowId, late: bool, aggregate: &Aggregate, step: &mut Step) {
    // `complete_until` is the latest window end for which every on-time event has been applied.
    let part = Part { aggregate, late, is_early: Some(id.end) > step.horizon.complete_until };
    let number = step.store.closed.add_part(id, &part, step.settings, step.now);
    let mut window = Box::new(aggregate.to_published(id, number));
    window.incomplete = part.is_early && !late;
    step.effects.push(Effect::PublishWindow { window });
}
