//! Shares one role's tasks among the nodes, through nothing but a consumer group. A *task* is a
//! loop that one node runs at a time, and a *role* is a kind of task, such as reading heartbeats.
//!
//! The group subscribes to a topic only to be assigned its partitions, and the node that is given
//! partition N runs task N. The member reads no records, so a task that takes long to restore
//! cannot make its node miss the group's deadline.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::Result;
use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, Rebalance};
use rdkafka::error::KafkaError;

use super::context::Context;
use super::task::{Fatal, Role, Task};
use crate::kafka::{Cluster, CreateClient, KafkaClient, Logged, Signal};

/// The longest time between two polls of a member, which are due within `max.poll.interval.ms`.
/// A rebalance, the end of a task and a shutdown each end the wait at once.
const POLL_INTERVAL: Duration = Duration::from_secs(10);

/// The tasks of one role.
pub struct TaskGroup {
    pub role: Role,
    /// How many tasks there are. A partition of the group's topic with this number or a higher one
    /// has no task.
    pub tasks: i32,
    pub work: Arc<Work>,
}

/// Claims one task, and runs it until it is revoked or fails.
type Work = dyn Fn(&Task) -> Result<()> + Send + Sync;

/// This node's member of the consumer group.
type Member = BaseConsumer<Assignment>;

/// Runs the tasks that the group assigns to this node, until the node stops.
///
/// A task that fails may have been fenced, or may not know whether its last transaction was
/// committed. So the node then stops all tasks of the role and joins the group again.
pub fn run(context: &Arc<Context>, group: &TaskGroup) -> Result<()> {
    let group_id = group.role.group_id(&context.kafka.prefix);
    let rejoins = metrics::counter!("weir_rejoins_total", "role" => group.role.name());
    let mut has_logged_refusal = false;
    let signal = Arc::<Signal>::default();
    let (stop, at_stop) = (context.stop.clone(), signal.clone());
    context.tokio.spawn(async move {
        stop.cancelled().await;
        at_stop.raise();
    });
    loop {
        let member = Arc::new(join(context, group.role, &signal)?);
        let mut outcomes = Vec::new();
        while outcomes.is_empty() && !context.stop.is_cancelled() {
            member.wait_for_events(&signal, POLL_INTERVAL);
            match member.poll(Duration::ZERO) {
                Some(Err(error @ KafkaError::MessageConsumptionFatal(_))) => {
                    outcomes.push(Err(error.into()))
                }
                // librdkafka reports a refusal only once, so it is logged even during an outage.
                Some(Err(error)) if is_refusal(&error) && !has_logged_refusal => {
                    has_logged_refusal = true;
                    tracing::warn!("cannot join the group {group_id}: {error}");
                }
                _ => {}
            }
            outcomes.extend(supervise(context, group, &member, &signal)?);
        }
        member.context().stop_tasks(|_| true);
        drop(member);
        for error in outcomes.into_iter().filter_map(Result::err) {
            if error.is::<Fatal>() {
                return Err(error);
            }
            rejoins.increment(1);
            if context.kafka.status.check().is_ok() {
                tracing::warn!("giving up the work of {group_id} to join it again: {error:#}");
            }
        }
        if !context.sleep_unless_stopped(Duration::from_secs(1)) {
            return Ok(());
        }
    }
}

/// Returns whether the broker refused this node, as opposed to not answering.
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

fn join(context: &Context, role: Role, signal: &Arc<Signal>) -> Result<KafkaClient<Member>> {
    let mut member = create_member(&context.kafka.cluster, &role.group_id(&context.kafka.prefix))?;
    member.raise_on_events(signal.clone());
    member.subscribe(&[&context.topic(role.assignment_topic())])?;
    Ok(member)
}

/// Builds a consumer that joins its group once it subscribes.
pub(super) fn create_member(cluster: &Cluster, group_id: &str) -> Result<KafkaClient<Member>> {
    let defaults = [
        ("group.id", group_id),
        ("partition.assignment.strategy", "cooperative-sticky"),
        ("session.timeout.ms", "6000"),
        ("heartbeat.interval.ms", "500"),
        ("max.poll.interval.ms", "60000"),
        ("auto.offset.reset", "latest"),
        // If the topic is deleted and recreated, its partitions are assigned only after a refresh.
        ("topic.metadata.refresh.interval.ms", "10000"),
    ];
    Ok(cluster.consumer(group_id, &defaults).create_client(Assignment::default())?)
}

/// Starts the tasks that are newly assigned, and returns the outcomes of those that have ended.
/// A task raises `at_end` when it ends.
fn supervise(
    context: &Arc<Context>,
    group: &TaskGroup,
    member: &Arc<KafkaClient<Member>>,
    at_end: &Arc<Signal>,
) -> Result<Vec<Result<()>>> {
    let mut ended = Vec::new();
    for (&number, thread) in member.context().tasks().range_mut(..group.tasks) {
        match thread {
            None => *thread = Some(TaskThread::start(context, group, number, member, at_end)?),
            Some(thread) => ended.extend(thread.has_ended().then_some(number)),
        }
    }
    Ok(member.context().stop_tasks(|number| ended.contains(&number)))
}

struct TaskThread {
    /// The task sets this itself if it ends before it is revoked.
    is_revoked: Arc<AtomicBool>,
    signal: Arc<Signal>,
    handle: JoinHandle<Result<()>>,
}

impl TaskThread {
    fn start(
        context: &Arc<Context>,
        group: &TaskGroup,
        number: i32,
        member: &Arc<KafkaClient<Member>>,
        at_end: &Arc<Signal>,
    ) -> Result<Self> {
        let (is_revoked, signal) = (Arc::<AtomicBool>::default(), Arc::<Signal>::default());
        let (role, work, member) = (group.role, group.work.clone(), member.clone());
        let group_metadata = Box::new(move || member.group_metadata());
        let (flag, end) = (is_revoked.clone(), TaskEnd(is_revoked.clone(), at_end.clone()));
        let task = Task::new(context.clone(), role, number, flag, signal.clone(), group_metadata);
        let name = format!("{}-{number}", role.name());
        let handle = std::thread::Builder::new().name(name).spawn(move || {
            let _end = end;
            run_task(task, role, &*work)
        })?;
        Ok(Self { is_revoked, signal, handle })
    }

    fn has_ended(&self) -> bool {
        self.is_revoked.load(Ordering::Relaxed)
    }

    fn revoke(&self) {
        self.is_revoked.store(true, Ordering::Relaxed);
        self.signal.raise();
    }
}

/// Sets a task's `is_revoked` and wakes the member's thread when the task ends, also by a panic.
struct TaskEnd(Arc<AtomicBool>, Arc<Signal>);

impl Drop for TaskEnd {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
        self.1.raise();
    }
}

fn run_task(task: Task, role: Role, work: &Work) -> Result<()> {
    let running = metrics::gauge!("weir_slots", "role" => role.name());
    running.increment(1);
    let outcome = work(&task);
    drop(task);
    super::allocator::release_freed_memory();
    running.decrement(1);
    outcome
}

/// The partitions that the group has assigned to this node, each with its task once that runs.
#[derive(Default)]
pub(super) struct Assignment(Mutex<BTreeMap<i32, Option<TaskThread>>>);

impl Assignment {
    fn tasks(&self) -> MutexGuard<'_, BTreeMap<i32, Option<TaskThread>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Revokes the chosen tasks and returns their outcomes. It waits for their threads to end, so
    /// that the next owner never overlaps with them.
    fn stop_tasks(&self, is_chosen: impl Fn(i32) -> bool) -> Vec<Result<()>> {
        let threads: Vec<_> = self
            .tasks()
            .extract_if(.., |number, _| is_chosen(*number))
            .filter_map(|(_, thread)| thread)
            .collect();
        threads.iter().for_each(TaskThread::revoke);
        let panicked = |_| Err(Fatal("a task panicked".into()).into());
        threads.into_iter().map(|thread| thread.handle.join().unwrap_or_else(panicked)).collect()
    }
}

impl ClientContext for Assignment {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        Logged.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        Logged.error(error, reason);
    }
}

impl ConsumerContext for Assignment {
    fn pre_rebalance(&self, _: &Member, rebalance: &Rebalance) {
        match rebalance {
            Rebalance::Assign(_) => return,
            Rebalance::Revoke(revoked) => self
                .stop_tasks(|number| revoked.elements().iter().any(|it| it.partition() == number)),
            Rebalance::Error(_) => self.stop_tasks(|_| true),
        };
    }

    fn post_rebalance(&self, member: &Member, rebalance: &Rebalance) {
        if let Rebalance::Assign(assigned) = rebalance {
            // The member has no use for records. If the pause fails, it only fetches some in vain.
            member.pause(assigned).ok();
            self.tasks().extend(assigned.elements().iter().map(|it| (it.partition(), None)));
        }
    }
}
