//! Brings the consumers in line with the control record, in which Weir says which of the service's
//! queues are paused or throttled, and how many consumers each instance runs.
//!
//! Every change goes through `reconcile`, which starts, pauses and stops consumers, and then
//! publishes what has taken effect as an `Applied`. A queue is identified by its index in
//! `queue_configs`.

use std::collections::btree_map::{BTreeMap, Entry};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::{Notify, watch};

use super::applied::{Applied, QueueState};
use super::failure::truncate;
use super::letter_producer::LetterProducer;
use super::lock::lock;
use super::member::Member;
use super::partitions::Partition;
use super::queue::QueueConfig;
use super::throttle::{TokenBucket, instance_rate};
use crate::events::{Control, InstanceId, InstanceStatus, QueueReport, limits};

/// Starts the consumer with the given number for the queue with the given index.
type SpawnConsumer = fn(&Arc<Reconciler>, usize, u32) -> std::io::Result<Member>;

/// The state that all of the client's threads share.
pub(super) struct Reconciler {
    pub instance: InstanceId,
    pub queue_configs: Vec<QueueConfig>,
    pub letter_producer: Arc<LetterProducer>,
    pub runtime: tokio::runtime::Handle,
    pub applied: watch::Sender<Applied>,
    /// Wakes the task that sends heartbeats, so that it sends one at once.
    pub heartbeat_due: Notify,
    /// Whether the broker refuses to let this instance read Weir's commands to retry dead letters.
    pub retries_forbidden: watch::Sender<bool>,
    spawn_consumer: SpawnConsumer,
    state: Mutex<State>,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    /// The control state is not known, and nothing consumes.
    Waiting,
    /// The instance consumes without a control state, because Weir is not installed or the
    /// application has opted out with `Obey::Never`.
    Standalone,
    /// The control topic has been read, and the consumers follow it.
    Obeying,
    Stopping,
}

struct State {
    phase: Phase,
    control: Option<Arc<Control>>,
    /// Whether `control` has taken full effect.
    is_applied: bool,
    /// Why the control state cannot be read.
    control_problem: Option<String>,
    /// Why retry commands cannot be read.
    retry_problem: Option<String>,
    pools: Vec<Pool>,
}

/// The consumers of one queue.
#[derive(Default)]
pub(super) struct Pool {
    pub paused: bool,
    pub members: BTreeMap<u32, Member>,
    /// The number of records processed by consumers that have since left.
    pub processed: u64,
    /// The number of handler calls that failed.
    pub failed: u64,
    /// The time that the consumers have spent on records, without the runs of records that are
    /// still in progress.
    pub busy: Duration,
    /// The unprocessed records on the assigned partitions, if the last measurement succeeded.
    pub backlog: Option<u64>,
    /// The tokens that pay for handler calls, while the queue is throttled.
    pub bucket: Option<TokenBucket>,
    /// The number of partitions of the queue's topics, once it is known.
    pub partition_count: Option<usize>,
    /// The number of retries of this queue's letters that are running.
    retries: u32,
}

/// Marks a retry as running. The letter's queue does not count as paused until the guard is
/// dropped.
pub(super) struct RetryGuard<'a> {
    reconciler: &'a Arc<Reconciler>,
    queue: Option<usize>,
}

impl Drop for RetryGuard<'_> {
    fn drop(&mut self) {
        if let Some(queue) = self.queue {
            self.reconciler.with_pool(queue, |pool| pool.retries -= 1);
        }
    }
}

impl Pool {
    fn state(&self) -> QueueState {
        let is_idle = || self.retries == 0 && self.members.values().all(|m| m.busy_since.is_none());
        QueueState {
            paused: self.paused && is_idle(),
            consumers: self.members.values().filter(|m| m.subscribed).count() as u32,
        }
    }

    pub fn partitions(&self) -> Vec<Partition> {
        self.members.values().flat_map(|member| member.partitions.iter().cloned()).collect()
    }
}

impl Reconciler {
    pub fn new(
        instance: InstanceId,
        queue_configs: Vec<QueueConfig>,
        letter_producer: LetterProducer,
        spawn_consumer: SpawnConsumer,
    ) -> Arc<Self> {
        let queues = queue_configs
            .iter()
            .map(|queue_config| (queue_config.name.clone(), QueueState::default()))
            .collect();
        let pools = queue_configs.iter().map(|_| Pool::default()).collect();
        let applied =
            Applied { status: InstanceStatus::Starting, control: None, queues, problem: None };
        Arc::new(Self {
            instance,
            queue_configs,
            letter_producer: Arc::new(letter_producer),
            runtime: tokio::runtime::Handle::current(),
            applied: watch::Sender::new(applied),
            heartbeat_due: Notify::new(),
            retries_forbidden: watch::Sender::new(false),
            spawn_consumer,
            state: Mutex::new(State {
                phase: Phase::Waiting,
                control: None,
                is_applied: false,
                control_problem: None,
                retry_problem: None,
                pools,
            }),
        })
    }

    /// Applies the service's latest control record. `None` means that the service has none.
    pub fn obey(self: &Arc<Self>, control: Option<Arc<Control>>) {
        self.change(|state| {
            (state.phase, state.control, state.control_problem) = (Phase::Obeying, control, None);
        });
    }

    /// Lets the consumers start without the control state.
    pub fn run_standalone(self: &Arc<Self>) {
        self.change(|state| {
            if state.phase == Phase::Waiting {
                state.phase = Phase::Standalone;
            }
            state.control_problem = None;
        });
    }

    /// Stops the consumers if they were started without a control state. An instance that has read
    /// a control state keeps it.
    pub fn end_standalone(self: &Arc<Self>) {
        self.change(|state| {
            if state.phase == Phase::Standalone {
                state.phase = Phase::Waiting;
            }
        });
    }

    pub fn set_control_problem(self: &Arc<Self>, problem: String) {
        self.change(|state| state.control_problem = Some(problem));
    }

    pub fn set_retry_problem(self: &Arc<Self>, problem: Option<String>) {
        self.change(|state| state.retry_problem = problem);
    }

    pub fn stop(self: &Arc<Self>) {
        self.change(|state| state.phase = Phase::Stopping);
    }

    pub fn is_stopping(&self) -> bool {
        lock(&self.state).phase == Phase::Stopping
    }

    /// Lets a retry start, and counts it as work of `queue`. If the retry may not start, the error
    /// says why, as in "is paused".
    ///
    /// Weir sends no retry during a pause, but one may already have been on its way. `named` is the
    /// queue that the letter names, which this instance may not have.
    pub fn begin_retry<'a>(
        self: &'a Arc<Self>,
        queue: Option<usize>,
        named: Option<&str>,
    ) -> Result<RetryGuard<'a>, &'static str> {
        let mut state = lock(&self.state);
        let name = queue.map(|queue| self.queue_configs[queue].name.as_str()).or(named);
        let pauses = |control: &Control| name.map_or(control.paused, |name| control.pauses(name));
        if state.phase == Phase::Stopping {
            return Err("is stopping");
        } else if state.phase == Phase::Waiting {
            return Err("has not read its control state, so it may be paused");
        } else if state.control.as_deref().is_some_and(pauses) {
            return Err("is paused");
        } else if let Some(queue) = queue {
            state.pools[queue].retries += 1;
        }
        Ok(RetryGuard { reconciler: self, queue })
    }

    /// Asks each consumer to commit, and replaces any that could not be started. This is called
    /// once a second, which saves the consumers from reading the clock for every record.
    pub fn tick(self: &Arc<Self>) {
        let mut state = lock(&self.state);
        self.reconcile(&mut state);
        state.pools.iter().flat_map(|pool| pool.members.values()).for_each(Member::request_commit);
    }

    /// Reads or changes one pool. While a control record is not fully applied, it also publishes
    /// the progress.
    pub fn with_pool<T>(self: &Arc<Self>, queue: usize, act: impl FnOnce(&mut Pool) -> T) -> T {
        let mut state = lock(&self.state);
        let result = act(&mut state.pools[queue]);
        if !state.is_applied {
            self.publish(&mut state);
        }
        result
    }

    /// Changes the members or the partitions of one pool, and always publishes the result.
    pub fn with_members(self: &Arc<Self>, queue: usize, act: impl FnOnce(&mut Pool)) {
        let mut state = lock(&self.state);
        act(&mut state.pools[queue]);
        self.update_throttle(&mut state, queue);
        self.publish(&mut state);
    }

    pub fn has_throttled_queue(&self) -> bool {
        lock(&self.state).pools.iter().any(|pool| pool.bucket.is_some())
    }

    /// Returns the applied state and the figures of each queue, taken under one lock.
    pub fn report(&self) -> (Applied, Vec<QueueReport>) {
        let state = lock(&self.state);
        let reports = self.queue_configs.iter().zip(&state.pools).map(|(queue_config, pool)| {
            let members = || pool.members.values();
            let running: Duration = members().filter_map(|m| Some(m.busy_since?.elapsed())).sum();
            let QueueState { paused, consumers } = pool.state();
            QueueReport {
                name: queue_config.name.clone(),
                paused: Some(paused),
                paused_by_application: None,
                consumers: Some(consumers),
                backlog: pool.backlog,
                processed: Some(pool.processed + members().map(Member::processed).sum::<u64>()),
                failed: Some(pool.failed),
                busy_ms: Some((pool.busy + running).as_micros() as f64 / 1_000.0),
            }
        });
        (self.applied.borrow().clone(), reports.collect())
    }

    /// Changes the state and reconciles, unless the client is stopping.
    fn change(self: &Arc<Self>, act: impl FnOnce(&mut State)) {
        let mut state = lock(&self.state);
        if state.phase != Phase::Stopping {
            act(&mut state);
            self.reconcile(&mut state);
        }
    }

    /// Returns whether a queue should be paused, and how many consumers it should have.
    fn wanted(&self, state: &State, queue_config: &QueueConfig) -> (bool, u32) {
        let control = state.control.as_deref();
        let paused = control.is_some_and(|control| control.pauses(&queue_config.name));
        let share = control.and_then(|control| control.share(&queue_config.name, &self.instance));
        match state.phase {
            Phase::Waiting => (false, 0),
            Phase::Stopping => (paused, 0),
            _ => (paused, share.unwrap_or(queue_config.consumers).min(limits::CONSUMERS)),
        }
    }

    fn reconcile(self: &Arc<Self>, state: &mut State) {
        for (queue, queue_config) in self.queue_configs.iter().enumerate() {
            let (paused, count) = self.wanted(state, queue_config);
            let pool = &mut state.pools[queue];
            pool.paused = paused;
            for (number, member) in &mut pool.members {
                // A consumer whose number is beyond the count is told to leave.
                member.instruct(paused, *number >= count);
            }
            // If a leaving consumer still has a number, the first call of `tick` after it has left
            // starts its replacement.
            for number in 0..count {
                if let Entry::Vacant(entry) = pool.members.entry(number) {
                    match (self.spawn_consumer)(self, queue, number) {
                        Ok(member) => entry.insert(member),
                        Err(error) => {
                            tracing::warn!(queue = %queue_config.name, "cannot start a consumer: {error}");
                            break;
                        }
                    };
                }
            }
            self.update_throttle(state, queue);
        }
        self.publish(state);
    }

    /// Sets a queue's rate on this instance, from the control record and the assigned partitions.
    fn update_throttle(&self, state: &mut State, queue: usize) {
        let name = &self.queue_configs[queue].name;
        let control = state.control.as_deref().and_then(|control| control.queues.get(name));
        let pool = &mut state.pools[queue];
        if let Some(control) = control.filter(|control| control.rate.is_some()) {
            let rate = instance_rate(control, &pool.partitions(), pool.partition_count);
            let now = Instant::now();
            pool.bucket.get_or_insert_with(|| TokenBucket::new(now)).set_rate(rate, now);
        } else {
            pool.bucket = None;
        }
        for member in pool.members.values_mut() {
            member.set_throttled(pool.bucket.is_some());
        }
    }

    /// Updates `applied`, and asks for an early heartbeat if Weir should hear of the change at
    /// once.
    fn publish(&self, state: &mut State) {
        let pools = || self.queue_configs.iter().zip(&state.pools);
        let is_applied = pools().all(|(queue_config, pool)| {
            let (paused, consumers) = self.wanted(state, queue_config);
            pool.state() == QueueState { paused, consumers }
                && pool.members.values().all(|member| !member.leaving)
        });
        self.applied.send_if_modified(|old| {
            let queues = pools()
                .map(|(queue_config, pool)| (queue_config.name.clone(), pool.state()))
                .collect();
            let problem =
                state.control_problem.as_ref().or(state.retry_problem.as_ref()).map(truncate);
            let mut new = Applied { queues, problem, ..old.clone() };
            match state.phase {
                Phase::Standalone | Phase::Obeying => {
                    new.status = InstanceStatus::Up;
                    if is_applied {
                        new.control.clone_from(&state.control);
                    }
                    let pause_changed =
                        new.queues.keys().any(|name| new.paused(name) != old.paused(name));
                    if pause_changed || (is_applied && new != *old) {
                        self.heartbeat_due.notify_one();
                    }
                }
                Phase::Stopping if is_applied => new.status = InstanceStatus::Stopping,
                Phase::Stopping => {}
                Phase::Waiting => new.status = InstanceStatus::Starting,
            }
            let is_notable = new.status != old.status || new.problem != old.problem;
            if is_notable && state.phase != Phase::Stopping {
                self.heartbeat_due.notify_one();
            }
            let changed = new != *old;
            *old = new;
            changed
        });
        state.is_applied = is_applied;
    }
}
