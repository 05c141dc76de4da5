//! Ranks services for eviction, for when Weir has no room for all the names that it hears.
//!
//! A flood of new names cannot be traced to one sender, since each name looks like a service. So
//! names are told apart by how they behave: a real service is *steady*, which means that its
//! heartbeats keep coming.

use super::service::Service;
use crate::events::{DecisionSource, Millis, QueueControl};

/// A service is steady once two of its heartbeats lie this far apart.
pub const STEADY_AFTER: Millis = 1_000;

/// What has been heard from a service's instances. It is not stored.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Activity {
    heard: Heard,
    pub first_heartbeat: Option<Millis>,
    pub last_heard: Millis,
    pub has_registered: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Heard {
    /// Only an override or the config file has named the service.
    #[default]
    Never,
    Once,
    /// The service was heard before this node took over, and has sent no heartbeat since.
    BeforeRestore,
    Steadily,
}

/// Why a name may be evicted. The names of the first kind matter least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Expendable {
    /// The service has never been steady.
    HeardOnce,
    /// The service has no instance left.
    Gone,
    /// None of the service's instances is live.
    Down,
    /// The service was live before this node took over, and has sent no heartbeat since.
    Unconfirmed,
}

impl Activity {
    pub fn restored(service: &Service) -> Self {
        let instances = service.membership().instances();
        let last_heard = instances.values().map(|instance| instance.last_activity()).max();
        // `is_known` means that the config file or an instance has named the service.
        let is_heard = service.is_known() || last_heard.is_some();
        let heard = if is_heard { Heard::BeforeRestore } else { Heard::Never };
        Self { heard, last_heard: last_heard.unwrap_or(0), ..Self::default() }
    }

    /// Notes a heartbeat or a registration that the broker took at `at`.
    pub fn record(&mut self, is_heartbeat: bool, at: Millis) {
        self.last_heard = self.last_heard.max(at);
        self.has_registered |= !is_heartbeat;
        let is_repeated =
            is_heartbeat && at - *self.first_heartbeat.get_or_insert(at) >= STEADY_AFTER;
        self.heard = match self.heard {
            _ if is_repeated => Heard::Steadily,
            Heard::BeforeRestore if is_heartbeat => Heard::Steadily,
            Heard::Never => Heard::Once,
            unchanged => unchanged,
        };
    }

    pub fn is_heard(&self) -> bool {
        self.heard != Heard::Never
    }

    pub fn is_steady(&self) -> bool {
        self.heard == Heard::Steadily
    }

    /// Returns why the service may be evicted, or `None` if it has to stay.
    pub fn expendable(&self, service: &Service) -> Option<Expendable> {
        let counts = service.membership().counts();
        let is_live = counts.live > 0;
        // A live instance compares the generations of its control records, which would start
        // again after an eviction.
        let is_controlled = service.desired().control().is_some_and(|control| {
            let mut queues = control.queues.values();
            // A dependency's budget gives a rate to every service that names the dependency.
            let is_throttled = |it: &QueueControl| {
                it.rate.is_some() && !matches!(it.source, DecisionSource::Dependency(_))
            };
            is_live
                || control.paused
                || queues.any(|it| it.paused || it.consumers.is_some() || is_throttled(it))
        });
        // A pattern such as `service = "*"` selects every name of a flood too, which must not keep
        // those names in. So neither a rule's alert keeps a service, nor anything that rules and
        // autoscalers do to one that was heard only once and is dead. A *claim* is what a firing
        // rule asks for, and one that has no *match* is that of a policy written in Rust.
        let is_passing = self.heard == Heard::Once && !is_live;
        let rules = service.rules();
        let has_policy_claim = (rules.claims())
            .any(|(name, _)| !rules.matches().iter().any(|one| one.rule.name == *name));
        // `is_listed` means listed in the config file.
        let is_relied_on = (is_controlled && !is_passing)
            || service.metadata().is_listed()
            || !service.overrides().is_empty()
            || has_policy_claim;
        match self.heard {
            _ if is_relied_on => None,
            Heard::Never => None,
            Heard::Once => Some(Expendable::HeardOnce),
            Heard::Steadily if is_live => None,
            // The heartbeats that would confirm the service may be waiting unread in Kafka.
            Heard::BeforeRestore if is_live && service.membership().unknown().is_some() => None,
            Heard::BeforeRestore if is_live => Some(Expendable::Unconfirmed),
            _ if counts.total == 0 => Some(Expendable::Gone),
            _ => Some(Expendable::Down),
        }
    }
}
