//! The record that carries business events, already aggregated, from the reader of the input topic
//! to the *shard*: the state machine that publishes the windows of their event type.

use serde::{Deserialize, Serialize, Serializer};

use super::aggregate::Aggregate;
use super::series::{Series, WindowId};
use crate::events::OffsetRange;

/// The aggregate of the events that one transaction read for one window.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Partial {
    pub window: WindowId,
    /// Whether the broker appended the events after the window's end plus `metrics.grace`.
    pub late: bool,
    pub aggregate: Aggregate,
    /// The input offsets of the events. They are reported if the shard rejects the partial.
    pub offsets: Vec<OffsetRange>,
}

/// Each struct is written as a list of its fields, because a backfill has a partial for every event
/// and the keys would be most of the work. The derived `Deserialize` reads lists as well as objects,
/// so the order of the fields in these structs is a stored format.
impl Serialize for Partial {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let Self { window: WindowId { series, start, end }, late, aggregate, offsets } = self;
        let Series { event_type, owner_type } = series;
        let offsets = Vec::from_iter(offsets.iter().map(|it| (it.partition, it.first, it.last)));
        (((event_type, owner_type), start, end), late, aggregate.as_lists(), offsets).serialize(to)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_str, json, to_value};

    use super::*;

    #[test]
    fn lists_and_objects_are_read_as_the_same_partial() {
        let sketch = "oAKIAAAAAAAAHECMAAAAAAAAHECEAAAAAAAAHEACEmevx2VK8D8AAAAAAAAAAAUB2AEC";
        let objective = json!({"thresholdMs": 9.0, "target": 0.5, "good": 1, "total": 2});
        let slow = json!({
            "id": "i", "duration": 7.0, "timestamp": 15, "ownerId": "o", "correlationId": "c",
            "userId": "u",
        });
        let objects = json!({
            "window": {"series": {"eventType": "A", "ownerType": "B"}, "start": 10, "end": 20},
            "late": true,
            "aggregate": {
                "count": 3, "duration": sketch, "steps": [["s", sketch]], "objective": objective,
                "slowest": [slow, {"duration": 6.0, "timestamp": 16}],
            },
            "offsets": [{"partition": 4, "first": 5, "last": 6}],
        });
        let slowest = json!([["i", 7.0, 15, "o", "c", "u"], [null, 6.0, 16, null, null, null]]);
        let aggregate = json!([3, sketch, [["s", sketch]], slowest, objective]);
        let lists = json!([[["A", "B"], 10, 20], true, aggregate, [[4, 5, 6]]]);

        let read = |stored: &Value| from_str::<Partial>(&stored.to_string()).unwrap();
        assert_eq!(to_value(read(&objects)).unwrap(), lists);
        assert_eq!(read(&lists), read(&objects));
    }
}
