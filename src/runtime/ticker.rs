//! Lists the inputs' end offsets twice a second, from which ingest computes its watermark.
//!
//! To a consumer, a quiet topic looks the same as a lost broker. So each node writes a tick, which
//! is a small record on the `ticks` topic, notes its append time, and then lists the end offsets of
//! the inputs. A task that has read up to those offsets has read everything from before the tick.
//! Ticks also keep the node's clock in step with the broker's, and tell whether Kafka is up.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::context::{Context, InputOffsets};
use super::ingest::{ControlIngest, Ingest, LetterIngest, MetricsIngest};
use crate::domain::config_log::IN_FORCE;
use crate::events::{Millis, Topic};

const TICK_INTERVAL: Duration = Duration::from_millis(500);
/// The inputs' partitions are counted again once in this many ticks, in case some were added.
const RECOUNT_TICKS: u32 = 20;
/// How long ticks may fail, or a new node may miss a topic, before that is logged. One slow answer
/// is no outage, and a topic that was just created takes a moment to be known.
const GRACE: Duration = Duration::from_secs(5);

pub fn run(context: &Arc<Context>) -> Result<()> {
    let kafka = &context.kafka;
    let (mut partition_counts, mut logged_missing) = (BTreeMap::new(), Vec::new());
    let (started, mut worked_at) = (Instant::now(), Instant::now());
    for tick in (0..RECOUNT_TICKS).cycle() {
        // The partitions of the heartbeats topic are counted at every tick, because an instance
        // that writes to an unnoticed one would look silent.
        partition_counts.retain(|topic, _| tick != 0 && *topic != Topic::Heartbeats);
        let listed =
            write_tick(context).and_then(|at| list_inputs(context, at, &mut partition_counts));
        let producer_error = kafka.take_producer_error();
        match listed {
            Ok(listed) => {
                if started.elapsed() > GRACE {
                    log_missing(context, &listed.missing, &mut logged_missing);
                }
                context.input_offsets.send_replace(Some(Arc::new(listed)));
                kafka.status.worked();
                worked_at = Instant::now();
            }
            Err(error) => {
                partition_counts.clear();
                if let Some(cause) = producer_error {
                    kafka.status.failed(format_args!("cannot write: {cause}"));
                } else if worked_at.elapsed() > GRACE {
                    kafka.status.failed(format_args!("{error:#}"));
                }
            }
        }
        if !context.sleep_unless_stopped(TICK_INTERVAL) {
            break;
        }
    }
    Ok(())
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

/// Writes a tick, corrects the clock by it, and returns its append time.
fn write_tick(context: &Context) -> Result<Millis> {
    let sent_at = context.clock.now();
    // A node with a superseded config file reads this value to learn whether it may roll back.
    let value = if context.has_config_in_force.load(Ordering::Relaxed) { IN_FORCE } else { b"" };
    let delivery = context.tokio.block_on(context.kafka.produce(Topic::Ticks, None, value));
    let delivery = delivery.map_err(|error| context.kafka.admin.explain(error))?;
    let appended_at = delivery.timestamp.to_millis().unwrap_or(sent_at);
    context.clock.correct(sent_at, appended_at);
    Ok(appended_at)
}

fn list_inputs(
    context: &Context,
    tick_at: Millis,
    partition_counts: &mut BTreeMap<Topic, i32>,
) -> Result<InputOffsets> {
    let admin = &context.kafka.admin;
    let (mut partitions, mut missing) = (Vec::new(), Vec::new());
    for topic in [ControlIngest::INPUTS, MetricsIngest::INPUTS, LetterIngest::INPUTS].concat() {
        let count = match partition_counts.get(&topic) {
            Some(count) => Some(*count),
            None => admin.partitions_if_any(&context.topic(topic))?,
        };
        match count {
            Some(count) => {
                partition_counts.insert(topic, count);
                partitions.extend((0..count).map(|partition| (topic, partition)));
            }
            None => missing.push(topic),
        }
    }
    let named: Vec<_> =
        partitions.iter().map(|(topic, partition)| (context.topic(*topic), *partition)).collect();
    let ranges = partitions.into_iter().zip(admin.offset_ranges(&named)?);
    let ranges = ranges.map(|((topic, partition), range)| (topic, partition, range)).collect();
    // Records with the same millisecond as the tick may still be appended.
    Ok(InputOffsets { at: tick_at - 1, ranges, missing })
}
