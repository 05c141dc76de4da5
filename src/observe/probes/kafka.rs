//! Kafka: a metadata request, from a thread of its own because librdkafka's calls block.
//!
//! A client costs threads and a login, so it is kept while it works. After a failure the next
//! probe starts from the listed brokers again.

use std::io;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{BaseProducer, DeliveryResult, Producer, ProducerContext};
use tokio::sync::{mpsc, oneshot};

use super::outcome::Outcome;
use crate::domain::probe::Address;
use crate::kafka::{Cluster, Logged};

/// Asking for one topic keeps the answer small. It need not exist, or be visible to us.
const TOPIC: &str = "__consumer_offsets";
/// For the errors and log lines that librdkafka has queued.
const DRAIN: Duration = Duration::from_millis(10);

/// Weir's own properties, which hold its credentials, go only to Weir's own brokers.
pub fn cluster_of(brokers: &[String], own: &Cluster) -> Cluster {
    match Address::kafka(&own.brokers) {
        Ok(Address::Kafka(ours)) if ours == brokers => own.clone(),
        _ => Cluster { brokers: brokers.join(","), ..Cluster::default() },
    }
}

type Reply = oneshot::Sender<Result<Outcome, Outcome>>;

/// The thread ends when this is dropped, after the request that it may be waiting for.
pub struct Brokers(mpsc::Sender<Reply>);

impl Brokers {
    pub fn new(cluster: Cluster, timeout: Duration) -> io::Result<Self> {
        let (sender, requests) = mpsc::channel(1);
        let thread = std::thread::Builder::new().name("kafka-probe".to_owned());
        thread.spawn(move || serve(&cluster, timeout, requests))?;
        Ok(Self(sender))
    }

    pub async fn metadata(&self) -> Result<Outcome, Outcome> {
        let (reply, answer) = oneshot::channel();
        // If the thread is gone, so is `reply`, which the next line reports.
        _ = self.0.send(reply).await;
        answer.await.map_err(|_| Outcome::unknown("the thread of this probe has ended"))?
    }
}

fn serve(cluster: &Cluster, timeout: Duration, mut requests: mpsc::Receiver<Reply>) {
    let mut config = cluster.config("weir-probe", &[]);
    config.set("allow.auto.create.topics", "false");
    let mut kept: Option<BaseProducer<LastError>> = None;
    while let Some(reply) = requests.blocking_recv() {
        if reply.is_closed() {
            continue;
        }
        let client =
            kept.take().map_or_else(|| config.create_with_context(LastError::default()), Ok);
        let Ok(client) = client else {
            // The error would quote the value of the property.
            _ = reply.send(Err(Outcome::unknown("librdkafka rejects the Kafka properties")));
            continue;
        };
        let start = Instant::now();
        let answer = client.client().fetch_metadata(Some(TOPIC), timeout).map(|_| start.elapsed());
        client.poll(DRAIN);
        let cause = client.context().0.lock().ok().and_then(|mut last| last.take());
        match answer {
            Ok(latency) => {
                _ = reply.send(Ok(Outcome { latency: Some(latency), ..Outcome::up() }));
                kept = Some(client);
            }
            Err(error) => _ = reply.send(Err(cause.unwrap_or_else(|| Outcome::failed(&error)))),
        }
    }
}

/// A failed request says only "transport failure". The cause comes as an event.
#[derive(Default)]
struct LastError(Mutex<Option<Outcome>>);

impl ClientContext for LastError {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        Logged.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        let cause = match error.rdkafka_error_code() {
            Some(RDKafkaErrorCode::AllBrokersDown) => return,
            Some(RDKafkaErrorCode::Authentication) => Outcome::unknown(reason),
            _ => Outcome::down(reason),
        };
        if let Ok(mut last) = self.0.lock() {
            *last = Some(cause);
        }
    }
}

impl ProducerContext for LastError {
    type DeliveryOpaque = ();

    fn delivery(&self, _: &DeliveryResult<'_>, (): ()) {}
}
