//! The tables of views that shards write to Redis, and that the API and the exporter read.

use std::sync::Arc;

use serde::Serialize;

use super::fleet::{FleetView, ServiceView};
use super::metrics::{SeriesStats, SeriesView, WindowShardView};
use super::summary::ServiceSummary;
use crate::api::alarms::AlarmShardView;
use crate::api::letters::LetterShardView;
use crate::domain::windows::ClosedWindow;
use crate::events::GroupLag;

string_enum! {
    /// A set of views, each under its name. Each table is one hash in Redis.
    pub enum Table as "table" {
        Services = "services",
        Groups = "groups",
        /// The fleet's own view, and the summary of each service.
        Fleet = "fleet",
        /// The last hour of each queue and group.
        History = "history",
        /// The windows that are kept for each series of business metrics.
        Series = "series",
        Windows = "windows",
        /// The status of a window shard.
        Shard = "shard",
        LetterShard = "letter-shard",
        AlarmShard = "alarm-shard",
        /// The values for the exporter. This table is not written to Redis.
        SeriesStats = "figures",
    }
}

/// A table, and the number of the shard that writes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ShardTable(pub Table, pub i32);

impl From<Table> for ShardTable {
    fn from(table: Table) -> Self {
        Self(table, crate::domain::journal::FLEET)
    }
}

/// One read model. It is serialized as the model alone, without a tag.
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
    SeriesStats(Arc<SeriesStats>),
}

/// A write to one field of a table.
#[derive(Clone, Debug, PartialEq)]
pub struct ViewChange {
    pub table: Table,
    pub name: String,
    /// The new view, or `None` to delete the field.
    pub view: Option<View>,
}
