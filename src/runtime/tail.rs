//! The end of an output topic, in memory for as long as somebody asks about it.
//!
//! The first question starts a thread, which reads the tail and then follows it. A while after the
//! last question the thread ends and the memory is freed, so an idle copy pays nothing.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;
use rdkafka::Message;
use rdkafka::message::BorrowedMessage;
use serde::de::DeserializeOwned;
use tokio::sync::{broadcast, watch};
use tokio_util::sync::CancellationToken;

use crate::api::topic_tail::{TailEntry, Timestamped, TopicTail};
use crate::codec::{Decoder, Frame, Registry};
use crate::events::Topic;
use crate::kafka::{KafkaHandle, Reader};

const LINGER: Duration = Duration::from_secs(60);
/// Longer than a dead copy's open transaction can hold up the reader.
const PATIENCE: Duration = Duration::from_secs(15);
/// How often it looks for new partitions.
const SURVEY: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(50);
const BYTES: usize = 16 << 20;
/// Records that a listener may fall behind by.
const NEWS: usize = 1_024;

/// `None` while it is being read.
type Loaded = Option<Result<(), String>>;

pub struct Tail<T> {
    kafka: Arc<KafkaHandle>,
    registry: Arc<Registry>,
    stop: CancellationToken,
    topic: String,
    /// How many offsets it reaches back.
    depth: i64,
    /// The reading under way, and when it was last asked for.
    current: Mutex<Option<(Arc<Reading<T>>, Instant)>>,
    news: broadcast::Sender<Arc<TailEntry<T>>>,
}

pub struct Reading<T> {
    book: Mutex<TopicTail<T>>,
    loaded: watch::Sender<Loaded>,
}

impl<T> Reading<T> {
    /// Resolves once all that the topic had is read, or that has failed.
    pub async fn loading(&self) {
        self.loaded.subscribe().wait_for(Option::is_some).await.ok();
    }

    pub fn book(&self) -> MutexGuard<'_, TopicTail<T>> {
        self.book.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<T: Timestamped + Clone + DeserializeOwned + Send + Sync + 'static> Tail<T> {
    pub fn new(
        kafka: Arc<KafkaHandle>,
        registry: Arc<Registry>,
        stop: CancellationToken,
        topic: Topic,
        depth: i64,
    ) -> Arc<Self> {
        let (topic, news) = (kafka.topic(topic), broadcast::Sender::new(NEWS));
        Arc::new(Self { kafka, registry, stop, topic, depth, current: Mutex::new(None), news })
    }

    /// The records that come while it is followed.
    pub fn subscribe(&self) -> broadcast::Receiver<Arc<TailEntry<T>>> {
        self.news.subscribe()
    }

    /// Has the topic followed for a while from now, if it has subscribers and can be.
    pub fn follow_for_subscribers(self: &Arc<Self>) -> Option<Arc<Reading<T>>> {
        (self.news.receiver_count() > 0).then(|| self.follow().ok())?
    }

    fn follow(self: &Arc<Self>) -> Result<Arc<Reading<T>>, String> {
        self.kafka.status.check()?;
        let mut current = self.current();
        let reading = match current.take() {
            Some((reading, _)) => reading,
            None => self.start().map_err(|error| self.fault(error))?,
        };
        *current = Some((reading.clone(), Instant::now()));
        Ok(reading)
    }

    /// Resolves once all that the topic had is read.
    pub async fn read(self: &Arc<Self>) -> Result<Arc<Reading<T>>, String> {
        let reading = self.follow()?;
        tokio::time::timeout(PATIENCE, reading.loading()).await.ok();
        let slow = || Err(self.fault("the broker or the schema registry is slow to answer"));
        let outcome = reading.loaded.borrow().clone();
        outcome.unwrap_or_else(slow).map(|()| reading)
    }

    fn fault(&self, cause: impl std::fmt::Display) -> String {
        format!("{} cannot be read: {cause:#}", self.topic)
    }

    fn current(&self) -> MutexGuard<'_, Option<(Arc<Reading<T>>, Instant)>> {
        self.current.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn start(self: &Arc<Self>) -> std::io::Result<Arc<Reading<T>>> {
        let book = Mutex::new(TopicTail::new(BYTES));
        let reading = Arc::new(Reading { book, loaded: watch::Sender::new(None) });
        let (tail, its) = (self.clone(), reading.clone());
        std::thread::Builder::new().name("tail".into()).spawn(move || {
            let cause = tail.run(&its).err().map_or("Weir is stopping".into(), |e| tail.fault(e));
            tail.current().take_if(|(current, _)| Arc::ptr_eq(current, &its));
            its.loaded.send_replace(Some(Err(cause)));
        })?;
        Ok(reading)
    }

    /// Once this has said no, the next question starts another reading.
    fn is_wanted(&self, reading: &Arc<Reading<T>>) -> bool {
        let mut current = self.current();
        current.take_if(|(_, asked_at)| asked_at.elapsed() > LINGER);
        let is_current = current.as_ref().is_some_and(|(one, _)| Arc::ptr_eq(one, reading));
        is_current && !self.stop.is_cancelled()
    }

    fn run(&self, reading: &Arc<Reading<T>>) -> Result<()> {
        let (kafka, topic) = (&self.kafka, &self.topic);
        let mut count = kafka.admin.partitions(topic)?;
        let partitions: Vec<_> = (0..count).map(|number| (topic.clone(), number)).collect();
        let extents = kafka.admin.offset_ranges(&partitions)?;
        let reader = Reader::new(&kafka.cluster, topic, Reader::LOW_LATENCY)?;
        // The end of each partition that has not been read up to it.
        let mut unread = BTreeMap::new();
        for (partition, extent) in (0..).zip(&extents) {
            let start = extent.start.max(extent.end - self.depth / i64::from(count));
            reading.book().is_truncated |= start > extent.start;
            reader.add(topic, partition, start)?;
            unread.extend((start < extent.end).then_some((partition, extent.end)));
        }
        let (mut decoder, mut surveyed_at) = (self.registry.decoder(), Instant::now());
        while self.is_wanted(reading) {
            if unread.is_empty() && reading.loaded.borrow().is_none() {
                reading.loaded.send_replace(Some(Ok(())));
            }
            if let Some(record) = reader.poll(if unread.is_empty() { 10 * POLL } else { POLL })? {
                let (partition, offset) = (record.partition(), record.offset());
                let Some((event, bytes)) = self.decode(&mut decoder, &record, reading) else {
                    reading.book().is_truncated = true;
                    continue;
                };
                let line = reading.book().add(partition, offset, event, bytes);
                if extents.get(partition as usize).is_none_or(|extent| offset >= extent.end) {
                    unread.remove(&partition);
                    self.news.send(line).ok();
                }
            } else if !unread.is_empty() {
                // Only the reader knows of the transaction markers that it has passed.
                let next = reader.positions()?;
                unread.retain(|partition, end| next.get(&(topic.clone(), *partition)) < Some(end));
            }
            if surveyed_at.elapsed() > SURVEY {
                let now = kafka.admin.partitions(topic).unwrap_or(count).max(count);
                (count..now).try_for_each(|partition| reader.add(topic, partition, 0))?;
                (count, surveyed_at) = (now, Instant::now());
            }
        }
        Ok(())
    }

    /// With the size of its JSON. `None` for a record that is not Weir's.
    fn decode(
        &self,
        decoder: &mut Decoder,
        record: &BorrowedMessage,
        reading: &Arc<Reading<T>>,
    ) -> Option<(T, usize)> {
        let parse = |json: &[u8]| Some((serde_json::from_slice(json).ok()?, json.len()));
        loop {
            match decoder.frame(record) {
                Frame::Json(json) => return parse(json),
                Frame::Avro(datum) => return parse(datum.json().ok()?.as_bytes()),
                Frame::Pending(_) if self.is_wanted(reading) => std::thread::sleep(POLL),
                Frame::Pending(_) | Frame::Invalid(_) => return None,
            }
        }
    }
}
