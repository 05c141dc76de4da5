//! One fleet, driven as its shard would drive it. Of its effects, only decisions and views are kept.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::api::fleet::ServiceView;
use crate::api::view::{Table, View};
use crate::domain::fleet::policy::Policy;
use crate::domain::journal::{Entry, Event, Unreadable};
use crate::domain::settings::Settings;
use crate::events::{Decision, DecisionKind, Millis, ServiceName};
use crate::runtime::batch::{Batch, Output, ShardLogic};
use crate::runtime::drivers::fleet::FleetDriver;

/// Decisions that only tell of another one, or of the file itself.
const ECHOES: [DecisionKind; 4] = [
    DecisionKind::Applied,
    DecisionKind::Overdue,
    DecisionKind::Superseded,
    DecisionKind::Configure,
];

/// The records of the state topic, by their key.
pub type Stored = BTreeMap<String, Vec<u8>>;
pub type Views = BTreeMap<ServiceName, Arc<ServiceView>>;

pub struct Replay {
    fleet: FleetDriver,
    pub views: Views,
    /// The services whose view has been renewed since this was last emptied.
    pub shown: BTreeSet<ServiceName>,
    now: Millis,
}

pub fn restore(
    stored: &Stored,
    policies: &[Arc<dyn Policy>],
    now: Millis,
) -> Result<FleetDriver, Unreadable> {
    let mut fleet = FleetDriver::new(policies.to_vec());
    stored.iter().try_for_each(|(key, value)| fleet.restore(key, value))?;
    fleet.start(now);
    Ok(fleet)
}

pub fn configure(settings: Settings, at: Millis) -> Entry {
    Entry::observed(at, Event::Configure(Box::new(settings)))
}

impl Replay {
    pub fn new(
        stored: &Stored,
        settings: &Settings,
        policies: &[Arc<dyn Policy>],
        now: Millis,
    ) -> Result<Self, Unreadable> {
        let fleet = restore(stored, policies, now)?;
        let mut replay = Self { fleet, views: Views::new(), shown: BTreeSet::new(), now };
        replay.step([configure(settings.clone(), now)], now);
        Ok(replay)
    }

    /// Runs the timers that fall due before a record, and then the record.
    pub fn step(&mut self, entries: impl IntoIterator<Item = Entry>, now: Millis) -> Vec<Decision> {
        let mut effects = Batch::default();
        while let Some(due) =
            self.fleet.next_timer().filter(|due| (self.now + 1..now).contains(due))
        {
            self.now = due;
            self.fleet.settle(due, &mut effects);
        }
        self.now = now;
        entries.into_iter().for_each(|entry| self.fleet.apply(entry, now, &mut effects));
        self.fleet.settle(now, &mut effects);

        for change in effects.views.into_iter().filter(|change| change.table == Table::Services) {
            if let Some(View::Service(view)) = change.view {
                self.shown.insert(view.name.clone());
                self.views.insert(view.name.clone(), view);
            } else {
                self.shown.remove(change.name.as_str());
                self.views.remove(change.name.as_str());
            }
        }
        let decision = |output| match output {
            Output::Decision(decision) if !ECHOES.contains(&decision.command) => Some(decision),
            _ => None,
        };
        effects.outputs.into_iter().filter_map(decision).collect()
    }
}
