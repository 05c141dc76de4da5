//! Lists the inputs' end offsets twice a second. From them each reader computes its *watermark*:
//! the broker time up to which it has read everything.
//!
//! To a consumer, a quiet topic looks the same as a lost broker. So each node writes a tick, which
//! is a small record on the `ticks` topic, notes its append time, and then lists the end offsets of
//! the inputs. A reader that has read up to those offsets has read everything from before the tick.
//! Ticks also keep the node's clock in step with the broker's, and tell whether Kafka is up.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::Result;
use rdkafka::Message;

use super::context::{Context, InputOffsets};
use crate::domain::config_log::IN_FORCE;
use crate::events::{Millis, Topic};
use crate::kafka::{Reader, append_time};

/// The topics that are listed. The last three are no inputs, but show which features are in use.
const LISTED: &[Topic] = &[
    Topic::Overrides,
    Topic::Config,
    Topic::Registrations,
    Topic::Heartbeats,
    Topic::Results,
    Topic::Alarms,
    Topic::UrgentAlarms,
    Topic::Metrics,
    Topic::DeadLetters,
    Topic::State,
    Topic::DeliveryState,
    Topic::Payloads,
];
const TICK_INTERVAL: Duration = Duration::from_millis(500);
/// The inputs' partitions are counted again once in this many ticks, in case some were added.
const RECOUNT_TICKS: u32 = 20;
/// How long a broker may take to name the leaders of a topic whose earlier leaders are known.
const REFRESH_TIMEOUT: Duration = Duration::from_millis(500);
/// How long ticks may fail, or a new node may miss a topic, before that is logged. One slow answer
/// is no outage, and a topic that was just created takes a moment to be known.
const GRACE: Duration = Duration::from_secs(5);

/// The leader of each partition of an input topic, if it has one.
struct Layout {
    leaders: Vec<Option<i32>>,
    /// Whether to ask again before the next listing.
    is_stale: bool,
}

pub fn run(context: &Arc<Context>) -> Result<()> {
    let kafka = &context.kafka;
    if let Err(error) = inherit_clock(context) {
        tracing::debug!("cannot read the last tick: {error:#}");
    }
    let (mut layouts, mut logged_missing) = (BTreeMap::<Topic, Layout>::new(), Vec::new());
    let (started, mut worked_at) = (Instant::now(), Instant::now());
    // This is the last listing while the topics are at rest.
    let mut at_rest: Option<Arc<InputOffsets>> = None;
    for tick in (0..RECOUNT_TICKS).cycle() {
        // The partitions of the heartbeats topic are counted at every tick, because an instance
        // that writes to an unnoticed one would look silent.
        for (topic, layout) in &mut layouts {
            layout.is_stale |= tick == 0 || *topic == Topic::Heartbeats;
        }
        let began = Instant::now();
        // Retention moves the starts of partitions at rest too, so each recount lists them anew.
        let known = at_rest.take().filter(|_| tick != 0);
        let listed = write_tick(context)
            .and_then(|at| list_inputs(context, at, &mut layouts, known.as_deref()));
        let producer_error = kafka.take_producer_error();
        match listed {
            Ok(listed) => {
                if started.elapsed() > GRACE {
                    log_missing(context, &listed.missing, &mut logged_missing);
                }
                let before = context.input_offsets.borrow().clone();
                at_rest = before.filter(|before| is_at_rest(before, &listed));
                context.publish_input_offsets(listed);
                kafka.status.worked();
                worked_at = Instant::now();
            }
            Err(error) => {
                layouts.clear();
                if let Some(cause) = producer_error {
                    kafka.status.failed(format_args!("cannot write: {cause}"));
                } else if worked_at.elapsed() > GRACE {
                    kafka.status.failed(format_args!("{error:#}"));
                }
            }
        }
        if !context.sleep_unless_stopped(TICK_INTERVAL.saturating_sub(began.elapsed())) {
            break;
        }
    }
    Ok(())
}

/// Returns whether no offset has moved between two listings, and no transaction is open.
fn is_at_rest(before: &InputOffsets, now: &InputOffsets) -> bool {
    before.partitions == now.partitions
        && now.partitions.iter().all(|(_, offsets)| offsets.is_some_and(|it| it.stable == it.end))
}

/// Logs each input topic once when it goes missing.
fn log_missing(context: &Context, missing: &[Topic], logged: &mut Vec<Topic>) {
    for topic in missing.iter().filter(|topic| !logged.contains(topic)) {
        tracing::error!(
            "topic {} does not exist, so rules and windows that depend on it wait; to fix it: create the topic, or restart a node, which creates it",
            context.topic(*topic)
        );
    }
    *logged = missing.to_vec();
}

/// Has the clock go on from the last tick of any node, if there is one. The tick's key is its
/// `lead`: how far that node's clock was ahead of the broker's.
fn inherit_clock(context: &Context) -> Result<()> {
    let topic = context.topic(Topic::Ticks);
    let Some(last) = context.kafka.admin.offset_range(&topic, 0)?.next_back() else {
        return Ok(());
    };
    let reader = Reader::new(&context.kafka.cluster, &topic, Reader::RANDOM_ACCESS)?;
    reader.add(&topic, 0, last)?;
    let started = Instant::now();
    while started.elapsed() < GRACE && !context.stop.is_cancelled() {
        let Some(tick) = reader.poll(TICK_INTERVAL)? else { continue };
        let lead = tick.key().and_then(|key| str::from_utf8(key).ok()?.parse().ok());
        context.clock.inherit(append_time(&tick).unwrap_or(0), lead.unwrap_or(0));
        break;
    }
    Ok(())
}

/// Writes a tick, corrects the clock by it, and returns the time at which it was appended.
fn write_tick(context: &Context) -> Result<Millis> {
    let sent_at = context.clock.now();
    // The value says whether this node's config file is the one that the cluster uses. Once no
    // node's ticks say so, a node that started with an older file may roll the cluster back to it.
    let value = if context.has_config_in_force.load(Ordering::Relaxed) { IN_FORCE } else { b"" };
    // The key says how far this node's clock is ahead of the broker's, while they differ.
    let lead = Some(context.clock.lead()).filter(|lead| *lead != 0).map(|lead| lead.to_string());
    let delivery =
        context.tokio.block_on(context.kafka.produce(Topic::Ticks, lead.as_deref(), value));
    let delivery = delivery.map_err(|error| context.kafka.admin.explain(error))?;
    let appended_at = delivery.timestamp.to_millis().unwrap_or(sent_at);
    Ok(context.clock.correct(sent_at, appended_at))
}

/// Lists the offsets of all inputs. A partition whose leader is missing or does not answer is listed
/// without any, and holds up no other. The offsets in `at_rest` still hold if no end has moved.
fn list_inputs(
    context: &Context,
    tick_at: Millis,
    layouts: &mut BTreeMap<Topic, Layout>,
    at_rest: Option<&InputOffsets>,
) -> Result<InputOffsets> {
    refresh_layouts(context, layouts)?;
    let names = Vec::from_iter(layouts.keys().map(|topic| context.topic(*topic)));
    let led = names.iter().zip(layouts.values()).flat_map(|(name, layout)| {
        let leaders = (0..).zip(&layout.leaders);
        leaders
            .filter_map(move |(partition, leader)| Some(((name.as_str(), partition), (*leader)?)))
    });
    let led = Vec::from_iter(led);
    // Records with the same millisecond as the tick may still be appended.
    let at = tick_at - 1;
    let count: usize = layouts.values().map(|layout| layout.leaders.len()).sum();
    if let Some(InputOffsets { partitions, missing, .. }) = at_rest
        && partitions.len() == count
    {
        let ends = context.kafka.admin.partition_ends(led.iter().copied());
        let are_unmoved = partitions.iter().all(|((topic, partition), offsets)| {
            let name = context.topic(*topic);
            ends.get(&(name.as_str(), *partition)).copied() == offsets.map(|it| it.end)
        });
        if are_unmoved {
            return Ok(InputOffsets {
                at,
                partitions: partitions.clone(),
                missing: missing.clone(),
            });
        }
    }
    let found = context.kafka.admin.partition_offsets(led);
    let mut partitions = Vec::new();
    for (name, (topic, layout)) in names.iter().zip(layouts.iter_mut()) {
        for partition in 0..layout.leaders.len() as i32 {
            let offsets = found.get(&(name.as_str(), partition)).copied();
            layout.is_stale |= offsets.is_none();
            partitions.push(((*topic, partition), offsets));
        }
    }
    let missing = LISTED.iter().copied().filter(|topic| !layouts.contains_key(topic)).collect();
    Ok(InputOffsets { at, partitions, missing })
}

/// Asks for the leaders of the inputs whose layout is unknown or stale, and removes the missing.
fn refresh_layouts(context: &Context, layouts: &mut BTreeMap<Topic, Layout>) -> Result<()> {
    // The broker that is asked may be one that hangs. The known leaders then serve for this tick.
    let mut has_failed = false;
    for &topic in LISTED {
        let timeout = match layouts.get(&topic) {
            Some(layout) if has_failed || !layout.is_stale => continue,
            known => known.map(|_| REFRESH_TIMEOUT),
        };
        match context.kafka.admin.leaders(&context.topic(topic), timeout) {
            Ok(Some(leaders)) => drop(layouts.insert(topic, Layout { leaders, is_stale: false })),
            Ok(None) => drop(layouts.remove(&topic)),
            Err(_) if timeout.is_some() => has_failed = true,
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kafka::admin::PartitionOffsets;

    #[test]
    fn topics_are_at_rest_only_while_all_offsets_are_known_and_still_and_no_transaction_is_open() {
        let listing = |ends: Option<(i64, i64)>| {
            let offsets = ends.map(|(stable, end)| PartitionOffsets { start: 0, stable, end });
            InputOffsets { at: 7, partitions: vec![((Topic::Alarms, 0), offsets)], missing: vec![] }
        };
        assert!(is_at_rest(&listing(Some((5, 5))), &listing(Some((5, 5)))));
        assert!(!is_at_rest(&listing(Some((4, 4))), &listing(Some((5, 5)))));
        assert!(!is_at_rest(&listing(Some((4, 5))), &listing(Some((4, 5)))));
        assert!(!is_at_rest(&listing(None), &listing(None)));
    }
}
