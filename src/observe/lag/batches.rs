//! Cuts a sweep into samples that each fit one journal record.

use crate::domain::lag::LagSample;

/// The JSON of a sample's groups. With its frame a sample stays under 500 KB.
const SAMPLE_BYTES: usize = 480_000;

fn bytes(value: &impl serde::Serialize) -> usize {
    serde_json::to_vec(value).map_or(0, |json| json.len() + 1)
}

/// Reports nothing for an empty sweep. Departed groups go first, to make room for new ones.
pub fn split(sweep: LagSample, report: &dyn Fn(LagSample)) {
    let empty = || LagSample { at: sweep.at, ..LagSample::default() };
    let (mut sample, mut used) = (empty(), 0);
    for gone in sweep.gone {
        let size = bytes(&gone);
        if used + size > SAMPLE_BYTES {
            report(std::mem::replace(&mut sample, empty()));
            used = 0;
        }
        used += size;
        sample.gone.push(gone);
    }
    for mut group in sweep.groups {
        let mut size = bytes(&group);
        while size > SAMPLE_BYTES
            && let Some(topic) = group.topics.last_mut()
        {
            group.truncated = true;
            size -= match topic.partitions.pop() {
                Some(partition) => bytes(&partition),
                None => bytes(&group.topics.pop()),
            };
        }
        if used + size > SAMPLE_BYTES {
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
