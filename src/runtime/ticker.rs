//! The proof behind progress.
//!
//! An empty poll looks like a lost broker. So each copy produces a tick, takes its append time, and
//! then lists the inputs' end offsets: whoever has read up to those has read all that came before.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::Context;
use super::bulk::Bulk;
use super::ingest::Lane;
use super::intake::Intake;
use super::prompt::Prompt;
use crate::domain::superseded::IN_FORCE;
use crate::events::{Millis, Topic};

const EVERY: Duration = Duration::from_millis(500);
/// How many ticks pass between looks for partitions that were added to an input.
const RECOUNT: u32 = 20;
/// Topics that were just created take a moment to be known, and one slow answer is no outage.
const PATIENCE: Duration = Duration::from_secs(5);

/// What the inputs held at one moment of the broker's clock.
pub struct Mark {
    pub at: Millis,
    pub extents: Vec<(Topic, i32, Range<i64>)>,
    /// The inputs that do not exist.
    pub missing: Vec<Topic>,
}

pub fn run(context: &Arc<Context>) -> Result<()> {
    let (mut counts, mut named) = (BTreeMap::new(), Vec::new());
    let (started, mut worked_at) = (Instant::now(), Instant::now());
    for count in (0..RECOUNT).cycle() {
        // Beats on a partition that nobody has noticed would pass for silence.
        counts.retain(|topic, _| count != 0 && *topic != Topic::Heartbeats);
        match tick(context, &mut counts) {
            Ok(mark) => {
                if started.elapsed() > PATIENCE {
                    name_missing(context, &mark.missing, &mut named);
                }
                context.mark.send_replace(Some(Arc::new(mark)));
                context.kafka.worked();
                worked_at = Instant::now();
            }
            Err(error) => {
                context.mend_producer()?;
                counts.clear();
                if worked_at.elapsed() > PATIENCE {
                    context.kafka.failed(format_args!("{error:#}"));
                }
            }
        }
        if !context.rest(EVERY) {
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

fn tick(context: &Context, counts: &mut BTreeMap<Topic, i32>) -> Result<Mark> {
    let before = context.clock.now();
    let value = if context.has_config_in_force.load(Ordering::Relaxed) { IN_FORCE } else { b"" };
    let tick = context.tokio.block_on(context.produce(Topic::Ticks, None, value));
    let at = tick
        .map_err(|error| context.inspector.explain(error))?
        .timestamp
        .to_millis()
        .unwrap_or(before);
    context.clock.compare(before, at);
    let (mut partitions, mut missing) = (Vec::new(), Vec::new());
    for &topic in Prompt::INPUTS.iter().chain(Bulk::INPUTS).chain(Intake::INPUTS) {
        let count = match counts.get(&topic) {
            Some(count) => Some(*count),
            None => context.inspector.partitions_if_any(&context.topic(topic))?,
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
    let extents = partitions.iter().zip(context.inspector.extents(&named)?);
    // Records of the tick's own millisecond may still come.
    Ok(Mark {
        at: at - 1,
        extents: extents.map(|((topic, partition), extent)| (*topic, *partition, extent)).collect(),
        missing,
    })
}
