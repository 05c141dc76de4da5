//! The keys of a window shard's records on the state topic.

use serde::{Deserialize, Serialize};

use super::series::WindowId;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum StateKey {
    Settings,
    #[serde(rename = "forgotten")]
    Evicted,
    /// The flag is true for the aggregate of the window's late events.
    OpenWindow(WindowId, bool),
    #[serde(rename = "keptWindow")]
    ClosedWindow(WindowId),
}
