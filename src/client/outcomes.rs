//! How the service's letters ended, read by a queue like any other.

use super::{HandlerError, Queue};
use crate::events::{Outcome, OutcomeKind, Topic};

/// Gives the queue once the prefix is known.
#[derive(Debug)]
pub(super) struct Subscription(Queue);

impl Subscription {
    pub fn new(
        service: &str,
        handler: impl AsyncFn(&Outcome) -> Result<(), HandlerError> + Send + Sync + 'static,
    ) -> Self {
        let service = service.trim().to_owned();
        Self(Queue::new("outcomes", [""; 0], async move |record| {
            match record.value().map(serde_json::from_slice::<Outcome>) {
                Some(Ok(outcome))
                    if outcome.kind == OutcomeKind::Letter
                        && outcome.service.as_deref() == Some(&service) =>
                {
                    return handler(&outcome).await;
                }
                Some(Err(error)) => tracing::warn!(?record, "skipped a garbled outcome: {error}"),
                _ => {}
            }
            Ok(())
        }))
    }

    pub fn queue(self, service: &str, prefix: &str) -> Queue {
        let topic = Topic::Outcomes.name(prefix);
        self.0.group(format!("{topic}.{service}")).reading(topic)
    }
}
