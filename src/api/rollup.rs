//! Condenses samples of lag into *rollups*, the records of the history topic.
//!
//! Samples are taken every 5 s, and kept for an hour in *chunks* of five minutes. A rollup has
//! their peaks for one minute, or for each ten minutes of one hour. Each of the two has its own
//! partition, so a week can be read without the minutes. The queues and groups are spread over
//! *buckets*, with one record each, so a reader decodes only the bucket that it needs.
//!
//! Readers combine rollups by their peaks. A repeated one does no harm, and neither does one from a
//! node that no longer takes the samples.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::history::{CHUNK, HOUR, LONG_STEP, MINUTE, Peaks, STEP, split_name};
use super::view::View;
use crate::events::{GroupName, Millis, fnv1a};

const BUCKETS: u32 = 16;
/// The most bytes of names and figures in a rollup, which keeps it within the topic's limit.
const MAX_BYTES: usize = 2 << 20;
/// A node that takes over repeats the last minutes, so a rollup can follow one that begins up to
/// this much later.
pub const MAX_DISORDER: Millis = 2 * CHUNK;

/// The time that a rollup covers. Its number is its partition of the history topic.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Period {
    Minute = 0,
    Hour = 1,
}

impl Period {
    pub fn length(self) -> Millis {
        if self == Self::Minute { MINUTE } else { HOUR }
    }

    fn step(self) -> Millis {
        if self == Self::Minute { MINUTE } else { LONG_STEP }
    }
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Rollup {
    pub from: Millis,
    pub step_ms: Millis,
    /// The [`Peaks`] of each step as text, by the name of a group, or by that of a service, a tab
    /// and that of a queue.
    pub series: BTreeMap<String, String>,
    /// The consumer groups of each service, which are otherwise lost when the service is removed.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub groups: BTreeMap<String, BTreeSet<GroupName>>,
}

/// Returns the bucket of a group, a service or a queue. A queue is in its service's bucket.
pub fn bucket(name: &str) -> u32 {
    fnv1a(name.split('\t').next().unwrap_or_default().as_bytes()) % BUCKETS
}

/// Returns the start and the bucket in a record's key, which is `START BUCKET`.
pub fn split_key(key: &[u8]) -> Option<(Millis, u32)> {
    let (from, bucket) = str::from_utf8(key).ok()?.split_once(' ')?;
    Some((from.parse().ok()?, bucket.parse().ok()?))
}

/// Returns the rollups of the period that begins at `from`, each with its record's key. `chunks`
/// are given by their names, and `services` are the present views of the services.
pub fn condense(
    period: Period,
    from: Millis,
    chunks: &[(String, Arc<str>)],
    services: &[View],
) -> Vec<(String, Rollup)> {
    let (step_ms, range) = (period.step(), from..from + period.length());
    let mut series = BTreeMap::<&str, Vec<Peaks>>::new();
    for (name, text) in chunks {
        let overlaps = |(start, _): &(Millis, _)| *start < range.end && from < start + CHUNK;
        let Some((start, name)) = split_name(name).filter(overlaps) else { continue };
        let samples = Peaks::steps(text, start, STEP)
            .filter(|(at, sample)| range.contains(at) && *sample != Peaks::default());
        for (at, sample) in samples {
            let (steps, index) =
                (series.entry(name).or_default(), ((at - from) / step_ms) as usize);
            steps.resize(steps.len().max(index + 1), Peaks::default());
            steps[index] = steps[index].merge(sample);
        }
    }
    let mut groups = BTreeMap::<(&str, &str), &GroupName>::new();
    for view in services {
        let View::Service(service) = view else { continue };
        let queues = service.queues.iter();
        groups.extend(queues.filter_map(|queue| {
            Some(((service.name.as_str(), queue.name.as_str()), queue.group.as_ref()?))
        }));
    }
    let mut buckets = BTreeMap::<u32, (Rollup, usize)>::new();
    for (name, steps) in series {
        let empty = || (Rollup { from, step_ms, ..Rollup::default() }, 0);
        let (rollup, bytes) = buckets.entry(bucket(name)).or_insert_with(empty);
        let text = String::from_iter(steps.iter().map(Peaks::to_string));
        let owned = name.split_once('\t').and_then(|queue| Some((queue.0, *groups.get(&queue)?)));
        *bytes += name.len() + text.len() + owned.map_or(0, |(_, group)| group.len());
        if *bytes > MAX_BYTES {
            continue;
        }
        rollup.series.insert(name.to_owned(), text);
        if let Some((service, group)) = owned {
            rollup.groups.entry(service.to_owned()).or_default().insert(group.clone());
        }
    }
    buckets.into_iter().map(|(bucket, (rollup, _))| (format!("{from} {bucket}"), rollup)).collect()
}

/// Returns whether the hour that ends at `end` can be condensed at the time `now`, by a node that
/// has taken the samples since `started_at`. Readers skip the minutes of an hour that has a rollup,
/// so the node must have all of its samples, and its first chunk must not be about to expire.
pub fn has_whole_hour(end: Millis, started_at: Millis, now: Millis) -> bool {
    end % HOUR == 0 && started_at <= end - HOUR && now - end < CHUNK / 2
}

/// Returns the parts of `range` that lie outside the hours that begin at `hours`.
pub fn outside_hours(range: Range<Millis>, hours: &BTreeSet<Millis>) -> Vec<Range<Millis>> {
    let (mut parts, mut next) = (Vec::new(), range.start);
    for start in hours.iter().copied().chain([range.end]) {
        parts.push(next..start.min(range.end));
        next = next.max(start + HOUR);
    }
    parts.retain(|part| !part.is_empty());
    parts
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::api::history::{History, Subject, extended};

    const START: Millis = 1_766_620_800_000;

    /// Returns an hour of the queue `orders/work`. Its lag is 5 and it has 3 consumers, apart from
    /// one sample in the minute 12. The minutes 20 to 29 have no samples.
    fn chunks() -> Vec<(String, Arc<str>)> {
        let mut chunks = BTreeMap::<String, String>::new();
        for at in (START..START + HOUR).step_by(STEP as usize) {
            let sample = match at - START {
                1_200_000..1_800_000 => continue,
                725_000 => [Some(900), Some(40), Some(0)],
                _ => [Some(5), None, Some(3)],
            };
            let chunk = chunks.entry(Subject::Queue("orders", "work").chunk(at)).or_default();
            *chunk = extended(chunk, at, sample).unwrap();
        }
        chunks.into_iter().map(|(name, text)| (name, text.into())).collect()
    }

    #[test]
    fn a_spike_a_dip_and_a_gap_outlast_condensing_by_either_period() {
        let read = |period: Period| {
            let day = [Some(START), Some(START + 24 * HOUR)];
            let mut history = History::over(day, START + 48 * HOUR);
            for from in (START..START + HOUR).step_by(period.length() as usize) {
                for (_, rollup) in condense(period, from, &chunks(), &[]) {
                    history.add(&rollup.series["orders\twork"], rollup.from, rollup.step_ms);
                }
            }
            String::from_iter((0..7).map(|index| history.peaks(index).to_string()))
        };
        // Each step is `LAG,AGE,CONSUMERS;`, with the fewest consumers as a fourth figure.
        let expected = "5,,3;900,40,3,0;;5,,3;5,,3;5,,3;;";
        assert_eq!([read(Period::Minute), read(Period::Hour)], [expected; 2]);
    }

    #[test]
    fn a_rollup_is_in_its_services_bucket_and_names_its_groups() {
        let queue = json!({"name": "work", "group": "g", "topics": [], "status": "ok",
            "paused": false, "source": "default"});
        let view = json!({"name": "orders", "status": "up", "alive": true, "ready": true,
            "paused": false, "generation": 0, "instances": [], "dependencies": {},
            "queues": [queue], "overrides": [], "rules": [], "windows": {}});
        let services = [View::Service(serde_json::from_value(view).unwrap())];
        let [(key, rollup)] = &condense(Period::Minute, START, &chunks(), &services)[..] else {
            panic!("one bucket has a series")
        };
        assert_eq!(split_key(key.as_bytes()), Some((START, bucket("orders"))));
        assert_eq!(
            json!(rollup),
            json!({"from": START, "stepMs": MINUTE, "series": {"orders\twork": "5,,3;"},
                "groups": {"orders": ["g"]}})
        );
        assert_eq!(condense(Period::Minute, START + 25 * MINUTE, &chunks(), &services), []);
    }

    #[test]
    fn a_flood_of_long_names_stays_within_the_size_of_a_record() {
        let chunk =
            |number| (Subject::Queue("s", &format!("{number:0250}")).chunk(START), "1;".into());
        let rollups = condense(Period::Hour, START, &Vec::from_iter((0..20_000).map(chunk)), &[]);
        assert_eq!(rollups[0].1.series.len(), MAX_BYTES / 254);
    }

    #[test]
    fn only_an_hour_whose_samples_are_all_at_hand_is_condensed() {
        let end = START + HOUR;
        assert!(has_whole_hour(end, START, end + STEP));
        assert!(!has_whole_hour(end, START + 1, end + STEP));
        assert!(!has_whole_hour(end, START, end + CHUNK));
        assert!(!has_whole_hour(end + MINUTE, START, end + MINUTE));
    }

    #[test]
    fn minutes_are_needed_wherever_an_hour_is_missing() {
        let hours = BTreeSet::from([0, HOUR, 3 * HOUR, 9 * HOUR]);
        assert_eq!(
            outside_hours(MINUTE..5 * HOUR, &hours),
            [2 * HOUR..3 * HOUR, 4 * HOUR..5 * HOUR]
        );
        assert!(outside_hours(MINUTE..2 * HOUR, &hours).is_empty());
    }
}
