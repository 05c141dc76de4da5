//! The maximum sizes and counts in an event. Weir rejects an event that exceeds one, and names the
//! limit.

use super::invalid::Invalid;

/// Bytes in one record on an input topic, or in one request body.
pub const RECORD_BYTES: usize = 1024 * 1024;
/// Bytes in one event.
pub const EVENT_BYTES: usize = 128 * 1024;
/// Bytes in the JSON of one dead letter. A client refuses to hand over a larger one.
pub const LETTER_BYTES: usize = 4 * 1024 * 1024;
/// Bytes in one record on the dead-letters topic, which may hold several letters.
pub(crate) const LETTER_RECORD_BYTES: usize = 16 * 1024 * 1024;
/// The longest TTL of an alarm, in milliseconds: a day.
pub const ALARM_TTL_MS: u64 = 86_400_000;
/// Dead letters that one replay or discard may list by id.
pub const LETTERS_PER_OVERRIDE: usize = 1_000;
/// Events in one record that holds a JSON array.
pub const EVENTS_PER_RECORD: usize = 10_000;
/// Bytes in a name or an id.
pub const NAME_BYTES: usize = 255;
/// Bytes in a consumer group's id, which is all that Kafka's protocol can carry.
pub const GROUP_BYTES: usize = 32_767;
/// Bytes in a description, a reason or a URL.
pub const TEXT_BYTES: usize = 2_000;
/// Queues of one service.
pub const QUEUES: usize = 100;
/// Topics of one queue.
pub const TOPICS: usize = 100;
/// Dependencies of one instance.
pub const DEPENDENCIES: usize = 100;
/// Gauges, the numbers for rules to read, that one instance reports.
pub const GAUGES: usize = 100;
/// Capabilities, the optional client features, that one instance announces.
pub const CAPABILITIES: usize = 100;
/// Labels of one service. A key or a value has at most [`NAME_BYTES`].
pub const LABELS: usize = 32;
/// Consumers of one queue.
pub const CONSUMERS: u32 = 1_000;
/// The lowest and the highest rate of a throttle, in records a second.
pub const RATE: std::ops::RangeInclusive<f64> = 0.001..=1e9;
/// Timed steps in one business metric, which reports how long an event such as an order took.
pub const STEPS: usize = 50;
/// Milliseconds in the duration of a business metric or of a step: about three years.
pub const DURATION_MS: f64 = 1e11;
/// How far a business metric's timestamp may lie after the broker's append time.
pub const FUTURE_MS: i64 = 60_000;
/// The shortest and the longest heartbeat interval, in milliseconds.
pub const HEARTBEAT_INTERVAL_MS: std::ops::RangeInclusive<u32> = 100..=3_600_000;
/// Bytes of a bad record that are repeated on the rejected topic.
pub(crate) const REJECTED_VALUE_BYTES: usize = 4_096;

/// Rejects a count above `limit`. `what` is the plural noun for the message, such as `gauges`.
#[inline]
pub(crate) fn at_most(what: &str, count: usize, limit: usize) -> Result<(), Invalid> {
    if count > limit { Err(too_many(what, count, limit)) } else { Ok(()) }
}

#[cold]
fn too_many(what: &str, count: usize, limit: usize) -> Invalid {
    Invalid::new(format!("{count} {what}: the limit is {limit}"))
}

/// Rejects the first of the named fields that is longer than [`TEXT_BYTES`].
pub(super) fn texts(fields: &[(&str, &Option<String>)]) -> Result<(), Invalid> {
    fields.iter().try_for_each(|(field, text)| {
        at_most("bytes", text.as_ref().map_or(0, String::len), TEXT_BYTES).map_err(|e| e.at(field))
    })
}

/// Rejects a count above [`CONSUMERS`].
pub(crate) fn consumers(count: Option<u32>) -> Result<(), Invalid> {
    at_most("consumers", count.unwrap_or(0) as usize, CONSUMERS as usize)
}

/// Returns the rate within [`RATE`] that is nearest to `rate`. For NaN it is the lowest.
#[cfg(feature = "server")]
pub(crate) fn nearest_rate(rate: f64) -> f64 {
    rate.max(*RATE.start()).min(*RATE.end())
}

/// Rejects a throttle's rate outside [`RATE`].
pub(crate) fn rate(rate: f64) -> Result<(), Invalid> {
    let (lowest, highest) = RATE.into_inner();
    match rate {
        0.0 => Err(Invalid::new("rate: it must be above 0; to stop a queue, pause it")),
        _ if RATE.contains(&rate) => Ok(()),
        _ => Err(Invalid::new(format!(
            "rate: it must be from {lowest} to {highest} records a second"
        ))),
    }
}

pub(super) fn heartbeat_interval(ms: Option<u32>) -> Result<(), Invalid> {
    match ms {
        Some(ms) if !HEARTBEAT_INTERVAL_MS.contains(&ms) => Err(Invalid::new(format!(
            "heartbeatIntervalMs: {ms} is not within {HEARTBEAT_INTERVAL_MS:?} milliseconds"
        ))),
        _ => Ok(()),
    }
}

/// Rejects more than [`QUEUES`] names, or a name that is listed twice.
pub(super) fn queues<'a, Name: Ord + std::fmt::Debug + 'a>(
    names: impl ExactSizeIterator<Item = &'a Name>,
) -> Result<(), Invalid> {
    at_most("queues", names.len(), QUEUES)?;
    let mut seen = std::collections::BTreeSet::new();
    for name in names {
        if !seen.insert(name) {
            return Err(Invalid::new(format!("queues: {name:?} is listed twice")));
        }
    }
    Ok(())
}
