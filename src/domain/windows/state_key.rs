//! The keys under which a shard of business metrics stores its windows on the state topic.

use serde::{Deserialize, Serialize};

use super::series::WindowId;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum StateKey {
    Settings,
    /// The bounds on the windows that were evicted, which keep part numbers from being used twice.
    #[serde(rename = "forgotten")]
    Evicted,
    /// The flag is true for the aggregate of the window's late events.
    OpenWindow(WindowId, bool),
    #[serde(rename = "keptWindow")]
    ClosedWindow(WindowId),
}
