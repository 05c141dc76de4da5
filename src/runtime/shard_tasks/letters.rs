//! The work outside Kafka transactions for a *letter shard*, the state machine that retries one
//! partition of dead letters.
//!
//! [`DeliverySidecar`] writes the attempts to make, and the letters' *rows* for the API, to Redis.
//! This module adds three jobs. It reads the letters' payloads back from Kafka. It checks that Weir
//! can write each service's *control topic*, which carries its retry commands. And it looks up the
//! *readers* of topics, so that the dry run of a replay can name the groups that would see the
//! records. Each job has a thread of its own, so the shard never waits for the broker.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::control_topics::{self, TopicChecker};
use super::delivery::DeliverySidecar;
use super::group_lookup::GroupLookup;
use super::shared_retries::SweeperHandle;
use super::worker::{Worker, WorkerStatus};
use crate::domain::dead_letters::{Arrival, Key, Letters};
use crate::domain::journal::Entry;
use crate::events::{Millis, Payload};
use crate::runtime::batch::Batch;
use crate::runtime::context::Context;
use crate::runtime::drivers::dead_letters::LetterDriver;
use crate::runtime::payloads::Fetcher;
use crate::runtime::shard::{NextStep, Sidecar};

/// For this long, the shard polls for the result of a topic check every few milliseconds. After
/// that it looks only when it wakes anyway.
const EAGER_WAIT: Duration = Duration::from_millis(500);

/// A worker that takes offsets on the payloads topic, and answers with their payloads. A payload is
/// `None` if compaction has removed it.
type PayloadFetcher = Worker<Vec<Key>, (Key, Option<Payload>)>;

pub struct LetterSidecar {
    delivery: DeliverySidecar,
    fetcher: PayloadFetcher,
    /// Whether the current fetch is not for retries, but recovers the error texts that storage
    /// format 1 left out of the state.
    is_backfill: bool,
    topic_checker: TopicChecker,
    group_lookup: GroupLookup,
    /// Removes the retry commands that earlier versions of Weir wrote to the control topic that all
    /// services read. Only the first letter shard has it.
    _sweeper: Option<SweeperHandle>,
}

impl LetterSidecar {
    pub fn start(context: &Arc<Context>, shard: i32, delivery: DeliverySidecar) -> Result<Self> {
        Ok(Self {
            delivery,
            fetcher: new_fetcher(context.clone(), shard),
            is_backfill: false,
            topic_checker: control_topics::new_checker(context.clone(), shard),
            group_lookup: GroupLookup::new(context.clone(), shard),
            _sweeper: (shard == 0).then(|| SweeperHandle::spawn(context.clone())).transpose()?,
        })
    }

    /// Gives `letters` the answers that have come, and starts the next requests. Returns when the
    /// shard should call again; `max` picks the sooner of two such times.
    fn poll(&mut self, letters: &mut Letters, now: Millis) -> Result<NextStep> {
        self.group_lookup.poll(letters.wants_readers())?;
        Ok(self.check_topics(letters, now)?.max(self.fetch_payloads(letters, now)?))
    }

    fn check_topics(&mut self, letters: &mut Letters, now: Millis) -> Result<NextStep> {
        let take = |(service, access)| letters.set_topic_access(service, access, now);
        match self.topic_checker.poll(take)? {
            WorkerStatus::Finished => return Ok(NextStep::Soon),
            WorkerStatus::Busy(time) => return Ok(NextStep::soon_if(time < EAGER_WAIT)),
            WorkerStatus::Idle => {}
        }
        let requests = letters.control_topics_to_check(now);
        if requests.is_empty() {
            return Ok(NextStep::WhenDue);
        }
        self.topic_checker.request(requests);
        Ok(NextStep::Soon)
    }

    fn fetch_payloads(&mut self, letters: &mut Letters, now: Millis) -> Result<NextStep> {
        let status = self.fetcher.poll(|(key, payload)| match self.is_backfill {
            true => letters.backfill_error(key, payload),
            false => letters.cache_payload(key, payload),
        })?;
        if !matches!(status, WorkerStatus::Idle) {
            return Ok(NextStep::Soon);
        }
        let mut wanted = letters.wanted_payloads(now);
        self.is_backfill = wanted.is_empty();
        if self.is_backfill {
            wanted = letters.letters_to_backfill();
        }
        if wanted.is_empty() {
            return Ok(NextStep::WhenDue);
        }
        self.fetcher.request(wanted);
        Ok(NextStep::Soon)
    }
}

impl Sidecar<LetterDriver> for LetterSidecar {
    fn admits(&mut self, entry: &Entry) -> bool {
        Sidecar::<LetterDriver>::admits(&mut self.delivery, entry)
    }

    fn before_tick(&mut self, driver: &mut LetterDriver, now: Millis) -> Result<NextStep> {
        // While rows change faster than Redis takes them, the shard slows down its work on letters.
        driver.machine_mut().set_rows_behind(self.delivery.are_rows_behind(), now);
        Ok(self.poll(driver.machine_mut(), now)?.max(self.delivery.before_tick(driver, now)?))
    }

    fn after_commit(
        &mut self,
        driver: &mut LetterDriver,
        batch: Batch,
        now: Millis,
    ) -> Result<NextStep> {
        Ok(self
            .delivery
            .after_commit(driver, batch, now)?
            .max(self.poll(driver.machine_mut(), now)?))
    }
}

fn new_fetcher(context: Arc<Context>, shard: i32) -> PayloadFetcher {
    PayloadFetcher::new(format!("payloads-{shard}"), move |inbox| {
        let mut fetcher = Fetcher::new(&context.kafka, shard);
        inbox.serve(|keys, answer| {
            let found =
                |key, arrival: Option<Arrival>| answer((key, arrival.and_then(|it| it.letter)));
            if let Err(error) = fetcher.fetch(&keys, found) {
                tracing::debug!("payloads are asked for again: {error:#}");
            }
        });
    })
}
