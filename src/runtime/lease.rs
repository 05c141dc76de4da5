//! Sharing work between copies, through nothing but a consumer group.
//!
//! A group subscribes to a topic only for its partitions: each is a slot, and its owner runs one
//! task on a thread of its own. The task has its own reader and a transactional id that is fixed to
//! the slot. It commits with the group's metadata, so a copy that lost the slot cannot commit.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, Rebalance};
use rdkafka::error::KafkaError;
use rdkafka::{ClientContext, TopicPartitionList};

use super::Context;
use super::bookmarks::Bookmarks;
use crate::events::Topic;
use crate::kafka::{Logged, Reader, Record, Transactor};

/// A fault that joining again would only repeat. It ends the process.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Fatal(pub String);

/// The right to work on one slot.
pub struct Lease {
    pub context: Arc<Context>,
    pub slot: i32,
    role: &'static str,
    member: Arc<BaseConsumer<Tasks>>,
    revoked: Arc<AtomicBool>,
    transactor: Transactor,
    /// What the last owner left, once it has been needed.
    pub bookmarks: OnceCell<Option<Bookmarks>>,
}

impl Lease {
    pub fn is_held(&self) -> bool {
        !self.revoked.load(Ordering::Relaxed)
    }

    /// Waits for as long as the lease is held.
    pub fn wait_until(&self, is_ready: impl Fn() -> bool) {
        while !is_ready() && self.is_held() {
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    /// The journaled settings, once they have been read.
    pub fn settings(&self) -> Result<Arc<crate::domain::settings::Settings>> {
        self.wait_until(|| self.context.settings().is_some());
        self.context.settings().ok_or_else(|| anyhow!("the configuration has not been read"))
    }

    pub fn reader(&self, defaults: &[(&str, &str)]) -> Result<Reader> {
        Reader::new(&self.context.options.cluster, &group(&self.context, self.role), defaults)
    }

    pub fn name(&self) -> String {
        format!("{}.{}", self.role, self.slot)
    }

    /// `next` must not be empty: it is by its offsets that the group fences a former owner.
    pub fn commit(&self, records: Vec<Record>, next: Vec<(Topic, i32, i64)>) -> Result<()> {
        let bookmarks = Bookmarks::new(&self.context, next);
        self.commit_offsets(records, &bookmarks, &bookmarks.offsets(&self.context)?)
    }

    /// Like [`commit`](Self::commit), for the offsets of any topics.
    pub fn commit_offsets(
        &self,
        mut records: Vec<Record>,
        bookmarks: &Bookmarks,
        offsets: &TopicPartitionList,
    ) -> Result<()> {
        records.push(bookmarks.record(self.name()));
        let started = Instant::now();
        self.transactor.commit(&records, offsets, || {
            self.is_held().then(|| self.member.group_metadata()).flatten()
        })?;
        metrics::histogram!("weir_transaction_duration_seconds", "role" => self.role)
            .record(started.elapsed());
        Ok(())
    }
}

fn group(context: &Context, role: &str) -> String {
    format!("{}.{role}", context.options.prefix)
}

struct Task {
    revoked: Arc<AtomicBool>,
    thread: JoinHandle<Result<()>>,
}

/// The slots that the group gave us, and the task of each once it has started.
#[derive(Default)]
struct Tasks(Mutex<BTreeMap<i32, Option<Task>>>);

impl Tasks {
    fn slots(&self) -> MutexGuard<'_, BTreeMap<i32, Option<Task>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns once their threads have ended, so that the next owner never overlaps with them.
    fn stop(&self, is_revoked: impl Fn(i32) -> bool) -> Vec<Result<()>> {
        let tasks: Vec<_> = self
            .slots()
            .extract_if(.., |slot, _| is_revoked(*slot))
            .filter_map(|(_, task)| task)
            .collect();
        tasks.iter().for_each(|task| task.revoked.store(true, Ordering::Relaxed));
        tasks
            .into_iter()
            .map(|task| {
                task.thread.join().unwrap_or_else(|_| Err(Fatal("a task panicked".into()).into()))
            })
            .collect()
    }
}

impl ClientContext for Tasks {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        Logged.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        Logged.error(error, reason);
    }
}

impl ConsumerContext for Tasks {
    fn pre_rebalance(&self, _: &BaseConsumer<Self>, rebalance: &Rebalance) {
        match rebalance {
            Rebalance::Assign(_) => return,
            Rebalance::Revoke(gone) => {
                self.stop(|slot| gone.elements().iter().any(|one| one.partition() == slot))
            }
            Rebalance::Error(_) => self.stop(|_| true),
        };
    }

    fn post_rebalance(&self, member: &BaseConsumer<Self>, rebalance: &Rebalance) {
        if let Rebalance::Assign(new) = rebalance {
            // The member has no use for the records. If the pause fails, it only fetches some.
            member.pause(new).ok();
            self.slots().extend(new.elements().iter().map(|one| (one.partition(), None)));
        }
    }
}

/// Runs `work` for each slot that this copy is given, until the process stops. When one fails, its
/// outcome may be unknown or it may be fenced: all are dropped, and the copy joins the group anew.
pub fn hold(
    context: &Arc<Context>,
    role: &'static str,
    topic: Topic,
    has_work: impl Fn(i32) -> bool,
    work: impl Fn(&Lease) -> Result<()> + Send + Sync + 'static,
) -> Result<()> {
    let work = Arc::new(work);
    let (mut complaint, rejoins) = (None, metrics::counter!("weir_rejoins_total", "role" => role));
    loop {
        let member = Arc::new(join(context, role, topic)?);
        let tasks = member.context();
        let mut outcomes = Vec::new();
        while outcomes.is_empty() && !context.stop.is_cancelled() {
            match member.poll(Duration::from_millis(250)) {
                Some(Err(error @ KafkaError::MessageConsumptionFatal(_))) => {
                    outcomes.push(Err(error.into()))
                }
                // librdkafka says this once, so it is logged even while Kafka counts as away.
                Some(Err(error))
                    if is_refusal(&error) && complaint.replace(error.clone()).is_none() =>
                {
                    tracing::warn!("cannot join the group {}: {error}", group(context, role));
                }
                _ => {}
            }
            let mut ended = Vec::new();
            for (slot, task) in tasks.slots().iter_mut().filter(|(slot, _)| has_work(**slot)) {
                match task {
                    None => *task = Some(start(context, role, *slot, &member, work.clone())?),
                    Some(task) => ended.extend(task.thread.is_finished().then_some(*slot)),
                }
            }
            outcomes.extend(tasks.stop(|slot| ended.contains(&slot)));
        }
        tasks.stop(|_| true);
        drop(member);
        for error in outcomes.into_iter().filter_map(Result::err) {
            if error.is::<Fatal>() {
                return Err(error);
            }
            rejoins.increment(1);
            if context.kafka.check().is_ok() {
                tracing::warn!(
                    "giving up the work of {} to join it again: {error:#}",
                    group(context, role)
                );
            }
        }
        if !context.rest(Duration::from_secs(1)) {
            return Ok(());
        }
    }
}

/// Whether the broker said no, as opposed to not answering.
fn is_refusal(error: &KafkaError) -> bool {
    use rdkafka::error::RDKafkaErrorCode::*;
    matches!(
        error.rdkafka_error_code(),
        Some(
            GroupAuthorizationFailed
                | TopicAuthorizationFailed
                | InvalidSessionTimeout
                | InconsistentGroupProtocol
        )
    )
}

fn join(context: &Context, role: &str, topic: Topic) -> Result<BaseConsumer<Tasks>> {
    let group = group(context, role);
    let defaults = [
        ("partition.assignment.strategy", "cooperative-sticky"),
        ("session.timeout.ms", "6000"),
        ("heartbeat.interval.ms", "500"),
        ("max.poll.interval.ms", "60000"),
        ("auto.offset.reset", "latest"),
        // A topic that was deleted and is back gives its slots again only after a refresh.
        ("topic.metadata.refresh.interval.ms", "10000"),
    ];
    let mut config = context.options.cluster.consumer(&group, &defaults);
    let member: BaseConsumer<Tasks> =
        config.set("group.id", &group).create_with_context(Tasks::default())?;
    member.subscribe(&[&context.topic(topic)])?;
    Ok(member)
}

fn start(
    context: &Arc<Context>,
    role: &'static str,
    slot: i32,
    member: &Arc<BaseConsumer<Tasks>>,
    work: Arc<impl Fn(&Lease) -> Result<()> + Send + Sync + 'static>,
) -> Result<Task> {
    let revoked = Arc::new(AtomicBool::new(false));
    let (context, member, flag) = (context.clone(), member.clone(), revoked.clone());
    let thread = std::thread::Builder::new().name(format!("{role}-{slot}")).spawn(move || {
        let id = format!("{}.{slot}", group(&context, role));
        let transactor = Transactor::claim(&context.options.cluster, &context.options.prefix, &id);
        let transactor = transactor
            .map_err(|error| anyhow!("cannot take the transactional id {id}: {error}"))?;
        let held = metrics::gauge!("weir_slots", "role" => role);
        held.increment(1);
        let outcome = work(&Lease {
            context,
            slot,
            role,
            member,
            revoked: flag,
            transactor,
            bookmarks: OnceCell::new(),
        });
        held.decrement(1);
        outcome
    })?;
    Ok(Task { revoked, thread })
}
