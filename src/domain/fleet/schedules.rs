//! Applies the schedules that pause, scale or throttle to all services.
//!
//! A schedule's *claim* on a service holds its actions, its *wishes*, while one of its
//! windows is open. Whether a window is open follows from the time alone, so it does not matter
//! whether Weir was running when the window opened or closed.

use super::effect::Effect;
use super::service::{ScheduleClaim, Service};
use super::services::Services;
use super::signals::Context;
use crate::domain::rules::{Action, Wish};
use crate::domain::schedule::{Schedule, ScheduleAction, Window};
use crate::events::{QueueName, RuleName};

/// Starts the claims of the open windows, and ends all others.
pub fn run_schedules(context: Context, services: &mut Services, effects: &mut Vec<Effect>) {
    let now = context.now;
    let open = context.settings.schedules.iter();
    let open = Vec::from_iter(open.filter_map(|it| Some((it, it.open_window(now)?))));
    services.update_all(|service| {
        let wanted = open.iter().filter_map(|(schedule, window)| {
            Some((&schedule.name, wanted_claim(context, schedule, *window, service)?))
        });
        let mut wanted = Vec::from_iter(wanted);
        // A freeze keeps claims as they are. It never keeps one beyond its announced end.
        let is_frozen = context.is_frozen(service);
        if is_frozen {
            wanted.clear();
        }
        let ended = service.schedules().iter().filter_map(|(name, claim)| {
            let why = match claim.until <= now {
                _ if wanted.iter().any(|(other, _)| *other == name) => return None,
                true => "the window has closed",
                false if is_frozen => return None,
                false => "the schedule has changed, or no longer selects the service",
            };
            Some((name.clone(), why))
        });
        let ended = Vec::from_iter(ended);
        // Claims start before others end, so that a queue does not run between two windows.
        for (name, claim) in wanted {
            service.set_schedule_claim(name, Some(claim), "the schedule has changed", now, effects);
        }
        for (name, why) in ended {
            service.set_schedule_claim(&name, None, why, now, effects);
        }
    });
}

/// Returns whether a schedule selects a service. It selects none that only an override has named.
pub fn selects(schedule: &Schedule, service: &Service) -> bool {
    service.is_known()
        && schedule.selector().is_some_and(|it| it.matches(service.name(), service.labels()))
        && !selected_queues(schedule, service).is_empty()
}

/// Returns the queues that a schedule acts on in a service. `None` stands for the whole service.
pub fn selected_queues<'a>(
    schedule: &Schedule,
    service: &'a Service,
) -> Vec<Option<&'a QueueName>> {
    let Some(patterns) = &schedule.queue else { return vec![None] };
    service.metadata().queues().keys().filter(|name| patterns.matches(name)).map(Some).collect()
}

/// Returns whether `disable-rule` has switched a schedule off for this service.
pub fn is_disabled(context: Context, name: &RuleName, service: &Service) -> bool {
    context.overrides.disables(name) || service.overrides().disables(name)
}

fn wanted_claim(
    context: Context,
    schedule: &Schedule,
    window: Window,
    service: &Service,
) -> Option<ScheduleClaim> {
    let action = match schedule.action {
        ScheduleAction::Pause => Action::Pause,
        ScheduleAction::Scale => Action::Scale(schedule.consumers?),
        ScheduleAction::Throttle => Action::Throttle(schedule.rate?),
        ScheduleAction::Mute => return None,
    };
    if !selects(schedule, service) || is_disabled(context, &schedule.name, service) {
        return None;
    }
    let wish = |queue: Option<&QueueName>| Wish {
        queue: queue.cloned(),
        action,
        dry_run: schedule.dry_run,
    };
    Some(ScheduleClaim {
        wishes: selected_queues(schedule, service).into_iter().map(wish).collect(),
        reason: format!("the window is open: {}", schedule.timing()),
        until: window.end,
    })
}
