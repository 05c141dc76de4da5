//! [`Membership`] holds the instances of one service, and says which of them count.
//!
//! An instance is *controllable* if it is live and has a Weir client. Each queue's total of
//! consumers is split into *shares* among the controllable instances.
//!
//! A *newcomer* is an instance that has only just started to send heartbeats, so it may yet turn
//! out to crash at startup. Any other instance is *established*. In a *crash loop*, newcomers keep
//! dying. An instance is *unknown* while its latest heartbeat may be waiting unread in Kafka.

use std::collections::BTreeMap;

use super::churn::Churn;
use super::crash_loop::CrashLoop;
use crate::domain::fleet::service::changes::Changes;
use crate::domain::fleet::service::counts::Instances;
use crate::domain::fleet::service::health_history::HealthHistory;
use crate::domain::fleet::service::instance::{Instance, InstanceRecord};
use crate::domain::fleet::watermarks::Unread;
use crate::events::{InstanceId, Millis, QueueName, QueueReport, ServiceName, ServiceStatus};

#[derive(Debug)]
pub struct Membership {
    pub(super) service: ServiceName,
    pub(super) instances: BTreeMap<InstanceId, Instance>,
    pub(super) counts: Instances,
    pub(super) live_newcomers: u32,
    pub(super) status: ServiceStatus,
    pub(super) status_since: Millis,
    /// How many instances are unknown, and why the first of them is.
    pub(super) unknown: Option<(usize, Unread)>,
    /// The service's recent availability, missed heartbeats and flaps.
    pub(super) history: HealthHistory,
    pub(super) churn: Churn,
    pub(super) crash_loop: CrashLoop,
    /// A cached list of the dead instances and silent newcomers that may be removed to make room
    /// for a new instance. The last entry is removed first. If this is `None`, the next eviction
    /// rebuilds the list.
    pub(super) evictable: Option<Vec<InstanceId>>,
    /// What has changed in the service since it was last stored.
    pub(super) changes: Changes,
}

impl Membership {
    pub fn new(service: ServiceName) -> Self {
        Self {
            service,
            instances: BTreeMap::new(),
            counts: Instances::default(),
            live_newcomers: 0,
            status: ServiceStatus::default(),
            status_since: 0,
            unknown: None,
            history: HealthHistory::default(),
            churn: Churn::default(),
            crash_loop: CrashLoop::default(),
            evictable: None,
            changes: Changes::default(),
        }
    }

    pub fn restore(
        service: ServiceName,
        status: ServiceStatus,
        records: BTreeMap<InstanceId, InstanceRecord>,
        now: Millis,
    ) -> Self {
        let mut restored =
            Self { status, history: HealthHistory::restored(now), ..Self::new(service) };
        for (id, record) in records {
            restored.counts.add(record.state);
            restored.live_newcomers += u32::from(record.is_newcomer && record.state.is_live());
            restored.instances.insert(id, Instance::restore(record));
        }
        // Shares are recomputed only once instances have stopped coming and going. The previous
        // node may have stopped during that wait, which is not stored, so the wait starts again.
        restored.churn.record(now);
        restored
    }

    /// Returns the status that was last published.
    pub fn status(&self) -> ServiceStatus {
        self.status
    }

    /// Returns the status, or `unknown` while any instance is.
    pub fn known_status(&self) -> ServiceStatus {
        if self.unknown.is_some() { ServiceStatus::Unknown } else { self.status }
    }

    /// Returns how many instances are unknown, and why the first of them is.
    pub fn unknown(&self) -> Option<(usize, &Unread)> {
        self.unknown.as_ref().map(|(count, cause)| (*count, cause))
    }

    pub fn counts(&self) -> Instances {
        self.counts
    }

    pub fn history(&self) -> &HealthHistory {
        &self.history
    }

    pub fn instances(&self) -> &BTreeMap<InstanceId, Instance> {
        &self.instances
    }

    /// Returns how many live instances [`live`](Self::live) leaves out. Those are the newcomers of
    /// a crash loop, unless the service has no others.
    pub fn doubted_count(&self) -> u32 {
        let has_established = self.counts.live > self.live_newcomers;
        if has_established && self.crash_loop.is_running() { self.live_newcomers } else { 0 }
    }

    /// Returns whether an instance is live, and not a newcomer that a crash loop puts in doubt.
    pub fn is_believed_live(&self, instance: &Instance) -> bool {
        instance.is_live() && !(instance.record.is_newcomer && self.doubted_count() > 0)
    }

    /// Returns the instances that are believed to be live, with their ids.
    pub fn live_by_id(&self) -> impl Iterator<Item = (&InstanceId, &Instance)> + Clone {
        self.instances.iter().filter(move |(_, instance)| self.is_believed_live(instance))
    }

    /// Returns the instances that are believed to be live.
    pub fn live(&self) -> impl Iterator<Item = &Instance> {
        self.live_by_id().map(|(_, instance)| instance)
    }

    /// Returns the instances that are believed to be live, and have a client.
    pub fn controllable(&self) -> impl Iterator<Item = (&InstanceId, &Instance)> + Clone {
        self.live_by_id().filter(|(_, instance)| instance.is_controllable())
    }

    /// Returns the instances that can tell how the service's dependencies are. Beside the live
    /// ones, these are those without a client whose health page lists components: such an instance
    /// is down just when its page says that a dependency is.
    pub fn reporters(&self, now: Millis) -> impl Iterator<Item = (&InstanceId, &Instance)> + Clone {
        self.instances.iter().filter(move |(_, instance)| {
            self.is_believed_live(instance)
                || (!instance.record.state.has_client
                    && instance.dependencies(now).next().is_some())
        })
    }

    /// Returns those of the live `candidates` that get a share, a vote on the status of
    /// dependencies, or retries of dead letters.
    ///
    /// If any candidate is established, the newcomers are left out, even if no crash loop has been
    /// detected yet. The exception is a single newcomer outside a crash loop, which is how most
    /// instances join.
    pub fn admitted<'a>(
        &self,
        candidates: impl Iterator<Item = (&'a InstanceId, &'a Instance)> + Clone,
    ) -> impl Iterator<Item = (&'a InstanceId, &'a Instance)> + Clone {
        let is_newcomer = candidates.clone().map(|(_, instance)| instance.record.is_newcomer);
        let allowed = usize::from(!self.crash_loop.is_running());
        let skips_newcomers = self.live_newcomers > 0
            && is_newcomer.clone().any(|is_newcomer| !is_newcomer)
            && is_newcomer.filter(|is_newcomer| *is_newcomer).count() > allowed;
        candidates.filter(move |(_, instance)| !(skips_newcomers && instance.record.is_newcomer))
    }

    /// Returns whether this node has a current heartbeat from every running instance. Until it has,
    /// a sum over the instances would be too low.
    pub fn has_all_heartbeats(&self) -> bool {
        !self.live().any(Instance::awaits_heartbeat)
    }

    /// Returns whether this node has every heartbeat, and also the results of probing the
    /// instances' health URLs, which a restore loses. Like heartbeats, those results carry the
    /// status of an instance's dependencies.
    pub fn has_all_heartbeats_and_probes(&self) -> bool {
        // An instance without a client is probed, and may report dependencies, while it is down.
        let is_probed = |it: &&Instance| self.is_believed_live(it) || !it.record.state.has_client;
        self.has_all_heartbeats()
            && !self.instances.values().filter(is_probed).any(Instance::awaits_probe)
    }

    /// Returns how many consumers the live instances report for one queue, or for all.
    pub fn consumers(&self, queue: Option<&QueueName>) -> Option<u32> {
        self.sum_reports(queue, |report| report.consumers.map(u64::from)).map(|sum| sum as u32)
    }

    /// Returns how many waiting records the live instances report for one queue, or for all.
    pub fn backlog(&self, queue: Option<&QueueName>) -> Option<u64> {
        self.sum_reports(queue, |report| report.backlog)
    }

    fn sum_reports(
        &self,
        queue: Option<&QueueName>,
        field: impl Fn(&QueueReport) -> Option<u64>,
    ) -> Option<u64> {
        let reports = self.live().flat_map(Instance::reports);
        let values = reports.filter(|report| queue.is_none_or(|queue| *queue == report.name));
        values.filter_map(field).reduce(u64::saturating_add).filter(|_| self.has_all_heartbeats())
    }

    /// Returns whether instances have come or gone since the shares were last split.
    pub fn is_churning(&self) -> bool {
        self.churn.is_running()
    }

    pub fn changes(&self) -> &Changes {
        &self.changes
    }

    pub fn take_changes(&mut self) -> Changes {
        std::mem::take(&mut self.changes)
    }

    pub(super) fn instance_mut(&mut self, id: &InstanceId) -> &mut Instance {
        self.instances.get_mut(id).expect("the caller has just found or created the instance")
    }
}
