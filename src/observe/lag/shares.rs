//! Shares the lag poller's limits on groups and partitions among services, so that one with many or
//! huge groups does not keep the lag of the others from being read.
//!
//! A group is *registered* if a service has named it for a queue. A group counts against the share
//! of its *tenant*: that service, or the group itself if it is not registered. A *sweep* is one
//! reading of the offsets of all watched groups.

use std::collections::BTreeMap;

use crate::domain::lag::{GroupTenant, LagTargets};
use crate::domain::limits::{Limit, LimitReport, Tenant, fair_share, in_turns};
use crate::events::GroupName;

/// The most partitions of all groups together.
const MAX_SWEEP_PARTITIONS: usize = 200_000;
/// The most partitions of one service's groups. After every sweep, the lag of each partition is
/// evaluated by the task that also applies overrides, so a large service delays all overrides.
const MAX_SERVICE_PARTITIONS: usize = 20_000;
/// Only this many tenants, the largest, get an alert that their partitions do not all fit.
const MAX_REPORTED: usize = 20;

/// Returns all groups in the order in which they get a place within `lag.max_groups`. `found` has
/// the groups that match a pattern, each with whether it has members.
///
/// A service is *minor* if it is dead or was heard only once, and nothing relies on it. A client
/// that keeps changing its service name leaves many of those behind.
///
/// The groups of services that are not minor come first, and take turns: one group of each service,
/// then a second of each. The groups of minor services then take turns with the found groups that
/// have members. Found groups without members come last. Among equals, a group that `is_watched`
/// keeps its place.
pub fn by_priority<'a>(
    targets: &'a LagTargets,
    found: &'a BTreeMap<GroupName, bool>,
    is_watched: impl Fn(&GroupName) -> bool,
) -> Vec<&'a GroupName> {
    let watched_first = |mut names: Vec<&'a GroupName>| {
        names.sort_by_cached_key(|name| !is_watched(name));
        in_turns(names, |name| targets.tenant_of(name))
    };
    let is_registered = |name: &&GroupName| targets.queues.contains_key(*name);
    let (minor, major) = targets.queues.keys().partition(|name| targets.is_minor(name));
    let (active, abandoned) =
        found.keys().filter(|name| !is_registered(name)).partition(|name| found[*name]);
    let shared = in_turns([watched_first(minor), watched_first(active)].concat(), is_registered);
    [watched_first(major), shared, watched_first(abandoned)].concat()
}

/// Reports that `ordered`, the result of [`by_priority`], is longer than `lag.max_groups`.
pub fn groups_report(targets: &LagTargets, ordered: &[&GroupName]) -> Option<LimitReport> {
    let (limit, wanted) = (targets.settings.max_groups, ordered.len());
    let first = *ordered.get(limit)?;
    let of = match targets.tenant_of(first) {
        GroupTenant::Service(service) => format!(" of {service}"),
        GroupTenant::Group(_) => String::new(),
    };
    Some(LimitReport {
        limit: Limit::Groups,
        tenant: Tenant::Everyone,
        problem: format!(
            "only {limit} of {wanted} groups are watched, so the lag of {first:?}{of} is unknown"
        ),
        cure: "forget dead services, narrow lag.groups or raise lag.max_groups".into(),
    })
}

/// How many more partitions each tenant may have in one sweep.
pub struct PartitionShares<'a> {
    left: BTreeMap<GroupTenant<'a>, usize>,
    /// The tenants that want more than their share, each with what it wants and what it gets.
    cut: Vec<(usize, usize, GroupTenant<'a>)>,
}

impl<'a> PartitionShares<'a> {
    /// Divides the limit, given each group's number of partitions. The groups that no service has
    /// registered share what the others leave.
    pub fn new(
        targets: &'a LagTargets,
        groups: impl IntoIterator<Item = (&'a GroupName, usize)>,
    ) -> Self {
        let mut demands = [BTreeMap::new(), BTreeMap::new()];
        for (name, partitions) in groups {
            let tier = &mut demands[usize::from(!targets.queues.contains_key(name))];
            *tier.entry(targets.tenant_of(name)).or_insert(0) += partitions;
        }
        let mut shares = Self { left: BTreeMap::new(), cut: Vec::new() };
        let mut room = MAX_SWEEP_PARTITIONS;
        for (tier, cap) in demands.into_iter().zip([None, targets.unregistered_partitions]) {
            room = room.min(cap.unwrap_or(room));
            let capped = tier.values().map(|wanted| MAX_SERVICE_PARTITIONS.min(*wanted));
            let share = fair_share(capped, room).min(MAX_SERVICE_PARTITIONS);
            for (tenant, wanted) in tier {
                room -= share.min(wanted);
                shares.left.insert(tenant, share.min(wanted));
                shares.cut.extend((wanted > share).then_some((wanted, share, tenant)));
            }
        }
        shares
    }

    /// Takes up to `wanted` partitions from a tenant's share, and returns how many that is.
    pub fn take(&mut self, tenant: GroupTenant<'a>, wanted: usize) -> usize {
        let left = self.left.entry(tenant).or_default();
        let taken = wanted.min(*left);
        *left -= taken;
        taken
    }

    /// Returns a report for each of the largest tenants that want more partitions than they get.
    pub fn into_reports(mut self) -> Vec<LimitReport> {
        self.cut.sort_unstable();
        let reports = self.cut.iter().rev().take(MAX_REPORTED).map(|(wanted, share, tenant)| {
            let (tenant, whose) = match tenant {
                GroupTenant::Service(name) => {
                    (Tenant::Service((*name).into()), format!("the groups of {name}"))
                }
                GroupTenant::Group(name) => (Tenant::Everyone, format!("the group {name:?}")),
            };
            LimitReport {
                limit: Limit::Groups,
                tenant,
                problem: format!(
                    "only {share} of the {wanted} partitions of {whose} are watched, so that lag \
                     is partial"
                ),
                cure: "name fewer topics in the queues, or narrow lag.groups".into(),
            }
        });
        reports.collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::lag::GroupOwner;

    /// Returns targets with the groups `SERVICE-0`, `SERVICE-1` and so on. A service whose name
    /// starts with `dead` is minor.
    fn registered(services: &[(&str, usize)]) -> LagTargets {
        let mut targets = LagTargets::default();
        for (service, groups) in services {
            for number in 0..*groups {
                let group: GroupName = format!("{service}-{number}").parse().unwrap();
                let is_minor = service.starts_with("dead");
                let owner = GroupOwner { service: service.parse().unwrap(), is_minor };
                targets.queues.insert(group.clone(), Default::default());
                targets.owners.insert(group, owner);
            }
        }
        targets
    }

    #[test]
    fn services_take_turns_and_dead_ones_share_the_rest_with_the_groups_of_patterns() {
        let mut targets = registered(&[("big", 3), ("dead", 3), ("small", 1)]);
        let found = [("abandoned", false), ("active", true), ("big-0", true)];
        let found = BTreeMap::from(found.map(|(name, members)| (name.parse().unwrap(), members)));
        targets.settings.max_groups = 2;
        let ordered = by_priority(&targets, &found, |name| name.as_str() == "dead-2");
        assert_eq!(
            Vec::from_iter(ordered.iter().map(|name| name.as_str())).join(" "),
            "big-0 small-0 big-1 big-2 dead-2 active dead-0 dead-1 abandoned"
        );
        assert_eq!(
            groups_report(&targets, &ordered).unwrap().problem,
            "only 2 of 9 groups are watched, so the lag of \"big-1\" of big is unknown"
        );
    }

    #[test]
    fn unregistered_groups_share_their_cap_and_take_nothing_from_a_service() {
        let mut targets = registered(&[("small", 1)]);
        targets.unregistered_partitions = Some(100);
        let groups = ["a", "b", "small-0"].map(|name| name.parse::<GroupName>().unwrap());
        let mut shares = PartitionShares::new(&targets, groups.iter().map(|it| (it, 300)));
        let taken = groups.iter().map(|name| shares.take(targets.tenant_of(name), 300));
        assert_eq!(Vec::from_iter(taken), [50, 50, 300]);
    }

    #[test]
    fn a_service_with_huge_groups_loses_only_its_own_partitions() {
        let targets = registered(&[("big", 100), ("small", 1)]);
        let mut shares =
            PartitionShares::new(&targets, targets.queues.keys().map(|it| (it, 4_000)));
        let taken = targets.queues.keys().map(|name| shares.take(targets.tenant_of(name), 4_000));
        let taken = Vec::from_iter(taken);
        assert_eq!((taken[..100].iter().sum::<usize>(), taken[100]), (20_000, 4_000));
        let reports = shares.into_reports();
        assert_eq!((reports.len(), &reports[0].tenant), (1, &Tenant::Service("big".into())));
    }
}
