//! The last minutes of a series, for the exporter and for rules.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::aggregate::Unpacked;
use super::history::History;
use super::{Series, WindowId};
use crate::domain::fleet::WINDOWS;
use crate::events::{EventType, MetricWindow, Millis};

/// The closed windows of the last 1, 5 and 15 minutes, merged, under `1m`, `5m` and `15m`.
pub type Recent = BTreeMap<String, MetricWindow>;

/// What a shard tells the fleet about an event type that rules may read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MetricReading {
    pub event_type: EventType,
    pub recent: Recent,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SeriesView {
    pub series: Series,
    /// The start and end of each window that is kept, oldest first.
    pub windows: Vec<(Millis, Millis)>,
    /// This and all below is for the owner's exporter only.
    #[serde(skip)]
    pub events: u64,
    /// Empty for a series that is not exported.
    #[serde(skip)]
    pub recent: Recent,
}

/// Merges the windows of `parts` that end in the minutes up to `end`, and names the result `series`.
/// Also gives how many windows that took.
pub fn recent<'a>(history: &History, series: &Series, parts: impl Iterator<Item = &'a Series>, end: Millis, length: Millis) -> (Recent, usize) {
    let start_of = |minutes: u32| end - (Millis::from(minutes) * 60_000 + length - 1) / length * length;
    let mut rings = WINDOWS.map(|_| Unpacked::default());
    let mut merged = 0;
    for (id, kept) in parts.flat_map(|part| history.of(part)).filter(|(id, _)| id.end <= end) {
        let ring = WINDOWS.iter().position(|(_, minutes)| id.end > start_of(*minutes));
        if let (Some(ring), Some(aggregate)) = (ring, &kept.aggregate) {
            rings[ring].merge(&aggregate.unpack(), 0);
            merged += 1;
        }
    }
    let mut newer = Unpacked::default();
    let spans = WINDOWS.iter().zip(rings).filter_map(|((name, minutes), mut all)| {
        all.merge(&newer, 0);
        newer = all;
        // A span of which a part has been forgotten would count too few.
        let start = start_of(*minutes);
        let window = newer.window(&WindowId { series: series.clone(), start, end }, 0, false);
        (start >= history.forgotten.through).then(|| ((*name).to_owned(), window))
    });
    (spans.collect(), merged)
}
