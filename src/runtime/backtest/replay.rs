//! Replays recorded inputs, in their recorded time, through a *fleet*: the state machine that
//! decides for all services. It uses production's event loop, [`Shard`], with memory in place of
//! Kafka and Redis. A backtest compares two such replays.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{ControlFlow, Range};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use crate::api::fleet::{FleetView, GroupRuleView, ServiceView};
use crate::api::view::{Table, View};
use crate::domain::fleet::policy::Policy;
use crate::domain::journal::{Entry, Event, FLEET};
use crate::domain::machine::StateChange;
use crate::domain::settings::Settings;
use crate::events::{Decision, DecisionKind, Millis, ServiceName, Topic};
use crate::runtime::batch::{Batch, Output, ShardMessage};
use crate::runtime::drivers::fleet::FleetDriver;
use crate::runtime::shard::{
    Content, NextOffsets, NextStep, OWNERSHIP_KEY, Record, Shard, ShardId, ShardLog, Sidecar,
};

/// These decisions only follow up another one, or report a reload, so they are not compared.
const FOLLOW_UPS: [DecisionKind; 4] = [
    DecisionKind::Applied,
    DecisionKind::Overdue,
    DecisionKind::Superseded,
    DecisionKind::Configure,
];

/// The last value of each key of the fleet's state topic.
pub type StateRecords = BTreeMap<String, Vec<u8>>;
pub type ServiceViews = BTreeMap<ServiceName, Arc<ServiceView>>;

/// Returns the journal entry that puts these settings in force.
pub fn configure_entry(settings: Settings, at: Millis) -> Entry {
    Entry::observed(at, Event::Configure(Box::new(settings)))
}

/// A fleet whose transactions go to memory.
pub struct Replay {
    shard: Shard<FleetDriver>,
    log: MemoryLog,
    views: ViewRecorder,
}

impl Replay {
    pub fn restore(state: StateRecords, policies: &[Arc<dyn Policy>], now: Millis) -> Result<Self> {
        let mut log = MemoryLog { now, state, ..MemoryLog::default() };
        // This record holds the journal's partition count, and a restore fails if that differs. A
        // replay has only one partition.
        log.state.remove(OWNERSHIP_KEY);
        let driver = Box::new(FleetDriver::new(policies.to_vec()));
        // The fleet reads the partition `FLEET` of the journal, and 1 is the partition count.
        let shard = Shard::take_over(ShardId::control(FLEET, 1), driver, &mut log)?;
        Ok(Self { shard, log, views: ViewRecorder::default() })
    }

    /// Runs the timers that fall due before `at`, and then a record with these entries. Returns the
    /// decisions that came of both.
    pub fn step(&mut self, entries: Vec<Entry>, at: Millis) -> Result<Vec<Decision>> {
        self.log.unread = Some((entries, at));
        while self.log.unread.is_some() {
            self.shard.step(&mut self.log, &mut self.views)?;
        }
        Ok(std::mem::take(&mut self.log.decisions))
    }

    /// Applies a record and runs no timer, which saves building the API's views of services.
    pub fn apply(&mut self, entries: Vec<Entry>, at: Millis) -> Result<()> {
        (self.log.now, self.log.unread) = (at, Some((entries, at)));
        self.shard.read(&mut self.log, &mut self.views)
    }

    /// Runs the timers and commits what [`apply`](Self::apply) has changed. The decisions are
    /// dropped.
    pub fn commit(&mut self, now: Millis) -> Result<()> {
        self.log.now = now;
        self.shard.tick_and_commit(&mut self.log, &mut self.views)?;
        self.log.decisions.clear();
        Ok(())
    }

    pub fn next_timer(&self) -> Option<Millis> {
        self.shard.next_timer()
    }

    pub fn state(&self) -> &StateRecords {
        &self.log.state
    }

    pub fn views(&self) -> &ServiceViews {
        &self.views.latest
    }

    /// Returns the states of the rules that watch consumer groups.
    pub fn group_rules(&self) -> &[GroupRuleView] {
        self.views.fleet.as_ref().map(|fleet| fleet.group_rules.as_slice()).unwrap_or_default()
    }

    /// Returns the services whose view has been rebuilt since the last call.
    pub fn take_changed_services(&mut self) -> BTreeSet<ServiceName> {
        std::mem::take(&mut self.views.changed)
    }
}

/// An input topic with at most one unread record. Waiting for that record moves the clock.
#[derive(Default)]
struct MemoryLog {
    now: Millis,
    /// The entries of the next record, and its append time.
    unread: Option<(Vec<Entry>, Millis)>,
    next_offset: i64,
    state: StateRecords,
    decisions: Vec<Decision>,
}

impl ShardLog for MemoryLog {
    fn now(&self) -> Millis {
        self.now
    }

    fn uptime(&self) -> Duration {
        Duration::from_millis(self.now.unsigned_abs())
    }

    fn topic_name(&self, topic: Topic) -> String {
        topic.to_string()
    }

    fn read_state(
        &mut self,
        mut visit: impl FnMut(&str, Option<&[u8]>) -> Result<()>,
    ) -> Result<()> {
        self.state.iter().try_for_each(|(key, value)| visit(key, Some(value)))
    }

    fn unread_offsets(&mut self, _: Topic) -> Result<Range<i64>> {
        Ok(self.next_offset..self.next_offset)
    }

    fn assign(&mut self, _: Topic, offset: i64) -> Result<()> {
        self.next_offset = offset;
        Ok(())
    }

    fn position(&self, _: Topic) -> Result<Option<i64>> {
        Ok(Some(self.next_offset))
    }

    fn read(
        &mut self,
        deadline: Option<Millis>,
        mut visit: impl FnMut(Record, Millis) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let timer = deadline.filter(|due| *due > self.now);
        match self.unread.take_if(|(_, at)| timer.is_none_or(|due| *at <= due)) {
            Some((entries, at)) => {
                let (offset, content) = (self.next_offset, Content::Decoded(entries));
                (self.now, self.next_offset) = (at, offset + 1);
                visit(Record { topic: Topic::Journal, offset, key: &[], content }, at).map(drop)
            }
            None => {
                self.now = timer.unwrap_or(self.now);
                Ok(())
            }
        }
    }

    fn reread_payloads(
        &mut self,
        _: i64,
        _: impl FnMut(Record) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        unreachable!("the fleet reads no payloads")
    }

    fn commit(&mut self, batch: &mut Batch, _: NextOffsets) -> Result<()> {
        for StateChange { key, value } in batch.state_changes.drain(..) {
            match value {
                Some(value) => self.state.insert(key, value),
                None => self.state.remove(&key),
            };
        }
        self.decisions.extend(batch.outputs.drain(..).filter_map(|output| match output {
            Output::Decision(decision) if !FOLLOW_UPS.contains(&decision.command) => Some(decision),
            _ => None,
        }));
        Ok(())
    }

    /// Drops the message, because the state machine that it is meant for is not replayed.
    fn send(&mut self, _: ShardMessage) {}
}

/// Keeps the latest view of each service, and of the fleet, in memory, in place of Redis.
#[derive(Default)]
struct ViewRecorder {
    latest: ServiceViews,
    fleet: Option<Arc<FleetView>>,
    changed: BTreeSet<ServiceName>,
}

impl Sidecar<FleetDriver> for ViewRecorder {
    fn after_commit(&mut self, _: &mut FleetDriver, batch: Batch, _: Millis) -> Result<NextStep> {
        for change in batch.views {
            if let Some(View::Fleet(view)) = change.view {
                self.fleet = Some(view);
            } else if let Some(View::Service(view)) = change.view {
                self.changed.insert(view.name.clone());
                self.latest.insert(view.name.clone(), view);
            } else if change.table == Table::Services {
                self.changed.remove(change.name.as_str());
                self.latest.remove(change.name.as_str());
            }
        }
        Ok(NextStep::WhenDue)
    }
}
