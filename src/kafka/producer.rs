//! The producer for every record that is written outside a transaction.

use std::sync::{Mutex, MutexGuard, PoisonError};

use rdkafka::ClientConfig;
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::message::ToBytes;
use rdkafka::producer::future_producer::Delivery;
use rdkafka::producer::{DeliveryFuture, FutureProducer, FutureRecord, Producer};

use super::cluster::Logged;
use super::sign_in::{CreateClient, KafkaClient};

/// A producer that is created on first use, and again after a fatal error.
///
/// An idempotent producer never writes again once the broker has refused it an id, or once it has
/// lost track of its sequence numbers. Replacing it is the only way to recover.
pub struct RecreatingProducer {
    config: ClientConfig,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// `Logged` is the client context that passes librdkafka's messages to Weir's log.
    producer: Option<KafkaClient<FutureProducer<Logged>>>,
    /// Why the previous producer was discarded.
    #[cfg_attr(not(feature = "server"), allow(dead_code))]
    fatal_error: Option<String>,
}

impl RecreatingProducer {
    pub fn new(config: ClientConfig) -> Self {
        Self { config, state: Mutex::default() }
    }

    /// Returns a producer that has had no fatal error.
    pub fn current(&self) -> KafkaResult<FutureProducer<Logged>> {
        let mut state = self.discard_if_failed();
        let producer = match &mut state.producer {
            Some(producer) => producer,
            none => none.insert(self.config.create_client(Logged)?),
        };
        Ok(FutureProducer::clone(producer))
    }

    /// Queues a record without waiting. It is sent even if the returned future is dropped.
    pub fn enqueue<K: ToBytes + ?Sized, P: ToBytes + ?Sized>(
        &self,
        record: FutureRecord<'_, K, P>,
    ) -> KafkaResult<DeliveryFuture> {
        self.current()?.send_result(record).map_err(|(error, _)| error)
    }

    /// Resolves once Kafka has the record. It fails at once if the producer's queue is full.
    #[cfg_attr(not(feature = "server"), allow(dead_code))]
    pub async fn send<K: ToBytes + ?Sized, P: ToBytes + ?Sized>(
        &self,
        record: FutureRecord<'_, K, P>,
    ) -> KafkaResult<Delivery> {
        let report = self.enqueue(record)?.await.map_err(|_| KafkaError::Canceled)?;
        report.map_err(|(error, _)| error)
    }

    /// Exempts a topic from compression. Call it before each record for that topic, since the
    /// producer may have been replaced.
    #[cfg(feature = "server")]
    pub fn leave_uncompressed(&self, topic: &str) {
        // If there is no producer, sending the record reports why.
        if let Ok(producer) = self.current() {
            super::admin::leave_uncompressed(producer.client(), topic);
        }
    }

    /// Returns the cause of the latest fatal error, if there has been one since the last call.
    #[cfg(feature = "server")]
    pub fn take_fatal_error(&self) -> Option<String> {
        self.discard_if_failed().fatal_error.take()
    }

    fn discard_if_failed(&self) -> MutexGuard<'_, State> {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, cause)) = state.producer.as_ref().and_then(|it| it.client().fatal_error()) {
            *state = State { producer: None, fatal_error: Some(cause) };
        }
        state
    }
}
