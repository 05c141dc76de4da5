//! What readers see: the values in Redis, the bodies of the API, and the source of the exporter.

use std::sync::Arc;

use serde::Serialize;

use super::fleet::{FleetView, ServiceView};
use super::metrics::{SeriesStats, SeriesView, WindowShardView};
use super::summary::ServiceSummary;
use crate::api::alarms::AlarmShardView;
use crate::api::letters::LetterShardView;
use crate::domain::windows::ClosedWindow;
use crate::events::GroupLag;

words! {
    /// A set of views, each under its name.
    pub enum Table as "table" {
        Services = "services",
        Groups = "groups",
        /// The fleet's status, and a digest of each service.
        Fleet = "fleet",
        /// The last hour of each queue and group.
        History = "history",
        /// For each series of business metrics, which of its windows are kept.
        Series = "series",
        Windows = "windows",
        /// How a window shard is doing.
        Shard = "shard",
        LetterShard = "letter-shard",
        AlarmShard = "alarm-shard",
        /// For the exporter alone, so it is not written to Redis.
        Figures = "figures",
    }
}

/// A table of one shard.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ShardTable(pub Table, pub i32);

impl From<Table> for ShardTable {
    fn from(table: Table) -> Self {
        Self(table, crate::domain::journal::FLEET)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum View {
    Service(Arc<ServiceView>),
    Group(Arc<GroupLag>),
    Fleet(Arc<FleetView>),
    Summary(Arc<ServiceSummary>),
    History(Arc<str>),
    Series(Arc<SeriesView>),
    Window(Arc<ClosedWindow>),
    WindowShard(WindowShardView),
    LetterShard(Arc<LetterShardView>),
    AlarmShard(Arc<AlarmShardView>),
    #[serde(skip)]
    Figures(Arc<SeriesStats>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct ViewChange {
    pub table: Table,
    pub name: String,
    /// `None` when the thing is gone.
    pub view: Option<View>,
}
