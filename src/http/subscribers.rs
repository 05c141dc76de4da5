//! The state that the subscribers of `GET /api/v1/stream` share on one node.

use std::sync::Arc;

use axum::response::sse::Event;
use tokio::sync::{Notify, Semaphore, watch};

use crate::api::overview::FleetFigures;
use crate::domain::settings::Settings;
use crate::events::Millis;

pub const MAX_SUBSCRIBERS: usize = 256;

/// What a subscriber whose token is limited to some services builds its own overview from: the
/// figures with the settings and the time, or else the event that says why they cannot be read.
pub type SharedFigures = Result<(FleetFigures, Arc<Settings>, Millis), Event>;

pub struct Subscribers {
    /// Each subscriber holds one permit while it is connected.
    pub permits: Arc<Semaphore>,
    /// Wakes the task that publishes overviews.
    pub connected: Notify,
    /// The latest overview of all services. A slow subscriber misses the ones in between.
    pub overview: watch::Sender<Option<Event>>,
    pub figures: watch::Sender<Option<Arc<SharedFigures>>>,
}

impl Subscribers {
    pub fn new() -> Self {
        let permits = Arc::new(Semaphore::new(MAX_SUBSCRIBERS));
        Self {
            permits,
            connected: Notify::new(),
            overview: watch::Sender::new(None),
            figures: watch::Sender::new(None),
        }
    }
}
