//! The effects of one step of a shard: what its transaction commits, and what follows the commit.
//!
//! A *shard* is a state machine that reads one partition of a *journal*, an internal topic of
//! inputs. The *fleet shard* is the one that decides for all services.

use std::sync::Arc;

use crate::api::row::Row;
use crate::api::view::ViewChange;
use crate::domain::connect::ConnectJob;
use crate::domain::delivery::{NotificationAlarm, Work};
use crate::domain::journal::{Entry, Event, FLEET};
use crate::domain::lag::LagTargets;
use crate::domain::limits::LimitReport;
use crate::domain::machine::{Position, StateChange};
use crate::domain::moves::MoveJob;
use crate::domain::probe::ProbeTargets;
use crate::domain::windows::Partial;
use crate::events::{
    Control, Decision, GroupLag, Health, Invalid, MetricWindow, Millis, Outcome, Retry,
    ServiceName, Topic,
};

#[derive(Debug, Default)]
pub struct Batch {
    /// Records for other topics. They are part of the transaction.
    pub outputs: Vec<Output>,
    /// Records for the shard's state topic. They are part of the transaction too.
    pub state_changes: Vec<StateChange>,

    /// Entries for other shards. These and all the fields below take effect after the commit.
    pub messages: Vec<ShardMessage>,
    /// Changes to the views in Redis, which are copies of the state for the API.
    pub views: Vec<ViewChange>,
    /// Changed rows of the shard's table of dead letters or alarms in Redis.
    pub rows: Vec<Row>,
    /// Delivery attempts, for the queue in Redis from which any node takes and makes them.
    pub work: Vec<Work>,
    /// What the lag poller and the probes should observe, if that has changed.
    pub targets: Option<ObserverTargets>,
    /// The steps of skips and seeks to run against Kafka.
    pub move_jobs: Vec<MoveJob>,
    /// The calls to make to Kafka Connect.
    pub connect_jobs: Vec<ConnectJob>,
}

/// An entry for a shard's journal. It is written outside any transaction and may be lost, so it may
/// carry only a current value that the sender will send again.
#[derive(Debug)]
pub struct ShardMessage {
    pub journal: Topic,
    pub shard: i32,
    pub entry: Entry,
}

impl ShardMessage {
    pub fn to_fleet(entry: Entry) -> Self {
        Self { journal: Topic::Journal, shard: FLEET, entry }
    }

    pub fn limit(report: LimitReport, now: Millis) -> Self {
        Self::to_fleet(Entry::observed(now, Event::Limit(Box::new(report))))
    }

    /// Addresses `entry` to a shard of dead letters or alarms.
    pub fn to_delivery_shard(shard: i32, entry: Entry) -> Self {
        Self { journal: Topic::DeliveryJournal, shard, entry }
    }
}

#[derive(Debug)]
pub struct ObserverTargets {
    pub lag: LagTargets,
    pub probes: ProbeTargets,
}

/// A record that a transaction publishes.
#[derive(Clone, Debug, PartialEq)]
#[expect(clippy::large_enum_variant, reason = "each lives only until its batch is written")]
pub enum Output {
    /// A service's desired state, or `None` once the service is forgotten.
    Control {
        service: ServiceName,
        control: Option<Control>,
    },
    Health(Health),
    Lag(Arc<GroupLag>),
    Decision(Decision),
    Window(Box<MetricWindow>),
    /// A command to a service to retry a dead letter, sent on that service's own control topic.
    Retry(Box<Retry>),
    /// Deletes the retry commands with this key from the service's control topic.
    RetryTombstone {
        service: ServiceName,
        key: String,
    },
    /// Deletes a record, which holds one dead letter or several alarms, from the shard's partition
    /// of `weir.payloads`, where Weir stores their content.
    PayloadTombstone {
        shard: i32,
        key: String,
    },
    Outcome(Box<Outcome>),
    /// An alarm that Weir raises itself, about alerts that have started or ended.
    Notification(Box<NotificationAlarm>),
    /// An aggregate of business events that could not be added to its time window.
    RejectedPartial {
        partial: Box<Partial>,
        at: Millis,
        error: Invalid,
    },
    /// An input that was not applied, with an excerpt of its `value`.
    Rejected {
        from: Position,
        at: Millis,
        error: Invalid,
        value: String,
    },
}
