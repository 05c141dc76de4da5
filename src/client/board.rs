//! Where what Weir wants meets what the consumers do. Every change goes through one function,
//! which starts and dismisses consumers and publishes what has taken effect.

use std::collections::btree_map::{BTreeMap, Entry};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{Notify, watch};

use super::assignment::Partition;
use super::courier::Courier;
use super::failure::cut;
use super::queue::Plan;
use super::seat::{Member, Seat};
use super::{Applied, QueueState, lock};
use crate::events::{Control, InstanceId, InstanceStatus, QueueReport, limits};

pub(super) struct Board {
    pub instance: InstanceId,
    pub plans: Vec<Plan>,
    pub courier: Arc<Courier>,
    pub runtime: tokio::runtime::Handle,
    pub applied: watch::Sender<Applied>,
    /// Asks for a heartbeat now.
    pub news: Notify,
    /// Whether the broker refuses to let this instance read its retry commands.
    pub retries_forbidden: watch::Sender<bool>,
    state: Mutex<State>,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    /// The control state is not known, and nothing consumes.
    Waiting,
    /// It consumes with no control state, because Weir is not installed or is not to be obeyed.
    Guessing,
    Obeying,
    Stopping,
}

struct State {
    phase: Phase,
    control: Option<Arc<Control>>,
    /// Whether `control` has taken full effect.
    settled: bool,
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
    /// By consumers that have left.
    pub processed: u64,
    /// In bursts that have ended.
    pub busy: Duration,
    pub backlog: Option<u64>,
    /// The retries of this queue's letters that are running now.
    retries: u32,
}

/// Lasts while a retry runs. The queue of its letter does not count as paused until then.
pub(super) struct Admission<'a> {
    board: &'a Arc<Board>,
    queue: Option<usize>,
}

impl Drop for Admission<'_> {
    fn drop(&mut self) {
        if let Some(queue) = self.queue {
            self.board.with_pool(queue, |pool| pool.retries -= 1);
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

impl Board {
    pub fn new(instance: InstanceId, plans: Vec<Plan>, courier: Courier) -> Arc<Self> {
        let queues = plans.iter().map(|plan| (plan.name.clone(), QueueState::default())).collect();
        let pools = plans.iter().map(|_| Pool::default()).collect();
        let applied =
            Applied { status: InstanceStatus::Starting, control: None, queues, problem: None };
        Arc::new(Self {
            instance,
            plans,
            courier: Arc::new(courier),
            runtime: tokio::runtime::Handle::current(),
            applied: watch::Sender::new(applied),
            news: Notify::new(),
            retries_forbidden: watch::Sender::new(false),
            state: Mutex::new(State {
                phase: Phase::Waiting,
                control: None,
                settled: false,
                control_problem: None,
                retry_problem: None,
                pools,
            }),
        })
    }

    /// Takes the service's current state.
    pub fn obey(self: &Arc<Self>, control: Option<Arc<Control>>) {
        self.change(|state| {
            (state.phase, state.control, state.control_problem) = (Phase::Obeying, control, None);
        });
    }

    /// Lets the consumers start without the control state.
    pub fn stop_waiting(self: &Arc<Self>) {
        self.change(|state| {
            if state.phase == Phase::Waiting {
                state.phase = Phase::Guessing;
            }
            state.control_problem = None;
        });
    }

    /// Stops consumers that were started without a control state. Others keep the last state.
    pub fn wait_again(self: &Arc<Self>) {
        self.change(|state| {
            if state.phase == Phase::Guessing {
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

    /// Lets a retry start, as work of `queue` if its letter has one, or says what this instance is
    /// instead. Weir sends none during a pause, but one may have been on its way.
    pub fn admit<'a>(
        self: &'a Arc<Self>,
        queue: Option<usize>,
        named: Option<&str>,
    ) -> Result<Admission<'a>, &'static str> {
        let mut state = lock(&self.state);
        let name = queue.map(|queue| self.plans[queue].name.as_str()).or(named);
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
        Ok(Admission { board: self, queue })
    }

    /// Has each consumer commit, which spares it a look at the clock for every record, and
    /// replaces any that could not be started.
    pub fn tick(self: &Arc<Self>) {
        let mut state = lock(&self.state);
        self.reconcile(&mut state);
        state.pools.iter().flat_map(|pool| pool.members.values()).for_each(Member::ask_to_commit);
    }

    /// Reads or changes one pool, and publishes the effect on a command that is under way.
    pub fn with_pool<T>(self: &Arc<Self>, queue: usize, act: impl FnOnce(&mut Pool) -> T) -> T {
        let mut state = lock(&self.state);
        let result = act(&mut state.pools[queue]);
        if !state.settled {
            self.publish(&mut state);
        }
        result
    }

    /// Like [`with_pool`](Self::with_pool), for a change in who is in the pool.
    pub fn with_members(self: &Arc<Self>, queue: usize, act: impl FnOnce(&mut Pool)) {
        let mut state = lock(&self.state);
        act(&mut state.pools[queue]);
        self.publish(&mut state);
    }

    /// What is applied and the figures of each queue, as of one instant.
    pub fn report(&self) -> (Applied, Vec<QueueReport>) {
        let state = lock(&self.state);
        let reports = self.plans.iter().zip(&state.pools).map(|(plan, pool)| {
            let members = || pool.members.values();
            let running: Duration = members().filter_map(|m| Some(m.busy_since?.elapsed())).sum();
            let QueueState { paused, consumers } = pool.state();
            QueueReport {
                name: plan.name.clone(),
                paused: Some(paused),
                consumers: Some(consumers),
                backlog: pool.backlog,
                processed: Some(pool.processed + members().map(Member::processed).sum::<u64>()),
                busy_ms: Some((pool.busy + running).as_micros() as f64 / 1_000.0),
            }
        });
        (self.applied.borrow().clone(), reports.collect())
    }

    fn change(self: &Arc<Self>, act: impl FnOnce(&mut State)) {
        let mut state = lock(&self.state);
        if state.phase != Phase::Stopping {
            act(&mut state);
            self.reconcile(&mut state);
        }
    }

    /// Whether a queue is to be paused, and how many consumers it is to have.
    fn wanted(&self, state: &State, plan: &Plan) -> (bool, u32) {
        let control = state.control.as_deref();
        let paused = control.is_some_and(|control| control.pauses(&plan.name));
        let share = control.and_then(|control| control.share(&plan.name, &self.instance));
        match state.phase {
            Phase::Waiting => (false, 0),
            Phase::Stopping => (paused, 0),
            _ => (paused, share.unwrap_or(plan.consumers).min(limits::CONSUMERS)),
        }
    }

    fn reconcile(self: &Arc<Self>, state: &mut State) {
        for (queue, plan) in self.plans.iter().enumerate() {
            let (paused, count) = self.wanted(state, plan);
            let pool = &mut state.pools[queue];
            pool.paused = paused;
            for (number, member) in &mut pool.members {
                member.direct(paused, *number >= count);
            }
            // A seat whose consumer is still leaving is filled by the first tick after it has left.
            for number in 0..count {
                if let Entry::Vacant(seat) = pool.members.entry(number) {
                    match Seat::fill(self, queue, number) {
                        Ok(member) => seat.insert(member),
                        Err(error) => {
                            tracing::warn!(queue = %plan.name, "cannot start a consumer: {error}");
                            break;
                        }
                    };
                }
            }
        }
        self.publish(state);
    }

    fn publish(&self, state: &mut State) {
        let pools = || self.plans.iter().zip(&state.pools);
        let settled = pools().all(|(plan, pool)| {
            let (paused, consumers) = self.wanted(state, plan);
            pool.state() == QueueState { paused, consumers }
                && pool.members.values().all(|member| !member.leaving)
        });
        self.applied.send_if_modified(|old| {
            let queues = pools().map(|(plan, pool)| (plan.name.clone(), pool.state())).collect();
            let problem = state.control_problem.as_ref().or(state.retry_problem.as_ref()).map(cut);
            let mut new = Applied { queues, problem, ..old.clone() };
            match state.phase {
                Phase::Guessing | Phase::Obeying => {
                    new.status = InstanceStatus::Up;
                    if settled {
                        new.control.clone_from(&state.control);
                    }
                    let flipped =
                        new.queues.keys().any(|name| new.paused(name) != old.paused(name));
                    if flipped || (settled && new != *old) {
                        self.news.notify_one();
                    }
                }
                Phase::Stopping if settled => new.status = InstanceStatus::Stopping,
                Phase::Stopping => {}
                Phase::Waiting => new.status = InstanceStatus::Starting,
            }
            let is_news = new.status != old.status || new.problem != old.problem;
            if is_news && state.phase != Phase::Stopping {
                self.news.notify_one();
            }
            let changed = new != *old;
            *old = new;
            changed
        });
        state.settled = settled;
    }
}
