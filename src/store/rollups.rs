//! Hands *rollups*, the peaks of lag in each minute and each hour, to the node's Kafka producer.
//! They are made from the *chunks* in memory, each of which has five minutes of samples of one queue
//! or group. Chunks are kept for an hour, so a minute that Kafka refuses is tried for that long.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio::sync::watch;

use super::table_writer::Snapshot;
use crate::api::history::{HOUR, MINUTE, split_name};
use crate::api::rollup::{self, Period, Rollup};
use crate::api::view::View;
use crate::events::Millis;

/// Writes the rollups of one period under their keys, with the given timestamp.
pub type WriteRollups = Box<
    dyn Fn(Period, Vec<(String, Rollup)>, Millis) -> BoxFuture<'static, anyhow::Result<()>>
        + Send
        + Sync,
>;

pub struct RollupWriter {
    pub write: WriteRollups,
    pub chunks: Arc<Snapshot>,
    pub services: Arc<Snapshot>,
    /// When this node began to take the samples.
    pub started_at: Millis,
}

impl RollupWriter {
    /// Returns the start of the first minute to write. The node that left the chunks may have
    /// stopped before it wrote its last minutes, so those are repeated.
    pub fn first_minute(&self) -> Millis {
        let starts = self.chunks.views.iter().filter_map(|row| Some(split_name(row.key())?.0));
        starts.max().map_or(self.started_at - self.started_at % MINUTE, |start| start - MINUTE)
    }

    /// Writes each minute from `next` on, as soon as `sampled_at` has passed its end.
    pub async fn run(&self, mut next: Millis, mut sampled_at: watch::Receiver<Millis>) {
        let mut is_failing = false;
        while sampled_at.changed().await.is_ok() {
            let now = *sampled_at.borrow_and_update();
            next = next.max(now - now % MINUTE - HOUR - rollup::MAX_DISORDER);
            while next + MINUTE <= now {
                let outcome = self.write_minute(next, now).await;
                let was_failing = std::mem::replace(&mut is_failing, outcome.is_err());
                if let Err(error) = outcome {
                    if !was_failing {
                        tracing::warn!("the history of lag cannot be written to Kafka: {error:#}");
                    }
                    break;
                }
                next += MINUTE;
            }
        }
    }

    /// Writes one minute, and the hour that ends with it.
    async fn write_minute(&self, from: Millis, now: Millis) -> anyhow::Result<()> {
        self.write_period(Period::Minute, from, now).await?;
        if rollup::has_whole_hour(from + MINUTE, self.started_at, now) {
            self.write_period(Period::Hour, from + MINUTE - HOUR, now).await?;
        }
        Ok(())
    }

    async fn write_period(&self, period: Period, from: Millis, now: Millis) -> anyhow::Result<()> {
        let (chunks, services) = (self.chunks.clone(), self.services.clone());
        let condense = move || {
            let chunks = Vec::from_iter(chunks.views.iter().filter_map(|row| match row.value() {
                View::History(text) => Some((row.key().clone(), text.clone())),
                _ => None,
            }));
            rollup::condense(period, from, &chunks, &services.views())
        };
        let rollups = tokio::task::spawn_blocking(condense).await?;
        (self.write)(period, rollups, now).await
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use super::*;
    use crate::api::history::{CHUNK, Subject};

    #[tokio::test]
    async fn the_last_nodes_minutes_are_repeated_and_a_refused_minute_is_written_later() {
        const START: Millis = 1_766_620_800_000;
        let (written, (calls, mut called)) =
            (Arc::new(Mutex::new(Vec::new())), tokio::sync::mpsc::unbounded_channel());
        let log = written.clone();
        // Kafka refuses every write until the second sample.
        let write: WriteRollups = Box::new(move |period, rollups, now| {
            let is_refused = now < START + HOUR + MINUTE;
            let starts = rollups.iter().map(|(_, rollup)| (period, (rollup.from - START) / MINUTE));
            log.lock().unwrap().extend(starts.filter(|_| !is_refused));
            calls.send(()).unwrap();
            Box::pin(async move { if is_refused { anyhow::bail!("refused") } else { Ok(()) } })
        });
        let (chunks, services) = Default::default();
        let writer = RollupWriter { write, chunks, services, started_at: START };
        for at in [START + HOUR - 2 * CHUNK, START + HOUR - CHUNK] {
            // Each of a chunk's 60 samples is `LAG,AGE,CONSUMERS;`.
            let text = View::History("1,,1;".repeat(60).into());
            writer.chunks.views.insert(Subject::Group("g").chunk(at), text);
        }
        let (sample, sampled_at) = watch::channel(0);
        let samples = async move {
            sample.send_replace(START + HOUR);
            called.recv().await;
            sample.send_replace(START + HOUR + MINUTE);
            // The receiver is returned, since the writer's calls go on after this.
            called
        };
        tokio::join!(writer.run(writer.first_minute(), sampled_at), samples);
        let minutes = (54..60).map(|minute| (Period::Minute, minute));
        assert_eq!(*written.lock().unwrap(), Vec::from_iter(minutes.chain([(Period::Hour, 0)])));
    }
}
