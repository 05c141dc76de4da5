//! Finds the services, queues and consumer groups whose notifications a schedule with
//! `action = "mute"` holds back now.

use std::collections::{BTreeMap, BTreeSet};

use super::schedules::{is_disabled, selected_queues, selects};
use super::services::Services;
use super::signals::Context;
use crate::domain::schedule::ScheduleAction;
use crate::domain::selector::Patterns;
use crate::events::{GroupName, QueueName, ServiceName};

#[derive(Default)]
pub struct Mutes {
    /// The muted queues of each service. `None` stands for the whole service.
    queues: BTreeMap<ServiceName, BTreeSet<Option<QueueName>>>,
    /// The groups of those queues.
    groups: BTreeSet<GroupName>,
    /// The `group` and the `except` of each schedule that has a `group`.
    patterns: Vec<(Patterns, Patterns)>,
}

impl Mutes {
    pub fn new(context: Context, services: &Services) -> Self {
        let mut mutes = Self::default();
        let muting = context.settings.schedules.iter().filter(|schedule| {
            schedule.action == ScheduleAction::Mute
                && !schedule.dry_run
                && !context.overrides.disables(&schedule.name)
                && schedule.open_window(context.now).is_some()
        });
        for schedule in muting {
            mutes.patterns.extend(schedule.group.clone().map(|it| (it, schedule.except.clone())));
            let selected = services.iter().filter(|service| {
                selects(schedule, service) && !is_disabled(context, &schedule.name, service)
            });
            for service in selected {
                let queues = selected_queues(schedule, service);
                let all = service.metadata().queues().iter();
                let muted =
                    all.filter(|(name, _)| queues == [None] || queues.contains(&Some(name)));
                mutes.groups.extend(muted.flat_map(|(_, queue)| queue.groups().cloned()));
                let own = mutes.queues.entry(service.name().clone()).or_default();
                own.extend(queues.into_iter().map(|queue| queue.cloned()));
            }
        }
        mutes
    }

    /// Returns whether an alert about this service, queue or group is muted.
    pub fn covers(
        &self,
        service: Option<&ServiceName>,
        queue: Option<&QueueName>,
        group: Option<&GroupName>,
    ) -> bool {
        let mut muted = service.and_then(|name| self.queues.get(name)).into_iter().flatten();
        let covers_group = |group: &GroupName| {
            self.groups.contains(group)
                || self
                    .patterns
                    .iter()
                    .any(|(it, except)| it.matches(group) && !except.matches(group))
        };
        muted.any(|muted| muted.is_none() || muted.as_ref() == queue)
            || group.is_some_and(covers_group)
    }
}
