//! Folds the business events that one transaction reads into *partials*: one aggregate for each
//! window and *series* (an event type, or one owner type within it). Only the partials are passed
//! on to the state machines that publish windows.
//!
//! Every business event passes through [`Fold::add`], which makes it the hottest path in Weir.

use std::cmp::Ordering;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::aggregate::AggregateBuilder;
use super::partial::Partial;
use super::series::{Series, WindowId};
use crate::domain::settings::Settings;
use crate::events::{EventType, Invalid, Metric, Millis, OffsetRange, SlowEvent};

// A fold is full at this many percentile sketches (one for each window and each named step of its
// events), bytes of counts in them, or bytes in its lists of the slowest events. That bounds its
// memory.
const MAX_SKETCHES: usize = 8_192;
const MAX_COUNT_BYTES: usize = 2 << 20;
const MAX_SLOWEST_BYTES: usize = 4 << 20;

/// Accumulates metric events by series and window.
pub struct Fold {
    settings: Arc<Settings>,
    types: FxHashMap<EventType, TypeWindows>,
    sketches: usize,
    values: usize,
    count_bytes: usize,
    slowest_bytes: usize,
}

/// The windows of one event type, sorted by start, lateness and owner type.
struct TypeWindows {
    /// Whether `metrics.by_owner_type` gives this event type a series for each owner type.
    by_owner: bool,
    windows: Vec<WindowBuilder>,
}

struct WindowBuilder {
    start: Millis,
    late: bool,
    owner_type: Option<String>,
    aggregate: Box<AggregateBuilder>,
    offsets: Vec<OffsetRange>,
}

impl Fold {
    pub fn new(settings: Arc<Settings>) -> Self {
        let types = FxHashMap::default();
        Self { settings, types, sketches: 0, values: 0, count_bytes: 0, slowest_bytes: 0 }
    }

    /// Returns whether the caller should drain the fold before it adds more events.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.sketches >= MAX_SKETCHES
            || self.count_bytes >= MAX_COUNT_BYTES
            || self.slowest_bytes >= MAX_SLOWEST_BYTES
    }

    /// Returns the number of sketches, which measures the work of merging the fold's partials.
    pub fn sketch_count(&self) -> usize {
        self.sketches
    }

    pub fn windows_by_type(&self) -> impl Iterator<Item = (&EventType, usize)> {
        self.types.iter().map(|(event_type, of_type)| (event_type, of_type.windows.len()))
    }

    /// Returns the number of events and of their steps.
    pub fn value_count(&self) -> usize {
        self.values
    }

    /// Adds an event that the broker appended at the time `appended`.
    ///
    /// Whether the event is late depends only on its own timestamp and on `appended`. The clocks of
    /// other producers and Weir's own lag have no effect.
    pub fn add(
        &mut self,
        event: &Metric,
        appended: Millis,
        partition: i32,
        offset: i64,
    ) -> Result<(), Invalid> {
        let settings = &self.settings.metrics;
        let at = event.time(appended)?;
        let start = at - at.rem_euclid(settings.window.millis());
        let late = appended >= start + settings.window.millis() + settings.grace.millis();

        let TypeWindows { by_owner, windows } = match self.types.get_mut(&*event.event_type) {
            Some(windows) => windows,
            None => {
                let windows = TypeWindows {
                    by_owner: settings.groups_by_owner(&event.event_type),
                    windows: Vec::new(),
                };
                self.types.entry(event.event_type.parse()?).or_insert(windows)
            }
        };
        let owner_type = event.owner_type.as_deref().filter(|_| *by_owner);
        let order = |window: &WindowBuilder| {
            (window.start, window.late, window.owner_type.as_deref())
                .cmp(&(start, late, owner_type))
        };
        // Events come roughly in the order of their time, which mostly saves the search.
        let found = match windows.last().map(order) {
            Some(Ordering::Equal) => Ok(windows.len() - 1),
            Some(Ordering::Greater) => windows.binary_search_by(order),
            _ => Err(windows.len()),
        };
        let window = match found {
            Ok(index) => &mut windows[index],
            Err(index) => {
                self.sketches += 1;
                let aggregate =
                    Box::new(AggregateBuilder::new(settings.objective(&event.event_type)));
                let owner_type = owner_type.map(str::to_owned);
                windows.insert_mut(
                    index,
                    WindowBuilder { start, late, owner_type, aggregate, offsets: Vec::new() },
                )
            }
        };

        let before = window.aggregate.sketch_count();
        self.count_bytes += window.aggregate.add(event, at, settings.slowest)?;
        self.sketches += window.aggregate.sketch_count() - before;
        self.values += 1 + event.steps.len();
        // A window's first events fill its list of the slowest, and later ones only replace them.
        if window.aggregate.count <= settings.slowest as u64 {
            let ids = [&event.id, &event.owner_id, &event.correlation_id, &event.user_id];
            self.slowest_bytes += size_of::<SlowEvent>()
                + ids.into_iter().flatten().map(|id| id.len()).sum::<usize>();
        }
        match window.offsets.iter_mut().find(|range| range.partition == partition) {
            Some(range) => {
                (range.first, range.last) = (range.first.min(offset), range.last.max(offset))
            }
            None => window.offsets.push(OffsetRange { partition, first: offset, last: offset }),
        }
        Ok(())
    }

    pub fn into_partials(self) -> impl Iterator<Item = Partial> {
        let window_size = self.settings.metrics.window.millis();
        self.types.into_iter().flat_map(move |(event_type, TypeWindows { windows, .. })| {
            windows.into_iter().map(
                move |WindowBuilder { start, late, owner_type, aggregate, offsets }| {
                    let series = Series { event_type: event_type.clone(), owner_type };
                    Partial {
                        window: WindowId { series, start, end: start + window_size },
                        late,
                        aggregate: aggregate.pack(),
                        offsets,
                    }
                },
            )
        })
    }
}
