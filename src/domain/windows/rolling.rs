//! Merges closed windows of business metrics into rolling windows of the last 1, 5 and 15 minutes.

use super::aggregate::UnpackedAggregate;
use super::closed::ClosedWindows;
use super::series::{Series, WindowId};
use crate::domain::metrics::{ROLLING_WINDOWS, RecentWindows};
use crate::events::Millis;

/// The rolling windows of one series or event type.
pub struct Rollup {
    pub recent: RecentWindows,
    /// The number of closed windows that were merged, as a measure of the work done.
    pub merged_windows: usize,
}

/// Merges the closed windows of `sources` into rolling windows that end at `end`, and labels the
/// result as `series`. Each rolling window is rounded up to a multiple of `window_size`.
pub fn roll_up<'a>(
    closed: &ClosedWindows,
    series: &Series,
    sources: impl IntoIterator<Item = &'a Series>,
    end: Millis,
    window_size: Millis,
) -> Rollup {
    let start_of = |minutes: u32| {
        end - (Millis::from(minutes) * 60_000 + window_size - 1) / window_size * window_size
    };
    // Each closed window is unpacked once, into the shortest rolling window that contains it.
    let mut bands = ROLLING_WINDOWS.map(|_| UnpackedAggregate::default());
    let mut merged_windows = 0;
    let windows = sources.into_iter().flat_map(|source| closed.of(source));
    for (id, window) in windows.filter(|(id, _)| id.end <= end) {
        let band = ROLLING_WINDOWS.iter().position(|(_, minutes)| id.end > start_of(*minutes));
        if let (Some(band), Some(aggregate)) = (band, &window.aggregate) {
            bands[band].merge(&aggregate.unpack(), 0);
            merged_windows += 1;
        }
    }
    let mut total = UnpackedAggregate::default();
    let recent = ROLLING_WINDOWS.iter().zip(bands).filter_map(|((name, minutes), mut band)| {
        band.merge(&total, 0);
        total = band;
        let start = start_of(*minutes);
        let window = total.to_window(&WindowId { series: series.clone(), start, end }, 0, false);
        // A rolling window that reaches back to evicted data would undercount, so it is omitted.
        (start >= closed.evicted_until()).then(|| ((*name).to_owned(), window))
    });
    Rollup { recent: recent.collect(), merged_windows }
}
