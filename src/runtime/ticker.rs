//! The proof behind progress.
//!
//! An empty poll looks like a lost broker. So each copy produces a tick, takes its append time, and
//! then lists the inputs' end offsets: whoever has read up to those has read all that came before.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::context::{Context, InputOffsets};
use super::ingest::{ControlIngest, Ingest, LetterIngest, MetricsIngest};
use crate::domain::config_log::IN_FORCE;
use crate::events::Topic;

const EVERY: Duration = Duration::from_millis(500);
/// How many ticks pass between looks for partitions that were added to an input.
const RECOUNT: u32 = 20;
/// Topics that were just created take a moment to be known, and one slow answer is no outage.
const PATIENCE: Duration = Duration::from_secs(5);

pub fn run(context: &Arc<Context>) -> Result<()> {
    let (mut counts, mut named) = (BTreeMap::new(), Vec::new());
    let (started, mut worked_at) = (Instant::now(), Instant::now());
    for count in (0..RECOUNT).cycle() {
        // Beats on a partition that nobody has noticed would pass for silence.
        counts.retain(|topic, _| count != 0 && *topic != Topic::Heartbeats);
        let outcome = tick(context, &mut counts);
        let producer_error = context.kafka.take_producer_error();
        match outcome {
            Ok(mark) => {
                if started.elapsed() > PATIENCE {
                    name_missing(context, &mark.missing, &mut named);
                }
                context.input_offsets.send_replace(Some(Arc::new(mark)));
                context.kafka.status.worked();
                worked_at = Instant::now();
            }
            Err(error) => {
                if let Some(cause) = producer_error {
                    context.kafka.status.failed(format_args!("cannot write: {cause}"));
                }
                counts.clear();
                if worked_at.elapsed() > PATIENCE {
                    context.kafka.status.failed(format_args!("{error:#}"));
                }
            }
        }
        if !context.sleep_unless_stopped(EVERY) {
            break;
        }
    }
    Ok(())
}

fn name_missing(context: &Context, missing: &[Topic], named: &mut Vec<Topic>) {
    for topic in missing.iter().filter(|topic| !named.contains(topic)) {
        tracing::error!(
            "topic {} does not exist, so rules and windows that depend on it hold; to mend it: create it, or restart a copy of Weir, which does",
            context.topic(*topic)
        );
    }
    *named = missing.to_vec();
}

fn tick(context: &Context, counts: &mut BTreeMap<Topic, i32>) -> Result<InputOffsets> {
    let before = context.clock.now();
    let value = if context.has_config_in_force.load(Ordering::Relaxed) { IN_FORCE } else { b"" };
    let tick = context.tokio.block_on(context.kafka.produce(Topic::Ticks, None, value));
    let at = tick
        .map_err(|error| context.kafka.admin.explain(error))?
        .timestamp
        .to_millis()
        .unwrap_or(before);
    context.clock.compare(before, at);
    let (mut partitions, mut missing) = (Vec::new(), Vec::new());
    for &topic in
        ControlIngest::INPUTS.iter().chain(MetricsIngest::INPUTS).chain(LetterIngest::INPUTS)
    {
        let count = match counts.get(&topic) {
            Some(count) => Some(*count),
            None => context.kafka.admin.partitions_if_any(&context.topic(topic))?,
        };
        match count {
            Some(count) => {
                counts.insert(topic, count);
                partitions.extend((0..count).map(|partition| (topic, partition)));
            }
            None => missing.push(topic),
        }
    }
    let named: Vec<_> =
        partitions.iter().map(|(topic, partition)| (context.topic(*topic), *partition)).collect();
    let extents = partitions.iter().zip(context.kafka.admin.offset_ranges(&named)?);
    // Records of the tick's own millisecond may still come.
    Ok(InputOffsets {
        at: at - 1,
        ranges: extents.map(|((topic, partition), extent)| (*topic, *partition, extent)).collect(),
        missing,
    })
}
