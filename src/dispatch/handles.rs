//! What the *dispatchers*, the workers that make the calls for dead letters and alarms, need from
//! the node that runs them.

use std::sync::Arc;

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::domain::delivery::{Receiver, Target};
use crate::domain::settings::Settings;
use crate::kafka::{Clock, KafkaHandle};
use crate::store::Store;

pub struct Handles {
    pub kafka: Arc<KafkaHandle>,
    pub store: Arc<Store>,
    pub clock: Arc<Clock>,
    /// The settings that all nodes follow, once they have been read. They hold no secrets.
    pub settings_in_force: watch::Receiver<Option<Arc<Settings>>>,
    pub credentials: Box<dyn Credentials>,
    /// The URL of this node's console, for the links in messages unless the settings give one.
    pub console_url: String,
    pub stop: CancellationToken,
    /// The number of partitions of `weir.delivery-journal`, to which dispatchers write their
    /// reports.
    pub shards: i32,
}

impl Handles {
    pub(super) fn settings(&self) -> Option<Arc<Settings>> {
        self.settings_in_force.borrow().clone()
    }
}

/// Looks up targets and receivers, with their secrets, in this node's own config file.
pub trait Credentials: Send + Sync {
    fn target(&self, name: &str) -> Option<Target>;

    fn receiver(&self, name: &str) -> Option<Receiver>;
}
