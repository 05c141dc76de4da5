//! The messages between the state machine that decides for all services and the code that calls
//! Kafka Connect. In each, `worker` is the `url` of a `[[connect]]` entry.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::sink::{RunState, Sink};

/// A call that changes a connector is given up after this long.
pub const CALL_TIMEOUT: Duration = Duration::from_secs(20);

/// What the state machine asks for.
#[derive(Clone, Debug, PartialEq)]
pub enum ConnectJob {
    /// Lists the connectors now, and not at the next interval.
    List {
        worker: String,
    },
    Call(ConnectCall),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ConnectCall {
    pub worker: String,
    pub connector: String,
    pub change: Change,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Change {
    State(RunState),
    /// Sets `tasks.max`, or with `None` removes that key.
    TasksMax(Option<String>),
}

/// What the state machine is told.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ConnectReport {
    /// All sink connectors of the cluster.
    Listing {
        worker: String,
        sinks: Vec<Sink>,
    },
    /// The connectors could not be listed.
    Unreachable {
        worker: String,
        cause: String,
    },
    Answer {
        call: ConnectCall,
        failure: Option<CallFailure>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CallFailure {
    pub cause: String,
    /// Whether the worker has refused the call for good. After a timeout or a rebalance, in
    /// contrast, the call may have taken effect, or may work at once when it is repeated.
    pub is_refusal: bool,
}
