//! Whose view is rebuilt when, so that a large fleet costs a bounded time each second.

use std::collections::{BTreeMap, BTreeSet};

use crate::domain::fleet::Service;
use crate::events::{Millis, ServiceName};

/// For the round through all services, and as many again for those that change.
const INSTANCES_PER_SECOND: usize = 20_000;
/// A change to a service up to this size is shown at once.
const SMALL_SERVICE: usize = 200;
/// A little under a second, so that it falls on every second report of progress.
const PERIOD: Millis = 900;

#[derive(Default)]
pub struct Turns {
    /// `None` until all have been shown.
    due: Option<Millis>,
    /// Where the round goes on, if the last turn did not end it.
    next: Option<ServiceName>,
    /// How many more instances of changed services may be shown before the next turn.
    spare: usize,
}

impl Turns {
    /// Whether a turn is due, and the services to show now.
    pub fn take<'a>(
        &mut self,
        all: &'a BTreeMap<ServiceName, Service>,
        changed: &BTreeSet<ServiceName>,
        is_whole: bool,
        now: Millis,
    ) -> (bool, Vec<&'a Service>) {
        let is_whole = is_whole || self.due.is_none();
        let is_due = is_whole || self.due <= Some(now);
        let mut shown = BTreeMap::new();
        if is_due {
            (self.due, self.spare) = (Some(now + PERIOD), INSTANCES_PER_SECOND);
            let (from, mut instances) = (self.next.take().filter(|_| !is_whole), 0);
            for (name, service) in all.iter().skip_while(|(name, _)| Some(*name) < from.as_ref()) {
                if instances >= INSTANCES_PER_SECOND && !is_whole {
                    self.next = Some(name.clone());
                    break;
                }
                instances += service.instances.len();
                shown.insert(name, service);
            }
        }
        for (name, service) in changed.iter().filter_map(|name| all.get_key_value(name)) {
            let size = service.instances.len();
            if size <= SMALL_SERVICE.min(self.spare) && shown.insert(name, service).is_none() {
                self.spare -= size;
            }
        }
        (is_due, shown.into_values().collect())
    }
}
