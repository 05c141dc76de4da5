//! Folding the events of one transaction into partials. Every business event passes through here.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::aggregate::Filling;
use super::{Partial, Series, WindowId};
use crate::domain::settings::Settings;
use crate::events::{EventType, Invalid, Metric, Millis, OffsetRange};

/// A fold with this many sketches or values asks to be drained, which bounds its memory.
const MAX_SKETCHES: usize = 8_192;
const MAX_VALUES: usize = 1_500_000;

pub struct Fold {
    settings: Arc<Settings>,
    types: FxHashMap<EventType, Cells>,
    sketches: usize,
    values: usize,
}

/// The windows of one event type, in the order of their keys.
struct Cells {
    by_owner: bool,
    cells: Vec<Cell>,
}

struct Cell {
    start: Millis,
    late: bool,
    owner_type: Option<String>,
    aggregate: Box<Filling>,
    offsets: Vec<OffsetRange>,
}

impl Fold {
    pub fn new(settings: Arc<Settings>) -> Self {
        Self { settings, types: FxHashMap::default(), sketches: 0, values: 0 }
    }

    pub fn is_full(&self) -> bool {
        self.sketches >= MAX_SKETCHES || self.values >= MAX_VALUES
    }

    /// Whether an event is late depends only on its own timestamp and on when the broker took it:
    /// not on other senders' clocks, nor on how far behind Weir is.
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

        let Cells { by_owner, cells } = match self.types.get_mut(&*event.event_type) {
            Some(cells) => cells,
            None => {
                let cells = Cells {
                    by_owner: settings.groups_by_owner(&event.event_type),
                    cells: Vec::new(),
                };
                self.types.entry(event.event_type.parse()?).or_insert(cells)
            }
        };
        let owner_type = event.owner_type.as_deref().filter(|_| *by_owner);
        let found = cells.binary_search_by(|cell| {
            (cell.start, cell.late, cell.owner_type.as_deref()).cmp(&(start, late, owner_type))
        });
        let cell = match found {
            Ok(index) => &mut cells[index],
            Err(index) => {
                self.sketches += 1;
                let aggregate = Box::new(Filling::judged_by(settings.objective(&event.event_type)));
                let owner_type = owner_type.map(str::to_owned);
                cells.insert_mut(
                    index,
                    Cell { start, late, owner_type, aggregate, offsets: Vec::new() },
                )
            }
        };

        let before = cell.aggregate.sketches();
        cell.aggregate.add(event, at, settings.slowest)?;
        self.sketches += cell.aggregate.sketches() - before;
        self.values += 1 + event.steps.len();
        match cell.offsets.iter_mut().find(|range| range.partition == partition) {
            Some(range) => range.last = offset,
            None => cell.offsets.push(OffsetRange { partition, first: offset, last: offset }),
        }
        Ok(())
    }

    pub fn into_partials(self) -> impl Iterator<Item = Partial> {
        let length = self.settings.metrics.window.millis();
        self.types.into_iter().flat_map(move |(event_type, Cells { cells, .. })| {
            cells.into_iter().map(move |Cell { start, late, owner_type, aggregate, offsets }| {
                let series = Series { event_type: event_type.clone(), owner_type };
                Partial {
                    window: WindowId { series, start, end: start + length },
                    late,
                    aggregate: aggregate.pack(),
                    offsets,
                }
            })
        })
    }
}
