//! The proof behind progress.
//!
//! An empty poll looks like a lost broker. So each copy produces a tick, takes its append time, and
//! then lists the inputs' end offsets: whoever has read up to those has read all that came before.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::Context;
use super::bulk::Bulk;
use super::ingest::Lane;
use super::prompt::Prompt;
use crate::events::{Millis, Topic};

const EVERY: Duration = Duration::from_millis(500);
/// How many ticks pass between looks for partitions that were added to an input.
const RECOUNT: u32 = 20;

/// What the inputs held at one moment of the broker's clock.
pub struct Mark {
    pub at: Millis,
    pub extents: Vec<(Topic, i32, Range<i64>)>,
}

pub fn run(context: &Arc<Context>) -> Result<()> {
    let mut partitions = Vec::new();
    for count in (0..RECOUNT).cycle() {
        if count == 0 {
            partitions.clear();
        }
        match tick(context, &mut partitions) {
            Ok(mark) => {
                context.mark.send_replace(Some(Arc::new(mark)));
                context.kafka.worked();
            }
            Err(error) => {
                context.check_producer()?;
                partitions.clear();
                // Topics that were just created take a moment to get their leaders.
                if context.clock.now() - context.started_at > 5_000
                    || context.mark.borrow().is_some()
                {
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

fn tick(context: &Context, partitions: &mut Vec<(Topic, i32)>) -> Result<Mark> {
    let before = context.clock.now();
    let tick = context.tokio.block_on(context.produce(Topic::Ticks, None, b""));
    let at = tick
        .map_err(|error| context.inspector.explain(error))?
        .timestamp
        .to_millis()
        .unwrap_or(before);
    context.clock.compare(before, at);
    if partitions.is_empty() {
        for &topic in Prompt::INPUTS.iter().chain(Bulk::INPUTS).chain(super::intake::Intake::INPUTS)
        {
            partitions.extend(
                (0..context.inspector.partitions(&context.topic(topic))?)
                    .map(|partition| (topic, partition)),
            );
        }
    }
    let named: Vec<_> =
        partitions.iter().map(|(topic, partition)| (context.topic(*topic), *partition)).collect();
    let extents = partitions.iter().zip(context.inspector.extents(&named)?);
    // Records of the tick's own millisecond may still come.
    Ok(Mark {
        at: at - 1,
        extents: extents.map(|((topic, partition), extent)| (*topic, *partition, extent)).collect(),
    })
}
