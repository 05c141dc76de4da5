//! The last minutes of a series, for the exporter and for rules.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::aggregate::Unpacked;
use super::history::{ClosedWindow, History};
use super::{Series, WindowId};
use crate::domain::metrics::{ROLLING_WINDOWS, RecentWindows};
use crate::events::{EventType, MetricWindow, Millis};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SeriesView {
    pub series: Series,
    /// The start and end of each window that is kept, oldest first.
    pub windows: Vec<(Millis, Millis)>,
}

/// What the exporter shows of a series.
#[derive(Clone, Debug, PartialEq)]
pub struct SeriesStats {
    pub series: Series,
    /// Since the shard's owner took over.
    pub events: u64,
    pub recent: std::sync::Arc<RecentWindows>,
}

/// The API's answer for a range of time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct MetricRange {
    pub from: Millis,
    pub to: Millis,
    /// False if windows at its start are no longer kept.
    pub complete: bool,
    /// For each series, the windows that overlap the range, as one.
    pub metrics: Vec<MetricWindow>,
    /// Those windows one by one, where one event type was asked for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub windows: Vec<MetricWindow>,
    /// The event types among these that have a series for each owner type. In a list, such a type's
    /// series with no `ownerType` holds only the events that name none.
    #[serde(default)]
    pub grouped: BTreeSet<EventType>,
}

/// One window that spans them all, or `None` if there are none. They come oldest first.
pub fn merge_windows(
    series: &Series,
    windows: &[(WindowId, ClosedWindow)],
    slowest: usize,
    with_sketches: bool,
) -> Option<MetricWindow> {
    let (start, end) = (windows.first()?.0.start, windows.iter().map(|(id, _)| id.end).max()?);
    let parts: Vec<_> = windows.iter().filter_map(|(_, kept)| kept.aggregate.as_ref()).collect();
    let all = Unpacked::merge_all(&parts, slowest);
    Some(all.window(&WindowId { series: series.clone(), start, end }, 0, with_sketches))
}

/// Merges the windows of `parts` that end in the minutes up to `end`, and names the result `series`.
/// Also gives how many windows that took.
pub fn recent<'a>(
    history: &History,
    series: &Series,
    parts: impl IntoIterator<Item = &'a Series>,
    end: Millis,
    length: Millis,
) -> (RecentWindows, usize) {
    let start_of =
        |minutes: u32| end - (Millis::from(minutes) * 60_000 + length - 1) / length * length;
    let mut rings = ROLLING_WINDOWS.map(|_| Unpacked::default());
    let mut merged = 0;
    for (id, kept) in
        parts.into_iter().flat_map(|part| history.of(part)).filter(|(id, _)| id.end <= end)
    {
        let ring = ROLLING_WINDOWS.iter().position(|(_, minutes)| id.end > start_of(*minutes));
        if let (Some(ring), Some(aggregate)) = (ring, &kept.aggregate) {
            rings[ring].merge(&aggregate.unpack(), 0);
            merged += 1;
        }
    }
    let mut newer = Unpacked::default();
    let spans = ROLLING_WINDOWS.iter().zip(rings).filter_map(|((name, minutes), mut all)| {
        all.merge(&newer, 0);
        newer = all;
        // A span of which a part has been forgotten would count too few.
        let start = start_of(*minutes);
        let window = newer.window(&WindowId { series: series.clone(), start, end }, 0, false);
        (start >= history.forgotten.through).then(|| ((*name).to_owned(), window))
    });
    (spans.collect(), merged)
}
