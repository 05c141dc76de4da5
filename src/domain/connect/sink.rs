//! The facts about one sink connector that Weir keeps. The rest of its config may hold secrets, and
//! is dropped as soon as it has been read.

use serde::{Deserialize, Serialize};

use crate::events::GroupName;

/// A state that Kafka Connect can be asked to put a connector in, from the most to the least
/// active. A paused connector's tasks stay in their consumer group, and a stopped one has no tasks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum RunState {
    #[default]
    Running,
    Paused,
    Stopped,
}

/// A sink connector, as its worker has listed it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Sink {
    pub name: String,
    /// The address of the worker that runs the connector, as the cluster knows it.
    pub worker_id: String,
    /// `None` while neither the connector nor a task shows it, as when all have failed.
    pub state: Option<RunState>,
    pub has_failed: bool,
    pub tasks: TaskCounts,
    /// Names the connector or the tasks that have failed or do not run yet, with their errors.
    pub trouble: Option<String>,
    /// The text of `tasks.max`, if the config has that key.
    pub tasks_max: Option<String>,
    /// `None` if a config provider supplies the group, which hides it from the REST API.
    pub group: Option<GroupName>,
    /// The topics, or none if they are given by a pattern or by a config provider.
    pub topics: Vec<String>,
    pub dead_letter_topic: Option<String>,
    /// Whether the connector's dead letters have headers that say where they failed.
    pub has_context_headers: bool,
}

/// How many of a connector's tasks are in each state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TaskCounts {
    pub running: u32,
    pub paused: u32,
    pub failed: u32,
    /// The tasks that are unassigned or restarting.
    pub pending: u32,
}

impl TaskCounts {
    /// Returns how many tasks have a consumer.
    pub fn consumers(self) -> u32 {
        self.running + self.paused
    }
}

impl Sink {
    /// Returns whether the connector is paused or stopped, and no task can be writing.
    pub fn is_at_rest(&self) -> bool {
        self.state > Some(RunState::Running) && self.tasks.running + self.tasks.pending == 0
    }
}
