//! Splits a sweep, which is one reading of all watched consumer groups, into samples that each fit
//! in one Kafka record, and spreads those of a large sweep over a moment.

use std::time::Duration;

use crate::domain::lag::LagSample;

/// The limit on the JSON of a sample's groups. The whole record then stays under 500 KB.
const MAX_SAMPLE_BYTES: usize = 480_000;
/// A sweep with more partitions than this is reported in several parts.
const PART_PARTITIONS: usize = 3_000;
const MAX_PARTS: usize = 4;
/// The time in which the measurements from one part are usually published and freed.
const PART_PAUSE: Duration = Duration::from_millis(50);

/// Reports the sweep in a few parts with pauses between them. Publishing a partition's lag takes
/// about a kilobyte, which the parts then need one after another.
pub fn spread(mut sweep: LagSample, report: &dyn Fn(LagSample)) {
    let topics = sweep.groups.iter().flat_map(|group| &group.topics);
    let partitions: usize = topics.map(|topic| topic.partitions.len()).sum();
    let parts = partitions.div_ceil(PART_PARTITIONS).clamp(1, MAX_PARTS);
    let part_groups = sweep.groups.len().div_ceil(parts);
    while sweep.groups.len() > part_groups {
        let groups = sweep.groups.split_off(part_groups);
        let rest = LagSample { at: sweep.at, groups, gone: Vec::new() };
        split(std::mem::replace(&mut sweep, rest), report);
        std::thread::sleep(PART_PAUSE);
    }
    split(sweep, report);
}

/// Returns the size of `value` as JSON, with the comma that follows it in a list.
fn json_bytes(value: &impl serde::Serialize) -> usize {
    serde_json::to_vec(value).map_or(0, |json| json.len() + 1)
}

/// Reports the sweep in batches, or not at all if it is empty. Groups that are no longer watched
/// come first, so that they make room for new ones under the limit `lag.max_groups`.
pub fn split(sweep: LagSample, report: &dyn Fn(LagSample)) {
    let empty = || LagSample { at: sweep.at, ..LagSample::default() };
    let (mut sample, mut used) = (empty(), 0);
    for gone in sweep.gone {
        let size = json_bytes(&gone);
        if used + size > MAX_SAMPLE_BYTES {
            report(std::mem::replace(&mut sample, empty()));
            used = 0;
        }
        used += size;
        sample.gone.push(gone);
    }
    for mut group in sweep.groups {
        let mut size = json_bytes(&group);
        // A group is never split, so one that is too large loses its last partitions.
        while size > MAX_SAMPLE_BYTES
            && let Some(topic) = group.topics.last_mut()
        {
            group.truncated = true;
            size -= match topic.partitions.pop() {
                Some(partition) => json_bytes(&partition),
                None => json_bytes(&group.topics.pop()),
            };
        }
        if used + size > MAX_SAMPLE_BYTES {
            report(std::mem::replace(&mut sample, empty()));
            used = 0;
        }
        used += size;
        sample.groups.push(group);
    }
    if used > 0 {
        report(sample);
    }
}
