//! The simulation's model of two jobs of a task that reads business metrics. It skips old events at
//! first, and goes back for them in a *backfill*. It also reports *watermarks*, the times up to
//! which it has read each partition.

use super::SHARDS;
use super::env::Env;
use crate::domain::input_watermark::PartitionWatermark;
use crate::domain::journal::{Entry, Event};
use crate::domain::machine::Position;
use crate::domain::windows::{Backfill, Fold, SkippedRange, StuckPartitions};
use crate::events::{Metric, Millis, Topic};

/// Adds to the aggregates in `fold` the old events among the next few offsets of one skipped range,
/// and advances `backfill`.
pub fn read_backfill(backfill: &mut Backfill, fold: &mut Fold, env: &mut Env) {
    let most = env.rng.within(0..=5);
    let Some(range) = backfill.ranges_mut().first_mut() else { return };
    let log = &env.kafka.inputs[&(Topic::Metrics, range.partition)];
    for offset in range.next..(range.next + most).min(range.last + 1) {
        let (sent_at, text) = &log[offset as usize];
        // The append time comes from the clock of the partition's leader, which may be off.
        let at = sent_at + env.clocks.skew(Position(Topic::Metrics, range.partition, offset));
        if range.cutoff(at).is_old_json(text, &Metric::parse(text)) && range.take_event(at) {
            let event = Metric::parse(text).expect("the model's old events are valid");
            // Adding fails for too many distinct steps, the timed parts of an event.
            fold.add(&event, at, range.partition, offset).expect("they have no steps");
        }
        range.next = offset + 1;
    }
    for ended in backfill.remove(SkippedRange::is_ended) {
        assert_eq!(ended.events, 0, "old events were never read again");
        // The count lets a test require that some seed has finished a backfill.
        env.count("backfill");
    }
}

/// Sends the watermarks of one task to each state machine that aggregates metrics.
pub fn report_to_windows(
    task: i32,
    partitions: &[PartitionWatermark],
    stuck: &mut StuckPartitions,
    tick: Millis,
    env: &mut Env,
) {
    let event = Event::MetricsWatermarks(stuck.summarize(task, partitions, tick));
    // Shard 0 holds the fleet, and no metrics.
    for shard in 1..SHARDS {
        env.send_to_shard((Topic::Journal, shard), Entry::observed(tick, event.clone()));
    }
}
