//! Spares an *ingest* task, which copies an input topic to Weir's state machines, its two Kafka
//! clients while nobody uses that input.
//!
//! A task *stands by* while its input has never been written and nothing suggests that it is about
//! to be. It knows that from the *ticks*, at which the node lists the inputs' offsets twice a
//! second. It still sends *watermarks*, the times up to which it has read everything. A task that
//! has left standby never returns to it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::kind::Ingest;
use super::watermarks::Watermarks;
use crate::domain::input_watermark::{InputWatermark, PartitionWatermark};
use crate::domain::settings::Settings;
use crate::events::{Millis, Topic};
use crate::runtime::context::InputOffsets;
use crate::runtime::task::{Role, Task};

/// A tick or a revocation ends the wait sooner.
const MAX_WAIT: Duration = Duration::from_secs(5);
/// How long a partition may go without offsets, as while its leader changes. The task then starts,
/// so that it reports the partition and reads the others.
const MAX_UNLISTED: Millis = 5_000;

/// Returns once the task has work or is revoked. If it stood by, the result is the last listing in
/// which its input was empty. `new` makes the ingest that sends the watermarks.
pub fn stand_by<I: Ingest>(
    task: &Task,
    new: impl Fn() -> Result<I>,
) -> Result<Option<Arc<InputOffsets>>> {
    if !task.role.may_stand_by() {
        return Ok(None);
    }
    let latest = || task.context.input_offsets.borrow().clone();
    task.wait_until(|| latest().is_some());
    // In doubt the task starts, because a previous owner may have left a transaction open.
    let Some(mut empty) = latest().filter(|it| are_unwritten(it, I::INPUTS)) else {
        return Ok(None);
    };
    if is_expected(task.role, &*task.settings()?, &empty) {
        return Ok(None);
    }
    let (mut ingest, mut sent_for) = (new()?, None);
    while task.is_assigned()
        && let Some(listed) = latest()
    {
        if are_unwritten(&listed, I::INPUTS) {
            empty = listed.clone();
        }
        if have_had_records(&listed, I::INPUTS)
            || listed.at - empty.at > MAX_UNLISTED
            || is_expected(task.role, &*task.settings()?, &listed)
        {
            break;
        }
        if sent_for.replace(empty.at) != Some(empty.at) {
            let is_owned = |partition| ingest.owns_partition(partition);
            let watermarks = watermarks(&empty, I::INPUTS, is_owned);
            ingest.send_watermarks(&watermarks)?;
        }
        task.signal.wait(MAX_WAIT);
    }
    Ok(Some(empty))
}

/// Returns whether a first record is likely enough that the task should be ready for it.
fn is_expected(role: Role, settings: &Settings, listed: &InputOffsets) -> bool {
    let letters = &settings.letters;
    match role {
        Role::AlarmIngest | Role::UrgentAlarmIngest => !settings.alarms.receiver.is_empty(),
        Role::MetricsIngest => settings.metrics != Settings::default().metrics,
        Role::LetterIngest => {
            !letters.target.is_empty()
                || have_had_records(listed, &[Topic::Registrations, Topic::Heartbeats])
        }
        // A result answers the retry of a dead letter.
        Role::ResultIngest => {
            !letters.source.is_empty() || have_had_records(listed, &[Topic::DeadLetters])
        }
        _ => true,
    }
}

/// Returns the end offset of each partition of these topics, or `None` where it is not known.
fn ends(listed: &InputOffsets, topics: &[Topic]) -> impl Iterator<Item = Option<i64>> {
    let partitions = listed.partitions.iter().filter(|((topic, _), _)| topics.contains(topic));
    partitions.map(|(_, offsets)| offsets.map(|offsets| offsets.end))
}

fn have_had_records(listed: &InputOffsets, topics: &[Topic]) -> bool {
    ends(listed, topics).any(|end| end > Some(0))
}

/// Returns whether these topics exist, and each partition is known to have never had a record.
fn are_unwritten(listed: &InputOffsets, topics: &[Topic]) -> bool {
    !topics.iter().any(|topic| listed.missing.contains(topic))
        && ends(listed, topics).all(|end| end == Some(0))
}

/// Returns the watermarks of inputs that are empty in `listed`.
fn watermarks(
    listed: &InputOffsets,
    inputs: &[Topic],
    is_owned: impl Fn(i32) -> bool,
) -> Watermarks {
    let time = Some(listed.at);
    let of_input = |&input: &Topic| {
        let keys = listed.partitions.iter().map(|(key, _)| *key);
        let owned = keys.filter(|&(topic, partition)| topic == input && is_owned(partition));
        let all =
            owned.map(|(_, partition)| PartitionWatermark { partition, time, is_stuck: false });
        InputWatermark { input, partitions: all.collect() }
    };
    Watermarks { tick: listed.at, inputs: inputs.iter().map(of_input).collect(), slowest: time }
}

#[cfg(test)]
mod tests {
    use strum::VariantArray;

    use super::*;
    use crate::kafka::admin::PartitionOffsets;

    /// Lists one topic whose partitions have these ends, and no records left.
    fn listing(topic: Topic, ends: &[Option<i64>]) -> InputOffsets {
        let offsets = |end| PartitionOffsets { start: end, stable: end, end };
        let partitions = (0..).zip(ends).map(|(number, end)| ((topic, number), end.map(offsets)));
        InputOffsets { at: 7, partitions: partitions.collect(), missing: vec![Topic::Results] }
    }

    #[test]
    fn only_a_topic_that_is_known_to_have_had_no_record_is_unwritten() {
        let is_unwritten =
            |ends: &[Option<i64>]| are_unwritten(&listing(Topic::Alarms, ends), &[Topic::Alarms]);
        assert!(is_unwritten(&[Some(0), Some(0)]));
        assert!(!is_unwritten(&[Some(0), Some(1)]));
        assert!(!is_unwritten(&[Some(0), None]));
        assert!(!are_unwritten(&listing(Topic::Alarms, &[Some(0)]), &[Topic::Results]));
    }

    #[test]
    fn a_partition_without_offsets_shows_no_records_and_hides_none_of_another() {
        let has_had = |ends: &[Option<i64>]| {
            have_had_records(&listing(Topic::Alarms, ends), &[Topic::Alarms])
        };
        assert!(!has_had(&[Some(0), None]));
        assert!(has_had(&[None, Some(1)]));
    }

    #[test]
    fn a_heartbeat_announces_letters_and_a_letter_announces_results() {
        let ready = |written| {
            let (settings, listed) = (Settings::default(), listing(written, &[Some(1)]));
            let roles = Role::VARIANTS.iter().filter(|role| role.may_stand_by());
            let ready = roles.filter(|role| is_expected(**role, &settings, &listed));
            Vec::from_iter(ready.map(|role| role.name()))
        };
        assert!(ready(Topic::Overrides).is_empty());
        assert_eq!(ready(Topic::Heartbeats), ["letters"]);
        assert_eq!(ready(Topic::DeadLetters), ["results"]);
    }

    #[test]
    fn an_empty_input_has_been_read_up_to_the_tick_in_the_tasks_own_partitions() {
        let listed = listing(Topic::Metrics, &[Some(0); 4]);
        let sent = watermarks(&listed, &[Topic::Metrics], |partition| partition % 2 == 1);
        let times = sent.inputs[0].partitions.iter().map(|it| (it.partition, it.time));
        assert_eq!(Vec::from_iter(times), [(1, Some(7)), (3, Some(7))]);
        assert_eq!(sent.slowest(), Some(7));
    }
}
