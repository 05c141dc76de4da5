//! What a shard runs, and the effects that it asks for.

use std::sync::Arc;

use crate::api::row::Row;
use crate::api::view::ViewChange;
use crate::domain::delivery::Work;
use crate::domain::journal::{Entry, Position, Unreadable, encode};
use crate::domain::lag::LagTargets;
use crate::domain::probe::ProbeTargets;
use crate::domain::windows::Partial;
use crate::events::{
    Alarm, Control, Decision, GroupLag, Health, Invalid, MetricWindow, Millis, Outcome, Retry,
    ServiceName,
};

/// The state of one journal partition.
///
/// The runtime restores it, then repeats: apply some entries, settle, commit the effects.
pub trait ShardLogic {
    /// Takes back the last value of one key of [`Batch::stored`], in any order.
    fn restore(&mut self, key: &str, value: &[u8]) -> Result<(), Unreadable>;

    /// Called once, after the last `restore`.
    fn start(&mut self, now: Millis);

    fn apply(&mut self, entry: Entry, now: Millis, effects: &mut Batch);

    /// Runs the timers that are due, and gives up what has changed since the last call.
    fn settle(&mut self, now: Millis, effects: &mut Batch);

    /// When `settle` has work to do, even if no entry comes.
    fn next_timer(&self) -> Option<Millis>;
}

#[derive(Debug, Default)]
pub struct Batch {
    /// Published in the transaction.
    pub outputs: Vec<Output>,
    /// Written to the state topic in the transaction; `None` deletes.
    pub stored: Vec<(String, Option<Vec<u8>>)>,
    /// Shown after the commit.
    pub views: Vec<ViewChange>,
    /// Latest values for other shards, journaled after the commit.
    pub told: Vec<(i32, Entry)>,
    /// The same, for the shards of the delivery journal.
    pub briefed: Vec<(i32, Entry)>,
    /// For the ledger and the work queue, after the commit.
    pub rows: Vec<Row>,
    pub work: Vec<Work>,
    /// What the observers are to watch after the commit.
    pub watch: Option<(LagTargets, ProbeTargets)>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Output {
    /// `None` once the service is forgotten.
    Control(ServiceName, Option<Control>),
    Health(Health),
    Lag(Arc<GroupLag>),
    Decision(Decision),
    Window(Box<MetricWindow>),
    /// A command for its service's own control topic.
    Retry(Box<Retry>),
    /// The service and the key of retry commands that no longer count.
    RetryDone(ServiceName, String),
    /// The shard and key of a payload that is no longer needed.
    PayloadDone(i32, String),
    Outcome(Box<Outcome>),
    /// One of Weir's own.
    Alarm(Box<Alarm>),
    RejectedPartial {
        partial: Box<Partial>,
        at: Millis,
        error: Invalid,
    },
    Rejected {
        from: Position,
        at: Millis,
        error: Invalid,
        value: String,
    },
}

impl Batch {
    /// Keys are written as JSON, so that no name in one can be mistaken for a separator.
    pub fn store<T: serde::Serialize>(&mut self, key: &impl serde::Serialize, value: Option<&T>) {
        self.stored.push((serde_json::json!(key).to_string(), value.map(encode)));
    }

    pub fn decide(&mut self, decision: Decision) {
        self.outputs.push(Output::Decision(decision));
    }

    pub fn health(&mut self, health: Health) {
        self.outputs.push(Output::Health(health));
    }
}

impl<D: crate::runtime::shard::ShardDriver> ShardLogic for D {
    fn restore(&mut self, key: &str, value: &[u8]) -> Result<(), Unreadable> {
        D::restore(self, key, Some(value))
    }

    fn start(&mut self, now: Millis) {
        D::start(self, now);
    }

    fn apply(&mut self, entry: Entry, now: Millis, effects: &mut Batch) {
        D::apply(self, entry, now, effects);
    }

    fn settle(&mut self, now: Millis, effects: &mut Batch) {
        D::tick(self, now, effects);
    }

    fn next_timer(&self) -> Option<Millis> {
        D::next_timer(self)
    }
}
